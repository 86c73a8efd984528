"""Per-node statistics of the training targets."""

from typing import NamedTuple

import numpy as np

from iadgpu._core.arrays import Array, as_float64, asarray_like, get_namespace, take_rows, to_host
from iadgpu._kernels.splits import ENTROPY
from iadgpu._ops.reductions.groups import compute_group_min
from iadgpu._ops.reductions.sums import sum_by_group


class NodeSummary(NamedTuple):
    """Target statistics of a set of nodes. All but `sample_stats` are host arrays.

    `SplitSamples` defines the last three fields.
    """

    value: np.ndarray
    impurity: np.ndarray
    sample_stats: Array
    node_sums: np.ndarray
    bounds: np.ndarray


def compute_impurity(probabilities: np.ndarray, criterion: int) -> np.ndarray:
    """Return the entropy in bits, or otherwise the Gini impurity, along the last axis."""
    if criterion == ENTROPY:
        return np.sum(probabilities * np.log2(1 / (probabilities + (probabilities == 0))), axis=-1)
    return np.sum(probabilities * (1 - probabilities), axis=-1)


def summarize_nodes(
    y: Array, weights: Array, nodes: Array, node_count: int, n_classes: int | None, criterion: int
) -> NodeSummary:
    """Summarise `y` by node: int32 class indices, or float64 targets if `n_classes` is None."""
    xp = get_namespace(y)
    if n_classes:
        flat_indices = xp.astype(nodes, xp.int64) * n_classes + y
        counts = sum_by_group(weights, flat_indices, node_count * n_classes).reshape(node_count, -1)
        weight = counts.sum(axis=1)
        probabilities = counts / (weight + (weight == 0))[:, None]
        sample_stats = xp.stack([as_float64(y), weights, weights], axis=1)
        return NodeSummary(
            probabilities,
            compute_impurity(probabilities, criterion),
            sample_stats,
            np.column_stack([counts, weight]),
            weight,
        )
    # Subtracting each node's minimum gives constant targets a variance of exactly 0.
    origin = compute_group_min(y, nodes, node_count, xp.inf)
    weight, y = sum_by_group(weights, nodes, node_count), y - take_rows(origin, nodes)
    mean = sum_by_group(weights * y, nodes, node_count) / weight
    y = y - take_rows(asarray_like(y, mean), nodes)
    weighted_residuals = weights * y
    scatter, residual_sums = (
        sum_by_group(weighted_residuals * y, nodes, node_count),
        sum_by_group(weighted_residuals, nodes, node_count),
    )
    sample_stats, value = (
        xp.stack([xp.zeros_like(y), weighted_residuals, weights], axis=1),
        to_host(origin) + mean,
    )
    bounds = np.sqrt(weight * scatter)
    return NodeSummary(
        value[:, None],
        scatter / weight,
        sample_stats,
        np.column_stack([residual_sums, weight]),
        bounds,
    )
