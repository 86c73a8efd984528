"""Ward, centroid and median linkage in linear memory: each cluster is a weighted point.

Ward's cost is the squared distance of two means over the sum of their inverse weights,
1 / (2·weight).
"""

from dataclasses import replace
from typing import NamedTuple

from iadgpu._core.arrays import (
    Array,
    asarray_like,
    create_empty,
    create_full,
    get_namespace,
    put_rows,
    take_rows,
    to_host,
)
from iadgpu._core.parallel import find_indices, map_elements
from iadgpu._kernels.arithmetic import add_exactly
from iadgpu._kernels.elementwise.language import run_elements
from iadgpu._kernels.elementwise.merges import mark_survivors, renumber_partners
from iadgpu._kernels.structures import LEAF_SIZE, WARD_COST, EdgeCost
from iadgpu._kernels.tuning import CPU
from iadgpu._ops.reductions.groups import compute_ranks
from iadgpu._ops.reductions.scatter_matrix import estimate_center
from iadgpu._ops.rowwise import map_rows_float64, visit_blocks_float64
from iadgpu._ops.search.bvh import build_tree, restrict_order
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.search.nearest_group import NearestPartners, find_nearest_others
from iadgpu.cluster._hierarchy.linkage_rules import WARD, LinkageRule, compute_merged_point
from iadgpu.cluster._hierarchy.matrix_linkage import run_matrix_linkage
from iadgpu.cluster._hierarchy.merges import MergeHistory
from iadgpu.cluster._hierarchy.point_loop import create_half_queue, merge_points
from iadgpu.distance._observations import MetricData

_MAX_MATRIX_CLUSTERS = (
    1024  # In high dimensions the BVH cannot prune, so this many clusters use a matrix.
)


class _PointClusters(NamedTuple):
    """Clusters as weighted points, sorted by their lowest row index."""

    points: Array  # (m, d) float64
    row_ids: Array  # (m,) int64: the lowest row of each
    weights: Array  # (m,) float64


def run_point_linkage(
    data: MetricData, row_ids: Array, rule: LinkageRule, merges: MergeHistory
) -> None:
    """Add the merges of `data` to `merges`, at their squared heights."""
    xp, metric_spec = get_namespace(row_ids), data.index.metric_spec
    weights = (
        create_full(row_ids, len(data), 1, xp.float64) if data.weights is None else data.weights
    )
    clusters, nearest = _PointClusters(_shift_to_origin(data.index.rows), row_ids, weights), None
    # Without rounds every merge passes over all the points, so a matrix of up to 128 MB is better.
    max_matrix_size = _MAX_MATRIX_CLUSTERS * (1 if rule.is_reducible else 4)
    order, sorted_count = None, 0
    while clusters.row_ids.shape[0] > 1:
        index = SearchIndex(clusters.points, metric_spec)
        # Means stay near their rows, so a spatial order serves until a quarter of those are left.
        if order is not None and 4 * len(index) > sorted_count:
            index.tree = build_tree(index.rows, order)
        else:
            sorted_count = len(index)
        order = None
        if len(index) <= max_matrix_size and index.rows.shape[1] > CPU.max_tree_features:
            points, row_ids, weights = map(to_host, clusters)
            host_data = replace(data, index=SearchIndex(points, metric_spec), weights=weights)
            return run_matrix_linkage(host_data, row_ids, rule, merges)
        edge_cost = EdgeCost()
        if rule.code == WARD:
            edge_cost = EdgeCost(WARD_COST, map_elements(lambda x: 0.5 / x, clusters.weights))
        nearest = find_nearest_others(index, edge_cost, nearest)
        del edge_cost
        if rule.is_reducible:
            is_kept = create_empty(row_ids, len(index), xp.bool)
            run_elements(mark_survivors, len(index), nearest.partners, is_kept, cost=4)
            kept = find_indices(lambda mask: mask, is_kept)
            if _should_use_round(len(index) - kept.shape[0], *index.rows.shape):
                order = restrict_order(index.tree.order, kept) if "tree" in vars(index) else None
                del index  # Its tree would set the peak of memory.
                clusters, nearest = _merge_pairs(clusters, nearest, kept, is_kept, merges)
                del kept
                continue
        points, host_row_ids, weights = map(to_host, clusters)
        tree = (index if points is index.rows else SearchIndex(points, metric_spec)).tree
        # Arrays are released early, since together they would exceed the memory budget.
        del index, clusters, points
        queue = create_half_queue(
            tree, host_row_ids, weights, NearestPartners(*map(to_host, nearest))
        )
        del host_row_ids, weights, nearest
        merge_points(tree, metric_spec, queue, rule, merges)
        slots, *remaining = queue.get_active_slots()
        del queue
        remaining = [tree.points[slots // LEAF_SIZE, :, slots % LEAF_SIZE], *remaining]
        clusters, nearest = (
            _PointClusters(*(asarray_like(row_ids, part) for part in remaining)),
            None,
        )
        del tree, slots, remaining


def _shift_to_origin(X: Array) -> Array:
    """Return `X` as float64, centred in each column where that is exact, so means round less."""
    xp, origin = get_namespace(X), asarray_like(X, estimate_center(X))
    masks = []

    def check_block(_: slice, block: Array) -> None:
        masks.append(xp.all(add_exactly(block, 0.0, -origin)[1] == 0, axis=0))

    visit_blocks_float64(X, 2 * X.shape[1], check_block)
    shift = xp.where(xp.all(xp.stack(masks), axis=0), origin, 0.0)
    return map_rows_float64(X, X.shape[1], xp.float64, lambda block: block - shift)


def _should_use_round(n_pairs: int, m: int, d: int) -> bool:
    """Return whether one round is faster than `n_pairs` host merges, in CPU microseconds.

    Every back end uses this rule, so that they take the same steps.
    """
    merge_cost = 2 + (m * d / 3000 if d > CPU.max_tree_features else 2**d / 8)
    return n_pairs * merge_cost > 1000 + m * (d + 12) / 150


def _merge_pairs(
    clusters: _PointClusters,
    nearest: NearestPartners,
    kept: Array,
    is_kept: Array,
    merges: MergeHistory,
) -> tuple[_PointClusters, NearestPartners]:
    """Merge each cluster not in `kept` into its partner. A partner that did not merge stays."""
    (points, row_ids, weights), xp = clusters, get_namespace(kept)
    b = find_indices(xp.logical_not, is_kept)
    a = xp.astype(take_rows(nearest.partners, b), xp.int64)
    merges.add_merges(take_rows(row_ids, a), take_rows(row_ids, b), take_rows(nearest.costs, a))
    weights_a, weights_b = take_rows(weights, a), take_rows(weights, b)
    means = map_elements(
        lambda i, j, *weights: compute_merged_point(
            WARD, take_rows(points, i), take_rows(points, j), *weights
        ),
        a,
        b,
        weights_a[:, None],
        weights_b[:, None],
    )

    new_indices, partners = compute_ranks(is_kept), create_empty(kept, kept.shape[0], xp.int32)
    args = kept, new_indices, nearest.partners, partners
    run_elements(renumber_partners, kept.shape[0], *args, cost=4)
    a = take_rows(new_indices, a)
    points, weights = (
        put_rows(take_rows(points, kept), a, means),
        put_rows(take_rows(weights, kept), a, weights_a + weights_b),
    )
    cached = NearestPartners(partners, take_rows(nearest.costs, kept))
    return _PointClusters(points, take_rows(row_ids, kept), weights), cached
