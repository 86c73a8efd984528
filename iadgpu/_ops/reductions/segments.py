"""Sums over ranges of consecutive columns."""

import numpy as np

from iadgpu._core.arrays import Array, as_float64, asarray_like, get_namespace


def sum_segments(values: Array, offsets: np.ndarray) -> Array:
    """Return float64 sums (n, k) of the columns between k + 1 increasing host `offsets`."""
    if isinstance(values, np.ndarray):
        return as_float64(np.add.reduceat(values, offsets[:-1], axis=1))
    xp = get_namespace(values)
    if len(offsets) <= 65:
        spans = map(slice, offsets[:-1].tolist(), offsets[1:].tolist())
        return xp.stack([xp.sum(values[:, s], axis=1, dtype=xp.float64) for s in spans], axis=1)
    prefix_sums = xp.cumulative_sum(as_float64(values), axis=1, include_initial=True)
    ends = xp.take(prefix_sums, asarray_like(values, offsets), axis=1)
    return ends[:, 1:] - ends[:, :-1]
