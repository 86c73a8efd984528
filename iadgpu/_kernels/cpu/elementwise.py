"""Element kernels in Numba: a loop over scalars. See `elementwise/language.py`."""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from iadgpu._core.jit import hash_sources, jit_compile, jit_inline
from iadgpu._core.threads import run_parallel
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cpu.forest import union_sets
from iadgpu._kernels.cpu.lanes import atomic_min
from iadgpu._kernels.elementwise.language import rebind_globals

_GRAIN_COST = 1 << 17


def _load(array: Array, index: int) -> Any:
    return array[np.uint64(index)]  # An unsigned index has no wraparound test.


def _store(array: Array, index: int, value: Any) -> None:
    array[np.uint64(index)] = value


def _store_min(array: Array, index: int, value: int) -> None:
    if value < array[np.uint64(index)]:
        atomic_min(array, index, value)


def _merge_sets(parent: Array, a: int, b: int) -> None:
    if a != b:
        union_sets(parent, a, b)


_FUNCTIONS: dict[str, Any] = {
    "get_index": lambda launch: launch,
    "load": _load,
    "store": _store,
    "store_min": _store_min,
    "merge_sets": _merge_sets,
    "select": lambda condition, a, b: a if condition else b,
    "is_any": lambda mask: mask,
    "sqrt": lambda value: np.sqrt(value),
    "floor": lambda value: np.floor(value),
    "to_float": lambda value: np.float64(value),
    "to_integer": lambda value: np.int64(value),
}
_OPERATIONS = {name: jit_inline(function) for name, function in _FUNCTIONS.items()}


@functools.cache
def _compile_function(function: Any) -> Any:
    return jit_inline(rebind_globals(function, _OPERATIONS, _compile_function))


_element_kernel: Any = None  # Each copy of `_run_range` has its own.


def _run_range(start: int, stop: int, *args: Any) -> None:
    for index in range(start, stop):
        _element_kernel(index, *args)


@functools.cache
def _build_loop(kernel: Any) -> Any:
    # A global, since a function in a closure would disable Numba's disk cache.
    namespace = {"__name__": __name__, "_element_kernel": _compile_function(kernel)}
    loop = FunctionType(_run_range.__code__, namespace)
    loop.__qualname__ = f"{kernel.__name__}_{hash_sources(kernel.__module__)}"
    return jit_compile(loop)


def run_elements(kernel: Callable[..., None], count: int, args: tuple, cost: int) -> None:
    """Run `kernel` for `count` elements on the thread pool."""
    flat = [arg.reshape(-1) if isinstance(arg, np.ndarray) else arg for arg in args]
    run_parallel(_build_loop(kernel), count, _GRAIN_COST // cost, *flat)
