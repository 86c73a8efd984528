"""The trees against the course's example, Weka, rpart, scikit-learn and their definitions."""

import json
import pickle
import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import tree as sklearn_tree

from iadgpu import config_context
from iadgpu.tree import (
    C45Classifier,
    CARTClassifier,
    CARTRegressor,
    ID3Classifier,
    export_graphviz,
    export_rules,
    export_text,
)
from tests.tree.examples import CLASSIFIERS, GAMES, RESULTS


def make_game(*cells):
    return pd.DataFrame([cells], columns=GAMES.columns)


def read_golden(shared, name):
    """Return the table, the target and the cases of a reference file."""
    file = json.loads(shared(f"golden/{name}.json").read_text())
    columns = file["data"]["columns"]
    table = pd.DataFrame(file["data"]["rows"], columns=[column["name"] for column in columns])
    for column in columns:
        dtype = pd.CategoricalDtype(column["levels"]) if "levels" in column else float
        table[column["name"]] = table[column["name"]].astype(dtype)
    return table.iloc[:, :-1], table.iloc[:, -1], file["cases"]


def make_mixed_table(rng, n, k=3):
    """Return numeric columns with ties, two categorical columns, missing values, and classes."""
    X = np.c_[rng.normal(size=(n, 2)).round(1), rng.integers(0, 4, n), rng.integers(0, 7, n)]
    y = (X[:, 0] + (X[:, 2] % 2) + (X[:, 3] > 3) + rng.normal(size=n) / 2).round() % k
    X[rng.random(X.shape) < 0.1] = np.nan
    return X, y.astype(int)


def test_football():
    model = ID3Classifier().fit(GAMES, RESULTS)
    table = model.gain_table()
    assert model.tree_.impurity[0] == pytest.approx(0.985, abs=5e-4)
    assert_allclose(table["gain"], [0.020, 0.470, 0.128, 0.128], atol=5e-4)
    assert table["feature"][table["chosen"]].tolist() == ["Venue"]
    assert model.predict(make_game("lower", "away", "playing", "no")).tolist() == ["loss"]
    forced = ID3Classifier(root="Rain").fit(GAMES, RESULTS)
    assert (forced.get_depth(), forced.score(GAMES, RESULTS)) == (2, 1)
    assert model.get_depth() > 2
    ordered = ID3Classifier(feature_order=["Leaders", "Opponent"]).fit(GAMES, RESULTS)
    assert ordered.tree_.tests.feature[:2, 0].tolist() == [2, 0]


def test_unseen_and_missing_values():
    X, y = pd.DataFrame({"a": list("ppppqqqqqq"), "b": list("uuuvvvvvvv")}), [0] * 4 + [1] * 6
    new = pd.DataFrame({"a": ["new", None, None], "b": ["u", "u", None]})
    assert_allclose(C45Classifier().fit(X, y).predict_proba(new)[:, 0], 0.4)
    assert_allclose(ID3Classifier().fit(X, y).predict_proba(new)[:, 0], [0.4, 0, 0])
    X.loc[0, "a"] = None
    assert ID3Classifier(root="a").fit(X, y).tree_.weight[1:3].tolist() == [3, 7]
    X.loc[0, "a"] = "p"
    assert CARTClassifier().fit(X, y).predict(new).tolist() == [0, 0, 1]
    assert CARTClassifier(max_surrogates=0).fit(X, y).predict(new).tolist() == [1, 1, 1]
    model = ID3Classifier().fit(GAMES, RESULTS)
    assert_allclose(
        model.predict_proba(make_game("higher", "moon", "playing", "yes")), [[3 / 7, 4 / 7]]
    )
    assert_allclose(model.predict_proba(make_game("higher", None, "playing", "yes")), [[1, 0]])


def test_an_empty_branch_takes_its_parents_majority():
    X = pd.DataFrame({"a": pd.Categorical(list("xyy"), list("xyz"))})
    model = ID3Classifier().fit(X, [0, 1, 1])
    assert model.get_n_leaves() == 3
    assert model.predict(pd.DataFrame({"a": ["z"]})).tolist() == [1]


