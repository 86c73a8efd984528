"""Initial multipliers from a previous fit."""

from collections.abc import Callable

import numpy as np


def make_initializer(
    previous: tuple[np.ndarray, ...] | None, order: np.ndarray, sizes: np.ndarray
) -> Callable[[int, int, np.ndarray], np.ndarray]:
    """Return a function `(a, b, costs)` that gives the initial β of the class pair (a, b).

    It is the `previous` β scaled to the bounds `costs`, or zero if the labels have changed.
    """
    if previous is None or not (
        np.array_equal(previous[0], order) and np.array_equal(previous[1], sizes)
    ):
        return lambda a, b, costs: np.zeros(len(costs))
    by_class = np.split(previous[2], np.cumsum(sizes)[:-1], axis=1)

    def get_initial_beta(a: int, b: int, costs: np.ndarray) -> np.ndarray:
        fractions = np.r_[by_class[a][b - 1], by_class[b][a]] / costs
        is_bound = fractions >= fractions.max() * (1 - 1e-14)
        # Multipliers at their previous bound are likely to be at the new one.
        if fractions.max() > 1 or (fractions.max() > 0 and np.count_nonzero(is_bound) > 1):
            fractions = np.where(is_bound, 1.0, fractions / fractions.max())
        return fractions * costs * np.repeat([1.0, -1.0], sizes[[a, b]])

    return get_initial_beta
