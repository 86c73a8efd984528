"""Sorted lists of packed keys, one list in each lane, for the 32 queries of a packet.

A key is an approximate rdist, as a float64 whose low bits are replaced by the row's position in the
tree, so that one minimum or maximum moves both. The first k keys are those of the k nearest rows if
the next key exceeds them by more than the error.

Candidates first wait in a queue for each query. Eight queues are merged into their lists at once,
without a branch that depends on the keys.
"""

from typing import NamedTuple

import numpy as np

from iadgpu._core.jit import jit_inline
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cpu.lanes import (
    bitcast,
    cast,
    find_lowest_bit,
    lane_max,
    lane_min,
    load,
    load_item,
    maximum,
    minimum,
    splat,
    store,
)
from iadgpu._kernels.structures import LEAF_SIZE

# Keys are clamped to the normal range of float32. An infinite key would become NaN.
_MIN_KEY, _MAX_KEY, _EMPTY_KEY = 1e-30, 1e37, 1e38
MERGE_THRESHOLD = 8  # Queue length at which a merge is due.


class Shortlists(NamedTuple):
    """One thread's lists and queues."""

    relative_error: float  # of an approximate rdist
    position_mask: int  # the low bits of a key
    keys: Array  # (k + 1, 32) float64, ascending in each column
    queues: Array  # (capacity, 32) float64; unused entries are empty keys
    queue_lengths: Array  # (32,) int64
    leaf_keys: Array  # (32,) float64


def create_shortlists(k: int, row_count: int, relative_error: float) -> Shortlists:
    """Allocate lists for the `k` nearest of `row_count` rows and one more, which reveals a tie."""
    capacity = MERGE_THRESHOLD + LEAF_SIZE
    return Shortlists(
        relative_error,
        (1 << max(row_count.bit_length(), 5)) - 1,
        np.empty((k + 1, LEAF_SIZE)),
        np.full((capacity, LEAF_SIZE), _EMPTY_KEY),
        np.zeros(LEAF_SIZE, np.int64),
        np.empty(LEAF_SIZE),
    )


_LANES = np.arange(LEAF_SIZE)


@jit_inline
def clamp_rdists(rdists: Array) -> Array:
    """Map approximate rdists to the range of keys."""
    return minimum(rdists + _MIN_KEY, _MAX_KEY)


@jit_inline
def inflate_rdists(lists: Shortlists, rdists: Array) -> Array:
    """Return the largest keys that exact `rdists` can have.

    Boxes are tested by this value, so that a search skips the duplicates of its (k + 1)-th row.
    """
    return minimum(rdists * (1 + lists.relative_error) + 2 * _MIN_KEY, 2 * _MAX_KEY)


@jit_inline
def _get_separating_bounds(lists: Shortlists, keys: Array) -> Array:
    """Return the values from which a key proves that its row is farther than those of `keys`."""
    upper = bitcast(bitcast(keys, np.int64) | lists.position_mask, np.float64)
    return upper * (1 + 4 * lists.relative_error) + 8 * _MIN_KEY


@jit_inline
def clear_shortlists(lists: Shortlists) -> None:
    """Remove all keys from the lists."""
    for slot in range(len(lists.keys)):
        store(lists.keys, slot * LEAF_SIZE, splat(_EMPTY_KEY, LEAF_SIZE))


@jit_inline
def enqueue_rows(lists: Shortlists, lane: int, rdists: Array, leaf: int, mask: int) -> None:
    """Queue the `mask` rows of a leaf, given their clamped `rdists`, for the query in `lane`."""
    positions = load(_LANES, 0, LEAF_SIZE) + leaf * LEAF_SIZE
    keys = bitcast(cast(rdists, np.float64), np.int64) & ~lists.position_mask | positions
    store(lists.leaf_keys, 0, bitcast(keys, np.float64))
    length = load_item(lists.queue_lengths, lane)
    while mask:
        key = load(lists.leaf_keys, find_lowest_bit(mask), 1)
        store(lists.queues, length * LEAF_SIZE + lane, key)
        mask, length = mask & (mask - 1), length + 1
    store(lists.queue_lengths, lane, splat(length, 1))


@jit_inline
def merge_queues(lists: Shortlists, min_length: int, bounds: Array) -> None:
    """Merge each eight queues of which one has `min_length` keys, and lower their `bounds` (32,).

    A row whose clamped rdist is at least the bound changes no result of `get_tie_bound`.
    """
    k, empty = len(lists.keys) - 1, splat(_EMPTY_KEY, 8)
    for lane in range(0, LEAF_SIZE, 8):
        length = lane_max(load(lists.queue_lengths, lane, 8))
        if length < min_length:
            continue
        for first in range(lane, length * LEAF_SIZE, 4 * LEAF_SIZE):
            a, b = load(lists.queues, first, 8), load(lists.queues, first + LEAF_SIZE, 8)
            c = load(lists.queues, first + 2 * LEAF_SIZE, 8)
            e = load(lists.queues, first + 3 * LEAF_SIZE, 8)
            for entry in range(4):
                store(lists.queues, first + entry * LEAF_SIZE, empty)
            for offset in range(lane, (k + 1) * LEAF_SIZE, LEAF_SIZE):
                keys = load(lists.keys, offset, 8)
                keys, a = minimum(keys, a), maximum(keys, a)
                keys, b = minimum(keys, b), maximum(keys, b)
                keys, c = minimum(keys, c), maximum(keys, c)
                keys, e = minimum(keys, e), maximum(keys, e)
                store(lists.keys, offset, keys)
        store(lists.queue_lengths, lane, splat(0, 8))
        bound = _get_separating_bounds(lists, load(lists.keys, (k - 1) * LEAF_SIZE + lane, 8))
        extra = bitcast(load(lists.keys, k * LEAF_SIZE + lane, 8), np.int64) & ~lists.position_mask
        bound = minimum(bound, bitcast(extra, np.float64))
        store(bounds, lane, minimum(bound, load(bounds, lane, 8)))


@jit_inline
def get_position(lists: Shortlists, slot: int, lane: int) -> int:
    """Return the tree position in a key."""
    key = load(lists.keys, slot * LEAF_SIZE + lane, 1)
    return lane_min(bitcast(key, np.int64)) & lists.position_mask


@jit_inline
def get_tie_bound(lists: Shortlists, lane: int) -> float:
    """Return -1 if the first k keys of `lane` are its k nearest rows for certain. Otherwise return
    an rdist that exceeds those of the k nearest rows, or infinity."""
    k = len(lists.keys) - 1
    bound = lane_min(_get_separating_bounds(lists, load(lists.keys, (k - 1) * LEAF_SIZE + lane, 1)))
    if bound >= _MAX_KEY:
        return np.inf
    extra = bitcast(load(lists.keys, k * LEAF_SIZE + lane, 1), np.int64) & ~lists.position_mask
    return bound if lane_min(bitcast(extra, np.float64)) < bound else -1.0
