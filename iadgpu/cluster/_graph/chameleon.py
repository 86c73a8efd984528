"""CHAMELEON (Karypis, Han and Kumar 1999): cut a neighbour graph finely, then merge the parts."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import asarray_like, to_host
from iadgpu._core.progress import track_progress
from iadgpu._core.validation import check_integer, check_n_clusters, check_number
from iadgpu._ops.search.neighbors import find_k_nearest
from iadgpu.cluster._base import UnweightedClusterer, make_host_generator, warn_empty_clusters
from iadgpu.cluster._graph.graph_cuts import Graph, group_indices_by_label
from iadgpu.cluster._graph.greedy_merges import (
    cut_ignoring_outliers,
    get_min_cluster_size,
    iter_closest_pairs,
)
from iadgpu.distance._observations import MetricData

# A cluster of more parts is bisected only along their borders, which are minimum cuts.
_MAX_FINE_PARTS = 16


class Chameleon(UnweightedClusterer):
    """CHAMELEON: clusters of any shape and density, by partitioning and merging a neighbour graph.

    The graph of each row's nearest neighbours is bisected by minimum cuts into small parts.
    The pair of clusters with the greatest relative interconnectivity × relative closeness^α
    then merges. The first compares the edges between the two with those across each one's own
    bisection, and the second their mean weight with that of all the edges within each (Barton,
    Bruna and Kordik 2019), since a bisection at a bottleneck overstates closeness.
    An edge weighs 1/(its length + the median length)² for each end that lists the
    other, so the one-sided edges by which noise connects clusters count half. Ties between merges
    take the lowest part labels. Memory is linear in n × `n_neighbors`.

    Parameters
    ----------
    n_clusters : int, default=8
        If the graph has more components, the largest are kept.
    n_neighbors : int, optional
        By default 2·ln n, and at least 10: the graph of a region is connected from about ln n.
    max_part_size : int, optional
        By default a thirtieth of n/k. It is raised, up to a tenth, to keep to about 1,000 parts,
        and up to a half to hold twice `n_neighbors`.
    alpha : float, default=2
        The exponent α of relative closeness.
    min_cluster_size : int, optional
        Smaller groups do not count as clusters, and their rows join the nearest clustered row.
        By default an eighth of n/k, so that a cluster has several parts.
    metric : str, default="euclidean"
        Any metric of `iadgpu.distance`, or "precomputed" for a square or condensed matrix.
    metric_params : dict, optional
        The metric's parameters, such as `p` or `w`.
    random_state : int, RandomState, Generator or None, default=0
        Seeds the graph partitioner.

    Attributes
    ----------
    labels_ : (n,) int32
        The cluster of each row.
    part_labels_ : (n,) int32
        The parts that the graph was cut into. Equal rows count as one vertex.

    References
    ----------
    Karypis, Han and Kumar (1999), "Chameleon: hierarchical clustering using dynamic modeling".
    Barton, Bruna and Kordik (2019), "Chameleon 2: an improved graph-based clustering algorithm".

    Examples
    --------
    >>> from iadgpu.cluster import Chameleon
    >>> Chameleon(2, n_neighbors=2).fit_predict([[0], [1], [2], [10], [11], [12]]).tolist()
    [0, 0, 0, 1, 1, 1]
    """

    _fitted_attributes: ClassVar = {
        "labels_": "int[n]<n",
        "part_labels_": "int[n]<n",
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        n_neighbors: int | None = None,
        max_part_size: int | None = None,
        alpha: float = 2.0,
        min_cluster_size: int | None = None,
        metric: str = "euclidean",
        metric_params: Mapping[str, Any] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_neighbors = n_neighbors
        self.max_part_size = max_part_size
        self.alpha = alpha
        self.min_cluster_size = min_cluster_size
        self.metric = metric
        self.metric_params = metric_params
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster `X` (n, d). `y` is ignored."""
        alpha = check_number(self.alpha, "alpha")
        seed = int(make_host_generator(self.random_state).integers(2**31))
        with ArrayContext(X) as context:
            data = self._validate_metric_data(context, X, None)
            k = check_n_clusters(self.n_clusters, len(data))
            min_size = get_min_cluster_size(self.min_cluster_size, len(data), len(data), k, 1 / 8)
            data, vertices = _remove_duplicates(data)
            n = len(data)
            neighbor_count = (
                max(10, round(2 * np.log(n))) if self.n_neighbors is None else self.n_neighbors
            )
            neighbor_count = check_integer(neighbor_count, "n_neighbors")
            max_part_size = max(
                1, n // k // 30, min(n // 1000, n // k // 10), min(2 * neighbor_count, n // k // 2)
            )
            max_part_size = (
                max_part_size
                if self.max_part_size is None
                else check_integer(self.max_part_size, "max_part_size")
            )
            graph = Graph(build_neighbor_graph(data, min(neighbor_count, n - 1)), seed)
            parts = graph.partition_vertices(max_part_size)
            merges = merge_parts(graph, parts, alpha)
            labels = cut_ignoring_outliers(merges, np.bincount(parts[vertices]), k, min_size)[0][
                parts
            ]
            labels = context.to_device(_label_outliers(data, labels)[vertices])
            warn_empty_clusters(labels, k)
            self.part_labels_ = context.to_output(
                context.to_device(parts[vertices].astype(np.int32))
            )
            self.labels_ = context.to_output(labels)
        return self


