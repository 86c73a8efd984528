"""Agglomerative hierarchies: preprocessing of the rows and selection of the implementation."""

from typing import Any

import numpy as np
from scipy.spatial.distance import squareform

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import Array, create_range, get_namespace, take_rows, to_host
from iadgpu._core.memory import check_available_memory
from iadgpu._core.progress import track_progress
from iadgpu._ops.metrics.metric import PRECOMPUTED
from iadgpu._ops.search.neighbors import find_k_nearest
from iadgpu.cluster._hierarchy.boruvka import build_spanning_tree
from iadgpu.cluster._hierarchy.linkage_rules import (
    FLEXIBLE,
    METHODS,
    SINGLE,
    LinkageRule,
    make_linkage_rule,
)
from iadgpu.cluster._hierarchy.matrix_linkage import check_matrix_memory, run_matrix_linkage
from iadgpu.cluster._hierarchy.merges import MergeHistory, build_linkage_matrix
from iadgpu.cluster._hierarchy.point_linkage import run_point_linkage
from iadgpu.cluster._hierarchy.prim import build_prim_tree
from iadgpu.cluster._hierarchy.refinement import refine_low_merges
from iadgpu.distance._observations import MetricData, validate_scipy_input

_EUCLIDEAN_METRICS = ("euclidean", "mahalanobis", "precomputed")


def linkage(
    X: Any,
    method: str = "single",
    metric: Any = "euclidean",
    optimal_ordering: bool = False,
    *,
    sample_weight: Any = None,
    beta: float | None = None,
    coefficients: Any = None,
    tau: float | None = None,
    **params: Any,
) -> np.ndarray:
    """Build an agglomerative hierarchy by merging the two closest clusters until one is left.

    Given rows, the single, ward, centroid and median linkages take linear memory, as does single
    linkage on a square host matrix. The others store 8·n² bytes. Candidates within 1e-12 relative
    count as tied.

    Parameters
    ----------
    X : array (n, d), or distances
        A 1-D array is a condensed matrix, as from `pdist`. A square one needs "precomputed".
    method : str
        "single", "complete", "average", "weighted", "centroid", "median" or "ward", with SciPy's
        heights; "flexible" (Lance and Williams); or "kolmogorov" (a power mean).
    metric, **params
        As for `pairwise_distances`. Ward, centroid and median need "euclidean", "mahalanobis"
        or Euclidean distances.
    optimal_ordering : bool, default=False
        Whether SciPy's `optimal_leaf_ordering` then swaps children so that adjacent leaves are
        near. It runs on the host, in O(n²) memory and up to O(n³) time.
    sample_weight : array (n,), optional
        Row i counts `sample_weight[i]` times in average, kolmogorov, centroid and ward. Under every
        linkage, a row of weight 0 joins its nearest weighted row first, at height 0.
    beta : float, default=-0.25
        For "flexible": α = (1 − β)/2 and γ = 0.
    coefficients : (α_i, α_j, β, γ)
        For "flexible", instead of `beta`. Cluster i is the one that holds the lower row.
    tau : float
        For "kolmogorov": the exponent. 1 is average, 0 the geometric mean, and ±inf are complete
        and single.

    Returns
    -------
    Z : NumPy array (n − 1, 4), on the host for every back end
        SciPy's linkage matrix: row i merges clusters Z[i, 0] and Z[i, 1] at height Z[i, 2] into
        cluster n + i, of Z[i, 3] rows.

    Raises
    ------
    MemoryError
        Before any work, if a matrix is needed and cannot fit.

    References
    ----------
    Lance and Williams (1967), "A general theory of classificatory sorting strategies".
    Müllner (2011), "Modern hierarchical, agglomerative clustering algorithms".

    Examples
    --------
    >>> from iadgpu.cluster import linkage
    >>> linkage([[0], [1], [10], [12]], "single").tolist()
    [[0.0, 1.0, 1.0, 2.0], [2.0, 3.0, 2.0, 2.0], [4.0, 5.0, 9.0, 4.0]]
    """
    rule = make_linkage_rule(method, beta, coefficients, tau)
    with ArrayContext(X) as context:
        data = validate_scipy_input(context, X, metric, params, sample_weight)
        if not optimal_ordering or len(data) < 3:
            return run_linkage(data, rule)
        from scipy.cluster.hierarchy import optimal_leaf_ordering

        hint = "Pass optimal_ordering=False."
        check_available_memory(np.empty(0), 24 * len(data) ** 2, "optimal_ordering", hint)
        # A copy, since `run_linkage` may overwrite the matrix.
        distances = squareform(to_host(data.compute_distances(data)), checks=False)
        return optimal_leaf_ordering(run_linkage(data, rule), distances)


