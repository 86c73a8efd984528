"""TwoStep (Chiu, Fang, Chen, Wang and Jeris 2001): clustering of mixed tables by likelihood."""

import math
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import xlogy

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import OutputArray
from iadgpu._core.arrays import (
    Array,
    as_float64,
    asarray_like,
    create_full,
    get_namespace,
    take_host_rows,
    take_rows,
)
from iadgpu._core.jit import jit_compile
from iadgpu._core.memory import get_row_slices
from iadgpu._core.progress import track_progress
from iadgpu._core.state import State, StateReader
from iadgpu._core.validation import check_fraction, check_integer, check_n_clusters
from iadgpu._ops.reductions.moments import compute_moments
from iadgpu._ops.stream import supports_streaming
from iadgpu._schema_state import export_schema, import_schema
from iadgpu.cluster._base import UnweightedClusterer, make_host_generator, warn_empty_clusters
from iadgpu.cluster._birch import cf_features as cf
from iadgpu.cluster._birch.cf_features import LIKELIHOOD, MEANS, SPREAD, WEIGHT, CFLayout
from iadgpu.cluster._birch.cf_tree import CFTree
from iadgpu.cluster._graph.greedy_merges import iter_closest_pairs
from iadgpu.cluster._outliers import compute_column_bounds, flag_outlier_rows

_MAX_CATEGORIES = 4096  # Every subcluster counts each of them.
_BRANCHING_FACTOR = 8
_FLAT_BIC, _CLEAR_RATIO = 0.04, 1.15  # SPSS's constants.
_DOMINANT_RATIO, _MIN_SUBCLUSTERS_PER_CLUSTER = 8.0, 5


