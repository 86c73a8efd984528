"""One iteration of pipelined clump search, as three kernels that keep all state on the device.

The rows are in tree order, and are divided into regions of consecutive leaves. Each region moves
one sphere, from its best untaken row, by one step per iteration. An iteration forms a clump if
the sphere of the best region has converged. `cluster._clump.pipeline` has the proof and the driver.
"""

import numpy as np
import triton.language as tl

from iadgpu._core.arrays import create_empty, create_full, create_range, to_host
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.filter import compute_center_rdists, get_node_rows
from iadgpu._kernels.cuda.helpers.heap import INVALID_INDEX, any_lane
from iadgpu._kernels.cuda.helpers.lists import append_rows
from iadgpu._kernels.cuda.launch import bind_kernel, count_blocks, jit
from iadgpu._kernels.cuda.metrics import accumulate_rdist, get_metric_params
from iadgpu._kernels.cuda.radius import ADD, _reduce_leaf
from iadgpu._kernels.cuda.sums import _divide_exactly, _sum_columns, add_tile
from iadgpu._kernels.cuda.tree import get_box_offset
from iadgpu._kernels.structures import (
    BVH,
    LEAF_SIZE,
    FixedPoint,
    MetricSpec,
    RadiusBounds,
    get_first_group,
)
from iadgpu._kernels.tuning import CUDA

# A priority is −count·2⁴² + row index·2¹¹, or 0 for a taken row. The lowest one is the best.
# Its low 11 bits hold the row's lane in its leaf, or 2·region + is_converged.
COUNT_SHIFT, INDEX_SHIFT, LOW_BITS = tl.constexpr(42), tl.constexpr(11), tl.constexpr(2047)
MAX_REGIONS = 1024
REGIONS = tl.constexpr(4)  # Per program of `_advance_spheres`; 8 would spill registers.
# The columns of `counters`, which has a row per iteration.
BEST, MOVING_COUNT, MEMBER_COUNT, LEAF_COUNT = (tl.constexpr(column) for column in range(4))
IDLE, MOVING, CONVERGED = (tl.constexpr(status) for status in range(3))


@jit
def _compute_box_rdist(
    CODE: tl.constexpr,
    params: Array,
    lows: Array,
    highs: Array,
    centers: Array,
    SIZE: tl.constexpr,
    STRIDE: tl.constexpr,
    D: tl.constexpr,
) -> Array:
    """Return `SIZE` rdists between `centers` and boxes, whose features are `STRIDE` apart."""
    rdist = tl.zeros((SIZE,), tl.float64)
    for f in tl.static_range(D):
        x = tl.load(centers + f)
        difference = tl.maximum(tl.load(lows + f * STRIDE) - x, x - tl.load(highs + f * STRIDE))
        rdist = accumulate_rdist(CODE, params, f, rdist, tl.maximum(difference, 0))
    return rdist


