"""The compiled CART loop: its threads, and the thresholds that it skips."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import iadgpu
from iadgpu.tree import CARTClassifier


def make_runs(rng, row_count):
    """Return rows with tied and distinct values, long runs of one class, and weights."""
    X = np.column_stack([rng.random((row_count, 2)), rng.integers(60, size=row_count)])
    y = (X[:, 0] * 9 + X[:, 2] // 30).astype(int) % 4
    y[rng.random(row_count) < 0.05] = 4
    return X, y, rng.integers(1, 4, row_count)


def test_threads_grow_the_same_tree(rng, monkeypatch):
    monkeypatch.setattr("iadgpu.tree._node_loop._MIN_TASK_ELEMENTS", 200)
    monkeypatch.setattr("iadgpu.tree._node_loop._ELEMENTS_PER_CALL", 300)
    (X, y, weights), trees = make_runs(rng, 900), []
    X[::7, 0] = np.nan
    for thread_count in 1, 4:
        with iadgpu.config_context(threads=thread_count):
            tree = CARTClassifier().fit(X, y, weights).tree_
        trees.append([*tree.tests, *tree[1:]])
    for actual, expected in zip(*trees, strict=True):
        assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("min_leaf_size", [1, 17, 70])
def test_each_feature_has_the_gain_of_its_best_threshold(rng, min_leaf_size):
    X, y, weights = make_runs(rng, 150)
    model = CARTClassifier(max_depth=1, min_samples_leaf=min_leaf_size).fit(X, y, weights)

    def compute_purity(mask):
        return (np.bincount(y[mask], weights[mask]) ** 2).sum() / weights[mask].sum()

    for column, gain in zip(X.T, model.tree_.gains[0, :, 0], strict=True):
        masks = [column <= value for value in column]
        masks = [mask for mask in masks if min_leaf_size <= mask.sum() <= 150 - min_leaf_size]
        best = max(compute_purity(mask) + compute_purity(~mask) for mask in masks)
        assert_allclose(gain, (best - compute_purity(y >= 0)) / weights.sum(), rtol=1e-10)
