"""Lock-free union-find. `parent` (n,) holds each member's parent, or itself for a root."""

import triton.language as tl

from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.helpers.heap import any_lane
from iadgpu._kernels.cuda.helpers.lists import load_entries
from iadgpu._kernels.cuda.launch import count_blocks, jit, launch_kernel


@jit
def _load_parents(parent: Array, members: Array) -> Array:
    if members.numel == 32:  # The kernels of one warp.
        return tl.load(parent + members, volatile=True)
    else:
        # Each warp would repeat a load, and a racing store could make them disagree on a loop
        # condition. An atomic runs once, and its result is shared.
        return tl.atomic_or(parent + members, 0, sem="relaxed")


@jit
def find_root(parent: Array, members: Array) -> Array:
    """Return the root of each member. Path halving only stores members of the same set."""
    parents = _load_parents(parent, members)
    grandparents = _load_parents(parent, parents)
    while any_lane(grandparents != parents):
        tl.store(parent + members, grandparents, grandparents != parents)
        members, parents = parents, grandparents
        grandparents = _load_parents(parent, parents)
    return parents


@jit
def union_sets(parent: Array, a: Array, b: Array) -> None:
    """Merge the set of each `a` with that of its `b`, under the lower root."""
    a, b = find_root(parent, a), find_root(parent, b)
    while any_lane(a != b):
        low, high = tl.minimum(a, b), tl.maximum(a, b)
        # If another lane linked `high` first, its parent must be merged too.
        old_parents = tl.atomic_min(parent + high, low, low != high, "relaxed")
        a = low
        b = find_root(parent, tl.where((low == high) | (old_parents == high), low, old_parents))


@jit
def _find_roots_kernel(parent: Array, n: Array, out: Array) -> None:
    members, mask = load_entries(None, tl.program_id(0) * 32, n, 32)
    tl.store(out + members, find_root(parent, members.to(parent.dtype.element_ty)), mask)


def find_roots(parent: Array, out: Array) -> None:
    """Fill `out` with each member's root. Paths in `parent` are shortened."""
    launch_kernel(
        _find_roots_kernel, count_blocks(len(out), 32), parent, len(out), out, num_warps=1
    )


@jit
def _group_min_kernel(minima: Array, groups: Array, values: Array, n: Array) -> None:
    positions, mask = load_entries(None, tl.program_id(0) * 256, n, 256)
    pointers, new_values = minima + tl.load(groups + positions), tl.load(values + positions)
    # Atomics on one address serialise; comparing first avoids nearly all of them.
    tl.atomic_min(
        pointers, new_values, mask & (new_values < tl.load(pointers, volatile=True)), "relaxed"
    )


def reduce_group_min(minima: Array, groups: Array, values: Array) -> None:
    """Set `minima[groups[i]]` to its minimum with `values[i]`, for all i."""
    launch_kernel(
        _group_min_kernel, count_blocks(len(groups), 256), minima, groups, values, len(groups)
    )
