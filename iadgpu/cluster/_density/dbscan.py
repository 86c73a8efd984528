"""DBSCAN (Ester, Kriegel, Sander and Xu, 1996), without neighbour lists."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import OutputArray
from iadgpu._core.arrays import (
    Array,
    create_full,
    create_range,
    get_namespace,
    put_rows,
    take_rows,
    to_host,
    to_host_if_array,
)
from iadgpu._core.config import applies_n_jobs
from iadgpu._core.parallel import find_indices
from iadgpu._core.progress import track_progress
from iadgpu._core.sparse import is_cupyx_sparse, is_sparse
from iadgpu._core.state import StateReader
from iadgpu._core.validation import check_integer, check_number
from iadgpu._kernels.structures import INT64_MAX
from iadgpu._ops.reductions.groups import compute_ranks
from iadgpu._ops.reductions.sums import compute_group_means, make_fixed_point_rows, quantize_weights
from iadgpu._ops.search.components import find_radius_components
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.search.neighbors import find_nearest_within, sum_in_radius
from iadgpu._ops.validation import check_weights
from iadgpu.cluster._base import Clusterer
from iadgpu.cluster._density.eps_search import search_eps
from iadgpu.distance._inputs import accepts_sparse_rows, check_search_hints
from iadgpu.distance._observations import MetricData
from iadgpu.distance._sparse_graph import SparseGraph, validate_sparse_graph


class DBSCAN(Clusterer):
    """Exact density-based clustering, in memory linear in the number of rows.

    A core row has at least `min_samples` rows within distance `eps`, itself included. Core rows
    within `eps` of each other share a cluster. Any other row joins the cluster of its nearest
    core row (the lowest index on ties) if that is within `eps`, and is otherwise noise.

    Parameters
    ----------
    eps : float or "auto", default=0.5
        The neighbourhood radius, inclusive, in the metric's units. "auto" is `suggest_eps`.
    min_samples : int, default=5
        The minimum number of rows, or sum of weights, in a core row's neighbourhood.
    metric : str, default="euclidean"
        Any metric of `iadgpu.distance`, or "precomputed" for a square or condensed distance
        matrix, or a SciPy sparse one whose absent entries are not neighbours.
    metric_params : dict, optional
        The metric's parameters, such as `p` or `w`.
    min_cluster_size : int, default=1
        Clusters of fewer rows (or less weight), border rows included, become noise.
    p : float, optional
        The exponent of `metric="minkowski"`, unless `metric_params` has one.
    algorithm, leaf_size
        scikit-learn's hints. They are validated, and cannot change an exact result.
    n_jobs : int, optional
        CPU threads; -1 is all cores. By default the `threads` setting.

    Attributes
    ----------
    labels_ : (n,) int32
        Clusters are numbered in order of their lowest core row index. Noise is -1.
    core_sample_indices_ : (n_core,) int64
        Increasing. It includes the core rows of clusters below `min_cluster_size`.
    components_ : (n_core, d)
        A copy of the core rows. It is absent for a dense precomputed matrix, and is not saved.
    n_clusters_ : int
        The number of clusters, noise excluded.
    eps_ : float
        The radius that was used.

    References
    ----------
    Ester, Kriegel, Sander and Xu (1996), "A density-based algorithm for discovering clusters in
    large spatial databases with noise".

    Examples
    --------
    >>> from iadgpu.cluster import DBSCAN
    >>> DBSCAN(eps=2, min_samples=2).fit_predict([[0], [1], [10], [11], [50]]).tolist()
    [0, 0, 1, 1, -1]
    """

    core_sample_indices_: OutputArray
    _fitted_attributes: ClassVar = {
        "labels_": "int[n]<n",
        "core_sample_indices_": "int[m]<n",
        "n_clusters_": "int",
        "eps_": "float",
    }

    def __init__(
        self,
        eps: float | str = 0.5,
        *,
        min_samples: int = 5,
        metric: str = "euclidean",
        metric_params: Mapping[str, Any] | None = None,
        min_cluster_size: int = 1,
        p: float | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        n_jobs: int | None = None,
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.metric_params = metric_params
        self.min_cluster_size = min_cluster_size
        self.p = p
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs

    @applies_n_jobs
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster `X` (n, d) and return the estimator. `y` is ignored.

        Row i counts `sample_weight[i]` times. A row of weight 0 is never a core row, so it does
        not affect the other labels.
        """
        is_auto = isinstance(self.eps, str) and self.eps == "auto"
        eps = None if is_auto else check_number(self.eps, "eps", finite=False)
        min_samples = check_integer(self.min_samples, "min_samples")
        min_size = check_integer(self.min_cluster_size, "min_cluster_size")
        check_search_hints(self.algorithm, self.leaf_size)
        if self.metric == "precomputed" and is_sparse(X):
            graph = X.get() if is_cupyx_sparse(X) else X
            self._fit_sparse_graph(graph, sample_weight, eps, min_samples, min_size)
            with ArrayContext(X) as context:
                self.labels_, self.core_sample_indices_ = (
                    context.to_output(context.to_device(result))
                    for result in (self.labels_, self.core_sample_indices_)
                )
            self._components = X.tocsr()[self.core_sample_indices_]
            return self
        with ArrayContext(X) as context:
            data = self._validate_metric_data(context, X, sample_weight)
            self.eps_ = choose_eps(data, min_samples) if eps is None else eps
            limit = data.metric.radius_to_rdist(self.eps_)
            labels, core = run_dbscan(data.index, limit, min_samples, data.weights)
            self._store_result(context, labels, core, data.weights, min_size)
            rows = data.original_rows
            del data  # Frees the index before the core rows are copied.
            self._components = rows if rows is None else context.to_output(take_rows(rows, core))
        return self

    @property
    def components_(self) -> Any:
        """The core rows, in the order of `core_sample_indices_`."""
        if getattr(self, "_components", None) is None:
            raise AttributeError(
                "components_ needs a model that was fitted to rows, and not loaded from a file; "
                "use X[core_sample_indices_]."
            )
        return self._components

    def _accepts_sparse(self) -> bool:
        return self.metric == "precomputed" or accepts_sparse_rows(self.metric)

    def _import_state(self, state: StateReader) -> None:
        super()._import_state(state)
        self._components = None

    def _fit_sparse_graph(
        self, X: Any, sample_weight: Any, eps: float | None, min_samples: int, min_size: int
    ) -> Self:
        if eps is None:
            raise ValueError(
                "eps='auto' needs the distance of every pair, but precomputed X is sparse. Pass a "
                "number, such as the radius that the graph was built with."
            )
        self._check_feature_names(X, reset=True)
        graph = validate_sparse_graph(X, self.metric_params)
        self._check_feature_count(graph.row_count, reset=True)
        with ArrayContext(graph.distances, on_host=True) as context:
            weights = check_weights(context, sample_weight, graph.row_count)
            self.eps_ = eps
            labels, core = run_sparse_dbscan(graph, eps, min_samples, to_host_if_array(weights))
            self._store_result(context, labels, core, weights, min_size)
        return self

    def _store_result(
        self,
        context: ArrayContext,
        labels: Array,
        core_indices: Array,
        weights: Array | None,
        min_size: int,
    ) -> None:
        if min_size > 1:
            labels = _remove_small_clusters(labels, weights, min_size)
        self.n_clusters_ = int(to_host(context.xp.max(labels))) + 1
        self.core_sample_indices_ = context.to_output(core_indices)
        self.labels_ = context.to_output(labels)


