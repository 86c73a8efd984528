"""The estimators that build a whole hierarchy and cut it."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.state import StateReader
from iadgpu._core.validation import check_n_clusters, check_number
from iadgpu.cluster._base import Clusterer, UnweightedClusterer
from iadgpu.cluster._hierarchy.connectivity import run_constrained_linkage
from iadgpu.cluster._hierarchy.dendrogram import agglomerative_coefficient, cut_tree
from iadgpu.cluster._hierarchy.diana import run_diana
from iadgpu.cluster._hierarchy.linkage import check_geometry, run_linkage
from iadgpu.cluster._hierarchy.linkage_rules import make_linkage_rule
from iadgpu.distance._observations import MetricData


class _HierarchicalClusterer(Clusterer):
    n_clusters: int | None
    distance_threshold: float | None
    _fitted_attributes: ClassVar = {
        "linkage_matrix_": "finite[m,4]",
        "children_": "int[m,2]",
        "distances_": "finite[m]",
        "labels_": "int[n]<n",
        "coefficient_": "float",
        "n_clusters_": "int",
        "n_leaves_": "int",
    }

    def _import_state(self, state: StateReader) -> None:
        super()._import_state(state)
        leaf_count = len(cut_tree(self.linkage_matrix_, 1))  # It validates the matrix.
        state.require(leaf_count == state.sizes["n"], "linkage_matrix_ must have n - 1 rows")

    def _fit(
        self, X: Any, sample_weight: Any, build_hierarchy: Callable[[MetricData], np.ndarray]
    ) -> Self:
        if (self.n_clusters is None) == (self.distance_threshold is None):
            raise ValueError(
                "Exactly one of n_clusters and distance_threshold must be set; with a threshold, "
                "pass n_clusters=None."
            )
        if self.n_clusters is None:
            threshold = check_number(self.distance_threshold, "distance_threshold", finite=False)
        with ArrayContext(X) as context:
            data = self._validate_metric_data(context, X, sample_weight)
            k = None if self.n_clusters is None else check_n_clusters(self.n_clusters, len(data))
            Z = build_hierarchy(data)
            if k is None and getattr(self, "connectivity", None) is not None:
                k = 1 + int(np.count_nonzero(Z[:, 2] >= threshold))  # Heights may be inverted.
            if k is None and threshold == 0:
                k = len(data)
            labels = cut_tree(Z, k, height=None if k else np.nextafter(threshold, 0))
            self.linkage_matrix_, self.n_leaves_ = Z, len(data)
            self.children_, self.distances_ = Z[:, :2].astype(np.int64), Z[:, 2]
            self.coefficient_ = agglomerative_coefficient(Z)
            self.n_clusters_ = int(labels.max()) + 1
            self.labels_ = context.to_output(context.to_device(labels))
        return self


class AgglomerativeClustering(_HierarchicalClusterer):
    """Agglomerative clustering: merge the two closest clusters repeatedly, then cut the tree.

    Given rows, the single, ward, centroid and median linkages need linear memory, and the others
    8·n² bytes. Costs within a relative 1e-12 are ties. See `linkage` for the definitions.

    Parameters
    ----------
    n_clusters : int or None, default=2
        The exact number of clusters: the last `n_clusters - 1` merges are undone.
    linkage : str, default="ward"
        Any `method` of `linkage`.
    distance_threshold : float, optional
        With `n_clusters=None`: merges at or above it are undone, as in scikit-learn.
    metric : str, default="euclidean"
        Any metric that the linkage allows, or "precomputed" for a square or condensed matrix.
    metric_params : dict, optional
        The metric's parameters, such as `p` or `w`.
    beta : float, optional
        For "flexible": β, with α = (1 − β)/2 and γ = 0. The default is -0.25.
    coefficients : (α_i, α_j, β, γ), optional
        For "flexible", instead of `beta`.
    tau : float, optional
        For "kolmogorov": the exponent of the power mean.
    connectivity : sparse matrix or array (n, n), or callable, optional
        Only clusters with a non-zero entry between them may merge, in memory linear in the entries.
        A callable is given `X` and returns the matrix. Several connected components are joined by
        their shortest edges, with a warning.
    memory, compute_full_tree, compute_distances
        scikit-learn's hints. They have no effect: the whole tree and its heights are always built.

    Attributes
    ----------
    labels_ : (n,) int32
        Clusters are numbered in order of their lowest row index.
    linkage_matrix_ : NumPy array (n − 1, 4)
        SciPy's Z for the whole tree. `children_` and `distances_` are its first three columns.
    coefficient_ : float
        The agglomerative coefficient.
    n_clusters_, n_leaves_ : int
        The numbers of clusters and of rows.
    n_connected_components_ : int
        Of `connectivity`, and 1 without it.

    References
    ----------
    Lance and Williams (1967), "A general theory of classificatory sorting strategies".

    Examples
    --------
    >>> from iadgpu.cluster import AgglomerativeClustering
    >>> AgglomerativeClustering(2).fit_predict([[0], [1], [10], [12]]).tolist()
    [0, 0, 1, 1]
    """

    _fitted_attributes: ClassVar = {"n_connected_components_": "int?"}

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        linkage: str = "ward",
        distance_threshold: float | None = None,
        metric: str = "euclidean",
        metric_params: Mapping[str, Any] | None = None,
        beta: float | None = None,
        coefficients: Any = None,
        tau: float | None = None,
        connectivity: Any = None,
        memory: Any = None,
        compute_full_tree: bool | str = "auto",
        compute_distances: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.linkage = linkage
        self.distance_threshold = distance_threshold
        self.metric = metric
        self.metric_params = metric_params
        self.beta = beta
        self.coefficients = coefficients
        self.tau = tau
        self.connectivity = connectivity
        self.memory = memory
        self.compute_full_tree = compute_full_tree
        self.compute_distances = compute_distances

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster `X` (n, d), whose rows count `sample_weight` (n,) times. `y` is ignored."""
        rule = make_linkage_rule(self.linkage, self.beta, self.coefficients, self.tau)
        if self.distance_threshold is not None and not self.compute_full_tree:
            raise ValueError("compute_full_tree must be True if distance_threshold is set.")

        def build_hierarchy(data: MetricData) -> np.ndarray:
            self.n_connected_components_ = 1
            if self.connectivity is None:
                return run_linkage(data, rule)
            check_geometry(rule, data.metric.name)
            graph = self.connectivity(X) if callable(self.connectivity) else self.connectivity
            Z, self.n_connected_components_ = run_constrained_linkage(data, rule, graph)
            return Z

        return self._fit(X, sample_weight, build_hierarchy)


