"""Routing rows through the tests of a tree, and partitioning sorted lists by binary splits."""

from typing import Any

import numpy as np
import triton.language as tl

from iadgpu._core.arrays import asarray_like, create_empty, create_full, get_namespace
from iadgpu._core.memory import get_row_slices
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.helpers.lists import load_entries
from iadgpu._kernels.cuda.launch import count_blocks, jit, launch_kernel
from iadgpu._kernels.cuda.splits import search_segments
from iadgpu._kernels.splits import SortedLists
from iadgpu._kernels.tuning import CUDA

DROPPED = tl.constexpr(-1)  # The code of a sample without a child. Side 1 has the codes below it.


@jit
def _select_branches(
    row_pointers: Array,
    nodes: Array,
    is_active: Array,
    features: Array,
    thresholds: Array,
    is_flipped: Array,
    fallback: Array,
    keys: Array,
    sides: Array,
    key_count: Array,
    test_count: Array,
    CODE_BITS: tl.constexpr,
) -> Array:
    """The GPU version of `tree._routing.get_branch`. `keys` is None without category subsets."""
    branch, tests = tl.load(fallback + nodes), nodes.to(tl.int64) * test_count
    for test in range(test_count):
        feature = tl.load(features + tests + test, is_active, -1)
        is_active &= feature >= 0
        x = tl.load(row_pointers + feature, is_active, 0).to(tl.float64)
        threshold = tl.load(thresholds + tests + test, is_active, 0)
        is_number, applies = threshold == threshold, is_active & (x == x)
        code = tl.where(x >= 0, tl.minimum(x, 2e9), -1).to(tl.int32)
        if keys is not None:
            key = ((tests + test) << CODE_BITS) + code
            index = search_segments(keys, key_count, key - 1)
            applies &= is_number | ((code >= 0) & (tl.load(keys + index) == key))
            code = tl.load(sides + index)
        side = (x > threshold) != (tl.load(is_flipped + tests + test, is_active, 0) != 0)
        branch = tl.where(applies, tl.where(is_number, side.to(tl.int32), code), branch)
        is_active &= ~applies
    return branch


