"""Seeded properties of `sample_weight` and of remote rows, over every estimator."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from iadgpu import cluster, svm, tree
from iadgpu._core.arrays import to_host_if_array
from tests.estimators import MODELS, get_result

VARIANTS = MODELS | {
    "kmeans-random": cluster.KMeans(3, init="random", random_state=0),
    "kmeans-farthest": cluster.KMeans(3, init="farthest", random_state=0),
    "kmeans-online": cluster.KMeans(3, algorithm="online", random_state=0),
    "kmeans-cosine": cluster.KMeans(3, metric="cosine", random_state=0),
    "kmeans-mahalanobis": cluster.KMeans(3, metric="mahalanobis", random_state=0),
    "medoids-gower": cluster.KMedoids(3, metric="gower", random_state=0),
    "clump": cluster.ClumpSearch(2.0),
    "clump-auto": cluster.ClumpSearch(),
    "clump-ties": cluster.ClumpSearch(0.8),
    "clump-gower": cluster.ClumpSearch(0.15, metric="gower"),
    "dbscan-small-eps": cluster.DBSCAN(0.7, min_samples=3),
    "dbscan-auto": cluster.DBSCAN("auto"),
    "dbscan-gower": cluster.DBSCAN(0.08, metric="gower", min_cluster_size=8),
    "svc-balanced": svm.SVC(class_weight="balanced", tol=1e-8),
    "cart-balanced": tree.CARTClassifier(class_weight="balanced", max_depth=3),
}
WEIGHTED = [name for name, model in VARIANTS.items() if has_fit_parameter(model, "sample_weight")]
# These methods define weights as counts or costs. C4.5 does so only for a mean of at least 1.
SCALE_DEPENDENT = ("dbscan", "hdbscan", "svc", "c45")
each_seed = pytest.mark.parametrize("seed", range(2))


def make_data(seed):
    """Overlapping groups, on which any change of a random draw changes the result."""
    rng = np.random.default_rng(seed)
    y = rng.integers(0, 3, 90)
    return rng.normal(size=(90, 3)) + 1.5 * np.eye(3)[y], y, rng.integers(1, 5, 90).astype(float)


def fit_model(name, X, y, weights):
    return clone(VARIANTS[name]).fit(X, y, sample_weight=weights)


def assert_same_fit(actual, expected, X, indices=slice(None)):
    """Compare `actual`, fitted on `X`, with `expected`, fitted on its rows at `indices`."""
    actual_result, expected_result = (
        get_result(actual, X)[indices],
        get_result(expected, X[indices]),
    )
    if hasattr(actual, "linkage_matrix_"):  # Any row, of weight 0 too, may number its cluster.
        actual_result, expected_result = (x[:, None] == x for x in (actual_result, expected_result))
    assert_allclose(actual_result, expected_result, rtol=1e-9, atol=1e-12)
    if hasattr(actual, "cluster_centers_"):
        assert_allclose(actual.cluster_centers_, expected.cluster_centers_, rtol=1e-9)
    for method in (
        name for name in ("decision_function", "predict_proba") if hasattr(actual, name)
    ):
        outputs = (getattr(model, method)(X[indices]) for model in (actual, expected))
        assert_allclose(*outputs, atol=1e-6)


@each_seed
@pytest.mark.parametrize("name", WEIGHTED)
def test_unit_weights_equal_no_weights(name, seed):
    X, y, _ = make_data(seed)
    assert_same_fit(fit_model(name, X, y, np.ones(90)), fit_model(name, X, y, None), X)


@each_seed
@pytest.mark.parametrize("name", WEIGHTED)
def test_zero_weight_equals_absence(name, seed):
    X, y, weights = make_data(seed)
    weights = weights if seed else np.ones(90)
    X[0], weights[::4] = 1e120, 0
    kept = np.flatnonzero(weights)
    expected = fit_model(name, X[kept], y[kept], weights[kept] if seed else None)
    assert_same_fit(fit_model(name, X, y, weights), expected, X, kept)


@pytest.mark.parametrize("scale", [1e-300, 1 / 90, 7, 1e140])
@pytest.mark.parametrize("name", [n for n in WEIGHTED if not n.startswith(SCALE_DEPENDENT)])
def test_scale_of_weights_changes_nothing(name, scale):
    X, y, weights = make_data(2)
    assert_same_fit(fit_model(name, X, y, weights * scale), fit_model(name, X, y, weights), X)


@pytest.mark.parametrize("scale", [1e-300, 1 / 90, 0.5])
def test_c45_scales_small_weights_to_counts(scale):
    X, y, weights = make_data(2)
    weights /= weights.mean()
    assert_same_fit(fit_model("c45", X, y, weights * scale), fit_model("c45", X, y, weights), X)


@pytest.mark.parametrize(("index", "value"), [(0, 1e100), (45, -3.4e38), (90, 1e6)])
@pytest.mark.parametrize(
    "name",
    [
        *("kmeans", "macqueen", "hartigan", "kmedians", "pam", "fasterpam", "clump", "dbscan"),
        *("birch", "ward", "single", "average", "centroid", "diana"),
    ],
)
def test_remote_row_leaves_other_clusters_unchanged(name, index, value):
    X, y, _ = make_data(3)
    extended, kept = np.insert(X, index, value, axis=0), np.delete(np.arange(91), index)
    actual, expected = clone(VARIANTS[name]), clone(VARIANTS[name])
    parameters = actual.get_params()
    if "n_clusters" in parameters:
        actual.set_params(n_clusters=4)
    if "tol" in parameters:
        expected.set_params(init=X[:3])
        actual.set_params(init=extended[[*kept[:3], index]])
    elif name in ("birch", "pam", "fasterpam"):  # The remote row may change their local optimum.
        X += 20 * y[:, None]
        extended[kept] = X
    labels, expected_labels = actual.fit(extended).labels_, expected.fit(X).labels_
    assert_array_equal(
        labels[kept, None] == labels[kept], expected_labels[:, None] == expected_labels
    )
    if hasattr(actual, "cluster_centers_"):
        centers = actual.cluster_centers_[labels[kept]]
        assert_allclose(centers, expected.cluster_centers_[expected_labels], rtol=1e-9)


@pytest.mark.parametrize("name", ["kmeans", "macqueen", "kmedians"])
@pytest.mark.parametrize(
    ("values", "weights", "means", "medians"),
    [
        ([1, 2, 11, 12, 1e100], None, [1.5, 11.5, 1e100], [1.5, 11.5, 1e100]),
        ([1, 2, 11, 12], [1, 1, 1e-100, 3e-100], [1.5, 11.75], [1.5, 12]),
        ([1, 2, 11, 12], [1e-300] * 4, [1.5, 11.5], [1.5, 11.5]),
    ],
)
def test_centers_cover_the_float64_range(backend, name, values, weights, means, medians):
    X = np.array(values, float)[:, None]
    model = clone(MODELS[name]).set_params(n_clusters=len(means), init=X[::2])
    centers = to_host_if_array(
        model.fit(backend.to_device(X), sample_weight=weights).cluster_centers_
    )
    assert_allclose(centers[:, 0], medians if name == "kmedians" else means, rtol=1e-15)


@pytest.mark.parametrize("name", ["birch", "cure"])
def test_remote_first_row_is_not_the_origin(name):
    X, y, _ = make_data(4)
    X += 20 * y[:, None]
    X[0] = 1e100
    labels = clone(MODELS[name]).set_params(n_clusters=4).fit_predict(X)[1:]
    assert (y[1:, None] == y[1:])[labels[:, None] == labels].all()
