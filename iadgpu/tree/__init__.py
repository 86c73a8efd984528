"""Decision trees that take tables as they are, and the measures behind them."""

from iadgpu.tree._c45 import C45Classifier
from iadgpu.tree._cart import CARTClassifier, CARTRegressor
from iadgpu.tree._export import Rule, export_graphviz, export_rules, export_text, tree_rules
from iadgpu.tree._id3 import ID3Classifier
from iadgpu.tree._measures import (
    entropy,
    gain_ratio,
    gini_gain,
    gini_impurity,
    gini_index,
    information_gain,
)

__all__ = [
    "C45Classifier",
    "CARTClassifier",
    "CARTRegressor",
    "ID3Classifier",
    "Rule",
    "entropy",
    "export_graphviz",
    "export_rules",
    "export_text",
    "gain_ratio",
    "gini_gain",
    "gini_impurity",
    "gini_index",
    "information_gain",
    "tree_rules",
]