class TwoStep(UnweightedClusterer):
    """Pre-cluster a table of numbers and categories in a CF tree, then merge the subclusters.

    Within a cluster, columns are taken as independent: numbers normal and categories
    multinomial. The distance of two clusters is the log-likelihood that merging them loses. Each
    row then joins the cluster at the minimum such distance, the lowest label on ties. The result is
    independent of the columns' units. Apart from the labels, memory is bounded by
    `max_subclusters`. A missing category is a category of its own, and a missing number is its
    column's mean.

    Parameters
    ----------
    n_clusters : int or None, default=None
        None chooses it: BIC sets an upper bound, under which the greatest jump in the merging
        distance decides. If all columns are numeric, a greater jump by a factor of at least 8
        overrides that bound. Gross outliers, as `RobustClusterer` defines them, are then
        excluded and get the label -1.
    max_clusters : int, default=15
        The maximum that is chosen.
    categorical_features : names, indices or a mask, optional
        Columns of numbers that hold categories. Text, boolean and categorical columns always do.
    max_subclusters : int, optional
        The subcluster count above which the tree is rebuilt. By default max(512, 8·k).
    outlier_share : float, default=0
        Above 0 (SPSS suggests 0.25), subclusters below that fraction of the maximum weight are left
        out, and rows that fit a uniform distribution better than any cluster get -1.
    random_state : int, RandomState, Generator or None
        Rows enter the tree in a random order, since a sorted table would skew it.

    Attributes
    ----------
    labels_ : (n,) int32
        Always equal to `predict(X)`.
    n_clusters_ : int
    bic_, distance_ratios_ : NumPy arrays
        For 1, 2, ... clusters: the BIC, and the distance of the merge that would end that number of
        clusters over that of the merge before (NaN where either is lacking).

    References
    ----------
    Chiu, Fang, Chen, Wang and Jeris (2001), "A robust and scalable clustering algorithm for mixed
    type attributes in large database environment".

    Examples
    --------
    >>> from iadgpu.cluster import TwoStep
    >>> X = [[1.0, "a"], [1.2, "a"], [9.0, "b"], [9.4, "b"]]
    >>> labels = TwoStep(2, random_state=0).fit_predict(X)
    >>> (labels == labels[0]).tolist()
    [True, True, False, False]
    """

    _fitted_attributes: ClassVar = {
        "labels_": "int[n]",
        "n_clusters_": "int",
        "bic_": "float[bic]",
        "distance_ratios_": "float[ratios]",
    }

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        max_clusters: int = 15,
        categorical_features: Any = None,
        max_subclusters: int | None = None,
        outlier_share: float = 0.0,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.max_clusters = max_clusters
        self.categorical_features = categorical_features
        self.max_subclusters = max_subclusters
        self.outlier_share = outlier_share
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster an array or a DataFrame (n, d). `y` is ignored."""
        max_count = check_integer(self.max_clusters, "max_clusters")
        outlier_fraction, rng = (
            check_fraction(self.outlier_share, "outlier_share"),
            make_host_generator(self.random_state),
        )
        with ArrayContext(X) as context:
            X = self._read_table(context, X, self.categorical_features)
            n = X.shape[0]
            k = None if self.n_clusters is None else check_n_clusters(self.n_clusters, n)
            capacity = (
                max(512, 8 * (k or max_count))
                if self.max_subclusters is None
                else self.max_subclusters
            )
            capacity = check_integer(capacity, "max_subclusters", k or 1)
            self._bounds = None if k else compute_column_bounds(X, self._schema.categories)
            inliers = X if self._bounds is None else X[~flag_outlier_rows(X, self._bounds)]
            layout = self._fit_columns(inliers)
            features = self._build_subclusters(
                inliers,
                CFTree(LIKELIHOOD, layout, _BRANCHING_FACTOR, capacity, 0, outlier_fraction),
                rng,
            )
            pairs, heights = _compute_merges(features, layout)
            self.bic_, self.distance_ratios_ = _compute_criteria(
                features, heights, layout, max(max_count, k or 0)
            )
            count = k or choose_cluster_count(self.bic_, self.distance_ratios_)
            if not (k or layout.nominal):
                reliable_count = len(features) // _MIN_SUBCLUSTERS_PER_CLUSTER
                count = _apply_dominant_ratio(count, self.distance_ratios_[:reliable_count])
            self.n_clusters_ = min(count, len(features))
            self._cluster_features = _apply_merges(
                features, layout, pairs[: len(features) - self.n_clusters_]
            )
            self._max_distance = self._log_volume if outlier_fraction else math.inf
            labels = self._predict_labels(X)
            if k:
                warn_empty_clusters(labels[labels >= 0], k)
            self.labels_ = context.to_output(labels)
        return self

    @supports_streaming
    def predict(self, X: Any) -> OutputArray:
        """Return the int32 label (n,) of the cluster whose log-likelihood each row lowers least."""
        with ArrayContext(X) as context:
            return context.to_output(self._predict_labels(self._read_with_schema(context, X)))

    def _export_state(self) -> State:
        return super()._export_state() | {
            "schema": export_schema(self._schema),
            "numeric_columns": self._numeric_columns,
            "means": self._mean,
            "scales": self._scale,
            "categorical_columns": self._categorical_columns,
            "category_counts": self._category_counts,
            "cluster_features": self._cluster_features,
            "log_volume": self._log_volume,
            "max_distance": self._max_distance,
            "inlier_bounds": self._bounds,
        }

    def _import_state(self, state: StateReader) -> None:
        super()._import_state(state)
        self._schema = import_schema(state.read_section("schema"))
        self._numeric_columns = state.read("numeric_columns", "int[numeric]<d")
        self._mean = state.read("means", "finite[numeric]")
        self._scale = state.read("scales", "finite[numeric]")
        self._categorical_columns = state.read("categorical_columns", "int[categorical]<d")
        self._category_counts = state.read("category_counts", "int[categorical]")
        expected_counts = [len(self._schema.categories[j] or ()) for j in self._categorical_columns]
        state.require(
            self._category_counts.tolist() == expected_counts, "category_counts must match schema"
        )
        field_count = MEANS + 2 * len(self._numeric_columns) + (self._category_counts + 2).sum()
        self._cluster_features = state.read("cluster_features", f"finite[k,{field_count}]")
        self._log_volume = state.read("log_volume", "float")
        self._max_distance = state.read("max_distance", "float")
        self._bounds = state.read("inlier_bounds", "float[2,d]?")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _fit_columns(self, X: Array) -> CFLayout:
        """Find the columns that vary, with the scales of numbers and the levels of categories."""
        moments, categories = compute_moments(X), self._schema.categories
        is_numeric = np.array([levels is None for levels in categories])
        self._numeric_columns = np.flatnonzero(is_numeric & (moments.deviation > 0))
        self._categorical_columns = np.flatnonzero(~is_numeric)
        self._mean, self._scale = (
            moments.mean[self._numeric_columns],
            moments.deviation[self._numeric_columns],
        )
        # After a column's categories come one for missing values and one for those that are unseen.
        self._category_counts = np.array(
            [len(categories[j] or ()) for j in self._categorical_columns], np.int64
        )
        if self._category_counts.sum() > _MAX_CATEGORIES:
            name = self._schema.names[self._categorical_columns[self._category_counts.argmax()]]
            raise ValueError(
                f"TwoStep takes {_MAX_CATEGORIES} categories in all, but column {name} alone has "
                f"{self._category_counts.max():,}. Leave out identifiers and free text."
            )
        spans = (moments.high - moments.low)[self._numeric_columns] / self._scale
        self._log_volume = float(
            np.log(spans).sum() + np.log(np.maximum(self._category_counts, 1)).sum()
        )
        return CFLayout(
            len(self._numeric_columns),
            len(self._categorical_columns),
            int((self._category_counts + 2).sum()),
        )

    def _encode_rows(self, X: Array) -> tuple[Array, Array]:
        """Return the z-scores, and each categorical value's index among all categories."""
        xp, X = get_namespace(X), as_float64(X)
        z, codes = (
            xp.take(X, asarray_like(X, indices), axis=1)
            for indices in (self._numeric_columns, self._categorical_columns)
        )
        z = (z - asarray_like(X, self._mean)) / asarray_like(X, self._scale)
        levels = asarray_like(X, self._category_counts.astype(np.float64))
        codes = xp.where(xp.isnan(codes), levels, xp.where(codes < 0, levels + 1, codes))
        starts = asarray_like(X, np.cumsum(self._category_counts + 2) - self._category_counts - 2)
        return xp.where(xp.isnan(z), 0.0, z), xp.astype(codes, xp.int64) + starts

    def _build_subclusters(self, X: Array, tree: CFTree, rng: np.random.Generator) -> np.ndarray:
        order = rng.permutation(X.shape[0])
        with track_progress("TwoStep", len(order), "row") as advance:
            for block in get_row_slices(order, len(order), 32 * tree.field_count):
                z, category_indices = self._encode_rows(take_host_rows(X, order[block]))
                features = cf.make_row_features(z, None, tree.field_count)
                np.put_along_axis(features, category_indices + MEANS + 2 * z.shape[1], 1, axis=1)
                tree.insert(features)
                advance(len(z))
        tree.reinsert_outliers()
        features = tree.get_subclusters()
        return features[features[:, WEIGHT] >= tree.outlier_share * features[:, WEIGHT].max()]

    def _predict_labels(self, X: Array) -> Array:
        xp, clusters, d = get_namespace(X), self._cluster_features, len(self._numeric_columns)
        sizes, means = (
            clusters[:, WEIGHT, None],
            asarray_like(X, clusters[:, MEANS : MEANS + d].copy()),
        )
        widths = 1 + clusters[:, MEANS + d : MEANS + 2 * d] / (sizes + 1)
        fixed = (sizes[:, 0] + 1) / 2 * np.log(widths).sum(axis=1) - clusters[:, SPREAD]
        fixed += len(self._categorical_columns) * _compute_xlogx_increment(sizes[:, 0])
        precisions = asarray_like(X, sizes / (sizes + 1) ** 2 / widths)
        gains, label_blocks = (
            asarray_like(X, _compute_xlogx_increment(clusters[:, MEANS + 2 * d :])),
            [],
        )
        for block in get_row_slices(X, X.shape[0], 256 * X.shape[1]):
            z, category_indices = self._encode_rows(X[block, :])
            z, flat_indices = xp.clip(z, -1e8, 1e8), xp.reshape(category_indices, (-1,))
            best, labels = (
                create_full(X, z.shape[0], self._max_distance, xp.float64),
                create_full(X, z.shape[0], -1, xp.int32),
            )
            for c in range(len(clusters)):
                factors = 1 + (z - means[c, :]) ** 2 * precisions[c, :]
                # A product of 16 cannot overflow, and saves as many logarithms.
                logs = (
                    xp.log(xp.prod(factors[:, f : min(f + 16, d)], axis=1)) for f in range(0, d, 16)
                )
                loss = float(fixed[c]) + float(sizes[c, 0] + 1) / 2 * sum(logs)
                loss = loss - xp.sum(
                    xp.reshape(take_rows(gains[c, :], flat_indices), category_indices.shape), axis=1
                )
                best, labels = xp.minimum(loss, best), xp.where(loss < best, c, labels)
            if self._bounds is not None:
                labels = xp.where(flag_outlier_rows(X[block, :], self._bounds), -1, labels)
            label_blocks.append(labels)
        return xp.concat(label_blocks)


