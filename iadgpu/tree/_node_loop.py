"""CART for small numeric tables, node by node in one compiled loop.

The tree equals that of `_builder.grow_tree`, whose fixed cost per level this avoids. Nodes
are independent, so threads share each level that has enough samples.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from iadgpu._core.arrays import Array
from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._core.threads import get_thread_count, run_parallel
from iadgpu._kernels.cpu.lanes import load_item, splat, store
from iadgpu._kernels.cpu.splits import compute_tie_margin, find_best_split
from iadgpu._kernels.splits import AGREEMENT, SortedLists, SplitConstraints, compute_threshold
from iadgpu._ops.splits import build_sorted_lists
from iadgpu.tree._builder import TrainingData
from iadgpu.tree._level import GrowthRule
from iadgpu.tree._routing import get_branch
from iadgpu.tree._structure import DecisionTree, SplitTests, compute_first_children
from iadgpu.tree._targets import compute_impurity

_MAX_ELEMENTS = 1 << 20
_ELEMENTS_PER_CALL = 1 << 23  # Python handles Ctrl-C between calls.
_MIN_TASK_ELEMENTS = 1 << 14
_PRIVATE_BUFFERS = "best_splits", "sum_buffers"  # The others are indexed by node or sample.
_compute_threshold = jit_inline(compute_threshold)


class _NodeLoopState(NamedTuple):
    """Buffers of the loop. A node's samples occupy the same range of every sorted list."""

    lists: SortedLists
    rows: Array  # (n,) int32: row indices, partitioned like the sorted lists
    ranges: Array  # (nodes, 3) int64: start, stop and depth
    middles: Array  # (nodes,) int64: the start of the second child, or 0 at a leaf
    sums: Array  # (nodes, classes + 1): the weight of each class, and the total weight
    moments: Array  # (nodes, 2): mean and variance of regression targets
    tests: SplitTests
    gains: Array  # (nodes, d)
    sample_stats: Array  # (n, 3): see `SplitSamples`
    signed_weights: Array  # (n, 3): `sample_stats` for the surrogate search
    best_splits: Array  # (3, d): gain, position and signed weight of each feature's best split
    sum_buffers: Array  # (2, classes + 1)
    branches: Array  # (n,) int32
    partition_buffer: Array  # (2, n) int32


def should_use_node_loop(data: TrainingData) -> bool:
    """Return whether `data` is numeric, on the host and small enough for `grow_by_nodes`."""
    is_small = isinstance(data.X, np.ndarray) and data.X.size <= _MAX_ELEMENTS
    is_small &= data.X.shape[0] * (data.n_classes or 1) <= 4 * _MAX_ELEMENTS
    return is_small and bool((data.n_categories < 0).all())


