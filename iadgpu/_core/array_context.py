"""The device on which one call computes, and the conversion of its inputs and results."""

from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any, Self

import numpy as np
from scipy.sparse import sparray

from iadgpu._core import interop
from iadgpu._core.array_types import OutputArray
from iadgpu._core.arrays import Array, get_namespace, is_on_gpu, to_host
from iadgpu._core.config import get_config
from iadgpu._core.cuda import require_cupy
from iadgpu._core.memory import (
    check_available_memory,
    get_stream_row_count,
    has_available_memory,
    is_memory_mapped,
)
from iadgpu._core.sparse import SparseRows, is_cupyx_sparse, is_sparse
from iadgpu._core.transfers import needs_staging, upload_array

_STREAMING_HINT = (
    "KMeans, Birch, CLARA, Standardizer, PrincipalFactors, predict and transform can; otherwise "
    "pass fewer rows or raise memory_limit."
)

# Statistics of the current call's input, by array id. The input cannot change during the call.
call_cache: ContextVar[dict[int, Any] | None] = ContextVar("iadgpu_call_cache", default=None)


def _is_foreign(x: Any) -> bool:
    """Return whether `x` is in an Array API namespace other than NumPy, CuPy, torch or JAX."""
    if isinstance(x, np.ndarray | np.generic) or interop.is_convertible(x):
        return False
    return hasattr(x, "__array_namespace__")


def _unwrap_array(x: Any, name: str) -> Array:
    """Return `x` as an Array API array on its own device. Tensors are viewed, not copied."""
    if is_sparse(x):
        raise TypeError(f"{name} is sparse, but dense data is required; pass {name}.toarray().")
    if (type(x) is np.ndarray and x.dtype.isnative) or is_on_gpu(x) or _is_foreign(x):
        return interop.widen_bfloat16(x)
    if interop.is_cudf(x) and not interop.is_numeric_cudf(x):
        x = x.to_pandas()
    elif interop.is_convertible(x):
        return to_host(x) if interop.get_gpu_index(x) is None else interop.convert_to_cupy(x)
    if np.ma.is_masked(x):
        raise ValueError(f"{name} has masked values; fill them or drop their rows.")
    try:
        x = np.asarray(x)
    except ValueError as error:
        raise ValueError(f"{name} is ragged: its rows differ in length.") from error
    return x.astype(x.dtype.newbyteorder("="), copy=False)


class ArrayContext:
    """The back end that the input `X` selects. Entering the context makes its device current.

    With `on_host`, a host `X` stays on the host whatever the `device` setting is.

    Attributes
    ----------
    xp, device
        The namespace and device that the call computes on.
    from_host
        Whether the caller's array is in host memory.
    """

    def __init__(self, X: Any, *, on_host: bool = False) -> None:
        self._is_sparse_array = isinstance(X, sparray)
        if is_sparse(X):
            X = X.values if isinstance(X, SparseRows) else X.data if is_cupyx_sparse(X) else None
        is_numpy = type(X) is np.ndarray
        ordinal = None if is_numpy else interop.get_gpu_index(X)
        self._convert_output = None if is_numpy else interop.get_output_converter(X)
        self._context: Any = nullcontext()
        self.from_host = ordinal is None and not _is_foreign(X)
        if self.from_host and (on_host or get_config()["device"] != "cuda"):
            self.xp: Any = np
            self.device: Any = "cpu"
        elif self.from_host or ordinal is not None:
            cupy = require_cupy()
            self.xp = get_namespace(cupy.empty(0))
            self.device = cupy.cuda.Device(ordinal)
            self._context = cupy.cuda.Device(ordinal)
        else:
            self.xp, self.device = get_namespace(X), X.device

    def __enter__(self) -> Self:
        self._context.__enter__()
        self._cache_token = call_cache.set({})
        return self

    def __exit__(self, *exception: object) -> None:
        call_cache.reset(self._cache_token)
        self._context.__exit__(*exception)

    @property
    def like(self) -> Array:
        """An empty array on this device, for the functions that take a `like` argument."""
        return self.xp.empty(0, device=self.device)

    def must_stream(self, X: Any) -> bool:
        """Return whether `X` is a host matrix that is too large to hold on this device at once."""
        if not isinstance(X, np.ndarray) or X.ndim != 2 or X.dtype.kind not in "biuf":
            return False
        if self.xp is np:
            return is_memory_mapped(X) and len(X) > get_stream_row_count(X, X.shape[1])
        return not has_available_memory(self.like, 2 * X.nbytes + 96 * len(X))  # With its index.

    def to_device(self, x: Any, name: str = "X") -> Array:
        """Return the array-like `x`, from any back end, as a numeric array on this device."""
        x = _unwrap_array(x, name)
        if isinstance(x, np.ndarray):
            if x.ndim > 1 and name == "X" and (self.xp is not np or is_memory_mapped(x)):
                operation = "This method cannot stream, and holding X"
                check_available_memory(self.like, x.nbytes, operation, _STREAMING_HINT)
            x = _to_numeric_array(x, name)
        elif get_namespace(x) is self.xp and x.device == self.device:
            return x
        if needs_staging(x := to_host(x)) and is_on_gpu(self.like):
            return upload_array(x, self.device)
        return self.xp.asarray(x, device=self.device)

    def to_output(self, x: Array) -> OutputArray:
        """Return the result `x` in the array type and on the device of the caller's input."""
        if isinstance(x, SparseRows):
            return x.to_matrix(on_host=self.from_host, as_array=self._is_sparse_array)
        x = to_host(x) if self.from_host else x
        return self._convert_output(x) if self._convert_output else x


def _to_numeric_array(x: np.ndarray, name: str) -> np.ndarray:
    if x.dtype.kind in "biufc":
        return x
    if x.dtype.kind != "O":
        raise ValueError(f"{name} must hold numbers, but its type is {x.dtype}.")
    try:
        return x.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} must hold numbers: {error}") from error
