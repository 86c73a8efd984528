"""HDBSCAN's spanning tree for a sparse graph, whose absent entries are not neighbours."""

import math

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra, minimum_spanning_tree

from iadgpu._core.arrays import Array
from iadgpu._kernels.structures import INT64_MAX
from iadgpu._ops.reductions.sums import quantize_weights
from iadgpu.cluster._density.reachability import SpanningTree
from iadgpu.distance._sparse_graph import SparseGraph


def build_graph_tree(
    graph: SparseGraph, weights: np.ndarray | None, min_samples: int, alpha: float
) -> SpanningTree:
    """Return the tree of `graph`, whose components are joined at an infinite height.

    A row with too few neighbours has an infinite core distance.
    """
    row_count, edge_count = graph.row_count, len(graph.distances)
    rows, neighbors = np.r_[graph.first, graph.second], np.r_[graph.second, graph.first]
    counts: Array = np.ones(row_count, np.int64)
    unit = 1.0
    if weights is not None:
        counts, unit = quantize_weights(np.minimum(weights, min_samples))
    # Each row's edges to weighted rows, nearest first.
    order = np.lexsort([neighbors, np.tile(graph.distances, 2), rows])
    order = order[counts[neighbors[order]] > 0]
    rows, neighbors, edges = rows[order], neighbors[order], order % max(edge_count, 1)
    starts = np.searchsorted(rows, rows)

    # The running sum may wrap around, but its differences within one row are exact.
    sums = np.r_[0, np.cumsum(counts[neighbors])]
    required = math.ceil(min(min_samples / unit, INT64_MAX))
    missing = required - np.where(counts > 0, counts, math.ceil(min(1 / unit, required)))
    is_complete = sums[1:] - sums[starts] >= missing[rows]
    cores = np.where(missing > 0, np.inf, 0.0)
    np.minimum.at(cores, rows[is_complete], graph.distances[edges[is_complete]])

    is_kept = (counts[graph.first] > 0) & (counts[graph.second] > 0)
    is_kept[edges[(counts[rows] == 0) & (starts == np.arange(len(rows)))]] = True  # Leaves.
    first, second = graph.first[is_kept], graph.second[is_kept]
    costs = np.maximum(graph.distances[is_kept] / alpha, np.maximum(cores[first], cores[second]))
    # Ranks from 1 stand for the costs, since SciPy drops edges of weight 0.
    heights, ranks = np.unique(costs, return_inverse=True)
    forest = minimum_spanning_tree(csr_array((ranks + 1.0, (first, second)), (row_count,) * 2))
    roots = np.unique(connected_components(forest, directed=False)[1], return_index=True)[1]
    forest = forest.tocoo()
    return SpanningTree(
        np.r_[forest.row, roots[:-1]].astype(np.int32),
        np.r_[forest.col, roots[1:]].astype(np.int32),
        np.r_[heights[forest.data.astype(np.int64) - 1], np.full(len(roots) - 1, np.inf)],
        cores,
        weights,
    )


def propagate_labels(graph: SparseGraph, labels: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Return `labels` with each -1 replaced by the label in `sources` with the shortest path.

    A row that has no path to a label stays -1. If `sources` are all -1, every row gets 0.
    """
    if not (sources >= 0).any():
        return np.zeros_like(labels)
    matrix = csr_array((graph.distances, (graph.first, graph.second)), (graph.row_count,) * 2)
    members = np.flatnonzero(sources >= 0)
    nearest = dijkstra(matrix, False, members, return_predecessors=True, min_only=True)[2]
    return np.where((labels < 0) & (nearest >= 0), sources[np.maximum(nearest, 0)], labels)
