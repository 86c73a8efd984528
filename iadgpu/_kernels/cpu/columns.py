"""Presorted sample lists for the columns of a table. There is no CUDA counterpart.

The row index is stored in the low bits of each key: sort is several times faster than argsort.
"""

import numpy as np

from iadgpu._core.jit import jit_compile
from iadgpu._core.threads import run_parallel
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cpu.lanes import load_item
from iadgpu._kernels.splits import SortedLists
from iadgpu._kernels.structures import INVALID_INDEX


@jit_compile
def _compute_keys(X: Array, features: Array, mask: int, values: Array, keys: Array) -> None:
    for row in range(len(X)):
        for j in range(len(features)):
            x = X[row, load_item(features, j)]
            values[j, row] = x + 0.0 if x == x else np.inf  # −0 becomes 0.
            value_bits = np.float64(values[j, row]).view(np.int64)
            keys[j, row] = (value_bits ^ (value_bits >> 63) & (2**63 - 1)) & ~mask | row


@jit_compile
def _rank_values(
    values: Array, keys: Array, mask: int, are_codes: bool, lists: SortedLists, first: int
) -> bool:
    """Fill the lists from index `first`. Return whether `keys` sorted all `values`."""
    n, is_sorted = keys.shape[1], True
    for j in range(len(keys)):
        rank, previous = -1, -np.inf
        for i in range(n):
            row = load_item(keys, j * n + i) & mask
            x = load_item(values, j * n + row)
            is_sorted &= x >= previous
            rank, previous = rank + (x > previous), x
            lists.sample_indices[first + j, i] = row
            lists.ranks[first + j, i] = (
                INVALID_INDEX if x == np.inf else int(x) if are_codes else rank
            )
    return is_sorted


def fill_lists(X: Array, features: Array, are_codes: bool, lists: SortedLists) -> None:
    """Fill `lists` for `features` of `X`; see `_ops.splits.build_sorted_lists`."""
    n, mask = len(X), (1 << len(X).bit_length()) - 1

    def process_range(first: int, last: int) -> None:
        values, keys = np.empty((last - first, n)), np.empty((last - first, n), np.int64)
        _compute_keys(X, features[first:last], mask, values, keys)
        keys.sort()
        # If values differ only in the overwritten low bits, fall back to argsort.
        if not _rank_values(values, keys, mask, are_codes, lists, first):
            _rank_values(values, values.argsort(), mask, are_codes, lists, first)

    if len(features):
        run_parallel(process_range, len(features), 2**15 // n)
