"""Measures over pairs of rows. Distances are reduced a block at a time, so memory is linear."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import OutputArray
from iadgpu._core.arrays import (
    Array,
    asarray_like,
    create_full,
    create_range,
    put_rows,
    take_rows,
    to_host,
)
from iadgpu._core.config import applies_n_jobs
from iadgpu._core.memory import get_block_row_count
from iadgpu._core.progress import track_progress
from iadgpu._core.threads import run_parallel
from iadgpu._ops.matrices.sparse import create_pairwise_columns
from iadgpu._ops.reductions.power_mean import compute_power_mean
from iadgpu._ops.reductions.segments import sum_segments
from iadgpu._ops.search.index import MatrixIndex
from iadgpu._ops.validation import get_result_dtype
from iadgpu.cluster._base import draw_sample, make_host_generator
from iadgpu.distance._observations import MetricData, validate_metric_data
from iadgpu.quality._moments import cluster_summary
from iadgpu.quality._partition import LabelPartition, check_exponent, check_labels


@applies_n_jobs
def silhouette(
    X: Any,
    labels: Any,
    metric: Any = "euclidean",
    *,
    sample_size: int | None = None,
    random_state: Any = None,
    n_jobs: int | None = None,
    **params: Any,
) -> float:
    """Return the mean of `silhouette_samples` over the rows that are not noise.

    Parameters
    ----------
    X : array or DataFrame of shape (n, d)
    labels : array of shape (n,)
        Of any type. A negative integer marks noise, whose rows are excluded.
    metric : str, default="euclidean"
        A metric of `iadgpu.distance`, or "precomputed" if `X` holds distances.
    sample_size : int, optional
        Measure a random subset of this many rows, among themselves. By default all rows are used.
    random_state : int, RandomState, Generator or None
        Selects that subset.
    n_jobs : int, optional
        CPU threads; -1 is all cores. By default the `threads` setting.
    **params
        The parameters of the metric.

    Returns
    -------
    float

    Examples
    --------
    >>> from iadgpu.quality import silhouette
    >>> round(silhouette([[0], [2], [10], [14]], [0, 0, 1, 1]), 3)
    0.72
    """
    with ArrayContext(X) as context:
        sample = None if sample_size is None else (sample_size, make_host_generator(random_state))
        widths = _compute_silhouette_widths(context, X, labels, metric, params, sample)[1]
        return float(to_host(context.xp.mean(widths)))


def silhouette_samples(
    X: Any, labels: Any, metric: str = "euclidean", **params: Any
) -> OutputArray:
    """Return each row's silhouette width (b − a) / max(a, b), in quadratic time and linear memory.

    a is the row's mean distance to the rest of its cluster, and b that to the nearest other
    cluster. Float32 input is measured in float32, to 1e-5.

    Parameters
    ----------
    X : array or DataFrame of shape (n, d)
    labels : array of shape (n,)
        Of any type. A negative integer marks noise, whose rows are excluded.
    metric : str, default="euclidean"
        A metric of `iadgpu.distance`, or "precomputed" if `X` holds distances.
    **params
        The parameters of the metric.

    Returns
    -------
    float64 array of shape (n,)
        0 for noise, for the only row of a cluster, and where a = b = 0.

    References
    ----------
    P. J. Rousseeuw, "Silhouettes", Journal of Computational and Applied Mathematics 20, 1987.

    Examples
    --------
    >>> from iadgpu.quality import silhouette_samples
    >>> silhouette_samples([[0], [2], [10], [14]], [0, 0, 1, 1]).round(2)
    array([0.83, 0.8 , 0.56, 0.69])
    """
    with ArrayContext(X) as context:
        partition, widths = _compute_silhouette_widths(context, X, labels, metric, params)
        all_widths = create_full(widths, len(partition.codes), 0, widths.dtype)
        return context.to_output(
            put_rows(all_widths, context.to_device(partition.by_cluster), widths)
        )


def _compute_silhouette_widths(
    context: ArrayContext,
    X: Any,
    labels: Any,
    metric: str,
    params: dict[str, Any],
    sample: tuple[int, np.random.Generator] | None = None,
) -> tuple[LabelPartition, Array]:
    """Return the partition, and the widths of its rows in the order of `by_cluster`."""
    xp, data = context.xp, validate_metric_data(context, X, metric, params, allow_sparse=True)
    partition = check_labels(labels, len(data), min_clusters=2)
    if sample is not None:
        sample_codes, rows = np.full(len(data), -1), draw_sample(sample[1], len(data), sample[0], 2)
        sample_codes[rows] = partition.codes[rows]  # The other rows are excluded like noise.
        partition = check_labels(sample_codes, len(data), min_clusters=2)
    compute_block, n = (
        _make_block_function(context, X, data, partition.by_cluster),
        int(partition.sizes.sum()),
    )
    codes, sizes = (
        context.to_device(partition.codes[partition.by_cluster]),
        context.to_device(partition.sizes.astype(np.float64)),
    )
    widths, edges = create_full(sizes, n, 0, xp.float64), partition.edges

    def process_rows(start: int, stop: int) -> None:
        sums, block_codes = (
            sum_segments(compute_block(slice(start, stop)), edges),
            codes[start:stop],
        )
        is_own_cluster, peer_counts = (
            block_codes[:, None] == create_range(block_codes, len(edges) - 1),
            take_rows(sizes, block_codes) - 1,
        )
        a = xp.sum(xp.where(is_own_cluster, sums, 0.0), axis=1) / xp.maximum(peer_counts, 1.0)
        b = xp.min(xp.where(is_own_cluster, xp.inf, sums / sizes), axis=1)
        widths[start:stop] = xp.where(
            peer_counts > 0, (b - a) / xp.maximum(xp.maximum(a, b), 1e-300), 0.0
        )
        advance(stop - start)

    step = max(4, get_block_row_count(widths, 16 * n) // 4 * 4)
    with track_progress("silhouette", n, "row") as advance:
        if isinstance(widths, np.ndarray):
            run_parallel(process_rows, n, step)
        else:
            for start in range(0, n, step):
                process_rows(start, min(start + step, n))
    return partition, widths


def _make_block_function(
    context: ArrayContext, X: Any, data: MetricData, indices: np.ndarray
) -> Callable[[slice], Array]:
    """Return a function from a slice of `indices` to those rows' distances to all `indices`."""
    index, order = data.index, context.to_device(indices)
    if isinstance(index, MatrixIndex):
        return lambda rows: context.xp.take(take_rows(index.matrix, order[rows]), order, axis=1)
    selected = take_rows(index.rows, order)
    columns = create_pairwise_columns(
        selected,
        index.metric_spec,
        data.metric.rdist_to_distance,
        get_result_dtype(X, data.original_rows),
    )
    return lambda rows: columns.compute_matrix(selected[rows, :])


