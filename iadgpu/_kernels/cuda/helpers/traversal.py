"""The BVH traversal under every search. One warp traverses for a leaf of 32 queries.

Points and boxes are given as pointers to their first feature, with features 32 apart, as in a
tree. Blocks of such pointers broadcast against each other. `WORK_DTYPE` is the working precision.
"""

import triton.language as tl

from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.launch import jit
from iadgpu._kernels.cuda.metrics import accumulate_rdist, finalize_rdist, has_box_bound
from iadgpu._kernels.cuda.rows import INF
from iadgpu._kernels.cuda.tree import get_box_offset
from iadgpu._kernels.structures import BVH, LEAF_SIZE, get_first_group


@jit
def compute_box_rdists(
    CODE: tl.constexpr,
    params: Array,
    lows: Array,
    highs: Array,
    low: Array,
    high: Array,
    WORK_DTYPE: tl.constexpr,
    D: tl.constexpr,
) -> Array:
    """Return lower and upper rdist bounds between 32 boxes and one other box.

    Rounding is monotonic, so in float64 these bound the exact rdists with no margin.
    """
    near = tl.zeros((32,), WORK_DTYPE)
    far = near
    if not has_box_bound(CODE):
        far += INF
    else:
        for f in tl.range(0, D, loop_unroll_factor=min(D, 8)):
            lower = tl.load(lows + f * 32).to(WORK_DTYPE)
            upper = tl.load(highs + f * 32).to(WORK_DTYPE)
            a, b = tl.load(low + f * 32).to(WORK_DTYPE), tl.load(high + f * 32).to(WORK_DTYPE)
            near = accumulate_rdist(
                CODE, params, f, near, tl.maximum(tl.maximum(lower - b, a - upper), 0)
            )
            far = accumulate_rdist(CODE, params, f, far, tl.maximum(upper - a, b - lower))
    return near, far


@jit
def compute_leaf_rdists(
    CODE: tl.constexpr,
    params: Array,
    rows: Array,
    queries: Array,
    WORK_DTYPE: tl.constexpr,
    D: tl.constexpr,
) -> Array:
    """Return rdists (32 rows, 32 queries), so that a thread holds one query's column."""
    N_REDUCED: tl.constexpr = D if has_box_bound(CODE) else D - 1
    rdist = tl.zeros((32, 32), WORK_DTYPE)
    for f in tl.range(0, N_REDUCED, loop_unroll_factor=min(N_REDUCED, 4)):
        x, y = tl.load(rows + f * 32).to(WORK_DTYPE), tl.load(queries + f * 32).to(WORK_DTYPE)
        rdist = accumulate_rdist(CODE, params, f, rdist, x[:, None] - y[None, :])
    if N_REDUCED < D:
        a = tl.load(rows + N_REDUCED * 32).to(WORK_DTYPE)
        b = tl.load(queries + N_REDUCED * 32).to(WORK_DTYPE)
        rdist = finalize_rdist(CODE, rdist, a[:, None], b[None, :])
    return rdist


@jit
def advance_traversal(
    CODE: tl.constexpr,
    params: Array,
    lows: Array,
    highs: Array,
    last: Array,
    low: Array,
    high: Array,
    max_rdist: Array,
    slot: Array,
    node: Array,
    shift: Array,
    siblings: Array,
    descend: Array,
    WORK_DTYPE: tl.constexpr,
    D: tl.constexpr,
) -> Array:
    """Return the next node, depth first, that may be within `max_rdist` of a box, or slot -1.

    A node has a `slot` (32·group + lane), an index `node` within its level, 2**`shift` rows, and
    unvisited `siblings`. Its children are skipped unless `descend`. There is no stack: on the way
    up, a group is tested again.
    """
    lane = tl.arange(0, 32)
    next_lane = tl.min(tl.where(siblings, lane, 32))
    while descend | ((next_lane == 32) & (slot >= 32)):
        slot = tl.where(descend, (slot + 1) * 32, (slot >> 5) - 1)
        node = tl.where(descend, node * 32, node >> 5)
        shift += tl.where(descend, -5, 5)
        offsets = get_box_offset(slot & -32, D) + lane
        near, _ = compute_box_rdists(
            CODE, params, lows + offsets, highs + offsets, low, high, WORK_DTYPE, D
        )
        siblings = (near <= max_rdist) & ((node & -32) + lane <= (last >> shift))
        siblings &= descend | (lane > (node & 31))
        next_lane = tl.min(tl.where(siblings, lane, 32))
        descend = next_lane < 0
    slot = tl.where(next_lane == 32, -1, (slot & -32) + next_lane)
    return slot, (node & -32) + next_lane, shift, siblings & (lane > next_lane)


@jit
def start_traversal(top_shift: Array) -> Array:
    """Return the initial `slot`, `node`, `shift`, `siblings` and `descend` of a traversal."""
    zero = top_shift.to(tl.int32) * 0
    return zero - 1, zero, top_shift.to(tl.int32) + 5, tl.arange(0, 32) < 0, zero == 0


def get_tree_args(tree: BVH) -> tuple:
    """Return the kernel arguments `points`, `lows`, `highs`, `n` and `top_shift` of `tree`."""
    return tree.points, tree.low, tree.high, len(tree.order), tree.span.bit_length() - 1


def get_search_args(queries: BVH, tree: BVH) -> tuple:
    """Return the points, order, boxes, size and first group of `queries`, then `get_tree_args`."""
    query_args = queries.points, queries.order, queries.low, queries.high, len(queries.order)
    return *query_args, get_first_group(queries.span, LEAF_SIZE), *get_tree_args(tree)
