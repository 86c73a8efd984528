"""The k nearest rows of a tree to each query.

A packet of queries first searches with the truncated keys of `shortlists.py`. A query whose k-th
and next key tie searches again with a heap of exact (rdist, row) pairs, as all queries do for a
very small or very large k, or if they are few.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._core.threads import run_parallel
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cpu.helpers.heap import push_if_better, sort_heaps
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
    bits_to_mask,
    cast,
    find_lowest_bit,
    gather,
    lane_max,
    lane_min,
    lane_sqrt,
    load,
    load_item,
    mask_to_bits,
    splat,
    splat_like,
    store,
    where,
)
from iadgpu._kernels.cpu.metrics import (
    accumulate_rdist,
    finalize_rdist,
    get_metric_params,
    has_box_bound,
)
from iadgpu._kernels.cpu.shortlists import (
    MERGE_THRESHOLD,
    Shortlists,
    clamp_rdists,
    clear_shortlists,
    create_shortlists,
    enqueue_rows,
    get_position,
    get_tie_bound,
    inflate_rdists,
    merge_queues,
)
from iadgpu._kernels.cpu.tree import get_box_offset, get_prefix_mask
from iadgpu._kernels.structures import (
    BVH,
    INVALID_INDEX,
    LEAF_SIZE,
    MetricSpec,
    get_first_group,
)
from iadgpu._kernels.tuning import CPU


class NeighborArrays(NamedTuple):
    """The output (n, k). One of `rdists` and `distances` has no rows."""

    indices: Array  # int64
    rdists: Array  # float64
    distances: Array  # the square roots of the rdists, in the dtype of the queries


class _PacketState(NamedTuple):
    """One thread's state for the 32 queries of a packet."""

    bounds: Array  # (32,) float64: the rdist beyond which no row matters; -1 for an idle lane
    worst_rows: Array  # (32,) int64: the row at the top of each heap
    start_leaves: Array  # (32,) int64: the nearest of the leaves that give the first bound
    first_leaves: Array  # (32,) int64: the lowest of those leaves
    heap_rows: Array  # (32 + 3, k) int64
    heap_rdists: Array  # (32 + 3, k) float64
    leaf_rdists: Array  # (32,) float64


