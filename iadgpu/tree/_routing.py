"""Tree traversal: in a Numba or Triton kernel, or level by level in the Array API."""

import numpy as np

from iadgpu._core.arrays import (
    Array,
    as_float64,
    asarray_like,
    create_empty,
    create_full,
    create_range,
    get_namespace,
    put_rows,
    take_rows,
)
from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._core.threads import run_parallel
from iadgpu._kernels import get_kernels, get_processor
from iadgpu._kernels.cpu.lanes import load_item
from iadgpu.tree._structure import CODE_BITS, DecisionTree, SplitTests

_INTERLEAVED_ROWS = 16  # Rows that descend together, so that their cache misses overlap.


@jit_inline
def get_branch(X: Array, row: int, tests: SplitTests, node: int) -> int:
    """Return the branch that `row` takes at the split `node`, or -1 if it has none."""
    test_count = tests.feature.shape[1]
    for test in range(node * test_count, node * test_count + test_count):
        if load_item(tests.feature, test) < 0:
            break
        x = load_item(X, row * X.shape[1] + load_item(tests.feature, test))
        threshold = load_item(tests.threshold, test)
        if x != x:
            continue
        if threshold == threshold:
            return (x > threshold) ^ tests.is_flipped[node, test - node * test_count]
        if not len(tests.keys):
            return int(x)  # An unseen category is -1.
        key, low, high = (test << CODE_BITS) + int(x), 0, len(tests.keys)
        while low < high:
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if tests.keys[middle] < key else (low, middle)
        if x >= 0 and low < len(tests.keys) and tests.keys[low] == key:
            return tests.sides[low]
    return tests.fallback[node]


@jit_compile
def _branches_kernel(
    start: int, stop: int, X: Array, rows: Array, nodes: Array, tests: SplitTests, out: Array
) -> None:
    for i in range(start, stop):
        out[i] = get_branch(X, rows[i], tests, nodes[i])


def compute_branches(X: Array, rows: Array, nodes: Array, tests: SplitTests) -> Array:
    """Return the int32 branch of each of `rows` at its node, or -1. `tests` are host arrays."""
    xp = get_namespace(X)
    if get_processor(X) == "cpu":
        out: Array = np.empty(len(rows), np.int32)
        run_parallel(_branches_kernel, len(rows), 2**16, X, rows, nodes, tests, out)
        return out
    if kernels := get_kernels(X, "branches"):
        out = create_empty(X, len(rows), xp.int32)
        kernels.route_rows(X, rows, nodes, tests, None, CODE_BITS, out)
        return out
    return _compute_branches_portable(
        X, rows, xp.astype(nodes, xp.int64), SplitTests(*(asarray_like(X, x) for x in tests))
    )


def _compute_branches_portable(X: Array, rows: Array, nodes: Array, tests: SplitTests) -> Array:
    xp, test_count = get_namespace(X), tests.feature.shape[1]
    out, pending, flat_values = (
        take_rows(tests.fallback, nodes),
        create_range(X, rows.shape[0]),
        xp.reshape(X, (-1,)),
    )
    for test in range(test_count):
        pending_nodes = take_rows(nodes, pending)
        feature, threshold, is_flipped = (
            take_rows(column[:, test], pending_nodes) for column in tests[:3]
        )
        x = as_float64(
            take_rows(flat_values, take_rows(rows, pending) * X.shape[1] + xp.maximum(feature, 0))
        )
        is_numeric = threshold == threshold
        codes = xp.astype(xp.where(x >= 0, xp.minimum(x, 2e9), -1.0), xp.int32)
        if tests.keys.shape[0]:
            keys = ((pending_nodes * test_count + test) << CODE_BITS) + codes
            positions = xp.minimum(xp.searchsorted(tests.keys, keys), tests.keys.shape[0] - 1)
            is_listed = (codes >= 0) & (take_rows(tests.keys, positions) == keys)
            codes = xp.where(is_listed, take_rows(tests.sides, positions), -1)
        branches = xp.where(is_numeric, xp.astype((x > threshold) ^ is_flipped, xp.int32), codes)
        applies = (feature >= 0) & (x == x) & ((branches >= 0) | (not tests.keys.shape[0]))
        out, pending = (
            put_rows(out, pending[applies], branches[applies]),
            pending[~applies & (feature >= 0)],
        )
        if not pending.shape[0]:
            break
    return out


