"""One interface to rows under a metric and to precomputed distance matrices."""

import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial.distance import squareform

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import (
    Array,
    as_float64,
    asarray_like,
    create_range,
    get_namespace,
    take_rows,
    to_host,
)
from iadgpu._core.memory import check_available_memory, get_row_slices
from iadgpu._core.sparse import is_sparse
from iadgpu._ops.matrices.sparse import create_pairwise_columns
from iadgpu._ops.metrics.metric import PRECOMPUTED, Metric
from iadgpu._ops.search.duplicates import DuplicateGroups, find_duplicates
from iadgpu._ops.search.index import MatrixIndex, SearchIndex
from iadgpu._ops.validation import check_rows, check_weights, compute_column_ranges
from iadgpu.distance._inputs import (
    ROUNDING,
    check_pair,
    check_precomputed,
    check_symmetric,
    estimate_rounding_error,
    fit_metric,
    is_precomputed,
    reject_sparse_distances,
)


@dataclass(frozen=True, eq=False)
class MetricData:
    """Validated input of a distance-based method. Distances are float64, accurate to 1e-12."""

    metric: Metric
    index: SearchIndex
    weights: Array | None
    n_features: int
    owns_matrix: bool = False  # Whether a precomputed matrix is a copy, which may be overwritten.
    # The `Array` of rows before embedding, if it is kept. `take_subset` does not reduce it.
    original_rows: Any = None

    def __len__(self) -> int:
        return len(self.index)

    def take_subset(self, row_indices: Array) -> "MetricData":
        """Return the data at the increasing `row_indices`."""
        weights = None if self.weights is None else take_rows(self.weights, row_indices)
        return replace(
            self, index=self.index.take_subset(row_indices), weights=weights, owns_matrix=False
        )

    def find_duplicates(self) -> DuplicateGroups | None:
        """Return the groups of duplicate rows, or None if there are none or X is precomputed."""
        return None if self.metric is PRECOMPUTED else find_duplicates(self.index)

    def are_all_equal(self) -> bool:
        """Return whether all rows are equal. For precomputed distances it is always False."""
        return self.metric is not PRECOMPUTED and np.array_equal(*self.index.ranges[:2])

    def merge_duplicates(self, duplicates: DuplicateGroups) -> "MetricData":
        """Return the first row of each duplicate group, weighted by the group's total weight."""
        weights = None if self.weights is None else to_host(self.weights)
        weights = np.bincount(to_host(duplicates.group_indices), weights).astype(np.float64)
        return replace(
            self.take_subset(duplicates.first_rows),
            weights=asarray_like(duplicates.first_rows, weights),
        )

    def iter_distance_blocks(self, other: "MetricData") -> Iterator[Array]:
        """Yield the distance matrix to `other` in blocks of consecutive rows."""
        if self.metric is PRECOMPUTED:
            return (block for _, block in self.index.iter_rdist_blocks(other.index))
        rows, columns = self.index.rows, other._columns
        return (
            columns.compute_matrix(rows[s, :])
            for s in get_row_slices(rows, len(self), 8 * len(other))
        )

    def compute_matrix(self) -> Array:
        """Return the distance matrix (n, n), which the caller may overwrite."""
        xp, index = get_namespace(self.index.rows), self.index
        if not isinstance(index, MatrixIndex):
            return self._columns.compute_matrix(index.rows)
        if len(index) == index.matrix.shape[0]:
            return xp.astype(index.matrix, xp.float64, copy=not self.owns_matrix)
        return self.compute_distances(self)

    def compute_row_range(self, rows: slice, other: "MetricData") -> Array:
        """Return the distances from the slice `rows` of this data to `other`."""
        index = self.index
        if not isinstance(index, MatrixIndex):
            return other._columns.compute_matrix(index.rows[rows, :])
        return replace(self, index=MatrixIndex(index.matrix, index.rows[rows])).compute_distances(
            other
        )

    def compute_distances(self, other: "MetricData") -> Array:
        """Return the distance matrix to `other`."""
        parts = list(self.iter_distance_blocks(other))
        return parts[0] if len(parts) == 1 else get_namespace(parts[0]).concat(parts)

    def precompute_distances(self) -> "MetricData":
        """Return the same data as a precomputed distance matrix."""
        D = self.compute_matrix()
        return replace(self, metric=PRECOMPUTED, index=MatrixIndex(D, create_range(D, len(self))))

    @cached_property
    def host_matrix(self) -> np.ndarray | None:
        """The full precomputed matrix (n, n) if it is on the host, otherwise None. Read-only."""
        D = self.index.matrix if isinstance(self.index, MatrixIndex) else None
        return D if isinstance(D, np.ndarray) and len(D) == len(self) else None

    @cached_property
    def _columns(self) -> Any:
        rows, metric = self.index.rows, self.metric
        return create_pairwise_columns(
            rows,
            metric.metric_spec,
            metric.rdist_to_distance,
            get_namespace(rows).float64,
            direct=True,
        )