@jit_inline
def _find_start_leaf(code: int, params: Array, tree: BVH, query: Array, offset: int) -> int:
    """Return a leaf near the query, found by always entering the nearest child."""
    slot, node, span, zero = -1, 0, tree.span, splat(0.0, LEAF_SIZE)
    while span >= LEAF_SIZE:
        near, far = compute_box_rdists(
            code, params, zero, tree.low, tree.high, slot + 1, query, query, offset
        )
        valid = get_prefix_mask((len(tree.order) - 1) // span + 1 - node * LEAF_SIZE)
        # Boxes overlap, so `far` decides between those that contain the query.
        cost = where(bits_to_mask(valid, LEAF_SIZE), near + far * 0.01, np.inf)
        lane = find_lowest_bit(mask_to_bits(cost <= lane_min(cost)) & valid | 1 << 32) & 31
        slot, node, span = (slot + 1) * LEAF_SIZE + lane, node * LEAF_SIZE + lane, span >> 5
    return node


@jit_inline
def _clear_heaps(mask: int, s: _PacketState) -> None:
    """Fill the heaps of the `mask` lanes with pairs that any row within their bound replaces."""
    k = s.heap_rows.shape[1]
    while mask:
        q, mask = find_lowest_bit(mask), mask & (mask - 1)
        store(s.worst_rows, q, splat(INVALID_INDEX, 1))
        for offset in range(q * k, q * k + k):
            store(s.heap_rows, offset, splat(INVALID_INDEX, 1))
            store(s.heap_rdists, offset, load(s.bounds, q, 1))


@jit_inline
def _push_rows(tree: BVH, leaf: int, rdists: Array, mask: int, q: int, s: _PacketState) -> None:
    """Push the `mask` rows of a leaf onto the heap of the query in lane `q`."""
    mask &= mask_to_bits(rdists <= load_item(s.bounds, q))
    if mask and s.heap_rows.shape[1] == 1:
        min_rdist = lane_min(where(bits_to_mask(mask, LEAF_SIZE), rdists, np.inf))
        mask &= mask_to_bits(rdists <= min_rdist)
    store(s.leaf_rdists, 0, rdists)
    while mask:
        lane, mask = find_lowest_bit(mask), mask & (mask - 1)
        row = load_item(tree.order, leaf * LEAF_SIZE + lane)
        push_if_better(s.heap_rows, s.heap_rdists, q, load_item(s.leaf_rdists, lane), row)
    s.bounds[q], s.worst_rows[q] = s.heap_rdists[q, 0], s.heap_rows[q, 0]


@jit_inline
def _read_shortlist(
    code: int,
    params: Array,
    tree: BVH,
    points: Array,
    offset: int,
    lists: Shortlists,
    q: int,
    s: _PacketState,
) -> None:
    """Fill the heap of lane `q` with its shortlisted rows and their exact rdists, ascending."""
    d, rows, rdists, k = points.shape[1], s.heap_rows[q], s.heap_rdists[q], s.heap_rows.shape[1]
    for slot in range(0, k, 4):  # The last store may reach into the next heap, which is idle.
        i0, i1 = get_position(lists, slot, q), get_position(lists, min(slot + 1, k - 1), q)
        i2 = get_position(lists, min(slot + 2, k - 1), q)
        i3 = get_position(lists, min(slot + 3, k - 1), q)
        exact = a = b = splat(0.0, 4)
        for f in range(d):
            column = tree.points[0, f:]
            values = gather(
                column,
                get_box_offset(i0, d),
                get_box_offset(i1, d),
                get_box_offset(i2, d),
                get_box_offset(i3, d),
            )
            a, b = cast(values, exact), splat_like(exact, load_item(points, offset + f * LEAF_SIZE))
            if has_box_bound(code) or f < d - 1:
                exact = accumulate_rdist(code, params, f, exact, a - b)
        store(rdists, slot, finalize_rdist(code, exact, a, b))
        store(rows, slot, gather(tree.order, i0, i1, i2, i3))
    for slot in range(1, k):
        rdist, row = load_item(rdists, slot), load_item(rows, slot)
        if rdist <= load_item(rdists, slot - 1):  # Keys do not order rdists within their error.
            while slot and (rdists[slot - 1], rows[slot - 1]) > (rdist, row):
                rdists[slot], rows[slot], slot = rdists[slot - 1], rows[slot - 1], slot - 1
            rdists[slot], rows[slot] = rdist, row


@jit_inline
def _write_neighbors(q: int, s: _PacketState, row: int, out: NeighborArrays) -> None:
    """Copy the sorted heap of lane `q` to a `row` of the output."""
    k = out.indices.shape[1]
    for slot in range(0, k - 3, 4):
        store(out.indices, row * k + slot, load(s.heap_rows, q * k + slot, 4))
        rdists = load(s.heap_rdists, q * k + slot, 4)
        if len(out.rdists):
            store(out.rdists, row * k + slot, rdists)
        else:
            store(out.distances, row * k + slot, lane_sqrt(rdists))
    for slot in range(k - k % 4, k):
        store(out.indices, row * k + slot, load(s.heap_rows, q * k + slot, 1))
        if len(out.rdists):
            store(out.rdists, row * k + slot, load(s.heap_rdists, q * k + slot, 1))
        else:
            store(out.distances, row * k + slot, lane_sqrt(load(s.heap_rdists, q * k + slot, 1)))


@functools.cache
def _build_nearest_kernel(code: int, work_dtype: Any, has_shortlists: bool) -> Any:
    # Without `has_shortlists`, Numba prunes their branches, which are most of the compile time.
    @jit_compile
    def search_packets(
        start: int,
        stop: int,
        params: Array,
        queries: BVH,
        first_group: int,
        tree: BVH,
        first_leaf: int,
        exclude_self: bool,
        max_rdist: float,
        min_indices: Array,
        out: NeighborArrays,
        lists: Shortlists,
        s: _PacketState,
    ) -> None:
        zero, points, low, high = splat(0.0, LEAF_SIZE), queries.points, queries.low, queries.high
        d, k, leaf_count = points.shape[1], out.indices.shape[1], len(tree.points)
        work_zero = cast(zero, work_dtype)
        # Each query first takes `width` leaves near it, so that the traversal starts with a bound.
        width = (k + LEAF_SIZE // 2) // LEAF_SIZE + 1
        width = leaf_count if leaf_count <= width + 3 else width
        for packet in range(start, stop):
            base = packet * LEAF_SIZE
            count = min(LEAF_SIZE, len(queries.order) - base)
            store(s.bounds, 0, splat(-1.0, LEAF_SIZE))
            for q in range(count):
                leaf = first_leaf + packet if first_leaf >= 0 else 0
                if first_leaf < 0 and width < leaf_count:
                    leaf = _find_start_leaf(code, params, tree, points, base * d + q)
                first = max(0, min(leaf - (width - (q >> 4)) // 2, leaf_count - width))
                s.bounds[q], s.start_leaves[q], s.first_leaves[q] = max_rdist, leaf, first
            active, uses_heaps = get_prefix_mask(count), not has_shortlists
            while active:
                if has_shortlists and not uses_heaps:
                    clear_shortlists(lists)
                else:
                    _clear_heaps(active, s)
                own_box = get_box_offset(first_group * LEAF_SIZE + packet, d)
                step, node, cursor, descend = 0, 0, start_traversal(tree), True
                while step < width or width < leaf_count:
                    pending = active
                    if step >= width:
                        bounds = load(s.bounds, 0, LEAF_SIZE)
                        limit = widen_bound(lane_max(bounds))
                        cursor = advance_traversal(
                            code,
                            params,
                            work_zero,
                            tree,
                            low,
                            high,
                            own_box,
                            limit,
                            cursor,
                            descend,
                        )
                        slot, node, span, _ = cursor
                        if slot < 0:
                            break
                        box = get_box_offset(slot, d)
                        near = compute_box_rdists(
                            code, params, zero, points, points, packet, tree.low, tree.high, box
                        )[0]
                        if has_shortlists and not uses_heaps:
                            pending = mask_to_bits(inflate_rdists(lists, near) < bounds)
                        else:
                            ties = load(s.worst_rows, 0, LEAF_SIZE) > load_item(min_indices, slot)
                            pending = mask_to_bits((near < bounds) | (near == bounds) & ties)
                        descend = pending != 0 and span > LEAF_SIZE
                        firsts = load(s.first_leaves, 0, LEAF_SIZE)
                        pending &= mask_to_bits((firsts > node) | (firsts <= node - width))
                        if span > LEAF_SIZE or not pending:
                            continue
                    while pending:
                        q, pending, leaf = find_lowest_bit(pending), pending & (pending - 1), node
                        if step < width:
                            leaf = load_item(s.start_leaves, q) + step
                            leaf -= width * (leaf >= load_item(s.first_leaves, q) + width)
                        mask, offset = (
                            get_prefix_mask(len(tree.order) - leaf * LEAF_SIZE),
                            base * d + q,
                        )
                        mask &= ~((exclude_self & (leaf == packet)) << q)
                        if has_shortlists and not uses_heaps:
                            values = compute_leaf_rdists(
                                code, params, work_zero, tree.points, leaf, points, offset
                            )
                            values = clamp_rdists(values)
                            if mask := mask & mask_to_bits(values < load_item(s.bounds, q)):
                                enqueue_rows(lists, q, values, leaf, mask)
                        else:
                            exact = compute_leaf_rdists(
                                code, params, zero, tree.points, leaf, points, offset
                            )
                            _push_rows(tree, leaf, exact, mask, q, s)
                    step += 1
                    if has_shortlists:
                        merge_queues(lists, 1 if step <= width else MERGE_THRESHOLD, s.bounds)
                if has_shortlists:
                    merge_queues(lists, 1, s.bounds)
                pending, active = active, 0
                while pending:
                    q, pending = find_lowest_bit(pending), pending & (pending - 1)
                    if has_shortlists and not uses_heaps:
                        s.bounds[q] = get_tie_bound(lists, q)
                        if s.bounds[q] >= 0:
                            active |= 1 << q
                            continue
                        _read_shortlist(code, params, tree, points, base * d + q, lists, q, s)
                    else:
                        sort_heaps(q, q + 1, s.heap_rows, s.heap_rdists)
                    _write_neighbors(q, s, load_item(queries.order, base + q), out)
                uses_heaps = True

    return search_packets


def _should_use_shortlists(metric_spec: MetricSpec, query_count: int, k: int) -> bool:
    """Return whether shortlists are faster than heaps, by enough to compile a second kernel."""
    min_rows = CPU.min_shortlist_rows * (1 if metric_spec.is_euclidean else 8)
    is_in_range = CPU.min_shortlist_neighbors <= k <= CPU.max_shortlist_neighbors
    return bool(is_in_range and query_count >= min_rows)


def find_k_nearest(
    queries: BVH,
    tree: BVH,
    metric_spec: MetricSpec,
    min_indices: Array,
    indices: Array,
    rdists: Array,
    *,
    exclude_self: bool = False,
    take_roots: bool = False,
    max_rdist: float = np.inf,
    first_leaf: int = -1,
) -> None:
    """Fill `indices` and `rdists` (n, k). `min_indices` has the lowest row under each slot.

    With `exclude_self`, `queries` is `tree`, and no row is its own neighbour. With `take_roots`,
    `rdists` has the dtype of the queries, and receives the square roots. Rows beyond
    `max_rdist` are not found, and leave `INVALID_INDEX`. If `queries` are the rows of `tree` from
    one leaf on, `first_leaf` saves the search for a start.
    """
    (_, d, _), k, dtype = queries.points.shape, indices.shape[1], queries.points.dtype
    has_shortlists = _should_use_shortlists(metric_spec, len(indices), k) and math.isinf(max_rdist)
    work_dtype = choose_work_dtype(metric_spec, queries, tree)
    kernel = _build_nearest_kernel(metric_spec.code, work_dtype, has_shortlists)
    out = NeighborArrays(indices, rdists, np.empty((0, k), dtype))
    if take_roots:
        out = NeighborArrays(indices, np.empty((0, k)), rdists)
    first_leaf = 0 if queries is tree else first_leaf
    trees = queries, get_first_group(queries.span, LEAF_SIZE), tree, first_leaf, exclude_self
    args = get_metric_params(metric_spec), *trees, float(max_rdist), min_indices, out

    def process_range(start: int, stop: int) -> None:
        state = _PacketState(
            np.empty(LEAF_SIZE),
            np.zeros(LEAF_SIZE, np.int64),
            np.zeros(LEAF_SIZE, np.int64),
            np.zeros(LEAF_SIZE, np.int64),
            np.empty((LEAF_SIZE + 3, k), np.int64),
            np.empty((LEAF_SIZE + 3, k)),
            np.empty(LEAF_SIZE),
        )
        error = metric_spec.get_float32_error(d) if work_dtype == np.float32 else 2.0**-50
        lists = create_shortlists(k if has_shortlists else 0, len(tree.order), error)
        kernel(start, stop, *args, lists, state)

    run_parallel(process_range, len(queries.points), get_packet_grain(tree, len(queries.points)))
