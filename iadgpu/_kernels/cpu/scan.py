"""Nearest centres without an index: float32 products select a centre, and float64 breaks near ties.

Rows are transposed into the lanes of a tile, so no step reduces across lanes. The rows may be those
of several problems of equal size, each with its own centres. On a GPU, `cuda/batched.py` does that.
"""

from typing import NamedTuple

import numpy as np

from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._core.threads import choose_grain, run_parallel
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cpu.lanes import (
    HAS_WIDE_REGISTERS,
    bits_to_mask,
    cast,
    find_lowest_bit,
    lane_sqrt,
    lane_sum,
    load,
    load_item,
    load_masked,
    mask_to_bits,
    maximum,
    minimum,
    multiply_add,
    splat,
    splat_like,
    store,
    store_transposed,
    where,
)
from iadgpu._kernels.cpu.metrics import get_metric_params
from iadgpu._kernels.structures import MetricSpec
from iadgpu._kernels.tuning import CPU

TILE_ROWS = 32 if HAS_WIDE_REGISTERS else 16  # With four centres, the sums fill eight registers.
_BATCH_ROWS = 1024
_MARGIN = 2.0**-20  # Relative; exceeds the rounding of a distance.
_MIN_DISTANCE = 1e-140  # Added to upper bounds, so that no proof depends on a float64 underflow.
_MAX_MOVED_FRACTION = CPU.max_moved_fraction
_MERGE_COST = 400  # Of `_merge_results`, in centres times (features + 5).
NO_DRIFT, NO_BOUNDS = np.empty(0), np.empty((2, 0))


class ScanBuffers(NamedTuple):
    """One thread's scratch arrays. Features are padded to a multiple of 8, and centres of 4."""

    normalization: Array  # (2, d) float64: the origin and the feature scales
    centers: Array  # (k, d) float32: normalised, times −2
    norms: Array  # (k,) float32: lower bounds on their squared lengths
    center_order: Array  # (2, k) int32: the centre in each slot of those two, and the inverse
    tile: Array  # (d, TILE_ROWS) float32
    exact_tile: Array  # (d, 8) float64
    row_indices: Array  # (_BATCH_ROWS + TILE_ROWS,) int64
    labels: Array  # (TILE_ROWS,) int32
    bounds: Array  # (3, TILE_ROWS) float64: upper and lower bounds, and a lower one for any centre


