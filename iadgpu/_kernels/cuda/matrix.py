"""Pairwise matrices, accumulated feature by feature in registers.

A thread keeps two by two blocks of V × V rdists, where V values make 16 bytes. Each feature then
costs it four 16-byte loads, and in float32 those feed 64 sums. Every block's shape ends in
(threads, V), which Triton lays out a row to a thread, so nothing passes through shared memory.
"""

from typing import Any

import triton.language as tl

from iadgpu._core.arrays import create_empty, get_namespace
from iadgpu._kernels import epilogue as codes
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.epilogue import apply_epilogue, get_epilogue_args
from iadgpu._kernels.cuda.launch import MAX_REGISTERS, count_blocks, jit, launch_kernel
from iadgpu._kernels.cuda.metrics import (
    accumulate_rdist,
    finalize_rdist,
    get_metric_params,
    get_reduction,
    has_box_bound,
)
from iadgpu._kernels.cuda.rows import as_contiguous
from iadgpu._kernels.epilogue import Epilogue
from iadgpu._kernels.structures import MAX, MetricSpec
from iadgpu._kernels.tuning import CUDA

DOT = tl.constexpr(codes.DOT)
FLOAT32_SUM_LENGTH = tl.constexpr(codes.FLOAT32_SUM_LENGTH)
PANEL = tl.constexpr(32)


def pack_panels(Y: Array, dtype: Any) -> Array:
    """Return the stack `Y` (b, m, d) as transposed panels (panels, d, 32).

    Each batch is padded to a multiple of four rows, and the batches follow one another.
    """
    b, m, d = Y.shape
    panels = create_empty(
        Y, (count_blocks(b * count_blocks(m, 4) * 4, PANEL.value), d, PANEL.value), dtype
    )
    rows = get_namespace(Y).ascontiguousarray(Y)
    launch_kernel(_pack_kernel, len(panels), rows, panels, b, m, D=d, STEP=4 if d <= 4 else 32)
    return panels


def fill_direct(
    X: Array,
    Y: Array,
    panels: Array,
    metric_spec: MetricSpec | None,
    epilogue: Epilogue,
    out: Array,
) -> None:
    """Fill `out` (b, n, m) in the dtype of Y's `panels`; with dot products if no `metric_spec`."""
    (b, n, m), V = out.shape, 16 // panels.itemsize
    has_few_columns = m <= 4 * V * CUDA.few_column_threads[1]
    down, across = CUDA.few_column_threads if has_few_columns else CUDA.direct_threads
    code = codes.DOT if metric_spec is None else metric_spec.code
    # A second set of sums takes 64 registers, so it is kept only where the tolerance needs it.
    restarts_sums = (
        V == 4 and X.shape[2] > 2 * codes.FLOAT32_SUM_LENGTH and get_reduction(code) != MAX
    )
    launch_kernel(
        _direct_kernel,
        b * count_blocks(n, 2 * V * down) * count_blocks(m, 2 * V * across),
        panels if X is Y else pack_panels(X, panels.dtype),
        panels,
        None if metric_spec is None else get_metric_params(X, metric_spec),
        out,
        n,
        m,
        *get_epilogue_args(epilogue),
        CODE=code,
        RESTARTS_SUMS=restarts_sums,
        FUNCTION_CODE=epilogue.function_code,
        D=X.shape[2],
        V=V,
        DOWN=down,
        ACROSS=across,
        UNROLL=CUDA.direct_unroll,
        BAND=CUDA.band_tiles,
        MULTIPLE=4 if m % 4 == 0 else 1,
        num_warps=down * across // 32,
        num_stages=1,
        enable_fp_fusion=True,
    )


def multiply_vector(
    X: Array,
    panels: Array,
    metric_spec: MetricSpec | None,
    epilogue: Epilogue,
    factors: Array,
    out: Array,
) -> None:
    """Set `out` (m,) to `factors` @ the float64 matrix for `X` (1, n, d), which is not stored."""
    params = None if metric_spec is None else get_metric_params(X, metric_spec)
    args = (
        pack_panels(X, panels.dtype),
        panels,
        params,
        as_contiguous(factors),
        out,
        X.shape[1],
        len(out),
    )
    down, across = CUDA.direct_threads
    tile_constants = {
        "D": X.shape[2],
        "V": 2,
        "DOWN": down,
        "ACROSS": across,
        "UNROLL": CUDA.direct_unroll,
    }
    formula_constants = {
        "CODE": codes.DOT if metric_spec is None else metric_spec.code,
        "FUNCTION_CODE": epilogue.function_code,
    }
    options = {
        "num_warps": down * across // 32,
        "maxnreg": MAX_REGISTERS,
        "num_stages": 1,
        "enable_fp_fusion": True,
    }
    launch_kernel(
        _multiply_kernel,
        count_blocks(len(out), 4 * across),
        *args,
        *get_epilogue_args(epilogue),
        **formula_constants,
        **tile_constants,
        **options,
    )


