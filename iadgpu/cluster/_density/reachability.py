"""Core distances, and the minimum spanning tree under mutual reachability.

The mutual reachability of two rows is the greatest of their core distances and their distance
over `alpha`.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import (
    Array,
    as_float64,
    create_empty,
    create_full,
    create_range,
    get_namespace,
    put_rows,
    take_rows,
    to_host,
)
from iadgpu._core.memory import get_block_row_count, get_row_slices
from iadgpu._core.progress import track_progress
from iadgpu._core.state import StateReader
from iadgpu._kernels.structures import INT64_MAX, REACHABILITY_COST, EdgeCost
from iadgpu._kernels.tuning import get_tuning
from iadgpu._ops.metrics.metric import Metric
from iadgpu._ops.reductions.sums import quantize_weights
from iadgpu._ops.search.index import MatrixIndex, SearchIndex
from iadgpu._ops.search.neighbors import (
    find_k_nearest,
    find_search_duplicates,
    get_tile_kernels,
    iter_own_neighbors,
)
from iadgpu.cluster._hierarchy.boruvka import iter_spanning_edges
from iadgpu.cluster._hierarchy.merges import build_linkage_matrix, compute_pair_keys
from iadgpu.distance._observations import MetricData


class SpanningTree(NamedTuple):
    """The n − 1 edges of the tree, in any order, with the core distance and weight of each row."""

    first: Array  # (n − 1,) int32
    second: Array  # (n − 1,) int32
    heights: Array  # (n − 1,) float64; infinite between the components of a sparse graph
    core_distances: Array  # (n,) float64
    weights: Array | None  # (n,) float64

    def build_linkage_matrix(self) -> np.ndarray:
        """Return SciPy's Z. Equal heights are ordered by their lower row, then their higher."""
        first, second = (to_host(rows).astype(np.int64) for rows in (self.first, self.second))
        heights = to_host(self.heights)
        order = np.lexsort([compute_pair_keys(first, second), heights])
        return build_linkage_matrix(first[order], second[order], heights[order])

    def cut_at_height(self, height: float, min_size: int) -> np.ndarray:
        """Return the int32 components of the edges below `height`; -1 if under `min_size`."""
        is_kept = to_host(self.heights) < height
        first, second = to_host(self.first)[is_kept], to_host(self.second)[is_kept]
        components = _find_components(first, second, len(is_kept) + 1)
        weights = np.ones(len(components)) if self.weights is None else to_host(self.weights)
        # A row that stands for several is a group only above its core distance.
        weights = np.where(to_host(self.core_distances) < height, weights, np.minimum(weights, 1))
        is_large = np.bincount(components, weights) >= min_size
        return np.where(is_large, is_large.cumsum() - 1, -1).astype(np.int32)[components]

    def to_device(self, context: ArrayContext) -> "SpanningTree":
        """Return this tree on the device of `context`."""
        return SpanningTree._make(x if x is None else context.to_device(x) for x in self)

    @classmethod
    def import_state(cls, state: StateReader) -> "SpanningTree":
        """Validate and rebuild a tree from its fields, on the rows of the dimension "n"."""
        first, second = (state.read(key, "int[m]<n").astype(np.int32) for key in cls._fields[:2])
        heights, cores = state.read("heights", "float[m]"), state.read("core_distances", "float[n]")
        weights = state.read("weights", "finite[n]?")
        is_tree = len(first) == len(cores) - 1 and (first >= 0).all() and (second >= 0).all()
        is_tree = is_tree and not _find_components(first, second, len(cores)).any()
        state.require(is_tree, "first and second must be the edges of a spanning tree")
        state.require((heights >= 0).all() and (cores >= 0).all(), "a distance is negative or NaN")
        is_valid = weights is None or (weights.min() >= 0 and weights.max() > 0)
        state.require(is_valid, "weights must not be negative or all zero")
        return cls(first, second, heights, cores, weights)


def _find_components(first: np.ndarray, second: np.ndarray, row_count: int) -> np.ndarray:
    """Return the component of each row under these edges, numbered by their lowest row."""
    graph = coo_array((np.ones(len(first), bool), (first, second)), (row_count, row_count))
    return connected_components(graph, directed=False)[1]


class _SymmetricMatrixIndex(MatrixIndex):
    """The lower of X[i, j] and X[j, i]. If their rounding differed, edges could form a cycle."""

    def iter_rdist_blocks(self, data: SearchIndex) -> Iterator[tuple[slice, Array]]:
        xp = get_namespace(self.matrix)
        for block, rdists in super().iter_rdist_blocks(data):
            columns = xp.take(self.matrix, self.rows[block], axis=1)
            yield block, xp.minimum(rdists, as_float64(take_rows(columns, data.rows)).T)

    def take_subset(self, row_indices: Array) -> SearchIndex:
        return _SymmetricMatrixIndex(self.matrix, take_rows(self.rows, row_indices))


