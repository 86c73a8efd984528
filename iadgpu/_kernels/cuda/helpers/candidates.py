"""Candidate rows of a leaf, as one 32-bit mask per query.

Nearest-neighbour searches test a whole leaf cheaply, then visit only the rows that are set.
"""

import numpy as np
import triton.language as tl

from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.helpers.traversal import compute_leaf_rdists
from iadgpu._kernels.cuda.launch import jit
from iadgpu._kernels.cuda.metrics import accumulate_rdist, finalize_rdist, has_box_bound
from iadgpu._kernels.structures import BVH, MetricSpec


def can_shortlist(metric_spec: MetricSpec, *trees: BVH) -> bool:
    """Return whether `find_candidates` may work in float32 on the rows of `trees`."""
    is_plain = metric_spec.has_box_bound and metric_spec.w is None and metric_spec.power > 0
    return is_plain and all(tree.points.dtype == np.float32 for tree in trees)


@jit
def pack_bits(flags: Array) -> Array:
    """Return, for each column of `flags` (32, 32) the int32 whose bit i is its entry i."""
    return tl.sum(tl.where(flags, (1 << tl.arange(0, 32))[:, None], 0), 0)


@jit
def get_row_mask(leaf: Array, last: Array) -> Array:
    """Return the bits of the rows of `leaf` that are not padding."""
    return ~(-2 << tl.minimum(last - leaf * 32, 31).to(tl.int32))


@jit
def pop_lowest_bit(masks: Array) -> Array:
    """Return the index of each mask's lowest set bit (0 if it has none), and the other bits."""
    lowest = masks & -masks
    exponent = (lowest.to(tl.float32).to(tl.int32, bitcast=True) >> 23) & 255
    return tl.maximum(exponent - 127, 0), masks ^ lowest


@jit
def widen_bounds(bounds: Array, IS_FLOAT32: tl.constexpr, D: tl.constexpr) -> Array:
    """Return bounds on the values in the working precision of exact rdists up to `bounds`."""
    if IS_FLOAT32:
        # The factor covers float32 rounding, and the term underflow. Overflow gives infinity.
        return bounds.to(tl.float32) * (1 + (D + 24) * 2.0**-23) + 1e-30
    else:
        return bounds


@jit
def find_candidates(
    CODE: tl.constexpr, params: Array, leaf: Array, queries: Array, bounds: Array,
    IS_FLOAT32: tl.constexpr, D: tl.constexpr,
) -> Array:  # fmt: skip
    """Return masks that include every row of `leaf` whose exact rdist is within `bounds` (32,)."""
    limits = widen_bounds(bounds, IS_FLOAT32, D)
    rdists = compute_leaf_rdists(CODE, params, leaf + tl.arange(0, 32), queries, limits.dtype, D)
    return pack_bits(rdists <= limits[None, :])


@jit
def compute_pair_rdist(
    CODE: tl.constexpr, params: Array, rows: Array, queries: Array, D: tl.constexpr
) -> Array:
    """Return the exact rdist between two points of a tree in each lane."""
    N_REDUCED: tl.constexpr = D if has_box_bound(CODE) else D - 1
    rdist = tl.zeros((32,), tl.float64)
    for f in tl.range(0, N_REDUCED, loop_unroll_factor=min(N_REDUCED, 4)):
        x, y = tl.load(rows + f * 32).to(tl.float64), tl.load(queries + f * 32).to(tl.float64)
        rdist = accumulate_rdist(CODE, params, f, rdist, x - y)
    if N_REDUCED < D:
        a, b = tl.load(rows + N_REDUCED * 32), tl.load(queries + N_REDUCED * 32)
        rdist = finalize_rdist(CODE, rdist, a.to(tl.float64), b.to(tl.float64))
    return rdist
