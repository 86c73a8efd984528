"""Nearest-centre assignment of every row, updated incrementally as the centres move."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from iadgpu._core.arrays import (
    Array,
    create_empty,
    create_range,
    get_namespace,
    put_rows,
    take_rows,
)
from iadgpu._core.memory import get_row_slices
from iadgpu._kernels import get_kernels, get_processor
from iadgpu._kernels.structures import SUM, AssignmentBounds, MetricSpec
from iadgpu._kernels.tuning import CPU, get_tuning
from iadgpu._ops.metrics.rdist import compute_paired_rdists
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.search.neighbors import find_k_nearest
from iadgpu._ops.validation import ColumnRanges

_RELATIVE_TOLERANCE = 1e-9  # Far above the rounding of a float64 rdist.


class CenterAssignment:
    """The exact nearest centre of each row, Euclidean or Manhattan. Ties take the lowest index.

    Pass `is_single_use` if the centres are set only once: an index is then seldom faster.

    Attributes
    ----------
    permuted_labels : (n,) int32
        The current labels, in the row order of `order`. `update_centers` overwrites them.
    order : (n,) int64 or None
        The row of each entry of `permuted_labels`, if the implementation reorders rows.
    """

    def __init__(self, index: SearchIndex, *, is_single_use: bool = False) -> None:
        self.index, self._is_single_use = index, is_single_use
        self.permuted_labels = create_empty(index.rows, len(index), get_namespace(index.rows).int32)
        self.order: Array | None = None
        self.centers: Any = None  # An `Array` once `update_centers` or `set_assignment` has run.

    def update_centers(self, centers: Array, shifts: np.ndarray | None = None) -> None:
        """Assign to float64 `centers` (k, d), without waiting for the device.

        `shifts` (k,), on the host, are the rdists between these centres and those of the last
        update. With them, only the rows and centres that can have changed are compared.
        """
        previous_centers, self.centers = self.centers, centers
        (k, d), processor = centers.shape, get_processor(centers)
        self.order = None
        if not self.index.metric_spec.is_euclidean:
            self._assign_by_margins(None if shifts is None else previous_centers)
        elif processor is None:
            self._assign_by_search()
        elif processor == "cpu" and should_use_scan(
            len(self.index), k, d, lambda: self.index.ranges, is_single_use=self._is_single_use
        ):
            self._assign_by_scan(shifts)
        elif d <= get_tuning(centers).max_filter_features:
            self.order, search = self.index.tree.order, get_kernels(centers, "filter")
            search.find_nearest_center(
                self.index.tree, centers, self.index.metric_spec, self.permuted_labels
            )
        else:
            self._assign_by_tiles(shifts)

    def set_assignment(self, centers: Array, labels: Array) -> None:
        """Set `centers` and their `labels` without a search.

        The next `update_centers` takes no `shifts`.
        """
        self.centers, self.order, self.permuted_labels[...] = centers, None, labels

    def get_labels(self) -> Array:
        """Return the labels (n,) int32 in the order of the rows, as a new array."""
        xp = get_namespace(self.permuted_labels)
        if self.order is None:
            return xp.asarray(self.permuted_labels, copy=True)
        return put_rows(xp.empty_like(self.permuted_labels), self.order, self.permuted_labels)

    def compute_rdists(self, labels: Array) -> Array:
        """Return the float64 reduced distance (n,) from each row i to centre `labels[i]`."""
        return compute_paired_rdists(self.index.rows, self.centers, self.index.metric_spec, labels)

    def _assign_by_scan(self, shifts: np.ndarray | None) -> None:
        scan, index = get_kernels(self.permuted_labels, "scan"), self.index
        if shifts is None:
            shape = self.centers.shape
            self._scan_bounds = (
                scan.NO_BOUNDS if self._is_single_use else scan.create_bounds(len(index), *shape)
            )
        scan.find_nearest_center(
            index.rows,
            self.centers[None],
            index.metric_spec,
            self.permuted_labels,
            self._scan_bounds,
            shifts,
        )

    def _assign_by_search(self) -> None:
        xp = get_namespace(self.permuted_labels)
        nearest, _ = find_k_nearest(
            self.index, SearchIndex(self.centers, self.index.metric_spec), 1
        )
        self.permuted_labels = xp.astype(nearest[:, 0], xp.int32)

    def _assign_by_margins(self, previous_centers: Array | None) -> None:
        """Search only the rows whose margin to the second-nearest centre may now be 0 or less."""
        xp = get_namespace(self.permuted_labels)
        metric_spec = self.index.metric_spec
        index = self.index
        if previous_centers is None:
            self._margins = create_empty(self.permuted_labels, len(index), xp.float64)
            rows = create_range(self.permuted_labels, len(index))
        else:
            drift = compute_paired_rdists(self.centers, previous_centers, metric_spec) * (
                1 + _RELATIVE_TOLERANCE
            )
            self._margins -= take_rows(drift + xp.max(drift), self.permuted_labels)
            rows = xp.nonzero(self._margins <= 0)[0]
        centers = SearchIndex(self.centers, metric_spec)
        # A search holds two copies of its queries.
        for block in get_row_slices(rows, rows.shape[0], 8 * index.rows.shape[1]):
            row_indices = rows[block]
            queries = SearchIndex(take_rows(index.rows, row_indices), metric_spec, in_order=True)
            nearest, rdists = find_k_nearest(queries, centers, min(2, len(centers)))
            self.permuted_labels = put_rows(
                self.permuted_labels, row_indices, xp.astype(nearest[:, 0], xp.int32)
            )
            self._margins = put_rows(
                self._margins, row_indices, rdists[:, -1] * (1 - _RELATIVE_TOLERANCE) - rdists[:, 0]
            )

    @cached_property
    def _bounds(self) -> AssignmentBounds:
        distances = create_empty(
            self.permuted_labels, (2, len(self.index)), get_namespace(self.permuted_labels).float32
        )
        return AssignmentBounds(self.permuted_labels, distances[0], distances[1])

    def _assign_by_tiles(self, shifts: np.ndarray | None) -> None:
        normalization, drift, moved = self.index.normalization, None, None
        if shifts is not None:
            moved = shifts.nonzero()[0].astype(np.int32)
            if not len(moved):
                return
            drift = bound_drift(shifts, normalization.scale).astype(np.float32)
            if len(moved) >= get_tuning(self.permuted_labels).max_moved_fraction * len(drift):
                moved = None
        centers = get_kernels(self.permuted_labels, "tiles").quantize_rows(
            self.centers, normalization
        )
        get_kernels(self.permuted_labels, "assign").reassign_rows(
            self.index.quantize_rows(normalization),
            centers,
            self.index.metric_spec,
            self._bounds,
            drift,
            moved,
        )


def should_use_scan(
    n: int, k: int, d: int, get_ranges: Callable[[], ColumnRanges], *, is_single_use: bool
) -> bool:
    """Return whether brute force is fastest on a CPU for `n` rows, `k` centres and `d` features.

    `get_ranges` returns the rows' column ranges, and is called only if they decide.
    """
    if n * k * d <= CPU.max_unindexed_work:
        return True
    if d > CPU.max_filter_features:
        if is_single_use:
            return k <= max(16, CPU.max_scan_elements // d)
        size = k * d * max(1, d / CPU.max_scan_features)
        if size <= CPU.max_scan_elements:
            return True
        max_balanced_size = CPU.balanced_scan_factor * CPU.max_scan_elements
        return size <= max_balanced_size and _is_balanced(get_ranges())
    if is_single_use:
        return k <= CPU.max_single_scan_centers
    # Boxes prune once they are small, which takes about three times the rows for each feature.
    return d > 3 and n < CPU.min_filter_rows * 3 ** (d - 4)


def _is_balanced(ranges: ColumnRanges) -> bool:
    """Return whether no column has over half of the diagonal of the bounding box as its extent.

    Otherwise centres are too close for float32, and a scan compares many rows again in float64.
    """
    extents = ranges.high - ranges.low
    return bool(2 * np.max(extents) <= np.linalg.norm(extents))


def bound_drift(shift: Any, scale: Any, xp: Any = np) -> Any:
    """Return an upper bound on √`shift`·`scale` that still holds after rounding to float32."""
    return xp.minimum(xp.sqrt(shift) * (scale * (1 + 2**-20)) + 1e-30, 1e30) * (shift > 0)


def find_nearest_centers(X: Array, centers: Array) -> Array:
    """Return the int32 index (n,) of each row's nearest float64 centre, by Euclidean distance."""
    assignment = CenterAssignment(SearchIndex(X, MetricSpec(SUM, 2.0)), is_single_use=True)
    tuning = get_tuning(X)
    if centers.shape[0] > tuning.max_filter_centers and X.shape[1] <= tuning.max_filter_features:
        indices = find_k_nearest(
            assignment.index, SearchIndex(centers, assignment.index.metric_spec), 1
        )[0]
        return get_namespace(X).astype(indices[:, 0], get_namespace(X).int32)
    assignment.update_centers(get_namespace(X).asarray(centers, copy=True))
    return assignment.get_labels()
