"""The bounded tree of clustering features (CFs) that BIRCH and TwoStep share.

A CF summarises a subcluster; see `cf_features`. Insertion is sequential, so it runs on the host
(Zhang, Ramakrishnan and Livny 1996).
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from iadgpu._core.arrays import Array
from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._core.memory import check_available_memory
from iadgpu._core.state import State, StateReader
from iadgpu._kernels.cpu.find import find_index
from iadgpu._kernels.cpu.lanes import lane_min, load, minimum, splat, store
from iadgpu.cluster._birch.cf_features import (
    MEANS,
    RADIUS,
    WEIGHT,
    CFLayout,
    compute_distances,
    compute_merge_cost,
    merge_feature,
)

_ROOT, _NODES, _ENTRIES, _DEPTH = range(4)
_ELEMENTS_PER_CALL = 1 << 19  # Python handles Ctrl-C between compiled calls.
# A rebuild uses the threshold at which this fraction of the CFs could merge with a sibling. In high
# dimensions all merge costs are similar, so a larger step would collapse the tree.
_MERGE_FRACTION, _MIN_GROWTH = 0.3, 1.02


class CFNodes(NamedTuple):
    """The arrays of a CF tree. A node has capacity for one extra CF, until it is split."""

    features: Array  # (nodes, fields, width)
    children: Array  # (nodes, width) int64: -1 in a leaf
    counts: Array  # (nodes,) int64
    counters: Array  # (4,) int64: the root, node count, leaf entry count and depth


class CFTree:
    """Subclusters of the inserted rows, rebuilt with a larger threshold beyond `capacity`.

    `threshold` bounds `compute_merge_cost`. A rebuild moves to `outliers` each subcluster whose
    weight is below `outlier_share` times the maximum, until another can absorb it.
    """

    def __init__(
        self,
        kind: int,
        layout: CFLayout,
        branching: int,
        capacity: int,
        threshold: float = 0.0,
        outlier_share: float = 0.0,
    ) -> None:
        self.kind, self.layout, self.branching, self.capacity = kind, layout, branching, capacity
        self.threshold, self.outlier_share = threshold, outlier_share
        self.field_count = MEANS + layout.numeric * (1 if kind == RADIUS else 2) + layout.categories
        self.outliers = np.empty((0, self.field_count))
        self._clear_nodes()

    def insert(self, features: np.ndarray) -> None:
        """Add CFs (m, fields) in order. The result does not depend on how they are batched."""
        position = 0
        while (position := self._insert_until_full(features, position, self.capacity)) < len(
            features
        ) or self._exceeds_capacity():
            self._rebuild_tree()

    def get_subclusters(self) -> np.ndarray:
        """Return the CFs (m, fields) of the leaves."""
        node_features, children, counts, counters = self.nodes
        leaves = np.flatnonzero(children[: counters[_NODES], 0] < 0)
        nodes, slots = np.nonzero(np.arange(node_features.shape[2]) < counts[leaves, None])
        return node_features[leaves[nodes], :, slots]

    def reinsert_outliers(self) -> None:
        """Merge each of `outliers` into an existing subcluster, where the threshold allows it."""
        features, self.outliers = self.outliers, self.outliers[:0]
        is_unabsorbed = np.zeros(len(features), bool)
        self._insert_until_full(features, 0, self.capacity, is_unabsorbed)
        self.outliers = features[is_unabsorbed]

    def _exceeds_capacity(self) -> bool:
        return self.nodes.counters[_ENTRIES] > self.capacity

    def _clear_nodes(self) -> None:
        width = self.branching // 8 * 8 + 8
        node_features, children = np.zeros((1, self.field_count, width)), np.full((1, width), -1)
        self.nodes = CFNodes(node_features, children, np.zeros(1, np.int64), np.array([0, 1, 0, 1]))

    def _insert_until_full(
        self, features: np.ndarray, position: int, max_entries: int, is_unabsorbed: Any = None
    ) -> int:
        """Insert `features[position:]` until the subclusters exceed `max_entries`.

        Returns the next position. Given the mask `is_unabsorbed`, a CF that would start a
        subcluster is marked there instead.
        """
        is_unabsorbed = np.empty(0, bool) if is_unabsorbed is None else is_unabsorbed
        while position < len(features) and self.nodes.counters[_ENTRIES] <= max_entries:
            *arrays, counters = self.nodes
            if counters[_NODES] + counters[_DEPTH] >= len(self.nodes.counts):
                size = len(self.nodes.counts) * 3 // 2 + counters[_DEPTH] + 1
                node_features, children, counts = (
                    np.resize(a, (size, *a.shape[1:])) for a in arrays
                )
                self.nodes = CFNodes(node_features, children, counts, counters)
            stop = min(len(features), position + max(1, _ELEMENTS_PER_CALL // self.field_count))
            settings = self.layout, self.branching, max_entries, float(self.threshold)
            position = _build_kernels(self.kind)[0](
                self.nodes, *settings, features[:stop], position, is_unabsorbed
            )
        return position

    def _rebuild_tree(self) -> None:
        while self._exceeds_capacity():
            features = self.get_subclusters()
            merge_costs = _build_kernels(self.kind)[1](self.nodes, self.layout)
            merge_costs = merge_costs[(merge_costs > self.threshold) & np.isfinite(merge_costs)]
            step = np.quantile(merge_costs, _MERGE_FRACTION) if len(merge_costs) else 0
            self.threshold = max(float(step), self.threshold * _MIN_GROWTH, 1e-300)
            is_outlier = features[:, WEIGHT] < self.outlier_share * features[:, WEIGHT].max()
            self.outliers = np.concatenate([self.outliers, features[is_outlier]])
            self._clear_nodes()
            self._insert_until_full(features[~is_outlier], 0, len(features))
        self.reinsert_outliers()


def export_cf_tree(tree: CFTree) -> State:
    """Return the saved state of a BIRCH tree: its entries, node by node, without padding."""
    features, children, counts, counters = tree.nodes
    counts = counts[: counters[_NODES]]
    nodes, slots = np.nonzero(np.arange(children.shape[1]) < counts[:, None])
    return {
        "branching_factor": tree.branching,
        "max_subclusters": tree.capacity,
        "squared_threshold": tree.threshold,
        "root": counters[_ROOT],
        "entry_counts": counts,
        "entry_features": features[nodes, :, slots],
        "entry_children": children[nodes, slots],
    }


def import_cf_tree(state: StateReader) -> CFTree:
    """Validate the result of `export_cf_tree`, and rebuild the tree."""
    layout, root = CFLayout(state.sizes["d"]), state.read("root", "int")
    branching, capacity = (
        state.read(key, "int") for key in ("branching_factor", "max_subclusters")
    )
    counts = state.read("entry_counts", "int[nodes]").astype(np.int64)
    entry_features = state.read("entry_features", f"finite[entries,{MEANS + layout.numeric}]")
    entry_children = state.read("entry_children", "int[entries]<nodes")
    node_count, field_count = len(counts), entry_features.shape[1]
    state.require(
        branching > 1 and capacity > 0, "branching_factor or max_subclusters is too small"
    )
    state.require(0 <= root < node_count, "root must index a node")
    state.require(
        counts.min() > 0 and counts.max() <= branching and counts.sum() == len(entry_children),
        "entry_counts must be in [1, branching_factor] and sum to the number of entries",
    )
    n_bytes = 8 * node_count * (field_count + 1) * (branching + 8)
    check_available_memory(
        counts, n_bytes, "The CF tree", "Load it where more memory is available."
    )
    tree = CFTree(RADIUS, layout, branching, capacity, state.read("squared_threshold", "float"))
    width = tree.nodes.children.shape[1]
    is_entry = np.arange(width) < counts[:, None]
    features, children = np.zeros((node_count, field_count, width)), np.full(is_entry.shape, -1)
    features.transpose(0, 2, 1)[is_entry], children[is_entry] = entry_features, entry_children

    references = np.bincount(np.append(entry_children[entry_children >= 0], root))
    is_tree = len(references) == node_count and (references == 1).all()
    state.require(is_tree, "each node but the root must be the child of exactly one entry")
    level, depth, visited_count = np.array([root]), 0, 0
    while level.min() >= 0:
        depth, visited_count = depth + 1, visited_count + len(level)
        level = children[level][is_entry[level]]
    is_balanced = level.max() < 0 and visited_count == node_count
    state.require(is_balanced, "all leaves must be under the root, at the same depth")
    tree.nodes = CFNodes(
        features, children, counts, np.array([root, node_count, len(level), depth])
    )
    return tree


@jit_inline
def _read_entry(node: Array, j: int, x: Array) -> None:
    for f in range(len(x)):
        x[f] = node[f, j]


@jit_inline
def _append_entry(nodes: CFNodes, node_index: int, x: Array, child: int) -> None:
    j = nodes.counts[node_index]
    for f in range(len(x)):
        nodes.features[node_index, f, j] = x[f]
    nodes.children[node_index, j], nodes.counts[node_index] = child, j + 1


@jit_inline
def _find_first_min(costs: Array, count: int) -> int:
    store(costs, count, splat(np.inf, 8))
    min_lanes = load(costs, 0, 8)
    for j in range(8, count, 8):
        min_lanes = minimum(load(costs, j, 8), min_lanes)
    return find_index(costs, count, lane_min(min_lanes))


@jit_inline
def _allocate_node(nodes: CFNodes) -> int:
    node_index = nodes.counters[_NODES]
    nodes.counts[node_index], nodes.counters[_NODES] = 0, node_index + 1
    return node_index


@jit_inline
def _split_node(
    kind: int, layout: CFLayout, nodes: CFNodes, node_index: int, costs: Array, x: Array
) -> int:
    """Divide a node's CFs between its two farthest ones, and return the new node's index."""
    node, count, first, second, max_distance = (
        nodes.features[node_index],
        nodes.counts[node_index],
        0,
        1,
        -1.0,
    )
    for j in range(1, count):
        _read_entry(node, j, x)
        compute_distances(kind, layout, node, j, x, costs[0])
        for i in range(j):
            if costs[0, i] > max_distance:
                first, second, max_distance = i, j, costs[0, i]
    for side in range(2):
        _read_entry(node, second if side else first, x)
        compute_distances(kind, layout, node, count, x, costs[side])
    other, nodes.counts[node_index] = _allocate_node(nodes), 0
    for j in range(count):
        _read_entry(node, j, x)
        moves = j == second or (j != first and costs[1, j] < costs[0, j])
        _append_entry(nodes, other if moves else node_index, x, nodes.children[node_index, j])
    return other


@jit_inline
def _summarize_child(
    kind: int, layout: CFLayout, nodes: CFNodes, node_index: int, j: int, x: Array
) -> None:
    """Set CF `j` of node `node_index` to the sum of the CFs in its child."""
    child = nodes.children[node_index, j]
    for f in range(len(x)):
        nodes.features[node_index, f, j] = nodes.features[child, f, 0]
    for i in range(1, nodes.counts[child]):
        _read_entry(nodes.features[child], i, x)
        merge_feature(kind, layout, nodes.features[node_index], j, x)


@functools.cache
def _build_kernels(kind: int) -> tuple[Any, Any]:
    def insert(
        nodes: CFNodes,
        layout: CFLayout,
        branching: int,
        max_entries: int,
        threshold: float,
        features: Array,
        position: int,
        is_unabsorbed: Array,
        path: Array,
        costs: Array,
        scratch: Array,
    ) -> int:
        node_features, children, counts, counters = nodes
        while (
            position < len(features)
            and counters[_ENTRIES] <= max_entries
            and counters[_DEPTH] <= len(path)
        ):
            if counters[_NODES] + counters[_DEPTH] >= len(counts):
                break
            x, node_index, depth, j = features[position], counters[_ROOT], counters[_DEPTH], 0
            position += 1
            for level in range(depth):
                node_index = children[node_index, j] if level else node_index
                compute_distances(
                    kind, layout, node_features[node_index], counts[node_index], x, costs[0]
                )
                j = _find_first_min(costs[0], counts[node_index])
                path[level, 0], path[level, 1] = node_index, j
            is_absorbed = (
                counts[node_index] > 0
                and compute_merge_cost(kind, node_features[node_index], j, x, costs[0, j])
                <= threshold
            )
            if not is_absorbed and len(is_unabsorbed):
                is_unabsorbed[position - 1] = True
                continue
            for level in range(depth if is_absorbed else depth - 1):
                merge_feature(kind, layout, node_features[path[level, 0]], path[level, 1], x)
            if not is_absorbed:
                _append_entry(nodes, node_index, x, -1)
                counters[_ENTRIES] += 1
            while counts[node_index] > branching:
                other, depth = (
                    _split_node(kind, layout, nodes, node_index, costs, scratch),
                    depth - 1,
                )
                if depth:
                    node_index, j = path[depth - 1, 0], path[depth - 1, 1]
                else:
                    counters[_ROOT], counters[_DEPTH] = _allocate_node(nodes), counters[_DEPTH] + 1
                    _append_entry(nodes, counters[_ROOT], x, node_index)
                    node_index, j = counters[_ROOT], 0
                _append_entry(nodes, node_index, x, other)
                for side in range(2):
                    _summarize_child(
                        kind,
                        layout,
                        nodes,
                        node_index,
                        counts[node_index] - 1 if side else j,
                        scratch,
                    )
        return position

    def compute_min_merge_costs(
        nodes: CFNodes, layout: CFLayout, costs: Array, x: Array, out: Array
    ) -> None:
        cost_count = 0
        for node_index in range(nodes.counters[_NODES]):
            node, count = nodes.features[node_index], nodes.counts[node_index]
            for j in range(count if nodes.children[node_index, 0] < 0 else 0):
                _read_entry(node, j, x)
                compute_distances(kind, layout, node, count, x, costs)
                costs[j] = np.inf
                i = _find_first_min(costs, count)
                out[cost_count], cost_count = (
                    compute_merge_cost(kind, node, i, x, costs[i]),
                    cost_count + 1,
                )

    compiled_insert, compiled_merge_costs = (
        jit_compile(insert),
        jit_compile(compute_min_merge_costs),
    )

    def run_insert(nodes: CFNodes, *args: Any) -> int:
        _, fields, width = nodes.features.shape
        path, costs = np.empty((nodes.counters[_DEPTH], 2), np.int64), np.empty((2, width + 8))
        return compiled_insert(nodes, *args, path, costs, np.empty(fields))

    def run_merge_costs(nodes: CFNodes, layout: CFLayout) -> np.ndarray:
        (_, fields, width), out = nodes.features.shape, np.empty(nodes.counters[_ENTRIES])
        compiled_merge_costs(nodes, layout, np.empty(width + 8), np.empty(fields), out)
        return out

    return run_insert, run_merge_costs
