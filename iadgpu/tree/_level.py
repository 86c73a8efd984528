"""Split search for one tree level: each feature's best candidate, the winner, its surrogates."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from iadgpu._core.arrays import Array, as_float64, asarray_like, get_namespace, take_rows, to_host
from iadgpu._kernels.splits import (
    AGREEMENT,
    BestSplits,
    SortedLists,
    SplitConstraints,
    SplitSamples,
    compute_threshold,
)
from iadgpu._ops.reductions.sums import sum_by_group
from iadgpu._ops.splits import find_best_splits, find_category_runs
from iadgpu.tree._categories import score_branches, score_subsets
from iadgpu.tree._routing import compute_branches
from iadgpu.tree._structure import CODE_BITS, SplitTests


class SplitCandidates(NamedTuple):
    """Statistics of each feature's best split in each node: host arrays (features, nodes)."""

    gain: np.ndarray  # multiplied by `valid_weight`; -inf if there is no valid split
    valid_weight: np.ndarray
    branch_entropy_sum: np.ndarray  # Σ w·log₂ w over the branches
    n_thresholds: np.ndarray  # number of valid thresholds; 1 for a categorical feature
    weight: np.ndarray  # (nodes,)


class GrowthRule(NamedTuple):
    """The parameters that distinguish ID3, C4.5 and CART during growth.

    `select_features(candidates, depth)` returns each node's split feature (-1 for a leaf) and the
    `n_gains` arrays that `gain_table` reports. If `surrogates` is not None, splits are binary.
    Otherwise a split has one branch per category, and a row with a missing value takes the heaviest
    branch, or all branches if `splits_missing`.
    """

    criterion: int
    select_features: Callable[[SplitCandidates, int], tuple[np.ndarray, list[np.ndarray]]]
    constraints: SplitConstraints
    min_samples: int  # minimum size of a node that may be split
    max_depth: float
    surrogates: int | None = None
    splits_missing: bool = False
    n_gains: int = 1
    surrogate_features: int | None = None  # Only so many leading features may be surrogates.


class _LevelSplits(NamedTuple):
    candidates: SplitCandidates
    thresholds: BestSplits
    subsets: tuple[np.ndarray, ...]  # feature, node, code and branch of each category present


