"""A warm start for a kernel of low numerical rank (Fine and Scheinberg 2001).

With such a kernel few multipliers are free, and block methods converge slowly. An interior point
method on K ≈ GᵀG updates all multipliers at once, in about thirty iterations.
"""

import numpy as np
from scipy import linalg

from iadgpu._core.arrays import Array, asarray_like, create_empty, get_namespace, take_rows, to_host
from iadgpu._core.memory import get_row_slices
from iadgpu.svm._dual import DualState
from iadgpu.svm._grams import Gram

_PIVOT_BATCH_SIZE = 64
_MAX_ITERATIONS = 80


def compute_low_rank_factor(
    gram: Gram, max_rank: int, residual: float
) -> tuple[Array | None, float]:
    """Return G (rank, n) by pivoted Cholesky, such that K − GᵀG has mean diagonal ≈ `residual`.

    G is None as soon as the decay of the residual shows that `max_rank` is insufficient. The second
    result is a rank up to which another attempt would give nothing new.
    """
    xp, n = get_namespace(gram.rows), gram.size
    if gram.kernel.is_linear and gram.rows.shape[1] <= max_rank:
        return gram.rows.T, max_rank
    chunks = np.array_split(np.arange(n), -(-n // 256))
    residual_diagonal = to_host(
        xp.concat([xp.linalg.diagonal(gram.compute_block(indices)) for indices in chunks])
    ).clip(0)
    G, columns, rank = (
        create_empty(gram.rows, (max_rank, n), xp.float64),
        gram.kernel.columns(gram.rows),
        0,
    )
    min_residual, ranks, means = 1e-15 * residual_diagonal.mean(), [0], [residual_diagonal.mean()]
    # The first two batches are cheap, so they are computed even if `residual` is reached.
    while rank < max_rank and means[-1] > max(
        min_residual, residual * (rank >= 2 * _PIVOT_BATCH_SIZE)
    ):
        # Optimistically extrapolate the decay of the last half of the rows.
        if rank >= 2 * _PIVOT_BATCH_SIZE:
            decay = means[-1] / np.exp(np.interp(rank / 2, ranks, np.log(means)))
            excess = np.log(means[-1] / (10 * max(residual, min_residual)))
            required_rank = rank + rank / 2 * excess / max(-np.log(decay), 1e-9)
            if required_rank > max_rank:
                return None, required_rank
        # Sample pivots at quantiles of the residual: the largest residuals belong to similar rows.
        quantiles = (
            (np.arange(_PIVOT_BATCH_SIZE) + 0.5) / _PIVOT_BATCH_SIZE * residual_diagonal.sum()
        )
        indices = asarray_like(
            G, np.unique(np.searchsorted(np.cumsum(residual_diagonal), quantiles))
        )
        rows = columns.compute_matrix(take_rows(gram.rows, indices))
        rows = rows - xp.take(G[:rank, :], indices, axis=1).T @ G[:rank, :]
        pivot_block = to_host(xp.take(rows, indices, axis=1))
        min_pivot = max(min_residual, 1e-4 * pivot_block.diagonal().max())
        L, order, count, _ = linalg.lapack.dpstrf(pivot_block, min_pivot, lower=True)
        if (count := min(count, max_rank - rank)) == 0:
            break
        inverse = asarray_like(G, np.linalg.inv(np.tril(L[:count, :count])))
        G[rank : rank + count, :] = new_rows = inverse @ take_rows(
            rows, asarray_like(G, order[:count] - 1)
        )
        residual_diagonal, rank = (
            (residual_diagonal - to_host(xp.sum(new_rows * new_rows, axis=0))).clip(0),
            rank + count,
        )
        ranks, means = [*ranks, rank], [*means, residual_diagonal.mean()]
    is_accurate = rank and means[-1] <= 10 * max(residual, 10 * min_residual)
    return G[:rank, :] if is_accurate else None, max_rank


def solve_interior_point(G: Array, signs: np.ndarray, dual: DualState) -> np.ndarray:
    """Return a feasible β near the optimum for K = GᵀG, with most entries exactly at a bound."""
    xp = get_namespace(G)
    y, low, high = (asarray_like(G, column) for column in (signs, dual.low, dual.high))
    # Row 0 holds the slack and Lagrange multiplier of the lower bound, and row 1 of the upper.
    slack, bound_signs = xp.stack([high - low] * 2) / 2, asarray_like(G, np.array([[1.0], [-1.0]]))
    multiplier, intercept = xp.ones_like(slack), 0.0
    for _ in range(_MAX_ITERATIONS):
        gap = float(to_host(xp.mean(slack * multiplier)))
        beta = low + slack[0, :]
        max_beta = float(to_host(xp.max(xp.abs(beta))))
        n_free = int(to_host(xp.count_nonzero(xp.all(slack >= multiplier * max_beta, axis=0))))
        if not gap > max_beta * (1e-8 if n_free <= G.shape[0] + 1 else 1e-18):
            break
        try:
            newton = _NewtonSystem(G, xp.sum(multiplier / slack, axis=0))
        except (np.linalg.LinAlgError, ValueError):
            break
        negative_gradient, complementarity = y - (G @ beta) @ G - intercept, 0.0
        for is_corrector in False, True:  # Mehrotra's predictor and corrector
            d_beta, d_intercept = newton.solve_step(
                negative_gradient + xp.sum(bound_signs * complementarity / slack, axis=0),
                -xp.sum(beta),
            )
            d_slack = bound_signs * d_beta
            d_multiplier = (complementarity - multiplier * d_slack) / slack - multiplier
            step_size = 1 / max(
                1, -float(to_host(xp.min(xp.minimum(d_slack / slack, d_multiplier / multiplier))))
            )
            if not is_corrector:
                predicted_gap = float(
                    to_host(
                        xp.mean(
                            (slack + step_size * d_slack) * (multiplier + step_size * d_multiplier)
                        )
                    )
                )
                complementarity = gap * (predicted_gap / gap) ** 2 - d_slack * d_multiplier
        step_size *= 0.99
        slack, multiplier, intercept = (
            slack + step_size * d_slack,
            multiplier + step_size * d_multiplier,
            intercept + step_size * d_intercept,
        )
    return _snap_to_bounds(to_host(slack), to_host(multiplier), dual)


class _NewtonSystem:
    """Solves (GᵀG + diag(diagonal))·x + b = v for a given Σx, by the Woodbury identity."""

    def __init__(self, G: Array, diagonal: Array) -> None:
        xp = get_namespace(G)
        self._G, self._inverse_diagonal = G, 1 / diagonal
        normal = np.eye(G.shape[0])
        for block in get_row_slices(G, G.shape[1], 8 * G.shape[0]):
            scaled = G[:, block] * xp.sqrt(self._inverse_diagonal[block])
            normal += to_host(scaled @ scaled.T)
        # Use NumPy: SciPy's BLAS has a separate thread pool that would compete with NumPy's.
        self._inverse_factor = np.linalg.inv(np.linalg.cholesky(normal))
        self._solved_ones = self._apply_inverse(xp.ones_like(diagonal))

    def _apply_inverse(self, v: Array) -> Array:
        inner = (
            self._inverse_factor
            @ to_host(self._G @ (self._inverse_diagonal * v))
            @ self._inverse_factor
        )
        return self._inverse_diagonal * (v - asarray_like(v, inner) @ self._G)

    def solve_step(self, v: Array, total: Array) -> tuple[Array, Array]:
        xp, x = get_namespace(v), self._apply_inverse(v)
        b = (xp.sum(x) - total) / xp.sum(self._solved_ones)
        return x - b * self._solved_ones, b


def _snap_to_bounds(slack: np.ndarray, multiplier: np.ndarray, dual: DualState) -> np.ndarray:
    """Set β to each bound whose `multiplier` dominates its `slack`, and restore Σβ = 0."""
    beta, max_beta = dual.low + slack[0], np.abs(dual.low + slack[0]).max()
    at_low, at_high = slack < multiplier * max_beta
    beta = np.where(at_low & (slack[0] <= slack[1]), dual.low, np.where(at_high, dual.high, beta))
    # Free rows absorb the excess first, then the rows with the smallest multipliers.
    excess, order = beta.sum(), np.argsort(np.max(multiplier / slack, axis=0), kind="stable")
    bound = (dual.low if excess > 0 else dual.high)[order]
    cumulative_capacity = np.cumsum(np.abs(beta[order] - bound))
    count = np.searchsorted(cumulative_capacity, abs(excess))
    beta[order[:count]] = bound[:count]
    beta[order[count]] -= beta.sum()
    return beta.clip(dual.low, dual.high)
