"""The k-means estimator."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import Array, to_host_if_array
from iadgpu._core.config import applies_n_jobs
from iadgpu._core.validation import check_choice
from iadgpu._ops.metrics.metric import Metric, make_metric
from iadgpu._ops.reductions.sums import FixedPointRows
from iadgpu._ops.validation import check_weights
from iadgpu.cluster._base import warn_empty_clusters
from iadgpu.cluster._kmeans.base import CenterClusterer, InitialCenters, KMeansData, KMeansResult
from iadgpu.cluster._kmeans.compiled_loop import run_compiled_loop, should_use_compiled_loop
from iadgpu.cluster._kmeans.embedding import (
    EmbeddedRows,
    project_onto_sphere,
    remove_feature_weights,
)
from iadgpu.cluster._kmeans.hartigan_wong import run_hartigan_wong
from iadgpu.cluster._kmeans.lloyd import MeanClusters, move_centers, run_lloyd
from iadgpu.cluster._kmeans.macqueen import run_macqueen, run_online
from iadgpu.cluster._kmeans.partitioned import PartitionedMeans, RowPartition, RowPartitions
from iadgpu.cluster._kmeans.sequential import SequentialRun
from iadgpu.cluster._kmeans.streaming import StreamedPartitions
from iadgpu.cluster._kmeans.tolerance import Tolerance

_LLOYD_NAMES = ("lloyd", "elkan")
_ALGORITHMS = (*_LLOYD_NAMES, "macqueen", "online", "hartigan-wong")
_METRICS = ("euclidean", "mahalanobis", "cosine")


class KMeans(CenterClusterer):
    """k-means clustering, on the back end of the array that it is given.

    Every label is the nearest centre by direct float64 arithmetic, and ties take the lowest
    index. Memory is linear in the input: no n × k matrix is formed, except by `transform`.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    init : "k-means++", "random", "first", "farthest", array (n_clusters, d) or callable
        Greedy k-means++; rows drawn by weight; the first rows; or a random row and then always
        the row farthest from those chosen. A callable is given `(X, n_clusters, random_state)`
        and returns centres.
    n_init : "auto" or int
        The number of runs; the one of minimum inertia is kept. "auto" is 10 for "random" and
        for a callable, and otherwise 1.
    max_iter : int
        The maximum number of iterations, or passes over the rows, of one run.
    tol : float
        A run stops when the squared shifts of the centres sum to at most `tol` times the mean
        variance of the features, without outliers that cause over 90% of it. With 0 it stops when
        no label changes.
    algorithm : "lloyd", "macqueen", "online" or "hartigan-wong"
        Lloyd (1982) moves all centres at once. MacQueen (1967), in R's form or the online one,
        and Hartigan and Wong (1979) move them row by row, so they copy `X` to the host.
        "elkan" is "lloyd", whose result it has by definition. Only they take sparse `X`.
    metric : "euclidean", "mahalanobis" or "cosine"
        "cosine" is spherical k-means, in which a zero row takes label 0 and moves no centre.
    metric_params : dict, optional
        `w` weights the features for "euclidean" and "cosine". `VI` is the inverse covariance for
        "mahalanobis", which is otherwise estimated from `X`.
    random_state : int, RandomState, Generator or None
        Seeds the initialisation, identically on every back end.
    verbose : int
        If not 0, `fit` draws progress bars.
    copy_x : bool
        Has no effect, since `X` is never modified.

    Attributes
    ----------
    cluster_centers_ : float64 array (n_clusters, d)
        In the units of `X`; for "cosine", of length 1.
    labels_ : int32 array (n,)
        Always equal to `predict(X)`.
    inertia_ : float
        The weighted sum of squared distances to the centres; for "cosine", of distances.
    n_iter_ : int
        The number of iterations of the best run.
    n_features_in_ : int
    feature_names_in_ : array of str, if `X` has column names

    References
    ----------
    Lloyd (1982), "Least squares quantization in PCM".
    MacQueen (1967), "Some methods for classification and analysis of multivariate observations".
    Hartigan and Wong (1979), "Algorithm AS 136: a k-means clustering algorithm".

    Examples
    --------
    >>> from iadgpu.cluster import KMeans
    >>> model = KMeans(2, init=[[0], [10]]).fit([[0], [1], [10], [12]])
    >>> model.cluster_centers_.tolist(), model.predict([[9]]).tolist()
    ([[0.5], [11.0]], [1])
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        algorithm: str = "lloyd",
        metric: str = "euclidean",
        metric_params: Mapping[str, Any] | None = None,
        random_state: Any = None,
        verbose: int = 0,
        copy_x: bool = True,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.algorithm = algorithm
        self.metric = metric
        self.metric_params = metric_params
        self.random_state = random_state
        self.verbose = verbose
        self.copy_x = copy_x

    @applies_n_jobs
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster `X` (n, d), whose rows count `sample_weight` (n,) times. `y` is ignored.

        Lloyd's algorithm streams a memory map, or a host array that the GPU cannot hold, under
        the Euclidean and cosine metrics. The result is that of a fit in memory.
        """
        with ArrayContext(X) as context:
            if not (context.must_stream(X) and self._supports_partitions()):
                return super().fit(X, y, sample_weight)
            with ArrayContext(X, on_host=True) as host:
                metric = self._make_metric(self._check_rows(host, X[:1], reset=True), None)
                weights = check_weights(host, sample_weight, len(X))
            partitions = StreamedPartitions(context, X, to_host_if_array(weights), metric)

            def choose_start(k: int, rng: np.random.Generator) -> InitialCenters:
                effective_weights = (
                    partitions.effective_weights if isinstance(self.init, str) else None
                )
                return self._initialize_centers(
                    host, X, metric, partitions, effective_weights, k, rng
                )

            self._fit_partitions(partitions, metric, choose_start)
            self.labels_ = partitions.predict_labels(self.cluster_centers_)
            warn_empty_clusters(self.labels_, self.n_clusters)
        return self

    def _supports_partitions(self) -> bool:
        return self.algorithm in _LLOYD_NAMES and self.metric != "mahalanobis"

    def _accepts_sparse(self) -> bool:
        return self._supports_partitions()

    def _fit_partitions(
        self,
        partitions: RowPartitions,
        metric: Metric,
        start: Callable[[int, np.random.Generator], InitialCenters],
    ) -> None:
        """Set all fitted attributes but `labels_`, from rows in partitions."""

        def prepare_data() -> KMeansData:
            clusters = PartitionedMeans(partitions, metric)

            def run_from(
                max_iter: int, tolerance: Tolerance, start: InitialCenters
            ) -> KMeansResult:
                n_iter = run_lloyd(clusters, start.centers, max_iter, tolerance.is_met)
                centers = remove_feature_weights(clusters.current_centers, metric)
                return KMeansResult(
                    centers,
                    None,
                    partitions.sum_partitions(
                        RowPartition.compute_inertia, metric.embed_rows(centers)
                    ),
                    n_iter,
                )

            return KMeansData(
                metric,
                clusters.ranges,
                clusters.estimate_variance,
                start,
                lambda _, max_iter, tolerance: partial(run_from, max_iter, tolerance),
            )

        self.cluster_centers_ = self._fit_best_run(partitions.shape[0], prepare_data).centers

    def _make_metric(self, X: Array, weights: Array | None) -> Metric:
        check_choice(self.algorithm, "algorithm", _ALGORITHMS)
        check_choice(self.metric, "metric", _METRICS)
        return make_metric(self.metric, self.metric_params, X, weights=weights)

    def _make_refiner(
        self,
        embedded: EmbeddedRows,
        fixed_point_rows: FixedPointRows,
        k: int,
        max_iter: int,
        tolerance: Tolerance,
    ) -> Callable[[InitialCenters], int]:
        assignment, spherical = embedded.assignment, embedded.metric.is_angular
        if self.algorithm in _LLOYD_NAMES or k == 1:  # With one cluster no row can move.
            clusters = MeanClusters(
                assignment, fixed_point_rows, k, project_onto_sphere if spherical else None
            )

            def reseed_clusters(centers: Array, labels: Array) -> tuple[Array, np.ndarray]:
                assignment.set_assignment(centers, labels)
                return move_centers(clusters, centers)

            def refine_with_lloyd(start: InitialCenters) -> int:
                if spherical or not should_use_compiled_loop(fixed_point_rows.rows, 1, k):
                    return run_lloyd(clusters, start.centers, max_iter, tolerance.is_met)
                limits = np.array([tolerance.get_max_shift()], np.float64)
                problem = fixed_point_rows, assignment.index.metric_spec, start.centers[None]
                result = run_compiled_loop(*problem, max_iter, limits, reseed_clusters)
                assignment.set_assignment(result.centers[0], result.labels[0])
                return int(result.n_iter[0])

            return refine_with_lloyd
        run = SequentialRun(assignment, fixed_point_rows, tolerance, spherical=spherical)
        if self.algorithm == "online":
            return lambda start: run_online(run, start.centers, start.seeds, max_iter)
        run_algorithm = run_macqueen if self.algorithm == "macqueen" else run_hartigan_wong
        return lambda start: run_algorithm(run, start.centers, max_iter)
