"""Single passes over rows."""

import functools
from typing import Any

import numpy as np

from iadgpu._core.jit import jit_compile
from iadgpu._core.threads import run_parallel
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cpu.lanes import (
    cast,
    gather,
    load,
    load_item,
    maximum,
    minimum,
    splat,
    store,
    where,
)
from iadgpu._kernels.cpu.metrics import (
    accumulate_rdist,
    compute_row_rdist,
    get_metric_params,
    has_box_bound,
)
from iadgpu._kernels.structures import MetricSpec

NO_ROWS = np.empty(0, np.int64)  # Replaces None, which would compile another specialisation.


@jit_compile
def _ranges_kernel(start: int, stop: int, X: Array, out: Array, ranges: Array) -> None:
    # Eight rows make d full vectors, in which each lane always holds the same column.
    n, d = X.shape
    for offset in range(0, 24 * d, 8):
        store(out, offset, splat(-np.inf if 8 * d <= offset < 16 * d else np.inf, 8))
    for block in range(start, stop, 64):
        for offset in range(0, 8 * d, 8):
            low, high = load(out, offset, 8), load(out, 8 * d + offset, 8)
            min_magnitude = load(out, 16 * d + offset, 8)
            for row in range(block, block + 64, 8):
                x = load(X, min(row, n - 8) * d + offset, 8)
                low, high = minimum(x, low), maximum(minimum(x, np.inf), high)
                min_magnitude = minimum(where(x == 0, np.inf, abs(x)), min_magnitude)
            store(out, offset, low)
            store(out, 8 * d + offset, high)
            store(out, 16 * d + offset, min_magnitude)
    for f in range(d):
        column_min, column_max, column_min_magnitude = np.inf, -np.inf, np.inf
        for offset in range(f, 8 * d, d):
            column_min = min(column_min, load_item(out, offset))
            column_max = max(column_max, load_item(out, 8 * d + offset))
            column_min_magnitude = min(column_min_magnitude, load_item(out, 16 * d + offset))
        ranges[0, f], ranges[1, f], ranges[2, f] = column_min, column_max, column_min_magnitude


def compute_column_ranges(X: Array) -> np.ndarray:
    """Return the minimum, maximum and minimum non-zero magnitude of each column, shape (3, d)."""
    X = X if len(X) >= 8 else np.resize(X, (8, X.shape[1]))
    parts = []

    def scan_range(start: int, stop: int) -> None:
        ranges = np.empty((3, X.shape[1]))
        _ranges_kernel(start, stop, X, np.empty(24 * X.shape[1], X.dtype), ranges)
        parts.append(ranges)

    run_parallel(scan_range, len(X), max(1024, 2**21 // X.shape[1]))
    if len(parts) == 1:
        return parts[0]
    low, high, min_magnitude = np.stack(parts, axis=1)
    return np.array([low.min(axis=0), high.max(axis=0), min_magnitude.min(axis=0)])


@functools.cache
def _build_paired_kernel(code: int) -> Any:
    @jit_compile
    def compute_range(
        start: int, stop: int, params: Array, X: Array, Y: Array, partners: Array, out: Array
    ) -> None:
        d, vector_stop = X.shape[1], stop - (stop - start) % 4 if has_box_bound(code) else start
        for i in range(start, vector_stop, 4):  # An rdist is one dependency chain, so compute four.
            a, b, c, e = i, i + 1, i + 2, i + 3
            if len(partners):
                a, b, c, e = partners[a], partners[b], partners[c], partners[e]
            rdist = splat(0.0, 4)
            for f in range(d):
                x = gather(X, i * d + f, (i + 1) * d + f, (i + 2) * d + f, (i + 3) * d + f)
                y = gather(Y, a * d + f, b * d + f, c * d + f, e * d + f)
                rdist = accumulate_rdist(code, params, f, rdist, cast(x, rdist) - cast(y, rdist))
            store(out, i, rdist)
        for i in range(vector_stop, stop):
            out[i] = compute_row_rdist(code, params, X, i, Y, partners[i] if len(partners) else i)

    return compute_range


def compute_paired_rdists(
    X: Array, Y: Array, metric_spec: MetricSpec, partners: Array | None, out: Array
) -> None:
    """Set out[i] to the rdist between X[i] and Y[partners[i]], or Y[i]."""
    partners = np.empty(0, np.int32) if partners is None else partners
    args = (
        get_metric_params(metric_spec),
        np.ascontiguousarray(X),
        np.ascontiguousarray(Y),
        partners,
        out,
    )
    run_parallel(_build_paired_kernel(metric_spec.code), len(X), 2**19 // X.shape[1], *args)
