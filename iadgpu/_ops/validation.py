"""Validation and conversion of input rows and sample weights."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from iadgpu._core.array_context import ArrayContext, call_cache
from iadgpu._core.arrays import Array, as_float64, get_namespace, is_on_gpu, to_host
from iadgpu._core.sparse import SparseRows, is_sparse
from iadgpu._kernels import get_kernels, get_processor, get_sparse_kernels

MAX_MAGNITUDE = 1e150  # Squares of larger differences overflow float64.
MAX_ROWS = 2**31 - 2**24  # Kernels index rows in int32, and step past the last row.


class ColumnRanges(NamedTuple):
    """The range of each column, as float64 host arrays (d,). NaN counts as +inf."""

    low: np.ndarray
    high: np.ndarray
    min_magnitude: np.ndarray  # the minimum magnitude above 0, or inf

    @classmethod
    def merge_parts(cls, parts: "Iterable[ColumnRanges]") -> "ColumnRanges":
        """Return the ranges of the union of several blocks of rows."""
        low, high, min_magnitude = zip(*parts, strict=True)
        return cls(np.min(low, axis=0), np.max(high, axis=0), np.min(min_magnitude, axis=0))


def compute_column_ranges(X: Array) -> ColumnRanges:
    """Return the column ranges of `X` (n, d), from the cache if `check_rows` has just read it."""
    if cached := (call_cache.get() or {}).get(id(X)):
        return cached[1]
    if isinstance(X, SparseRows):
        return _compute_sparse_ranges(X)
    if kernels := get_kernels(X, "rows"):
        return ColumnRanges(*kernels.compute_column_ranges(X))
    xp = get_namespace(X)
    X = xp.where(xp.isnan(X), xp.inf, X)
    min_magnitude = xp.min(xp.where(X == 0, xp.inf, xp.abs(X)), axis=0)
    return ColumnRanges(
        *to_host(as_float64(xp.stack([xp.min(X, axis=0), xp.max(X, axis=0), min_magnitude])))
    )


def _compute_sparse_ranges(X: SparseRows) -> ColumnRanges:
    if not (kernels := get_sparse_kernels(X)):
        return ColumnRanges.merge_parts(
            compute_column_ranges(rows) for _, rows in X.iter_dense_blocks()
        )
    return ColumnRanges(*kernels.compute_column_ranges(X))


def check_rows(
    context: ArrayContext,
    X: Any,
    name: str = "X",
    *,
    allow_batches: bool = False,
    allow_nan: bool = False,
    allow_sparse: bool = False,
) -> Array:
    """Return `X` on the device of `context` as finite C-ordered floats (n, d).

    `allow_batches` also accepts (b, n, d), `allow_nan` accepts NaN, and `allow_sparse` converts a
    sparse matrix to `SparseRows`. Other dtypes become the smallest float type that represents them.
    The result may share the caller's memory, so never write to it.
    """
    if not (allow_sparse and is_sparse(X)):
        X = context.to_device(X, name)
    if X.ndim != 2 and not (allow_batches and X.ndim == 3):
        raise ValueError(
            f"{name} must be 2-D (rows, features), but its shape is {X.shape}. Reshape your "
            f"data: {name}.reshape(-1, 1) is one feature, and {name}.reshape(1, -1) is one row."
        )
    if 0 in X.shape:
        empty_axis = "feature(s)" if X.shape[-1] == 0 else "sample(s)"
        raise ValueError(
            f"{name} has 0 {empty_axis} (shape={X.shape}) while a minimum of 1 is required."
        )
    if X.shape[-2] > MAX_ROWS:
        raise ValueError(f"{name} has {X.shape[-2]:,} rows, but the limit is {MAX_ROWS:,}.")
    X = _convert_sparse(context, X, name) if is_sparse(X) else _as_floats(X, name)
    flat = X if X.ndim == 2 else context.xp.reshape(X, (-1, X.shape[-1]))
    ranges = compute_column_ranges(flat)
    if allow_nan and ranges.high.max() > MAX_MAGNITUDE:
        check_rows(
            context,
            context.xp.where(context.xp.isnan(X), 0.0, X),
            name,
            allow_batches=allow_batches,
        )
        return X
    if max(ranges.high.max(), -ranges.low.min()) > MAX_MAGNITUDE:
        raise ValueError(_describe_invalid_value(flat, ranges, X.shape, name))
    if (cache := call_cache.get()) is not None:
        cache[id(flat)] = flat, ranges  # Holding the array keeps its id from being reused.
    return X


def get_result_dtype(original: Any, rows: Array) -> Any:
    """Return float32 if the `original` input had floats of at most 32 bits, otherwise float64."""
    xp = get_namespace(rows)
    # Small integers are converted to float32 `rows` too.
    is_float32 = rows.dtype != xp.float64 and "float" in str(getattr(original, "dtype", "float"))
    return xp.float32 if is_float32 else xp.float64


def _convert_sparse(context: ArrayContext, X: Any, name: str) -> SparseRows:
    """Convert any format of SciPy or cupyx, and sum duplicate entries. `X` is not modified."""
    if isinstance(X, SparseRows):
        offsets, columns, values = X.offsets, X.columns, X.values
    else:
        X = X.tocsr()
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
        offsets = to_host(X.indptr).astype(np.int64)
        columns, values = X.indices[: int(offsets[-1])], X.data[: int(offsets[-1])]
    xp, width = context.xp, X.shape[1]
    if context.xp is not np and not is_on_gpu(context.like):
        raise TypeError(f"{name} is sparse, which needs the NumPy or CuPy back end.")
    if width > MAX_ROWS:
        raise ValueError(f"{name} has {width:,} columns, but the limit is {MAX_ROWS:,}.")
    columns = context.to_device(columns, name)
    if columns.shape[0] and to_host((xp.min(columns) < 0) | (xp.max(columns) >= width)):
        raise ValueError(f"{name} is not a valid sparse matrix: an index is outside [0, {width}).")
    columns = xp.ascontiguousarray(columns, dtype=xp.int32)
    return SparseRows(offsets, columns, _as_floats(context.to_device(values, name), name), width)


def _as_floats(X: Array, name: str) -> Array:
    xp = get_namespace(X)
    if X.dtype in (xp.float32, xp.float64):
        return xp.ascontiguousarray(X) if get_processor(X) else X
    if xp.isdtype(X.dtype, "complex floating"):
        raise ValueError(f"Complex data not supported: {name} has type {X.dtype}.")
    if xp.isdtype(X.dtype, "real floating"):
        bits = xp.finfo(X.dtype).bits
    else:
        bits = 32 if X.dtype == xp.bool or xp.iinfo(X.dtype).bits <= 16 else 64
    if bits == 16 and get_processor(X) == "cuda":
        dtype = xp.float16
    else:  # Numba has no float16.
        dtype = xp.float32 if bits <= 32 else xp.float64
    if get_processor(X):
        return xp.ascontiguousarray(X, dtype=dtype)
    return xp.astype(X, dtype, copy=False)


def _describe_invalid_value(
    flat: Array, ranges: ColumnRanges, shape: tuple[int, ...], name: str
) -> str:
    column = int(np.argmax(np.maximum(ranges.high, -ranges.low) > MAX_MAGNITUDE))
    if isinstance(flat, SparseRows):
        values = flat.to_matrix(on_host=True)[:, column].toarray()[:, 0].astype(np.float64)
    else:
        values = to_host(as_float64(flat[:, column]))
    row = int(np.argmin(np.abs(values) <= MAX_MAGNITUDE))
    batch = f"batch {row // shape[1]}, " if len(shape) == 3 else ""
    value_text = "NaN" if np.isnan(values[row]) else f"{values[row]:g}"
    return (
        f"{name} contains {value_text} at {batch}row {row % shape[-2]}, column {column}; "
        f"values must be finite and at most {MAX_MAGNITUDE:g} in magnitude."
    )


def check_weights(context: ArrayContext, sample_weight: Any, n_rows: int) -> Array | None:
    """Return `sample_weight` on the device of `context` as float64 (n_rows,), or None.

    Raise ValueError if a weight is negative or all are zero.
    """
    if sample_weight is None:
        return None
    xp = context.xp
    weights = context.to_device(sample_weight, "sample_weight")
    if weights.ndim == 0:
        weights = xp.broadcast_to(weights, (n_rows,))
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape ({n_rows},), got {weights.shape}.")
    column = as_float64(check_rows(context, weights[:, None], "sample_weight"))
    ranges = compute_column_ranges(column)
    if ranges.low[0] < 0:
        row = int(to_host(xp.argmin(column)))
        raise ValueError(f"sample_weight must not be negative, but it is at row {row}.")
    if ranges.high[0] == 0:
        raise ValueError("sample_weight must contain at least one non-zero weight.")
    return column[:, 0]
