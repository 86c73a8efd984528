"""A CuPy mock on host memory, which like CuPy rejects NumPy arrays as operands.

With Triton's interpreter it runs the entire GPU path except the launch, so it detects a missing
transfer. It fills `empty` arrays with garbage, and records device operations and synchronisations.
It does not detect functions or keywords that CuPy lacks.
"""

import sys
from contextlib import nullcontext
from functools import partial
from types import ModuleType, SimpleNamespace

import array_api_compat as compat
import array_api_compat.numpy as standard  # It has the signatures of the wrapper for CuPy.
import numpy as np
from scipy.linalg import solve_triangular
from scipy.sparse import csr_array

from iadgpu._core import arrays, cuda

# The name of each operation so far for which the host must wait: a read, or one whose result has a
# size that depends on the values.
WAITS = []
_SYNCHRONIZING = {
    *("nonzero", "flatnonzero", "argwhere", "bincount", "repeat", "array_equal", "item", "tolist"),
    *("unique", "unique_values", "unique_counts", "unique_inverse", "unique_all"),
    "clip",  # array-api-compat implements it with boolean indexing.
}
# The name of each transfer, array operation and kernel launch so far. Views and `empty` queue no
# work on the device, and are not listed.
OPERATIONS = []


class Device(nullcontext):
    id, mem_info = 0, (2**33, 2**33)

    def __eq__(self, other):
        return isinstance(other, Device)


class Stream:
    """All work is done at once, so there is nothing to wait for."""

    def __init__(self, non_blocking=False):
        self.synchronize = self.wait_event = lambda *event: None
        self.record = lambda: self


def _unwrap_arrays(x, strict):
    if isinstance(x, ndarray):
        return x.host_array
    if strict and isinstance(x, np.ndarray):
        raise TypeError("A NumPy array was mixed with device arrays.")
    return type(x)(_unwrap_arrays(part, strict) for part in x) if type(x) in (list, tuple) else x


def _wrap_arrays(x):
    if isinstance(x, np.ndarray | np.generic):
        return ndarray(np.asarray(x))
    return tuple(map(_wrap_arrays, x)) if isinstance(x, tuple) else x


