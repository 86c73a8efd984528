"""Union-find over the rows of a BVH that are within a radius, indexed by position in the BVH."""

import triton.language as tl

from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.forest import find_root, union_sets
from iadgpu._kernels.cuda.helpers.heap import INVALID_INDEX, any_lane
from iadgpu._kernels.cuda.helpers.traversal import (
    advance_traversal,
    compute_box_rdists,
    compute_leaf_rdists,
    get_tree_args,
    start_traversal,
)
from iadgpu._kernels.cuda.launch import MAX_REGISTERS, jit, launch_kernel
from iadgpu._kernels.cuda.metrics import get_metric_params
from iadgpu._kernels.cuda.tree import get_box_offset
from iadgpu._kernels.structures import BVH, LEAF_SIZE, MetricSpec, RadiusBounds, get_first_group


@jit
def _union_leaf(
    CODE: tl.constexpr,
    params: Array,
    points: Array,
    leaf: Array,
    last: Array,
    queries: Array,
    mask: Array,
    limit: Array,
    work_inner: Array,
    work_outer: Array,
    parent: Array,
    query_roots: Array,
    IS_FLOAT32: tl.constexpr,
    D: tl.constexpr,
) -> Array:
    """Merge the sets `query_roots` with those of a leaf's near rows; return the new roots."""
    lane = tl.arange(0, 32)
    rows = points + get_box_offset(leaf * 32, D) + lane
    leaf_roots = find_root(parent, leaf * 32 + lane)
    hits = (
        (leaf * 32 + lane <= last)[:, None]
        & mask[None, :]
        & (leaf_roots[:, None] != query_roots[None, :])
    )
    recheck = any_lane(hits)
    if IS_FLOAT32:  # noqa: SIM102 (the outer test is made at compile time)
        if recheck:
            estimates = compute_leaf_rdists(CODE, params, rows, queries, tl.float32, D)
            hits &= estimates <= work_outer
            recheck = any_lane(hits & (estimates > work_inner))
    if recheck:
        hits &= compute_leaf_rdists(CODE, params, rows, queries, tl.float64, D) <= limit
    other = tl.min(tl.where(hits, leaf_roots[:, None], INVALID_INDEX), 0)
    while any_lane(other != INVALID_INDEX):
        union_sets(parent, query_roots, tl.where(other == INVALID_INDEX, query_roots, other))
        hits &= leaf_roots[:, None] != other[None, :]
        query_roots, leaf_roots = find_root(parent, query_roots), find_root(parent, leaf_roots)
        hits &= leaf_roots[:, None] != query_roots[None, :]
        other = tl.min(tl.where(hits, leaf_roots[:, None], INVALID_INDEX), 0)
    return query_roots


@jit
def _union_rows(
    params: Array,
    points: Array,
    lows: Array,
    highs: Array,
    n: Array,
    top_shift: Array,
    first_group: Array,
    limit: Array,
    inner: Array,
    outer: Array,
    parent: Array,
    min_roots: Array,
    max_roots: Array,
    CODE: tl.constexpr,
    IS_FLOAT32: tl.constexpr,
    D: tl.constexpr,
) -> None:
    WORK_DTYPE: tl.constexpr = tl.float32 if IS_FLOAT32 else tl.float64
    lane, packet, last = tl.arange(0, 32), tl.program_id(0), (n - 1).to(tl.int32)
    mask, query_roots = packet * 32 + lane <= last, find_root(parent, packet * 32 + lane)
    queries = points + get_box_offset(packet * 32, D) + lane
    box = get_box_offset(first_group * 32 + packet, D)
    work_inner, work_outer = inner.to(WORK_DTYPE), outer.to(WORK_DTYPE)
    if min_roots is None:
        for back in range(tl.minimum(packet + 1, 2)):
            query_roots = _union_leaf(
                CODE, params, points, packet - back, last, queries, mask, limit, work_inner,
                work_outer, parent, query_roots, IS_FLOAT32, D,
            )  # fmt: skip
    else:
        slot, node, shift, siblings, descend = start_traversal(top_shift)
        while (slot >= 0) | descend:
            slot, node, shift, siblings = advance_traversal(
                CODE, params, lows, highs, last, lows + box, highs + box, work_outer,
                slot, node, shift, siblings, descend, WORK_DTYPE, D,
            )  # fmt: skip
            # The local pass covered the previous leaf; later leaves find this one.
            slot = tl.where((node << (shift - 5)) >= packet - 1, -1, slot)
            descend = slot < -1
            if slot >= 0:
                low, high = lows + get_box_offset(slot, D), highs + get_box_offset(slot, D)
                near, _ = compute_box_rdists(
                    CODE, params, queries, queries, low, high, WORK_DTYPE, D
                )
                may_hit, member = mask & (near <= work_outer), tl.load(min_roots + slot)
                if (member == tl.load(max_roots + slot)) & any_lane(may_hit):
                    query_roots = find_root(parent, query_roots)
                    may_hit &= query_roots != find_root(parent, member + lane * 0)
                if any_lane(may_hit):
                    descend = shift > 5
                    if shift == 5:
                        query_roots = _union_leaf(
                            CODE, params, points, node, last, queries, may_hit, limit, work_inner,
                            work_outer, parent, query_roots, IS_FLOAT32, D,
                        )  # fmt: skip


def union_neighbors(
    tree: BVH,
    metric_spec: MetricSpec,
    radius_bounds: RadiusBounds,
    parent: Array,
    root_tree: BVH | None,
) -> None:
    """Merge the sets of rows within the radius in `parent`, which is padded to full leaves.

    Without `root_tree`, each leaf is compared with itself and the previous leaf. With a BVH of the
    resulting roots, it is compared with all earlier leaves, except nodes entirely in its own set.
    """
    ranges = (None, None) if root_tree is None else (root_tree.low, root_tree.high)
    args = (
        *get_tree_args(tree),
        get_first_group(tree.span, LEAF_SIZE),
        *radius_bounds[:3],
        parent,
        *ranges,
    )
    constants = {
        "CODE": metric_spec.code,
        "IS_FLOAT32": radius_bounds.is_float32,
        "D": tree.points.shape[1],
    }
    params = get_metric_params(parent, metric_spec)
    launch_kernel(
        _union_rows,
        len(tree.points),
        params,
        *args,
        **constants,
        num_warps=1,
        num_stages=1,
        maxnreg=MAX_REGISTERS,
    )
