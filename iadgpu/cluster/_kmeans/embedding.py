"""The embedding in which k-means is Euclidean: the identity, whitening or the unit sphere."""

import numpy as np

from iadgpu._core.arrays import Array, as_float64, asarray_like, create_full, get_namespace, to_host
from iadgpu._ops.metrics.embeddings import UnitVectorEmbedding, WhiteningEmbedding
from iadgpu._ops.metrics.metric import Metric, find_zero_rows
from iadgpu._ops.reductions.sums import compute_group_means, make_fixed_point_rows
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.search.sparse_assign import create_assignment


def project_onto_sphere(means: Array, old_centers: Array) -> Array:
    """Return `means` scaled to length 1. A zero or unchanged mean keeps its old centre."""
    xp = get_namespace(means)
    keeps_old = find_zero_rows(means) | xp.all(means == old_centers, axis=1)
    return xp.where(
        keeps_old[:, None], old_centers, UnitVectorEmbedding(None, is_centered=False)(means)
    )


def remove_feature_weights(centers: Array, metric: Metric) -> Array:
    """Return `centers` in the units of X under a weighted cosine metric, or else unchanged."""
    if not isinstance(metric.embedding, UnitVectorEmbedding) or (w := metric.embedding.w) is None:
        return centers
    return centers / asarray_like(centers, np.sqrt(np.where(w, w, 1.0)))


ALL_ZERO_ROWS_MESSAGE = "metric='cosine' needs a weighted row of X that is not all zero."


class EmbeddedRows:
    """Validated rows `X` (n, d) and their `weights`, embedded under a k-means metric."""

    def __init__(
        self, X: Array, weights: Array | None, metric: Metric, *, is_single_use: bool = False
    ) -> None:
        self.X, self.weights, self.metric = X, weights, metric
        self.assignment = create_assignment(
            SearchIndex(metric.embed_rows(X), metric.metric_spec), is_single_use=is_single_use
        )
        self._is_zero_row = None
        if metric.is_angular:
            is_zero_row = find_zero_rows(self.assignment.index.rows)
            self._is_zero_row = is_zero_row if to_host(get_namespace(X).any(is_zero_row)) else None

    def get_effective_weights(self) -> Array | None:
        """Return the weights for computing centres, which are 0 for zero rows under "cosine"."""
        if self._is_zero_row is None:
            return self.weights
        return as_float64(~self._is_zero_row) * (1.0 if self.weights is None else self.weights)

    def assign(self, centers: Array) -> None:
        """Assign the rows to float64 `centers` (k, d) in the units of `X`."""
        self.assignment.update_centers(self.metric.embed_rows(centers))

    def get_labels(self) -> Array:
        """Return the index of each row's nearest centre. Under "cosine", a zero row has 0."""
        labels = self.assignment.get_labels()
        xp = get_namespace(labels)
        return (
            labels
            if self._is_zero_row is None
            else labels * xp.astype(~self._is_zero_row, xp.int32)
        )

    def compute_inertia(self, labels: Array) -> float:
        """Return the weighted sum of squared distances, or cosine distances, to the centres."""
        xp = get_namespace(labels)
        rdists = self.assignment.compute_rdists(labels)
        if self._is_zero_row is not None:
            rdists = xp.where(self._is_zero_row, float(self.metric.divisor), rdists)
        if self.weights is not None:
            rdists = rdists * self.weights  # Not a dot product, whose rounding varies with threads.
        return float(to_host(xp.sum(rdists))) / self.metric.divisor

    def finalize_centers(self) -> Array:
        """Return the centres in the units of `X`, and reassign the rows to exactly those."""
        centers, embedding = self.assignment.centers, self.metric.embedding
        if embedding is None:
            return centers
        if isinstance(embedding, WhiteningEmbedding):
            centers = self._invert_whitening(centers, embedding)
        centers = remove_feature_weights(centers, self.metric)
        self.assign(centers)  # The inverse map rounds, and `predict` uses its result.
        return centers

    def _invert_whitening(self, centers: Array, whitening: WhiteningEmbedding) -> Array:
        """Return `centers` in the units of `X`. Cluster means supply the metric's null space."""
        matrix, xp = whitening.matrix, get_namespace(centers)
        fallback = create_full(centers, (centers.shape[0], len(matrix)), 0, xp.float64)
        fallback = fallback + asarray_like(centers, whitening.origin)
        means, _ = compute_group_means(
            make_fixed_point_rows(self.X, self.weights),
            self.assignment.get_labels(),
            fallback,
        )
        # Row scaling preserves features of any scale, but would bias a singular solution.
        row_scales = np.abs(matrix).max(axis=1, keepdims=True)
        if not row_scales.all() or np.linalg.matrix_rank(matrix / row_scales) < len(matrix):
            row_scales = np.ones_like(row_scales)
        inverse = WhiteningEmbedding(
            np.zeros(matrix.shape[1]), np.linalg.pinv(matrix / row_scales) / row_scales.T
        )
        return means + inverse(centers - whitening(means))
