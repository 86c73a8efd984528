"""Choosing the rows that k-means starts from. One seed picks the same rows on every back end.

Each rule is called through `choose_seeds`, which hides the rows of weight 0. It returns host row
indices, and fewer than `k` only when no other row qualifies.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from iadgpu._core.arrays import (
    Array,
    as_float64,
    asarray_like,
    create_full,
    create_range,
    get_namespace,
    is_on_gpu,
    take_host_rows,
    take_rows,
    to_host,
)
from iadgpu._core.linalg import sum_arrays
from iadgpu._core.progress import track_progress
from iadgpu._core.sparse import to_dense
from iadgpu._kernels.structures import MetricSpec
from iadgpu._ops.metrics.rdist import compute_paired_rdists
from iadgpu._ops.reductions.sums import get_weight_unit, quantize_weights
from iadgpu._ops.reductions.top_k import find_smallest
from iadgpu._ops.search.assign import CenterAssignment
from iadgpu._ops.validation import compute_column_ranges

_POOL_ELEMENTS = 1 << 16  # The elements of X that a round of `seed_farthest` copies to the host.
_DRAW_ROWS = 1 << 20


class SeedSource(Protocol):
    """The embedded rows that seeds are chosen from, in memory or streamed."""

    shape: tuple[int, ...]
    metric_spec: MetricSpec

    def take_rows(self, row_indices: Array) -> Array:
        """Return the embedded rows at `row_indices`."""

    def compute_min_rdists(self, seeds: np.ndarray, previous: Array | None) -> Array:
        """Return each row's reduced distance to the nearest of `seeds`, capped by `previous`."""


class InMemorySeedSource:
    """A `SeedSource` in memory."""

    def __init__(self, assignment: CenterAssignment) -> None:
        self._assignment, self._rows = assignment, assignment.index.rows
        self.shape, self.metric_spec = self._rows.shape, assignment.index.metric_spec

    def take_rows(self, row_indices: Array) -> Array:
        return take_rows(self._rows, row_indices)

    def compute_min_rdists(self, seeds: np.ndarray, previous: Array | None) -> Array:
        min_rdists = compute_min_rdists(self._assignment, take_centers(self._rows, seeds))
        return (
            min_rdists
            if previous is None
            else get_namespace(min_rdists).minimum(previous, min_rdists)
        )


class _RowSubset:
    """A `SeedSource` restricted to the rows at the increasing `indices`."""

    def __init__(self, source: SeedSource, indices: Array) -> None:
        self._source, self._indices = source, indices
        self.shape: tuple[int, ...] = indices.shape[0], source.shape[1]
        self.metric_spec = source.metric_spec

    def take_rows(self, row_indices: Array) -> Array:
        return self._source.take_rows(take_rows(self._indices, row_indices))

    def compute_min_rdists(self, seeds: np.ndarray, previous: Array | None) -> Array:
        min_rdists = take_rows(
            self._source.compute_min_rdists(take_host_rows(self._indices, seeds), None),
            self._indices,
        )
        return (
            min_rdists
            if previous is None
            else get_namespace(min_rdists).minimum(previous, min_rdists)
        )


def choose_seeds(
    rule: Callable[..., np.ndarray], source: SeedSource, weights: Array | None, k: int, rng: Any
) -> np.ndarray:
    """Apply `rule` so that rows of weight 0 and equal weights do not affect the random draws."""
    if weights is None:
        return rule(source, None, k, rng)
    ranges, indices = compute_column_ranges(weights[:, None]), None
    if ranges.low[0] == 0:
        indices = get_namespace(weights).nonzero(weights)[0]
        source, weights = _RowSubset(source, indices), take_rows(weights, indices)
    is_uniform = ranges.min_magnitude[0] == ranges.high[0]
    seeds = rule(source, None if is_uniform else weights, min(k, source.shape[0]), rng)
    return seeds if indices is None else take_host_rows(indices, seeds)


def compute_min_rdists(assignment: CenterAssignment, centers: Array) -> Array:
    """Return each row's exact reduced distance to the nearest of `centers`."""
    index = assignment.index
    if centers.shape[0] == 1:
        first = create_full(centers, len(index), 0, get_namespace(centers).int32)
        return compute_paired_rdists(index.rows, centers, index.metric_spec, first)
    assignment.update_centers(centers)
    return assignment.compute_rdists(assignment.get_labels())


def take_centers(rows: Array, seeds: np.ndarray) -> Array:
    """Return `rows` at the host indices `seeds`, as float64."""
    return as_float64(to_dense(take_rows(rows, asarray_like(rows, seeds))))


def seed_first(seed_source: SeedSource, weights: Array | None, k: int, rng: Any) -> np.ndarray:
    """Return the indices of the first `k` rows."""
    return np.arange(k)


