"""The state of a binary SVM dual problem, or of a block of its rows, on the host.

With β = λ·y the problem is to minimise ½·βᵀKβ − yᵀβ subject to low ≤ β ≤ high and Σβ = 0. It is
solved when no β that can increase has a greater negative gradient, y − Kβ, than one that can
decrease. All free multipliers then have the same negative gradient, which is the intercept.
"""

from typing import NamedTuple

import numpy as np

from iadgpu._core.arrays import Array
from iadgpu._core.jit import jit_compile, jit_inline

EPSILON = 2.0**-52


class DualState(NamedTuple):
    """Float64 arrays with one entry per row."""

    beta: Array
    negative_gradient: Array
    low: Array
    high: Array

    def take_subset(self, indices: np.ndarray) -> "DualState":
        """Return a copy restricted to the rows `indices`."""
        return DualState(*(column[indices] for column in self))

    def is_free(self) -> np.ndarray:
        """Return a mask of the multipliers that are strictly between their bounds."""
        return (self.low < self.beta) & (self.beta < self.high)

    def compute_violation(self) -> float:
        """Return the maximum KKT violation over all pairs of rows, as LIBSVM defines it."""
        max_up, min_down, _ = measure_violation(self)
        return max(max_up - min_down, 0.0)

    def compute_intercept(self) -> float:
        """Return the free rows' mean negative gradient, or the midpoint of the valid range."""
        if (is_free := self.is_free()).any():
            return float(self.negative_gradient[is_free].mean())
        max_up, min_down, _ = measure_violation(self)
        return (max_up + min_down) / 2


@jit_compile
def measure_violation(dual: DualState) -> tuple[float, float, int]:
    """Return `(max_up, min_down, n_free)`, where `max_up - min_down` is the KKT violation.

    `max_up` is the maximum negative gradient among multipliers that can increase, and `min_down`
    the minimum among those that can decrease.
    """
    max_up, min_down, n_free = -np.inf, np.inf, 0
    for i in range(len(dual.beta)):
        can_increase, can_decrease = dual.beta[i] < dual.high[i], dual.beta[i] > dual.low[i]
        max_up = max(max_up, dual.negative_gradient[i] if can_increase else -np.inf)
        min_down = min(min_down, dual.negative_gradient[i] if can_decrease else np.inf)
        n_free += can_increase & can_decrease
    return max_up, min_down, n_free


@jit_inline
def get_max_step(dual: DualState, i: int, direction: float) -> float:
    """Return the distance from multiplier `i` to its bound in the sign of `direction`."""
    return dual.high[i] - dual.beta[i] if direction > 0 else dual.beta[i] - dual.low[i]


@jit_inline
def move_multiplier(dual: DualState, i: int, change: float) -> None:
    """Add `change` to multiplier `i`, snapping it to a bound that is within rounding error."""
    if abs(change) >= get_max_step(dual, i, change) * (1 - 1e-14):
        dual.beta[i] = dual.high[i] if change > 0 else dual.low[i]
    else:
        dual.beta[i] += change
