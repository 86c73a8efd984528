"""Fixed-point sums of rows, and their means."""

import triton.language as tl

from iadgpu._kernels import arithmetic
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.helpers.lists import (
    append_rows,
    create_row_list,
    get_list_length,
    load_entries,
)
from iadgpu._kernels.cuda.launch import count_blocks, jit, launch_kernel
from iadgpu._kernels.cuda.metrics import jit_shared
from iadgpu._kernels.cuda.rows import as_contiguous, get_tile_constants
from iadgpu._kernels.structures import FixedPoint, RowList
from iadgpu._kernels.tuning import CUDA

_add_exactly = jit_shared(arithmetic.add_exactly)
_divide_exactly = jit_shared(arithmetic.divide_exactly)


@jit
def _add_elements(
    remainder: Array,
    radix: Array,
    target: Array,
    IS_ONE_GROUP: tl.constexpr,
    LIMBS: tl.constexpr,
    D: tl.constexpr,
) -> None:
    for limb in tl.static_range(LIMBS):
        integers = remainder.to(tl.int64)
        remainder = (remainder - integers.to(tl.float64)) * radix
        if IS_ONE_GROUP:
            integers = tl.sum(integers, 0)
        # Nearly every float32 fits in its first limb, which spares the other atomics.
        tl.atomic_add(target + limb * (D + 1), integers, integers != 0, "relaxed")


