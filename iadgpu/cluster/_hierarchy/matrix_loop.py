"""Merging in global order on a stored matrix, on the host.

No column is ever written, since that would miss the cache for every row. A row is instead
brought up to date when its cluster merges, by replaying the merges since it was made.
"""

import functools
from typing import Any

import numpy as np

from iadgpu._core.arrays import Array
from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._core.threads import run_parallel
from iadgpu._kernels.cpu.lanes import find_lowest_bit, load, load_item, mask_to_bits, splat, store
from iadgpu._ops.search.nearest_group import NearestPartners
from iadgpu.cluster._hierarchy.linkage_rules import LinkageRule, compute_merged_distance
from iadgpu.cluster._hierarchy.merges import MergeHistory
from iadgpu.cluster._hierarchy.pair_queue import (
    PairQueue,
    create_pair_queue,
    merge_top_pair,
    peek_top,
    replace_top,
)

_compute_merged_distance = jit_inline(compute_merged_distance)
_ELEMENTS_PER_CALL = 1 << 22  # Python handles Ctrl-C between calls.


@jit_inline
def _find_nearest_older(D: Array, creation_steps: Array, slot: int) -> tuple[int, float]:
    """Return the slot and distance of the nearest older cluster. Ties take the lowest slot.

    Among the initial clusters, a lower slot counts as older.
    """
    n, best_slot, best_cost = len(D), slot, np.inf
    stop, max_step = (n, creation_steps[slot]) if creation_steps[slot] else (slot, 0.5)
    for start in range(0, stop - 15, 16):
        hits = mask_to_bits(
            (load(D, slot * n + start, 16) < best_cost)
            & (load(creation_steps, start, 16) < max_step)
        )
        while hits:
            j = start + find_lowest_bit(hits)
            hits &= hits - 1
            best_slot, best_cost = (
                (j, D[slot, j]) if D[slot, j] < best_cost else (best_slot, best_cost)
            )
    for j in range(stop - stop % 16, stop):
        if creation_steps[j] < max_step and D[slot, j] < best_cost:
            best_slot, best_cost = j, D[slot, j]
    return best_slot, best_cost


@jit_compile
def _find_initial_partners(
    start: int, stop: int, D: Array, creation_steps: Array, best_slot: Array, best_cost: Array
) -> None:
    for slot in range(start, stop):
        best_slot[slot], best_cost[slot] = _find_nearest_older(D, creation_steps, slot)


@jit_inline
def _replay_merges(code: int, constants: Any, D: Array, queue: PairQueue, slot: int) -> None:
    """Update row `slot` of `D` for the merges since its cluster was created."""
    log, merge_values, row, k = queue.log, queue.merge_values, slot * len(D), queue.weights[slot]
    for step in range(int(queue.creation_steps[slot]), queue.counters[1]):
        x, y = (
            load_item(D, row + load_item(log, 3 * step)),
            load_item(D, row + load_item(log, 3 * step + 1)),
        )
        merge_distance, a, b = (
            load_item(merge_values, 3 * step),
            load_item(merge_values, 3 * step + 1),
            load_item(merge_values, 3 * step + 2),
        )
        distance = _compute_merged_distance(code, constants, x, y, merge_distance, a, b, k)
        store(D, row + load_item(log, 3 * step + 2), splat(distance, 1))


@functools.cache
def _build_merge_loop(code: int) -> Any:
    @jit_compile
    def run_merges(
        D: Array, constants: Any, queue: PairQueue, scratch_row: Array, iteration_count: int
    ) -> bool:
        for _ in range(iteration_count):
            slot, partner = peek_top(queue)
            if not queue.heap[0].cost < np.inf:
                return False
            if partner >= 0:
                _replay_merges(code, constants, D, queue, slot)
                _replay_merges(code, constants, D, queue, partner)
                step = merge_top_pair(queue, slot, partner)
                x, y, (merge_distance, a, b) = (
                    D[queue.log[step, 0]],
                    D[queue.log[step, 1]],
                    queue.merge_values[step],
                )
                # A scratch row lets the compiler rule out aliasing.
                for j in range(len(D)):
                    scratch_row[j] = _compute_merged_distance(
                        code, constants, x[j], y[j], merge_distance, a, b, queue.weights[j]
                    )
                for j in range(len(D)):
                    D[slot, j] = scratch_row[j]
            partner, cost = _find_nearest_older(D, queue.creation_steps, slot)
            replace_top(queue, slot, partner, cost)
        return True

    return run_merges


def merge_in_order(
    D: Array, row_ids: Array, weights: Array, rule: LinkageRule, merges: MergeHistory
) -> None:
    """Merge all clusters of the host matrix `D`, which is overwritten, into `merges`."""
    n, run_merges = len(D), _build_merge_loop(rule.code)
    nearest = NearestPartners(np.empty(n, np.int32), np.empty(n))
    run_parallel(_find_initial_partners, n, _ELEMENTS_PER_CALL // n, D, np.zeros(n), *nearest)
    queue = create_pair_queue(np.arange(n), row_ids, weights, nearest, n - 1)
    scratch_row, merge_count, has_more = np.empty(n), 0, True
    while has_more:
        has_more = run_merges(D, rule.constants, queue, scratch_row, 1 + _ELEMENTS_PER_CALL // n)
        merge_count = queue.record_merges(merge_count, merges)
    if merge_count < n - 1:
        raise ValueError("The distances between clusters overflowed float64.")
