"""The nearest neighbours of every point, in blocks, so that the lists are never stored whole."""

from collections.abc import Iterator

from iadgpu._core.arrays import Array
from iadgpu._core.progress import track_progress
from iadgpu._kernels.structures import SUM, MetricSpec
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.search.neighbors import iter_own_neighbors


def create_index(X: Array) -> SearchIndex:
    """Return a Euclidean index of `X`."""
    return SearchIndex(X, MetricSpec(SUM, 2.0))


def iter_neighbors(index: SearchIndex, k: int, title: str) -> Iterator[tuple[Array, Array, Array]]:
    """Yield `rows` (b,), and the indices and squared distances (b, k) of their `k` nearest points.

    A point is its own first neighbour, unless an equal point precedes it.
    """
    with track_progress(title, len(index), "points") as advance:
        for block in iter_own_neighbors(index, k):
            yield block
            advance(block[0].shape[0])
