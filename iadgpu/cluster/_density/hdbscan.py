"""HDBSCAN (Campello, Moulavi and Sander, 2013): the estimator."""

import copy
import math
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import OutputArray
from iadgpu._core.arrays import take_rows, to_host
from iadgpu._core.config import applies_n_jobs
from iadgpu._core.sparse import is_cupyx_sparse, is_sparse
from iadgpu._core.state import State, StateReader
from iadgpu._core.validation import check_choice, check_integer, check_number
from iadgpu._ops.metrics.metric import PRECOMPUTED, Metric
from iadgpu._ops.stream import supports_streaming
from iadgpu._ops.validation import check_weights
from iadgpu.cluster._base import Clusterer
from iadgpu.cluster._density import cluster_selection as selection
from iadgpu.cluster._density.cluster_members import compute_centers, find_nearest_labels
from iadgpu.cluster._density.condensed_tree import DensityHierarchy, build_tree_records
from iadgpu.cluster._density.graph_reachability import build_graph_tree, propagate_labels
from iadgpu.cluster._density.reachability import SpanningTree, attach_rows, build_reachability_tree
from iadgpu.cluster._training_rows import TrainingRows
from iadgpu.distance._inputs import accepts_sparse_rows, check_search_hints
from iadgpu.distance._observations import MetricData
from iadgpu.distance._sparse_graph import SparseGraph, validate_sparse_graph

_AUTO_MIN_SAMPLES = 5
_EXTRACTION_PARAMETERS = (
    "min_cluster_size",
    "cluster_selection_method",
    "cluster_selection_epsilon",
    "max_cluster_size",
    "allow_single_cluster",
    "assign_noise",
    "store_centers",
)
_STALE_ATTRIBUTES = "condensed_tree_", "centroids_", "medoids_"


