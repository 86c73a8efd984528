"""Bounds on squared Euclidean distances, from float16 products on the tensor cores."""

import numpy as np
import triton.language as tl

from iadgpu._core.arrays import create_empty
from iadgpu._kernels import arithmetic, structures
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.helpers.lists import load_entries
from iadgpu._kernels.cuda.launch import count_blocks, jit, launch_kernel, next_power_of_two
from iadgpu._kernels.cuda.metrics import jit_shared
from iadgpu._kernels.cuda.rows import INF, as_contiguous, get_tile_constants
from iadgpu._kernels.structures import Normalization, QuantizedRows

ROUNDING_MARGIN = tl.constexpr(structures.ROUNDING_MARGIN)
FAR = tl.constexpr(0x7F000000)  # The bits of 1.7e38, beyond any score.
_MAX_TILE_ROWS = 256  # The maximum number of columns in a tile.

_compute_error_bound = jit_shared(arithmetic.compute_error_bound)


@jit
def _quantize_kernel(
    X: Array,
    row_list: Array,
    n: Array,
    origin: Array,
    feature_scales: Array,
    values: Array,
    norm_bounds: Array,
    error_bounds: Array,
    WIDTH: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows, mask = load_entries(row_list, tl.program_id(0) * ROWS, n, ROWS)
    positions = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    squares = tl.zeros((ROWS, COLUMNS), tl.float32)
    residuals = squares
    for start in range(0, WIDTH, COLUMNS):
        f = start + tl.arange(0, COLUMNS)[None, :]
        x = tl.load(X + rows[:, None] * D + f, f < D, 0).to(tl.float64)
        scaled = ((x - tl.load(origin + f, f < D, 0)) * tl.load(feature_scales + f, f < D, 0)).to(
            tl.float32
        )
        half = tl.maximum(tl.minimum(scaled, 65504.0), -65504.0).to(tl.float16)
        tl.store(values + positions[:, None] * WIDTH + f, half, f < WIDTH)
        residual = scaled - half.to(tl.float32)
        squares, residuals = squares + scaled * scaled, residuals + residual * residual
    squared_norm = tl.sum(squares, 1)
    # Tensor cores truncate as they accumulate: two units a feature, and one more for
    # `squared_norm`. The factors on `squared_norm` and the residual cover the rounded row's length
    # and their own error.
    error_bound = _compute_error_bound(
        squared_norm * 1.01, tl.sum(residuals, 1) * 1.01, 2.0**-12, (3 * WIDTH + 64) * 2.0**-24
    )
    tl.store(
        norm_bounds + positions,
        tl.where(mask, tl.where(squared_norm < 1e24, squared_norm - error_bound, -1e30), 1e38),
    )
    tl.store(error_bounds + positions, tl.where(squared_norm < 1e24, 2 * error_bound, INF))


def get_padded_width(d: int) -> int:
    """Return the number of float16 values that hold a row of `d` features."""
    return max(16, next_power_of_two(d)) if d <= 64 else 64 * count_blocks(d, 64)


def quantize_rows(
    X: Array, normalization: Normalization, row_list: Array | None = None
) -> QuantizedRows:
    """Return `X` (or its rows in `row_list`) normalized, as float16 padded to full tiles.

    Padding features are zero, and padding rows have a huge lower bound, so they are never near.
    """
    n, d, X = len(X if row_list is None else row_list), X.shape[1], as_contiguous(X)
    width = get_padded_width(d)
    height = _MAX_TILE_ROWS * count_blocks(n, _MAX_TILE_ROWS)
    values = create_empty(X, (height, width), np.float16)
    bounds = create_empty(X, (2, height), np.float32)
    quantized = QuantizedRows(X, normalization, values, bounds[0], bounds[1])
    tile = get_tile_constants(width, 2048) | {"D": d, "WIDTH": width}
    launch_kernel(
        _quantize_kernel,
        height // tile["ROWS"],
        X,
        row_list,
        n,
        *normalization[:2],
        *quantized[2:5],
        **tile,
    )
    return quantized


@jit
def load_first_step(rows: Array, STEP: tl.constexpr) -> Array:
    """Return the first STEP features of the rounded rows that start at pointers `rows`."""
    return tl.load(rows[:, None] + tl.arange(0, STEP)[None, :])


@jit
def compute_min_rdists(
    head: Array,
    rows: Array,
    row_norm_bounds: Array,
    data: Array,
    data_norm_bounds: Array,
    offset: Array,
    WIDTH: tl.constexpr,
    STEP: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> Array:
    """Return lower bounds on the scaled rdists between `rows` and the data from `offset` on.

    Rows of one step stay in `head` from tile to tile.
    """
    f, j = tl.arange(0, STEP), tl.arange(0, COLUMNS)
    columns = data + tl.cast(offset, tl.int64) * WIDTH + j * WIDTH
    column_norm_bounds = tl.load(data_norm_bounds + offset + j)
    if WIDTH == STEP:
        dots = tl.dot(head, tl.load(columns[None, :] + f[:, None]))
    else:
        dots = tl.zeros((rows.shape[0], columns.shape[0]), tl.float32)
        for start in range(0, WIDTH, STEP):
            a = tl.load(rows[:, None] + (start + f)[None, :])
            dots = tl.dot(a, tl.load(columns[None, :] + (start + f)[:, None]), dots)
    return tl.fma(dots, -2.0, column_norm_bounds[None, :]) + row_norm_bounds[:, None]


@jit
def pack_keys(rdists: Array) -> Array:
    """Return `rdists` as int32 with the column in the low bits, so one minimum finds both.

    Keys are ordered as positive rdists are. Negative rdists come first, in reverse.
    """
    COLUMNS: tl.constexpr = rdists.shape[1]
    return (rdists.to(tl.int32, bitcast=True) & -COLUMNS) | tl.arange(0, COLUMNS)[None, :]


@jit
def unpack_rdists(keys: Array, COLUMNS: tl.constexpr) -> Array:
    """Return the rdist in each key: at least 0, and too low by at most COLUMNS ulps."""
    return tl.maximum(keys & -COLUMNS, 0).to(tl.float32, bitcast=True)


def get_product_constants(width: int) -> dict[str, int]:
    """Return the constants for iterating over a quantized row of `width` features."""
    return {"WIDTH": width, "STEP": width if width <= 128 else 64}
