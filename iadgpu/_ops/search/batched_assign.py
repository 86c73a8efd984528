"""Nearest centres for a batch of independent problems of one shape."""

from functools import cached_property
from typing import Any

import numpy as np

from iadgpu._core.arrays import (
    Array,
    as_float64,
    asarray_like,
    create_empty,
    create_range,
    get_namespace,
    take_rows,
)
from iadgpu._core.memory import get_row_slices
from iadgpu._kernels import get_kernels, get_processor
from iadgpu._kernels.structures import (
    SUM,
    AssignmentBounds,
    MetricSpec,
    Normalization,
    QuantizedRows,
)
from iadgpu._ops.metrics.rdist import compute_paired_rdists
from iadgpu._ops.search.assign import bound_drift

SQUARED_EUCLIDEAN = MetricSpec(SUM, 2.0)


class BatchedAssignment:
    """The exactly nearest centre of each row of `X` (b, n, d), among those of its own problem.

    The metric is Euclidean, and ties take the lowest index.

    Attributes
    ----------
    rows : (b·n, d)
    labels : (b, n) int32
        The result of the last `update_centers`. Overwritten by the next.
    """

    def __init__(self, X: Array) -> None:
        xp, self.X = get_namespace(X), X
        self.rows = xp.reshape(X, (-1, X.shape[2]))
        self.labels = create_empty(X, X.shape[:2], xp.int32)

    def update_centers(self, centers: Array, shifts: Array | None = None) -> None:
        """Assign to float64 `centers` (b, k, d), without synchronising.

        `shifts` (b, k), on the device, are the squared distances from the centres of the last
        update. With them, only the rows whose label can have changed are compared.
        """
        processor, (_, k, d) = get_processor(self.X), centers.shape
        if processor == "cpu":
            scan = get_kernels(self.X, "scan")
            if shifts is None:
                self._bounds = scan.create_bounds(len(self.rows), k, d)
            shifts = None if shifts is None else shifts.reshape(-1)
            scan.find_nearest_center(
                self.rows, centers, SQUARED_EUCLIDEAN, self.labels.reshape(-1), self._bounds, shifts
            )
        elif processor == "cuda":
            self._assign_by_tiles(centers, shifts)
        else:
            self._assign_directly(centers)

    def get_groups(self, k: int) -> Array:
        """Return each row's centre (b·n,) int32 as an index into all b·`k` centres."""
        xp = get_namespace(self.X)
        offsets = xp.arange(0, self.X.shape[0] * k, k, dtype=xp.int32, device=self.X.device)
        return xp.reshape(self.labels + offsets[:, None], (-1,))

    def compute_rdists(self, centers: Array) -> Array:
        """Return the squared distance (b, n) from each row to its labelled one of `centers`."""
        xp, (_, k, d) = get_namespace(self.X), centers.shape
        rdists = compute_paired_rdists(
            self.rows, xp.reshape(centers, (-1, d)), SQUARED_EUCLIDEAN, self.get_groups(k)
        )
        return xp.reshape(rdists, self.labels.shape)

    def _assign_directly(self, centers: Array) -> None:
        xp, (b, n, d), parts = get_namespace(self.X), self.X.shape, []
        problems = create_range(self.X, b * n) // n
        for block in get_row_slices(self.X, b * n, 32 * centers.shape[1]):
            rdists = 0.0
            for f in range(d):
                columns = take_rows(centers[:, :, f], problems[block])
                delta = as_float64(self.rows[block, f : f + 1]) - columns
                rdists = rdists + delta * delta
            parts.append(xp.argmin(rdists, axis=1))
        self.labels = xp.reshape(xp.astype(xp.concat(parts), xp.int32), (b, n))

    def _assign_by_tiles(self, centers: Array, shifts: Array | None) -> None:
        xp, rows, drift = get_namespace(self.X), self._quantized_rows, None
        if shifts is None:
            distances = (create_empty(self.X, self.labels.shape, xp.float32) for _ in range(2))
            self._bounds = AssignmentBounds(self.labels, *distances)
        else:
            scales: Any = rows.normalization.scale  # (b,): one per problem
            drift = xp.astype(bound_drift(shifts, scales[:, None], xp), xp.float32)
        kernels = get_kernels(self.X, "batched")
        kernels.reassign_rows(rows, centers, SQUARED_EUCLIDEAN, self._bounds, drift)

    @cached_property
    def _quantized_rows(self) -> QuantizedRows:
        return get_kernels(self.X, "batched").quantize_rows(self.X, _make_normalizations(self.X))


def _make_normalizations(X: Array) -> Normalization:
    """Return `make_normalization` for each problem, stacked: arrays (b, d), (b, d) and (b,)."""
    xp, count = get_namespace(X), min(X.shape[1], 15)
    indices = asarray_like(X, np.arange(count) * (X.shape[1] - 1) // max(count - 1, 1))
    sample = as_float64(xp.take(X, indices, axis=1))
    origin = xp.mean(xp.sort(sample, axis=1)[:, count // 4 : count - count // 4, :], axis=1)
    sizes = xp.sort(xp.max(xp.abs(sample - origin[:, None, :]), axis=2), axis=1)
    typical = xp.where(sizes[:, count // 2] > 0, sizes[:, count // 2], sizes[:, -1])
    scale = 4.0 / xp.where(typical > 0, xp.maximum(typical, 1e-120), 1.0)
    return Normalization(origin, xp.ones_like(origin) * scale[:, None], scale)
