"""Pairwise matrices, computed in register tiles.

The dot-product form uses the same loop as subtraction, not BLAS: its float32 sums must restart
every `FLOAT32_SUM_LENGTH` features, and an element must not depend on its position in a block.
"""

import functools
import math
from typing import Any

import numpy as np

from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._core.threads import choose_grain, run_parallel
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cpu.combine import add_rows
from iadgpu._kernels.cpu.epilogue import apply_epilogue
from iadgpu._kernels.cpu.lanes import (
    HAS_WIDE_REGISTERS,
    cast,
    find_lowest_bit,
    lane_sum,
    load,
    load_item,
    mask_to_bits,
    maximum,
    multiply_add,
    splat,
    splat_like,
    store,
)
from iadgpu._kernels.cpu.metrics import (
    accumulate_rdist,
    finalize_rdist,
    get_metric_params,
    get_reduction,
    has_box_bound,
)
from iadgpu._kernels.epilogue import DOT, FLOAT32_SUM_LENGTH, Epilogue
from iadgpu._kernels.structures import MAX, SUM, MetricSpec

# A tile is four rows by two registers: eight independent sums keep two multipliers busy.
ROWS = 4
PANEL_BYTES = 128 if HAS_WIDE_REGISTERS else 64
STRIP = 1024  # The maximum columns per epilogue call; they fit in the L1 cache.
STRIP_BYTES = 128 << 10  # A strip's panels stay in the second-level cache while rows pass by.
JOB_ROWS = 96
JOB_WORK = 1 << 24  # pairs times features

_BLOCK_BYTES = 384 << 10  # `multiply_vector` keeps a block in the second-level cache.
_MIRRORED_BYTES = 384  # From this row size, copying an element is faster than computing it.
SQUARES = MetricSpec(SUM, 2.0).code


