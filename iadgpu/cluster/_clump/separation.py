"""How well the clumps of one radius are separated, in time linear in the rows."""

import numpy as np

from iadgpu._core.arrays import Array, asarray_like, get_namespace, take_rows, to_host
from iadgpu._ops.metrics.metric import Metric
from iadgpu._ops.metrics.rdist import compute_paired_rdists
from iadgpu._ops.reductions.sums import sum_by_group
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.search.neighbors import find_k_nearest
from iadgpu.cluster._selection import score_separation


def score_clumps(X: Array, labels: Array, centers: Array, metric: Metric) -> tuple[float, int]:
    """Return `score_separation` of the distinct rows `X`, and the number of clumps among them.

    The silhouette replaces a row's mean distance to a clump by the root mean square, which under
    the Euclidean metric follows from the clump's centre and variance. The other clump is the one
    with the nearest centre. A row that is alone in its clump scores 0.
    """
    xp, clump_count = get_namespace(X), centers.shape[0]
    sizes = sum_by_group(xp.ones_like(labels, dtype=xp.float64), labels, clump_count)
    if (occupied_count := int(np.count_nonzero(sizes))) < 2 or 2 * occupied_count > X.shape[0]:
        return 0.0, occupied_count
    metric, rows, centers = metric.embed_pair(X, centers)
    spec = metric.metric_spec
    squares = metric.rdist_to_distance(compute_paired_rdists(rows, centers, spec, labels)) ** 2
    variances = asarray_like(X, sum_by_group(squares, labels, clump_count) / np.maximum(sizes, 1))
    nearest, rdists = find_k_nearest(SearchIndex(rows, spec), SearchIndex(centers, spec), 2)
    is_first_own = nearest[:, 0] == labels
    others = xp.where(is_first_own, nearest[:, 1], nearest[:, 0])
    distances = metric.rdist_to_distance(xp.where(is_first_own, rdists[:, 1], rdists[:, 0]))
    own_sizes = take_rows(asarray_like(X, sizes), labels)
    corrections = own_sizes / xp.maximum(own_sizes - 1, 1.0)  # A row is not its own neighbour.
    within = xp.sqrt((squares + take_rows(variances, labels)) * corrections)
    between = xp.sqrt(distances**2 + take_rows(variances, others))
    widths = (between - within) / xp.maximum(xp.maximum(within, between), 1e-300)
    silhouette = float(to_host(xp.mean(xp.where(own_sizes > 1, widths, 0.0))))
    return score_separation(silhouette, sizes), occupied_count
