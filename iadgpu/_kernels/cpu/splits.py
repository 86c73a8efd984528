"""Split search and partitioning on the presorted sample lists of one decision tree level."""

import functools
from typing import Any

import numpy as np

from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._core.threads import run_parallel
from iadgpu._kernels import splits
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cpu.lanes import load_item, prefetch
from iadgpu._kernels.splits import SortedLists, SplitConstraints, SplitSamples
from iadgpu._kernels.structures import INVALID_INDEX

_compute_class_term = jit_inline(splits.compute_class_term)
_compute_split_gain = jit_inline(splits.compute_split_gain)
compute_tie_margin = jit_inline(splits.compute_tie_margin)


@jit_inline
def compute_gain(criterion: int, sums: Array, node_sums: Array) -> float:
    """Return the gain of the split with `sums` on its left. Both sums end with the weight."""
    k, terms = len(sums) - 1, 0.0
    left, right = load_item(sums, k), load_item(node_sums, k) - load_item(sums, k)
    if not (left > 0 and right > 0):
        return -np.inf
    for c in range(k):
        terms += _compute_class_term(
            np.log2,
            criterion,
            load_item(sums, c),
            load_item(node_sums, c) - load_item(sums, c),
            left,
            right,
        )
    return _compute_split_gain(criterion, terms, left, right)


@jit_inline
def _add_sample(sums: Array, sample_stats: Array, sample: int, sign: float) -> None:
    sums[np.uint64(load_item(sample_stats, 3 * sample))] += sign * load_item(
        sample_stats, 3 * sample + 1
    )
    sums[np.uint64(len(sums) - 1)] += sign * load_item(sample_stats, 3 * sample + 2)


@jit_inline
def find_best_split(
    criterion: int,
    class_mode: int,
    order: Array,
    ranks: Array,
    start: int,
    stop: int,
    sample_stats: Array,
    split_constraints: SplitConstraints,
    sums: Array,
    node_sums: Array,
) -> tuple:
    """Return the fields of `BestSplits` for positions `start` to `stop` of one sorted list.

    `criterion` and `class_mode` must be compile-time constants. `class_mode` is the number of
    classes, capped at 3. `node_sums` are the sums over the range, and are overwritten.
    """
    while stop > start and load_item(ranks, stop - 1) == INVALID_INDEX:
        stop -= 1
        _add_sample(node_sums, sample_stats, load_item(order, stop), -1.0)
    valid_weight, is_multiclass = node_sums[-1], class_mode > 2
    required_weight = (
        min(
            max(split_constraints.min_weight_fraction * valid_weight, split_constraints.min_weight),
            split_constraints.max_required_weight,
        )
        + 1e-300
    )
    best, gain_to_beat, position, left, count, signed_weight = -np.inf, -np.inf, start, 0.0, 0, 0.0
    first_class_left, weight, first_class_sum = 0.0, 0.0, node_sums[0]
    if stop == start or load_item(ranks, start) == load_item(ranks, stop - 1):
        return best, position, left, valid_weight, count, signed_weight
    for c in range(len(sums) * is_multiclass):
        sums[c] = 0
    previous, last = -2, stop - split_constraints.min_samples  # The last valid threshold so far.
    for i in range(start, last):
        prefetch(sample_stats, 3 * load_item(order, min(i + 24, len(order) - 1)))
        offset = 3 * load_item(order, i)
        first_class_left += load_item(sample_stats, offset + 1) * (
            load_item(sample_stats, offset) == 0
        )
        weight += load_item(sample_stats, offset + 2)
        if is_multiclass:
            _add_sample(sums, sample_stats, load_item(order, i), 1.0)
        if (
            load_item(ranks, i) == load_item(ranks, i + 1)
            or i + 1 - start < split_constraints.min_samples
        ):
            continue
        right_weight, first_class_right = valid_weight - weight, first_class_sum - first_class_left
        if not min(weight, right_weight) >= required_weight:
            continue
        if is_multiclass:
            # The gain is convex while samples of one class move left (Fayyad and Irani 1992), so a
            # threshold between two other valid ones of such a run is not better than both.
            is_inside_run, previous = previous == i - 1 and i + 1 < last, i
            if is_inside_run:
                following = 3 * load_item(order, i + 1)
                if (
                    (load_item(sample_stats, offset) == load_item(sample_stats, following))
                    & (load_item(ranks, i + 1) != load_item(ranks, i + 2))
                    & (
                        right_weight
                        > 2 * (load_item(sample_stats, following + 2) + required_weight)
                    )
                ):
                    count += 1
                    continue
            gain = compute_gain(criterion, sums, node_sums)
        else:  # One or two classes stay in registers, which is twice as fast.
            terms = _compute_class_term(
                np.log2, criterion, first_class_left, first_class_right, weight, right_weight
            )
            if class_mode == 2:
                a, b = weight - first_class_left, right_weight - first_class_right
                terms += _compute_class_term(np.log2, criterion, a, b, weight, right_weight)
            gain = _compute_split_gain(criterion, terms, weight, right_weight)
        count += 1
        if gain > gain_to_beat:
            best, gain_to_beat = gain, gain + compute_tie_margin(criterion, gain, valid_weight)
            position, left, signed_weight = i, weight, first_class_left - first_class_right
    return best, position, left, valid_weight, count, signed_weight


