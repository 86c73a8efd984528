"""Presorted sample lists for the nodes of one decision tree level, and each node's best split.

The portable implementation consists of prefix sums, sorts and gathers. These run on the flattened
lists of a block of features, since CuPy is much slower along an axis of a matrix.
"""

from typing import Any

import numpy as np

from iadgpu._core.arrays import (
    Array,
    as_float64,
    asarray_like,
    create_empty,
    create_full,
    create_range,
    get_namespace,
    take_rows,
    to_host,
)
from iadgpu._core.linalg import sum_arrays
from iadgpu._core.memory import get_row_slices
from iadgpu._kernels import get_kernels, get_processor
from iadgpu._kernels.splits import (
    BestSplits,
    SortedLists,
    SplitConstraints,
    SplitSamples,
    compute_class_term,
    compute_split_gain,
    compute_tie_margin,
)
from iadgpu._kernels.structures import INVALID_INDEX
from iadgpu._ops.reductions.groups import compute_group_min, compute_ranks
from iadgpu._ops.reductions.sums import sum_by_group


def build_sorted_lists(X: Array, features: np.ndarray, *, are_codes: bool) -> SortedLists:
    """Return the root node's lists for `features` of `X`. With `are_codes`, values are ranks."""
    xp, shape = get_namespace(X), (len(features), X.shape[0])
    lists = SortedLists(create_empty(X, shape, xp.int32), create_empty(X, shape, xp.int32))
    if get_processor(X) == "cpu":
        get_kernels(X, "columns").fill_lists(X, features, are_codes, lists)
        return lists
    for block in get_row_slices(X, shape[0], 48 * shape[1]):
        block_shape = block.stop - block.start, shape[1]
        values = xp.reshape(xp.take(X, asarray_like(X, features[block]), axis=1).T, (-1,))
        values = xp.where(xp.isnan(values), xp.inf, values)
        order = xp.argsort(values, stable=False)
        if block_shape[0] > 1:
            order = take_rows(order, xp.argsort(order // shape[1], stable=True))
        lists.sample_indices[block, :] = xp.reshape(
            xp.astype(order % shape[1], xp.int32), block_shape
        )
        values = take_rows(values, order)
        is_missing = xp.reshape(values == xp.inf, block_shape)
        if are_codes:
            ranks = xp.astype(xp.where(is_missing, 0.0, xp.reshape(values, block_shape)), xp.int32)
        else:
            steps = xp.astype(values != xp.roll(values, 1), xp.int32)
            ranks = xp.reshape(xp.cumulative_sum(steps, dtype=xp.int32), block_shape)
            ranks = ranks - ranks[:, :1]
        lists.ranks[block, :] = xp.where(is_missing, INVALID_INDEX, ranks)
    return lists


def expand_runs(ends: Array) -> tuple[Array, Array]:
    """Return the run of each position and its offset in it, for runs with increasing `ends`."""
    xp, positions = get_namespace(ends), create_range(ends, int(to_host(ends[-1])))
    runs = xp.searchsorted(xp.astype(ends, xp.int64), positions, side="right")
    return runs, positions - take_rows(xp.concat([ends[:1] * 0, ends]), runs)


def find_best_splits(
    lists: SortedLists, samples: SplitSamples, criterion: int, split_constraints: SplitConstraints
) -> BestSplits:
    """Return the best split between two distinct values, for every feature and node."""
    if not lists.sample_indices.shape[0]:
        return BestSplits(*np.empty((6, 0, samples.node_sums.shape[0])))
    if kernels := get_kernels(lists.sample_indices, "splits"):
        return BestSplits(
            *to_host(kernels.find_best_splits(lists, samples, criterion, split_constraints))
        )
    scan, m = _SplitScan(samples, criterion, split_constraints), samples.sample_stats.shape[0]
    results = [
        scan(lists.sample_indices[f, :m], lists.ranks[f, :m])
        for f in range(lists.sample_indices.shape[0])
    ]
    return BestSplits(*to_host(get_namespace(lists.sample_indices).stack(results, axis=1)))


class _SplitScan:
    """The portable split search over one sorted list.

    Prefix sums run through all nodes in int64, with a separate scale for each node. They may
    overflow, but their differences are exact, so a small node loses no precision to earlier nodes.
    """

    def __init__(
        self, samples: SplitSamples, criterion: int, split_constraints: SplitConstraints
    ) -> None:
        self._samples, self._criterion, self._constraints = samples, criterion, split_constraints
        self._nodes, self._offsets = expand_runs(samples.starts[1:])
        # The scales must be exact powers of two, which `2.0 ** array` does not give on CUDA.
        self._scales = [
            take_rows(
                asarray_like(bound, np.ldexp(1.0, 60 - np.frexp(to_host(bound) + 1e-200)[1])),
                self._nodes,
            )
            for bound in (samples.bounds, samples.node_sums[:, -1])
        ]

    def _sum_sides(self, values: Array, scale: Any = 1.0) -> tuple[Array, Array]:
        """Return the sums of each node's `values` up to and including each position, and after."""
        xp = get_namespace(values)
        sums = xp.cumulative_sum(xp.astype(values * scale, xp.int64), include_initial=True)
        node_prefixes = take_rows(sums, self._samples.starts)
        before = take_rows(node_prefixes, self._nodes)
        after = take_rows(node_prefixes[1:], self._nodes)
        return as_float64(sums[1:] - before) / scale, as_float64(after - sums[1:]) / scale

    def __call__(self, order: Array, ranks: Array) -> Array:
        xp = get_namespace(order)
        (sample_stats, starts, node_sums, _) = self._samples
        split_constraints = self._constraints
        sample_stats = take_rows(sample_stats, order)
        is_present = as_float64(ranks != INVALID_INDEX)
        n_nodes = node_sums.shape[0]
        left, right = self._sum_sides(sample_stats[:, 2] * is_present, self._scales[1])
        fraction, min_weight, max_weight = map(float, split_constraints[1:])
        required_weight = xp.minimum(xp.maximum((left + right) * fraction, min_weight), max_weight)
        is_valid = (ranks != xp.roll(ranks, -1)) & (
            xp.minimum(*self._sum_sides(is_present)) >= split_constraints.min_samples
        )
        is_valid &= (xp.minimum(left, right) >= required_weight) & (xp.minimum(left, right) > 0)
        weights, terms = (xp.where(is_valid, left, 1.0), xp.where(is_valid, right, 1.0)), 0.0
        for c in reversed(range(node_sums.shape[1] - 1)):
            amounts = xp.where(sample_stats[:, 0] == c, sample_stats[:, 1] * is_present, 0.0)
            a, b = self._sum_sides(amounts, self._scales[0])
            terms = terms + compute_class_term(xp.log2, self._criterion, a, b, *weights)
        gains = xp.where(is_valid, compute_split_gain(self._criterion, terms, *weights), -1e300)
        best = -compute_group_min(-gains, self._nodes, n_nodes, 1e300)
        tie_threshold = take_rows(
            best - compute_tie_margin(self._criterion, best, node_sums[:, -1]), self._nodes
        )
        offsets = xp.where(gains >= tie_threshold, self._offsets, INVALID_INDEX)
        positions = starts[:-1] + compute_group_min(offsets, self._nodes, n_nodes, INVALID_INDEX)
        candidate_counts = sum_arrays(self._sum_sides(as_float64(is_valid)))
        gains = xp.where(is_valid, gains, -xp.inf)
        results = [
            take_rows(x, positions) for x in (gains, left, left + right, candidate_counts, a - b)
        ]
        return xp.stack([results[0], as_float64(positions), *results[1:]])


def find_category_runs(
    lists: SortedLists, samples: SplitSamples
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return host statistics for each (feature, node, category) in lists of category codes.

    The result is feature·n_nodes + node, the code, and sums (runs, classes + 2): the amounts by
    class, the weight and the number of samples.
    """
    xp, (n_nodes, n_sums), results = (
        get_namespace(lists.sample_indices),
        samples.node_sums.shape,
        [],
    )
    nodes, m = expand_runs(samples.starts[1:])[0], samples.sample_stats.shape[0]
    for block in get_row_slices(nodes, lists.sample_indices.shape[0], 128 * m):
        sample_stats = take_rows(
            samples.sample_stats, xp.reshape(lists.sample_indices[block, :m], (-1,))
        )
        groups = create_range(nodes, block.stop - block.start)[:, None] * n_nodes + nodes
        keys = xp.reshape((groups << 31) + xp.astype(lists.ranks[block, :m], xp.int64), (-1,))
        is_new = xp.concat([create_full(keys, 1, True, xp.bool), keys[1:] != keys[:-1]])
        runs, run_starts = compute_ranks(is_new), xp.nonzero(is_new)[0]
        bins = runs * (n_sums - 1) + xp.astype(sample_stats[:, 0], xp.int64)
        n_runs = run_starts.shape[0]
        amounts = sum_by_group(sample_stats[:, 1], bins, n_runs * (n_sums - 1)).reshape(n_runs, -1)
        sizes = np.diff(to_host(run_starts), append=keys.shape[0])
        sums = np.column_stack([amounts, sum_by_group(sample_stats[:, 2], runs, n_runs), sizes])
        groups, codes = np.divmod(to_host(take_rows(keys, run_starts)), 1 << 31)
        results.append(
            [x[codes != INVALID_INDEX] for x in (groups + block.start * n_nodes, codes, sums)]
        )
    groups, codes, sums = map(np.concatenate, zip(*results, strict=True))
    return groups, codes, sums


def partition_lists(
    lists: SortedLists, child_samples: Array, nodes: Array, starts: Array, *, is_binary: bool
) -> SortedLists:
    """Return the lists of the next level, overwriting `lists`.

    Sample i becomes the samples `child_samples[i]` to `child_samples[i + 1] - 1`. `nodes` gives the
    node of each new sample, and `starts` the offset of each node. `is_binary` states that no node
    has more than 2 children, and no sample more than 1.
    """
    xp = get_namespace(nodes)
    (d, capacity) = lists.sample_indices.shape
    m = child_samples.shape[0] - 1
    n_new_samples = nodes.shape[0]
    new_lists = (
        lists
        if n_new_samples <= capacity
        else SortedLists(*(create_empty(nodes, (d, n_new_samples), xp.int32) for _ in lists))
    )
    if not d:
        return new_lists
    if get_processor(nodes) == "cpu":
        get_kernels(nodes, "splits").partition_lists(lists, child_samples, nodes, starts, new_lists)
    elif get_processor(nodes) == "cuda" and is_binary:
        get_kernels(nodes, "branches").partition_lists(lists, child_samples, nodes, starts)
    else:
        for block in get_row_slices(nodes, d, 64 * max(m, n_new_samples)):
            samples, ranks = (xp.reshape(x[block, :m], (-1,)) for x in lists)
            first_children = take_rows(child_samples, samples)
            sources, copy_indices = expand_runs(
                xp.cumulative_sum(take_rows(child_samples[1:], samples) - first_children)
            )
            samples = take_rows(first_children, sources) + xp.astype(copy_indices, xp.int32)
            order = xp.argsort(
                sources // m * starts.shape[0] + take_rows(nodes, samples), stable=True
            )
            new_lists.sample_indices[block, :n_new_samples] = xp.reshape(
                take_rows(samples, order), (-1, n_new_samples)
            )
            new_lists.ranks[block, :n_new_samples] = xp.reshape(
                take_rows(ranks, take_rows(sources, order)), (-1, n_new_samples)
            )
    return new_lists
