"""Nearest centres in low dimensions, by pruning centres for bounding boxes of rows.

The filtering algorithm of Kanungo et al. (2002): a centre is pruned for a box if the pivot, the
centre nearest to the box's midpoint, is nearer at every corner.
"""

import functools
from typing import Any

import numpy as np

from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._core.threads import choose_grain, run_parallel
from iadgpu._kernels import arithmetic
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cpu.helpers.traversal import compute_leaf_rdists
from iadgpu._kernels.cpu.lanes import (
    cast,
    find_lowest_bit,
    lane_min,
    load,
    load_item,
    mask_to_bits,
    maximum,
    splat,
    splat_like,
    store,
    where,
)
from iadgpu._kernels.cpu.metrics import accumulate_rdist, get_metric_params, is_weighted
from iadgpu._kernels.cpu.tree import get_box_offset, get_prefix_mask
from iadgpu._kernels.structures import BVH, LEAF_SIZE, MetricSpec, get_first_group

_bound_candidate_margin = jit_inline(arithmetic.bound_candidate_margin)


@jit_inline
def _bound_feature_margin(
    code: int, params: Array, f: int, low: Array, high: Array, pivot: Array, candidate: Array
) -> Array:
    margin = maximum(
        _bound_candidate_margin(low, pivot, candidate),
        _bound_candidate_margin(high, pivot, candidate),
    )
    return margin * load_item(params, f + 1) if is_weighted(code) else margin


@jit_inline
def _filter_centers(
    code: int, params: Array, centers: Array, k: int, box: Array, candidates: Array
) -> int:
    """List the centres that may be nearest to a point of `box`, and return their count.

    Row f of `box` holds the minimum, maximum and midpoint of feature f.
    """
    zero, d = splat(0.0, LEAF_SIZE), centers.shape[1]
    best, pivot = np.inf, 0
    for block in range(len(centers)):
        rdists = compute_leaf_rdists(code, params, zero, centers, block, box, 2)
        if lane_min(rdists) < best:
            best = lane_min(rdists)
            pivot = block * d * LEAF_SIZE + find_lowest_bit(mask_to_bits(rdists == best))
    count = 0
    for block in range(len(centers)):
        max_margin = zero
        for f in range(d):
            center_values = load(centers, (block * d + f) * LEAF_SIZE, LEAF_SIZE)
            pivot_value = load_item(centers, pivot + f * LEAF_SIZE)
            low, high = splat_like(zero, box[f, 0]), splat_like(zero, box[f, 1])
            max_margin = max_margin + _bound_feature_margin(
                code, params, f, low, high, splat_like(zero, pivot_value), center_values
            )
        surviving_bits = ~mask_to_bits(max_margin < -1e-300) & get_prefix_mask(
            k - block * LEAF_SIZE
        )
        while surviving_bits:
            candidates[count] = block * LEAF_SIZE + find_lowest_bit(surviving_bits)
            surviving_bits, count = surviving_bits & (surviving_bits - 1), count + 1
    return count


