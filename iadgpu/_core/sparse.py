"""Sparse matrices of SciPy and cupyx as one row container, on the back end of the call."""

import sys
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from iadgpu._core.arrays import (
    Array,
    RowContainer,
    as_float64,
    asarray_like,
    create_full,
    create_range,
    get_namespace,
    is_on_gpu,
    take_rows,
    to_host,
)
from iadgpu._core.memory import get_row_slices


class SparseRows(RowContainer):
    """A CSR matrix with increasing, distinct columns in each row. It is never modified.

    Attributes
    ----------
    offsets : int64 NumPy array (n + 1,)
        On the host for every back end, so that slicing does not synchronise.
    columns : int32 array (nnz,)
    values : float32 or float64 array (nnz,)
    """

    ndim = 2

    def __init__(self, offsets: np.ndarray, columns: Array, values: Array, width: int) -> None:
        self.offsets, self.columns, self.values = offsets, columns, values
        self.shape = len(offsets) - 1, width
        self.dtype, self.device, self.size = values.dtype, values.device, self.shape[0] * width

    @classmethod
    def from_entries(
        cls, rows: Array, columns: Array, values: Array, shape: tuple[int, ...]
    ) -> "SparseRows":
        """Build from coordinates that are sorted by row and then by column."""
        xp = get_namespace(values)
        offsets = to_host(xp.searchsorted(rows, create_range(values, shape[0] + 1)))
        return cls(offsets.astype(np.int64), xp.astype(columns, xp.int32), values, shape[1])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> "SparseRows":
        """Return a view of a contiguous range of rows: `X[a:b]`, `X[a:b, :]` or `X[a:b, ...]`."""
        start, stop, _ = (key[0] if isinstance(key, tuple) else key).indices(len(self))
        offsets = self.offsets[start : stop + 1]
        entries = slice(int(offsets[0]), int(offsets[-1]))
        return SparseRows(
            offsets - offsets[0], self.columns[entries], self.values[entries], self.shape[1]
        )

    def take_rows(self, row_indices: Array) -> "SparseRows":
        indices = to_host(row_indices)
        starts = self.offsets[indices]
        offsets = np.cumulative_sum(self.offsets[indices + 1] - starts, include_initial=True)
        entries = create_range(self.values, int(offsets[-1]))
        entries += _repeat_rows(asarray_like(self.values, starts - offsets[:-1]), offsets)
        return SparseRows(
            offsets,
            take_rows(self.columns, entries),
            take_rows(self.values, entries),
            self.shape[1],
        )

    def to_dense(self) -> Array:
        dense = create_full(self.values, self.shape, 0, self.dtype)
        dense[self.get_entry_rows(), self.columns] = self.values
        return dense

    def copy(self) -> "SparseRows":
        """Return a copy that shares no memory with the caller's matrix."""
        return SparseRows(self.offsets, self.columns.copy(), self.values.copy(), self.shape[1])

    def with_values(self, values: Array) -> "SparseRows":
        """Return the same structure with other `values` (nnz,)."""
        return SparseRows(self.offsets, self.columns, values, self.shape[1])

    def broadcast_rows(self, row_values: Array) -> Array:
        """Return the element of `row_values` (n,) for each stored entry: (nnz,)."""
        return _repeat_rows(row_values, self.offsets)

    def get_entry_rows(self) -> Array:
        """Return the int64 row index of each stored entry."""
        return self.broadcast_rows(create_range(self.values, len(self)))

    def reduce_rows(self, values: Array, reduction: str) -> Array:
        """Return the "sum" or "max" (n,) of non-negative `values` (nnz,) in each row."""
        if not isinstance(values, np.ndarray):
            reduce = getattr(get_namespace(values), reduction)
            return self.with_values(values).map_dense_blocks(lambda _, rows: reduce(rows, axis=1))
        out, rows = np.zeros(len(self)), np.flatnonzero(np.diff(self.offsets))
        out[rows] = {"sum": np.add, "max": np.maximum}[reduction].reduceat(
            values, self.offsets[rows]
        )
        return out

    def append_column(self, column: Array) -> "SparseRows":
        """Return these rows in float64 with `column` (n,) stored as one more column."""
        xp, count = get_namespace(column), self.values.shape[0]
        offsets = self.offsets + np.arange(len(self) + 1)
        columns = create_full(column, count + len(self), self.shape[1], xp.int32)
        values = _repeat_rows(as_float64(column), offsets)
        positions = create_range(column, count) + self.get_entry_rows()
        columns[positions], values[positions] = self.columns, as_float64(self.values)
        return SparseRows(offsets, columns, values, self.shape[1] + 1)

    def split_last_column(self) -> tuple["SparseRows", Array]:
        """Invert `append_column`."""
        is_kept, offsets = self.columns < self.shape[1] - 1, self.offsets - np.arange(len(self) + 1)
        rows = SparseRows(offsets, self.columns[is_kept], self.values[is_kept], self.shape[1] - 1)
        return rows, self.values[~is_kept]

    def iter_dense_blocks(self) -> Iterator[tuple[slice, Array]]:
        """Yield the rows as dense working blocks."""
        for block in get_row_slices(self.values, len(self), 16 * self.shape[1]):
            yield block, to_dense(self[block])

    def map_dense_blocks(self, function: Callable[[slice, Array], Array]) -> Array:
        """Concatenate `function(rows, block)` over `iter_dense_blocks`."""
        return get_namespace(self).concat([function(*item) for item in self.iter_dense_blocks()])

    @cached_property
    def csr(self) -> tuple[np.ndarray, Array, Array]:
        """The argument of the CPU kernels: offsets, columns and float64 values."""
        return self.offsets, self.columns, as_float64(self.values)

    def to_matrix(self, *, on_host: bool = False, as_array: bool = False) -> Any:
        """Return a `csr_matrix` of cupyx or SciPy; with `as_array`, SciPy's is a `csr_array`."""
        if is_on_gpu(self.values) and not on_host:
            from cupyx.scipy.sparse import csr_matrix

            if self.offsets[-1] >= 2**31:
                raise ValueError(f"cupyx holds under 2**31 entries, not {self.offsets[-1]:,}.")
            offsets = asarray_like(self.values, self.offsets.astype(np.int32))
            return csr_matrix((self.values, self.columns, offsets), shape=self.shape)
        dtype = np.int32 if self.offsets[-1] < 2**31 else np.int64
        arrays = to_host(self.values), to_host(self.columns), self.offsets.astype(dtype)
        container = scipy.sparse.csr_array if as_array else scipy.sparse.csr_matrix
        return container(arrays, shape=self.shape)


