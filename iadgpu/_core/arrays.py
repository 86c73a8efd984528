"""Array API helpers: namespaces, array creation, indexing and host transfers."""

from collections.abc import Callable
from typing import Any

import array_api_compat as compat
import numpy as np

from iadgpu._core.array_types import Array as Array
from iadgpu._core.array_types import ArraySubstitute
from iadgpu._core.interop import is_cudf, widen_bfloat16
from iadgpu._core.threads import run_parallel
from iadgpu._core.transfers import download_array, needs_staging, upload_array

PARALLEL_GRAIN = 1 << 16  # The rows of a NumPy operation that a thread takes at a time.

_namespaces: dict[type, Any] = {np.ndarray: np}
_HOST_TYPES = np.ndarray, np.generic, int  # Before 2.3, NumPy counts into a plain int.


class RowContainer(ArraySubstitute):
    """Base of matrices that are not arrays. The back end of their `values` is theirs."""

    values: Array

    def take_rows(self, row_indices: Array) -> "RowContainer":
        """Return `x[rows]` for an integer array `rows`."""
        raise NotImplementedError


def get_namespace(x: Array) -> Any:
    """Return the Array API namespace of `x`."""
    if type(x) not in _namespaces:
        if isinstance(x, RowContainer):
            return get_namespace(x.values)
        _namespaces[type(x)] = compat.array_namespace(x)
    return _namespaces[type(x)]


def is_on_gpu(x: Array) -> bool:
    """Return whether `x` is a CuPy array."""
    return compat.is_cupy_array(x.values if isinstance(x, RowContainer) else x)


def is_large_host_array(x: Array) -> bool:
    """Return whether `x` is a NumPy array with enough rows to split between threads."""
    return type(x) is np.ndarray and x.ndim > 0 and len(x) > 2 * PARALLEL_GRAIN


def fill_in_parallel(out: np.ndarray, compute: Callable[[int, int], Any]) -> np.ndarray:
    """Set each range of rows of `out` to `compute(start, stop)`, and return `out`."""

    def fill_range(start: int, stop: int) -> None:
        out[start:stop] = compute(start, stop)

    run_parallel(fill_range, len(out), PARALLEL_GRAIN)
    return out


def to_host(x: Array) -> np.ndarray:
    """Return `x` as a NumPy array. For a GPU array, it synchronises the stream."""
    return np.asarray(x) if isinstance(x, _HOST_TYPES) else _copy_to_host(x)


def to_host_if_array(values: Any) -> Any:
    """Convert an array of any back end to NumPy, and a cuDF object to pandas.

    A list, a pandas object or None is left as it is.
    """
    if compat.is_array_api_obj(values):
        return to_host(widen_bfloat16(values))
    return values.to_pandas() if is_cudf(values) else values


def to_writable_host(x: Array) -> np.ndarray:
    """Return `x` as a C-ordered, writable NumPy array, which may share memory with `x`."""
    return np.require(to_host(x), requirements=["C", "W"])


def _copy_to_host(x: Array) -> np.ndarray:
    x = widen_bfloat16(x)
    if is_on_gpu(x):
        return download_array(x)
    if compat.is_torch_array(x):
        return x.numpy(force=True)
    if compat.is_jax_array(x):
        return np.asarray(x)
    return np.from_dlpack(x, device="cpu")


def asarray_like(like: Array, values: Any, dtype: Any = None) -> Array:
    """Return the host `values` as an array in the namespace and on the device of `like`."""
    if needs_staging(values) and is_on_gpu(like):
        return upload_array(values, like.device, dtype)
    return get_namespace(like).asarray(values, dtype=dtype, device=like.device)


def create_empty(like: Array, shape: int | tuple[int, ...], dtype: Any) -> Array:
    """Return an uninitialised array on the device of `like`."""
    return get_namespace(like).empty(shape, dtype=dtype, device=like.device)


def create_full(like: Array, shape: int | tuple[int, ...], value: float, dtype: Any) -> Array:
    """Return an array filled with `value` on the device of `like`."""
    xp = get_namespace(like)
    if value == 0:  # A memset, which is much faster to start than a kernel.
        return xp.zeros(shape, dtype=dtype, device=like.device)
    if xp is np and isinstance(shape, int) and shape > 2 * PARALLEL_GRAIN:
        return fill_in_parallel(np.empty(shape, dtype), lambda start, stop: value)
    return xp.full(shape, value, dtype=dtype, device=like.device)


def create_range(like: Array, stop: int) -> Array:
    """Return 0, 1, ..., `stop` - 1 as int64, on the device of `like`."""
    xp = get_namespace(like)
    if xp is np and stop > 2 * PARALLEL_GRAIN:
        return fill_in_parallel(np.empty(stop, np.int64), np.arange)
    return xp.arange(stop, dtype=xp.int64, device=like.device)


def as_float64(x: Array) -> Array:
    """Return `x` as float64, without a copy if it already is."""
    xp = get_namespace(x)
    return xp.astype(x, xp.float64, copy=False)


def take_rows(x: Array, rows: Array) -> Array:
    """Return `x[rows]` for an integer array `rows`."""
    if type(x) is np.ndarray:
        # On other layouts, `take` would copy all of `x` for every range.
        if not (is_large_host_array(rows) and rows.ndim == 1 and x.flags.c_contiguous):
            return x.take(rows, 0)
        out = np.empty((len(rows), *x.shape[1:]), x.dtype)
        return fill_in_parallel(out, lambda start, stop: x.take(rows[start:stop], 0))
    if isinstance(x, RowContainer):
        return x.take_rows(rows)
    return get_namespace(x).take(x, rows, axis=0)


def put_rows(x: Array, rows: Array, values: Array) -> Array:
    """Return `x` with its distinct `rows` set to `values`. `x` may be modified in place."""
    if is_large_host_array(rows) and np.shape(values)[:1] == rows.shape:

        def put_range(start: int, stop: int) -> None:
            x[rows[start:stop]] = values[start:stop]

        run_parallel(put_range, len(rows), PARALLEL_GRAIN)
        return x
    if isinstance(x, np.ndarray) or is_on_gpu(x):
        x[rows] = values
        return x
    if not rows.shape[0]:
        return x
    # The Array API cannot assign through indices, so each row looks itself up among them.
    xp, row_indices = get_namespace(x), create_range(x, x.shape[0])
    order = xp.argsort(rows := xp.astype(rows, xp.int64))
    positions = take_rows(
        order, xp.minimum(xp.searchsorted(take_rows(rows, order), row_indices), rows.shape[0] - 1)
    )
    is_set = xp.reshape(take_rows(rows, positions) == row_indices, (-1,) + (1,) * (x.ndim - 1))
    return xp.where(is_set, take_rows(values, positions), x)


def sample_host_rows(x: Array, count: int) -> np.ndarray:
    """Return `count` evenly spaced rows of `x` as a float64 host array."""
    return take_host_rows(x, np.arange(count) * (x.shape[0] - 1) // (count - 1)).astype(np.float64)


def take_host_rows(x: Array, rows: Any) -> np.ndarray:
    """Return the rows of `x` at the host indices `rows`, on the host."""
    return to_host(take_rows(x, asarray_like(x, np.asarray(rows, dtype=np.int64))))
