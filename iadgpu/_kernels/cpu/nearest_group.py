"""The nearest row of another group, by a BVH traversal that skips the query's own group."""

import functools
from typing import Any, NamedTuple

import numpy as np

from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._core.threads import run_parallel
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cpu.helpers.edge_costs import bound_rdists, compute_edge_costs
from iadgpu._kernels.cpu.helpers.traversal import (
    advance_traversal,
    choose_work_dtype,
    compute_box_rdists,
    compute_leaf_rdists,
    get_packet_grain,
    start_traversal,
    widen_bound,
)
from iadgpu._kernels.cpu.lanes import (
    atomic_min,
    bits_to_mask,
    cast,
    count_bits,
    find_lowest_bit,
    lane_max,
    lane_min,
    load,
    load_item,
    mask_to_bits,
    minimum,
    splat,
    store,
    where,
)
from iadgpu._kernels.cpu.metrics import get_metric_params
from iadgpu._kernels.cpu.tree import get_box_offset, get_prefix_mask
from iadgpu._kernels.structures import (
    BVH,
    INVALID_INDEX,
    LEAF_SIZE,
    PLAIN_COST,
    CostTree,
    MetricSpec,
    get_first_group,
)


@jit_inline
def find_min_cost(
    costs: Array, allowed: int, row_indices: Array, begin: int, best: float, best_row: int
) -> tuple[float, int, int]:
    """Return the minimum of (`best`, `best_row`) and a leaf's `allowed` (cost, row) pairs.

    The third result is the lane of that pair, or -1 if the leaf has no better one.
    """
    lane, hits = -1, allowed & mask_to_bits(costs <= best)
    if hits:
        min_cost = lane_min(where(bits_to_mask(hits, LEAF_SIZE), costs, np.inf))
        hits &= mask_to_bits(costs == min_cost)
        best, best_row = min_cost, best_row if min_cost == best else INVALID_INDEX
        while hits:
            if load_item(row_indices, begin + find_lowest_bit(hits)) < best_row:
                lane = find_lowest_bit(hits)
                best_row = load_item(row_indices, begin + lane)
            hits &= hits - 1
    return best, best_row, lane


class _Rows(NamedTuple):
    """The rows in the order of their BVH."""

    tree: BVH
    groups: BVH  # of the rows' groups
    values: Array  # of the edge cost


class _PacketState(NamedTuple):
    """One thread's state for the 32 queries of a packet."""

    points: Array  # (1, d, 32) float64
    costs: Array  # (32,) float64: the lowest so far; -1 for an idle lane
    partners: Array  # (32,) int32


@jit_inline
def _compute_leaf_costs(
    code: int, cost_kind: int, params: Array, rows: _Rows, points: Array, block: int, leaf: int,
    position: int,
) -> Array:  # fmt: skip
    """Return the costs between the row at `position` and a leaf, which is `points[block]`."""
    zero, offset = splat(0.0, LEAF_SIZE), get_box_offset(position, points.shape[1])
    rdists = compute_leaf_rdists(code, params, zero, points, block, rows.tree.points, offset)
    if cost_kind == PLAIN_COST:
        return rdists
    values = load(rows.values, leaf * LEAF_SIZE, LEAF_SIZE)
    return compute_edge_costs(cost_kind, rdists, values, load_item(rows.values, position))


@jit_inline
def _search_by_queries(
    code: int, cost_kind: int, params: Array, rows: _Rows, packet: int, pending: int, leaf: int,
    allowed: int, s: _PacketState,
) -> None:  # fmt: skip
    """Compare each `pending` query with the `allowed` rows of `leaf`, which fill the lanes."""
    groups, begin = rows.groups.points, leaf * LEAF_SIZE
    while pending:
        q, pending = find_lowest_bit(pending), pending & (pending - 1)
        position = packet * LEAF_SIZE + q
        costs = _compute_leaf_costs(
            code, cost_kind, params, rows, rows.tree.points, leaf, leaf, position
        )
        foreign = mask_to_bits(load(groups, begin, LEAF_SIZE) != load_item(groups, position))
        s.costs[q], s.partners[q], _ = find_min_cost(
            costs, allowed & foreign, rows.tree.order, begin, s.costs[q], s.partners[q]
        )


@jit_inline
def _search_by_rows(
    code: int, cost_kind: int, params: Array, rows: _Rows, packet: int, leaf: int, allowed: int,
    s: _PacketState,
) -> None:  # fmt: skip
    """Compare each `allowed` row of `leaf` with all queries, which fill the lanes.

    No branch depends on a cost, so a step takes a third of the time of `_search_by_queries`.
    """
    # With lanes of one width, no mask has to be repacked.
    best, partners = load(s.costs, 0, LEAF_SIZE), cast(load(s.partners, 0, LEAF_SIZE), np.float64)
    query_groups = cast(load(rows.groups.points, packet * LEAF_SIZE, LEAF_SIZE), np.float64)
    while allowed:
        position, allowed = leaf * LEAF_SIZE + find_lowest_bit(allowed), allowed & (allowed - 1)
        costs = _compute_leaf_costs(code, cost_kind, params, rows, s.points, 0, packet, position)
        costs = where(query_groups != load_item(rows.groups.points, position), costs, np.nan)
        row = load_item(rows.tree.order, position)
        partners = where(costs == best, minimum(partners, row), partners)
        best, partners = minimum(costs, best), where(costs < best, row, partners)
    store(s.costs, 0, best)
    store(s.partners, 0, partners)


