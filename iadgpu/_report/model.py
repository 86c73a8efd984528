"""The model that a `SegmentationPlan` and a clustering method define."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from iadgpu._report.segmentation import SegmentationPlan, find_inlier_indices, plan_segmentation
from iadgpu.cluster import RobustClusterer
from iadgpu.preprocessing import TableEncoder

_MAX_RESOLUTION_STEPS = 12
_MIN_UNWEIGHTED_WEIGHT = 0.5


class MethodOverride(NamedTuple):
    """An unfitted clusterer to use instead of the default k-means."""

    title: str
    estimator: Any
    takes_table: bool  # the informative columns as they are, instead of the encoded matrix
    takes_k: bool
    searches_resolution: bool = False  # k determines Leiden's `resolution`


def plan_for_method(
    table: Any, scale: str | None, method: MethodOverride | None, seed: int
) -> SegmentationPlan:
    """Return the plan of `table`, without the columns of low weight if `method` cannot use them.

    A method that takes the table has no weights, and one without a k would follow the gaps in
    density that any weighted indicator creates.
    """
    plan = plan_segmentation(table, scale, seed)
    if method is None or (
        not method.takes_table and (method.takes_k or method.searches_resolution)
    ):
        return plan
    weights = {name: w * (w >= _MIN_UNWEIGHTED_WEIGHT) for name, w in plan.weights.items()}
    return plan._replace(weights=weights)


def make_segment_model(
    table: Any, plan: SegmentationPlan, k: int, method: MethodOverride | None, seed: int
) -> tuple[RobustClusterer, Any]:
    """Return the unfitted model of the DataFrame `table`, and the columns to fit it to."""
    if method is None:
        return plan.make_model(k, seed), table
    estimator = clone(method.estimator).set_params(**{"n_clusters": k} if method.takes_k else {})
    weights = {name: weight for name, weight in plan.weights.items() if weight}
    table, encoder = table[list(weights)], None
    if not method.takes_table:
        encoder = TableEncoder(plan.encoder.scale, weights=np.array(list(weights.values())))
    if method.searches_resolution:
        inliers = table.iloc[find_inlier_indices(table)]
        features = inliers if encoder is None else encoder.fit_transform(inliers)
        estimator.set_params(resolution=_search_resolution(estimator, features, k))
    return RobustClusterer(estimator, transformer=encoder), table


def _search_resolution(estimator: Any, X: Any, k: int) -> float:
    """Halve Leiden's `resolution` until it gives at most `k` clusters, and return the closest.

    The default suits embeddings, and cuts each segment of a table into several communities.
    """
    errors, resolution = {}, estimator.resolution
    for _ in range(_MAX_RESOLUTION_STEPS):
        count = clone(estimator).set_params(resolution=resolution).fit(X).n_clusters_
        errors[resolution] = (count < 2, abs(count - k))
        if count <= k:
            break
        resolution /= 2
    return min(errors, key=errors.__getitem__)
