"""Element kernels in Triton: one element per thread. See `elementwise/language.py`."""

import functools
from collections.abc import Callable
from typing import Any

import triton.language as tl

from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.forest import union_sets
from iadgpu._kernels.cuda.helpers.heap import any_lane
from iadgpu._kernels.cuda.launch import count_blocks, jit, launch_kernel
from iadgpu._kernels.elementwise.language import rebind_globals

_BLOCK = tl.constexpr(32)  # One warp, so that `is_any` and `merge_sets` need no barrier.


@jit
def _get_index(count: Array) -> Array:
    # Threads past the end repeat the last element.
    return tl.minimum(tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK), count - 1)


@jit
def _load(array: Array, index: Array) -> Array:
    if array.dtype.element_ty == tl.uint8:
        return tl.load(array + index) != 0
    else:
        return tl.load(array + index)


@jit
def _store(array: Array, index: Array, value: Array) -> None:
    tl.store(array + index, value.to(array.dtype.element_ty))


@jit
def _store_min(array: Array, index: Array, value: Array) -> None:
    tl.atomic_min(array + index, value, value < tl.load(array + index, volatile=True), "relaxed")


@jit
def _merge_sets(parent: Array, a: Array, b: Array) -> None:
    if any_lane(a != b):
        union_sets(parent, a.to(tl.int32), b.to(tl.int32))


@jit
def _select(condition: Array, a: Any, b: Any) -> Array:
    return tl.where(condition, a, b)


@jit
def _sqrt(value: Array) -> Array:
    return tl.sqrt(value)


@jit
def _floor(value: Array) -> Array:
    return tl.floor(value)


@jit
def _to_float(value: Array) -> Array:
    return value.to(tl.float64)


@jit
def _to_integer(value: Array) -> Array:
    return value.to(tl.int64)


_OPERATIONS = {
    "tl": tl,
    "get_index": _get_index,
    "load": _load,
    "store": _store,
    "store_min": _store_min,
    "merge_sets": _merge_sets,
    "select": _select,
    "is_any": any_lane,
    "sqrt": _sqrt,
    "floor": _floor,
    "to_float": _to_float,
    "to_integer": _to_integer,
}


@functools.cache
def translate_function(function: Any) -> Any:
    """Return an element kernel, or one of its helpers, as a Triton function."""
    return jit(rebind_globals(function, _OPERATIONS, translate_function))


def run_elements(kernel: Callable[..., None], count: int, args: tuple, cost: int) -> None:
    """Queue `kernel` for `count` elements."""
    programs = count_blocks(count, _BLOCK.value)
    launch_kernel(translate_function(kernel), programs, count, *args, num_warps=1)