def validate_metric_data(
    context: ArrayContext,
    X: Any,
    metric: str,
    params: Mapping[str, Any] | None,
    sample_weight: Any = None,
    *,
    allow_sparse: bool = False,
) -> MetricData:
    """Validate rows (n, d), or for "precomputed" a square or condensed matrix of distances."""
    if is_precomputed(metric):
        reject_sparse_distances(X)
        distances = context.to_device(X)
        is_condensed = distances.ndim == 1
        if is_condensed:
            D = _expand_condensed(context, distances, params or {})
        else:
            _check_distances(D := check_precomputed(context, distances, None, params or {}))
        n = D.shape[0]
        weights = check_weights(context, sample_weight, n)
        return MetricData(PRECOMPUTED, MatrixIndex(D, create_range(D, n)), weights, n, is_condensed)
    pair = check_pair(context, X, None, metric, params, allow_sparse=allow_sparse)
    _warn_if_distance_matrix(pair.X)
    weights = check_weights(context, sample_weight, pair.X.shape[0])
    fitted_metric, rows, _ = fit_metric(pair, metric, params, weights).embed_pair(pair.X)
    return MetricData(
        fitted_metric,
        SearchIndex(rows, fitted_metric.metric_spec),
        weights,
        pair.X.shape[1],
        original_rows=pair.X,
    )


def validate_scipy_input(
    context: ArrayContext, X: Any, metric: str, params: Mapping[str, Any], sample_weight: Any = None
) -> MetricData:
    """Like `validate_metric_data`, but a 1-D `X` is condensed under the default metric too."""
    if metric == "euclidean" and (X := context.to_device(X)).ndim == 1:
        metric = "precomputed"
    return validate_metric_data(context, X, metric, params, sample_weight)


def _expand_condensed(context: ArrayContext, condensed: Array, params: Mapping[str, Any]) -> Array:
    count = condensed.shape[0]
    n = (1 + math.isqrt(1 + 8 * count)) // 2
    if not count or n * (n - 1) // 2 != count:
        raise ValueError(
            f"A 1-D X must be a condensed matrix of n·(n − 1)/2 distances, but it has {count}. "
            "If it is one feature, pass X.reshape(-1, 1)."
        )
    hint = "Pass the rows instead of their distances."
    check_available_memory(condensed, 8 * n * n, f"The square form of {count:,} distances", hint)
    values = check_rows(context, condensed[:, None])
    D = context.to_device(squareform(to_host(as_float64(values))[:, 0]))
    # The ranges of `values` are cached, which saves a pass over the square matrix.
    is_valid = not params and compute_column_ranges(values).low[0] >= 0
    return D if is_valid else check_precomputed(context, D, None, params)  # It raises the error.


def _check_distances(D: Array) -> None:
    xp, n = get_namespace(D), D.shape[0]
    max_distance = compute_column_ranges(D).high.max()
    diagonal = to_host(xp.reshape(D, (-1,))[:: n + 1])
    # With |a|² + |b|² − 2·a·b, the diagonal has the square root of the rounding error.
    if diagonal.max() > max(
        math.sqrt(ROUNDING) * max_distance, estimate_rounding_error(max_distance)
    ):
        row = int(diagonal.argmax())
        raise ValueError(
            f"Precomputed X must have zeros on its diagonal, but row {row} has {diagonal[row]:g}. "
            "For similarities, use iadgpu.distance.similarity_to_distance."
        )
    check_symmetric(D, ROUNDING * max_distance)


def _warn_if_distance_matrix(X: Array) -> None:
    """Give SciPy's warning for rows that are square, symmetric, non-negative and hollow."""
    if X.shape[0] != X.shape[1] or is_sparse(X):
        return
    ranges = compute_column_ranges(X)
    max_value = ranges.high.max()
    if not 0 < max_value < math.inf or ranges.low.min() < -estimate_rounding_error(max_value):
        return
    try:
        _check_distances(X)
    except ValueError:
        return
    from scipy.cluster.hierarchy import ClusterWarning

    warnings.warn(
        "The symmetric non-negative hollow observation matrix looks suspiciously like an "
        "uncondensed distance matrix. If X holds distances, pass metric='precomputed'.",
        ClusterWarning,
        stacklevel=5,
    )
