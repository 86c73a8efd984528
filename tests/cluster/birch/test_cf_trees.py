"""BIRCH and TwoStep, against transcriptions of their definitions."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.stats import entropy
from sklearn.metrics import adjusted_rand_score

from iadgpu.cluster import Birch, TwoStep
from iadgpu.cluster._birch.twostep import choose_cluster_count


def sort_by_first_column(rows):
    return rows[np.argsort(rows[:, 0])]


def test_a_leaf_follows_the_definition(any_backend, rng):
    X, w, groups = rng.normal(size=(70, 3)), rng.integers(1, 4, 70), []
    for row, weight in zip(X, w, strict=True):
        near = min(groups, key=lambda g: np.sum((np.mean(g, axis=0) - row) ** 2), default=None)
        if near is not None and np.var(near + [row] * weight, axis=0).sum() <= 0.8**2:
            near += [row] * weight
        else:
            groups.append([row] * weight)
    model = Birch(3, threshold=0.8).fit(any_backend.to_device(X), sample_weight=w)
    get = any_backend.to_host
    assert_allclose(get(model.subcluster_centers_), [np.mean(g, axis=0) for g in groups])
    assert_array_equal(get(model.subcluster_weights_), [len(g) for g in groups])
    radii = [np.var(g, axis=0).sum() ** 0.5 for g in groups]
    assert_allclose(get(model.subcluster_radii_), radii, atol=1e-12)

    def compute_cost(pair):
        return sum(s * np.var(g, axis=0).sum() * len(g) for s, g in pair)

    while len(groups) > 3:
        trials = combinations(range(len(groups)), 2)
        i, j = min(
            trials,
            key=lambda t: compute_cost(
                [(1, groups[t[0]] + groups[t[1]]), *((-1, groups[x]) for x in t)]
            ),
        )
        groups[i] += groups.pop(j)
    centers = np.array([np.mean(g, axis=0) for g in groups])
    assert_allclose(get(model.cluster_centers_), centers)
    assert_array_equal(get(model.labels_), cdist(X, centers).argmin(axis=1))


@pytest.mark.parametrize("branching", [3, 8, 50])
def test_a_deep_tree_equals_scikit_learn(rng, branching):
    X, options = rng.normal(size=(3000, 2)), {"threshold": 0.05, "branching_factor": branching}
    expected = sklearn.cluster.Birch(n_clusters=None, **options).fit(X).subcluster_centers_
    actual = Birch(None, **options).fit(X).subcluster_centers_
    assert_allclose(sort_by_first_column(actual), sort_by_first_column(expected), atol=1e-9)


@pytest.mark.parametrize("d", [1, 3, 40])
def test_rebuilds_preserve_rows_for_any_batch_size(rng, d):
    X = rng.normal(size=(5000, d))
    whole, parts = Birch(4, max_subclusters=200).fit(X), Birch(4, max_subclusters=200)
    for batch in np.split(X, [7, 201, 2500]):
        parts.partial_fit(batch)
    assert_array_equal(parts.subcluster_centers_, whole.subcluster_centers_)
    w, centers, radii = (
        whole.subcluster_weights_,
        whole.subcluster_centers_,
        whole.subcluster_radii_,
    )
    assert 40 < len(w) <= 200
    assert radii.max() <= whole.threshold_ * (1 + 1e-12)
    assert_allclose(w @ centers, X.sum(axis=0))
    assert w @ (radii**2 + (centers**2).sum(axis=1)) == pytest.approx((X**2).sum())
    assert len(parts.set_params(n_clusters=7).partial_fit().cluster_centers_) == 7


@pytest.mark.parametrize("options", [{"threshold": 0.5}, {"max_subclusters": 50}])
def test_birch_ignores_the_origin(options):
    X = np.random.default_rng(0).normal(size=(500, 2))
    near, far = (Birch(**options).fit(rows) for rows in (X, X + 1e8))
    assert_array_equal(far.subcluster_weights_, near.subcluster_weights_)
    assert_array_equal(far.labels_, near.labels_)


def make_mixed_table(rng, n):
    groups = rng.integers(0, 3, n)
    kind = np.where(rng.random(n) < 0.9, groups, rng.integers(0, 3, n))
    return np.c_[rng.normal(size=(n, 2)) * [1, 1e5] + groups[:, None] * [6, 5e5], kind], groups


def test_twostep_follows_the_definition(any_backend, rng):
    X, _ = make_mixed_table(rng, 24)

    def compute_loss(rows):
        spread = np.log(X[:, :2].var(axis=0) + X[rows, :2].var(axis=0)).sum() / 2
        return len(rows) * (spread + entropy(np.unique(X[rows, 2], return_counts=True)[1]))

    def compute_distance(a, b):
        return compute_loss(a + b) - compute_loss(a) - compute_loss(b)

    groups, bic, heights = [[i] for i in range(24)], [], []
    while groups:
        bic.insert(0, 2 * sum(map(compute_loss, groups)) + len(groups) * (4 + 2) * np.log(24))
        if len(groups) == 4:
            final = list(groups)
        if len(groups) == 1:
            break
        a, b = min(combinations(groups, 2), key=lambda pair: compute_distance(*pair))
        heights.insert(0, compute_distance(a, b))
        groups = [g for g in groups if g not in (a, b)] + [a + b]
    model = TwoStep(4, categorical_features=[2]).fit(any_backend.to_device(X))
    labels = [np.argmin([compute_distance(g, [i]) for g in final]) for i in range(24)]
    assert adjusted_rand_score(labels, any_backend.to_host(model.labels_)) == 1
    assert_allclose(np.diff(model.bic_), np.diff(bic)[:14])
    assert_allclose(model.distance_ratios_[1:], np.divide(heights[:14], heights[1:15]))


def test_the_count_follows_spss():
    bic = -np.cumsum([0, 100, 50, 30, 3, 2.0])
    assert (
        choose_cluster_count(bic, np.array([np.nan, 2, 3, 1, 9, 9])) == 3
    )  # BIC is flat from 4 on.
    assert choose_cluster_count(bic, np.array([np.nan, 2.2, 1, 2, 9, 9])) == 4  # No ratio is clear.
    assert choose_cluster_count(-bic, np.ones(6)) == 1


def test_twostep_finds_groups_of_large_table_with_missing_values(rng):
    X, groups = make_mixed_table(rng, 20_000)
    table = pd.DataFrame(X[np.argsort(groups)]).assign(constant=1.0).rename(columns=str)
    table["2"] = np.where(rng.random(20_000) < 0.01, None, "k" + table["2"].astype(str))
    table.loc[::100, "0"] = np.nan
    model = TwoStep(3, random_state=0).fit(table)
    assert adjusted_rand_score(np.sort(groups), model.labels_) > 0.75
    assert_array_equal(model.predict(table[::7]), model.labels_[::7])
    assert model.predict(table[:1].assign(**{"2": "unseen"}))[0] == model.labels_[0]
    assert TwoStep(random_state=0).fit(X[:, :2]).n_clusters_ == 3


def test_twostep_labels_outliers(rng):
    X = np.r_[rng.normal(size=(3000, 2)), rng.normal(20, size=(3000, 2)), [[-40, 60], [60, -40]]]
    labels = TwoStep(2, outlier_share=0.25, random_state=0).fit_predict(X)
    assert_array_equal(labels[-2:], -1)
    assert adjusted_rand_score(np.arange(6000) // 3000, labels[:-2]) == 1


def test_twostep_rejects_identifiers():
    with pytest.raises(ValueError, match="column id alone has 5,000"):
        TwoStep().fit(pd.DataFrame({"id": [f"c{i}" for i in range(5000)]}))
