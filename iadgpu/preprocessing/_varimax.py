"""Kaiser's varimax rotation (1958)."""

from typing import Any

import numpy as np

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import Array, as_float64, to_host
from iadgpu._core.jit import jit_compile
from iadgpu._kernels.cpu.lanes import lane_sum, load, splat, store
from iadgpu._ops.validation import check_rows


def varimax(loadings: Any, *, normalize: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Rotate factor loadings to maximise the variance of their squares.

    Each pair of factors is rotated by its optimal angle, in closed form, until convergence.
    Unlike the iteration by singular values, this escapes a stationary point that is no maximum.

    Parameters
    ----------
    loadings : array of shape (n_features, n_factors)
    normalize : bool, default=True
        Give every feature the same weight (Kaiser normalisation).

    Returns
    -------
    rotated : NumPy array of shape (n_features, n_factors)
    rotation : NumPy array of shape (n_factors, n_factors)
        Orthogonal; `loadings @ rotation` is `rotated`.

    References
    ----------
    H. F. Kaiser, "The varimax criterion for analytic rotation in factor analysis", Psychometrika
    23, 1958.

    Examples
    --------
    >>> from iadgpu.preprocessing import varimax
    >>> rotated, rotation = varimax([[0.7, 0.6], [0.7, 0.6], [0.7, -0.6], [0.7, -0.6]])
    >>> abs(rotated).max(axis=1).round(3)
    array([0.919, 0.919, 0.919, 0.919])
    """
    with ArrayContext(loadings) as context:
        A = to_host(as_float64(check_rows(context, loadings, "loadings")))
    norms = np.linalg.norm(A, axis=1) if normalize else np.full(len(A), np.abs(A).max())
    (d, k), padded_count = A.shape, len(A) + -len(A) % 8
    # Each row is a factor and then its row of the rotation, both padded to a multiple of 8.
    rows = np.zeros((k, padded_count + k + -k % 8))
    rows[:, :d] = A.T / np.where(norms > 1e-12 * norms.max(), norms, 1)
    rows[:, padded_count : padded_count + k], scale = np.eye(k), (rows**4).sum()
    for n_sweeps in range(1000):
        # Many weak factors leave the criterion so flat that it converges very slowly. After 30
        # sweeps, the tolerance is a tenth of R's.
        if _rotate_pairs(rows, d, padded_count) <= scale * (1e-22 if n_sweeps < 30 else 1e-6):
            break
        scale = (rows[:, :d] ** 4).sum()
    rotation = rows[:, padded_count : padded_count + k].T
    return A @ rotation, rotation


@jit_compile
def _rotate_pairs(rows: Array, d: int, padded_count: int) -> float:
    """Rotate every pair of factors once, and return the gain in the criterion."""
    (k, width), gain = rows.shape, 0.0
    for i in range(0, k * width, width):
        for j in range(i + width, k * width, width):
            u_sums = v_sums = squares = products = splat(0.0, 8)
            for f in range(0, padded_count, 8):
                x, y = load(rows, i + f, 8), load(rows, j + f, 8)
                u, v = x * x - y * y, (x + x) * y
                u_sums, v_sums, squares, products = (
                    u_sums + u,
                    v_sums + v,
                    squares + (u * u - v * v),
                    products + u * v,
                )
            a, b = lane_sum(u_sums), lane_sum(v_sums)
            numerator = 2 * (lane_sum(products) - a * b / d)
            denominator = lane_sum(squares) - (a * a - b * b) / d
            if abs(numerator) + abs(denominator) < 1e-13 * d:  # The criterion is constant.
                continue
            angle = np.arctan2(numerator, denominator) / 4
            gain += np.hypot(numerator, denominator) * np.sin(2 * angle) ** 2 / 2
            cos, sin = np.cos(angle), np.sin(angle)
            for f in range(0, width, 8):
                x, y = load(rows, i + f, 8), load(rows, j + f, 8)
                store(rows, i + f, x * cos + y * sin)
                store(rows, j + f, y * cos - x * sin)
    return gain
