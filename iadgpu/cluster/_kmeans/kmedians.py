"""k-medians: Lloyd's loop with Manhattan distances and coordinate-wise medians."""

from collections.abc import Callable
from typing import Any

import numpy as np

from iadgpu._core.arrays import Array, as_float64, put_rows
from iadgpu._kernels.structures import SUM, MetricSpec
from iadgpu._ops.metrics.metric import Metric, make_metric
from iadgpu._ops.reductions.medians import GroupMedians
from iadgpu._ops.reductions.sums import FixedPointRows
from iadgpu._ops.search.assign import CenterAssignment
from iadgpu.cluster._kmeans.base import CenterClusterer, InitialCenters
from iadgpu.cluster._kmeans.embedding import EmbeddedRows
from iadgpu.cluster._kmeans.lloyd import run_lloyd, select_reseed_rows
from iadgpu.cluster._kmeans.tolerance import Tolerance


class KMedians(CenterClusterer):
    """k-medians: minimise the sum of Manhattan distances, so that outliers barely move a centre.

    Each row is assigned to its nearest centre, the lowest index on ties. A median between two
    middle values is their midpoint. Memory is linear in the input.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    init : "k-means++", "random", "first", "farthest", array (n_clusters, d) or callable
        As for `KMeans`, with Manhattan distances instead of squared Euclidean ones.
    n_init : "auto" or int, default="auto"
        The number of runs; the one of minimum inertia is kept. "auto" is 10 for "random" and
        for a callable, and otherwise 1.
    max_iter : int, default=300
        The maximum number of iterations of one run.
    tol : float, default=1e-4
        A run stops when the squared shifts of the centres sum to at most `tol` times the mean
        variance of the features, outliers excluded.
    random_state : int, RandomState, Generator or None
        Seeds the initialisation.

    Attributes
    ----------
    cluster_centers_ : float64 array (n_clusters, d)
        The coordinate-wise weighted medians.
    labels_ : int32 array (n,)
        Always equal to `predict(X)`.
    inertia_ : float
        The weighted sum of Manhattan distances to the centres.
    n_iter_ : int
        The number of iterations of the best run.

    References
    ----------
    Bradley, Mangasarian and Street (1997), "Clustering via concave minimization".

    Examples
    --------
    >>> from iadgpu.cluster import KMedians
    >>> model = KMedians(2, init=[[0], [20]]).fit([[0], [1], [5], [20], [21], [29]])
    >>> model.cluster_centers_.tolist()
    [[1.0], [21.0]]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _make_metric(self, X: Array, weights: Array | None) -> Metric:
        return make_metric("cityblock", None, X)

    def _make_refiner(
        self,
        embedded: EmbeddedRows,
        fixed_point_rows: FixedPointRows,
        k: int,
        max_iter: int,
        tolerance: Tolerance,
    ) -> Callable[[InitialCenters], int]:
        clusters = MedianClusters(embedded.assignment, fixed_point_rows.weights)
        return lambda start: run_lloyd(clusters, start.centers, max_iter, tolerance.is_met)


class MedianClusters:
    """`LloydClusters` whose centres are coordinate-wise medians."""

    def __init__(self, assignment: CenterAssignment, weights: Array | None) -> None:
        self._assignment, self._weights = assignment, weights
        self._medians = GroupMedians(assignment.index.rows, weights)
        self.metric_spec, self.assign = MetricSpec(SUM, 2.0), assignment.update_centers

    def compute_centers(
        self, old_centers: Array, empty_clusters: np.ndarray | None = None
    ) -> tuple[Array, Array]:
        labels = self._assignment.get_labels()
        if empty_clusters is not None:
            labels = put_rows(
                labels, *select_reseed_rows(self._assignment, labels, self._weights, empty_clusters)
            )
        medians, has_weight = self._medians(labels, old_centers)
        return medians, as_float64(has_weight)