@jit
def add_tile(
    X: Array,
    weights: Array,
    scales: Array,
    radix: Array,
    rows: Array,
    signs: Array,
    sums: Array,
    groups: Array,
    LIMBS: tl.constexpr,
    D: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Add `rows` times `signs` (1, -1 or 0) to `groups`: one for each row, or a scalar for all."""
    IS_ONE_GROUP: tl.constexpr = len(groups.shape) == 0
    weight, mask = signs.to(tl.float64), signs != 0
    if weights is not None:
        weight *= tl.load(weights + rows)
    target = sums + groups.to(tl.int64) * (LIMBS * (D + 1))
    for start in range(0, D, COLUMNS):
        if COLUMNS == 1:
            column = tl.load(X + rows * D + start, mask, 0).to(tl.float64) * weight
            _add_elements(
                column * tl.load(scales + start), radix, target + start, IS_ONE_GROUP, LIMBS, D
            )
        else:
            f = start + tl.arange(0, COLUMNS)
            x = tl.load(X + rows[:, None] * D + f[None, :], mask[:, None] & (f < D)[None, :], 0)
            values = x.to(tl.float64) * weight[:, None] * tl.load(scales + f, f < D, 0)[None, :]
            targets = target + f if IS_ONE_GROUP else target[:, None] + f[None, :]
            _add_elements(values, radix, targets, IS_ONE_GROUP, LIMBS, D)
    WEIGHT_LIMBS: tl.constexpr = 1 if weights is None else LIMBS
    _add_elements(weight * tl.load(scales + D), radix, target + D, IS_ONE_GROUP, WEIGHT_LIMBS, D)


@jit
def _add_rows(
    X: Array,
    weights: Array,
    scales: Array,
    radix: Array,
    row_indices: Array,
    row_list: Array,
    length: Array,
    n: Array,
    groups: Array,
    previous: Array,
    sums: Array,
    LIMBS: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    count = get_list_length(length, n)
    for start in range(tl.program_id(0) * ROWS, count, tl.num_programs(0) * ROWS):
        entry, mask = load_entries(row_list, start, count, ROWS)
        rows = entry if row_indices is None else tl.load(row_indices + entry)
        for side in tl.static_range(1 if previous is None else 2):
            group = tl.load((previous if side else groups) + entry)
            signs = tl.where(mask & (group >= 0), 1 - 2 * side, 0)
            min_group, max_group = tl.min(group), tl.max(group)
            if min_group < max_group:
                add_tile(X, weights, scales, radix, rows, signs, sums, group, LIMBS, D, COLUMNS)
            elif min_group >= 0:  # Atomics on one address serialise, so sum the tile first.
                add_tile(X, weights, scales, radix, rows, signs, sums, min_group, LIMBS, D, COLUMNS)


def get_fixed_point_args(X: Array, weights: Array | None, fixed_format: FixedPoint) -> tuple:
    """Return the leading arguments of `add_tile`."""
    return as_contiguous(X), weights, fixed_format.scales, 2.0**fixed_format.bits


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
    d = X.shape[1]
    tile = get_tile_constants(d, 256) if d > 4 else {"D": d, "ROWS": 32, "COLUMNS": 1}
    args = (
        *get_fixed_point_args(X, weights, fixed_format),
        row_indices,
        *(row_list or (None, None)),
        len(groups),
    )
    programs = min(count_blocks(len(groups), tile["ROWS"]), 4 * CUDA.resident_programs)
    launch_kernel(
        _add_rows,
        programs,
        *args,
        groups,
        previous,
        sums,
        LIMBS=fixed_format.limbs,
        **tile,
        num_warps=1,
    )


@jit
def _changed_kernel(
    labels: Array, previous: Array, n: Array, row_indices: Array, length: Array, ROWS: tl.constexpr
) -> None:
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    is_changed = tl.load(labels + rows, rows < n, 0) != tl.load(previous + rows, rows < n, 0)
    append_rows(row_indices, length, rows, is_changed)


def find_changed_rows(labels: Array, previous: Array) -> RowList:
    """Return the indices at which `labels` and `previous` differ."""
    changed = create_row_list(labels, len(labels))
    launch_kernel(
        _changed_kernel,
        count_blocks(len(labels), 1024),
        labels,
        previous,
        len(labels),
        *changed,
        ROWS=1024,
    )
    return changed


@jit
def _sum_columns(pointers: Array, radix: Array, LIMBS: tl.constexpr, D: tl.constexpr) -> Array:
    high = tl.zeros(pointers.shape, tl.float64)
    low, unit = high, radix / radix
    for limb in tl.static_range(LIMBS):
        integers = tl.load(pointers + limb * (D + 1))
        head = (integers >> 26) << 26
        high, low = _add_exactly(high, low, head.to(tl.float64) * unit)
        high, low = _add_exactly(high, low, (integers - head).to(tl.float64) * unit)
        unit /= radix
    return _add_exactly(high, 0.0, low)


@jit
def _means_kernel(
    sums: Array,
    scales: Array,
    radix: Array,
    fallback: Array,
    k: Array,
    out: Array,
    weights: Array,
    LIMBS: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    groups, mask = load_entries(None, tl.program_id(0) * ROWS, k, ROWS)
    pointers = sums + groups[:, None] * (LIMBS * (D + 1))
    weight, weight_low = _sum_columns(pointers + D, radix, LIMBS, D)
    tl.store(weights + groups[:, None], weight / tl.load(scales + D), mask[:, None])
    for start in range(0, D, COLUMNS):
        f = tl.minimum(start + tl.arange(0, COLUMNS), D - 1)[None, :]
        high, low = _sum_columns(pointers + f, radix, LIMBS, D)
        mean = _divide_exactly(high, low, weight, weight_low) * (
            tl.load(scales + D) / tl.load(scales + f)
        )
        offsets = groups[:, None] * D + f
        tl.store(
            out + offsets, tl.where(weight == 0, tl.load(fallback + offsets), mean), mask[:, None]
        )


def compute_means(
    sums: Array, fixed_format: FixedPoint, fallback: Array, out: Array, weights: Array
) -> None:
    """Fill the means `out` (k, d) and `weights` (k,). A group of weight 0 gets its `fallback`."""
    k, tile = len(out), get_tile_constants(out.shape[1], 256)
    args = (
        sums,
        fixed_format.scales,
        2.0**fixed_format.bits,
        as_contiguous(fallback),
        k,
        out,
        weights,
    )
    launch_kernel(
        _means_kernel, count_blocks(k, tile["ROWS"]), *args, LIMBS=fixed_format.limbs, **tile
    )
