"""Split criteria for decision trees, and the data structures of their kernels.

A gain is the decrease in impurity times the weight of the samples whose value is not missing.
"""

from typing import Any, NamedTuple

from iadgpu._kernels.annotations import Array

SQUARES = 0  # Gini impurity for classes, and squared error for numbers.
ENTROPY = 1
TWOING = 2
AGREEMENT = 3  # The weight on which a split agrees with the amounts' signs, or with their negation.

TIE_TOLERANCE = 1e-12  # Gains within this relative difference tie.


class SortedLists(NamedTuple):
    """For each feature, the sample indices sorted by node and then by value.

    Missing values have rank `INVALID_INDEX`. A list may be longer than the number of samples, since
    each level reuses the memory of the previous one.
    """

    sample_indices: Array  # (features, m) int32
    ranks: Array  # (features, m) int32: equal for equal values


class SplitSamples(NamedTuple):
    """The statistics that are summed on each side of a split. Regression has one class."""

    sample_stats: Array  # (m, 3) float64: class, the amount that it adds to that class, and weight
    starts: Array  # (nodes + 1,) int64: where each node's samples start in a list
    node_sums: Array  # (nodes, classes + 1): the amounts by class, and then the weight
    bounds: Array  # (nodes,): at least the sum of the amounts' magnitudes


class SplitConstraints(NamedTuple):
    """What each side of a split needs: `min_samples` samples, and a minimum weight.

    That weight is `min_weight_fraction` of the non-missing weight, clipped to the range from
    `min_weight` to `max_required_weight`.
    """

    min_samples: int = 1
    min_weight_fraction: float = 0.0
    min_weight: float = 0.0
    max_required_weight: float = 0.0


class BestSplits(NamedTuple):
    """The best split for each (feature, node), on the host. Ties take the first."""

    gain: Array  # -inf if there is none
    position: Array  # of the last sample on the left, in the list
    left: Array  # the weight on the left
    valid_weight: Array  # the weight on both sides
    count: Array  # how many splits satisfy the constraints
    signed_weight: Array  # the first class's amount on the left less that on the right


def compute_class_term(log2: Any, criterion: int, a: Any, b: Any, left: Any, right: Any) -> Any:
    """Return one class's term of the gain, for amounts `a`, `b` and weights `left`, `right`."""
    if criterion == AGREEMENT:
        return abs(a - b)
    if criterion == ENTROPY:
        a, b = abs(a) + 1e-200, abs(b) + 1e-200
        scale = (left + right) / (a + b)
        return a * log2(a / left * scale) + b * log2(b / right * scale)
    difference = a * right - b * left
    return abs(difference) if criterion == TWOING else difference * difference


def compute_split_gain(criterion: int, terms: Any, left: Any, right: Any) -> Any:
    """Return the gain, from the sum of the classes' terms."""
    if criterion == AGREEMENT:
        return (left + right + terms) / 2
    if criterion == ENTROPY:
        return terms
    return (terms * terms / 4 if criterion == TWOING else terms) / (left * right * (left + right))


def compute_tie_margin(criterion: int, gain: Any, weight: Any) -> Any:
    """Return the margin by which a gain must exceed `gain` to be better.

    Entropy's terms cancel, so its margin has an absolute part.
    """
    return abs(gain) * TIE_TOLERANCE + weight * (1e-15 * (criterion == ENTROPY))


def compute_threshold(low: Any, high: Any) -> Any:
    """Return the midpoint of two values, or `low` if that is not below `high`."""
    middle = low / 2 + high / 2
    is_inside = (low < middle) & (middle < high)
    return middle * is_inside + low * (1 - is_inside)
