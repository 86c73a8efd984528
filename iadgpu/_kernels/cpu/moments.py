"""Column moments and column scaling. There is no CUDA counterpart."""

import numpy as np

from iadgpu._core.jit import jit_compile
from iadgpu._core.threads import run_parallel
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cpu.lanes import cast, load, store, where

_BLOCK_ELEMENTS = 1 << 18


@jit_compile
def _add_powers(start: int, stop: int, X: Array, transform: Array, sums: Array) -> None:
    """Add 1, v and v² for each non-NaN x, with v = (x − transform[0])·transform[1] − transform[2].

    Four rows make d full vectors, so `transform` and `sums` have four copies of each column.
    """
    width = 4 * X.shape[1]
    for first in range(start * X.shape[1], stop * X.shape[1], width):
        for offset in range(0, width, 4):
            x = cast(load(X, first + offset, 4), np.float64)
            v = (x - load(transform, offset, 4)) * load(transform, width + offset, 4) - load(
                transform, 2 * width + offset, 4
            )
            v = where(x == x, v, 0)
            store(sums, offset, load(sums, offset, 4) + cast(x == x, x))
            store(sums, width + offset, load(sums, width + offset, 4) + v)
            store(sums, 2 * width + offset, load(sums, 2 * width + offset, 4) + v * v)


def compute_power_sums(X: Array, transform: Array) -> Array:
    """Return the sums (3, d) of `_add_powers`, which do not depend on the thread count."""
    (n, d), X, transform = X.shape, np.ascontiguousarray(X), np.tile(transform, 4)
    n_full_rows, step = n - n % 4, 4 * max(64, _BLOCK_ELEMENTS // (4 * d))
    sums = np.zeros((-(-n_full_rows // step) + 1, 3, 4, d))

    def process_range(start: int, stop: int) -> None:
        _add_powers(start, stop, X, transform, sums[start // step])

    run_parallel(process_range, n_full_rows, step)
    if n_full_rows < n:
        padded_tail = np.full((4, d), np.nan, X.dtype)
        padded_tail[: n - n_full_rows] = X[n_full_rows:]
        _add_powers(0, 4, padded_tail, transform, sums[-1])
    return sums.sum(axis=0).sum(axis=1)


@jit_compile
def _rescale_range(
    start: int, stop: int, X: Array, offset: Array, scale: Array, inverse: bool, out: Array
) -> None:
    for i in range(start, stop):
        for f in range(X.shape[1]):
            x = X[np.uint64(i), f]
            out[np.uint64(i), f] = (
                x * scale[f] + offset[f] if inverse else (x - offset[f]) / scale[f]
            )


def rescale_columns(X: Array, offset: Array, scale: Array, inverse: bool, out: Array) -> None:
    """Fill `out`; see `_ops.reductions.moments.rescale_columns`."""
    run_parallel(
        _rescale_range, len(X), 4 * _BLOCK_ELEMENTS // X.shape[1], X, offset, scale, inverse, out
    )
