"""Validation of a sparse precomputed distance matrix, in which absent entries are not edges."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from iadgpu.distance._inputs import ROUNDING, estimate_rounding_error


class SparseGraph(NamedTuple):
    """An undirected graph on the host, with each edge listed once and no self-loops.

    Edges are sorted by `(first, second)`, and `first < second`.
    """

    row_count: int
    first: np.ndarray  # (edge_count,) int64
    second: np.ndarray  # (edge_count,) int64
    distances: np.ndarray  # (edge_count,) float64, finite and non-negative


def validate_sparse_graph(X: Any, params: Mapping[str, Any] | None = None) -> SparseGraph:
    """Return the edges of the SciPy sparse distance matrix `X` (n, n), without modifying it.

    Every stored entry is an edge, explicit zeros included. One of `X[i, j]` and `X[j, i]` is
    sufficient, and the lower is used if both are stored, so a triangle or a k-nearest-neighbour
    graph is valid. Memory is linear in the number of stored entries.

    Raises
    ------
    ValueError
        If `params` is not empty, `X` is not square, an entry is complex, negative or not finite,
        or a diagonal entry is not 0.
    """
    if params:
        raise ValueError(f"Metric 'precomputed' has no parameter {min(params)!r}; it takes none.")
    if X.ndim != 2 or X.shape[0] != X.shape[1] or not X.shape[0]:
        raise ValueError(f"Precomputed X must be square and not empty, but its shape is {X.shape}.")
    if X.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: precomputed X has dtype {X.dtype}.")
    matrix = csr_array(X, dtype=np.float64, copy=True)
    matrix.sum_duplicates()  # SciPy defines the value of repeated entries as their sum.
    entries = matrix.tocoo(copy=False)
    rows, columns = entries.row.astype(np.int64), entries.col.astype(np.int64)
    _check_entries(rows, columns, entries.data)

    row_count, is_edge = X.shape[0], rows != columns
    keys = (np.minimum(rows, columns) * row_count + np.maximum(rows, columns))[is_edge]
    order = np.argsort(keys)
    keys, distances = keys[order], np.maximum(entries.data[is_edge][order], 0)
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    first, second = np.divmod(keys[starts], row_count)
    return SparseGraph(row_count, first, second, np.minimum.reduceat(distances, starts))


def _check_entries(rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
    """Raise ValueError for the first invalid entry, with the tolerances of a dense matrix."""

    def reject_any(is_invalid: np.ndarray, requirement: str) -> None:
        if is_invalid.any():
            i = is_invalid.argmax()
            raise ValueError(
                f"Precomputed X must {requirement}, but row {rows[i]}, column {columns[i]} "
                f"has {values[i]:g}."
            )

    reject_any(~np.isfinite(values), "not store NaN or inf")
    max_distance = float(values.max(initial=0))
    tolerance = estimate_rounding_error(max_distance)
    reject_any(values < -tolerance, "have no negative distance")
    diagonal_tolerance = max(math.sqrt(ROUNDING) * max_distance, tolerance)
    reject_any((rows == columns) & (values > diagonal_tolerance), "have zeros on its diagonal")
