"""The k nearest rows of a BVH to each query."""

import triton.language as tl

from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.helpers.candidates import (
    can_shortlist,
    compute_pair_rdist,
    find_candidates,
    get_row_mask,
    pop_lowest_bit,
    widen_bounds,
)
from iadgpu._kernels.cuda.helpers.heap import (
    INVALID_INDEX,
    any_lane,
    clear_heaps,
    is_better_pair,
    load_pair,
    replace_top,
    sort_heaps,
)
from iadgpu._kernels.cuda.helpers.traversal import (
    advance_traversal,
    compute_box_rdists,
    get_search_args,
    start_traversal,
)
from iadgpu._kernels.cuda.launch import MAX_REGISTERS, jit, launch_kernel
from iadgpu._kernels.cuda.metrics import get_metric_params
from iadgpu._kernels.cuda.rows import INF
from iadgpu._kernels.cuda.tree import get_box_offset
from iadgpu._kernels.structures import BVH, MetricSpec
from iadgpu._kernels.tuning import CUDA


@jit
def _insert_sorted(rdists: Array, indices: Array, rdist: Array, index: Array) -> Array:
    """Insert one pair per lane into ascending tuples, dropping the last entry."""
    new_rdists, new_indices = (), ()  # type: tuple, tuple
    moved_rdist, moved_index = rdist, index
    for j in tl.static_range(len(rdists)):
        # Comparing with the new pair, not the displaced one, keeps the slots independent.
        is_before = is_better_pair(rdist, index, rdists[j], indices[j])
        new_rdists += (tl.where(is_before, moved_rdist, rdists[j]),)
        new_indices += (tl.where(is_before, moved_index, indices[j]),)
        moved_rdist = tl.where(is_before, rdists[j], rdist)
        moved_index = tl.where(is_before, indices[j], index)
    return new_rdists, new_indices


@jit
def _search_leaf(
    CODE: tl.constexpr, params: Array, points: Array, order: Array, leaf: Array, last: Array,
    queries: Array, heap: Array, rdists: Array, indices: Array, IS_FLOAT32: tl.constexpr,
    D: tl.constexpr, K: tl.constexpr,
) -> Array:  # fmt: skip
    """Insert a leaf's rows into the neighbour lists `rdists` and `indices`, and return those.

    If `K` is 0, the lists hold only the top of the `heap` (indices, rdists, k, mask).
    """
    LAST: tl.constexpr = len(rdists) - 1
    rows = points + get_box_offset(leaf * 32, D)
    pending = find_candidates(CODE, params, rows, queries, rdists[LAST], IS_FLOAT32, D)
    pending &= get_row_mask(leaf, last)
    while any_lane(pending != 0):
        is_active = pending != 0
        lane, pending = pop_lowest_bit(pending)
        rdist = compute_pair_rdist(CODE, params, rows + lane, queries, D)
        index = tl.load(order + leaf * 32 + lane, is_active, INVALID_INDEX).to(tl.int32)
        rdist = tl.where(is_active, rdist, INF)
        if K > 0:
            rdists, indices = _insert_sorted(rdists, indices, rdist, index)
        else:
            is_better = is_better_pair(rdist, index, rdists[0], indices[0])
            replace_top(heap[0], heap[1], heap[2], rdist, index, is_better)
            worst, worst_index = load_pair(heap[0], heap[1], 0, heap[3])
            rdists, indices = (worst,), (worst_index,)
    return rdists, indices