@functools.cache
def _build_scan_kernel(criterion: int, class_mode: int) -> Any:
    @jit_compile
    def scan_range(
        first: int,
        last: int,
        lists: SortedLists,
        samples: SplitSamples,
        split_constraints: SplitConstraints,
        out: Array,
        scratch: Array,
    ) -> None:
        sums, node_sums = scratch[0], scratch[1]
        for f in range(first, last):
            order, ranks = lists.sample_indices[f], lists.ranks[f]
            for node in range(len(samples.node_sums)):
                start, stop = samples.starts[node], samples.starts[node + 1]
                for c in range(len(node_sums)):
                    node_sums[c] = samples.node_sums[node, c]
                gain, position, left, valid_weight, count, signed_weight = find_best_split(
                    criterion,
                    class_mode,
                    order,
                    ranks,
                    start,
                    stop,
                    samples.sample_stats,
                    split_constraints,
                    sums,
                    node_sums,
                )
                out[0, f, node], out[1, f, node], out[2, f, node] = gain, position, left
                out[3, f, node], out[4, f, node], out[5, f, node] = (
                    valid_weight,
                    count,
                    signed_weight,
                )

    return scan_range


def find_best_splits(
    lists: SortedLists, samples: SplitSamples, criterion: int, split_constraints: SplitConstraints
) -> Array:
    """Return the fields of `BestSplits`, stacked."""
    d, m, (nodes, width) = (
        len(lists.sample_indices),
        len(samples.sample_stats),
        samples.node_sums.shape,
    )
    out, scan = np.empty((6, d, nodes)), _build_scan_kernel(criterion, min(width - 1, 3))

    def process_range(first: int, last: int) -> None:
        scan(first, last, lists, samples, split_constraints, out, np.empty((2, width)))

    run_parallel(process_range, d, 2**16 // m)
    return out


@jit_compile
def _partition_range(
    first: int,
    last: int,
    old_lists: SortedLists,
    child_samples: Array,
    nodes: Array,
    starts: Array,
    new_lists: SortedLists,
    scratch_lists: Array,
    ends: Array,
) -> None:
    m, order, ranks = len(child_samples) - 1, scratch_lists[0], scratch_lists[1]
    for f in range(first, last):
        for i in range(m):
            order[i], ranks[i] = old_lists.sample_indices[f, i], old_lists.ranks[f, i]
        for node in range(len(ends)):
            ends[node] = starts[node]
        for i in range(m):
            prefetch(child_samples, load_item(order, min(i + 32, m - 1)))
            prefetch(nodes, load_item(child_samples, load_item(order, min(i + 16, m - 1))))
            for sample in range(
                load_item(child_samples, load_item(order, i)),
                load_item(child_samples, load_item(order, i) + 1),
            ):
                child = np.uint64(load_item(nodes, sample))
                offset = np.uint64(ends[child])
                new_lists.sample_indices[f, offset], new_lists.ranks[f, offset] = (
                    sample,
                    load_item(ranks, i),
                )
                ends[child] += 1


def partition_lists(
    lists: SortedLists, child_samples: Array, nodes: Array, starts: Array, new_lists: SortedLists
) -> None:
    """Fill `new_lists` for the next level; see `_ops.splits.partition_lists`."""
    d, m = len(lists.sample_indices), len(child_samples) - 1

    def process_range(first: int, last: int) -> None:
        scratch = np.empty((2, m), np.int32), np.empty_like(starts)
        _partition_range(first, last, lists, child_samples, nodes, starts, new_lists, *scratch)

    run_parallel(process_range, d, 2**16 // m)
