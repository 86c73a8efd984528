"""Row-by-row transfers between clusters on the host, for MacQueen and Hartigan-Wong k-means."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from iadgpu._core.arrays import Array, asarray_like, get_namespace, to_host
from iadgpu._core.jit import jit_inline
from iadgpu._core.progress import track_progress
from iadgpu._kernels.cpu.find import find_index
from iadgpu._kernels.cpu.lanes import lane_min, load, load_item, splat
from iadgpu._ops.reductions.sums import FixedPointRows, compute_group_means
from iadgpu._ops.search.assign import CenterAssignment
from iadgpu.cluster._kmeans.embedding import project_onto_sphere
from iadgpu.cluster._kmeans.lloyd import MeanClusters, run_lloyd
from iadgpu.cluster._kmeans.tolerance import Tolerance

WIDTH = 16  # Centres compared at once: enough independent sums to hide the latency of adding.
_CHUNK_ELEMENTS = 1 << 25  # Tens of milliseconds per call, so that Python can handle Ctrl-C.


class SequentialClusters(NamedTuple):
    """Host rows and their clusters. Arrays over clusters are padded to a multiple of `WIDTH`."""

    rows: np.ndarray  # (n, d)
    weights: np.ndarray  # (n,)
    w: np.ndarray  # (d,): the weights of the features
    labels: np.ndarray  # (n,) int32
    centers: np.ndarray  # (d, padded), padded with NaN, which fails every comparison
    masses: np.ndarray  # (padded,): the total weight, or on the sphere the length of the sum
    sizes: np.ndarray  # (padded,) int64: the number of rows of positive weight
    costs: np.ndarray  # (padded,) scratch
    spherical: bool


class SequentialRun:
    """One run of a sequential algorithm: `clusters` on the host, exact means on the device."""

    def __init__(
        self,
        assignment: CenterAssignment,
        fixed_point_rows: FixedPointRows,
        tolerance: Tolerance,
        *,
        spherical: bool,
    ) -> None:
        self.assignment, self._fixed_point_rows, self._tolerance = (
            assignment,
            fixed_point_rows,
            tolerance,
        )
        self._project = project_onto_sphere if spherical else None
        rows = to_host(fixed_point_rows.rows)
        self._rows = np.ascontiguousarray(rows, np.result_type(rows, np.float32))
        weights = (
            np.ones(len(rows))
            if fixed_point_rows.weights is None
            else to_host(fixed_point_rows.weights)
        )
        self._weights = np.ascontiguousarray(weights)

    def start_from_centers(self, centers: Array) -> SequentialClusters:
        """Initialise and return clusters that have `centers` and no rows."""
        self._k, d = centers.shape
        padded, w = -(-self._k // WIDTH) * WIDTH, self.assignment.index.metric_spec.w
        self.clusters = SequentialClusters(
            self._rows,
            self._weights,
            np.ones(d) if w is None else w,
            np.full(len(self._rows), -1, np.int32),
            np.full((d, padded), np.nan),
            np.zeros(padded),
            np.zeros(padded, np.int64),
            np.empty(padded),
            self._project is not None,
        )
        self.clusters.centers[:, : self._k] = to_host(centers).T
        return self.clusters

    def start_from_nearest(self, centers: Array) -> SequentialClusters:
        """Initialise and return clusters from each row's nearest of `centers`, centred at their
        means.
        """
        self._assign_without_empty_clusters(centers, 1)
        clusters = self.start_from_centers(self.assignment.centers)
        clusters.labels[:] = to_host(self.assignment.get_labels())
        clusters.sizes[: self._k] = np.bincount(
            clusters.labels[self._weights > 0], minlength=self._k
        )
        self._recompute_means()
        return clusters

    def iter_chunks(self) -> Iterator[tuple[int, int]]:
        """Yield `(start, stop)` ranges that cover the rows in order."""
        n, step = len(self._rows), max(1, _CHUNK_ELEMENTS // (self.clusters.centers.size + 256))
        return ((start, min(start + step, n)) for start in range(0, n, step))

    def run_passes(self, run_pass: Callable[[], bool], max_iter: int, *, means: bool = True) -> int:
        """Call `run_pass` until it returns False or the centres converge. Return the pass count.

        With `means`, each pass ends on the exact means, so that rounding cannot build up. The
        final means, and the labels that are nearest to them, are left in the assignment.
        """
        centers, n_iter, converged = self.clusters.centers[:, : self._k], 0, False
        with track_progress("k-means", max_iter, "pass") as advance:
            while n_iter < max_iter and not converged:
                previous = centers.copy()
                changed = run_pass()
                if means and changed:
                    self._recompute_means()
                shift = float((((centers - previous) ** 2).sum(axis=1) * self.clusters.w).sum())
                n_iter, converged = n_iter + 1, not changed or self._tolerance.is_met(shift)
                advance(1)
        self._assign_without_empty_clusters(self._recompute_means(), max(1, max_iter - n_iter))
        return n_iter

    def _recompute_means(self) -> Array:
        clusters, rows = self.clusters, self._fixed_point_rows.rows
        old_centers = asarray_like(rows, clusters.centers[:, : self._k].T.copy())
        labels = asarray_like(rows, clusters.labels.clip(0))  # A row of weight 0 may have no label.
        centers, weights = compute_group_means(self._fixed_point_rows, labels, old_centers)
        clusters.masses[: self._k] = to_host(weights)
        if self._project:
            clusters.masses[: self._k] *= np.linalg.norm(to_host(centers), axis=1)
            centers = self._project(centers, old_centers)
        clusters.centers[:, : self._k] = to_host(centers).T
        return centers

    def _assign_without_empty_clusters(self, centers: Array, steps: int) -> None:
        """Assign the rows. While a cluster is empty, run `steps` Lloyd iterations to reseed."""
        assignment, xp = self.assignment, get_namespace(centers)
        assignment.update_centers(centers)
        for _ in range(centers.shape[0]):
            if np.bincount(to_host(assignment.get_labels()), self._weights, centers.shape[0]).all():
                return
            clusters = MeanClusters(
                assignment, self._fixed_point_rows, centers.shape[0], self._project
            )
            run_lloyd(clusters, centers, steps, self._tolerance.is_met)
            if to_host(xp.all(assignment.centers == centers)):
                return
            centers = assignment.centers


@jit_inline
def compute_rdist(clusters: SequentialClusters, i: int, j: int) -> float:
    """Return the weighted squared distance between row `i` and centre `j`."""
    rdist = 0.0
    for f in range(clusters.rows.shape[1]):
        delta = clusters.rows[i, f] - clusters.centers[f, j]
        rdist += delta * delta * clusters.w[f]
    return rdist


@jit_inline
def compute_rdist_lanes(clusters: SequentialClusters, i: int, first: int) -> Array:
    """Return the weighted squared distances from row `i` to the `WIDTH` centres from `first`."""
    d, padded = clusters.centers.shape
    rdist = splat(0.0, WIDTH)
    for f in range(d):
        delta = load_item(clusters.rows, i * d + f) - load(
            clusters.centers, f * padded + first, WIDTH
        )
        rdist = rdist + delta * delta * load_item(clusters.w, f)
    return rdist


@jit_inline
def find_min_index(costs: Array, min_lanes: Array) -> int:
    """Return the lowest index at which `costs` equals the minimum of `min_lanes`."""
    return find_index(costs, len(costs), lane_min(min_lanes))


@jit_inline
def can_leave(clusters: SequentialClusters, i: int) -> bool:
    """Return whether row `i` has positive weight, and so does its cluster without it."""
    j, weight = clusters.labels[i], clusters.weights[i]
    has_remainder = clusters.spherical or clusters.masses[j] > weight
    return weight > 0 and clusters.sizes[j] > 1 and has_remainder


@jit_inline
def add_row(clusters: SequentialClusters, i: int, j: int, weight: float) -> None:
    """Update centre `j` for adding row `i`, or with a negative `weight` for removing it."""
    rows, centers, mass = clusters.rows, clusters.centers, clusters.masses[j]
    # Rounding must not move a centre that equals the row, or duplicates never converge.
    if clusters.spherical and (mass + weight <= 0 or compute_rdist(clusters, i, j) > 0):
        squared_length = 0.0
        for f in range(rows.shape[1]):
            squared_length += (mass * centers[f, j] + weight * rows[i, f]) ** 2
        clusters.masses[j] = length = np.sqrt(squared_length)
        if length > 0:
            for f in range(rows.shape[1]):
                centers[f, j] = (mass * centers[f, j] + weight * rows[i, f]) / length
    else:
        clusters.masses[j] = mass + weight
        for f in range(rows.shape[1]):
            centers[f, j] += (rows[i, f] - centers[f, j]) * weight / (mass + weight)


@jit_inline
def transfer_row(clusters: SequentialClusters, i: int, target: int) -> None:
    """Move row `i` to cluster `target`, and update both centres."""
    source = clusters.labels[i]
    add_row(clusters, i, source, -clusters.weights[i])
    add_row(clusters, i, target, clusters.weights[i])
    clusters.sizes[source] -= 1
    clusters.sizes[target] += 1
    clusters.labels[i] = target
