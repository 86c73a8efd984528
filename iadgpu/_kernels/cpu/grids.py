"""Serial loops over the voxels and rasters of point clouds, each in place of many short passes."""

import numpy as np

from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._kernels import arithmetic
from iadgpu._kernels.annotations import Array

_add_exactly = jit_inline(arithmetic.add_exactly)
_divide_exactly = jit_inline(arithmetic.divide_exactly)


@jit_compile
def _number_keys(
    keys: Array, multiplier: int, shift: int, table: Array, first_rows: Array, inverse: Array
) -> int:
    """`table` is open-addressed, and holds 1 + the first row of a key, or 0."""
    count, mask = 0, np.uint64(len(table) - 1)
    for row in range(len(keys)):
        key = keys[row]
        bucket = np.uint64((key ^ (key >> 32)) * multiplier) >> np.uint64(shift)
        while table[bucket] and keys[np.uint64(table[bucket] - 1)] != key:
            bucket = (bucket + np.uint64(1)) & mask
        if table[bucket]:
            inverse[row] = inverse[np.uint64(table[bucket] - 1)]
        else:
            table[bucket], first_rows[count], inverse[row] = row + 1, row, count
            count += 1
    return count


def number_keys(keys: Array, multiplier: int) -> tuple[Array, Array]:
    """Return the first row of each distinct int64 key, and each row's int32 index among those."""
    bits = (3 * len(keys) // 2).bit_length()
    table, inverse = np.zeros(1 << bits, np.int32), np.empty(len(keys), np.int32)
    first_rows = np.empty(len(keys), np.int64)
    count = _number_keys(keys, multiplier, 64 - bits, table, first_rows, inverse)
    return first_rows[:count], inverse


@jit_compile
def _average_groups(X: Array, groups: Array, high: Array, low: Array, counts: Array) -> bool:
    for row in range(len(X)):
        group = np.uint64(groups[row])
        counts[group] += 1
        for axis in range(X.shape[1]):
            high[group, axis], error = _add_exactly(
                high[group, axis], 0.0, np.float64(X[row, axis])
            )
            if error != 0:
                low[group, axis], error = _add_exactly(low[group, axis], 0.0, error)
                if error != 0:
                    return False
    for index in range(len(counts)):
        for axis in range(X.shape[1]):
            if low[index, axis] == 0:
                high[index, axis] /= counts[index]
            else:
                total, error = _add_exactly(high[index, axis], 0.0, low[index, axis])
                high[index, axis] = _divide_exactly(total, error, float(counts[index]), 0.0)
    return True


def average_groups(X: Array, groups: Array, group_count: int) -> tuple[Array, Array] | None:
    """Return the exact float64 means and the sizes of non-empty groups of rows below 10²⁹⁰.

    Return None if two float64 cannot hold a sum exactly.
    """
    shape, counts = (group_count, X.shape[1]), np.zeros(group_count, np.int64)
    means = np.zeros(shape)
    return (means, counts) if _average_groups(X, groups, means, np.zeros(shape), counts) else None


@jit_compile
def _erode_cells(
    values: Array, cells: Array, margin: int, offsets: Array, source: Array, target: Array
) -> None:
    """The result is in the first entries of `target`, and `source` is scratch space."""
    length, raster, scratch = len(source), source, target
    for index in range(length):
        raster[np.uint64(index)] = np.inf
    for index in range(len(cells)):
        raster[np.uint64(cells[index] + margin)] = values[index]
    for offset in offsets:
        length -= offset
        for index in range(length):  # Unsigned indices let the loop vectorise.
            own, other = raster[np.uint64(index)], raster[np.uint64(index + offset)]
            scratch[np.uint64(index)] = own if own < other else other
        raster, scratch = scratch, raster
    for index in range(len(cells)):  # `cells` increase, so `raster` may be `target`.
        target[index] = raster[np.uint64(cells[index])]


def erode_cells(values: Array, cells: Array, length: int, margin: int, offsets: Array) -> Array:
    """Scatter `values` to the increasing `cells` + `margin` of a flat raster of infinities, take
    its minimum with itself shifted by each of `offsets` in turn, and return that at `cells`."""
    source, target = np.empty((2, length), values.dtype)
    _erode_cells(values, cells, margin, offsets, source, target)
    return target[: len(cells)]
