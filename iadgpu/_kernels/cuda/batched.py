"""Nearest centres for a batch of problems. The second grid axis is the problem.

Each kernel offsets its pointers to one problem and calls the kernel of a single problem. Arrays
have a leading axis of problems, and quantized rows are padded to `blocks` times `ALIGNMENT` each.
"""

import numpy as np
import triton.language as tl

from iadgpu._core.arrays import create_empty, create_full
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.assign import _find_best_two, _loosen_bounds
from iadgpu._kernels.cuda.helpers.heap import INVALID_INDEX
from iadgpu._kernels.cuda.launch import count_blocks, jit, launch_kernel, next_power_of_two
from iadgpu._kernels.cuda.metrics import compute_row_rdists
from iadgpu._kernels.cuda.recheck import SLOTS, _compare_candidates, _list_candidates
from iadgpu._kernels.cuda.rows import INF, as_contiguous, get_tile_constants
from iadgpu._kernels.cuda.tiles import _quantize_kernel, get_padded_width, get_product_constants
from iadgpu._kernels.structures import AssignmentBounds, MetricSpec, Normalization, QuantizedRows
from iadgpu._kernels.tuning import CUDA

ALIGNMENT = tl.constexpr(256)  # The most rows or columns that a tile may have.


@jit
def _quantize_problems(
    X: Array, n: Array, blocks: Array, origin: Array, feature_scales: Array, values: Array,
    norms: Array, errors: Array, WIDTH: tl.constexpr, D: tl.constexpr, ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    problem = tl.program_id(1).to(tl.int64)
    first = problem * blocks * ALIGNMENT
    _quantize_kernel(
        X + problem * n * D, None, n, origin + problem * D, feature_scales + problem * D,
        values + first * WIDTH, norms + first, errors + first, WIDTH, D, ROWS, COLUMNS,
    )  # fmt: skip


def quantize_rows(X: Array, normalization: Normalization) -> QuantizedRows:
    """`tiles.quantize_rows` for each problem of `X` (b, n, d), in its own `normalization`."""
    (b, n, d), X = X.shape, as_contiguous(X)
    blocks, width = count_blocks(n, ALIGNMENT.value), get_padded_width(d)
    height = blocks * ALIGNMENT.value
    values = create_empty(X, (b, height, width), np.float16)
    bounds = create_empty(X, (2, b, height), np.float32)
    rows = QuantizedRows(X, normalization, values, bounds[0], bounds[1])
    tile = get_tile_constants(width, 2048) | {"D": d, "WIDTH": width}
    args = X, n, blocks, *normalization[:2], *rows[2:5]
    launch_kernel(_quantize_problems, (height // tile["ROWS"], b), *args, **tile)
    return rows


@jit
def _loosen_problem_bounds(
    labels: Array, upper: Array, lower: Array, n: Array, drift: Array, k: Array, max_drift: Array,
    unproven: Array, lengths: Array, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    problem = tl.program_id(1).to(tl.int64)
    first, distance = problem * n, tl.load(max_drift + problem)
    if distance > 0:  # A problem that has stopped lists no rows.
        _loosen_bounds(
            labels + first, upper + first, lower + first, n, drift + problem * k, distance,
            unproven + first, lengths + problem, ROWS,
        )  # fmt: skip


@jit
def _find_problem_best_two(
    values: Array, norms: Array, errors: Array, blocks: Array, centers: Array, center_norms: Array,
    center_errors: Array, center_blocks: Array, n: Array, k: Array, listed: Array, lengths: Array,
    labels: Array, upper: Array, lower: Array, unproven: Array, unproven_lengths: Array,
    WIDTH: tl.constexpr, STEP: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    problem = tl.program_id(1).to(tl.int64)
    row, center = problem * blocks * ALIGNMENT, problem * center_blocks * ALIGNMENT
    first = problem * n
    if listed is not None:
        listed += first
        lengths += problem
    _find_best_two(
        values + row * WIDTH, norms + row, errors + row, listed, lengths, n,
        centers + center * WIDTH, center_norms + center, center_errors + center, None, k, None,
        labels + first, upper + first, lower + first, unproven + first, unproven_lengths + problem,
        WIDTH, STEP, ROWS, COLUMNS,
    )  # fmt: skip


@jit
def _list_problem_candidates(
    values: Array, norms: Array, blocks: Array, centers: Array, center_norms: Array,
    center_blocks: Array, n: Array, k: Array, listed: Array, lengths: Array, upper: Array,
    candidates: Array, WIDTH: tl.constexpr, STEP: tl.constexpr, ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    problem = tl.program_id(1).to(tl.int64)
    row, center = problem * blocks * ALIGNMENT, problem * center_blocks * ALIGNMENT
    first = problem * n
    _list_candidates(
        values + row * WIDTH, norms + row, listed + first, lengths + problem,
        centers + center * WIDTH, center_norms + center, k, upper + first,
        candidates + first * SLOTS, WIDTH, STEP, ROWS, COLUMNS,
    )  # fmt: skip


@jit
def _compare_problem_candidates(
    X: Array, centers: Array, scales: Array, n: Array, k: Array, listed: Array, lengths: Array,
    candidates: Array, labels: Array, upper: Array, lower: Array, undecided: Array,
    undecided_lengths: Array, CODE: tl.constexpr, D: tl.constexpr, ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    problem = tl.program_id(1).to(tl.int64)
    first = problem * n
    _compare_candidates(
        None, X + first * D, centers + problem * k * D, tl.load(scales + problem), listed + first,
        lengths + problem, candidates + first * SLOTS, labels + first, upper + first, lower + first,
        undecided + first, undecided_lengths + problem, CODE, D, ROWS, COLUMNS,
    )  # fmt: skip


@jit
def _compare_all_centers(
    X: Array, centers: Array, n: Array, k: Array, listed: Array, lengths: Array, labels: Array,
    lower: Array, CODE: tl.constexpr, D: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    problem, lanes = tl.program_id(1).to(tl.int64), tl.arange(0, COLUMNS)
    for entry in range(tl.program_id(0), tl.load(lengths + problem), tl.num_programs(0)):
        row = problem * n + tl.load(listed + problem * n + entry)
        best, label = tl.full((COLUMNS,), INF, tl.float64), lanes
        for offset in range(0, k.to(tl.int32), COLUMNS):
            j = offset + lanes
            rdists = compute_row_rdists(
                CODE, None, X + (row + 0 * j) * D, centers + (problem * k + j) * D, j < k, D
            )
            is_nearer = (j < k) & (rdists < best)
            best, label = tl.where(is_nearer, rdists, best), tl.where(is_nearer, j, label)
        tl.store(labels + row, tl.min(tl.where(best == tl.min(best), label, INVALID_INDEX)))
        tl.store(lower + row, 0.0)  # The next update compares this row again.


def reassign_rows(
    rows: QuantizedRows,
    centers: Array,
    metric_spec: MetricSpec,
    bounds: AssignmentBounds,
    drift: Array | None,
) -> None:
    """Make `bounds` (b, n) those of each row's exactly nearest of `centers` (b, k, d).

    With the `drift` (b, k) of the centres, the old bounds are tried first. Nothing synchronises.
    """
    (b, n, d), k, width = rows.rows.shape, centers.shape[1], rows.values.shape[2]
    quantized = quantize_rows(centers, rows.normalization)
    blocks, center_blocks = (count_blocks(count, ALIGNMENT.value) for count in (n, k))
    lengths = create_full(centers, (3, b + -b % 4), 0, np.int32)  # Equally aligned rows.
    indices = [create_empty(centers, (b, n), np.int32) for _ in range(2)]
    listed, unproven, undecided = ((indices[i % 2], lengths[i]) for i in range(3))

    def get_grid(tile_rows: int, programs: int) -> tuple[int, int]:
        return min(count_blocks(n, tile_rows), count_blocks(programs, b)), b

    if drift is not None:
        args = *bounds, n, drift, k, drift.max(axis=1), *listed
        launch_kernel(_loosen_problem_bounds, (count_blocks(n, 1024), b), *args, ROWS=1024)
    tile = CUDA.shallow_assign_tile if width <= 128 else CUDA.deep_assign_tile
    launch_kernel(
        _find_problem_best_two,
        get_grid(tile.rows, 2 * CUDA.resident_programs),
        *(*rows[2:5], blocks, *quantized[2:5], center_blocks, n, k),
        *(*((None, None) if drift is None else listed), *bounds, *unproven),
        **get_product_constants(width) | tile.get_constants(),
    )
    candidates = create_empty(centers, (b, n, SLOTS.value), np.int32)
    launch_kernel(
        _list_problem_candidates,
        get_grid(CUDA.recheck_tile.rows, CUDA.resident_programs),
        *(*rows[2:4], blocks, *quantized[2:4], center_blocks, n, k),
        *(*unproven, bounds.upper, candidates),
        **get_product_constants(width) | CUDA.recheck_tile.get_constants(),
    )
    shape = get_tile_constants(d, 256)
    launch_kernel(
        _compare_problem_candidates,
        get_grid(shape["ROWS"], 2 * CUDA.resident_programs),
        *(rows.rows, quantized.rows, rows.normalization.scale, n, k),
        *(*unproven, candidates, *bounds, *undecided),
        CODE=metric_spec.code,
        **shape,
        num_warps=1,
    )
    columns = min(max(next_power_of_two(k), 32), 256)
    launch_kernel(
        _compare_all_centers,
        get_grid(32, CUDA.resident_programs),
        *(rows.rows, quantized.rows, n, k, *undecided, bounds.labels, bounds.lower),
        CODE=metric_spec.code,
        D=d,
        COLUMNS=columns,
        num_warps=columns // 32,
    )
