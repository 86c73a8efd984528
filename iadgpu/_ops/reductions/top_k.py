"""Top-k, which the Array API lacks."""

import numpy as np

from iadgpu._core.arrays import Array, create_range, get_namespace, take_rows
from iadgpu._core.jit import jit_compile
from iadgpu._core.threads import run_parallel

_MAX_INSERTION_COUNT = 256
_STRIDE = 61  # Odd, so that a sample does not alias with leaves or scan lines.


def find_smallest(values: Array, count: int, ties: Array | None = None) -> Array:
    """Return the indices of the `count` smallest `values`, in increasing order of value.

    Equal values are ordered by `ties` if given, and otherwise by index.
    """
    xp = get_namespace(values)
    candidates = _find_candidates(values, count)
    if ties is not None:
        candidates = take_rows(candidates, xp.argsort(take_rows(ties, candidates), stable=True))
    order = xp.argsort(take_rows(values, candidates), stable=True)
    return take_rows(candidates, order[: min(count, order.shape[0])])


def _find_candidates(values: Array, count: int) -> Array:
    """Return a superset of the indices of the `count` smallest, using a sampled threshold."""
    xp = get_namespace(values)
    rank = 4 + 5 * count // (4 * _STRIDE)
    if 4 * rank * _STRIDE < values.shape[0]:
        sample = xp.sort(values[::_STRIDE], stable=False)
        while rank < sample.shape[0]:
            candidates = xp.nonzero(values <= sample[rank])[0]
            if candidates.shape[0] >= count:
                return candidates
            rank *= 4
    return create_range(values, values.shape[0])


def find_smallest_per_row(block: Array, k: int) -> tuple[Array, Array]:
    """Return the column indices (n, k) and values of each row's `k` smallest elements, sorted.

    Ties take the lowest column.
    """
    xp = get_namespace(block)
    if isinstance(block, np.ndarray) and k <= _MAX_INSERTION_COUNT:
        indices = np.empty((len(block), k), np.int64)
        values = np.ascontiguousarray(block, np.float64)
        run_parallel(_select_by_insertion, len(block), 2**18 // block.shape[1], values, indices)
    elif k > 16:
        indices = xp.asarray(xp.argsort(block, axis=1, stable=True)[:, :k], copy=True)
    else:  # A few passes for the minimum cost much less than a stable sort.
        columns = create_range(block, block.shape[1])
        remaining = block
        passes = [xp.argmin(block, axis=1)]
        while len(passes) < k:
            remaining = xp.where(columns == passes[-1][:, None], xp.inf, remaining)
            passes.append(xp.argmin(remaining, axis=1))
        indices = xp.stack(passes, axis=1)
    return indices, xp.take_along_axis(block, indices, axis=1)


@jit_compile
def _select_by_insertion(start: int, stop: int, block: Array, out: Array) -> None:
    for i in range(start, stop):
        row, candidates, threshold = block[i], out[i], np.inf
        for column, value in enumerate(row):
            if value < threshold or column < len(candidates):
                position = min(column, len(candidates) - 1)
                while position > 0 and value < row[candidates[position - 1]]:
                    candidates[position], position = candidates[position - 1], position - 1
                candidates[position] = column
                threshold = row[candidates[min(column, len(candidates) - 1)]]
