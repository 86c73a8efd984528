"""Working set selection. The public functions return sorted row indices."""

import numpy as np

from iadgpu.svm._dual import DualState


def select_worst_violators(dual: DualState, count: int, excluded: np.ndarray) -> np.ndarray:
    """Select the `count` worst KKT violators in each direction, omitting the `excluded` rows."""
    up = np.where(dual.beta < dual.high, -dual.negative_gradient, np.inf)
    down = np.where(dual.beta > dual.low, dual.negative_gradient, np.inf)
    up[excluded] = down[excluded] = np.inf
    return unite_indices(_find_smallest(up, count), _find_smallest(down, count))


def select_working_set(dual: DualState, count: int) -> np.ndarray:
    """Select the free rows and `count` others: half worst violators, half nearest the margin."""
    free = np.flatnonzero(dual.is_free())
    if len(free) + count >= len(dual.beta):
        return np.arange(len(dual.beta))
    indices = unite_indices(free, select_worst_violators(dual, count // 4, free))
    margins = np.abs(dual.negative_gradient - dual.compute_intercept())
    margins[indices] = np.inf
    return unite_indices(indices, _find_smallest(margins, count // 2))


def find_active_rows(dual: DualState, max_up: float, min_down: float) -> np.ndarray:
    """Return the rows that shrinking keeps: all but bounded rows that are far from violating.

    `max_up` and `min_down` come from `measure_violation`.
    """
    margin = (max_up - min_down) / 2
    can_increase = (dual.beta < dual.high) & (dual.negative_gradient >= min_down - margin)
    return np.flatnonzero(
        can_increase | (dual.beta > dual.low) & (dual.negative_gradient <= max_up + margin)
    )


def unite_indices(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return `np.union1d(a, b)` for row indices, several times faster than its hash table."""
    return np.flatnonzero(np.bincount(np.concatenate([a, b])))


def _find_smallest(values: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of up to `count` smallest finite `values`."""
    indices = np.argpartition(values, min(count, len(values) - 1))[:count]
    return indices[values[indices] < np.inf]
