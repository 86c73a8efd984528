"""Row embeddings that reduce a metric to a sum over features. All results are float64."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from iadgpu._core.arrays import Array, as_float64, asarray_like, get_namespace, take_rows, to_host
from iadgpu._core.linalg import sum_arrays
from iadgpu._core.sparse import SparseRows
from iadgpu._kernels.epilogue import LINEAR, Epilogue
from iadgpu._ops.matrices.matrix import PairwiseColumns
from iadgpu._ops.reductions.scatter_matrix import estimate_center
from iadgpu._ops.rowwise import map_rows_float64


def _sum_rows(X: Array, w: np.ndarray | None) -> Array:
    return get_namespace(X).sum(X if w is None else X * asarray_like(X, w), axis=1, keepdims=True)


def _weigh_entries(X: SparseRows, w: np.ndarray | None) -> Array:
    values = as_float64(X.values)
    return values if w is None else values * take_rows(asarray_like(X, w), X.columns)


@dataclass(frozen=True, eq=False)
class PresenceEmbedding:
    """Maps a row to its non-zero indicators, followed by their weighted sum. For Jaccard."""

    w: np.ndarray | None

    def __call__(self, X: Array) -> Array:
        if isinstance(X, SparseRows):
            X = X.with_values(as_float64(X.values != 0))
            return X.append_column(X.reduce_rows(_weigh_entries(X, self.w), "sum"))
        present = as_float64(X != 0)
        return get_namespace(X).concat([present, _sum_rows(present, self.w)], axis=1)


@dataclass(frozen=True, eq=False)
class UnitVectorEmbedding:
    """Maps a row to a unit vector u, so the cosine distance is |u − v|²/2. Zero rows stay zero."""

    w: np.ndarray | None
    is_centered: bool

    def __call__(self, X: Array) -> Array:
        if isinstance(X, SparseRows):
            return self._normalize_sparse(X)
        return map_rows_float64(X, X.shape[1], get_namespace(X).float64, self._normalize_in_place)

    def _normalize_sparse(self, X: SparseRows) -> SparseRows:
        xp = get_namespace(X)
        values = _weigh_entries(X, None if self.w is None else np.sqrt(self.w))
        max_magnitude = X.reduce_rows(xp.abs(values), "max")
        values = values / X.broadcast_rows(xp.where(max_magnitude == 0, 1.0, max_magnitude))
        norms = xp.sqrt(X.reduce_rows(values * values, "sum"))
        return X.with_values(values / X.broadcast_rows(xp.where(max_magnitude == 0, 1.0, norms)))

    def _normalize_in_place(self, X: Array) -> Array:
        xp = get_namespace(X)
        if self.is_centered:
            # Subtracting one of its elements first makes a constant row exactly zero.
            X = X - X[:, 0 if self.w is None else int(self.w.argmax())][:, None]
            X -= _sum_rows(X, self.w) / (X.shape[1] if self.w is None else float(self.w.sum()))
        if self.w is not None:
            X *= asarray_like(X, np.sqrt(self.w))
        # Dividing by the largest magnitude avoids underflow, and makes parallel integer rows equal.
        max_magnitude = xp.maximum(
            xp.max(X, axis=1, keepdims=True), -xp.min(X, axis=1, keepdims=True)
        )
        X /= xp.where(max_magnitude == 0, 1.0, max_magnitude)
        X /= xp.where(max_magnitude == 0, 1.0, xp.sqrt(xp.vecdot(X, X))[:, None])
        return X


def embed_on_sphere(X: Array) -> Array:
    """Return the points (n, 3) on the unit sphere for (latitude, longitude) in radians."""
    xp = get_namespace(X)
    latitude, longitude = as_float64(X[:, 0]), as_float64(X[:, 1])
    # A mean of poles can round past π/2, as can π/2 itself in float32.
    if to_host(xp.max(xp.abs(latitude))) > np.pi / 2 + 1e-3:
        raise ValueError(
            "haversine needs (latitude, longitude) in radians, but column 0 goes past ±π/2; "
            "convert degrees with numpy.radians."
        )
    cos_latitude = xp.cos(latitude)
    return xp.stack(
        [cos_latitude * xp.cos(longitude), cos_latitude * xp.sin(longitude), xp.sin(latitude)],
        axis=1,
    )


@dataclass(frozen=True, eq=False)
class WhiteningEmbedding:
    """(x − origin) @ matrix, whose Euclidean distances are the Mahalanobis distances."""

    origin: np.ndarray  # (d,)
    matrix: np.ndarray  # (d, rank)

    def __call__(self, X: Array) -> Array:
        origin, matrix = asarray_like(X, self.origin), asarray_like(X, self.matrix)
        columns = PairwiseColumns(matrix.T, None, Epilogue(LINEAR), matrix.dtype)
        is_high_dimensional = X.shape[1] > 16

        def whiten_rows(rows: Array) -> Array:
            rows -= origin
            # BLAS rounding depends on a row's position in the block, so equal rows could differ.
            if is_high_dimensional:
                return columns.compute_matrix(rows)
            return sum_arrays(rows[:, f : f + 1] * matrix[f, :] for f in range(X.shape[1]))

        return map_rows_float64(
            X, matrix.shape[1], matrix.dtype, whiten_rows, is_product=is_high_dimensional
        )

    @classmethod
    def from_precision(cls, VI: np.ndarray, X: Array) -> Self:
        """Build the embedding from the inverse covariance `VI`. `X` only supplies an origin."""
        d = X.shape[1]
        if VI.shape != (d, d) or not np.isfinite(VI).all():
            raise ValueError(f"VI must be a finite ({d}, {d}) matrix, got shape {VI.shape}.")
        scales, values, vectors = _decompose_scaled((VI + VI.T) / 2)
        if values[0] < -1e-8 * np.abs(values).max():
            raise ValueError("VI must be positive semi-definite, but it has a negative eigenvalue.")
        matrix = scales[:, None] * vectors * np.sqrt(np.maximum(values, 0))
        return cls(estimate_center(X), matrix)

    @classmethod
    def from_data(cls, X: Array, weights: Array) -> Self:
        """Build the embedding from the pseudo-inverse of the covariance of the float64 `X`.

        `X` is overwritten. `weights` are frequency weights.
        """
        xp = get_namespace(X)
        total_weight = float(to_host(xp.sum(weights)))
        first_row = xp.asarray(X[0, :], copy=True)
        X -= first_row  # Makes a constant column exactly zero.
        mean = weights @ X / total_weight
        X -= mean
        X *= xp.sqrt(weights)[:, None]
        scatter = to_host(X.T @ X) / (total_weight - 1 if total_weight > 1 + 1e-9 else total_weight)
        scales, values, vectors = _decompose_scaled(scatter)
        is_nonzero = values > values[-1] * len(values) * 1e-14
        matrix = vectors[:, is_nonzero] / np.sqrt(values[is_nonzero]) / scales[:, None]
        # The pseudo-inverse ignores directions orthogonal to the data in their original units.
        null_space = np.linalg.qr(vectors[:, ~is_nonzero] / scales[:, None]).Q
        matrix = (
            matrix - null_space @ (null_space.T @ matrix)
            if is_nonzero.any()
            else np.zeros((len(values), 1))
        )
        return cls(to_host(first_row + mean), matrix)


def _decompose_scaled(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the scales that give `matrix` a unit diagonal, and the scaled matrix's eigenpairs.

    The scaling makes the numerical rank independent of the features' units.
    """
    scales = np.sqrt(np.abs(np.diag(matrix)))
    scales[scales == 0] = 1
    return scales, *np.linalg.eigh(matrix / scales / scales[:, None])
