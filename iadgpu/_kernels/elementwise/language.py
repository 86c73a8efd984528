"""The operations of element kernels, in their portable form, and the launcher.

An element kernel computes one element with Python operators, `range` loops and these operations.
Here a value is an array over all elements, in `cpu/elementwise.py` a scalar, and in
`cuda/elementwise.py` a block. The three give equal bits if a kernel follows these rules:

- Arrays are indexed flat, and every index is in bounds, including those of masked elements.
- Arithmetic is in float64 and int64, and a variable keeps its type.
- A float that float32 cannot represent is a parameter, since Triton rounds literals.
- An element may run twice, so a kernel never loads from an array that it stores to.
- A branch on `is_any` only skips work: its body must have no effect where the mask is false.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from iadgpu._core.arrays import as_float64, get_namespace, put_rows, take_rows, to_host
from iadgpu._core.memory import get_row_slices
from iadgpu._kernels import get_kernels
from iadgpu._kernels.annotations import Array


def run_elements(kernel: Callable[..., None], count: int, *args: Any, cost: int = 1) -> None:
    """Run `kernel(launch, *args)` for `count` elements, on the back end of the array `args[0]`.

    Arrays must be C-ordered. `cost` is the CPU time of an element in units of about 5 ns.
    """
    like, xp = args[0], get_namespace(args[0])
    if kernels := get_kernels(like, "elementwise"):
        kernels.run_elements(kernel, count, args, cost)
        return
    for block in get_row_slices(like, count, 256):
        kernel(xp.arange(block.start, block.stop, dtype=xp.int64, device=like.device), *args)


def rebind_globals(
    function: Any, operations: dict[str, Any], translate: Callable[[Any], Any]
) -> FunctionType:
    """Return `function` with `operations` in place of this module's, and its helpers translated."""
    namespace = {"__name__": function.__module__, **operations}
    for name in set(function.__code__.co_names) - set(operations):
        if isinstance(helper := function.__globals__.get(name), FunctionType):
            namespace[name] = translate(helper)
    return FunctionType(function.__code__, namespace)


def get_index(launch: Array) -> Array:
    """Return the element's index, from the first parameter of a kernel."""
    return launch


def load(array: Array, index: Array) -> Array:
    """Return `array.flat[index]`."""
    return take_rows(get_namespace(array).reshape(array, (-1,)), index)


def store(array: Array, index: Array, value: Array) -> None:
    """Set `array.flat[index]` to `value`. Elements with equal indices must store equal values."""
    xp = get_namespace(array)
    flat = put_rows(xp.reshape(array, (-1,)), index, xp.astype(value, array.dtype))
    array[...] = xp.reshape(flat, array.shape)


def store_min(array: Array, index: Array, value: Array) -> None:
    """Atomically lower `array[index]` to `value`: an int64, or a float64 that is not negative."""
    xp = get_namespace(array)
    order = xp.argsort(value)
    order = take_rows(order, xp.argsort(take_rows(index, order), stable=True))
    sorted_index = take_rows(index, order)
    minimum = take_rows(value, take_rows(order, xp.searchsorted(sorted_index, index)))
    store(array, index, xp.minimum(minimum, load(array, index)))


def merge_sets(parent: Array, a: Array, b: Array) -> None:
    """Join the sets of `a` and `b` in the int32 union-find `parent`, under the lower root."""
    xp = get_namespace(parent)
    forest = xp.astype(parent, xp.int64)
    while True:
        while is_any((grandparent := take_rows(forest, forest)) != forest):
            forest = grandparent
        a, b = take_rows(forest, a), take_rows(forest, b)
        if not is_any(a != b):
            break
        store_min(forest, xp.maximum(a, b), xp.minimum(a, b))
    parent[...] = xp.astype(forest, parent.dtype)


def select(condition: Array, a: Any, b: Any) -> Array:
    """Return `a` where `condition` holds, and otherwise `b`. One of them may be a constant."""
    return get_namespace(condition).where(condition, a, b)


def is_any(mask: Array) -> bool:
    """Return whether `mask` holds for any of the elements that run together."""
    return bool(to_host(get_namespace(mask).any(mask)))


def sqrt(value: Array) -> Array:
    """Return the correctly rounded square root of a float64."""
    return get_namespace(value).sqrt(value)


def floor(value: Array) -> Array:
    """Round a float64 down."""
    return get_namespace(value).floor(value)


def to_float(value: Array) -> Array:
    """Convert a number or a boolean to float64."""
    return as_float64(value)


def to_integer(value: Array) -> Array:
    """Convert to int64, rounding towards zero."""
    xp = get_namespace(value)
    return xp.astype(value, xp.int64)