@jit
def _route_rows(
    X: Array,
    feature_count: Array,
    rows: Array,
    nodes: Array,
    row_count: Array,
    out: Array,
    first_child: Array,
    features: Array,
    thresholds: Array,
    is_flipped: Array,
    fallback: Array,
    keys: Array,
    sides: Array,
    key_count: Array,
    test_count: Array,
    CODE_BITS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    indices, mask = load_entries(None, tl.program_id(0) * TILE, row_count, TILE)
    if first_child is None:
        result = _select_branches(
            X + tl.load(rows + indices) * feature_count, tl.load(nodes + indices), mask,
            features, thresholds, is_flipped, fallback, keys, sides, key_count, test_count,
            CODE_BITS,
        )  # fmt: skip
    else:
        result = tl.zeros((TILE,), tl.int64)
        is_active = mask & (tl.load(features + result) >= 0)
        while tl.max(is_active.to(tl.int32)) > 0:
            branch = _select_branches(
                X + indices * feature_count, result, is_active, features, thresholds, is_flipped,
                fallback, keys, sides, key_count, test_count, CODE_BITS,
            )  # fmt: skip
            is_active &= branch >= 0
            result = tl.where(is_active, tl.load(first_child + result) + branch, result)
            is_active &= tl.load(features + result * test_count) >= 0
    tl.store(out + indices, result, mask)


def route_rows(
    X: Array,
    rows: Array | None,
    nodes: Array | None,
    tests: Any,
    first_child: np.ndarray | None,
    code_bits: int,
    out: Array,
) -> None:
    """Fill `out` with the branch of each of `rows` at its node, under the host `tests`.

    With `first_child`, fill it with the final node of every row of `X` instead.
    """
    arrays = [
        asarray_like(X, np.ascontiguousarray(x)) if x is not None and len(x) else None
        for x in (first_child, *tests)
    ]
    args = X, X.shape[1], rows, nodes, len(out), out, *arrays, len(tests.keys)
    constants = {"CODE_BITS": code_bits, "TILE": 256}
    launch_kernel(
        _route_rows, count_blocks(len(out), 256), *args, tests.feature.shape[1], **constants
    )


@jit
def _plan_partition(
    child_starts: Array,
    nodes: Array,
    starts: Array,
    side_ends: Array,
    sample_count: Array,
    child_count: Array,
    node_count: Array,
    codes: Array,
    destinations: Array,
    TILE: tl.constexpr,
) -> None:
    """Encode each sample's child and side, and list the new positions of side 0, then of side 1."""
    indices, mask = load_entries(None, tl.program_id(0) * TILE, sample_count, TILE)
    child = tl.load(child_starts + indices)
    has_child = tl.load(child_starts + indices + 1) > child
    code = tl.where((tl.load(nodes + child, has_child, 0) & 1) == 0, child, DROPPED - 1 - child)
    tl.store(codes + indices, tl.where(has_child, code, DROPPED), mask)
    segments = search_segments(side_ends, node_count, tl.minimum(indices, child_count - 1))
    even_count = (node_count + 1) // 2
    node = tl.where(segments < even_count, 2 * segments, 2 * (segments - even_count) + 1)
    positions = tl.load(starts + node + 1) - tl.load(side_ends + segments) + indices
    tl.store(destinations + indices, positions, mask & (indices < child_count))


@jit
def _count_sides(
    samples: Array,
    ranks: Array,
    list_stride: Array,
    sample_count: Array,
    scratch: Array,
    codes: Array,
    tile_counts: Array,
    TILE: tl.constexpr,
) -> None:
    """Copy each tile's codes and ranks to `scratch`, and count its samples on each side."""
    tile_count = tl.cdiv(sample_count, TILE).to(tl.int32)
    feature, tile = (tl.program_id(0) // tile_count).to(tl.int64), tl.program_id(0) % tile_count
    positions, mask = load_entries(None, tile * TILE, sample_count, TILE)
    code = tl.load(codes + tl.load(samples + feature * list_stride + positions), mask, DROPPED)
    copies = scratch + 2 * feature * sample_count + positions
    tl.store(copies, code, mask)
    tl.store(copies + sample_count, tl.load(ranks + feature * list_stride + positions), mask)
    counts = tile_counts + 2 * feature * tile_count + tile + 1
    tl.store(counts, tl.sum((code > DROPPED).to(tl.int32)))
    tl.store(counts + tile_count, tl.sum((code < DROPPED).to(tl.int32)))


@jit
def _scatter_sides(
    samples: Array,
    ranks: Array,
    list_stride: Array,
    sample_count: Array,
    scratch: Array,
    destinations: Array,
    child_count: Array,
    prefixes: Array,
    TILE: tl.constexpr,
) -> None:
    tile_count = tl.cdiv(sample_count, TILE).to(tl.int32)
    feature, tile = (tl.program_id(0) // tile_count).to(tl.int64), tl.program_id(0) % tile_count
    positions, mask = load_entries(None, tile * TILE, sample_count, TILE)
    copies = scratch + 2 * feature * sample_count + positions
    code = tl.load(copies, mask, DROPPED)
    is_even, is_odd = code > DROPPED, code < DROPPED
    prefixes += 2 * feature * tile_count + tile
    even_index = tl.load(prefixes) + tl.cumsum(is_even.to(tl.int32), 0)
    odd_index = tl.load(prefixes + tile_count) + tl.cumsum(is_odd.to(tl.int32), 0)
    index = tl.where(is_even, even_index, odd_index) - 1 - feature * child_count
    has_child = is_even | is_odd
    target = feature * list_stride + tl.load(destinations + index, has_child, 0)
    tl.store(samples + target, tl.where(is_even, code, DROPPED - 1 - code), has_child)
    tl.store(ranks + target, tl.load(copies + sample_count), has_child)


def partition_lists(lists: SortedLists, child_starts: Array, nodes: Array, starts: Array) -> None:
    """Run `_ops.splits.partition_lists` in place, for binary splits that copy no sample.

    Siblings have consecutive indices, so the parity of a node's index is its *side*, and the
    samples of one side are already in their new order.
    """
    xp, (feature_count, list_stride) = get_namespace(nodes), lists.sample_indices.shape
    sample_count, child_count = len(child_starts) - 1, len(nodes)
    tile_count = count_blocks(sample_count, CUDA.partition_tile_cases)
    sizes = starts[1:] - starts[:-1]
    side_ends = xp.concat([sizes[::2], sizes[1::2]]).cumsum()
    codes = create_empty(nodes, sample_count, np.int32)
    destinations = create_empty(nodes, child_count, np.int32)
    args: tuple = child_starts, nodes, starts, side_ends, sample_count, child_count, len(sizes)
    launch_kernel(
        _plan_partition, tile_count, *args, codes, destinations, TILE=CUDA.partition_tile_cases
    )
    for block in get_row_slices(nodes, feature_count, 8 * sample_count):
        block_size = block.stop - block.start
        scratch = create_empty(nodes, (block_size, 2, sample_count), np.int32)
        tile_counts = create_full(nodes, 2 * block_size * tile_count + 1, 0, np.int64)
        args = lists.sample_indices[block], lists.ranks[block], list_stride, sample_count, scratch
        launch_kernel(
            _count_sides,
            block_size * tile_count,
            *args,
            codes,
            tile_counts,
            TILE=CUDA.partition_tile_cases,
        )
        args += destinations, child_count, tile_counts.cumsum()
        launch_kernel(
            _scatter_sides, block_size * tile_count, *args, TILE=CUDA.partition_tile_cases
        )
