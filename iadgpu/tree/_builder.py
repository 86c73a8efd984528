"""Level-wise tree growth: sort each column once, then split all nodes of a level together.

A *sample* is a weighted row at a node. When missing values are distributed over the branches, one
row is a sample in several nodes.
"""

from typing import NamedTuple

import numpy as np

from iadgpu._core.arrays import (
    Array,
    asarray_like,
    create_full,
    create_range,
    get_namespace,
    take_rows,
    to_host,
)
from iadgpu._core.progress import track_progress
from iadgpu._kernels.splits import SplitSamples
from iadgpu._ops.reductions.sums import count_by_group, sum_by_group
from iadgpu._ops.splits import build_sorted_lists, expand_runs, partition_lists
from iadgpu.tree._level import GrowthRule, TreeLevel
from iadgpu.tree._routing import compute_branches
from iadgpu.tree._structure import CODE_BITS, DecisionTree, SplitTests, compute_first_children
from iadgpu.tree._targets import summarize_nodes


class TrainingData(NamedTuple):
    """The training rows, on their device."""

    X: Array  # (n, d), with category codes and NaN for missing values
    n_categories: np.ndarray  # (d,), on the host; -1 for a numeric column
    y: Array  # (n,) int32 class indices, or float64 regression targets
    n_classes: int | None
    weights: Array  # (n,) float64, positive

    def take_subset(self, rows: np.ndarray) -> "TrainingData":
        """Return the data restricted to `rows`, a host array of indices."""
        X, y, weights = (
            take_rows(x, asarray_like(self.X, rows)) for x in (self.X, self.y, self.weights)
        )
        return self._replace(X=X, y=y, weights=weights)


class _ChildSamples(NamedTuple):
    """The samples of the nodes that the previous level's splits created."""

    sources: Array  # index of the parent sample, non-decreasing
    nodes: Array  # int32
    rows: Array
    weights: Array


def grow_tree(data: TrainingData, rule: GrowthRule) -> DecisionTree:
    """Return the unpruned tree that `rule` grows on `data`."""
    X, xp, n = data.X, get_namespace(data.X), data.X.shape[0]
    feature_groups = np.flatnonzero(data.n_categories < 0), np.flatnonzero(data.n_categories >= 0)
    lists = [
        build_sorted_lists(X, features, are_codes=bool(i))
        for i, features in enumerate(feature_groups)
    ]
    child_samples = _ChildSamples(
        create_range(X, n), create_full(X, n, 0, xp.int32), create_range(X, n), data.weights
    )
    levels: list[DecisionTree] = []
    node_count, offset, n_samples, is_binary = 1, 0, n, False
    with track_progress("tree", n, "row") as advance:
        while node_count:
            level, is_open, samples = _summarize_level(
                data, rule, child_samples, node_count, len(levels)
            )
            levels.append(level)
            if samples is None:
                break
            child_samples = _select_open_samples(child_samples, is_open)
            if len(levels) > 1:
                child_offsets = _get_child_offsets(child_samples.sources, n_samples)
                lists = [
                    partition_lists(
                        sorted_lists,
                        child_offsets,
                        child_samples.nodes,
                        samples.starts,
                        is_binary=is_binary,
                    )
                    for sorted_lists in lists
                ]
                del child_offsets
            advance(max(0, n_samples - child_samples.rows.shape[0]))
            tree_level = TreeLevel(
                X,
                data.n_categories,
                feature_groups,
                lists,
                child_samples.rows,
                child_samples.nodes,
                samples,
            )
            n_samples = child_samples.rows.shape[0]
            del child_samples, samples  # These per-sample arrays determine the peak memory.
            tests, n_children, gains = tree_level.find_splits(rule, len(levels) - 1)
            levels[-1] = _add_splits(
                level, np.flatnonzero(is_open), offset, tests, n_children, gains
            )
            child_samples = _route_to_children(
                X,
                tree_level.rows,
                tree_level.nodes,
                tree_level.samples.sample_stats[:, 2],
                tests,
                n_children,
                rule,
            )
            offset, node_count = offset + node_count, int(n_children.sum())
            is_binary = n_children.max() <= 2 and not (
                rule.splits_missing and _has_copies(child_samples)
            )
            del tree_level
    tree = _concatenate_levels(levels)
    if rule.surrogates is None and not rule.splits_missing:
        tree.tests.fallback[:] = _find_heaviest_branches(tree.weight[1:], tree.n_children)
    return tree


