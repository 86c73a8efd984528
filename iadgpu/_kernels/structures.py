"""The flat data structures and compile-time codes that kernels share with `_ops`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from iadgpu._core.arrays import asarray_like
from iadgpu._kernels.annotations import Array

# Reductions: how the feature differences δ of two rows combine into a reduced distance (rdist).
# A new reduction takes any unused value up to `_REDUCTION_MASK - 1`; saved models do not store it.
SUM = 0  # Σ w·|δ|^p
MAX = 1  # max w·|δ|; with p ≠ 1, the p-norm of w·|δ|, scaled by that maximum so it cannot overflow
UNEQUAL = 2  # Σ w·(δ ≠ 0)
CAPPED = 3  # Σ w·min(|δ|, 1), without the features in which δ is NaN
NON_MISSING = 4  # Σ w·(δ is not NaN)
# These two are SUM over all columns but the last, which `finalize_rdist` then applies.
JACCARD = 5  # The last column is the sum of the row.
ZERO_ROW = 6  # The last column is a unique id for each zero row of a cosine metric, otherwise 0.
RATIO = 7  # CAPPED / NON_MISSING. Kernels have one accumulator, so they compute each part in turn.
FUNCTION = 8  # `MetricSpec.function` computes the matrix of rdists; no kernel does.

# The bit fields of `MetricSpec.code`. The all-ones reduction is reserved for `epilogue.DOT`.
_REDUCTION_MASK = 0xFF
_WEIGHTED_FLAG = 0x100
_POWER_SHIFT = 9


# Numba and Triton both compile these decoders, so they must not call other functions.
def get_reduction(code: int) -> int:
    """Return the `reduction` of the `MetricSpec` with this `code`."""
    return code & _REDUCTION_MASK


def get_power(code: int) -> int:
    """Return the `power` of the `MetricSpec` with this `code`."""
    return code >> _POWER_SHIFT


def is_weighted(code: int) -> bool:
    """Return whether the `MetricSpec` with this `code` has feature weights."""
    return code & _WEIGHTED_FLAG != 0


def has_box_bound(code: int) -> bool:
    """Return whether the rdist reduces every column and is non-decreasing in each |δ|.

    Only then does a bounding box bound it. Otherwise kernels prune no box, and pass the last
    column to `finalize_rdist` instead of `accumulate_rdist`.
    """
    reduction = code & _REDUCTION_MASK
    return (
        reduction != JACCARD
        and reduction != ZERO_ROW
        and reduction != RATIO
        and reduction != FUNCTION
    )


# What a neighbour search reduces its neighbours to.
ADD = 0
MIN_VALUE = 1
NEAREST = 2
NEAREST_OTHER = 3  # The nearest row of another group.
UNION = 4

# The cost of an edge, from its rdist and the values u and v of its two rows.
PLAIN_COST = 0  # rdist
WARD_COST = 1  # rdist / (u + v), where a value is 1 / (2·weight)
REACHABILITY_COST = 2  # max(rdist, u, v), where a value is the row's core rdist

LEAF_SIZE = 32  # Rows in a leaf and children of a node: one warp, or one bit mask.
INVALID_INDEX = 2**31 - 1  # Greater than every row index.
INT64_MAX = 2**63 - 1  # As `max_count`, it disables early termination.
ROUNDING_MARGIN = 2.0**-21  # Widens a bound by more than a few float32 roundings can narrow it.


class MetricSpec(NamedTuple):
    """How the features of two rows reduce to an rdist, which increases with their distance.

    The exact rdist is accumulated in float64, feature by feature in order, without fused
    multiply-adds. Every implementation reproduces those bits wherever a decision depends on them.
    """

    reduction: int
    p: float = 1.0
    w: np.ndarray | None = None
    function: Callable[[Array, Array], Array] | None = None

    def check_featurewise(self) -> None:
        """Raise ValueError unless the rdist is a reduction over feature differences."""
        if self.reduction == FUNCTION:
            raise ValueError(
                "This method does not support the metrics 'canberra', 'braycurtis' and "
                "'nan_euclidean', or a callable metric."
            )

    @property
    def has_kernel(self) -> bool:
        """Whether the search kernels can compute this rdist."""
        return self.reduction not in (RATIO, FUNCTION)

    @property
    def power(self) -> int:
        """`p` if it is an integer up to 8, which is computed by multiplication; otherwise 0."""
        return int(self.p) if self.p <= 8 and self.p % 1 == 0 and not self.is_norm else 0

    @property
    def is_norm(self) -> bool:
        """Whether the rdist is a p-norm itself, and not its p-th power."""
        return self.reduction == MAX and self.p != 1

    @property
    def code(self) -> int:
        """The compile-time constant of kernels: `reduction`, a weighted flag and `power`."""
        self.check_featurewise()
        return self.reduction | _WEIGHTED_FLAG * (self.w is not None) | self.power << _POWER_SHIFT

    @property
    def is_euclidean(self) -> bool:
        """Whether the rdist is a squared Euclidean distance, and so has a dot-product form."""
        return self.reduction == SUM and self.p == 2

    @property
    def has_box_bound(self) -> bool:
        """Whether a bounding box bounds the rdist."""
        return has_box_bound(self.reduction)

    def get_float32_error(self, d: int) -> float:
        """Return a bound on the relative error of a float32 rdist of `d` features, if no term
        overflows or underflows. It is infinite for a metric that kernels compute in float64."""
        if not self.has_box_bound or self.w is not None or self.power == 0:
            return np.inf
        # Each term is rounded 2·power − 1 times, and the sum once a feature; the rest is margin.
        return (d + 2 * self.power + 4) * 2.0**-23

    @property
    def ratio_parts(self) -> "tuple[MetricSpec, MetricSpec]":
        """The numerator and denominator of a `RATIO`."""
        return self._replace(reduction=CAPPED), self._replace(reduction=NON_MISSING)


class EdgeCost(NamedTuple):
    """What the search for the nearest row of another group minimises. It grows with the rdist."""

    kind: int = PLAIN_COST  # Kernels are specialised on it.
    values: Array = None  # (n,) float64, or None for the plain cost


PLAIN_EDGE_COST = EdgeCost()


class CostTree(NamedTuple):
    """An `EdgeCost` in the order of a `BVH`. The arrays are flat, and None for the plain cost."""

    kind: int
    values: Array = None  # by position in the tree
    node_values: Array = None  # by slot: the value under the node that gives the lowest cost
    root_value: Array = None  # (1,): the same for all rows


class BVH(NamedTuple):
    """Rows in spatial order under an implicit 32-ary tree of bounding boxes.

    The children of a node form a group. Group 0 is under the root, and the children of lane j
    of group g are group 32·g + j + 1. A node covers `span` consecutive rows, a power of 32.
    """

    points: Array  # (leaves, d, 32); the last leaf is padded with its last row
    order: Array  # (n,) int64: the original index of each row
    low: Array  # (groups, d, 32)
    high: Array  # (groups, d, 32)
    span: int  # of the nodes in group 0


def get_first_group(top_span: int, span: int) -> int:
    """Return the first group of the nodes with `span` rows, in a BVH whose `span` is `top_span`."""
    return (top_span // span - 1) // (LEAF_SIZE - 1)


class RadiusBounds(NamedTuple):
    """The test rdist ≤ `limit`. The working precision decides it outside (inner, outer]."""

    limit: float
    inner: float
    outer: float
    is_float32: bool  # Whether the working precision is float32.


class Normalization(NamedTuple):
    """Maps a row x to (x − origin)·feature_scales, which is in range for low-precision types."""

    origin: Array  # (d,) float64
    feature_scales: Array  # (d,) float64: `scale` times the root of the feature's weight
    scale: float  # a power of two


class QuantizedRows(NamedTuple):
    """Normalized rows, rounded for a fast matrix product, with bounds on the rounding error.

    For rows a and b, the exact rdist times scale² is at least
    `norm_lower_bounds[a] + norm_lower_bounds[b] − 2·a·b`, and exceeds that by at most
    `error_bounds[a] + error_bounds[b]`.
    """

    rows: Array  # (n, d), the original rows
    normalization: Normalization
    values: Array  # float16 on the GPU; on the CPU, pairs of int16 multiples of `step`
    norm_lower_bounds: Array  # (n,) float32
    error_bounds: Array  # (n,) float32
    step: Array = None  # (n,) float32


class AssignmentBounds(NamedTuple):
    """Each row's nearest centre, with Hamerly's distance bounds in normalized units."""

    labels: Array  # (n,) int32
    upper: Array  # (n,) float32: to that centre
    lower: Array  # (n,) float32: to every other centre


class RowList(NamedTuple):
    """Row indices in any order. The length stays on the device, so appending never synchronises."""

    indices: Array
    length: Array  # (1,) int32: how many of `indices` are in use

    @classmethod
    def from_mask(cls, mask: Array) -> "RowList":
        """Return the rows at which `mask` is true. This synchronises with the device."""
        indices = mask.nonzero()[0]
        return cls(indices, asarray_like(indices, [len(indices)], np.int32))


class FixedPoint(NamedTuple):
    """Splits w·x into `limbs` integers of `bits` bits, whose sums do not depend on their order.

    Sums have shape (groups, limbs, d + 1). The last column is the weight itself.

    An extended format serves products whose range no float64 scale factor can cover. It ignores
    `scales`, and limb l of every column counts units of 2**(max_exponent − bits·(l + 1)). The CUDA
    kernels do not implement it.
    """

    scales: Array  # (d + 1,) float64 powers of two that bring each column under 2**bits
    bits: int
    limbs: int
    is_extended: bool = False
    max_exponent: int = 0
