"""The origin and scale with which low-precision types represent rows most accurately."""

import math

import numpy as np

from iadgpu._core.arrays import Array, asarray_like, get_namespace, sample_host_rows
from iadgpu._kernels.structures import MetricSpec, Normalization


def make_normalization(
    rows: Array, metric_spec: MetricSpec, *, is_thorough: bool = False
) -> Normalization:
    """Return a `Normalization` that centres `rows` and scales the median magnitude to about 4.

    It uses robust statistics of a sample; outliers only cause float64 rechecks. Small inputs get a
    smaller sample, for speed, unless `is_thorough`.
    """
    n = rows.shape[0]
    quarter = 16 if is_thorough or n > 8192 else min(1 + n // 64, 4)
    sample = sample_host_rows(rows, 4 * quarter - 1)
    origin = np.sort(sample, axis=0)[quarter:-quarter].mean(axis=0)
    sqrt_weights = np.ones_like(origin) if metric_spec.w is None else np.sqrt(metric_spec.w)
    magnitudes = (np.abs(sample - origin) * sqrt_weights).max(axis=1)
    magnitudes = np.sort(magnitudes[magnitudes > 1e-9 * np.abs(origin * sqrt_weights).max()])
    median_magnitude = magnitudes[len(magnitudes) // 2] if len(magnitudes) else 1.0
    scale = math.ldexp(4.0, -max(math.frexp(median_magnitude)[1], -500))
    stacked = asarray_like(
        rows, np.stack([origin, sqrt_weights * scale]), get_namespace(rows).float64
    )
    return Normalization(stacked[0, :], stacked[1, :], scale)
