"""The GPU gives the CPU's results at each tile shape of the tuning table.

These tests also record the launches that `compile_launches` checks on every architecture.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from iadgpu import config_context
from iadgpu.cluster import DBSCAN, ClumpSearch, KMeans, KMedoids, linkage
from iadgpu.distance import gram, k_nearest, pairwise_distances, radius_counts
from iadgpu.svm import SVC
from tests.tuning import set_tuning

CLASSES = np.arange(40) % 2


def fit_kmeans(X):
    return KMeans(8, init=X[:8], max_iter=3, tol=0).fit(X).labels_


def fit_svc(X):
    return SVC(tol=1e-9).fit(X, CLASSES).decision_function(X)


# Each call, and its numbers of features.
CALLS = {
    "kmeans": (fit_kmeans, [3, 32, 128, 192]),
    "euclidean": (pairwise_distances, [3, 64, 128]),
    "float64-rbf": (lambda X: gram(X.astype(np.float64), kernel="rbf"), [64]),
    "manhattan": (lambda X: pairwise_distances(X, metric="cityblock"), [64]),
    "minkowski": (lambda X: pairwise_distances(X, metric="minkowski", p=1.5), [5]),
    "gower": (lambda X: pairwise_distances(np.where(X > 1, np.nan, X), metric="gower"), [5]),
    "jaccard": (lambda X: radius_counts(X > 0, 0.5, metric="jaccard", w=np.arange(5.0)), [5]),
    "neighbor-list": (lambda X: k_nearest(X, X, k=16)[0], [3]),
    "neighbor-heap": (lambda X: k_nearest(X[:5], X, k=33)[0], [3]),
    "nearest": (lambda X: k_nearest(X, k=1)[0], [128]),
    "dbscan": (lambda X: DBSCAN(1.25 * X.shape[1] ** 0.5, min_samples=4).fit_predict(X), [64]),
    "single": (lambda X: linkage(X, "single"), [3, 64]),
    "ward": (lambda X: linkage(X, "ward"), [3, 64]),
    "svc": (fit_svc, [3, 20]),  # The fused product, and the row cache.
    "medoids": (lambda X: KMedoids(2, random_state=0).fit_predict(X), [3]),
    "clump-rounds": (lambda X: ClumpSearch(2.0).fit(X, sample_weight=CLASSES + 1).labels_, [3]),
}


@pytest.mark.parametrize(("name", "d"), [(name, d) for name in CALLS for d in CALLS[name][1]])
def test_gpu_matches_cpu(gpu, monkeypatch, rng, name, d):
    X, call = rng.normal(size=(40, d)).astype(np.float32), CALLS[name][0]
    expected = call(X)
    # Input this small would not reach the code paths of large input.
    monkeypatch.setattr("iadgpu.svm._pairs._MAX_STORED_ROWS", 0)
    monkeypatch.setattr("iadgpu.svm._solver._CANDIDATES", 16)
    monkeypatch.setattr("iadgpu.cluster._hierarchy.point_linkage._MAX_MATRIX_CLUSTERS", 30)
    set_tuning(monkeypatch, min_product_rows=1, min_product_work=1, max_near_fraction=1)
    set_tuning(monkeypatch, min_float32_work=0, min_clump_round_rows=0)
    with config_context(device="cuda"):
        assert_allclose(call(X), expected, rtol=2e-5, atol=1e-7)
