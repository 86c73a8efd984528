"""Agglomerative clustering in which only clusters that share an edge of a graph may merge."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from iadgpu._core.arrays import (
    Array,
    as_float64,
    asarray_like,
    take_rows,
    to_host,
    to_host_if_array,
)
from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._core.memory import get_row_slices
from iadgpu._core.progress import track_progress
from iadgpu._core.sparse import is_cupyx_sparse
from iadgpu._kernels.cpu.forest import find_root
from iadgpu._ops.metrics.rdist import compute_paired_rdists
from iadgpu._ops.reductions.scatter_matrix import estimate_center
from iadgpu._ops.search.index import MatrixIndex
from iadgpu.cluster._hierarchy import linkage_rules
from iadgpu.cluster._hierarchy.boruvka import iter_spanning_edges
from iadgpu.cluster._hierarchy.linkage_rules import METHODS, SINGLE, WARD, LinkageRule
from iadgpu.cluster._hierarchy.merges import build_linkage_matrix
from iadgpu.distance._observations import MetricData

_MERGES_PER_CALL = 4096  # Between two checks for Ctrl-C.

_compute_merged_distance = jit_inline(linkage_rules.compute_merged_distance)
_compute_merged_point = jit_inline(linkage_rules.compute_merged_point)


class _ClusterGraph(NamedTuple):
    """Edge e has the half-edges 2e and 2e + 1. Each cluster has a linked list of its own."""

    owners: Array  # (2m,) the cluster of each half-edge
    successors: Array  # (2m,) the next half-edge of that cluster, or -1
    heads: Array  # (n,) the first half-edge of each cluster, or -1
    costs: Array  # (m,) infinite once the edge is removed
    tournament: Array  # (2m,) node i holds the cheapest edge under it; the leaves start at m
    weights: Array  # (n,)
    points: Array  # (n, d) for a geometric linkage, and otherwise (n, 0)
    marks: Array  # (n, 2) the step that last saw a cluster as a neighbour, and over which edge


def run_constrained_linkage(
    data: MetricData, rule: LinkageRule, connectivity: Any
) -> tuple[np.ndarray, int]:
    """Return SciPy's Z, and the number of connected components of `connectivity` (n, n).

    Time is O(m log m) for m edges while clusters have few neighbours, and memory is O(m).
    """
    n, weights = len(data), np.ones(len(data)) if data.weights is None else to_host(data.weights)
    if not weights.all():
        raise ValueError(
            "With connectivity, sample_weight must be positive: drop rows of weight 0."
        )
    if rule.is_geometric and isinstance(data.index, MatrixIndex):
        raise ValueError(
            f"With connectivity, the {METHODS[rule.code]} linkage needs rows, not their distances."
        )
    edges, component_count = _connect_components(data, _read_edges(connectivity, n))
    if rule.code == SINGLE:
        distances = _compute_edge_distances(data, edges)
        tree = _select_forest(edges, np.argsort(distances, kind="stable"), np.arange(n))
        return build_linkage_matrix(
            edges[tree, 0], edges[tree, 1], distances[tree]
        ), component_count
    points, costs = np.empty((n, 0)), np.empty(len(edges))
    if rule.is_geometric:
        w = data.index.metric_spec.w
        points = np.ascontiguousarray(to_host(data.index.rows) - estimate_center(data.index.rows))
        points *= 1.0 if w is None else np.sqrt(w)
    else:
        costs = _compute_edge_distances(data, edges)
    owners = edges.astype(np.int64).ravel()
    graph = _ClusterGraph(
        owners,
        np.empty_like(owners),
        np.full(n, -1),
        costs,
        np.empty_like(owners),
        weights.copy(),
        points,
        np.full((n, 2), -1),
    )
    _initialize_graph(rule.code, graph)
    pairs, heights = np.empty((2, n - 1), np.int64), np.full(n - 1, np.inf)
    with track_progress("linkage", n - 1, "merge") as advance:
        for start in range(0, n - 1, _MERGES_PER_CALL):
            stop = min(start + _MERGES_PER_CALL, n - 1)
            if not _merge_clusters(start, stop, *rule, graph, pairs, heights):
                raise ValueError("A distance between clusters is negative or overflowed float64.")
            advance(stop - start)
    heights = np.sqrt(heights) if rule.is_geometric else heights
    return build_linkage_matrix(pairs[0], pairs[1], heights), component_count


def _read_edges(connectivity: Any, n: int) -> np.ndarray:
    """Return the sorted pairs (m, 2), lower row first, that have a non-zero entry."""
    matrix = connectivity.get() if is_cupyx_sparse(connectivity) else to_host_if_array(connectivity)
    if np.shape(matrix) != (n, n):
        raise ValueError(f"connectivity must have shape {(n, n)}, got {np.shape(matrix)}.")
    entries = coo_array(matrix)
    if np.isnan(entries.data).any():
        raise ValueError("connectivity contains NaN.")
    is_edge = (entries.data != 0) & (entries.row != entries.col)
    a, b = entries.row[is_edge].astype(np.int64), entries.col[is_edge].astype(np.int64)
    keys = np.sort(np.minimum(a, b) * n + np.maximum(a, b))
    return np.stack(np.divmod(keys[np.diff(keys, prepend=-1) > 0], n), axis=1)


def _connect_components(data: MetricData, edges: np.ndarray) -> tuple[np.ndarray, int]:
    """Add the shortest edges that connect the graph. They are in a minimum spanning tree."""
    graph = coo_array((np.ones(len(edges), bool), tuple(edges.T)), shape=(len(data),) * 2)
    count, components = connected_components(graph, directed=False)
    if count == 1:
        return edges, 1
    warnings.warn(
        f"The number of connected components of the connectivity matrix is {count} > 1. The "
        f"{count - 1} shortest edges that connect them were added.",
        stacklevel=6,
    )
    rounds = [tuple(map(to_host, item)) for item in iter_spanning_edges(data.index)]
    a, b, costs = map(np.concatenate, zip(*rounds, strict=True))
    candidates = np.sort(np.stack([a, b], axis=1), axis=1)
    order = np.lexsort([candidates[:, 1], candidates[:, 0], costs])
    bridges = _select_forest(components[candidates].astype(np.int64), order, np.arange(count))
    return np.concatenate([edges, candidates[bridges]]), int(count)


def _compute_edge_distances(data: MetricData, edges: np.ndarray) -> np.ndarray:
    index, distances = data.index, np.empty(len(edges))
    for block in get_row_slices(index.rows, len(edges), 16 * index.rows.size // len(index)):
        a, b = (asarray_like(index.rows, rows.copy()) for rows in edges[block].T)
        if isinstance(index, MatrixIndex):
            distances[block] = to_host(as_float64(index.matrix[a, b]))
        elif index.metric_spec.function is not None:
            distances[block] = [
                to_host(data.compute_row_range(slice(i, i + 1), data.take_subset(b[at : at + 1])))[
                    0, 0
                ]
                for at, i in enumerate(edges[block, 0].tolist())
            ]
        else:
            rdists = compute_paired_rdists(
                take_rows(index.rows, a), take_rows(index.rows, b), index.metric_spec
            )
            distances[block] = to_host(data.metric.rdist_to_distance(rdists))
    return distances


def _select_forest(edges: np.ndarray, order: np.ndarray, parents: np.ndarray) -> np.ndarray:
    """Kruskal's algorithm: return the elements of `order` whose edge joins two trees."""
    return order[: _filter_edges(edges, order, parents.astype(np.int32))]


