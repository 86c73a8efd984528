"""The trees as estimators: conventions, tables, exports and measures."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.metrics import mutual_info_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from iadgpu import tree
from iadgpu.tree import C45Classifier, CARTClassifier, CARTRegressor, ID3Classifier
from tests.tree.examples import CLASSIFIERS, GAMES, RESULTS


def get_expected_failures(model):
    if not isinstance(model, ID3Classifier | CARTClassifier):
        return {}
    return {"check_class_weight_classifiers": "Unpruned leaves are pure, whatever the weights."}


@parametrize_with_checks(
    [tree_type() for tree_type in [*CLASSIFIERS, CARTRegressor]],
    expected_failed_checks=get_expected_failures,
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("tree_type", CLASSIFIERS)
def test_all_table_types_give_the_same_tree(shared, tree_type):
    path = shared("data/tables/adult.csv.gz")
    frame = pd.read_csv(path, nrows=1500)
    X, y = frame.iloc[:, :-1], frame["income"]
    expected = tree_type().fit(X, y)
    assert X.isna().any().any()
    assert expected.score(X, y) > y.value_counts(normalize=True).max() + 0.05
    polars = pl.read_csv(path).head(1500).drop("income")
    text = X.select_dtypes(exclude="number").columns
    for table in (
        polars,
        polars.with_columns(pl.col(pl.String).cast(pl.Categorical)),
        X.convert_dtypes(),
        X.astype(dict.fromkeys(text, "category")),
        X.to_numpy(),
        X.to_numpy().tolist(),
    ):
        model = tree_type().fit(table, pl.Series(y.tolist()))
        assert tree.export_text(model, feature_names=X.columns) == tree.export_text(expected)
        assert_array_equal(model.predict_proba(table), expected.predict_proba(X))
    assert_array_equal(expected.predict(polars), expected.predict(X))


def test_dates_flags_and_named_codes():
    days = [datetime.date(2020, 1, day) for day in (1, 2, 3, 4)]
    X = pd.DataFrame(
        {"day": pd.to_datetime(days), "paid": [True, False, None, True], "zip": [7, 3, 7, 5]}
    )
    model = CARTClassifier(categorical_features=["zip"]).fit(X, [0, 0, 1, 1])
    assert model.categories_ == [None, [False, True], [3, 5, 7]]
    assert model.tree_.tests.threshold[0, 0] == 1577966400
    same = pl.DataFrame({"day": days, "paid": [True, False, None, True], "zip": [7, 3, 7, 5]})
    assert model.predict(same).tolist() == [0, 0, 1, 1]


def test_grid_search_on_text(shared):
    frame = pd.read_csv(shared("data/tables/house_votes.csv"))
    search = GridSearchCV(
        make_pipeline(C45Classifier()), {"c45classifier__confidence": [0.1, 0.4]}, cv=3
    )
    assert search.fit(frame.iloc[:, :-1], frame["Class"]).best_score_ > 0.93


def test_text_and_rules():
    X = pd.DataFrame({"age": [20, 30, 40, 50, 60, 35, 45], "town": list("aabacdd")})
    model = CARTClassifier(max_depth=2).fit(X[["age"]], list("nyyynyy"))
    assert (
        tree.export_text(model)
        == "age <= 25: n (1)\nage > 25\n|   age <= 55: y (5)\n|   age > 55: n (1)\n"
    )
    assert tree.export_text(model, max_depth=1) == "age <= 25: n (1)\nage > 25: y (6/1) ...\n"
    first = "IF 25 < age <= 55 THEN y (coverage 71.4%, accuracy 100.0%)"
    assert tree.export_rules(model).splitlines()[0] == first
    model = CARTRegressor(max_depth=1).fit(X[["town"]], [1, 1, 9, 1, 2, 7, 8])
    rules = pd.DataFrame(tree.tree_rules(model))
    assert rules["conditions"].tolist() == ["town in {a, c}", "town in {b, d}"]
    assert_allclose(
        rules[["prediction", "coverage", "accuracy"]].iloc[1], [8, 3 / 7, np.std([9, 7, 8])]
    )


@pytest.mark.parametrize(
    ("column", "expected_text"),
    [(np.float32([0.1, 0.7]), "0.4"), ([1.00000001, 1.00000003], "1.00000002")],
)
def test_thresholds_are_printed_with_minimal_digits(column, expected_text):
    model = CARTClassifier().fit(np.reshape(column, (2, 1)), [0, 1])
    assert tree.export_text(model).startswith(f"x0 <= {expected_text}: 0")


def test_empty_training_column_accepts_any_values():
    X = pd.DataFrame({"x": [0, 1], "note": np.nan})
    model = CARTClassifier().fit(X, [0, 1])
    assert model.predict(X.assign(note=["text", 3])).tolist() == [0, 1]


def test_names_are_escaped():
    X = pd.DataFrame({'a"]; x [label="\\N': ["<b>\n&lt;", "plain"]})
    model = ID3Classifier().fit(X, ['"}', "b"])
    assert tree.export_graphviz(model).splitlines()[2:-1] == [
        '  0 [label="a\\"]; x [label=\\"\\\\N", shape=ellipse];',
        '  0 -> 1 [label="= <b>\\\\n&amp;lt;"];',
        '  0 -> 2 [label="= plain"];',
        '  1 [label="\\"} (1)"];',
        '  2 [label="b (1)"];',
    ]
    assert len(tree.export_text(model).splitlines()) == 2


def test_measures(backend, rng):
    assert tree.entropy(RESULTS) == pytest.approx(0.985, abs=5e-4)
    gains = [tree.information_gain(GAMES[name], RESULTS) for name in GAMES]
    assert_allclose(gains, [0.020, 0.470, 0.128, 0.128], atol=5e-4)
    x, y, w = rng.integers(0, 4, (3, 200))
    gain = mutual_info_score(x.repeat(w), y.repeat(w)) / np.log(2)
    columns = [backend.to_device(column) for column in (x, y, w)]
    assert tree.information_gain(*columns) == pytest.approx(gain)
    assert tree.gain_ratio(*columns) == pytest.approx(
        gain / stats.entropy(np.bincount(x, w), base=2)
    )
    assert tree.gini_impurity(["a", "a", "b", None]) == pytest.approx(4 / 9)
    assert tree.gini_gain(list("aabb"), [0, 0, 1, 1]) == 0.5
    assert tree.gain_ratio(["a", "b", None, None], [0, 1, 0, 1]) == pytest.approx(0.5 / 1.5)
    assert tree.gain_ratio([1, 1], [0, 1]) == 0
    amounts = x.repeat(w)
    expected = np.abs(amounts[:, None] - amounts).mean() / 2 / amounts.mean()
    assert tree.gini_index(columns[0], columns[2]) == pytest.approx(expected)


ROWS, LABELS = np.arange(8.0).reshape(4, 2), [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: CARTClassifier().fit(ROWS - [0, np.inf], LABELS), "-inf at row 0, column 1"),
        (lambda: CARTClassifier().fit([[np.nan], [np.inf]], [0, 1]), "inf at row 1"),
        (lambda: CARTClassifier().fit([[1, 2], [3]], [0, 1]), "ragged"),
        (lambda: CARTClassifier(criterion="chi").fit(ROWS, LABELS), "criterion"),
        (lambda: CARTClassifier(cp=0.1, ccp_alpha=0.1).fit(ROWS, LABELS), "not both"),
        (lambda: CARTClassifier(cp="best").fit(ROWS, LABELS), "cp must be"),
        (lambda: CARTClassifier(max_depth=0).fit(ROWS, LABELS), "max_depth"),
        (lambda: CARTClassifier(categorical_features=[2]).fit(ROWS, LABELS), "not a column"),
        (lambda: CARTRegressor().fit(ROWS, [0, np.nan, 1, 2]), "NaN"),
        (lambda: CARTRegressor().fit(ROWS, [0, 1e-170, 0, 0]), "between 1e-60"),
        (lambda: C45Classifier(confidence=0.9).fit(ROWS, LABELS), "confidence"),
        (lambda: ID3Classifier(root="Wind").fit(GAMES, RESULTS), "not a column"),
        (lambda: ID3Classifier(root=0).fit(ROWS * [0, 1], LABELS), "one value"),
        (lambda: ID3Classifier().fit(ROWS, LABELS).predict([["a", 1]]), "held numbers"),
        (lambda: ID3Classifier().fit(ROWS, LABELS).gain_table(99), "node must be"),
        (lambda: tree.gini_index([1, -1]), "negative"),
        (lambda: tree.information_gain([1, 2], [1]), "2 rows"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
