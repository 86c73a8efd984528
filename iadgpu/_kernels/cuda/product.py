"""Matrices of squared distances from dot products on the tensor cores.

A float32 value is split into two float16 halves, and three products of halves give float32's
accuracy. Near pairs, where the form cancels, are marked and then recomputed by subtraction.
"""

import triton.language as tl

from iadgpu._core.arrays import create_empty, create_full, get_namespace
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.epilogue import apply_epilogue, get_epilogue_args
from iadgpu._kernels.cuda.launch import MAX_REGISTERS, count_blocks, jit, launch_kernel
from iadgpu._kernels.cuda.matrix import get_tile_corner, get_tile_pointers
from iadgpu._kernels.epilogue import FLOAT32_SUM_LENGTH, CenteredRows, Epilogue, RecomputeThreshold
from iadgpu._kernels.tuning import CUDA

REPAIR_ROWS = 32  # Each recomputes one of its marked pairs in a round.
_PADDING = 256  # at least the longer side of any tile


def pack_factors(centered: CenteredRows) -> tuple[Array, Array]:
    """Return rows (b·n, parts, depth) as two float16 halves or one float64, and squared norms.

    Both are padded with zeros, so that tiles load without masks.
    """
    xp = get_namespace(centered.values)
    (b, n, d) = centered.values.shape
    step = _get_step_size(centered.values)
    is_float32, depth = centered.values.itemsize == 4, count_blocks(d, step) * step
    count = (count_blocks(b * n, _PADDING) + 1) * _PADDING
    parts = create_empty(
        centered.values, (count, 1 + is_float32, depth), xp.float16 if is_float32 else xp.float64
    )
    squared_norms = create_empty(parts, count, centered.values.dtype)
    arrays = (centered.values, centered.squared_norms, parts, squared_norms)
    launch_kernel(_split_kernel, count // 32, *arrays, b * n, D=d, DEPTH=depth, STEP=step)
    return parts, squared_norms


def fill_by_product(
    A: CenteredRows,
    B: CenteredRows,
    packed: tuple,
    feature_scales: Array,
    threshold: RecomputeThreshold,
    epilogue: Epilogue,
    out: Array,
) -> None:
    """Fill `out` (b, n, m) from the squared distances of rows scaled by `feature_scales`."""
    xp, (b, n, m), d = get_namespace(out), out.shape, A.rows.shape[2]
    float32_tile = CUDA.shallow_product_tile if d <= FLOAT32_SUM_LENGTH else CUDA.deep_product_tile
    tile = CUDA.float64_product_tile if out.itemsize == 8 else float32_tile
    height, width, warps, stages, registers = tile
    tiles = b * count_blocks(n, height) * count_blocks(m, width)
    # A count, followed by the tiles that have near pairs.
    marked = create_full(out, 1 + tiles, 0, xp.int32)
    tiling = {
        "HEIGHT": height,
        "WIDTH": width,
        "BAND": CUDA.band_tiles,
        "MULTIPLE": 4 if m % 4 == 0 else 1,
    }
    common = (marked, out, n, m, *get_epilogue_args(epilogue))
    launch_kernel(
        _product_kernel,
        tiles,
        *(packed if A is B else pack_factors(A)),
        *packed,
        *threshold,
        *common,
        FUNCTION_CODE=epilogue.function_code,
        DEPTH=packed[0].shape[2],
        STEP=_get_step_size(A.values),
        **tiling,
        num_warps=warps,
        num_stages=stages,
        maxnreg=registers,
        shrinkable=("STEP",),
        enable_fp_fusion=True,
    )
    launch_kernel(
        _repair_kernel,
        min(tiles, CUDA.resident_programs),
        xp.ascontiguousarray(A.rows),
        xp.ascontiguousarray(B.rows),
        feature_scales,
        *common,
        FUNCTION_CODE=epilogue.function_code,
        D=d,
        ROWS=REPAIR_ROWS,
        maxnreg=MAX_REGISTERS,
        **tiling,
        num_stages=1,
        enable_fp_fusion=True,
    )


def _get_step_size(values: Array) -> int:
    """Return the number of features per `tl.dot`."""
    return 16 if values.itemsize == 8 else 32 if values.shape[2] <= 32 else FLOAT32_SUM_LENGTH


@jit
def _split_kernel(
    values: Array,
    squared_norms: Array,
    parts: Array,
    padded: Array,
    n: Array,
    D: tl.constexpr,
    DEPTH: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * 32 + tl.arange(0, 32)[:, None]
    tl.store(padded + row, tl.load(squared_norms + row, row < n, 0))
    for start in range(0, DEPTH, STEP):
        f = start + tl.arange(0, STEP)[None, :]
        x = tl.load(values + row * D + f, (row < n) & (f < D), 0)
        if x.dtype == tl.float32:
            high = x.to(tl.float16)
            tl.store(parts + 2 * row * DEPTH + f, high)
            low = (x - high.to(tl.float32)).to(tl.float16)
            tl.store(parts + (2 * row + 1) * DEPTH + f, low)
        else:
            tl.store(parts + row * DEPTH + f, x)


@jit
def _product_kernel(
    A: Array,
    a_squares: Array,
    B: Array,
    b_squares: Array,
    relative: Array,
    absolute: Array,
    marked: Array,
    out: Array,
    n: Array,
    m: Array,
    gain: Array,
    offset: Array,
    constant: Array,
    FUNCTION_CODE: tl.constexpr,
    DEPTH: tl.constexpr,
    STEP: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    BAND: tl.constexpr,
    MULTIPLE: tl.constexpr,
) -> None:
    TYPE: tl.constexpr = out.dtype.element_ty
    PARTS: tl.constexpr = 1 + (tl.float32 == TYPE)
    batch, top, left = get_tile_corner(tl.program_id(0), n, m, HEIGHT, WIDTH, BAND)
    i, j, f = tl.arange(0, HEIGHT)[:, None], tl.arange(0, WIDTH)[None, :], tl.arange(0, STEP)
    row, column = batch * n + top, batch * m + left
    a = A + row * (PARTS * DEPTH) + (i * (PARTS * DEPTH) + f[None, :])
    b = B + column * (PARTS * DEPTH) + (j * (PARTS * DEPTH) + f[:, None])
    dots = tl.zeros((HEIGHT, WIDTH), TYPE)
    for start in range(0, DEPTH, STEP):
        x, y = tl.load(a + start), tl.load(b + start)
        if PARTS == 2:
            # Tensor cores truncate as they add, so each run starts from zero, small terms first.
            run = tl.dot(tl.load(a + start + DEPTH), y)
            run = tl.dot(x, y, tl.dot(x, tl.load(b + start + DEPTH), run))
            dots = run if DEPTH <= STEP else dots + run
        else:
            dots = tl.dot(x, y, dots, out_dtype=tl.float64)
    squared_norms = tl.load(a_squares + row + i) + tl.load(b_squares + column + j)
    rdists = squared_norms - 2 * dots
    # NaN and infinity count as near.
    is_far = rdists > squared_norms * relative.to(TYPE) + absolute.to(TYPE)
    values = tl.where(is_far, apply_epilogue(FUNCTION_CODE, rdists, gain, offset, constant), -1)
    pointers, mask = get_tile_pointers(out, n, m, (batch, top, left), i, j, MULTIPLE)
    tl.store(pointers, values, mask)
    if tl.min(values) < 0:  # Triton 3.6 and 3.7 cannot reduce axis by axis for sm_100.
        tl.store(marked + 1 + tl.atomic_add(marked, 1, sem="relaxed"), tl.program_id(0))


@jit
def _repair_kernel(
    X: Array,
    Y: Array,
    feature_scales: Array,
    marked: Array,
    out: Array,
    n: Array,
    m: Array,
    gain: Array,
    offset: Array,
    constant: Array,
    FUNCTION_CODE: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    BAND: tl.constexpr,
    MULTIPLE: tl.constexpr,
) -> None:
    STRIPS: tl.constexpr = HEIGHT // ROWS
    j = tl.arange(0, WIDTH)[None, :]
    for strip in range(tl.program_id(0), tl.load(marked) * STRIPS, tl.num_programs(0)):
        tile = tl.load(marked + 1 + strip // STRIPS)
        batch, top, left = get_tile_corner(tile, n, m, HEIGHT, WIDTH, BAND)
        i = strip % STRIPS * ROWS + tl.arange(0, ROWS)
        pointers, mask = get_tile_pointers(out, n, m, (batch, top, left), i[:, None], j, MULTIPLE)
        pending = tl.where(tl.load(pointers, mask, 0) < 0, j, WIDTH)
        rows = batch * n + top + i
        chosen = tl.min(pending, 1)
        while tl.min(chosen, 0) < WIDTH:
            x, y = X + rows * D, Y + (batch * m + left + chosen) * D
            rdists = _compute_direct_rdists(x, y, feature_scales, chosen < WIDTH, D)
            values = apply_epilogue(FUNCTION_CODE, rdists, gain, offset, constant).to(
                out.dtype.element_ty
            )
            tl.store(out + rows * m + left + chosen, values, chosen < WIDTH)
            pending = tl.where(j == chosen[:, None], WIDTH, pending)
            chosen = tl.min(pending, 1)


@jit
def _compute_direct_rdists(
    x: Array, y: Array, feature_scales: Array, mask: Array, D: tl.constexpr
) -> Array:
    """Return normalized float64 rdists between the rows at the pointers `x` and `y`."""
    sums = tl.zeros((x.shape[0], 32), tl.float64)
    for start in range(0, D, 32):
        f = start + tl.arange(0, 32)[None, :]
        a = tl.load(x[:, None] + f, mask[:, None] & (f < D), 0).to(tl.float64)
        b = tl.load(y[:, None] + f, mask[:, None] & (f < D), 0).to(tl.float64)
        delta = (a - b) * tl.load(feature_scales + f, f < D, 0)
        sums += delta * delta
    return tl.sum(sums, 1)