def grow_by_nodes(data: TrainingData, rule: GrowthRule, min_gain: float) -> DecisionTree:
    """Return the unpruned tree in which each node takes its best split with gain ≥ `min_gain`."""
    X, (n, d), classes = data.X, data.X.shape, data.n_classes or 1
    shape = 2 * n, 1 + min(rule.surrogates or 0, d - 1)
    columns = np.full(shape, -1, np.int32), np.full(shape, np.nan), np.zeros(shape, bool)
    tests = SplitTests(
        *columns, np.full(2 * n, -1, np.int32), np.empty(0, int), np.empty(0, np.int32)
    )
    y, weights = data.y.astype(np.float64), data.weights
    state = _NodeLoopState(
        build_sorted_lists(X, np.arange(d), are_codes=False),
        np.arange(n, dtype=np.int32),
        np.empty((2 * n, 3), np.int64),
        np.zeros(2 * n, np.int64),
        np.empty((2 * n, classes + 1)),
        np.empty((2 * n, 2)),
        tests,
        np.empty((2 * n, d)),
        np.column_stack([y * bool(data.n_classes), weights, weights]),
        np.zeros((n, 3)),
        np.empty((3, d)),
        np.empty((2, classes + 1)),
        np.empty(n, np.int32),
        np.empty((2, n), np.int32),
    )
    state.ranges[0], next_node, node_count = (0, n, 0), 0, 1
    grow_nodes, targets = (
        _build_node_loop(rule.criterion, min(classes, 3)),
        y[:0] if data.n_classes else y,
    )
    limits = rule.min_samples, float(rule.max_depth), min_gain

    def grow_range(start: int, stop: int, boundaries: Array) -> None:
        buffers = {name: np.empty_like(getattr(state, name)) for name in _PRIVATE_BUFFERS}
        node, last = int(boundaries[start]), int(boundaries[stop])
        while node < last:
            args = X, targets, state._replace(**buffers), rule.constraints, *limits
            node = grow_nodes(*args, node, last, False)[0]

    while next_node < node_count:
        ranges = state.ranges[next_node:node_count]
        work = np.cumsum(ranges[:, 1] - ranges[:, 0] + 8) * d
        task_count = min(2 * get_thread_count(), work[-1] // _MIN_TASK_ELEMENTS)
        if task_count < 2 or get_thread_count() == 1:
            args = X, targets, state, rule.constraints, *limits
            next_node, node_count = grow_nodes(*args, next_node, node_count, True)
            continue
        cuts = np.searchsorted(work, np.arange(1, task_count) * work[-1] // task_count)
        boundaries = next_node + np.unique([0, *cuts, *(cuts + 1), len(ranges)])
        run_parallel(grow_range, len(boundaries) - 1, 1, boundaries)
        middles = state.middles[next_node:node_count]
        children = np.repeat(ranges[middles > 0] + [0, 0, 1], 2, axis=0)
        children[::2, 1] = children[1::2, 0] = middles[middles > 0]
        next_node, node_count = node_count, node_count + len(children)
        state.ranges[next_node:node_count] = children

    weight, (value, impurity) = (
        state.sums[:node_count, -1].copy(),
        state.moments[:node_count].T.copy(),
    )
    value = state.sums[:node_count, :-1] / weight[:, None] if data.n_classes else value[:, None]
    impurity = compute_impurity(value, rule.criterion) if data.n_classes else impurity
    tests = SplitTests._make([*(column[:node_count].copy() for column in tests[:4]), *tests[4:]])
    n_children = 2 * (tests.feature[:, 0] >= 0).astype(np.int32)
    gains = state.gains[:node_count, :, None].copy()
    return DecisionTree(
        tests, compute_first_children(n_children), n_children, value, weight, impurity, gains
    )


@jit_inline
def _summarize_node(y: Array, state: _NodeLoopState, node: int, rows: Array) -> bool:
    """Store the target sums of `node`, and return whether it is impure.

    `y` is empty for classification. The sums match `_targets.summarize_nodes`.
    """
    sums, sample_stats = state.sums[node], state.sample_stats
    for c in range(len(sums)):
        sums[c] = 0
    if len(y):
        origin, mean, scatter = np.inf, 0.0, 0.0
        for row in rows:
            origin, sums[-1] = min(origin, y[row]), sums[-1] + sample_stats[row, 2]
        for row in rows:
            mean += sample_stats[row, 2] * (y[row] - origin)
        mean /= sums[-1]
        for row in rows:
            sample_stats[row, 1] = sample_stats[row, 2] * (y[row] - origin - mean)
            scatter += sample_stats[row, 1] * (y[row] - origin - mean)
        state.moments[node, 0], state.moments[node, 1] = origin + mean, scatter / sums[-1]
    is_mixed, first_label = False, sample_stats[rows[0], 0]
    for row in rows:
        label = load_item(sample_stats, 3 * row)
        sums[np.uint64(label)] += load_item(sample_stats, 3 * row + 1)
        is_mixed |= label != first_label
    for c in range(0 if len(y) else len(sums) - 1):
        sums[-1] += sums[c]
    return state.moments[node, 1] > 0 if len(y) else is_mixed


@jit_inline
def _set_test(X: Array, state: _NodeLoopState, node: int, test: int, feature: int) -> None:
    position, order = int(state.best_splits[1, feature]), state.lists.sample_indices[feature]
    low, high = np.float64(X[order[position], feature]), np.float64(X[order[position + 1], feature])
    state.tests.feature[node, test] = feature
    state.tests.threshold[node, test] = _compute_threshold(low, high)
    state.tests.is_flipped[node, test] = test > 0 and state.best_splits[2, feature] > 0


@jit_inline
def _add_surrogates(X: Array, state: _NodeLoopState, node: int, start: int, stop: int) -> None:
    """Store the surrogates and fallback of `node`, as `TreeLevel._add_surrogates` does, and the
    branches of the rows that have its primary feature."""
    signed_weight, valid_weight, test_count, agreements = (
        0.0,
        0.0,
        state.tests.feature.shape[1],
        state.best_splits[0],
    )
    for row in state.rows[start:stop]:
        branch = get_branch(X, row, state.tests, node)
        weight = load_item(state.sample_stats, 3 * row + 2) * (branch >= 0)
        store(state.signed_weights, 3 * row + 1, splat(weight * (2 * branch - 1), 1))
        store(state.signed_weights, 3 * row + 2, splat(weight, 1))
        store(state.branches, row, splat(branch, 1))
        signed_weight, valid_weight = (
            signed_weight + weight * (2 * branch - 1),
            valid_weight + weight,
        )
    state.tests.fallback[node] = signed_weight > 0
    sums, totals, split_constraints = (
        state.sum_buffers[0, :2],
        state.sum_buffers[1, :2],
        SplitConstraints(2, 0.0, 0.0, 0.0),
    )
    for feature in range(len(agreements) * (test_count > 1)):
        if feature == state.tests.feature[node, 0]:
            continue
        totals[0], totals[1], order, ranks = (
            signed_weight,
            valid_weight,
            state.lists.sample_indices[feature],
            state.lists.ranks[feature],
        )
        split = find_best_split(
            AGREEMENT,
            1,
            order,
            ranks,
            start,
            stop,
            state.signed_weights,
            split_constraints,
            sums,
            totals,
        )
        agreements[feature], state.best_splits[1, feature], state.best_splits[2, feature] = (
            split[0] / valid_weight,
            split[1],
            split[5],
        )
    for test in range(1, test_count):
        agreements[state.tests.feature[node, test - 1]], best = -np.inf, 0
        for feature in range(len(agreements)):
            best = (
                feature
                if np.rint(agreements[feature] * 1e12) > np.rint(agreements[best] * 1e12)
                else best
            )
        if agreements[best] <= (1 + abs(signed_weight) / valid_weight) / 2 + 1e-12:
            break
        _set_test(X, state, node, test, best)


@jit_inline
def _partition_samples(
    samples: Array, ranks: Array, state: _NodeLoopState, start: int, stop: int
) -> int:
    """Stably partition `samples` and `ranks` by branch. Return the start of branch 1."""
    left, right, n = start, start, state.partition_buffer.shape[1]
    for i in range(start, stop):
        sample, rank = splat(load_item(samples, i), 1), splat(load_item(ranks, i), 1)
        branch = load_item(state.branches, load_item(samples, i))
        store(samples, left, sample)
        store(ranks, left, rank)
        store(state.partition_buffer, right, sample)
        store(state.partition_buffer, n + right, rank)
        left, right = left + 1 - branch, right + branch
    for i in range(start, right):
        store(samples, left + i - start, splat(load_item(state.partition_buffer, i), 1))
        store(ranks, left + i - start, splat(load_item(state.partition_buffer, n + i), 1))
    return left


@functools.cache
def _build_node_loop(criterion: int, classes: int) -> Any:
    @jit_compile
    def grow_nodes(
        X: Array,
        y: Array,
        state: _NodeLoopState,
        split_constraints: SplitConstraints,
        min_samples: int,
        max_depth: float,
        min_gain: float,
        node: int,
        node_count: int,
        adds_children: bool,
    ) -> tuple[int, int]:
        d, budget, gains, sums, totals = (
            X.shape[1],
            _ELEMENTS_PER_CALL,
            state.best_splits[0],
            state.sum_buffers[0],
            state.sum_buffers[1],
        )
        while node < node_count and budget > 0:
            start, stop, depth = state.ranges[node]
            is_impure, best = _summarize_node(y, state, node, state.rows[start:stop]), -np.inf
            is_open = is_impure and stop - start >= min_samples and depth < max_depth
            for feature in range(d):
                gains[feature], order, ranks = (
                    -np.inf,
                    state.lists.sample_indices[feature],
                    state.lists.ranks[feature],
                )
                if is_open:
                    for c in range(len(totals)):
                        totals[c] = state.sums[node, c]
                    split = find_best_split(
                        criterion,
                        classes,
                        order,
                        ranks,
                        start,
                        stop,
                        state.sample_stats,
                        split_constraints,
                        sums,
                        totals,
                    )
                    gains[feature], state.best_splits[1, feature] = split[0], split[1]
                gain = max(gains[feature], 0.0)
                state.gains[node, feature] = (
                    gain / state.sums[node, -1] if gains[feature] > -np.inf else np.nan
                )
                gains[feature] = gains[feature] if gain >= min_gain else -np.inf
                best = max(best, gains[feature])
            if best > -np.inf:
                best_feature = 0
                while gains[best_feature] < best - compute_tie_margin(
                    criterion, best, state.sums[node, -1]
                ):
                    best_feature += 1
                _set_test(X, state, node, 0, best_feature)
                _add_surrogates(X, state, node, start, stop)
                for row in state.rows[start:stop]:
                    if load_item(state.branches, row) < 0:  # The surrogates now apply.
                        state.branches[row] = get_branch(X, row, state.tests, node)
                middle = _partition_samples(state.rows, state.rows, state, start, stop)
                for feature in range(d):
                    _partition_samples(
                        state.lists.sample_indices[feature],
                        state.lists.ranks[feature],
                        state,
                        start,
                        stop,
                    )
                state.middles[node] = middle
                for child in range(2 * adds_children):
                    first, last = (middle, stop) if child else (start, middle)
                    (
                        state.ranges[node_count, 0],
                        state.ranges[node_count, 1],
                        state.ranges[node_count, 2],
                    ) = first, last, depth + 1
                    node_count += 1
            node, budget = node + 1, budget - (stop - start + 8) * (d + len(totals))
        return node, node_count

    return grow_nodes
