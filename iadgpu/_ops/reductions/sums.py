"""Group sums and means in fixed point, so that they do not depend on the order of addition."""

import math
from typing import Any, NamedTuple

import numpy as np

from iadgpu._core.arrays import (
    Array,
    as_float64,
    asarray_like,
    create_empty,
    create_full,
    create_range,
    get_namespace,
    take_rows,
    to_host,
    to_writable_host,
)
from iadgpu._core.memory import get_row_slices
from iadgpu._core.sparse import SparseRows, to_sparse
from iadgpu._kernels import get_kernels, get_processor, get_sparse_kernels
from iadgpu._kernels.arithmetic import add_exactly, divide_exactly
from iadgpu._kernels.structures import FixedPoint, RowList
from iadgpu._ops.validation import ColumnRanges, compute_column_ranges

# A scaled format has at most this many limbs, and no w·x under 2**_MIN_EXPONENT. Then no scaled
# value underflows. Any other input takes the extended format.
_MAX_SCALED_LIMBS = 16
_MIN_EXPONENT = -900
_POWERS_OF_TWO = np.ldexp(1.0, np.arange(-1074, 1024))

_MIN_ACCUMULATORS = 2048  # `sum_by_group` replicates fewer groups than this.


class FixedPointRows(NamedTuple):
    """Rows and their weights, with a fixed-point format in which any subset can be summed."""

    rows: Array  # (n, d)
    weights: Array | None  # (n,) float64
    fixed: FixedPoint

    def take_subset(self, row_indices: Array) -> "FixedPointRows":
        """Return the rows at `row_indices`, in the same format."""
        weights = None if self.weights is None else take_rows(self.weights, row_indices)
        return FixedPointRows(take_rows(self.rows, row_indices), weights, self.fixed)

    def create_zero_sums(self, n_groups: int) -> Array:
        """Return zeroed fixed-point sums (n_groups, limbs, d + 1)."""
        shape = (n_groups, self.fixed.limbs, self.rows.shape[1] + 1)
        return create_full(self.rows, shape, 0, get_namespace(self.rows).int64)


def make_fixed_point_rows(
    X: Array, weights: Array | None = None, ranges: ColumnRanges | None = None
) -> FixedPointRows:
    """Return `X` and `weights` with the fixed-point format that `choose_format` selects."""
    fixed_format = choose_format(X, weights, ranges)
    return FixedPointRows(
        X, weights, fixed_format._replace(scales=asarray_like(X, fixed_format.scales))
    )


def choose_format(X: Array, weights: Array | None, ranges: ColumnRanges | None) -> FixedPoint:
    """Return a format, on the host, with enough limbs to hold every bit of every w·x."""
    weight_ranges = None if weights is None else compute_column_ranges(weights[:, None])
    eps = get_namespace(X).finfo(X.dtype).eps
    return choose_fixed_point(X.shape[0], ranges or compute_column_ranges(X), eps, weight_ranges)


def choose_fixed_point(
    n: int, ranges: ColumnRanges, eps: float, weight_ranges: ColumnRanges | None
) -> FixedPoint:
    """Return `choose_format`'s result from summaries: `n` rows, their `ranges` and dtype `eps`."""
    max_magnitude = np.append(np.maximum(ranges.high, -ranges.low), 1.0)
    min_magnitude = np.append(np.minimum(ranges.min_magnitude, max_magnitude[:-1]), 1.0)
    digits = np.append(np.full(len(ranges.high), 1 - math.log2(eps)), 1)
    bits = min(62 - n.bit_length(), 51)
    max_weight, min_weight = (
        (1.0, 1.0)
        if weight_ranges is None
        else (weight_ranges.high[0], weight_ranges.min_magnitude[0])
    )
    min_exponent = int(np.frexp(min_magnitude)[1].min()) + math.frexp(min_weight)[1]
    if min_exponent > _MIN_EXPONENT:
        max_exponents = np.frexp(max_magnitude * max_weight)[1]
        spans = (
            max_exponents
            - np.frexp(min_magnitude * min_weight)[1]
            + (digits if weight_ranges is None else 53)
        )
        if (limbs := math.ceil(spans.max() / bits)) <= _MAX_SCALED_LIMBS:
            return FixedPoint(np.ldexp(1.0, bits - max_exponents), bits, max(limbs, 1))
    max_exponent = int(np.frexp(max_magnitude)[1].max()) + math.frexp(max_weight)[1]
    limbs = math.ceil((max_exponent - min_exponent + 54) / bits)  # A mantissa product is ≥ 1/4.
    return FixedPoint(np.ones(len(max_magnitude)), bits, limbs, True, max_exponent)


