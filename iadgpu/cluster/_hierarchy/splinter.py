"""DIANA's sequential step, on a small matrix on the host."""

import numpy as np

from iadgpu._core.arrays import Array
from iadgpu._core.jit import jit_compile, jit_inline


def compute_splinter_gain(sums: Array, group_sums: Array, group_size: int, row_count: int) -> Array:
    """Return a row's mean distance to the remainder minus that to the splinter group.

    `sums` adds its distances to all `row_count` rows of the cluster, and `group_sums` those to the
    `group_size` rows of the group.
    """
    return (sums - group_sums) / (row_count - group_size - 1) - group_sums / max(group_size, 1)


_compute_splinter_gain = jit_inline(compute_splinter_gain)


@jit_compile
def grow_splinter_group(
    D: Array,
    rows: Array,
    sums: Array,
    group_sums: Array,
    group_size: int,
    row_count: int,
    max_moves: int,
    min_gain: float,
) -> int:
    """Move the row of highest gain to the splinter group while the gain exceeds `min_gain`.

    Returns the number of moves, at most `max_moves`. Ties take the lowest index. The entry of a
    moved row in `sums` becomes -inf.
    """
    for moved in range(max_moves):
        best_gain, best_index = min_gain, -1
        for i in range(len(rows)):
            gain = _compute_splinter_gain(sums[i], group_sums[i], group_size + moved, row_count)
            if gain > best_gain:
                best_gain, best_index = gain, i
        if best_index < 0:
            return moved
        sums[best_index] = -np.inf
        for i in range(len(rows)):
            group_sums[i] += D[rows[best_index], rows[i]]
    return max_moves


def divide_small(D: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return every split of distance matrix `D`, parents first: a row of each part, and the
    diameter.
    """
    n = len(D)
    split_rows, heights = np.empty((2, n - 1), np.int64), np.empty(n - 1)
    rows, ends = np.arange(n), np.full(n, n)
    _split_clusters(D, rows, ends, np.empty_like(rows), np.empty((2, n)), split_rows, heights)
    return split_rows[0], split_rows[1], heights


@jit_compile
def _split_clusters(
    D: Array,
    order: Array,
    ends: Array,
    scratch: Array,
    work: Array,
    split_rows: Array,
    heights: Array,
) -> None:
    """Fill `split_rows` and `heights`. A cluster is the increasing `order[start:ends[start]]`."""
    start = 0
    for step in range(len(heights)):
        while ends[start] == start + 1:
            start += 1
        rows = order[start : ends[start]]
        row_count, sums, group_sums, diameter = len(rows), work[0], work[1], 0.0
        for i in range(row_count):
            sums[i] = group_sums[i] = 0
        for i in range(row_count):
            total = 0.0
            for j in range(i):
                distance = D[rows[i], rows[j]]
                total, diameter = total + distance, max(diameter, distance)
                sums[j] += distance
            sums[i] += total
        group_size = grow_splinter_group(
            D, rows, sums, group_sums, 0, row_count, row_count - 1, 0.0
        )
        if not group_size:
            group_size = row_count // 2  # Halving equal rows avoids cubic time.
            sums[:group_size] = -np.inf
        inside, outside = 0, group_size
        for i in range(row_count):
            if sums[i] == -np.inf:
                scratch[inside], inside = rows[i], inside + 1
            else:
                scratch[outside], outside = rows[i], outside + 1
        for i in range(row_count):
            rows[i] = scratch[i]
        split_rows[0, step], split_rows[1, step], heights[step] = (
            rows[0],
            rows[group_size],
            diameter,
        )
        ends[start + group_size], ends[start] = ends[start], start + group_size
