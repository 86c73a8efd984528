"""CART splits that use missingness: ordinary splits on copies of the incomplete columns, in which
missing values are above, or below, all others."""

import numpy as np

from iadgpu._core.arrays import as_float64, asarray_like, get_namespace, to_host
from iadgpu._kernels.splits import compute_tie_margin
from iadgpu.tree._builder import TrainingData, grow_tree
from iadgpu.tree._level import GrowthRule, SplitCandidates
from iadgpu.tree._routing import traverse_tree
from iadgpu.tree._structure import DecisionTree

_EXTREME = 1e300  # Beyond every valid value, and safe to average with one.


def find_incomplete_features(data: TrainingData) -> np.ndarray:
    """Return the indices of the features that have a missing value."""
    xp = get_namespace(data.X)
    return np.flatnonzero(to_host(xp.any(xp.isnan(data.X), axis=0)))


def is_blocked_by_missing(data: TrainingData, rule: GrowthRule, tree: DecisionTree) -> bool:
    """Return whether a leaf that `rule` would split has no candidate, and has missing values."""
    is_blocked = (tree.n_children == 0) & (tree.impurity > 0)
    if not is_blocked.any() or not len(find_incomplete_features(data)):
        return False
    is_blocked &= np.isnan(tree.gains).all(axis=(1, 2))
    for depth, level in enumerate(tree.get_level_slices()):
        is_blocked[level] &= depth < rule.max_depth
    xp, leaves = get_namespace(data.X), to_host(traverse_tree(data.X, tree))
    is_blocked &= np.bincount(leaves, minlength=len(is_blocked)) >= rule.min_samples
    return bool(is_blocked[leaves[to_host(xp.any(xp.isnan(data.X), axis=1))]].any())


def grow_with_missing_splits(
    data: TrainingData, rule: GrowthRule, *, is_last_resort: bool
) -> DecisionTree:
    """Grow a tree whose splits may send all missing values of their feature to one branch.

    With `is_last_resort`, that is tried only in nodes that have no other split.
    """
    xp, d, high = get_namespace(data.X), data.X.shape[1], find_incomplete_features(data)
    low = high[:0] if is_last_resort else high[data.n_categories[high] < 0]
    copied = np.r_[high, low]
    sources, fills = (
        np.r_[np.arange(d), copied],
        np.repeat([_EXTREME, -_EXTREME], [len(high), len(low)]),
    )
    copies = as_float64(xp.take(data.X, asarray_like(data.X, copied), axis=1))
    # Where the order of the values must not count, the copy holds only the missingness.
    is_ordered = asarray_like(data.X, (data.n_categories[copied] < 0) & (not is_last_resort))
    copies = xp.where(
        xp.isnan(copies), asarray_like(data.X, fills), xp.where(is_ordered, copies, 0.0)
    )
    extended = data._replace(
        X=xp.concat([as_float64(data.X), copies], axis=1),
        n_categories=np.r_[data.n_categories, np.full(len(copied), -1)],
    )

    def select_features(
        candidates: SplitCandidates, depth: int
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        gains = candidates.gain.copy()
        if is_last_resort:
            gains[d:, np.isfinite(gains[:d]).any(axis=0)] = -np.inf
        else:  # A numeric original competes only where it is complete, and then wins the tie.
            is_partial = candidates.valid_weight[low] < candidates.weight * (1 - 1e-12)
            gains[low] = np.where(is_partial, -np.inf, gains[low])
        merged, best = gains[:d], np.tile(np.arange(d)[:, None], gains.shape[1])
        for copy, feature in enumerate(copied, d):
            margin = compute_tie_margin(rule.criterion, gains[copy], candidates.weight)
            is_better = gains[copy] - margin > merged[feature]
            merged[feature, is_better], best[feature, is_better] = gains[copy, is_better], copy
        features, tables = rule.select_features(candidates._replace(gain=merged), depth)
        chosen = np.where(features < 0, -1, best[features, np.arange(len(features))])
        return chosen, [table[sources] for table in tables]

    surrogates = min(rule.surrogates or 0, d - 1) if is_last_resort else 0
    tree = grow_tree(
        extended,
        rule._replace(select_features=select_features, surrogates=surrogates, surrogate_features=d),
    )
    tests, nodes = tree.tests, np.flatnonzero(tree.tests.feature[:, 0] >= d)
    tests.fallback[nodes] = tests.feature[nodes, 0] < d + len(high)
    tests.feature[nodes, 0], tests.feature[nodes, 1:] = sources[tests.feature[nodes, 0]], -1
    tests.threshold[tests.threshold > _EXTREME / 4] = np.inf
    gains = tree.gains[:, :d].copy()
    for copy, feature in enumerate(copied, d):
        gains[:, feature] = np.fmax(gains[:, feature], tree.gains[:, copy])
    return tree._replace(gains=gains)