@pytest.mark.parametrize("name", ["iris", "diabetes", "german_credit", "house_votes"])
def test_j48(shared, name):
    X, y, cases = read_golden(shared, f"j48_{name}")
    for case in cases:
        params, answer = case["params"], case["answer"]
        model = C45Classifier(
            prune=params["pruned"], subtree_raising=params.get("subtree_raising", False)
        )
        model.fit(X, y.cat.codes)
        assert (model.get_n_leaves(), len(model.tree_.weight)) == (answer["leaves"], answer["size"])
        assert_allclose(model.predict_proba(X), answer["probabilities"], atol=1e-9)
        assert_array_equal(model.predict(X), answer["predictions"])
        reference = answer["text"].split("\n\n")[1].splitlines()
        actual = export_text(model).splitlines()
        assert [line.split(": ")[0] for line in actual] == [
            line.split(": ")[0] for line in reference
        ]


@pytest.mark.parametrize("name", ["iris", "german_credit", "cars_regression"])
def test_rpart(shared, name):
    X, y, cases = read_golden(shared, f"rpart_{name}")
    tree_type, y = (CARTRegressor, y) if "regression" in name else (CARTClassifier, y.cat.codes)
    for case in cases:
        params, answer = case["params"], case["answer"]
        criterion = params["criterion"].replace("information", "entropy")
        limits = {"min_samples_split": params["minsplit"], "min_samples_leaf": params["minbucket"]}
        model = tree_type(criterion=criterion, cp=params["cp"], **limits).fit(X, y)
        assert model.get_n_leaves() == answer["leaves"]
        assert len(set(zip(model.apply(X), answer["leaf_of_row"], strict=True))) == answer["leaves"]
        assert_allclose(model.predict(X), answer["predictions"])
        for actual, reference in ("cp", "cp"), ("n_splits", "nsplit"), ("risk", "rel_error"):
            assert_allclose(model.pruning_table_[actual], answer["cp_table"][reference])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "params",
    [
        {"max_depth": 3, "min_samples_leaf": 20},
        {"max_leaf_nodes": 12, "min_samples_leaf": 0.04},
        {"min_samples_leaf": 25, "ccp_alpha": 0.004},
        {"min_samples_split": 60, "min_samples_leaf": 20, "min_impurity_decrease": 0.003},
    ],
)
@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
def test_cart_equals_scikit_learns(backend, rng, criterion, params, weighted):
    X, new = rng.normal(size=(2, 600, 4)).astype("f4")
    y = X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=600)
    w = rng.uniform(0.1, 3, 600) if weighted else None
    if criterion == "squared_error":
        actual, reference = CARTRegressor(**params), sklearn_tree.DecisionTreeRegressor(**params)
    else:
        y = np.digitize(y, [-1, 0, 1])
        params = params | {"class_weight": {0: 1.1, 1: 1.37, 2: 0.71, 3: 1}}
        actual = CARTClassifier(criterion=criterion, **params)
        reference = sklearn_tree.DecisionTreeClassifier(criterion=criterion, **params)
    (
        actual.fit(backend.to_device(X), backend.to_device(y), w),
        reference.set_params(random_state=0).fit(X, y, w),
    )
    assert len(
        set(
            zip(
                backend.to_host(actual.apply(backend.to_device(new))),
                reference.apply(new),
                strict=True,
            )
        )
    ) == len(set(reference.apply(new)))
    assert (actual.get_n_leaves(), actual.get_depth()) == (
        reference.get_n_leaves(),
        reference.get_depth(),
    )
    assert_allclose(backend.to_host(actual.predict(backend.to_device(new))), reference.predict(new))
    assert_allclose(actual.feature_importances_, reference.feature_importances_, atol=1e-12)
    path, expected = (model.cost_complexity_pruning_path(X, y, w) for model in (actual, reference))
    assert_allclose(path.ccp_alphas, expected.ccp_alphas, atol=1e-12)
    assert_allclose(path.impurities, expected.impurities)


def compute_reference_gain(criterion, y, w, left):
    """Return the impurity decrease times the total weight."""

    def compute_impurity(rows):
        if criterion == "squared_error":
            return np.sum(w[rows] * (y[rows] - np.average(y[rows], weights=w[rows])) ** 2)
        p = np.bincount(y[rows], w[rows]) / w[rows].sum()
        return w[rows].sum() * (1 - p @ p if criterion == "gini" else -p[p > 0] @ np.log2(p[p > 0]))

    if criterion != "twoing":
        return compute_impurity(left | ~left) - compute_impurity(left) - compute_impurity(~left)
    p, q = (np.bincount(y[side], w[side], 5) for side in (left, ~left))
    return p.sum() * q.sum() / w.sum() / 4 * np.abs(p / p.sum() - q / q.sum()).sum() ** 2