def _summarize_level(
    data: TrainingData, rule: GrowthRule, child_samples: _ChildSamples, node_count: int, depth: int
) -> tuple[DecisionTree, np.ndarray, SplitSamples | None]:
    """Return `(level, is_open, samples)` for the `node_count` nodes at `depth`.

    `level` has every node as a leaf, `is_open` marks the nodes that may be split, and `samples` are
    the samples of those nodes, or None if there are none.
    """
    X, xp, y = data.X, get_namespace(data.X), take_rows(data.y, child_samples.rows)
    summary = summarize_nodes(
        y, child_samples.weights, child_samples.nodes, node_count, data.n_classes, rule.criterion
    )
    sizes = count_by_group(child_samples.nodes, node_count)
    is_open = (summary.impurity > 0) & (sizes >= rule.min_samples) & (depth < rule.max_depth)
    level = _create_leaves(
        summary.value, summary.node_sums[:, -1], summary.impurity, rule, X.shape[1]
    )
    if not is_open.any():
        return level, is_open, None
    sample_stats = summary.sample_stats
    if not is_open.all():
        sample_stats = take_rows(
            sample_stats, xp.nonzero(take_rows(asarray_like(X, is_open), child_samples.nodes))[0]
        )
    sums = (
        np.append(0, sizes[is_open].cumsum()),
        summary.node_sums[is_open],
        summary.bounds[is_open],
    )
    return level, is_open, SplitSamples(sample_stats, *(asarray_like(X, x) for x in sums))


def _select_open_samples(child_samples: _ChildSamples, is_open: np.ndarray) -> _ChildSamples:
    """Return the samples of the nodes that are `is_open`, with those nodes renumbered from 0."""
    if is_open.all():
        return child_samples
    xp, new_indices = get_namespace(child_samples.rows), np.where(is_open, is_open.cumsum() - 1, -1)
    child_samples = child_samples._replace(
        nodes=take_rows(
            asarray_like(child_samples.rows, new_indices, xp.int32), child_samples.nodes
        )
    )
    kept = xp.nonzero(child_samples.nodes >= 0)[0]
    return _ChildSamples._make(take_rows(x, kept) for x in child_samples)


def _has_copies(child_samples: _ChildSamples) -> bool:
    """Return whether any parent sample was routed to more than one child."""
    xp, sources = get_namespace(child_samples.sources), child_samples.sources
    return sources.shape[0] > 1 and bool(to_host(xp.any(sources[1:] == sources[:-1])))


def _get_child_offsets(sources: Array, sample_count: int) -> Array:
    """Return the int32 offsets (sample_count + 1,) of each parent sample's run in `sources`."""
    xp = get_namespace(sources)
    if isinstance(sources, np.ndarray):  # Several times faster than the binary search.
        return np.cumulative_sum(
            np.bincount(sources, minlength=sample_count), dtype=np.int32, include_initial=True
        )
    return xp.astype(xp.searchsorted(sources, create_range(sources, sample_count + 1)), xp.int32)


