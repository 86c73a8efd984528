"""The rows within a radius of each query, as CSR lists ordered by rdist and then by index."""

import functools
from typing import Any, NamedTuple

import numpy as np

from iadgpu._core.arrays import (
    Array,
    create_full,
    create_range,
    get_namespace,
    put_rows,
    take_rows,
    to_host,
)
from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._core.memory import check_available_memory, get_row_slices
from iadgpu._core.threads import run_parallel
from iadgpu._kernels import get_processor
from iadgpu._kernels.cpu.helpers.traversal import (
    advance_traversal,
    compute_box_rdists,
    compute_leaf_rdists,
    get_packet_grain,
    start_traversal,
)
from iadgpu._kernels.cpu.lanes import (
    count_bits,
    find_lowest_bit,
    lane_sum,
    load,
    load_item,
    mask_to_bits,
    splat,
    store,
    where,
)
from iadgpu._kernels.cpu.metrics import get_metric_params
from iadgpu._kernels.cpu.tree import get_box_offset, get_prefix_mask
from iadgpu._kernels.structures import BVH, LEAF_SIZE, get_first_group
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.search.neighbors import find_k_nearest, get_tile_kernels, sum_in_radius
from iadgpu._ops.search.shortlist import iter_search_blocks

_MAX_RANK_SORT_LENGTH = 1024  # Counting ranks is quadratic; longer lists take a comparison sort.


class NeighborLists(NamedTuple):
    """Query i has the entries from `offsets[i]` to `offsets[i + 1]`."""

    offsets: Array  # (n + 1,) int64
    indices: Array  # (pairs,) int64
    rdists: Array  # (pairs,) float64, exact


def list_in_radius(queries: SearchIndex, data: SearchIndex, limit: float) -> NeighborLists:
    """Return the rows of `data` with an rdist of at most `limit` to each query.

    Raises MemoryError before the lists are allocated if they cannot fit.
    """
    if not data.get_kernels("radius"):
        return _list_by_blocks(queries, data, limit)
    counts = sum_in_radius(queries, data, limit)
    offsets = get_namespace(counts).cumulative_sum(counts, include_initial=True)
    is_traversed = get_processor(counts) == "cpu" and not get_tile_kernels(data)
    _check_pair_memory(counts, int(to_host(offsets[-1])), 32 if is_traversed else 56)
    if is_traversed:
        return _list_by_traversal(queries, data, limit, offsets)
    return _list_by_nearest(queries, data, counts, offsets)


def _check_pair_memory(like: Array, pair_count: int, bytes_per_pair: int) -> None:
    check_available_memory(
        like,
        pair_count * bytes_per_pair,
        f"Listing at least {pair_count:,} pairs of neighbours",
        "Lower the radius, pass fewer queries at a time, or use radius_counts.",
    )


