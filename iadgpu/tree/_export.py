"""Export of a fitted tree as text, rules or a Graphviz graph, without recursion."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from iadgpu._core.validation import check_integer
from iadgpu.tree._base import argmax_class
from iadgpu.tree._structure import CODE_BITS

_MAX_INDENT = 32  # Deeper lines print their depth, to keep the output linear in size.


class Rule(NamedTuple):
    """The path to one leaf, with the conditions on each column merged.

    Attributes
    ----------
    conditions : str
    prediction : class label or float
    weight : float
        Weight of the training rows that reach the leaf.
    coverage : float
        `weight` as a fraction of the total training weight.
    accuracy : float
        Fraction of `weight` classified correctly; for regression, the root mean square error.
    node : int
        Index of the leaf.

    Examples
    --------
    >>> from iadgpu.tree import CARTClassifier, tree_rules
    >>> rule = tree_rules(CARTClassifier().fit([[1.0], [2.0], [8.0]], ["a", "a", "b"]))[0]
    >>> rule.prediction, rule.weight, rule.accuracy
    ('a', 2.0, 1.0)
    """

    conditions: str
    prediction: Any
    weight: float
    coverage: float
    accuracy: float
    node: int


class _Condition(NamedTuple):
    """A set of category codes or, if `codes` is None, the interval (low, high]."""

    codes: frozenset[int] | None = None
    low: float = -math.inf
    high: float = math.inf
    is_missing: bool | None = None  # Set by a split on missingness alone.

    def __and__(self, other: "_Condition") -> "_Condition":
        if self.is_missing or other.is_missing:
            return _Condition(is_missing=True)
        if other.is_missing is not None:
            return other if self == _Condition() else self
        if self.codes is None or other.codes is None:
            return _Condition(other.codes, max(self.low, other.low), min(self.high, other.high))
        return _Condition(self.codes & other.codes)


class TreeFormatter:
    """Formats the splits and leaves of a fitted tree as text."""

    def __init__(self, model: Any, feature_names: Sequence[str] | None) -> None:
        check_is_fitted(model)
        self.tree, self._categories = model.tree_, model.categories_
        self._is_float32_input = model._is_float32_input
        self.classes = getattr(model, "classes_", None)
        self._names = model._schema.names if feature_names is None else list(feature_names)
        if len(self._names) != len(self._categories):
            raise ValueError(f"feature_names must have {len(self._categories)} entries.")

    def iter_branches(self, node: int) -> Iterator[tuple[int, int, _Condition]]:
        """Yield `(child, feature, condition)` for each branch of `node`."""
        tests, first = self.tree.tests, int(self.tree.first_child[node])
        threshold, key = float(tests.threshold[node, 0]), node * tests.feature.shape[1] << CODE_BITS
        key_range = slice(*np.searchsorted(tests.keys, [key, key + (1 << CODE_BITS)]))
        for branch_index in range(self.tree.n_children[node]):
            if math.isinf(threshold):
                condition = _Condition(is_missing=bool(branch_index))
            elif math.isnan(threshold):
                codes = (tests.keys[key_range] - key)[
                    tests.sides[key_range] == branch_index
                ].tolist()
                condition = _Condition(frozenset(codes or [branch_index]))
            else:
                condition = (
                    _Condition(low=threshold) if branch_index else _Condition(high=threshold)
                )
            yield first + branch_index, int(tests.feature[node, 0]), condition

    def format_feature(self, feature: int) -> str:
        return _make_printable(self._names[feature])

    def _format_threshold(self, threshold: float) -> str:
        """Format `threshold` with few digits, within the rounding error of the input's dtype."""
        error = (1.2e-7 if self._is_float32_input else 4e-16) * abs(threshold)
        candidates = f"{float(f'{threshold:.6g}'):.15g}", f"{threshold:.15g}", repr(threshold)
        return next(
            candidate for candidate in candidates if abs(float(candidate) - threshold) <= error
        )

    def format_predicate(self, feature: int, condition: _Condition) -> str:
        """Format a set or one-sided `condition` without the feature name, such as "<= 5"."""
        if condition.is_missing is not None:
            return "is missing" if condition.is_missing else "is not missing"
        if condition.codes is None:
            is_low = condition.high == math.inf
            return (
                f"> {self._format_threshold(condition.low)}"
                if is_low
                else f"<= {self._format_threshold(condition.high)}"
            )
        names = [
            _make_printable(self._categories[feature][code]) for code in sorted(condition.codes)
        ]
        return f"= {names[0]}" if len(names) == 1 else f"in {{{', '.join(names)}}}"

    def format_condition(self, feature: int, condition: _Condition) -> str:
        if condition.low > -math.inf and condition.high < math.inf:
            low, high = (
                self._format_threshold(condition.low),
                self._format_threshold(condition.high),
            )
            return f"{low} < {self.format_feature(feature)} <= {high}"
        return f"{self.format_feature(feature)} {self.format_predicate(feature, condition)}"

    def get_prediction(self, node: int) -> tuple[Any, float]:
        """Return the prediction of `node`, and its accuracy or root mean square error."""
        value = self.tree.value[node]
        if self.classes is None:
            return float(value[0]), math.sqrt(self.tree.impurity[node])
        best = int(argmax_class(value))
        return self.classes[best : best + 1].tolist()[0], float(value[best])

    def format_leaf(self, node: int) -> str:
        """Format `node` as "prediction (weight/misclassified weight)"."""
        (prediction, accuracy), weight = self.get_prediction(node), self.tree.weight[node]
        if self.classes is None:
            return f"{prediction:.6g} ({round(weight, 2):.10g})"
        error_weight = round(weight * (1 - accuracy), 2)
        error_suffix = f"/{error_weight:.10g}" if error_weight else ""
        return f"{_make_printable(prediction)} ({round(weight, 2):.10g}{error_suffix})"