def create_scan_buffers(k: int, d: int) -> ScanBuffers:
    """Allocate the scratch arrays for `k` centres of `d` features."""
    k, d = k + -k % 4, d + -d % 8
    tile = np.empty(d * TILE_ROWS + 16, np.float32)
    return ScanBuffers(
        np.zeros((2, d)),
        np.zeros((k, d), np.float32),
        np.full(k, np.inf, np.float32),
        np.zeros((2, k), np.int32),
        tile[-tile.ctypes.data % 64 // 4 :],  # Aligned to a cache line.
        np.empty((d, 8)),
        np.empty(_BATCH_ROWS + TILE_ROWS, np.int64),
        np.empty(TILE_ROWS, np.int32),
        np.empty((3, TILE_ROWS)),
    )


@jit_inline
def _get_relative_error(d: int) -> float:
    """Bound the error of |x|² + |c|² − 2·x·c in float32, as a fraction of |x|² + |c|²."""
    return (3 * d + 16) * 2.0**-24


@jit_inline
def _load_features(X: Array, row: int, f: int) -> Array:
    """Return eight features of a row in float64. Those past the last are 0."""
    mask = bits_to_mask((1 << min(X.shape[1] - f, 8)) - 1, 8)
    return cast(load_masked(X, row * X.shape[1] + f, mask), np.float64)


@jit_inline
def _load_normalized(X: Array, row: int, f: int, s: ScanBuffers) -> Array:
    origin = load(s.normalization, f, 8)
    scales = load(s.normalization, s.normalization.shape[1] + f, 8)
    return cast((_load_features(X, row, f) - origin) * scales, np.float32)


@jit_inline
def _order_centers(k: int, drift: Array, s: ScanBuffers) -> int:
    """Give the first slots to the centres that moved, and return their count, padded to 4."""
    moved_count, last = 0, k - 1
    for j in range(k):
        has_moved = j >= len(drift) or drift[j] > 0
        slot = moved_count if has_moved else last
        s.center_order[0, slot], s.center_order[1, j] = j, slot
        moved_count, last = moved_count + has_moved, last - (not has_moved)
    return moved_count + -moved_count % 4


@jit_inline
def _normalize_centers(params: Array, X: Array, row: int, centers: Array, s: ScanBuffers) -> float:
    """Make the origin the centre nearest to `row`, and the unit the row's distance to the next.

    Only speed depends on that choice. Returns the unit.
    """
    (k, d), best, second, pivot = centers.shape, np.inf, np.inf, 0
    for j in range(k):
        squares = splat(0.0, 8)
        for f in range(0, d, 8):
            delta = _load_features(X, row, f) - _load_features(centers, j, f)
            squares = squares + delta * delta
        rdist = lane_sum(squares)
        if rdist < best:
            best, second, pivot = rdist, best, j
        elif rdist > best:
            second = min(second, rdist)
    unit = max(np.sqrt(second), 1e-120) if second < np.inf else 1.0
    for f in range(d):
        s.normalization[0, f] = centers[pivot, f]
        s.normalization[1, f] = (np.sqrt(params[f + 1]) if len(params) > 1 else 1.0) / unit
    for j in range(k):
        squares = splat(0.0, 8)
        for f in range(0, d, 8):
            values = _load_normalized(centers, np.int64(s.center_order[0, j]), f, s)
            store(s.centers, j * s.centers.shape[1] + f, values * -2)
            squares = squares + cast(values, squares) * cast(values, squares)
        s.norms[j] = lane_sum(squares) * (1 - _get_relative_error(d))
        if not s.norms[j] < 1e30:  # Its products could overflow, so it only gets a lower bound.
            s.norms[j] = 1e29
            for f in range(d):
                s.centers[j, f] = 0
    return unit


@jit_inline
def _fill_tile(X: Array, first: int, s: ScanBuffers) -> None:
    """Normalise and transpose the rows that are listed from entry `first` on."""
    for lane in range(0, TILE_ROWS, 8):
        rows = s.row_indices[first + lane :]
        for f in range(0, X.shape[1], 8):
            block = (
                _load_normalized(X, rows[0], f, s),
                _load_normalized(X, rows[1], f, s),
                _load_normalized(X, rows[2], f, s),
                _load_normalized(X, rows[3], f, s),
                _load_normalized(X, rows[4], f, s),
                _load_normalized(X, rows[5], f, s),
                _load_normalized(X, rows[6], f, s),
                _load_normalized(X, rows[7], f, s),
            )
            store_transposed(s.tile, f * TILE_ROWS + lane, TILE_ROWS, block)


@jit_inline
def _update_best_two(state: tuple, rdists: Array, j: int) -> tuple:
    best, second, labels = state
    return (
        minimum(rdists, best),
        minimum(second, maximum(best, rdists)),
        where(rdists < best, j, labels),
    )


@jit_inline
def _search_tile(d: int, slot_count: int, unit: float, s: ScanBuffers) -> int:
    """Fill `s.labels` and `s.bounds` for the tile from the first `slot_count` centres, and return a
    mask of the labels that are the nearest of those for certain."""
    zero, stride = splat(np.float32(0), TILE_ROWS), s.centers.shape[1]
    state = splat_like(zero, np.inf), splat_like(zero, np.inf), splat(np.int32(0), TILE_ROWS)
    for j in range(0, slot_count, 4):
        a = splat_like(zero, load_item(s.norms, j))
        b = splat_like(zero, load_item(s.norms, j + 1))
        c = splat_like(zero, load_item(s.norms, j + 2))
        e = splat_like(zero, load_item(s.norms, j + 3))
        for f in range(d):
            x, offset = load(s.tile, f * TILE_ROWS, TILE_ROWS), j * stride + f
            a = multiply_add(x, splat_like(x, load_item(s.centers, offset)), a)
            b = multiply_add(x, splat_like(x, load_item(s.centers, offset + stride)), b)
            c = multiply_add(x, splat_like(x, load_item(s.centers, offset + 2 * stride)), c)
            e = multiply_add(x, splat_like(x, load_item(s.centers, offset + 3 * stride)), e)
        state = _update_best_two(state, a, load_item(s.center_order, j))
        state = _update_best_two(state, b, load_item(s.center_order, j + 1))
        state = _update_best_two(state, c, load_item(s.center_order, j + 2))
        state = _update_best_two(state, e, load_item(s.center_order, j + 3))
    (best, second, labels), norms, error = state, zero, _get_relative_error(d)
    for f in range(d):
        x = load(s.tile, f * TILE_ROWS, TILE_ROWS)
        norms = multiply_add(x, x, norms)
    # The nearest centre's own error follows from |c|² ≤ 2·|x|² + 2·|x − c|².
    upper = (best + norms * (1 + 6 * error) + 1e-30) * (1 / max(1 - 5 * error, 0.0))
    lower = maximum(second + norms * (1 - error), zero)
    store(s.labels, 0, labels)
    store(s.bounds, 0, cast(lane_sqrt(upper), np.float64) * (unit * (1 + _MARGIN)))
    store(s.bounds, TILE_ROWS, cast(lane_sqrt(lower), np.float64) * (unit * (1 - _MARGIN)))
    if slot_count < len(s.norms):
        nearest = lane_sqrt(where(norms < 1e26, maximum(best + norms * (1 - error), zero), zero))
        store(s.bounds, 2 * TILE_ROWS, cast(nearest, np.float64) * (unit * (1 - _MARGIN)))
    return mask_to_bits((upper < minimum(lower, 1e28)) & (norms < 1e26))


@jit_inline
def _add_square(params: Array, f: int, rdists: Array, delta: Array) -> Array:
    term = delta * delta
    return rdists + (term * load_item(params, f + 1) if len(params) > 1 else term)


@jit_inline
def _search_exactly(params: Array, X: Array, first: int, centers: Array, s: ScanBuffers) -> None:
    """Fill `s.labels` and `s.bounds` for the eight rows that are listed from entry `first` on."""
    (k, d), far = centers.shape, splat(np.inf, 8)
    for lane in range(8):
        for f in range(d):
            s.exact_tile[f, lane] = load_item(X, load_item(s.row_indices, first + lane) * d + f)
    state = far, far, splat(0, 8)
    for j in range(0, k, 4):  # An rdist is one dependency chain, so compute four.
        a = b = c = e = splat(0.0, 8)
        j1, j2, j3 = min(j + 1, k - 1), min(j + 2, k - 1), min(j + 3, k - 1)
        for f in range(d):
            x = load(s.exact_tile, f * 8, 8)
            a = _add_square(params, f, a, x - load_item(centers, j * d + f))
            b = _add_square(params, f, b, x - load_item(centers, j1 * d + f))
            c = _add_square(params, f, c, x - load_item(centers, j2 * d + f))
            e = _add_square(params, f, e, x - load_item(centers, j3 * d + f))
        state = _update_best_two(state, a, j)
        state = _update_best_two(state, b if j + 1 < k else far, j1)
        state = _update_best_two(state, c if j + 2 < k else far, j2)
        state = _update_best_two(state, e if j + 3 < k else far, j3)
    store(s.labels, 0, state[2])
    store(s.bounds, 0, lane_sqrt(state[0]) * (1 + _MARGIN) + _MIN_DISTANCE)
    store(s.bounds, TILE_ROWS, lane_sqrt(minimum(state[1], 1e300)) * (1 - _MARGIN))


@jit_inline
def _list_unproven_rows(
    start: int, stop: int, drift: Array, max_drift: float, labels: Array, bounds: Array, out: Array
) -> int:
    """Widen Hamerly's bounds, list the rows left undecided, and return the count.

    A listed row keeps its lower bound, which still holds for the centres that did not move.
    """
    count = 0
    for i in range(start, stop):
        upper = load(bounds, i, 1) + load_item(drift, load_item(labels, i))
        old_lower = load(bounds, bounds.shape[1] + i, 1)
        lower = old_lower - max_drift
        store(bounds, i, upper)
        store(bounds, bounds.shape[1] + i, where(upper < lower, lower, old_lower))
        store(out, count, splat(i, 1))
        count += 1 - mask_to_bits(upper < lower)
    return count


@jit_inline
def _store_results(first: int, count: int, s: ScanBuffers, labels: Array, bounds: Array) -> None:
    """Copy `s.labels` and `s.bounds` to the `count` rows that are listed from entry `first` on."""
    n, row = bounds.shape[1], load_item(s.row_indices, first)
    if count == TILE_ROWS and load_item(s.row_indices, first + count - 1) == row + count - 1:
        store(labels, row, load(s.labels, 0, TILE_ROWS))
        if n:
            store(bounds, row, load(s.bounds, 0, TILE_ROWS))
            store(bounds, n + row, load(s.bounds, TILE_ROWS, TILE_ROWS))
        return
    for lane in range(count):
        row = load_item(s.row_indices, first + lane)
        store(labels, row, load(s.labels, lane, 1))
        if n:
            store(bounds, row, load(s.bounds, lane, 1))
            store(bounds, n + row, load(s.bounds, TILE_ROWS + lane, 1))


@jit_inline
def _merge_results(
    first: int, count: int, slot_count: int, mask: int, s: ScanBuffers, labels: Array, bounds: Array
) -> int:
    """`_store_results` after a search of only the moved centres. The old bounds cover the others.

    `mask` is that of `_search_tile`. Returns a mask of the rows whose label is now decided.
    """
    n, decided = bounds.shape[1], 0
    for lane in range(count):
        row = load_item(s.row_indices, first + lane)
        label, upper, lower = load(labels, row, 1), load(bounds, row, 1), load(bounds, n + row, 1)
        is_searched = load(s.center_order, len(s.norms) + load_item(labels, row), 1) < slot_count
        upper = where(is_searched, load(s.bounds, lane, 1), upper)
        others = load(s.bounds, TILE_ROWS + lane, 1), load(s.bounds, 2 * TILE_ROWS + lane, 1)
        lower = minimum(where(is_searched, others[0], others[1]), lower)
        store(labels, row, where(is_searched, load(s.labels, lane, 1), label))
        store(bounds, row, upper)
        store(bounds, n + row, lower)
        decided |= (
            mask_to_bits(upper < lower) & (mask >> lane | ~mask_to_bits(is_searched))
        ) << lane
    return decided


@jit_compile
def scan_rows(
    start: int,
    stop: int,
    params: Array,
    X: Array,
    centers: Array,
    drift: Array,
    labels: Array,
    bounds: Array,
    s: ScanBuffers,
) -> None:
    """`find_nearest_center` for a range of rows, with `NO_DRIFT` and `NO_BOUNDS` for None."""
    (problem_count, k, d), entries = centers.shape, s.row_indices
    n = len(X) // problem_count
    for problem in range(start // n, (stop - 1) // n + 1):
        own_drift, max_drift = drift[problem * k : problem * k + k], 0.0
        for distance in own_drift:
            max_drift = max(max_drift, distance)
        if len(drift) and max_drift == 0:
            continue
        begin, end = max(start, problem * n), min(stop, problem * n + n)
        has_bounds = len(drift) > 0 and bounds.shape[1] > 0
        moved_count = _order_centers(k, own_drift, s)
        skips_unmoved = has_bounds and moved_count < _MAX_MOVED_FRACTION * k - _MERGE_COST / (d + 5)
        unit = _normalize_centers(params, X, begin, centers[problem], s)
        for base in range(begin, end, _BATCH_ROWS):
            count = min(_BATCH_ROWS, end - base)
            if has_bounds:
                count = _list_unproven_rows(
                    base, base + count, own_drift, max_drift, labels, bounds, entries
                )
            else:
                for i in range(count):
                    entries[i] = base + i
            store(entries, count, splat(base, TILE_ROWS))  # Padding that is safe to read.
            for stage in range(1 - skips_unmoved, 2):  # The moved centres, and then all of them.
                slot_count, undecided = len(s.norms) if stage else moved_count, 0
                for first in range(0, count, TILE_ROWS):
                    size = min(TILE_ROWS, count - first)
                    _fill_tile(X, first, s)
                    mask = _search_tile(d, slot_count, unit, s)
                    if stage:
                        _store_results(first, size, s, labels, bounds)
                    else:
                        mask = _merge_results(first, size, slot_count, mask, s, labels, bounds)
                    mask = ~mask & ((1 << size) - 1)
                    while mask:
                        entries[undecided] = entries[first + find_lowest_bit(mask)]
                        mask, undecided = mask & (mask - 1), undecided + 1
                count = undecided
            for first in range(0, count, 8):
                _search_exactly(params, X, first, centers[problem], s)
                _store_results(first, min(8, count - first), s, labels, bounds)


def estimate_row_work(k: int, d: int) -> int:
    """Return the cost of scanning `k` centres of `d` features for one row, in multiplications."""
    return (k + 12) * (d + 5)


def create_bounds(row_count: int, k: int, d: int) -> Array:
    """Allocate Hamerly's bounds, or return `NO_BOUNDS` if a search costs less than their test."""
    return np.empty((2, row_count)) if estimate_row_work(k, d) > 400 else NO_BOUNDS


def compute_drift(shifts: Array) -> Array:
    """Return upper bounds on the distances that centres moved, given their squared `shifts`."""
    return np.sqrt(shifts) * (1 + _MARGIN)


def find_nearest_center(
    X: Array,
    centers: Array,
    metric_spec: MetricSpec,
    labels: Array,
    bounds: Array = NO_BOUNDS,
    shifts: Array | None = None,
) -> None:
    """Set `labels` (b·n,) to the nearest of `centers` (b, k, d) for each row of `X` (b·n, d).

    The metric is Euclidean, and row i belongs to problem i // n. With the squared `shifts` (b·k,)
    of the centres since the last call, rows whose `bounds` still hold are skipped.
    """
    _, k, d = centers.shape
    arrays = np.ascontiguousarray(X), np.ascontiguousarray(centers)
    drift = NO_DRIFT if shifts is None else compute_drift(shifts)
    args = get_metric_params(metric_spec), *arrays, drift, labels, bounds

    def process_range(start: int, stop: int) -> None:
        scan_rows(start, stop, *args, create_scan_buffers(k, d))

    min_grain = max(_BATCH_ROWS, 2**24 // estimate_row_work(k, d))
    run_parallel(process_range, len(X), choose_grain(len(X), min_grain, multiple=TILE_ROWS))
