"""Greedy merging of a few thousand clusters under any cost, and a cut that ignores outliers."""

import heapq
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from iadgpu._core.validation import check_integer


def iter_closest_pairs(
    is_active: np.ndarray, compute_costs: Callable[[int], np.ndarray]
) -> Iterator[tuple[int, int, float]]:
    """Yield `(low, high, cost)` for the active pair of minimum cost, while that is finite.

    Slot `high` becomes inactive, and the caller must merge it into `low` before resuming.
    `compute_costs(slot)` returns a new array of its costs to all slots, of which only the minimum
    must be exact. Costs must be symmetric, and change only when a cluster of the pair does. Ties
    take the lowest slots.
    """
    creation_steps, heap = (
        np.zeros(len(is_active), np.int64),
        list[tuple[float, int, int, int, int]](),
    )

    def push_nearest(slot: int, step: int) -> None:
        costs = np.where(is_active, compute_costs(slot), np.inf)
        costs[slot] = np.inf
        other = int(costs.argmin())
        if costs[other] < np.inf:
            heapq.heappush(heap, (costs[other], min(slot, other), max(slot, other), slot, step))

    for slot in np.flatnonzero(is_active).tolist():
        push_nearest(slot, 0)
    step = 0
    while heap:
        cost, low, high, slot, search_step = heapq.heappop(heap)
        if not is_active[slot] or creation_steps[slot] > search_step:
            continue
        other = low + high - slot
        if is_active[other] and creation_steps[other] <= search_step:
            step, slot = step + 1, low
            is_active[high], creation_steps[low] = False, step
            yield low, high, float(cost)
        push_nearest(slot, step)  # Otherwise the entry was only a lower bound.


def find_merged_slots(merges: list[tuple[int, int]], count: int) -> np.ndarray:
    """Return the slot that holds each of the `count` initial clusters after `merges`."""
    slots = np.arange(count)
    for low, high in reversed(merges):
        slots[high] = slots[low]
    return slots


def get_min_cluster_size(
    min_cluster_size: Any, n_rows: int, n_merged: int, k: int, fraction: float = 0.05
) -> float:
    """Return `min_cluster_size` scaled from `n_rows` to the `n_merged` rows that are merged.

    None gives `fraction` of the mean cluster size.
    """
    if min_cluster_size is None:
        return fraction * n_merged / k
    return check_integer(min_cluster_size, "min_cluster_size") * n_merged / n_rows


def cut_ignoring_outliers(
    merges: list[tuple[int, int]], sizes: np.ndarray, k: int, min_size: float
) -> tuple[np.ndarray, int]:
    """Cut `merges` at the last step with `k` clusters of at least `min_size` rows.

    Returns the labels of the initial slots and the number of merges applied. The `k` largest
    clusters are numbered by their lowest slot, and the others get -1, so a few outliers never
    displace a cluster. If no step has `k` such clusters, `min_size` is halved until one does.
    """
    merged_sizes, history = sizes.astype(np.float64), np.empty((len(merges), 2))
    for step, (low, high) in enumerate(merges):
        history[step] = merged_sizes[low], merged_sizes[high]
        merged_sizes[low] += merged_sizes[high]
    while True:
        changes = (history.sum(axis=1) >= min_size) - np.count_nonzero(history >= min_size, axis=1)
        counts = np.cumsum(np.append(np.count_nonzero(sizes >= min_size), changes))
        if (counts >= k).any() or min_size <= sizes[sizes > 0].min():
            break
        min_size /= 2
    steps = int(np.flatnonzero(counts >= min(k, counts.max()))[-1])
    slots = find_merged_slots(merges[:steps], len(sizes))
    cluster_sizes = np.bincount(slots, sizes, len(sizes))
    kept = np.sort(
        np.argsort(-cluster_sizes, kind="stable")[: min(k, np.count_nonzero(cluster_sizes))]
    )
    labels = np.full(len(sizes), -1, np.int32)
    labels[kept] = np.arange(len(kept))
    return labels[slots], steps