def choose_eps(data: MetricData, min_samples: int) -> float:
    """Return the radius of `suggest_eps` for validated `data`."""
    if data.weights is not None:
        data = data.take_subset(get_namespace(data.weights).nonzero(data.weights)[0])

    def cluster_at(eps: float) -> Array:
        limit = data.metric.radius_to_rdist(eps)
        return run_dbscan(data.index, limit, min_samples, data.weights)[0]

    return search_eps(data, min_samples, cluster_at)


def run_dbscan(
    index: SearchIndex,
    limit: float,
    min_samples: int,
    weights: Array | None,
    unit: float | None = None,
) -> tuple[Array, Array]:
    """Return the int32 labels (n,) and the increasing core row indices of the rows of `index`.

    `limit` is `eps` as a reduced distance. Weights are rounded up to multiples of `unit`, which
    by default is the finest whose sums fit in int64.
    """
    xp = get_namespace(index.rows)
    counts, core_count = _quantize_counts(weights, min_samples, unit)
    labels = create_full(index.rows, len(index), -1, xp.int32)
    with track_progress("DBSCAN", 3, "pass") as advance:
        sums = sum_in_radius(index, index, limit, counts, core_count)
        if counts is not None:
            sums = xp.where(counts > 0, sums, 0)  # A row of weight 0 is not a core row.
        core = find_indices(lambda sums: sums >= core_count, sums)
        if not core.shape[0]:
            return labels, core
        # A row with no neighbour is noise. A weighted sum does not identify such rows.
        min_sum = 2 if counts is None else 0
        candidates = find_indices(lambda sums: (sums < core_count) & (sums >= min_sum), sums)
        del sums, counts
        advance(1)

        core_index = index.take_subset(core)
        roots = find_radius_components(core_index, limit)
        core_labels = take_rows(
            xp.astype(compute_ranks(roots == create_range(core, len(core_index))), xp.int32), roots
        )
        labels = put_rows(labels, core, core_labels)
        advance(1)

        if candidates.shape[0]:
            nearest, is_border = find_nearest_within(
                index.take_subset(candidates), core_index, limit
            )
            border_labels = xp.where(is_border, take_rows(core_labels, nearest), -1)
            labels = put_rows(labels, candidates, border_labels)
    return labels, core


