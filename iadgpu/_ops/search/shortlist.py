"""Searches in which a fast approximate matrix selects the pairs that are computed exactly."""

from collections.abc import Iterator

import numpy as np

from iadgpu._core.arrays import Array, as_float64, get_namespace, take_rows, to_host
from iadgpu._core.linalg import sum_arrays
from iadgpu._core.memory import get_row_slices
from iadgpu._core.sparse import SparseRows
from iadgpu._kernels.epilogue import LINEAR, Epilogue
from iadgpu._ops.matrices.sparse import SparseColumns
from iadgpu._ops.reductions.top_k import find_smallest_per_row
from iadgpu._ops.search.index import SearchIndex

_SPARSE_MARGIN = 1 + 1e-9  # Above twice the relative error of `SparseColumns`.


def iter_search_blocks(
    queries: SearchIndex,
    data: SearchIndex,
    *,
    limit: float = 0.0,
    k: int = 0,
    is_listed: bool = False,
) -> Iterator[tuple[slice, Array]]:
    """`iter_rdist_blocks` for a search, which may skip the rounding of irrelevant pairs.

    With `k`, the `k` smallest rdists of each query are exact and no other is smaller. Without it,
    each rdist is on the same side of `limit` as the exact one, and with `is_listed` those
    within it are exact.
    """
    if not isinstance(data.rows, SparseRows) or (columns := data.sparse_columns).is_exact:
        yield from queries.iter_rdist_blocks(data)
        return
    for block in get_row_slices(data.rows, len(queries), 32 * len(data)):
        rdists = columns.compute_matrix(queries.rows[block])
        if k:
            is_uncertain = rdists <= find_smallest_per_row(rdists, k)[1][:, -1:] * _SPARSE_MARGIN
        else:
            is_uncertain = rdists <= limit * _SPARSE_MARGIN
            is_uncertain &= is_listed or rdists >= limit / _SPARSE_MARGIN
        pairs = np.divmod(np.flatnonzero(is_uncertain), len(data))
        rdists[pairs] = columns.compute_pair_rdists(queries.rows[block], *pairs)
        yield block, rdists


def find_largest_products(X: Array, Y: Array, k: int) -> tuple[Array, Array]:
    """Return the indices (n, k) of the rows of `Y` with the largest x·y, and those −x·y.

    Products are float64 sums in the order of the features. Ties take the lowest index.
    """
    xp, blocks = get_namespace(X), get_row_slices(X, X.shape[0], 32 * Y.shape[0])
    if isinstance(Y, SparseRows):
        columns = SparseColumns(Y, None, Epilogue(LINEAR, gain=-1.0), xp.float64)
        parts = [find_smallest_per_row(columns.compute_matrix(X[rows, :]), k) for rows in blocks]
    else:
        Y = as_float64(Y)
        max_magnitudes = xp.maximum(xp.max(Y, axis=0), -xp.min(Y, axis=0))
        parts = [_search_products(as_float64(X[rows, :]), Y, max_magnitudes, k) for rows in blocks]
    indices, products = zip(*parts, strict=True)
    return xp.concat(indices), xp.concat(products)


def _search_products(X: Array, Y: Array, max_magnitudes: Array, k: int) -> tuple[Array, Array]:
    """Select candidates with BLAS. `max_magnitudes` (d,) bound the columns of `Y`."""
    xp, d, approximate = get_namespace(X), X.shape[1], -X @ Y.T
    # Both the k-th product and its competitor can be off, in BLAS and in the exact sum.
    error_bound = (xp.abs(X) @ max_magnitudes)[:, None] * ((d + 2) * 2.0**-50) + 1e-300
    indices, smallest = find_smallest_per_row(approximate, k)
    counts = xp.count_nonzero(approximate <= smallest[:, -1:] + error_bound, axis=1)
    if (count := int(to_host(xp.max(counts)))) > k:
        indices = find_smallest_per_row(approximate, count)[0]
    indices = xp.sort(indices, axis=1)
    parts: list[Array] = []
    for rows in get_row_slices(X, X.shape[0], 24 * count * d):
        candidates = take_rows(Y, xp.reshape(indices[rows, :], (-1,)))
        terms = xp.reshape(candidates, (-1, count, d)) * X[rows, None, :]
        if isinstance(terms, np.ndarray):  # Its cumulative sum is sequential.
            parts.append(-np.cumsum(terms, axis=2)[..., -1])
        else:
            parts.append(-sum_arrays(terms[..., f] for f in range(d)))
    positions, products = find_smallest_per_row(xp.concat(parts), k)
    return xp.take_along_axis(indices, positions, axis=1), products