def _repeat_rows(row_values: Array, offsets: np.ndarray) -> Array:
    if isinstance(row_values, np.ndarray):
        return np.repeat(row_values, np.diff(offsets))
    ends = asarray_like(row_values, offsets[1:])
    entries = create_range(row_values, int(offsets[-1]))
    return take_rows(row_values, get_namespace(ends).searchsorted(ends, entries, side="right"))


def is_cupyx_sparse(x: Any) -> bool:
    """Return whether `x` is a sparse matrix of cupyx, without importing it."""
    module = sys.modules.get("cupyx.scipy.sparse")
    return module is not None and module.issparse(x)


def is_sparse(x: Any) -> bool:
    """Return whether `x` is a `SparseRows`, or a sparse matrix of SciPy or cupyx."""
    if type(x) is np.ndarray:
        return False
    return isinstance(x, SparseRows) or scipy.sparse.issparse(x) or is_cupyx_sparse(x)


def to_dense(rows: Array) -> Array:
    """Return `SparseRows` as a dense array, and a dense array unchanged."""
    return rows.to_dense() if isinstance(rows, SparseRows) else rows


def to_sparse(rows: Array) -> SparseRows:
    """Return a dense array (n, d) as `SparseRows`, and those unchanged."""
    if isinstance(rows, SparseRows):
        return rows
    xp = get_namespace(rows)
    flat = xp.reshape(rows, (-1,))
    positions = xp.nonzero(flat != 0)[0]
    values = take_rows(flat, positions)
    values = values if values.dtype == xp.float64 else xp.astype(values, xp.float32)
    width = max(rows.shape[1], 1)
    return SparseRows.from_entries(positions // width, positions % width, values, rows.shape)


def match_format(rows: Array, other: Array) -> Array:
    """Return `rows` as `SparseRows` if `other` is sparse, and otherwise unchanged."""
    return to_sparse(rows) if isinstance(other, SparseRows) else rows


def concat_rows(parts: list[Array]) -> Array:
    """Stack dense arrays, or `SparseRows`, vertically."""
    xp = get_namespace(parts[0])
    if not isinstance(parts[0], SparseRows):
        return xp.concat(parts)
    sparse_parts = [to_sparse(part) for part in parts]
    lengths = np.concatenate([np.diff(part.offsets) for part in sparse_parts])
    return SparseRows(
        np.cumulative_sum(lengths, include_initial=True),
        xp.concat([part.columns for part in sparse_parts]),
        xp.concat([part.values for part in sparse_parts]),
        parts[0].shape[1],
    )
