"""Flat clusters of a condensed tree, their membership strengths and the automatic size."""

from typing import NamedTuple

import numpy as np

from iadgpu._core.arrays import Array, asarray_like, get_namespace, take_rows, to_host
from iadgpu._core.jit import jit_compile
from iadgpu._core.parallel import map_elements
from iadgpu._core.state import StateReader
from iadgpu._kernels.structures import INVALID_INDEX
from iadgpu._ops.reductions.groups import compute_group_min
from iadgpu.cluster._density.condensed_tree import ClusterTable, CondensedTree
from iadgpu.cluster._hierarchy.contraction import create_int32_range

# The automatic size is the least within this fraction of the greatest persistence. A size that is
# too small costs little, since excess of mass rejects its splits; a larger one loses clusters.
_MIN_PERSISTENCE = 0.9


class SelectionOptions(NamedTuple):
    """The validated parameters of `HDBSCAN` that choose clusters from a condensed tree."""

    selects_leaves: bool
    epsilon: float
    max_cluster_size: float
    allow_single_cluster: bool

    @classmethod
    def import_state(cls, state: StateReader) -> "SelectionOptions":
        """Validate and rebuild the options from their fields."""
        return cls(
            state.read("selects_leaves", "bool"),
            float(state.read("epsilon", "float")),
            float(state.read("max_cluster_size", "float")),
            state.read("allow_single_cluster", "bool"),
        )


class FlatClusters(NamedTuple):
    """Selected clusters, numbered by their lowest row."""

    labels: Array  # (n,) int32
    cluster_labels: np.ndarray  # int32: the label of each cluster of the tree, or -1
    max_heights: np.ndarray  # (k,): the greatest height at which a row is a member
    death_heights: np.ndarray  # (k,)


def select_clusters(
    tree: CondensedTree, weights: Array | None, options: SelectionOptions
) -> FlatClusters:
    """Return the clusters of `tree` with the greatest excess of mass, or its leaves."""
    xp, clusters = get_namespace(tree.row_heights), tree.clusters
    count = len(clusters.parents)
    # Equal rows have an infinite density.
    stabilities = np.where(clusters.death_heights > 0, clusters.stabilities, np.inf)
    ancestors = np.full(count, -1, np.int32)
    _find_selected_ancestors(clusters, stabilities, options, np.zeros(count), ancestors)

    max_heights = np.nextafter(clusters.birth_heights, 0)
    # As in scikit-learn, a single cluster has only the rows that are in the root to the end.
    max_heights[0] = options.epsilon or clusters.death_heights[0]
    row_ancestors = take_rows(asarray_like(tree.row_heights, ancestors), tree.row_clusters)
    if ancestors[0] == 0:
        row_ancestors = xp.where(tree.row_heights <= float(max_heights[0]), row_ancestors, -1)
    rows = create_int32_range(row_ancestors, row_ancestors.shape[0])
    if weights is not None:  # A row of weight 0 does not number its cluster.
        rows = xp.where(weights > 0, rows, INVALID_INDEX)
    first_rows = to_host(compute_group_min(rows, row_ancestors + 1, count + 1, INVALID_INDEX))[1:]
    selected = np.flatnonzero(first_rows != INVALID_INDEX)
    selected = selected[np.argsort(first_rows[selected])]
    labels = np.full(count + 1, -1, np.int32)
    labels[selected + 1] = np.arange(len(selected))
    return FlatClusters(
        take_rows(asarray_like(rows, labels), row_ancestors + 1),
        labels[ancestors + 1],
        max_heights[selected],
        clusters.death_heights[selected],
    )


@jit_compile
def _find_selected_ancestors(
    clusters: ClusterTable,
    stabilities: Array,
    options: SelectionOptions,
    child_sums: Array,
    ancestors: Array,
) -> None:
    """Set `ancestors` to the selected cluster at or above each cluster, if there is one."""
    parents = clusters.parents
    for cluster in range(len(parents) - 1, -1 if options.allow_single_cluster else 0, -1):
        parent, stability = parents[cluster], stabilities[cluster]
        if options.selects_leaves:
            is_selected, stability = child_sums[cluster] == 0, 1.0
        else:
            is_selected = child_sums[cluster] <= stability * (1 + 1e-12)
            is_selected &= clusters.sizes[cluster] <= options.max_cluster_size
        child_sums[parent] += stability if is_selected else child_sums[cluster]
        if is_selected:
            ancestors[cluster] = cluster
        is_too_close = ancestors[cluster] >= 0 and clusters.birth_heights[cluster] < options.epsilon
        if is_too_close and (parent > 0 or options.allow_single_cluster):
            ancestors[parent] = parent
    for cluster in range(1, len(parents)):
        if ancestors[parents[cluster]] >= 0:
            ancestors[cluster] = ancestors[parents[cluster]]


