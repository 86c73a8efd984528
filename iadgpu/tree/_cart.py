"""Classification and regression trees (Breiman, Friedman, Olshen and Stone 1984)."""

import math
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin, clone
from sklearn.metrics import r2_score
from sklearn.utils import Bunch, check_array

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import OutputArray
from iadgpu._core.arrays import asarray_like, take_rows, to_host, to_host_if_array
from iadgpu._core.validation import check_choice, check_integer, check_number
from iadgpu._estimator import make_host_generator
from iadgpu._kernels.splits import ENTROPY, SQUARES, TWOING, SplitConstraints
from iadgpu._ops.stream import supports_streaming
from iadgpu.tree import _complexity as complexity
from iadgpu.tree._base import TreeClassifier, TreeEstimator, resolve_row_count, select_best_features
from iadgpu.tree._builder import TrainingData, grow_tree
from iadgpu.tree._level import GrowthRule, SplitCandidates
from iadgpu.tree._missing import (
    find_incomplete_features,
    grow_with_missing_splits,
    is_blocked_by_missing,
)
from iadgpu.tree._node_loop import grow_by_nodes, should_use_node_loop
from iadgpu.tree._routing import traverse_tree
from iadgpu.tree._structure import DecisionTree


def _resolve_max_features(max_features: Any, d: int) -> int:
    if isinstance(max_features, str):
        is_root = check_choice(max_features, "max_features", ("sqrt", "log2")) == "sqrt"
        return max(1, math.isqrt(d) if is_root else d.bit_length() - 1)
    if isinstance(max_features, float | np.floating) and 0 < max_features <= 1:
        return max(1, int(max_features * d))
    return d if max_features is None else check_integer(max_features, "max_features")