def _get_kernels(like: Array, fixed_format: FixedPoint) -> Any:
    """Return the kernels that add rows in `fixed_format`, or None for the portable version."""
    is_supported = not fixed_format.is_extended or get_processor(like) == "cpu"
    return get_kernels(like, "sums") if is_supported else None


def sum_groups_fixed_point(
    fixed_rows: FixedPointRows, groups: Array, n_groups: int, row_indices: Array | None = None
) -> Array:
    """Return fixed-point sums in which row `row_indices[i]` (or i) is added to `groups[i]`."""
    xp = get_namespace(groups)
    sums = fixed_rows.create_zero_sums(n_groups)
    if isinstance(fixed_rows.rows, SparseRows):
        row_indices = create_range(groups, groups.shape[0]) if row_indices is None else row_indices
        _add_sparse_rows(fixed_rows, row_indices, groups, sums)
        return sums
    if kernels := _get_kernels(fixed_rows.rows, fixed_rows.fixed):
        kernels.add_rows(*fixed_rows, row_indices, None, groups, None, sums)
        return sums
    order = xp.argsort(groups, stable=False)
    groups = xp.astype(take_rows(groups, order), xp.int64)
    row_indices = order if row_indices is None else take_rows(row_indices, order)
    for block in get_row_slices(groups, groups.shape[0], 32 * sums.shape[1] * sums.shape[2]):
        prefix_sums = xp.cumulative_sum(
            _compute_limbs(fixed_rows.take_subset(row_indices[block])), axis=0, include_initial=True
        )
        group_prefixes = take_rows(
            prefix_sums, xp.searchsorted(groups[block], create_range(groups, n_groups + 1))
        )
        sums = sums + (group_prefixes[1:, ...] - group_prefixes[:-1, ...])
    return sums


def _add_sparse_rows(
    fixed_rows: FixedPointRows, row_indices: Array, groups: Array, sums: Array, sign: int = 1
) -> None:
    """Add the sparse rows `row_indices`, times `sign`, to the `sums` of their `groups`."""
    assert isinstance(fixed_rows.rows, SparseRows)
    if not fixed_rows.fixed.is_extended and (kernels := get_sparse_kernels(fixed_rows.rows)):
        weights = (
            np.ones(len(row_indices))
            if fixed_rows.weights is None
            else fixed_rows.weights[row_indices]
        )
        kernels.add_rows(
            fixed_rows.rows, row_indices, sign * weights, fixed_rows.fixed, groups, sums
        )
        return
    rows, weights, fixed_format = fixed_rows.take_subset(row_indices)
    for block, dense in to_sparse(rows).iter_dense_blocks():
        part = FixedPointRows(dense, None if weights is None else weights[block], fixed_format)
        sums += sign * sum_groups_fixed_point(part, groups[block], sums.shape[0])


def _compute_limbs(fixed_rows: FixedPointRows) -> Array:
    xp = get_namespace(fixed_rows.rows)
    remainder = as_float64(fixed_rows.rows)
    remainder = xp.concat([remainder, xp.ones_like(remainder[:, :1])], axis=1)
    if fixed_rows.fixed.is_extended:
        return _compute_extended_limbs(remainder, fixed_rows.weights, fixed_rows.fixed)
    if fixed_rows.weights is not None:
        remainder = remainder * fixed_rows.weights[:, None]
    remainder = remainder * fixed_rows.fixed.scales
    limbs = []
    for _ in range(fixed_rows.fixed.limbs):
        limbs.append(xp.trunc(remainder))
        remainder = (remainder - limbs[-1]) * 2.0**fixed_rows.fixed.bits
    return xp.astype(xp.stack(limbs, axis=1), xp.int64)


