"""Distances at the limits of float64 and of a metric's range, and matrices taken for rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import ClusterWarning
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from iadgpu import cluster, distance


def compute_minkowski(X, p, w):
    with np.errstate(divide="ignore"):
        return np.exp(logsumexp(p * np.log(np.abs(X[:, None] - X)), axis=2, b=w) / p)


def test_large_power_does_not_overflow():
    indices, distances = distance.nearest([[0.0], [9000], [2000]], metric="minkowski", p=100)
    assert_array_equal(indices, [2, 2, 0])
    assert_array_equal(distances, [2000, 7000, 2000])


@pytest.mark.parametrize(("p", "scale"), [(100, 1e4), (100, 1e-6), (3, 1e140), (8, 1e-60)])
def test_minkowski_covers_the_float64_range(any_backend, rng, p, scale):
    X = rng.normal(size=(40, 3)) * scale * 10.0 ** rng.integers(-3, 3, (40, 1))
    params, put = {"metric": "minkowski", "p": p, "w": [1, 0.5, 3]}, any_backend.to_device
    expected = compute_minkowski(X, p, params["w"])

    actual = any_backend.to_host(distance.pairwise_distances(put(X), **params))
    assert_allclose(actual, expected, rtol=1e-10)
    nearest = any_backend.to_host(distance.k_nearest(put(X), k=2, **params)[1])
    assert_allclose(nearest, np.sort(expected)[:, 1:3], rtol=1e-10)
    counts = any_backend.to_host(distance.radius_counts(put(X), scale, **params))
    assert_array_equal(counts, (expected <= scale).sum(axis=1))


@pytest.mark.parametrize("scale", [1e-8, 1e8])
@pytest.mark.parametrize(
    "make_model",
    [
        lambda scale: cluster.DBSCAN(2.5 * scale, min_samples=2),
        lambda scale: cluster.ClumpSearch(4 * scale, start="first"),
        lambda _: cluster.KMedoids(2, method="pam"),
        lambda _: cluster.AgglomerativeClustering(2, linkage="single"),
    ],
)
def test_estimators_accept_a_large_power(make_model, scale):
    X = np.array([[0.0], [1], [2], [10], [11], [13]]) * scale
    model = make_model(scale).set_params(metric="minkowski", metric_params={"p": 100}).fit(X)
    assert_array_equal(model.labels_, [0, 0, 0, 1, 1, 1])


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_opposite_rows_are_at_most_2_apart(any_backend, rng, metric):
    X = np.r_[rng.normal(size=(30, 3)), [[1, 1, 1 + (metric != "cosine")]]]
    put = any_backend.to_device
    D = any_backend.to_host(distance.pairwise_distances(put(X), put(-X), metric))
    assert D.max() == 2
    assert_allclose(np.diag(D), 2, rtol=1e-15)
    assert_array_equal(any_backend.to_host(distance.radius_counts(put(X), 2, put(-X), metric)), 31)


@pytest.mark.parametrize("metric", ["hamming", "jaccard", "gower"])
def test_disjoint_rows_are_at_most_1_apart(rng, metric):
    for _ in range(20):
        row = rng.permutation(np.arange(20) % 2.0)
        D = distance.pairwise_distances([row, 1 - row], metric=metric, w=rng.random(20))
        assert 1 - 1e-15 < D[0, 1] <= 1


@pytest.mark.parametrize("spread", [1, 0.02])
def test_precomputed_distances_may_be_negative_by_rounding(backend, rng, spread):
    E = (1 + spread * rng.normal(size=(60, 16))).astype(np.float32)
    E /= np.linalg.norm(E, axis=1, keepdims=True)
    D = 1 - E @ E.T
    assert D.min() < 0
    actual = distance.pairwise_distances(backend.to_device(D), metric="precomputed")
    assert_array_equal(backend.to_host(actual), np.maximum(D, 0))
    expected = cluster.linkage(E, "single", "cosine")[:, 2]
    assert_allclose(
        cluster.linkage(backend.to_device(D), metric="precomputed")[:, 2], expected, atol=1e-6
    )
    with pytest.raises(ValueError, match="negative distance"):
        cluster.linkage(backend.to_device(D - 0.1 * D.max()), metric="precomputed")


@pytest.mark.parametrize(
    "fit", [cluster.linkage, cluster.diana, cluster.DBSCAN().fit, cluster.KMedoids(2).fit]
)
def test_distance_matrix_taken_for_rows_warns(rng, fit):
    X = rng.random((6, 6))
    fit(X)
    with pytest.warns(ClusterWarning, match="uncondensed distance matrix"):
        fit(cdist(X, X))


@pytest.mark.parametrize(
    "function", [cluster.linkage, distance.nearest, distance.pairwise_distances]
)
def test_sparse_distances_are_rejected_without_advice_to_densify(function):
    with pytest.raises(TypeError, match="needs the distance of every pair"):
        function(csr_array([[0.0, 1], [1, 0]]), metric="precomputed")
