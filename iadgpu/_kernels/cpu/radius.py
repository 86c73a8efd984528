"""Sums and minima over the rows of a BVH within a radius of each query."""

import functools
from typing import Any

import numpy as np

from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._core.threads import run_parallel
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cpu.helpers.traversal import (
    advance_traversal,
    classify_node,
    find_leaf_hits,
    get_packet_grain,
    start_traversal,
)
from iadgpu._kernels.cpu.lanes import (
    bits_to_mask,
    count_bits,
    find_lowest_bit,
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
from iadgpu._kernels.cpu.rows import NO_ROWS
from iadgpu._kernels.cpu.tree import get_box_offset, get_prefix_mask
from iadgpu._kernels.structures import (
    ADD,
    BVH,
    INT64_MAX,
    LEAF_SIZE,
    MetricSpec,
    RadiusBounds,
    get_first_group,
)


@jit_inline
def _sum_hit_weights(hits: int, prefix_sums: Array, start: int) -> int:
    if len(prefix_sums) == 0:
        return count_bits(hits)
    weight = 0
    while hits:
        row = start + find_lowest_bit(hits)
        weight += load_item(prefix_sums, row + 1) - load_item(prefix_sums, row)
        hits &= hits - 1
    return weight


@functools.cache
def _build_radius_kernel(reduction: int, code: int, work_dtype: type) -> Any:
    @jit_compile
    def search_range(
        start: int,
        stop: int,
        params: Array,
        queries: BVH,
        first_group: int,
        tree: BVH,
        radius_bounds: RadiusBounds,
        values: Array,
        node_minima: Array,
        max_count: int,
        checks_own_leaf: bool,
        out: Array,
        results: Array,
    ) -> None:
        zero, points, n = splat(work_dtype(0), LEAF_SIZE), queries.points, len(tree.order)
        d = points.shape[1]
        for packet in range(start, stop):
            count = min(LEAF_SIZE, len(queries.order) - packet * LEAF_SIZE)
            for q in range(count):
                results[q] = 0 if reduction == ADD else out[queries.order[packet * LEAF_SIZE + q]]
            packet_box = get_box_offset(first_group * LEAF_SIZE + packet, d)
            cursor = start_traversal(tree)
            descend = True
            for q in range(count if checks_own_leaf else 0):
                query = packet * d * LEAF_SIZE + q
                hits = find_leaf_hits(
                    code, params, zero, points, packet, points, query, radius_bounds
                )
                if (
                    _sum_hit_weights(hits & get_prefix_mask(count), values, packet * LEAF_SIZE)
                    >= max_count
                ):
                    results[q] = max_count
            while True:
                current, active = load(results, 0, LEAF_SIZE), get_prefix_mask(count)
                if reduction == ADD:
                    active &= mask_to_bits(current < max_count)
                if not active:
                    break
                low, high, outer = queries.low, queries.high, radius_bounds.outer
                cursor = advance_traversal(
                    code, params, zero, tree, low, high, packet_box, outer, cursor, descend
                )
                slot, node, span, _ = cursor
                if slot < 0:
                    break
                if reduction != ADD:
                    active &= mask_to_bits(current > load_item(node_minima, slot))
                contained, pending = classify_node(
                    code, params, zero, points, packet, tree, slot, radius_bounds
                )
                contained, pending = contained & active, pending & active
                descend = pending != 0 and span > LEAF_SIZE
                if descend:
                    continue
                begin, end = node * span, min(node * span + span, n)
                if contained and reduction == ADD:
                    weight = values[end] - values[begin] if len(values) else end - begin
                    store(
                        results,
                        0,
                        where(bits_to_mask(contained, LEAF_SIZE), current + weight, current),
                    )
                elif contained:
                    store(
                        results,
                        0,
                        where(
                            bits_to_mask(contained, LEAF_SIZE),
                            load_item(node_minima, slot),
                            current,
                        ),
                    )
                while pending:
                    q = find_lowest_bit(pending)
                    pending &= pending - 1
                    query = packet * d * LEAF_SIZE + q
                    hits = find_leaf_hits(
                        code, params, zero, tree.points, node, points, query, radius_bounds
                    )
                    if reduction == ADD:
                        results[q] += _sum_hit_weights(
                            hits & get_prefix_mask(end - begin), values, begin
                        )
                    else:
                        hit_values = where(
                            bits_to_mask(hits, LEAF_SIZE),
                            load(values, begin, LEAF_SIZE),
                            results[q],
                        )
                        results[q] = lane_min(minimum(hit_values, results[q]))
            for q in range(count):
                out[queries.order[packet * LEAF_SIZE + q]] = min(results[q], max_count)

    return search_range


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
    kernel = _build_radius_kernel(
        reduction, metric_spec.code, np.float32 if radius_bounds.is_float32 else np.float64
    )
    values, node_minima = (NO_ROWS if x is None else x.reshape(-1) for x in (values, node_minima))
    args = (
        get_metric_params(metric_spec),
        queries,
        get_first_group(queries.span, LEAF_SIZE),
        tree,
        radius_bounds,
        values,
        node_minima,
    )
    checks_own_leaf = queries is tree and max_count < INT64_MAX

    def process_range(start: int, stop: int) -> None:
        kernel(start, stop, *args, max_count, checks_own_leaf, out, np.zeros(LEAF_SIZE, np.int64))

    run_parallel(process_range, len(queries.points), get_packet_grain(tree, len(queries.points)))