def build_reachability_tree(data: MetricData, min_samples: int, alpha: float) -> SpanningTree:
    """Return the tree of `data`. A row of weight 0 is a leaf on its nearest weighted row."""
    xp, index, weights = get_namespace(data.index.rows), data.index, data.weights
    if isinstance(index, MatrixIndex):
        index = _SymmetricMatrixIndex(index.matrix, index.rows)
    if weights is None or to_host(xp.all(weights > 0)):
        return _build_weighted_tree(index, weights, data.metric, min_samples, alpha)
    kept, leaves = xp.nonzero(weights)[0], xp.nonzero(weights == 0)[0]
    weighted = index.take_subset(kept)
    tree = _build_weighted_tree(weighted, take_rows(weights, kept), data.metric, min_samples, alpha)
    nearest, heights, leaf_cores = attach_rows(
        index.take_subset(leaves),
        weighted,
        data.metric,
        tree.core_distances,
        tree.weights,
        min_samples,
        alpha,
    )
    core_distances = put_rows(xp.empty_like(weights), kept, tree.core_distances)
    kept = xp.astype(kept, xp.int32)
    return SpanningTree(
        xp.concat([take_rows(kept, tree.first), take_rows(kept, nearest)]),
        xp.concat([take_rows(kept, tree.second), xp.astype(leaves, xp.int32)]),
        xp.concat([tree.heights, heights]),
        put_rows(core_distances, leaves, leaf_cores),
        weights,
    )


def _build_weighted_tree(
    index: SearchIndex, weights: Array | None, metric: Metric, min_samples: int, alpha: float
) -> SpanningTree:
    xp, row_count = get_namespace(index.rows), len(index)
    with track_progress("HDBSCAN", row_count - 1, "edge") as advance:
        # max(core, distance / alpha) has the order of max(alpha·core, distance).
        scale = alpha**metric.root
        if weights is None and alpha == 1 and _should_keep_neighbors(index, min_samples):
            core_rdists, candidates = _find_candidates(index, min_samples)
        else:
            core_rdists = compute_core_rdists(index, index, weights, min_samples) * scale
            candidates = None
        empty_rows = create_empty(core_rdists, 0, xp.int32)
        batches = [(empty_rows, empty_rows, core_rdists[:0])]
        for first, second, costs in _iter_edges(index, core_rdists, candidates):
            batches.append((xp.astype(first, xp.int32), xp.astype(second, xp.int32), costs))
            advance(first.shape[0])
    first, second, costs = (xp.concat(column) for column in zip(*batches, strict=True))
    del batches, candidates
    to_distance = metric.rdist_to_distance
    if alpha != 1:
        to_distance = to_distance._replace(gain=to_distance.gain / scale, ceiling=0.0)
    heights = to_distance(costs)
    if not to_host(xp.all(xp.isfinite(heights))):
        raise ValueError("The distances between rows of X overflowed float64.")
    return SpanningTree(first, second, heights, to_distance(core_rdists), weights)


def _should_keep_neighbors(index: SearchIndex, min_samples: int) -> bool:
    """Return whether the neighbour lists fit in one block, and save more than they cost."""
    if not index.get_kernels("nearest_group"):  # The portable search compares all pairs anyway.
        return False
    max_rows = get_block_row_count(index.rows, 4 * min_samples)
    min_features = get_tuning(index.rows).min_candidate_features
    return min_samples < len(index) <= max_rows and index.rows.shape[1] >= min_features


def _find_candidates(index: SearchIndex, min_samples: int) -> tuple[Array, Array]:
    """Return the core rdists, and the `candidates` of `iter_spanning_edges`."""
    neighbors, rdists = find_k_nearest(index, index, min_samples + 1)
    xp, rows = get_namespace(rdists), create_range(rdists, len(index))
    core_rdists = xp.asarray(rdists[:, -2], copy=True)
    # Rows outside the list that tie at the core distance are higher than its last row.
    max_rows = xp.where(rdists[:, -1] == core_rdists, neighbors[:, -2], len(index))
    columns = []
    for column in range(min_samples):
        others = neighbors[:, column]
        is_candidate = (take_rows(core_rdists, others) <= core_rdists) & (others <= max_rows)
        columns.append(xp.astype(xp.where(is_candidate, others, rows), xp.int32))
    return core_rdists, xp.stack(columns)