class TreeLevel(NamedTuple):
    """The splittable nodes of one level.

    `feature_groups` and `lists` are pairs: the numeric features, then the categorical ones.
    """

    X: Array
    n_categories: np.ndarray
    feature_groups: tuple[np.ndarray, np.ndarray]
    lists: list[SortedLists]
    rows: Array  # row index of each sample
    nodes: Array
    samples: SplitSamples

    def find_splits(
        self, rule: GrowthRule, depth: int
    ) -> tuple[SplitTests, np.ndarray, np.ndarray]:
        """Return each node's tests, child count and table of candidate gains."""
        is_binary = rule.surrogates is not None
        scored = self._score_candidates(self.samples, rule.criterion, rule.constraints, is_binary)
        feature, gains = rule.select_features(scored.candidates, depth)
        tests = self._build_tests(scored, feature[:, None])
        tests.is_flipped[:] = False
        branch_counts = np.where(is_binary | (self.n_categories < 0), 2, self.n_categories)
        if is_binary:
            tests = self._add_surrogates(
                tests, min(rule.surrogates or 0, len(branch_counts) - 1), rule.surrogate_features
            )
        table = np.where(np.isfinite(scored.candidates.gain), gains, np.nan).T
        return tests, np.where(feature < 0, 0, branch_counts[feature]).astype(np.int32), table

    def _score_candidates(
        self,
        samples: SplitSamples,
        criterion: int,
        split_constraints: SplitConstraints,
        is_binary: bool,
    ) -> _LevelSplits:
        (numeric_features, categorical_features), node_count = (
            self.feature_groups,
            samples.node_sums.shape[0],
        )
        table = np.ones((4, len(self.n_categories), node_count))
        thresholds = find_best_splits(self.lists[0], samples, criterion, split_constraints)
        table[0, numeric_features], table[1, numeric_features], table[3, numeric_features] = (
            thresholds.gain,
            thresholds.valid_weight,
            thresholds.count,
        )
        if not is_binary:
            sides = np.maximum([thresholds.left, thresholds.valid_weight - thresholds.left], 1e-300)
            table[2, numeric_features] = np.sum(sides * np.log2(sides), axis=0)
        subsets: tuple[np.ndarray, ...] = (np.empty(0, np.int64),) * 4
        if len(categorical_features):
            groups, codes, sums = find_category_runs(self.lists[1], samples)
            arguments = (
                groups,
                sums,
                len(categorical_features) * node_count,
                criterion,
                split_constraints,
            )
            if is_binary:
                gains, sides = score_subsets(*arguments)
                table[0, categorical_features] = gains.reshape(-1, node_count)
                subsets = (
                    categorical_features[groups // node_count],
                    groups % node_count,
                    codes,
                    sides,
                )
            else:
                table[:3, categorical_features] = np.reshape(
                    score_branches(*arguments), (3, -1, node_count)
                )
        return _LevelSplits(
            SplitCandidates._make([*table, to_host(samples.node_sums[:, -1])]), thresholds, subsets
        )

    def _build_tests(self, scored: _LevelSplits, features: np.ndarray) -> SplitTests:
        """Convert the candidates of `features` (nodes, tests) to tests; -1 means no test."""
        xp, X, (node_count, test_count) = get_namespace(self.X), self.X, features.shape
        threshold, is_flipped = np.full(features.shape, np.nan), np.zeros(features.shape, bool)
        numeric_tests = np.nonzero((features >= 0) & (self.n_categories[features] < 0))
        if len(numeric_tests[0]):
            lists, order = (
                np.searchsorted(self.feature_groups[0], features[numeric_tests]),
                self.lists[0].sample_indices,
            )
            positions = lists * order.shape[1] + scored.thresholds.position[
                lists, numeric_tests[0]
            ].astype(np.int64)
            pairs = asarray_like(
                X, np.block([[positions, positions + 1], [features[numeric_tests]] * 2])
            )
            rows = take_rows(self.rows, take_rows(xp.reshape(order, (-1,)), pairs[0, :]))
            values = take_rows(xp.reshape(X, (-1,)), rows * X.shape[1] + pairs[1, :])
            threshold[numeric_tests] = compute_threshold(
                *to_host(as_float64(values)).reshape(2, -1)
            )
            is_flipped[numeric_tests] = scored.thresholds.signed_weight[lists, numeric_tests[0]] > 0
        feature, node, keys, sides = scored.subsets
        if len(keys):
            run, test = np.nonzero(features[node] == feature[:, None])
            keys = ((node[run] * test_count + test) << CODE_BITS) + keys[run]
            keys, sides = np.sort(keys), sides[run][np.argsort(keys)]
        feature_indices, fallbacks = features.astype(np.int32), np.full(node_count, -1, np.int32)
        return SplitTests(
            feature_indices, threshold, is_flipped, fallbacks, keys, sides.astype(np.int32)
        )

    def _add_surrogates(
        self, primary: SplitTests, max_surrogates: int, feature_count: int | None
    ) -> SplitTests:
        """Add up to `max_surrogates` tests per node, ordered by agreement with its split.

        A surrogate must agree more often than sending every sample to the majority branch.
        """
        xp, X, node_count = get_namespace(self.X), self.X, len(primary.feature)
        branch = compute_branches(X, self.rows, self.nodes, primary)
        sample_stats = xp.zeros_like(self.samples.sample_stats)
        sample_stats[:, 2] = xp.where(branch >= 0, self.samples.sample_stats[:, 2], 0.0)
        sample_stats[:, 1] = sample_stats[:, 2] * as_float64(2 * branch - 1)
        signed_weights, valid_weights = (
            sum_by_group(sample_stats[:, j], self.nodes, node_count) for j in (1, 2)
        )
        fallback = np.where(primary.feature[:, 0] < 0, -1, signed_weights > 0).astype(np.int32)
        if not max_surrogates:
            return primary._replace(fallback=fallback)
        samples = SplitSamples(
            sample_stats,
            self.samples.starts,
            asarray_like(X, np.column_stack([signed_weights, valid_weights])),
            asarray_like(X, valid_weights),
        )
        scored = self._score_candidates(samples, AGREEMENT, SplitConstraints(min_samples=2), True)
        agreement = scored.candidates.gain.T / (valid_weights + (valid_weights == 0))[:, None]
        agreement[np.arange(node_count), primary.feature[:, 0]] = -np.inf
        best = np.argsort(-agreement[:, :feature_count].round(12), axis=1, kind="stable")[
            :, :max_surrogates
        ]
        majority = (1 + np.abs(signed_weights) / (valid_weights + (valid_weights == 0))) / 2
        best[np.take_along_axis(agreement, best, axis=1) <= majority[:, None] + 1e-12] = -1
        surrogates = self._build_tests(scored, np.column_stack([np.full(node_count, -1), best]))
        for column, first in zip(surrogates[:3], primary[:3], strict=True):
            column[:, :1] = first
        nodes, codes = np.divmod(primary.keys, 1 << CODE_BITS)
        keys = np.concatenate(
            [(nodes * (1 + max_surrogates) << CODE_BITS) + codes, surrogates.keys]
        )
        order = np.argsort(keys)
        return SplitTests(
            *surrogates[:3],
            fallback,
            keys[order],
            np.concatenate([primary.sides, surrogates.sides])[order],
        )