def _fill_with_garbage(array):
    """Overwrite `array` with values that corrupt any sum, minimum, maximum or index."""
    if array.dtype.kind == "f":
        pattern = [np.nan, np.finfo(array.dtype).min, np.finfo(array.dtype).max]
    elif array.dtype.kind in "iu":
        pattern = [np.iinfo(array.dtype).max // 3, np.iinfo(array.dtype).min // 3 + 1]
    else:
        pattern = [1]
    array.flat = np.array(pattern, array.dtype)


def _is_new_data(result, args):
    """Return whether `result` was computed, and is not metadata or a view of `args[0]`."""
    if isinstance(result, np.ndarray) and args and isinstance(args[0], np.ndarray):
        return result is not args[0] and not np.may_share_memory(result, args[0])
    return isinstance(result, np.ndarray | np.generic | tuple | None)


def _wrap_function(function, name):
    def call(*args, device=None, **options):
        WAITS.extend({name} & _SYNCHRONIZING)
        options = {key: _unwrap_arrays(value, True) for key, value in options.items()}
        args = _unwrap_arrays(args, True)
        with np.errstate(all="ignore"):
            result = function(*args, **options)
        if name in ("empty", "empty_like"):
            _fill_with_garbage(result)
        elif "out" in options or _is_new_data(result, args):
            OPERATIONS.append(name)
        return _wrap_arrays(result)

    return call


def _record_indexing(key, name):
    """Record indexing with arrays, and return whether `key` has any. A mask synchronises."""
    parts = key if isinstance(key, tuple) else (key,)
    arrays = [part for part in parts if isinstance(part, ndarray | np.ndarray | list)]
    if any(getattr(part, "dtype", None) == np.dtype(bool) for part in arrays):
        WAITS.append("mask")
    if arrays:
        OPERATIONS.append(name)
    return bool(arrays)


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    device = Device()

    def __init__(self, host_array):
        self.host_array = host_array

    def get(self):
        WAITS.append("read")
        OPERATIONS.append("read")
        return self.host_array.copy()

    def set(self, host, stream):
        OPERATIONS.append("upload")
        self.host_array[...] = host

    def __array__(self, *args, **options):
        raise TypeError("A device array was converted without a transfer.")

    def __array_ufunc__(self, ufunc, method, *args, **options):
        result = _wrap_function(getattr(ufunc, method), ufunc.__name__)(*args, **options)
        if ufunc is np.power and isinstance(args[0], float):  # CUDA's pow can be 1 ulp off.
            return ndarray(np.asarray(np.nextafter(result.host_array, 0)))
        return result

    def __array_namespace__(self, api_version=None):
        return cupy

    def __dlpack__(self, **options):
        raise BufferError("The array is not on the host.")

    def __getattr__(self, name):
        if name.startswith("__") or name == "host_array":
            raise AttributeError(name)
        value = getattr(self.host_array, name)
        if callable(value):
            return partial(_wrap_function(getattr(np.ndarray, name), name), self)
        return _wrap_arrays(value)

    def __getitem__(self, key):
        _record_indexing(key, "gather")
        return _wrap_arrays(self.host_array[_unwrap_arrays(key, False)])

    def __setitem__(self, key, value):
        if not _record_indexing(key, "scatter"):
            OPERATIONS.append("copy")
        self.host_array[_unwrap_arrays(key, False)] = _unwrap_arrays(value, True)

    def __len__(self):
        return len(self.host_array)

    def __bool__(self):
        raise TypeError("A device array was tested without a transfer.")


class _Namespace(ModuleType):
    def __init__(self, name, source):
        super().__init__(name)
        self._source = source

    def __getattr__(self, name):
        value = getattr(self._source, name)
        return (
            _wrap_function(value, name)
            if callable(value) and not isinstance(value, type)
            else value
        )


def _asarray(x, dtype=None, device=None, copy=None):
    source = _unwrap_arrays(x, False)
    result = np.array(source, dtype, copy=copy if isinstance(x, ndarray) else True)
    if result is not source:
        OPERATIONS.append("copy" if isinstance(x, ndarray) else "upload")
    return ndarray(result)


cupy = _Namespace("cupy", standard)
cupy.ndarray, cupy.linalg = ndarray, _Namespace("cupy.linalg", standard.linalg)
cupy.cuda = SimpleNamespace(Device=Device, Stream=Stream, get_current_stream=Stream)
cupy.get_default_memory_pool = lambda: SimpleNamespace(free_bytes=lambda: 0)
cupy.asarray = _asarray


class csr_matrix:
    """The members of cupyx's canonical CSR matrix that iadgpu reads."""

    ndim, has_canonical_format = 2, True

    def __init__(self, arrays, shape):
        assert all(isinstance(array, ndarray) for array in arrays)
        (self.data, self.indices, self.indptr), self.shape = arrays, shape
        self.dtype = self.data.dtype

    def toarray(self):
        arrays = self.data.host_array, self.indices.host_array, self.indptr.host_array
        return ndarray(csr_array(arrays, shape=self.shape).toarray())

    def tocsr(self):
        return self


def install(monkeypatch):
    """Make `import cupy` find this module, and iadgpu believe in it."""
    solver = SimpleNamespace(solve_triangular=_wrap_function(solve_triangular, "solve_triangular"))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "cupyx", SimpleNamespace(empty_pinned=np.empty))
    monkeypatch.setitem(sys.modules, "cupyx.scipy.linalg", solver)
    sparse = SimpleNamespace(csr_matrix=csr_matrix, issparse=lambda x: isinstance(x, csr_matrix))
    monkeypatch.setitem(sys.modules, "cupyx.scipy.sparse", sparse)
    monkeypatch.setitem(arrays._namespaces, ndarray, cupy)
    monkeypatch.setattr(compat, "is_cupy_array", lambda x: isinstance(x, ndarray))
    monkeypatch.setattr(cuda, "find_cuda_problem", lambda: None)
