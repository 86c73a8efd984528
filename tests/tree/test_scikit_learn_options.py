"""CART's `max_features`, `random_state` and splits on missingness."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import BaggingClassifier
from sklearn.tree import DecisionTreeRegressor

import iadgpu
from iadgpu.tree import CARTClassifier, CARTRegressor, export_text, tree_rules


@pytest.mark.parametrize("split_missing", ["auto", True])
def test_missingness_alone_separates_classes(any_backend, split_missing, tmp_path):
    X, y = np.array([[3.0]] * 3 + [[np.nan]] * 3), [0, 0, 0, 1, 1, 1]
    model = CARTClassifier(split_missing=split_missing).fit(any_backend.to_device(X), y)
    queries = any_backend.to_device([[1e100], [np.nan]])
    assert any_backend.to_host(model.predict(queries)).tolist() == [0, 1]
    assert export_text(model, feature_names="x") == "x is not missing: 0 (3)\nx is missing: 1 (3)\n"
    iadgpu.save(model, tmp_path / "model")
    assert iadgpu.load(tmp_path / "model").predict(X).tolist() == y


@pytest.mark.parametrize("params", [{"split_missing": False}, {"cp": 0.0}])
def test_rparts_rule_never_splits_on_missingness(params):
    assert CARTClassifier(**params).fit([[3.0], [np.nan]] * 3, [0, 1] * 3).get_n_leaves() == 1


@pytest.mark.parametrize("split_missing", ["auto", True])
def test_missing_category_is_separated(split_missing):
    table, y = pd.DataFrame({"kind": ["a", "a", "b", "b", None, None]}), [0, 0, 1, 1, 2, 2]
    model = CARTClassifier(split_missing=split_missing).fit(table, y)
    assert model.predict(table).tolist() == y
    assert "kind is missing" in [rule.conditions for rule in tree_rules(model)]


def test_split_missing_matches_scikit_learn(backend, rng):
    X = rng.integers(0, 40, (400, 3)).astype(float)
    y = X @ [1, -2, 0.5] + rng.normal(size=400)
    X[rng.random(X.shape) < X / 100] = np.nan
    params = {"max_depth": 4, "min_samples_leaf": 8}
    model = CARTRegressor(split_missing=True, **params).fit(backend.to_device(X), y)
    assert_allclose(model.predict(X), DecisionTreeRegressor(**params).fit(X, y).predict(X))


def test_max_features_samples_each_node_reproducibly(backend, rng):
    X = np.c_[rng.normal(size=(40, 3)), np.zeros(40)]
    y = X[:, 0] > 0

    def fit_tree(seed, X):
        return CARTClassifier(max_features=1, random_state=seed).fit(X, y)

    assert {fit_tree(seed, X).tree_.tests.feature[0, 0] for seed in range(12)} == {0, 1, 2}
    model = fit_tree(3, backend.to_device(X))
    assert_array_equal(model.tree_.tests.feature, fit_tree(3, X).tree_.tests.feature)
    assert model.score(X, y) == 1  # The constant feature never blocks a split.


def test_bagging_seeds_each_tree(rng):
    X = rng.normal(size=(60, 4))
    bag = BaggingClassifier(CARTClassifier(max_features="sqrt"), 4, random_state=0).fit(
        X, X[:, 0] > 0
    )
    assert len({tree.random_state for tree in bag.estimators_}) == 4
    with pytest.raises(ValueError, match="max_features"):
        CARTClassifier(max_features=0).fit(X, X[:, 0] > 0)
