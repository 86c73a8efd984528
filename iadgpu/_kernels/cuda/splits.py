"""The best split of every (feature, node) of a tree level, by tiled prefix sums over sorted lists.

Tiles ignore node boundaries, so the work does not depend on the node sizes. There is one int64
prefix sum, or *channel*, per class and one for the weight. Each node has its own fixed-point
scale. The sums may wrap around, but their differences within a node are exact.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np
import triton.language as tl

from iadgpu._core.arrays import create_empty, create_full
from iadgpu._core.memory import get_row_slices
from iadgpu._kernels import splits, structures
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.helpers.lists import load_entries
from iadgpu._kernels.cuda.launch import count_blocks, jit, launch_kernel
from iadgpu._kernels.splits import SortedLists, SplitConstraints, SplitSamples
from iadgpu._kernels.tuning import CUDA

MISSING_RANK = tl.constexpr(structures.INVALID_INDEX)
INFINITY = tl.constexpr(float("inf"))
# The stages of `_score_tiles`. The last two skip the tiles that cannot hold a best split.
MAX_GAIN, FIRST_POSITION, STORE_FIELDS = (tl.constexpr(stage) for stage in range(3))


@jit
def _compute_abs(x: Array) -> Array:
    return tl.abs(x)


@jit
def _compute_log2(x: Array) -> Array:
    return tl.log2(x)


def _compile_formula(function: Callable[..., Any]) -> Any:
    """Compile a function of `_kernels.splits` with Triton, whose globals must be constexpr."""
    names = "AGREEMENT", "ENTROPY", "TWOING", "TIE_TOLERANCE"
    scope = {name: tl.constexpr(getattr(splits, name)) for name in names}
    scope |= {"tl": tl, "abs": _compute_abs, "__name__": function.__module__}
    return jit(FunctionType(function.__code__, scope))


_compute_class_term = _compile_formula(splits.compute_class_term)
_compute_split_gain = _compile_formula(splits.compute_split_gain)
_compute_tie_margin = _compile_formula(splits.compute_tie_margin)


@jit
def search_segments(ends: Array, segment_count: Array, positions: Array) -> Array:
    """Return the segment of each of `positions`, given the increasing exclusive `ends`."""
    low, size = tl.zeros(positions.shape, tl.int32), segment_count.to(tl.int32)
    while size > 1:
        half = size >> 1
        low = tl.where(tl.load(ends + low + half - 1) <= positions, low + half, low)
        size -= half
    return low


@jit
def _encode_samples(
    sample_stats: Array,
    starts: Array,
    sample_count: Array,
    node_count: Array,
    position_nodes: Array,
    codes: Array,
    needs_stats: Array,
    TILE: tl.constexpr,
) -> None:
    """Find the node of each list position, and encode each unweighted sample in 2 bytes.

    Gathers of 2-byte codes hit the L2 cache, and those of 24-byte statistics do not. A code is
    4·class + amount + 1, or 3 for weight 0. `needs_stats` is set if some sample has no code.
    """
    indices, mask = load_entries(None, tl.program_id(0) * TILE, sample_count, TILE)
    tl.store(position_nodes + indices, search_segments(starts + 1, node_count, indices), mask)
    label, amount = tl.load(sample_stats + 3 * indices), tl.load(sample_stats + 3 * indices + 1)
    weight = tl.load(sample_stats + 3 * indices + 2)
    code = tl.where(weight == 0, 3, 4 * label + amount + 1)
    tl.store(codes + indices, code.to(tl.float32).to(tl.float16), mask)
    has_code = ((weight == 0) | (weight == 1)) & (tl.abs(amount) == weight) & (label < 512)
    if tl.min(has_code.to(tl.int32)) == 0:
        tl.store(needs_stats, 1)


@jit
def _get_scale(bound: Array) -> Array:
    """Return the power of two that brings `bound` into [2**59, 2**60), and its reciprocal."""
    exponent = (bound + 1e-200).to(tl.int64, bitcast=True) >> 52
    scale, unit = (2105 - exponent) << 52, (exponent - 59) << 52
    return scale.to(tl.float64, bitcast=True), unit.to(tl.float64, bitcast=True)


@jit
def _gather_samples(
    indices: Array,
    is_present: Array,
    sample_stats: Array,
    codes: Array,
    needs_stats: Array,
    amount_scale: Array,
    weight_scale: Array,
) -> Array:
    """Return the samples' classes and fixed-point amounts and weights; 0 unless `is_present`."""
    if tl.load(needs_stats) != 0:
        record = sample_stats + 3 * indices.to(tl.int64)
        label = tl.load(record, is_present, 0).to(tl.int32)
        amount, weight = tl.load(record + 1, is_present, 0), tl.load(record + 2, is_present, 0)
    else:
        code = tl.load(codes + indices, is_present, 3).to(tl.int32)
        label, weight = code >> 2, ((code & 3) != 3).to(tl.float64)
        amount = ((code & 3) - 1).to(tl.float64) * weight
    return label, (amount * amount_scale).to(tl.int64), (weight * weight_scale).to(tl.int64)


