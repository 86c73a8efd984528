"""The k best (rdist, index) pairs of a query, as a max-heap in its row of the output arrays."""

import numpy as np

from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.structures import INVALID_INDEX


def clear_heaps(indices: Array, rdists: Array, rows: Array | slice) -> None:
    """Fill the heaps of `rows` with sentinel pairs that are worse than any real pair."""
    indices[rows], rdists[rows] = INVALID_INDEX, np.inf


@jit_inline
def _is_better_pair(a: float, i: int, b: float, j: int) -> bool:
    return (a < b) | ((a == b) & (i < j))


@jit_inline
def _replace_top(
    indices: Array, rdists: Array, row: int, size: int, rdist: float, new_index: int
) -> None:
    hole = 0
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        right = min(child + 1, size - 1)
        if _is_better_pair(
            rdists[row, child], indices[row, child], rdists[row, right], indices[row, right]
        ):
            child = right
        if not _is_better_pair(rdist, new_index, rdists[row, child], indices[row, child]):
            break
        rdists[row, hole], indices[row, hole] = rdists[row, child], indices[row, child]
        hole = child
    rdists[row, hole], indices[row, hole] = rdist, new_index


@jit_inline
def push_if_better(indices: Array, rdists: Array, row: int, rdist: float, new_index: int) -> None:
    """Insert (`rdist`, `new_index`) if it precedes the worst pair of `row`, in column 0."""
    if _is_better_pair(rdist, new_index, rdists[row, 0], indices[row, 0]):
        _replace_top(indices, rdists, row, indices.shape[1], rdist, new_index)


@jit_compile
def sort_heaps(start: int, stop: int, indices: Array, rdists: Array) -> None:
    """Sort the heaps of rows `start` to `stop` into ascending order, in place."""
    for row in range(start, stop):
        for last in range(indices.shape[1] - 1, 0, -1):
            rdist, new_index = rdists[row, last], indices[row, last]
            rdists[row, last], indices[row, last] = rdists[row, 0], indices[row, 0]
            _replace_top(indices, rdists, row, last, rdist, new_index)
