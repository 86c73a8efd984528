"""Mini-batch k-means (Sculley 2010)."""

import math
import warnings
from typing import Any, ClassVar, Self

import numpy as np

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import OutputArray
from iadgpu._core.arrays import Array, asarray_like, get_namespace, put_rows, take_rows, to_host
from iadgpu._core.config import applies_n_jobs
from iadgpu._core.progress import track_progress
from iadgpu._core.state import State, StateReader
from iadgpu._core.validation import check_integer, check_n_clusters, check_number
from iadgpu._ops.metrics.metric import Metric, make_metric
from iadgpu._ops.reductions.sums import (
    FixedPointRows,
    compute_group_means,
    make_fixed_point_rows,
)
from iadgpu._ops.validation import check_weights
from iadgpu.cluster._base import make_host_generator, warn_empty_clusters
from iadgpu.cluster._kmeans.base import CenterClusterer
from iadgpu.cluster._kmeans.embedding import EmbeddedRows
from iadgpu.cluster._kmeans.seeding import InMemorySeedSource, take_centers
from iadgpu.cluster._kmeans.tolerance import estimate_variance

_TIE_TOLERANCE = 1e-10  # Back ends round the inertia differently, which must not decide.


class MiniBatchKMeans(CenterClusterer):
    """k-means that updates the centres from small random batches, on the back end of `X`.

    Each centre is the running mean of the rows that were assigned to it. The method subsamples by
    definition, so its inertia is usually a little above that of `KMeans`. Every label is the
    exactly nearest centre, and ties take the lowest index. `X` may be sparse.

    Parameters
    ----------
    n_clusters : int, default=8
    init : str, array (n_clusters, d) or callable, default="k-means++"
        As for `KMeans`, applied to a sample of `init_size` rows.
    max_iter : int, default=100
        The maximum number of rows drawn, in multiples of the number of rows of `X`.
    batch_size : int, default=1024
        Rows are drawn with replacement, in proportion to their weights. If `X` has no more rows,
        each batch is all of it. Use 65,536 or more on a GPU, where each step has a fixed cost.
    verbose : int, default=0
        If not 0, `fit` draws a progress bar.
    compute_labels : bool, default=True
        Whether to set `labels_` and the exact `inertia_`, which takes one pass over `X`.
    random_state : int, RandomState, Generator or None
    tol : float, default=0
        If positive, `fit` stops when a step's squared shifts of the centres sum to at most `tol`
        times the mean variance of the features.
    max_no_improvement : int or None, default=10
        `fit` stops after this many steps without a new minimum of the smoothed batch inertia.
    init_size : int, optional
        By default 3·max(batch_size, n_clusters).
    n_init : "auto" or int, default="auto"
        How many initialisations are compared on one sample. "auto" is 3 for "random" and for a
        callable, and otherwise 1.
    reassignment_ratio : float, default=0.01
        A centre with less than this fraction of the largest centre's weight moves to a random row.

    Attributes
    ----------
    cluster_centers_ : float64 array (n_clusters, d)
    labels_ : int32 array (n,)
        `predict` of the rows of the last call. Only with `compute_labels`.
    inertia_ : float
        Their weighted sum of squared distances; without `compute_labels`, an estimate.
    n_iter_ : int
        The number of rows drawn by `fit` divided by n, rounded up.
    n_steps_ : int
        The number of batches.

    References
    ----------
    Sculley (2010), "Web-scale k-means clustering".

    Examples
    --------
    >>> from iadgpu.cluster import MiniBatchKMeans
    >>> model = MiniBatchKMeans(2, init=[[0.0], [10.0]])
    >>> model.partial_fit([[0], [10]]).partial_fit([[2], [14]]).cluster_centers_.tolist()
    [[1.0], [12.0]]
    """

    _fitted_marker = "cluster_centers_"
    _fitted_attributes: ClassVar = {"labels_": "int[n]<k?", "n_iter_": "int?", "n_steps_": "int"}

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Any = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio

    @applies_n_jobs
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster `X` (n, d), whose rows count `sample_weight` (n,) times. `y` is ignored."""
        max_iter, tol = check_integer(self.max_iter, "max_iter"), check_number(self.tol, "tol")
        max_stalled_steps: float = math.inf
        if self.max_no_improvement is not None:
            max_stalled_steps = check_integer(self.max_no_improvement, "max_no_improvement", 0)
        with ArrayContext(X) as context:
            X = self._check_rows(context, X, reset=True)
            weights = check_weights(context, sample_weight, X.shape[0])
            sampler, fixed_rows = _RowSampler(weights, X.shape[0]), make_fixed_point_rows(X)
            centers = self._initialize_state(context, X, sampler)
            size = min(check_integer(self.batch_size, "batch_size"), sampler.row_count)
            max_shift = tol and tol * self._estimate_variance(X, weights)
            step_count = max_iter * sampler.row_count // size
            smoothing = min(2 * size / (sampler.row_count + 1), 1.0)
            smoothed, minimum, stalled_steps = 0.0, math.inf, 0
            with track_progress("mini-batches", step_count, "step") as advance:
                for step in range(step_count):
                    if size < sampler.row_count:
                        batch = fixed_rows.take_subset(
                            asarray_like(X, sampler.draw_rows(self._rng, size))
                        )
                    elif not step:  # Drawing with replacement would only miss rows.
                        batch = sampler.take_all_rows(X)
                    centers, inertia, shift = self._update_centers(centers, batch)
                    advance(1)
                    # The first batch measures the initial centres, so the average restarts.
                    smoothed += (inertia / size - smoothed) * (smoothing if step > 1 else 1.0)
                    stalled_steps += 1
                    if step and smoothed < minimum * (1 - _TIE_TOLERANCE):
                        minimum, stalled_steps = smoothed, 0
                    if step and (
                        stalled_steps >= max_stalled_steps or (tol and shift <= max_shift)
                    ):
                        break
            self.n_iter_ = math.ceil(self.n_steps_ * size / sampler.row_count)
            # Drawn rows have weight 1, which `partial_fit` continues in the units of the weights.
            self._center_weights *= sampler.weight_sum / sampler.row_count
            labels = self._store_centers(
                context, X, weights, centers, smoothed * sampler.weight_sum
            )
            if labels is not None:
                warn_empty_clusters(labels, centers.shape[0])
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Update the centres with all of `X` (n, d) as one batch. `y` is ignored.

        The first call also initialises them, and so needs at least `n_clusters` rows.
        """
        is_first = not self.__sklearn_is_fitted__()
        with ArrayContext(X) as context:
            X = self._check_rows(context, X, reset=is_first)
            weights = check_weights(context, sample_weight, X.shape[0])
            if is_first:
                centers = self._initialize_state(context, X, _RowSampler(weights, X.shape[0]))
            else:
                centers = self._get_centers(context)
            centers, inertia, _ = self._update_centers(centers, make_fixed_point_rows(X, weights))
            self._store_centers(context, X, weights, centers, inertia)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> OutputArray:
        """Fit to `X` (n, d) and return its int32 labels (n,). `y` is ignored."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)

    def _accepts_sparse(self) -> bool:
        return True

    def _make_metric(self, X: Array, weights: Array | None) -> Metric:
        return make_metric("euclidean", None, X)

    def _initialize_state(self, context: ArrayContext, X: Array, sampler: "_RowSampler") -> Array:
        """Reset the state, and return the best of the initial centres."""
        k, start_count = check_n_clusters(self.n_clusters, X.shape[0]), self._count_starts()
        start_count = min(start_count, 3) if self.n_init == "auto" else start_count
        size = 3 * max(check_integer(self.batch_size, "batch_size"), k)
        if self.init_size is not None and (size := check_integer(self.init_size, "init_size")) < k:
            message = f"init_size={size} should be larger than n_clusters={k}; using {3 * k}."
            warnings.warn(message, RuntimeWarning, stacklevel=3)
            size = 3 * k
        self._metric, self._rng = self._make_metric(X, None), make_host_generator(self.random_state)
        self._center_weights, self._rows_since_reassignment, self.n_steps_ = np.zeros(k), 0, 0

        def draw_sample() -> EmbeddedRows:
            if size >= sampler.row_count:
                return EmbeddedRows(X, sampler.weights, self._metric)
            rows = take_rows(X, asarray_like(X, sampler.draw_rows(self._rng, size)))
            return EmbeddedRows(rows, None, self._metric)

        def choose_centers() -> Array:
            sample = draw_sample()
            source = InMemorySeedSource(sample.assignment)
            return self._initialize_centers(
                context, sample.X, self._metric, source, sample.weights, k, self._rng
            ).centers

        if start_count == 1:
            return choose_centers()
        validation, best, min_inertia = draw_sample(), None, math.inf
        for _ in range(start_count):
            validation.assign(centers := choose_centers())
            inertia = validation.compute_inertia(validation.get_labels())
            if best is None or inertia < min_inertia * (1 - _TIE_TOLERANCE):
                best, min_inertia = centers, inertia
        assert best is not None
        return best

    def _estimate_variance(self, X: Array, weights: Array | None) -> float:
        fixed_rows = make_fixed_point_rows(X, weights)
        return estimate_variance(
            lambda function, *args: function(fixed_rows, self._metric.metric_spec, *args),
            fixed_rows.fixed._replace(scales=to_host(fixed_rows.fixed.scales)),
        )

    def _update_centers(self, centers: Array, batch: FixedPointRows) -> tuple[Array, float, float]:
        """Return the new centres, the batch's inertia under the old ones, and the squared shift."""
        xp, k = get_namespace(centers), centers.shape[0]
        rows = EmbeddedRows(batch.rows, batch.weights, self._metric, is_single_use=True)
        rows.assign(centers)
        labels = rows.get_labels()
        means, weights = compute_group_means(batch, labels, centers)
        previous = asarray_like(centers, self._center_weights)
        steps = (means - centers) * (weights / xp.where(weights > 0, previous + weights, 1.0))[
            :, None
        ]
        # A first mean is taken as it is, since a remote initial centre would round it.
        centers = xp.where((previous == 0)[:, None], means, centers + steps)
        summary = to_host(xp.concat([weights, xp.sum(steps * steps)[None]]))
        self._center_weights = self._center_weights + summary[:k]
        self._rows_since_reassignment += batch.rows.shape[0]
        self.n_steps_ += 1
        if self._rows_since_reassignment >= 10 * k or not self._center_weights.all():
            centers = self._reassign_low_weight_centers(centers, batch)
        return centers, rows.compute_inertia(labels), float(summary[k])

    def _reassign_low_weight_centers(self, centers: Array, batch: FixedPointRows) -> Array:
        weights, self._rows_since_reassignment = self._center_weights, 0
        ratio = check_number(self.reassignment_ratio, "reassignment_ratio")
        if not (count := int(np.count_nonzero(weights < ratio * weights.max()))):
            return centers
        candidates = np.arange(batch.rows.shape[0])
        candidates = candidates if batch.weights is None else candidates[to_host(batch.weights) > 0]
        if not (count := min(count, len(candidates) // 2, len(weights) - 1)):
            return centers
        order = np.argsort(weights, kind="stable")
        # With a weight of 0 they would be reassigned again in the next step.
        weights[order[:count]] = weights[order[count]]
        rows = take_centers(batch.rows, self._rng.choice(candidates, count, replace=False))
        return put_rows(centers, asarray_like(centers, order[:count]), rows)

    def _store_centers(
        self, context: ArrayContext, X: Array, weights: Array | None, centers: Array, inertia: float
    ) -> Array | None:
        """Set the fitted attributes, and return the labels if they are computed."""
        labels, self.inertia_ = None, inertia
        self.__dict__.pop("labels_", None)
        if self.compute_labels:
            rows = EmbeddedRows(X, weights, self._metric, is_single_use=True)
            rows.assign(centers)
            labels = rows.get_labels()
            self.labels_, self.inertia_ = context.to_output(labels), rows.compute_inertia(labels)
        self.cluster_centers_ = context.to_output(centers)
        return labels

    def _export_state(self) -> State:
        return super()._export_state() | {
            "center_weights": self._center_weights,
            "rows_since_reassignment": self._rows_since_reassignment,
            "generator": self._rng,
        }

    def _import_state(self, state: StateReader) -> None:
        super()._import_state(state)
        self._center_weights = state.read("center_weights", "finite[k]")
        self._rows_since_reassignment = state.read("rows_since_reassignment", "int")
        self._rng = state.read("generator", "any")
        state.require(isinstance(self._rng, np.random.Generator), "generator must be a Generator")


class _RowSampler:
    """Draws rows with replacement, on the host. Rows of weight 0 do not affect the draws."""

    def __init__(self, weights: Array | None, row_count: int) -> None:
        self.weights, self.row_count, self.weight_sum = weights, row_count, float(row_count)
        if weights is not None:
            self._indices = np.flatnonzero(weights := to_host(weights))
            self._cumulative = np.cumsum(weights[self._indices] / weights.max())
            self.row_count, self.weight_sum = len(self._indices), float(weights.sum())

    def take_all_rows(self, X: Array) -> FixedPointRows:
        """Return the rows of positive weight, with their weights scaled to a mean of 1."""
        if self.weights is None:
            return make_fixed_point_rows(X)
        indices = asarray_like(X, self._indices)
        weights = take_rows(self.weights, indices) / (self.weight_sum / self.row_count)
        return make_fixed_point_rows(take_rows(X, indices), weights)

    def draw_rows(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Return `count` row indices, in proportion to the weights."""
        uniform = rng.random(count)
        if self.weights is None:
            return (uniform * self.row_count).astype(np.int64)
        positions = np.searchsorted(self._cumulative[:-1], uniform * self._cumulative[-1], "right")
        return self._indices[positions]