def _route_to_children(
    X: Array,
    rows: Array,
    nodes: Array,
    weights: Array,
    tests: SplitTests,
    n_children: np.ndarray,
    rule: GrowthRule,
) -> _ChildSamples:
    """Apply each node's `tests` to its samples, and return the samples of the next level."""
    xp, branch = get_namespace(X), compute_branches(X, rows, nodes, tests)
    first_children = take_rows(asarray_like(X, compute_first_children(n_children) - 1), nodes)
    routed = _route_to_single_child(branch, first_children, rows, weights)
    if routed.rows.shape[0] == rows.shape[0]:
        return routed
    child_counts = take_rows(asarray_like(X, n_children), nodes)
    if not to_host(xp.any((branch < 0) & (child_counts > 0))):
        return routed
    child_weights = sum_by_group(routed.weights, routed.nodes, int(n_children.sum()))
    if not rule.splits_missing:
        branch = xp.where(
            branch < 0,
            take_rows(asarray_like(X, _find_heaviest_branches(child_weights, n_children)), nodes),
            branch,
        )
        return _route_to_single_child(branch, first_children, rows, weights)
    # A sample with a missing value goes to every non-empty child, in proportion to its weight.
    nonempty_children, parents = (
        np.flatnonzero(child_weights),
        np.repeat(np.arange(len(n_children)), n_children),
    )
    child_fractions = child_weights / np.bincount(parents, child_weights)[parents]
    starts = asarray_like(
        X, np.searchsorted(parents[nonempty_children], np.arange(len(n_children) + 1))
    )
    run_starts = take_rows(starts, nodes)
    sources, run_offsets = expand_runs(
        xp.cumulative_sum(xp.where(branch < 0, take_rows(starts[1:], nodes) - run_starts, 1))
    )
    is_spread = take_rows(branch < 0, sources)
    spread_to = take_rows(
        asarray_like(X, nonempty_children, xp.int32), take_rows(run_starts, sources) + run_offsets
    )
    children = xp.where(is_spread, spread_to, take_rows(first_children + branch, sources))
    weights = take_rows(weights, sources) * xp.where(
        is_spread, take_rows(asarray_like(X, child_fractions), children), 1.0
    )
    return _ChildSamples(sources, children, take_rows(rows, sources), weights)


def _route_to_single_child(
    branch: Array, first_children: Array, rows: Array, weights: Array
) -> _ChildSamples:
    """Return one child sample for each sample whose `branch` is not -1."""
    sources = get_namespace(branch).nonzero(branch >= 0)[0]
    return _ChildSamples(
        sources, *(take_rows(x, sources) for x in (first_children + branch, rows, weights))
    )


def _find_heaviest_branches(weights: np.ndarray, n_children: np.ndarray) -> np.ndarray:
    """Return each node's branch of maximum weight, the first on ties; -1 for a leaf."""
    parents = np.repeat(np.arange(len(n_children)), n_children)
    first_children = compute_first_children(n_children) - 1
    order = np.append(np.lexsort([-weights, parents]), 0)
    return np.where(n_children > 0, order[first_children] - first_children, -1).astype(np.int32)


def _create_leaves(
    value: np.ndarray, weight: np.ndarray, impurity: np.ndarray, rule: GrowthRule, n_features: int
) -> DecisionTree:
    node_count, test_count = len(weight), 1 + min(rule.surrogates or 0, n_features - 1)
    shape, zeros = (node_count, test_count), np.zeros(node_count, np.int32)
    tests = SplitTests(
        np.full(shape, -1, np.int32),
        np.full(shape, np.nan),
        np.zeros(shape, bool),
        zeros - 1,
        zeros[:0].astype(np.int64),
        zeros[:0],
    )
    return DecisionTree(
        tests,
        zeros,
        zeros.copy(),
        value,
        weight,
        impurity,
        np.full((node_count, n_features, rule.n_gains), np.nan),
    )


def _add_splits(
    level: DecisionTree,
    open_nodes: Array,
    offset: int,
    tests: SplitTests,
    n_children: Array,
    gains: Array,
) -> DecisionTree:
    """Write splits into the `open_nodes` of `level`, whose first node has tree index `offset`."""
    for column, source in zip(level.tests[:4], tests[:4], strict=True):
        column[open_nodes] = source
    level.n_children[open_nodes], level.gains[open_nodes] = n_children, gains
    nodes, key_suffixes = np.divmod(tests.keys, stride := tests.feature.shape[1] << CODE_BITS)
    keys = (open_nodes[nodes] + offset) * stride + key_suffixes
    return level._replace(tests=level.tests._replace(keys=keys, sides=tests.sides))


def _concatenate_levels(levels: list[DecisionTree]) -> DecisionTree:
    tests = SplitTests(*map(np.concatenate, zip(*(level.tests for level in levels), strict=True)))
    tree = DecisionTree(
        tests, *map(np.concatenate, zip(*(level[1:] for level in levels), strict=True))
    )
    return tree._replace(first_child=compute_first_children(tree.n_children)).fill_empty_leaves()
