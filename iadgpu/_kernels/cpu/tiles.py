"""Bounds on squared Euclidean distances, from int16 dot products.

A processor multiplies and adds int16 pairs at up to twice the rate of float32, and exactly.
"""

from typing import NamedTuple

import numpy as np

from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._core.threads import run_parallel
from iadgpu._kernels import arithmetic
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cpu.lanes import (
    cast,
    lane_max,
    lane_sum,
    load,
    load_item,
    maximum,
    multiply_pairs,
    prefetch,
    splat,
    store,
)
from iadgpu._kernels.structures import Normalization, QuantizedRows

TILE_COLUMNS = 16  # Columns per panel. Four rows of sums fill half of AVX2's registers.
TILE_ROWS = 32  # Rows multiplied by each panel while it is in the L1 cache.

_compute_error_bound = jit_inline(arithmetic.compute_error_bound)


@jit_compile
def quantize_range(
    start: int, stop: int, rows: QuantizedRows, int16_values: Array, buffer: Array
) -> None:
    """Quantize rows `start` to `stop` of `rows.rows` into the other fields of `rows`.

    `int16_values` is an int16 view of `rows.values`, and `buffer` is one row of float32 zeros.
    """
    X, normalization, values = rows.rows, rows.normalization, int16_values
    d, width = X.shape[1], values.shape[1]
    unit = np.sqrt(d / 12) / 46000  # The typical quantization residual, relative to the norm.
    for row in range(start, stop):
        for f in range(0, d - 7, 8):
            x = cast(load(X, row * d + f, 8), np.float64)
            store(
                buffer,
                f,
                (x - load(normalization.origin, f, 8)) * load(normalization.feature_scales, f, 8),
            )
        for f in range(d - d % 8, d):
            buffer[f] = (X[row, f] - normalization.origin[f]) * normalization.feature_scales[f]
        squares = max_magnitudes = residuals = splat(np.float32(0), 8)
        for f in range(0, width, 8):
            lanes = load(buffer, f, 8)
            squares, max_magnitudes = squares + lanes * lanes, maximum(max_magnitudes, abs(lanes))
        squared_norm = np.float64(lane_sum(squares))
        if not squared_norm < 1e30:
            values[row] = 0
            rows.norm_lower_bounds[row], rows.error_bounds[row], rows.step[row] = -1e37, np.inf, 0
            continue
        # A norm under 2**15.5 keeps every dot product in int32.
        gain = min(
            (46000 - np.sqrt(d)) / np.sqrt(squared_norm), 32767 / lane_max(max_magnitudes), 1e18
        )
        for f in range(0, width, 8):
            lanes = load(buffer, f, 8) * gain
            rounded = (lanes + 12582912.0) - 12582912.0  # Adding 1.5·2**23 rounds to an integer.
            store(values, row * width + f, cast(rounded, np.int32))
            residuals = residuals + (lanes - rounded) * (lanes - rounded)
        residual = lane_sum(residuals) / gain**2
        error_bound = _compute_error_bound(
            squared_norm * 1.01, residual * 1.01, unit, (d / 8 + 64) * 2.0**-24
        )
        rows.norm_lower_bounds[row], rows.error_bounds[row], rows.step[row] = (
            squared_norm - error_bound,
            2 * error_bound,
            1 / gain,
        )