def _make_printable(value: Any) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def export_text(
    model: Any, *, feature_names: Sequence[str] | None = None, max_depth: int | None = None
) -> str:
    """Format a fitted tree as indented text, with one line per branch.

    Parameters
    ----------
    model : fitted tree estimator
    feature_names : sequence of str, optional
        The default is the column names seen in `fit`.
    max_depth : int, optional
        A deeper subtree is shown as a leaf followed by "...".

    Returns
    -------
    str
        A leaf shows its prediction and (weight/misclassified weight).

    Examples
    --------
    >>> from iadgpu.tree import CARTClassifier, export_text
    >>> model = CARTClassifier().fit([[1.0], [2.0], [8.0]], ["a", "a", "b"])
    >>> print(export_text(model, feature_names=["size"]), end="")
    size <= 5: a (2)
    size > 5: b (1)
    """
    formatter, lines = TreeFormatter(model, feature_names), []
    limit = math.inf if max_depth is None else check_integer(max_depth, "max_depth")
    stack = [(0, branch) for branch in formatter.iter_branches(0)][::-1]
    while stack:
        depth, (node, feature, condition) = stack.pop()
        indent = "|   " * depth if depth <= _MAX_INDENT else f"{'|   ' * _MAX_INDENT}[{depth}] "
        line = indent + formatter.format_condition(feature, condition)
        is_split = formatter.tree.n_children[node] > 0
        if is_split and depth + 1 < limit:
            stack += [(depth + 1, branch) for branch in formatter.iter_branches(node)][::-1]
        else:
            line += f": {formatter.format_leaf(node)}{' ...' if is_split else ''}"
        lines.append(line)
    return "\n".join(lines or [formatter.format_leaf(0)]) + "\n"


