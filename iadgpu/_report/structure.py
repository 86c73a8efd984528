"""A test of a k-means partition against k-means on reference data that have no clusters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats

from iadgpu import quality
from iadgpu.quality._candidate_fits import make_kmeans_fitter

_NULL_SAMPLE_COUNT = 6
_MIN_MARGIN = 0.03  # With thousands of rows, any small misfit of the reference is significant.
_MAX_DISCRETE_VALUES = 12
_MAX_KS_STATISTIC = 1.36  # Kolmogorov's 5% critical value, times the root of the row count.


class StructureTest(NamedTuple):
    """The mean silhouette width, and its mean and upper limit under the null hypothesis."""

    silhouette: float
    null_mean: float
    null_limit: float

    @property
    def is_significant(self) -> bool:
        """Whether the silhouette exceeds what data without clusters reach."""
        return self.silhouette > self.null_limit

    @property
    def verdict(self) -> str:
        """The result as a sentence, with the thresholds of Kaufman and Rousseeuw's scale."""
        if not self.is_significant:
            return "The data show no cluster structure"
        grade = "strong" if self.silhouette > 0.7 else "clear" if self.silhouette > 0.5 else "weak"
        return f"The data show {grade} cluster structure"


def assess_structure(
    X: np.ndarray, column_widths: Sequence[int], k: int, seed: int
) -> StructureTest:
    """Test the partition of the encoded table `X` into `k` clusters.

    `column_widths` has an entry for each source column: 0 for a numeric one, and otherwise the
    number of its indicators.
    """

    def measure_silhouette(rows: np.ndarray) -> float:
        labels = make_kmeans_fitter(rows, k, seed)(k)[1]
        return quality.silhouette(rows, labels) if np.ptp(labels) else 0.0

    rng, k = np.random.default_rng(seed), min(k, len(X))
    null_widths = [
        measure_silhouette(_sample_null_matrix(X, column_widths, rng))
        for _ in range(_NULL_SAMPLE_COUNT)
    ]
    null_mean = float(np.mean(null_widths))
    margin = max(3 * float(np.std(null_widths, ddof=1)), _MIN_MARGIN)
    return StructureTest(measure_silhouette(X), null_mean, null_mean + margin)


def _sample_null_matrix(
    X: np.ndarray, column_widths: Sequence[int], rng: np.random.Generator
) -> np.ndarray:
    """Return rows like `X` without clusters.

    Numeric columns keep their correlations and skewness but are unimodal (after Helgeson, Vock and
    Bair 2021). Categories keep their frequencies but are independent.
    """
    row_count, result, numeric_indices, start = len(X), X.copy(), [], 0
    for width in column_widths:
        if width:
            result[:, start : start + width] = rng.permutation(X[:, start : start + width])
        else:
            numeric_indices.append(start)
        start += width or 1
    if not numeric_indices:
        return result
    scores = special.ndtri(stats.rankdata(X[:, numeric_indices], axis=0) / (row_count + 1))
    _, singular_values, axes = np.linalg.svd(scores - scores.mean(axis=0), full_matrices=False)
    normal = rng.normal(size=(row_count, len(singular_values))) * singular_values @ axes
    ranks = special.ndtr(normal / np.maximum(normal.std(axis=0), 1e-300)) * (row_count - 1)
    for index, column_ranks in zip(numeric_indices, ranks.T, strict=True):
        values = np.sort(X[:, index])
        # The intervals between the values of a rating or a flag are not minima of a density.
        if len(np.unique(values)) <= _MAX_DISCRETE_VALUES:
            result[:, index] = values[column_ranks.round().astype(int)]
        else:
            result[:, index] = np.interp(column_ranks, np.arange(row_count), _make_unimodal(values))
    return result


def is_unimodal(values: np.ndarray) -> bool:
    """Return whether the distribution function of `values` is close to a unimodal one."""
    values = np.sort(values)
    rank_errors = np.searchsorted(_make_unimodal(values), values) - np.arange(len(values))
    return bool(np.abs(rank_errors).max() <= _MAX_KS_STATISTIC * len(values) ** 0.5)


def _make_unimodal(values: np.ndarray) -> np.ndarray:
    """Return the sorted `values` with spacings that decrease monotonically towards the mode."""
    spacings, window = np.diff(values), max(1, len(values) // 5)
    mode = int((values[window:] - values[:-window]).argmin()) + window // 2
    sides = [
        optimize.isotonic_regression(side, increasing=is_increasing).x
        for side, is_increasing in [(spacings[:mode], False), (spacings[mode:], True)]
        if len(side)
    ]
    return values[0] + np.cumsum(np.concatenate([[0], *sides]))
