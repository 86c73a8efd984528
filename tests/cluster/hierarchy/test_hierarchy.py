"""Hard cases, invalid input, the estimators, and the functions that read a linkage matrix."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn import cluster as sklearn_cluster
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from iadgpu import config_context
from iadgpu.cluster import (
    DBSCAN,
    AgglomerativeClustering,
    Diana,
    agglomerative_coefficient,
    cluster_distance,
    cut_tree,
    diana,
    linkage,
    merge_schedule,
)
from tests.backends import BACKENDS
from tests.cluster.hierarchy.trees import LINEAR_MEMORY_METHODS, SCIPY_METHODS, assert_same_tree


@parametrize_with_checks(
    [AgglomerativeClustering(), AgglomerativeClustering(linkage="average"), Diana(), DBSCAN()]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("model", "name", "values"),
    [
        (AgglomerativeClustering(), "n_clusters", [2, 3, 9]),
        (Diana(), "n_clusters", [2, 3, 9]),
        (DBSCAN(), "eps", [0.01, 0.5, 9]),
    ],
)
def test_pipeline_and_grid_search(rng, model, name, values):
    truth = np.arange(150) % 3
    X = rng.normal(size=(150, 2)) + 20 * np.eye(3)[truth, :2]
    pipeline = make_pipeline(StandardScaler(), model)
    grid = {f"{pipeline.steps[1][0]}__{name}": values}
    score = lambda fitted, X, y: adjusted_rand_score(y, fitted.fit_predict(X))  # noqa: E731
    search = GridSearchCV(pipeline, grid, scoring=score, cv=2).fit(X, truth)
    assert (search.best_index_, search.best_score_) == (1, 1)


@pytest.mark.parametrize("method", ["ward", "complete", "average", "single"])
def test_estimator_equals_scikit_learns(backend, rng, method):
    X = rng.normal(size=(120, 3))
    heights = linkage(X, method)[:, 2]
    between = heights[100:102].mean()
    for cut in {"n_clusters": 7}, {"n_clusters": None, "distance_threshold": between}:
        actual = AgglomerativeClustering(linkage=method, **cut).fit(backend.to_device(X))
        expected = sklearn_cluster.AgglomerativeClustering(
            linkage=method, compute_distances=True, **cut
        )
        expected.fit(X)
        assert adjusted_rand_score(backend.to_host(actual.labels_), expected.labels_) == 1
        assert_array_equal(actual.children_, np.sort(expected.children_, axis=1))
        assert_allclose(actual.distances_, expected.distances_)
        assert (actual.n_clusters_, actual.n_leaves_) == (expected.n_clusters_, 120)


def test_a_merge_at_the_threshold():
    X = [[0.0], [0], [1], [3]]
    for threshold, labels in (0, [0, 1, 2, 3]), (1, [0, 0, 1, 2]), (np.inf, [0, 0, 0, 0]):
        model = AgglomerativeClustering(None, linkage="single", distance_threshold=threshold)
        assert_array_equal(model.fit_predict(X), labels)
    assert_array_equal(cut_tree(linkage(X), height=1), [0, 0, 0, 1])


@pytest.mark.parametrize("method", ["average", "centroid"])
def test_cut_by_height_is_fcluster(rng, method):
    Z = linkage(rng.normal(size=(200, 6)), method)
    for height in Z[::9, 2]:
        labels = cut_tree(Z, height=height)
        assert_array_equal(labels, pd.factorize(hierarchy.fcluster(Z, height, "distance"))[0])


def test_cut_gives_exactly_k_groups(backend):
    Z = linkage(backend.to_device(np.arange(6.0)[:, None]))
    assert [len(set(cut_tree(Z, k))) for k in range(1, 7)] == [1, 2, 3, 4, 5, 6]
    inverted = linkage(backend.to_device([[0, 0], [2, 0], [1, 1.8]]), "centroid")
    assert_allclose(inverted[:, 2], [2, 1.8])
    assert_array_equal(cut_tree(inverted, 2), [0, 0, 1])


def test_schedule_and_coefficient():
    Z = linkage([[10.0], [0], [11], [2], [30]])
    table = pd.DataFrame(merge_schedule(Z))
    assert list(table) == [
        *["stage", "first", "second", "height", "size"],
        *["first_stage", "second_stage", "next_stage"],
    ]
    assert table.to_numpy().tolist() == [
        [0, 0, 2, 1, 2, -1, -1, 2],
        [1, 1, 3, 2, 2, -1, -1, 2],
        [2, 0, 1, 8, 4, 0, 1, 3],
        [3, 0, 4, 19, 5, 2, -1, -1],
    ]
    assert agglomerative_coefficient(Z) == pytest.approx(1 - (1 + 1 + 2 + 2 + 19) / 19 / 5)


@pytest.mark.parametrize("method", SCIPY_METHODS)
def test_one_and_two_rows(backend, method):
    Z = linkage(backend.to_device([[1.0, 2]]), method)
    assert (Z.shape, cut_tree(Z, 1).tolist(), len(merge_schedule(Z))) == ((0, 4), [0], 0)
    assert_array_equal(linkage(backend.to_device([[0.0, 0], [3, 4]]), method), [[0, 1, 5, 2]])


def test_cluster_distance(backend, rng):
    A, B = rng.normal(size=(30, 3)), 1 + rng.normal(size=(45, 3))
    D, center_distance = cdist(A, B), np.linalg.norm(A.mean(axis=0) - B.mean(axis=0))
    with config_context(memory_limit=8000):
        for method, params, expected in [
            ("single", {}, D.min()),
            ("complete", {}, D.max()),
            ("average", {}, D.mean()),
            ("average", {"metric": "cosine"}, cdist(A, B, "cosine").mean()),
            ("centroid", {}, center_distance),
            ("ward", {}, center_distance * np.sqrt(2 * 30 * 45 / 75)),
            ("kolmogorov", {"tau": 3}, np.mean(D**3) ** (1 / 3)),
            ("kolmogorov", {"tau": -2}, np.mean(D**-2) ** -0.5),
            ("kolmogorov", {"tau": 0}, np.exp(np.log(D).mean())),
            ("kolmogorov", {"tau": 1e15}, D.max()),
            ("kolmogorov", {"tau": -np.inf}, D.min()),
        ]:
            actual = cluster_distance(backend.to_device(A), backend.to_device(B), method, **params)
            assert actual == pytest.approx(expected, rel=1e-12)
    for tau in 0, -1:
        assert (
            cluster_distance(backend.to_device(A), backend.to_device(A), "kolmogorov", tau=tau) == 0
        )


@pytest.mark.parametrize("method", SCIPY_METHODS)
def test_survey_coordinates(backend, rng, method):
    offset = np.array([5e5, 6.2e6])
    X = rng.random((200, 2)) + offset
    assert_same_tree(linkage(backend.to_device(X), method), hierarchy.linkage(X - offset, method))
    X[7] = 0  # A row without a position.
    assert_same_tree(linkage(backend.to_device(X), method), hierarchy.linkage(X - offset, method))


@pytest.mark.parametrize("method", SCIPY_METHODS)
def test_extreme_scales_and_types(backend, method):
    huge = np.float32([[0], [1e19], [9e19], [1.2e20]])
    assert_array_equal(cut_tree(linkage(backend.to_device(huge), method), 2), [0, 0, 1, 1])
    assert linkage(backend.to_device(np.uint8([[3], [250]])), method)[0, 2] == 247
    mixed = np.array([[1e-20], [3e-20], [9e-20], [1000], [1001], [1003], [1007.5]])
    assert_same_tree(linkage(backend.to_device(mixed), method), hierarchy.linkage(mixed, method))


@pytest.mark.parametrize("method", ["single", "ward", "average"])
def test_layouts(rng, method):
    X = rng.normal(size=(60, 8))
    view = X[::-1, ::2]
    frozen = view.copy()
    frozen.flags.writeable = False
    for given in view, np.asfortranarray(view), view.astype(">f8"), frozen:
        assert_array_equal(linkage(given, method), linkage(view.copy(), method))
    assert_array_equal(view, frozen)


def test_duplicates(backend):
    Z = linkage(backend.to_device(np.repeat([[0.0], [1], [2]], 4, 0)))
    assert Z[:, 2].tolist() == [0] * 9 + [1, 1]


@pytest.mark.parametrize("d", [3, 16])
@pytest.mark.parametrize("method", LINEAR_MEMORY_METHODS)
def test_a_million_equal_rows(fast_backend, method, d):
    X = np.ones((1_000_000, d), "f4")
    X[5, 0] = 3
    Z = linkage(fast_backend.to_device(X), method)
    assert not Z[:-1, 2].any()
    assert Z[-1, 2] == pytest.approx(2 * np.sqrt(2 * 0.999999) if method == "ward" else 2)


@pytest.mark.parametrize("method", LINEAR_MEMORY_METHODS)
def test_a_lattice_in_linear_memory(method):
    X = np.indices((300, 300)).reshape(2, -1).T.astype("f4")
    linkage(X[:5000], method)
    tracemalloc.start()
    Z = linkage(X, method)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * len(X)
    assert Z[0, 2] == 1
    assert Z[-1, 3] == len(X)
    if method == "ward":  # The costs of all merges add up to the total scatter.
        assert (Z[:, 2] ** 2).sum() / 2 == pytest.approx(len(X) * X.var(axis=0, dtype=float).sum())


def test_a_chain_of_thousands(fast_backend):
    X = fast_backend.to_device((np.arange(3000.0) ** 2)[:, None])
    model = pickle.loads(pickle.dumps(AgglomerativeClustering(3, linkage="single").fit(X)))
    assert_array_equal(model.distances_, 2 * np.arange(2999) + 1)
    assert_array_equal(fast_backend.to_host(model.labels_), [0] * 2998 + [1, 2])
    assert merge_schedule(model.linkage_matrix_)["size"][-1] == 3000
    assert len(hierarchy.dendrogram(model.linkage_matrix_, 30, "lastp", no_plot=True)["ivl"]) == 30


def test_matrix_exceeding_memory_is_rejected(fast_backend, rng):
    X = fast_backend.to_device(rng.random((1_000_000, 2)))
    with pytest.raises(MemoryError, match=r"8,000,000,000,000 bytes.*single, ward, centroid"):
        linkage(X, "average")
    with config_context(memory_limit=10**6), pytest.raises(MemoryError, match="8,000,000 bytes"):
        linkage(X[:1000], "flexible")


ROWS = np.arange(12.0).reshape(6, 2) ** 2
SQUARE = squareform(pdist(ROWS))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: linkage(ROWS, "mean"), "linkage must be one of"),
        (lambda: linkage(ROWS, "ward", "cityblock"), "needs Euclidean"),
        (lambda: linkage(ROWS, "kolmogorov"), "needs its exponent tau"),
        (lambda: linkage(ROWS, "average", tau=2), "tau is for"),
        (lambda: linkage(ROWS, "flexible", beta=1), "beta must be"),
        (lambda: linkage(ROWS, "flexible", beta=0, coefficients=(1, 1, 1, 1)), "not both"),
        (lambda: linkage(ROWS, "flexible", coefficients=(1, 1)), "four numbers"),
        (lambda: linkage(ROWS, "flexible", coefficients=(-1, 0, 0, 0)), "negative height"),
        (lambda: linkage(ROWS, "flexible", coefficients=(1e200, 1e200, 0, 0)), "overflowed"),
        (lambda: linkage(ROWS * [1, np.nan]), "NaN at row 0, column 1"),
        (lambda: linkage(ROWS * 1e100, metric="power", p=8, r=1), "overflowed"),
        (lambda: linkage(ROWS[:0]), "0 sample"),
        (lambda: linkage(np.arange(4.0)), "condensed"),
        (lambda: linkage([1, -1, 2]), "negative"),
        (lambda: linkage([1, np.nan, 2]), "NaN"),
        (lambda: linkage(ROWS, metric="precomputed"), "must be square"),
        (lambda: linkage(np.triu(SQUARE), metric="precomputed"), "symmetric"),
        (lambda: linkage(1 / (1 + SQUARE), metric="precomputed"), "diagonal"),
        (lambda: linkage(ROWS, sample_weight=[1, -1, 1, 1, 1, 1]), "negative"),
        (lambda: AgglomerativeClustering(7).fit(ROWS), "n_clusters=7"),
        (lambda: AgglomerativeClustering(distance_threshold=1).fit(ROWS), "Exactly one"),
        (lambda: Diana(None, distance_threshold=-1).fit(ROWS), "distance_threshold"),
        (lambda: cut_tree(linkage(ROWS)), "exactly one"),
        (lambda: cut_tree(ROWS, 2), "linkage matrix"),
        (lambda: cut_tree([[0, 1, 1, 2], [0, 2, 1, 2]], 2), r"Z\[1\] references cluster 0"),
        (lambda: merge_schedule([[0, 9, 1, 2]]), r"Z\[0\] references cluster 9"),
        (lambda: cluster_distance(ROWS, ROWS, "median"), "depends on how"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("method", ["single", "ward"])
def test_rounds_leave_the_rows_on_the_device(rng, downloads, monkeypatch, method):
    monkeypatch.setattr(
        "iadgpu.cluster._hierarchy.point_linkage._should_use_round", lambda pairs, *_: pairs > 0
    )
    monkeypatch.setattr("iadgpu.cluster._hierarchy.point_linkage._MAX_MATRIX_CLUSTERS", 16)
    X = rng.normal(size=(200, 90))
    linkage(BACKENDS.get("cupy", BACKENDS["strict"]).to_device(X), method)
    assert max(downloads) < X.nbytes / 3


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        (lambda X: linkage(X, "centroid"), (20_000, 40)),
        (lambda X: linkage(X, "kolmogorov", tau=3), (12_000, 2)),
        (lambda X: linkage(X, "single", "cityblock"), (100_000, 40)),
        (diana, (100_000, 3)),
    ],
)
def test_ctrl_c(rng, ctrl_c, call, shape):
    X = rng.normal(size=shape)
    call(X[:1500])
    assert ctrl_c(lambda: call(X), after=1) < 1.5