def _compute_xlogx_increment(counts: np.ndarray) -> np.ndarray:
    return xlogy(counts + 1, counts + 1) - xlogy(counts, counts)


@jit_compile
def _compute_distances(layout: CFLayout, node: Array, x: Array, out: Array) -> None:
    cf.compute_distances(LIKELIHOOD, layout, node, len(out), x, out)


@jit_compile
def _merge_feature(layout: CFLayout, node: Array, j: int, x: Array) -> None:
    cf.merge_feature(LIKELIHOOD, layout, node, j, x)


def _compute_merges(
    features: np.ndarray, layout: CFLayout
) -> tuple[list[tuple[int, int]], np.ndarray]:
    """Return the pairs of slots that merge until one CF is left, and their distances."""
    node = np.ascontiguousarray(np.pad(features, [(0, -len(features) % 8), (0, 0)], "edge").T)
    pairs, heights = [], []

    def compute_costs(slot: int) -> np.ndarray:
        _compute_distances(layout, node, node[:, slot].copy(), out := np.empty(node.shape[1]))
        return out[: len(features)]

    for low, high, cost in iter_closest_pairs(np.ones(len(features), bool), compute_costs):
        _merge_feature(layout, node, low, node[:, high].copy())
        pairs.append((low, high))
        heights.append(max(cost, 0.0))
    return pairs, np.array(heights)