def _compute_extended_limbs(
    values: Array, weights: Array | None, fixed_format: FixedPoint
) -> Array:
    """Return the limbs (n, limbs, d + 1) of `values` (n, d + 1) times `weights`."""
    xp, powers = get_namespace(values), asarray_like(values, _POWERS_OF_TWO)

    def get_power(exponents: Array) -> Array:
        return xp.reshape(take_rows(powers, xp.reshape(exponents + 1074, (-1,))), exponents.shape)

    def split_exponent(x: Array) -> tuple[Array, Array]:
        """`frexp`, which the Array API lacks."""
        indices = xp.searchsorted(powers[:-1], xp.reshape(xp.abs(x), (-1,)), side="right")
        exponents = xp.reshape(indices, x.shape) - 1074
        return x / get_power(exponents), exponents

    mantissas, exponents = split_exponent(values)
    weight_mantissas, weight_exponents = split_exponent(
        values[:, -1:] if weights is None else weights[:, None]
    )
    shifts = fixed_format.max_exponent - exponents - weight_exponents
    remainder = (
        mantissas * weight_mantissas * get_power(fixed_format.bits - shifts % fixed_format.bits)
    )
    first_limbs, limbs = shifts // fixed_format.bits, []
    for limb in range(fixed_format.limbs):
        has_started = first_limbs <= limb
        limbs.append(xp.where(has_started, xp.trunc(remainder), 0.0))
        remainder = xp.where(
            has_started, (remainder - limbs[-1]) * 2.0**fixed_format.bits, remainder
        )
    return xp.astype(xp.stack(limbs, axis=1), xp.int64)


def compute_means(sums: Array, fixed_format: FixedPoint, fallback: Array) -> tuple[Array, Array]:
    """Return float64 means (k, d) and weights (k,). A group of weight 0 keeps its `fallback`."""
    xp = get_namespace(sums)
    if fixed_format.is_extended and not isinstance(sums, np.ndarray):  # The Array API has no ldexp.
        host_format = fixed_format._replace(scales=np.ones(sums.shape[2]))
        out, weights = compute_means(to_writable_host(sums), host_format, to_host(fallback))
        return asarray_like(sums, out), asarray_like(sums, weights)
    if kernels := get_kernels(sums, "sums"):
        out, weights = xp.empty_like(fallback), create_empty(sums, sums.shape[0], xp.float64)
        kernels.compute_means(sums, fixed_format, fallback, out, weights)
        return out, weights
    high = low = 0.0
    for limb in range(fixed_format.limbs):
        head = (sums[:, limb, :] >> 26) << 26  # Either part fits in a float64.
        for part in (head, sums[:, limb, :] - head):
            high, low = add_exactly(
                high, low, as_float64(part) * 2.0 ** (-fixed_format.bits * limb)
            )
    high, low = add_exactly(high, 0.0, low)
    weight, weight_low = high[:, -1:], low[:, -1:]
    ratio = divide_exactly(
        high[:, :-1], low[:, :-1], xp.where(weight == 0, 1.0, weight), weight_low
    )
    out = xp.where(
        weight == 0, fallback, ratio * (fixed_format.scales[-1] / fixed_format.scales[:-1])
    )
    return out, weight[:, 0] / fixed_format.scales[-1]


def compute_group_means(
    fixed_rows: FixedPointRows, labels: Array, fallback: Array
) -> tuple[Array, Array]:
    """Return the means and weights of the groups in `labels`; see `compute_means`."""
    return compute_means(
        sum_groups_fixed_point(fixed_rows, labels, fallback.shape[0]), fixed_rows.fixed, fallback
    )


def count_by_group(groups: Array, n_groups: int) -> np.ndarray:
    """Return the int64 size of each of `n_groups` groups, on the host."""
    if isinstance(groups, np.ndarray):
        return np.bincount(groups, minlength=n_groups)
    ones = create_full(groups, groups.shape[0], 1, get_namespace(groups).float64)
    return sum_by_group(ones, groups, n_groups, ColumnRanges(*np.ones((3, 1)))).astype(np.int64)


