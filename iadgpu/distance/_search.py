"""Neighbour searches on validated input, shared by the functions and `NearestNeighbors`."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import Array, create_range, get_namespace, take_rows
from iadgpu._kernels.structures import SUM, MetricSpec
from iadgpu._ops.metrics.metric import PRECOMPUTED, Metric
from iadgpu._ops.rowwise import map_rows_float64
from iadgpu._ops.search.index import MatrixIndex, SearchIndex
from iadgpu._ops.search.neighbor_lists import list_in_radius
from iadgpu._ops.search.neighbors import find_k_nearest, has_cpu_tree_search, search_cpu_tree
from iadgpu._ops.search.shortlist import find_largest_products
from iadgpu.distance._inputs import check_pair, check_precomputed, embed_inputs, is_precomputed

INNER_PRODUCT = Metric("inner_product", MetricSpec(SUM))  # Its rdists and distances are −x·y.


class NeighborQuery(NamedTuple):
    """Query rows and the rows to search, embedded under `metric`."""

    metric: Metric
    queries: SearchIndex
    data: SearchIndex
    dtype: Any  # of the distances

    def get_rdist_limit(self, radius: float) -> float:
        """Return the largest rdist within `radius`."""
        if self.metric.name == INNER_PRODUCT.name:
            raise ValueError("metric='inner_product' has no radius search; search the k nearest.")
        return self.metric.radius_to_rdist(radius)


def is_inner_product(metric: Any, params: Mapping[str, Any]) -> bool:
    """Return whether `metric` names the inner product, which takes no `params`."""
    if metric == INNER_PRODUCT.name and params:
        raise ValueError(f"Metric {metric!r} has no parameter {min(params)!r}; it takes none.")
    return metric == INNER_PRODUCT.name


def prepare_query(
    context: ArrayContext, X: Any, Y: Any, metric: Any, params: dict[str, Any]
) -> NeighborQuery:
    """Validate the queries `X` and the rows `Y` (None: `X` itself)."""
    is_product = is_inner_product(metric, params)
    if not is_product and is_precomputed(metric):
        return prepare_matrix_query(check_precomputed(context, X, Y, params))
    pair = check_pair(context, X, Y, metric, params, allow_sparse=True)
    fitted, A, B = (
        INNER_PRODUCT.embed_pair(pair.X, pair.Y)
        if is_product
        else embed_inputs(pair, metric, params)
    )
    data = SearchIndex(B, fitted.metric_spec)
    queries = data if A is B else SearchIndex(A, fitted.metric_spec)
    return NeighborQuery(fitted, queries, data, pair.dtype)


def prepare_matrix_query(D: Array) -> NeighborQuery:
    """Return the search of each row of the validated distances `D` (n, m)."""
    queries, data = (MatrixIndex(D, create_range(D, count)) for count in D.shape)
    return NeighborQuery(PRECOMPUTED, queries, data, D.dtype)


def search_k_nearest(
    prepare: Callable[[], NeighborQuery], k: int, name: str, *, excludes_self: bool
) -> tuple[Array, Array]:
    """Return the indices and distances (n, k). `name` is that of the parameter `k`.

    The query is created here, so that its trees can be freed before the distances are allocated.
    """
    search = prepare()
    xp, epilogue, dtype = (
        get_namespace(search.data.rows),
        search.metric.rdist_to_distance,
        search.dtype,
    )
    if k > (available := len(search.data) - excludes_self):
        rows = "other rows of X" if excludes_self else "rows of Y" if name == "k" else "fitted rows"
        raise ValueError(f"{name} must be at most {available}, the number of {rows}; got {k}.")
    is_root = search.metric.name == "euclidean" and epilogue.gain == 1
    if is_root and has_cpu_tree_search(search.data) and search.queries.rows.dtype == dtype:
        options = {"exclude_self": excludes_self, "take_roots": True}
        return search_cpu_tree(search.queries, search.data, k, dtype, **options)
    if search.metric.name == INNER_PRODUCT.name:
        indices, rdists = find_largest_products(
            search.queries.rows, search.data.rows, k + excludes_self
        )
    else:
        indices, rdists = find_k_nearest(search.queries, search.data, k + excludes_self)
    del search
    distances = map_rows_float64(rdists, rdists.shape[1], dtype, epilogue.__call__)
    del rdists
    if not excludes_self:
        return indices, distances
    # Duplicates with lower indices come first, and may push a row out of its own list.
    is_after = indices[:, :k] == create_range(indices, indices.shape[0])[:, None]
    is_after = xp.cumulative_sum(xp.astype(is_after, xp.int32), axis=1, dtype=xp.int32) > 0
    distances = xp.where(is_after, distances[:, 1:], distances[:, :k])
    return xp.where(is_after, indices[:, 1:], indices[:, :k]), distances


def search_radius(
    search: NeighborQuery, radius: float, *, excludes_self: bool
) -> tuple[Array, Array, Array]:
    """Return the offsets (n + 1,), indices and distances of each query's neighbours."""
    limit, epilogue = search.get_rdist_limit(radius), search.metric.rdist_to_distance
    offsets, indices, rdists = list_in_radius(search.queries, search.data, limit)
    xp = get_namespace(offsets)
    if excludes_self:
        is_other = (
            xp.searchsorted(offsets[1:], create_range(offsets, indices.shape[0]), side="right")
            != indices
        )
        kept_counts = xp.cumulative_sum(xp.astype(is_other, xp.int64), include_initial=True)
        offsets, indices, rdists = (
            take_rows(kept_counts, offsets),
            indices[is_other],
            rdists[is_other],
        )
    return (
        offsets,
        indices,
        map_rows_float64(rdists[:, None], 1, search.dtype, epilogue.__call__)[:, 0],
    )
