"""The k-medoids estimator."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import OutputArray
from iadgpu._core.arrays import (
    Array,
    as_float64,
    take_host_rows,
    to_host,
    to_host_if_array,
)
from iadgpu._core.memory import check_available_memory
from iadgpu._core.state import State, StateReader
from iadgpu._core.validation import check_choice, check_integer, check_n_clusters
from iadgpu._kernels.structures import ZERO_ROW
from iadgpu._ops.matrices.pairwise import compute_pairwise
from iadgpu._ops.metrics.metric import PRECOMPUTED, find_zero_rows, make_metric
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.search.neighbors import find_k_nearest
from iadgpu._ops.stream import gather_block_results, map_blocks, supports_streaming
from iadgpu._ops.validation import check_rows, check_weights
from iadgpu._table import decode_rows
from iadgpu.cluster._base import Clusterer, make_host_generator, warn_empty_clusters
from iadgpu.cluster._kmedoids.missing_values import find_incomplete_rows, penalize_missing
from iadgpu.cluster._kmedoids.search import find_medoids, run_clara_samples
from iadgpu.distance._metric_state import export_metric, import_metric
from iadgpu.distance._observations import MetricData, validate_metric_data

_METHODS = ("fasterpam", "pam", "clara", "clarans")
# These need all the rows at once, or missing values, which streamed blocks reject.
_FITTED_METRICS = ("gower", "mahalanobis", "seuclidean", "precomputed", "nan_euclidean")


class KMedoids(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Clusterer):
    """k-medoids: choose k rows that minimise the sum of distances to the nearest of them.

    Distances are computed as they are needed, so memory is linear. A pass over all candidates
    costs n² distances. Sums within 1e-12 relative count as tied.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of medoids.
    method : {"fasterpam", "pam", "clara", "clarans"}, default="fasterpam"
        FasterPAM (Schubert and Rousseeuw 2021) applies each improving swap immediately, and
        PAM (Kaufman and Rousseeuw 1990) the best swap of a pass, as R's `pam` does; both end
        where no swap lowers the sum. CLARA runs PAM on samples and evaluates each on all rows.
        CLARANS (Ng and Han 2002) tries random swaps.
    metric : str, default="euclidean"
        Any metric of `iadgpu.distance`, or "precomputed" for a square or condensed matrix.
    metric_params : dict, optional
        The metric's parameters, such as `p` or `w`.
    init : "auto", "random", "build" or array (n_clusters,) of row indices, default="auto"
        "auto" is PAM's greedy BUILD for "pam", and otherwise random. CLARA always builds.
    max_iter : int, default=1000
        The maximum number of passes of PAM or FasterPAM.
    n_sampling, sample_size : int
        CLARA's samples. By default there are 5, of max(1000, 80 + 4·k) rows.
    numlocal, maxneighbor : int
        CLARANS's restarts, and the consecutive failed swaps that end one. By default 2, and 1.25%
        of the k·(n − k) swaps but at least 250.
    random_state : int, RandomState, Generator or None
        Seeds the initial medoids, the samples and the order of swaps.

    Attributes
    ----------
    medoid_indices_ : (n_clusters,) int64
        Increasing.
    cluster_centers_ : (n_clusters, d) float64, or None for "precomputed"
        Those rows of `X`; for a table with categories, a NumPy array of its values.
    labels_ : (n,) int32
        The nearest medoid, the lowest on ties. Always equal to `predict(X)`.
    inertia_ : float
        The weighted sum of the distances.
    n_iter_ : int
        Passes; for CLARA the samples, and for CLARANS the swaps.

    References
    ----------
    Kaufman and Rousseeuw (1990), "Finding Groups in Data", chapters 2 and 3.
    Ng and Han (2002), "CLARANS: a method for clustering objects for spatial data mining".
    Schubert and Rousseeuw (2021), "Fast and eager k-medoids clustering".

    Examples
    --------
    >>> from iadgpu.cluster import KMedoids
    >>> model = KMedoids(2, method="pam").fit([[0], [1], [3], [10], [11], [13]])
    >>> model.medoid_indices_.tolist(), model.inertia_
    ([1, 4], 6.0)
    """

    _fitted_attributes: ClassVar = {
        "medoid_indices_": "int[k]",
        "cluster_centers_": "any",
        "labels_": "int[n]<k",
        "inertia_": "float",
        "n_iter_": "int",
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        method: str = "fasterpam",
        metric: str = "euclidean",
        metric_params: Mapping[str, Any] | None = None,
        init: Any = "auto",
        max_iter: int = 1000,
        n_sampling: int = 5,
        sample_size: int | None = None,
        numlocal: int = 2,
        maxneighbor: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.method = method
        self.metric = metric
        self.metric_params = metric_params
        self.init = init
        self.max_iter = max_iter
        self.n_sampling = n_sampling
        self.sample_size = sample_size
        self.numlocal = numlocal
        self.maxneighbor = maxneighbor
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster `X` (n, d), whose rows count `sample_weight` (n,) times. `y` is ignored."""
        check_choice(self.method, "method", _METHODS)
        rng = make_host_generator(self.random_state)
        with ArrayContext(X) as context:
            if (
                self.method == "clara"
                and self.metric not in _FITTED_METRICS
                and context.must_stream(X)
            ):
                return self._fit_streamed(context, X, sample_weight, rng)
            data = self._validate_metric_data(context, X, sample_weight)
            is_zero_row = (
                data.metric.metric_spec.reduction == ZERO_ROW and data.index.rows[:, -1] != 0
            )
            rows = self._find_candidate_rows(
                len(data), to_host_if_array(data.weights), to_host_if_array(is_zero_row)
            )
            k = check_n_clusters(self.n_clusters, len(rows))
            candidates = data.take_subset(context.to_device(rows))
            positions, self.n_iter_ = find_medoids(self, candidates, rows, k, rng)
            if self.metric == "gower":
                is_incomplete = find_incomplete_rows(candidates)
                if take_host_rows(is_incomplete, positions).any():
                    candidates = penalize_missing(candidates, is_incomplete)
                    positions, self.n_iter_ = find_medoids(self, candidates, rows, k, rng)
            medoids = context.to_device(np.sort(rows[positions]))
            self._metric, self.medoid_indices_ = data.metric, context.to_output(medoids)
            if data.metric is PRECOMPUTED:
                self.cluster_centers_ = self._centers = None
                nearest, rdists = find_k_nearest(data.index, data.index.take_subset(medoids), 1)
                labels, distances = context.xp.astype(nearest[:, 0], context.xp.int32), rdists[:, 0]
            else:
                medoid_rows = take_host_rows(data.original_rows, to_host(medoids))
                self._centers = medoid_rows.astype(np.float64, copy=False)
                schema = data.metric.schema
                is_coded = schema and any(
                    categories is not None for categories in schema.categories
                )
                self.cluster_centers_ = (
                    decode_rows(self._centers, schema)
                    if is_coded
                    else context.to_output(context.to_device(self._centers))
                )
                labels, distances = self._find_nearest(context, data.original_rows)
            self.inertia_ = _sum_distances(context, distances, data.weights)
            warn_empty_clusters(labels, k)
            self.labels_ = context.to_output(labels)
        return self

    @supports_streaming
    def predict(self, X: Any) -> OutputArray:
        """Return the int32 label (n,) of each row's nearest medoid, the lowest on ties.

        For "precomputed", `X` has one column per training row.
        """
        with ArrayContext(X) as context:
            return context.to_output(
                self._find_nearest(context, self._read_for_metric(context, X))[0]
            )

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the negative sum of distances from `X` to the medoids. `y` is ignored."""
        with ArrayContext(X) as context:
            distances = self._find_nearest(context, self._read_for_metric(context, X))[1]
            return -_sum_distances(
                context, distances, check_weights(context, sample_weight, distances.shape[0])
            )

    @supports_streaming
    def transform(self, X: Any) -> OutputArray:
        """Return the float64 distances (n, n_clusters) to the medoids."""
        with ArrayContext(X) as context:
            return context.to_output(
                self._compute_distances(context, self._read_for_metric(context, X))
            )

    def _export_state(self) -> State:
        state = {"metric": export_metric(self._metric), "encoded_medoids": self._centers}
        return super()._export_state() | state

    def _import_state(self, state: StateReader) -> None:
        super()._import_state(state)
        self._metric = import_metric(state.read_section("metric"))
        self._centers = state.read("encoded_medoids", "float[k,d]?")
        if self._centers is None:
            state.require(self._metric is PRECOMPUTED, "encoded_medoids is missing")
            is_column = (self.medoid_indices_ >= 0) & (self.medoid_indices_ < self.n_features_in_)
            state.require(is_column.all(), "medoid_indices_ must be below n_features_in_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.metric == "gower"
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.medoid_indices_.shape[0]

    def _compute_distances(self, context: ArrayContext, X: Array) -> Array:
        if self._centers is None:
            return as_float64(context.xp.take(X, context.to_device(self.medoid_indices_), axis=1))
        n_bytes = 8 * X.shape[0] * len(self._centers)
        check_available_memory(
            X, n_bytes, "transform", "Pass fewer rows at a time, or use predict."
        )
        metric, rows, centers = self._metric.embed_pair(X, context.to_device(self._centers))
        return compute_pairwise(rows, centers, metric, context.xp.float64)

    def _find_nearest(self, context: ArrayContext, X: Array) -> tuple[Array, Array]:
        xp = context.xp
        if self._centers is None:
            D = self._compute_distances(context, X)
            return xp.astype(xp.argmin(D, axis=1), xp.int32), xp.min(D, axis=1)
        metric, *embedded = self._metric.embed_pair(X, context.to_device(self._centers))
        rows, centers = (SearchIndex(x, metric.metric_spec) for x in embedded)
        nearest, rdists = find_k_nearest(rows, centers, 1)
        return xp.astype(nearest[:, 0], xp.int32), metric.rdist_to_distance(rdists[:, 0])

    def _find_candidate_rows(
        self, n: int, weights: np.ndarray | None, is_zero_row: Any
    ) -> np.ndarray:
        """Return the indices of the rows that may be medoids.

        A zero row under an angular metric is equally far from all rows, so it qualifies only if
        fewer than `n_clusters` others do.
        """
        has_weight = np.ones(n, bool) if weights is None else weights > 0
        rows = np.flatnonzero(has_weight & np.logical_not(is_zero_row))
        has_enough_rows = len(rows) >= check_integer(self.n_clusters, "n_clusters")
        return rows if has_enough_rows else np.flatnonzero(has_weight)

    def _fit_streamed(
        self, context: ArrayContext, X: np.ndarray, sample_weight: Any, rng: np.random.Generator
    ) -> Self:
        """Fit by CLARA, with one streamed pass over `X` per sample."""
        with ArrayContext(X, on_host=True) as host:
            weights = to_host_if_array(check_weights(host, sample_weight, len(X)))
        self._metric = make_metric(
            self.metric, self.metric_params, self._check_rows(context, X[:1], reset=True)
        )
        kept = None
        is_zero_row: Any = False
        if self._metric.is_angular:
            embed_rows = self._metric.embed_rows
            is_zero_row = gather_block_results(
                context, X, lambda _, x: find_zero_rows(embed_rows(check_rows(context, x)))
            )
        if weights is not None or np.any(is_zero_row):
            kept = self._find_candidate_rows(len(X), weights, is_zero_row)

        def to_row_indices(indices: np.ndarray) -> np.ndarray:
            return np.sort(indices if kept is None else kept[indices])

        def get_sample(indices: np.ndarray) -> MetricData:
            sample_weights = None if weights is None else weights[to_row_indices(indices)]
            return validate_metric_data(
                context, X[to_row_indices(indices)], self.metric, self.metric_params, sample_weights
            )

        def compute_block_cost(rows: slice, block: Array) -> float:
            distances = self._find_nearest(context, check_rows(context, block))[1]
            return _sum_distances(
                context, distances, None if weights is None else context.to_device(weights[rows])
            )

        def compute_cost(medoids: np.ndarray) -> float:
            self._centers = np.asarray(X[to_row_indices(medoids)], np.float64)
            return sum(map_blocks(context, X, compute_block_cost))

        positions, self.n_iter_ = run_clara_samples(
            self, len(X if kept is None else kept), get_sample, compute_cost, rng
        )
        self.inertia_, self.medoid_indices_ = compute_cost(positions), to_row_indices(positions)
        self.cluster_centers_ = np.array(self._centers)
        self.labels_ = gather_block_results(
            context, X, lambda _, x: self._find_nearest(context, check_rows(context, x))[0]
        )
        warn_empty_clusters(self.labels_, self.n_clusters)
        return self


def _sum_distances(context: ArrayContext, distances: Array, weights: Array | None) -> float:
    return float(to_host(context.xp.sum(distances if weights is None else distances * weights)))
