"""Impurity and gain measures for single columns on any back end. Entropies are in bits."""

from typing import Any

import numpy as np

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import to_host, to_host_if_array
from iadgpu._kernels.splits import ENTROPY, SQUARES, SplitConstraints
from iadgpu._ops.validation import check_rows, check_weights
from iadgpu._table import read_table
from iadgpu.tree._categories import score_branches
from iadgpu.tree._targets import compute_impurity


def entropy(labels: Any, sample_weight: Any = None) -> float:
    """Compute the entropy −Σ p·log₂ p of the distinct `labels`.

    Parameters
    ----------
    labels : array (n,)
        Missing labels are ignored.
    sample_weight : array (n,), optional

    Returns
    -------
    float

    Examples
    --------
    >>> from iadgpu.tree import entropy
    >>> entropy(["a", "a", "b", "c"])
    1.5
    """
    return _compute_impurity(labels, sample_weight, ENTROPY)


def gini_impurity(labels: Any, sample_weight: Any = None) -> float:
    """Compute the Gini impurity 1 − Σ p² of the distinct `labels`.

    Parameters
    ----------
    labels : array (n,)
        Missing labels are ignored.
    sample_weight : array (n,), optional

    Returns
    -------
    float

    Examples
    --------
    >>> from iadgpu.tree import gini_impurity
    >>> gini_impurity(["a", "a", "b", "c"])
    0.625
    """
    return _compute_impurity(labels, sample_weight, SQUARES)


def information_gain(feature: Any, labels: Any, sample_weight: Any = None) -> float:
    """Compute the decrease in the entropy of `labels` from splitting on each value of `feature`.

    Parameters
    ----------
    feature, labels : array (n,)
    sample_weight : array (n,), optional

    Returns
    -------
    float
        As in C4.5, the gain over the rows with a non-missing `feature`, times their fraction.

    Examples
    --------
    >>> from iadgpu.tree import information_gain
    >>> information_gain(["sun", "sun", "rain", "fog"], [1, 1, 0, 0])
    1.0
    """
    return _compute_gain(feature, labels, sample_weight, ENTROPY)[0]


def gini_gain(feature: Any, labels: Any, sample_weight: Any = None) -> float:
    """Compute the decrease in Gini impurity from splitting on each value of `feature`.

    Parameters
    ----------
    feature, labels : array (n,)
    sample_weight : array (n,), optional

    Returns
    -------
    float
        The gain over the rows with a non-missing `feature`, times their fraction.

    Examples
    --------
    >>> from iadgpu.tree import gini_gain
    >>> gini_gain(["sun", "sun", "rain", "fog"], [1, 1, 0, 0])
    0.5
    """
    return _compute_gain(feature, labels, sample_weight, SQUARES)[0]


def gain_ratio(feature: Any, labels: Any, sample_weight: Any = None) -> float:
    """Compute `information_gain` divided by the entropy of `feature`.

    Parameters
    ----------
    feature, labels : array (n,)
        In the entropy of `feature`, missing counts as one more value.
    sample_weight : array (n,), optional

    Returns
    -------
    float
        0 if `feature` is constant.

    Examples
    --------
    >>> from iadgpu.tree import gain_ratio
    >>> round(gain_ratio(["sun", "sun", "rain", "fog"], [1, 1, 0, 0]), 3)
    0.667
    """
    gain, split_entropy = _compute_gain(feature, labels, sample_weight, ENTROPY)
    return gain / split_entropy if split_entropy else 0.0


def gini_index(values: Any, sample_weight: Any = None) -> float:
    """Compute the Gini coefficient of inequality.

    Parameters
    ----------
    values : array (n,)
        Non-negative amounts.
    sample_weight : array (n,), optional

    Returns
    -------
    float
        Twice the area between the Lorenz curve and the diagonal; 0 if all values are equal.

    Examples
    --------
    >>> from iadgpu.tree import gini_index
    >>> gini_index([0, 0, 0, 8])
    0.75
    """
    amounts = check_rows(
        _create_host_context(), _check_column(values, "values").astype(np.float64), "values"
    )[:, 0]
    if amounts.min() < 0:
        raise ValueError("values must not be negative.")
    order = np.argsort(amounts)
    weights = _check_weights(sample_weight, len(amounts))[order]
    cumulative_amounts = np.cumsum(weights * amounts[order])
    if not cumulative_amounts[-1]:
        return 0.0
    return max(
        0.0,
        float(
            1
            - np.sum(weights * (cumulative_amounts + np.r_[0, cumulative_amounts[:-1]]))
            / cumulative_amounts[-1]
            / weights.sum()
        ),
    )


def _create_host_context() -> ArrayContext:
    return ArrayContext(None, on_host=True)


def _check_column(values: Any, name: str) -> np.ndarray:
    column = np.asarray(
        to_host_if_array(values), dtype=object if isinstance(values, list) else None
    )
    if column.ndim != 1 or not len(column):
        raise ValueError(
            f"{name} must be one column with at least one row; its shape is {column.shape}."
        )
    return column[:, None]


def _encode_values(values: Any, name: str) -> np.ndarray:
    """Return int64 category codes of `values`, from 0, with -1 for a missing value."""
    codes = read_table(_create_host_context(), _check_column(values, name), [0])[0][:, 0]
    return np.nan_to_num(codes, nan=-1).astype(np.int64)


def _check_weights(sample_weight: Any, row_count: int) -> np.ndarray:
    weights = check_weights(_create_host_context(), sample_weight, row_count)
    return np.ones(row_count) if weights is None else to_host(weights)


def _compute_impurity(labels: Any, sample_weight: Any, criterion: int) -> float:
    codes = _encode_values(labels, "labels")
    counts = np.bincount(codes + 1, _check_weights(sample_weight, len(codes)))[1:]
    return float(compute_impurity(counts / (counts.sum() or 1), criterion))


def _compute_gain(
    feature: Any, labels: Any, sample_weight: Any, criterion: int
) -> tuple[float, float]:
    """Return the gain of splitting `labels` on `feature`, and the entropy of the branches."""
    x, y = _encode_values(feature, "feature"), _encode_values(labels, "labels")
    if len(x) != len(y):
        raise ValueError(f"feature has {len(x)} rows, but labels has {len(y)}.")
    table = np.zeros((x.max() + 2, y.max() + 2))
    np.add.at(table, (x + 1, y + 1), _check_weights(sample_weight, len(x)))
    table = table[:, 1:] / (table[:, 1:].sum() or 1)
    sizes = table.sum(axis=1)
    sums = np.c_[table, sizes, np.ones(len(sizes))][1:][sizes[1:] > 0]
    gain = score_branches(np.zeros(len(sums), int), sums, 1, criterion, SplitConstraints())[0][0]
    return max(0.0, float(gain)), float(compute_impurity(sizes, ENTROPY))
