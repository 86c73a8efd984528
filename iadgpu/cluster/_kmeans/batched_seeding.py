"""Starting centres for a batch of problems. One seed selects the same rows on every back end."""

import math

import numpy as np

from iadgpu._core.arrays import (
    Array,
    as_float64,
    asarray_like,
    create_full,
    create_range,
    get_namespace,
    take_rows,
)
from iadgpu._ops.metrics.rdist import compute_paired_rdists
from iadgpu._ops.search.batched_assign import SQUARED_EUCLIDEAN, BatchedAssignment

_MIN_SAMPLE_SIZE = 256
_SAMPLES_PER_CENTER = 16
_TIE_TOLERANCE = 1e-9  # Above the rounding of a sum of distances, which differs between back ends.


def seed_first(X: Array, k: int, rng: np.random.Generator) -> Array:
    """Return the first `k` rows of each problem of `X` (b, n, d), in float64."""
    return _take_problem_rows(X, asarray_like(X, np.tile(np.arange(k), (X.shape[0], 1))))


def seed_random(X: Array, k: int, rng: np.random.Generator) -> Array:
    """Return `k` rows of each problem, drawn without replacement by Floyd's algorithm."""
    b, n, _ = X.shape
    indices, problems = np.empty((b, k), np.int64), np.arange(b)
    is_used = np.zeros((b, n), bool)
    for column, last in enumerate(range(n - k, n)):
        drawn = rng.integers(0, last + 1, b)
        indices[:, column] = np.where(is_used[problems, drawn], last, drawn)
        is_used[problems, indices[:, column]] = True
    return _take_problem_rows(X, asarray_like(X, indices))


def seed_plus_plus(X: Array, k: int, rng: np.random.Generator) -> Array:
    """Return greedy k-means++ centres for each problem.

    A round doubles the number of centres. It draws a sample from all rows in proportion to their
    squared distance from the centres so far, and runs greedy k-means++ on that sample with
    importance weights. A problem that is no larger than the sample uses all its rows.
    """
    xp, n, assignment = get_namespace(X), X.shape[1], BatchedAssignment(X)
    centers, trial_count = seed_random(X, 1, rng), 2 + int(math.log(k))
    while (count := centers.shape[1]) < k:
        assignment.update_centers(centers)
        rdists = assignment.compute_rdists(centers)
        sample_size = max(_MIN_SAMPLE_SIZE, _SAMPLES_PER_CENTER * count)
        if n <= sample_size:
            sample, weights, new_count = X, 1.0, k - count
        else:
            indices = _draw_columns(rdists, sample_size, rng)
            sample = _take_problem_rows(X, indices)
            rdists = xp.take_along_axis(rdists, indices, axis=1)
            weights, new_count = 1.0 / xp.maximum(rdists, 1e-300), min(count, k - count)
        new_centers = _choose_greedily(sample, rdists, weights, new_count, trial_count, rng)
        centers = xp.concat([centers, *new_centers], axis=1)
    return centers


def _choose_greedily(
    X: Array,
    rdists: Array,
    weights: Array | float,
    count: int,
    trial_count: int,
    rng: np.random.Generator,
) -> list[Array]:
    """Return `count` centres (b, 1, d), each the trial that most reduces Σ `weights`·`rdists`."""
    xp, (b, n, d), centers = get_namespace(X), X.shape, []
    rows, problems = xp.reshape(X, (-1, d)), xp.astype(create_range(X, b * n) // n, xp.int32)
    for _ in range(count):
        trials = _take_problem_rows(X, _draw_columns(rdists * weights, trial_count, rng))
        best_cost = create_full(X, (b, 1), np.inf, xp.float64)
        best_center, best_rdists = trials[:, 0, :], rdists
        for trial in range(trial_count):
            center = trials[:, trial, :]
            new_rdists = compute_paired_rdists(rows, center, SQUARED_EUCLIDEAN, problems)
            new_rdists = xp.minimum(rdists, xp.reshape(new_rdists, (b, n)))
            cost = xp.sum(new_rdists * weights, axis=1, keepdims=True)
            is_better = cost < best_cost * (1 - _TIE_TOLERANCE)
            best_cost = xp.where(is_better, cost, best_cost)
            best_center = xp.where(is_better, center, best_center)
            best_rdists = xp.where(is_better, new_rdists, best_rdists)
        centers.append(best_center[:, None, :])
        rdists = best_rdists
    return centers


def _draw_columns(masses: Array, count: int, rng: np.random.Generator) -> Array:
    """Return `count` column indices for each row of `masses`, drawn in proportion to them."""
    xp, (b, n) = get_namespace(masses), masses.shape
    # Integers have the same cumulative sum on every back end. A row of zeros gives its last column.
    peaks = xp.maximum(xp.max(masses, axis=1, keepdims=True), 1e-300)
    units = xp.astype(xp.ceil(masses / peaks * 2.0 ** min(62 - (b * n).bit_length(), 32)), xp.int64)
    cumulative = xp.cumulative_sum(xp.reshape(units, (-1,)), include_initial=True)
    starts, stops = cumulative[:-1:n, None], cumulative[n::n, None]
    offsets = asarray_like(masses, rng.random((b, count))) * as_float64(stops - starts)
    marks = xp.reshape(starts + xp.astype(offsets, xp.int64), (-1,))
    indices = xp.reshape(xp.searchsorted(cumulative[1:], marks, side="right"), (b, count))
    return xp.minimum(indices - create_range(masses, b)[:, None] * n, n - 1)


def _take_problem_rows(X: Array, indices: Array) -> Array:
    """Return the rows `indices` (b, m) of each problem, as float64 (b, m, d)."""
    xp, (b, n, d) = get_namespace(X), X.shape
    flat = xp.reshape(indices + create_range(X, b)[:, None] * n, (-1,))
    return xp.reshape(as_float64(take_rows(xp.reshape(X, (-1, d)), flat)), (b, -1, d))


BATCHED_SEEDINGS = {"k-means++": seed_plus_plus, "random": seed_random, "first": seed_first}
