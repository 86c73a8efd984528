"""Agglomerative trees against SciPy, R and a replay of the definition, on every engine."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist, squareform

from iadgpu import config_context
from iadgpu.cluster import agglomerative_coefficient, cut_tree, linkage
from tests.cluster.hierarchy.trees import LINEAR_MEMORY_METHODS, SCIPY_METHODS, assert_same_tree
from tests.tuning import set_tuning

PARAMS = {"flexible": {"beta": -0.25}, "kolmogorov": {"tau": 2.5}}
ALL_METHODS = [*SCIPY_METHODS, *PARAMS]


@pytest.fixture(params=["default", "in rounds"])
def engine(request, monkeypatch):
    """Small input goes to the host's loops, unless rounds are forced."""
    if request.param == "in rounds":
        monkeypatch.setattr(
            "iadgpu.cluster._hierarchy.point_linkage._should_use_round", lambda pairs, *_: pairs > 0
        )
        monkeypatch.setattr("iadgpu.cluster._hierarchy.point_loop._MIN_REBUILD_SIZE", 8)
        monkeypatch.setattr("iadgpu.cluster._hierarchy.point_linkage._MAX_MATRIX_CLUSTERS", 4)
        set_tuning(monkeypatch, max_host_clusters=5)
        set_tuning(monkeypatch, min_linkage_round_work=1)


def assert_merges_are_minimal(Z, X, method, w=None, tau=None, beta=None, coefficients=None):
    """Every merge is a minimum at its step, with distances taken from the members where defined."""
    X, n = np.asarray(X, float), len(X)
    w, D = np.ones(n) if w is None else w, cdist(X, X)
    members, points = {i: [i] for i in range(n)}, dict(enumerate(X))
    alphas = coefficients or (beta is not None and ((1 - beta) / 2, (1 - beta) / 2, beta, 0))

    def compute_direct_distance(i, j):
        A, B = members[i], members[j]
        distances, weights = D[np.ix_(A, B)], np.outer(w[A], w[B])
        center_distance = np.linalg.norm(points[i] - points[j])
        if method in ("centroid", "median", "ward"):
            return center_distance * (
                np.sqrt(2 / (1 / w[A].sum() + 1 / w[B].sum())) if method == "ward" else 1
            )
        if method == "kolmogorov" and tau == 0:
            return np.exp(np.average(np.log(distances), weights=weights))
        if method in ("average", "kolmogorov"):
            return np.average(distances ** (tau or 1), weights=weights) ** (1 / (tau or 1))
        return distances.max() if method == "complete" else distances.min()

    between = {frozenset((i, j)): compute_direct_distance(i, j) for i in range(n) for j in range(i)}
    for step, (a, b, height, size) in enumerate(Z):
        a, b = sorted((int(a), int(b)), key=lambda c: min(members[c]))
        center_distance = between[frozenset((a, b))]
        assert center_distance == pytest.approx(height, rel=1e-12, abs=1e-14)
        assert center_distance <= min(between.values()) * (1 + 1e-12) + 1e-14
        rows = members[n + step] = members[a] + members[b]
        assert size == len(rows)
        mean = np.average(X[rows], axis=0, weights=w[rows])
        points[n + step] = (points[a] + points[b]) / 2 if method == "median" else mean
        del members[a], members[b], between[frozenset((a, b))]
        for k in set(members) - {n + step}:
            x, y = between.pop(frozenset((k, a))), between.pop(frozenset((k, b)))
            c = alphas or (0.5, 0.5, 0, 0)
            updated = c[0] * x + c[1] * y + c[2] * center_distance + c[3] * abs(x - y)
            by_update = method in ("weighted", "flexible")
            between[frozenset((k, n + step))] = (
                updated if by_update else compute_direct_distance(k, n + step)
            )


@pytest.mark.parametrize("d", [2, 17])
@pytest.mark.parametrize("method", SCIPY_METHODS)
def test_scipy_tree(any_backend, engine, rng, method, d):
    X = rng.normal(size=(70, d))
    Z = linkage(any_backend.to_device(X), method)
    assert isinstance(Z, np.ndarray)
    assert_same_tree(Z, hierarchy.linkage(X, method))