def seed_random(seed_source: SeedSource, weights: Array | None, k: int, rng: Any) -> np.ndarray:
    """Return `k` row indices drawn without replacement, in proportion to `weights`."""
    n = seed_source.shape[0]
    if weights is None:
        return rng.choice(n, k, replace=False)
    xp, seeds = get_namespace(weights), np.empty(0, np.int64)
    while True:
        # Ignoring the repeats among draws with replacement is drawing without it.
        drawn = to_host(draw_weighted_rows(weights, rng.random(2 * k)))
        seeds = np.append(seeds, drawn[np.sort(np.unique(drawn, return_index=True)[1])])[:k]
        if len(seeds) == k:
            return seeds
        used, row_indices = (
            asarray_like(weights, np.append(np.sort(seeds), n)),
            create_range(weights, n),
        )
        weights = xp.where(
            take_rows(used, xp.searchsorted(used, row_indices)) == row_indices, 0.0, weights
        )
        if not to_host(xp.any(weights > 0)):
            return seeds


def seed_farthest(seed_source: SeedSource, weights: Array | None, k: int, rng: Any) -> np.ndarray:
    """Choose a random row, then always the row farthest from those chosen (Gonzalez 1985).

    Ties take the lowest index. Distances to the seeds only decrease, so a round can choose among
    the few farthest rows for as long as its choice is farther than every excluded row.
    """
    (n, d), metric_spec = seed_source.shape, seed_source.metric_spec
    size = min(n, int(np.clip(_POOL_ELEMENTS // d, 64, 4096)))

    def choose_next_seeds(min_rdists: Array, seed_count: int) -> np.ndarray:
        xp = get_namespace(min_rdists)
        candidates = xp.sort(find_smallest(-min_rdists, size))
        table = xp.concat(
            [
                take_rows(min_rdists, candidates)[:, None],
                as_float64(to_dense(seed_source.take_rows(candidates))),
            ],
            axis=1,
        )
        candidates, table = to_host(candidates), to_host(table)
        candidate_rdists, points = table[:, 0].copy(), table[:, 1:].copy()
        last = size - 1 - int(candidate_rdists[::-1].argmin())
        cutoff = (candidate_rdists[last], -last) if size < n else (0, 0)
        seeds: list[int] = []
        while seed_count + len(seeds) < k:
            best = int(candidate_rdists.argmax())
            if candidate_rdists[best] == 0 or (candidate_rdists[best], -best) < cutoff:
                break
            seeds.append(best)
            partners = np.full(size, best, np.int32)
            candidate_rdists = np.minimum(
                candidate_rdists, compute_paired_rdists(points, points, metric_spec, partners)
            )
        return candidates[seeds]

    return seed_in_rounds(
        seed_source, seed_random(seed_source, weights, 1, rng), k, choose_next_seeds
    )


def seed_in_rounds(
    seed_source: SeedSource,
    seeds: np.ndarray,
    k: int,
    choose_next_seeds: Callable[[Array, int], np.ndarray],
) -> np.ndarray:
    """Extend `seeds` from one row index to `k`, or until no row qualifies.

    `choose_next_seeds` receives each row's reduced distance to its nearest seed, and the seed
    count.
    """
    if k == 1:
        return seeds
    min_rdists = seed_source.compute_min_rdists(seeds, None)
    with track_progress("seeding", k - 1, "centre") as advance:
        while len(new_seeds := choose_next_seeds(min_rdists, len(seeds))):
            seeds = np.append(seeds, new_seeds)
            advance(len(new_seeds))
            if len(seeds) == k:
                break
            min_rdists = seed_source.compute_min_rdists(new_seeds, min_rdists)
    return seeds


def draw_weighted_rows(masses: Array, uniform: np.ndarray) -> Array:
    """Return a row index for each `uniform` value in [0, 1), in proportion to `masses`."""
    xp, n = get_namespace(masses), masses.shape[0]
    unit = get_weight_unit(float(to_host(xp.max(masses))), n)
    step = n if is_on_gpu(masses) else _DRAW_ROWS  # Blocks avoid full-size copies while streaming.

    def quantize_block(start: int) -> Array:
        """Return a block of `masses` as integers, whose sums are equal on every back end."""
        return quantize_weights(masses[start : min(start + step, n)], unit)[0]

    def scale_draws(total: Array) -> Array:
        return xp.minimum(
            xp.astype(asarray_like(masses, uniform) * as_float64(total), xp.int64), total - 1
        )

    if n <= step:
        cumulative = xp.cumulative_sum(quantize_block(0))
        return xp.searchsorted(cumulative, scale_draws(cumulative[-1]), side="right")
    thresholds = scale_draws(
        sum_arrays(xp.sum(quantize_block(start)) for start in range(0, n, step))
    )
    rows = xp.zeros_like(thresholds)
    for start in range(0, n, step):
        cumulative = xp.cumulative_sum(quantize_block(start))
        rows, thresholds = (
            rows + xp.searchsorted(cumulative, thresholds, side="right"),
            thresholds - cumulative[-1],
        )
    return rows