def _remove_duplicates(data: MetricData) -> tuple[MetricData, np.ndarray]:
    """Return the distinct rows, and each original row's index among them.

    Duplicates would be each other's only neighbours, disconnected from the other rows.
    """
    if not (duplicates := data.find_duplicates()):
        return data, np.arange(len(data))
    return data.take_subset(duplicates.first_rows), to_host(duplicates.group_indices)


def build_neighbor_graph(data: MetricData, neighbor_count: int) -> sparse.csr_array:
    """Return the symmetric graph of each row's `neighbor_count` nearest, with integer weights."""
    n = len(data)
    neighbors, rdists = find_k_nearest(data.index, data.index, neighbor_count + 1)
    neighbors, lengths = to_host(neighbors), to_host(data.metric.rdist_to_distance(rdists))
    is_edge = neighbors != np.arange(n)[:, None]
    is_edge[is_edge.all(axis=1), -1] = False
    lengths = lengths[is_edge]
    unit = np.median(lengths[lengths > 0]) if lengths.any() else 1.0
    weights = np.ceil(1024 * (unit / (unit + lengths)) ** 2).astype(np.int64)
    graph = sparse.csr_array(
        (weights, neighbors[is_edge], np.arange(n + 1) * neighbor_count), (n, n)
    )
    return (graph + graph.T).tocsr().sorted_indices()


def merge_parts(graph: Graph, parts: np.ndarray, alpha: float) -> list[tuple[int, int]]:
    """Return the merges by maximum relative interconnectivity × relative closeness^`alpha`.

    They continue until no two clusters share an edge.
    """
    rows, edges, sizes, merges = (
        group_indices_by_label(parts),
        graph.edges.tocoo(),
        np.bincount(parts),
        [],
    )
    m, endpoints = len(sizes), (parts[edges.row], parts[edges.col])
    weights, counts = (
        sparse.csr_array((x, endpoints), (m, m)) for x in (edges.data, edges.data**0)
    )
    coarse, members = Graph(weights, graph.seed, sizes.copy()), [[part] for part in range(m)]
    # The weight and the count of the edges within each cluster, and to each of its neighbours.
    inner = np.column_stack([weights.diagonal(), counts.diagonal()])
    cuts: list[dict[int, np.ndarray]] = [{} for _ in range(m)]
    for i, j, *sums in zip(*weights.tocoo().coords, weights.data, counts.data, strict=True):
        if i != j:
            cuts[i][int(j)] = np.array(sums)
    bisection_weights = np.array([graph.compute_bisection_weight(indices) for indices in rows])

    def compute_costs(slot: int) -> np.ndarray:
        costs, others = np.full(m, np.inf), np.array(list(cuts[slot]), np.int64)
        weight, count = np.reshape(list(cuts[slot].values()), (-1, 2)).T
        masses = sizes * inner[:, 0] / np.maximum(inner[:, 1], 1)
        with np.errstate(divide="ignore"):  # Two single rows have no inner edge, and merge first.
            interconnectivity = 2 * weight / (bisection_weights[slot] + bisection_weights[others])
            mean_inner_weight = (masses[slot] + masses[others]) / (sizes[slot] + sizes[others])
            costs[others] = -interconnectivity * (weight / count / mean_inner_weight) ** alpha
        return costs

    with track_progress("CHAMELEON", m, "merge") as advance:
        for low, high, _ in iter_closest_pairs(np.ones(m, bool), compute_costs):
            inner[low] += inner[high] + 2 * cuts[low].pop(high)
            for other, cut in cuts[high].items():
                if other != low:
                    del cuts[other][high]
                    cuts[low][other] = cuts[other][low] = cuts[low].get(other, 0) + cut
            members[low], sizes[low] = (
                sorted(members[low] + members[high]),
                sizes[low] + sizes[high],
            )
            if len(members[low]) > _MAX_FINE_PARTS:
                bisection_weights[low] = coarse.compute_bisection_weight(np.array(members[low]))
            else:
                bisection_weights[low] = graph.compute_bisection_weight(
                    np.concatenate([rows[i] for i in members[low]])
                )
            merges.append((low, high))
            advance(1)
    return merges


def _label_outliers(data: MetricData, labels: np.ndarray) -> np.ndarray:
    """Replace each -1 in `labels` by the label of the nearest labelled row, and return them."""
    if (labels < 0).any():
        outliers, kept = np.flatnonzero(labels < 0), np.flatnonzero(labels >= 0)
        query_index, labelled_index = (
            data.index.take_subset(asarray_like(data.index.rows, indices))
            for indices in (outliers, kept)
        )
        labels[outliers] = labels[
            kept[to_host(find_k_nearest(query_index, labelled_index, 1)[0])[:, 0]]
        ]
    return labels
