"""Base classes of the tree estimators: input validation, size limits, prediction, inspection."""

import math
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import check_is_fitted

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import OutputArray
from iadgpu._core.arrays import Array, asarray_like, put_rows, take_rows, to_host
from iadgpu._core.state import State, StateReader
from iadgpu._core.validation import check_integer
from iadgpu._estimator import (
    Classifier,
    Estimator,
    check_targets,
    compute_balanced_weights,
    encode_classes,
)
from iadgpu._kernels.splits import compute_tie_margin
from iadgpu._ops.stream import supports_streaming
from iadgpu._ops.validation import check_weights
from iadgpu._schema_state import export_schema, import_schema
from iadgpu.tree._builder import TrainingData
from iadgpu.tree._complexity import compute_impurity_risks, limit_leaf_count
from iadgpu.tree._level import SplitCandidates
from iadgpu.tree._routing import average_branches, traverse_tree
from iadgpu.tree._state import export_tree, import_tree
from iadgpu.tree._structure import DecisionTree


def select_best_features(
    candidates: SplitCandidates, criterion: int, is_allowed: Any = True
) -> np.ndarray:
    """Return each node's feature of maximum gain among those that are `is_allowed`.

    Ties take the lowest index. A node without a valid candidate gets -1.
    """
    gains = np.where(is_allowed, candidates.gain, -np.inf)
    best = gains.max(axis=0)
    is_tied = gains >= best - compute_tie_margin(criterion, best, candidates.weight)
    return np.where(best > -np.inf, is_tied.argmax(axis=0), -1)


def resolve_row_count(value: Any, name: str, minimum: int, row_count: int) -> int:
    """Convert parameter `value`, a count or a fraction of `row_count`, to a count ≥ `minimum`."""
    if isinstance(value, Real) and not isinstance(value, Integral) and 0 < float(value) <= 1:
        return max(minimum, math.ceil(float(value) * row_count))
    return check_integer(value, name, minimum)


class TreeEstimator(Estimator):
    """Base class of all trees. Subclasses implement `_encode_targets` and `_build_tree`."""

    _fitted_marker = "tree_"
    _fitted_attributes: ClassVar = {
        "tree_": "derived",
        "categories_": "derived",
    }
    max_depth: int | None
    max_leaf_nodes: int | None
    categorical_features: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow a tree on the table `X` (n, d) and targets `y`. Rows of weight 0 are ignored."""
        with ArrayContext(X) as context:
            self.tree_ = self._build_tree(self._prepare_problem(context, X, y, sample_weight))
        return self

    @supports_streaming
    def apply(self, X: Any) -> OutputArray:
        """Return each row's final node (int64): its leaf, or a split for which it has no branch."""
        with ArrayContext(X) as context:
            return context.to_output(traverse_tree(self._read_with_schema(context, X), self.tree_))

    def gain_table(self, node: int = 0) -> np.ndarray:
        """Return the candidate splits of `node` as a record array with one row per feature.

        `gain` is the impurity decrease, or NaN if the feature has no valid split. C4.5 adds
        `gain_ratio`. `chosen` marks the node's split.
        """
        check_is_fitted(self)
        if check_integer(node, "node", 0) >= len(self.tree_.weight):
            raise ValueError(f"node must be below {len(self.tree_.weight)}, got {node}.")
        names, gains = self._schema.names, self.tree_.gains[node].T
        is_chosen = np.arange(len(names)) == self.tree_.tests.feature[node, 0]
        fields = ["feature", *["gain", "gain_ratio"][: len(gains)], "chosen"]
        return np.rec.fromarrays([names, *gains, is_chosen], names=fields)  # type: ignore[call-overload]

    def get_depth(self) -> int:
        """Return the maximum number of splits between the root and a leaf."""
        check_is_fitted(self)
        return len(self.tree_.get_level_slices()) - 1

    def get_n_leaves(self) -> int:
        """Return the number of leaves, including empty ones."""
        check_is_fitted(self)
        return int(np.count_nonzero(self.tree_.n_children == 0))

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's fraction of the total impurity decrease."""
        check_is_fitted(self)
        features = self.tree_.tests.feature[:, 0]
        decreases = self.tree_.compute_risk_decreases(compute_impurity_risks(self.tree_))
        sums = np.bincount(features + 1, decreases, self.n_features_in_ + 1)[1:]
        return sums / (sums.sum() or 1)

    def _export_state(self) -> State:
        return super()._export_state() | {
            "schema": export_schema(self._schema),
            "tree": export_tree(self.tree_),
            "is_float32_input": self._is_float32_input,
        }

    def _import_state(self, state: StateReader) -> None:
        super()._import_state(state)
        self._schema = import_schema(state.read_section("schema"))
        self.categories_ = self._schema.categories
        self._is_float32_input = state.read("is_float32_input", "bool")
        state.sizes.setdefault("c", 1)  # A regressor has one value per node.
        self.tree_ = import_tree(state.read_section("tree"), self._schema)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _encode_targets(
        self, y: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, int | None, np.ndarray]:
        raise NotImplementedError

    def _build_tree(self, data: TrainingData) -> DecisionTree:
        raise NotImplementedError

    def _prepare_problem(
        self, context: ArrayContext, X: Any, y: Any, sample_weight: Any
    ) -> TrainingData:
        X = self._read_table(context, X, self.categorical_features)
        self.categories_ = self._schema.categories
        checked_weights = check_weights(context, sample_weight, X.shape[0])
        weights = np.ones(X.shape[0]) if checked_weights is None else to_host(checked_weights)
        y, n_classes, weights = self._encode_targets(check_targets(self, y, X.shape[0]), weights)
        weights = self._rescale_weights(weights)
        self._is_float32_input = X.dtype != context.xp.float64
        sizes = np.array(
            [-1 if categories is None else len(categories) for categories in self.categories_]
        )
        data = TrainingData(X, sizes, asarray_like(X, y), n_classes, asarray_like(X, weights))
        return data if weights.all() else data.take_subset(np.flatnonzero(weights))

    def _rescale_weights(self, weights: np.ndarray) -> np.ndarray:
        """Scale `weights` so that their fourth powers, which occur in gains, fit in float64."""
        max_weight = weights.max()
        return weights if 1e-30 <= max_weight <= 1e30 else weights / max_weight

    def _get_max_depth(self) -> float:
        return math.inf if self.max_depth is None else check_integer(self.max_depth, "max_depth")

    def _limit_leaves(self, tree: DecisionTree) -> DecisionTree:
        if self.max_leaf_nodes is None:
            return tree
        return limit_leaf_count(tree, check_integer(self.max_leaf_nodes, "max_leaf_nodes", 2))


