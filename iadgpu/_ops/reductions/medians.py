"""Coordinate-wise weighted medians of groups of rows. Only the CPU has a kernel."""

import numpy as np

from iadgpu._core.arrays import (
    Array,
    as_float64,
    create_empty,
    create_full,
    create_range,
    get_namespace,
    take_rows,
)
from iadgpu._core.threads import run_parallel
from iadgpu._kernels import get_kernels, get_processor
from iadgpu._ops.reductions.groups import compute_group_min
from iadgpu._ops.reductions.sums import get_weight_unit, quantize_weights
from iadgpu._ops.validation import compute_column_ranges

_TIE_BITS = 40  # Sums within 2**-40 of the group's weight tie, whatever the weights' scale.
_MAX_WEIGHT_RATIO = 2.0**12  # Above this, weights are quantized per group.


class GroupMedians:
    """Computes group medians of `X` (n, d) from presorted columns, which take 4·n·d bytes."""

    def __init__(self, X: Array, weights: Array | None) -> None:
        xp, (n, d) = get_namespace(X), X.shape
        self._X, self._order = X, create_empty(X, (d, n), xp.int32)
        self._weights = self._integer_weights = None
        if weights is not None:
            ranges = compute_column_ranges(weights[:, None])
            if ranges.high[0] > _MAX_WEIGHT_RATIO * ranges.min_magnitude[0]:
                self._weights = weights
            else:
                self._integer_weights = _quantize_fractions(weights / float(ranges.high[0]))

        def sort_columns(first: int, last: int) -> None:
            for f in range(first, last):
                self._order[f, :] = xp.astype(xp.argsort(X[:, f], stable=False), xp.int32)

        run_parallel(sort_columns, d, 2**16 // n if isinstance(X, np.ndarray) else d)

    def __call__(self, labels: Array, fallback: Array) -> tuple[Array, Array]:
        """Return float64 medians (k, d) and a mask of non-empty groups; others keep `fallback`.

        If exactly half of the weight lies on each side of an interval, the median is its midpoint.
        """
        xp, k = get_namespace(labels), fallback.shape[0]
        if self._weights is not None:
            maxima = -compute_group_min(-self._weights, labels, k, 0.0)
            divisors = take_rows(xp.where(maxima > 0, maxima, 1.0), labels)
            self._integer_weights = _quantize_fractions(self._weights / divisors)
        group_weights: Array
        if get_processor(labels) == "cpu":
            group_weights = np.zeros(k, np.int64)
            np.add.at(
                group_weights, labels, 1 if self._integer_weights is None else self._integer_weights
            )
            rows = get_kernels(labels, "medians").find_middle_rows(
                self._order,
                labels,
                self._integer_weights,
                group_weights,
                group_weights >> _TIE_BITS,
            )
        else:
            results = [
                self._find_middle_rows(self._order[f, :], labels, k)
                for f in range(fallback.shape[1])
            ]
            rows, group_weights = xp.stack([rows for rows, _ in results], axis=2), results[0][1]
        low, high = (as_float64(xp.take_along_axis(self._X, rows[i, ...], axis=0)) for i in (0, 1))
        return xp.where(group_weights[:, None] > 0, (low + high) / 2, fallback), group_weights > 0

    def _find_middle_rows(self, order: Array, labels: Array, k: int) -> tuple[Array, Array]:
        xp, n = get_namespace(order), order.shape[0]
        order = take_rows(order, xp.argsort(take_rows(labels, order), stable=True))
        integer_weights = (
            create_full(order, n, 1, xp.int64)
            if self._integer_weights is None
            else take_rows(self._integer_weights, order)
        )
        prefix_sums = xp.cumulative_sum(integer_weights, include_initial=True)
        groups = xp.astype(take_rows(labels, order), xp.int64)
        group_prefixes = take_rows(prefix_sums, xp.searchsorted(groups, create_range(order, k + 1)))
        middles = group_prefixes[:-1] + group_prefixes[1:]
        margins = (group_prefixes[1:] - group_prefixes[:-1]) >> _TIE_BITS
        doubled = 2 * prefix_sums[1:]
        positions = [
            xp.searchsorted(doubled, middles - margins, side="left"),
            xp.searchsorted(doubled, middles + margins, side="right"),
        ]
        rows = xp.stack([take_rows(order, xp.minimum(position, n - 1)) for position in positions])
        return xp.astype(rows, xp.int64), group_prefixes[1:] - group_prefixes[:-1]


def _quantize_fractions(fractions: Array) -> Array:
    """Return values from 0 to 1 as int64 multiples of one unit, without reading the device."""
    return quantize_weights(fractions, get_weight_unit(1.0, fractions.shape[0]))[0]
