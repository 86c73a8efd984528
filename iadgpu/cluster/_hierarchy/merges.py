"""The record of a hierarchy as it is built, and its conversion to SciPy's linkage matrix."""

from collections.abc import Callable

import numpy as np

from iadgpu._core.arrays import (
    PARALLEL_GRAIN,
    Array,
    as_float64,
    asarray_like,
    create_range,
    fill_in_parallel,
    get_namespace,
    is_large_host_array,
    is_on_gpu,
    take_rows,
    to_host,
)
from iadgpu._core.jit import jit_compile
from iadgpu._core.parallel import copy_elements, map_elements, sort_values
from iadgpu._core.threads import run_parallel
from iadgpu._kernels.cpu.forest import find_root
from iadgpu._kernels.cpu.lanes import load_item, prefetch


class MergeHistory:
    """Merges, each identified by any one row of either cluster.

    Batches on a GPU stay there, and are sorted there, until a `to_linkage_*` method returns all
    merges as host arrays `(a, b, heights)`. `report` is called with the size of each batch.
    """

    def __init__(self, report: Callable[[int], object]) -> None:
        self._report = report
        self._batches: list[Array] = [np.empty((3, 0))]  # Row indices are exact in float64.

    def add_merges(self, a: Array, b: Array, heights: Array) -> None:
        """Record that the clusters of rows `a` and `b` merge at `heights`."""
        if is_on_gpu(heights):
            batch = get_namespace(heights).stack([as_float64(x) for x in (a, b, heights)])
        else:
            batch = np.empty((3, a.shape[0]))
            for column, out in zip((a, b, heights), batch, strict=True):
                copy_elements(to_host(column), out)
        self._batches.append(batch)
        self._report(a.shape[0])

    def to_linkage_in_order(self) -> tuple[np.ndarray, ...]:
        """Return the merges in the order in which they were added."""
        return _split_columns(self._concatenate_parts())

    def to_linkage_by_height(self) -> tuple[np.ndarray, ...]:
        """Return the merges by height. Equal heights stay in the order in which they were added."""
        merges = self._concatenate_parts()
        xp = get_namespace(merges)
        return _split_columns(xp.take(merges, xp.argsort(merges[2], stable=True), axis=1))

    def to_linkage_by_height_and_rows(self) -> tuple[np.ndarray, ...]:
        """Return the merges by height, then by their lower row, and then by their higher row."""
        merges = self._concatenate_parts()
        xp = get_namespace(merges)
        # Sorting the ties separately is several times faster than one sort on three keys.
        if is_on_gpu(merges):
            a, b, heights = _split_columns(xp.take(merges, xp.argsort(merges[2]), axis=1))
            keys: Array = heights.copy()
        else:
            order, keys = _sort_by_leading_bits(merges[2])
            a, b = (
                to_host(map_elements(lambda i, x=x: x[i].astype(np.int64), order))
                for x in merges[:2]
            )
            heights = to_host(take_rows(merges[2], order))
        run_parallel(_sort_ties, len(keys), PARALLEL_GRAIN, keys, a, b, heights)
        return a, b, heights

    def _concatenate_parts(self) -> Array:
        """Return all batches as one (3, n_merges) array, on the GPU if any batch is."""
        like = next(filter(is_on_gpu, self._batches), self._batches[0])
        if is_on_gpu(like):
            return get_namespace(like).concat(
                [asarray_like(like, x) for x in self._batches], axis=1
            )
        offsets = np.cumsum([0, *(batch.shape[1] for batch in self._batches)])
        merges = np.empty((3, offsets[-1]))
        for batch, start, stop in zip(self._batches, offsets, offsets[1:], strict=False):
            copy_elements(batch.T, merges[:, start:stop].T)
        return merges


def _split_columns(merges: Array) -> tuple[np.ndarray, ...]:
    a, b, heights = to_host(merges)
    return a.astype(np.int64), b.astype(np.int64), heights.copy()


