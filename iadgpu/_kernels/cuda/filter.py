"""Nearest centres in low dimensions, by pruning centres for bounding boxes of rows.

The filtering algorithm of Kanungo et al. (2002): a centre is pruned for a box if the pivot, the
centre nearest to the box's midpoint, is nearer at every corner. A program takes 1,024 rows.
"""

import triton.language as tl

from iadgpu._kernels import arithmetic
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.helpers.heap import INVALID_INDEX
from iadgpu._kernels.cuda.launch import count_blocks, jit, launch_kernel
from iadgpu._kernels.cuda.metrics import (
    accumulate_rdist,
    get_metric_params,
    is_weighted,
    jit_shared,
)
from iadgpu._kernels.cuda.rows import INF, as_contiguous
from iadgpu._kernels.cuda.tree import get_box_offset
from iadgpu._kernels.structures import BVH, LEAF_SIZE, MetricSpec, get_first_group
from iadgpu._kernels.tuning import CUDA

_bound_candidate_margin = jit_shared(arithmetic.bound_candidate_margin)


@jit
def get_node_rows(points: Array, n: Array, D: tl.constexpr) -> Array:
    """Return the positions of this program's 1,024 rows, and in-bounds pointers to them."""
    positions = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    return positions, points + get_box_offset(tl.minimum(positions, n.to(tl.int32) - 1), D)


@jit
def compute_center_rdists(
    CODE: tl.constexpr, params: Array, rows: Array, center: Array, D: tl.constexpr
) -> Array:
    """Return the exact rdists between `rows` of a BVH and one float64 centre."""
    rdist = tl.zeros(rows.shape, tl.float64)
    for f in tl.static_range(D):
        delta = tl.load(rows + f * 32).to(tl.float64) - tl.load(center + f)
        rdist = accumulate_rdist(CODE, params, f, rdist, delta)
    return rdist


@jit
def _nearest_center_kernel(
    params: Array,
    points: Array,
    lows: Array,
    highs: Array,
    n: Array,
    first_group: Array,
    centers: Array,
    k: Array,
    labels: Array,
    CODE: tl.constexpr,
    D: tl.constexpr,
    CENTERS: tl.constexpr,
) -> None:
    box, count = get_box_offset(first_group + tl.program_id(0) - 1, D), k.to(tl.int32)
    closest, pivots = tl.full((CENTERS,), INF, tl.float64), tl.zeros((CENTERS,), tl.int32)
    for start in range(0, count, CENTERS):
        center_indices = tl.minimum(start + tl.arange(0, CENTERS), count - 1)
        rdist = tl.zeros((CENTERS,), tl.float64)
        for f in tl.static_range(D):
            midpoint = tl.load(lows + box + f * 32) * 0.5 + tl.load(highs + box + f * 32) * 0.5
            rdist = accumulate_rdist(
                CODE, params, f, rdist, tl.load(centers + center_indices * D + f) - midpoint
            )
        closest, pivots = (
            tl.minimum(rdist, closest),
            tl.where(rdist < closest, center_indices, pivots),
        )
    pivot = centers + tl.max(tl.where(closest == tl.min(closest), pivots, 0)) * D

    positions, rows = get_node_rows(points, n, D)
    best, nearest = tl.full((1024,), INF, tl.float64), tl.zeros((1024,), tl.int32)
    for start in range(0, count, CENTERS):
        center_indices = tl.minimum(start + tl.arange(0, CENTERS), count - 1)
        max_margin = tl.zeros((CENTERS,), tl.float64)
        for f in tl.static_range(D):
            pivot_value, candidate = tl.load(pivot + f), tl.load(centers + center_indices * D + f)
            low = _bound_candidate_margin(
                tl.load(lows + box + f * 32).to(tl.float64), pivot_value, candidate
            )
            high = _bound_candidate_margin(
                tl.load(highs + box + f * 32).to(tl.float64), pivot_value, candidate
            )
            margin = tl.maximum(low, high)
            max_margin += margin * tl.load(params + 1 + f) if is_weighted(CODE) else margin
        pending = tl.where(
            max_margin < tl.full((), -1e-300, tl.float64), INVALID_INDEX, center_indices
        )
        j = tl.min(pending)
        while j != INVALID_INDEX:
            exact = compute_center_rdists(CODE, params, rows, centers + j * D, D)
            best, nearest = tl.minimum(exact, best), tl.where(exact < best, j, nearest)
            j = tl.min(tl.where(pending > j, pending, INVALID_INDEX))
    tl.store(labels + positions, nearest, positions < n)


def find_nearest_center(tree: BVH, centers: Array, metric_spec: MetricSpec, labels: Array) -> None:
    """Set `labels` (n,), in tree order, to each row's nearest of the float64 `centers`."""
    (k, d), n = centers.shape, len(labels)
    args = (
        tree.points,
        tree.low,
        tree.high,
        n,
        get_first_group(tree.span, LEAF_SIZE),
        as_contiguous(centers),
        k,
    )
    constants = {"CODE": metric_spec.code, "D": d, "CENTERS": CUDA.filter_centers}
    constants |= {"num_warps": CUDA.filter_warps, "num_stages": 1}
    launch_kernel(
        _nearest_center_kernel,
        count_blocks(n, LEAF_SIZE**2),
        get_metric_params(labels, metric_spec),
        *args,
        labels,
        **constants,
    )