def _list_by_blocks(queries: SearchIndex, data: SearchIndex, limit: float) -> NeighborLists:
    """The portable implementation. It checks the memory as the lists grow, to need one pass."""
    xp, parts, pair_count = get_namespace(data.rows), [], 0
    for _, block in iter_search_blocks(queries, data, limit=limit, is_listed=True):
        is_inside = block <= limit
        positions = xp.nonzero(xp.reshape(is_inside, (-1,)))[0]
        _check_pair_memory(block, pair_count := pair_count + positions.shape[0], 40)
        rdists = take_rows(xp.reshape(block, (-1,)), positions)
        order = xp.argsort(rdists, stable=True)
        order = take_rows(order, xp.argsort(take_rows(positions, order) // len(data), stable=True))
        counts = xp.astype(xp.count_nonzero(is_inside, axis=1), xp.int64)
        parts.append((counts, take_rows(positions, order) % len(data), take_rows(rdists, order)))
    counts, indices, rdists = map(xp.concat, zip(*parts, strict=True))
    return NeighborLists(xp.cumulative_sum(counts, include_initial=True), indices, rdists)


def _list_by_nearest(
    queries: SearchIndex, data: SearchIndex, counts: Array, offsets: Array
) -> NeighborLists:
    """A ball of c rows holds the c nearest. Queries are grouped by c, rounded up to k = 2**j."""
    xp, host_counts = get_namespace(counts), to_host(counts)
    indices = create_full(counts, int(host_counts.sum()), 0, xp.int64)
    rdists = create_full(counts, indices.shape[0], 0, xp.float64)
    for exponent in np.unique(np.frexp(host_counts[host_counts > 0] - 1)[1]).tolist():
        members = xp.nonzero((counts > 2**exponent // 2) & (counts <= 2**exponent))[0]
        k = min(2**exponent, len(data))
        ranks = create_range(counts, k)
        for block in get_row_slices(counts, members.shape[0], 16 * k):
            rows = members[block]
            nearest, nearest_rdists = find_k_nearest(queries.take_subset(rows), data, k)
            is_inside = ranks < take_rows(counts, rows)[:, None]
            positions = (take_rows(offsets, rows)[:, None] + ranks)[is_inside]
            put_rows(indices, positions, nearest[is_inside])
            put_rows(rdists, positions, nearest_rdists[is_inside])
    return NeighborLists(offsets, indices, rdists)


def _list_by_traversal(
    queries: SearchIndex, data: SearchIndex, limit: float, offsets: np.ndarray
) -> NeighborLists:
    lists = NeighborLists(offsets, np.empty(offsets[-1], np.int64), np.empty(offsets[-1]))
    kernel, params = _build_list_kernel(data.metric_spec.code), get_metric_params(data.metric_spec)
    trees = queries.tree, get_first_group(queries.tree.span, LEAF_SIZE), data.tree

    def fill_packets(start: int, stop: int) -> None:
        size = _MAX_RANK_SORT_LENGTH + LEAF_SIZE
        buffers = np.empty(LEAF_SIZE, np.int64), np.empty(size, np.int64), np.empty(size)
        kernel(start, stop, params, *trees, limit, lists, *buffers)

    packet_count = len(queries.tree.points)
    run_parallel(fill_packets, packet_count, get_packet_grain(data.tree, packet_count))
    for query in np.flatnonzero(np.diff(offsets) > _MAX_RANK_SORT_LENGTH):
        indices, rdists = (x[offsets[query] : offsets[query + 1]] for x in lists[1:])
        order = np.lexsort([indices, rdists])
        indices[:], rdists[:] = indices[order], rdists[order]
    return lists


@jit_inline
def _sort_by_rank(
    lists: NeighborLists, begin: int, count: int, indices: Array, keys: Array
) -> None:
    """Sort one list by counting the smaller rdists of each entry, which needs no branches."""
    for i in range(count):
        indices[i], keys[i] = lists.indices[begin + i], lists.rdists[begin + i]
        lists.indices[begin + i] = -1
    store(keys, count, splat(np.inf, 8))
    for i in range(count):
        key, index, smaller = load_item(keys, i), load_item(indices, i), splat(0, 8)
        for j in range(0, count, 8):
            smaller = where(load(keys, j, 8) < key, smaller + 1, smaller)
        for position in range(begin + lane_sum(smaller), begin + count):
            other = load_item(lists.indices, position)
            if other < 0 or other > index:  # Equal rdists are ordered by index.
                lists.indices[position], lists.rdists[position] = index, key
                index = other
            if other < 0:
                break


@functools.cache
def _build_list_kernel(code: int) -> Any:
    @jit_compile
    def fill_lists(
        start: int,
        stop: int,
        params: Array,
        queries: BVH,
        first_group: int,
        tree: BVH,
        limit: float,
        lists: NeighborLists,
        ends: Array,
        indices: Array,
        keys: Array,
    ) -> None:
        zero, points, d = splat(0.0, LEAF_SIZE), queries.points, queries.points.shape[1]
        for packet in range(start, stop):
            first = packet * LEAF_SIZE
            query_count = min(LEAF_SIZE, len(queries.order) - first)
            for i in range(query_count):
                ends[i] = load_item(lists.offsets, load_item(queries.order, first + i))
            box = get_box_offset(first_group * LEAF_SIZE + packet, d)
            cursor = start_traversal(tree)
            while True:
                cursor = advance_traversal(
                    code, params, zero, tree, queries.low, queries.high, box, limit, cursor,
                    cursor[2] > LEAF_SIZE,
                )  # fmt: skip
                slot, leaf, span, _ = cursor
                if slot < 0:
                    break
                if span > LEAF_SIZE:
                    continue
                near = compute_box_rdists(
                    code, params, zero, points, points, packet, tree.low, tree.high,
                    get_box_offset(slot, d),
                )[0]  # fmt: skip
                lanes = mask_to_bits(near <= limit) & get_prefix_mask(query_count)
                stored = get_prefix_mask(len(tree.order) - leaf * LEAF_SIZE)
                while lanes:
                    lane, lanes = find_lowest_bit(lanes), lanes & (lanes - 1)
                    query = packet * d * LEAF_SIZE + lane
                    rdists = compute_leaf_rdists(
                        code, params, zero, tree.points, leaf, points, query
                    )
                    hits, end = mask_to_bits(rdists <= limit) & stored, ends[lane]
                    store(keys, 0, rdists)
                    ends[lane] += count_bits(hits)
                    while hits:
                        hit, hits = find_lowest_bit(hits), hits & (hits - 1)
                        lists.indices[end] = load_item(tree.order, leaf * LEAF_SIZE + hit)
                        lists.rdists[end], end = load_item(keys, hit), end + 1
            for j in range(query_count):
                begin = load_item(lists.offsets, load_item(queries.order, first + j))
                if load_item(ends, j) - begin <= _MAX_RANK_SORT_LENGTH:
                    _sort_by_rank(lists, begin, load_item(ends, j) - begin, indices, keys)

    return fill_lists
