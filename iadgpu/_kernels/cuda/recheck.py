"""The float64 recheck of rows whose nearest centre the float16 products leave undecided."""

import numpy as np
import triton.language as tl

from iadgpu._core.arrays import create_empty
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.helpers.heap import INVALID_INDEX, any_lane
from iadgpu._kernels.cuda.helpers.lists import append_rows, create_row_list, load_entries
from iadgpu._kernels.cuda.launch import count_blocks, jit, launch_kernel
from iadgpu._kernels.cuda.metrics import compute_feature_term, get_metric_params
from iadgpu._kernels.cuda.rows import INF, get_tile_constants
from iadgpu._kernels.cuda.tiles import (
    ROUNDING_MARGIN,
    compute_min_rdists,
    get_product_constants,
    load_first_step,
)
from iadgpu._kernels.structures import AssignmentBounds, MetricSpec, QuantizedRows, RowList
from iadgpu._kernels.tuning import CUDA

SLOTS = tl.constexpr(8)  # Per row: the number of candidates, and then up to seven of them.


@jit
def _list_candidates(
    values: Array, norm_bounds: Array, row_indices: Array, length: Array, centers: Array,
    center_norm_bounds: Array, k: Array, upper: Array, candidates: Array, WIDTH: tl.constexpr,
    STEP: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    n_rows = tl.load(length)
    for start in range(tl.program_id(0) * ROWS, n_rows, tl.num_programs(0) * ROWS):
        rows, mask = load_entries(row_indices, start, n_rows, ROWS)
        pointers, row_norm_bounds = values + rows * WIDTH, tl.load(norm_bounds + rows)
        head, distance = load_first_step(pointers, STEP), tl.load(upper + rows)
        # The cap excludes the padding centres.
        bound = tl.where(mask, tl.minimum(distance * distance * (1 + ROUNDING_MARGIN), 1e37), -INF)
        slots = candidates + (start + tl.arange(0, ROWS)).to(tl.int64) * SLOTS
        count = tl.zeros((ROWS,), tl.int32)
        for offset in range(0, k.to(tl.int32), COLUMNS):
            estimates = compute_min_rdists(
                head,
                pointers,
                row_norm_bounds,
                centers,
                center_norm_bounds,
                offset,
                WIDTH,
                STEP,
                COLUMNS,
            )
            columns = tl.where(
                estimates <= bound[:, None], tl.arange(0, COLUMNS)[None, :], INVALID_INDEX
            )
            column = tl.min(columns, 1)
            while any_lane((column != INVALID_INDEX) & (count < SLOTS)):
                count += (column != INVALID_INDEX).to(tl.int32)
                tl.store(
                    slots + count, offset + column, (column != INVALID_INDEX) & (count < SLOTS)
                )
                column = tl.min(tl.where(columns > column[:, None], columns, INVALID_INDEX), 1)
        tl.store(slots, count, mask)


@jit
def _compare_candidates(
    params: Array, X: Array, centers: Array, scale: Array, row_indices: Array, length: Array,
    candidates: Array, labels: Array, upper: Array, lower: Array, undecided: Array,
    n_undecided: Array, CODE: tl.constexpr, D: tl.constexpr, ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    n_rows = tl.load(length)
    for start in range(tl.program_id(0) * ROWS, n_rows, tl.num_programs(0) * ROWS):
        rows, mask = load_entries(row_indices, start, n_rows, ROWS)
        slots = candidates + (start + tl.arange(0, ROWS)).to(tl.int64) * SLOTS
        count = tl.load(slots, mask, 0)
        count = tl.where(count < SLOTS, count, 0)
        best, label = tl.full((ROWS,), INF, tl.float64), tl.zeros((ROWS,), tl.int32)
        second = best
        for slot in range(tl.max(count)):
            center = tl.load(slots + 1 + slot, slot < count, 0)
            sums = tl.zeros((ROWS, COLUMNS), tl.float64)
            for first in tl.range(0, D, COLUMNS, loop_unroll_factor=2):
                f = first + tl.arange(0, COLUMNS)[None, :]
                x = tl.load(X + rows[:, None] * D + f, f < D, 0).to(tl.float64)
                y = tl.load(centers + center.to(tl.int64)[:, None] * D + f, f < D, 0)
                sums += compute_feature_term(CODE, params, tl.minimum(f, D - 1), x - y)
            rdist = tl.where(slot < count, tl.sum(sums, 1), INF)
            second = tl.minimum(second, tl.maximum(best, rdist))
            label, best = tl.where(rdist < best, center, label), tl.minimum(best, rdist)
        # The definition adds the same terms in feature order, so the sums differ by their rounding.
        is_decided = best + best * (D * 2.0**-50) < second
        # Every centre that is not a candidate lies beyond the old upper bound.
        others = (tl.sqrt(second) * scale).to(tl.float32)
        others = tl.minimum(tl.minimum(others, tl.load(upper + rows)), 1e18) * (
            1 - 2 * ROUNDING_MARGIN
        )
        nearest = (tl.sqrt(best) * scale).to(tl.float32) * (1 + ROUNDING_MARGIN) + 1e-15
        tl.debug_barrier()  # Every thread has read the old bounds.
        tl.store(labels + rows, label, is_decided)
        tl.store(upper + rows, nearest, is_decided)
        tl.store(lower + rows, others - 1e-15, is_decided)
        append_rows(undecided, n_undecided, rows, mask & ~is_decided)


def recheck_rows(
    rows: QuantizedRows,
    centers: QuantizedRows,
    metric_spec: MetricSpec,
    bounds: AssignmentBounds,
    row_list: RowList,
) -> RowList:
    """Update `bounds` for `row_list`, and list the rows with a tie or too many candidates."""
    (n, d), tile = rows.rows.shape, CUDA.recheck_tile
    candidates = create_empty(bounds.labels, (n, SLOTS.value), np.int32)
    operands: tuple = (
        rows.values,
        rows.norm_lower_bounds,
        *row_list,
        centers.values,
        centers.norm_lower_bounds,
        len(centers.rows),
    )
    constants = get_product_constants(rows.values.shape[1]) | tile.get_constants()
    programs = min(count_blocks(n, tile.rows), CUDA.resident_programs)
    launch_kernel(_list_candidates, programs, *operands, bounds.upper, candidates, **constants)

    undecided, constants = create_row_list(candidates, n), get_tile_constants(d, 256)
    operands = (
        get_metric_params(candidates, metric_spec),
        rows.rows,
        centers.rows,
        rows.normalization.scale,
    )
    programs = min(count_blocks(n, constants["ROWS"]), 2 * CUDA.resident_programs)
    args = *operands, *row_list, candidates, *bounds, *undecided
    launch_kernel(
        _compare_candidates, programs, *args, CODE=metric_spec.code, **constants, num_warps=1
    )
    return undecided