def sum_by_group(
    values: Array, groups: Array, n_groups: int, ranges: ColumnRanges | None = None
) -> np.ndarray:
    """Return the sum of the float64 `values` in each of `n_groups` groups, on the host.

    Known `ranges` of `values` save a pass and a synchronisation.
    """
    if isinstance(values, np.ndarray):
        return np.bincount(groups, values, n_groups)
    xp = get_namespace(values)
    fallback = create_full(values, (n_groups, 1), 0, xp.float64)
    if not values.shape[0]:
        return np.zeros(n_groups)
    # Float atomics would add in any order, so these sums are in fixed point.
    fixed_rows = make_fixed_point_rows(values[:, None], None, ranges)
    groups = xp.astype(groups, xp.int32, copy=False)
    # Atomics on one address serialise, so consecutive values go to different replicas of a group.
    replica_count = min(_MIN_ACCUMULATORS // n_groups, values.shape[0] // _MIN_ACCUMULATORS)
    if replica_count > 1:
        replicas = xp.arange(values.shape[0], dtype=xp.int32, device=values.device) % replica_count
        sums = sum_groups_fixed_point(
            fixed_rows, replicas * n_groups + groups, replica_count * n_groups
        )
        sums = xp.sum(xp.reshape(sums, (replica_count, n_groups, *sums.shape[1:])), axis=0)
    else:
        sums = sum_groups_fixed_point(fixed_rows, groups, n_groups)
    group_mean, sizes = compute_means(sums, fixed_rows.fixed, fallback)
    # Integer sums, such as counts, must not keep the rounding error of their means.
    group_sums = to_host(group_mean[:, 0] * sizes)
    return np.where(
        np.abs(group_sums - group_sums.round()) <= 4e-16 * np.abs(group_sums),
        group_sums.round(),
        group_sums,
    )


class RunningSums:
    """Fixed-point group sums whose update costs time only for the rows that change label."""

    def __init__(self, fixed_rows: FixedPointRows, n_groups: int) -> None:
        self.fixed_rows = fixed_rows
        self.sums = fixed_rows.create_zero_sums(n_groups)
        self._previous_labels = create_full(
            self.sums, fixed_rows.rows.shape[0], -1, get_namespace(self.sums).int32
        )

    def update_labels(self, labels: Array, order: Array | None = None) -> None:
        """Update `sums` so that row `order[i]` (or i) is in the group `labels[i]` (int32)."""
        if isinstance(self.fixed_rows.rows, SparseRows):
            row_indices = get_namespace(labels).nonzero(labels != self._previous_labels)[0]
            _add_sparse_rows(self.fixed_rows, row_indices, labels[row_indices], self.sums)
            row_indices = row_indices[self._previous_labels[row_indices] >= 0]
            _add_sparse_rows(
                self.fixed_rows, row_indices, self._previous_labels[row_indices], self.sums, -1
            )
            self._previous_labels[...] = labels
        elif get_processor(labels) == "cpu":
            update_sums = get_kernels(labels, "sums").update_sums
            update_sums(*self.fixed_rows, order, labels, self._previous_labels, self.sums)
        elif kernels := _get_kernels(labels, self.fixed_rows.fixed):
            changed: RowList = kernels.find_changed_rows(labels, self._previous_labels)
            kernels.add_rows(
                *self.fixed_rows, order, changed, labels, self._previous_labels, self.sums
            )
            self._previous_labels[...] = labels
        else:
            self.sums = sum_groups_fixed_point(self.fixed_rows, labels, self.sums.shape[0], order)


def quantize_weights(weights: Array, unit: float | None = None) -> tuple[Array, float]:
    """Return `weights` rounded up to int64 multiples of a unit, and the unit.

    Their sum fits in 62 bits.
    """
    xp = get_namespace(weights)
    unit = unit or get_weight_unit(float(to_host(xp.max(weights))), weights.shape[0])
    return xp.astype(xp.ceil(weights / unit), xp.int64), unit


def get_weight_unit(max_weight: float, n_rows: int) -> float:
    """Return the power of two in units of which `n_rows` weights sum to at most 2**62.

    It depends on `max_weight`, which unlike a float sum is the same on every back end.
    """
    return math.ldexp(1.0, max(math.frexp(max_weight)[1] + n_rows.bit_length() - 62, -1022))