class _CART(TreeEstimator):
    _criteria: ClassVar[dict[str, int]]
    _fitted_attributes: ClassVar = {"pruning_table_": "any[subtrees]?", "complexity_": "float?"}

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        max_leaf_nodes: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_impurity_decrease: float = 0.0,
        cp: float | str | None = None,
        ccp_alpha: float | str = 0.0,
        n_folds: int = 10,
        max_surrogates: int = 5,
        categorical_features: Any = None,
        split_missing: bool | str = "auto",
        max_features: float | str | None = None,
        random_state: Any = None,
    ) -> None:
        self.criterion = criterion
        self.max_depth = max_depth
        self.max_leaf_nodes = max_leaf_nodes
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_impurity_decrease = min_impurity_decrease
        self.cp = cp
        self.ccp_alpha = ccp_alpha
        self.n_folds = n_folds
        self.max_surrogates = max_surrogates
        self.categorical_features = categorical_features
        self.split_missing = split_missing
        self.max_features = max_features
        self.random_state = random_state

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """Return the `ccp_alphas` and `impurities` of the pruning path, as in scikit-learn."""
        tree = clone(self).set_params(cp=None, ccp_alpha=0.0).fit(X, y, sample_weight).tree_
        risks = complexity.compute_impurity_risks(tree)
        alphas, risk_increases, _ = complexity.find_weakest_links(tree, risks)[1].T
        impurities = risks[tree.n_children == 0].sum() + np.r_[0, np.cumsum(risk_increases)]
        return Bunch(ccp_alphas=np.r_[0, alphas], impurities=impurities)

    def _grow_unpruned_tree(self, data: TrainingData) -> DecisionTree:
        criterion = self._criteria[check_choice(self.criterion, "criterion", self._criteria)]
        row_count = data.X.shape[0]
        min_gain = check_number(self.min_impurity_decrease, "min_impurity_decrease")
        feature_count = _resolve_max_features(self.max_features, data.X.shape[1])
        is_sampled = feature_count < data.X.shape[1]
        seed = make_host_generator(self.random_state).integers(2**63) if is_sampled else 0
        if not isinstance(self.split_missing, bool | np.bool_):
            check_choice(self.split_missing, "split_missing, unless it is a bool,", ("auto",))
        if min_gain:
            min_gain *= float(to_host(data.weights).sum()) * (1 - 1e-12)

        def select_features(
            candidates: SplitCandidates, depth: int
        ) -> tuple[np.ndarray, list[np.ndarray]]:
            gains = np.maximum(candidates.gain, 0)
            is_allowed = gains >= min_gain
            if is_sampled:
                keys = np.random.default_rng([int(seed), depth]).random(gains.shape) + np.isinf(
                    candidates.gain
                )
                is_allowed &= (
                    keys <= np.partition(keys, feature_count - 1, axis=0)[feature_count - 1]
                )
            return select_best_features(candidates, criterion, is_allowed), [
                gains / candidates.weight
            ]

        min_leaf_size = resolve_row_count(self.min_samples_leaf, "min_samples_leaf", 1, row_count)
        min_split_size = max(
            2 * min_leaf_size,
            resolve_row_count(self.min_samples_split, "min_samples_split", 2, row_count),
        )
        surrogates = check_integer(self.max_surrogates, "max_surrogates", 0)
        rule = GrowthRule(
            criterion,
            select_features,
            SplitConstraints(min_leaf_size),
            min_split_size,
            self._get_max_depth(),
            surrogates,
        )
        is_auto = self.split_missing == "auto"
        if not is_auto and self.split_missing and len(find_incomplete_features(data)):
            return self._limit_leaves(grow_with_missing_splits(data, rule, is_last_resort=False))
        is_small = should_use_node_loop(data) and not is_sampled
        tree = grow_by_nodes(data, rule, min_gain) if is_small else grow_tree(data, rule)
        if is_auto and self.cp is None and is_blocked_by_missing(data, rule, tree):
            tree = grow_with_missing_splits(data, rule, is_last_resort=True)
        return self._limit_leaves(tree)

    def _build_tree(self, data: TrainingData) -> DecisionTree:
        self.__dict__.pop("pruning_table_", None)
        if self.cp is not None and self.ccp_alpha != 0:
            raise ValueError("Give either cp or ccp_alpha, not both.")
        name = "ccp_alpha" if self.cp is None else "cp"
        compute_risks = (
            complexity.compute_impurity_risks if self.cp is None else complexity.compute_error_risks
        )
        alpha = None if getattr(self, name) == "cv" else check_number(getattr(self, name), name)
        n_folds, tree = check_integer(self.n_folds, "n_folds", 2), self._grow_unpruned_tree(data)
        if self.cp is None and alpha == 0:
            return tree
        risks = compute_risks(tree)
        if name == "cp" and alpha is not None:
            node_alphas, min_alpha = complexity.compute_rpart_alphas(tree, risks, alpha), alpha
        else:
            node_alphas, min_alpha = complexity.find_weakest_links(tree, risks)[0], 0.0
        alphas, split_counts, subtree_risks = complexity.list_nested_subtrees(
            tree, risks, node_alphas, min_alpha
        )
        table = {name: alphas, "n_splits": split_counts, "risk": subtree_risks}
        if alpha is None and len(alphas) > 1:
            losses, errors = complexity.cross_validate(
                data, self._grow_unpruned_tree, compute_risks, alphas, n_folds
            )
            table |= {"cv_loss": losses, "cv_error": errors}
            alpha = alphas[np.argmax(losses <= (losses + errors)[losses.argmin()])]
        fields = [(field, column.dtype) for field, column in table.items()]
        self.pruning_table_ = np.rec.fromarrays(list(table.values()), dtype=fields)
        self.complexity_ = float(alpha or 0)
        return complexity.prune_at_alpha(tree, node_alphas, self.complexity_)


