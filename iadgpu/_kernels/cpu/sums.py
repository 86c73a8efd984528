"""Fixed-point sums of rows, and their means."""

import math
import threading
from typing import Any

import numpy as np

from iadgpu._core.arrays import PARALLEL_GRAIN
from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._core.threads import get_thread_count, run_parallel
from iadgpu._kernels import arithmetic
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cpu.lanes import (
    cast,
    load,
    load_item,
    mask_to_bits,
    prefetch,
    store,
    to_small_integers,
    truncate_lanes,
)
from iadgpu._kernels.cpu.rows import NO_ROWS
from iadgpu._kernels.structures import FixedPoint, RowList

NO_WEIGHTS = np.empty(0)
_NO_GROUPS = np.empty(0, np.int32)

_add_exactly = jit_inline(arithmetic.add_exactly)
_divide_exactly = jit_inline(arithmetic.divide_exactly)


@jit_compile
def _add_row_extended(
    X: Array, weight: float, fixed_format: FixedPoint, row: int, sums: Array, group: int
) -> None:
    """Add w·x as a mantissa and an integer exponent, so that the product cannot underflow."""
    d, radix = X.shape[1], float(1 << fixed_format.bits)
    weight_mantissa, weight_exponent = math.frexp(weight)
    for f in range(d + 1):
        mantissa, exponent = math.frexp(np.float64(load_item(X, row * d + f)) if f < d else 1.0)
        shift = fixed_format.max_exponent - exponent - weight_exponent
        remainder = (
            mantissa * weight_mantissa * float(1 << (fixed_format.bits - shift % fixed_format.bits))
        )
        limb = shift // fixed_format.bits
        while remainder != 0 and 0 <= limb < fixed_format.limbs:
            digit = np.int64(remainder)
            sums[group, limb, f] += digit
            remainder, limb = (remainder - digit) * radix, limb + 1


@jit_inline
def add_row(
    X: Array, weights: Array, fixed_format: FixedPoint, row: int, sign: int, sums: Array, group: int
) -> None:
    """Add `row` to the sums of `group`, or with `sign` -1 subtract it. `weights` may be empty."""
    d, radix = X.shape[1], float(1 << fixed_format.bits)
    weight = sign * (load_item(weights, row) if len(weights) else 1.0)
    if fixed_format.is_extended:
        _add_row_extended(X, weight, fixed_format, row, sums, group)
        return
    for f in range(0, d - 3, 4):
        remainders = (
            cast(load(X, row * d + f, 4), np.float64) * weight * load(fixed_format.scales, f, 4)
        )
        offset = group * fixed_format.limbs * (d + 1) + f
        for _ in range(fixed_format.limbs):
            limbs = truncate_lanes(remainders)
            store(sums, offset, load(sums, offset, 4) + to_small_integers(limbs))
            # Nearly every float32 fits in its first limb.
            if not mask_to_bits(remainders != limbs):
                break
            remainders, offset = (remainders - limbs) * radix, offset + d + 1
    for f in range(d - d % 4, d + 1):
        remainder = (load_item(X, row * d + f) * weight if f < d else weight) * load_item(
            fixed_format.scales, f
        )
        offset = group * fixed_format.limbs * (d + 1) + f
        for _ in range(fixed_format.limbs):
            limb = np.int64(remainder)
            store(sums, offset, load(sums, offset, 1) + limb)
            if remainder == limb:
                break
            remainder, offset = (remainder - limb) * radix, offset + d + 1


@jit_compile
def _add_rows(
    start: int,
    stop: int,
    X: Array,
    weights: Array,
    fixed_format: FixedPoint,
    row_indices: Array,
    entries: Array,
    groups: Array,
    previous: Array,
    sums: Array,
) -> None:
    count = len(entries) or len(groups)
    for i in range(count):
        entry = load_item(entries, i) if len(entries) else i
        prefetch_entry = (
            load_item(entries, min(i + 16, count - 1)) if len(entries) else min(i + 16, count - 1)
        )
        prefetch(
            X,
            (load_item(row_indices, prefetch_entry) if len(row_indices) else prefetch_entry)
            * X.shape[1],
        )
        row = load_item(row_indices, entry) if len(row_indices) else entry
        if start <= load_item(groups, entry) < stop:
            add_row(X, weights, fixed_format, row, 1, sums, load_item(groups, entry))
        if len(previous) and start <= load_item(previous, entry) < stop:
            add_row(X, weights, fixed_format, row, -1, sums, load_item(previous, entry))


