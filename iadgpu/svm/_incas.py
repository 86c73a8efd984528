"""The incremental active set method on a block (Fine and Scheinberg 2001; Scheinberg 2006).

The members of the Cholesky factor satisfy their KKT equations. Each step moves the worst violator,
and the members with it so that those equations keep holding, until a multiplier reaches a bound or
the objective reaches its minimum. Only then is the violator added to the factor, which therefore
never becomes singular.
"""

import numpy as np

from iadgpu._core.arrays import Array
from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._kernels.cpu.combine import add_rows
from iadgpu.svm._dual import EPSILON, DualState, get_max_step, move_multiplier
from iadgpu.svm._factor import (
    CholeskyFactor,
    add_scaled,
    append_member,
    compute_new_column,
    create_factor,
    remove_member,
    solve_backward,
    solve_forward,
)

# A free row with less curvature enters the factor only through a step.
_MIN_RELATIVE_CURVATURE = 1e-9


def solve_block(
    K: np.ndarray, dual: DualState, target_violation: float, max_steps: int, capacity: int
) -> int:
    """Reduce the violation of `dual` to `target_violation` in place. Return the step count.

    It stops early after `max_steps`, or when `capacity` multipliers are free.
    """
    n = len(K)
    return _run_active_set(
        K,
        dual,
        target_violation,
        max_steps,
        create_factor(n, min(n, capacity)),
        np.zeros((3, n + 8)),
    )


@jit_inline
def _build_initial_factor(
    K: Array, dual: DualState, factor: CholeskyFactor, scale: float, column: Array
) -> int:
    count = 0
    for row in range(len(K)):
        if dual.low[row] < dual.beta[row] < dual.high[row] and count < len(factor.R):
            curvature = np.inf
            if count:
                compute_new_column(K, factor, count, row, column)
                reference = factor.members[0]
                curvature = K[row, row] + K[reference, reference] - 2 * K[row, reference]
                for c in range(count - 1):
                    curvature -= column[c] ** 2
            if curvature > _MIN_RELATIVE_CURVATURE * scale:
                count = append_member(factor, count, row, column, curvature)
    return count


@jit_inline
def _find_worst_violators(dual: DualState) -> tuple[int, int, float]:
    """Return the most violating pair of rows `(up, down)` and their violation."""
    up, down, max_up, min_down = 0, 0, -np.inf, np.inf
    for i in range(len(dual.beta)):
        if (dual.negative_gradient[i] > max_up) & (dual.beta[i] < dual.high[i]):
            up, max_up = i, dual.negative_gradient[i]
        if (dual.negative_gradient[i] < min_down) & (dual.beta[i] > dual.low[i]):
            down, min_down = i, dual.negative_gradient[i]
    return up, down, max_up - min_down


@jit_inline
def _compute_direction(
    K: Array, dual: DualState, factor: CholeskyFactor, count: int, row: int, work: Array
) -> int:
    """Write the search direction of the members and `row` to work[1], and return its length.

    If `row` is -1, the direction is the Newton step that solves the members' KKT equations.
    """
    column, direction, members = work[0], work[1], factor.members
    intercept, sign = dual.negative_gradient[members[0]], 1.0
    if row < 0:
        for c in range(count - 1):
            column[c] = dual.negative_gradient[members[c + 1]] - intercept
        solve_forward(factor.R, count - 1, column)
    else:
        compute_new_column(K, factor, count, row, column)
        sign = -1.0 if dual.negative_gradient[row] > intercept else 1.0
    solve_backward(factor.R, count - 1, column, direction[1:])
    members[count], direction[count] = max(row, 0), -sign * (row >= 0)
    direction[0] = -direction[count]
    for c in range(1, count):
        direction[c] *= sign
        direction[0] -= direction[c]
    return count + (row >= 0)


@jit_compile
def _run_active_set(
    K: Array,
    dual: DualState,
    target_violation: float,
    max_steps: int,
    factor: CholeskyFactor,
    work: Array,
) -> int:
    n, negative_gradient, members, direction, gradient_change = (
        len(K),
        dual.negative_gradient,
        factor.members,
        work[1],
        work[2],
    )
    scale = 0.0
    for i in range(n):
        scale = max(scale, abs(K[i, i]))
    count, row = _build_initial_factor(K, dual, factor, scale, work[0]), -1
    for iteration in range(max_steps):
        if row < 0:
            up, down, violation = _find_worst_violators(dual)
            if not violation > target_violation or count == len(factor.R) < n:
                return iteration
            if not count:
                count = append_member(factor, 0, up, work[0], 0.0)
            intercept, spread = negative_gradient[members[0]], 0.0
            for c in range(count):
                spread = max(spread, abs(negative_gradient[members[c]] - intercept))
            if spread < violation / 8:
                row = (
                    up
                    if negative_gradient[up] - intercept > intercept - negative_gradient[down]
                    else down
                )
        moving_count = _compute_direction(K, dual, factor, count, row, work)

        # The slope and curvature come from K itself, so every step is a descent despite accumulated
        # rounding error in the factor.
        gradient_change[:] = direction[moving_count : moving_count + 3] = 0
        add_rows(0, n, K, members[:moving_count], direction, gradient_change)
        slope, curvature, squared_norm, step, blocking_index = 0.0, 0.0, 0.0, np.inf, -1
        for c in range(moving_count):
            slope += direction[c] * (negative_gradient[members[c]] - negative_gradient[members[0]])
            curvature, squared_norm = (
                curvature + direction[c] * gradient_change[members[c]],
                squared_norm + direction[c] ** 2,
            )
            if (
                direction[c] != 0
                and get_max_step(dual, members[c], direction[c]) / abs(direction[c]) <= step
            ):
                step, blocking_index = (
                    get_max_step(dual, members[c], direction[c]) / abs(direction[c]),
                    c,
                )
        if not slope > 0:
            if count == 1:
                return iteration
            count, row = remove_member(factor, count, count - 1), -1  # It can be added again.
            continue
        if curvature * step > slope:
            step, blocking_index = slope / curvature, -1
        for c in range(moving_count):
            if direction[c] != 0:
                move_multiplier(
                    dual, members[c], direction[c] * (step if c != blocking_index else np.inf)
                )
        add_scaled(negative_gradient, 0, n, gradient_change, 0, -step)

        if 0 <= blocking_index < count:  # `row` continues to move in the next step.
            count = remove_member(factor, count, blocking_index)
            if not count or row < 0 or get_max_step(dual, row, direction[moving_count - 1]) == 0:
                row = -1
            continue
        if blocking_index < 0 and row >= 0 and curvature > EPSILON * scale * squared_norm:
            count = append_member(factor, count, row, work[0], curvature)
        row = -1
    return max_steps
