"""High-dimensional neighbour searches: quantized products prune pairs, float64 decides the rest."""

import functools
from typing import Any

import numpy as np

from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._core.threads import run_parallel
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cpu.forest import find_root, union_sets
from iadgpu._kernels.cpu.helpers.edge_costs import bound_rdists, compute_edge_costs
from iadgpu._kernels.cpu.helpers.heap import clear_heaps, push_if_better, sort_heaps
from iadgpu._kernels.cpu.lanes import (
    bits_to_mask,
    cast,
    count_bits,
    find_lowest_bit,
    lane_min,
    load,
    load_item,
    mask_to_bits,
    minimum,
    splat,
    where,
)
from iadgpu._kernels.cpu.metrics import compute_row_rdist, get_metric_params
from iadgpu._kernels.cpu.rows import NO_ROWS
from iadgpu._kernels.cpu.tiles import (
    TILE_COLUMNS,
    TILE_ROWS,
    Panels,
    compute_min_rdists,
    get_product_grain,
    pack_panels,
)
from iadgpu._kernels.structures import (
    ADD,
    MIN_VALUE,
    NEAREST,
    NEAREST_OTHER,
    PLAIN_COST,
    PLAIN_EDGE_COST,
    REACHABILITY_COST,
    ROUNDING_MARGIN,
    UNION,
    EdgeCost,
    MetricSpec,
    QuantizedRows,
    RowList,
)

_STRIP_ROWS = 2048  # Rows of the data that are packed at a time.


@jit_inline
def _find_kth_smallest(lanes: Array, k: int) -> float:
    for _ in range(k - 1):
        lanes = where(
            bits_to_mask(
                1 << find_lowest_bit(mask_to_bits(lanes == lane_min(lanes))), TILE_COLUMNS
            ),
            np.inf,
            lanes,
        )
    return lane_min(lanes)


@functools.cache
def _build_kernel(reduction: int, code: int, cost_kind: int) -> Any:
    @jit_compile
    def search_range(
        start: int,
        stop: int,
        params: Array,
        queries: QuantizedRows,
        query_indices: Array,
        Y: Array,
        squared_scale: float,
        limit: float,
        values: Array,
        upper: Array,
        cost_values: Array,
        out: Array,
        rdists: Array,
        offset: int,
        panels: Panels,
        lower: Array,
    ) -> None:
        X, width, keeps_best = queries.rows, lower.shape[1], reduction in (NEAREST, NEAREST_OTHER)
        inner = min(limit * squared_scale * (1 - ROUNDING_MARGIN), 1e37)
        # Cost bounds are multiplied by `squared_scale`, as rdist bounds are.
        value_scale = squared_scale if cost_kind == REACHABILITY_COST else 1.0
        for position in range(start, stop):
            i, q = query_indices[position], (position - start) % TILE_ROWS
            if q == 0:
                compute_min_rdists(
                    queries,
                    query_indices,
                    position,
                    min(position + TILE_ROWS, stop),
                    stop,
                    panels,
                    lower,
                )
            if reduction == NEAREST and rdists[i, 0] == 0:
                continue
            max_cost = np.float64(upper[i]) ** 2 if len(upper) else np.inf
            value, max_value = 0.0, 0.0
            if cost_kind != PLAIN_COST:
                value, max_value = load_item(cost_values, i) * value_scale, cost_values[-1]
            if keeps_best and rdists[i, 0] == np.inf and out.shape[1] <= TILE_COLUMNS:
                # Without this bound, every row that is the best so far would be recomputed.
                costs = splat(np.inf, TILE_COLUMNS)
                for base in range(0, width, TILE_COLUMNS):
                    lower_rdists = load(lower, q * width + base, TILE_COLUMNS)
                    upper_rdists = (
                        lower_rdists
                        + load(panels.bounds, width + base, TILE_COLUMNS)
                        + queries.error_bounds[i]
                    )
                    cost = cast(where(lower_rdists < 1e37, upper_rdists, np.inf), costs)
                    if cost_kind != PLAIN_COST:
                        other_values = load(cost_values, offset + base, TILE_COLUMNS) * value_scale
                        cost = compute_edge_costs(cost_kind, cost, other_values, value)
                    if reduction == NEAREST_OTHER:
                        is_same_group = load(values, offset + base, TILE_COLUMNS) == load_item(
                            values, i
                        )
                        cost = where(is_same_group, np.inf, cost)
                    costs = minimum(cost, costs)
                max_cost = min(
                    max_cost, _find_kth_smallest(costs, out.shape[1]) * (1 + ROUNDING_MARGIN)
                )
            for base in range(0, width, TILE_COLUMNS):
                bound = (
                    min(max_cost, rdists[i, 0] * squared_scale)
                    if keeps_best
                    else limit * squared_scale
                )
                lower_rdists = load(lower, q * width + base, TILE_COLUMNS)
                bound = bound * (1 + ROUNDING_MARGIN)
                max_rdist = bound_rdists(cost_kind, bound, value, max_value)
                candidate_bits = mask_to_bits(lower_rdists <= min(max_rdist, 1e37))
                if not candidate_bits:
                    continue
                if reduction == NEAREST_OTHER:
                    candidate_bits &= mask_to_bits(
                        load(values, offset + base, TILE_COLUMNS) != load_item(values, i)
                    )
                if cost_kind != PLAIN_COST:
                    other_values = load(cost_values, offset + base, TILE_COLUMNS) * value_scale
                    min_costs = compute_edge_costs(
                        cost_kind, cast(lower_rdists, other_values), other_values, value
                    )
                    candidate_bits &= mask_to_bits(min_costs <= bound)
                if reduction == UNION:
                    candidate_bits &= mask_to_bits(
                        load(out, offset + base, TILE_COLUMNS) != load_item(out, i)
                    )
                upper_rdists = (
                    lower_rdists
                    + load(panels.bounds, width + base, TILE_COLUMNS)
                    + queries.error_bounds[i]
                )
                certain_bits = candidate_bits & mask_to_bits(upper_rdists < inner)
                if reduction == ADD and len(values) == 0:
                    out[i, 0] += count_bits(certain_bits)
                    candidate_bits ^= certain_bits
                while candidate_bits:
                    lane = find_lowest_bit(candidate_bits)
                    candidate_bits &= candidate_bits - 1
                    j = offset + base + lane
                    if reduction == NEAREST:
                        if (
                            rdists[i, 0] > 0
                        ):  # Rows are in order, so none after a duplicate is nearer.
                            push_if_better(
                                out, rdists, i, compute_row_rdist(code, params, X, i, Y, j), j
                            )
                    elif reduction == NEAREST_OTHER:
                        exact = splat(compute_row_rdist(code, params, X, i, Y, j), 1)
                        if cost_kind != PLAIN_COST:
                            other = load(cost_values, j, 1)
                            exact = compute_edge_costs(cost_kind, exact, other, cost_values[i])
                        push_if_better(out, rdists, i, lane_min(exact), j)
                    elif reduction == MIN_VALUE and load_item(values, j) >= out[i, 0]:  # noqa: SIM114
                        continue
                    elif reduction == UNION and find_root(out, i) == find_root(out, j):
                        continue
                    elif (certain_bits >> lane) & 1 or compute_row_rdist(
                        code, params, X, i, Y, j
                    ) <= limit:
                        if reduction == UNION:
                            union_sets(out, i, j)
                        else:
                            value = load_item(values, j) if len(values) else 1
                            out[i, 0] = out[i, 0] + value if reduction == ADD else value

    return search_range


