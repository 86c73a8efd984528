"""The minimum, typical and maximum distances between rows, which bound a radius sweep."""

from typing import NamedTuple

import numpy as np

from iadgpu._core.arrays import Array, get_namespace, take_rows, to_host
from iadgpu._core.memory import get_row_slices
from iadgpu._ops.metrics.rdist import compute_rdists
from iadgpu._ops.search.neighbors import find_k_nearest, sum_in_radius
from iadgpu.cluster._clump.state import Sphere


class DistanceScales(NamedTuple):
    """Distances between distinct rows. All are 0 if there is only one."""

    minimum: float
    typical: float  # the median distance from a row to its nearest
    maximum: float


def measure_scales(rows: Array, sphere: Sphere) -> DistanceScales:
    """Return the distance scales of distinct embedded `rows`, given in spatial order."""
    xp, index = get_namespace(rows), sphere.build_index(rows)
    if len(index) == 1:
        return DistanceScales(0.0, 0.0, 0.0)
    nearest_rdists = xp.sort(find_k_nearest(index, index, 2)[1][:, 1], stable=False)
    rdists = [
        to_host(nearest_rdists[0]),
        to_host(nearest_rdists[len(index) // 2]),
        _find_max_rdist(rows, sphere),
    ]
    return DistanceScales(*sphere.metric.rdist_to_distance(np.array(rdists)).tolist())


def _find_max_rdist(rows: Array, sphere: Sphere) -> float:
    """Return the maximum reduced distance, by raising a lower bound until no pair exceeds it.

    Counting is cheap at so large a radius, since most boxes lie entirely inside the ball.
    """
    xp, max_rdist, start = get_namespace(rows), 0.0, 0
    while True:
        for _ in range(2):  # The farthest row from the farthest row is seldom far from the answer.
            rdists = _compute_rdists_from(rows, start, sphere)
            start = int(to_host(xp.argmax(rdists)))
        candidate_rdist = float(to_host(rdists[start]))
        if candidate_rdist <= max_rdist:  # A kernel may round a fractional power differently.
            return max_rdist
        max_rdist = candidate_rdist
        index = sphere.build_index(rows)
        neighbor_counts = sum_in_radius(index, index, max_rdist)
        endpoints = xp.nonzero(neighbor_counts < len(index))[0]
        if not endpoints.shape[0]:
            return max_rdist
        rows, start = (
            take_rows(rows, endpoints),
            int(to_host(xp.argmin(take_rows(neighbor_counts, endpoints)))),
        )


def _compute_rdists_from(rows: Array, start: int, sphere: Sphere) -> Array:
    """Return reduced distances bit-identical to `sum_in_radius`'s, so the bound cannot stall."""
    origin, metric_spec = rows[start : start + 1, :], sphere.metric.metric_spec
    blocks = get_row_slices(rows, rows.shape[0], 16 * rows.shape[1])
    return get_namespace(rows).concat(
        [compute_rdists(rows[b, :], origin, metric_spec) for b in blocks]
    )
