"""Gower's distance against R's results and its definition, in every method that takes a metric."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import squareform

from iadgpu.cluster import DBSCAN, ClumpSearch, cluster_distance, diana, linkage
from iadgpu.distance import k_nearest, pairwise_blocks, pairwise_distances, radius_counts


def make_survey(data, library):
    columns = {}
    for column, values in zip(data["columns"], zip(*data["rows"], strict=True), strict=True):
        name, kind, levels = column["name"], column["type"], column.get("levels")
        if library is pd:
            ordered = pd.CategoricalDtype(levels, ordered=True)
            columns[name] = pd.Series(values, dtype=ordered if kind == "ordinal" else None)
        else:
            dtype = pl.Enum(levels) if kind == "ordinal" else pl.String if levels else pl.Float64
            columns[name] = pl.Series(list(values), dtype=dtype, strict=False)
    return library.DataFrame(columns)


@pytest.mark.parametrize("library", [pd, pl])
def test_equals_daisy(shared, library):
    golden = json.loads(shared("golden/gower_survey.json").read_text())
    for case in golden["cases"]:
        w = case["params"]["weights"]
        D = pairwise_distances(make_survey(golden["data"], library), metric="gower", w=w)
        assert_allclose(squareform(D), case["answer"]["condensed"], atol=1e-13)


def compute_naive_gower(X, w, nominal=(), asymmetric=()):
    spans, D = np.nanmax(X, axis=0) - np.nanmin(X, axis=0), np.zeros((len(X), len(X)))
    for i, j in np.ndindex(D.shape):
        terms = [
            (w[f], a != b if f in nominal else abs(a - b) / spans[f])
            for f, (a, b) in enumerate(zip(X[i], X[j], strict=True))
            if a == a and b == b and not (f in asymmetric and a == b == 0)
        ]
        D[i, j] = sum(a * b for a, b in terms) / sum(a for a, _ in terms)
    return D


def make_mixed_table(rng, n, missing_fraction):
    X = np.c_[rng.normal(size=(n, 2)) * [1, 1e4], rng.integers(0, 4, n), rng.integers(0, 2, n)]
    X[:, 1:][rng.random((n, 3)) < missing_fraction] = np.nan
    return X


@pytest.mark.parametrize(
    ("missing_fraction", "asymmetric"), [(0, []), (0.2, []), (0, [3]), (0.2, [3])]
)
def test_every_implementation_follows_the_definition(
    any_backend, rng, missing_fraction, asymmetric
):
    X = make_mixed_table(rng, 45, missing_fraction)
    w = [1, 2, 0.3, 1]
    (put, get) = (any_backend.to_device, any_backend.to_host)
    params = {"metric": "gower", "w": w, "categorical": [2], "asymmetric": asymmetric}
    D = compute_naive_gower(X, w, [2], asymmetric)
    assert_allclose(get(pairwise_distances(put(X), **params)), D, atol=1e-14)
    assert_array_equal(get(radius_counts(put(X), 0.21, **params)), (D <= 0.21).sum(axis=1))
    index, _ = k_nearest(put(X[:9]), put(X[9:]), 3, **params)
    assert_array_equal(get(index), D[:9, 9:].argsort(axis=1)[:, :3])


@pytest.mark.parametrize("missing_fraction", [0, 0.2])
def test_methods_agree_with_the_matrix(rng, missing_fraction):
    table = pd.DataFrame(make_mixed_table(rng, 150, missing_fraction))
    table[2] = table[2].map({0: "a", 1: "b", 2: "c", 3: "d"})
    D = pairwise_distances(table, metric="gower")
    assert_array_equal(np.vstack([b for _, b in pairwise_blocks(table, metric="gower")]), D)
    for method in ("single", "average"):
        assert_allclose(linkage(table, method, "gower"), linkage(D, method, "precomputed"))
    assert_allclose(diana(table, "gower"), diana(D, "precomputed"))
    actual = DBSCAN(0.04, metric="gower").fit_predict(table)
    assert_array_equal(actual, DBSCAN(0.04, metric="precomputed").fit_predict(D))
    assert actual.max() > 0
    distance = cluster_distance(table[:60], table[60:], "average", "gower")
    assert distance == pytest.approx(D[:60, 60:].mean())


def test_rows_that_share_no_column():
    X = [[0, None], [None, "a"], [None, None], [None, None], [1, "b"]]
    D = pairwise_distances(X, metric="gower")
    assert_array_equal(D[:4, :4], [[0, 1, 1, 1], [1, 0, 1, 1], [1, 1, 0, 0], [1, 1, 0, 0]])


def test_two_tables_share_their_categories_and_ranges():
    X, Y = pd.DataFrame({"a": ["p", "q"], "b": [0, 1]}), pl.DataFrame({"a": ["q"], "b": [4]})
    assert_allclose(pairwise_distances(X, Y, "gower"), [[1], [0.375]])
    with pytest.raises(ValueError, match="has the columns"):
        pairwise_distances(X, Y.select("b", "a"), "gower")


def test_asymmetric_columns_of_any_type():
    table = pd.DataFrame({"x": [0, 1, 2], "t": [True] * 3, "s": ["no", "no", "yes"]})
    D = pairwise_distances(table, metric="gower", asymmetric=["t", "s"])
    assert_allclose(squareform(D), [0.25, 2 / 3, 0.5])
    with pytest.raises(ValueError, match="column x, which is not binary"):
        pairwise_distances(table, metric="gower", asymmetric="x")


def test_clump_search_takes_complete_tables():
    table = pd.DataFrame({"kind": list("aaabbb"), "size": [0, 1, 10, 9, 10, 10]})
    model = ClumpSearch(0.2, metric="gower").fit(table)
    assert_array_equal(model.labels_, [1, 1, 2, 0, 0, 0])
    assert_allclose(model.cluster_centers_[1], [1, 0, 0.5])
    assert_array_equal(model.predict(table), model.labels_)
    with pytest.raises(ValueError, match="missing value at row 1, column size"):
        model.predict(pd.DataFrame({"kind": ["a", "b"], "size": [1, None]}))
