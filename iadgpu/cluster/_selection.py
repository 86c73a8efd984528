"""Rules that the automatic choices of a radius and of a cluster count share."""

import numpy as np
from scipy.special import entr

from iadgpu._core.arrays import Array, create_range, get_namespace
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.search.neighbors import find_k_nearest

_NULL_SILHOUETTE = 0.5  # Arbitrary partitions of one-dimensional data score about this.
MIN_SEPARATED_SILHOUETTE = 0.55
_ENTROPY_OFFSET = 0.3  # It lets a partition with one dominant cluster compete.


def find_distinct_indices(index: SearchIndex) -> Array:
    """Return the increasing int64 indices of the rows that are not duplicates of an earlier row."""
    nearest = find_k_nearest(index, index, 1)[0][:, 0]
    return get_namespace(nearest).nonzero(nearest >= create_range(nearest, len(index)))[0]


def score_separation(silhouette: float, cluster_sizes: np.ndarray) -> float:
    """Return the score by which well-separated partitions are ranked; 0 for any other.

    The silhouette alone prefers the coarsest level of nested clusters. Its excess over 0.5 is
    therefore multiplied by the entropy of `cluster_sizes`, plus 0.3.
    """
    if silhouette < MIN_SEPARATED_SILHOUETTE:
        return 0.0
    entropy = float(entr(cluster_sizes / cluster_sizes.sum()).sum())
    return (silhouette - _NULL_SILHOUETTE) * (entropy + _ENTROPY_OFFSET)
