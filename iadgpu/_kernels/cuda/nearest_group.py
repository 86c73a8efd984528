"""The nearest row of another group, by a BVH traversal that skips the query's own group."""

import triton.language as tl

from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.helpers.candidates import (
    can_shortlist,
    compute_pair_rdist,
    find_candidates,
    get_row_mask,
    pack_bits,
    pop_lowest_bit,
    widen_bounds,
)
from iadgpu._kernels.cuda.helpers.edge_costs import (
    bound_rdists,
    compute_edge_costs,
    load_cost_values,
)
from iadgpu._kernels.cuda.helpers.heap import INVALID_INDEX, any_lane, is_better_pair
from iadgpu._kernels.cuda.helpers.traversal import (
    advance_traversal,
    compute_box_rdists,
    get_tree_args,
    start_traversal,
)
from iadgpu._kernels.cuda.launch import jit, launch_kernel
from iadgpu._kernels.cuda.metrics import get_metric_params
from iadgpu._kernels.cuda.tree import get_box_offset
from iadgpu._kernels.structures import BVH, LEAF_SIZE, CostTree, MetricSpec, get_first_group


@jit
def _search_leaf(
    CODE: tl.constexpr, COST: tl.constexpr, params: Array, points: Array, order: Array,
    groups: Array, values: Array, leaf_value: Array, leaf: Array, last: Array, packet: Array,
    best_costs: Array, best_rows: Array, IS_FLOAT32: tl.constexpr, D: tl.constexpr,
) -> Array:  # fmt: skip
    """Return `best_costs` and `best_rows` of the queries of `packet`, after the rows of `leaf`."""
    lane = tl.arange(0, 32)
    positions = packet * 32 + lane
    rows = points + get_box_offset(leaf * 32, D)
    queries = points + get_box_offset(packet * 32, D) + lane
    query_values = load_cost_values(COST, values, positions)
    max_rdists = bound_rdists(COST, best_costs, query_values, leaf_value)
    pending = find_candidates(CODE, params, rows, queries, max_rdists, IS_FLOAT32, D)
    is_foreign = tl.load(groups + leaf * 32 + lane)[:, None] != tl.load(groups + positions)[None, :]
    pending &= pack_bits(is_foreign) & get_row_mask(leaf, last)
    while any_lane(pending != 0):
        is_active = pending != 0
        row, pending = pop_lowest_bit(pending)
        rdists = compute_pair_rdist(CODE, params, rows + row, queries, D)
        row_values = load_cost_values(COST, values, leaf * 32 + row)
        costs = compute_edge_costs(COST, rdists, query_values, row_values)
        other = tl.load(order + leaf * 32 + row, is_active, INVALID_INDEX).to(tl.int32)
        is_better = is_active & is_better_pair(costs, other, best_costs, best_rows)
        best_costs = tl.where(is_better, costs, best_costs)
        best_rows = tl.where(is_better, other, best_rows)
    return best_costs, best_rows


@jit
def _nearest_other_kernel(
    params: Array,
    points: Array,
    lows: Array,
    highs: Array,
    n: Array,
    top_shift: Array,
    first_group: Array,
    order: Array,
    min_indices: Array,
    groups: Array,
    min_groups: Array,
    max_groups: Array,
    values: Array,
    node_values: Array,
    root_value: Array,
    query_mask: Array,
    bounds: Array,
    partners: Array,
    costs: Array,
    CODE: tl.constexpr,
    COST: tl.constexpr,
    IS_FLOAT32: tl.constexpr,
    D: tl.constexpr,
) -> None:
    lane, packet, last = tl.arange(0, 32), tl.program_id(0), (n - 1).to(tl.int32)
    positions = packet * 32 + lane
    rows, group = tl.load(order + tl.minimum(positions, last)), tl.load(groups + positions)
    is_active = (positions <= last) & (tl.load(query_mask + rows) != 0)
    best_costs = tl.load(bounds + group, is_active, -1, volatile=True)
    is_active &= tl.load(costs + rows, is_active, 0) <= best_costs
    if any_lane(is_active):
        packet_slot = first_group * 32 + packet
        best_costs, best_rows = _search_leaf(
            CODE, COST, params, points, order, groups, values,
            load_cost_values(COST, node_values, packet_slot), packet, last, packet,
            tl.where(is_active, best_costs, -1), tl.full((32,), INVALID_INDEX, tl.int32),
            IS_FLOAT32, D,
        )  # fmt: skip
        queries = points + get_box_offset(packet * 32, D) + lane
        box = get_box_offset(packet_slot, D)
        query_values = load_cost_values(COST, values, positions)
        cheapest_value = load_cost_values(COST, root_value, 0)
        slot, node, shift, siblings, descend = start_traversal(top_shift)
        while (slot >= 0) | descend:
            max_rdists = bound_rdists(COST, best_costs, query_values, cheapest_value)
            limit = tl.max(widen_bounds(max_rdists, IS_FLOAT32, D))
            slot, node, shift, siblings = advance_traversal(
                CODE, params, lows, highs, last, lows + box, highs + box, limit,
                slot, node, shift, siblings, descend, limit.dtype, D,
            )  # fmt: skip
            descend = slot < -1
            if (slot >= 0) & (slot != packet_slot):
                low, high = lows + get_box_offset(slot, D), highs + get_box_offset(slot, D)
                lower, _ = compute_box_rdists(
                    CODE, params, queries, queries, low, high, tl.float64, D
                )
                node_value = load_cost_values(COST, node_values, slot)
                lower = compute_edge_costs(COST, lower, query_values, node_value)
                may_improve = is_better_pair(
                    lower, tl.load(min_indices + slot), best_costs, best_rows
                )
                may_improve &= (group != tl.load(min_groups + slot)) | (
                    group != tl.load(max_groups + slot)
                )
                if any_lane(may_improve):
                    descend = shift > 5
                    if shift == 5:
                        best_costs, best_rows = _search_leaf(
                            CODE, COST, params, points, order, groups, values, node_value, node,
                            last, packet, best_costs, best_rows, IS_FLOAT32, D,
                        )  # fmt: skip
        tl.store(partners + rows, tl.where(best_rows == INVALID_INDEX, rows, best_rows), is_active)
        tl.store(costs + rows, best_costs, is_active)
        is_lower = is_active & (best_costs < tl.load(bounds + group, volatile=True))
        tl.atomic_min(bounds + group, best_costs, is_lower, "relaxed")


def find_nearest_other(
    tree: BVH,
    metric_spec: MetricSpec,
    min_indices: Array,
    groups: BVH,
    cost_tree: CostTree,
    query_mask: Array,
    bounds: Array,
    partners: Array,
    costs: Array,
) -> None:
    """Return the BVH implementation of `_ops.search.nearest_group.find_nearest_other_group`.

    `groups` is the tree of the rows' groups, and `min_indices` has the lowest row of each slot.
    """
    index = *get_tree_args(tree), get_first_group(tree.span, LEAF_SIZE), tree.order, min_indices
    args = get_metric_params(costs, metric_spec), *index, groups.points, groups.low, groups.high
    args = *args, *cost_tree[1:], query_mask, bounds, partners, costs
    constants = {"CODE": metric_spec.code, "COST": cost_tree.kind, "D": tree.points.shape[1]}
    constants |= {"IS_FLOAT32": can_shortlist(metric_spec, tree), "num_warps": 1, "num_stages": 1}
    launch_kernel(_nearest_other_kernel, len(tree.points), *args, **constants)
