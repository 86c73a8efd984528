"""Single linkage on a host matrix, which Prim's spanning tree reads once and leaves unchanged."""

import numpy as np

from iadgpu._core.arrays import Array
from iadgpu._core.jit import jit_compile
from iadgpu._kernels.cpu.find import find_index
from iadgpu._kernels.cpu.lanes import cast, lane_min, load, minimum, splat, store, where
from iadgpu.cluster._hierarchy.merges import MergeHistory

_ELEMENTS_PER_CALL = 1 << 26  # Python handles Ctrl-C between calls.


def build_prim_tree(D: np.ndarray, row_ids: np.ndarray, merges: MergeHistory) -> None:
    """Add the edges of the minimum spanning tree to `merges`, in the order in which it grows."""
    n = len(D)
    # Each row's distance to the tree (NaN once it has joined), and its nearest row in the tree.
    min_distances, parents = np.full(n + -n % 8, np.nan), np.zeros(n + -n % 8, np.int64)
    min_distances[1:n], order, heights = np.inf, np.zeros(n, np.int64), np.empty(n)
    for start in range(1, n, step := 1 + _ELEMENTS_PER_CALL // n):
        steps = slice(start, min(start + step, n))
        _add_vertices(steps.start, steps.stop, D, min_distances, parents, order, heights)
        merges.add_merges(row_ids[parents[order[steps]]], row_ids[order[steps]], heights[steps])


@jit_compile
def _add_vertices(
    start: int,
    stop: int,
    D: Array,
    min_distances: Array,
    parents: Array,
    order: Array,
    heights: Array,
) -> None:
    n = len(D)
    for step in range(start, stop):
        last, min_lanes = order[step - 1], splat(np.inf, 8)
        for j in range(0, n - 7, 8):
            distances, previous = (
                cast(load(D, last * n + j, 8), min_lanes),
                load(min_distances, j, 8),
            )
            store(parents, j, where(distances < previous, last, load(parents, j, 8)))
            store(min_distances, j, minimum(distances, previous))
            min_lanes = minimum(minimum(distances, previous), min_lanes)
        for j in range(n - n % 8, n):
            if D[last, j] < min_distances[j]:
                min_distances[j], parents[j] = D[last, j], last
            min_lanes = minimum(min_distances[j], min_lanes)
        heights[step] = lane_min(min_lanes)
        order[step] = find_index(min_distances, n, heights[step])
        min_distances[order[step]] = np.nan
