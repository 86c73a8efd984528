"""k-means on partitioned rows: blocks of a stream or of a distributed array.

All partitions sum in one fixed-point format, so the result is bit-identical to a fit in memory.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Protocol

import numpy as np

from iadgpu._core.arrays import Array, as_float64, asarray_like, get_namespace, take_rows, to_host
from iadgpu._kernels.structures import FixedPoint
from iadgpu._ops.metrics.metric import Metric
from iadgpu._ops.metrics.rdist import compute_paired_rdists
from iadgpu._ops.reductions.sums import (
    FixedPointRows,
    RunningSums,
    choose_fixed_point,
    compute_means,
    sum_groups_fixed_point,
)
from iadgpu._ops.validation import ColumnRanges, compute_column_ranges
from iadgpu.cluster._kmeans.embedding import (
    ALL_ZERO_ROWS_MESSAGE,
    EmbeddedRows,
    project_onto_sphere,
)
from iadgpu.cluster._kmeans.lloyd import select_reseed_rows
from iadgpu.cluster._kmeans.tolerance import estimate_variance


class RowPartition:
    """A block of validated rows from index `start`, whose methods take and return host values.

    The last assignment is cached, but no result depends on it, so a partition can be rebuilt at any
    time. `is_single_use` skips the preparation that only repeated assignments benefit from.
    """

    def __init__(
        self,
        X: Array,
        weights: Array | None,
        metric: Metric,
        start: int,
        *,
        is_single_use: bool = False,
    ) -> None:
        self.embedded = EmbeddedRows(X, weights, metric, is_single_use=is_single_use)
        self.start = start
        self.rows = self.embedded.assignment.index.rows
        self.effective_weights = self.embedded.get_effective_weights()
        self._centers: np.ndarray | None = None
        self._running: RunningSums | None = None

    def get_ranges(self) -> tuple[ColumnRanges, ColumnRanges | None, float]:
        """Return the column ranges of the rows and of the weights, and the rows' epsilon."""
        weights = (
            None
            if self.effective_weights is None
            else compute_column_ranges(self.effective_weights[:, None])
        )
        return (
            self.embedded.assignment.index.ranges,
            weights,
            get_namespace(self.rows).finfo(self.rows.dtype).eps,
        )

    def compute_sums(self, centers: np.ndarray, fixed: FixedPoint) -> np.ndarray:
        """Return the fixed-point sums of the rows nearest to each of the embedded `centers`."""
        assignment, running = self._update_assignment(centers), self._running
        if running is None or running.sums.shape[0] != len(centers):
            running = RunningSums(self._get_fixed_point_rows(fixed), len(centers))
        self._running = None  # Invalid until it matches the labels.
        running.update_labels(assignment.permuted_labels, assignment.order)
        self._running = running
        return to_host(running.sums).copy()

    def select_reseed_rows(self, centers: np.ndarray, count: int) -> np.ndarray:
        """Return the `count` rows farthest from their centres, as (rdist, label, weight,
        *features).
        """
        assignment, xp = self._update_assignment(centers), get_namespace(self.rows)
        indices = select_reseed_rows(
            assignment, labels := assignment.get_labels(), self.effective_weights, np.arange(count)
        )[0]
        rdists = assignment.compute_rdists(labels)
        columns = (
            rdists,
            as_float64(labels),
            xp.ones_like(rdists) if self.effective_weights is None else self.effective_weights,
        )
        return np.column_stack([*(to_host(take_rows(x, indices)) for x in (*columns, self.rows))])

    def apply_to_rows(self, fixed: FixedPoint, function: Callable[..., Any], *args: Any) -> Any:
        """Return `function(fixed_point_rows, metric_spec, *args)` in the format `fixed`."""
        return function(self._get_fixed_point_rows(fixed), self.embedded.metric.metric_spec, *args)

    def compute_inertia(self, centers: np.ndarray) -> float:
        """Return the inertia of these rows under the embedded `centers`."""
        self._update_assignment(centers)
        return self.embedded.compute_inertia(self.embedded.get_labels())

    def _get_fixed_point_rows(self, fixed: FixedPoint) -> FixedPointRows:
        return FixedPointRows(
            self.rows,
            self.effective_weights,
            fixed._replace(scales=asarray_like(self.rows, fixed.scales)),
        )

    def _update_assignment(self, centers: np.ndarray) -> Any:
        assignment, previous, self._centers = self.embedded.assignment, self._centers, None
        centers = np.array(centers)  # A deserialised array is read-only.
        shifts = None
        if previous is not None and previous.shape == centers.shape:
            shifts = to_host(compute_paired_rdists(centers, previous, assignment.index.metric_spec))
        if shifts is None or shifts.any():
            assignment.update_centers(asarray_like(self.rows, centers), shifts)
        self._centers = centers
        return assignment


