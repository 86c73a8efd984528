"""Gross outliers: a few values that a wide empty interval separates from all the others."""

import math

import numpy as np

from iadgpu._core.arrays import Array, as_float64, asarray_like, get_namespace, to_host
from iadgpu.distance._observations import MetricData

_MARGIN = 1.5  # The empty interval, as a multiple of the range of the inliers.
_MIN_ROWS = 10
_CENTER_CANDIDATE_COUNT = 32


def compute_inlier_bounds(values: Array, *, is_distance: bool = False) -> tuple[float, float]:
    """Return the closed interval that holds the inliers among the n finite `values`.

    All but the min(n / 50, √n) values at each end are inliers. So is any value within 1.5 times
    the inliers' range of them, which extends that range. The range of distances starts at 0.
    With fewer than 10 values, or a range of 0, the interval is unbounded.
    """
    if (count := values.shape[0]) < _MIN_ROWS:
        return -math.inf, math.inf
    xp, tail_count = get_namespace(values), max(1, min(count // 50, math.isqrt(count)))
    ordered = xp.sort(values, stable=False)
    tails = xp.concat([ordered[: tail_count + 1], ordered[count - tail_count - 1 :]])
    tails = to_host(as_float64(tails))
    if is_distance:
        tails[: tail_count + 1] = 0
    low, high = tails[tail_count], tails[tail_count + 1]
    while low < high:
        bounds = float(low - _MARGIN * (high - low)), float(high + _MARGIN * (high - low))
        inliers = tails[(tails >= bounds[0]) & (tails <= bounds[1])]
        if (inliers[0], inliers[-1]) == (low, high):
            return bounds
        low, high = inliers[0], inliers[-1]
    return -math.inf, math.inf


def compute_column_bounds(X: Array, categories: list) -> np.ndarray:
    """Return the lower and upper inlier bounds (2, d) of the columns of a coded table.

    NaN is ignored, and a column whose entry of `categories` is not None is unbounded.
    """
    xp, bounds = get_namespace(X), np.tile([[-np.inf], [np.inf]], X.shape[1])
    for index, column_categories in enumerate(categories):
        if column_categories is None:
            column = X[:, index]
            bounds[:, index] = compute_inlier_bounds(column[~xp.isnan(column)])
    return bounds


def flag_outlier_rows(X: Array, bounds: np.ndarray) -> Array:
    """Return the mask (n,) of the rows with a value outside the column `bounds` (2, d)."""
    low, high = asarray_like(X, bounds[0]), asarray_like(X, bounds[1])
    return get_namespace(X).any((low > X) | (high < X), axis=1)


def flag_remote_rows(data: MetricData) -> Array:
    """Return the mask (n,) of the rows whose distance from a central row is an outlier.

    The central row is the one of 32 evenly spaced rows with the lowest median distance to them.
    """
    like = data.index.rows
    indices = np.unique(np.linspace(0, len(data) - 1, _CENTER_CANDIDATE_COUNT).astype(np.int64))
    candidates = data.take_subset(asarray_like(like, indices))
    medians = np.median(to_host(candidates.compute_distances(candidates)), axis=1)
    center = data.take_subset(asarray_like(like, indices[[medians.argmin()]]))
    distances = center.compute_distances(data)[0, :]
    return distances > compute_inlier_bounds(distances, is_distance=True)[1]