@jit
def _advance_spheres(
    iteration: Array,
    counters: Array,
    params: Array,
    X: Array,
    scales: Array,
    radix: Array,
    outer_limit: Array,
    leaf_priorities: Array,
    leaf_count: Array,
    region_leaves: Array,
    seeds: Array,
    statuses: Array,
    centers: Array,
    path_lows: Array,
    path_highs: Array,
    sums: Array,
    moving: Array,
    clump_centers: Array,
    CODE: tl.constexpr,
    D: tl.constexpr,
    LIMBS: tl.constexpr,
) -> None:
    """Move each region's sphere to its mean, or restart it if its seed or path is stale."""
    regions, counters = tl.program_id(0) * REGIONS + tl.arange(0, REGIONS), counters + 4 * iteration
    seed, position = tl.zeros((REGIONS,), tl.int64), tl.zeros((REGIONS,), tl.int64)
    for start in range(0, region_leaves, 32):
        offsets = start + tl.arange(0, 32)[None, :]
        leaves = regions[:, None] * region_leaves + offsets
        values = tl.load(
            leaf_priorities + leaves, (offsets < region_leaves) & (leaves < leaf_count), 0
        )
        lowest = tl.min(values, 1)
        leaf = tl.max(tl.where(values == lowest[:, None], leaves, 0), 1)
        position = tl.where(lowest < seed, leaf * 32 + (lowest & 31), position)
        seed = tl.minimum(seed, lowest)

    is_stale = seed != tl.load(seeds + regions)
    if tl.load(counters - 4 + MEMBER_COUNT) > 0:
        lows, highs = path_lows + regions * D, path_highs + regions * D
        last_center = clump_centers + (iteration - 1) * D
        is_stale |= (
            _compute_box_rdist(CODE, params, lows, highs, last_center, REGIONS, 1, D) <= outer_limit
        )
    status = tl.load(statuses + regions)
    region_sums = sums + regions * (LIMBS * (D + 1))
    weight, weight_low = _sum_columns(region_sums + D, radix, LIMBS, D)
    # A sphere without rows never converges, which the driver detects.
    has_mean = (status == MOVING) & (weight != 0)
    is_converged = has_mean
    for f in tl.static_range(D):
        high, low = _sum_columns(region_sums + f, radix, LIMBS, D)
        mean = _divide_exactly(high, low, weight, weight_low) * (
            tl.load(scales + D) / tl.load(scales + f)
        )
        indices = regions * D + f
        center = tl.load(centers + indices)
        is_converged &= mean == center
        center = tl.where(has_mean & (mean != center), mean, center)
        center = tl.where(is_stale, tl.load(X + position * D + f).to(tl.float64), center)
        path_low = tl.where(is_stale, center, tl.minimum(tl.load(path_lows + indices), center))
        path_high = tl.where(is_stale, center, tl.maximum(tl.load(path_highs + indices), center))
        tl.debug_barrier()
        tl.store(centers + indices, center)
        tl.store(path_lows + indices, path_low)
        tl.store(path_highs + indices, path_high)
    for index in range(LIMBS * (D + 1)):
        tl.store(region_sums + index, 0)

    status = tl.where(is_stale, IDLE, tl.where(is_converged, CONVERGED, status))
    # A sphere whose count is far below the best would probably be stale before it is needed.
    best_count = -(tl.load(counters - 4 + BEST) >> COUNT_SHIFT)
    is_due = (seed < 0) & (-(seed >> COUNT_SHIFT) >= best_count - best_count // 8 - 8)
    status = tl.where(is_due & (status == IDLE), MOVING, status)
    tl.store(seeds + regions, seed)
    tl.store(statuses + regions, status)
    append_rows(moving, counters + MOVING_COUNT, regions, status == MOVING)
    tagged = (seed & ~LOW_BITS) + 2 * regions + (status == CONVERGED).to(tl.int64)
    tl.atomic_min(counters + BEST, tl.min(tagged), sem="relaxed")


@jit
def _scan_nodes(
    iteration: Array,
    counters: Array,
    params: Array,
    X: Array,
    scales: Array,
    radix: Array,
    outer_limit: Array,
    limit: Array,
    points: Array,
    lows: Array,
    highs: Array,
    row_count: Array,
    first_group: Array,
    priorities: Array,
    leaf_priorities: Array,
    labels: Array,
    members: Array,
    near_leaves: Array,
    centers: Array,
    sums: Array,
    moving: Array,
    clump_centers: Array,
    CODE: tl.constexpr,
    D: tl.constexpr,
    LIMBS: tl.constexpr,
) -> None:
    """For 1,024 rows: take those in the best sphere if it has converged, and sum the others."""
    counters += 4 * iteration
    box, best = get_box_offset(first_group + tl.program_id(0) - 1, D), tl.load(counters + BEST)
    positions, rows = get_node_rows(points, row_count, D)
    if (best & 1) != 0:
        center = centers + ((best & LOW_BITS) >> 1) * D
        if tl.program_id(0) == 0:
            for f in tl.static_range(D):
                tl.store(clump_centers + iteration * D + f, tl.load(center + f))
        rdist = _compute_box_rdist(CODE, params, lows + box, highs + box, center, 1, 32, D)
        if tl.min(rdist) <= outer_limit:
            is_member = tl.load(priorities + positions, positions < row_count, 0) < 0
            is_member &= compute_center_rdists(CODE, params, rows, center, D) <= limit
            flags = is_member.to(tl.int32)
            if tl.sum(flags) > 0:
                start = tl.atomic_add(counters + MEMBER_COUNT, tl.sum(flags), sem="relaxed")
                copies = members + get_box_offset(start + tl.cumsum(flags, 0) - 1, D)
                for f in tl.static_range(D):
                    tl.store(copies + f * 32, tl.load(rows + f * 32), is_member)
                tl.store(priorities + positions, 0, is_member)
                tl.store(labels + positions, iteration, is_member)
            leaves = tl.program_id(0) * 32 + tl.arange(0, 32)
            is_near = tl.load(leaf_priorities + leaves, leaves * 32 < row_count, 0) < 0
            boxes = get_box_offset(first_group * 32 + leaves, D)
            is_near &= (
                _compute_box_rdist(CODE, params, lows + boxes, highs + boxes, center, 32, 32, D)
                <= outer_limit
            )
            append_rows(near_leaves, counters + LEAF_COUNT, leaves, is_near)

    # A sphere that holds a row taken above is stale, so its sums are never used.
    moving_count = tl.load(counters + MOVING_COUNT).to(tl.int32)
    for offset in range(0, moving_count, 128):
        regions = tl.load(moving + tl.minimum(offset + tl.arange(0, 128), moving_count - 1))
        rdists = _compute_box_rdist(
            CODE, params, lows + box, highs + box, centers + regions * D, 128, 32, D
        )
        pending = tl.where(rdists <= limit, regions, INVALID_INDEX)
        region = tl.min(pending)
        while region != INVALID_INDEX:
            is_inside = tl.load(priorities + positions, positions < row_count, 0) < 0
            is_inside &= compute_center_rdists(CODE, params, rows, centers + region * D, D) <= limit
            if any_lane(is_inside):
                signs, indices = is_inside.to(tl.int32), positions.to(tl.int64)
                add_tile(X, None, scales, radix, indices, signs, sums, region, LIMBS, D, 1)
            region = tl.min(tl.where(pending > region, pending, INVALID_INDEX))


@jit
def _lower_counts(
    iteration: Array,
    counters: Array,
    params: Array,
    limit: Array,
    inner: Array,
    outer: Array,
    points: Array,
    priorities: Array,
    leaf_priorities: Array,
    members: Array,
    near_leaves: Array,
    IS_FLOAT32: tl.constexpr,
    CODE: tl.constexpr,
    D: tl.constexpr,
) -> None:
    """Subtract the members of the new clump from the counts of the leaves near it."""
    counters, lane = counters + 4 * iteration, tl.arange(0, 32)
    member_count = tl.load(counters + MEMBER_COUNT).to(tl.int32)
    near_count = tl.load(counters + LEAF_COUNT).to(tl.int32)
    for index in range(tl.program_id(0), near_count, tl.num_programs(0)):
        leaf = tl.load(near_leaves + index).to(tl.int64)
        priority = tl.load(priorities + leaf * 32 + lane)
        queries = points + get_box_offset(leaf * 32, D) + lane
        decrements = tl.zeros((32,), tl.int64)
        start = tl.where(any_lane(priority < 0), 0, member_count)
        while start < member_count:
            decrements = _reduce_leaf(
                ADD, CODE, params, members, start, member_count - 1, queries, limit,
                inner.to(tl.float32), outer.to(tl.float32), None, decrements, IS_FLOAT32, D,
            )  # fmt: skip
            start += 32
        priority = tl.where(priority < 0, priority + (decrements << COUNT_SHIFT), 0)
        tl.store(priorities + leaf * 32 + lane, priority)
        tl.store(leaf_priorities + leaf, tl.min(priority))


class ClumpPipeline:
    """The device state of a search of the rows `X`, which `tree` holds in the same order.

    Attributes
    ----------
    counters : (max_iterations + 1, 4) int64
        By iteration, from 1: the best priority, and the numbers of moving spheres, of rows taken
        and of leaves near those.
    labels : (n,) int64
        The iteration that took each row, or 0.
    clump_centers : (max_iterations + 1, d) float64
        By iteration; undefined where no row was taken.
    """

    def __init__(
        self,
        X: Array,
        fixed: FixedPoint,
        tree: BVH,
        metric_spec: MetricSpec,
        radius: RadiusBounds,
        keys: Array,
        row_indices: Array,
        max_iterations: int,
    ) -> None:
        (row_count, d), leaf_count = X.shape, len(tree.points)
        self.counters = create_full(X, (max_iterations + 1, 4), 0, np.int64)
        self.labels = create_full(X, row_count, 0, np.int64)
        self.clump_centers = create_empty(X, (max_iterations + 1, d), np.float64)
        priorities = create_full(X, (leaf_count, LEAF_SIZE), 0, np.int64)
        self._priorities = priorities.reshape(-1)[:row_count]
        self._priorities[...] = keys << COUNT_SHIFT.value | row_indices << INDEX_SHIFT.value
        priorities |= (priorities < 0) * create_range(X, LEAF_SIZE)
        leaf_priorities = priorities.min(axis=1)

        region_leaves = count_blocks(leaf_count, MAX_REGIONS)
        region_count = REGIONS.value * count_blocks(leaf_count, REGIONS.value * region_leaves)
        seeds, statuses = create_full(X, (2, region_count), 0, np.int64)
        centers, *path_box = create_full(X, (3, region_count, d), 0, np.float64)
        sums = create_full(X, (region_count, fixed.limbs, d + 1), 0, np.int64)
        moving, near_leaves = (
            create_empty(X, size, np.int32) for size in (region_count, leaf_count)
        )
        members = create_empty(X, tree.points.shape, tree.points.dtype)
        # Rows within the radius of a member are within twice the radius of the centre.
        outer_limit = 4 * radius.limit * (1 + 1e-9) + 1e-300
        params = get_metric_params(X, metric_spec)
        first_group = get_first_group(tree.span, LEAF_SIZE)
        common = self.counters, params, X, fixed.scales, 2.0**fixed.bits, outer_limit
        outputs = sums, moving, self.clump_centers
        lists = members, near_leaves
        constants = {"CODE": metric_spec.code, "D": d, "num_stages": 1}
        self._launches = (
            bind_kernel(
                _advance_spheres, region_count // REGIONS.value, *common, leaf_priorities,
                leaf_count, region_leaves, seeds, statuses, centers, *path_box, *outputs,
                LIMBS=fixed.limbs, **constants, num_warps=1,
            ),
            bind_kernel(
                _scan_nodes, count_blocks(leaf_count, LEAF_SIZE), *common, radius.limit,
                tree.points, tree.low, tree.high, row_count, first_group, priorities,
                leaf_priorities, self.labels, *lists, centers, *outputs, LIMBS=fixed.limbs,
                **constants, num_warps=CUDA.clump_warps,
            ),
            bind_kernel(
                _lower_counts, min(count_blocks(leaf_count, 4), 2 * CUDA.resident_programs),
                self.counters, params, *radius[:3], tree.points, priorities, leaf_priorities,
                *lists, IS_FLOAT32=radius.is_float32, **constants, num_warps=1,
            ),
        )  # fmt: skip

    def run_iteration(self, iteration: int) -> None:
        """Queue one iteration. They are numbered consecutively from 1."""
        for launch in self._launches:
            launch(iteration)

    def read_counters(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the best count before each of these iterations, and the rows that each took."""
        counters = to_host(self.counters[start:stop])
        best_counts = -(counters[:, BEST.value] >> COUNT_SHIFT.value)
        return best_counts, counters[:, MEMBER_COUNT.value]

    def get_keys(self) -> Array:
        """Return the negated current count of each untaken row."""
        return self._priorities >> COUNT_SHIFT.value
