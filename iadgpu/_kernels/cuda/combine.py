"""Weighted sums of selected rows of a matrix."""

import triton.language as tl

from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.helpers.lists import load_entries
from iadgpu._kernels.cuda.launch import count_blocks, jit, launch_kernel


@jit
def _combine_kernel(
    A: Array, width: Array, row_indices: Array, n: Array, factors: Array, out: Array
) -> None:
    columns, column_mask = load_entries(None, tl.program_id(0) * 64, width, 64)
    sums = tl.zeros((32, 64), tl.float64)
    for start in range(0, n, 32):
        rows, mask = load_entries(row_indices, start, n, 32)
        scales = tl.load(factors + start + tl.arange(0, 32), mask, 0)
        sums += tl.load(A + rows[:, None] * width + columns[None, :]) * scales[:, None]
    tl.store(out + columns, tl.load(out + columns) + tl.sum(sums, 0), column_mask)


def combine_rows(A: Array, row_indices: Array, factors: Array, out: Array) -> None:
    """Add `factors` @ `A[row_indices]` to `out`, for a float64 matrix `A`."""
    launch_kernel(
        _combine_kernel,
        count_blocks(A.shape[1], 64),
        A,
        A.shape[1],
        row_indices,
        len(row_indices),
        factors,
        out,
    )
