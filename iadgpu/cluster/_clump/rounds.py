"""Clump search in rounds: move many spheres at once, and keep those that the definition would.

A round predicts the next seeds and moves all their spheres over the same unassigned rows. Sphere j
is what the sequential search would form after spheres 0 to j − 1 if

1. no ball on its path contains one of their rows, so its count and path are unchanged; and
2. no row outside them outranks its seed.

The round commits spheres up to the first that is not proven so. Sphere 0 always is.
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
from iadgpu._core.memory import get_block_row_count
from iadgpu._ops.reductions.top_k import find_smallest
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.search.neighbors import find_min_in_radius, sum_in_radius
from iadgpu.cluster._clump.paths import SpherePaths, follow_paths
from iadgpu.cluster._clump.pipeline import ClumpPipelineRunner
from iadgpu.cluster._clump.state import Clumps, Sphere, UnassignedRows

_MIN_WINDOW = 1024
_MIN_SPHERES = 8
_MIN_SORTED_CENTERS = 256  # For fewer centres, testing all is faster than sorting.


class _Window(NamedTuple):
    """The best-ranked unassigned rows, which are the candidates for seeds."""

    by_rank: Array  # their positions among the unassigned rows, best first
    positions: Array  # the same, in increasing order
    ranks: Array  # of `positions`


class _TentativeAssignment(NamedTuple):
    """The rows that the spheres of a round would be assigned."""

    first: Array  # for each row, the first sphere that contains it, or else the sphere count
    positions: Array  # the rows inside some sphere
    spheres_of_rows: Array  # `first` at `positions`
    rows: SearchIndex  # the rows at `positions`


class ClumpRounds:
    """Forms clumps in rounds, each sized by the number of spheres that the last one committed."""

    def __init__(self, sphere: Sphere, clumps: Clumps) -> None:
        self._sphere = sphere
        self._clumps = clumps
        self._pipeline = ClumpPipelineRunner(sphere, clumps)
        self._window_size = 4 * _MIN_WINDOW
        self._sphere_count = 2 * _MIN_SPHERES

    def form_clumps(self, unassigned: UnassignedRows) -> UnassignedRows | None:
        """Run a round, or the GPU pipeline if it is faster. Return the remaining rows, if any."""
        if self._pipeline.should_use(unassigned):
            return self._pipeline.form_clumps(unassigned)
        xp, sphere = get_namespace(unassigned.ids), self._sphere
        window = self._select_window(unassigned)
        ranks = self._find_seed_ranks(unassigned, window)
        # Isolated rows are all seeds, so other rounds skip the check.
        if len(ranks) == min(self._sphere_count, window.ranks.shape[0]) and _are_all_isolated(
            unassigned
        ):
            self._form_singletons(unassigned)
            return None

        index = sphere.build_index(unassigned.rows)
        seeds = take_rows(window.by_rank, asarray_like(unassigned.ids, ranks))
        paths = follow_paths(unassigned, index, sphere, seeds)
        chosen, assignment = self._find_unblocked(unassigned, index, paths)
        count = self._count_valid_spheres(unassigned, window, ranks[chosen], assignment)
        self._resize_round(unassigned, ranks, int(chosen[count - 1]) + 1)

        kept = xp.nonzero(assignment.spheres_of_rows < count)[0]
        assigned, labels = (
            take_rows(assignment.positions, kept),
            take_rows(assignment.spheres_of_rows, kept),
        )
        self._clumps.add_clumps(
            take_rows(unassigned.ids, assigned), labels, paths.centers[chosen[:count]]
        )
        self._clumps.report(assigned.shape[0])
        if assigned.shape[0] == unassigned.size:
            return None
        remaining = unassigned.take_subset(xp.nonzero(assignment.first >= count)[0])
        if unassigned.by_density:
            remaining = remaining._replace(
                keys=remaining.keys
                + unassigned.sum_contributions(sphere, sphere.build_index(remaining.rows), assigned)
            )
        return remaining

    def _select_window(self, unassigned: UnassignedRows) -> _Window:
        by_rank = find_smallest(unassigned.keys, self._window_size, ties=unassigned.ids)
        ranks = get_namespace(by_rank).argsort(by_rank, stable=False)
        return _Window(by_rank, take_rows(by_rank, ranks), ranks)

    def _find_seed_ranks(self, unassigned: UnassignedRows, window: _Window) -> np.ndarray:
        """Return the ranks of the best rows that have no better row in their ball."""
        xp, ranks = get_namespace(unassigned.ids), window.ranks
        index = self._sphere.build_index(take_rows(unassigned.rows, window.positions))
        best = find_min_in_radius(index, index, self._sphere.limit, ranks, ranks)
        return np.sort(to_host(take_rows(ranks, xp.nonzero(best == ranks)[0])))[
            : self._sphere_count
        ]

    def _find_unblocked(
        self, unassigned: UnassignedRows, index: SearchIndex, paths: SpherePaths
    ) -> tuple[np.ndarray, _TentativeAssignment]:
        """Return the spheres that meet condition 1 of the module docstring, and their rows."""
        chosen = np.arange(len(paths.ends))
        assignment = self._assign_to_spheres(unassigned, index, paths, chosen)
        at_seed, on_path = self._find_blocked(paths, chosen, assignment)
        if on_path.any() and at_seed[on_path.argmax()]:
            # A seed that loses neighbours is usually outranked too. Condition 2 verifies that.
            chosen = chosen[~at_seed]
            assignment = self._assign_to_spheres(unassigned, index, paths, chosen)
            on_path = self._find_blocked(paths, chosen, assignment)[1]
        return chosen[: on_path.argmax()] if on_path.any() else chosen, assignment

    def _assign_to_spheres(
        self, unassigned: UnassignedRows, index: SearchIndex, paths: SpherePaths, chosen: np.ndarray
    ) -> _TentativeAssignment:
        xp, like, count = get_namespace(unassigned.ids), unassigned.ids, len(chosen)
        centers = take_rows(paths.points, asarray_like(like, paths.ends[chosen]))
        data = SearchIndex(centers, index.metric_spec, in_order=count < _MIN_SORTED_CENTERS)
        fallback = create_full(like, unassigned.size, count, xp.int64)
        first = find_min_in_radius(
            index, data, self._sphere.limit, create_range(like, count), fallback
        )
        positions = xp.nonzero(first < count)[0]
        contained = self._sphere.build_index(take_rows(unassigned.rows, positions))
        return _TentativeAssignment(first, positions, take_rows(first, positions), contained)

    def _find_blocked(
        self, paths: SpherePaths, chosen: np.ndarray, assignment: _TentativeAssignment
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return masks of the spheres that contain an earlier sphere's row: at the seed; on the
        path.
        """
        sphere_indices = np.zeros(len(paths.ends), np.int64)  # Nothing comes before sphere 0.
        sphere_indices[chosen] = np.arange(len(chosen))
        # With each sphere's points together, a leaf of queries is compact.
        order = np.argsort(paths.sphere_indices, kind="stable")
        caps = sphere_indices[paths.sphere_indices[order]]
        stacked = asarray_like(assignment.first, np.stack([order, caps]))
        points = self._sphere.build_index(take_rows(paths.points, stacked[0, :]))
        min_spheres = find_min_in_radius(
            points, assignment.rows, self._sphere.limit, assignment.spheres_of_rows, stacked[1, :]
        )
        hits = order[to_host(min_spheres) < caps]
        return np.isin(chosen, hits), np.isin(chosen, paths.sphere_indices[hits])

    def _count_valid_spheres(
        self,
        unassigned: UnassignedRows,
        window: _Window,
        ranks: np.ndarray,
        assignment: _TentativeAssignment,
    ) -> int:
        """Return how many spheres, whose seeds have `ranks`, meet condition 2 of the module
        docstring.
        """
        xp, count = get_namespace(unassigned.ids), len(ranks)
        if count == 1:
            return 1
        seed_ranks = asarray_like(unassigned.ids, ranks)
        # Counts only decrease, so a row can block only the seeds that it outranked at the start.
        turn = xp.searchsorted(seed_ranks, window.ranks, side="right")
        first = take_rows(assignment.first, window.positions)
        candidates = xp.nonzero((turn < count) & (first >= turn))[0]
        if not candidates.shape[0]:
            return count
        turn = take_rows(turn, candidates)
        if unassigned.by_density:
            positions = take_rows(window.positions, candidates)
            seeds = take_rows(unassigned.keys, take_rows(window.by_rank, seed_ranks))
            turn = xp.maximum(
                turn, self._update_turns(unassigned, positions, seeds, assignment, turn)
            )
            turn = xp.where(take_rows(first, candidates) >= turn, turn, count)
        return min(count, int(to_host(xp.min(turn))))

    def _update_turns(
        self,
        unassigned: UnassignedRows,
        positions: Array,
        seed_keys: Array,
        assignment: _TentativeAssignment,
        turn: Array,
    ) -> Array:
        """Return for each row a later `turn` if earlier spheres provably lower its count, else 0.

        A row's turn is the index of the first sphere whose seed it outranks.
        """
        xp, limit = get_namespace(positions), self._sphere.limit
        candidates = self._sphere.build_index(take_rows(unassigned.rows, positions))
        counted = assignment.spheres_of_rows < seed_keys.shape[0]
        weights = unassigned.get_weights(assignment.positions)
        weights = xp.astype(counted, xp.int64) if weights is None else xp.where(counted, weights, 0)
        keys = take_rows(unassigned.keys, positions) + sum_in_radius(
            candidates, assignment.rows, limit, weights
        )
        # The lowered key holds once the last sphere to take a neighbour has formed.
        latest = xp.where(counted, -assignment.spheres_of_rows, 0)
        latest = -find_min_in_radius(
            candidates, assignment.rows, limit, latest, xp.zeros_like(turn)
        )
        return xp.where(latest < turn, xp.searchsorted(seed_keys, keys), 0)

    def _form_singletons(self, unassigned: UnassignedRows) -> None:
        xp = get_namespace(unassigned.ids)
        order = xp.argsort(unassigned.ids, stable=False)
        if unassigned.weights is not None:
            order = take_rows(order, xp.argsort(take_rows(unassigned.keys, order), stable=True))
        self._clumps.add_clumps(
            take_rows(unassigned.ids, order),
            create_range(order, unassigned.size),
            unassigned.get_original_rows(order),
        )
        self._clumps.report(unassigned.size)

    def _resize_round(self, unassigned: UnassignedRows, ranks: np.ndarray, used_count: int) -> None:
        """Size the next round for twice `used_count` seeds, with a window that contains them."""
        max_spheres = get_block_row_count(unassigned.ids, 256 * unassigned.rows.shape[1])
        self._sphere_count = min(
            max(2 * used_count, 3 * self._sphere_count // 4, _MIN_SPHERES), max_spheres
        )
        if self._sphere_count <= len(ranks):
            self._window_size = int(ranks[self._sphere_count - 1]) * 5 // 4
        elif 2 * used_count > len(ranks):
            self._window_size *= 2
        else:
            self._window_size = self._window_size * 7 // 8
        self._window_size = max(min(self._window_size, unassigned.size), _MIN_WINDOW)


def _are_all_isolated(unassigned: UnassignedRows) -> bool:
    """Whether the counts show that no row has another in its ball."""
    isolated_keys = -1 if unassigned.weights is None else -unassigned.weights
    return unassigned.by_density and bool(
        to_host(get_namespace(unassigned.ids).all(unassigned.keys == isolated_keys))
    )