@jit
def get_tile_corner(
    tile_index: Array,
    n: Array,
    m: Array,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    BAND: tl.constexpr,
) -> tuple[Array, Array, Array]:
    """Return the batch, first row and first column of tile `tile_index`, as int64."""
    # Tiles are counted in 32 bits, since a 64-bit division costs as much as a small tile.
    down, across = tl.cdiv(n, HEIGHT).to(tl.uint32), tl.cdiv(m, WIDTH).to(tl.uint32)
    batch = tile_index.to(tl.uint32) // (down * across)
    tile = tile_index.to(tl.uint32) % (down * across)
    band, inside = tile // (BAND * across) * BAND, tile % (BAND * across)
    height = tl.minimum(down - band, BAND).to(tl.uint32)
    top, left = (band + inside % height).to(tl.int64), (inside // height).to(tl.int64)
    return batch.to(tl.int64), top * HEIGHT, left * WIDTH


@jit
def get_tile_pointers(
    out: Array,
    n: Array,
    m: Array,
    corner: Array,
    i: Array,
    j: Array,
    MULTIPLE: tl.constexpr,
) -> tuple[Array, Array]:
    """Return pointers to the elements at offsets `i` and `j` from `corner`, and their mask."""
    batch, top, left = corner
    m = m // MULTIPLE * MULTIPLE  # Shows the compiler that 16-byte stores are aligned.
    height = tl.minimum(n - top, 1024).to(tl.int32)
    width = tl.minimum(m - left, 1024).to(tl.int32) // MULTIPLE * MULTIPLE
    return out + ((batch * n + top) * m + left) + (i * m + j), (i < height) & (j < width)


@jit
def _pack_kernel(
    Y: Array, panels: Array, b: Array, m: Array, D: tl.constexpr, STEP: tl.constexpr
) -> None:
    panel, lane = tl.program_id(0).to(tl.int64), tl.arange(0, PANEL)[:, None]
    slot, padded = panel * PANEL + lane, tl.cdiv(m, 4) * 4
    row = tl.minimum(slot // padded, b - 1) * m + tl.minimum(slot % padded, m - 1)
    for start in range(0, D, STEP):
        f = start + tl.arange(0, STEP)[None, :]
        values = tl.load(Y + row * D + f, f < D).to(panels.dtype.element_ty)
        tl.store(panels + (panel * D + f) * PANEL + lane, values, f < D)


@jit
def _get_panel_pointers(
    panels: Array, count: Array, batch: Array, first: Array, D: tl.constexpr, V: tl.constexpr
) -> Array:
    """Return pointers to feature 0 of V rows from each of `first`, clamped to be in bounds."""
    groups = tl.cdiv(count, 4) * (4 // V)
    group = batch * groups + tl.minimum(first // V, groups - 1)
    start = group // (PANEL // V) * (D * PANEL) + group % (PANEL // V) * V
    return panels + tl.multiple_of(start, V)[:, None] + tl.arange(0, V)[None, :]


@jit
def _load_feature(x: Array, y: Array, f: Array) -> tuple[Array, Array]:
    """Return feature `f` of the tile's rows and of its columns, shaped to broadcast."""
    T: tl.constexpr = x.shape[0] // 2
    V: tl.constexpr = x.shape[1]
    a, b = tl.load(x + f * PANEL), tl.load(y + f * PANEL)
    return tl.reshape(a, (2, 1, T, V, 1)), tl.reshape(b, (1, 2, T, 1, V))


@jit
def _accumulate_features(
    CODE: tl.constexpr,
    params: Array,
    x: Array,
    y: Array,
    start: Array,
    COUNT: tl.constexpr,
    UNROLL: tl.constexpr,
) -> Array:
    """Return the rdists over `COUNT` features from `start`."""
    V: tl.constexpr = x.shape[1]
    rdists = tl.zeros((2, 2, x.shape[0] // 2, V, V), x.dtype.element_ty)
    for k in tl.range(0, COUNT, loop_unroll_factor=UNROLL):
        a, b = _load_feature(x, y, start + k)
        if CODE == DOT:
            rdists += a * b
        else:
            rdists = accumulate_rdist(CODE, params, start + k, rdists, a - b)
    return rdists


@jit
def _direct_kernel(
    X: Array,
    Y: Array,
    params: Array,
    out: Array,
    n: Array,
    m: Array,
    gain: Array,
    offset: Array,
    constant: Array,
    CODE: tl.constexpr,
    RESTARTS_SUMS: tl.constexpr,
    FUNCTION_CODE: tl.constexpr,
    D: tl.constexpr,
    V: tl.constexpr,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
    UNROLL: tl.constexpr,
    BAND: tl.constexpr,
    MULTIPLE: tl.constexpr,
) -> None:
    T: tl.constexpr = DOWN * ACROSS
    N_REDUCED: tl.constexpr = D if has_box_bound(CODE) else D - 1
    batch, top, left = get_tile_corner(tl.program_id(0), n, m, 2 * V * DOWN, 2 * V * ACROSS, BAND)
    half, thread = tl.arange(0, 2 * T) // T, tl.arange(0, 2 * T) % T
    x = _get_panel_pointers(X, n, batch, top + (half * DOWN + thread // ACROSS) * V, D, V)
    y = _get_panel_pointers(Y, m, batch, left + (half * ACROSS + thread % ACROSS) * V, D, V)

    if RESTARTS_SUMS:
        rdists = _accumulate_features(
            CODE,
            params,
            x,
            y,
            N_REDUCED // FLOAT32_SUM_LENGTH * FLOAT32_SUM_LENGTH,
            N_REDUCED - N_REDUCED // FLOAT32_SUM_LENGTH * FLOAT32_SUM_LENGTH,
            1,
        )
        for run in range(N_REDUCED // FLOAT32_SUM_LENGTH):
            rdists += _accumulate_features(
                CODE, params, x, y, run * FLOAT32_SUM_LENGTH, FLOAT32_SUM_LENGTH, UNROLL
            )
    else:
        rdists = _accumulate_features(CODE, params, x, y, 0, N_REDUCED, UNROLL)
    if N_REDUCED < D:
        a, b = _load_feature(x, y, N_REDUCED)
        rdists = finalize_rdist(CODE, rdists, a, b)

    rdists = tl.reshape(tl.permute(rdists, (0, 3, 1, 2, 4)), (4 * V * T, V))
    slot = tl.arange(0, 4 * V * T)[:, None]
    i = (slot // (2 * V * T) * DOWN + slot % T // ACROSS) * V + slot // (2 * T) % V
    j = (slot // T % 2 * ACROSS + slot % ACROSS) * V + tl.arange(0, V)[None, :]
    pointers, mask = get_tile_pointers(out, n, m, (batch, top, left), i, j, MULTIPLE)
    tl.store(
        pointers,
        apply_epilogue(FUNCTION_CODE, rdists, gain, offset, constant).to(out.dtype.element_ty),
        mask,
    )


@jit
def _multiply_kernel(
    X: Array,
    Y: Array,
    params: Array,
    factors: Array,
    out: Array,
    n: Array,
    m: Array,
    gain: Array,
    offset: Array,
    constant: Array,
    CODE: tl.constexpr,
    FUNCTION_CODE: tl.constexpr,
    D: tl.constexpr,
    V: tl.constexpr,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    T: tl.constexpr = DOWN * ACROSS
    left = tl.program_id(0).to(tl.int64) * (2 * V * ACROSS)
    half, thread = tl.arange(0, 2 * T) // T, tl.arange(0, 2 * T) % T
    y = _get_panel_pointers(Y, m, 0, left + (half * ACROSS + thread % ACROSS) * V, D, V)
    sums = tl.zeros((2, 2, T, V, V), tl.float64)
    for top in range(0, n, 2 * V * DOWN):
        first = top + (half * DOWN + thread // ACROSS) * V
        rdists = _accumulate_features(
            CODE, params, _get_panel_pointers(X, n, 0, first, D, V), y, 0, D, UNROLL
        )
        rows = first[:, None] + tl.arange(0, V)[None, :]
        scales = tl.reshape(tl.load(factors + rows, rows < n, 0), (2, 1, T, V, 1))
        sums += apply_epilogue(FUNCTION_CODE, rdists, gain, offset, constant) * scales
    by_thread = tl.reshape(tl.sum(tl.sum(sums, 3), 0), (2, DOWN, ACROSS, V))
    columns = left + tl.arange(0, 2 * V * ACROSS)
    tl.store(out + columns, tl.reshape(tl.sum(by_thread, 1), (2 * V * ACROSS,)), columns < m)
