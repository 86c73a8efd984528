"""The stopping rule of k-means, and the variance that scales it."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from iadgpu._core.arrays import (
    Array,
    asarray_like,
    create_full,
    create_range,
    get_namespace,
    to_host,
)
from iadgpu._kernels.structures import SUM, FixedPoint, MetricSpec
from iadgpu._ops.metrics.rdist import compute_paired_rdists
from iadgpu._ops.reductions.sums import (
    FixedPointRows,
    compute_group_means,
    compute_means,
    sum_groups_fixed_point,
)
from iadgpu._ops.validation import ColumnRanges

# If a fraction p of the rows is remote, (mean distance)² / (mean squared distance) is 4p(1 − p),
# and their squared distance to the mean is (1 − p)/p times the average. Both tests pass up to
# p = 0.18. The first one only saves passes: a normal distribution has a ratio of 0.64 or more.
_MAX_MOMENT_RATIO = 0.6
_OUTLIER_FACTOR = 4.0
_MIN_VARIANCE_REDUCTION = 10.0


class Tolerance:
    """scikit-learn's stopping rule for k-means.

    The centres have converged when their squared shifts sum to at most `tol` times the mean
    variance of the features.
    """

    def __init__(
        self, tol: float, ranges: ColumnRanges, w: np.ndarray | None, variance: Callable[[], float]
    ) -> None:
        self._tol, self._variance = tol, cache(variance)
        self._bound = float(np.mean((ranges.high - ranges.low) ** 2 * (1 if w is None else w)) / 4)

    def get_max_shift(self) -> float:
        """Return the maximum shift for which `is_met` is true."""
        return self._tol and self._tol * min(self._bound, self._variance())

    def is_met(self, shift: float) -> bool:
        """Whether a total squared `shift` of the centres is small enough to stop."""
        if shift == 0 or self._tol == 0:
            return shift == 0
        # The variance costs two passes, and until the last iterations a bound on it decides.
        return shift <= self._tol * self._bound and shift <= self._tol * self._variance()


class InlierBall(NamedTuple):
    """The rows within a squared distance of `center` (1, d), which is on the host."""

    center: np.ndarray
    squared_radius: float


def estimate_variance(sum_over_rows: Callable[..., np.ndarray], fixed: FixedPoint) -> float:
    """Return the mean variance of the features, without outliers that cause over 90% of it.

    One remote row would otherwise stop the run before the other clusters have converged.
    `sum_over_rows(function, *args)` adds up `function(rows, metric_spec, *args)` over all
    partitions, whose format is `fixed`, on the host.
    """
    d, ball, variance = len(fixed.scales) - 1, None, np.inf
    while True:
        sums = np.array(sum_over_rows(_sum_inliers, ball))
        mean, (weight,) = compute_means(sums, fixed, np.zeros((1, d)))
        first_moment, second_moment = sum_over_rows(
            _compute_distance_moments, ball, mean, float(weight)
        )
        if second_moment / d * _MIN_VARIANCE_REDUCTION > variance:
            return variance
        variance = float(second_moment) / d
        if not first_moment**2 < _MAX_MOMENT_RATIO * second_moment < np.inf:
            return variance
        ball = InlierBall(to_host(mean), _OUTLIER_FACTOR * float(second_moment))


def estimate_batch_variances(fixed_point_rows: FixedPointRows, problem_count: int) -> np.ndarray:
    """Return `estimate_variance` (b,), on the host, for each of b equal runs of unweighted rows."""
    rows, xp, b = fixed_point_rows.rows, get_namespace(fixed_point_rows.rows), problem_count
    (row_count, d), metric_spec = rows.shape, MetricSpec(SUM, 2.0)
    groups = problems = xp.astype(create_range(rows, row_count) // (row_count // b), xp.int32)
    variances, is_active, is_outlier = np.full(b, np.inf), np.ones(b, bool), None
    while True:  # Group b holds the outliers of all problems. Its sum may wrap, and is not used.
        means, sizes = compute_group_means(
            fixed_point_rows, groups, create_full(rows, (b + 1, d), 0, xp.float64)
        )
        rdists = xp.reshape(compute_paired_rdists(rows, means, metric_spec, problems), (b, -1))
        inliers = rdists if is_outlier is None else xp.where(is_outlier, 0.0, rdists)
        moments = xp.stack([xp.sum(xp.sqrt(inliers), axis=1), xp.sum(inliers, axis=1)])
        first_moment, second_moment = to_host(moments / xp.maximum(sizes[:b], 1.0))
        is_active &= second_moment / d * _MIN_VARIANCE_REDUCTION <= variances
        variances[is_active] = second_moment[is_active] / d
        is_active &= (first_moment**2 < _MAX_MOMENT_RATIO * second_moment) & (
            second_moment < np.inf
        )
        if not is_active.any():
            return variances
        is_outlier = rdists > asarray_like(rows, _OUTLIER_FACTOR * second_moment[:, None])
        groups = xp.where(xp.reshape(is_outlier, (-1,)), b, problems)


def _compute_squared_distances(rows: Array, metric_spec: MetricSpec, point: np.ndarray) -> Array:
    partners = create_full(rows, rows.shape[0], 0, get_namespace(rows).int32)
    return compute_paired_rdists(
        rows, asarray_like(rows, np.array(point)), metric_spec._replace(p=2.0), partners
    )


def _find_outliers(rows: Array, metric_spec: MetricSpec, ball: InlierBall) -> Array:
    return _compute_squared_distances(rows, metric_spec, ball.center) > ball.squared_radius


def _sum_inliers(
    fixed_point_rows: FixedPointRows, metric_spec: MetricSpec, ball: InlierBall | None
) -> np.ndarray:
    """Return the fixed-point sums of the rows in `ball` (None: all rows), as one group."""
    rows, xp = fixed_point_rows.rows, get_namespace(fixed_point_rows.rows)
    if ball is None:
        return to_host(
            sum_groups_fixed_point(
                fixed_point_rows, create_full(rows, rows.shape[0], 0, xp.int32), 1
            )
        )
    groups = xp.astype(_find_outliers(rows, metric_spec, ball), xp.int32)
    return to_host(sum_groups_fixed_point(fixed_point_rows, groups, 2))[:1]


def _compute_distance_moments(
    fixed_point_rows: FixedPointRows,
    metric_spec: MetricSpec,
    ball: InlierBall | None,
    mean: np.ndarray,
    weight: float,
) -> np.ndarray:
    """Return Σ w·distance and Σ w·distance² from `mean` over the rows in `ball`, over `weight`."""
    xp, squares = (
        get_namespace(fixed_point_rows.rows),
        _compute_squared_distances(fixed_point_rows.rows, metric_spec, mean),
    )
    if ball is not None:
        squares = xp.where(_find_outliers(fixed_point_rows.rows, metric_spec, ball), 0.0, squares)
    if fixed_point_rows.weights is None:
        return to_host(xp.stack([xp.sum(xp.sqrt(squares)), xp.sum(squares)])) / weight
    fractions = xp.minimum(fixed_point_rows.weights, weight) / weight  # An outlier may be heavier.
    return to_host(xp.stack([xp.sum(xp.sqrt(squares) * fractions), xp.sum(squares * fractions)]))
