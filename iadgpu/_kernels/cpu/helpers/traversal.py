"""The BVH traversal under every search. A packet, one leaf of 32 queries, traverses together.

A point or box that is tested against 32 others is given as an array and the flat `offset` of its
first feature, with features 32 apart, as in a BVH. `zero` is 32 lanes of zeros in the working
precision.
"""

from typing import Any

import numpy as np

from iadgpu._core.jit import jit_inline
from iadgpu._core.threads import get_thread_count
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cpu.lanes import (
    cast,
    find_lowest_bit,
    load,
    load_item,
    mask_to_bits,
    maximum,
    splat,
    splat_like,
)
from iadgpu._kernels.cpu.metrics import accumulate_rdist, finalize_rdist, has_box_bound
from iadgpu._kernels.cpu.tree import get_box_offset, get_prefix_mask
from iadgpu._kernels.structures import BVH, LEAF_SIZE, MetricSpec, RadiusBounds

# Traversal state: the node's slot (32·group + lane), its index within its level, its span, and a
# mask of the siblings still to visit. A negative slot ends the traversal.
Cursor = tuple[int, int, int, int]


@jit_inline
def compute_box_rdists(
    code: int,
    params: Array,
    zero: Array,
    lows: Array,
    highs: Array,
    block: int,
    low: Array,
    high: Array,
    offset: int,
) -> tuple[Array, Array]:
    """Return lower and upper rdist bounds between the 32 boxes of `block` and one other box.

    Rounding is monotonic, so in float64 these bound the exact rdists with no margin.
    """
    if not has_box_bound(code):
        return zero, splat_like(zero, np.inf)
    near, far, d = zero, zero, lows.shape[1]
    for f in range(d):
        lower = cast(load(lows, (block * d + f) * LEAF_SIZE, LEAF_SIZE), zero)
        upper = cast(load(highs, (block * d + f) * LEAF_SIZE, LEAF_SIZE), zero)
        a, b = load_item(low, offset + f * LEAF_SIZE), load_item(high, offset + f * LEAF_SIZE)
        near = accumulate_rdist(code, params, f, near, maximum(maximum(lower - b, a - upper), zero))
        far = accumulate_rdist(code, params, f, far, maximum(upper - a, b - lower))
    return near, far


@jit_inline
def compute_leaf_rdists(
    code: int, params: Array, zero: Array, points: Array, leaf: int, query: Array, offset: int
) -> Array:
    """Return the rdists between the 32 rows of a leaf and one query."""
    rdist, d = zero, points.shape[1]
    for f in range(d if has_box_bound(code) else d - 1):
        x = cast(load(points, (leaf * d + f) * LEAF_SIZE, LEAF_SIZE), zero)
        rdist = accumulate_rdist(
            code, params, f, rdist, x - load_item(query, offset + f * LEAF_SIZE)
        )
    last = cast(load(points, (leaf * d + d - 1) * LEAF_SIZE, LEAF_SIZE), zero)
    return finalize_rdist(
        code, rdist, last, splat_like(zero, load_item(query, offset + (d - 1) * LEAF_SIZE))
    )


@jit_inline
def find_leaf_hits(
    code: int,
    params: Array,
    zero: Array,
    points: Array,
    leaf: int,
    query: Array,
    offset: int,
    radius_bounds: RadiusBounds,
) -> int:
    """Return the exact bit mask of the rows of `leaf`, padding included, within the radius."""
    rdists = compute_leaf_rdists(code, params, zero, points, leaf, query, offset)
    hits = mask_to_bits(rdists <= radius_bounds.outer)
    if hits != mask_to_bits(rdists <= radius_bounds.inner):
        exact = compute_leaf_rdists(
            code, params, splat(0.0, LEAF_SIZE), points, leaf, query, offset
        )
        hits = mask_to_bits(exact <= radius_bounds.limit)
    return hits


@jit_inline
def classify_node(
    code: int,
    params: Array,
    zero: Array,
    points: Array,
    packet: int,
    tree: BVH,
    slot: int,
    radius_bounds: RadiusBounds,
) -> tuple[int, int]:
    """Return bit masks of the queries whose ball contains the node, and that only intersect it."""
    offset = get_box_offset(slot, points.shape[1])
    near, far = compute_box_rdists(
        code, params, zero, points, points, packet, tree.low, tree.high, offset
    )
    contained = mask_to_bits(far <= radius_bounds.outer)
    # Without this recheck, duplicates exactly at the radius would be visited row by row.
    if contained != mask_to_bits(far <= radius_bounds.inner):
        zero64 = splat(0.0, LEAF_SIZE)
        exact = compute_box_rdists(
            code, params, zero64, points, points, packet, tree.low, tree.high, offset
        )[1]
        contained = mask_to_bits(exact <= radius_bounds.limit)
    return contained, mask_to_bits(near <= radius_bounds.outer) & ~contained


@jit_inline
def start_traversal(tree: BVH) -> Cursor:
    """Return the initial cursor. Pass it to `advance_traversal` with `descend` set."""
    return -1, 0, tree.span * LEAF_SIZE, 0


@jit_inline
def advance_traversal(
    code: int,
    params: Array,
    zero: Array,
    tree: BVH,
    low: Array,
    high: Array,
    offset: int,
    max_rdist: float,
    cursor: Cursor,
    descend: bool,
) -> Cursor:
    """Return the cursor of the next node, depth first, that may be within `max_rdist` of a box.

    The children of the current node are skipped unless `descend`. There is no stack: on the
    way up, a group is tested again.
    """
    slot, node, span, mask = cursor
    needs_test = descend
    if descend:
        slot, node, span, mask = (slot + 1) * LEAF_SIZE, node * LEAF_SIZE, span >> 5, -1
    while True:
        if needs_test:
            near = compute_box_rdists(
                code, params, zero, tree.low, tree.high, slot >> 5, low, high, offset
            )[0]
            count = ((len(tree.order) - 1) >> find_lowest_bit(span)) + 1 - (node & ~31)
            mask &= mask_to_bits(near <= max_rdist) & get_prefix_mask(count)
        if mask:
            lane = find_lowest_bit(mask)
            return (slot & ~31) + lane, (node & ~31) + lane, span, mask & (mask - 1)
        if slot < LEAF_SIZE:
            return -1, node, span, 0
        slot, node, span = (slot >> 5) - 1, node >> 5, span * LEAF_SIZE
        mask, needs_test = -2 << (node & 31), True


def choose_work_dtype(metric_spec: MetricSpec, *trees: BVH) -> Any:
    """Return float32 if `trees` have that type and `widen_bound` covers its error, else float64."""
    is_accurate = metric_spec.get_float32_error(trees[0].points.shape[1]) < 1e-3
    is_float32 = all(tree.points.dtype == np.float32 for tree in trees)
    return np.float32 if is_accurate and is_float32 else np.float64


@jit_inline
def widen_bound(rdist: float) -> float:
    """Return a bound on the value in the working precision of any exact rdist up to `rdist`."""
    return rdist * 1.002 + 1e-36


def get_packet_grain(tree: BVH, packet_count: int) -> int:
    """Return the packets per parallel task. In high dimensions each may visit every leaf."""
    d = tree.points.shape[1]
    if d > 4:
        return min(16, 2**27 // tree.points.size)
    # Starting a task holds the GIL, so large inputs get longer tasks, but eight for each thread.
    return min(max(packet_count // (8 * get_thread_count()), 64), 1024)