@pytest.mark.parametrize(("n", "d"), [(4100, 1), (4100, 3), (2500, 8), (2500, 33)])
@pytest.mark.parametrize("method", SCIPY_METHODS)
def test_scipy_tree_of_thousands(fast_backend, rng, method, n, d):
    X = rng.normal(size=(n, d)) + 6 * rng.normal(size=(9, d))[rng.integers(9, size=n)]
    X = X.astype("f4") if d > 1 else X
    Z = linkage(fast_backend.to_device(X), method)
    assert_same_tree(Z, hierarchy.linkage(X.astype(float), method), rtol=1e-9)


@pytest.mark.parametrize("method", ALL_METHODS)
def test_every_merge_of_tied_rows_is_a_minimum(any_backend, engine, method):
    X = np.random.default_rng(0).integers(1, 6, (60, 4))
    Z = linkage(any_backend.to_device(X), method, **PARAMS.get(method, {}))
    assert_merges_are_minimal(Z, X, method, **PARAMS.get(method, {}))


@pytest.mark.parametrize("method", ALL_METHODS)
def test_back_ends_agree_on_ties(any_backend, monkeypatch, method):
    X, params = np.random.default_rng(0).integers(1, 6, (60, 4)), PARAMS.get(method, {})
    Z = linkage(any_backend.to_device(X), method, **params)
    monkeypatch.undo()
    assert_same_tree(Z, linkage(X, method, **params))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("method", ALL_METHODS)
def test_replay_on_lattices_with_weights(engine, method, seed):
    rng = np.random.default_rng(seed)
    n, d = rng.integers(2, 70), rng.choice([1, 2, 3, 12])
    X, w = rng.integers(0, rng.integers(2, 9), (n, d)), rng.choice([0.25, 1, 1, 3], n)
    params = PARAMS.get(method, {})
    assert_merges_are_minimal(linkage(X, method, sample_weight=w, **params), X, method, w, **params)


@pytest.mark.parametrize("tau", [-3, -0.5, 0, 0.5, 2])
def test_power_means(any_backend, engine, rng, tau):
    X = rng.normal(size=(40, 3))
    assert_merges_are_minimal(
        linkage(any_backend.to_device(X), "kolmogorov", tau=tau), X, "kolmogorov", tau=tau
    )


@pytest.mark.parametrize(
    ("tau", "method"), [(1, "average"), (np.inf, "complete"), (-np.inf, "single")]
)
def test_power_means_at_their_limits(rng, tau, method):
    X = 1e6 * rng.normal(size=(30, 2))
    expected = hierarchy.linkage(X, method)
    assert_same_tree(linkage(X, "kolmogorov", tau=tau), expected)
    near = linkage(X, "kolmogorov", tau=np.clip(tau + 1e-9, -1e6, 1e6))
    assert_same_tree(near, expected, rtol=1e-4)


def test_four_coefficients(rng):
    X = rng.normal(size=(40, 3))
    complete = linkage(X, "flexible", coefficients=(0.5, 0.5, 0, 0.5))
    assert_same_tree(complete, hierarchy.linkage(X, "complete"))
    uneven = (0.7, 0.4, -0.1, 0.2)
    assert_merges_are_minimal(
        linkage(X, "flexible", coefficients=uneven), X, "flexible", coefficients=uneven
    )


@pytest.mark.parametrize("name", ["swiss", "usarrests"])
def test_agnes_in_r(backend, shared, name):
    golden = json.loads(shared(f"golden/agnes_flexible_{name}.json").read_text())
    for case in golden["cases"]:
        X, answer = backend.to_device(golden["data"]["X"]), case["answer"]
        Z = linkage(X, "flexible", case["params"]["metric"], beta=case["params"]["beta"])
        assert_allclose(Z[:, 2], answer["heights"], rtol=1e-12)
        assert_allclose(hierarchy.cophenet(Z), answer["cophenetic"], rtol=1e-12)
        assert agglomerative_coefficient(Z) == pytest.approx(answer["agglomerative_coefficient"])
        for k, labels in answer["cuts"].items():
            assert len(set(zip(cut_tree(Z, int(k)), labels, strict=True))) == int(k)