def run_sparse_dbscan(
    graph: SparseGraph, eps: float, min_samples: int, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the int32 labels (n,) and core row indices, with the edges up to `eps` as links."""
    row_count, is_near = graph.row_count, graph.distances <= eps
    first, second, distances = graph.first[is_near], graph.second[is_near], graph.distances[is_near]
    counts, core_count = _quantize_counts(weights, min_samples)
    counts = np.ones(row_count, np.int64) if counts is None else counts
    sums = counts.copy()
    np.add.at(sums, first, counts[second])
    np.add.at(sums, second, counts[first])
    is_core = (sums >= core_count) & (counts > 0)
    core = np.flatnonzero(is_core)

    is_link = is_core[first] & is_core[second]
    links = coo_array((is_link[is_link], (first[is_link], second[is_link])), (row_count, row_count))
    components = connected_components(links, directed=False)[1][core]
    _, first_positions, inverse = np.unique(components, return_index=True, return_inverse=True)
    labels = np.full(row_count, -1, np.int32)
    labels[core] = first_positions.argsort().argsort()[inverse]

    is_border = is_core[first] != is_core[second]
    first, second = first[is_border], second[is_border]
    sources, targets = np.where(is_core[first], (first, second), (second, first))
    order = np.lexsort((sources, distances[is_border]))
    border, nearest = np.unique(targets[order], return_index=True)
    labels[border] = labels[sources[order[nearest]]]
    return labels, core


def _quantize_counts(
    weights: Array | None, min_samples: int, unit: float | None = None
) -> tuple[Array | None, int]:
    """Return `weights` as int64 multiples of a unit, and `min_samples` in that unit."""
    if weights is None:
        return None, min(min_samples, INT64_MAX)
    # Clipping changes no core row, and keeps a huge weight from making the unit too coarse.
    clipped = get_namespace(weights).minimum(weights, float(min_samples))
    counts, unit = quantize_weights(clipped, unit)
    return counts, math.ceil(min(min_samples / unit, INT64_MAX))


def _remove_small_clusters(labels: Array, weights: Array | None, min_size: int) -> Array:
    """Return `labels` with clusters of weight below `min_size` as noise, and renumbered."""
    xp, groups = get_namespace(labels), labels + 1
    ones = make_fixed_point_rows(create_full(labels, (labels.shape[0], 1), 1, xp.float32), weights)
    fallback = create_full(labels, (int(to_host(xp.max(groups))) + 1, 1), 0, xp.float64)
    sizes = compute_group_means(ones, groups, fallback)[1]
    is_kept = (sizes >= min_size) & (create_range(sizes, sizes.shape[0]) > 0)
    return take_rows(xp.astype(xp.where(is_kept, compute_ranks(is_kept), -1), xp.int32), groups)