@pytest.mark.parametrize("k", [2, 4])
@pytest.mark.parametrize("criterion", ["gini", "entropy", "twoing", "squared_error"])
def test_candidates_are_the_best_of_all_splits(any_backend, rng, criterion, k):
    (X, y), w = make_mixed_table(rng, 120, k), rng.uniform(0.2, 2, 120)
    tree_type = CARTRegressor if criterion == "squared_error" else CARTClassifier
    model = tree_type(criterion=criterion, max_depth=1, categorical_features=[2, 3])
    model.fit(any_backend.to_device(X), y, w)
    for f, actual in enumerate(model.gain_table()["gain"]):
        is_valid = ~np.isnan(X[:, f])
        x, values = X[is_valid, f], np.unique(X[is_valid, f])
        sizes = range(1, len(values))
        lefts = (
            [values[:i] for i in sizes]
            if f < 2
            else [s for i in sizes for s in combinations(values, i)]
        )
        best = max(
            compute_reference_gain(criterion, y[is_valid], w[is_valid], np.isin(x, left))
            for left in lefts
        )
        assert actual == pytest.approx(best / w.sum(), rel=1e-10)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("tree_type", [*CLASSIFIERS, CARTRegressor])
def test_back_ends_agree(backend, tree_type, seed):
    rng = np.random.default_rng(seed)
    (X, y), new = make_mixed_table(rng, 250), make_mixed_table(rng, 200)[0]
    new[:9, 3] = 99
    w = [None, rng.integers(0, 3, 250), rng.uniform(0.5, 2, 250)][seed]
    device_model = tree_type(categorical_features=[2, 3], max_depth=7).fit(
        backend.to_device(X), y, w
    )
    host_model = tree_type(categorical_features=[2, 3], max_depth=7).fit(X, y, w)
    assert_array_equal(device_model.tree_.tests.feature, host_model.tree_.tests.feature)
    assert_array_equal(
        backend.to_host(device_model.apply(backend.to_device(new))), host_model.apply(new)
    )
    assert_allclose(
        backend.to_host(device_model.predict(backend.to_device(new))), host_model.predict(new)
    )
    assert_allclose(device_model.predict(new), host_model.predict(new))


def test_surrogates_route_training_rows_too(backend, rng):
    x = rng.normal(size=400)
    X = np.c_[x, -x + rng.normal(size=400) / 2, rng.normal(size=400)]
    X[:20, 0] = np.nan
    model = CARTClassifier(max_depth=1).fit(backend.to_device(X), x > 0)
    tests, goes_right = model.tree_.tests, X[20:, 0] > model.tree_.tests.threshold[0, 0]
    assert tests.feature[0, :2].tolist() == [0, 1]
    agreements = [np.sum((X[20:, 1] <= cut) == goes_right) for cut in X[:, 1]]
    assert np.sum((X[20:, 1] <= tests.threshold[0, 1]) == goes_right) == max(agreements)
    leaves = backend.to_host(model.apply(backend.to_device(X)))
    assert_array_equal(leaves[:20], 1 + (X[:20, 1] <= tests.threshold[0, 1]))
    assert_array_equal(model.tree_.weight[1:], np.bincount(leaves)[1:])


@pytest.mark.parametrize("tree_type", [CARTClassifier, CARTRegressor])
def test_cross_validated_pruning(rng, tree_type):
    X = rng.normal(size=(300, 3))
    y = ((X[:, 0] > 0) & (X[:, 1] > -0.5)) ^ (rng.random(300) < 0.1)
    model = tree_type(n_folds=3, ccp_alpha="cv").fit(X, y * 1)
    assert model.get_n_leaves() == tree_type(cp="cv").fit(X, y * 1).get_n_leaves() == 3
    table, fold_indices = model.pruning_table_, np.argsort(np.argsort(y, kind="stable")) % 3
    for row in 1, 2, 4:
        alpha, losses = np.sqrt(table["ccp_alpha"][row] * table["ccp_alpha"][row - 1]), []
        for fold in range(3):
            fitted = tree_type(ccp_alpha=alpha).fit(
                X[fold_indices != fold], y[fold_indices != fold] * 1
            )
            losses += (
                (fitted.predict(X[fold_indices == fold]) - y[fold_indices == fold]) ** 2
            ).tolist()
        assert table["cv_loss"][row] == pytest.approx(np.mean(losses))


@pytest.mark.parametrize("tree_type", [*CLASSIFIERS, CARTRegressor])
@pytest.mark.parametrize(
    "column", [1.7e9 + np.arange(4.0), np.arange(4.0) * 1e-9, 1 + np.arange(4) * 2.0**-52]
)
def test_float64_precision_is_kept(backend, tree_type, column):
    model = tree_type().fit(backend.to_device(column[:, None]), [0, 0, 1, 1])
    assert (model.get_n_leaves(), model.score(column[:, None], [0, 0, 1, 1])) == (2, 1)


