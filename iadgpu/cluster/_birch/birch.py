"""BIRCH (Zhang, Ramakrishnan and Livny 1996), with BETULA's stable clustering features."""

import math
import warnings
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import has_fit_parameter

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import OutputArray
from iadgpu._core.arrays import Array, take_rows, to_host
from iadgpu._core.memory import get_row_slices
from iadgpu._core.progress import track_progress
from iadgpu._core.sparse import is_sparse, to_dense
from iadgpu._core.state import State, StateReader
from iadgpu._core.validation import check_integer, check_number
from iadgpu._ops.matrices.pairwise import compute_pairwise
from iadgpu._ops.metrics.metric import make_metric
from iadgpu._ops.reductions.scatter_matrix import choose_origin
from iadgpu._ops.reductions.sums import compute_group_means, make_fixed_point_rows
from iadgpu._ops.search.assign import find_nearest_centers
from iadgpu._ops.search.sparse_assign import find_nearest_sparse
from iadgpu._ops.stream import gather_block_results, map_blocks, supports_streaming
from iadgpu._ops.validation import check_rows, check_weights, get_result_dtype
from iadgpu.cluster._base import Clusterer
from iadgpu.cluster._birch.cf_features import (
    MEANS,
    RADIUS,
    SPREAD,
    WEIGHT,
    CFLayout,
    make_row_features,
)
from iadgpu.cluster._birch.cf_tree import CFTree, export_cf_tree, import_cf_tree
from iadgpu.cluster._hierarchy.dendrogram import cut_tree
from iadgpu.cluster._hierarchy.linkage import linkage
from iadgpu.distance._inputs import InputPair, check_matrix_memory

_TREE_ELEMENTS = 1 << 23  # With half-empty nodes, about 150 MB.