@jit_compile
def _filter_edges(edges: Array, order: Array, parents: Array) -> int:
    count = 0
    for edge in order:
        a, b = find_root(parents, edges[edge, 0]), find_root(parents, edges[edge, 1])
        if a != b:
            parents[max(a, b)], order[count], count = min(a, b), edge, count + 1
    return count


@jit_inline
def _compute_point_cost(code: int, graph: _ClusterGraph, a: int, b: int) -> float:
    cost, weights = 0.0, graph.weights
    for f in range(graph.points.shape[1]):
        cost += (graph.points[a, f] - graph.points[b, f]) ** 2
    return cost * (2 / (1 / weights[a] + 1 / weights[b])) if code == WARD else cost


@jit_inline
def _select_cheaper(graph: _ClusterGraph, node: int) -> int:
    """Return the cheaper edge of the children of `node`; on a tie, the lower one."""
    left, right = graph.tournament[2 * node], graph.tournament[2 * node + 1]
    a, b = graph.costs[left], graph.costs[right]
    return left if a < b or (a == b and left < right) else right


@jit_inline
def _set_cost(graph: _ClusterGraph, edge: int, cost: float) -> None:
    graph.costs[edge], node = cost, (len(graph.costs) + edge) // 2
    while node:
        cheaper_edge = _select_cheaper(graph, node)
        if cheaper_edge == graph.tournament[node] and cheaper_edge != edge:
            break
        graph.tournament[node], node = cheaper_edge, node // 2


