"""Nearest centres in high dimensions, by pruning stages that each take the rows still undecided."""

import numpy as np
import triton.language as tl

from iadgpu._core.arrays import asarray_like, create_empty
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.helpers.lists import (
    append_rows,
    create_row_list,
    get_list_length,
    load_entries,
)
from iadgpu._kernels.cuda.launch import count_blocks, jit, launch_kernel
from iadgpu._kernels.cuda.recheck import recheck_rows
from iadgpu._kernels.cuda.tile_search import search_tiles
from iadgpu._kernels.cuda.tiles import (
    FAR,
    ROUNDING_MARGIN,
    compute_min_rdists,
    get_product_constants,
    load_first_step,
    pack_keys,
    quantize_rows,
    unpack_rdists,
)
from iadgpu._kernels.structures import NEAREST, AssignmentBounds, MetricSpec, QuantizedRows, RowList
from iadgpu._kernels.tuning import CUDA


@jit
def _loosen_bounds(
    labels: Array,
    upper: Array,
    lower: Array,
    n: Array,
    drift: Array,
    max_drift: Array,
    row_indices: Array,
    length: Array,
    ROWS: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    mask = rows < n
    label_drift = tl.load(drift + tl.load(labels + rows, mask, 0))
    new_upper = (tl.load(upper + rows, mask, 0) + label_drift) * (1 + ROUNDING_MARGIN)
    new_lower = (tl.load(lower + rows, mask, 0) - max_drift.to(tl.float32)) * (1 - ROUNDING_MARGIN)
    tl.store(upper + rows, new_upper, mask)
    tl.store(lower + rows, new_lower, mask & (new_upper < new_lower))
    append_rows(row_indices, length, rows, mask & ~(new_upper < new_lower))


def _update_bounds(bounds: AssignmentBounds, drift: Array, max_drift: float) -> RowList:
    """Update Hamerly's bounds by each centre's `drift`, and list the rows left undecided.

    A listed row keeps its lower bound, which still holds for the centres that did not move.
    """
    n = len(bounds.labels)
    undecided = create_row_list(drift, n)
    launch_kernel(
        _loosen_bounds, count_blocks(n, 1024), *bounds, n, drift, max_drift, *undecided, ROWS=1024
    )
    return undecided


@jit
def _find_best_two(
    values: Array,
    norm_bounds: Array,
    error_bounds: Array,
    row_list: Array,
    length: Array,
    n: Array,
    centers: Array,
    center_norm_bounds: Array,
    center_error_bounds: Array,
    moved: Array,
    k: Array,
    drift: Array,
    labels: Array,
    upper: Array,
    lower: Array,
    undecided: Array,
    n_undecided: Array,
    WIDTH: tl.constexpr,
    STEP: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    count, n_columns = get_list_length(length, n), k.to(tl.int32)
    for start in range(tl.program_id(0) * ROWS, count, tl.num_programs(0) * ROWS):
        rows, mask = load_entries(row_list, start, count, ROWS)
        row_pointers, row_norm_bounds = values + rows * WIDTH, tl.load(norm_bounds + rows)
        head = load_first_step(row_pointers, STEP)
        best = tl.full((ROWS,), FAR, tl.int32)
        second, block = best, tl.zeros((ROWS,), tl.int32)
        for offset in range(0, n_columns, COLUMNS):
            keys = pack_keys(
                compute_min_rdists(
                    head,
                    row_pointers,
                    row_norm_bounds,
                    centers,
                    center_norm_bounds,
                    offset,
                    WIDTH,
                    STEP,
                    COLUMNS,
                )
            )
            tile_best = tl.min(keys, 1)
            # As unsigned, the best key wraps to the maximum, so min finds the second best.
            shifted_keys = (keys + (-1 - tile_best)[:, None]).to(tl.uint32, bitcast=True)
            tile_second = tl.min(shifted_keys, 1).to(tl.int32, bitcast=True) + tile_best + 1
            second = tl.minimum(tl.minimum(second, tile_second), tl.maximum(best, tile_best))
            block, best = tl.where(tile_best < best, offset, block), tl.minimum(best, tile_best)

        best_center = block + (best & (COLUMNS - 1))
        min_rdist = unpack_rdists(best, COLUMNS)
        max_rdist = (
            min_rdist * (1 + COLUMNS * 2.0**-22)
            + tl.load(error_bounds + rows)
            + tl.load(center_error_bounds + best_center)
        )
        best_upper = tl.sqrt_rn(max_rdist) * (1 + ROUNDING_MARGIN)
        others_lower = tl.sqrt_rn(unpack_rdists(second, COLUMNS)) * (1 - ROUNDING_MARGIN)
        all_lower = tl.sqrt_rn(min_rdist) * (1 - ROUNDING_MARGIN)
        is_decided, keeps_label = best_upper < others_lower, mask & ~mask
        if moved is not None:
            best_center = tl.load(moved + best_center)
            unmoved_lower = tl.load(lower + rows)
            has_moved = tl.load(drift + tl.load(labels + rows)) > 0
            is_decided &= has_moved & (best_upper < unmoved_lower)
            keeps_label = ~has_moved & (tl.load(upper + rows) < all_lower)
            others_lower = tl.minimum(others_lower, unmoved_lower)
            all_lower = tl.minimum(all_lower, unmoved_lower)
            tl.debug_barrier()  # Every thread has read the old bounds.
        tl.store(labels + rows, best_center, mask & ~keeps_label)
        tl.store(upper + rows, best_upper, mask & ~keeps_label)
        tl.store(lower + rows, tl.where(is_decided, others_lower, all_lower), mask)
        append_rows(undecided, n_undecided, rows, mask & ~(is_decided | keeps_label))


def _filter_candidates(
    rows: QuantizedRows,
    centers: QuantizedRows,
    bounds: AssignmentBounds,
    row_list: RowList | None,
    moved: Array | None,
    drift: Array | None,
) -> RowList:
    """Recompute the bounds of `row_list` (None: all rows), and list the rows still undecided.

    With `moved` and `drift`, only the moved centres are compared, and the bounds from
    `_update_bounds` cover the others. An undecided row then needs a call without them.
    """
    n, width = len(rows.rows), rows.values.shape[1]
    undecided = create_row_list(rows.values, n)
    tile = CUDA.shallow_assign_tile if width <= 128 else CUDA.deep_assign_tile
    row_args = (
        rows.values,
        rows.norm_lower_bounds,
        rows.error_bounds,
        *(row_list or (None, None)),
        n,
    )
    k = len(centers.rows if moved is None else moved)
    if moved is not None:
        centers = quantize_rows(centers.rows, centers.normalization, moved)
    center_args = centers.values, centers.norm_lower_bounds, centers.error_bounds, moved, k, drift
    programs = min(count_blocks(n, tile.rows), 2 * CUDA.resident_programs)
    constants = get_product_constants(width) | tile.get_constants()
    launch_kernel(
        _find_best_two, programs, *row_args, *center_args, *bounds, *undecided, **constants
    )
    return undecided


def reassign_rows(
    rows: QuantizedRows,
    centers: QuantizedRows,
    metric_spec: MetricSpec,
    bounds: AssignmentBounds,
    drift: np.ndarray | None,
    moved: np.ndarray | None,
) -> None:
    """Update `bounds` to each row's exact nearest centre, without synchronising.

    Given each centre's `drift` on the host, the previous bounds are tested first, and then the
    `moved` centres.
    """
    undecided = None
    if drift is not None:
        device_drift = asarray_like(bounds.labels, drift)
        undecided = _update_bounds(bounds, device_drift, float(drift.max()))
        if moved is not None:
            undecided = _filter_candidates(
                rows, centers, bounds, undecided, asarray_like(device_drift, moved), device_drift
            )
    undecided = _filter_candidates(rows, centers, bounds, undecided, None, None)
    undecided = recheck_rows(rows, centers, metric_spec, bounds, undecided)
    labels = bounds.labels[:, None]
    rdists = create_empty(bounds.labels, (len(rows.rows), 1), np.float64)
    search_tiles(
        NEAREST,
        rows,
        centers,
        metric_spec,
        labels,
        rdists=rdists,
        row_list=undecided,
        upper=bounds.upper,
    )
