"""Sums and minima over the rows of a BVH within a radius of each query."""

import triton.language as tl

from iadgpu._kernels import structures
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.helpers.heap import (
    any_lane,
)
from iadgpu._kernels.cuda.helpers.traversal import (
    advance_traversal,
    compute_box_rdists,
    compute_leaf_rdists,
    get_search_args,
    start_traversal,
)
from iadgpu._kernels.cuda.launch import jit, launch_kernel
from iadgpu._kernels.cuda.metrics import get_metric_params
from iadgpu._kernels.cuda.tree import get_box_offset
from iadgpu._kernels.structures import BVH, INT64_MAX, MetricSpec, RadiusBounds

ADD = tl.constexpr(structures.ADD)


@jit
def _reduce_kernel(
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
    limit: Array,
    inner: Array,
    outer: Array,
    values: Array,
    node_minima: Array,
    out: Array,
    max_count: Array,
    REDUCTION: tl.constexpr,
    CHECKS_OWN_LEAF: tl.constexpr,
    CODE: tl.constexpr,
    IS_FLOAT32: tl.constexpr,
    D: tl.constexpr,
) -> None:
    WORK_DTYPE: tl.constexpr = tl.float32 if IS_FLOAT32 else tl.float64
    lane, packet, last = tl.arange(0, 32), tl.program_id(0), (n - 1).to(tl.int32)
    mask = packet * 32 + lane < n_queries
    out += tl.load(query_order + packet * 32 + lane, mask, 0)
    results = tl.zeros((32,), tl.int64) if REDUCTION == ADD else tl.load(out, mask, 0)
    query_pointers = queries + get_box_offset(packet * 32, D) + lane
    box = get_box_offset(first_group * 32 + packet, D)
    work_inner, work_outer = inner.to(WORK_DTYPE), outer.to(WORK_DTYPE)
    slot, node, shift, siblings, descend = start_traversal(top_shift)
    if CHECKS_OWN_LEAF:
        own_leaf_sums = _reduce_leaf(
            REDUCTION, CODE, params, points, packet * 32, last, query_pointers, limit, work_inner,
            work_outer, values, results, IS_FLOAT32, D,
        )  # fmt: skip
        results = tl.where(own_leaf_sums >= max_count, own_leaf_sums, 0)
        descend = any_lane(mask & (results < max_count))
    while (slot >= 0) | descend:
        slot, node, shift, siblings = advance_traversal(
            CODE, params, lows, highs, last, query_low + box, query_high + box, work_outer,
            slot, node, shift, siblings, descend, WORK_DTYPE, D,
        )  # fmt: skip
        descend = slot < -1
        if slot >= 0:
            low, high = lows + get_box_offset(slot, D), highs + get_box_offset(slot, D)
            near, far = compute_box_rdists(
                CODE, params, query_pointers, query_pointers, low, high, WORK_DTYPE, D
            )
            is_contained = far <= work_outer
            if IS_FLOAT32:  # noqa: SIM102 (the outer test is made at compile time)
                # Without this recheck, duplicates exactly at the radius would be visited row by
                # row.
                if any_lane(is_contained & (far > work_inner)):
                    _, exact = compute_box_rdists(
                        CODE, params, query_pointers, query_pointers, low, high, tl.float64, D
                    )
                    is_contained = exact <= limit
            may_hit, begin = (near <= work_outer) & ~is_contained, node << shift
            if REDUCTION != ADD:
                may_hit &= results > tl.load(node_minima + slot)
                results = tl.where(
                    is_contained, tl.minimum(results, tl.load(node_minima + slot)), results
                )
            if max_count is not None:
                may_hit &= results < max_count
            if any_lane(may_hit & mask):
                descend = shift > 5
                if shift == 5:
                    results = _reduce_leaf(
                        REDUCTION, CODE, params, points, begin, last, query_pointers, limit,
                        work_inner, work_outer, values, results, IS_FLOAT32, D,
                    )  # fmt: skip
            elif REDUCTION == ADD:
                end = tl.minimum(begin + (1 << shift.to(tl.int64)), n)
                weight = end - begin
                if values is not None:
                    weight = tl.load(values + end) - tl.load(values + begin)
                results += tl.where(is_contained, weight, 0)
            if max_count is not None:
                slot = tl.where(any_lane(mask & (results < max_count)), slot, -1)
    tl.store(out, results if max_count is None else tl.minimum(results, max_count), mask)


@jit
def _reduce_leaf(
    REDUCTION: tl.constexpr,
    CODE: tl.constexpr,
    params: Array,
    points: Array,
    begin: Array,
    last: Array,
    queries: Array,
    limit: Array,
    work_inner: Array,
    work_outer: Array,
    values: Array,
    results: Array,
    IS_FLOAT32: tl.constexpr,
    D: tl.constexpr,
) -> Array:
    lane = tl.arange(0, 32)
    rows, is_valid = points + get_box_offset(begin, D) + lane, begin + lane <= last
    recheck = begin >= 0
    if IS_FLOAT32 and values is None:
        estimates = compute_leaf_rdists(CODE, params, rows, queries, tl.float32, D)
        count = tl.sum((estimates <= work_inner).to(tl.int32), 0)
        recheck = any_lane((count != tl.sum((estimates <= work_outer).to(tl.int32), 0)) | ~is_valid)
        results += tl.where(recheck, 0, count)
    if recheck:
        hits = (
            compute_leaf_rdists(CODE, params, rows, queries, tl.float64, D) <= limit
        ) & is_valid[:, None]
        if values is None:
            results += tl.sum(hits.to(tl.int32), 0)
        elif REDUCTION == ADD:
            ends = tl.load(values + begin + lane + 1, is_valid, 0)
            weights = ends - tl.load(values + begin + lane, is_valid, 0)
            results += tl.sum(tl.where(hits, weights[:, None], 0), 0)
        else:
            hit_values = tl.where(hits, tl.load(values + begin + lane)[:, None], results[None, :])
            results = tl.minimum(results, tl.min(hit_values, 0))
    return results


def reduce_in_radius(
    reduction: int,
    queries: BVH,
    tree: BVH,
    metric_spec: MetricSpec,
    radius_bounds: RadiusBounds,
    values: Array | None,
    node_minima: Array | None,
    out: Array,
    max_count: int = INT64_MAX,
) -> None:
    """Reduce over the rows of `tree` within the radius of each query, into `out` in row order.

    ADD: `values` are prefix sums (n + 1,) of the weights in tree order, or None to count rows. Sums
    are capped at `max_count`; if `queries` is `tree`, each row tries its own leaf first.

    MIN_VALUE: `values` are in tree order, `node_minima` holds their minimum under each slot, and
    `out` holds the initial values.
    """
    args = (
        get_metric_params(out, metric_spec),
        *get_search_args(queries, tree),
        *radius_bounds[:3],
        values,
        node_minima,
        out,
    )
    cap = max_count if max_count < INT64_MAX else None
    reduction_constants = {
        "REDUCTION": reduction,
        "CHECKS_OWN_LEAF": queries is tree and cap is not None,
    }
    constants = {
        "CODE": metric_spec.code,
        "IS_FLOAT32": radius_bounds.is_float32,
        "D": tree.points.shape[1],
    }
    launch_kernel(
        _reduce_kernel,
        len(queries.points),
        *args,
        cap,
        **reduction_constants,
        **constants,
        num_warps=1,
        num_stages=1,
    )
