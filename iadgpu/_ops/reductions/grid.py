"""Unique integer rows, such as the occupied cells of a grid."""

from iadgpu._core.arrays import (
    Array,
    create_full,
    create_range,
    get_namespace,
    put_rows,
    take_rows,
    to_host,
)
from iadgpu._ops.reductions.groups import compute_ranks


def find_unique_cells(cells: Array) -> tuple[Array, Array]:
    """Return `(row_indices, inverse)` for the int64 `cells` (n, d).

    `row_indices` has one row of each distinct cell, in lexicographic order, and `inverse` (n,)
    gives each row's position in it.
    """
    xp = get_namespace(cells)
    keys, n_keys = create_full(cells, cells.shape[0], 0, xp.int64), 1
    for f in range(cells.shape[1]):
        column = cells[:, f] - xp.min(cells[:, f])
        n_values = int(to_host(xp.max(column))) + 1
        if n_keys * n_values >= 2**63:
            (unique_positions, keys), (values, column) = _index_unique(keys), _index_unique(column)
            n_keys, n_values = unique_positions.shape[0], values.shape[0]
        keys, n_keys = keys * n_values + column, n_keys * n_values
    return _index_unique(keys)


def _index_unique(keys: Array) -> tuple[Array, Array]:
    xp = get_namespace(keys)
    order = xp.argsort(keys, stable=False)
    sorted_keys = take_rows(keys, order)
    is_new = xp.concat([create_full(keys, 1, True, xp.bool), sorted_keys[1:] != sorted_keys[:-1]])
    return order[is_new], put_rows(create_range(keys, keys.shape[0]), order, compute_ranks(is_new))
