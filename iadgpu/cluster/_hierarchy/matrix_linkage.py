"""Linkage on a stored matrix: rounds of mutual pairs on a GPU, and global order on the host."""

from collections import deque

import numpy as np

from iadgpu._core.arrays import (
    Array,
    asarray_like,
    create_range,
    get_namespace,
    is_on_gpu,
    take_rows,
    to_host,
    to_writable_host,
)
from iadgpu._core.memory import check_available_memory, get_row_slices
from iadgpu._kernels import get_processor
from iadgpu._kernels.tuning import CUDA
from iadgpu.cluster._hierarchy.linkage_rules import (
    METHODS,
    WARD,
    LinkageRule,
    compute_merged_distance,
)
from iadgpu.cluster._hierarchy.matrix_loop import merge_in_order
from iadgpu.cluster._hierarchy.merges import MergeHistory
from iadgpu.distance._observations import MetricData

_MEMORY_HINT = (
    "Given the rows, the single, ward, centroid and median linkages need only linear memory, "
    "as do diana and DBSCAN."
)


def check_matrix_memory(data: MetricData, rule: LinkageRule) -> None:
    """Raise MemoryError unless the matrix fits where it is computed and where it is merged."""
    if not data.owns_matrix:
        _check_matrix_memory(data.index.rows, len(data), rule)
    if is_on_gpu(data.index.rows) and not _should_use_rounds(data, rule):
        _check_matrix_memory(np.empty(0), len(data), rule)


def _should_use_rounds(data: MetricData, rule: LinkageRule) -> bool:
    is_large = len(data) > CUDA.max_host_clusters
    return is_large and rule.is_reducible and get_processor(data.index.rows) == "cuda"


def run_matrix_linkage(
    data: MetricData, row_ids: Array, rule: LinkageRule, merges: MergeHistory
) -> None:
    """Add the merges of `data` to `merges`; for a geometric rule, at their squared heights."""
    n, row_ids = len(data), to_host(row_ids)
    D = data.compute_matrix()
    weights = np.ones(n) if data.weights is None else to_host(data.weights).copy()
    if rule.is_geometric:
        D *= D
    if rule.code == WARD and data.weights is not None:
        inverse_weights = 0.5 / data.weights
        for block in get_row_slices(D, n, 16 * n):
            D[block, :] /= inverse_weights[block, None] + inverse_weights
    if _should_use_rounds(data, rule):
        active = _merge_in_rounds(D, row_ids, weights, rule, merges)
        _check_matrix_memory(row_ids, len(active), rule)
        D, row_ids, weights = _copy_matrix_to_host(D, active), row_ids[active], weights[active]
    merge_in_order(to_writable_host(D), row_ids, weights, rule, merges)


def _check_matrix_memory(like: Array, n: int, rule: LinkageRule) -> None:
    operation = f"The {METHODS[rule.code]} linkage stores a {n:,} × {n:,} matrix, which"
    check_available_memory(like, 8 * n * n, operation, _MEMORY_HINT)


def _merge_in_rounds(
    D: Array, row_ids: Array, weights: Array, rule: LinkageRule, merges: MergeHistory
) -> Array:
    """Merge mutual pairs until few clusters or pairs remain, and return the active slots."""
    active = stale = np.arange(len(D))
    partners, costs, penalties = np.empty_like(active), np.empty(len(D)), np.zeros(len(D))
    round_work = deque([CUDA.min_linkage_round_work], maxlen=8)
    while len(active) > CUDA.max_host_clusters and max(round_work) >= CUDA.min_linkage_round_work:
        partners[stale], costs[stale] = _find_nearest(D, stale, penalties)
        a = active[(partners[partners[active]] == active) & (active < partners[active])]
        b = partners[a]
        merges.add_merges(row_ids[a], row_ids[b], costs[a])
        for block in get_row_slices(D, len(a), 16 * len(D)):
            _merge_rows(D, a[block], b[block], costs[a[block]], weights, rule)
            weights[a[block]] += weights[b[block]]
        penalties[b], changed = np.inf, np.zeros(len(D), bool)
        changed[a] = changed[b] = True
        active = active[penalties[active] == 0]
        stale = active[changed[partners[active]]]
        round_work.append(len(a) * len(active))
        if not len(stale):  # Partners cached from earlier rounds can form a cycle of ties.
            stale = active
    return active


def _find_nearest(D: Array, slots: Array, penalties: Array) -> tuple[Array, Array]:
    """Return the nearest slot and its distance for `slots`. `penalties` is inf at unused slots."""
    xp = get_namespace(D)
    slots = asarray_like(D, slots)
    penalties = asarray_like(D, penalties)
    results = []
    for block in get_row_slices(D, len(slots), 8 * len(D)):
        rows = take_rows(D, slots[block])
        rows += penalties
        positions = create_range(D, len(rows))
        rows[positions, slots[block]] = xp.inf
        partners = xp.argmin(rows, axis=1)
        results.append(xp.stack([xp.astype(partners, xp.float64), rows[positions, partners]]))
    return tuple(to_host(xp.concat(results, axis=1)))


def _merge_rows(
    D: Array, a: Array, b: Array, merge_distances: Array, weights: Array, rule: LinkageRule
) -> None:
    """Put the union of clusters `a` and `b` in the slots `a`. `weights` is on the host."""
    xp = get_namespace(D)
    (merge_distance, weights_a, weights_b) = asarray_like(
        D, np.stack([merge_distances, weights[a], weights[b]])
    )
    other_weights = asarray_like(D, weights) if rule.code == WARD else None
    a, b = asarray_like(D, np.stack([a, b]))
    with np.errstate(all="ignore"):
        as_columns = merge_distance[:, None], weights_a[:, None], weights_b[:, None]
        rows = compute_merged_distance(
            *rule, take_rows(D, a), take_rows(D, b), *as_columns, other_weights
        )
        among_merged = compute_merged_distance(
            *rule,
            rows[:, a],
            rows[:, b],
            merge_distance,
            weights_a,
            weights_b,
            (weights_a + weights_b)[:, None],
        )
    # The two merge orders round differently, and the entries of unused slots must stay finite.
    rows[:, a] = xp.minimum(among_merged, among_merged.T)
    rows[:, b] = 0
    D[a, :], D[:, a] = rows, rows.T


def _copy_matrix_to_host(D: Array, slots: Array) -> np.ndarray:
    out, kept = np.empty((len(slots), len(slots))), asarray_like(D, slots)
    for block in get_row_slices(D, len(slots), 8 * len(D)):
        out[block] = to_host(take_rows(D, kept[block])[:, kept])
    return out