@functools.cache
def _build_kernel(code: int, cost_kind: int, work_dtype: Any) -> Any:
    @jit_compile
    def search_range(
        start: int,
        stop: int,
        params: Array,
        rows: _Rows,
        first_group: int,
        min_indices: Array,
        node_values: Array,
        root_value: Array,
        query_mask: Array,
        bounds: Array,
        partners: Array,
        costs: Array,
        s: _PacketState,
    ) -> None:
        (tree, groups, values), zero = rows, splat(0.0, LEAF_SIZE)
        points, order, low, high = tree.points, tree.order, tree.low, tree.high
        n, d, work_zero = len(order), points.shape[1], cast(zero, work_dtype)
        for packet in range(start, stop):
            base, active = packet * LEAF_SIZE, 0
            for q in range(min(LEAF_SIZE, n - base)):
                row = load_item(order, base + q)
                bound = load(bounds, load_item(groups.points, base + q), 1)
                active |= (mask_to_bits(load(costs, row, 1) <= bound) & query_mask[row]) << q
                store(s.costs, q, bound)
            if not active:
                continue
            best = where(bits_to_mask(active, LEAF_SIZE), load(s.costs, 0, LEAF_SIZE), -1.0)
            store(s.costs, 0, best)
            store(s.partners, 0, splat(INVALID_INDEX, LEAF_SIZE))
            for offset in range(0, d * LEAF_SIZE, LEAF_SIZE):
                store(s.points, offset, load(points, base * d + offset, LEAF_SIZE))
            query_groups = load(groups.points, base, LEAF_SIZE)
            own_group = load_item(groups.points, base + find_lowest_bit(active))
            if active & mask_to_bits(query_groups != own_group):
                own_group = INVALID_INDEX  # The queries have no common group.
            query_values = zero if cost_kind == PLAIN_COST else load(values, base, LEAF_SIZE)
            packet_slot = first_group * LEAF_SIZE + packet
            packet_box, cursor = get_box_offset(packet_slot, d), start_traversal(tree)
            slot, node, span = packet_slot, packet, LEAF_SIZE  # Its own leaf gives a bound.
            limit = np.inf  # on the rdist of a better edge, in the working precision
            while slot >= 0:
                pending = active
                if load_item(groups.low, slot) == load_item(groups.high, slot):
                    pending &= mask_to_bits(query_groups != load_item(groups.low, slot))
                if pending:
                    box = get_box_offset(slot, d)
                    lower = compute_box_rdists(
                        code, params, zero, s.points, s.points, 0, low, high, box
                    )[0]
                    if cost_kind != PLAIN_COST:
                        node_value = load_item(node_values, slot)
                        lower = compute_edge_costs(cost_kind, lower, query_values, node_value)
                    best = load(s.costs, 0, LEAF_SIZE)
                    may_tie = load(s.partners, 0, LEAF_SIZE) > load_item(min_indices, slot)
                    pending &= mask_to_bits((lower < best) | (lower == best) & may_tie)
                descend = cursor[0] < 0 or (pending != 0 and span > LEAF_SIZE)
                if pending and span == LEAF_SIZE:
                    allowed = get_prefix_mask(n - node * LEAF_SIZE)
                    allowed &= mask_to_bits(
                        load(groups.points, node * LEAF_SIZE, LEAF_SIZE) != own_group
                    )
                    if count_bits(pending) > 2:
                        near = compute_box_rdists(
                            code, params, work_zero, points, points, node, low, high, packet_box
                        )[0]
                        allowed &= mask_to_bits(near <= limit)
                    if 3 * count_bits(pending) > count_bits(allowed):
                        _search_by_rows(code, cost_kind, params, rows, packet, node, allowed, s)
                    else:
                        _search_by_queries(
                            code, cost_kind, params, rows, packet, pending, node, allowed, s
                        )
                if cursor[0] < 0 or (pending and span == LEAF_SIZE):
                    best = load(s.costs, 0, LEAF_SIZE)
                    max_rdists = bound_rdists(cost_kind, best, query_values, root_value[0])
                    limit = widen_bound(lane_max(max_rdists))
                while True:
                    slot, node, span, siblings = advance_traversal(
                        code, params, work_zero, tree, low, high, packet_box, limit, cursor, descend
                    )
                    first = max(slot, 0) & ~31
                    siblings &= mask_to_bits(
                        (load(groups.low, first, LEAF_SIZE) != own_group)
                        | (load(groups.high, first, LEAF_SIZE) != own_group)
                    )
                    cursor, descend = (slot, node, span, siblings), False
                    if slot != packet_slot:
                        break
            while active:
                q, active = find_lowest_bit(active), active & (active - 1)
                row, group = load_item(order, base + q), load_item(groups.points, base + q)
                partner, cost = load(s.partners, q, 1), load_item(s.costs, q)
                store(partners, row, where(partner == INVALID_INDEX, row, partner))
                store(costs, row, splat(cost, 1))
                if cost < load_item(bounds, group):
                    atomic_min(bounds, group, cost)

    return search_range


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
    kernel = _build_kernel(metric_spec.code, cost_tree.kind, choose_work_dtype(metric_spec, tree))
    # The plain cost reads none of these arrays, but they need a type.
    values, *node_values = (costs if array is None else array for array in cost_tree[1:])
    index = _Rows(tree, groups, values), get_first_group(tree.span, LEAF_SIZE), min_indices
    args = get_metric_params(metric_spec), *index, *node_values, query_mask, bounds, partners, costs

    def search_packets(start: int, stop: int) -> None:
        points = np.empty((1, *tree.points.shape[1:]))
        state = _PacketState(points, np.empty(LEAF_SIZE), np.empty(LEAF_SIZE, np.int32))
        kernel(start, stop, *args, state)

    run_parallel(search_packets, len(tree.points), get_packet_grain(tree, len(tree.points)))