class HDBSCAN(Clusterer):
    """Density-based clustering at every radius at once, exact and in linear memory.

    A row's core distance is that to its `min_samples`-th nearest row, itself included. The mutual
    reachability of two rows is the greatest of their distance and their core distances. Clusters
    are selected from the single-linkage hierarchy under it. Merges at one height count as one, so
    the result does not depend on the order of the rows. The model keeps a copy of `X`.

    Parameters
    ----------
    min_cluster_size : int or "auto", default=5
        At least 2. "auto" takes the size whose leaf clusters persist over the most sizes.
    min_samples : int, optional
        By default `min_cluster_size`, or 5 if that is "auto".
    cluster_selection_method : {"eom", "leaf"}, default="eom"
        The clusters with the greatest excess of mass, or the leaves of the condensed tree.
    assign_noise : bool, default=False
        Give each noise row the label of its nearest clustered row, or 0 if there is none. In a
        sparse graph, that is the nearest along a path, and a row without such a path stays noise.
    cluster_selection_epsilon : float, default=0.0
        Splits below this distance are undone.
    max_cluster_size : int, optional
        "eom" selects no larger cluster.
    allow_single_cluster : bool, default=False
        Whether the root of the tree may be selected.
    metric : str, default="euclidean"
        Any metric of `iadgpu.distance`, or "precomputed" for a square or condensed matrix or a
        sparse graph, whose absent entries are not neighbours.
    metric_params : dict, optional
    alpha : float, default=1.0
        Divides the distances, but not the core distances.
    store_centers : {"centroid", "medoid", "both"}, optional
        Which centres to compute. Medoids take quadratic time in the size of a cluster.
    n_jobs : int, optional
        CPU threads. None uses the `threads` setting.
    algorithm, leaf_size, copy
        Accepted for scikit-learn's programs, and without effect. `X` is never modified.

    Attributes
    ----------
    labels_ : (n,) int32
        Clusters are numbered by their lowest member. Noise is -1.
    probabilities_ : (n,) float64
        Membership strengths in [0, 1]. They are 0 for noise, also with `assign_noise`.
    outlier_scores_ : (n,) float64
        GLOSH scores in [0, 1]. Outliers are near 1.
    core_distances_ : (n,) float64
    n_clusters_, min_cluster_size_, min_samples_ : int
    centroids_, medoids_ : (n_clusters_, d) float64
        With `store_centers`. Rows are weighted by `probabilities_`.

    References
    ----------
    R. Campello, D. Moulavi and J. Sander, "Density-based clustering based on hierarchical density
    estimates", PAKDD 2013. D. Bot, L. McInnes and J. Aerts, "Persistent multiscale density-based
    clustering", 2025.

    Examples
    --------
    >>> import numpy as np
    >>> from iadgpu.cluster import HDBSCAN
    >>> rng = np.random.default_rng(0)
    >>> X = np.r_[rng.normal(0, 0.1, (200, 2)), rng.normal(8, 1, (200, 2)), [[40, 40]]]
    >>> model = HDBSCAN("auto").fit(X)
    >>> model.n_clusters_, int(model.labels_[-1])
    (2, -1)
    >>> model.predict([[8, 8], [-30, 0]]).tolist()
    [1, -1]
    """

    _fitted_attributes: ClassVar = {
        "probabilities_": "finite[n]",
        "labels_": "int[labelled]<n",  # `iadgpu train` empties it.
        "outlier_scores_": "finite[n]",
        "core_distances_": "derived",
        "n_clusters_": "int",
        "min_cluster_size_": "int",
        "min_samples_": "int",
        "centroids_": "finite[c,d]?",
        "medoids_": "finite[c,d]?",
        "linkage_matrix_": "derived",
        "condensed_tree_": "derived",
    }

    def __init__(
        self,
        min_cluster_size: int | str = 5,
        *,
        min_samples: int | None = None,
        cluster_selection_method: str = "eom",
        assign_noise: bool = False,
        cluster_selection_epsilon: float = 0.0,
        max_cluster_size: int | None = None,
        allow_single_cluster: bool = False,
        metric: str = "euclidean",
        metric_params: Mapping[str, Any] | None = None,
        alpha: float = 1.0,
        store_centers: str | None = None,
        algorithm: str = "auto",
        leaf_size: int = 40,
        n_jobs: int | None = None,
        copy: bool = True,
    ) -> None:
        self.min_cluster_size = min_cluster_size
        self.min_samples = min_samples
        self.cluster_selection_method = cluster_selection_method
        self.assign_noise = assign_noise
        self.cluster_selection_epsilon = cluster_selection_epsilon
        self.max_cluster_size = max_cluster_size
        self.allow_single_cluster = allow_single_cluster
        self.metric = metric
        self.metric_params = metric_params
        self.alpha = alpha
        self.store_centers = store_centers
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs
        self.copy = copy

    @applies_n_jobs
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster `X` (n, d), whose rows count `sample_weight` (n,) times. `y` is ignored."""
        min_size, options = self._check_extraction_parameters()
        min_samples = min_size or _AUTO_MIN_SAMPLES
        if self.min_samples is not None:
            min_samples = check_integer(self.min_samples, "min_samples")
        alpha = check_number(self.alpha, "alpha", positive=True)
        if alpha != 1 and self.metric == "haversine":
            raise ValueError(f"alpha must be 1 with metric='haversine', got {alpha}.")
        check_search_hints(self.algorithm, self.leaf_size)
        is_graph = self.metric == "precomputed" and is_sparse(X)
        self.__dict__.pop("linkage_matrix_", None)
        with ArrayContext(X) as context:
            distances: MetricData | SparseGraph | None
            if is_graph:
                self._check_feature_names(X, reset=True)
                graph = X.get() if is_cupyx_sparse(X) else X
                distances = validate_sparse_graph(graph, self.metric_params)
                self._check_feature_count(distances.row_count, reset=True)
                weights = check_weights(context, sample_weight, distances.row_count)
                weights = None if weights is None else to_host(weights)
                tree = build_graph_tree(distances, weights, min_samples, alpha)
                self._tree = tree.to_device(context)
                self._training_rows = TrainingRows(PRECOMPUTED, None)
            else:
                distances = self._validate_metric_data(context, X, sample_weight)
                # Each round of the search would call a Python function for every pair again.
                data = distances.precompute_distances() if callable(self.metric) else distances
                self._tree = build_reachability_tree(data, min_samples, alpha)
                del data
                self._training_rows = TrainingRows.copy_from(distances)
                if self._training_rows.rows is not None:
                    distances = None  # The index of the rows would set the peak of memory.
            self._alpha, self.min_samples_ = alpha, min_samples
            self.core_distances_ = context.to_output(self._tree.core_distances)
            self._extract_clusters(context, min_size, options, distances)
        return self

    def extract_clusters(self, min_cluster_size: int | str | None = None, **params: Any) -> Self:
        """Return a new fitted model with other clusters of the same tree, without a new search.

        The result equals a fit with `min_samples=min_samples_`.

        Parameters
        ----------
        min_cluster_size : int or "auto", optional
        **params
            New values of `cluster_selection_method`, `cluster_selection_epsilon`,
            `max_cluster_size`, `allow_single_cluster`, `assign_noise` or `store_centers`.
        """
        self._check_fitted()
        if unknown := sorted(params.keys() - _EXTRACTION_PARAMETERS):
            raise ValueError(
                f"extract_clusters cannot change {unknown[0]}; it takes "
                f"{', '.join(_EXTRACTION_PARAMETERS)}."
            )
        model = copy.copy(self).set_params(min_samples=self.min_samples_, **params)
        if min_cluster_size is not None:
            model.min_cluster_size = min_cluster_size
        min_size, options = model._check_extraction_parameters()
        if model.assign_noise and self._training_rows.rows is None:
            raise ValueError(
                "assign_noise=True needs the precomputed distances, which the model does not "
                "keep. Pass assign_noise=False, or call fit."
            )
        with ArrayContext(self.core_distances_) as context:
            model._tree = self._tree.to_device(context)
            model._extract_clusters(context, min_size, options, None)
        return model

    @applies_n_jobs
    @supports_streaming
    def predict(self, X: Any) -> OutputArray:
        """Return the cluster (n,) int32 of each row, or -1 for noise. The tree does not change.

        A row joins the cluster of its nearest training row (the lowest on ties) if their mutual
        reachability is below the height at which that cluster appears. A training row gets its
        own label. For "precomputed", `X` is dense and has one column per training row.
        """
        self._check_fitted()
        with ArrayContext(X) as context:
            xp, read = context.xp, partial(self._training_rows.read_queries, context)
            X = self._read_input(X, read, reset=False)
            metric, queries, index = self._training_rows.build_indexes(context, X)
            cores, labels = map(context.to_device, (self._tree.core_distances, self._member_labels))
            weights = self._tree.weights
            if weights is not None:
                kept = xp.nonzero(weights := context.to_device(weights))[0]
                index = index.take_subset(kept)
                cores, labels, weights = (take_rows(x, kept) for x in (cores, labels, weights))
            nearest, heights, _ = attach_rows(
                queries, index, metric, cores, weights, self.min_samples_, self._alpha
            )
            result = take_rows(labels, nearest)
            max_heights = take_rows(context.to_device(np.r_[0, self._max_heights]), result + 1)
            result = xp.where(heights <= max_heights, result, -1)
            if self._assigns_noise:
                result = find_nearest_labels(queries, result, index, labels)
            return context.to_output(result)

    @cached_property
    def linkage_matrix_(self) -> np.ndarray:
        """SciPy's Z (n − 1, 4) under mutual reachability, on the host. Built at first use."""
        self._check_fitted()
        return self._tree.build_linkage_matrix()

    @cached_property
    def condensed_tree_(self) -> np.ndarray:
        """The condensed tree as a record array on the host, built at first use.

        `child`, of weight `child_size`, leaves the cluster `parent` at the density `lambda_val`,
        which is 1 / distance. Children below n are rows, and n is the root. `label` is the
        selected cluster that contains `child`, or -1. `iadgpu.plot.condensed_tree` draws it.
        """
        self._check_fitted()
        with ArrayContext(self._tree.heights, on_host=True):
            condensed = DensityHierarchy(self._tree).condense_tree(self.min_cluster_size_)
            flat = selection.select_clusters(condensed, self._tree.weights, self._options)
            labels = np.r_[flat.cluster_labels, to_host(flat.labels)]
            return build_tree_records(condensed, self._tree.weights, labels)

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> OutputArray:
        """Return the int32 labels (n,) of DBSCAN without border rows, from the fitted tree.

        As in scikit-learn, rows are joined by edges below `cut_distance`, and groups of less
        weight than `min_cluster_size` are noise.
        """
        self._check_fitted()
        height = check_number(cut_distance, "cut_distance", finite=False)
        labels = self._tree.cut_at_height(
            height, check_integer(min_cluster_size, "min_cluster_size")
        )
        with ArrayContext(self.core_distances_) as context:
            return context.to_output(context.to_device(labels))

    def _check_extraction_parameters(self) -> tuple[int | None, selection.SelectionOptions]:
        """Return the minimum cluster size (None for "auto") and the options of the selection."""
        is_auto = isinstance(self.min_cluster_size, str) and self.min_cluster_size == "auto"
        min_size = None if is_auto else check_integer(self.min_cluster_size, "min_cluster_size", 2)
        method, max_size = self.cluster_selection_method, self.max_cluster_size
        if self.store_centers is not None:
            check_choice(self.store_centers, "store_centers", ("centroid", "medoid", "both"))
            if self.metric in ("precomputed", "gower", "nan_euclidean"):
                raise ValueError(f"store_centers must be None with metric={self.metric!r}.")
        return min_size, selection.SelectionOptions(
            check_choice(method, "cluster_selection_method", ("eom", "leaf")) == "leaf",
            float(check_number(self.cluster_selection_epsilon, "cluster_selection_epsilon")),
            math.inf if max_size is None else float(check_integer(max_size, "max_cluster_size")),
            bool(self.allow_single_cluster),
        )

    def _extract_clusters(
        self,
        context: ArrayContext,
        min_size: int | None,
        options: selection.SelectionOptions,
        distances: MetricData | SparseGraph | None,
    ) -> None:
        """Set every attribute that depends on the selection. `distances` are precomputed ones."""
        for name in _STALE_ATTRIBUTES:
            self.__dict__.pop(name, None)
        hierarchy, weights = DensityHierarchy(self._tree), self._tree.weights
        if min_size is None:
            base_size = max(2, self.min_samples_)
            min_size = selection.choose_cluster_size(
                hierarchy.condense_tree(base_size).clusters, base_size
            )
        condensed = hierarchy.condense_tree(min_size)
        del hierarchy
        flat = selection.select_clusters(condensed, weights, options)
        probabilities = selection.compute_probabilities(condensed, flat)
        self.outlier_scores_ = context.to_output(selection.compute_outlier_scores(condensed))
        self.probabilities_ = context.to_output(probabilities)
        self.min_cluster_size_, self.n_clusters_ = min_size, len(flat.max_heights)
        self._member_labels, self._max_heights = flat.labels, flat.max_heights
        self._options, self._assigns_noise = options, bool(self.assign_noise)
        labels = context.xp.asarray(flat.labels, copy=True)
        if self.assign_noise or self.store_centers:
            data = distances or self._training_rows.build_data(context)
        if self.store_centers and isinstance(data, MetricData):
            strengths = probabilities if weights is None else probabilities * weights
            centers = compute_centers(data, labels, strengths, self.n_clusters_, self.store_centers)
            self.__dict__.update({name: context.to_output(x) for name, x in centers.items()})
        if self.assign_noise:
            sources = labels if weights is None else context.xp.where(weights > 0, labels, -1)
            if isinstance(data, SparseGraph):
                labels = context.to_device(propagate_labels(data, *map(to_host, (labels, sources))))
            else:
                labels = find_nearest_labels(data.index, labels, data.index, sources)
            self.n_clusters_ = max(1, self.n_clusters_)
        self.labels_ = context.to_output(labels)

    @property
    def _metric(self) -> Metric:  # type: ignore[override]
        return self._training_rows.metric

    def _accepts_sparse(self) -> bool:
        return self.metric == "precomputed" or accepts_sparse_rows(self.metric)

    def _export_state(self) -> State:
        state = {
            "tree": self._tree._asdict(),
            "selection": self._options._asdict(),
            "alpha": self._alpha,
            "assigns_noise": self._assigns_noise,
            "member_labels": self._member_labels,
            "max_heights": self._max_heights,
        }
        return super()._export_state() | self._training_rows.export_state() | state

    def _import_state(self, state: StateReader) -> None:
        super()._import_state(state)
        self._max_heights = state.read("max_heights", "float[c]")
        self._member_labels = state.read("member_labels", "int[n]<c")
        self._training_rows = TrainingRows.import_state(state)
        self._alpha = state.read("alpha", "float")
        self._assigns_noise = state.read("assigns_noise", "bool")
        is_valid = self._alpha > 0 and self.min_samples_ > 0 and self.min_cluster_size_ > 1
        state.require(is_valid, "alpha, min_samples_ or min_cluster_size_ is too small")
        self._options = selection.SelectionOptions.import_state(state.read_section("selection"))
        self._tree = SpanningTree.import_state(state.read_section("tree"))
        self.core_distances_ = self._tree.core_distances

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan |= self.metric == "gower"
        return tags
