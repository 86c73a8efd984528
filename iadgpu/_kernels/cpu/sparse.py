"""Loops over CSR rows, given as `SparseRows.csr`. A GPU uses dense blocks instead."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._core.sparse import SparseRows
from iadgpu._core.threads import get_thread_count, run_parallel
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cpu.lanes import (
    lane_min,
    load,
    load_item,
    multiply_add,
    prefetch,
    splat,
    store,
)
from iadgpu._kernels.cpu.metrics import accumulate_rdist, get_metric_params
from iadgpu._kernels.epilogue import DOT
from iadgpu._kernels.structures import INVALID_INDEX, MAX, SUM, FixedPoint, MetricSpec

CSR = tuple[Array, Array, Array]

# A difference of sums over m terms has an error under 4·m·2**-53 times those sums. Where it is at
# least m times this fraction of them, its relative error is under 1e-10.
_MIN_FRACTION_PER_TERM = 5e-6
_UNDERFLOW = 1e-280
_CENTER_LANES = 8  # One cache line.
_PREFETCH_ENTRIES = 6
# Only the common cases are specialised, since each takes seconds to compile. Any other metric code
# is a run-time argument.
_SQUARES, _ANY_CODE = MetricSpec(SUM, 2.0).code, -2


def _get_kernel(build: Callable[[int], Any], metric_spec: MetricSpec | None) -> Any:
    """Return the kernel for `metric_spec`, with its code and parameters bound."""
    code = DOT if metric_spec is None else metric_spec.code
    params = np.empty(0) if metric_spec is None else get_metric_params(metric_spec)
    kernel = build(code if code in (DOT, _SQUARES) else _ANY_CODE)
    return lambda start, stop, *arguments: kernel(start, stop, code, params, *arguments)


@jit_inline
def _compute_term(code: int, params: Array, column: int, delta: float) -> float:
    return lane_min(accumulate_rdist(code, params, column, splat(0.0, 1), splat(delta, 1)))


@jit_inline
def _merge_rows(code: int, params: Array, A: CSR, i: int, B: CSR, j: int) -> float:
    """Return the exact rdist. A column that neither row stores would add exactly 0."""
    a, a_end, b, b_end, rdist = A[0][i], A[0][i + 1], B[0][j], B[0][j + 1], splat(0.0, 1)
    while a < a_end or b < b_end:
        a_column = load_item(A[1], a) if a < a_end else INVALID_INDEX
        b_column = load_item(B[1], b) if b < b_end else INVALID_INDEX
        x = load_item(A[2], a) if a_column <= b_column else 0.0
        y = load_item(B[2], b) if b_column <= a_column else 0.0
        rdist = accumulate_rdist(code, params, min(a_column, b_column), rdist, splat(x - y, 1))
        a, b = a + (a_column <= b_column), b + (b_column <= a_column)
    return lane_min(rdist)


@functools.cache
def _build_pair_kernel(static_code: int) -> Any:
    @jit_compile
    def fill_pairs(
        start: int,
        stop: int,
        code: int,
        params: Array,
        A: CSR,
        a: Array,
        B: CSR,
        b: Array,
        out: Array,
    ) -> None:
        code = code if static_code == _ANY_CODE else static_code
        for pair in range(start, stop):
            out[pair] = _merge_rows(code, params, A, a[pair], B, b[pair])

    return fill_pairs


def compute_pair_rdists(
    A: SparseRows, a: Array, B: SparseRows, b: Array, metric_spec: MetricSpec
) -> Array:
    """Return the exact rdist between rows `a[i]` of `A` and `b[i]` of `B`; both are int64."""
    out, a, b = np.empty(len(a)), np.ascontiguousarray(a), np.ascontiguousarray(b)
    arguments = A.csr, a, B.csr, b, out
    run_parallel(_get_kernel(_build_pair_kernel, metric_spec), len(out), 4096, *arguments)
    return out


def compute_norms(A: SparseRows, metric_spec: MetricSpec) -> Array:
    """Return the exact rdist between each row and the origin."""
    origin, rows = A[:0], np.arange(len(A))
    origin = SparseRows(np.zeros(2, np.int64), origin.columns, origin.values, A.shape[1])
    return compute_pair_rdists(A, rows, origin, np.zeros_like(rows), metric_spec)


@functools.cache
def _build_matrix_kernel(static_code: int) -> Any:
    @jit_compile
    def fill_rows(
        start: int,
        stop: int,
        code: int,
        params: Array,
        A: CSR,
        B: CSR,
        T: CSR,
        norms: Array,
        out: Array,
    ) -> None:
        code = code if static_code == _ANY_CODE else static_code
        for i in range(start, stop):
            row, norm = out[i], 0.0
            row[:] = 0.0
            for entry in range(A[0][i], A[0][i + 1]):
                column, x = A[1][entry], A[2][entry]
                term = 0.0 if static_code == DOT else _compute_term(code, params, column, x)
                norm += term
                for other in range(T[0][column], T[0][column + 1]):
                    j, y = load_item(T[1], other), load_item(T[2], other)
                    if static_code == DOT:
                        overlap = x * y
                    else:
                        overlap = term + _compute_term(code, params, column, y)
                        overlap -= _compute_term(code, params, column, x - y)
                    store(row, j, load(row, j, 1) + overlap)
            if static_code != DOT:
                for j in range(len(row)):
                    term_count = A[0][i + 1] - A[0][i] + B[0][j + 1] - B[0][j] + 8
                    both = norm + norms[j]
                    row[j] = both - row[j]
                    if not row[j] > term_count * _MIN_FRACTION_PER_TERM * both + _UNDERFLOW:
                        row[j] = _merge_rows(code, params, A, i, B, j)

    return fill_rows


class InvertedIndex:
    """The rows `B` by column, so that a pair of rows costs only the columns that they share."""

    def __init__(self, B: SparseRows, metric_spec: MetricSpec | None) -> None:
        assert metric_spec is None or metric_spec.reduction != MAX
        transposed = B.with_values(B.csr[2]).to_matrix().tocsc()
        offsets, rows = transposed.indptr.astype(np.int64), transposed.indices.astype(np.int32)
        norms = np.empty(0) if metric_spec is None else compute_norms(B, metric_spec)
        self._arguments, self._row_count = (B.csr, (offsets, rows, transposed.data), norms), len(B)
        self._kernel = _get_kernel(_build_matrix_kernel, metric_spec)

    def compute_rdists(self, A: SparseRows) -> Array:
        """Return the rdists (n, m) within 1e-10 relative, or without a metric the dot products."""
        out = np.empty((len(A), self._row_count))
        arguments = A.csr, *self._arguments, out
        run_parallel(self._kernel, len(A), 2**16 // max(self._row_count, 1), *arguments)
        return out


@jit_compile
def _assign_rows(
    start: int, stop: int, X: CSR, table: Array, norms: Array, dots: Array, labels: Array
) -> None:
    """`table` (d, k rounded up) holds w·c for each centre c; `norms` those of centres and rows."""
    width = table.shape[1]
    for i in range(start, stop):
        for lane in range(0, width, _CENTER_LANES):
            store(dots, lane, splat(0.0, _CENTER_LANES))
        for entry in range(X[0][i], X[0][i + 1]):
            x, offset = splat(load_item(X[2], entry), _CENTER_LANES), load_item(X[1], entry) * width
            upcoming = load_item(X[1], min(entry + _PREFETCH_ENTRIES, len(X[1]) - 1)) * width
            for lane in range(0, width, _CENTER_LANES):
                prefetch(table, upcoming + lane)
                weights = load(table, offset + lane, _CENTER_LANES)
                store(dots, lane, multiply_add(x, weights, load(dots, lane, _CENTER_LANES)))
        best, best_upper, other_lower, best_lower = 0, np.inf, np.inf, np.inf
        for j in range(len(norms[0])):
            score = norms[0][j] - 2 * dots[j]
            # It covers the rounding of this score and of the exact rdist.
            error = (len(table) + 8) * 2.0**-50 * (norms[0][j] + norms[1][i]) + _UNDERFLOW
            if score + error < best_upper:
                other_lower = min(other_lower, best_lower)
                best, best_upper, best_lower = j, score + error, score - error
            else:
                other_lower = min(other_lower, score - error)
        labels[i] = best if other_lower > best_upper else -1


@jit_compile
def _transpose_centers(start: int, stop: int, centers: Array, table: Array) -> None:
    for first in range(start, stop, 64):
        for j in range(len(centers)):
            for column in range(first, min(first + 64, stop)):
                table[column, j] = centers[j, column]


def find_nearest_center(
    X: SparseRows, row_norms: Array, centers: Array, metric_spec: MetricSpec, labels: Array
) -> None:
    """Set `labels` to each row's nearest dense centre, or to -1 where rounding could decide it."""
    (k, d), w = centers.shape, metric_spec.w
    weighted = np.ascontiguousarray(centers if w is None else centers * w)
    table = np.zeros((d, k + -k % _CENTER_LANES))
    run_parallel(_transpose_centers, d, 2**18 // k, weighted, table)
    norms = np.einsum("ij,ij->i", weighted, centers), row_norms

    def assign_range(start: int, stop: int) -> None:
        _assign_rows(start, stop, X.csr, table, norms, np.empty(table.shape[1]), labels)

    run_parallel(assign_range, len(X), 2**16 // table.shape[1])


@functools.cache
def _build_center_kernel(static_code: int) -> Any:
    @jit_compile
    def fill_rdists(
        start: int,
        stop: int,
        code: int,
        params: Array,
        X: CSR,
        Y: Array,
        norms: Array,
        partners: Array,
        out: Array,
    ) -> None:
        code = code if static_code == _ANY_CODE else static_code
        for i in range(start, stop):
            partner, shared, rdist = Y[partners[i]], 0.0, 0.0
            for entry in range(X[0][i], X[0][i + 1]):
                column = load_item(X[1], entry)
                y = load_item(partner, column)
                shared += _compute_term(code, params, column, y)
                rdist += _compute_term(code, params, column, load_item(X[2], entry) - y)
            rdist += norms[partners[i]] - shared
            if not rdist > norms[partners[i]] / 1024:  # Cancellation would exceed 10 bits.
                rdist, entry = 0.0, X[0][i]
                for column in range(len(partner)):
                    is_stored = entry < X[0][i + 1] and X[1][entry] == column
                    x = X[2][entry] if is_stored else 0.0
                    rdist += _compute_term(code, params, column, x - partner[column])
                    entry += is_stored
            out[i] = rdist

    return fill_rdists


def compute_center_rdists(
    X: SparseRows, Y: Array, metric_spec: MetricSpec, partners: Array
) -> Array:
    """Return the squared distance between row i of `X` and the dense row `partners[i]` of `Y`."""
    assert metric_spec.is_euclidean
    Y, out = np.ascontiguousarray(Y, np.float64), np.empty(len(X))
    norms = np.sum(Y * Y if metric_spec.w is None else Y * Y * metric_spec.w, axis=1)
    arguments = X.csr, Y, norms, partners.astype(np.int32), out
    run_parallel(_get_kernel(_build_center_kernel, metric_spec), len(X), 4096, *arguments)
    return out


@jit_inline
def _add_value(value: float, fixed: FixedPoint, sums: Array, group: int, column: int) -> None:
    rest = value * fixed.scales[column]
    for limb in range(fixed.limbs):
        digit = np.int64(rest)
        sums[group, limb, column] += digit
        rest = (rest - digit) * float(1 << fixed.bits)


@jit_compile
def _add_rows(
    start: int,
    stop: int,
    X: CSR,
    rows: Array,
    weights: Array,
    fixed: FixedPoint,
    groups: Array,
    sums: Array,
) -> None:
    for i, row in enumerate(rows):
        if start <= groups[i] < stop:
            for entry in range(X[0][row], X[0][row + 1]):
                _add_value(X[2][entry] * weights[i], fixed, sums, groups[i], X[1][entry])
            _add_value(weights[i], fixed, sums, groups[i], sums.shape[2] - 1)


def add_rows(
    X: SparseRows, rows: Array, weights: Array, fixed: FixedPoint, groups: Array, sums: Array
) -> None:
    """Add `weights[i]` times row `rows[i]` to the fixed-point sums of `groups[i]`, if ≥ 0.

    Each thread owns a range of groups.
    """
    grain = -(-len(sums) // min(get_thread_count(), 1 + len(rows) // 1024))
    order = np.argsort(groups, kind="stable")  # One group's sums then stay in the cache.
    rows, weights, groups = rows[order], weights[order], groups[order]
    arguments = X.csr, rows.astype(np.int64), weights, fixed, groups.astype(np.int32), sums
    run_parallel(_add_rows, len(sums), grain, *arguments)


@jit_compile
def _scan_entries(columns: Array, values: Array, table: Array) -> None:
    for column, value in zip(columns, values):  # noqa: B905 (Numba has no `strict`.)
        value = np.inf if np.isnan(value) else value
        table[column, 0] = min(table[column, 0], value)
        table[column, 1] = max(table[column, 1], value)
        table[column, 2] = min(table[column, 2], abs(value) if value != 0 else np.inf)
        table[column, 3] += 1


def compute_column_ranges(X: SparseRows) -> np.ndarray:
    """Return each column's minimum, maximum and smallest non-zero magnitude: (3, d)."""
    table = np.tile([np.inf, -np.inf, np.inf, 0.0], (X.shape[1], 1))
    _scan_entries(*X.csr[1:], table)
    low, high, min_magnitude, counts = table.T
    has_zero = counts < len(X)
    return np.array(
        [
            np.where(has_zero & (low > 0), 0, low),
            np.where(has_zero & (high < 0), 0, high),
            min_magnitude,
        ]
    )