def pack_panels(Y: Array, dtype: Any) -> Array:
    """Return the batch `Y` (b, m, d) as transposed, zero-padded panels (b, panels, d, width)."""
    (b, m, d), width = Y.shape, PANEL_BYTES // np.dtype(dtype).itemsize
    n_full_panels, remainder = divmod(m, width)
    panels = _allocate_aligned((b, n_full_panels + (remainder > 0), d, width), dtype)
    groups = Y[:, : m - remainder].reshape(b, n_full_panels, width, d).swapaxes(2, 3)

    def copy_panels(start: int, stop: int) -> None:
        panels[:, start:stop] = groups[:, start:stop]

    run_parallel(copy_panels, n_full_panels, 2**18 // (b * d * width))
    if remainder:
        panels[:, n_full_panels] = 0
        panels[:, n_full_panels, :, :remainder] = Y[:, m - remainder :].swapaxes(1, 2)
    return panels


def _allocate_aligned(shape: tuple[int, ...], dtype: Any) -> Array:
    """Return an array aligned to a cache line, since a load across two lines costs double."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, offset=-memory.ctypes.data % 64)


def fill_direct(
    X: Array,
    Y: Array,
    panels: Array,
    metric_spec: MetricSpec | None,
    epilogue: Epilogue,
    out: Array,
) -> None:
    """Fill `out` (b, n, m) in the dtype of Y's `panels`; with dot products if no `metric_spec`."""
    code, params = _get_formula(metric_spec)
    fill_matrix(code, X, panels, params.astype(panels.dtype), epilogue, None, out, X is Y)


def multiply_vector(
    X: Array,
    panels: Array,
    metric_spec: MetricSpec | None,
    epilogue: Epilogue,
    factors: Array,
    out: Array,
) -> None:
    """Set `out` (m,) to `factors` @ the float64 matrix for `X` (1, n, d), which is not stored.

    A task takes a strip of columns, and sums one block of it at a time while that is in the cache.
    """
    (_, n, d), m, width = X.shape, len(out), panels.shape[3]
    code, params = _get_formula(metric_spec)
    fill, rows = _build_fill_kernel(code, width), _convert_rows(X[0], np.float64)
    epilogue_args = (epilogue.function_code, *epilogue.kernel_arguments)
    grain = choose_grain(m, JOB_WORK // (16 * n * (d + 8)), multiple=width)
    strip = min(grain, _get_strip_width(panels))
    block_indices = np.arange(_BLOCK_BYTES // (8 * strip) // ROWS * ROWS)
    factors, out[...] = np.append(factors, (0, 0, 0)), 0  # `add_rows` reads four at a time.

    def process_strip(left: int, right: int, first_row: int, stop_row: int) -> None:
        buffer, near_scratch = _create_scratch(np.float64)
        block = np.empty((1, min(n, len(block_indices)), count := right - left))
        columns = panels[:, left // width :]
        for top in range(first_row, stop_row, len(block_indices)):
            part, job_range = rows[top : top + len(block_indices)], (0, 0, count, count)
            fill(part, columns, params, job_range, epilogue_args, None, buffer, near_scratch, block)
            add_rows(0, count, block[0], block_indices[: len(part)], factors[top:], out[left:right])

    step = len(block_indices) * max(1, 32 * JOB_WORK // (len(block_indices) * strip * (d + 8)))
    for start in range(0, n, step):  # Short tasks let Ctrl-C through.
        run_parallel(process_strip, m, strip, start, min(start + step, n))


def _get_formula(metric_spec: MetricSpec | None) -> tuple[int, Array]:
    """Return the `code` and `params` of the metric, or of the dot product if that is None."""
    if metric_spec is None:
        return DOT, np.zeros(1)
    return metric_spec.code, get_metric_params(metric_spec)


def _get_strip_width(panels: Array) -> int:
    d, width = panels.shape[2:]
    return min(STRIP, max(1, STRIP_BYTES // (d * PANEL_BYTES)) * width)


def _convert_rows(rows: Array, dtype: Any) -> Array:
    rows = np.ascontiguousarray(rows, dtype).view()
    rows.flags.writeable = False  # Avoids a second Numba specialisation.
    return rows


def _create_scratch(dtype: Any) -> tuple[Array, tuple[Array, Array]]:
    """Return the `buffer` and `near_scratch` of one thread."""
    buffer = _allocate_aligned((ROWS, STRIP), dtype)
    buffer[...] = 0
    return buffer, (np.zeros(STRIP, np.int64), np.zeros(STRIP))


def fill_matrix(
    code: int,
    X: Array,
    panels: Array,
    params: Array,
    epilogue: Epilogue,
    near_args: Any,
    out: Array,
    is_symmetric: bool,
) -> None:
    """Fill `out` in parallel jobs, each a range of all batches' rows by a range of columns.

    `near_args` is None, or the arguments with which `product` recomputes near pairs exactly.
    """
    (b, n, m), (d, width) = out.shape, panels.shape[2:]
    strip = _get_strip_width(panels)
    n_columns = min(m, max(1, JOB_WORK // (min(b * n, JOB_ROWS) * (d + 8) * strip)) * strip)
    # With few columns, a job's rows are limited too, since it may convert them.
    n_rows = max(JOB_ROWS, JOB_WORK // (max(n_columns, 64) * (d + 8)) // ROWS * ROWS)
    n_column_jobs = -(-m // n_columns)
    flat = X.reshape(-1, d)
    fill = _build_fill_kernel(code, width)
    is_mirrored = is_symmetric and b == 1 and d * panels.itemsize >= _MIRRORED_BYTES
    epilogue_args = (epilogue.function_code, *epilogue.kernel_arguments)

    def process_jobs(start: int, stop: int) -> None:
        buffer, near_scratch = _create_scratch(panels.dtype)
        for job in range(start, stop):
            top, left = job // n_column_jobs * n_rows, job % n_column_jobs * n_columns
            right, left = min(left + n_columns, m), max(left, is_mirrored * top // width * width)
            if left >= right:
                continue
            rows = _convert_rows(flat[top : top + n_rows], panels.dtype)
            job_range = (top, left, right, strip)
            fill(
                rows, panels, params, job_range, epilogue_args, near_args, buffer, near_scratch, out
            )

    run_parallel(process_jobs, -(-b * n // n_rows) * n_column_jobs, 1)
    if is_mirrored:
        run_parallel(_mirror_triangle, n, max(16, 2**17 // n // 16 * 16), out[0])


@jit_compile
def _mirror_triangle(start: int, stop: int, out: Array) -> None:
    """Fill the rows up to the diagonal from the columns, in strips that stay in the cache."""
    n = len(out)
    for top in range(start, stop, 16):
        end = min(top + 16, stop)
        for j in range(end):
            for i in range(max(top, j + 1), end):
                store(out, i * n + j, load(out, j * n + i, 1))


@functools.cache
def _build_fill_kernel(code: int, width: int) -> Any:
    @jit_compile
    def fill_block(
        X: Array,
        panels: Array,
        params: Array,
        job_range: tuple,
        epilogue: tuple,
        near_args: Any,
        buffer: Array,
        near_scratch: tuple,
        out: Array,
    ) -> None:
        top, left, right, strip = job_range
        _, n, m = out.shape
        d = X.shape[1]
        n_reduced = d if has_box_bound(code) else d - 1
        sum_length = FLOAT32_SUM_LENGTH if width * 4 == PANEL_BYTES else d
        zero = splat_like(load(panels, 0, width), 0)
        for first in range(left, right, strip):
            count = min(strip, right - first)
            i = 0
            while i < len(X):
                batch = (top + i) // n
                height = min(ROWS, len(X) - i, (batch + 1) * n - top - i)
                # A short tile repeats its last row.
                x0, x1 = i * d, (i + min(1, height - 1)) * d
                x2, x3 = (i + min(2, height - 1)) * d, (i + height - 1) * d
                for j in range(0, count, width):
                    panel = (batch * panels.shape[1] * width + first + j) * d
                    for start in range(0, n_reduced, sum_length):
                        t0 = t1 = t2 = t3 = zero
                        for f in range(start, min(start + sum_length, n_reduced)):
                            y = load(panels, panel + f * width, width)
                            t0 = _accumulate_term(code, params, f, t0, load_item(X, x0 + f), y)
                            t1 = _accumulate_term(code, params, f, t1, load_item(X, x1 + f), y)
                            t2 = _accumulate_term(code, params, f, t2, load_item(X, x2 + f), y)
                            t3 = _accumulate_term(code, params, f, t3, load_item(X, x3 + f), y)
                        if start:
                            t0 = _merge_partial_sums(code, t0, load(buffer, j, width))
                            t1 = _merge_partial_sums(code, t1, load(buffer, STRIP + j, width))
                            t2 = _merge_partial_sums(code, t2, load(buffer, 2 * STRIP + j, width))
                            t3 = _merge_partial_sums(code, t3, load(buffer, 3 * STRIP + j, width))
                        store(buffer, j, t0)
                        store(buffer, STRIP + j, t1)
                        store(buffer, 2 * STRIP + j, t2)
                        store(buffer, 3 * STRIP + j, t3)
                    if n_reduced < d:
                        y = load(panels, panel + n_reduced * width, width)
                        for r in range(height):
                            x = splat_like(y, load_item(X, (i + r) * d + n_reduced))
                            rdist = finalize_rdist(code, load(buffer, r * STRIP + j, width), x, y)
                            store(buffer, r * STRIP + j, rdist)
                for r in range(height):
                    row = top + i + r
                    if near_args is not None:
                        span = row, batch, first, count
                        n_near = _recompute_near_pairs(
                            code, near_args, span, buffer, r * STRIP, near_scratch
                        )
                    apply_epilogue(epilogue, buffer, r * STRIP, count, out, row * m + first)
                    if near_args is not None:
                        columns, rdists = near_scratch
                        apply_epilogue(epilogue, rdists, 0, n_near, rdists, 0)
                        for k in range(n_near):
                            store(out, row * m + load_item(columns, k), load(rdists, k, 1))
                i += height

    return fill_block


@jit_inline
def _accumulate_term(code: int, params: Array, f: int, rdist: Array, x: float, y: Array) -> Array:
    if code == DOT:
        return multiply_add(y, splat_like(y, x), rdist)
    delta = y - x
    if code == SQUARES:
        return multiply_add(delta, delta, rdist)
    return accumulate_rdist(code, params, f, rdist, delta)


@jit_inline
def _merge_partial_sums(code: int, a: Array, b: Array) -> Array:
    return maximum(a, b) if get_reduction(code) == MAX else a + b


@jit_inline
def _recompute_near_pairs(
    code: int, near_args: tuple, span: tuple, buffer: Array, offset: int, near_scratch: tuple
) -> int:
    """List a row's near columns and their exact rdists in `near_scratch`; return the count.

    Dot products in `buffer` are first converted to rdists.
    """
    row, batch, first, count = span
    X, Y, x_squares, y_squares, feature_scales, relative, absolute = near_args
    columns, rdists = near_scratch
    _, m, d = Y.shape
    row_norm, norm_offset, n_near = load_item(x_squares, row), batch * y_squares.shape[1] + first, 0
    for j in range(0, count, 8):
        squares, rdist = load(y_squares, norm_offset + j, 8) + row_norm, load(buffer, offset + j, 8)
        if code == DOT:
            rdist = squares - (rdist + rdist)
            store(buffer, offset + j, rdist)
        # NaN and infinity count as near.
        far_bits = mask_to_bits(rdist > squares * relative + absolute)
        near_bits = ~far_bits & ((1 << min(8, count - j)) - 1)
        while near_bits:
            store(columns, n_near, splat(first + j + find_lowest_bit(near_bits), 1))
            n_near += 1
            near_bits &= near_bits - 1
    for k in range(n_near):
        x, y = row * d, (batch * m + load_item(columns, k)) * d
        sums, tail = splat(0.0, 8), splat(0.0, 1)
        for f in range(0, d - 7, 8):
            delta = cast(load(X, x + f, 8), sums) - cast(load(Y, y + f, 8), sums)
            delta = delta * load(feature_scales, f, 8)
            sums = multiply_add(delta, delta, sums)
        for f in range(d - d % 8, d):
            last = (cast(load(X, x + f, 1), tail) - load_item(Y, y + f)) * load_item(
                feature_scales, f
            )
            tail = tail + last * last
        store(rdists, k, tail + lane_sum(sums))
    return n_near
