"""Aliases, standardised Euclidean distance, and the metrics that no kernel computes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import nan_euclidean_distances

import iadgpu
from iadgpu.cluster import DBSCAN, ClumpSearch, KMedoids, linkage
from iadgpu.distance import k_nearest, pairwise_distances, radius_counts
from iadgpu.quality import silhouette

SCIPY_NAMES = {"l1": "cityblock", "l2": "euclidean"}


def compute_scaled_maximum(x, y, scale=1.0):
    return scale * np.abs(x - y).max()


METRICS = ["l1", "l2", "seuclidean", "canberra", "braycurtis", compute_scaled_maximum]


@pytest.mark.parametrize("metric", METRICS)
def test_distances_and_searches_match_scipy(backend, rng, metric):
    X, Y = (rng.random((n, 4)) * (rng.random((n, 4)) < 0.9) for n in (21, 34))
    expected, A, B = cdist(X, Y, SCIPY_NAMES.get(metric, metric)), *map(backend.to_device, (X, Y))
    assert_allclose(backend.to_host(pairwise_distances(A, B, metric)), expected, rtol=1e-12)
    indices = backend.to_host(k_nearest(A, B, 3, metric)[0])
    assert_array_equal(indices, expected.argsort(axis=1, kind="stable")[:, :3])
    radius = expected.mean()
    counts = backend.to_host(radius_counts(A, radius, B, metric))
    assert_array_equal(counts, (expected <= radius).sum(axis=1))


@pytest.mark.parametrize("metric", [*METRICS[2:], "nan_euclidean"])
def test_clustering_equals_that_of_the_precomputed_matrix(backend, rng, metric):
    X = rng.random((30, 4)) + np.arange(30)[:, None] % 3
    if metric == "nan_euclidean":
        X[::4, 1] = np.nan
    D, X = pairwise_distances(X, metric=metric), backend.to_device(X)
    for model in DBSCAN(np.quantile(D, 0.15) * 1.001), KMedoids(3, random_state=0):
        expected = model.set_params(metric="precomputed").fit_predict(D)
        assert_array_equal(
            backend.to_host(model.set_params(metric=metric).fit_predict(X)), expected
        )
    assert_array_equal(backend.to_host(model.predict(X)), expected)
    assert silhouette(X, expected, metric) == pytest.approx(silhouette(D, expected, "precomputed"))
    for method in "single", "average":
        assert_allclose(linkage(X, method, metric), linkage(D, method, "precomputed"))


def test_nan_euclidean_matches_scikit_learn_and_rejects_undefined_searches(backend, rng):
    X = np.where(rng.random((20, 3)) < 0.4, np.nan, rng.normal(size=(20, 3)))
    actual = backend.to_host(pairwise_distances(backend.to_device(X), metric="nan_euclidean"))
    assert_allclose(actual, nan_euclidean_distances(X), atol=1e-7)
    with pytest.raises(ValueError, match="share no feature"):
        k_nearest(backend.to_device(X), metric="nan_euclidean")


def test_seuclidean_ignores_constant_columns_and_estimates_each_batch(rng):
    X = rng.normal(size=(2, 9, 3)) * [[[1]], [[5]]]
    expected = [cdist(x, x, "seuclidean", V=x.var(axis=0, ddof=1)) for x in X]
    padded = np.concatenate([X, np.full((2, 9, 1), 0.1)], axis=2)
    assert_allclose(pairwise_distances(padded, metric="seuclidean"), expected)
    with pytest.raises(ValueError, match="positive variance"):
        pairwise_distances(X, metric="seuclidean", V=[1, 0, 1])


def test_callable_takes_parameters_and_cannot_be_saved(rng, tmp_path):
    X = rng.random((8, 2))
    actual = pairwise_distances(X, metric=compute_scaled_maximum, scale=3)
    assert_allclose(actual, 3 * cdist(X, X, "chebyshev"))
    with pytest.raises(TypeError, match="cannot be saved"):
        iadgpu.save(KMedoids(2, metric=compute_scaled_maximum).fit(X), tmp_path / "model")


@pytest.mark.parametrize("metric", ["canberra", compute_scaled_maximum])
def test_method_that_needs_a_kernel_rejects_function_metrics(backend, rng, metric):
    with pytest.raises(ValueError, match="does not support"):
        ClumpSearch(0.5, metric=metric).fit(backend.to_device(rng.random((40, 2))))
