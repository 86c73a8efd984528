"""Hartigan and Wong's k-means (Algorithm AS 136, 1979), with row weights and on the sphere.

A row moves when that lowers the inertia, counting the shift of both centres. The optimal-transfer
stage looks for each row's best other cluster. The quick-transfer stage then only tries that one.
"""

from typing import NamedTuple

import numpy as np

from iadgpu._core.arrays import Array, to_host
from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._kernels.cpu.lanes import (
    lane_min,
    lane_sqrt,
    load,
    mask_to_bits,
    maximum,
    minimum,
    splat,
    store,
    where,
)
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.search.neighbors import find_k_nearest
from iadgpu.cluster._kmeans.sequential import (
    WIDTH,
    SequentialClusters,
    SequentialRun,
    can_leave,
    compute_rdist,
    compute_rdist_lanes,
    find_min_index,
    transfer_row,
)

_MAX_QUICK_PASSES = 50  # Rounding can transfer a tied row back and forth indefinitely.


class TransferHistory(NamedTuple):
    """The state with which both stages skip comparisons. Each counts steps from its own start.

    A cluster is live, in the paper's term, if it changed within the last n steps.
    """

    candidates: np.ndarray  # (n,) int64: the best other cluster of each row
    live_until: np.ndarray  # (padded,) int64: a step of the optimal-transfer stage
    fresh_until: np.ndarray  # (padded,) int64: a step of the quick-transfer stage
    steps_since_transfer: (
        np.ndarray
    )  # (2,) int64: the steps of either stage since the last transfer


def run_hartigan_wong(run: SequentialRun, centers: Array, max_iter: int) -> int:
    """Alternate the two stages until no single move lowers the inertia. Needs two centres."""
    clusters, index = run.start_from_nearest(centers), run.assignment.index
    n, padded = len(clusters.rows), len(clusters.costs)
    candidates = to_host(
        find_k_nearest(index, SearchIndex(run.assignment.centers, index.metric_spec), 2)[0]
    )[:, 1]
    live_until, fresh_until = np.zeros((2, padded), np.int64)
    history = TransferHistory(candidates.copy(), live_until, fresh_until, np.zeros(2, np.int64))
    live_until[: centers.shape[0]] = n

    def run_both_stages() -> bool:
        fresh_until[:] = 0
        if any(_run_optimal_transfers(clusters, history, *rows) for rows in run.iter_chunks()):
            return False
        live_until[:] -= n
        history.steps_since_transfer[1] = 0
        for pass_index in range(_MAX_QUICK_PASSES):
            if any(
                _run_quick_transfers(clusters, history, pass_index * n, *rows)
                for rows in run.iter_chunks()
            ):
                break
        return True

    return run.run_passes(run_both_stages, max_iter)


@jit_inline
def _compute_costs(spherical: bool, mass: Array, weight: float, rdist: Array) -> Array:
    """Return the inertia that a row adds to each cluster in the lanes, per unit of its weight.

    A negative `weight` gives the cost of a row that is already a member.
    """
    new_mass = mass + weight
    if not spherical:
        return rdist * mass / new_mass
    # A cluster's inertia is its weight less the length of its sum, and this is the new length.
    length = lane_sqrt(maximum(new_mass * new_mass - mass * weight * rdist, 0.0))
    return where(
        new_mass > 0, 2 * rdist * mass / (new_mass + length), 2 * (new_mass - length) / weight
    )


@jit_inline
def _compute_cluster_cost(clusters: SequentialClusters, i: int, j: int) -> float:
    weight = -clusters.weights[i] if j == clusters.labels[i] else clusters.weights[i]
    mass, rdist = splat(clusters.masses[j], 1), splat(compute_rdist(clusters, i, j), 1)
    return lane_min(_compute_costs(clusters.spherical, mass, weight, rdist))


@jit_inline
def _find_best_candidate(clusters: SequentialClusters, history: TransferHistory, i: int) -> int:
    """Return the other cluster of minimum cost for row `i`, skipping pairs that are not live."""
    label, candidate = clusters.labels[i], history.candidates[i]
    live_threshold = i if history.live_until[label] <= i else np.iinfo(np.int64).min
    mass, clusters.masses[label] = clusters.masses[label], np.nan  # NaN fails every comparison.
    min_lanes = splat(np.inf, WIDTH)
    for first in range(0, len(clusters.costs), WIDTH):
        is_live, costs = (
            load(history.live_until, first, WIDTH) > live_threshold,
            splat(np.inf, WIDTH),
        )
        if mask_to_bits(is_live):
            masses, rdists = (
                load(clusters.masses, first, WIDTH),
                compute_rdist_lanes(clusters, i, first),
            )
            costs = where(
                is_live,
                _compute_costs(clusters.spherical, masses, clusters.weights[i], rdists),
                costs,
            )
        store(clusters.costs, first, costs)
        min_lanes = minimum(costs, min_lanes)
    clusters.masses[label] = mass
    if lane_min(min_lanes) < _compute_cluster_cost(clusters, i, candidate):
        return find_min_index(clusters.costs, min_lanes)
    return candidate


@jit_inline
def _swap_if_cheaper(clusters: SequentialClusters, history: TransferHistory, i: int) -> bool:
    label, candidate = clusters.labels[i], history.candidates[i]
    if not _compute_cluster_cost(clusters, i, candidate) < _compute_cluster_cost(
        clusters, i, label
    ):
        return False
    transfer_row(clusters, i, candidate)
    history.candidates[i] = label
    history.steps_since_transfer[0] = history.steps_since_transfer[1] = 0
    return True


@jit_compile
def _run_optimal_transfers(
    clusters: SequentialClusters, history: TransferHistory, start: int, stop: int
) -> bool:
    """Process rows `start:stop`. Return whether all rows were tried since the last transfer."""
    n = len(clusters.rows)
    for i in range(start, stop):
        history.steps_since_transfer[0] += 1
        if can_leave(clusters, i):
            history.candidates[i] = _find_best_candidate(clusters, history, i)
            if _swap_if_cheaper(clusters, history, i):
                for j in (np.int64(clusters.labels[i]), history.candidates[i]):
                    history.live_until[j], history.fresh_until[j] = i + n, i
        if history.steps_since_transfer[0] == n:
            return True
    return False


@jit_compile
def _run_quick_transfers(
    clusters: SequentialClusters, history: TransferHistory, offset: int, start: int, stop: int
) -> bool:
    """Try rows `start:stop` against their candidates. Return whether n steps had no transfer."""
    n = len(clusters.rows)
    for i in range(start, stop):
        history.steps_since_transfer[1] += 1
        pair = np.int64(clusters.labels[i]), history.candidates[i]
        is_updated = offset + i < max(history.fresh_until[pair[0]], history.fresh_until[pair[1]])
        if is_updated and can_leave(clusters, i) and _swap_if_cheaper(clusters, history, i):
            for j in pair:
                history.live_until[j], history.fresh_until[j] = n, offset + i + n
        if history.steps_since_transfer[1] == n:
            return True
    return False
