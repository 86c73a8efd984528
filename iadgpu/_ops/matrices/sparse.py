"""Distance and Gram matrices of sparse rows, with the contract of `matrix.PairwiseColumns`."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from iadgpu._core.arrays import Array, create_empty, create_full, get_namespace, to_host
from iadgpu._core.memory import get_block_row_count, get_row_slices
from iadgpu._core.sparse import SparseRows, to_dense, to_sparse
from iadgpu._kernels import get_sparse_kernels
from iadgpu._kernels.epilogue import LINEAR, Epilogue
from iadgpu._kernels.structures import JACCARD, MAX, SUM, ZERO_ROW, MetricSpec
from iadgpu._ops.matrices.matrix import PairwiseColumns, multiply_by_blocks
from iadgpu._ops.metrics.rdist import apply_last_column


class SparseColumns:
    """`PairwiseColumns` for sparse `Y` (m, d). Dense rows `X` are converted.

    With `direct`, the rdists have the bits of those of the dense rows.
    """

    def __init__(
        self,
        Y: SparseRows,
        metric_spec: MetricSpec | None,
        epilogue: Epilogue,
        dtype: Any,
        *,
        direct: bool = False,
    ) -> None:
        self._metric_spec, self._epilogue, self._dtype = metric_spec, epilogue, dtype
        # The loops see only the columns that are reduced.
        self._has_last_column = bool(metric_spec and metric_spec.reduction in (JACCARD, ZERO_ROW))
        self._reduced_spec = metric_spec
        if metric_spec and self._has_last_column:
            self._reduced_spec = metric_spec._replace(reduction=SUM)
        self._rows, self._last_column = self._split_rows(Y)
        self._kernels = get_sparse_kernels(Y)
        self.is_exact = not self._kernels or bool(
            metric_spec and (direct or metric_spec.reduction == MAX)
        )

    def compute_matrix(self, X: Array, out: Array | None = None) -> Array:
        """Return the matrix (n, m) for the rows `X` (n, d); in `out` if that is given."""
        X, xp, width = to_sparse(X), get_namespace(X), len(self._rows)
        out = create_empty(X, (len(X), width), self._dtype) if out is None else out
        for block in get_row_slices(X, len(X), 32 * width):
            A, last_column = self._split_rows(X[block])
            rdists = self._compute_rdists(A)
            if self._metric_spec and self._has_last_column:
                rdists = apply_last_column(
                    rdists, last_column[:, None], self._last_column, self._metric_spec
                )
            out[block, :] = xp.astype(self._epilogue(rdists), out.dtype, copy=False)
        return out

    def multiply_vector(self, X: Array, factors: Array) -> Array:
        """Return `factors` (n,) times the matrix for the rows `X`, which is not kept: (m,)."""
        return multiply_by_blocks(self.compute_matrix, X, factors, len(self._rows))

    def compute_pair_rdists(self, X: SparseRows, rows: Array, columns: Array) -> Array:
        """Return the exact rdists of the given elements of the matrix for `X`. CPU only."""
        assert self._reduced_spec is not None
        A, last_column = self._split_rows(X)
        rdists = self._kernels.compute_pair_rdists(A, rows, self._rows, columns, self._reduced_spec)
        if not (self._metric_spec and self._has_last_column):
            return rdists
        return apply_last_column(
            rdists, last_column[rows], self._last_column[columns], self._metric_spec
        )

    def _split_rows(self, rows: SparseRows) -> tuple[SparseRows, Any]:
        """Return the reduced columns, and the last column or None if all are reduced."""
        return rows.split_last_column() if self._has_last_column else (rows, None)

    @cached_property
    def _inverted_index(self) -> Any:
        return self._kernels.InvertedIndex(self._rows, self._reduced_spec)

    def _compute_rdists(self, A: SparseRows) -> Array:
        B, shape = self._rows, (len(A), len(self._rows))
        if not self.is_exact:
            return self._inverted_index.compute_rdists(A)
        if self._kernels:
            assert self._reduced_spec is not None
            rows, columns = np.indices(shape).reshape(2, -1)
            rdists = self._kernels.compute_pair_rdists(A, rows, B, columns, self._reduced_spec)
            return rdists.reshape(shape)
        out = create_empty(A, shape, get_namespace(A).float64)
        for row_slice in _iter_compact_slices(A, B):
            for column_slice in _iter_compact_slices(B, A):
                out[row_slice, column_slice] = _compute_compact_block(
                    A[row_slice], B[column_slice], self._reduced_spec
                )
        return out


def _iter_compact_slices(A: SparseRows, B: SparseRows) -> Iterator[slice]:
    """Yield row slices of `A` that fit a working block after dropping all-zero columns.

    A column is dropped if neither the slice nor the matching slice of `B` uses it.
    """
    max_length = max(int(np.diff(rows.offsets).max(initial=1)) for rows in (A, B))
    step = max(
        get_block_row_count(A, 16 * A.shape[1]), math.isqrt(get_block_row_count(A, 32 * max_length))
    )
    return (slice(start, min(start + step, len(A))) for start in range(0, len(A), step))


def _compute_compact_block(A: SparseRows, B: SparseRows, metric_spec: MetricSpec | None) -> Array:
    """Run the dense kernel on the columns that either side stores, which gives the same bits."""
    xp = get_namespace(A)
    first = create_full(A, 1, 0, xp.int32)  # Rows without entries still need a column.
    used = xp.sort(xp.unique_values(xp.concat([first, A.columns, B.columns])))
    X, Y = (
        to_dense(SparseRows(x.offsets, xp.searchsorted(used, x.columns), x.csr[2], used.shape[0]))
        for x in (A, B)
    )
    if metric_spec is not None and metric_spec.w is not None:
        metric_spec = metric_spec._replace(w=metric_spec.w[to_host(used)])
    columns = PairwiseColumns(Y, metric_spec, Epilogue(LINEAR), xp.float64, direct=True)
    return columns.compute_matrix(X)


def create_pairwise_columns(Y: Array, *args: Any, **options: Any) -> Any:
    """Return `SparseColumns` for sparse `Y`, and otherwise `PairwiseColumns`."""
    if isinstance(Y, SparseRows):
        return SparseColumns(Y, *args, **options)
    return PairwiseColumns(Y, *args, **options)
