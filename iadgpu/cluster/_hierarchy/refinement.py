"""Recomputing the lowest merges of a geometric linkage, where rounded means decided them.

A mean is rounded relative to its distance from the origin, and one origin cannot be near several
distant groups. Each group of low merges is therefore merged again about an origin of its own.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from iadgpu._core.arrays import Array, as_float64, asarray_like, get_namespace, take_rows, to_host
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.validation import compute_column_ranges
from iadgpu.cluster._hierarchy.linkage_rules import WARD, LinkageRule
from iadgpu.cluster._hierarchy.merges import MergeHistory
from iadgpu.cluster._hierarchy.point_linkage import run_point_linkage
from iadgpu.distance._observations import MetricData

# Relative to the extent of the rows. Above it, rounded means change a height by about 2**-32.
_MIN_RELIABLE_DISTANCE = 2.0**-20

MergeList = tuple[np.ndarray, ...]  # first rows, second rows and squared heights, in merge order


def refine_low_merges(
    data: MetricData, row_ids: Array, rule: LinkageRule, merges: MergeList
) -> MergeList:
    """Return `merges` with those far below the extent of `data` recomputed.

    `row_ids` are the increasing row indices by which `merges` refers to the rows of `data`.
    """
    ranges, w = data.index.ranges, data.index.metric_spec.w
    return _refine_merges(data, row_ids, rule, merges, _compute_extent(ranges.high - ranges.low, w))


def _compute_extent(widths: np.ndarray, w: np.ndarray | None) -> float:
    return float(np.max(widths if w is None else widths * np.sqrt(w)))


def _refine_merges(
    data: MetricData, row_ids: Array, rule: LinkageRule, merges: MergeList, extent: float
) -> MergeList:
    xp, (a, b, heights), metric_spec = get_namespace(row_ids), merges, data.index.metric_spec
    limit = (_MIN_RELIABLE_DISTANCE * extent) ** 2
    if rule.code == WARD and data.weights is not None:
        limit *= float(to_host(xp.mean(data.weights)))
    is_high = heights >= limit
    count = int(is_high.argmax()) if is_high.any() else len(heights)
    if count < 2:
        return merges
    members, edges = np.unique(np.r_[a[:count], b[:count]], return_inverse=True)
    if len(members) == 2 * count:  # Disjoint pairs of rows involve no mean.
        return merges
    graph = coo_array((np.ones(count), edges.reshape(2, -1)), shape=(len(members),) * 2)
    groups = connected_components(graph, directed=False)[1]
    indices = xp.searchsorted(row_ids, member_ids := asarray_like(row_ids, members))
    subset = data.take_subset(indices)
    anchors = asarray_like(row_ids, np.unique(groups, return_index=True)[1][groups])
    offsets = as_float64(subset.index.rows) - as_float64(take_rows(subset.index.rows, anchors))
    ranges = compute_column_ranges(offsets)
    local_extent = _compute_extent(ranges.high - ranges.low, metric_spec.w)
    if not 0 < 16 * local_extent < extent:
        return merges
    # One more column, which is constant in each group, keeps the groups apart.
    separation = asarray_like(row_ids, groups[:, None] * (extent * _MIN_RELIABLE_DISTANCE * 2**10))
    if metric_spec.w is not None:
        metric_spec = metric_spec._replace(w=np.append(metric_spec.w, 1.0))
    index, recomputed = (
        SearchIndex(xp.concat([offsets, separation], axis=1), metric_spec),
        MergeHistory(int),
    )
    run_point_linkage(replace(subset, index=index), member_ids, rule, recomputed)
    low_merges = (
        recomputed.to_linkage_by_height_and_rows()
        if rule.is_reducible
        else recomputed.to_linkage_in_order()
    )
    low_merges = tuple(column[:count] for column in low_merges)
    if not np.array_equal(*(groups[np.searchsorted(members, rows)] for rows in low_merges[:2])):
        return merges  # Weights that differ by over 2**20 can bridge the separation.
    local = replace(subset, index=SearchIndex(offsets, data.index.metric_spec))
    low_merges = _refine_merges(local, member_ids, rule, low_merges, local_extent)
    return tuple(np.r_[new, old[count:]] for new, old in zip(low_merges, merges, strict=True))