@jit
def _k_nearest_kernel(
    params: Array,
    queries: Array,
    query_order: Array,
    query_low: Array,
    query_high: Array,
    n_queries: Array,
    first_group: Array,
    points: Array,
    lows: Array,
    highs: Array,
    n: Array,
    top_shift: Array,
    order: Array,
    min_indices: Array,
    out_indices: Array,
    out_rdists: Array,
    k: Array,
    CODE: tl.constexpr,
    IS_FLOAT32: tl.constexpr,
    D: tl.constexpr,
    K: tl.constexpr,
) -> None:
    LAST: tl.constexpr = max(K, 1) - 1
    lane, packet, last = tl.arange(0, 32), tl.program_id(0), (n - 1).to(tl.int32)
    mask = packet * 32 + lane < n_queries
    offset = tl.load(query_order + packet * 32 + lane, mask, 0) * k
    out_indices, out_rdists = out_indices + offset, out_rdists + offset
    heap, rdists, indices = (out_indices, out_rdists, k, mask), (), ()  # type: tuple, tuple, tuple
    if K == 0:
        clear_heaps(out_indices, out_rdists, k, mask)
    for _slot in tl.static_range(LAST + 1):
        # No pair precedes that of a lane without a query.
        rdists += (tl.where(mask, INF, -1.0).to(tl.float64),)
        indices += (tl.full((32,), INVALID_INDEX, tl.int32),)
    query_pointers = queries + get_box_offset(packet * 32, D) + lane
    box = get_box_offset(first_group * 32 + packet, D)

    # Leaves near the middle query come first, so that the traversal starts with a bound.
    middle = queries + get_box_offset(packet * 32 + 16, D)
    slot, node, shift, siblings, descend = start_traversal(top_shift)
    while shift > 5:
        child_offsets, shift = get_box_offset((slot + 1) * 32, D) + lane, shift - 5
        near, far = compute_box_rdists(
            CODE, params, lows + child_offsets, highs + child_offsets, middle, middle, tl.float64, D
        )
        cost = tl.where(node * 32 + lane <= (last >> shift), near + far * 0.01, INF)
        child = tl.min(tl.where(cost > tl.min(cost), 32, lane))
        slot, node = (slot + 1) * 32 + child, node * 32 + child
    n_start_leaves = tl.minimum((last >> 5) + 1, k.to(tl.int32) // 32 + 3)
    start_leaf = tl.maximum(
        0, tl.minimum(node - n_start_leaves // 2, (last >> 5) + 1 - n_start_leaves)
    )
    for step in range(n_start_leaves):
        leaf = start_leaf + (step + node - start_leaf) % n_start_leaves  # The nearest leaf first.
        rdists, indices = _search_leaf(
            CODE,
            params,
            points,
            order,
            leaf,
            last,
            query_pointers,
            heap,
            rdists,
            indices,
            IS_FLOAT32,
            D,
            K,
        )

    slot, node, shift, siblings, descend = start_traversal(top_shift)
    while (slot >= 0) | descend:
        limit = tl.max(widen_bounds(rdists[LAST], IS_FLOAT32, D))
        slot, node, shift, siblings = advance_traversal(
            CODE, params, lows, highs, last, query_low + box, query_high + box,
            limit, slot, node, shift, siblings, descend, limit.dtype, D,
        )  # fmt: skip
        descend = slot < -1
        if slot >= 0:
            low, high = lows + get_box_offset(slot, D), highs + get_box_offset(slot, D)
            min_rdists, _ = compute_box_rdists(
                CODE, params, query_pointers, query_pointers, low, high, tl.float64, D
            )
            if any_lane(
                is_better_pair(min_rdists, tl.load(min_indices + slot), rdists[LAST], indices[LAST])
            ):
                descend = shift > 5
                if (shift == 5) & ((node < start_leaf) | (node >= start_leaf + n_start_leaves)):
                    rdists, indices = _search_leaf(
                        CODE, params, points, order, node, last, query_pointers, heap, rdists,
                        indices, IS_FLOAT32, D, K,
                    )  # fmt: skip
    if K == 0:
        sort_heaps(out_indices, out_rdists, k, mask)
    for j in tl.static_range(K):
        tl.store(out_indices + j, indices[j], mask)
        tl.store(out_rdists + j, rdists[j], mask)


def find_k_nearest(
    queries: BVH,
    tree: BVH,
    metric_spec: MetricSpec,
    min_indices: Array,
    indices: Array,
    rdists: Array,
) -> None:
    """Fill `indices` and `rdists` (n, k). `min_indices` has the lowest row under each slot."""
    args = (
        get_metric_params(indices, metric_spec),
        *get_search_args(queries, tree),
        tree.order,
        min_indices,
        indices,
        rdists,
    )
    k, is_float32 = indices.shape[1], can_shortlist(metric_spec, queries, tree)
    constants = {"CODE": metric_spec.code, "IS_FLOAT32": is_float32, "D": tree.points.shape[1]}
    constants["K"] = k if k <= CUDA.max_register_neighbors else 0
    launch_kernel(
        _k_nearest_kernel,
        len(queries.points),
        *args,
        k,
        **constants,
        num_warps=1,
        num_stages=1,
        maxnreg=MAX_REGISTERS,
    )
