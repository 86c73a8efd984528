"""Scores of categorical splits, computed on the host from per-category sums.

A *group* is a (feature, node) pair. `sums` has one row per category of a group, holding the weight
of each class, the total weight and the sample count.
"""

import numpy as np

from iadgpu._core.arrays import Array
from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._kernels.cpu.lanes import find_lowest_bit
from iadgpu._kernels.cpu.splits import compute_gain, compute_tie_margin
from iadgpu._kernels.splits import SQUARES, SplitConstraints

# With three or more classes, all subsets of up to this many categories are evaluated.
MAX_EXHAUSTIVE_CATEGORIES = 12


def score_branches(
    groups: np.ndarray,
    sums: np.ndarray,
    group_count: int,
    criterion: int,
    split_constraints: SplitConstraints,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Score the splits with one branch per category.

    Returns each group's gain, non-missing weight and Σ w·log₂ w over its branches. The gain is -inf
    unless at least two branches satisfy `split_constraints`.
    """
    weights = sums[:, -2]
    valid_weights = np.bincount(groups, weights, group_count)
    terms = np.zeros(len(groups))
    for class_weights in sums[:, :-2].T:
        fractions = class_weights / weights
        parent_fractions = (
            np.bincount(groups, class_weights, group_count)[groups] / valid_weights[groups]
        )
        if criterion == SQUARES:
            terms += weights * (fractions - parent_fractions) ** 2
        else:
            terms += class_weights * np.log2((fractions + 1e-300) / (parent_fractions + 1e-300))
    is_large = (weights >= split_constraints.min_weight) & (
        sums[:, -1] >= split_constraints.min_samples
    )
    gains = np.where(
        np.bincount(groups, is_large, group_count) > 1,
        np.bincount(groups, terms, group_count),
        -np.inf,
    )
    return gains, valid_weights, np.bincount(groups, weights * np.log2(weights), group_count)


def score_subsets(
    groups: np.ndarray,
    sums: np.ndarray,
    group_count: int,
    criterion: int,
    split_constraints: SplitConstraints,
) -> tuple[np.ndarray, np.ndarray]:
    """Score binary splits. Return each group's best gain and each category's branch.

    For two classes or regression, the best subset is a prefix of the categories sorted by mean
    (Breiman et al. 1984). With more classes and over `MAX_EXHAUSTIVE_CATEGORIES` categories, the
    prefixes of each class's order are evaluated.
    """
    gains, branches = np.full(group_count, -np.inf), np.zeros(len(groups), np.int32)
    starts, k = np.searchsorted(groups, np.arange(group_count + 1)), sums.shape[1] - 2
    orders = [
        np.lexsort([sums[:, c] / (sums[:, -2] + 1e-300), groups]) for c in range(k if k > 2 else 1)
    ]
    _search_subsets(
        sums,
        starts,
        np.array(orders),
        criterion,
        split_constraints.min_samples,
        np.empty((2, k + 2)),
        gains,
        branches,
    )
    return gains, branches


@jit_inline
def _add_category(left: Array, sums: Array, category: int, sign: float) -> None:
    for c in range(len(left)):
        left[c] += sign * sums[category, c]


@jit_inline
def _compute_gain(criterion: int, left: Array, total: Array, min_samples: int) -> float:
    is_large = min(left[-1], total[-1] - left[-1]) >= min_samples
    return compute_gain(criterion, left[:-1], total[:-1]) if is_large else -np.inf


@jit_compile
def _search_subsets(
    sums: Array,
    starts: Array,
    orders: Array,
    criterion: int,
    min_samples: int,
    work: Array,
    gains: Array,
    branches: Array,
) -> None:
    left, total = work[0], work[1]
    for group in range(len(gains)):
        start, size, gain_to_beat = starts[group], starts[group + 1] - starts[group], -np.inf
        total[:] = 0
        for category in range(start, start + size):
            _add_category(total, sums, category, 1.0)
        is_exhaustive, best_subset, prefix_length = (
            len(orders) > 1 and 0 < size <= MAX_EXHAUSTIVE_CATEGORIES,
            0,
            0,
        )
        for order_index in range(1 if is_exhaustive else len(orders)):
            left[:] = 0
            for step in range(1, 1 << size - 1 if is_exhaustive else size):
                members = step ^ step >> 1  # Gray code: each step moves one category.
                if is_exhaustive:
                    moved = find_lowest_bit(step)
                    _add_category(left, sums, start + moved, 2.0 * (members >> moved & 1) - 1)
                else:
                    _add_category(left, sums, orders[order_index, start + step - 1], 1.0)
                gain = _compute_gain(criterion, left, total, min_samples)
                if gain > gain_to_beat:
                    gains[group], gain_to_beat = (
                        gain,
                        gain + compute_tie_margin(criterion, gain, total[-2]),
                    )
                    best_subset, prefix_length = members if is_exhaustive else order_index, step
        for i in range(size):
            if is_exhaustive:
                branches[start + i] = 1 - (best_subset >> i & 1)
            else:
                branches[orders[best_subset, start + i]] = i >= prefix_length