@jit_compile
def _initialize_graph(code: int, graph: _ClusterGraph) -> None:
    m, owners = len(graph.costs), graph.owners
    for half, owner in enumerate(owners):
        graph.successors[half], graph.heads[owner] = graph.heads[owner], half
    for edge in range(m):
        graph.tournament[m + edge] = edge
        if graph.points.shape[1]:
            graph.costs[edge] = _compute_point_cost(
                code, graph, owners[2 * edge], owners[2 * edge + 1]
            )
    for node in range(m - 1, 0, -1):
        graph.tournament[node] = _select_cheaper(graph, node)


@jit_compile
def _merge_clusters(
    start: int,
    stop: int,
    code: int,
    constants: tuple[float, ...],
    graph: _ClusterGraph,
    pairs: Array,
    heights: Array,
) -> bool:
    """Make the merges `start` to `stop`. A cluster is named by its lowest row."""
    owners, weights, points = graph.owners, graph.weights, graph.points
    for step in range(start, stop):
        edge = graph.tournament[1]
        a, b = (
            min(owners[2 * edge], owners[2 * edge + 1]),
            max(owners[2 * edge], owners[2 * edge + 1]),
        )
        pairs[0, step], pairs[1, step], heights[step] = a, b, graph.costs[edge]
        if not 0 <= heights[step] < np.inf:
            return False
        _set_cost(graph, edge, np.inf)
        a_weight, b_weight, head = weights[a], weights[b], -1
        weights[a] += b_weight
        for f in range(points.shape[1]):
            points[a, f] = _compute_merged_point(
                code, points[a, f], points[b, f], a_weight, b_weight
            )
        for cluster in (a, b):
            following = graph.heads[cluster]
            while following >= 0:
                half, following = following, graph.successors[following]
                edge, neighbor = half // 2, owners[half ^ 1]
                if graph.costs[edge] == np.inf:
                    continue
                if graph.marks[neighbor, 0] != step:
                    graph.marks[neighbor, 0], graph.marks[neighbor, 1] = step, edge
                    owners[half], graph.successors[half], head = a, head, half
                    if points.shape[1]:
                        _set_cost(graph, edge, _compute_point_cost(code, graph, a, neighbor))
                    continue
                if not points.shape[1]:  # Both clusters have an edge to this neighbour.
                    kept = graph.marks[neighbor, 1]
                    cost = _compute_merged_distance(
                        code, constants, graph.costs[kept], graph.costs[edge], heights[step],
                        a_weight, b_weight, weights[neighbor],
                    )  # fmt: skip
                    _set_cost(graph, kept, cost)
                _set_cost(graph, edge, np.inf)
        graph.heads[a] = head
    return True
