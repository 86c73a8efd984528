"""Nearest rows and counts within a radius. Decisions are exact, and memory is linear."""

from typing import Any

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import OutputArray
from iadgpu._core.validation import check_integer, check_number
from iadgpu._ops.search import neighbors
from iadgpu._ops.validation import check_weights
from iadgpu.distance._search import prepare_query, search_k_nearest, search_radius


def nearest(
    X: Any, Y: Any = None, metric: str = "euclidean", **params: Any
) -> tuple[OutputArray, OutputArray]:
    """Find the nearest row of `Y` for each row of `X`. Ties take the lowest index.

    This is `k_nearest` with k = 1, so without `Y` it finds the closest other row of `X`.

    Parameters
    ----------
    X : array (n, d)
    Y : array (m, d) or None
    metric, **params
        As for `pairwise_distances`.

    Returns
    -------
    index : int64 array (n,)
    distance : array (n,)

    Examples
    --------
    >>> from iadgpu.distance import nearest
    >>> index, distance = nearest([[1.0], [9.0]], [[0.0], [2.0], [7.0]])
    >>> index.tolist(), distance.tolist()
    ([0, 2], [1.0, 2.0])
    """
    index, distance = k_nearest(X, Y, 1, metric, **params)
    return index[:, 0], distance[:, 0]


def k_nearest(
    X: Any, Y: Any = None, k: int = 5, metric: str = "euclidean", **params: Any
) -> tuple[OutputArray, OutputArray]:
    """Find the `k` nearest rows of `Y` for each row of `X`, nearest first.

    The search is exact, and ties take the lowest index. Memory is O((n + m)·d + n·k).

    Parameters
    ----------
    X : array (n, d)
        With "precomputed", the distances (n, m); only the length of `Y` is then read.
    Y : array (m, d) or None
        None searches the other rows of `X`: a row never finds itself, but does find its copies.
    k : int, default 5
        The number of neighbours.
    metric, **params
        As for `pairwise_distances`. "inner_product" finds the largest x·y, and its
        distances are −x·y.

    Returns
    -------
    index : int64 array (n, k)
    distance : array (n, k)
        Float32 if the input is float32 or narrower floats, and otherwise float64.

    Examples
    --------
    >>> from iadgpu.distance import k_nearest
    >>> index, distance = k_nearest([[0.0], [1.0], [3.0], [7.0]], k=2)
    >>> index.tolist()
    [[1, 2], [0, 2], [1, 0], [2, 1]]
    >>> distance[0].tolist()
    [1.0, 3.0]
    """
    k = check_integer(k, "k")
    with ArrayContext(X) as context:
        index, distance = search_k_nearest(
            lambda: prepare_query(context, X, Y, metric, params), k, "k", excludes_self=Y is None
        )
        return context.to_output(index), context.to_output(distance)


def radius_counts(
    X: Any,
    radius: float,
    Y: Any = None,
    metric: str = "euclidean",
    *,
    sample_weight: Any = None,
    **params: Any,
) -> OutputArray:
    """Count the rows of `Y` within `radius` of each row of `X`.

    Neighbours are not stored, so memory is O((n + m)·d) for any radius.

    Parameters
    ----------
    X : array (n, d)
        With "precomputed", the distances (n, m); only the length of `Y` is then read.
    radius : float
        A row at exactly this distance is counted.
    Y : array (m, d), default X
        Without it, each row counts itself.
    metric, **params
        As for `pairwise_distances`.
    sample_weight : array (m,) or None
        The weight of each row of `Y`. The sums do not depend on the order of the rows.

    Returns
    -------
    array (n,)
        Int64 counts, or float64 sums of weights.

    Examples
    --------
    >>> from iadgpu.distance import radius_counts
    >>> radius_counts([[0.0], [1.0], [3.0], [7.0]], 2.0).tolist()
    [2, 3, 2, 1]
    """
    radius = check_number(radius, "radius", finite=False)
    with ArrayContext(X) as context:
        search = prepare_query(context, X, Y, metric, params)
        weights = check_weights(context, sample_weight, len(search.data))
        limit = search.get_rdist_limit(radius)
        return context.to_output(
            neighbors.sum_weights_in_radius(search.queries, search.data, limit, weights)
        )


def radius_neighbors(
    X: Any, radius: float, Y: Any = None, metric: Any = "euclidean", **params: Any
) -> tuple[OutputArray, OutputArray, OutputArray]:
    """List the rows of `Y` within `radius` of each row of `X`: the pairs of `radius_counts`.

    Each list is ordered by distance, and ties by index. Memory is linear in the number of pairs.

    Parameters
    ----------
    X : array or sparse matrix (n, d)
        With "precomputed", the distances (n, m); only the length of `Y` is then read.
    radius : float
        A row at exactly this distance is listed.
    Y : array or sparse matrix (m, d), default X
        Without it, each row lists itself.
    metric, **params
        As for `pairwise_distances`.

    Returns
    -------
    offsets : int64 array (n + 1,)
        Row i has the entries `offsets[i] : offsets[i + 1]`, as in a CSR matrix.
    indices : int64 array (pairs,)
    distances : array (pairs,)
        Float32 if the input is float32 or narrower floats, and otherwise float64.

    Raises
    ------
    MemoryError
        Before the lists are allocated, if they cannot fit or exceed the `memory_limit` setting.

    Examples
    --------
    >>> from iadgpu.distance import radius_neighbors
    >>> offsets, indices, distances = radius_neighbors([[0.0], [1.0], [7.0]], 2.0)
    >>> offsets.tolist(), indices.tolist(), distances.tolist()
    ([0, 2, 4, 5], [0, 1, 1, 0, 2], [0.0, 1.0, 0.0, 1.0, 0.0])
    """
    radius = check_number(radius, "radius", finite=False)
    with ArrayContext(X) as context:
        lists = search_radius(
            prepare_query(context, X, Y, metric, params), radius, excludes_self=False
        )
        offsets, indices, distances = map(context.to_output, lists)
        return offsets, indices, distances
