"""LIBSVM's layout of the one-vs-one multipliers, and voting.

The multiplier matrix has one column per support vector, grouped by class. For a vector of class c,
row r is its multiplier against class r if r < c, and otherwise against class r + 1.
"""

import numpy as np

from iadgpu._core.arrays import Array, as_float64, asarray_like, create_full, get_namespace
from iadgpu._core.sparse import SparseRows


def get_pair_indices(n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat indices c·(n_classes − 1) + r of each pair's first and second class."""
    a, b = np.triu_indices(n_classes, 1)
    return a * (n_classes - 1) + b - 1, b * (n_classes - 1) + a


def sum_by_pair(kernel_values: Array, multipliers: Array, counts: np.ndarray) -> Array:
    """Return Σ multiplier × kernel value as (m, pairs), from `kernel_values` (m, vectors)."""
    xp, ends = get_namespace(kernel_values), np.cumsum(counts).tolist()
    spans = map(slice, [0, *ends], ends)
    sums = xp.concat([kernel_values[:, span] @ multipliers[:, span].T for span in spans], axis=1)
    first, second = (asarray_like(sums, indices) for indices in get_pair_indices(len(counts)))
    return xp.take(sums, first, axis=1) + xp.take(sums, second, axis=1)


def compute_normals(vectors: Array, multipliers: Array, counts: np.ndarray) -> Array:
    """Return the normal (d, pairs) of each pair's hyperplane, from dense or sparse `vectors`."""
    if not isinstance(vectors, SparseRows):
        return sum_by_pair(vectors.T, multipliers, counts)
    ends = np.cumulative_sum(counts, include_initial=True)
    normals = create_full(
        multipliers, (vectors.shape[1], len(counts) * (len(counts) - 1) // 2), 0, multipliers.dtype
    )
    for rows, block in vectors.iter_dense_blocks():
        block_counts = np.diff(ends.clip(rows.start, rows.stop))
        normals += sum_by_pair(as_float64(block).T, multipliers[:, rows], block_counts)
    return normals


def count_votes(values: Array, n_classes: int) -> tuple[Array, Array]:
    """Return each class's vote count and summed decision value from the pairwise `values`.

    A value of exactly 0 is a vote for the second class, as in LIBSVM.
    """
    xp, order = (
        get_namespace(values),
        asarray_like(values, np.argsort(np.concatenate(get_pair_indices(n_classes)))),
    )

    def sum_by_class(first: Array, second: Array) -> Array:
        values_by_class = xp.take(xp.concat([first, second], axis=1), order, axis=1)
        return xp.sum(xp.reshape(values_by_class, (-1, n_classes, n_classes - 1)), axis=2)

    wins = as_float64(values > 0)
    return sum_by_class(wins, 1 - wins), sum_by_class(values, -values)
