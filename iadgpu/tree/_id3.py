"""ID3 (Quinlan 1986)."""

from typing import Any

import numpy as np

from iadgpu._core.validation import check_choice
from iadgpu._kernels.splits import ENTROPY, SQUARES, SplitConstraints
from iadgpu._table import get_column_indices
from iadgpu.tree._base import TreeClassifier, resolve_row_count, select_best_features
from iadgpu.tree._builder import TrainingData, grow_tree
from iadgpu.tree._level import GrowthRule, SplitCandidates
from iadgpu.tree._structure import DecisionTree

_CRITERIA = {"entropy": ENTROPY, "gini": SQUARES}


class ID3Classifier(TreeClassifier):
    """A tree with a branch for each category, grown by gain until its leaves are pure.

    A numeric column is split at one threshold per node. A row with a missing value takes the
    heaviest branch. An empty branch, and a category that was not seen in training, predict the
    node's majority class. Ties take the first column and the lowest threshold.

    Parameters
    ----------
    criterion : "entropy" or "gini", default="entropy"
    root : column name or index, optional
        The feature of the first split, whatever its gain.
    feature_order : list of columns, optional
        Each node takes the first of these that can split it, and only otherwise the best gain.
    max_depth, max_leaf_nodes : int, optional
    min_samples_split : int or float, default=2
        A float is a fraction of the rows.
    class_weight : dict or "balanced", optional
    categorical_features : names, indices or a mask, optional
        Numeric columns to treat as categorical.

    Attributes
    ----------
    classes_ : array (classes,)
    categories_ : list
        The categories of each column, or None for a numeric column.
    feature_importances_ : array (d,)
    tree_ : named tuple of arrays
        The nodes, in breadth-first order.

    References
    ----------
    J. R. Quinlan, "Induction of decision trees", Machine Learning 1, 1986.

    Examples
    --------
    >>> import pandas as pd
    >>> from iadgpu.tree import ID3Classifier
    >>> X = pd.DataFrame({"sky": ["sun", "rain", "fog", "sun"]})
    >>> model = ID3Classifier().fit(X, ["play", "stay", "stay", "play"])
    >>> model.get_n_leaves(), model.predict(X[:2]).tolist()
    (3, ['play', 'stay'])
    """

    def __init__(
        self,
        *,
        criterion: str = "entropy",
        root: Any = None,
        feature_order: Any = None,
        max_depth: int | None = None,
        max_leaf_nodes: int | None = None,
        min_samples_split: float = 2,
        class_weight: Any = None,
        categorical_features: Any = None,
    ) -> None:
        self.criterion = criterion
        self.root = root
        self.feature_order = feature_order
        self.max_depth = max_depth
        self.max_leaf_nodes = max_leaf_nodes
        self.min_samples_split = min_samples_split
        self.class_weight = class_weight
        self.categorical_features = categorical_features

    def _build_tree(self, data: TrainingData) -> DecisionTree:
        criterion = _CRITERIA[check_choice(self.criterion, "criterion", _CRITERIA)]
        names = self._schema.names
        root = get_column_indices(None if self.root is None else [self.root], names, "root")
        order = get_column_indices(self.feature_order, names, "feature_order")

        def select_features(
            candidates: SplitCandidates, depth: int
        ) -> tuple[np.ndarray, list[np.ndarray]]:
            if root and not depth and candidates.gain[root[0], 0] == -np.inf:
                raise ValueError(f"root={self.root!r} cannot split the rows: it has one value.")
            features = select_best_features(candidates, criterion)
            for feature in reversed(root * (not depth) + order):
                features[candidates.gain[feature] > -np.inf] = feature
            return features, [np.maximum(candidates.gain, 0) / candidates.weight]

        min_split_size = resolve_row_count(
            self.min_samples_split, "min_samples_split", 2, data.X.shape[0]
        )
        return self._limit_leaves(
            grow_tree(
                data,
                GrowthRule(
                    criterion,
                    select_features,
                    SplitConstraints(),
                    min_split_size,
                    self._get_max_depth(),
                ),
            )
        )
