"""Weighted medians of groups, from columns that are sorted once."""

import numpy as np

from iadgpu._core.jit import jit_compile
from iadgpu._core.threads import run_parallel
from iadgpu._kernels.annotations import Array


@jit_compile
def _scan_columns(
    start: int,
    stop: int,
    order: Array,
    labels: Array,
    integer_weights: Array,
    margins: Array,
    sums: Array,
    out: Array,
) -> None:
    max_margin = 0
    for margin in margins:
        max_margin = max(max_margin, margin)
    for f in range(start, stop):
        for row in order[f]:
            group, weight = labels[row], 2 * (integer_weights[row] if len(integer_weights) else 1)
            before = sums[f, group]
            sums[f, group] = after = before + weight
            if before <= max_margin and after >= -max_margin:
                if before < -margins[group] <= after:
                    out[0, group, f] = row
                if before <= margins[group] < after:
                    out[1, group, f] = row


def find_middle_rows(
    order: Array, labels: Array, integer_weights: Array | None, group_weights: Array, margins: Array
) -> Array:
    """Return the rows (2, k, d) at which each group reaches, and exceeds, half of its weight.

    Two sides whose weights differ by at most the group's entry of `margins` count as equal.
    """
    out = np.zeros((2, len(group_weights), len(order)), np.int64)
    # Threads would contend for the cache lines of short rows.
    sums = np.tile(np.append(-group_weights, np.zeros(16, np.int64)), (len(order), 1))
    # uint8 labels fit the cache better.
    labels = labels.astype(np.uint8) if len(group_weights) <= 256 else labels
    integer_weights = np.empty(0, np.int64) if integer_weights is None else integer_weights
    run_parallel(
        _scan_columns,
        len(order),
        2**17 // len(labels),
        order,
        labels,
        integer_weights,
        margins,
        sums,
        out,
    )
    return out