def _iter_within_blocks(data: MetricData, partition: LabelPartition) -> Iterator[tuple[int, Array]]:
    """Yield (cluster size, block of distances) within each cluster of two or more rows."""
    order, edges = asarray_like(data.index.rows, partition.by_cluster), partition.edges.tolist()
    for code in np.flatnonzero(partition.sizes > 1).tolist():
        members = data.take_subset(order[edges[code] : edges[code + 1]])
        for block in members.iter_distance_blocks(members):
            yield len(members), block


def within_pairwise(
    X: Any, labels: Any, metric: str = "euclidean", *, normalize: bool = False, **params: Any
) -> float:
    """Return the sum of the squared distances over the unordered pairs within clusters.

    The time is linear under the Euclidean metric, and otherwise quadratic.

    Parameters
    ----------
    X : array or DataFrame of shape (n, d)
    labels : array of shape (n,)
        Of any type. A negative integer marks noise, whose rows are excluded.
    metric : str, default="euclidean"
        A metric of `iadgpu.distance`, or "precomputed" if `X` holds distances.
    normalize : bool, default=False
        Divide each cluster's sum by its size, which under the Euclidean metric gives
        `within_variance`.
    **params
        The parameters of the metric.

    Returns
    -------
    float

    Examples
    --------
    >>> from iadgpu.quality import within_pairwise
    >>> within_pairwise([[0], [2], [10], [14]], [0, 0, 1, 1])
    20.0
    """
    if metric == "euclidean":
        summary = cluster_summary(X, labels, **params)
        return float(summary.variance @ summary.size.astype(np.float64) ** (1 if normalize else 2))
    with ArrayContext(X) as context:
        data = validate_metric_data(context, X, metric, params)
        blocks = _iter_within_blocks(data, check_labels(labels, len(data)))
        sums = (to_host(context.xp.sum(D * D)) / (size if normalize else 1) for size, D in blocks)
        return math.fsum(sums) / 2


def mean_scatter(
    X: Any, labels: Any, m: float = 2, metric: str = "euclidean", **params: Any
) -> float:
    """Return the power mean, over rows, of the distances from a row to all rows of its cluster.

    Parameters
    ----------
    X : array or DataFrame of shape (n, d)
    labels : array of shape (n,)
        Of any type. A negative integer marks noise, whose rows are excluded.
    m : float, default=2
        The exponent, above 0 because a row is at 0 from itself. inf gives the maximum diameter.
    metric : str, default="euclidean"
        A metric of `iadgpu.distance`, or "precomputed" if `X` holds distances.
    **params
        The parameters of the metric.

    Returns
    -------
    float

    Examples
    --------
    >>> from iadgpu.quality import mean_scatter
    >>> round(mean_scatter([[0], [2], [10], [14]], [0, 0, 1, 1], m=1), 6)
    1.5
    """
    if not (m := check_exponent(m)) > 0:
        raise ValueError(f"m must be above 0, got {m:g}.")
    if m == 2:
        total = within_pairwise(X, labels, metric, normalize=True, **params)
        return math.sqrt(2 * total / check_labels(labels).sizes.sum())
    with ArrayContext(X) as context:
        data = validate_metric_data(context, X, metric, params)
        partition = check_labels(labels, len(data))
        blocks = ((1 / size, D) for size, D in _iter_within_blocks(data, partition))
        return compute_power_mean(blocks, int(partition.sizes.sum()), m)
