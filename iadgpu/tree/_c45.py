"""C4.5 (Quinlan 1993 and 1996), with the choices of Weka's J48."""

from functools import partial
from typing import Any

import numpy as np

from iadgpu._core.arrays import to_host
from iadgpu._core.validation import check_number
from iadgpu._kernels.splits import ENTROPY, SplitConstraints
from iadgpu.tree._base import TreeClassifier
from iadgpu.tree._builder import TrainingData, grow_tree
from iadgpu.tree._level import GrowthRule, SplitCandidates
from iadgpu.tree._pessimistic import collapse_subtrees, prune_tree
from iadgpu.tree._structure import DecisionTree

_TOLERANCE = 1e-6  # Weights and gains that differ by less are treated as equal.


class C45Classifier(TreeClassifier):
    """A tree grown by gain ratio and pruned by estimated errors. The defaults are J48's.

    A split has a branch for each category, or two at a threshold that occurs in the data. A row
    with a missing value, or a category that was not seen in training, is distributed over all
    branches by their weights. Sample weights count as numbers of rows. If their mean is below 1,
    as in boosting, they are scaled to a mean of 1.

    Parameters
    ----------
    prune : bool, default=True
        If False, only splits that do not reduce the training error are removed.
    subtree_raising : bool, default=True
        Whether pruning may replace a subtree by its largest branch.
    confidence : float up to 0.5, default=0.25
        Smaller values prune more.
    min_samples_leaf : float, default=2
        Minimum weight in each of at least two branches of a split.
    max_depth, max_leaf_nodes, class_weight, categorical_features
        As for `ID3Classifier`.

    Attributes
    ----------
    classes_, categories_, feature_importances_, tree_
        As for `ID3Classifier`.

    References
    ----------
    J. R. Quinlan, *C4.5: Programs for Machine Learning*, 1993.

    Examples
    --------
    >>> import pandas as pd
    >>> from iadgpu.tree import C45Classifier
    >>> X = pd.DataFrame({"sky": ["sun", "rain"] * 4})
    >>> model = C45Classifier().fit(X, ["play", "stay"] * 4)
    >>> model.predict_proba(pd.DataFrame({"sky": ["sun", None]})).tolist()
    [[1.0, 0.0], [0.5, 0.5]]
    """

    _averages_branches = True

    def __init__(
        self,
        *,
        prune: bool = True,
        subtree_raising: bool = True,
        confidence: float = 0.25,
        min_samples_leaf: float = 2,
        max_depth: int | None = None,
        max_leaf_nodes: int | None = None,
        class_weight: Any = None,
        categorical_features: Any = None,
    ) -> None:
        self.prune = prune
        self.subtree_raising = subtree_raising
        self.confidence = confidence
        self.min_samples_leaf = min_samples_leaf
        self.max_depth = max_depth
        self.max_leaf_nodes = max_leaf_nodes
        self.class_weight = class_weight
        self.categorical_features = categorical_features

    def _rescale_weights(self, weights: np.ndarray) -> np.ndarray:
        weights = super()._rescale_weights(weights)
        mean_weight = weights.sum() / np.count_nonzero(weights)
        return weights / mean_weight if mean_weight < 1 else weights

    def _build_tree(self, data: TrainingData) -> DecisionTree:
        if (confidence := check_number(self.confidence, "confidence", positive=True)) > 0.5:
            raise ValueError(f"confidence must be at most 0.5, got {self.confidence!r}.")
        min_leaf_weight = check_number(self.min_samples_leaf, "min_samples_leaf", positive=True)
        # Each side of a threshold also needs a tenth of the mean class weight, capped at 25.
        X, y, weights = (to_host(x) for x in (data.X, data.y, data.weights))
        min_fraction, rounding_factor = 0.1 / np.count_nonzero(np.bincount(y)), 1 - 1e-9
        split_constraints = SplitConstraints(
            1,
            min_fraction * rounding_factor,
            min_leaf_weight * rounding_factor,
            max(min_leaf_weight, 25) * rounding_factor,
        )
        is_low_cardinality = data.n_categories < 0.3 * data.X.shape[0]
        select_features = partial(
            _select_by_gain_ratio,
            is_low_cardinality | ~is_low_cardinality.any(),
            data.n_categories < 0,
        )
        tree = grow_tree(
            data,
            GrowthRule(
                ENTROPY,
                select_features,
                split_constraints,
                2,
                self._get_max_depth(),
                splits_missing=True,
                n_gains=2,
            ),
        )
        tree = collapse_subtrees(self._limit_leaves(tree))
        _lower_thresholds(tree, X)
        if not self.prune:
            return tree
        X = np.ascontiguousarray(X, np.result_type(X, np.float32))
        return prune_tree(tree, X, y, weights.copy(), confidence, bool(self.subtree_raising))


def _select_by_gain_ratio(
    is_low_cardinality: np.ndarray, is_numeric: np.ndarray, candidates: SplitCandidates, depth: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Select the maximum gain ratio among the splits with at least the average gain.

    Only features that are `is_low_cardinality` enter the average. Returns each node's feature, or
    -1, and `[gains, ratios]`.
    """
    weight, missing_weight = (
        candidates.weight,
        np.maximum(candidates.weight - candidates.valid_weight, 1e-300),
    )
    # MDL correction: subtract the bits that identify the threshold.
    gains = (candidates.gain - np.log2(np.maximum(candidates.n_thresholds, 1))) / weight
    is_valid = gains > np.where(is_numeric, _TOLERANCE, -np.inf)[:, None]
    entropies = (
        np.log2(weight)
        - (candidates.branch_entropy_sum + missing_weight * np.log2(missing_weight)) / weight
    )
    ratios = np.where(entropies * weight > _TOLERANCE, gains / np.maximum(entropies, 1e-300), 0)
    is_averaged = is_valid & is_low_cardinality[:, None]
    average = np.sum(gains, axis=0, where=is_averaged) / np.maximum(is_averaged.sum(axis=0), 1)
    scores = np.where(is_valid & (gains >= average - 1e-3) & is_averaged.any(axis=0), ratios, 0)
    best = scores.max(axis=0)
    return np.where(best > _TOLERANCE, (scores >= best - _TOLERANCE).argmax(axis=0), -1), [
        gains,
        ratios,
    ]


def _lower_thresholds(tree: DecisionTree, X: np.ndarray) -> None:
    """Move each threshold down to the nearest value in the data."""
    features, thresholds = tree.tests.feature[:, 0], tree.tests.threshold[:, 0]
    for feature in np.unique(features[(features >= 0) & ~np.isnan(thresholds)]):
        values, is_tested = np.sort(X[:, feature]).astype(np.float64), features == feature
        above = np.minimum(np.searchsorted(values, thresholds[is_tested], "right"), len(values) - 1)
        # A midpoint can round to just below a data value that it equals in decimal.
        low, high = values[above - 1], values[above]
        is_midpoint = high - thresholds[is_tested] <= 1e-6 * (thresholds[is_tested] - low)
        thresholds[is_tested] = np.where(is_midpoint, high, low)
