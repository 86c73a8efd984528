"""Validation of point clouds and of their per-point arrays."""

from typing import Any

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import Array, get_namespace
from iadgpu._ops.validation import check_rows, compute_column_ranges

_MAX_EXTENT = 1e8  # Metres. It keeps cell indices and their hashes within int64.


def check_points(context: ArrayContext, X: Any) -> Array:
    """Return `X` as finite, C-ordered float32 or float64 points (n, 3)."""
    X = check_rows(context, X)
    if X.shape[1] != 3:
        raise ValueError(f"X must have 3 columns (x, y, z), got shape {X.shape}.")
    return widen_float16(X)


def widen_float16(X: Array) -> Array:
    """Return `X`, as float32 if it is float16."""
    xp = get_namespace(X)
    return X if X.dtype in (xp.float32, xp.float64) else xp.astype(X, xp.float32)


def check_scan(context: ArrayContext, X: Any) -> Array:
    """`check_points` for the functions that take coordinates in metres."""
    X = check_points(context, X)
    ranges = compute_column_ranges(X)
    if (extent := (ranges.high - ranges.low).max()) > _MAX_EXTENT:
        raise ValueError(
            f"X spans {extent:g} m, but the limit is {_MAX_EXTENT:g} m; remove no-data points."
        )
    return X


def check_point_values(
    context: ArrayContext, values: Any, name: str, point_count: int, kind: str
) -> Array:
    """Return `values` on the context's device, if they are (point_count,) of the dtype `kind`."""
    values = context.to_device(values, name)
    if values.shape != (point_count,) or not context.xp.isdtype(values.dtype, kind):
        raise ValueError(
            f"{name} must have shape ({point_count},) and a {kind} dtype, "
            f"got {values.shape} and {values.dtype}."
        )
    return values
