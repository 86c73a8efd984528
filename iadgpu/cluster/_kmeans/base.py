"""The base of k-means and k-medians: initialisation, the best of several runs, and prediction."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import OutputArray
from iadgpu._core.arrays import Array, as_float64, asarray_like, to_host
from iadgpu._core.memory import check_available_memory
from iadgpu._core.sparse import match_format, to_dense
from iadgpu._core.state import State, StateReader
from iadgpu._core.validation import check_choice, check_integer, check_n_clusters, check_number
from iadgpu._ops.matrices.pairwise import compute_pairwise
from iadgpu._ops.metrics.metric import Metric, find_zero_rows
from iadgpu._ops.reductions.sums import FixedPointRows, choose_format
from iadgpu._ops.stream import supports_streaming
from iadgpu._ops.validation import ColumnRanges, check_rows, check_weights, get_result_dtype
from iadgpu.cluster._base import Clusterer, make_host_generator, warn_empty_clusters
from iadgpu.cluster._kmeans.embedding import ALL_ZERO_ROWS_MESSAGE, EmbeddedRows
from iadgpu.cluster._kmeans.plus_plus import seed_plus_plus
from iadgpu.cluster._kmeans.seeding import (
    InMemorySeedSource,
    choose_seeds,
    seed_farthest,
    seed_first,
    seed_random,
)
from iadgpu.cluster._kmeans.tolerance import Tolerance, estimate_variance
from iadgpu.distance._metric_state import export_metric, import_metric

SEEDINGS = {
    "k-means++": seed_plus_plus,
    "random": seed_random,
    "first": seed_first,
    "farthest": seed_farthest,
}
# Back ends round the inertia differently, which must not decide between runs.
_TIE_TOLERANCE = 1e-10


class InitialCenters(NamedTuple):
    """The centres from which one run starts."""

    centers: Array  # (k, d) float64, embedded
    seeds: np.ndarray | None  # their row indices, if they are rows


class KMeansResult(NamedTuple):
    """The result of one run."""

    centers: Array
    labels: Array | None  # None for partitioned rows, which are labelled after the fit.
    inertia: float
    n_iter: int


class KMeansData(NamedTuple):
    """What the driver needs from the training rows, whether in memory or in partitions."""

    metric: Metric
    ranges: ColumnRanges  # of the embedded rows
    estimate_variance: Callable[[], float]
    choose_start: Callable[[int, np.random.Generator], InitialCenters]  # given `n_clusters`
    # Given `n_clusters`, `max_iter` and the tolerance, it returns the function that makes one run.
    make_runner: Callable[[int, int, Tolerance], Callable[[InitialCenters], KMeansResult]]


class CenterClusterer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Clusterer):
    """Base class of centre-based clusterers. Subclasses supply the metric and the iteration."""

    _fitted_attributes: ClassVar = {
        "cluster_centers_": "finite[k,d]",
        "labels_": "int[n]<k",
        "inertia_": "float",
        "n_iter_": "int",
    }

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster `X` (n, d), whose rows count `sample_weight` (n,) times. `y` is ignored."""
        with ArrayContext(X) as context:
            X = self._check_rows(context, X, reset=True)
            prepare_data = partial(self._prepare_in_memory, context, X, sample_weight)
            best = self._fit_best_run(X.shape[0], prepare_data)
            assert best.labels is not None
            warn_empty_clusters(best.labels, best.centers.shape[0])
            self.cluster_centers_ = context.to_output(best.centers)
            self.labels_ = context.to_output(best.labels)
        return self

    @supports_streaming
    def predict(self, X: Any) -> OutputArray:
        """Return the int32 index (n,) of each row's nearest centre. Ties take the lowest."""
        with ArrayContext(X) as context:
            return context.to_output(self._assign_rows(context, X, None).get_labels())

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the negative inertia of `X` under the fitted centres. `y` is ignored."""
        with ArrayContext(X) as context:
            embedded = self._assign_rows(context, X, sample_weight)
            return -embedded.compute_inertia(embedded.get_labels())

    @supports_streaming
    def transform(self, X: Any) -> OutputArray:
        """Return the distances (n, n_clusters) to the centres: float32 if `X` is at most that."""
        with ArrayContext(X) as context:
            xp, original = context.xp, X
            X = self._check_rows(context, X, reset=False)
            dtype = get_result_dtype(original, X)
            centers = self._get_centers(context)
            n_bytes = X.shape[0] * centers.shape[0] * xp.finfo(dtype).bits // 8
            check_available_memory(
                X, n_bytes, "transform", "Pass fewer rows at a time, or use predict."
            )
            metric, rows, centers = self._metric.embed_pair(X, match_format(centers, X))
            return context.to_output(compute_pairwise(rows, centers, metric, dtype))

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> OutputArray:
        """Fit to `X` and return its distances to the centres. `y` is ignored."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def _export_state(self) -> State:
        return super()._export_state() | {"metric": export_metric(self._metric)}

    def _import_state(self, state: StateReader) -> None:
        super()._import_state(state)
        self._metric = import_metric(state.read_section("metric"))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.cluster_centers_.shape[0]

    def _get_centers(self, context: ArrayContext) -> Array:
        return as_float64(check_rows(context, self.cluster_centers_, "cluster_centers_"))

    def _assign_rows(self, context: ArrayContext, X: Any, sample_weight: Any) -> EmbeddedRows:
        X = self._check_rows(context, X, reset=False)
        weights = check_weights(context, sample_weight, X.shape[0])
        embedded = EmbeddedRows(X, weights, self._metric, is_single_use=True)
        embedded.assign(self._get_centers(context))
        return embedded

    def _fit_best_run(self, n_rows: int, prepare_data: Callable[[], KMeansData]) -> KMeansResult:
        """Run every start and return the one of minimum inertia, the first on ties.

        Sets all fitted attributes but the arrays. Parameters are validated before any work.
        """
        max_iter, tol = check_integer(self.max_iter, "max_iter"), check_number(self.tol, "tol")
        n_starts, rng = self._count_starts(), make_host_generator(self.random_state)
        k, data = check_n_clusters(self.n_clusters, n_rows), prepare_data()
        tolerance = Tolerance(tol, data.ranges, data.metric.metric_spec.w, data.estimate_variance)
        run_from = data.make_runner(k, max_iter, tolerance)
        best = run_from(data.choose_start(k, rng))
        for _ in range(1, n_starts):
            run = run_from(data.choose_start(k, rng))
            best = run if run.inertia < best.inertia * (1 - _TIE_TOLERANCE) else best
        self._metric, self.inertia_, self.n_iter_ = data.metric, best.inertia, best.n_iter
        return best

    def _prepare_in_memory(self, context: ArrayContext, X: Array, sample_weight: Any) -> KMeansData:
        weights = check_weights(context, sample_weight, X.shape[0])
        metric = self._make_metric(X, weights)
        embedded = EmbeddedRows(X, weights, metric)
        index, effective_weights = embedded.assignment.index, embedded.get_effective_weights()
        if (
            metric.is_angular
            and effective_weights is not None
            and not to_host(context.xp.any(effective_weights > 0))
        ):
            raise ValueError(ALL_ZERO_ROWS_MESSAGE)
        fixed = choose_format(index.rows, effective_weights, index.ranges)
        fixed_point_rows = FixedPointRows(
            index.rows, effective_weights, fixed._replace(scales=asarray_like(X, fixed.scales))
        )

        def apply_to_rows(function: Callable[..., Any], *args: Any) -> Any:
            return function(fixed_point_rows, index.metric_spec, *args)

        def make_runner(
            k: int, max_iter: int, tolerance: Tolerance
        ) -> Callable[[InitialCenters], KMeansResult]:
            refine = self._make_refiner(embedded, fixed_point_rows, k, max_iter, tolerance)

            def run_from(start: InitialCenters) -> KMeansResult:
                n_iter = refine(start)
                centers, labels = embedded.finalize_centers(), embedded.get_labels()
                return KMeansResult(centers, labels, embedded.compute_inertia(labels), n_iter)

            return run_from

        return KMeansData(
            metric,
            index.ranges,
            partial(estimate_variance, apply_to_rows, fixed),
            partial(
                self._initialize_centers,
                context,
                X,
                metric,
                InMemorySeedSource(embedded.assignment),
                effective_weights,
            ),
            make_runner,
        )

    def _count_starts(self) -> int:
        rule = check_choice(self.init, "init", SEEDINGS) if isinstance(self.init, str) else None
        if isinstance(self.n_init, str):
            check_choice(self.n_init, "n_init", ("auto",))
            return 10 if rule == "random" or callable(self.init) else 1
        n_init = check_integer(self.n_init, "n_init")
        if n_init > 1 and (rule == "first" or not (rule or callable(self.init))):
            message = f"init fixes the first centres, so the search runs once, not n_init={n_init}."
            warnings.warn(message, RuntimeWarning, stacklevel=4)
            return 1
        return n_init

    def _initialize_centers(
        self,
        context: ArrayContext,
        X: Array,
        metric: Metric,
        seed_source: Any,
        weights: Array | None,
        k: int,
        rng: np.random.Generator,
    ) -> InitialCenters:
        init = self.init
        if isinstance(init, str):
            seeds = choose_seeds(SEEDINGS[init], seed_source, weights, k, rng)
            return InitialCenters(
                as_float64(to_dense(seed_source.take_rows(context.to_device(np.resize(seeds, k))))),
                seeds,
            )
        if callable(init):
            state = np.random.RandomState(rng.integers(2**32))
            init = init(context.to_output(X), k, random_state=state)
        init = to_dense(check_rows(context, init, "init", allow_sparse=True))
        if init.shape != (k, X.shape[1]):
            raise ValueError(
                f"init must have shape (n_clusters, n_features) = {(k, X.shape[1])}, "
                f"got {init.shape}."
            )
        centers = metric.embed_rows(context.xp.astype(init, context.xp.float64, copy=True))
        if metric.is_angular and to_host(context.xp.any(find_zero_rows(centers))):
            raise ValueError("init has a zero row, which has no direction under metric='cosine'.")
        return InitialCenters(centers, None)

    def _make_metric(self, X: Array, weights: Array | None) -> Metric:
        raise NotImplementedError

    def _make_refiner(
        self,
        embedded: EmbeddedRows,
        fixed_point_rows: FixedPointRows,
        k: int,
        max_iter: int,
        tolerance: Tolerance,
    ) -> Callable[[InitialCenters], int]:
        """Return a function that iterates from given centres and returns the iteration count.

        It leaves the final centres and labels in `embedded`.
        """
        raise NotImplementedError