def order_by_height(heights: Array) -> Array:
    """Return a permutation that sorts the float64 `heights` ≥ 0. Ties are in no fixed order."""
    if not is_large_host_array(heights):
        return get_namespace(heights).argsort(heights, stable=False)
    order = _sort_by_leading_bits(to_host(heights))[0]
    # A merge sort takes linear time on values that are nearly in order.
    return take_rows(order, np.argsort(take_rows(heights, order), kind="stable"))


def _sort_by_leading_bits(heights: np.ndarray) -> tuple[Array, Array]:
    """Return the order of `heights` by their leading bits, and those bits in that order.

    The index takes the other bits of each key, since a sort is much faster than an argsort.
    """
    mask = (1 << len(heights).bit_length()) - 1
    keys = map_elements(
        lambda x, i: np.maximum(x.view(np.int64), 0) & ~mask | i,
        heights,
        create_range(heights, len(heights)),
    )
    keys = sort_values(keys)
    return map_elements(lambda x: x & mask, keys), map_elements(lambda x: x & ~mask, keys)


def _sort_ties(start: int, stop: int, keys: Array, a: Array, b: Array, heights: Array) -> None:
    """Sort by height and rows each run of equal sorted `keys` that begins in a range."""
    start, stop = (np.searchsorted(keys, keys[i - 1], "right") if i else 0 for i in (start, stop))
    is_repeat = np.r_[False, keys[start:stop][1:] == keys[start:stop][:-1], False]
    tied = np.flatnonzero(is_repeat[1:] | is_repeat[:-1]) + start
    # This is `lexsort` by two unstable sorts, which are vectorised and several times faster.
    by_rows = np.argsort(compute_pair_keys(a[tied], b[tied]))
    ranks = np.searchsorted(np.sort(heights[tied]), heights[tied])
    positions = np.sort(ranks[by_rows] << 32 | np.arange(len(tied))) & 0xFFFFFFFF
    order = tied[by_rows[positions]]
    a[tied], b[tied], heights[tied] = a[order], b[order], heights[order]


def compute_pair_keys(a: Array, b: Array) -> Array:
    """Return an int64 sort key per pair of int64 row indices: by lower index, then by higher."""
    difference = abs(a - b)
    return (a + b - difference << 31) + difference


def build_linkage_matrix(a: np.ndarray, b: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Return SciPy's Z (n − 1, 4), where merge i joins the clusters of rows `a[i]` and `b[i]`."""
    n = len(heights) + 1
    Z = np.empty((n - 1, 4))
    copy_elements(heights, Z[:, 2])
    parent = fill_in_parallel(np.empty(n, np.int32), np.arange)
    root_info = map_elements(lambda rows: np.column_stack([rows, np.ones_like(rows)]), parent)
    _assign_cluster_ids(a, b, parent, root_info, Z)
    return Z


@jit_compile
def _assign_cluster_ids(a: Array, b: Array, parent: Array, root_info: Array, Z: Array) -> None:
    """Fill the IDs and sizes of `Z`. `root_info` holds each union-find root's ID and size."""
    for step in range(len(Z)):
        ahead = min(step + 16, len(Z) - 1)  # Consecutive merges are far apart in memory.
        for row in a[ahead], b[ahead]:
            prefetch(parent, row)
            prefetch(root_info, 2 * row)
        ahead = min(step + 8, len(Z) - 1)
        for row in a[ahead], b[ahead]:
            prefetch(parent, load_item(parent, row))
            prefetch(root_info, 2 * load_item(parent, row))
        i, j = find_root(parent, a[step]), find_root(parent, b[step])
        Z[step, 0], Z[step, 1] = (
            min(root_info[i, 0], root_info[j, 0]),
            max(root_info[i, 0], root_info[j, 0]),
        )
        Z[step, 3] = root_info[i, 1] + root_info[j, 1]
        i, j = (i, j) if root_info[i, 1] >= root_info[j, 1] else (j, i)
        parent[j] = i
        root_info[i, 0], root_info[i, 1] = len(parent) + step, root_info[i, 1] + root_info[j, 1]
