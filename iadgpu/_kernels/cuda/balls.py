"""Fixed-point sums of the rows in a few large balls. A program takes 1,024 rows."""

import triton.language as tl

from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.filter import compute_center_rdists, get_node_rows
from iadgpu._kernels.cuda.helpers.heap import INVALID_INDEX, any_lane
from iadgpu._kernels.cuda.launch import count_blocks, jit, launch_kernel
from iadgpu._kernels.cuda.metrics import accumulate_rdist, get_metric_params
from iadgpu._kernels.cuda.rows import as_contiguous
from iadgpu._kernels.cuda.sums import add_tile, get_fixed_point_args
from iadgpu._kernels.cuda.tree import get_box_offset
from iadgpu._kernels.structures import BVH, LEAF_SIZE, FixedPoint, MetricSpec, get_first_group


@jit
def _ball_sums_kernel(
    params: Array,
    centers: Array,
    k: Array,
    limit: Array,
    points: Array,
    order: Array,
    lows: Array,
    highs: Array,
    n: Array,
    first_group: Array,
    X: Array,
    weights: Array,
    scales: Array,
    radix: Array,
    sums: Array,
    CODE: tl.constexpr,
    D: tl.constexpr,
    SUMMED: tl.constexpr,
    LIMBS: tl.constexpr,
) -> None:
    box, count = get_box_offset(first_group + tl.program_id(0) - 1, D), k.to(tl.int32)
    for start in range(0, count, 128):
        center_indices = tl.minimum(start + tl.arange(0, 128), count - 1)
        near = tl.zeros((128,), tl.float64)
        for f in tl.static_range(D):
            x = tl.load(centers + center_indices * D + f)
            difference = tl.maximum(
                tl.load(lows + box + f * 32) - x, x - tl.load(highs + box + f * 32)
            )
            near = accumulate_rdist(CODE, params, f, near, tl.maximum(difference, 0))
        pending = tl.where(near <= limit, center_indices, INVALID_INDEX)
        j = tl.min(pending)
        while j != INVALID_INDEX:
            positions, rows = get_node_rows(points, n, D)
            is_inside = (compute_center_rdists(CODE, params, rows, centers + j * D, D) <= limit) & (
                positions < n
            )
            if any_lane(is_inside):
                members, signs = tl.load(order + positions, is_inside, 0), is_inside.to(tl.int32)
                add_tile(X, weights, scales, radix, members, signs, sums, j, LIMBS, SUMMED, 1)
            j = tl.min(tl.where(pending > j, pending, INVALID_INDEX))


def add_ball_sums(
    centers: Array,
    tree: BVH,
    metric_spec: MetricSpec,
    limit: float,
    X: Array,
    weights: Array | None,
    fixed_format: FixedPoint,
    sums: Array,
) -> None:
    """Add to `sums[j]` the rows of `X` whose points in `tree` are within `limit` of centre j."""
    n = len(tree.order)
    ball_args = get_metric_params(sums, metric_spec), as_contiguous(centers), len(centers), limit
    tree_args = (
        tree.points,
        tree.order,
        tree.low,
        tree.high,
        n,
        get_first_group(tree.span, LEAF_SIZE),
    )
    constants = {
        "CODE": metric_spec.code,
        "D": centers.shape[1],
        "SUMMED": X.shape[1],
        "LIMBS": fixed_format.limbs,
    }
    args = *ball_args, *tree_args, *get_fixed_point_args(X, weights, fixed_format), sums
    launch_kernel(
        _ball_sums_kernel,
        count_blocks(n, LEAF_SIZE**2),
        *args,
        **constants,
        num_warps=8,
        num_stages=1,
    )
