"""A priority queue of the closest cluster pairs, for merging in order (Müllner 2011).

Each cluster has an entry for its nearest among those created no later than itself, so every pair is
covered by its newer member. An entry whose partner has since merged is a lower bound, and is
recomputed only if it reaches the top. A merged cluster takes the slot that was on top.
"""

from typing import NamedTuple

import numpy as np

from iadgpu._core.arrays import Array
from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._ops.search.nearest_group import NearestPartners
from iadgpu.cluster._hierarchy.merges import MergeHistory, compute_pair_keys

_compute_pair_key = jit_inline(compute_pair_keys)
_ENTRY = np.dtype(
    [("cost", "f8"), ("pair", "i8"), ("slot", "i4"), ("partner", "i4"), ("search_step", "f8")]
)


class PairQueue(NamedTuple):
    """Active clusters, each in a slot, and the merge log. A cluster's ID is its lowest row."""

    heap: np.ndarray  # `_ENTRY` records, ordered by cost and then by the pair's IDs
    # float64: 0, or the 1-based merge that created the cluster; inf for an unused slot
    creation_steps: Array
    cluster_ids: Array  # int64: each cluster's lowest row
    weights: Array
    counters: Array  # (2,) int64: the entries in the heap, and the merges so far
    log: Array  # (merges, 3) int32: the slots of the lower ID, the higher ID and the result
    merge_values: Array  # (merges, 3) float64: the cost and the two weights
    pairs: Array  # (merges, 2) int32: the two IDs

    def record_merges(self, start_step: int, merges: MergeHistory) -> int:
        """Add the merges from step `start_step` on to `merges`, and return the next step."""
        new = slice(start_step, int(self.counters[1]))
        merges.add_merges(self.pairs[new, 0], self.pairs[new, 1], self.merge_values[new, 0])
        return new.stop

    def get_active_slots(self) -> tuple[Array, Array, Array]:
        """Return the slots, IDs and weights of the remaining clusters, sorted by ID."""
        slots = np.flatnonzero(np.isfinite(self.creation_steps))
        slots = slots[np.argsort(self.cluster_ids[slots])]
        return slots, self.cluster_ids[slots], self.weights[slots]


def create_pair_queue(
    order: Array, cluster_ids: Array, weights: Array, nearest: NearestPartners, max_merges: int
) -> PairQueue:
    """Return a queue for `max_merges` merges, in which slot s holds cluster `order[s]`."""
    slots = np.empty(n := len(order), np.int32)
    slots[order] = np.arange(n)
    # The padding allows full vector loads.
    creation_steps, padded_weights = np.r_[np.zeros(n), np.full(32, np.inf)], np.ones(n + 32)
    logs = (
        np.empty((max_merges, 3), np.int32),
        np.empty((max_merges, 3)),
        np.empty((max_merges, 2), np.int32),
    )
    queue = PairQueue(
        np.zeros(n, _ENTRY),
        creation_steps,
        np.empty(n, np.int64),
        padded_weights,
        np.array([n, 0]),
        *logs,
    )
    _fill_heap(queue, order, slots, cluster_ids, weights, nearest)
    return queue


@jit_inline
def _sift_down(
    queue: PairQueue,
    position: int,
    cost: float,
    pair: int,
    slot: int,
    partner: int,
    search_step: float,
) -> None:
    heap, size = queue.heap, queue.counters[0]
    while 2 * position + 1 < size:
        child = 2 * position + 1
        left_child, right = heap[child], heap[min(child + 1, size - 1)]
        child += (right.cost < left_child.cost) | (
            (right.cost == left_child.cost) & (right.pair < left_child.pair)
        )
        if cost < heap[child].cost or (cost == heap[child].cost and pair <= heap[child].pair):
            break
        heap[position] = heap[child]
        position = child
    entry = heap[position]
    entry.cost, entry.pair, entry.slot, entry.partner, entry.search_step = (
        cost,
        pair,
        slot,
        partner,
        search_step,
    )


@jit_compile
def _fill_heap(
    queue: PairQueue,
    order: Array,
    slots: Array,
    cluster_ids: Array,
    weights: Array,
    nearest: NearestPartners,
) -> None:
    for slot in range(len(order) - 1, -1, -1):
        cluster, other = order[slot], nearest.partners[order[slot]]
        queue.cluster_ids[slot], queue.weights[slot] = cluster_ids[cluster], weights[cluster]
        pair = _compute_pair_key(cluster_ids[cluster], cluster_ids[other])
        _sift_down(queue, slot, nearest.costs[cluster], pair, slot, slots[other], 0.0)


@jit_inline
def peek_top(queue: PairQueue) -> tuple[int, int]:
    """Return the top slot and its partner, which is -1 if the entry is stale."""
    while queue.creation_steps[queue.heap[0].slot] == np.inf:
        queue.counters[0] -= 1
        last = queue.heap[queue.counters[0]]
        _sift_down(queue, 0, last.cost, last.pair, last.slot, last.partner, last.search_step)
    entry = queue.heap[0]
    return entry.slot, entry.partner if queue.creation_steps[
        entry.partner
    ] <= entry.search_step else -1


@jit_inline
def merge_top_pair(queue: PairQueue, slot: int, partner: int) -> int:
    """Log the merge of the top pair and return its step. `replace_top` must follow."""
    step = queue.counters[1]
    i, j = (
        (slot, partner) if queue.cluster_ids[slot] < queue.cluster_ids[partner] else (partner, slot)
    )
    a, b = queue.weights[i], queue.weights[j]
    queue.log[step, 0], queue.log[step, 1], queue.log[step, 2] = i, j, slot
    queue.merge_values[step, 0], queue.merge_values[step, 1], queue.merge_values[step, 2] = (
        queue.heap[0].cost,
        a,
        b,
    )
    queue.pairs[step, 0], queue.pairs[step, 1] = queue.cluster_ids[i], queue.cluster_ids[j]
    queue.cluster_ids[slot], queue.weights[slot] = queue.cluster_ids[i], a + b
    queue.creation_steps[slot], queue.creation_steps[partner] = step + 1, np.inf
    queue.counters[1] = step + 1
    return step


@jit_inline
def replace_top(queue: PairQueue, slot: int, partner: int, cost: float) -> None:
    """Replace the top entry, which is that of `slot`. With no partner, the cost is infinite."""
    pair = _compute_pair_key(queue.cluster_ids[slot], queue.cluster_ids[partner])
    _sift_down(queue, 0, cost, pair, slot, partner, np.float64(queue.counters[1]))
