"""Weighted sums of selected rows of a matrix."""

import numpy as np

from iadgpu._core.jit import jit_compile
from iadgpu._core.threads import run_parallel
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cpu.lanes import load, load_item, store


@jit_compile
def add_rows(
    start: int, stop: int, A: Array, row_indices: Array, factors: Array, out: Array
) -> None:
    """Run `combine_rows` on columns `start` to `stop`. `factors` is padded with three zeros."""
    width, last, vector_stop = A.shape[1], len(row_indices) - 1, stop - (stop - start) % 8
    for i in range(0, len(row_indices), 4):  # Four streams from memory at once.
        a, b = row_indices[i] * width, row_indices[min(i + 1, last)] * width
        c, d = row_indices[min(i + 2, last)] * width, row_indices[min(i + 3, last)] * width
        p, q, r, s = factors[i], factors[i + 1], factors[i + 2], factors[i + 3]
        for j in range(start, vector_stop, 8):
            first = load(A, a + j, 8) * p + load(A, b + j, 8) * q
            store(
                out, j, load(out, j, 8) + (first + (load(A, c + j, 8) * r + load(A, d + j, 8) * s))
            )
        for j in range(vector_stop, stop):
            first_pair = load_item(A, a + j) * p + load_item(A, b + j) * q
            out[j] += first_pair + (load_item(A, c + j) * r + load_item(A, d + j) * s)


def combine_rows(A: Array, row_indices: Array, factors: Array, out: Array) -> None:
    """Add `factors` @ `A[row_indices]` to `out`, for a float64 matrix `A`."""
    width = A.shape[1]
    n_tasks = max(1, min(width // 1024, len(row_indices) * width >> 18))
    grain = -(-width // (n_tasks + n_tasks % 2 * (n_tasks > 1)))
    run_parallel(add_rows, width, grain, A, row_indices, np.append(factors, (0, 0, 0)), out)
