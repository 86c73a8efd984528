"""Weighted power means of distances that are computed in blocks."""

import math
from collections.abc import Iterable

import numpy as np

from iadgpu._core.arrays import Array, get_namespace, to_host


def compute_power_mean(
    blocks: Iterable[tuple[float, Array]], total_weight: float, power: float
) -> float:
    """Return (Σ weight·Dᵖ / total_weight)^(1/p) over the (weight, D) `blocks`, for p = `power`.

    At p = 0 it is the geometric mean.
    """
    if power == 0:
        with np.errstate(divide="ignore"):
            logs = (w * to_host(get_namespace(D).sum(get_namespace(D).log(D))) for w, D in blocks)
            return math.exp(sum(logs) / total_weight)
    parts = []  # Powers of ratios to the term that dominates cannot overflow.
    for weight, D in blocks:
        xp = get_namespace(D)
        dominant = float(to_host(xp.max(D) if power > 0 else xp.min(D)))
        parts.append(
            (
                dominant,
                weight * float(to_host(xp.sum((D / dominant) ** power))) if dominant else 0.0,
            )
        )
    dominant = (max if power > 0 else min)(parts, default=(0.0,))[0]
    return dominant and dominant * (
        sum(s * (t / dominant) ** power for t, s in parts) / total_weight
    ) ** (1 / power)