@functools.cache
def _build_kernel(code: int) -> Any:
    @jit_compile
    def assign_range(
        start: int,
        stop: int,
        params: Array,
        tree: BVH,
        first_group: int,
        centers: Array,
        labels: Array,
        float_scratch: Array,
        int_scratch: Array,
    ) -> None:
        zero, d, n = splat(0.0, LEAF_SIZE), centers.shape[1], len(labels)
        box = float_scratch[0]
        pivots = float_scratch[1]
        candidates = int_scratch[0]
        leaf_masks = int_scratch[1]
        for node in range(start, stop):
            group = first_group + node
            n_leaves = min(LEAF_SIZE, len(tree.points) - node * LEAF_SIZE)
            for f in range(d):
                offset = get_box_offset(group - 1, d) + f * LEAF_SIZE
                low, high = load_item(tree.low, offset), load_item(tree.high, offset)
                box[f, 0], box[f, 1], box[f, 2] = low, high, low * 0.5 + high * 0.5
            count = _filter_centers(code, params, centers, len(candidates), box, candidates)
            # Filter again for the 32 leaves at once, each with its own pivot.
            best = splat_like(zero, np.inf)
            for i in range(count):
                offset, rdists = get_box_offset(candidates[i], d), zero
                for f in range(d):
                    lows = cast(load(tree.low, (group * d + f) * LEAF_SIZE, LEAF_SIZE), zero)
                    midpoints = (
                        lows + cast(load(tree.high, (group * d + f) * LEAF_SIZE, LEAF_SIZE), zero)
                    ) * 0.5
                    rdists = accumulate_rdist(
                        code,
                        params,
                        f,
                        rdists,
                        midpoints - load_item(centers, offset + f * LEAF_SIZE),
                    )
                is_closer = rdists <= best
                best = where(is_closer, rdists, best)
                for f in range(d):
                    pivot_values = load(pivots, f * LEAF_SIZE, LEAF_SIZE)
                    store(
                        pivots,
                        f * LEAF_SIZE,
                        where(is_closer, load_item(centers, offset + f * LEAF_SIZE), pivot_values),
                    )
            for i in range(count):
                offset, max_margin = get_box_offset(candidates[i], d), zero
                for f in range(d):
                    lows = cast(load(tree.low, (group * d + f) * LEAF_SIZE, LEAF_SIZE), zero)
                    highs = cast(load(tree.high, (group * d + f) * LEAF_SIZE, LEAF_SIZE), zero)
                    candidate = splat_like(zero, load_item(centers, offset + f * LEAF_SIZE))
                    pivot_values = load(pivots, f * LEAF_SIZE, LEAF_SIZE)
                    max_margin = max_margin + _bound_feature_margin(
                        code, params, f, lows, highs, pivot_values, candidate
                    )
                leaf_masks[i] = ~mask_to_bits(max_margin < -1e-300)
            for lane in range(n_leaves):
                leaf, n_candidates = node * LEAF_SIZE + lane, 0
                for i in range(count):
                    int_scratch[2, n_candidates] = candidates[i]
                    n_candidates += (leaf_masks[i] >> lane) & 1
                nearest, best = splat(int_scratch[2, 0], LEAF_SIZE), splat_like(zero, np.inf)
                for i in range(n_candidates if n_candidates > 1 else 0):
                    offset = get_box_offset(int_scratch[2, i], d)
                    rdists = compute_leaf_rdists(
                        code, params, zero, tree.points, leaf, centers, offset
                    )
                    nearest = where(rdists < best, int_scratch[2, i], nearest)
                    best = where(rdists < best, rdists, best)
                if leaf * LEAF_SIZE + LEAF_SIZE <= n:
                    store(labels, leaf * LEAF_SIZE, nearest)
                else:
                    store(box, 0, nearest)
                    for j in range(n - leaf * LEAF_SIZE):
                        labels[leaf * LEAF_SIZE + j] = box[0, j]

    return assign_range


def find_nearest_center(tree: BVH, centers: Array, metric_spec: MetricSpec, labels: Array) -> None:
    """Set `labels` (n,), in tree order, to each row's nearest of the float64 `centers`."""
    k, d = centers.shape
    padded = centers.take(np.arange(k + -k % LEAF_SIZE), axis=0, mode="clip")
    blocks = np.ascontiguousarray(padded.reshape(-1, LEAF_SIZE, d).transpose(0, 2, 1))
    args = (
        get_metric_params(metric_spec),
        tree,
        get_first_group(tree.span, LEAF_SIZE),
        blocks,
        labels,
    )
    kernel = _build_kernel(metric_spec.code)

    def process_range(start: int, stop: int) -> None:
        kernel(start, stop, *args, np.zeros((2, d, LEAF_SIZE)), np.empty((3, k), np.int64))

    grain = choose_grain(-(-len(tree.points) // LEAF_SIZE), 2**13 // (k + 256))
    run_parallel(process_range, -(-len(tree.points) // LEAF_SIZE), grain)
