"""A set of medoids, the assignment of rows to them, and the cost of each swap.

A host matrix is read along the rows of medoids and candidates, which are contiguous.
"""

import numpy as np

from iadgpu._core.arrays import (
    Array,
    as_float64,
    asarray_like,
    create_full,
    create_range,
    get_namespace,
    put_rows,
    take_rows,
    to_host,
)
from iadgpu._ops.medoid_swaps import MedoidAssignment, compute_swap_costs
from iadgpu._ops.reductions.top_k import find_smallest_per_row
from iadgpu._ops.search.neighbors import find_k_nearest
from iadgpu.distance._observations import MetricData

TIE_TOLERANCE = 1e-12  # Relative to the sum of distances: changes that differ by less are ties.


class MedoidSet:
    """The current medoids: distinct rows of `data`, each in one of k slots.

    Attributes
    ----------
    medoids : host int64 array (k,)
    cost : float
        The weighted sum of the distances to the nearest medoids.
    """

    def __init__(self, data: MetricData, medoids: np.ndarray) -> None:
        self.data, self.medoids = data, np.array(medoids, np.int64)
        xp, rows = get_namespace(data.index.rows), data.index.rows
        self._weights = (
            create_full(rows, len(data), 1, xp.float64) if data.weights is None else data.weights
        )
        self._set_assignment(*self._find_nearest_two(create_range(rows, len(data))))

    def compute_swap_costs(self, candidates: np.ndarray) -> np.ndarray:
        """Return the change (k, b) in cost if each of the b `candidates` replaced each slot."""
        table = tabulate_swap_costs(self.data, candidates, self._assignment, len(self.medoids))
        return table[:-1] + table[-1]

    def swap_medoid(self, slot: int, row: int) -> None:
        """Put `row` in `slot`. Only the rows that lose one of their two medoids are searched."""
        data, (slots, min_distances, second, _), second_slots = (
            self.data,
            self._assignment,
            self._second_slots,
        )
        xp = get_namespace(min_distances)
        self.medoids[slot] = row
        affected_rows = xp.nonzero((slots == slot) | (second_slots == slot))[0]
        new_distances = compute_distances_to(data, row)
        is_first, is_second = new_distances < min_distances, new_distances < second
        # Releases each old array as soon as it is replaced.
        del self._assignment, self._second_slots
        second_slots = xp.where(is_first, slots, xp.where(is_second, slot, second_slots))
        slots = xp.where(is_first, slot, slots)
        second = xp.minimum(xp.maximum(new_distances, min_distances), second)
        min_distances = xp.minimum(new_distances, min_distances)
        state = [slots, second_slots, min_distances, second]
        if affected_rows.shape[0]:
            recomputed = self._find_nearest_two(affected_rows)
            state = [
                put_rows(old, affected_rows, values)
                for old, values in zip(state, recomputed, strict=True)
            ]
        self._set_assignment(*state)

    def _set_assignment(
        self, slots: Array, second_slots: Array, min_distances: Array, second: Array
    ) -> None:
        self._assignment, self._second_slots = (
            MedoidAssignment(slots, min_distances, second, self._weights),
            second_slots,
        )
        self.cost = float(to_host(get_namespace(min_distances).sum(min_distances * self._weights)))

    def _find_nearest_two(self, row_indices: Array) -> tuple[Array, ...]:
        data, xp, order = self.data, get_namespace(row_indices), np.argsort(self.medoids)
        if (D := data.host_matrix) is not None:
            distances = as_float64(D[self.medoids[order], row_indices[:, None]])
            nearest, rdists = find_smallest_per_row(distances, min(2, len(order)))
        else:
            medoids = data.index.take_subset(asarray_like(row_indices, self.medoids[order]))
            nearest, rdists = find_k_nearest(
                data.index.take_subset(row_indices), medoids, min(2, len(order))
            )
        slots = [take_rows(asarray_like(row_indices, order), nearest[:, j]) for j in (0, -1)]
        min_distances, second = (
            xp.asarray(data.metric.rdist_to_distance(rdists[:, j]), copy=True) for j in (0, -1)
        )
        return (
            *slots,
            min_distances,
            second if len(order) > 1 else xp.full_like(min_distances, xp.inf),
        )


def compute_distances_to(data: MetricData, row: int) -> Array:
    """Return the distances (n,) from all rows of `data` to the one at index `row`."""
    if (D := data.host_matrix) is not None:
        return as_float64(D[row])
    return data.compute_distances(data.take_subset(asarray_like(data.index.rows, np.array([row]))))[
        :, 0
    ]


def tabulate_swap_costs(
    data: MetricData, candidates: np.ndarray, assignment: MedoidAssignment, k: int
) -> np.ndarray:
    """Return the table (k + 1, b) of swap costs for the host row indices `candidates`.

    They may repeat. The last row is the part of the change that is common to all slots.
    """
    if (D := data.host_matrix) is not None:
        return compute_swap_costs(
            lambda rows: as_float64(D[candidates, rows].T), len(candidates), assignment, k
        )
    distinct, inverse = np.unique(candidates, return_inverse=True)
    others = data.take_subset(asarray_like(assignment.near, distinct))
    return compute_swap_costs(
        lambda rows: data.compute_row_range(rows, others), len(distinct), assignment, k
    )[:, inverse]
