"""The distance between two given groups of rows, under the linkages that define one directly."""

import math
from typing import Any

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import Array, as_float64, create_full, get_namespace, to_host
from iadgpu._ops.metrics.rdist import compute_paired_rdists
from iadgpu._ops.reductions.power_mean import compute_power_mean
from iadgpu._ops.reductions.sums import compute_group_means, make_fixed_point_rows
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.search.neighbors import find_k_nearest
from iadgpu.cluster._hierarchy.linkage import check_geometry
from iadgpu.cluster._hierarchy.linkage_rules import COMPLETE, SINGLE, WARD, make_linkage_rule
from iadgpu.distance._inputs import check_pair, embed_inputs
from iadgpu.distance._observations import MetricData

_SUPPORTED_METHODS = ("single", "complete", "average", "centroid", "ward", "kolmogorov")


def cluster_distance(
    A: Any,
    B: Any,
    method: str = "single",
    metric: str = "euclidean",
    *,
    tau: float | None = None,
    **params: Any,
) -> float:
    """Return the height at which `linkage` would merge two groups of rows. Memory is linear.

    Parameters
    ----------
    A : array (n, d)
    B : array (m, d)
    method : str, default="single"
        "single", "complete", "average", "kolmogorov", "centroid" or "ward". The other linkages
        depend on the order in which a group was merged.
    metric : str, default="euclidean"
        Any metric of `iadgpu.distance`. Centroid and ward need "euclidean" or "mahalanobis".
    tau : float, optional
        For "kolmogorov": the exponent of the power mean.
    **params
        The metric's parameters, such as `p` or `w`.

    Returns
    -------
    distance : float

    Examples
    --------
    >>> from iadgpu.cluster import cluster_distance
    >>> cluster_distance([[0], [1]], [[10], [12]], "complete")
    12.0
    """
    if method in ("weighted", "median", "flexible"):
        raise ValueError(
            f"The {method} linkage depends on how each group was merged, so two groups alone have "
            f"no such distance; use one of {', '.join(_SUPPORTED_METHODS)}."
        )
    rule = make_linkage_rule(method, tau=tau)
    check_geometry(rule, metric)
    with ArrayContext(A) as context:
        fitted_metric, X, Y = embed_inputs(
            check_pair(context, A, B, metric, params, names="AB"), metric, params
        )
        a, b = (
            MetricData(fitted_metric, SearchIndex(x, fitted_metric.metric_spec), None, x.shape[1])
            for x in (X, Y)
        )
        if rule.is_geometric:
            # Far from zero, rounding would distort the difference of means.
            origin = as_float64(X[:1, :])
            rdist = compute_paired_rdists(
                _compute_mean(X - origin), _compute_mean(Y - origin), fitted_metric.metric_spec
            )
            inverse_weights = 0.5 / len(a) + 0.5 / len(b) if rule.code == WARD else 1
            return math.sqrt(to_host(rdist)[0] / inverse_weights)
        if rule.code == SINGLE:
            return float(
                fitted_metric.rdist_to_distance(
                    to_host(context.xp.min(find_k_nearest(a.index, b.index, 1)[1]))
                )
            )
        if rule.code == COMPLETE:
            return float(max(to_host(context.xp.max(block)) for block in a.iter_distance_blocks(b)))
        blocks = ((1.0, block) for block in a.iter_distance_blocks(b))
        return compute_power_mean(blocks, len(a) * len(b), 1.0 if tau is None else tau)


def _compute_mean(X: Array) -> Array:
    xp = get_namespace(X)
    return compute_group_means(
        make_fixed_point_rows(X), create_full(X, X.shape[0], 0, xp.int32), X[:1, :]
    )[0]
