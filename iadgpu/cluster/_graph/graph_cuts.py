"""Minimum cuts of a weighted graph on the host."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from iadgpu._core.arrays import Array
from iadgpu._core.jit import jit_compile
from iadgpu._core.progress import track_progress
from iadgpu.cluster._graph.bisection import CoarseningLevel, bisect_graph

# One trial often misses a bottleneck, and leaves a part that spans two clusters. In a large graph
# that part is a smaller fraction of either, and the trials would dominate the time.
_TRIAL_COUNT, _MAX_MULTI_TRIAL_EDGES = 4, 1 << 19


class Graph:
    """An undirected graph with integer weights `edges`, and vertex weights `sizes` (default 1)."""

    def __init__(self, edges: sparse.csr_array, seed: int, sizes: np.ndarray | None = None) -> None:
        self.edges, self.seed, self._sizes = edges, seed, sizes
        self._positions = np.full(edges.shape[0], -1)

    def partition_vertices(self, max_size: int) -> np.ndarray:
        """Return each vertex's part, numbered by lowest vertex.

        Parts are connected and have at most `max_size` vertices.
        """
        n = self.edges.shape[0]
        lowest, stack = np.empty(n, np.int64), [np.arange(n)]
        with track_progress("partitioning", n, "row") as advance:
            while stack:
                edges = self._extract_subgraph(members := stack.pop())
                # In a symmetric graph these are the plain components, found without a transpose.
                count, sides = connected_components(edges, connection="strong")
                if count == 1 and len(members) <= max_size:
                    lowest[members] = members[0]
                    advance(len(members))
                else:
                    sides = sides if count > 1 else self._bisect_part(members, edges)
                    stack += [members[ids] for ids in group_indices_by_label(sides)]
        return np.unique(lowest, return_inverse=True)[1]

    def compute_bisection_weight(self, members: np.ndarray) -> float:
        """Return the weight of the edges that cut `members` into two roughly equal halves."""
        edges = self._extract_subgraph(members)
        side = self._bisect_part(members, edges)
        return float(edges.data[np.repeat(side, np.diff(edges.indptr)) > side[edges.indices]].sum())

    def _extract_subgraph(self, members: np.ndarray) -> sparse.csr_array:
        graph, n = self.edges, len(members)
        capacity = int((graph.indptr[members + 1] - graph.indptr[members]).sum())
        parts = (
            np.empty(capacity, np.int64),
            np.empty(capacity, np.int64),
            np.zeros(n + 1, np.int64),
        )
        self._positions[members] = np.arange(n)
        _copy_subgraph_edges(
            graph.data, graph.indices, graph.indptr, members, self._positions, *parts
        )
        self._positions[members] = -1
        return sparse.csr_array(parts, (n, n))

    def _bisect_part(self, members: np.ndarray, edges: sparse.csr_array) -> np.ndarray:
        n, side = len(members), np.zeros(len(members), bool)
        if n > 2 and edges.nnz:
            trial_count = _TRIAL_COUNT if self.edges.nnz <= _MAX_MULTI_TRIAL_EDGES else 1
            sizes = np.ones(n) if self._sizes is None else self._sizes[members]
            arrays = edges.indptr, edges.indices, edges.data, sizes
            level = CoarseningLevel(*(array.astype(np.int64, copy=False) for array in arrays))
            side = bisect_graph(level, self.seed, trial_count)
        return side if 0 < side.sum() < n else np.arange(n) >= n // 2


def group_indices_by_label(labels: np.ndarray) -> list[np.ndarray]:
    """Return the increasing indices of the rows with each label 0, 1, ..."""
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])


@jit_compile
def _copy_subgraph_edges(
    data: Array,
    indices: Array,
    indptr: Array,
    members: Array,
    positions: Array,
    weights: Array,
    targets: Array,
    offsets: Array,
) -> None:
    count = 0
    for i, vertex in enumerate(members):
        for e in range(indptr[vertex], indptr[vertex + 1]):
            if positions[indices[e]] >= 0 and indices[e] != vertex:
                weights[count], targets[count], count = data[e], positions[indices[e]], count + 1
        offsets[i + 1] = count
