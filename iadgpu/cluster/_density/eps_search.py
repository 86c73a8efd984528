"""The search for DBSCAN's radius: cluster at a range of radii, and minimise a cost."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array

from iadgpu._core.arrays import Array, asarray_like, get_namespace, take_rows, to_host
from iadgpu._core.config import config_context
from iadgpu._core.memory import get_row_slices
from iadgpu._core.progress import track_progress
from iadgpu._core.validation import check_integer
from iadgpu._ops.reductions.sums import quantize_weights
from iadgpu._ops.search.neighbors import find_k_nearest
from iadgpu.cluster._density import cluster_selection as selection
from iadgpu.cluster._density.cluster_members import find_nearest_labels
from iadgpu.cluster._density.condensed_tree import DensityHierarchy
from iadgpu.cluster._density.reachability import build_reachability_tree
from iadgpu.cluster._selection import find_distinct_indices
from iadgpu.distance._observations import MetricData

_NEIGHBOR_COUNT, _MODE_MIN_SAMPLES = 10, 5
_MAX_SAMPLE_SIZE = 10_000
_SHORT_EDGE_RATIO = 1.3  # Of the neighbourhood radius that is typical of the row's cluster.
# The weights of the cut and the coarseness. Without modes, only the cut opposes chance splits.
_WEIGHTS_WITH_MODES, _WEIGHTS_WITHOUT_MODES = (4.0, 1.0), (16.0, 0.6)
_BACKGROUND_RATIO = 5.0  # Of the same radius.
_MIN_STEP_COUNT, _MAX_STEP_COUNT, _MAX_STEP_RATIO = 10, 30, 2**0.5
_MAX_BISECTION_COUNT, _COST_TOLERANCE = 14, 0.002
_TAIL = 0.01  # The fraction of the largest distances that `find_knee` ignores.


class _Cost(NamedTuple):
    """The terms of a partition's cost. As `eps` grows, `noise` falls and `coarseness` rises."""

    noise: float
    cut: float
    coarseness: float


class _NeighborSample:
    """Sampled distinct rows, with their edges to the nearest distinct rows."""

    def __init__(self, data: MetricData, distinct_indices: Array, neighbor_count: int) -> None:
        xp, distinct_count = get_namespace(distinct_indices), distinct_indices.shape[0]
        positions = np.sort(np.random.default_rng(0).permutation(distinct_count)[:_MAX_SAMPLE_SIZE])
        self.indices = take_rows(distinct_indices, asarray_like(distinct_indices, positions))
        neighbors, rdists = find_k_nearest(
            data.index.take_subset(self.indices),
            data.index.take_subset(distinct_indices),
            neighbor_count + 1,
        )
        self.neighbors = take_rows(distinct_indices, xp.reshape(neighbors[:, 1:], (-1,)))
        self.distances = to_host(data.metric.rdist_to_distance(rdists))[:, 1:]
        # In a cluster of fewer than `neighbor_count` rows, the last neighbour is outside it.
        radii = np.minimum(self.distances[:, -1], 3 * self.distances[:, min(2, neighbor_count - 1)])
        self.log_radii = np.log(np.maximum(radii, np.finfo(np.float64).tiny))
        # A sparser sample would join modes that all rows separate.
        is_complete = distinct_count <= _MAX_SAMPLE_SIZE
        self.modes = _find_density_modes(data.take_subset(self.indices)) if is_complete else None

    def compute_cost(self, labels: Array) -> _Cost:
        """Return the cost of the `labels` (n,) of all rows."""
        row_labels = to_host(take_rows(labels, self.indices))
        neighbor_labels = to_host(take_rows(labels, self.neighbors)).reshape(self.distances.shape)
        names, codes, sizes = np.unique(row_labels, return_inverse=True, return_counts=True)
        cluster_radii = np.exp(np.bincount(codes, self.log_radii) / sizes)
        is_cut = (
            (neighbor_labels != row_labels[:, None])
            & (np.minimum(neighbor_labels, row_labels[:, None]) >= 0)
            & (self.distances <= _SHORT_EDGE_RATIO * cluster_radii[codes, None])
        )
        cut_weight, coarseness_weight = (
            _WEIGHTS_WITHOUT_MODES if self.modes is None else _WEIGHTS_WITH_MODES
        )
        sizes, is_noise = np.where(names >= 0, sizes, 0), row_labels < 0
        if self.modes is not None:  # Cutting one mode at a chance gap must not lower the cost.
            overlaps = coo_array((np.ones(len(codes)), (codes, self.modes))).tocsr()
            sizes = np.bincount(overlaps.argmax(axis=1), sizes)
            # Nor must absorbing the sparse background.
            is_noise |= np.exp(self.log_radii) > _BACKGROUND_RATIO * cluster_radii[codes]
        coarseness = coarseness_weight * float(np.linalg.norm(sizes)) / len(codes)
        return _Cost(float(is_noise.mean()), cut_weight * float(is_cut.mean()), coarseness)


