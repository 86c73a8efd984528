"""Single passes over rows."""

import numpy as np
import triton.language as tl

from iadgpu._core.arrays import create_full, to_host
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.launch import count_blocks, jit, launch_kernel, next_power_of_two
from iadgpu._kernels.cuda.metrics import (
    MAX,
    compute_feature_term,
    compute_row_rdists,
    get_metric_params,
    get_reduction,
)
from iadgpu._kernels.structures import MetricSpec
from iadgpu._kernels.tuning import CUDA

INF = tl.constexpr(float("inf"))


def get_tile_constants(d: int, n_elements: int) -> dict[str, int]:
    """Return constants for reading rows of `d` features in coalesced tiles of `n_elements`."""
    columns = min(next_power_of_two(d), 128)
    return {"D": d, "ROWS": n_elements // columns, "COLUMNS": columns}


@jit
def _ranges_kernel(
    X: Array, n: Array, out: Array, D: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> None:
    STRIPS: tl.constexpr = (D + COLUMNS - 1) // COLUMNS
    WORK_DTYPE: tl.constexpr = tl.float64 if X.dtype.element_ty == tl.float64 else tl.float32
    f = tl.program_id(0) % STRIPS * COLUMNS + tl.arange(0, COLUMNS)
    low = tl.full((ROWS, COLUMNS), INF, WORK_DTYPE)
    high, min_magnitude = -low, low
    first = (tl.program_id(0) // STRIPS).to(tl.int64) * ROWS
    for start in range(first, n, tl.num_programs(0) // STRIPS * ROWS):
        rows = tl.minimum(start + tl.arange(0, ROWS), n - 1)
        x = tl.load(X + rows[:, None] * D + f[None, :], f[None, :] < D, 0).to(WORK_DTYPE)
        x = tl.where(x == x, x, INF)
        low, high = tl.minimum(low, x), tl.maximum(high, x)
        min_magnitude = tl.minimum(min_magnitude, tl.where(x == 0, INF, tl.abs(x)))
    tl.atomic_min(out + f, tl.min(low, 0).to(tl.float64), f < D, "relaxed")
    tl.atomic_min(out + D + f, -tl.max(high, 0).to(tl.float64), f < D, "relaxed")
    tl.atomic_min(out + 2 * D + f, tl.min(min_magnitude, 0).to(tl.float64), f < D, "relaxed")


def compute_column_ranges(X: Array) -> np.ndarray:
    """Return the minimum, maximum and minimum non-zero magnitude of each column, shape (3, d).

    The result is on the host, so this synchronises.
    """
    (n, d), tile = X.shape, get_tile_constants(X.shape[1], 2048)
    strips = count_blocks(d, tile["COLUMNS"])
    out = create_full(X, (3, d), np.inf, np.float64)
    programs = strips * min(
        count_blocks(n, tile["ROWS"]), count_blocks(CUDA.resident_programs // 2, strips)
    )
    launch_kernel(_ranges_kernel, programs, as_contiguous(X), n, out, **tile)
    return to_host(out) * [[1], [-1], [1]]


def as_contiguous(X: Array) -> Array:
    """Return `X` in C order."""
    return X if X.flags.c_contiguous else X.copy(order="C")


@jit
def _paired_kernel(
    params: Array,
    X: Array,
    Y: Array,
    partners: Array,
    n: Array,
    out: Array,
    CODE: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    positions = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    rows = tl.minimum(positions, n - 1)
    others = rows
    if partners is not None:
        others = tl.load(partners + rows).to(tl.int64)
    if COLUMNS == 1:
        rdist = compute_row_rdists(CODE, params, X + rows * D, Y + others * D, positions < n, D)
    else:
        parts = tl.zeros((ROWS, COLUMNS), tl.float64)
        for start in range(0, D, COLUMNS):
            f = start + tl.arange(0, COLUMNS)[None, :]
            x = tl.load(X + rows[:, None] * D + f, f < D, 0).to(tl.float64)
            y = tl.load(Y + others[:, None] * D + f, f < D, 0).to(tl.float64)
            part = compute_feature_term(CODE, params, tl.minimum(f, D - 1), x - y)
            parts = tl.maximum(parts, part) if get_reduction(CODE) == MAX else parts + part
        rdist = tl.max(parts, 1) if get_reduction(CODE) == MAX else tl.sum(parts, 1)
    tl.store(out + positions, rdist, positions < n)


def compute_paired_rdists(
    X: Array, Y: Array, metric_spec: MetricSpec, partners: Array | None, out: Array
) -> None:
    """Set out[i] to the rdist between X[i] and Y[partners[i]], or Y[i]."""
    n, d = X.shape
    tile = (
        get_tile_constants(d, 1024)
        if d > 8 and metric_spec.has_box_bound
        else {"D": d, "ROWS": 256, "COLUMNS": 1}
    )
    args = get_metric_params(X, metric_spec), as_contiguous(X), as_contiguous(Y), partners, n, out
    launch_kernel(
        _paired_kernel, count_blocks(n, tile["ROWS"]), *args, CODE=metric_spec.code, **tile
    )