class RowPartitions(Protocol):
    """The sequence of non-empty partitions of a matrix of `shape`."""

    shape: tuple[int, int]

    def map_partitions(self, method: Callable[..., Any], *args: Any) -> Iterable[Any]:
        """Return `method(partition, *args)` for each partition, in order."""

    def sum_partitions(self, method: Callable[..., Any], *args: Any) -> Any:
        """Return the sum of `method(partition, *args)` over all partitions."""


class PartitionedMeans:
    """`LloydClusters` over partitioned rows, with the centres on the host."""

    def __init__(self, partitions: RowPartitions, metric: Metric) -> None:
        self._partitions = partitions
        self._is_spherical = metric.is_angular
        self.metric_spec = metric.metric_spec
        rows, weights, eps = zip(*partitions.map_partitions(RowPartition.get_ranges), strict=True)
        self.ranges, weight = ColumnRanges.merge_parts(rows), None
        if any(weights):
            weight = ColumnRanges.merge_parts(
                part or ColumnRanges(*np.ones((3, 1))) for part in weights
            )
            if not weight.high[0]:
                raise ValueError(
                    ALL_ZERO_ROWS_MESSAGE if metric.is_angular else "sample_weight is all zero."
                )
        self._fixed = choose_fixed_point(partitions.shape[0], self.ranges, min(eps), weight)

    def assign(self, centers: Array, shifts: np.ndarray | None = None) -> None:
        self.current_centers = centers  # Partitions are reassigned lazily, on their next call.

    def compute_centers(
        self, old_centers: Array, empty_clusters: np.ndarray | None = None
    ) -> tuple[Array, Array]:
        if empty_clusters is None:
            sums = self._sums = self._partitions.sum_partitions(
                RowPartition.compute_sums, old_centers, self._fixed
            )
        else:
            sums = self._sums + self._compute_reseed_deltas(old_centers, empty_clusters)
        new_centers, weights = compute_means(np.array(sums), self._fixed, old_centers)
        return project_onto_sphere(
            new_centers, old_centers
        ) if self._is_spherical else new_centers, weights

    def estimate_variance(self) -> float:
        """Return the mean variance of the features without outliers, which scales `tol`."""
        sum_over_rows = partial(
            self._partitions.sum_partitions, RowPartition.apply_to_rows, self._fixed
        )
        return estimate_variance(sum_over_rows, self._fixed)

    def _compute_reseed_deltas(self, centers: Array, empty_clusters: np.ndarray) -> Any:
        table = np.concatenate(
            list(
                self._partitions.map_partitions(
                    RowPartition.select_reseed_rows, centers, len(empty_clusters)
                )
            )
        )
        table = table[np.argsort(-table[:, 0], kind="stable")[: len(empty_clusters)]]
        if not len(table):
            return 0
        fixed_point_rows = FixedPointRows(table[:, 3:].copy(), table[:, 2].copy(), self._fixed)
        k = len(centers)
        gained = sum_groups_fixed_point(
            fixed_point_rows, empty_clusters[: len(table)].astype(np.int32), k
        )
        return gained - sum_groups_fixed_point(fixed_point_rows, table[:, 1].astype(np.int32), k)