def check_geometry(rule: LinkageRule, metric: str) -> None:
    """Raise ValueError if `rule` needs cluster means and `metric` is not Euclidean."""
    if rule.is_geometric and metric not in _EUCLIDEAN_METRICS:
        raise ValueError(
            f"The {METHODS[rule.code]} linkage needs Euclidean distances, not {metric!r}; "
            "use average, complete or single."
        )


def run_linkage(data: MetricData, rule: LinkageRule) -> np.ndarray:
    """Return SciPy's linkage matrix of `data` under `rule`."""
    check_geometry(rule, data.metric.name)
    is_matrix_free = data.metric is not PRECOMPUTED and (rule.is_geometric or rule.code == SINGLE)
    with track_progress("linkage", len(data) - 1, "merge") as report:
        initial_merges, merges = MergeHistory(report), MergeHistory(report)
        data, row_ids = _remove_zero_weight_rows(data, initial_merges)
        if rule.code != FLEXIBLE:  # Under it, merging equal rows changes their distances.
            data, row_ids = _remove_duplicates(data, row_ids, initial_merges)
        if rule.code == SINGLE and data.host_matrix is not None:
            build_prim_tree(data.host_matrix, to_host(row_ids), merges)
        elif len(data) > 1 and not is_matrix_free:
            check_matrix_memory(data, rule)
            run_matrix_linkage(data, row_ids, rule, merges)
        elif rule.code == SINGLE:
            build_spanning_tree(data.index, row_ids, merges)
        elif is_matrix_free:
            run_point_linkage(data, row_ids, rule, merges)
    if not rule.is_reducible:
        a, b, heights = merges.to_linkage_in_order()
    else:
        a, b, heights = (
            merges.to_linkage_by_height_and_rows()
            if is_matrix_free
            else merges.to_linkage_by_height()
        )
    if is_matrix_free and not rule.is_geometric:
        with np.errstate(over="ignore"):
            heights = data.metric.rdist_to_distance(heights)
    if not np.isfinite(heights).all():
        raise ValueError("The distances between clusters overflowed float64.")
    if rule.is_geometric and is_matrix_free:
        a, b, heights = refine_low_merges(data, row_ids, rule, (a, b, heights))
    if rule.is_geometric:
        heights = np.sqrt(np.maximum(heights, 0))  # Given distances may not be quite Euclidean.
    elif (heights < 0).any():
        raise ValueError(f"The coefficients {rule.constants} give a negative height.")
    if len((initial := initial_merges.to_linkage_in_order())[0]):
        a, b, heights = map(np.concatenate, zip(initial, (a, b, heights), strict=True))
    return build_linkage_matrix(a, b, heights)


def _remove_zero_weight_rows(data: MetricData, merges: MergeHistory) -> tuple[MetricData, Array]:
    """Merge rows of weight 0 into their nearest weighted rows. Return those and their indices."""
    xp = get_namespace(data.index.rows)
    if data.weights is None or to_host(xp.all(data.weights > 0)):
        return data, create_range(data.index.rows, len(data))
    kept, zero_weight_rows = xp.nonzero(data.weights)[0], xp.nonzero(data.weights == 0)[0]
    weighted = data.take_subset(kept)
    nearest = find_k_nearest(data.index.take_subset(zero_weight_rows), weighted.index, 1)[0][:, 0]
    merges.add_merges(
        take_rows(kept, nearest), zero_weight_rows, np.zeros(zero_weight_rows.shape[0])
    )
    return weighted, kept


def _remove_duplicates(
    data: MetricData, row_ids: Array, merges: MergeHistory
) -> tuple[MetricData, Array]:
    """Merge equal rows at height 0, and return one weighted row per group with its row ID.

    Duplicates would otherwise merge one pair per round.
    """
    if not (duplicates := data.find_duplicates()):
        return data, row_ids
    (order, _), host_row_ids, group_indices = (
        duplicates.get_members(),
        to_host(row_ids),
        to_host(duplicates.group_indices),
    )
    order, first_rows = to_host(order), to_host(duplicates.first_rows)[group_indices]
    copies = order[first_rows[order] != order]
    merges.add_merges(host_row_ids[first_rows[copies]], host_row_ids[copies], np.zeros(len(copies)))
    return data.merge_duplicates(duplicates), take_rows(row_ids, duplicates.first_rows)
