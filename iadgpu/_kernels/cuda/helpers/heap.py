"""The k best (rdist, index) pairs of a query, as a max-heap in its row of the output arrays.

`indices` and `rdists` point to the start of each lane's row. Triton may give a load and a store of
one element to different threads, hence the barriers.
"""

import triton.language as tl

from iadgpu._kernels import structures
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.launch import jit
from iadgpu._kernels.cuda.rows import INF

INVALID_INDEX = tl.constexpr(structures.INVALID_INDEX)


@jit
def any_lane(mask: Array) -> Array:
    """Return whether any lane is set."""
    return tl.max(mask.to(tl.int32)) != 0


@jit
def clear_heaps(indices: Array, rdists: Array, k: Array, mask: Array) -> None:
    """Fill the heaps with sentinel pairs that are worse than any real pair."""
    for j in range(k):
        tl.store(indices + j, INVALID_INDEX, mask)
        tl.store(rdists + j, INF, mask)
    tl.debug_barrier()


@jit
def is_better_pair(a: Array, i: Array, b: Array, j: Array) -> Array:
    """Return whether the pair (a, i) is better than (b, j)."""
    return (a < b) | ((a == b) & (i < j))


@jit
def load_pair(indices: Array, rdists: Array, position: Array, mask: Array) -> Array:
    """Return the pair at `position`; 0 holds the worst. No pair precedes a masked lane's."""
    return tl.load(rdists + position, mask, -1), tl.load(indices + position, mask, 0).to(tl.int32)


@jit
def replace_top(
    indices: Array, rdists: Array, size: Array, rdist: Array, new_index: Array, mask: Array
) -> None:
    """Replace the worst of the first `size` pairs with (`rdist`, `new_index`)."""
    hole = tl.zeros(mask.shape, tl.int64)
    while any_lane(mask):
        left = 2 * hole + 1
        a, i = load_pair(indices, rdists, left, mask & (left < size))
        b, j = load_pair(indices, rdists, left + 1, mask & (left + 1 < size))
        takes_right = is_better_pair(a, i, b, j)
        a, i = tl.where(takes_right, b, a), tl.where(takes_right, j, i)
        sifts_down = is_better_pair(rdist, new_index, a, i)
        tl.debug_barrier()
        tl.store(rdists + hole, tl.where(sifts_down, a, rdist), mask)
        tl.store(indices + hole, tl.where(sifts_down, i, new_index), mask)
        hole, mask = left + takes_right.to(tl.int64), mask & sifts_down
    tl.debug_barrier()


@jit
def sort_heaps(indices: Array, rdists: Array, k: Array, mask: Array) -> None:
    """Sort the heaps into ascending order, in place."""
    for step in range(1, k):
        rdist, new_index = load_pair(indices, rdists, k - step, mask)
        worst, worst_index = load_pair(indices, rdists, 0, mask)
        tl.debug_barrier()
        tl.store(rdists + (k - step), worst, mask)
        tl.store(indices + (k - step), worst_index, mask)
        replace_top(indices, rdists, k - step, rdist, new_index, mask)
