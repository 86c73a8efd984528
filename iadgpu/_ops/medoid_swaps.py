"""The change in the k-medoids objective for every swap of a medoid with a batch of candidates."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from iadgpu._core.arrays import Array, as_float64, create_full, create_range, get_namespace, to_host
from iadgpu._core.memory import get_block_row_count
from iadgpu._core.threads import run_parallel
from iadgpu._kernels import get_kernels, get_processor

_CPU_ELEMENTS = 1 << 17  # A block of distances is reduced while it is still in the cache.


class MedoidAssignment(NamedTuple):
    """For each row: its medoid's slot, the distances to its nearest two, and its weight."""

    slots: Array  # int64
    near: Array
    second: Array  # inf if there is one medoid
    weights: Array


def compute_swap_costs(
    compute_distances: Callable[[slice], Array],
    n_candidates: int,
    assignment: MedoidAssignment,
    k: int,
) -> np.ndarray:
    """Return the swap costs (k + 1, n_candidates) on the host (Schubert and Rousseeuw 2021).

    Row k is the change if a candidate is added as a medoid, and row m the further change if the
    medoid in slot m is then removed. `compute_distances` maps a slice of the rows to their float64
    distances to the candidates.
    """
    xp, n = get_namespace(assignment.near), assignment.near.shape[0]
    kernels = get_kernels(assignment.near, "swaps")
    is_cpu = get_processor(assignment.near) == "cpu"
    step = (
        max(_CPU_ELEMENTS // n_candidates, 8 * k)
        if is_cpu
        else get_block_row_count(assignment.near, 8 * (n_candidates + k))
    )
    # A fixed number of partial sums over fixed rows makes the result independent of the thread
    # count.
    n_sums = min(64, -(-n // step)) if is_cpu else 1
    sums = [
        create_full(assignment.near, (k + 1, n_candidates), 0, xp.float64) for _ in range(n_sums)
    ]

    def accumulate_range(first: int, last: int) -> None:
        for i in range(first, last):
            for start in range(i * step, n, n_sums * step):
                rows = slice(start, min(start + step, n))
                part = MedoidAssignment(*(values[rows] for values in assignment))
                if kernels:
                    kernels.accumulate_swap_costs(
                        xp.ascontiguousarray(compute_distances(rows)), *part, sums[i]
                    )
                else:
                    sums[i] = sums[i] + _accumulate_swap_costs(compute_distances(rows), part, k)

    run_parallel(accumulate_range, n_sums, 1)
    return to_host(sum(sums[1:], sums[0]))


def _accumulate_swap_costs(D: Array, assignment: MedoidAssignment, k: int) -> Array:
    xp, weights = get_namespace(D), assignment.weights[:, None]
    differences = D - assignment.near[:, None]
    max_loss = (assignment.second - assignment.near)[:, None]
    members = as_float64(create_range(D, k)[:, None] == assignment.slots)
    losses = members @ (xp.minimum(xp.maximum(differences, 0.0), max_loss) * weights)
    return xp.concat(
        [losses, xp.sum(xp.minimum(differences, 0.0) * weights, axis=0, keepdims=True)]
    )
