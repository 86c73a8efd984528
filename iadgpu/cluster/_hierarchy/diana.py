"""Divisive analysis (Kaufman and Rousseeuw 1990, chapter 6).

The device sums the distances of a large cluster in blocks. The host moves rows one at a time, among
candidates that provably include the next rows to move.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import asarray_like, get_namespace, to_host, to_writable_host
from iadgpu._core.memory import has_available_memory
from iadgpu._core.progress import track_progress
from iadgpu.cluster._hierarchy.merges import MergeHistory, build_linkage_matrix
from iadgpu.cluster._hierarchy.splinter import (
    compute_splinter_gain,
    divide_small,
    grow_splinter_group,
)
from iadgpu.distance._observations import MetricData, validate_scipy_input

_MAX_HOST_ROWS = (
    1024  # The maximum rows of a cluster, or candidates, whose matrix is copied to the host.
)
_SUM_BLOCK_ROWS = 16  # The number of moved rows whose distances are summed at a time.
_MIN_PRECOMPUTE_FEATURES = 200  # From this feature count, a lookup is faster than computing.
_MAX_CANCELLATION = 16  # A sum that subtraction has reduced by this factor is recomputed.


def diana(X: Any, metric: str = "euclidean", **params: Any) -> np.ndarray:
    """Build a divisive hierarchy by splitting the cluster of largest diameter, as R's `diana` does.

    A split starts a splinter group at the row farthest, on average, from the others. It then
    moves the row whose mean distance to the remainder most exceeds that to the group, while the
    difference is positive. Ties take the lowest index. Time is quadratic in n. Memory is linear,
    except that from 200 features the distance matrix is stored if twice its size is available.

    Parameters
    ----------
    X : array (n, d), or distances
        A 1-D array is a condensed matrix. A square one needs `metric="precomputed"`.
    metric : str, default="euclidean"
        Any metric of `iadgpu.distance`, or "precomputed".
    **params
        The metric's parameters, such as `p` or `w`.

    Returns
    -------
    Z : NumPy array (n − 1, 4)
        SciPy's linkage matrix, with the splits from last to first. Heights are diameters.

    References
    ----------
    Kaufman and Rousseeuw (1990), "Finding Groups in Data", chapter 6.

    Examples
    --------
    >>> from iadgpu.cluster import diana
    >>> diana([[0], [1], [10], [12]])[:, 2].tolist()
    [1.0, 2.0, 12.0]
    """
    with ArrayContext(X) as context:
        return run_diana(validate_scipy_input(context, X, metric, params))


class _DianaCluster(NamedTuple):
    """A cluster that is not yet split. Each field is a host array with one entry per row."""

    rows: np.ndarray  # increasing
    sums: np.ndarray  # of the distances to all rows of the cluster
    exact_sums: np.ndarray  # `sums` when they were last computed directly
    max_distances: np.ndarray  # an upper bound on each row's distances within the cluster


def run_diana(data: MetricData) -> np.ndarray:
    """Return SciPy's linkage matrix of the divisive hierarchy of `data`."""
    n, rows = len(data), data.index.rows
    if (
        rows.ndim == 2
        and rows.shape[1] >= _MIN_PRECOMPUTE_FEATURES
        and n > _MAX_HOST_ROWS
        and has_available_memory(rows, 16 * n * n)
    ):
        data = data.precompute_distances()
    stack = [_DianaCluster(np.arange(n), np.zeros(n), np.zeros(n), np.full(n, np.inf))]
    with track_progress("DIANA", n - 1, "split") as report:
        splits = MergeHistory(report)
        while stack:
            cluster = stack.pop()
            rows, members = cluster.rows, _take_subset(data, cluster.rows)
            if len(rows) <= _MAX_HOST_ROWS:
                a, b, heights = divide_small(to_writable_host(members.compute_matrix()))
                splits.add_merges(rows[a], rows[b], heights)
            elif (diameter := _compute_diameter(members, cluster)) == 0:
                splits.add_merges(rows[:-1], rows[1:], np.zeros(len(rows) - 1))
            else:
                stack += _split_cluster(members, cluster)
                splits.add_merges(stack[-2].rows[:1], stack[-1].rows[:1], np.array([diameter]))
    a, b, heights = (part[::-1] for part in splits.to_linkage_in_order())
    order = np.argsort(heights, kind="stable")
    return build_linkage_matrix(a[order], b[order], heights[order])