@jit_compile
def _traverse_kernel(
    start: int, stop: int, X: Array, tests: SplitTests, first_child: Array, out: Array
) -> None:
    test_count, d = tests.feature.shape[1], X.shape[1]
    for base in range(start, stop, _INTERLEAVED_ROWS):
        is_moving = True
        while is_moving:
            is_moving = False
            for row in range(base, min(base + _INTERLEAVED_ROWS, stop)):
                node = load_item(out, row)
                if load_item(tests.feature, node * test_count) < 0:
                    continue
                x = load_item(X, row * d + load_item(tests.feature, node * test_count))
                difference = x - load_item(tests.threshold, node * test_count)
                branch = (
                    (difference > 0) + 0
                    if difference == difference
                    else get_branch(X, row, tests, node)
                )
                if branch >= 0:
                    out[row], is_moving = load_item(first_child, node) + branch, True


def traverse_tree(X: Array, tree: DecisionTree) -> Array:
    """Return each row's final node (int64): its leaf, or a split for which it has no branch."""
    xp, n = get_namespace(X), X.shape[0]
    nodes = create_full(X, n, 0, xp.int64)
    if get_processor(X) == "cpu":
        run_parallel(_traverse_kernel, n, 2**13, X, tree.tests, tree.first_child, nodes)
        return nodes
    if kernels := get_kernels(X, "branches"):
        kernels.route_rows(X, None, None, tree.tests, tree.first_child, CODE_BITS, nodes)
        return nodes
    tests, first_child = (
        SplitTests(*(asarray_like(X, x) for x in tree.tests)),
        asarray_like(X, tree.first_child),
    )
    rows = create_range(X, n)
    while (rows := rows[take_rows(tests.feature[:, 0], take_rows(nodes, rows)) >= 0]).shape[0]:
        branch = _compute_branches_portable(X, rows, take_rows(nodes, rows), tests)
        rows, branch = rows[branch >= 0], branch[branch >= 0]
        nodes = put_rows(
            nodes,
            rows,
            xp.astype(take_rows(first_child, take_rows(nodes, rows)) + branch, xp.int64),
        )
    return nodes


def average_branches(X: np.ndarray, nodes: np.ndarray, tree: DecisionTree) -> np.ndarray:
    """Return class probabilities for the host rows `X` that stopped at the split `nodes`.

    Wherever a row has no branch, all branches are averaged by their training weights.
    """
    out, size = np.zeros((len(X), tree.value.shape[1])), len(tree.weight)

    def average_range(start: int, stop: int) -> None:
        stack, fractions = np.empty(size, np.int64), np.empty(size)
        _average_kernel(start, stop, X, nodes, tree, stack, fractions, out)

    run_parallel(average_range, len(X), 2**10)
    return out


@jit_compile
def _average_kernel(
    start: int,
    stop: int,
    X: Array,
    nodes: Array,
    tree: DecisionTree,
    stack: Array,
    fractions: Array,
    out: Array,
) -> None:
    for row in range(start, stop):
        stack[0], fractions[0], depth = nodes[row], 1.0, 1
        while depth:
            depth -= 1
            node, fraction = stack[depth], fractions[depth]
            feature, first = tree.tests.feature[node, 0], tree.first_child[node]
            branch = get_branch(X, row, tree.tests, node)
            if feature < 0:
                for c in range(out.shape[1]):
                    out[row, c] += fraction * tree.value[node, c]
            elif branch >= 0:
                stack[depth], depth = first + branch, depth + 1
            else:
                for child in range(first, first + tree.n_children[node]):
                    stack[depth] = child
                    fractions[depth] = fraction * tree.weight[child] / tree.weight[node]
                    depth += tree.weight[child] > 0