@pytest.mark.parametrize("method", ["single", "average"])
@pytest.mark.parametrize(
    ("metric", "params"),
    [
        ("cityblock", {}),
        ("chebyshev", {}),
        ("sqeuclidean", {}),
        ("minkowski", {"p": 1.5}),
        ("euclidean", {"w": [1, 5, 0.2, 0, 1]}),
        ("mahalanobis", {}),
        ("cosine", {}),
        ("correlation", {}),
    ],
)
def test_metrics(backend, rng, method, metric, params):
    X = rng.normal(size=(80, 5))
    expected = hierarchy.linkage(pdist(X, metric, **params), method)
    assert_same_tree(linkage(backend.to_device(X), method, metric, **params), expected, rtol=1e-9)


@pytest.mark.parametrize("metric", ["hamming", "jaccard", "cosine"])
def test_single_linkage_of_binary_rows(backend, rng, metric):
    X = rng.random((90, 6)) < 0.4
    X[:3] = 0
    with np.errstate(invalid="ignore"):
        D = np.nan_to_num(pdist(X.astype(float), metric), nan=1)
    expected = hierarchy.cophenet(hierarchy.linkage(D, "single"))
    assert_allclose(
        hierarchy.cophenet(linkage(backend.to_device(X), "single", metric)), expected, atol=1e-15
    )


@pytest.mark.parametrize("method", ["ward", "centroid", "median"])
def test_weighted_features_and_mahalanobis(rng, engine, method):
    X, w = rng.normal(size=(80, 3)), np.array([1, 9, 0.25])
    assert_same_tree(linkage(X, method, w=w), hierarchy.linkage(X * np.sqrt(w), method))
    expected = hierarchy.linkage(pdist(X, "mahalanobis"), method)
    assert_same_tree(linkage(X, method, "mahalanobis"), expected, rtol=1e-9)


@pytest.mark.parametrize("method", ALL_METHODS)
def test_precomputed_distances(any_backend, engine, rng, method):
    X, w, params = rng.normal(size=(40, 3)), rng.integers(0, 4, 40), PARAMS.get(method, {})
    for weights in None, w:
        expected = linkage(X, method, sample_weight=weights, **params)
        for D, metric in (pdist(X), "euclidean"), (squareform(pdist(X)), "precomputed"):
            given = any_backend.to_device(D.copy())
            Z = linkage(given, method, metric, sample_weight=weights, **params)
            assert_same_tree(Z, expected, rtol=1e-9)
            assert_array_equal(any_backend.to_host(given), D)


@pytest.mark.parametrize("method", SCIPY_METHODS)
def test_a_weight_counts_as_copies(backend, rng, method):
    X, w = rng.normal(size=(50, 3)), rng.integers(0, 4, 50)
    Z = linkage(backend.to_device(X), method, sample_weight=backend.to_device(w))
    expected = hierarchy.linkage(X.repeat(w, axis=0), method)
    heights = squareform(hierarchy.cophenet(Z))
    rows = np.arange(50).repeat(w)
    assert_allclose(
        squareform(heights[np.ix_(rows, rows)]), hierarchy.cophenet(expected), atol=1e-12
    )
    nearest = np.flatnonzero(w)[cdist(X, X[w > 0]).argmin(axis=1)]
    assert not heights[np.arange(50), nearest].any()
    assert hierarchy.is_valid_linkage(Z)


@pytest.mark.parametrize("method", ALL_METHODS)
def test_result_is_independent_of_threads_and_block_size(fast_backend, rng, method):
    n = 20_000 if method in LINEAR_MEMORY_METHODS else 600
    X, params = fast_backend.to_device(rng.integers(0, 400, (n, 2))), PARAMS.get(method, {})
    with config_context(threads=1, memory_limit=3_000_000):
        expected = linkage(X, method, **params)
    with config_context(threads=5):
        assert_array_equal(linkage(X, method, **params), expected)


def test_rounds_and_the_host_loop_build_one_ward_tree(rng, monkeypatch):
    X = rng.integers(0, 2**20, (60_000, 3))
    in_rounds = linkage(X, "ward")
    monkeypatch.setattr(
        "iadgpu.cluster._hierarchy.point_linkage._should_use_round", lambda *_: False
    )
    assert_array_equal(linkage(X, "ward"), in_rounds)
