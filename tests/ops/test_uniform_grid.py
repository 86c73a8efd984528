"""The GPU's grid searches against a float64 distance matrix."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse.csgraph import connected_components

from iadgpu._kernels.structures import SUM, MetricSpec
from iadgpu._ops.search.components import find_radius_components
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.search.neighbors import find_nearest_within, sum_in_radius
from tests.tuning import set_tuning


@pytest.fixture(autouse=True)
def use_grid(monkeypatch):
    set_tuning(monkeypatch, min_grid_rows=1)


def make_points(kind, rng, n, d):
    """Return rows, and a squared radius near the percolation threshold."""
    extent = max(2, round((2 * n) ** (1 / d)))
    if kind == "lattice":  # Duplicates, and many distances within rounding of the radius.
        return (rng.integers(0, extent, (n, d)) * 0.1).astype(np.float32), 0.1**2
    if kind == "survey":
        return rng.random((n, d)) * extent * 0.01 + 6.2e6, 0.01**2
    return (rng.normal(size=(n, d)) * extent / 6).astype(kind), 0.8


def compute_rdist(X, Y):
    X, Y = X.astype(np.float64), Y.astype(np.float64)
    return sum((X[:, None, f] - Y[None, :, f]) ** 2 for f in range(X.shape[1]))


@pytest.mark.parametrize(
    ("kind", "d"), [("float32", 1), ("lattice", 2), ("survey", 2), ("float16", 2), ("float32", 3)]
)
def test_searches_match_the_distance_matrix(gpu, rng, kind, d):
    n = 45 if gpu.name == "interpreter" else 3001
    X, limit = make_points(kind, rng, n, d)
    index, weights = SearchIndex(gpu.to_device(X), MetricSpec(SUM, 2.0)), rng.integers(0, 2**40, n)
    is_near = compute_rdist(X, X) <= limit
    assert index.get_grid(limit)

    for max_count in 3, n:
        counts = sum_in_radius(index, index, limit, None, max_count)
        assert_array_equal(gpu.to_host(counts), np.minimum(is_near.sum(axis=1), max_count))
    sums = sum_in_radius(index, index, limit, gpu.to_device(weights))
    assert_array_equal(gpu.to_host(sums), is_near @ weights)

    labels = connected_components(is_near)[1]
    lowest_rows = np.unique(labels, return_index=True)[1][labels]
    assert_array_equal(gpu.to_host(find_radius_components(index, limit)), lowest_rows)

    offsets = rng.normal(size=(29, d)) * limit**0.5 * (np.arange(29) % 3)[:, None]
    queries = np.r_[X[:29] + offsets, np.full((1, d), 1e30), np.full((1, d), -1e30)]
    rdist = compute_rdist(queries, X)
    query_index = SearchIndex(gpu.to_device(queries), index.metric_spec)
    nearest, has_neighbor = map(gpu.to_host, find_nearest_within(query_index, index, limit))
    assert_array_equal(has_neighbor, rdist.min(axis=1) <= limit)
    assert_array_equal(nearest[has_neighbor], rdist.argmin(axis=1)[has_neighbor])


def test_outliers_and_overfull_cells_use_the_tree(gpu, rng, monkeypatch):
    set_tuning(monkeypatch, max_grid_cell_rows=8)
    for X in np.r_[rng.random((20, 2)), [[1e9, 1e9]]], np.zeros((9, 2)):
        index = SearchIndex(gpu.to_device(X), MetricSpec(SUM, 2.0))
        assert index.get_grid(0.01) is None
        expected = (compute_rdist(X, X) <= 0.01).sum(axis=1)
        assert_array_equal(gpu.to_host(sum_in_radius(index, index, 0.01)), expected)
