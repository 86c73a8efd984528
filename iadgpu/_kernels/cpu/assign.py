"""Nearest centres in high dimensions, by pruning stages that each take the rows still undecided.

A batch of rows passes through all stages while it is in the cache. Whether a stage decides a row is
unpredictable, so the stages select with one-lane vectors instead of branching.
"""

from typing import NamedTuple

import numpy as np

from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._core.threads import run_parallel
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cpu.lanes import (
    cast,
    find_lowest_bit,
    lane_min,
    lane_sqrt,
    load,
    load_item,
    mask_to_bits,
    maximum,
    minimum,
    splat,
    store,
    where,
)
from iadgpu._kernels.cpu.metrics import compute_squared_distance, get_metric_params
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
    INVALID_INDEX,
    ROUNDING_MARGIN,
    AssignmentBounds,
    MetricSpec,
    QuantizedRows,
)

_BATCH_ROWS = 1024
_LANES = np.arange(TILE_COLUMNS, dtype=np.int32)
_NO_DRIFT = np.empty(0, np.float32)


@jit_inline
def _loosen_bounds(
    start: int,
    stop: int,
    bounds: AssignmentBounds,
    drift: Array,
    max_drift: float,
    row_indices: Array,
) -> int:
    """Update Hamerly's bounds by `drift`; list the rows left undecided and return their count.

    A listed row keeps its lower bound, which still holds for the centres that did not move.
    """
    count = 0
    for i in range(start, stop):
        upper = (load(bounds.upper, i, 1) + load_item(drift, load_item(bounds.labels, i))) * (
            1 + ROUNDING_MARGIN
        )
        old_lower = load(bounds.lower, i, 1)
        lower = (old_lower - max_drift) * (1 - ROUNDING_MARGIN)
        store(bounds.upper, i, upper)
        store(bounds.lower, i, where(upper < lower, lower, old_lower))
        store(row_indices, count, splat(i, 1))
        count += 1 - mask_to_bits(upper < lower)
    return count


@jit_inline
def _find_best_two(rows: QuantizedRows, i: int, panels: Panels, rdists: Array, q: int) -> tuple:
    """Return the best column of row `q` of `rdists`, and three bounds as one-lane vectors.

    They are an upper bound on that column's distance, a lower bound for the other columns, and a
    lower bound for all columns.
    """
    width, columns = rdists.shape[1], load(_LANES, 0, TILE_COLUMNS)
    best = load(rdists, q * width, TILE_COLUMNS)
    second = splat(np.float32(np.inf), TILE_COLUMNS)
    best_columns = columns
    for j in range(TILE_COLUMNS, width, TILE_COLUMNS):
        values = load(rdists, q * width + j, TILE_COLUMNS)
        best_columns = where(values < best, columns + j, best_columns)
        second, best = minimum(second, maximum(best, values)), minimum(values, best)
    min_rdist = lane_min(best)
    column = lane_min(where(best == min_rdist, best_columns, INVALID_INDEX))
    runner_up = splat(lane_min(where(best_columns == column, second, best)), 1)
    max_rdist = load(rows.error_bounds, i, 1) + load_item(panels.bounds, width + column) + min_rdist
    return (
        column,
        lane_sqrt(max_rdist) * (1 + ROUNDING_MARGIN),
        lane_sqrt(maximum(runner_up, 0)) * (1 - ROUNDING_MARGIN),
        lane_sqrt(maximum(splat(min_rdist, 1), 0)) * (1 - ROUNDING_MARGIN),
    )


@jit_inline
def _search_moved_centers(
    rows: QuantizedRows,
    row_indices: Array,
    count: int,
    panels: Panels,
    moved: Array,
    bounds: AssignmentBounds,
    drift: Array,
    rdists: Array,
) -> int:
    """Search the `moved` centres, and use the old bounds for the others.

    Compact `row_indices` to the rows that remain undecided, and return their count.
    """
    n_undecided = 0
    for base in range(0, count, TILE_ROWS):
        stop = min(base + TILE_ROWS, count)
        compute_min_rdists(rows, row_indices, base, stop, count, panels, rdists)
        for position in range(base, stop):
            i = load_item(row_indices, position)
            column, best_upper, others_lower, all_lower = _find_best_two(
                rows, i, panels, rdists, position - base
            )
            label = load(bounds.labels, i, 1)
            upper = load(bounds.upper, i, 1)
            unmoved_lower = load(bounds.lower, i, 1)
            label_drift = load(drift, load_item(bounds.labels, i), 1)
            moved_center_wins = (label_drift > 0) & (
                best_upper < minimum(others_lower, unmoved_lower)
            )
            keeps_label = (label_drift == 0) & (upper < all_lower)
            store(bounds.labels, i, where(keeps_label, label, cast(load(moved, column, 1), label)))
            store(bounds.upper, i, where(keeps_label, upper, best_upper))
            store(
                bounds.lower,
                i,
                minimum(unmoved_lower, where(moved_center_wins, others_lower, all_lower)),
            )
            store(row_indices, n_undecided, splat(i, 1))
            n_undecided += 1 - mask_to_bits(moved_center_wins | keeps_label)
    return n_undecided


