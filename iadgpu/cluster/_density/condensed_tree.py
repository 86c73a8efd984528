"""HDBSCAN's condensed tree, from the spanning tree under mutual reachability.

All merges at one height count as one, as in the definition, so no result depends on the order of
tied edges or of the rows. Per-row work stays on the device; the host reads one entry per cluster.
"""

import math
from typing import NamedTuple

import numpy as np

from iadgpu._core.arrays import (
    Array,
    as_float64,
    asarray_like,
    create_full,
    get_namespace,
    take_rows,
    to_host,
    to_writable_host,
)
from iadgpu._core.parallel import map_elements
from iadgpu._kernels.structures import INT64_MAX, INVALID_INDEX
from iadgpu._ops.reductions.groups import compute_group_min, compute_ranks, find_roots
from iadgpu._ops.reductions.sums import quantize_weights, sum_by_group
from iadgpu.cluster._density.reachability import SpanningTree
from iadgpu.cluster._hierarchy.contraction import build_merge_tree, create_int32_range
from iadgpu.cluster._hierarchy.merges import order_by_height

_MIN_HEIGHT = 1e-250  # Sums of weight / height stay finite.


class ClusterTable(NamedTuple):
    """The clusters of a condensed tree, on the host. Cluster 0 is the root; parents come first."""

    parents: np.ndarray  # int32; that of the root is 0
    sizes: np.ndarray  # float64: the weight of all rows under the cluster
    birth_heights: np.ndarray  # of the split that creates the cluster; infinite for the root
    death_heights: np.ndarray  # at which it splits or its last rows leave
    stabilities: np.ndarray  # its excess of mass, without the rows that leave at height 0


class CondensedTree(NamedTuple):
    """The clusters of at least a given size, and where each row leaves the last of them."""

    clusters: ClusterTable
    row_clusters: Array  # (n,) int32
    row_heights: Array  # (n,) float64


