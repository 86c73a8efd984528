"""Scatter matrices: sums of outer products of rows, in float64."""

import numpy as np

from iadgpu._core.arrays import (
    Array,
    asarray_like,
    get_namespace,
    sample_host_rows,
    take_rows,
    to_host,
)
from iadgpu._core.memory import get_row_slices
from iadgpu._core.sparse import SparseRows, to_dense
from iadgpu._core.threads import limit_blas_threads, run_parallel

_CPU_ROWS = 2048  # A float64 block stays in the cache until BLAS has read it.


def compute_scatter_matrix(X: Array, origin: np.ndarray) -> np.ndarray:
    """Return Σ v·vᵀ (d + 1, d + 1) on the host, for v = (x − origin, 1) over the rows x of `X`.

    Its last row holds the sums and the count. An `origin` near the rows avoids cancellation.
    """
    xp, (n, d) = get_namespace(X), X.shape
    if isinstance(X, np.ndarray):
        return (
            _compute_on_threads(X, origin)
            if n > 16 * _CPU_ROWS and d < 512
            else _compute_on_cpu(X, origin)
        )
    scatter, shift = asarray_like(X, np.zeros((d + 1, d + 1))), asarray_like(X, origin)
    for rows in get_row_slices(X, n, 24 * d):
        block = X[rows, :] - shift
        block = xp.concat([block, xp.ones_like(block[:, :1])], axis=1)
        scatter = scatter + block.T @ block
    return to_host(scatter)


def _compute_on_cpu(X: np.ndarray, origin: np.ndarray) -> np.ndarray:
    n, d = X.shape
    scatter, buffer = np.zeros((d + 1, d + 1)), np.ones((min(n, max(_CPU_ROWS, d)), d + 1))
    for start in range(0, n, len(buffer)):
        block = buffer[: n - start]
        np.subtract(X[start : start + len(block)], origin, out=block[:, :d])
        scatter += block.T @ block
    return scatter


def _compute_on_threads(X: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Split by rows: BLAS parallelises few columns badly, and does not convert to float64."""
    parts = np.array_split(X, min(64, len(X) // _CPU_ROWS))

    def process_range(first: int, last: int) -> None:
        parts[first:last] = [_compute_on_cpu(part, origin) for part in parts[first:last]]

    with limit_blas_threads():
        run_parallel(process_range, len(parts), 1)
    return np.sum(parts, axis=0)


def center_scatter_matrix(scatter: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
    """Return the count, mean − origin, and centred scatter of a `compute_scatter_matrix` result."""
    count, sums = scatter[-1, -1], scatter[-1, :-1]
    return int(count), sums / count, scatter[:-1, :-1] - np.outer(sums, sums / count)


def estimate_center(X: Array) -> np.ndarray:
    """Return each column's median in a sample of rows.

    It is one of the column's values, so subtracting it makes a constant column exactly 0.
    """
    return np.sort(sample_host_rows(X, 31), axis=0)[15]


def choose_origin(X: Array) -> np.ndarray:
    """Return the first row, with 0 in each column in which it is a remote outlier.

    Subtracting an outlier would round away the other rows. Unlike `estimate_center`, the result is
    otherwise the same for `X` and for its first batch.
    """
    if isinstance(X, SparseRows):  # The same rows as the sample below.
        X = to_dense(take_rows(X, np.arange(31) * (len(X) - 1) // 30))
    sample = sample_host_rows(X, 31)
    min_magnitudes = np.where(sample == 0, np.inf, np.abs(sample)).min(axis=0)
    return np.where(np.abs(sample[0]) * 2.0**-20 > min_magnitudes, 0.0, sample[0])
