"""Array operations that use the thread pool on large NumPy arrays, and are plain ones otherwise.

NumPy releases the GIL in each of them. No result depends on the number of threads.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from iadgpu._core.arrays import (
    PARALLEL_GRAIN,
    Array,
    fill_in_parallel,
    get_namespace,
    is_large_host_array,
    is_on_gpu,
)
from iadgpu._core.threads import get_thread_count, run_parallel

_MIN_SORT_THREADS = 4  # A parallel sort does twice the work.


def map_elements(function: Callable[..., Array], *arrays: Array) -> Array:
    """Return `function(*arrays)`, where row i of the result depends only on row i of each array."""
    if not is_large_host_array(arrays[0]):
        return function(*arrays)
    first = function(*(x[:1] for x in arrays))
    out = np.empty((len(arrays[0]), *first.shape[1:]), first.dtype)
    return fill_in_parallel(out, lambda start, stop: function(*(x[start:stop] for x in arrays)))


def copy_elements(source: np.ndarray, out: np.ndarray) -> None:
    """Set `out[...] = source` for NumPy arrays of one shape."""
    fill_in_parallel(out, lambda start, stop: source[start:stop])


def find_indices(predicate: Callable[..., Array], *arrays: Array) -> Array:
    """Return the increasing int64 indices at which the elementwise `predicate(*arrays)` holds."""
    if not is_large_host_array(arrays[0]):
        return get_namespace(arrays[0]).nonzero(predicate(*arrays))[0]
    parts = _map_ranges(
        lambda start, stop: predicate(*(x[start:stop] for x in arrays)).nonzero()[0] + start,
        len(arrays[0]),
        PARALLEL_GRAIN,
    )
    offsets = np.cumsum([0, *map(len, parts)])
    out = np.empty(offsets[-1], np.int64)
    run_parallel(
        lambda i, j: np.concatenate(parts[i:j], out=out[offsets[i] : offsets[j]]),
        len(parts),
        PARALLEL_GRAIN * len(parts) // (len(out) + 1) + 1,
    )
    return out


def compute_prefix_counts(mask: Array, initial: int) -> Array:
    """Return `initial` plus the int64 number of true entries of `mask` up to each, inclusive."""
    if not is_large_host_array(mask):
        xp = get_namespace(mask)
        return xp.cumulative_sum(xp.astype(mask, xp.int64)) + initial
    counts = _map_ranges(lambda i, j: np.count_nonzero(mask[i:j]), len(mask), PARALLEL_GRAIN)
    offsets, out = np.cumsum([initial, *counts]), np.empty(len(mask), np.int64)

    def process_range(start: int, stop: int) -> None:
        np.cumsum(mask[start:stop], dtype=np.int64, out=out[start:stop])
        out[start:stop] += offsets[start // PARALLEL_GRAIN]

    run_parallel(process_range, len(mask), PARALLEL_GRAIN)
    return out


def sort_values(values: Array) -> Array:
    """Return `values` (n,) in ascending order. The input may be overwritten, and has no NaN.

    Threads sort one run each, split the runs at common pivots, and then sort one interval each
    (Shi and Schaeffer's sorting by regular sampling).
    """
    if not (isinstance(values, np.ndarray) or is_on_gpu(values)):
        return get_namespace(values).sort(values, stable=False)
    count = min(get_thread_count(), len(values) // PARALLEL_GRAIN)
    if count < _MIN_SORT_THREADS or is_on_gpu(values):
        values.sort()
        return values
    runs = np.array_split(values, count)
    run_parallel(lambda i, _: runs[i].sort(), count, 1)
    sample = np.sort(np.concatenate([run[:: len(run) // 256] for run in runs]))
    pivots = sample[np.arange(1, count) * len(sample) // count]
    cuts = np.array([[0, *np.searchsorted(run, pivots), len(run)] for run in runs])
    offsets, out = cuts.sum(axis=0), np.empty_like(values)

    def sort_interval(i: int, j: int) -> None:
        pieces = [run[start:stop] for run, start, stop in zip(runs, *cuts.T[[i, j]], strict=True)]
        np.concatenate(pieces, out=out[offsets[i] : offsets[j]]).sort()

    run_parallel(sort_interval, count, 1)
    return out


def _map_ranges(function: Callable[[int, int], Any], count: int, grain: int) -> list[Any]:
    """Return `function(start, stop)` for each range of `run_parallel`, in order."""
    results: list[Any] = [None] * -(-count // grain)

    def process_range(start: int, stop: int) -> None:
        results[start // grain] = function(start, stop)

    run_parallel(process_range, count, grain)
    return results
