"""Distance matrices, computed at once or in blocks of rows."""

from collections.abc import Callable, Iterator
from typing import Any

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import OutputArray
from iadgpu._core.arrays import Array, create_empty
from iadgpu._core.config import applies_n_jobs
from iadgpu._core.memory import check_available_memory, get_row_slices
from iadgpu._ops.matrices.pairwise import compute_pairwise
from iadgpu._ops.matrices.sparse import create_pairwise_columns
from iadgpu.distance._inputs import (
    InputPair,
    check_matrix_memory,
    check_pair,
    check_precomputed,
    embed_inputs,
    is_precomputed,
)


@applies_n_jobs
def pairwise_distances(
    X: Any, Y: Any = None, metric: Any = "euclidean", *, n_jobs: int | None = None, **params: Any
) -> OutputArray:
    """Compute the distance matrix between the rows of `X` and the rows of `Y`.

    Parameters
    ----------
    X : array (n, d), or a stack of batches (b, n, d)
        Its type picks the back end. With "precomputed" it holds the distances, which are
        checked and returned. With "hamming" its values may be categories of any hashable type,
        and with "gower" it may be a table of numbers, categories and missing values.
    Y : array (m, d) or (b, m, d), default X
    metric : str or callable
        "euclidean", "sqeuclidean", "cityblock" or "manhattan", "chebyshev", "minkowski",
        "power", "mahalanobis", "hamming", "cosine", "correlation", "jaccard", "haversine", "l1",
        "l2", "seuclidean", "canberra", "braycurtis", "nan_euclidean", "gower" or "precomputed".
        The meanings are SciPy's or scikit-learn's, and for "gower" that of R's `daisy`. A callable
        is called on the host for each pair of rows.
    n_jobs : int or None
        The number of CPU threads. None uses the `threads` setting.
    **params
        The metric's parameters: `w`, `p`, `r`, `V`, `VI`, `asymmetric` or `categorical`.

    Returns
    -------
    array (n, m) or (b, n, m)
        Float32 within 1e-5 relative if the input is float32 or narrower floats, and otherwise
        float64 within 1e-10. Equal rows are at exactly 0. It takes 4 or 8 bytes per element.

    Raises
    ------
    MemoryError
        Before any work, if the matrix cannot fit or exceeds the `memory_limit` setting.

    Examples
    --------
    >>> from iadgpu.distance import pairwise_distances
    >>> pairwise_distances([[0, 0], [3, 4]]).tolist()
    [[0.0, 5.0], [5.0, 0.0]]
    >>> pairwise_distances([[0, 0]], [[3, 4]], metric="cityblock", w=[2, 1]).tolist()
    [[10.0]]
    """
    with ArrayContext(X) as context:
        if is_precomputed(metric):
            return context.to_output(check_precomputed(context, X, Y, params, allow_batches=True))
        pair = check_pair(context, X, Y, metric, params, allow_batches=True, allow_sparse=True)
        check_matrix_memory(context, pair, "Use pairwise_blocks, nearest or k_nearest instead.")
        estimated = {"mahalanobis": "VI", "seuclidean": "V"}.get(metric)
        if pair.X.ndim == 2 or estimated is None or params.get(estimated) is not None:
            return context.to_output(_compute_distances(pair, metric, params))
        out = create_empty(pair.X, pair.shape, pair.dtype)
        for i in range(out.shape[0]):  # Each batch has a covariance of its own.
            batch = InputPair(
                pair.X[i, ...], None if pair.Y is None else pair.Y[i, ...], pair.dtype
            )
            out[i, ...] = _compute_distances(batch, metric, params)
        return context.to_output(out)


def _compute_distances(pair: InputPair, metric: str, params: dict[str, Any]) -> Array:
    fitted_metric, A, B = embed_inputs(pair, metric, params)
    return compute_pairwise(A, B, fitted_metric, pair.dtype)


def pairwise_blocks(
    X: Any, Y: Any = None, metric: Any = "euclidean", **params: Any
) -> Iterator[tuple[slice, OutputArray]]:
    """Iterate over the matrix of `pairwise_distances` in blocks of consecutive rows.

    The input is checked and the metric is fitted once, in this call. A block takes at most
    16 MiB on a CPU, 128 MiB on a GPU and a quarter of the `memory_limit` setting, but always
    holds at least one row.

    Parameters
    ----------
    X : array (n, d)
    Y : array (m, d), default X
    metric, **params
        As for `pairwise_distances`.

    Returns
    -------
    iterator of (rows, block)
        `rows` is a slice of the rows of `X`, and `block` is a new array of their distances.

    Examples
    --------
    >>> from iadgpu.distance import pairwise_blocks
    >>> for rows, block in pairwise_blocks([[0, 0], [3, 4], [6, 8]]):
    ...     print(rows.start, rows.stop, block.max(axis=1).tolist())
    0 3 [10.0, 5.0, 10.0]
    """
    with ArrayContext(X) as context:
        if is_precomputed(metric):
            D = check_precomputed(context, X, Y, params)
            return _iter_blocks(
                context, D, D.shape[1], D.dtype, lambda D: context.xp.asarray(D, copy=True)
            )
        pair = check_pair(context, X, Y, metric, params, allow_sparse=True)
        fitted_metric, A, B = embed_inputs(pair, metric, params)
        columns = create_pairwise_columns(
            B, fitted_metric.metric_spec, fitted_metric.rdist_to_distance, pair.dtype
        )
        return _iter_blocks(context, A, B.shape[0], pair.dtype, columns.compute_matrix)


def _iter_blocks(
    context: ArrayContext,
    A: Array,
    n_columns: int,
    dtype: Any,
    compute_matrix: Callable[[Array], Array],
) -> Iterator[tuple[slice, Array]]:
    row_bytes = n_columns * context.xp.finfo(dtype).bits // 8
    check_available_memory(A, row_bytes, "One row of the matrix", "Raise memory_limit, or split Y.")

    def compute_block(rows: slice) -> Array:
        with context:  # Entered per block, so the caller's device is current between blocks.
            return context.to_output(compute_matrix(A[rows, :]))

    return ((rows, compute_block(rows)) for rows in get_row_slices(A, A.shape[0], row_bytes))
