"""BVH construction kernels: Hilbert keys, leaves and bounding boxes."""

import triton.language as tl

from iadgpu._kernels import arithmetic
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.launch import count_blocks, jit, launch_kernel
from iadgpu._kernels.cuda.metrics import jit_shared
from iadgpu._kernels.cuda.rows import as_contiguous
from iadgpu._kernels.structures import BVH, LEAF_SIZE

_apply_hilbert_step = jit_shared(arithmetic.apply_hilbert_step)


@jit
def _keys_kernel(
    X: Array,
    n: Array,
    d: Array,
    axes: Array,
    scale: Array,
    bits: Array,
    row_bits: Array,
    keys: Array,
    AXES: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    width = bits.to(tl.int32)
    cells = tl.zeros((ROWS,), tl.int64)  # All coordinates, `width` bits each.
    for f in tl.static_range(AXES):
        x = tl.load(X + rows * d + tl.load(axes + f).to(tl.int64), rows < n, 0).to(tl.float64)
        cells |= ((x - tl.load(axes + AXES + f)) * scale).to(tl.int64) << (f * width)
    key, first_coordinate = tl.zeros((ROWS,), tl.int64), cells.to(tl.int32)
    for step in range(width):
        # A step reads one bit and changes only lower ones, so higher bits need no masking.
        bit = width - 1 - step
        digit = (first_coordinate >> bit) & 1
        _, first_coordinate = _apply_hilbert_step(first_coordinate, first_coordinate, bit)
        for f in tl.static_range(1, AXES):
            before = (cells >> (f * width)).to(tl.int32)
            after, first_coordinate = _apply_hilbert_step(before, first_coordinate, bit)
            cells ^= (before ^ after).to(tl.int64) << (f * width)
            digit = (digit << 1) | ((before >> bit) & 1)
        key = (key << AXES) | digit
    for doubling in tl.static_range(6):  # From a Gray code to its rank.
        key ^= key >> (1 << doubling)
    tl.store(keys + rows, (key << row_bits) | rows, rows < n)


def compute_curve_keys(
    X: Array, axes: Array, scale: float, bits: int, row_bits: int, keys: Array
) -> None:
    """Set `keys[i]` to row i's Hilbert index, followed by `row_bits` low bits that hold i.

    `axes` (2, m) holds the columns to use and their minima.
    """
    args = as_contiguous(X), *X.shape, axes, scale, bits, row_bits, keys
    launch_kernel(_keys_kernel, count_blocks(len(X), 256), *args, AXES=axes.shape[1], ROWS=256)


@jit
def get_box_offset(slot: Array, D: tl.constexpr) -> Array:
    """Return the flat offset of the box at `slot` = 32·group + lane. Its features are 32 apart."""
    return (slot >> 5).to(tl.int64) * (D * 32) + (slot & 31)


@jit
def _leaves_kernel(
    X: Array,
    order: Array,
    n: Array,
    points: Array,
    low: Array,
    high: Array,
    first_group: Array,
    D: tl.constexpr,
    LEAVES: tl.constexpr,
) -> None:
    leaf = tl.program_id(0).to(tl.int64) * LEAVES + tl.arange(0, LEAVES)
    positions = leaf[:, None] * 32 + tl.arange(0, 32)[None, :]
    rows, mask = tl.load(order + tl.minimum(positions, n - 1)), leaf * 32 < n
    box = get_box_offset(first_group * 32 + leaf, D)
    for f in tl.range(0, D, loop_unroll_factor=min(D, 4)):
        x = tl.load(X + rows * D + f).to(points.dtype.element_ty)
        tl.store(points + get_box_offset(positions, D) + f * 32, x, mask[:, None])
        tl.store(low + box + f * 32, tl.min(x, 1), mask)
        tl.store(high + box + f * 32, tl.max(x, 1), mask)


def fill_leaves(X: Array, tree: BVH, first_group: int) -> None:
    """Fill the points of `tree` and its leaf boxes, whose groups start at `first_group`."""
    args = as_contiguous(X), tree.order, len(X), tree.points, tree.low, tree.high, first_group
    launch_kernel(
        _leaves_kernel, count_blocks(len(tree.points), 16), *args, D=X.shape[1], LEAVES=16
    )


@jit
def _parent_boxes_kernel(
    low: Array, high: Array, first_group: Array, count: Array, D: tl.constexpr
) -> None:
    nodes = tl.minimum(tl.program_id(0) * 32 + tl.arange(0, 32), count - 1)
    children = get_box_offset(first_group * 32 + nodes, D)
    parent = get_box_offset(first_group + tl.program_id(0) - 1, D)
    for f in range(D):
        tl.store(low + parent + f * 32, tl.min(tl.load(low + children + f * 32)))
        tl.store(high + parent + f * 32, tl.max(tl.load(high + children + f * 32)))


def fill_parent_boxes(tree: BVH, first_group: int, count: int) -> None:
    """Fill the parent boxes of the `count` nodes whose groups start at `first_group`."""
    args = tree.low, tree.high, first_group, count
    launch_kernel(
        _parent_boxes_kernel,
        count_blocks(count, LEAF_SIZE),
        *args,
        D=tree.low.shape[1],
        num_warps=1,
    )