def search_tiles(
    reduction: int,
    queries: QuantizedRows,
    data: QuantizedRows,
    metric_spec: MetricSpec,
    out: Array,
    *,
    limit: float = 0.0,
    values: Array | None = None,
    rdists: Array | None = None,
    row_list: RowList | None = None,
    upper: Array | None = None,
    edge_cost: EdgeCost = PLAIN_EDGE_COST,
) -> None:
    """Reduce over the rows of `data` for each query, or for those in `row_list`.

    ADD and MIN_VALUE reduce the `values` (None: ones) of the rows with rdist ≤ `limit` into `out`
    (n,). NEAREST fills `out` and `rdists` (n, k); `upper` may bound each k-th distance, in
    normalized units. NEAREST_OTHER is NEAREST with k = 1 under `edge_cost`, among the rows whose
    `values` differ. UNION merges rows within `limit` in the union-find forest `out`, which is
    padded to full leaves. For these last two, `queries` must be `data`.
    """
    query_indices = np.arange(len(queries.rows)) if row_list is None else row_list.indices
    if not len(query_indices):
        return
    out, m = out.reshape(len(out), -1), len(data.rows)
    if rdists is not None:
        clear_heaps(out, rdists, query_indices)
    if reduction == NEAREST_OTHER and values is not None:
        values = np.pad(values, (0, TILE_COLUMNS))
    cost_values = np.empty(0)
    if edge_cost.values is not None:  # Padded for whole panels, so the last is the maximum.
        cost_values = np.pad(edge_cost.values, (0, TILE_COLUMNS), "maximum")
    kernel = _build_kernel(reduction, metric_spec.code, edge_cost.kind)
    args = (
        get_metric_params(metric_spec),
        queries,
        query_indices,
        data.rows,
        data.normalization.scale**2,
        limit,
        NO_ROWS if values is None else values,
        np.empty(0, np.float32) if upper is None else upper,
        cost_values,
        out,
        np.empty((0, 0)) if rdists is None else rdists,
    )

    def process_range(start: int, stop: int, skip: int, offset: int, panels: Panels) -> None:
        lower = np.empty((TILE_ROWS, panels.bounds.shape[1]), np.float32)
        kernel(skip + start, skip + stop, *args, offset, panels, lower)

    for offset in range(0, m, _STRIP_ROWS):
        panels = pack_panels(data, np.arange(offset, min(offset + _STRIP_ROWS, m)))
        skip = offset if reduction == UNION else 0  # Visit each pair only once.
        run_parallel(
            process_range,
            len(query_indices) - skip,
            get_product_grain(panels),
            skip,
            offset,
            panels,
        )
    if rdists is not None and out.shape[1] > 1:
        run_parallel(sort_heaps, len(out), 2**16 // out.shape[1], out, rdists)