def quantize_rows(X: Array, normalization: Normalization) -> QuantizedRows:
    """Return `X` normalized and rounded to int16, with a step per row and zero-padded features."""
    (n, d), X = X.shape, np.ascontiguousarray(X)
    values, bounds = np.empty((n, d + -d % 8), np.int16), np.empty((3, n), np.float32)
    rows = QuantizedRows(X, normalization, values.view(np.int32), bounds[0], bounds[1], bounds[2])

    def process_range(start: int, stop: int) -> None:
        quantize_range(start, stop, rows, values, np.zeros(values.shape[1], np.float32))

    run_parallel(process_range, n, 2**18 // d)
    return rows


class Panels(NamedTuple):
    """Quantized rows, packed as the columns of a product. Padding has a huge lower bound."""

    values: Array  # (panels, pairs of features, TILE_COLUMNS) int32
    bounds: Array  # (3, panels·TILE_COLUMNS) float32: norm lower bound, error bound, −2·step


@jit_compile
def pack_into(data: QuantizedRows, row_indices: Array, panels: Panels) -> None:
    """Fill `panels` with the rows of `data` at `row_indices`."""
    for j in range(panels.bounds.shape[1]):
        row = row_indices[min(j, len(row_indices) - 1)]
        for f in range(data.values.shape[1]):
            panels.values[j // TILE_COLUMNS, f, j % TILE_COLUMNS] = data.values[row, f]
        panels.bounds[0, j] = data.norm_lower_bounds[row] if j < len(row_indices) else 1e38
        panels.bounds[1, j], panels.bounds[2, j] = data.error_bounds[row], -2 * data.step[row]


def pack_panels(data: QuantizedRows, row_indices: Array) -> Panels:
    """Return the rows of `data` at `row_indices` as new `Panels`."""
    count = -(-len(row_indices) // TILE_COLUMNS)
    values = np.empty((count, data.values.shape[1], TILE_COLUMNS), np.int32)
    panels = Panels(values, np.empty((3, count * TILE_COLUMNS), np.float32))
    pack_into(data, row_indices, panels)
    return panels


@jit_inline
def _compute_lower_bounds(
    rows: QuantizedRows, i: int, panels: Panels, j: int, dots: Array
) -> Array:
    steps = load(panels.bounds, 2 * panels.bounds.shape[1] + j, TILE_COLUMNS) * load_item(
        rows.step, i
    )
    return cast(dots, np.float32) * steps + (
        load(panels.bounds, j, TILE_COLUMNS) + load_item(rows.norm_lower_bounds, i)
    )


@jit_compile
def compute_min_rdists(
    rows: QuantizedRows,
    row_indices: Array,
    start: int,
    stop: int,
    end: int,
    panels: Panels,
    out: Array,
) -> None:
    """Fill `out` (TILE_ROWS, columns) with rdist lower bounds for `row_indices[start:stop]`.

    The following rows, up to `row_indices[end]`, may be prefetched.
    """
    A, depth, width, last = rows.values, rows.values.shape[1], out.shape[1], stop - 1
    for j in range(0, panels.bounds.shape[1], TILE_COLUMNS):
        for q in range(start, stop, 4):
            i0, i1 = load_item(row_indices, q), load_item(row_indices, min(q + 1, last))
            i2 = load_item(row_indices, min(q + 2, last))
            i3 = load_item(row_indices, min(q + 3, last))
            if j == 0:
                for next_position in range(q + 4, min(q + 8, end)):
                    for f in range(0, depth, 16):
                        prefetch(A, load_item(row_indices, next_position) * depth + f)
            s0 = s1 = s2 = s3 = splat(np.int32(0), TILE_COLUMNS)
            for f in range(depth):
                b = load(panels.values, j * depth + f * TILE_COLUMNS, TILE_COLUMNS)
                s0 = s0 + multiply_pairs(b, load_item(A, i0 * depth + f))
                s1 = s1 + multiply_pairs(b, load_item(A, i1 * depth + f))
                s2 = s2 + multiply_pairs(b, load_item(A, i2 * depth + f))
                s3 = s3 + multiply_pairs(b, load_item(A, i3 * depth + f))
            offset = (q - start) * width + j
            store(out, offset, _compute_lower_bounds(rows, i0, panels, j, s0))
            store(out, offset + width, _compute_lower_bounds(rows, i1, panels, j, s1))
            store(out, offset + 2 * width, _compute_lower_bounds(rows, i2, panels, j, s2))
            store(out, offset + 3 * width, _compute_lower_bounds(rows, i3, panels, j, s3))


def get_product_grain(panels: Panels) -> int:
    """Return the rows per parallel task: about a millisecond of products."""
    return TILE_ROWS * max(1, 2**19 // (panels.values.size + 16 * panels.bounds.shape[1] + 1024))