def _iter_edges(
    index: SearchIndex, core_rdists: Array, candidates: Array | None
) -> Iterator[tuple[Array, Array, Array]]:
    xp, duplicates = get_namespace(core_rdists), None
    # A BVH skips equal rows. The other implementations would compare every pair of them.
    if not isinstance(index, MatrixIndex) and not _is_searched_by_bvh(index):
        duplicates = find_search_duplicates(index, index)
    if not duplicates:
        yield from iter_spanning_edges(index, EdgeCost(REACHABILITY_COST, core_rdists), candidates)
        return
    rows = duplicates.first_rows
    originals = take_rows(rows, duplicates.group_indices)
    copies = xp.nonzero(originals != create_range(rows, len(index)))[0]
    yield take_rows(originals, copies), copies, take_rows(core_rdists, copies)
    edge_cost = EdgeCost(REACHABILITY_COST, take_rows(core_rdists, rows))
    for first, second, costs in iter_spanning_edges(index.take_subset(rows), edge_cost):
        yield take_rows(rows, first), take_rows(rows, second), costs


def _is_searched_by_bvh(index: SearchIndex) -> bool:
    has_kernels = index.get_kernels("nearest") is not None
    return has_kernels and index.metric_spec.has_box_bound and not get_tile_kernels(index)


def compute_core_rdists(
    queries: SearchIndex, index: SearchIndex, weights: Array | None, min_samples: int
) -> Array:
    """Return the least rdist within which the rows of `index` weigh `min_samples`, per query.

    `weights` are positive, and None counts each row once.
    """
    xp, min_weight, neighbor_count = get_namespace(index.rows), min_samples, min_samples
    total_weight = len(index)
    if weights is not None:
        weights, unit = quantize_weights(xp.minimum(weights, float(min_samples)))
        min_weight = math.ceil(min(min_samples / unit, INT64_MAX))
        total_weight = int(to_host(xp.sum(weights)))
        neighbor_count = max(min_samples, -(-min_weight * len(index) // total_weight))
    if total_weight < min_weight:
        limit = f"n_samples={len(index)}" if weights is None else "the sum of sample_weight"
        raise ValueError(f"min_samples must be at most {limit}, got {min_samples}.")
    core_rdists = create_empty(index.rows, len(queries), xp.float64)
    pending = create_range(index.rows, len(queries))
    while pending.shape[0]:  # Light neighbours need a longer list.
        neighbor_count, incomplete = min(neighbor_count, len(index)), [pending[:0]]
        for rows, neighbors, rdists in _iter_neighbors(queries, pending, index, neighbor_count):
            if weights is None:
                core_rdists = put_rows(core_rdists, rows, rdists[:, -1])
                continue
            sums = xp.reshape(take_rows(weights, xp.reshape(neighbors, (-1,))), neighbors.shape)
            is_complete = xp.cumulative_sum(sums, axis=1) >= min_weight
            rdists = xp.min(xp.where(is_complete, rdists, xp.inf), axis=1)
            core_rdists = put_rows(core_rdists, rows, rdists)
            incomplete.append(rows[~is_complete[:, -1]])
        pending, neighbor_count = xp.concat(incomplete), 4 * neighbor_count
    return core_rdists


def _iter_neighbors(
    queries: SearchIndex, row_indices: Array, index: SearchIndex, k: int
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield blocks of the increasing `row_indices` of `queries`, with their `k` nearest rows."""
    blocks = get_row_slices(index.rows, row_indices.shape[0], 8 * k)
    is_self_search = queries is index and row_indices.shape[0] == len(index)
    if len(blocks) > 1 and is_self_search and _is_searched_by_bvh(index):
        yield from iter_own_neighbors(index, k)
        return
    for block in blocks:
        rows = row_indices[block]
        yield rows, *find_k_nearest(queries.take_subset(rows), index, k)


def attach_rows(
    queries: SearchIndex,
    index: SearchIndex,
    metric: Metric,
    row_cores: Array,
    weights: Array | None,
    min_samples: int,
    alpha: float,
) -> tuple[Array, Array, Array]:
    """Return each query's nearest row of `index`, their mutual reachability, and its core distance.

    `row_cores` and the positive `weights` belong to those rows. A query counts as one sample.
    """
    xp, to_distance = get_namespace(index.rows), metric.rdist_to_distance
    nearest, rdists = (x[:, 0] for x in find_k_nearest(queries, index, 1))
    core_distances = create_full(rdists, len(queries), 0, xp.float64)
    if min_samples > 1:
        core_rdists = compute_core_rdists(queries, index, weights, min_samples - 1)
        core_distances = to_distance(core_rdists)
    heights = xp.maximum(core_distances, take_rows(row_cores, nearest))
    return nearest, xp.maximum(heights, to_distance(rdists) / alpha), core_distances
