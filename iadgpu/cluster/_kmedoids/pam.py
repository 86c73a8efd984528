"""The searches for medoids: PAM, FasterPAM, CLARANS and CLARA."""

from collections.abc import Callable, Iterable

import numpy as np

from iadgpu._core.arrays import create_full, get_namespace, is_on_gpu, to_host
from iadgpu._core.memory import has_available_memory
from iadgpu._core.progress import track_progress
from iadgpu._ops.medoid_swaps import MedoidAssignment
from iadgpu.cluster._kmedoids.medoid_set import (
    TIE_TOLERANCE,
    MedoidSet,
    compute_distances_to,
    tabulate_swap_costs,
)
from iadgpu.distance._observations import MetricData

# Reading a stored distance costs as much as computing one from this many features.
_MIN_PRECOMPUTE_FEATURES = 32
_MAX_PRECOMPUTE_ROWS = 4000  # 128 MB
# On the host, the matrix saves more call overhead than its reads cost.
_ALWAYS_PRECOMPUTE_ROWS = 1500


def _get_max_batch_size(data: MetricData) -> int:
    """Return a candidate count that amortises a device read, yet lets Python handle Ctrl-C."""
    pairs = 1 << 27 if is_on_gpu(data.index.rows) else 1 << 22
    return int(np.clip(pairs // len(data), 32, 2048))


def precompute_if_faster(data: MetricData) -> MetricData:
    """Return `data` as a distance matrix if that is small and faster, or else unchanged."""
    if data.host_matrix is not None:
        return data
    is_faster = len(data) <= _MAX_PRECOMPUTE_ROWS and data.n_features > _MIN_PRECOMPUTE_FEATURES
    is_faster |= len(data) <= _ALWAYS_PRECOMPUTE_ROWS and isinstance(data.index.rows, np.ndarray)
    return (
        data.precompute_distances()
        if is_faster and has_available_memory(data.index.rows, 16 * len(data) ** 2)
        else data
    )


def _score_in_batches(
    data: MetricData, compute_scores: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    n, batch_size = len(data), _get_max_batch_size(data)
    parts = [
        compute_scores(np.arange(start, min(start + batch_size, n)))
        for start in range(0, n, batch_size)
    ]
    return np.concatenate(parts)


def run_build(data: MetricData, k: int) -> np.ndarray:
    """Return `k` medoids by PAM's BUILD, each the row that lowers the cost most.

    Ties take the highest index, as in R. A row's gain can only decrease, so earlier gains prune
    most rows.
    """
    rows, n = data.index.rows, len(data)
    xp = get_namespace(rows)
    weights = create_full(rows, n, 1, xp.float64) if data.weights is None else data.weights
    zeros = xp.zeros_like(weights)
    assignment = MedoidAssignment(create_full(rows, n, 0, xp.int64), zeros, zeros + xp.inf, weights)
    sums = _score_in_batches(data, lambda batch: tabulate_swap_costs(data, batch, assignment, 1)[0])
    medoids = [int(np.flatnonzero(sums <= sums.min() * (1 + TIE_TOLERANCE))[-1])]
    gains, min_distances = np.full(n, np.inf), zeros + xp.inf
    with track_progress("BUILD", k - 1, "medoid") as advance:
        while len(medoids) < k:
            min_distances = xp.minimum(min_distances, compute_distances_to(data, medoids[-1]))
            margin = TIE_TOLERANCE * float(to_host(xp.sum(min_distances * weights)))
            assignment, gains[medoids[-1]] = (
                assignment._replace(near=min_distances, second=min_distances),
                -np.inf,
            )
            pending = np.argsort(-gains, kind="stable")[: n - len(medoids)]
            best, batch_size = 0.0 if margin else np.inf, 32
            while len(pending) and gains[pending[0]] >= best - margin and margin:
                batch, pending = pending[:batch_size], pending[batch_size:]
                gains[batch] = -tabulate_swap_costs(data, batch, assignment, 1)[1]
                best, batch_size = (
                    max(best, gains[batch].max()),
                    min(2 * batch_size, _get_max_batch_size(data)),
                )
            medoids.append(int(np.flatnonzero(gains >= (best - margin if margin else -1))[-1]))
            advance(1)
    return np.array(medoids)


def run_pam(state: MedoidSet, max_iter: int) -> int:
    """Apply the best swap until none lowers the cost, and return the pass count.

    Ties take the lowest row indices.
    """
    with track_progress("PAM", max_iter, "swap") as advance:
        for n_iter in range(1, max_iter + 1):
            changes = _score_in_batches(
                state.data, lambda batch: state.compute_swap_costs(batch).min(axis=0)
            )
            changes[state.medoids] = np.inf
            max_change = changes.min() + TIE_TOLERANCE * state.cost
            if max_change >= 0 or not state.cost:
                return n_iter
            row = int(np.argmax(changes <= max_change))
            state.swap_medoid(
                _find_best_slot(state, state.compute_swap_costs(np.array([row]))[:, 0]), row
            )
            advance(1)
    return max_iter


def _find_best_slot(state: MedoidSet, changes: np.ndarray) -> int:
    tied = np.flatnonzero(changes <= changes.min() + TIE_TOLERANCE * state.cost)
    return int(tied[state.medoids[tied].argmin()])


def _apply_first_swap(
    state: MedoidSet, candidates: np.ndarray, slots: np.ndarray | None, batch_size: int
) -> int | None:
    """Apply the first swap that lowers the cost. Return its position in `candidates`, or None.

    A candidate replaces its entry of `slots`, or else the best slot. Batches start at `batch_size`
    and double.
    """
    start = 0
    while start < len(candidates) and state.cost:
        batch_size = min(batch_size, _get_max_batch_size(state.data))
        batch = candidates[start : start + batch_size]
        table, positions = state.compute_swap_costs(batch), np.arange(len(batch))
        changes = table.min(axis=0) if slots is None else table[slots[start + positions], positions]
        improves = (changes < -TIE_TOLERANCE * state.cost) & (batch[:, None] != state.medoids).all(
            axis=1
        )
        if improves.any():
            position = int(improves.argmax())
            slot = (
                _find_best_slot(state, table[:, position])
                if slots is None
                else int(slots[start + position])
            )
            state.swap_medoid(slot, int(batch[position]))
            return start + position
        start, batch_size = start + batch_size, 2 * batch_size
    return None


def _get_next_batch_size(batch_size: int, position: int) -> int:
    """Return a batch size near the interval between swaps, since work after a swap is wasted."""
    return max(8, (batch_size + position) // 16 * 8)


def run_fasterpam(state: MedoidSet, order: np.ndarray, max_iter: int) -> int:
    """Cycle through the rows in `order`, applying each improving swap. Return the pass count."""
    n, visited_count, batch_size, cyclic_order = len(order), 0, 8, np.tile(order, 2)
    with track_progress("FasterPAM", n, "row") as advance:
        while visited_count < max_iter * n:
            count = min(n, max_iter * n - visited_count)
            position = _apply_first_swap(
                state, cyclic_order[visited_count % n :][:count], None, batch_size
            )
            if position is None:
                return -(-(visited_count + count) // n)
            visited_count, batch_size = (
                visited_count + position + 1,
                _get_next_batch_size(batch_size, position),
            )
            advance(position + 1)
    return max_iter


def run_clarans(state: MedoidSet, rng: np.random.Generator, maxneighbor: int) -> int:
    """Try random swaps until `maxneighbor` consecutive ones fail. Return the swap count."""
    n, k, batch_size, n_swaps = len(state.data), len(state.medoids), 8, 0
    draws = np.empty(0, np.int64)
    while k < n:
        draws = np.append(draws, rng.integers(k * (n - k), size=maxneighbor - len(draws)))
        rows = draws // k  # Indices among the rows that are not medoids.
        rows += np.searchsorted(np.sort(state.medoids) - np.arange(k), rows, side="right")
        if (position := _apply_first_swap(state, rows, draws % k, batch_size)) is None:
            break
        draws, batch_size, n_swaps = (
            draws[position + 1 :],
            _get_next_batch_size(batch_size, position),
            n_swaps + 1,
        )
    return n_swaps


def run_clarans_restarts(
    data: MetricData, starts: Iterable[np.ndarray], rng: np.random.Generator, maxneighbor: int
) -> tuple[np.ndarray, int]:
    """Return the best medoids that `run_clarans` reaches from `starts`, and the swap count."""
    best, min_cost, n_swaps = np.empty(0, np.int64), np.inf, 0
    for medoids in starts:
        n_swaps += run_clarans(state := MedoidSet(data, medoids), rng, maxneighbor)
        if not len(best) or state.cost < min_cost * (1 - TIE_TOLERANCE):
            best, min_cost = state.medoids, state.cost
        del state  # Two at once would exceed the memory budget.
    return best, n_swaps


def run_clara(
    n: int,
    get_sample: Callable[[np.ndarray], MetricData],
    compute_cost: Callable[[np.ndarray], float],
    k: int,
    rng: np.random.Generator,
    n_sampling: int,
    size: int,
    max_iter: int,
) -> np.ndarray:
    """Return the best of PAM's medoids on `n_sampling` samples of `size` out of `n` rows.

    Each sample includes the best medoids so far. `get_sample(indices)` returns those rows, and
    `compute_cost(medoids)` the sum of distances over all rows.
    """
    best, min_cost = np.empty(0, np.int64), np.inf
    for _ in range(n_sampling):
        drawn = rng.choice(n, size, replace=False)
        sample = np.union1d(best, drawn[~np.isin(drawn, best)][: size - len(best)])
        sample_data = precompute_if_faster(get_sample(sample))
        run_pam(state := MedoidSet(sample_data, run_build(sample_data, k)), max_iter)
        if (cost := compute_cost(sample[state.medoids])) < min_cost * (1 - TIE_TOLERANCE):
            best, min_cost = sample[state.medoids], cost
    return best
