"""KMeans against naive float64 definitions, scikit-learn and R."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import cluster as reference
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from iadgpu import config_context
from iadgpu._ops.search.assign import should_use_scan
from iadgpu._ops.validation import compute_column_ranges
from iadgpu.cluster import KMeans
from tests.backends import BACKENDS
from tests.cluster.kmeans.reference import (
    ALGORITHMS,
    METRICS,
    compute_reference_means,
    make_blobs,
    normalize_rows,
    run_reference_lloyd,
)


def run_reference_macqueen(X, weights, centers, metric, **params):
    points, k = normalize_rows(X) if metric == "cosine" else X, len(centers)
    labels, previous = cdist(X, centers, metric, **params).argmin(axis=1), None
    while not np.array_equal(labels, previous):
        previous = labels.copy()
        centers = compute_reference_means(points, weights, labels, k)
        for i in range(len(X)):
            labels[i] = cdist(X[i : i + 1], centers, metric, **params).argmin()
            if labels[i] != previous[i]:
                centers = compute_reference_means(points, weights, labels, k)
    return labels, normalize_rows(centers) if metric == "cosine" else centers


def run_reference_online(X, weights, k, n_passes, metric, **params):
    """The centres after `n_passes` from the first `k` rows."""
    points = normalize_rows(X) if metric == "cosine" else X
    sums, masses = points[:k] * weights[:k, None], weights[:k].copy()
    labels = np.arange(len(X))
    for step in range(k, n_passes * len(X)):
        i = step % len(X)
        labels[i] = j = cdist(X[i : i + 1], sums / masses[:, None], metric, **params).argmin()
        sums[j] += weights[i] * points[i]
        masses[j] += weights[i]
    centers = compute_reference_means(points, weights, labels, k)
    return normalize_rows(centers) if metric == "cosine" else centers


def compute_reference_inertia(X, weights, centers, metric, **params):
    return weights @ cdist(X, centers, metric, **params).min(axis=1) ** (2 - (metric == "cosine"))


@pytest.fixture(params=["euclidean", "weighted", "mahalanobis", "given VI", "cosine"])
def problem(request, rng):
    """Rows, weights, the metric and its parameters for KMeans, and the parameters for SciPy."""
    X, weights = make_blobs(rng, 120, 3, 4, spread=1.5) * [1, 3, 0.5], rng.integers(1, 5, 120) / 1.0
    match request.param:
        case "weighted":
            params = {"w": np.array([2.0, 0.3, 1.0])}
            return X, weights, "euclidean", params, params
        case "mahalanobis":
            VI = np.linalg.inv(np.cov(X.T, fweights=weights))
            return X, weights, "mahalanobis", None, {"VI": VI}
        case "given VI":
            params = {"VI": np.array([[2, 0.3, 0], [0.3, 0.2, 0.1], [0, 0.1, 3]])}
            return X, weights, "mahalanobis", params, params
    return X, weights, request.param, None, {}


@pytest.mark.parametrize(
    ("algorithm", "oracle"), [("lloyd", run_reference_lloyd), ("macqueen", run_reference_macqueen)]
)
def test_fit_follows_the_definition(backend, problem, algorithm, oracle):
    X, weights, metric, given, params = problem
    model = KMeans(5, init=X[:5], tol=0, algorithm=algorithm, metric=metric, metric_params=given)
    actual = model.fit_predict(backend.to_device(X), sample_weight=backend.to_device(weights))

    labels, centers = oracle(X, weights, X[:5], metric, **params)
    assert_array_equal(backend.to_host(actual), labels.astype(np.int32), strict=True)
    assert_allclose(backend.to_host(model.cluster_centers_), centers, atol=1e-12, strict=True)
    assert model.inertia_ == pytest.approx(
        compute_reference_inertia(X, weights, centers, metric, **params)
    )


@pytest.mark.parametrize("n_passes", [1, 2])
def test_online_follows_the_definition(backend, problem, n_passes):
    X, weights, metric, given, params = problem
    model = KMeans(5, init="first", algorithm="online", max_iter=n_passes, tol=0)
    model.set_params(metric=metric, metric_params=given).fit(backend.to_device(X), None, weights)

    centers = run_reference_online(X, weights, 5, n_passes, metric, **params)
    assert_allclose(backend.to_host(model.cluster_centers_), centers, atol=1e-12)
    assert_array_equal(
        backend.to_host(model.labels_), cdist(X, centers, metric, **params).argmin(1)
    )


@pytest.mark.parametrize("k", [2, 17])
def test_no_single_move_improves_on_hartigan_wong(problem, k):
    X, weights, metric, given, params = problem
    X, weights = X[:50], weights[:50]
    if metric == "mahalanobis":
        given = params
    model = KMeans(k, init="first", algorithm="hartigan-wong", tol=0)
    labels = model.set_params(metric=metric, metric_params=given).fit_predict(X, None, weights)

    def compute_scatter(members):
        points = normalize_rows(X) if metric == "cosine" else X
        mean = np.average(points[members], 0, weights[members])
        return compute_reference_inertia(X[members], weights[members], mean[None], metric, **params)

    within = [compute_scatter(labels == j) for j in range(k)]
    assert model.inertia_ == pytest.approx(sum(within))
    for row, own in zip(np.eye(len(X), dtype=bool), labels, strict=True):
        if np.sum(labels == own) > 1:
            saved = within[own] - compute_scatter((labels == own) & ~row)
            added = [compute_scatter((labels == j) | row) - within[j] for j in range(k) if j != own]
            assert min(added) >= saved - 1e-9


@pytest.mark.parametrize("name", ["quakes", "usarrests"])
def test_results_match_r(backend, shared, name):
    golden = json.loads(shared(f"golden/kmeans_{name}.json").read_text())
    X = backend.to_device(golden["data"]["X"])
    for case in golden["cases"]:
        params, answer = case["params"], case["answer"]
        algorithm = params["algorithm"].lower()
        model = KMeans(params["k"], init=params["init"], algorithm=algorithm, tol=0).fit(X)
        assert_array_equal(backend.to_host(model.labels_), answer["labels"])
        assert_allclose(backend.to_host(model.cluster_centers_), answer["centers"], atol=1e-13)
        assert model.inertia_ == pytest.approx(answer["tot_withinss"], rel=1e-12)
        assert model.n_iter_ == answer["iter"]


@pytest.mark.parametrize("d", [3, 20])
@pytest.mark.parametrize(("tol", "max_iter"), [(0, 300), (1e-2, 300), (1e-4, 2)])
def test_lloyd_equals_scikit_learn(backend, rng, d, tol, max_iter):
    X = make_blobs(rng, 700, d, 5, spread=1)
    settings = {"n_clusters": 9, "init": X[:9], "tol": tol, "max_iter": max_iter}
    actual, expected = (
        KMeans(**settings).fit(backend.to_device(X)),
        reference.KMeans(**settings).fit(X),
    )

    assert_array_equal(backend.to_host(actual.labels_), expected.labels_)
    assert_allclose(backend.to_host(actual.cluster_centers_), expected.cluster_centers_, atol=1e-12)
    assert (actual.inertia_, actual.n_iter_) == (pytest.approx(expected.inertia_), expected.n_iter_)


@pytest.mark.parametrize(("d", "init"), [(3, "k-means++"), (20, "first")])
def test_fit_with_every_kernel_type(any_backend, rng, d, init):
    X = make_blobs(rng, 70, d, 3, spread=5).astype(np.float32)
    model = KMeans(3, init=init, tol=0, random_state=0).fit(any_backend.to_device(X))

    X, actual = X.astype(np.float64), any_backend.to_host(model.cluster_centers_)
    labels, centers = run_reference_lloyd(X, np.ones(70), actual, "euclidean")
    assert_array_equal(any_backend.to_host(model.labels_), labels)
    assert_allclose(actual, centers, atol=1e-12)


def test_new_rows(backend, problem, rng):
    X, weights, metric, given, params = problem
    model = KMeans(4, metric=metric, metric_params=given, random_state=0)
    centers = backend.to_host(model.fit(backend.to_device(X), None, weights).cluster_centers_)
    Y, counts = rng.normal(size=(33, 3)) * 4, rng.random(33)

    distances = cdist(Y, centers, metric, **params)
    for other in (backend, BACKENDS["numpy"], BACKENDS["strict"]):
        assert_array_equal(
            other.to_host(model.predict(other.to_device(Y))), distances.argmin(axis=1)
        )
        assert_allclose(other.to_host(model.transform(other.to_device(Y))), distances, rtol=1e-9)
        score = model.score(other.to_device(Y), sample_weight=counts)
        assert score == pytest.approx(
            -compute_reference_inertia(Y, counts, centers, metric, **params)
        )


def test_cosine_with_feature_weights(backend, rng):
    X, w = make_blobs(rng, 90, 3, 4), np.array([4.0, 0.5, 0.0])
    model = KMeans(3, metric="cosine", metric_params={"w": w}, random_state=0).fit(
        backend.to_device(X)
    )
    plain = KMeans(3, metric="cosine", random_state=0).fit(X * np.sqrt(w))

    assert_array_equal(backend.to_host(model.labels_), plain.labels_)
    assert_allclose(backend.to_host(model.cluster_centers_) * np.sqrt(w), plain.cluster_centers_)


@pytest.mark.parametrize(
    ("given", "returned"), [("f4", "f4"), ("f8", "f8"), ("f2", "f4"), ("u1", "f8"), ("i8", "f8")]
)
def test_precision_of_results(backend, rng, given, returned):
    X = rng.integers(0, 200, (40, 3)).astype(given)
    model = KMeans(3, random_state=0)
    distances = backend.to_host(model.fit_transform(backend.to_device(X)))

    centers = backend.to_host(model.cluster_centers_)
    assert (distances.dtype, centers.dtype) == (returned, np.float64)
    assert_allclose(distances, cdist(X, centers), rtol=1e-5 if returned == "f4" else 1e-10)


def test_transform_rejects_result_exceeding_memory(rng):
    model = KMeans(10, random_state=0).fit(X := rng.random((500, 3)))
    with config_context(memory_limit=30_000), pytest.raises(MemoryError, match="40,000 bytes"):
        model.transform(X)


def test_integer_weights_repeat_rows(backend, rng):
    X, counts = make_blobs(rng, 80, 3, 4), rng.integers(0, 4, 80)
    weighted = KMeans(4, init=X[:4]).fit(backend.to_device(X), sample_weight=counts)
    repeated = KMeans(4, init=X[:4]).fit(np.repeat(X, counts, axis=0))

    assert_allclose(
        backend.to_host(weighted.cluster_centers_), repeated.cluster_centers_, atol=1e-14
    )
    assert weighted.inertia_ == pytest.approx(repeated.inertia_)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_zero_weight_rows_change_nothing(backend, rng, algorithm):
    X, kept = make_blobs(rng, 150, 3, 4, spread=1), rng.random(150) < 0.7
    X[~kept] *= 50
    model = KMeans(6, init="first", algorithm=algorithm, tol=0)
    expected = model.fit(X[kept]).cluster_centers_

    assert_array_equal(
        backend.to_host(model.fit(backend.to_device(X), None, kept).cluster_centers_), expected
    )


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_an_empty_cluster_moves_to_the_farthest_row(backend, algorithm):
    X = np.array([[0.0], [1], [2], [30]])
    model = KMeans(2, init=[[1], [-1000]], algorithm=algorithm).fit(backend.to_device(X))
    assert_array_equal(backend.to_host(model.cluster_centers_), [[1], [30]])


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("seed", range(12))
def test_properties_of_random_fits(algorithm, seed):
    rng = np.random.default_rng(seed)
    n, d = int(rng.integers(2, 200)), int(rng.choice([3, 20]))
    X = rng.normal(size=(n, d)) * 10.0 ** rng.integers(-8, 9)
    weights = 10.0 ** rng.uniform(-3, 3, n) if seed % 2 else np.ones(n)
    k = n if seed == 0 else int(rng.integers(1, min(n, 40) + 1))
    settings = {
        "init": ["k-means++", "random", "first", "farthest"][seed % 4],
        "metric": METRICS[seed % 3],
        "algorithm": algorithm,
        "random_state": seed,
        "n_init": 1,
    }
    model = KMeans(k, tol=0, **settings).fit(X, None, weights)
    short = KMeans(k, max_iter=1, **settings).fit(X, None, weights)

    for fit in (model, short):
        assert_array_equal(fit.predict(X), fit.labels_)
        assert fit.score(X, None, weights) == -fit.inertia_
        distances = fit.transform(X)
        assert_allclose(distances[np.arange(n), fit.labels_], distances.min(axis=1), rtol=1e-9)
    assert len(set(model.labels_)) == k
    assert model.n_iter_ < 300
    if algorithm != "online":  # Its centres also depend on the earlier passes.
        assert model.inertia_ <= short.inertia_ * (1 + 1e-12)


def test_run_of_minimum_inertia_is_kept(backend, rng):
    X = make_blobs(rng, 200, 3, 8)
    starts = [X[rng.choice(200, 8, replace=False)] for _ in range(10)]
    remaining = iter(starts)

    def init(rows, n_clusters, random_state):
        assert_array_equal(backend.to_host(rows), X)
        assert (n_clusters, type(random_state)) == (8, np.random.RandomState)
        return next(remaining)

    model = KMeans(8, init=init).fit(backend.to_device(X))
    best = min((KMeans(8, init=start).fit(X) for start in starts), key=lambda fit: fit.inertia_)
    assert next(remaining, None) is None
    assert_array_equal(backend.to_host(model.labels_), best.labels_)
    assert model.n_iter_ == best.n_iter_


def test_rounding_does_not_select_later_run(backend):
    X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * [1, 1 + 1e-13]
    starts = iter([X[[0, 2]], X[[0, 1]]])
    model = KMeans(2, init=lambda *args, **keywords: next(starts), n_init=2).fit(
        backend.to_device(X)
    )
    assert_array_equal(backend.to_host(model.labels_), [0, 0, 1, 1])


@pytest.mark.parametrize("init", ["first", [[0.0], [1.0]]])
def test_a_fixed_start_warns_of_repeats(init):
    with pytest.warns(RuntimeWarning, match="runs once"):
        KMeans(2, init=init, n_init=3).fit([[0.0], [1], [2]])


def test_centers_do_not_alias_input():
    X = np.array([[0.0], [1.0]])
    assert not np.shares_memory(KMeans(2, init=X).fit(X).cluster_centers_, X)


@pytest.mark.parametrize("make", [int, np.random.RandomState, np.random.default_rng])
def test_random_state_types(rng, make):
    X = rng.random((100, 3))
    a, b, c = (KMeans(random_state=make(seed)).fit_predict(X) for seed in (1, 1, 2))
    assert_array_equal(a, b)
    assert not np.array_equal(a, c)


def test_a_failed_fit_leaves_no_model(rng):
    model = KMeans(5).fit(rng.random((9, 3)))
    with pytest.raises(ValueError, match="n_clusters"):
        model.fit(rng.random((2, 1)))
    with pytest.raises(NotFittedError):
        model.predict(rng.random((2, 1)))


@parametrize_with_checks(
    [KMeans(), KMeans(algorithm="hartigan-wong", init="random", n_init=2)],
    expected_failed_checks=lambda model: {
        f"check_sample_weight_equivalence_on_{kind}_data": (
            "The check shuffles the weighted rows, so one seed starts from other centres."
        )
        for kind in ("dense", "sparse")
    },
)
def test_conventions_of_scikit_learn(estimator, check):
    check(estimator)


def test_column_names(rng):
    pandas = pytest.importorskip("pandas")
    check_dataframe_column_names_consistency("KMeans", KMeans())
    table = pandas.DataFrame(rng.random((20, 3)), columns=list("xyz"))
    distances = KMeans(2).set_output(transform="pandas").fit_transform(table)
    assert list(distances.columns) == ["kmeans0", "kmeans1"]


def test_pipeline_in_a_grid_search(rng):
    X = make_blobs(rng, 150, 3, 4, spread=10)
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0))
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [1, 2, 4]}, cv=3).fit(X)
    assert search.best_params_ == {"kmeans__n_clusters": 4}
    assert_array_equal(search.predict(X), search.best_estimator_[-1].labels_)


@pytest.mark.parametrize("metric", METRICS)
def test_pickle(fast_backend, rng, metric):
    X = make_blobs(rng, 100, 3, 4)
    model = KMeans(4, metric=metric).fit(fast_backend.to_device(X))
    assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict(X), fast_backend.to_host(model.labels_)
    )


def test_many_centres_are_scanned_only_if_no_column_dominates(rng):
    X = rng.normal(size=(2000, 32))
    assert should_use_scan(len(X), 1000, 32, lambda: compute_column_ranges(X), is_single_use=False)
    X[:, 0] *= 1e4
    assert not should_use_scan(
        len(X), 1000, 32, lambda: compute_column_ranges(X), is_single_use=False
    )


@pytest.mark.parametrize("seed", range(24))
def test_compiled_loop_is_bit_identical_to_general_loop(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    n, d, k = 800, [1, 3, 9, 70][seed % 4], [1, 5, 37][seed % 3]
    X = rng.normal(size=(n, d)) if seed % 5 else rng.integers(0, 9, (n, d)) + 1e7
    X[0] *= 10.0 ** (seed % 7 * 5)  # An outlier, beyond what the products can bound.
    init = X[rng.integers(n, size=k)] + (np.arange(k) == 3)[:, None] * 1e3 * (seed > 15)
    params = {"w": rng.random(d)} if seed % 8 > 5 else None
    model = KMeans(k, init=init, tol=[0, 1e-3][seed % 2], max_iter=seed + 1, metric_params=params)
    states = []
    monkeypatch.setattr("iadgpu._kernels.tuning.Tuning.min_compiled_task_work", 0)
    monkeypatch.setattr("iadgpu.cluster._kmeans.compiled_loop._MAX_CALL_WORK", 8 ** (seed % 11))
    for max_work in 2**40, 0:
        monkeypatch.setattr("iadgpu._kernels.tuning.Tuning.max_compiled_loop_work", max_work)
        with config_context(threads=1 + seed // 2 % 3):
            model.fit(X, sample_weight=np.arange(n) % 3 / 7 if seed % 6 > 3 else None)
        states.append((model.labels_, model.cluster_centers_, model.n_iter_, model.inertia_))
    for actual, expected in zip(*states, strict=True):
        assert_array_equal(actual, expected)