def _find_density_modes(data: MetricData) -> np.ndarray | None:
    """Return the label (n,) of each row's nearest `HDBSCAN("auto")` cluster; None without any."""
    tree = build_reachability_tree(replace(data, weights=None), _MODE_MIN_SAMPLES, 1.0)
    hierarchy = DensityHierarchy(tree)
    clusters = hierarchy.condense_tree(_MODE_MIN_SAMPLES).clusters
    condensed = hierarchy.condense_tree(selection.choose_cluster_size(clusters, _MODE_MIN_SAMPLES))
    options = selection.SelectionOptions(False, 0.0, np.inf, False)
    flat = selection.select_clusters(condensed, None, options)
    if not len(flat.max_heights):
        return None
    labels = get_namespace(flat.labels).asarray(flat.labels, copy=True)
    return to_host(find_nearest_labels(data.index, labels, data.index, flat.labels))


def search_eps(data: MetricData, min_samples: int, cluster_at: Callable[[float], Array]) -> float:
    """Return the radius of minimum cost, the smallest on ties. `suggest_eps` defines the cost.

    `cluster_at(eps)` returns DBSCAN's labels of `data`, whose weights must be positive.
    """
    core_distances = compute_kth_distances(data, min_samples)
    distinct_indices = find_distinct_indices(data.index)
    neighbor_count = min(_NEIGHBOR_COUNT, (distinct_indices.shape[0] - 1) // 4)
    if neighbor_count < 2:
        return find_knee(core_distances)
    sample = _NeighborSample(data, distinct_indices, neighbor_count)
    # Duplicates have core distances of 0, and only a radius that reaches another value joins them.
    sampled = np.maximum(to_host(take_rows(core_distances, sample.indices)), sample.distances[:, 0])
    low = float(np.quantile(sampled, 0.3, method="lower"))
    high = 1.5 * float(np.quantile(np.maximum(sampled, sample.distances[:, -1]), 0.99))
    if not 0 < low < high < np.inf:
        return find_knee(core_distances)
    ratio = min(_MAX_STEP_RATIO, (high / low) ** (1 / _MIN_STEP_COUNT))
    costs: dict[float, _Cost] = {}

    def evaluate_radius(eps: float) -> float:
        """Record the cost of `eps`, and return the minimum cost so far."""
        with config_context(progress=False):
            costs[eps] = sample.compute_cost(cluster_at(eps))
        advance(1)
        return min(map(sum, costs.values()))

    def estimate_min_cost(interval: tuple[float, float]) -> float:
        lower, upper = (costs[eps] for eps in interval)
        return upper.noise + min(lower.cut, upper.cut) + lower.coarseness

    with track_progress("choosing eps", _MAX_STEP_COUNT + _MAX_BISECTION_COUNT, "fit") as advance:
        for step in range(_MAX_STEP_COUNT):
            min_cost = evaluate_radius(eps := low * ratio**step)
            if step and (costs[eps].coarseness >= min_cost or eps >= high):
                break
        # The optimum is often a narrow range just below a radius at which two clusters merge.
        for _ in range(_MAX_BISECTION_COUNT):
            intervals = [pair for pair in pairwise(sorted(costs)) if pair[1] > 1.02 * pair[0]]
            start, stop = min(intervals or [(low, low)], key=estimate_min_cost)
            if estimate_min_cost((start, stop)) > min_cost - _COST_TOLERANCE:
                break
            min_cost = evaluate_radius(start * (stop / start) ** 0.5)
    return min(sorted(costs), key=lambda eps: sum(costs[eps]))


def compute_kth_distances(data: MetricData, k: int) -> Array:
    """Return the radius at which each row's ball first has weight `k`, or else holds k rows."""
    xp = get_namespace(data.index.rows)
    if data.weights is not None:  # Rows of weight 0 take no part.
        data = data.take_subset(xp.nonzero(data.weights)[0])
    index = data.index
    if check_integer(k, "min_samples") > len(data) and data.weights is None:
        raise ValueError(f"min_samples must be at most the {len(data)} rows, got {k}.")
    parts, count = [], min(k, len(data))
    quantized_weights, unit = (
        (None, 1.0)
        if data.weights is None
        else quantize_weights(xp.minimum(data.weights, float(k)))
    )
    for block in get_row_slices(index.rows, len(data), 4 * count):
        indices = xp.arange(block.start, block.stop, device=index.rows.device)
        nearest, rdists = find_k_nearest(index.take_subset(indices), index, count)
        if quantized_weights is not None:
            neighbor_weights = xp.reshape(
                take_rows(quantized_weights, xp.reshape(nearest, (-1,))), nearest.shape
            )
            preceding_weights = (
                xp.astype(
                    xp.cumulative_sum(neighbor_weights, axis=1) - neighbor_weights, xp.float64
                )
                * unit
            )
            rdists = xp.where(preceding_weights < k, rdists, 0.0)
        parts.append(xp.max(rdists, axis=1))
    return data.metric.rdist_to_distance(xp.concat(parts))


def find_knee(distances: Array) -> float:
    """Return the value at which the sorted `distances` lie farthest below their chord."""
    xp, n = get_namespace(distances), distances.shape[0]
    curve = xp.sort(distances, stable=False)[: n - int(_TAIL * n)]
    curve = to_host(curve[:: -max(1, n // 4096)])[::-1]
    differences = np.linspace(curve[0], curve[-1], len(curve)) - curve
    return float(curve[-1 - differences[::-1].argmax()])