def add_rows(
    X: Array,
    weights: Array | None,
    fixed_format: FixedPoint,
    row_indices: Array | None,
    row_list: RowList | None,
    groups: Array,
    previous: Array | None,
    sums: Array,
) -> None:
    """Add row `row_indices[i]` (or i) to `groups[i]`, and subtract it from `previous[i]` if ≥ 0.

    i runs over the entries of `row_list`, or over all of `groups` if that is None.
    """
    entries = NO_ROWS if row_list is None else row_list.indices
    if not (count := len(groups) if row_list is None else len(entries)):
        return
    args = _get_row_args(X, weights, fixed_format, row_indices)
    previous = _NO_GROUPS if previous is None else previous
    n_tasks = min(get_thread_count(), 1 + count * X.shape[1] // 2**16)
    if n_tasks == 1 or not _has_small_sums(sums, count * X.shape[1] // n_tasks):
        # Each thread owns a range of groups, so that none needs its own copy of the sums.
        grain = -(-len(sums) // n_tasks)
        run_parallel(_add_rows, len(sums), grain, *args, entries, groups, previous, sums)
        return
    lock = threading.Lock()

    def process_range(start: int, stop: int) -> None:
        own_entries = np.arange(start, stop) if row_list is None else entries[start:stop]
        _add_privately(lock, sums, *args, own_entries, groups, previous)

    run_parallel(process_range, count, -(-count // n_tasks))


def update_sums(
    X: Array,
    weights: Array | None,
    fixed_format: FixedPoint,
    row_indices: Array | None,
    groups: Array,
    previous: Array,
    sums: Array,
) -> None:
    """Move the rows whose entry of `groups` differs from `previous`, and then update `previous`."""
    n_tasks = min(get_thread_count(), len(groups) // PARALLEL_GRAIN)
    if n_tasks <= 1 or not _has_small_sums(sums, len(groups) // n_tasks):
        changed = find_changed_rows(groups, previous)
        add_rows(X, weights, fixed_format, row_indices, changed, groups, previous, sums)
        previous[...] = groups
        return
    args, lock = _get_row_args(X, weights, fixed_format, row_indices), threading.Lock()

    def process_range(start: int, stop: int) -> None:
        entries = (groups[start:stop] != previous[start:stop]).nonzero()[0] + start
        if len(entries):
            _add_privately(lock, sums, *args, entries, groups, previous)
            previous[start:stop] = groups[start:stop]

    run_parallel(process_range, len(groups), -(-len(groups) // n_tasks))


def _get_row_args(
    X: Array, weights: Array | None, fixed_format: FixedPoint, row_indices: Array | None
) -> tuple:
    """Return the arguments of `_add_rows` that describe the rows."""
    weights = NO_WEIGHTS if weights is None else weights
    row_indices = NO_ROWS if row_indices is None else row_indices
    return np.ascontiguousarray(X), weights, fixed_format, row_indices


def _has_small_sums(sums: Array, task_elements: int) -> bool:
    """Return whether a copy of `sums` is cheap relative to a task that reads `task_elements`."""
    return 2 * sums.size <= task_elements


def _add_privately(lock: threading.Lock, sums: Array, *args: Any) -> None:
    """Run `_add_rows` on a private copy of the sums. Integers add up to the same in any order."""
    private_sums = np.zeros_like(sums)
    _add_rows(0, len(sums), *args, private_sums)
    with lock:
        sums += private_sums


def find_changed_rows(labels: Array, previous: Array) -> RowList:
    """Return the indices at which `labels` and `previous` differ."""
    return RowList.from_mask(labels != previous)


@jit_inline
def _sum_column(
    sums: Array, fixed_format: FixedPoint, group: int, f: int
) -> tuple[float, float, int]:
    """Return `(high, low, exponent)`: the sum is (high + low)·2**exponent units of limb 0."""
    high, low, unit, exponent = 0.0, 0.0, 1.0, 0
    for limb in range(fixed_format.limbs):
        if fixed_format.is_extended and high + low == 0:  # Leading zeros would underflow `unit`.
            high, low, unit, exponent = 0.0, 0.0, 1.0, -fixed_format.bits * limb
        head = (sums[group, limb, f] >> 26) << 26
        high, low = _add_exactly(high, low, head * unit)
        high, low = _add_exactly(high, low, (sums[group, limb, f] - head) * unit)
        unit *= 1.0 / (1 << fixed_format.bits)
    high, low = _add_exactly(high, 0.0, low)
    return high, low, exponent


@jit_inline
def write_group_mean(
    sums: Array, fixed_format: FixedPoint, group: int, out: Array, row: int
) -> float:
    """Write the mean of `group` to `out[row]`, unless its weight is 0. Return its weight."""
    d = sums.shape[2] - 1
    weight, weight_low, weight_exponent = _sum_column(sums, fixed_format, group, d)
    for f in range(d if weight != 0 else 0):
        bits = 0
        for limb in range(fixed_format.limbs):
            bits |= sums[group, limb, f]
        if bits == 0:  # Common for sparse rows.
            out[row, f] = 0.0
            continue
        high, low, exponent = _sum_column(sums, fixed_format, group, f)
        ratio = _divide_exactly(high, low, weight, weight_low)
        if fixed_format.is_extended:
            out[row, f] = math.ldexp(ratio, exponent - weight_exponent)
        else:
            out[row, f] = ratio * (fixed_format.scales[d] / fixed_format.scales[f])
    if fixed_format.is_extended:
        return math.ldexp(weight, weight_exponent + fixed_format.max_exponent - fixed_format.bits)
    return weight / fixed_format.scales[d]


@jit_compile
def _means_kernel(
    start: int, stop: int, sums: Array, fixed_format: FixedPoint, out: Array, weights: Array
) -> None:
    for group in range(start, stop):
        weights[group] = write_group_mean(sums, fixed_format, group, out, group)


def compute_means(
    sums: Array, fixed_format: FixedPoint, fallback: Array, out: Array, weights: Array
) -> None:
    """Fill the means `out` (k, d) and `weights` (k,). A group of weight 0 gets its `fallback`."""
    out[...] = fallback
    run_parallel(_means_kernel, len(sums), 2**16 // sums.shape[2], sums, fixed_format, out, weights)