def tree_rules(model: Any, *, feature_names: Sequence[str] | None = None) -> list[Rule]:
    """Convert a fitted tree to one rule per non-empty leaf.

    Parameters
    ----------
    model : fitted tree estimator
    feature_names : sequence of str, optional
        The default is the column names seen in `fit`.

    Returns
    -------
    list of Rule
        By decreasing coverage.

    Examples
    --------
    >>> from iadgpu.tree import CARTClassifier, tree_rules
    >>> model = CARTClassifier().fit([[1.0], [2.0], [8.0]], ["a", "a", "b"])
    >>> [rule.conditions for rule in tree_rules(model, feature_names=["size"])]
    ['size <= 5', 'size > 5']
    """
    formatter, rules = TreeFormatter(model, feature_names), []
    stack: list[tuple[int, dict[int, _Condition]]] = [(0, {})]
    while stack:
        node, path = stack.pop()
        for child, feature, condition in formatter.iter_branches(node):
            stack.append((child, path | {feature: path.get(feature, _Condition()) & condition}))
        if not formatter.tree.n_children[node] and (weight := float(formatter.tree.weight[node])):
            text = (
                " AND ".join(formatter.format_condition(*part) for part in path.items()) or "always"
            )
            prediction, accuracy = formatter.get_prediction(node)
            coverage = weight / float(formatter.tree.weight[0])
            rules.append(Rule(text, prediction, weight, coverage, accuracy, node))
    return sorted(rules, key=lambda rule: (-rule.weight, rule.node))


def export_rules(model: Any, *, feature_names: Sequence[str] | None = None) -> str:
    """Format the `tree_rules` of a fitted tree as IF ... THEN ... lines.

    Parameters
    ----------
    model : fitted tree estimator
    feature_names : sequence of str, optional
        The default is the column names seen in `fit`.

    Returns
    -------
    str

    Examples
    --------
    >>> from iadgpu.tree import CARTClassifier, export_rules
    >>> model = CARTClassifier().fit([[1.0], [2.0], [8.0]], ["a", "a", "b"])
    >>> print(export_rules(model, feature_names=["size"]), end="")
    IF size <= 5 THEN a (coverage 66.7%, accuracy 100.0%)
    IF size > 5 THEN b (coverage 33.3%, accuracy 100.0%)
    """
    lines = []
    for rule in tree_rules(model, feature_names=feature_names):
        if hasattr(model, "classes_"):
            result, quality = _make_printable(rule.prediction), f"accuracy {rule.accuracy:.1%}"
        else:
            result, quality = f"{rule.prediction:.6g}", f"RMSE {rule.accuracy:.4g}"
        lines.append(
            f"IF {rule.conditions} THEN {result} (coverage {rule.coverage:.1%}, {quality})\n"
        )
    return "".join(lines)


def export_graphviz(model: Any, *, feature_names: Sequence[str] | None = None) -> str:
    """Format a fitted tree in Graphviz's DOT language.

    Parameters
    ----------
    model : fitted tree estimator
    feature_names : sequence of str, optional
        The default is the column names seen in `fit`.

    Returns
    -------
    str
        Names and categories are escaped, so they are shown as plain text.

    Examples
    --------
    >>> from iadgpu.tree import CARTClassifier, export_graphviz
    >>> model = CARTClassifier().fit([[1.0], [2.0], [8.0]], ["a", "a", "b"])
    >>> export_graphviz(model).splitlines()[3]
    '  0 -> 1 [label="<= 5"];'
    """
    formatter, lines = (
        TreeFormatter(model, feature_names),
        ["digraph tree {", "  node [shape=box];"],
    )

    def format_label(text: str) -> str:
        escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
        return f'label="{escaped}"'

    for node, feature in enumerate(formatter.tree.tests.feature[:, 0].tolist()):
        if feature < 0:
            lines.append(f"  {node} [{format_label(formatter.format_leaf(node))}];")
        else:
            lines.append(
                f"  {node} [{format_label(formatter.format_feature(feature))}, shape=ellipse];"
            )
        for child, _, condition in formatter.iter_branches(node):
            label = format_label(formatter.format_predicate(feature, condition))
            lines.append(f"  {node} -> {child} [{label}];")
    return "\n".join([*lines, "}\n"])
