"""What HDBSCAN computes from the members of flat clusters: labels for noise, and centres."""

import numpy as np

from iadgpu._core.arrays import (
    Array,
    asarray_like,
    create_full,
    create_range,
    get_namespace,
    put_rows,
    take_rows,
    to_host,
)
from iadgpu._core.sparse import to_dense
from iadgpu._ops.reductions.sums import compute_group_means, make_fixed_point_rows
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.search.neighbors import find_k_nearest
from iadgpu.distance._observations import MetricData


def find_nearest_labels(
    queries: SearchIndex, query_labels: Array, index: SearchIndex, labels: Array
) -> Array:
    """Return `query_labels` with each -1 replaced by the label of the nearest clustered row.

    `labels` are those of the rows of `index`. If all are -1, every query gets 0. `query_labels`
    may be overwritten.
    """
    xp = get_namespace(labels)
    noise, members = xp.nonzero(query_labels < 0)[0], xp.nonzero(labels >= 0)[0]
    if not noise.shape[0] or not members.shape[0]:
        return xp.maximum(query_labels, 0)
    nearest = find_k_nearest(queries.take_subset(noise), index.take_subset(members), 1)[0][:, 0]
    return put_rows(query_labels, noise, take_rows(labels, take_rows(members, nearest)))


def compute_centers(
    data: MetricData, labels: Array, strengths: Array, cluster_count: int, kind: str
) -> dict[str, Array]:
    """Return `centroids_`, `medoids_` or both, with each row weighted by its `strengths`."""
    xp, rows, centers = get_namespace(labels), data.original_rows, {}
    if kind != "medoid":
        fallback = create_full(rows, (cluster_count + 1, rows.shape[1]), 0, xp.float64)
        terms = make_fixed_point_rows(rows, xp.where(labels < 0, 1.0, strengths))
        centers["centroids_"] = compute_group_means(terms, labels + 1, fallback)[0][1:, :]
    if kind != "centroid":
        order = xp.argsort(labels, stable=True)
        cluster_indices = xp.astype(create_range(labels, cluster_count + 1), labels.dtype)
        offsets = to_host(xp.searchsorted(take_rows(labels, order), cluster_indices)).tolist()
        medoids = np.empty(cluster_count, np.int64)
        for cluster in range(cluster_count):
            members = order[offsets[cluster] : offsets[cluster + 1]]
            subset, weights = data.take_subset(members), take_rows(strengths, members)
            costs = xp.concat([block @ weights for block in subset.iter_distance_blocks(subset)])
            medoids[cluster] = to_host(members[xp.argmin(costs)])
        centers["medoids_"] = xp.astype(
            to_dense(take_rows(rows, asarray_like(labels, medoids))), xp.float64
        )
    return centers
