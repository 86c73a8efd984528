"""A neighbour index with scikit-learn's interface."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import Array, create_full, to_host
from iadgpu._core.config import applies_n_jobs
from iadgpu._core.sparse import SparseRows, is_sparse, match_format, to_sparse
from iadgpu._core.state import State, StateReader
from iadgpu._core.validation import check_choice, check_integer, check_number
from iadgpu._estimator import Estimator
from iadgpu._ops.metrics.metric import PRECOMPUTED
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.validation import check_rows, get_result_dtype
from iadgpu.distance._inputs import (
    accepts_sparse_rows,
    check_pair,
    check_precomputed,
    check_search_hints,
    fit_metric,
    is_precomputed,
    merge_minkowski_power,
    read_for_metric,
)
from iadgpu.distance._metric_state import export_metric, import_metric
from iadgpu.distance._search import (
    INNER_PRODUCT,
    NeighborQuery,
    is_inner_product,
    prepare_matrix_query,
    search_k_nearest,
    search_radius,
)


class NearestNeighbors(Estimator):
    """An exact neighbour index, which is built by the first query and kept for later ones.

    Neighbours are ordered by distance, and ties by index. Results are on the back end of the
    queries. The estimator holds a copy of the rows, and the index takes about as much again.

    Parameters
    ----------
    n_neighbors : int, default=5
    radius : float, default=1
        Inclusive.
    algorithm, leaf_size
        scikit-learn's hints. They are validated, and cannot change an exact result.
    metric : str or callable, default="minkowski"
        Any metric of `pairwise_distances`, or "inner_product", whose distance is −x·y and which
        has no radius search.
    p : float, default=2
        The exponent of "minkowski", unless `metric_params` has one.
    metric_params : dict, optional
    n_jobs : int, optional
        CPU threads; -1 is all cores. By default the `threads` setting.

    Attributes
    ----------
    n_samples_fit_ : int
    n_features_in_ : int

    Examples
    --------
    >>> from iadgpu.distance import NearestNeighbors
    >>> index = NearestNeighbors(n_neighbors=2).fit([[0.0], [1.0], [5.0]])
    >>> index.kneighbors([[4.0]])
    (array([[1., 3.]]), array([[2, 1]]))
    """

    _cache: dict[tuple[str, str, bool], tuple[Array, NeighborQuery]]
    _fitted_marker = "n_samples_fit_"
    _fitted_attributes: ClassVar = {"n_samples_fit_": "int"}

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: Mapping[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    @applies_n_jobs
    def fit(self, X: Any, y: Any = None) -> Self:
        """Store the rows `X` (n, d), dense or sparse, or their distances. `y` is ignored."""
        check_search_hints(self.algorithm, self.leaf_size)
        params = merge_minkowski_power(self.metric, self.metric_params, self.p)
        self._check_feature_names(X, reset=True)
        with ArrayContext(X) as context:
            is_product = is_inner_product(self.metric, params)
            if not is_product and is_precomputed(self.metric):
                self._metric, rows = PRECOMPUTED, check_precomputed(context, X, None, params)
            else:
                pair = check_pair(context, X, None, self.metric, params, allow_sparse=True)
                self._metric = (
                    INNER_PRODUCT if is_product else fit_metric(pair, self.metric, params)
                )
                rows = pair.X
            self._check_feature_count(rows.shape[1], reset=True)
            self._is_float32 = get_result_dtype(X, rows) == context.xp.float32
            # A copy, since the index would be stale if the caller modified `X`.
            rows = rows.copy() if is_sparse(rows) else context.xp.asarray(rows, copy=True)
            self._rows, self._cache = context.to_output(rows), {}
            self.n_samples_fit_ = rows.shape[0]
        return self

    @applies_n_jobs
    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Return the distances and int64 indices (m, k) of the nearest fitted rows of `X` (m, d).

        Without `X`, the queries are the fitted rows, and none is its own neighbour. Without
        `return_distance`, only the indices are returned.
        """
        with self._open_context(X) as context:
            indices, distances = map(
                context.to_output, self._search_nearest(context, X, n_neighbors)
            )
        return (distances, indices) if return_distance else indices

    @applies_n_jobs
    def radius_neighbors(
        self,
        X: Any = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Return two object arrays (m,): each query's distances and indices within `radius`.

        `X` and `return_distance` are as for `kneighbors`. Lists are sorted whatever `sort_results`
        is. Raises MemoryError before they are allocated if they cannot fit.
        """
        with self._open_context(X) as context:
            offsets, *flat = self._search_radius(context, X, radius)
            bounds = to_host(offsets).tolist()
            indices, distances = (
                np.fromiter((x[a:b] for a, b in pairwise(bounds)), object, len(bounds) - 1)
                for x in map(context.to_output, flat)
            )
        return (distances, indices) if return_distance else indices

    @applies_n_jobs
    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Return `kneighbors` as a CSR matrix (m, n) of cupyx for GPU input, or else of SciPy.

        Its entries are 1 for `mode="connectivity"`. For "distance", zeros are stored too.
        """
        check_choice(mode, "mode", ("connectivity", "distance"))
        with self._open_context(X) as context:
            indices, distances = self._search_nearest(context, X, n_neighbors)
            offsets = np.arange(indices.shape[0] + 1) * indices.shape[1]
            flat = (context.xp.reshape(x, (-1,)) for x in (indices, distances))
            return self._build_graph(context, mode, offsets, *flat)

    @applies_n_jobs
    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """Return `radius_neighbors` as a CSR matrix (m, n); see `kneighbors_graph`."""
        check_choice(mode, "mode", ("connectivity", "distance"))
        with self._open_context(X) as context:
            return self._build_graph(context, mode, *self._search_radius(context, X, radius))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric in ("nan_euclidean", "gower")
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | {"_cache": {}} if "_cache" in state else state

    def _accepts_sparse(self) -> bool:
        return self.metric == INNER_PRODUCT.name or accepts_sparse_rows(self.metric)

    def _open_context(self, X: Any) -> ArrayContext:
        self._check_fitted()
        return ArrayContext(self._rows if X is None else X)

    def _search_nearest(self, context: ArrayContext, X: Any, k: int | None) -> tuple[Array, Array]:
        k = check_integer(self.n_neighbors if k is None else k, "n_neighbors")
        return search_k_nearest(
            lambda: self._prepare_query(context, X), k, "n_neighbors", excludes_self=X is None
        )

    def _search_radius(self, context: ArrayContext, X: Any, radius: Any) -> tuple[Array, ...]:
        radius = check_number(self.radius if radius is None else radius, "radius", finite=False)
        return search_radius(self._prepare_query(context, X), radius, excludes_self=X is None)

    def _build_graph(self, context: ArrayContext, mode: str, *lists: Array) -> Any:
        offsets, indices, distances = lists
        xp = context.xp
        if mode == "connectivity":
            distances = create_full(indices, indices.shape, 1, xp.float64)
        rows = SparseRows(
            to_host(offsets), xp.astype(indices, xp.int32), distances, self.n_samples_fit_
        )
        return rows.to_matrix(on_host=context.from_host)

    def _get_index(
        self, context: ArrayContext, is_sparse_query: bool
    ) -> tuple[Array, NeighborQuery]:
        """Return the fitted rows and their self-search, on the back end of `context`."""
        key = context.xp.__name__, str(context.device), is_sparse_query or is_sparse(self._rows)
        if (entry := self._cache.get(key)) is None:
            rows = check_rows(context, self._rows, allow_nan=True, allow_sparse=True)
            rows = to_sparse(rows) if is_sparse_query else rows
            metric, embedded, _ = self._metric.embed_pair(rows)
            index = SearchIndex(embedded, metric.metric_spec)
            dtype = context.xp.float32 if self._is_float32 else context.xp.float64
            entry = self._cache[key] = rows, NeighborQuery(metric, index, index, dtype)
        return entry

    def _prepare_query(self, context: ArrayContext, X: Any) -> NeighborQuery:
        if self._metric.name == PRECOMPUTED.name:
            if X is None:
                return prepare_matrix_query(context.to_device(self._rows))
            D = self._read_input(
                X, lambda X: check_precomputed(context, X, self._rows, {}), reset=False
            )
            return prepare_matrix_query(D)
        if X is None:
            return self._get_index(context, False)[1]
        allow_sparse = self._metric.name == INNER_PRODUCT.name or accepts_sparse_rows(
            self._metric.name
        )
        queries = self._read_input(
            X,
            lambda X: read_for_metric(context, X, self._metric, allow_sparse=allow_sparse),
            reset=False,
        )
        rows, (metric, _, data, dtype) = self._get_index(context, is_sparse(queries))
        queries = match_format(queries, rows)
        embedded = metric.embed_rows(queries, first_zero_row_id=len(data) + 1)
        # Zero rows, missing values or extreme magnitudes can need another form of the metric.
        if not (
            metric.embed_pair(queries)[0] is metric is metric.with_range_of(embedded, data.rows)
        ):
            metric, embedded, rows = self._metric.embed_pair(queries, rows)
            data = SearchIndex(rows, metric.metric_spec)
        dtype = context.xp.result_type(dtype, get_result_dtype(X, queries))
        return NeighborQuery(metric, SearchIndex(embedded, metric.metric_spec), data, dtype)

    def _export_state(self) -> State:
        metric = None if self._metric.name == INNER_PRODUCT.name else export_metric(self._metric)
        state = {"rows": self._rows, "is_float32": self._is_float32}
        return super()._export_state() | state | ({"metric": metric} if metric else {})

    def _import_state(self, state: StateReader) -> None:
        super()._import_state(state)
        state.sizes["n"] = self.n_samples_fit_
        self._rows, self._cache = state.read("rows", "rows[n,d]"), {}
        self._is_float32 = state.read("is_float32", "bool")
        has_metric = "metric" in state
        self._metric = import_metric(state.read_section("metric")) if has_metric else INNER_PRODUCT
