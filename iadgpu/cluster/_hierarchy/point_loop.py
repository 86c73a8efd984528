"""Host loop that merges point clusters in global cost order, updating a BVH as they move."""

import functools
from typing import Any

import numpy as np

from iadgpu._core.arrays import Array
from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._kernels.cpu.helpers.traversal import (
    advance_traversal,
    compute_leaf_rdists,
    start_traversal,
)
from iadgpu._kernels.cpu.lanes import load, load_item, mask_to_bits, splat
from iadgpu._kernels.cpu.metrics import get_metric_params
from iadgpu._kernels.cpu.nearest_group import find_min_cost
from iadgpu._kernels.cpu.tree import get_box_offset
from iadgpu._kernels.structures import (
    BVH,
    INVALID_INDEX,
    LEAF_SIZE,
    ROUNDING_MARGIN,
    MetricSpec,
    get_first_group,
)
from iadgpu._ops.search.nearest_group import NearestPartners
from iadgpu.cluster._hierarchy.linkage_rules import WARD, LinkageRule, compute_merged_point
from iadgpu.cluster._hierarchy.merges import MergeHistory
from iadgpu.cluster._hierarchy.pair_queue import (
    PairQueue,
    create_pair_queue,
    merge_top_pair,
    peek_top,
    replace_top,
)

_compute_merged_point = jit_inline(compute_merged_point)
_MIN_REBUILD_SIZE = 1024  # Up to this cluster count, rebuilding the tree is not worth its cost.


@jit_inline
def _find_nearest_older(
    code: int, params: Array, tree: BVH, queue: PairQueue, inverse_weights: Array, slot: int
) -> tuple[int, float]:
    """Return the slot and cost of the nearest cluster created no later than that in `slot`.

    Ties take the lowest cluster ID. The last element of `inverse_weights` bounds the others.
    """
    zero, points, offset = (
        splat(0.0, LEAF_SIZE),
        tree.points,
        get_box_offset(slot, tree.points.shape[1]),
    )
    best_cost, best_id, best_slot = np.inf, INVALID_INDEX, slot
    # The query's leaf is searched first, for an initial bound.
    cursor, leaf, span = start_traversal(tree), slot >> 5, LEAF_SIZE
    while True:
        if span == LEAF_SIZE and (leaf != slot >> 5 or cursor[0] < 0):
            older = mask_to_bits(
                load(queue.creation_steps, leaf * LEAF_SIZE, LEAF_SIZE)
                <= queue.creation_steps[slot]
            )
            older &= ~((leaf == slot >> 5) << (slot & 31))
            if older:
                costs = compute_leaf_rdists(code, params, zero, points, leaf, points, offset)
                costs = costs / (
                    load(inverse_weights, leaf * LEAF_SIZE, LEAF_SIZE)
                    + load_item(inverse_weights, slot)
                )
                best_cost, best_id, lane = find_min_cost(
                    costs, older, queue.cluster_ids, leaf * LEAF_SIZE, best_cost, best_id
                )
                best_slot = leaf * LEAF_SIZE + lane if lane >= 0 else best_slot
        rdist_bound, descend = (
            best_cost * (inverse_weights[slot] + inverse_weights[-1]) * (1 + ROUNDING_MARGIN),
            cursor[2] > LEAF_SIZE,
        )
        cursor = advance_traversal(
            code, params, zero, tree, points, points, offset, rdist_bound, cursor, descend
        )
        node_slot, leaf, span, _ = cursor
        if node_slot < 0:
            return best_slot, best_cost


@jit_inline
def _move_merged_point(
    rule: int, tree: BVH, first_leaf_group: int, queue: PairQueue, step: int
) -> None:
    """Move the kept slot to the merged point, and widen the boxes above it."""
    (i, j, slot), (_, a, b), points = queue.log[step], queue.merge_values[step], tree.points
    for f in range(points.shape[1]):
        x = _compute_merged_point(rule, points[i >> 5, f, i & 31], points[j >> 5, f, j & 31], a, b)
        points[slot >> 5, f, slot & 31], node = x, first_leaf_group * LEAF_SIZE + (slot >> 5)
        while node >= 0:
            box = node >> 5, f, node & 31
            if tree.low[box] <= x <= tree.high[box]:
                break
            tree.low[box], tree.high[box] = min(tree.low[box], x), max(tree.high[box], x)
            node = (node >> 5) - 1


@functools.cache
def _build_merge_loop(code: int) -> Any:
    @jit_compile
    def run_merges(
        rule: int,
        params: Array,
        tree: BVH,
        first_leaf_group: int,
        queue: PairQueue,
        inverse_weights: Array,
        iteration_count: int,
    ) -> None:
        for _ in range(iteration_count):
            slot, partner = peek_top(queue)
            if queue.counters[1] == len(queue.log):
                return
            if partner >= 0:
                _move_merged_point(
                    rule, tree, first_leaf_group, queue, merge_top_pair(queue, slot, partner)
                )
                if rule == WARD:
                    inverse_weights[slot] = 0.5 / queue.weights[slot]
            partner, cost = _find_nearest_older(code, params, tree, queue, inverse_weights, slot)
            replace_top(queue, slot, partner, cost)

    return run_merges


def create_half_queue(
    tree: BVH, cluster_ids: Array, weights: Array, nearest: NearestPartners
) -> PairQueue:
    """Return a queue with capacity to merge half of the clusters, or all if they are few.

    After half, the tree's boxes are loose enough to rebuild it.
    """
    n = len(cluster_ids)
    return create_pair_queue(
        tree.order, cluster_ids, weights, nearest, n - 1 if n <= _MIN_REBUILD_SIZE else n // 2
    )


def merge_points(
    tree: BVH, metric_spec: MetricSpec, queue: PairQueue, rule: LinkageRule, merges: MergeHistory
) -> None:
    """Merge until the log of `queue` is full, and record it in `merges`. Modifies `tree`."""
    n, d, run_merges = len(tree.order), tree.points.shape[1], _build_merge_loop(metric_spec.code)
    inverse_weights = 0.5 / queue.weights if rule.code == WARD else np.full(len(queue.weights), 0.5)
    inverse_weights[-1] = inverse_weights[:n].max()
    args = (
        rule.code,
        get_metric_params(metric_spec),
        tree,
        get_first_group(tree.span, LEAF_SIZE),
        queue,
        inverse_weights,
    )
    merge_count = 0
    while merge_count < len(queue.log):
        # Each call takes about 0.1 s, so that Python can handle Ctrl-C.
        run_merges(
            *args,
            min(max(n // 8, 4 * _MIN_REBUILD_SIZE), 1 + 2**28 // (d * (n if d > 4 else 1024))),
        )
        merge_count = queue.record_merges(merge_count, merges)
