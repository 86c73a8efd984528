"""Multilevel graph bisection, against exhaustive search and graphs with a known minimum cut."""

import numpy as np
import pytest
from scipy import sparse

from iadgpu.cluster._graph.bisection import CoarseningLevel, bisect_graph


def bisect_matrix(weights, vertex_weights=None):
    edges = sparse.csr_array(weights)
    vertex_weights = np.ones(edges.shape[0]) if vertex_weights is None else vertex_weights
    arrays = edges.indptr, edges.indices, edges.data, vertex_weights
    sides = bisect_graph(CoarseningLevel(*(array.astype(np.int64) for array in arrays)), 0, 4)
    assert 0.25 <= np.average(sides, weights=vertex_weights) <= 0.75
    return edges[sides][:, ~sides].sum()


def test_small_cuts_are_near_the_exhaustive_minimum(rng):
    subsets = np.arange(2**10)[:, None] >> np.arange(10) & 1
    ratios = []
    for _ in range(40):
        weights = np.triu(rng.integers(1, 9, (10, 10)) * (rng.random((10, 10)) < 0.5), 1)
        weights, sizes = weights + weights.T, rng.integers(1, 4, 10)
        balanced = subsets[np.abs(subsets @ sizes / sizes.sum() - 0.5) <= 0.25]
        expected = ((balanced @ weights) * (1 - balanced)).sum(axis=1).min()
        ratios.append((bisect_matrix(weights, sizes) + 1) / (expected + 1))
    assert np.median(ratios) == 1
    assert np.mean(ratios) < 1.05


def test_a_grid_is_cut_across_its_short_side():
    first, second = (sparse.eye_array(length, k=1, dtype=int) for length in (20, 100))
    grid = sparse.kronsum(first, second)
    assert bisect_matrix(grid + grid.T) == 20


@pytest.mark.parametrize("component_count", [2, 7, 100])
def test_a_disconnected_graph_is_cut_between_components(component_count):
    clique = np.ones((5, 5), int) - np.eye(5, dtype=int)
    assert bisect_matrix(sparse.block_diag([clique] * component_count)) == 0


def test_a_star_that_cannot_be_coarsened():
    weights = np.zeros((200, 200), int)
    weights[0, 1:] = weights[1:, 0] = 1
    assert bisect_matrix(weights) == 50
