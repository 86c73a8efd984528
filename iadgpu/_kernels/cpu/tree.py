"""BVH construction kernels: Hilbert keys, leaves and bounding boxes."""

import numpy as np

from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._core.threads import run_parallel
from iadgpu._kernels import arithmetic
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cpu.lanes import (
    bits_to_mask,
    cast,
    lane_max,
    lane_min,
    load,
    load_item,
    prefetch,
    splat,
    store,
    where,
)
from iadgpu._kernels.structures import BVH, LEAF_SIZE

_apply_hilbert_step = jit_inline(arithmetic.apply_hilbert_step)


@jit_compile
def _keys_kernel(
    start: int,
    stop: int,
    X: Array,
    axes: Array,
    scale: float,
    bits: int,
    row_bits: int,
    keys: Array,
    cells: Array,
) -> None:
    for base in range(start, stop, LEAF_SIZE):
        base = min(base, len(X) - LEAF_SIZE)
        for f in range(axes.shape[1]):
            column, low = int(axes[0, f]), axes[1, f]
            for j in range(LEAF_SIZE):
                cells[f, j] = (load_item(X, (base + j) * X.shape[1] + column) - low) * scale
        key, first_coordinate = splat(0, LEAF_SIZE), load(cells, 0, LEAF_SIZE)
        for bit in range(bits - 1, -1, -1):
            key = (key << 1) | cast((first_coordinate >> bit) & 1, key)
            first_coordinate = _apply_hilbert_step(first_coordinate, first_coordinate, bit)[1]
            for f in range(1, axes.shape[1]):
                x, first_coordinate = _apply_hilbert_step(
                    load(cells, f * LEAF_SIZE, LEAF_SIZE), first_coordinate, bit
                )
                store(cells, f * LEAF_SIZE, x)
                key = (key << 1) | cast((x >> bit) & 1, key)
        for step in range(6):  # From a Gray code to its rank.
            key = key ^ (key >> (1 << step))
        store(keys, base, (key << row_bits) | (load(_LANES, 0, LEAF_SIZE) + base))


_LANES = np.arange(LEAF_SIZE)


def compute_curve_keys(
    X: Array, axes: Array, scale: float, bits: int, row_bits: int, keys: Array
) -> None:
    """Set `keys[i]` to row i's Hilbert index, followed by `row_bits` low bits that hold i.

    `axes` (2, m) holds the columns to use and their minima. `X` has at least 32 rows.
    """

    def process_range(start: int, stop: int) -> None:
        cells = np.empty((axes.shape[1], LEAF_SIZE), np.int32)
        _keys_kernel(start, stop, X, axes, scale, bits, row_bits, keys, cells)

    run_parallel(process_range, len(X), 2**16)


@jit_inline
def get_box_offset(slot: int, d: int) -> int:
    """Return the flat offset of the box at `slot` = 32·group + lane. Its features are 32 apart."""
    return (slot >> 5) * d * LEAF_SIZE + (slot & 31)


@jit_inline
def get_prefix_mask(count: int) -> int:
    """Return a mask of the first `count` of 32 lanes."""
    return (1 << min(count, LEAF_SIZE)) - 1


@jit_inline
def compute_group_range(tree: BVH, group: int, f: int, count: int) -> tuple[float, float]:
    """Return the range in feature `f` of the first `count` boxes of a group."""
    offset = (group * tree.low.shape[1] + f) * LEAF_SIZE
    is_valid = bits_to_mask(get_prefix_mask(count), LEAF_SIZE)
    low = lane_min(where(is_valid, load(tree.low, offset, LEAF_SIZE), load_item(tree.low, offset)))
    return low, lane_max(
        where(is_valid, load(tree.high, offset, LEAF_SIZE), load_item(tree.high, offset))
    )


@jit_compile
def _leaves_kernel(start: int, stop: int, X: Array, tree: BVH, first_group: int) -> None:
    n, d = X.shape
    for i in range(start * LEAF_SIZE, stop * LEAF_SIZE):
        row = load_item(tree.order, min(i, n - 1))
        prefetch(X, load_item(tree.order, min(i + LEAF_SIZE, n - 1)) * d)
        for f in range(d):
            store(tree.points, get_box_offset(i, d) + f * LEAF_SIZE, load(X, row * d + f, 1))
    for leaf in range(start, stop):
        for f in range(d):
            x = load(tree.points, (leaf * d + f) * LEAF_SIZE, LEAF_SIZE)
            tree.low[first_group + (leaf >> 5), f, leaf & 31] = lane_min(x)
            tree.high[first_group + (leaf >> 5), f, leaf & 31] = lane_max(x)


def fill_leaves(X: Array, tree: BVH, first_group: int) -> None:
    """Fill the points of `tree` and its leaf boxes, whose groups start at `first_group`."""
    grain = LEAF_SIZE * max(1, 128 // X.shape[1])
    run_parallel(
        _leaves_kernel, len(tree.points), grain, np.ascontiguousarray(X), tree, first_group
    )


@jit_compile
def fill_parent_boxes(tree: BVH, first_group: int, count: int) -> None:
    """Fill the parent boxes of the `count` nodes whose groups start at `first_group`."""
    for node in range(0, count, LEAF_SIZE):
        group = first_group + (node >> 5)
        for f in range(tree.low.shape[1]):
            low, high = compute_group_range(tree, group, f, count - node)
            tree.low[(group - 1) >> 5, f, (group - 1) & 31] = low
            tree.high[(group - 1) >> 5, f, (group - 1) & 31] = high