def test_targets_far_from_zero_and_of_all_sizes(backend):
    X = backend.to_device(np.arange(8.0)[:, None])
    for y in 1e15 + np.arange(8.0) // 2, np.array([1e-9, 1e-9, 2e-9, 3e-9, 0.1, 0.1, 0.1, 1e30]):
        model = CARTRegressor().fit(X, y)
        assert model.get_n_leaves() == len(set(y))
        assert_array_equal(backend.to_host(model.predict(X)), y)


@pytest.mark.parametrize("tree_type", [ID3Classifier, CARTClassifier])
@pytest.mark.parametrize("categorical", [None, [0, 1]])
def test_xor(backend, tree_type, categorical):
    X, y = backend.to_device(np.uint8([[0, 0], [0, 250], [250, 0], [250, 250]])), [0, 1, 1, 0]
    model = tree_type(categorical_features=categorical).fit(X, y)
    assert (model.get_depth(), model.score(X, y)) == (2, 1)


@pytest.mark.parametrize("tree_type", [*CLASSIFIERS, CARTRegressor])
def test_nothing_to_split(backend, tree_type):
    for X, y in (
        (np.ones((6, 2)), [0, 1] * 3),
        (np.eye(4), [1] * 4),
        (np.full((4, 2), np.nan), [0, 0, 1, 0]),
    ):
        model = tree_type(categorical_features=[1]).fit(backend.to_device(X), y)
        assert (model.get_n_leaves(), model.feature_importances_.sum()) == (1, 0)
        assert export_rules(model).startswith("IF always THEN")
        assert len(backend.to_host(model.predict(backend.to_device(X)))) == len(X)


def test_five_thousand_levels():
    X, y = np.arange(5001.0)[:, None], np.arange(5001) % 2
    model = pickle.loads(pickle.dumps(CARTClassifier().fit(X, y)))
    assert (model.get_depth(), model.score(X, y)) == (5000, 1)
    assert len(export_text(model).splitlines()) == 10_000
    assert len(export_rules(model).splitlines()) == 5001
    assert len(re.findall(" -> ", export_graphviz(model))) == 10_000
    assert model.cost_complexity_pruning_path(X, y).impurities[-1] == pytest.approx(0.5)


@pytest.mark.parametrize("tree_type", [*CLASSIFIERS, CARTRegressor])
def test_result_is_independent_of_threads_and_layout(rng, tree_type):
    X, y = make_mixed_table(rng, 40_000)
    with config_context(threads=1):
        expected = tree_type(max_depth=6).fit(X, y).tree_
    with config_context(threads=4):
        tree = tree_type(max_depth=6).fit(np.asfortranarray(X).astype(">f8"), y).tree_
    for actual, reference in zip(
        [*tree.tests, *tree[1:]], [*expected.tests, *expected[1:]], strict=True
    ):
        assert_array_equal(actual, reference)


@pytest.mark.parametrize("seed", range(12))
def test_node_loop_equals_level_wise_growth(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    X, y = make_mixed_table(rng, 400, k=2 + seed % 2)
    X = (np.c_[X, X[:, 0] + rng.normal(size=400), np.ones(400)])[:, : 1 + seed % 6]
    X, weights = X.astype("f4" if seed % 5 else "f8"), [None, rng.random(400)][seed % 2]
    limits = [{}, {"min_samples_leaf": 4, "max_surrogates": 1}, {"min_impurity_decrease": 1e-3}]
    model = CARTClassifier(criterion=["gini", "entropy"][seed // 4 % 2], **limits[seed % 3])
    if seed > 7:
        model, y = CARTRegressor(max_depth=seed, **limits[seed % 3]), y + rng.random(400) + 1e6
    monkeypatch.setattr("iadgpu.tree._node_loop._ELEMENTS_PER_CALL", 999)
    loop_tree = model.fit(X, y, weights).tree_
    monkeypatch.setattr("iadgpu.tree._node_loop._MAX_ELEMENTS", 0)
    level_tree = model.fit(X, y, weights).tree_
    assert len(loop_tree.weight) > 5
    for actual, expected in zip(
        [*loop_tree.tests, *loop_tree[1:]], [*level_tree.tests, *level_tree[1:]], strict=True
    ):
        assert_array_equal(actual, expected, strict=True)