class DensityHierarchy:
    """The hierarchy of a spanning tree. `condense_tree` prunes it to a minimum cluster size."""

    def __init__(self, tree: SpanningTree) -> None:
        xp, self.row_count = get_namespace(tree.first), tree.core_distances.shape[0]
        first, second, heights = tree.first, tree.second, tree.heights
        weights, self.unit = create_full(first, self.row_count, 1, xp.int64), 1.0
        if tree.weights is not None:
            weights, self.unit = quantize_weights(tree.weights)
        self.row_weights = None if tree.weights is None else weights
        if tree.weights is not None or self.row_count == 1:
            # A row that stands for several is a cluster down to its core distance. An edge of that
            # height to an added vertex of weight 0 gives it a node.
            is_added = (weights > min(int(1 / self.unit), INT64_MAX)) | (self.row_count == 1)
            rows = xp.astype(xp.nonzero(is_added)[0], xp.int32)
            first = xp.concat([first, rows])
            second = xp.concat([second, create_int32_range(rows, rows.shape[0]) + self.row_count])
            heights = xp.concat([heights, take_rows(tree.core_distances, rows)])
            weights = xp.concat([weights, create_full(rows, rows.shape[0], 0, xp.int64)])

        order = xp.flip(order_by_height(heights))
        first, second, self.heights = (take_rows(x, order) for x in (first, second, heights))
        del order, heights
        row_parents, parents, sizes = build_merge_tree(first, second, weights)
        del first, second, weights
        # Of the nodes at one height, the top one takes all the children, and the rest size 0.
        nodes = create_int32_range(parents, parents.shape[0])
        is_tied = map_elements(lambda i, x: take_rows(self.heights, i) == x, parents, self.heights)
        top_nodes = find_roots(map_elements(xp.where, is_tied, parents, nodes))
        self.row_parents = take_rows(top_nodes, row_parents[: self.row_count])
        self.parents = take_rows(top_nodes, parents)
        self.sizes = map_elements(lambda i, j, x: xp.where(i == j, x, 0), top_nodes, nodes, sizes)

    def condense_tree(self, min_cluster_size: int) -> CondensedTree:
        """Return the tree in which a split leaves at least two parts of `min_cluster_size` ≥ 2."""
        xp, parents = get_namespace(self.parents), self.parents
        nodes = create_int32_range(parents, parents.shape[0])
        is_large = self.sizes >= math.ceil(min(min_cluster_size / self.unit, INT64_MAX))
        roots = find_roots(map_elements(xp.where, is_large, nodes, parents))
        exit_nodes = take_rows(roots, self.row_parents)
        row_heights = take_rows(self.heights, exit_nodes)

        def find_first_sibling(is_child: Array) -> Array:
            children = map_elements(
                lambda mask, i: xp.where(mask, i, INVALID_INDEX), is_child, nodes
            )
            first_children = compute_group_min(children, parents, nodes.shape[0], INVALID_INDEX)
            return take_rows(first_children, parents)

        is_child = is_large & (nodes > 0)
        is_later_child = is_child & (find_first_sibling(is_child) != nodes)
        is_birth = (is_large & (find_first_sibling(is_later_child) != INVALID_INDEX)) | (nodes == 0)
        birth_nodes = find_roots(map_elements(xp.where, is_birth, nodes, parents))
        ranks = compute_ranks(is_birth)
        node_clusters = map_elements(
            lambda i: xp.astype(take_rows(ranks, i), xp.int32), birth_nodes
        )
        row_clusters = take_rows(node_clusters, exit_nodes)
        del roots, birth_nodes, exit_nodes

        birth_nodes = xp.nonzero(is_birth)[0]
        split_nodes = take_rows(parents, birth_nodes)
        columns = [
            as_float64(take_rows(node_clusters, split_nodes)),
            as_float64(take_rows(self.sizes, birth_nodes)),
            take_rows(self.heights, split_nodes),
            compute_group_min(row_heights, row_clusters, birth_nodes.shape[0], xp.inf),
        ]
        table = self._build_table(to_writable_host(xp.stack(columns)), row_clusters, row_heights)
        return CondensedTree(table, row_clusters, row_heights)

    def _build_table(
        self, columns: np.ndarray, row_clusters: Array, row_heights: Array
    ) -> ClusterTable:
        xp, parents = get_namespace(row_heights), columns[0].astype(np.int32)
        sizes, birth_heights, death_heights = columns[1:]
        birth_heights[0] = np.inf
        np.minimum.at(death_heights, parents, birth_heights)
        birth_densities = 1 / np.maximum(birth_heights, _MIN_HEIGHT)
        densities = asarray_like(row_heights, birth_densities)

        def compute_masses(heights: Array, clusters: Array) -> Array:
            masses = 1 / xp.maximum(heights, _MIN_HEIGHT) - take_rows(densities, clusters)
            return xp.where(heights > 0, masses, 0.0)

        masses = map_elements(compute_masses, row_heights, row_clusters)
        if self.row_weights is not None:
            masses *= as_float64(self.row_weights)
        child_masses = sizes * (birth_densities - birth_densities[parents])
        stabilities = sum_by_group(masses, row_clusters, len(parents))
        stabilities += np.bincount(parents, child_masses, len(parents))
        return ClusterTable(parents, sizes * self.unit, birth_heights, death_heights, stabilities)


def build_tree_records(tree: CondensedTree, weights: Array | None, labels: Array) -> np.ndarray:
    """Return `condensed_tree_`. `labels` has the flat cluster of each cluster and then each row."""
    clusters, row_count = tree.clusters, tree.row_clusters.shape[0]
    heights = np.r_[clusters.birth_heights[1:], to_host(tree.row_heights)]
    with np.errstate(divide="ignore", over="ignore"):
        densities = 1 / heights
    columns = {
        "parent": np.r_[clusters.parents[1:], to_host(tree.row_clusters)] + np.int64(row_count),
        "child": np.r_[row_count + 1 : row_count + len(clusters.parents), :row_count],
        "lambda_val": densities,
        "child_size": np.r_[
            clusters.sizes[1:], np.ones(row_count) if weights is None else to_host(weights)
        ],
        "label": labels[1:],
    }
    dtype = [(name, column.dtype) for name, column in columns.items()]
    return np.rec.fromarrays(list(columns.values()), dtype=dtype)