def _take_subset(data: MetricData, rows: np.ndarray) -> MetricData:
    return data.take_subset(asarray_like(data.index.rows, rows))


def _compute_diameter(members: MetricData, cluster: _DianaCluster) -> float:
    """Return the diameter, recomputing in `cluster` only the rows whose bound exceeds it."""
    xp, (_, sums, exact_sums, max_distances) = get_namespace(members.index.rows), cluster
    if members.are_all_equal():
        return 0.0
    max_distances[sums * _MAX_CANCELLATION < exact_sums] = np.inf
    diameter, batch_size = 0.0, 64
    while len(unresolved := np.flatnonzero(max_distances > diameter)):
        batch_size = max(batch_size, int(np.count_nonzero(max_distances == np.inf)))
        rows = np.sort(unresolved[np.argsort(-max_distances[unresolved])[:batch_size]])
        blocks = _take_subset(members, rows).iter_distance_blocks(members)
        block_stats = [xp.stack([xp.sum(block, axis=1), xp.max(block, axis=1)]) for block in blocks]
        sums[rows], max_distances[rows] = to_host(xp.concat(block_stats, axis=1))
        exact_sums[rows] = sums[rows]
        diameter, batch_size = max(diameter, max_distances[rows].max()), 4 * batch_size
    return diameter


def _split_cluster(members: MetricData, cluster: _DianaCluster) -> list[_DianaCluster]:
    """Return the splinter group and the remainder."""
    rows, sums, exact_sums, max_distances = cluster
    count, group_sums, remaining = len(rows), np.zeros(len(rows)), np.arange(len(rows))
    is_moved, horizon = np.zeros(count, bool), 1
    while len(remaining) > 1:
        size, horizon = count - len(remaining), min(horizon, len(remaining) - 1)
        # `group_sums` only grow, so this bounds each gain over the next `horizon` moves.
        gain_bounds = compute_splinter_gain(
            sums[remaining], group_sums[remaining], size + horizon - 1, count
        )
        candidates, min_gain = _select_candidates(to_host(gain_bounds), horizon)
        candidates, candidate_sums = remaining[candidates], sums[remaining[candidates]]
        D = to_writable_host(_take_subset(members, candidates).compute_matrix())
        positions = np.arange(len(candidates))
        if move_count := grow_splinter_group(
            D, positions, candidate_sums, group_sums[candidates], size, count, horizon, min_gain
        ):
            moved = candidates[candidate_sums == -np.inf]
            group_sums += _sum_distances_from(moved, members)
            is_moved[moved] = True
            remaining = np.flatnonzero(~is_moved)
        elif horizon == 1:
            break
        horizon = (
            min(2 * move_count, _MAX_HOST_ROWS // 2)
            if move_count == horizon
            else max(1, move_count)
        )
    group = np.flatnonzero(is_moved)
    return [
        _DianaCluster(rows[group], group_sums[group], group_sums[group], max_distances[group]),
        _DianaCluster(
            rows[remaining],
            (sums - group_sums)[remaining],
            exact_sums[remaining],
            max_distances[remaining],
        ),
    ]


def _sum_distances_from(rows: np.ndarray, members: MetricData) -> np.ndarray:
    """Return each member's sum of distances to `rows`, independent of the block size."""
    xp = get_namespace(members.index.rows)
    total: Any = 0.0
    for start in range(0, len(rows), _SUM_BLOCK_ROWS):
        blocks = list(
            _take_subset(members, rows[start : start + _SUM_BLOCK_ROWS]).iter_distance_blocks(
                members
            )
        )
        total = total + xp.sum(xp.concat(blocks) if len(blocks) > 1 else blocks[0], axis=0)
    return to_host(total)


def _select_candidates(gain_bounds: np.ndarray, horizon: int) -> tuple[np.ndarray, float]:
    """Return the rows of highest `gain_bounds`, and a bound ≥ 0 on the gain of all others."""
    if horizon == 1:  # The bounds are then the gains.
        return np.array([gain_bounds.argmax()]), 0.0
    # The candidates' matrix costs a fraction of the distances from the moved rows to all rows.
    if len(gain_bounds) <= (
        size := min(_MAX_HOST_ROWS, math.isqrt(horizon * (len(gain_bounds) + 2**16) // 4))
    ):
        return np.arange(len(gain_bounds)), 0.0
    order = np.argpartition(-gain_bounds, size)
    return np.sort(order[:size]), max(0.0, gain_bounds[order[size]])
