"""Every implementation of distance matrices, against SciPy in float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

from iadgpu import config_context
from iadgpu._kernels import get_kernels
from iadgpu.distance import gram, pairwise_blocks, pairwise_distances
from tests.tuning import set_tuning

TOLERANCE = {"float32": 1e-5, "float64": 1e-10}
W = np.array([0.5, 0, 3, 1, 2])
METRICS = [
    ("euclidean", {}),
    ("euclidean", {"w": W}),
    ("sqeuclidean", {}),
    ("cityblock", {}),
    ("chebyshev", {"w": W}),
    ("minkowski", {"p": 3}),
    ("minkowski", {"p": 0.5, "w": W}),
    ("mahalanobis", {}),
    ("mahalanobis", {"VI": np.eye(5) + 0.5}),
    ("hamming", {"w": W}),
    ("cosine", {"w": W}),
    ("correlation", {}),
    ("correlation", {"w": W}),
    ("jaccard", {"w": W}),
]


def assert_matches_scipy(backend, X, Y, metric="euclidean", **params):
    actual = backend.to_host(
        pairwise_distances(
            backend.to_device(X), None if Y is None else backend.to_device(Y), metric, **params
        )
    )
    exact = cdist(X.astype(float), (X if Y is None else Y).astype(float), metric, **params)
    assert actual.dtype == ("float32" if X.dtype in ("float16", "float32") else "float64")
    assert_allclose(actual, exact, rtol=TOLERANCE[actual.dtype.name], atol=0)


@pytest.fixture
def force_float32(monkeypatch):
    """Lets small matrices be computed in float32."""
    set_tuning(monkeypatch, min_float32_work=0)


@pytest.fixture
def product_calls(monkeypatch, any_backend):
    """Lets small matrices take the product form, and counts those that do."""
    if not (kernels := get_kernels(any_backend.to_device([0.0]), "product")):
        pytest.skip("the portable implementation has no product form")
    calls, product = [], kernels.fill_by_product
    set_tuning(monkeypatch, min_product_rows=0)
    set_tuning(monkeypatch, min_product_work=0)
    monkeypatch.setattr(kernels, "fill_by_product", lambda *args: calls.append(product(*args)))
    return calls


@pytest.mark.parametrize(("metric", "params"), METRICS)
def test_every_metric_matches_scipy(any_backend, metric, params, rng):
    X, Y = rng.normal(size=(37, 5)), rng.normal(size=(21, 5))
    if metric in ("hamming", "jaccard"):
        X, Y = X > 0.5, Y > 0.5
    assert_matches_scipy(any_backend, X, Y, metric, **params)


@pytest.mark.usefixtures("force_float32")
@pytest.mark.parametrize(
    ("metric", "params"),
    [("euclidean", {}), ("cityblock", {}), ("chebyshev", {}), ("minkowski", {"p": 3})],
)
@pytest.mark.parametrize(("n", "m", "d"), [(1, 1, 1), (65, 129, 3), (6, 68, 131)])
def test_float32_and_ragged_shapes(any_backend, metric, params, n, m, d, rng):
    X, Y = -rng.random((n, d), "float32"), -rng.random((m, d), "float32")
    assert_matches_scipy(any_backend, X, Y, metric, **params)


@pytest.mark.usefixtures("force_float32")
def test_long_float32_sums_do_not_drift(backend):
    X = np.float32([[0], [0.1], [0.7]]) * np.ones(4097, "float32")
    assert_matches_scipy(backend, X, None, "cityblock")
    assert_matches_scipy(backend, X, None, "sqeuclidean")


@pytest.mark.parametrize("threads", [1, 3])
def test_many_jobs(fast_backend, threads, rng):
    with config_context(threads=threads):
        assert_matches_scipy(
            fast_backend, rng.random((203, 70), "float32"), rng.random((2601, 70), "float32")
        )


def test_power_and_aliases(backend, rng):
    X = rng.normal(size=(9, 5))
    for name, params, exact in [
        ("power", {"p": 3, "r": 2}, cdist(X, X, "minkowski", p=3) ** 1.5),
        ("manhattan", {}, cdist(X, X, "cityblock")),
        ("minkowski", {"p": np.inf, "w": W}, cdist(X, X, "minkowski", p=np.inf, w=W)),
    ]:
        actual = pairwise_distances(backend.to_device(X), metric=name, **params)
        assert_allclose(backend.to_host(actual), exact, rtol=1e-10)


def test_haversine(any_backend, rng):
    X = np.r_[rng.uniform(-1, 1, (30, 2)) * [np.pi / 2, np.pi], [[0, 0], [0, np.pi], [1e-9, 0]]]
    actual = any_backend.to_host(pairwise_distances(any_backend.to_device(X), metric="haversine"))
    assert_allclose(actual[:, :32], haversine_distances(X)[:, :32], rtol=1e-10, atol=1e-8)
    assert_allclose(actual[:30], haversine_distances(X)[:30], rtol=1e-10)
    assert actual[30, 32] == pytest.approx(1e-9, rel=1e-10)


@pytest.mark.parametrize(("dtype", "d"), [("float32", 25), ("float32", 131), ("float64", 25)])
def test_product_form_recomputes_near_pairs(any_backend, product_calls, dtype, d, rng):
    X = (rng.normal(size=(131, d)) + 1000).astype(dtype)
    X[[5, 130]] = X[4]
    X[6] = X[4] + rng.normal(size=d) * 1e-3
    X[7] = X[4] + rng.normal(size=d) * 0.3
    X[9, 0] = 1e15
    assert_matches_scipy(any_backend, X, None)
    assert_matches_scipy(any_backend, X[20:], X[:68], "sqeuclidean", w=rng.random(d))
    assert len(product_calls) == 2


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_product_form_on_batches_and_rbf(any_backend, product_calls, dtype, rng):
    X = rng.normal(size=(2, 67, 40)).astype(dtype)
    actual = any_backend.to_host(gram(any_backend.to_device(X), kernel="rbf"))
    assert product_calls
    for batch, rows in zip(actual, X.astype(float), strict=True):
        exact = np.exp(-cdist(rows, rows, "sqeuclidean") / 40)
        assert_allclose(batch, exact, rtol=0, atol=TOLERANCE[dtype])
        assert_array_equal(np.diag(batch), 1)


@pytest.mark.usefixtures("force_float32")
def test_tight_distant_clusters_use_subtraction(any_backend, product_calls, rng):
    X = 100 * rng.normal(size=(4, 30))[rng.integers(4, size=100)] + rng.normal(size=(100, 30))
    assert_matches_scipy(any_backend, X.astype("float32"), None)
    assert not product_calls


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
@pytest.mark.parametrize("d", [25, 770, 5120])
def test_embedded_rows_are_subtracted_in_float32(monkeypatch, metric, d, rng):
    kernels, calls = get_kernels(np.empty(0), "product"), []
    differences = kernels.fill_by_differences
    set_tuning(monkeypatch, min_downcast_rows=0)
    set_tuning(monkeypatch, min_product_work=0)
    monkeypatch.setattr(
        kernels, "fill_by_differences", lambda *args: calls.append(differences(*args))
    )
    X = rng.normal(size=(3, d))[rng.integers(3, size=150)] + 0.7 * rng.normal(size=(150, d))
    X[:12] = X[12] + rng.normal(size=(12, d)) * np.logspace(-5, -0.5, 12)[:, None]
    X[149] = X[12]
    X = X.astype("float32")
    rows = X.astype(np.longdouble)
    rows -= rows.mean(axis=1, keepdims=True) * (metric == "correlation")
    rows /= np.sqrt((rows**2).sum(axis=1, keepdims=True))
    exact = cdist(*[rows.astype(float)] * 2, "sqeuclidean") / 2
    assert_allclose(pairwise_distances(X, metric=metric), exact, rtol=1e-5, atol=0)
    assert_allclose(pairwise_distances(X[7:], X, metric), exact[7:], rtol=1e-5, atol=0)
    assert len(calls) == 2


@pytest.mark.usefixtures("force_float32", "product_calls")
@pytest.mark.parametrize("scale", [1e20, 1e8, 1e-8, 1e-25])
def test_float32_neither_overflows_nor_underflows(any_backend, scale, rng):
    X = (rng.normal(size=(60, 24)) * scale).astype("float32")
    assert_matches_scipy(any_backend, X, None)
    X[:2] = [[1e-25], [2e-25]]
    assert_matches_scipy(any_backend, X, None)


def test_survey_coordinates(backend):
    X = np.array([[0, 0], [0.01, 0], [0.05, 0]]) + np.array([5e5, 6.2e6])
    assert_matches_scipy(backend, X, None)
    actual = backend.to_host(pairwise_distances(backend.to_device(X)))
    assert_allclose(actual[0], [0, 0.01, 0.05], rtol=1e-7)


@pytest.mark.parametrize("metric", ["mahalanobis", "cosine", "correlation"])
def test_equal_rows_are_at_exactly_zero(backend, metric, rng):
    X = rng.normal(size=(71, 19)) + 100
    X[::7] = X[0]
    actual = backend.to_host(
        pairwise_distances(backend.to_device(X), backend.to_device(X[:1]), metric)
    )
    assert_array_equal(actual[::7], 0)


@pytest.mark.parametrize(("metric", "constant"), [("cosine", 0), ("correlation", 0.1)])
def test_zero_vectors_are_at_one_from_other_rows(any_backend, metric, constant):
    X = np.array([[constant] * 3, [1, 2, 4], [constant] * 3])
    actual = any_backend.to_host(pairwise_distances(any_backend.to_device(X), metric=metric))
    assert_array_equal(actual, 1 - np.eye(3))


def test_singular_covariance(backend):
    A = np.random.default_rng(0).normal(size=(20, 2))
    actual = pairwise_distances(backend.to_device(np.c_[A, A @ [0.3, 0.7]]), metric="mahalanobis")
    exact = cdist(A, A, "mahalanobis", VI=np.linalg.inv(np.cov(A.T)))
    assert_allclose(backend.to_host(actual), exact, rtol=1e-10)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64", "float16", "float32"])
def test_input_types(any_backend, dtype):
    assert_matches_scipy(any_backend, np.array([[3], [250]], dtype), None)


def test_mixed_types_give_float64(backend):
    X, Y = backend.to_device(np.float32([[0.1]])), backend.to_device([[0.1]])
    assert backend.to_host(pairwise_distances(X, Y))[0, 0] == float(np.float32(0.1)) - 0.1


def test_layouts(rng):
    X = rng.normal(size=(9, 6))
    X.flags.writeable = False
    for variant in (X, np.asfortranarray(X), X[::-1, ::2], X.astype(">f8"), X.tolist()):
        assert_array_equal(
            pairwise_distances(variant), pairwise_distances(np.array(variant, "f8", order="C"))
        )


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "mahalanobis"])
def test_batches(any_backend, metric, rng):
    X, Y = rng.normal(size=(3, 7, 4)), rng.normal(size=(3, 19, 4))
    actual = pairwise_distances(any_backend.to_device(X), any_backend.to_device(Y), metric)
    exact = [cdist(x, y, metric) for x, y in zip(X, Y, strict=True)]
    assert_allclose(any_backend.to_host(actual), exact, rtol=1e-10)


@pytest.mark.parametrize("metric", ["euclidean", "mahalanobis", "cosine", "precomputed"])
def test_blocks_equal_the_full_matrix(backend, metric, rng):
    X = rng.random((50, 50 if metric == "precomputed" else 3))
    X[30] = 0
    expected = backend.to_host(pairwise_distances(backend.to_device(X), metric=metric))
    with config_context(memory_limit=12_000):
        blocks = list(pairwise_blocks(backend.to_device(X), metric=metric))
    assert [i for rows, _ in blocks for i in range(50)[rows]] == list(range(50))
    for rows, block in blocks:
        assert backend.to_host(block).nbytes <= 3000
        assert_allclose(backend.to_host(block), expected[rows], rtol=1e-10)


@pytest.mark.large
def test_offsets_past_32_bits(fast_backend, rng):
    X = rng.random((46_341, 2), "float32")
    last = fast_backend.to_host(pairwise_distances(fast_backend.to_device(X))[-2:, :])
    assert_allclose(last, cdist(X[-2:], X), rtol=1e-5)
