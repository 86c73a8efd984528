"""The automatic preparation of a table, and the verdict on its structure."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2_contingency
from scipy.stats.contingency import association
from sklearn.metrics import adjusted_rand_score

from iadgpu._report.relevance import find_associated_pairs
from iadgpu._report.segmentation import plan_segmentation
from tests.report.tables import NUMERIC_COLUMNS, make_customers, make_survey


def segment_table(table):
    plan = plan_segmentation(table, "auto", 0)
    return plan, plan.make_model(plan.recommended_k, 0).fit_predict(table)


@pytest.mark.parametrize("variant", ["text", "numeric flag", "nested categories"])
def test_random_categories_do_not_change_the_segments(variant):
    table, segments = make_customers(seed=4, row_count=240)
    if variant == "numeric flag":
        table["Gender"] = (table["Gender"] == "M").astype(float)
    if variant == "nested categories":
        table["City"] = table["Region"] + table["Gender"]
    plan, labels = segment_table(table)
    assert [name for name, weight in plan.weights.items() if weight] == NUMERIC_COLUMNS
    assert adjusted_rand_score(segments, labels) > 0.95


def test_random_category_does_not_change_the_wines(shared, rng):
    data = np.load(shared("data/benchmarks/uci_wine.npz"))
    table = pd.DataFrame(data["X"]).rename(columns=str)
    labels = segment_table(table.assign(random=rng.choice(list("abc"), len(table))))[1]
    assert adjusted_rand_score(segment_table(table)[1], labels) == 1
    assert adjusted_rand_score(data["y"], labels) > 0.85


@pytest.mark.parametrize("has_noise_columns", [False, True])
def test_categories_alone_define_segments(rng, has_noise_columns):
    table, classes = make_survey()
    if has_noise_columns:
        table = table.assign(age=rng.normal(40, 9, 300), gender=rng.choice(["F", "M"], 300))
    plan, labels = segment_table(table)
    assert sum(plan.weights.values()) == 6
    assert adjusted_rand_score(classes, labels) > 0.95


@pytest.mark.parametrize("variant", ["age", "rating", "geography"])
def test_independent_columns_do_not_split_two_numeric_ones(rng, variant):
    segments, cities = np.arange(240) % 3, rng.integers(0, 12, 240)
    amounts = np.array([[1, 1], [5, 1], [1, 5]])[segments] * rng.lognormal(0, 0.25, (240, 2))
    added_columns = {
        "age": {"age": rng.integers(18, 80, 240)},
        "rating": {"rating": rng.integers(1, 6, 240)},
        "geography": {f"level{size}": (cities // size).astype(str) for size in (1, 2, 4)},
    }
    table = pd.DataFrame(amounts, columns=["a", "b"]).assign(**added_columns[variant])
    plan, labels = segment_table(table)
    assert [name for name, weight in plan.weights.items() if weight] == ["a", "b"]
    assert adjusted_rand_score(segments, labels) > 0.95


def test_small_segment_in_an_independent_column_is_kept(rng):
    groups, is_remote = np.arange(240) % 2, np.arange(240) < 12
    X = rng.normal(size=(240, 3)) + np.c_[10 * groups, 10 * groups, 12 * is_remote]
    assert plan_segmentation(pd.DataFrame(X, columns=list("abc")), "zscore", 0).weights["c"] == 1


def test_informative_category_has_weight():
    table, segments = make_customers(row_count=200)
    table["Plan"] = np.where(segments == 3, "gold", "basic")
    assert segment_table(table)[0].weights["Plan"] > 0.9


def test_associated_pairs_equal_scipy(rng):
    base = rng.integers(0, 3, 500)
    table = pd.DataFrame(
        {
            str(fraction): np.where(rng.random(500) < fraction, base, rng.integers(0, 3, 500))
            for fraction in (1, 0.6, 0.3, 0.2, 0.1, 0)
        }
    )
    expected = np.zeros((6, 6), bool)
    for first, second in zip(*np.nonzero(~np.eye(6, dtype=bool)), strict=True):
        counts = pd.crosstab(table.iloc[:, first], table.iloc[:, second]).to_numpy()
        is_significant = chi2_contingency(counts).pvalue < 0.001 / 6
        expected[first, second] = is_significant and association(counts) >= 0.2
    assert 0 < expected.sum() < 30
    np.testing.assert_array_equal(find_associated_pairs(table), expected)
