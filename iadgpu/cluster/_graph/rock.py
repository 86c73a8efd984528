"""ROCK (Guha, Rastogi and Shim 1999): clustering of categorical rows by shared neighbours."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import OutputArray
from iadgpu._core.arrays import (
    Array,
    as_float64,
    asarray_like,
    get_namespace,
    put_rows,
    take_host_rows,
    take_rows,
    to_host,
)
from iadgpu._core.memory import check_available_memory, get_row_slices
from iadgpu._core.progress import track_progress
from iadgpu._core.state import State, StateReader
from iadgpu._core.validation import check_fraction, check_n_clusters
from iadgpu._ops.stream import supports_streaming
from iadgpu._schema_state import export_schema, import_schema
from iadgpu.cluster._base import (
    UnweightedClusterer,
    draw_sample,
    make_host_generator,
    warn_empty_clusters,
)
from iadgpu.cluster._graph.greedy_merges import (
    cut_ignoring_outliers,
    get_min_cluster_size,
    iter_closest_pairs,
)

_MAX_DISCRETE_VALUES = 12  # A numeric column with more distinct values is binned.
_BIN_COUNT = 5
# The fraction of a mean cluster that are neighbours: enough to link it, without leaving it.
_NEIGHBOR_FRACTION = 0.2


class Rock(UnweightedClusterer):
    """ROCK: cluster categorical rows by their numbers of common neighbours.

    A row is the set of its (column, value) items, without missing values. Two rows are
    neighbours if their Jaccard similarity is at least θ, and have a link for each common
    neighbour. The pair of clusters with the most links relative to the expected number merges, the
    lowest indices on ties. Only a sample is merged, and the other rows are labelled by `predict`. A
    column of more than 12 distinct numbers is cut at its quintiles.

    Parameters
    ----------
    n_clusters : int, default=8
        If more clusters remain with no links between them, the largest clusters are kept.
    theta : float or "auto", default="auto"
        "auto" gives the median row a fifth of a mean cluster as neighbours.
    baskets : bool, default=False
        Whether a column of numbers or booleans is one item, present where the value is not 0.
    sample_size : int, optional
        By default max(4000, 20·k). The links take 8 bytes for each pair of its rows.
    min_cluster_size : int, optional
        In rows of `X`. Smaller groups do not count as clusters, and their rows are labelled as
        by `predict`. By default a twentieth of n/k.
    random_state : int, RandomState, Generator or None
        Seeds the sample.

    Attributes
    ----------
    labels_ : (n,) int32
        Rows of the sample keep the cluster that they merged into.
    theta_ : float
        The similarity threshold that was used.

    References
    ----------
    Guha, Rastogi and Shim (1999), "ROCK: a robust clustering algorithm for categorical attributes".

    Examples
    --------
    >>> from iadgpu.cluster import Rock
    >>> X = [["a", "x"], ["a", "x"], ["a", "y"], ["b", "z"], ["b", "z"], ["b", "w"]]
    >>> Rock(2, theta=0.3).fit_predict(X).tolist()
    [0, 0, 0, 1, 1, 1]
    """

    _fitted_attributes: ClassVar = {
        "labels_": "int[n]",
        "theta_": "float",
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        theta: float | str = "auto",
        baskets: bool = False,
        sample_size: int | None = None,
        min_cluster_size: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.theta = theta
        self.baskets = baskets
        self.sample_size = sample_size
        self.min_cluster_size = min_cluster_size
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster an array or a DataFrame (n, d). `y` is ignored."""
        is_auto = isinstance(self.theta, str) and self.theta == "auto"
        theta, rng = (
            None if is_auto else check_fraction(self.theta, "theta"),
            make_host_generator(self.random_state),
        )
        with ArrayContext(X) as context:
            X = self._read_table(context, X, None)
            n, k = X.shape[0], check_n_clusters(self.n_clusters, X.shape[0])
            sample_indices = draw_sample(rng, n, self.sample_size, k)
            min_size = get_min_cluster_size(self.min_cluster_size, n, len(sample_indices), k)
            check_available_memory(
                X, 13 * len(sample_indices) ** 2, "The links of the sample", "Lower sample_size."
            )
            self._sample = take_host_rows(X, sample_indices).astype(np.float64)
            self._choose_items()
            sample = context.to_device(self._sample)
            self.theta_ = self._choose_theta(sample, k) if theta is None else theta
            adjacency = context.xp.concat(
                [self._find_neighbors(*block) for block in self._iter_overlaps(sample)]
            )
            merges = merge_by_links(
                to_host(adjacency @ adjacency.T).astype(np.float64), self._exponent
            )
            n_distinct = len(np.unique(np.nan_to_num(self._sample, nan=np.inf), axis=0))
            merged = cut_ignoring_outliers(
                merges, np.ones(len(sample_indices)), min(k, n_distinct), min_size
            )[0]
            self._sample, self._sample_labels = self._sample[merged >= 0], merged[merged >= 0]
            labels = put_rows(
                self._predict_labels(X),
                context.to_device(sample_indices[merged >= 0]),
                context.to_device(self._sample_labels),
            )
            warn_empty_clusters(labels, k)
            self.labels_ = context.to_output(labels)
        return self

    @supports_streaming
    def predict(self, X: Any) -> OutputArray:
        """Return the int32 label (n,) of the cluster with the most neighbours relative to expected.

        A row with no neighbour takes the cluster of its most similar row in the sample.
        """
        with ArrayContext(X) as context:
            return context.to_output(self._predict_labels(self._read_with_schema(context, X)))

    def _export_state(self) -> State:
        return super()._export_state() | {
            "schema": export_schema(self._schema),
            "sample": self._sample,
            "sample_labels": self._sample_labels,
            "item_columns": self._items[0].astype(np.int64),
            "item_lower_bounds": self._items[1],
            "item_upper_bounds": self._items[2],
            "absent_values": self._absent_values,
        }

    def _import_state(self, state: StateReader) -> None:
        super()._import_state(state)
        self._schema = import_schema(state.read_section("schema"))
        self._sample = state.read("sample", "float[k,d]")
        self._sample_labels = state.read("sample_labels", "int[k]<k")
        columns = state.read("item_columns", "int[m]<d")
        bounds = (state.read(key, "float[m]") for key in ("item_lower_bounds", "item_upper_bounds"))
        self._items = np.stack([columns, *bounds])
        self._absent_values = state.read("absent_values", "float[d]")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    @property
    def _exponent(self) -> float:
        """f(θ): a row of a cluster of n is expected to have n^f neighbours there."""
        # At θ = 1 the goodness is 0/0; this gives its limit, up to a factor.
        return max((1 - self.theta_) / (1 + self.theta_), 1e-6)

    def _choose_items(self) -> None:
        """Store each item of the sample as a column and an interval (low, high] of its values."""
        items = []
        self._absent_values = np.full(self._sample.shape[1], np.nan)
        for j, categories in enumerate(self._schema.categories):
            column_values = self._sample[~np.isnan(self._sample[:, j]), j]
            values = np.unique(column_values)
            if self.baskets and categories is None:
                self._absent_values[j], lows, highs = 0, np.array([-np.inf]), np.array([np.inf])
            elif categories is None and len(values) > _MAX_DISCRETE_VALUES:
                edges = np.unique(
                    np.quantile(
                        column_values, np.arange(1, _BIN_COUNT) / _BIN_COUNT, method="lower"
                    )
                )
                lows, highs = np.append(-np.inf, edges), np.append(edges, np.inf)
            else:
                lows, highs = np.nextafter(values, -np.inf), values
                if (
                    self.baskets
                    and set(categories or ()) <= {False, True}
                    and False in (categories or ())
                ):
                    self._absent_values[j] = (categories or []).index(False)
            items.append(np.stack([np.full(len(lows), j), lows, highs]))
        self._items = np.concatenate(items, axis=1)

    def _encode_item_sets(self, X: Array) -> tuple[Array, Array]:
        """Return float32 indicators of the sample's items in `X`, and each row's item count."""
        xp, X = get_namespace(X), as_float64(X)
        X = xp.where(asarray_like(X, self._absent_values) == X, xp.nan, X)
        column_values = xp.take(X, asarray_like(X, self._items[0].astype(np.int64)), axis=1)
        has_item = (column_values > asarray_like(X, self._items[1])) & (
            column_values <= asarray_like(X, self._items[2])
        )
        return xp.astype(has_item, xp.float32), xp.sum(as_float64(~xp.isnan(X)), axis=1)

    def _iter_overlaps(self, X: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Yield per block of `X`: the item counts shared with the sample, and both set sizes."""
        sample_items, sizes = self._encode_item_sets(asarray_like(X, self._sample))
        for block in get_row_slices(X, X.shape[0], 24 * sum(sample_items.shape)):
            block_items, row_sizes = self._encode_item_sets(X[block, :])
            yield (
                block_items @ sample_items.T,
                row_sizes[:, None],
                sizes,
            )  # Counts are exact in any precision.

    def _find_neighbors(self, shared_counts: Array, row_sizes: Array, sizes: Array) -> Array:
        xp, fraction = get_namespace(shared_counts), self.theta_ / (1 + self.theta_)
        # The margin lets 4 items of 5 meet θ = 0.8, however that rounds.
        return xp.astype(
            shared_counts - fraction * sizes >= fraction * row_sizes - 1e-9, xp.float32
        )

    def _choose_theta(self, sample: Array, k: int) -> float:
        xp, count = get_namespace(sample), sample.shape[0]
        rank = min(count - 1, max(2, int(_NEIGHBOR_FRACTION * count / k)))
        blocks = self._iter_overlaps(sample[:: 1 + count // 500, :])
        similarities = [
            xp.sort(_compute_similarities(*block), axis=1)[:, count - 1 - rank] for block in blocks
        ]
        return float(np.quantile(to_host(xp.concat(similarities)), 0.5, method="lower"))

    def _predict_labels(self, X: Array) -> Array:
        xp, labels = get_namespace(X), self._sample_labels
        members = asarray_like(
            X, (labels[:, None] == np.arange(labels.max() + 1)).astype(np.float32)
        )
        expected, parts = asarray_like(X, (np.bincount(labels) + 1.0) ** self._exponent), []
        with track_progress("labelling", X.shape[0], "row") as advance:
            for shared_counts, row_sizes, sizes in self._iter_overlaps(X):
                scores = (
                    as_float64(self._find_neighbors(shared_counts, row_sizes, sizes) @ members)
                    / expected
                )
                best = xp.astype(xp.argmax(scores, axis=1), xp.int32)
                isolated = xp.nonzero(xp.max(scores, axis=1) == 0)[0]
                closest = xp.argmax(
                    _compute_similarities(
                        take_rows(shared_counts, isolated), take_rows(row_sizes, isolated), sizes
                    ),
                    axis=1,
                )
                parts.append(put_rows(best, isolated, take_rows(asarray_like(X, labels), closest)))
                advance(best.shape[0])
        return xp.concat(parts)


def _compute_similarities(shared_counts: Array, row_sizes: Array, sizes: Array) -> Array:
    return shared_counts / get_namespace(shared_counts).maximum(
        row_sizes + sizes - shared_counts, 1.0
    )


def merge_by_links(links: np.ndarray, exponent: float) -> list[tuple[int, int]]:
    """Return the merges by maximum goodness, until no clusters are linked.

    `links` (n, n) holds the common neighbour counts, and is overwritten.
    """
    n, merges = len(links), []
    sizes, expected = np.ones(n, np.int64), np.arange(2 * n + 1) ** (1 + 2 * exponent)

    def compute_costs(slot: int) -> np.ndarray:
        costs, others = np.full(n, np.inf), np.flatnonzero(links[slot] > 0)
        other_sizes = sizes[others]
        expected_links = expected[other_sizes + sizes[slot]] - (
            expected[other_sizes] + expected[sizes[slot]]
        )
        costs[others] = -links[slot, others] / expected_links
        return costs

    with track_progress("ROCK", n, "merge") as advance:
        for low, high, _ in iter_closest_pairs(np.ones(n, bool), compute_costs):
            others = np.flatnonzero(links[high] > 0)
            links[low, others] += links[high, others]
            links[others, low], links[others, high] = links[low, others], 0
            sizes[low] += sizes[high]
            merges.append((low, high))
            advance(1)
    return merges
