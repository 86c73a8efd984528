"""Row-wise float64 computations, in blocks that fit in a CPU's cache."""

from collections.abc import Callable
from typing import Any

import numpy as np

from iadgpu._core.arrays import Array, create_empty, get_namespace
from iadgpu._core.memory import get_row_slices
from iadgpu._core.threads import run_parallel
from iadgpu._kernels import get_processor


def visit_blocks_float64(
    X: Array,
    n_columns: int,
    process_block: Callable[[slice, Array], None],
    *,
    is_product: bool = False,
) -> None:
    """Call `process_block(rows, block)` on float64 copies of blocks of `X`, in any order.

    `n_columns` is the width of the largest array that it creates. With `is_product`, blocks run
    serially, since BLAS uses the threads.
    """
    xp, on_cpu = get_namespace(X), isinstance(X, np.ndarray)
    blocks = get_row_slices(X, X.shape[0], (256 if on_cpu else 32) * max(n_columns, X.shape[1]))

    def process_range(first: int, last: int) -> None:
        for rows in blocks[first:last]:
            process_block(rows, xp.astype(X[rows, :], xp.float64, copy=True))

    run_parallel(process_range, len(blocks), 6 if on_cpu and not is_product else len(blocks))


def map_rows_float64(
    X: Array,
    n_columns: int,
    dtype: Any,
    function: Callable[[Array], Array],
    *,
    is_product: bool = False,
) -> Array:
    """Return `function` applied to float64 blocks of `X`, as one array (n, n_columns) of `dtype`.

    `function` may overwrite its argument. See `visit_blocks_float64` for `is_product`.
    """
    xp, out = get_namespace(X), create_empty(X, (X.shape[0], n_columns), dtype)

    def process_block(rows: slice, block: Array) -> None:
        out[rows, :] = function(block) if get_processor(X) else xp.astype(function(block), dtype)

    visit_blocks_float64(X, n_columns, process_block, is_product=is_product)
    return out
