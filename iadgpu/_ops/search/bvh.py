"""Bounding volume hierarchy (BVH) construction, over rows sorted along a Hilbert curve."""

import numpy as np

from iadgpu._core.arrays import (
    Array,
    as_float64,
    asarray_like,
    create_empty,
    create_full,
    create_range,
    get_namespace,
    put_rows,
    take_rows,
    to_host,
)
from iadgpu._core.parallel import find_indices, map_elements, sort_values
from iadgpu._kernels import get_kernels
from iadgpu._kernels.structures import BVH, LEAF_SIZE, get_first_group
from iadgpu._ops.validation import ColumnRanges, compute_column_ranges

_CURVE_DIMENSIONS = 8  # With more features, only those with the largest ranges are used.
_DENSE_CELL_ROWS = 4 * LEAF_SIZE  # A cell of the curve with more rows than this is sorted again.


def compute_spatial_order(X: Array, ranges: ColumnRanges | None = None) -> Array:
    """Return a permutation (n,) that makes nearby rows of `X` adjacent. It affects speed only."""
    xp = get_namespace(X)
    if X.shape[0] <= LEAF_SIZE or not get_kernels(X, "tree"):
        return create_range(X, X.shape[0])
    order, cells = _sort_along_curve(X, ranges or compute_column_ranges(X), None)
    # A remote outlier, or a scan that is dense near its sensor, leaves many rows in one cell. Each
    # such cell is sorted on a finer curve, until it has few rows or only duplicates.
    positions, rows = None, order
    while (dense_cells := _find_dense_cells(X, rows, cells)) is not None:
        members, cell_ids, offsets = dense_cells
        positions = members if positions is None else take_rows(positions, members)
        cell_order, cells = _sort_along_curve(offsets, compute_column_ranges(offsets), cell_ids)
        if xp.array_equal(cells[1:] != cells[:-1], cell_ids[1:] != cell_ids[:-1]):
            break
        rows = take_rows(take_rows(rows, members), cell_order)
        order[positions] = rows
    return order


def restrict_order(order: Array, row_indices: Array) -> Array:
    """Return the spatial `order` of only the increasing `row_indices`, as positions in those."""
    positions = create_full(order, order.shape[0], -1, order.dtype)
    put_rows(positions, row_indices, create_range(order, row_indices.shape[0]))
    order = take_rows(positions, order)
    return take_rows(order, find_indices(lambda indices: indices >= 0, order))


def _sort_along_curve(
    X: Array, ranges: ColumnRanges, parent_cells: Array | None
) -> tuple[Array, Array]:
    """Return the row order by (`parent_cells`, Hilbert key), and the sorted cell keys."""
    n = X.shape[0]
    extents = ranges.high - ranges.low
    columns = np.argsort(-extents, kind="stable")[:_CURVE_DIMENSIONS]
    # The row index is stored in the low bits of the key: sort is much faster than argsort.
    row_bits = n.bit_length()
    free_bits = (
        63 - row_bits - (0 if parent_cells is None else (n // _DENSE_CELL_ROWS).bit_length())
    )
    bits = max(1, min(free_bits // len(columns), (row_bits + 12) // len(columns), 30))
    columns = columns[:free_bits]
    scale = (2**bits - 1) / max(extents.max(), 1e-290)
    keys = create_empty(X, n, get_namespace(X).int64)
    axes = asarray_like(X, np.array([columns, ranges.low[columns]]))
    get_kernels(X, "tree").compute_curve_keys(X, axes, scale, bits, row_bits, keys)
    if parent_cells is not None:
        keys |= parent_cells << (row_bits + bits * len(columns))
    keys = sort_values(keys)
    order = map_elements(lambda keys: keys & ((1 << row_bits) - 1), keys)
    return order, map_elements(lambda keys: keys >> row_bits, keys)


def _find_dense_cells(X: Array, rows: Array, cells: Array) -> tuple[Array, Array, Array] | None:
    """Return the rows in cells of over `_DENSE_CELL_ROWS` distinct rows, or None if none exist.

    The result is their positions in `rows`, their dense-cell indices, and their coordinates
    relative to the first row of their cell. `cells` are the sorted cell keys of `rows`.
    """
    xp = get_namespace(X)
    probes = cells[::_DENSE_CELL_ROWS]
    hits = xp.nonzero(probes[1:] == probes[:-1])[0]
    if hits.shape[0]:
        hits *= _DENSE_CELL_ROWS
        unequal = take_rows(X, take_rows(rows, hits)) != take_rows(
            X, take_rows(rows, hits + _DENSE_CELL_ROWS)
        )
        hits = hits[xp.any(unequal, axis=1)]
    if not hits.shape[0]:
        return None
    dense_keys = xp.unique_values(take_rows(cells, hits))
    dense_keys.sort()
    starts = xp.searchsorted(cells, dense_keys)
    sizes = xp.searchsorted(cells, dense_keys, side="right") - starts
    ends = xp.cumsum(sizes)
    counter = create_range(X, int(to_host(ends[-1])))
    cell_ids = xp.searchsorted(ends, counter, side="right")
    members = counter + take_rows(starts - (ends - sizes), cell_ids)
    first_rows = as_float64(take_rows(X, take_rows(rows, starts)))
    return (
        members,
        cell_ids,
        take_rows(X, take_rows(rows, members)) - take_rows(first_rows, cell_ids),
    )


def build_tree(X: Array, order: Array) -> BVH:
    """Return the BVH over the rows of `X` (n, d) in `order`. It stores a copy of `X`."""
    xp = get_namespace(X)
    n, d = X.shape
    top_span = LEAF_SIZE**2  # So that every group of leaves has a parent, whose box encloses it.
    while top_span * LEAF_SIZE < n:
        top_span *= LEAF_SIZE
    dtype = xp.float32 if X.dtype == xp.float16 else X.dtype
    boxes = create_empty(
        X, (2, get_first_group(top_span, LEAF_SIZE) + -(-n // LEAF_SIZE**2), d, LEAF_SIZE), dtype
    )
    tree = BVH(
        create_empty(X, (-(-n // LEAF_SIZE), d, LEAF_SIZE), dtype),
        order,
        boxes[0],
        boxes[1],
        top_span,
    )
    kernels = get_kernels(X, "tree")
    kernels.fill_leaves(X, tree, get_first_group(top_span, LEAF_SIZE))
    span = LEAF_SIZE
    while span < top_span:
        kernels.fill_parent_boxes(tree, get_first_group(top_span, span), -(-n // span))
        span *= LEAF_SIZE
    return tree
