"""Each row's change in cost if a candidate replaces a medoid."""

import triton.language as tl

from iadgpu._core.arrays import create_range, get_namespace
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.helpers.lists import load_entries
from iadgpu._kernels.cuda.launch import count_blocks, jit, launch_kernel

_PROGRAMS_PER_MEDOID = 8  # More than one, so that a few medoids still fill a GPU.


@jit
def _swap_costs_kernel(
    D: Array,
    b: Array,
    order: Array,
    starts: Array,
    near: Array,
    second: Array,
    weights: Array,
    parts: Array,
    SPLITS: tl.constexpr,
) -> None:
    across = (b + 31) // 32
    part = tl.program_id(0) // across
    columns, column_mask = load_entries(None, tl.program_id(0) % across * 32, b, 32)
    first, last = tl.load(starts + part // SPLITS), tl.load(starts + part // SPLITS + 1)
    gains, losses = tl.zeros((32, 32), tl.float64), tl.zeros((32, 32), tl.float64)
    start = first + part % SPLITS * 32
    while start < last:
        rows, mask = load_entries(order, start, last, 32)
        min_distances, w = tl.load(near + rows)[:, None], tl.load(weights + rows, mask, 0)[:, None]
        differences = tl.load(D + rows[:, None] * b + columns[None, :]) - min_distances
        gains += tl.minimum(differences, 0) * w
        losses += (
            tl.minimum(tl.maximum(differences, 0), tl.load(second + rows)[:, None] - min_distances)
            * w
        )
        start += SPLITS * 32
    tl.store(parts + 2 * part * b + columns, tl.sum(losses, 0), column_mask)
    tl.store(parts + (2 * part + 1) * b + columns, tl.sum(gains, 0), column_mask)


def accumulate_swap_costs(
    D: Array, slots: Array, near: Array, second: Array, weights: Array, out: Array
) -> None:
    """Add the rows of `D` (n, b) to `out` (k + 1, b); see `_ops.medoid_swaps`."""
    xp, k, b = get_namespace(D), len(out) - 1, D.shape[1]
    # Rows are grouped by medoid, since float atomics would add in any order.
    order = xp.argsort(slots)
    starts = xp.searchsorted(slots[order], create_range(D, k + 1))
    parts = xp.empty((k, _PROGRAMS_PER_MEDOID, 2, b), dtype=out.dtype)
    args = D, b, order, starts, near, second, weights, parts
    launch_kernel(
        _swap_costs_kernel,
        k * _PROGRAMS_PER_MEDOID * count_blocks(b, 32),
        *args,
        SPLITS=_PROGRAMS_PER_MEDOID,
    )
    sums = xp.sum(parts, axis=1)
    out[:k] += sums[:, 0]
    out[k] += xp.sum(sums[:, 1], axis=0)
