"""Monotone maps of numeric columns that reduce skewness: logarithms and ranks."""

from typing import NamedTuple

import numpy as np

from iadgpu._core.arrays import Array, asarray_like, get_namespace, take_rows, to_host

_MAX_KNOT_COUNT = 1000
_MIN_SKEWNESS = 0.75


class LogMap(NamedTuple):
    """log(max(x, minimum) − minimum + shifted_minimum)."""

    minimum: float
    shifted_minimum: float

    def apply(self, values: Array) -> Array:
        """Return the mapped float64 `values`. NaN stays NaN."""
        xp = get_namespace(values)
        return xp.log(xp.maximum(values - self.minimum, 0.0) + self.shifted_minimum)


class RankMap(NamedTuple):
    """Linear interpolation of `ranks` between two or more increasing `knots`, constant outside."""

    knots: np.ndarray
    ranks: np.ndarray

    def apply(self, values: Array) -> Array:
        """Return the mapped float64 `values`. NaN stays NaN."""
        xp = get_namespace(values)
        knots, ranks = asarray_like(values, self.knots), asarray_like(values, self.ranks)
        values = xp.minimum(xp.maximum(values, float(self.knots[0])), float(self.knots[-1]))
        lower = xp.searchsorted(knots[1:-1], values)
        start, stop = take_rows(knots, lower), take_rows(knots, lower + 1)
        fraction = (values - start) / (stop - start)
        return (1 - fraction) * take_rows(ranks, lower) + fraction * take_rows(ranks, lower + 1)


def fit_column_map(values: np.ndarray, method: str) -> LogMap | RankMap | None:
    """Return the map of a column's non-missing `values` under "log", "rank" or "auto", if any."""
    if not len(values) or values.min() == values.max():
        return None
    if method == "rank":
        return _fit_rank_map(np.sort(values))
    log_map = _fit_log_map(values)
    if method == "log":
        return log_map
    skewness = _compute_skewness(values)
    is_reduced = abs(_compute_skewness(to_host(log_map.apply(values)))) < 0.9 * skewness
    return log_map if skewness > _MIN_SKEWNESS and is_reduced else None


def _fit_log_map(values: np.ndarray) -> LogMap:
    """The logarithm itself, unless the minimum is not positive or would become an outlier."""
    minimum = float(values.min())
    offsets = values - min(minimum, 0.0)
    return LogMap(minimum, max(minimum, float(np.quantile(offsets[offsets > 0], 0.02)) / 4))


def _fit_rank_map(ordered: np.ndarray) -> RankMap:
    """Knots at evenly spaced order statistics. Equal values share their mean rank."""
    positions = np.linspace(0, len(ordered) - 1, min(len(ordered), _MAX_KNOT_COUNT)).round()
    knots = np.unique(ordered[positions.astype(np.int64)])
    rank_sums = np.searchsorted(ordered, knots, "left") + np.searchsorted(ordered, knots, "right")
    return RankMap(knots, rank_sums / (2 * len(ordered)))


def _compute_skewness(values: np.ndarray) -> float:
    deviations = (values - values.mean()) / (np.ptp(values) or 1.0)
    return float(np.mean(deviations**3) / (np.mean(deviations**2) ** 1.5 or 1.0))
