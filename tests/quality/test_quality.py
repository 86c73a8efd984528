"""Each measure against a naive computation, R, SciPy or scikit-learn."""

import json
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn import metrics

from iadgpu import config_context, quality
from iadgpu.cluster import DBSCAN, AgglomerativeClustering, KMeans, KMedoids


@pytest.fixture
def labelled(rng):
    """Clusters 0, 3 and 7, the singleton 9, and noise."""
    labels = np.r_[rng.choice([0, 3, 7, -1], 59), 9]
    return rng.normal(size=(60, 3)) + labels[:, None] / 3 + 1e5, labels


@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_measures_follow_their_definitions(any_backend, labelled, metric):
    groups = [labelled[0][labelled[1] == c] for c in (0, 3, 7, 9)]
    (X, labels), n = map(any_backend.to_device, labelled), sum(map(len, groups))
    center_distances = [cdist(g, [g.mean(axis=0)], metric) for g in groups]
    summary = quality.cluster_summary(X, labels, metric)
    assert (summary.cluster.tolist(), summary.n_noise) == ([0, 3, 7, 9], 60 - n)
    assert_allclose(summary.radius, [g.max() for g in center_distances])
    assert_allclose(summary.rmsd, [np.mean(g**2) ** 0.5 for g in center_distances])
    assert_allclose(summary.overall_mean, np.vstack(groups).mean(axis=0), rtol=1e-14)
    assert_allclose(
        quality.within_variance(X, labels, metric), sum((g**2).sum() for g in center_distances)
    )
    pairs = [cdist(g, g, metric) for g in groups]
    assert_allclose(
        quality.within_pairwise(X, labels, metric), sum((D**2).sum() for D in pairs) / 2
    )
    for m in (0.5, 2):
        expected = (sum((D**m).sum() / len(D) for D in pairs) / n) ** (1 / m)
        assert_allclose(quality.mean_scatter(X, labels, m, metric), expected)
    assert_allclose(quality.mean_scatter(X, labels, np.inf, metric), max(D.max() for D in pairs))
    expected = sum(len(g) / n * np.linalg.det(np.cov(g.T)) for g in groups[:3])
    assert_allclose(quality.generalized_variance(X, labels), expected)


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "precomputed"])
def test_silhouette_and_calinski_harabasz(any_backend, labelled, metric):
    (X, labels), is_clustered = labelled, labelled[1] >= 0
    D = cdist(X, X, "euclidean" if metric == "precomputed" else metric)
    expected = np.zeros(60)
    expected[is_clustered] = metrics.silhouette_samples(
        D[is_clustered][:, is_clustered], labels[is_clustered], metric="precomputed"
    )
    data = any_backend.to_device(D if metric == "precomputed" else X)
    with config_context(memory_limit=1e5):
        assert_allclose(
            any_backend.to_host(quality.silhouette_samples(data, labels, metric)), expected
        )
    assert_allclose(quality.silhouette(data, labels, metric), expected[is_clustered].mean())
    ratio = metrics.calinski_harabasz_score(X[is_clustered], labels[is_clustered])
    assert_allclose(quality.calinski_harabasz(any_backend.to_device(X), labels), ratio)


def test_silhouette_of_many_clusters_in_float32(backend, rng):
    X, labels = rng.normal(size=(700, 30)).astype(np.float32), rng.integers(0, 100, 700)
    expected = metrics.silhouette_score(X.astype(np.float64), labels)
    assert quality.silhouette(backend.to_device(X), labels) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("name", ["iris", "mtcars"])
def test_anova_and_hotelling_equal_r(shared, backend, name):
    golden = json.loads(shared(f"golden/anova_{name}.json").read_text())
    actual = quality.anova(backend.to_device(golden["data"]["X"]), golden["data"]["labels"])
    for key, expected in golden["cases"][0]["answer"].items():
        field = {"F": "statistic", "p_value": "pvalue"}.get(key, key)
        assert_allclose(getattr(actual, field), expected, rtol=1e-9)
    golden = json.loads(shared(f"golden/hotelling_{name}.json").read_text())
    X, labels = np.array(golden["data"]["X"]), np.array(golden["data"]["labels"])
    for case in golden["cases"]:
        actual = quality.hotelling(
            *(backend.to_device(X[labels == g]) for g in case["params"]["groups"])
        )
        expected = [case["answer"][key] for key in ("T2", "F", "df1", "df2", "p_value")]
        assert_allclose(
            [actual.statistic, actual.F, actual.df1, actual.df2, actual.pvalue], expected
        )


def test_hotelling_in_one_dimension_and_singular(rng):
    A, B = rng.normal(size=(12, 1)), rng.normal(1, size=(9, 1))
    t = stats.ttest_ind(A[:, 0], B[:, 0])
    for add_columns in (lambda x: x), (lambda x: np.c_[x, 3 * x, np.full(len(x), 0.1)]):
        actual = quality.hotelling(add_columns(A), add_columns(B), alpha=0.01)
        assert_allclose([actual.statistic, actual.pvalue], [t.statistic**2, t.pvalue])
        assert_allclose(actual.critical_value, stats.t.ppf(0.995, 19) ** 2)
    assert quality.hotelling(np.c_[A, A * 0], np.c_[B, B * 0 + 1]).statistic == np.inf
    with pytest.raises(ValueError, match="too few"):
        quality.hotelling(rng.normal(size=(3, 9)), rng.normal(size=(3, 9)))


