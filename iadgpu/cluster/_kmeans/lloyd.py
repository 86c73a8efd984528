"""Lloyd's iteration: assign every row, move every centre, repeat."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from iadgpu._core.arrays import Array, asarray_like, get_namespace, take_rows, to_host
from iadgpu._core.progress import track_progress
from iadgpu._kernels.structures import MetricSpec
from iadgpu._ops.metrics.rdist import compute_paired_rdists
from iadgpu._ops.reductions.sums import (
    FixedPointRows,
    RunningSums,
    compute_means,
    sum_groups_fixed_point,
)
from iadgpu._ops.reductions.top_k import find_smallest
from iadgpu._ops.search.assign import CenterAssignment


class LloydClusters(Protocol):
    """The interface of `run_lloyd` to the rows, whether in memory or in partitions."""

    metric_spec: MetricSpec  # measures the squared shifts of the centres

    def assign(self, centers: Array, shifts: np.ndarray | None = None) -> None:
        """Assign each row to its nearest centre. `shifts` are the centres' squared moves."""

    def compute_centers(
        self, old_centers: Array, empty_clusters: np.ndarray | None = None
    ) -> tuple[Array, Array]:
        """Return the next centres and their weights, reseeding `empty_clusters` at the farthest
        rows.
        """


def run_lloyd(
    clusters: LloydClusters, centers: Array, max_iter: int, is_converged: Callable[[float], bool]
) -> int:
    """Refine float64 `centers` (k, d), and return the number of iterations.

    The rows are left assigned to the final centres. `is_converged` is given their summed squared
    shift.
    """
    clusters.assign(centers)
    n_iter, converged = 0, False
    with track_progress("centres", max_iter, "iteration") as advance:
        while n_iter < max_iter and not converged:
            centers, shifts = move_centers(clusters, centers)
            if shifts.any():
                clusters.assign(centers, shifts)
            n_iter, converged = n_iter + 1, is_converged(float(shifts.sum()))
            advance(1)
    return n_iter


def move_centers(clusters: LloydClusters, centers: Array) -> tuple[Array, np.ndarray]:
    """Return the next centres, with empty clusters reseeded, and their squared shifts."""
    xp, k = get_namespace(centers), centers.shape[0]

    def compute_moves(empty_clusters: np.ndarray | None) -> tuple[Array, np.ndarray, np.ndarray]:
        new_centers, weights = clusters.compute_centers(centers, empty_clusters)
        shifts = compute_paired_rdists(new_centers, centers, clusters.metric_spec)
        stats = to_host(xp.concat([weights, shifts]))
        return new_centers, stats[:k], stats[k:]

    new_centers, weights, shifts = compute_moves(None)
    if not weights.all():
        new_centers, _, shifts = compute_moves(np.flatnonzero(weights == 0))
    return new_centers, shifts


class MeanClusters:
    """`LloydClusters` centred at their means, or at `project(means, old_centers)`."""

    def __init__(
        self,
        assignment: CenterAssignment,
        fixed_point_rows: FixedPointRows,
        k: int,
        project: Callable[[Array, Array], Array] | None = None,
    ) -> None:
        self._assignment = assignment
        self._running_sums = RunningSums(fixed_point_rows, k)
        self._project = project
        self.metric_spec, self.assign = assignment.index.metric_spec, assignment.update_centers

    def compute_centers(
        self, old_centers: Array, empty_clusters: np.ndarray | None = None
    ) -> tuple[Array, Array]:
        assignment = self._assignment
        fixed_point_rows = self._running_sums.fixed_rows
        k = old_centers.shape[0]
        self._running_sums.update_labels(assignment.permuted_labels, assignment.order)
        sums = self._running_sums.sums
        if empty_clusters is not None:
            labels = assignment.get_labels()
            rows, targets = select_reseed_rows(
                assignment, labels, fixed_point_rows.weights, empty_clusters
            )
            if rows.shape[0]:
                sums = sums + sum_groups_fixed_point(fixed_point_rows, targets, k, rows)
                sums = sums - sum_groups_fixed_point(
                    fixed_point_rows, take_rows(labels, rows), k, rows
                )
        new_centers, weights = compute_means(sums, fixed_point_rows.fixed, old_centers)
        return new_centers if self._project is None else self._project(
            new_centers, old_centers
        ), weights


def select_reseed_rows(
    assignment: CenterAssignment, labels: Array, weights: Array | None, empty_clusters: np.ndarray
) -> tuple[Array, Array]:
    """Return `(row_indices, cluster_indices)`: at most one row per empty cluster, in decreasing
    order of distance to its assigned centre.
    """
    rdists = assignment.compute_rdists(labels)
    if weights is not None:
        rdists = get_namespace(labels).where(weights > 0, rdists, 0.0)
    rows = find_smallest(-rdists, len(empty_clusters))
    rows = rows[take_rows(rdists, rows) > 0]  # A row equal to its centre cannot seed another.
    return rows, asarray_like(labels, empty_clusters[: rows.shape[0]].astype(np.int32))