class CARTClassifier(_CART, TreeClassifier):
    """A tree of binary splits on thresholds and subsets of categories; unpruned by default.

    A row with a missing value, or a category that a split did not see, follows the first of the
    split's surrogates that applies, and otherwise the majority. Ties take the first column and
    the lowest threshold.

    Parameters
    ----------
    criterion : "gini", "entropy" or "twoing", default="gini"
    max_depth, max_leaf_nodes, min_samples_split, min_samples_leaf, min_impurity_decrease
        As in scikit-learn.
    cp : float or "cv", optional
        Prune as rpart does: a split must reduce the error by this fraction of the root's.
    ccp_alpha : float or "cv", default=0
        Prune as scikit-learn does, by impurity. For either, "cv" takes the smallest subtree
        within one standard error of the best in cross-validation.
    n_folds : int, default=10
    max_surrogates : int, default=5
    class_weight : dict or "balanced", optional
    categorical_features : names, indices or a mask, optional
        Numeric columns to treat as categorical.
    split_missing : "auto" or bool, default="auto"
        False is rpart's rule: missingness never decides a split. True is scikit-learn's: each
        split sends its missing values to the better branch or alone, without surrogates. "auto" is
        False, but without `cp` a node that has no other split may separate missing values.
    max_features : int, float, "sqrt" or "log2", optional
        Each node chooses among this many, or this fraction of, the features, drawn at random from
        those that can split it. By default all are used.
    random_state : int, RandomState, Generator or None
        Seeds those draws, and has no other effect.

    Attributes
    ----------
    pruning_table_ : record array
        After pruning: for each nested subtree, the minimum `cp` or `ccp_alpha` that gives it,
        its `n_splits` and `risk`, and with "cv" its `cv_loss` and standard error `cv_error`.
    complexity_ : float
        After pruning: the value that was used.

    References
    ----------
    L. Breiman, J. Friedman, R. Olshen and C. Stone, *Classification and Regression Trees*, 1984.

    Examples
    --------
    >>> from iadgpu.tree import CARTClassifier
    >>> model = CARTClassifier().fit([[1.0], [2.0], [8.0], [9.0]], ["low", "low", "high", "high"])
    >>> model.predict([[4.0], [6.0]]).tolist()
    ['low', 'high']
    """

    _criteria: ClassVar = {
        "gini": SQUARES,
        "entropy": ENTROPY,
        "log_loss": ENTROPY,
        "twoing": TWOING,
    }

    def __init__(
        self,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        max_leaf_nodes: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_impurity_decrease: float = 0.0,
        cp: float | str | None = None,
        ccp_alpha: float | str = 0.0,
        n_folds: int = 10,
        max_surrogates: int = 5,
        class_weight: Any = None,
        categorical_features: Any = None,
        split_missing: bool | str = "auto",
        max_features: float | str | None = None,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            criterion=criterion,
            max_depth=max_depth,
            max_leaf_nodes=max_leaf_nodes,
            min_samples_split=min_samples_split,
            min_samples_leaf=min_samples_leaf,
            min_impurity_decrease=min_impurity_decrease,
            cp=cp,
            ccp_alpha=ccp_alpha,
            n_folds=n_folds,
            max_surrogates=max_surrogates,
            categorical_features=categorical_features,
            split_missing=split_missing,
            max_features=max_features,
            random_state=random_state,
        )
        self.class_weight = class_weight


class CARTRegressor(RegressorMixin, _CART):
    """A CART regression tree: binary splits minimise the squared error, and leaves store means.

    Parameters
    ----------
    criterion : "squared_error", default="squared_error"
    max_depth, max_leaf_nodes, min_samples_split, min_samples_leaf, min_impurity_decrease
        As in scikit-learn.
    cp, ccp_alpha, n_folds, max_surrogates, categorical_features
        As for `CARTClassifier`, which also describes the attributes.

    Examples
    --------
    >>> from iadgpu.tree import CARTRegressor
    >>> model = CARTRegressor(max_depth=1).fit([[1.0], [2.0], [8.0], [9.0]], [1, 2, 10, 12])
    >>> model.predict([[0.0], [7.0]]).tolist()
    [1.5, 11.0]
    """

    _criteria: ClassVar = {"squared_error": SQUARES}

    @supports_streaming
    def predict(self, X: Any) -> OutputArray:
        """Return the mean target (float64) of each row's leaf."""
        with ArrayContext(X) as context:
            X = self._read_with_schema(context, X)
            return context.to_output(
                take_rows(asarray_like(X, self.tree_.value[:, 0]), traverse_tree(X, self.tree_))
            )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the coefficient of determination R² of the predictions for `X`."""
        predicted = to_host_if_array(self.predict(X))
        return r2_score(
            to_host_if_array(y), predicted, sample_weight=to_host_if_array(sample_weight)
        )

    def _encode_targets(
        self, y: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, None, np.ndarray]:
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        if y.any() and not 1e-60 <= np.abs(y).max() <= 1e60:  # Gains contain powers of y.
            raise ValueError("The largest magnitude in y must be between 1e-60 and 1e60.")
        return y, None, weights
