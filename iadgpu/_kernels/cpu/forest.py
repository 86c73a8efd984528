"""Lock-free union-find. `parent` (n,) int32 holds each member's parent, or itself for a root."""

from typing import Any

import numpy as np

from iadgpu._core.arrays import PARALLEL_GRAIN, is_large_host_array
from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._core.threads import get_thread_count, run_parallel
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cpu.lanes import atomic_min, load_item, splat, store


@jit_inline
def find_root(parent: Array, member: int) -> Any:
    """Return the root of `member`. Path halving only stores members of the same set."""
    node = np.int64(member)
    while True:
        parent_node = load_item(parent, node)
        grandparent = load_item(parent, parent_node)
        if grandparent == parent_node:
            return np.int64(parent_node)
        store(parent, node, splat(grandparent, 1))
        node = np.int64(grandparent)


@jit_inline
def union_sets(parent: Array, a: int, b: int) -> int:
    """Merge the sets of `a` and `b` under the lower root, and return that root."""
    a, b = find_root(parent, a), find_root(parent, b)
    while a != b:
        low, high = min(a, b), max(a, b)
        # If another thread linked `high` first, its parent must be merged too.
        old_parent = atomic_min(parent, high, low)
        a, b = low, low if old_parent == high else find_root(parent, old_parent)
    return a


@jit_compile
def _find_roots_kernel(start: int, stop: int, parent: Array, out: Array) -> None:
    for member in range(start, stop):
        out[member] = find_root(parent, member)


def find_roots(parent: Array, out: Array) -> None:
    """Fill `out` with each member's root. Paths in `parent` are shortened."""
    run_parallel(_find_roots_kernel, len(out), 2**17, parent, out)


@jit_compile
def _group_min_kernel(start: int, stop: int, minima: Array, groups: Array, values: Array) -> bool:
    """Apply the integer `values` that are not negative, and return whether that was all of them."""
    is_complete = True
    for i in range(start, stop):
        is_complete &= values[i] >= 0
        if 0 <= values[i] < load_item(minima, groups[i]):
            atomic_min(minima, groups[i], values[i])
    return is_complete


def reduce_group_min(minima: Array, groups: Array, values: Array) -> None:
    """Set `minima[groups[i]]` to its minimum with `values[i]`, for all i."""
    results = [False]
    if is_large_host_array(values) and get_thread_count() > 1:
        # Floats that are not negative are in the order of their bits.
        integer_dtype = f"i{values.itemsize}"
        args, results = (minima.view(integer_dtype), groups, values.view(integer_dtype)), []
        run_parallel(
            lambda start, stop: results.append(_group_min_kernel(start, stop, *args)),
            len(values),
            PARALLEL_GRAIN,
        )
    if not all(results):
        np.minimum.at(minima, groups, values)
