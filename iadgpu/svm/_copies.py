"""Merging of duplicate rows within a class into one row with summed bounds or multipliers."""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from iadgpu._core.arrays import Array, asarray_like, take_rows, to_host
from iadgpu._kernels.structures import SUM, MetricSpec
from iadgpu._ops.search.duplicates import find_duplicates
from iadgpu._ops.search.index import SearchIndex
from iadgpu.svm._grams import Kernel
from iadgpu.svm._pairs import solve_pairs
from iadgpu.svm._solver import Solution, Solver


def solve_distinct(
    kernel: Kernel,
    rows: Array,
    sizes: np.ndarray,
    costs: np.ndarray,
    get_initial_beta: Callable[[int, int, np.ndarray], np.ndarray],
    make_solver: Callable[..., Solver],
    n_bytes: float,
) -> list[Solution]:
    """Run `solve_pairs` on the distinct rows, and expand its solutions to all `rows`."""
    if not (duplicates := _find_duplicates(rows, sizes)):
        return solve_pairs(kernel, rows, sizes, costs, get_initial_beta, make_solver, n_bytes)
    (distinct, counts, groups), classes = duplicates, np.repeat(np.arange(len(sizes)), sizes)

    def get_pair_groups(a: int, b: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the duplicate group and the bound of each row of classes `a` and `b`."""
        is_member = (classes == a) | (classes == b)
        return np.unique(groups[is_member], return_inverse=True)[1], costs[is_member]

    def get_merged_initial_beta(a: int, b: int, bounds: np.ndarray) -> np.ndarray:
        pair_groups, pair_costs = get_pair_groups(a, b)
        return np.bincount(pair_groups, get_initial_beta(a, b, pair_costs)).clip(-bounds, bounds)

    bounds = np.bincount(groups, costs)
    solutions = solve_pairs(
        kernel, distinct, counts, bounds, get_merged_initial_beta, make_solver, n_bytes
    )
    pairs = zip(combinations(range(len(sizes)), 2), solutions, strict=True)
    return [
        solution._replace(beta=_distribute_multipliers(solution.beta, *get_pair_groups(*pair)))
        for pair, solution in pairs
    ]


def merge_duplicate_vectors(
    vectors: Array, multipliers: Array, sizes: np.ndarray
) -> tuple[Array, Array, np.ndarray]:
    """Return the distinct support vectors, their summed multipliers and their counts by class."""
    if not (duplicates := _find_duplicates(vectors, sizes)):
        return vectors, multipliers, sizes
    sums = np.array([np.bincount(duplicates[2], row) for row in to_host(multipliers)])
    return duplicates[0], asarray_like(multipliers, sums), duplicates[1]


def _find_duplicates(rows: Array, sizes: np.ndarray) -> tuple[Array, np.ndarray, np.ndarray] | None:
    """Group equal `rows`, which are sorted into classes of the given `sizes`.

    Returns one row per group, the group count of each class and each row's group index; or None if
    merging would remove less than a tenth of the rows.
    """
    duplicates = rows.ndim == 2 and find_duplicates(SearchIndex(rows, MetricSpec(SUM, 1.0)))
    if not duplicates or duplicates.first_rows.shape[0] > 0.9 * rows.shape[0]:
        return None
    classes = np.repeat(np.arange(len(sizes)), sizes)
    keys = classes << 31 | to_host(duplicates.group_indices)
    _, first_rows, groups = np.unique(keys, return_index=True, return_inverse=True)
    return (
        take_rows(rows, asarray_like(rows, first_rows)),
        np.bincount(classes[first_rows], None, len(sizes)),
        groups,
    )


def _distribute_multipliers(beta: np.ndarray, groups: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Distribute each group's `beta` over its rows, filling their bounds in order for sparsity."""
    order, magnitudes, group_costs = (
        np.argsort(groups, kind="stable"),
        abs(beta),
        np.bincount(groups, costs),
    )
    groups, costs = groups[order], costs[order]
    ends = np.cumsum(costs)
    ends -= (ends - costs)[np.searchsorted(groups, groups)]
    is_full = (magnitudes >= group_costs)[groups] | (
        (ends <= magnitudes[groups]) & (magnitudes > 0)[groups]
    )
    is_next = np.r_[True, is_full[:-1] | (groups[1:] != groups[:-1])]
    remainders = (magnitudes - np.bincount(groups, costs * is_full))[groups].clip(0, costs)
    row_beta = np.empty_like(costs)
    row_beta[order] = np.where(is_full, costs, remainders * is_next) * np.sign(beta)[groups]
    return row_beta