def test_degenerate_partitions_have_stated_results():
    X, labels = np.array([[0.1, 0], [0.1, 0], [0.1, 1], [0.1, 1]]), ["a", "a", "b", "b"]
    actual = quality.anova(X, labels)
    assert_array_equal([actual.statistic, actual.pvalue], [[0, np.inf], [1, 0]])
    assert quality.calinski_harabasz(X, labels) == np.inf
    assert quality.silhouette(X[:, :1], labels) == quality.silhouette(X, range(4)) == 0
    assert quality.generalized_variance(X, [0] * 4) == quality.mean_scatter(X, labels, 1) == 0
    for invalid_labels, cause in (
        ([0, 0, -1, -1], "2 cluster"),
        ([0, 1], "4 rows"),
        ([0, 1, np.nan, 0], "row 2"),
    ):
        with pytest.raises(ValueError, match=cause):
            quality.silhouette(X, invalid_labels)


def test_concentration():
    labels, fractions = [0] * 6 + [5] * 3 + [9, -1], np.repeat([0.6, 0.3, 0.1], [6, 3, 1])
    actual = [quality.concentration(labels, m) for m in (-1, np.inf, -np.inf, 0, 3)]
    assert_allclose(actual, [1 / 3, 0.6, 0.1, stats.gmean(fractions), stats.pmean(fractions, 3)])


@pytest.mark.parametrize("seed", range(6))
def test_match_rate_is_the_best_matching(seed):
    a, b = np.random.default_rng(seed).integers(-1, [[2 + seed % 4], [4]], (2, 25))
    best = max(np.mean(np.array([*order, -1])[a] == b) for order in permutations(range(5)))
    assert quality.match_rate(a, b) == quality.match_rate(b, a) == pytest.approx(best)


def make_blobs(rng, k, n=240):
    return rng.normal(size=(n, k)) + 12 * np.eye(k)[np.arange(n) % k]


def test_choose_k(backend, rng):
    X = make_blobs(rng, 4, 120)
    tree = AgglomerativeClustering()
    actual = quality.choose_k(backend.to_device(X), 6, estimator=tree)
    labels = tree.set_params(n_clusters=3).fit_predict(X)
    relative_scatter = quality.mean_scatter(X, labels) / quality.mean_scatter(X, labels * 0)
    assert_allclose(
        actual.criterion[1], relative_scatter + 1 / 6 / quality.concentration(labels, 2)
    )
    assert_allclose(actual.calinski_harabasz[1], metrics.calinski_harabasz_score(X, labels))
    assert actual.best_k == quality.choose_k(X, sample_size=60, random_state=0).best_k == 4
    medoids = KMedoids(metric="precomputed", random_state=0)
    assert quality.choose_k(cdist(X, X), 5, estimator=medoids, sample_size=60).best_k == 4


def test_stability_distinguishes_clusters_from_noise(backend, rng):
    stable = quality.stability(
        KMeans(3, n_init=3), backend.to_device(make_blobs(rng, 3, 90)), random_state=0
    )
    assert stable.overall == pytest.approx(1)
    assert_allclose(stable.per_cluster, 1)
    noise = quality.stability(KMeans(5, random_state=0), rng.normal(size=(300, 6)), random_state=0)
    assert noise.overall < 0.7
    X = make_blobs(rng, 2)
    for model in KMedoids(2, metric="precomputed"), DBSCAN(4, metric="precomputed"):
        assert quality.stability(model, cdist(X, X), n_repeats=2, random_state=0).overall > 0.99


def test_association(rng):
    labels = rng.integers(-1, 3, 200)
    table = pd.DataFrame({"n": rng.normal(labels), "c": rng.choice(list("abc"), 200), "same": "x"})
    table.loc[::7, ["n", "c"]] = None
    actual, is_clustered = quality.association(labels, table), (labels >= 0) & table["n"].notna()
    F = stats.f_oneway(*(table["n"][is_clustered & (labels == c)] for c in range(3)))
    counts = pd.crosstab(labels[is_clustered], table["c"][is_clustered].to_numpy()).to_numpy()
    chi2 = stats.chi2_contingency(counts)
    assert_allclose(actual.statistic, [F.statistic, chi2.statistic, 0])
    assert_allclose(actual.pvalue, [F.pvalue, chi2.pvalue, 1])
    assert_allclose(actual.effect[1], stats.contingency.association(counts))
    assert_array_equal(actual.tables["c"].counts, counts)


def test_records_print_and_convert(rng):
    X = pd.DataFrame(make_blobs(rng, 2), columns=["size", "b"])
    actual = quality.compare([KMeans(2), KMeans(1), AgglomerativeClustering(2)], X)
    assert actual.to_frame().to_numpy()[1].tolist() == ["KMeans 0", "AgglomerativeClustering", 1, 1]
    assert_array_equal(actual.match_rate, [0.5, 1, 0.5])
    summary = quality.cluster_summary(X, actual.labels["KMeans 0"])
    assert summary.to_frame()["size"].tolist() == [120, 120, 240]
    assert repr(summary).splitlines()[1].split()[-4:] == ["mean", "size", "mean", "b"]
    test = quality.hotelling(X[:100], X[100:])
    assert test.to_frame().shape == (1, 7)
    assert "df1: 2" in repr(test)