class Birch(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Clusterer):
    """BIRCH: summarise the rows in one pass, cluster the summaries, and label each row.

    Each row joins the nearest subcluster of a clustering feature (CF) tree if that keeps the
    subcluster's radius within the threshold. A full tree is rebuilt with a larger threshold.
    Weighted Ward linkage joins the subclusters, and each row takes the nearest of the final
    centres, the lowest index on ties. Apart from the labels, memory is bounded by
    `max_subclusters`.

    Parameters
    ----------
    n_clusters : int, clusterer or None, default=3
        The number of clusters. None keeps the subclusters. A clusterer is cloned and labels the
        subclusters, with their weights if it takes any; rows then take the label of the nearest
        subcluster.
    threshold : float, optional
        The initial limit on a subcluster's root-mean-square radius. By default it is 0, and the
        rebuilds find the scale of the data.
    branching_factor : int, default=50
        The maximum number of entries in a node.
    max_subclusters : int, optional
        The subcluster count above which the tree is rebuilt. By default max(4096, 32·k), or with a
        threshold as many as fit in about 150 MB. Subclusters are dense even for sparse `X`.
    compute_labels : bool, default=True
        Whether to set `labels_`, which takes a second pass over `X`.

    Attributes
    ----------
    labels_ : (n,) int32
        For the rows of the last call. Always equal to `predict(X)`.
    cluster_centers_ : (n_clusters, d) float64
        The weighted means of the clusters' subclusters.
    subcluster_centers_, subcluster_weights_, subcluster_radii_, subcluster_labels_
        The mean (m, d), weight (m,), root-mean-square radius (m,) and cluster (m,) of each
        subcluster.
    threshold_ : float
        The radius limit after the last rebuild.

    References
    ----------
    Zhang, Ramakrishnan and Livny (1996), "BIRCH: an efficient data clustering method for very large
    databases". Lang and Schubert (2020), "BETULA: numerically stable CF-trees for BIRCH
    clustering".

    Examples
    --------
    >>> from iadgpu.cluster import Birch
    >>> model = Birch(2).fit([[0], [1], [10], [12]])
    >>> model.cluster_centers_.tolist()
    [[0.5], [11.0]]
    """

    _fitted_marker = "cluster_centers_"
    _fitted_attributes: ClassVar = {
        "cluster_centers_": "finite[k,d]",
        "labels_": "int[n]?",
        "subcluster_centers_": "finite[m,d]",
        "subcluster_weights_": "finite[m]",
        "subcluster_radii_": "finite[m]",
        "subcluster_labels_": "int[m]<k",
        "threshold_": "float",
    }

    def __init__(
        self,
        n_clusters: Any = 3,
        *,
        threshold: float | None = None,
        branching_factor: int = 50,
        max_subclusters: int | None = None,
        compute_labels: bool = True,
    ) -> None:
        self.n_clusters = n_clusters
        self.threshold = threshold
        self.branching_factor = branching_factor
        self.max_subclusters = max_subclusters
        self.compute_labels = compute_labels

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster `X` (n, d), whose rows count `sample_weight` (n,) times. `y` is ignored."""
        return self._fit_batch(X, sample_weight, reset=True)

    def partial_fit(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> Self:
        """Add rows to the tree, and cluster it again. Batches give the tree of one `fit`.

        Without `X`, only the subclusters are clustered again, as for another `n_clusters`.
        """
        if X is not None:
            return self._fit_batch(X, sample_weight, reset=not self.__sklearn_is_fitted__())
        self._check_fitted()
        with ArrayContext(self.cluster_centers_) as context:
            self._cluster_subclusters(context)
        return self

    @supports_streaming
    def predict(self, X: Any) -> OutputArray:
        """Return the int32 index (n,) of each row's nearest centre. Ties take the lowest."""
        with ArrayContext(X) as context:
            rows = self._check_rows(context, X, reset=False)
            return context.to_output(self._label_rows(context, rows))

    @supports_streaming
    def transform(self, X: Any) -> OutputArray:
        """Return the Euclidean distances (n, m) to the subcluster centres."""
        with ArrayContext(X) as context:
            rows = self._check_rows(context, X, reset=False)
            centers, dtype = context.to_device(self.subcluster_centers_), get_result_dtype(X, rows)
            hint = "Pass fewer rows at a time, or use predict."
            check_matrix_memory(context, InputPair(rows, centers, dtype), hint)
            metric = make_metric("euclidean", None, rows)
            return context.to_output(compute_pairwise(rows, centers, metric, dtype))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> OutputArray:
        """Fit to `X` (n, d) and return its int32 labels (n,). `y` is ignored."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.subcluster_centers_.shape[0]

    def _accepts_sparse(self) -> bool:
        return True

    def _label_rows(self, context: ArrayContext, rows: Array) -> Array:
        find_nearest = find_nearest_sparse if is_sparse(rows) else find_nearest_centers
        if not self._labels_by_subcluster:
            return find_nearest(rows, context.to_device(self.cluster_centers_))
        nearest = find_nearest(rows, context.to_device(self.subcluster_centers_))
        return take_rows(context.to_device(self.subcluster_labels_), nearest)

    def _export_state(self) -> State:
        state = {"origin": self._origin, "cf_tree": export_cf_tree(self._tree)}
        state |= {"labels_by_subcluster": True} if self._labels_by_subcluster else {}
        return super()._export_state() | state

    def _import_state(self, state: StateReader) -> None:
        super()._import_state(state)
        self._labels_by_subcluster = bool(state.read("labels_by_subcluster", "bool?"))
        self._origin = state.read("origin", "finite[d]")
        self._tree = import_cf_tree(state.read_section("cf_tree"))

    def _fit_batch(self, X: Any, sample_weight: Any, *, reset: bool) -> Self:
        self.__dict__.pop("labels_", None)
        with ArrayContext(X) as context:
            if not context.must_stream(X):
                X = self._check_rows(context, X, reset=reset)
                self._insert_rows(X, check_weights(context, sample_weight, X.shape[0]), reset=reset)
                self._cluster_subclusters(context)
                if self.compute_labels:
                    self.labels_ = context.to_output(self._label_rows(context, X))
                return self
            with ArrayContext(X, on_host=True) as host:  # The tree is on the host.
                weights = check_weights(host, sample_weight, len(X))
                self._check_rows(host, X[:1], reset=reset)

                def insert_block(rows: slice, block: Array) -> None:
                    block_weights = None if weights is None else weights[rows]
                    self._insert_rows(
                        check_rows(host, block), block_weights, reset=reset and not rows.start
                    )

                list(map_blocks(host, X, insert_block))
            self._cluster_subclusters(context)
            if self.compute_labels:
                self.labels_ = gather_block_results(
                    context, X, lambda _, x: self._label_rows(context, check_rows(context, x))
                )
        return self

    def _insert_rows(self, X: Array, weights: Array | None, *, reset: bool) -> None:
        if reset:
            self._tree, self._origin = self._create_tree(X.shape[1]), choose_origin(X)
        with track_progress("BIRCH", X.shape[0], "row") as advance:
            for rows in get_row_slices(self._origin, X.shape[0], 64 * self._tree.field_count):
                block_weights = None if weights is None else to_host(weights[rows])
                features = make_row_features(
                    to_host(to_dense(X[rows, :])) - self._origin,
                    block_weights,
                    self._tree.field_count,
                )
                self._tree.insert(
                    features if block_weights is None else features[block_weights > 0]
                )
                advance(rows.stop - rows.start)

    def _get_cluster_count(self) -> int | None:
        if self.n_clusters is None or hasattr(self.n_clusters, "fit_predict"):
            return None
        return check_integer(self.n_clusters, "n_clusters")

    def _run_clusterer(self, centers: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the int32 labels that the clusterer `n_clusters` gives the subclusters."""
        clusterer = clone(self.n_clusters)
        options = (
            {"sample_weight": weights} if has_fit_parameter(clusterer, "sample_weight") else {}
        )
        labels = np.asarray(clusterer.fit_predict(centers, **options), np.int32)
        if labels.max() < 0:
            raise ValueError(f"n_clusters={self.n_clusters!r} labels every subcluster as noise.")
        return np.maximum(labels, -1)

    def _create_tree(self, d: int) -> CFTree:
        k = self._get_cluster_count() or 1
        radius = 0.0 if self.threshold is None else check_number(self.threshold, "threshold")
        capacity = max(4096, 32 * k, 0 if self.threshold is None else _TREE_ELEMENTS // (d + 3))
        if self.max_subclusters is not None:
            capacity = check_integer(self.max_subclusters, "max_subclusters", k)
        branching = check_integer(self.branching_factor, "branching_factor", 2)
        return CFTree(RADIUS, CFLayout(d), branching, capacity, radius * radius)

    def _cluster_subclusters(self, context: ArrayContext) -> None:
        """Cluster the subclusters, and set all fitted attributes but `labels_`."""
        features = self._tree.get_subclusters()
        k = self._get_cluster_count() or len(features)
        self._labels_by_subcluster = hasattr(self.n_clusters, "fit_predict")
        if k > len(features):
            message = (
                f"The tree has {len(features)} subclusters, fewer than n_clusters={k}. The rows "
                "may be too few or too alike, or the threshold too large."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        points, weights = (
            context.to_device(features[:, field].copy()) for field in (np.s_[MEANS:], WEIGHT)
        )
        labels, centers = context.to_device(np.arange(len(features), dtype=np.int32)), points
        if self._labels_by_subcluster:
            host_labels = self._run_clusterer(
                features[:, MEANS:] + self._origin, features[:, WEIGHT].copy()
            )
            labels = context.to_device(host_labels)
            fallback = context.to_device(np.zeros((host_labels.max() + 2, points.shape[1])))
            terms = make_fixed_point_rows(points, weights)
            centers = compute_group_means(terms, labels + 1, fallback)[0][1:, :]  # Without noise.
        elif k < len(features):
            labels = context.to_device(cut_tree(linkage(points, "ward", sample_weight=weights), k))
            centers = compute_group_means(
                make_fixed_point_rows(points, weights), labels, points[:k, :]
            )[0]
        origin, radii = (
            context.to_device(self._origin),
            np.sqrt(features[:, SPREAD] / features[:, WEIGHT]),
        )
        self.subcluster_centers_ = context.to_output(points + origin)
        self.subcluster_weights_, self.subcluster_labels_ = (
            context.to_output(weights),
            context.to_output(labels),
        )
        self.subcluster_radii_ = context.to_output(context.to_device(radii))
        self.threshold_ = math.sqrt(self._tree.threshold)
        self.cluster_centers_ = context.to_output(centers + origin)
