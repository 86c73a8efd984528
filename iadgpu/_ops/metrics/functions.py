"""Metrics that no kernel computes: each maps rows (n, d) and (m, d) to float64 distances (n, m)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from iadgpu._core.arrays import Array, as_float64, asarray_like, get_namespace, to_host
from iadgpu._core.linalg import sum_arrays
from iadgpu._core.threads import run_parallel


def _sum_terms(X: Array, Y: Array, term: Callable[[Array, Array], Array]) -> Array:
    X, Y = as_float64(X), as_float64(Y)
    return sum_arrays(term(X[:, f : f + 1], Y[:, f]) for f in range(X.shape[1]))


def _divide_or_zero(numerator: Array, denominator: Array) -> Array:
    return numerator / get_namespace(numerator).where(numerator == 0, 1.0, denominator)


def _run_cdist(X: np.ndarray, Y: Array, name: str) -> np.ndarray:
    out, Y = np.empty((len(X), len(Y))), as_float64(Y)

    def fill_rows(start: int, stop: int) -> None:
        cdist(X[start:stop], Y, name, out=out[start:stop])

    run_parallel(fill_rows, len(X), 2**20 // Y.size)
    return out


def compute_canberra(X: Array, Y: Array) -> Array:
    """Σ |x − y| / (|x| + |y|), in which 0/0 is 0."""
    if isinstance(X, np.ndarray):
        return _run_cdist(X, Y, "canberra")
    return _sum_terms(X, Y, lambda x, y: _divide_or_zero(abs(x - y), abs(x) + abs(y)))


def compute_bray_curtis(X: Array, Y: Array) -> Array:
    """Σ |x − y| / Σ |x + y|. Two zero rows are at 0, like all equal rows."""
    if isinstance(X, np.ndarray):
        distances = _run_cdist(X, Y, "braycurtis")
        return np.where(np.isnan(distances), 0.0, distances)
    return _divide_or_zero(
        _sum_terms(X, Y, lambda x, y: abs(x - y)), _sum_terms(X, Y, lambda x, y: abs(x + y))
    )


def compute_nan_euclidean(X: Array, Y: Array) -> Array:
    """Return the Euclidean distance over the features present in both rows, scaled up to d.

    It is NaN for rows that share no feature.
    """
    xp = get_namespace(X)
    squares = _sum_terms(X, Y, lambda x, y: xp.where(xp.isnan(x - y), 0.0, (x - y) * (x - y)))
    shared_counts = as_float64(~xp.isnan(X)) @ as_float64(~xp.isnan(Y)).T
    return xp.sqrt(squares * X.shape[1] / xp.where(shared_counts == 0, xp.nan, shared_counts))


@dataclass(frozen=True, eq=False)
class CallableMetric:
    """Calls `function(x, y, **params)` for every pair of rows, as 1-D NumPy arrays."""

    function: Callable[..., Any]
    params: dict[str, Any]

    def __call__(self, X: Array, Y: Array) -> Array:
        rows, columns = to_host(X).copy(), to_host(Y).copy()  # It may modify its arguments.
        out = np.empty((len(rows), len(columns)))
        for i, x in enumerate(rows):
            out[i] = [self.function(x, y, **self.params) for y in columns]
        return asarray_like(X, out)


FUNCTIONS = {
    "canberra": compute_canberra,
    "braycurtis": compute_bray_curtis,
    "nan_euclidean": compute_nan_euclidean,
}
