"""C4.5's error-based pruning with subtree raising (Quinlan 1993, chapter 4), on the host."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.special import ndtri

from iadgpu._core.arrays import Array
from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._kernels.splits import ENTROPY
from iadgpu.tree._routing import get_branch
from iadgpu.tree._structure import DecisionTree, run_depth_first
from iadgpu.tree._targets import compute_impurity

_MARGIN = 0.1 + 1e-6  # The simpler tree is kept unless it has this many more errors.


def collapse_subtrees(tree: DecisionTree) -> DecisionTree:
    """Return `tree` with every subtree that does not reduce the training error made a leaf."""
    errors = tree.weight * (1 - tree.value.max(axis=1))
    return tree.prune_nodes(tree.sum_subtrees(errors * (tree.n_children == 0)) >= errors - 1e-3)


@jit_inline
def _compute_wilson_bound(total: float, errors: float, z: float) -> float:
    if errors + 0.5 >= total:
        return max(total, errors)
    rate, spread = (errors + 0.5) / total, z * z / total
    root = np.sqrt(spread * (rate * (1 - rate) + spread / 4))
    return total * (rate + spread / 2 + root) / (1 + spread)


@jit_compile
def _estimate_leaf_errors(counts: Array, confidence: float, z: float) -> float:
    """Return the upper confidence limit on the errors of a leaf with class weights `counts`."""
    total = max_count = 0.0
    for count in counts:
        total, max_count = total + count, max(max_count, count)
    if total < 1e-6:
        return 0.0
    if total - max_count >= 1:
        return _compute_wilson_bound(total, total - max_count, z)
    zero_error_bound = total * (1 - confidence ** (1 / total))
    return zero_error_bound + (total - max_count) * (
        _compute_wilson_bound(total, 1.0, z) - zero_error_bound
    )


@partial(jit_compile, allocates=True)
def _split_rows(
    X: Array, tree: DecisionTree, node: int, rows: Array, weights: Array
) -> tuple[Array, ...]:
    """Route `rows` through `node`. Return the children's concatenated rows, weights and offsets."""
    child_count, branch = tree.n_children[node], np.empty(len(rows), np.int64)
    branch_weights, sizes = np.zeros(child_count), np.zeros(child_count + 1, np.int64)
    for i in range(len(rows)):
        branch[i] = get_branch(X, rows[i], tree.tests, node)
        sizes[branch[i] + 1] += 1
        branch_weights[branch[i]] += weights[i] * (branch[i] >= 0)
    if sizes[0] == len(rows):
        branch_weights[:] = 1
    valid_weight, starts = branch_weights.sum(), np.zeros(child_count + 1, np.int64)
    for b in range(child_count):
        starts[b + 1] = starts[b] + sizes[b + 1] + sizes[0] * (branch_weights[b] > 0)
    ends, child_rows, child_weights = (
        starts.copy(),
        np.empty(starts[-1], np.int64),
        np.empty(starts[-1]),
    )
    for i in range(len(rows)):
        for b in range(max(branch[i], 0), child_count if branch[i] < 0 else branch[i] + 1):
            if branch_weights[b] > 0:
                fraction = 1.0 if branch[i] >= 0 else branch_weights[b] / valid_weight
                child_rows[ends[b]], child_weights[ends[b]] = rows[i], weights[i] * fraction
                ends[b] += 1
    return child_rows, child_weights, starts


@partial(jit_compile, allocates=True)
def _estimate_subtree_errors(
    X: Array,
    y: Array,
    tree: DecisionTree,
    root: int,
    rows: Array,
    weights: Array,
    confidence: float,
    z: float,
) -> float:
    """Return the estimated errors of the subtree at `root` on `rows`."""
    stack, total, counts = [(root, rows, weights)], 0.0, np.empty(tree.value.shape[1])
    while stack:
        node, rows, weights = stack.pop()
        if tree.n_children[node]:
            rows, weights, starts = _split_rows(X, tree, node, rows, weights)
            for b in range(len(starts) - 1):
                if starts[b] < starts[b + 1]:
                    row_range = slice(starts[b], starts[b + 1])
                    stack.append((tree.first_child[node] + b, rows[row_range], weights[row_range]))
        else:
            counts[:] = 0
            for i in range(len(rows)):
                counts[y[rows[i]]] += weights[i]
            total += _estimate_leaf_errors(counts, confidence, z)
    return total


def prune_tree(
    tree: DecisionTree,
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    confidence: float,
    subtree_raising: bool,
) -> DecisionTree:
    """Return `tree` pruned bottom-up by estimated errors. The input is modified.

    A subtree is replaced by a leaf, or with `subtree_raising` by its largest branch, if that is
    estimated to be no worse.
    """
    bound_params, estimates = (confidence, float(ndtri(1 - confidence))), np.zeros(len(tree.weight))
    counts = np.zeros_like(tree.value)

    def visit_node(node: int, rows: np.ndarray, weights: np.ndarray) -> Iterator[tuple]:
        counts[node] = np.bincount(y[rows], weights, counts.shape[1])
        leaf_errors = estimates[node] = _estimate_leaf_errors(counts[node], *bound_params)
        while tree.n_children[node]:
            first = int(tree.first_child[node])
            child_rows, child_weights, starts = _split_rows(X, tree, node, rows, weights)
            for b, row_range in enumerate(map(slice, starts[:-1].tolist(), starts[1:].tolist())):
                yield first + b, child_rows[row_range], child_weights[row_range]
            children = slice(first, first + len(starts) - 1)
            sizes, subtree_errors = counts[children].sum(axis=1), estimates[children].sum()
            largest = first + int(np.flatnonzero(sizes >= sizes.max() - 1e-6)[-1])
            raised_errors = (
                _estimate_subtree_errors(X, y, tree, largest, rows, weights, *bound_params)
                if subtree_raising
                else np.inf
            )
            if leaf_errors <= min(subtree_errors, raised_errors) + _MARGIN:
                tree.n_children[node] = 0
            elif raised_errors <= subtree_errors + _MARGIN:
                for column in (*tree.tests[:4], tree.first_child, tree.n_children, tree.gains):
                    column[node] = column[largest]
            else:
                estimates[node] = subtree_errors
                return

    run_depth_first(visit_node, 0, np.arange(len(y)), weights)
    weight = counts.sum(axis=1)
    value = counts / (weight + (weight == 0))[:, None]
    tree = tree._replace(value=value, weight=weight, impurity=compute_impurity(value, ENTROPY))
    return tree.prune_nodes(tree.n_children == 0).fill_empty_leaves()
