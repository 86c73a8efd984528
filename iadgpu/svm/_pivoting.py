"""Block pivoting: an active set method that changes many indices per factorisation.

A proximal term ½μ·|β − anchor|² makes singular blocks solvable. Each pivot is a Newton step on the
dual of that problem, so a line search prevents cycling (Li, Sun and Toh 2018). Matrix products and
factorisations run on the device.
"""

import numpy as np

from iadgpu._core.arrays import Array, asarray_like, get_namespace, to_host
from iadgpu._core.jit import jit_compile
from iadgpu._core.linalg import solve_positive_definite
from iadgpu.svm._dual import DualState

_MAX_PIVOTS = 60


def run_block_pivoting(
    K: Array, dual: DualState, target_violation: float, max_factor_size: int
) -> int:
    """Reduce the violation of the block `dual` towards `target_violation`, in place.

    Returns the pivot count, or 0 if the objective did not improve. It stops before a factor would
    exceed `max_factor_size` rows.
    """
    xp, start = get_namespace(K), dual.beta.copy()
    # Subtracting the intercept preserves the precision of the free rows' small gradients.
    intercept = dual.compute_intercept()
    dual.negative_gradient[:] -= intercept
    initial_gradient, scale = (
        dual.negative_gradient.copy(),
        float(to_host(xp.max(xp.abs(xp.linalg.diagonal(K))))),
    )

    def multiply_gram(vector: np.ndarray) -> np.ndarray:
        return to_host(K @ asarray_like(K, vector))

    # `point` may be infeasible. Its projected gradient step is a feasible β, which equals it at
    # convergence.
    point, negative_gradient, trial = (
        start.copy(),
        initial_gradient.copy(),
        dual._replace(beta=np.empty_like(start)),
    )
    mu = max(dual.compute_violation() / np.abs(start[dual.is_free()]).mean(), 1e-13 * scale)
    pivots = pivots_at_mu = 0
    while pivots < _MAX_PIVOTS:
        _project_step(dual, negative_gradient, mu, trial.beta)
        difference = trial.beta - point
        error = multiply_gram(difference)
        if (
            np.ptp(error) <= mu * np.abs(trial.beta - dual.beta).max()
            or np.ptp(error) <= target_violation / 4
        ):
            dual.beta[:], dual.negative_gradient[:] = trial.beta, negative_gradient - error
            if dual.compute_violation() <= target_violation or mu <= 1e-13 * scale:
                break
            mu, pivots_at_mu = mu / (10 if pivots_at_mu <= 2 else 4), 0
            continue
        free = np.flatnonzero(trial.is_free())
        step = np.zeros_like(difference)
        if (
            len(free) > max_factor_size
            or (solved := _solve_correction(K, free, mu, error[free])) is None
        ):
            break
        step[free] = solved
        step, gradient_change = difference + step, error + multiply_gram(step)
        size = _line_search(dual, point, negative_gradient, step, gradient_change, mu, trial.beta)
        point += size * step
        negative_gradient -= size * gradient_change
        pivots, pivots_at_mu = pivots + 1, pivots_at_mu + 1
    gain = np.sum((dual.beta - start) * (initial_gradient + dual.negative_gradient))
    dual.negative_gradient[:] += intercept
    return max(pivots, 1) if gain > 0 else 0


def _solve_correction(
    K: Array, free: np.ndarray, mu: float, error: np.ndarray
) -> np.ndarray | None:
    """Solve (K_FF + μ)·z + `error` = constant with Σz = 0; None if K_FF + μ is not definite."""
    if not len(free):
        return error
    xp, indices = get_namespace(K), asarray_like(K, free)
    A = xp.reshape(K[indices[:, None], indices[None, :]], (-1,))
    A[:: len(free) + 1] += mu
    right_sides = asarray_like(K, np.column_stack([error, np.ones(len(free))]))
    if (solved := solve_positive_definite(xp.reshape(A, (len(free), -1)), right_sides)) is None:
        return None
    return solved[:, 1] * (solved[:, 0].sum() / solved[:, 1].sum()) - solved[:, 0]


def _line_search(
    dual: DualState,
    point: Array,
    negative_gradient: Array,
    step: Array,
    gradient_change: Array,
    mu: float,
    beta: Array,
) -> float:
    """Return the approximate step size in (0, 1] at which the slope along `step` is zero."""

    def compute_slope(step_size: float) -> float:
        _project_step(dual, negative_gradient - step_size * gradient_change, mu, beta)
        return float(np.sum(gradient_change * (point + step_size * step - beta)))

    if compute_slope(1.0) <= 0:
        return 1.0
    low, high = 0.0, 1.0
    while high - low > 0.01 * high and high > 1e-9:
        middle = (low + high) / 2
        low, high = (middle, high) if compute_slope(middle) <= 0 else (low, middle)
    return high


@jit_compile
def _project_step(anchor: DualState, negative_gradient: Array, mu: float, beta: Array) -> None:
    """Set `beta` to the projection of anchor + negative_gradient / μ onto the feasible set."""
    lower, upper = np.inf, -np.inf
    for i in range(len(beta)):
        lower = min(lower, negative_gradient[i] - mu * (anchor.high[i] - anchor.beta[i]))
        upper = max(upper, negative_gradient[i] + mu * (anchor.beta[i] - anchor.low[i]))
    intercept, excess, n_free = (lower + upper) / 2, 0.0, 0
    for _ in range(200):
        excess, size, n_free = 0.0, 0.0, 0
        for i in range(len(beta)):
            unclipped = anchor.beta[i] + (negative_gradient[i] - intercept) / mu
            beta[i] = min(max(unclipped, anchor.low[i]), anchor.high[i])
            excess, n_free = excess + (beta[i] - anchor.beta[i]), n_free + (beta[i] == unclipped)
            size += abs(beta[i]) * (beta[i] != anchor.beta[i])
        lower, upper = (intercept, upper) if excess > 0 else (lower, intercept)
        newton_estimate = intercept + mu * excess / max(n_free, 1)
        if abs(excess) <= 1e-16 * size:
            break
        intercept = newton_estimate if lower < newton_estimate < upper else (lower + upper) / 2
        if not lower < intercept < upper:
            break
    for i in range(len(beta)):  # A small μ amplifies the intercept's rounding error.
        if anchor.low[i] < beta[i] < anchor.high[i]:
            beta[i] = min(max(beta[i] - excess / n_free, anchor.low[i]), anchor.high[i])