class Diana(_HierarchicalClusterer, UnweightedClusterer):
    """Divisive analysis: split the cluster of largest diameter repeatedly, then cut the tree.

    Time is quadratic in n, and ties take the lowest index. See `diana` for the splitting rule
    and the memory cost.

    Parameters
    ----------
    n_clusters : int or None, default=2
        The exact number of clusters.
    distance_threshold : float, optional
        With `n_clusters=None`: clusters with at least this diameter are split.
    metric : str, default="euclidean"
        Any metric of `iadgpu.distance`, or "precomputed" for a square or condensed matrix.
    metric_params : dict, optional
        The metric's parameters, such as `p` or `w`.

    Attributes
    ----------
    labels_ : (n,) int32
        Clusters are numbered in order of their lowest row index.
    linkage_matrix_ : NumPy array (n − 1, 4)
        SciPy's Z, with diameters as heights. `children_` and `distances_` are its first three
        columns.
    coefficient_ : float
        The divisive coefficient.
    n_clusters_, n_leaves_ : int
        The numbers of clusters and of rows.

    References
    ----------
    Kaufman and Rousseeuw (1990), "Finding Groups in Data", chapter 6.

    Examples
    --------
    >>> from iadgpu.cluster import Diana
    >>> Diana(3).fit_predict([[0], [1], [10], [12]]).tolist()
    [0, 0, 1, 2]
    """

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        distance_threshold: float | None = None,
        metric: str = "euclidean",
        metric_params: Mapping[str, Any] | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.distance_threshold = distance_threshold
        self.metric = metric
        self.metric_params = metric_params

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster `X` (n, d). `y` is ignored."""
        return self._fit(X, None, run_diana)