@jit
def _sum_tiles(
    samples: Array,
    ranks: Array,
    list_stride: Array,
    sample_stats: Array,
    codes: Array,
    needs_stats: Array,
    position_nodes: Array,
    starts: Array,
    node_totals: Array,
    bounds: Array,
    sample_count: Array,
    node_count: Array,
    class_count: Array,
    out: Array,
    field_stride: Array,
    node_sums: Array,
    tile_sums: Array,
    TILE: tl.constexpr,
) -> None:
    """Return, for each channel, sum every tile, and every tile up to the end of each node in it."""
    tile_count = tl.cdiv(sample_count, TILE).to(tl.int32)
    feature, tile = (tl.program_id(0) // tile_count).to(tl.int64), tl.program_id(0) % tile_count
    positions, mask = load_entries(None, tile * TILE, sample_count, TILE)
    nodes = tl.load(position_nodes + positions)
    amount_scale, _ = _get_scale(tl.load(bounds + nodes))
    weight_scale, _ = _get_scale(tl.load(node_totals + nodes * (class_count + 1) + class_count))
    is_present = mask & (tl.load(ranks + feature * list_stride + positions) != MISSING_RANK)
    indices = tl.load(samples + feature * list_stride + positions)
    label, amount, weight = _gather_samples(
        indices, is_present, sample_stats, codes, needs_stats, amount_scale, weight_scale
    )
    is_last = mask & (positions + 1 == tl.load(starts + nodes + 1))
    for c in range(class_count + 1):
        channel = feature * (class_count + 1) + c
        values = tl.where(c == class_count, weight, tl.where(label == c, amount, 0))
        tl.store(node_sums + channel * (node_count + 1) + nodes + 1, tl.cumsum(values, 0), is_last)
        tl.store(tile_sums + channel * tile_count + tile + 1, tl.sum(values))
    fields = out + feature * node_count + nodes  # Initialise the fields that atomics update.
    tl.store(fields, -INFINITY, is_last)
    tl.store(fields + field_stride, INFINITY, is_last)
    tl.store(fields + 4 * field_stride, 0, is_last)


@jit
def _sum_sides(
    values: Array,
    prefixes: Array,
    node_sums: Array,
    tile: Array,
    start_tiles: Array,
    end_tiles: Array,
    unit: Array,
) -> Array:
    """For one channel, the sums of each position's node up to that position and after it."""
    sums = tl.cumsum(values, 0) + tl.load(prefixes + tile)
    before = tl.load(prefixes + start_tiles) + tl.load(node_sums)
    after = tl.load(prefixes + end_tiles) + tl.load(node_sums + 1)
    return (sums - before).to(tl.float64) * unit, (after - sums).to(tl.float64) * unit


@jit
def _compute_tie_bound(CRITERION: tl.constexpr, best_gain: Array, weight: Array) -> Array:
    """Return the lowest gain that ties with `best_gain`."""
    return best_gain - _compute_tie_margin(CRITERION, best_gain, weight)


@jit
def _get_split_position(position: Array, start: Array) -> Array:
    """Return `position` as an integer, or the node's `start` if it has no valid split."""
    return tl.where(position == INFINITY, start.to(tl.float64), position).to(tl.int64)


@jit
def _score_tiles(
    samples: Array,
    ranks: Array,
    list_stride: Array,
    sample_stats: Array,
    codes: Array,
    needs_stats: Array,
    position_nodes: Array,
    starts: Array,
    node_totals: Array,
    bounds: Array,
    sample_count: Array,
    node_count: Array,
    class_count: Array,
    out: Array,
    field_stride: Array,
    node_sums: Array,
    prefixes: Array,
    tile_gains: Array,
    min_samples: Array,
    min_fraction: Array,
    min_weight_low: Array,
    min_weight_high: Array,
    stage: Array,
    CRITERION: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Compute the gain of a split after each position, and reduce it as `stage` specifies."""
    tile_count = tl.cdiv(sample_count, TILE).to(tl.int32)
    feature, tile = (tl.program_id(0) // tile_count).to(tl.int64), tl.program_id(0) % tile_count
    first_node = tl.load(position_nodes + tile * TILE)
    last_node = tl.load(position_nodes + tl.minimum(tile * TILE + TILE, sample_count) - 1)
    out += feature * node_count
    node_weights, width = node_totals + class_count, class_count + 1
    is_needed = (stage == MAX_GAIN) | (first_node != last_node)
    if stage == FIRST_POSITION:
        tile_gain = tl.load(tile_gains + tl.program_id(0))
        node_weight = tl.load(node_weights + first_node * width)
        tie_bound = _compute_tie_bound(CRITERION, tl.load(out + first_node), node_weight)
        is_needed |= (tile_gain > -INFINITY) & (tile_gain >= tie_bound)
    if stage == STORE_FIELDS:
        selected = tl.load(out + field_stride + first_node)
        is_needed |= _get_split_position(selected, tl.load(starts + first_node)) // TILE == tile
    if is_needed:
        positions, mask = load_entries(None, tile * TILE, sample_count, TILE)
        nodes = tl.load(position_nodes + positions)
        start, end = tl.load(starts + nodes).to(tl.int32), tl.load(starts + nodes + 1).to(tl.int32)
        start_tiles, end_tiles = tl.maximum(start - 1, 0) // TILE, (end - 1) // TILE
        amount_scale, amount_unit = _get_scale(tl.load(bounds + nodes))
        weight_scale, weight_unit = _get_scale(tl.load(node_weights + nodes * width))
        rank_pointers = ranks + feature * list_stride + positions
        rank = tl.load(rank_pointers)
        # Missing values sort last in a node, so one rank shows if `min_samples` non-missing ones
        # follow.
        is_valid = mask & (positions + 1 - start >= min_samples) & (positions + min_samples < end)
        is_valid &= tl.load(rank_pointers + min_samples, is_valid, MISSING_RANK) != MISSING_RANK
        is_valid &= tl.load(rank_pointers + 1, is_valid, 0) != rank
        label, amount, weight = _gather_samples(
            tl.load(samples + feature * list_stride + positions), mask & (rank != MISSING_RANK),
            sample_stats, codes, needs_stats, amount_scale, weight_scale,
        )  # fmt: skip
        channel = feature * width + class_count
        left, right = _sum_sides(
            weight, prefixes + channel * tile_count, node_sums + channel * (node_count + 1) + nodes,
            tile, start_tiles, end_tiles, weight_unit,
        )  # fmt: skip
        min_weight = tl.maximum(min_fraction * (left + right), min_weight_low)
        is_valid &= tl.minimum(left, right) >= tl.minimum(min_weight, min_weight_high)
        is_valid &= tl.minimum(left, right) > 0
        terms = tl.zeros((TILE,), tl.float64)
        difference = terms
        for step in range(class_count):  # In decreasing order, so `difference` is of class 0.
            channel -= 1
            a, b = _sum_sides(
                tl.where(label == class_count - 1 - step, amount, 0),
                prefixes + channel * tile_count, node_sums + channel * (node_count + 1) + nodes,
                tile, start_tiles, end_tiles, amount_unit,
            )  # fmt: skip
            terms += _compute_class_term(_compute_log2, CRITERION, a, b, left, right)
            difference = a - b
        gain = tl.where(is_valid, _compute_split_gain(CRITERION, terms, left, right), -INFINITY)

        fields = out + nodes
        if stage == MAX_GAIN:
            tl.store(tile_gains + tl.program_id(0), tl.max(gain))
            if first_node == last_node:  # Atomics on one address serialise, so reduce first.
                split_count = tl.sum(is_valid.to(tl.int32)).to(tl.float64)
                tl.atomic_max(out + first_node, tl.max(gain), sem="relaxed")
                tl.atomic_add(out + 4 * field_stride + first_node, split_count, sem="relaxed")
            else:
                tl.atomic_max(fields, gain, is_valid, "relaxed")
                tl.atomic_add(fields + 4 * field_stride, 1.0, is_valid, "relaxed")
        elif stage == FIRST_POSITION:
            weights = tl.load(node_weights + nodes * width)
            is_tied = is_valid & (gain >= _compute_tie_bound(CRITERION, tl.load(fields), weights))
            tl.atomic_min(fields + field_stride, positions.to(tl.float64), is_tied, "relaxed")
        else:
            # Other programs read the position meanwhile, and decode either value to the same one.
            is_split = mask & (
                positions == _get_split_position(tl.load(fields + field_stride), start)
            )
            tl.store(fields, gain, is_split)
            tl.store(fields + field_stride, positions.to(tl.float64), is_split)
            tl.store(fields + 2 * field_stride, left, is_split)
            tl.store(fields + 3 * field_stride, left + right, is_split)
            tl.store(fields + 5 * field_stride, difference, is_split)


def find_best_splits(
    lists: SortedLists, samples: SplitSamples, criterion: int, split_constraints: SplitConstraints
) -> Array:
    """Return the fields of `BestSplits`, stacked, on the device."""
    sample_stats, starts, node_totals, bounds = samples
    (feature_count, list_stride), (node_count, width) = (
        lists.sample_indices.shape,
        node_totals.shape,
    )
    sample_count = len(sample_stats)
    tile_count = count_blocks(len(sample_stats), CUDA.split_tile_cases)
    position_nodes, codes = (
        create_empty(sample_stats, sample_count, dtype) for dtype in (np.int32, np.float16)
    )
    needs_stats = create_full(sample_stats, 1, 0, np.int32)
    args: tuple = sample_stats, starts, sample_count, node_count, position_nodes, codes, needs_stats
    launch_kernel(_encode_samples, tile_count, *args, TILE=CUDA.split_tile_cases)

    out = create_empty(sample_stats, (6, feature_count, node_count), np.float64)
    level = sample_stats, codes, needs_stats, position_nodes, starts, node_totals, bounds
    constraints = split_constraints.min_samples, *map(float, split_constraints[1:])
    for block in get_row_slices(
        sample_stats, feature_count, 8 * width * (3 * tile_count + node_count)
    ):
        block_size = block.stop - block.start
        node_sums = create_full(sample_stats, (block_size, width, node_count + 1), 0, np.int64)
        tile_sums = create_full(sample_stats, block_size * width * tile_count + 1, 0, np.int64)
        args = (
            lists.sample_indices[block],
            lists.ranks[block],
            list_stride,
            *level,
            sample_count,
            node_count,
        )
        args += width - 1, out[0, block], feature_count * node_count, node_sums
        launch_kernel(
            _sum_tiles, block_size * tile_count, *args, tile_sums, TILE=CUDA.split_tile_cases
        )
        tile_gains = create_empty(sample_stats, block_size * tile_count, np.float64)
        args += tile_sums.cumsum(), tile_gains, *constraints
        for stage in range(3):
            launch_kernel(
                _score_tiles,
                len(tile_gains),
                *args,
                stage,
                CRITERION=criterion,
                TILE=CUDA.split_tile_cases,
            )
    return out