def _apply_merges(
    features: np.ndarray, layout: CFLayout, pairs: list[tuple[int, int]]
) -> np.ndarray:
    """Return the clustering features that remain after merging the slot `pairs`."""
    node = features.T.copy()
    for low, high in pairs:
        _merge_feature(layout, node, low, node[:, high].copy())
    return np.delete(node.T, [high for _, high in pairs], axis=0).copy()


def _compute_criteria(
    features: np.ndarray, heights: np.ndarray, layout: CFLayout, max_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the BIC and the distance ratio for 1 to `max_count` clusters."""
    sizes, counts = features[:, WEIGHT], features[:, MEANS + 2 * layout.numeric :]
    loss = features[:, SPREAD].sum() + layout.nominal * xlogy(sizes, sizes).sum()
    losses = (loss - xlogy(counts, counts).sum() + np.cumsum(np.append(0, heights)))[::-1][
        :max_count
    ]
    free = 2 * layout.numeric + np.count_nonzero(counts.sum(axis=0)) - layout.nominal
    bic = 2 * losses + free * math.log(sizes.sum()) * np.arange(1, len(losses) + 1)
    ends = np.concatenate([[np.nan], heights[::-1], [np.nan]])
    with np.errstate(divide="ignore", invalid="ignore"):
        return bic, (ends[:-1] / ends[1:])[:max_count]


def _apply_dominant_ratio(count: int, ratios: np.ndarray) -> int:
    """Return the cluster count of the greatest finite ratio if it is dominant, or else `count`.

    The overall variance is added to each cluster's, so BIC flattens at about 9 clusters in two
    dimensions even if there are more, well separated ones.
    """
    ratios = np.nan_to_num(ratios, posinf=0.0)
    if not len(ratios) or ratios.max() < _DOMINANT_RATIO:
        return count
    return max(count, 1 + int(ratios.argmax()))


def choose_cluster_count(bic: np.ndarray, ratios: np.ndarray) -> int:
    """The number of clusters, from the criteria for 1, 2, ... of them."""
    falls = -np.diff(bic)
    if not len(falls) or falls[0] <= 0:
        return 1
    bound = 1 + int(np.argmax(np.append(falls < _FLAT_BIC * falls[0], True)))
    # With as many clusters as subclusters, no merge comes before.
    ratios = np.nan_to_num(ratios[1:bound], nan=np.inf, posinf=np.inf)
    best, *rest = np.argsort(-ratios, kind="stable")
    is_clear = not rest or ratios[best] > _CLEAR_RATIO * ratios[rest[0]]
    return 2 + int(best if is_clear else max(best, rest[0]))