@jit_inline
def _compare_candidates(
    params: Array,
    rows: QuantizedRows,
    i: int,
    centers: Array,
    rdists: Array,
    q: int,
    bounds: AssignmentBounds,
) -> None:
    """Compute exact rdists to the centres that may be within the upper bound of row `i`."""
    width, scale = rdists.shape[1], rows.normalization.scale
    max_rdist = min(np.float64(load_item(bounds.upper, i)) ** 2 * (1 + ROUNDING_MARGIN), 1e37)
    best, second, min_pruned = np.inf, np.inf, splat(np.float32(1e37), TILE_COLUMNS)
    for base in range(0, width, TILE_COLUMNS):
        values = load(rdists, q * width + base, TILE_COLUMNS)
        candidate_bits = mask_to_bits(values <= max_rdist)
        min_pruned = minimum(min_pruned, where(values <= max_rdist, min_pruned, values))
        while candidate_bits:
            j = base + find_lowest_bit(candidate_bits)
            candidate_bits &= candidate_bits - 1
            rdist = compute_squared_distance(params, rows.rows, i, centers, j)
            second = min(second, max(best, rdist))
            if rdist < best:
                best, bounds.labels[i] = rdist, j
    bounds.upper[i] = np.sqrt(best) * scale * (1 + ROUNDING_MARGIN) + 1e-15
    bounds.lower[i] = min(np.sqrt(second) * scale, np.sqrt(lane_min(min_pruned))) * (
        1 - ROUNDING_MARGIN
    )


class PruningStages(NamedTuple):
    """The packed centres and the scratch buffers of one thread's pruning stages."""

    params: Array
    centers: Array  # (k, d) float64
    all_panels: Panels
    moved_panels: Panels
    moved: Array  # the columns of `moved_panels`; empty to skip that stage
    indices: Array
    rdists: Array  # (TILE_ROWS, columns of `all_panels`)
    subset_rdists: Array  # (TILE_ROWS, columns of `moved_panels`)


def create_pruning_stages(
    centers: QuantizedRows,
    metric_spec: MetricSpec,
    all_panels: Panels,
    moved_panels: Panels,
    moved: Array,
) -> PruningStages:
    """Return `PruningStages` with newly allocated scratch buffers."""
    rdists = np.empty((TILE_ROWS, all_panels.bounds.shape[1]), np.float32)
    scratch = (
        np.empty(_BATCH_ROWS, np.int64),
        rdists,
        np.empty((TILE_ROWS, moved_panels.bounds.shape[1]), np.float32),
    )
    return PruningStages(
        get_metric_params(metric_spec), centers.rows, all_panels, moved_panels, moved, *scratch
    )


@jit_compile
def filter_candidates(
    start: int,
    stop: int,
    rows: QuantizedRows,
    stages: PruningStages,
    drift: Array,
    bounds: AssignmentBounds,
) -> None:
    """Run `reassign_rows` on rows `start` to `stop`. Without previous bounds, `drift` is empty."""
    max_drift, row_indices = 0.0, stages.indices
    for step in drift:
        max_drift = max(max_drift, step)
    for first in range(start, stop, _BATCH_ROWS):
        count = min(_BATCH_ROWS, stop - first)
        if len(drift):
            count = _loosen_bounds(first, first + count, bounds, drift, max_drift, row_indices)
        else:
            for position in range(count):
                row_indices[position] = first + position
        if len(stages.moved):
            count = _search_moved_centers(
                rows,
                row_indices,
                count,
                stages.moved_panels,
                stages.moved,
                bounds,
                drift,
                stages.subset_rdists,
            )
        for base in range(0, count, TILE_ROWS):
            end = min(base + TILE_ROWS, count)
            compute_min_rdists(
                rows, row_indices, base, end, count, stages.all_panels, stages.rdists
            )
            for q in range(end - base):
                i = load_item(row_indices, base + q)
                column, best_upper, others_lower, _ = _find_best_two(
                    rows, i, stages.all_panels, stages.rdists, q
                )
                store(bounds.labels, i, splat(column, 1))
                store(bounds.upper, i, best_upper)
                store(bounds.lower, i, others_lower)
                if not mask_to_bits(best_upper < others_lower):
                    _compare_candidates(
                        stages.params, rows, i, stages.centers, stages.rdists, q, bounds
                    )


def reassign_rows(
    rows: QuantizedRows,
    centers: QuantizedRows,
    metric_spec: MetricSpec,
    bounds: AssignmentBounds,
    drift: Array | None,
    moved: Array | None,
) -> None:
    """Update `bounds` to each row's exact nearest centre.

    Given each centre's `drift`, the previous bounds are tested first, and then the `moved` centres.
    """
    all_panels = pack_panels(centers, np.arange(len(centers.rows)))
    moved = NO_ROWS if moved is None else moved.astype(np.int64)
    moved_panels = pack_panels(centers, moved) if len(moved) else all_panels
    n, grain = len(rows.rows), get_product_grain(all_panels)

    def process_range(start: int, stop: int) -> None:
        stages = create_pruning_stages(centers, metric_spec, all_panels, moved_panels, moved)
        filter_candidates(start, stop, rows, stages, _NO_DRIFT if drift is None else drift, bounds)

    # Bounds decide most rows cheaply, so with `drift` a task takes more rows.
    run_parallel(
        process_range, n, min(grain * (1 if drift is None else 4), max(n // 2 + 1, grain // 2))
    )