def compute_probabilities(tree: CondensedTree, flat: FlatClusters) -> Array:
    """Return each row's density over the greatest in its flat cluster; 0 for noise."""
    xp, heights = get_namespace(flat.labels), tree.row_heights
    deaths = asarray_like(heights, np.r_[0, flat.death_heights])

    def divide_rows(labels: Array, heights: Array) -> Array:
        return xp.where(labels < 0, 0.0, _divide_heights(take_rows(deaths, labels + 1), heights))

    return map_elements(divide_rows, flat.labels, heights)


def compute_outlier_scores(tree: CondensedTree) -> Array:
    """Return GLOSH: 1 − each row's density over the greatest finite one under its last cluster."""
    xp, heights, parents = get_namespace(tree.row_heights), tree.row_heights, tree.clusters.parents
    positive = map_elements(lambda x: xp.where(x > 0, x, xp.inf), heights)
    min_heights = to_host(compute_group_min(positive, tree.row_clusters, len(parents), xp.inf))
    min_heights = np.minimum(min_heights, tree.clusters.birth_heights)
    _propagate_minimums(parents, min_heights)
    row_minimums = take_rows(asarray_like(heights, min_heights), tree.row_clusters)
    return map_elements(lambda *pair: 1 - _divide_heights(*pair), row_minimums, heights)


def _divide_heights(lower: Array, upper: Array) -> Array:
    """Return min(lower / upper, 1), where equal heights, 0 or infinite too, give 1."""
    xp, is_lower = get_namespace(lower), lower < upper
    return xp.where(is_lower, lower, 1.0) / xp.where(is_lower, upper, 1.0)


@jit_compile
def _propagate_minimums(parents: Array, values: Array) -> None:
    for cluster in range(len(parents) - 1, 0, -1):
        values[parents[cluster]] = min(values[parents[cluster]], values[cluster])


def choose_cluster_size(clusters: ClusterTable, min_size: int) -> int:
    """Return the most persistent minimum cluster size, given the `clusters` for `min_size`.

    A cluster is a leaf for the sizes in (lower, upper]: above those that split it, and up to the
    one that prunes it or its last sibling. PLSCAN sums upper − lower over the leaves at each size.
    The sum here is of weight·log(upper / lower), which does not prefer a few large clusters.
    """
    parents, sizes = clusters.parents, np.floor(clusters.sizes)
    largest, second_largest = np.zeros((2, len(parents)))
    _find_largest_children(parents, sizes, largest, second_largest)
    negated_lower = -np.maximum(second_largest, min_size - 1)
    _propagate_minimums(parents, negated_lower)
    lower, upper = -negated_lower, np.minimum(sizes, second_largest[parents])
    # A cluster of equal rows has no finite stability. In rounded data, every value is one.
    is_leaf = (lower < upper) & (clusters.stabilities > 0)
    is_leaf[0] = False
    if not is_leaf.any():
        return min_size
    lower, upper = lower[is_leaf], upper[is_leaf]
    scores, candidates = sizes[is_leaf] * np.log(upper / lower), np.unique(lower)
    added, removed = (
        np.bincount(np.searchsorted(candidates, limits), scores, len(candidates) + 1)[:-1]
        for limits in (lower, upper)
    )
    persistence = np.cumsum(added - removed)
    return int(candidates[np.argmax(persistence >= persistence.max() * _MIN_PERSISTENCE)]) + 1


@jit_compile
def _find_largest_children(parents: Array, sizes: Array, largest: Array, second: Array) -> None:
    for cluster in range(1, len(parents)):
        parent = parents[cluster]
        second[parent] = max(second[parent], min(largest[parent], sizes[cluster]))
        largest[parent] = max(largest[parent], sizes[cluster])