class TreeClassifier(TreeEstimator, Classifier):
    """Base class of the trees whose leaves store class probabilities."""

    # Whether a row without a branch at a split gets the weighted average of all branches.
    _averages_branches: ClassVar[bool] = False
    class_weight: Any

    @supports_streaming
    def predict_proba(self, X: Any) -> OutputArray:
        """Return the class probabilities (n, classes) of each row's leaf."""
        with ArrayContext(X) as context:
            return context.to_output(
                self._evaluate_leaves(context, X, lambda probabilities: probabilities)
            )

    @supports_streaming
    def predict(self, X: Any) -> OutputArray:
        """Return each row's most probable class, the first on ties.

        Non-numeric labels are returned as a NumPy array for every back end.
        """
        with ArrayContext(X) as context:
            return self._decode_classes(context, self._evaluate_leaves(context, X, argmax_class))

    def _evaluate_leaves(self, context: ArrayContext, X: Any, convert: Any) -> Array:
        """Return `convert` applied to the class probabilities of each row of `X`."""
        X = self._read_with_schema(context, X)
        xp, tree, nodes = context.xp, self.tree_, traverse_tree(X, self.tree_)
        if isinstance(X, np.ndarray) and len(X) < len(tree.value):
            result = convert(tree.value[nodes])
        else:
            result = take_rows(asarray_like(X, convert(tree.value)), nodes)
        if not self._averages_branches:
            return result
        stopped_rows = xp.nonzero(take_rows(asarray_like(X, tree.n_children), nodes))[0]
        if not stopped_rows.shape[0]:
            return result
        rows = np.ascontiguousarray(to_host(take_rows(X, stopped_rows)), np.float64)
        probabilities = average_branches(rows, to_host(take_rows(nodes, stopped_rows)), tree)
        return put_rows(result, stopped_rows, asarray_like(X, convert(probabilities)))

    def _encode_targets(
        self, y: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, int, np.ndarray]:
        self.classes_, codes = encode_classes(y)
        if self.class_weight is not None:
            if self.class_weight == "balanced":
                factors = compute_balanced_weights(codes, len(self.classes_), weights)[codes]
            else:
                factors = compute_sample_weight(self.class_weight, y)
            weights = weights * factors
            if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
                raise ValueError("class_weight must be finite, non-negative and not all zero.")
        return codes.astype(np.int32), len(self.classes_), weights


def argmax_class(probabilities: np.ndarray) -> np.ndarray:
    """Return the index of the maximum probability, or the first among those tied to 1e-12."""
    return probabilities.round(12).argmax(axis=-1)
