"""Cost-complexity pruning (Breiman, Friedman, Olshen and Stone 1984), and a limit on leaves."""

import heapq
from collections.abc import Callable, Iterator

import numpy as np

from iadgpu._core.arrays import to_host
from iadgpu.tree._builder import TrainingData
from iadgpu.tree._routing import traverse_tree
from iadgpu.tree._structure import DecisionTree, run_depth_first

_TIE_TOLERANCE = 1 + 1e-10


def compute_impurity_risks(tree: DecisionTree) -> np.ndarray:
    """Return each node's risk as a leaf, as scikit-learn defines it: weighted impurity."""
    return tree.weight * tree.impurity / tree.weight[0]


def compute_error_risks(tree: DecisionTree) -> np.ndarray:
    """Return each node's risk as a leaf, as rpart defines it.

    It is the misclassified weight or the squared error, relative to the root's.
    """
    is_regression = tree.value.shape[1] == 1
    risks = tree.weight * (tree.impurity if is_regression else 1 - tree.value.max(axis=1))
    return risks / (risks[0] or 1)


def find_weakest_links(tree: DecisionTree, risks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `(alphas, path)` of weakest-link pruning for a binary tree.

    `alphas` is the complexity parameter at which each node becomes a leaf. `path` has one row per
    pruned subtree, by increasing alpha: the alpha, the risk increase and the number of splits
    removed. A node absorbs the subtrees below it whose alpha is at least its own.
    """
    decreases, alphas = tree.compute_risk_decreases(risks), np.zeros(len(risks))
    decreases[decreases <= 1e-14 * risks] = 0
    heaps: dict[int, list[tuple[float, float, int]]] = {}
    for node in np.flatnonzero(tree.n_children)[::-1].tolist():
        first, decrease, split_count = int(tree.first_child[node]), float(decreases[node]), 1
        smaller, heap = sorted((heaps.pop(first, []), heaps.pop(first + 1, [])), key=len)
        for link in smaller:
            heapq.heappush(heap, link)
        while heap and -heap[0][0] * _TIE_TOLERANCE >= decrease / split_count:
            _, link_decrease, count = heapq.heappop(heap)
            decrease, split_count = decrease + link_decrease, split_count + count
        heapq.heappush(heap, (-decrease / split_count, decrease, split_count))
        heaps[node], alphas[node] = heap, decrease / split_count
    return _make_non_increasing(tree, alphas), np.abs(
        np.reshape(sorted(heaps.get(0, []), reverse=True), (-1, 3))
    )


def compute_rpart_alphas(tree: DecisionTree, risks: np.ndarray, cp: float) -> np.ndarray:
    """Return the alpha at which each node becomes a leaf, as rpart estimates it for `cp`.

    rpart skips a node whose bound from its ancestors and left sibling is at most `cp`, and searches
    only one level down for weaker links. It can keep fewer splits than the optimum.
    """
    alphas, k = np.full(len(risks), cp), tree.value.shape[1]
    means = tree.value @ np.arange(k) if k > 1 else tree.value[:, 0]
    subtree_stats = {}  # node -> (risk, split count) of its pruned subtree

    def visit_node(node: int, upper_bound: float) -> Iterator[tuple]:
        risk, first = risks[node], int(tree.first_child[node])
        subtree_stats[node] = risk, 0
        if not tree.n_children[node] or min(risk, upper_bound) <= cp * _TIE_TOLERANCE:
            return
        left, right = sorted((first, first + 1), key=means.__getitem__)
        yield left, min(risk, upper_bound) - cp
        gain = max(
            (risk - subtree_stats[left][0]) / (subtree_stats[left][1] + 1), risk - risks[left]
        )
        yield right, min(gain, upper_bound) - cp

        def compute_alpha() -> float:
            (a, i), (b, j) = subtree_stats[left], subtree_stats[right]
            return (risk - a - b) / (i + j + 1)

        for child in sorted((right, left), key=alphas.__getitem__):
            if compute_alpha() <= alphas[child] * _TIE_TOLERANCE:
                break
            subtree_stats[child] = risks[child], 0
        if compute_alpha() > cp * _TIE_TOLERANCE:
            alphas[node] = compute_alpha()
            (a, i), (b, j) = subtree_stats[left], subtree_stats[right]
            subtree_stats[node] = a + b, i + j + 1

    run_depth_first(visit_node, 0, risks[0])
    return _make_non_increasing(tree, alphas)


def _make_non_increasing(tree: DecisionTree, alphas: np.ndarray) -> np.ndarray:
    parents = tree.get_parents()
    for level in tree.get_level_slices()[1:]:
        alphas[level] = np.minimum(alphas[level], alphas[parents[level]])
    return alphas


def prune_at_alpha(tree: DecisionTree, alphas: np.ndarray, alpha: float) -> DecisionTree:
    """Return the smallest optimal subtree for `alpha`, given the nodes' `alphas`."""
    return tree.prune_nodes(alphas <= alpha * _TIE_TOLERANCE)


def list_nested_subtrees(
    tree: DecisionTree, risks: np.ndarray, alphas: np.ndarray, min_alpha: float
) -> tuple[np.ndarray, ...]:
    """Return each nested subtree's minimum alpha, split count and risk, down to `min_alpha`."""
    order = np.argsort(-alphas, kind="stable")[
        : np.count_nonzero(alphas > min_alpha * _TIE_TOLERANCE)
    ]
    alphas, decreases = (
        np.r_[alphas[order], min_alpha],
        np.r_[0, np.cumsum(tree.compute_risk_decreases(risks)[order])],
    )
    starts = np.flatnonzero(np.r_[True, alphas[1:] * _TIE_TOLERANCE < alphas[:-1]])
    return alphas[starts], starts, risks[0] - decreases[starts]


def cross_validate(
    data: TrainingData,
    grow_tree: Callable[[TrainingData], DecisionTree],
    compute_risks: Callable[[DecisionTree], np.ndarray],
    alphas: np.ndarray,
    n_folds: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean held-out loss, and its standard error, for each of the minimum `alphas`.

    Rows are assigned to folds round-robin in the order of y, which stratifies the folds.
    """
    y, weights = to_host(data.y), to_host(data.weights)
    fold_indices = np.argsort(np.argsort(y, kind="stable")) % n_folds
    midpoints = np.r_[np.inf, np.sqrt(alphas[1:] * alphas[:-1])][::-1] * _TIE_TOLERANCE
    sums = np.zeros((2, len(alphas) + 1))
    for fold in range(min(n_folds, len(y))):
        tree = grow_tree(data.take_subset(np.flatnonzero(fold_indices != fold)))
        test_rows = np.flatnonzero(fold_indices == fold)
        parents, nodes = (
            tree.get_parents(),
            to_host(traverse_tree(data.take_subset(test_rows).X, tree)),
        )
        # A node is a leaf for alphas from its own up to its parent's.
        begins = np.searchsorted(midpoints, find_weakest_links(tree, compute_risks(tree))[0])
        ends = np.r_[len(alphas), begins[parents[1:]]]
        predictions = tree.value.argmax(axis=1) if data.n_classes else tree.value[:, 0]
        while len(test_rows):
            loss = (
                predictions[nodes] != y[test_rows]
                if data.n_classes
                else (predictions[nodes] - y[test_rows]) ** 2
            )
            for row, terms in zip(
                sums, (weights[test_rows] * loss, weights[test_rows] * loss * loss), strict=True
            ):
                row += np.bincount(begins[nodes], terms, len(row)) - np.bincount(
                    ends[nodes], terms, len(row)
                )
            test_rows, nodes = test_rows[nodes > 0], parents[nodes[nodes > 0]]
    mean, square = np.cumsum(sums, axis=1)[:, -2::-1] / weights.sum()
    return mean, np.sqrt(np.maximum(square - mean**2, 0) / len(y))


def limit_leaf_count(tree: DecisionTree, max_leaves: int) -> DecisionTree:
    """Return the subtree that best-first growth gives with at most `max_leaves` leaves."""
    decreases, is_leaf = (
        tree.compute_risk_decreases(compute_impurity_risks(tree)),
        np.ones(len(tree.weight), bool),
    )
    heap, leaf_count = [(0.0, 0)], 1
    while heap:
        node = heapq.heappop(heap)[1]
        first, count = int(tree.first_child[node]), int(tree.n_children[node])
        if count and leaf_count + count - 1 <= max_leaves:
            is_leaf[node], leaf_count = False, leaf_count + count - 1
            for child in range(first, first + count):
                heapq.heappush(heap, (-decreases[child], child))
    return tree.prune_nodes(is_leaf)
