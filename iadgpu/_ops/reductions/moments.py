"""Column means and standard deviations, mergeable across blocks and robust to scale and offset."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from iadgpu._core.arrays import Array, as_float64, asarray_like, get_namespace, to_host
from iadgpu._core.memory import get_row_slices
from iadgpu._kernels import get_kernels, get_processor
from iadgpu._ops.rowwise import map_rows_float64
from iadgpu._ops.validation import compute_column_ranges


class ColumnMoments(NamedTuple):
    """Host statistics (d,) of each column's non-NaN values. A column with none has zeros."""

    valid_count: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray  # with n as the divisor; exactly 0 for a constant column
    low: np.ndarray
    high: np.ndarray


def compute_moments(X: Array) -> ColumnMoments:
    """Return the moments of the columns of `X` (n, d)."""
    low, high, _ = compute_column_ranges(X)
    if np.isinf(high).any():  # There are missing values.
        xp, blocks = get_namespace(X), get_row_slices(X, X.shape[0], 16 * X.shape[1])
        block_maxima = (
            to_host(xp.max(xp.where(xp.isnan(X[b, :]), -xp.inf, X[b, :]), axis=0)) for b in blocks
        )
        high = reduce(np.maximum, block_maxima).astype(np.float64)
        low, high = np.where(high >= low, [low, high], 0)
    unit = np.ldexp(1.0, np.maximum(np.frexp(high - low)[1], -1000))  # Squares cannot underflow.
    transform = np.array([low, 1 / unit, np.zeros_like(low)])
    count, sums, _ = _compute_power_sums(X, transform)
    transform[2] = mean = sums / np.maximum(count, 1)
    variance = _compute_power_sums(X, transform)[2] / np.maximum(count, 1)
    return ColumnMoments(count, low + mean * unit, np.sqrt(variance) * unit, low, high)


def _compute_power_sums(X: Array, transform: np.ndarray) -> np.ndarray:
    """Return the column sums (3, d) of 1, v and v² over the non-NaN values.

    v = (x − transform[0])·transform[1] − transform[2].
    """
    if get_processor(X) == "cpu":
        return get_kernels(X, "moments").compute_power_sums(X, transform)
    xp, device_transform = get_namespace(X), asarray_like(X, transform)
    origin, scale, offset = (device_transform[i, :] for i in range(3))
    sums: Any = 0.0
    for block in get_row_slices(X, X.shape[0], 64 * X.shape[1]):
        is_valid = ~xp.isnan(values := as_float64(X[block, :]))
        values = xp.where(is_valid, (values - origin) * scale - offset, 0.0)
        sums = sums + xp.stack(
            [xp.sum(v, axis=0) for v in (as_float64(is_valid), values, values**2)]
        )
    return to_host(sums)


def merge_moments(parts: list[ColumnMoments]) -> ColumnMoments:
    """Return the moments of the union of several blocks of rows."""
    if len(parts) == 1:
        return parts[0]
    count, mean, deviation, low, high = map(np.array, zip(*parts, strict=True))
    total_count = count.sum(axis=0)
    low = np.where(total_count > 0, np.where(count > 0, low, np.inf).min(axis=0), 0)
    high = np.where(total_count > 0, np.where(count > 0, high, -np.inf).max(axis=0), 0)
    fractions, unit = count / np.maximum(total_count, 1), np.where(high > low, high - low, 1)
    offsets = np.where(count > 0, mean - low, 0) / unit
    center = (fractions * offsets).sum(axis=0)
    variance = (fractions * ((deviation / unit) ** 2 + (offsets - center) ** 2)).sum(axis=0)
    return ColumnMoments(total_count, low + center * unit, np.sqrt(variance) * unit, low, high)


def rescale_columns(
    X: Array, offset: np.ndarray, scale: np.ndarray, dtype: Any, *, inverse: bool
) -> Array:
    """Return (X − offset) / scale, or with `inverse` X·scale + offset, computed in float64."""
    if get_processor(X) == "cpu":
        out = np.empty(X.shape, dtype)
        get_kernels(X, "moments").rescale_columns(X, offset, scale, inverse, out)
        return out
    a, b = asarray_like(X, offset), asarray_like(X, scale)
    return map_rows_float64(X, X.shape[1], dtype, lambda x: x * b + a if inverse else (x - a) / b)
