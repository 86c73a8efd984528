"""Lists of rows that kernels append to, and whose length the host never has to read."""

import numpy as np
import triton.language as tl

from iadgpu._core.arrays import create_empty, create_full
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.launch import jit
from iadgpu._kernels.structures import RowList


def create_row_list(like: Array, capacity: int) -> RowList:
    """Return an empty `RowList` on the device of `like`."""
    return RowList(create_empty(like, capacity, np.int32), create_full(like, 1, 0, np.int32))


@jit
def append_rows(row_indices: Array, length: Array, rows: Array, mask: Array) -> None:
    """Append the `rows` at which `mask` is true."""
    flags = mask.to(tl.int32)
    count = tl.sum(flags)
    if count > 0:
        start = tl.atomic_add(length, count, sem="relaxed")
        tl.store(row_indices + start + tl.cumsum(flags, 0) - 1, rows, mask)


@jit
def get_list_length(length: Array, n: Array) -> Array:
    """Return the length of a list, or `n` if `length` is None, which means all rows."""
    return n.to(tl.int32) if length is None else tl.load(length)


@jit
def load_entries(row_indices: Array, start: Array, count: Array, SIZE: tl.constexpr) -> Array:
    """Return `SIZE` int64 entries from `start`, and a mask of those below `count`.

    The others repeat the last entry, so they are in bounds. `row_indices` of None means 0, 1, ...
    """
    positions = start + tl.arange(0, SIZE)
    rows = tl.minimum(positions, count - 1)
    if row_indices is not None:
        rows = tl.load(row_indices + rows)
    return rows.to(tl.int64), positions < count
