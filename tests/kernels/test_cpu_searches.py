"""The approximate stages of the CPU's searches never change an exact result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from iadgpu._kernels.structures import SUM, MetricSpec
from iadgpu._ops.search.assign import CenterAssignment
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.search.neighbors import find_k_nearest, find_nearest_within, search_cpu_tree
from iadgpu.distance import k_nearest
from tests.tuning import set_tuning

SQUARES = MetricSpec(SUM, 2.0)
CLOUDS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "near ties": lambda rng, shape: rng.integers(9, size=shape) * 0.1,
    "duplicates": lambda rng, shape: rng.integers(2, size=shape),
    "underflow": lambda rng, shape: rng.normal(size=shape) * 1e-22,
    "overflow": lambda rng, shape: rng.normal(size=shape) * 1e19,
    "many scales": lambda rng, shape: (
        rng.normal(size=shape) * np.logspace(-20, 20, shape[0])[:, None]
    ),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("cloud", CLOUDS)
def test_k_nearest_is_a_stable_sort_of_the_exact_rdists(rng, monkeypatch, cloud, dtype):
    set_tuning(monkeypatch, min_shortlist_rows=0)
    X = CLOUDS[cloud](rng, (611, 3)).astype(dtype)
    data, queries, rdists = SearchIndex(X, SQUARES), X[::-3].copy(), cdist(X, X, "sqeuclidean")
    order = np.argsort(rdists, axis=1, kind="stable")
    others = order[order != np.arange(611)[:, None]].reshape(611, 610)
    for k in 1, 2, 7, 20, 70, 610:
        indices, values = find_k_nearest(SearchIndex(queries, SQUARES), data, k)
        assert_array_equal(indices, order[::-3, :k])
        assert_array_equal(values, np.take_along_axis(rdists[::-3], indices, axis=1))
        indices, roots = search_cpu_tree(data, data, k, dtype, exclude_self=True, take_roots=True)
        assert_array_equal(indices, others[:, :k])
        assert_array_equal(roots, np.sqrt(np.take_along_axis(rdists, indices, 1)).astype(dtype))

    limit = np.sort(rdists[:300, 300:].min(axis=1))[150]
    indices, has_neighbor = find_nearest_within(
        SearchIndex(X[:300], SQUARES), SearchIndex(X[300:], SQUARES), limit
    )
    assert_array_equal(has_neighbor, rdists[:300, 300:].min(axis=1) <= limit)
    assert_array_equal(indices, rdists[:300, 300:].argmin(axis=1) * has_neighbor)


@pytest.mark.parametrize("cloud", CLOUDS)
def test_the_scan_stays_exact_as_some_centers_move(rng, cloud):
    X = CLOUDS[cloud](rng, (1500, 9)).astype(np.float64)
    assignment, centers = CenterAssignment(SearchIndex(X, SQUARES)), X[::11].copy()
    assignment.update_centers(centers)
    for moved_count, step in [(1, 1), (30, 1e-9), (7, 0.3), (137, 0.01), (50, 0.1), (4, 1)]:
        moved, previous, centers = rng.permutation(137)[:moved_count], centers, centers.copy()
        centers[moved] += step * (X[rng.integers(1500, size=moved_count)] - centers[moved])
        assignment.update_centers(centers, ((centers - previous) ** 2).sum(axis=1))
        assert_array_equal(assignment.get_labels(), cdist(X, centers, "sqeuclidean").argmin(axis=1))


def test_shortlists_serve_a_metric_without_boxes(rng, monkeypatch):
    set_tuning(monkeypatch, min_shortlist_rows=0)
    X = rng.random((200, 12)) < 0.5
    indices, distances = k_nearest(X, X, k=6, metric="jaccard")
    expected = cdist(X, X, "jaccard")
    assert_array_equal(indices, np.argsort(expected, axis=1, kind="stable")[:, :6])
    assert_allclose(distances, np.sort(expected, axis=1)[:, :6], rtol=1e-12)
