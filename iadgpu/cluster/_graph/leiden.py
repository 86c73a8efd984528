"""Leiden communities (Traag, Waltman and van Eck, 2019) of the exact nearest-neighbour graph."""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import csr_array

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import OutputArray
from iadgpu._core.arrays import Array, get_namespace, take_rows, to_host
from iadgpu._core.state import State, StateReader
from iadgpu._core.validation import check_integer, check_number
from iadgpu._ops.metrics.metric import Metric
from iadgpu._ops.search.neighbors import find_k_nearest
from iadgpu._ops.stream import supports_streaming
from iadgpu.cluster._base import UnweightedClusterer, make_host_generator
from iadgpu.cluster._training_rows import TrainingRows
from iadgpu.distance._inputs import accepts_sparse_rows
from iadgpu.distance._observations import MetricData

_ITERATION_COUNT = 2


class Leiden(UnweightedClusterer):
    """Clusters of embeddings: the communities of their nearest-neighbour graph.

    Each distinct row is joined to its `n_neighbors` nearest, the lowest on ties. An edge at
    distance d has the weight exp(−2·(d − d₁) / mean(d − d₁)), where d₁ is the row's least distance
    and the mean is over its neighbours; the two directions are added. The exact search runs on the
    back end of `X`, and graspologic-native maximises modularity on the host. Every row gets a
    label, and equal rows get the same one. Memory is linear in n·`n_neighbors`, and the model keeps
    a copy of `X`.

    Parameters
    ----------
    n_neighbors : int, default=15
        At most the number of other distinct rows are used.
    resolution : float, default=3.0
        Higher values give more and smaller clusters. At 1, the objective is plain modularity.
    metric : str, default="cosine"
        Any metric of `iadgpu.distance`, or "precomputed" for a square or condensed matrix.
    metric_params : dict, optional
    random_state : int, RandomState or Generator, optional
        Seeds the order in which rows are moved.

    Attributes
    ----------
    labels_ : (n,) int32
        Clusters are numbered by their lowest row.
    n_clusters_ : int
    modularity_ : float
        The objective at `resolution`.

    References
    ----------
    V. A. Traag, L. Waltman and N. J. van Eck, "From Louvain to Leiden: guaranteeing
    well-connected communities", Scientific Reports 9, 2019.

    Examples
    --------
    >>> import numpy as np
    >>> from iadgpu.cluster import Leiden
    >>> rng = np.random.default_rng(0)
    >>> topics = rng.normal(size=(12, 64))
    >>> X = topics[np.arange(600) % 12] + rng.normal(size=(600, 64))
    >>> model = Leiden(random_state=0).fit(X)
    >>> model.n_clusters_
    12
    >>> model.predict(topics[:3]).tolist()
    [0, 1, 2]
    """

    _fitted_attributes: ClassVar = {
        "labels_": "int[labelled]",  # `iadgpu train` empties it.
        "n_clusters_": "int",
        "modularity_": "float",
    }

    def __init__(
        self,
        *,
        n_neighbors: int = 15,
        resolution: float = 3.0,
        metric: str = "cosine",
        metric_params: Mapping[str, Any] | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.resolution = resolution
        self.metric = metric
        self.metric_params = metric_params
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster `X` (n, d) and return the estimator. `y` is ignored."""
        neighbor_count = check_integer(self.n_neighbors, "n_neighbors")
        resolution = check_number(self.resolution, "resolution", positive=True)
        seed = int(make_host_generator(self.random_state).integers(1, 2**63))
        with ArrayContext(X) as context:
            data = self._validate_metric_data(context, X, None)
            duplicates = data.find_duplicates()
            distinct = data.take_subset(duplicates.first_rows) if duplicates else data
            graph = build_neighbor_graph(distinct, min(neighbor_count, len(distinct) - 1))
            labels, self.modularity_ = _find_communities(graph, resolution, seed)
            self._row_labels = labels[to_host(duplicates.group_indices)] if duplicates else labels
            self._training_rows, self._neighbor_count = TrainingRows.copy_from(data), neighbor_count
            self.n_clusters_ = int(labels.max()) + 1
            self.labels_ = context.to_output(context.to_device(self._row_labels.copy()))
        return self

    @supports_streaming
    def predict(self, X: Any) -> OutputArray:
        """Return the cluster (n,) int32 with the most edge weight among each row's neighbours.

        A row that equals a training row gets that row's label, and a tie goes to the cluster of
        the nearer neighbour. For "precomputed", `X` has one column per training row.
        """
        self._check_fitted()
        with ArrayContext(X) as context:
            xp, read = context.xp, partial(self._training_rows.read_queries, context)
            X = self._read_input(X, read, reset=False)
            metric, queries, index = self._training_rows.build_indexes(context, X)
            count = min(self._neighbor_count, len(index))
            neighbors, rdists = find_k_nearest(queries, index, count)
            labels = take_rows(context.to_device(self._row_labels), xp.reshape(neighbors, (-1,)))
            labels = xp.reshape(labels, neighbors.shape)
            weights = _compute_edge_weights(metric.rdist_to_distance(rdists))
            votes = xp.zeros_like(weights)
            for column in range(count):
                is_same = labels == labels[:, column : column + 1]
                votes += xp.where(is_same, weights[:, column : column + 1], 0.0)
            best = xp.where(rdists[:, 0] == 0, 0, xp.argmax(votes, axis=1))
            return context.to_output(xp.take_along_axis(labels, best[:, None], axis=1)[:, 0])

    @property
    def _metric(self) -> Metric:  # type: ignore[override]
        return self._training_rows.metric

    def _accepts_sparse(self) -> bool:
        return accepts_sparse_rows(self.metric)

    def _export_state(self) -> State:
        state = {"row_labels": self._row_labels, "neighbor_count": self._neighbor_count}
        return super()._export_state() | self._training_rows.export_state() | state

    def _import_state(self, state: StateReader) -> None:
        super()._import_state(state)
        self._row_labels = state.read("row_labels", "int[n]<n")
        self._neighbor_count = state.read("neighbor_count", "int")
        state.require(self._neighbor_count > 0, "neighbor_count must be positive")
        self._training_rows = TrainingRows.import_state(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan |= self.metric == "gower"
        return tags


def build_neighbor_graph(data: MetricData, neighbor_count: int) -> csr_array:
    """Return the symmetric graph of `Leiden`, on the host. `neighbor_count` is below n."""
    row_count = len(data)
    if not neighbor_count:
        return csr_array((row_count, row_count))
    neighbors, rdists = map(to_host, find_k_nearest(data.index, data.index, neighbor_count + 1))
    is_self = neighbors == np.arange(row_count)[:, None]
    is_self[:, -1] |= ~is_self.any(axis=1)  # Lower rows at distance 0 can displace a row.
    distances = data.metric.rdist_to_distance(rdists[~is_self].reshape(row_count, -1))
    if not np.isfinite(distances).all():
        raise ValueError("The distances between rows of X overflowed float64.")
    offsets = np.arange(row_count + 1) * neighbor_count
    entries = _compute_edge_weights(distances).ravel(), neighbors[~is_self], offsets
    graph = csr_array(entries, (row_count, row_count))
    graph.sort_indices()
    return graph + graph.T


def _compute_edge_weights(distances: Array) -> Array:
    xp, excess = get_namespace(distances), distances - distances[:, :1]
    means = xp.mean(excess, axis=1, keepdims=True)
    return xp.exp(-2 * excess / xp.where(means > 0, means, 1.0))


def _find_communities(graph: csr_array, resolution: float, seed: int) -> tuple[np.ndarray, float]:
    """Return int32 labels, numbered by their lowest row, and their modularity."""
    from graspologic_native import leiden_csr

    row_count = graph.shape[0]
    if row_count == 1:
        return np.zeros(1, np.int32), 0.0
    arrays = graph.indptr.astype(np.int64), graph.indices.astype(np.int32), graph.data
    modularity, communities = leiden_csr(
        *arrays, row_count, resolution=resolution, iterations=_ITERATION_COUNT, seed=seed
    )
    labels = np.fromiter(map(communities.get, range(row_count)), np.int64, row_count)
    _, first_rows, labels = np.unique(labels, return_index=True, return_inverse=True)
    return first_rows.argsort().argsort().astype(np.int32)[labels], modularity
