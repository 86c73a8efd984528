"""C = ∞, as the finite C at which no multiplier is at its bound. That optimum is the same."""

from collections.abc import Callable

import numpy as np

from iadgpu._core.arrays import Array, asarray_like, take_rows, to_host
from iadgpu.svm._grams import Kernel, check_finite_gram
from iadgpu.svm._solver import Solution

# In units of 1 / (squared diameter in feature space). Past the last, the margin would be under
# about 1e-6 of the diameter, and rounding would exceed the solver's tolerance.
_TRIAL_COSTS = (1e3, 1e6, 1e9, 1e12)


def solve_hard_margin(
    kernel: Kernel, rows: Array, solve: Callable[[np.ndarray], list[Solution]]
) -> list[Solution]:
    """Return `solve(costs)` for the first trial cost that no multiplier reaches."""
    n = rows.shape[0]
    sample = take_rows(rows, asarray_like(rows, np.linspace(0, n - 1, min(n, 128), dtype=np.int64)))
    K = check_finite_gram(to_host(kernel.columns(sample).compute_matrix(sample)))
    squared_diameter = np.abs(K.diagonal()[:, None] + K.diagonal() - 2 * K).max() or 1.0
    for cost in np.divide(_TRIAL_COSTS, squared_diameter):
        solutions = solve(np.full(n, cost))
        if max(np.abs(solution.beta).max() for solution in solutions) < cost * (1 - 1e-9):
            return solutions
    raise ValueError(
        "C=inf needs classes that the kernel separates, but these overlap; pass a finite C."
    )
