"""The solver against the KKT conditions and LIBSVM, on each of its paths."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler

from iadgpu import config_context
from iadgpu.svm import SVC, _solver
from tests.svm.reference import assert_solved, compute_kernel, make_classes, measure_solution

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid", "laplacian"])
def test_kernels(backend, gram_storage, rng, kernel, k):
    X, y = make_classes(rng, 150, 5, k)
    model = SVC(kernel=kernel, C=3, coef0=0.5, tol=1e-8).fit(
        backend.to_device(X), backend.to_device(y)
    )
    assert_solved(model, X, y)


@pytest.mark.parametrize("d", [3, 17])
def test_gpu_kernels(any_backend, gram_storage, rng, d):
    X, y = make_classes(rng, 70, d)
    model = SVC().fit(any_backend.to_device(X), y)
    assert_solved(model, X, y)
    kernel_values = compute_kernel(model, X, any_backend.to_host(model.support_vectors_))
    expected = kernel_values @ any_backend.to_host(model.dual_coef_)[0] + any_backend.to_host(
        model.intercept_
    )
    assert_allclose(
        any_backend.to_host(model.decision_function(any_backend.to_device(X))), expected, atol=1e-12
    )


@pytest.mark.parametrize("k", [2, 4])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_layouts_and_signs_of_scikit_learn(backend, rng, kernel, k):
    (X, y), new = make_classes(rng, 200, 4, k), rng.normal(size=(300, 4))
    X = X + 2 + np.eye(4)[y]  # Classes with no plane between them have many solutions.
    params = {"kernel": kernel, "tol": 1e-10, "class_weight": {1: 2.5}, "coef0": 1.0}
    actual, reference = SVC(**params).fit(backend.to_device(X), y), svm.SVC(**params).fit(X, y)
    assert_array_equal(backend.to_host(actual.support_), reference.support_)
    assert_array_equal(backend.to_host(actual.support_vectors_), reference.support_vectors_)
    assert_array_equal(actual.n_support_, reference.n_support_)
    assert_array_equal(actual.class_weight_, reference.class_weight_)
    # LIBSVM keeps its kernel in float32.
    for name in ["dual_coef_", "intercept_", *["coef_"] * (kernel == "linear")]:
        assert_allclose(backend.to_host(getattr(actual, name)), getattr(reference, name), atol=2e-3)
    assert hasattr(actual, "coef_") == (kernel == "linear")
    for options in (
        {"decision_function_shape": "ovo"},
        {"decision_function_shape": "ovr"},
        {"break_ties": True},
    ):
        actual.set_params(**options), reference.set_params(**options)
        values = backend.to_host(actual.decision_function(backend.to_device(new + 2)))
        assert_allclose(values, reference.decision_function(new + 2), atol=2e-3)
        assert_array_equal(
            backend.to_host(actual.predict(backend.to_device(new + 2))), reference.predict(new + 2)
        )
    assert_array_equal(actual.predict(new + 2), reference.predict(new + 2))


@pytest.mark.parametrize("seed", range(40))
def test_random_problems(gram_storage, seed):
    rng = np.random.default_rng(seed)
    n, d = rng.integers(8, 400), rng.choice([1, 2, 3, 10, 40])
    X, y = make_classes(rng, n, d, rng.choice([2, 2, 3]))
    X, w = X.round(rng.choice([0, 9])), rng.choice([0, 0.1, 1, 7], n) if seed % 2 else np.ones(n)
    kernel = rng.choice(["linear", "poly", "rbf", "sigmoid", "laplacian"])
    C = 10.0 ** rng.integers(-3, 5)
    w[:3] = 1
    model = SVC(kernel=str(kernel), C=C, tol=1e-6, shrinking=seed % 5 > 0).fit(
        X, y, sample_weight=w
    )
    assert_solved(model, X, y, C * w)


@pytest.mark.parametrize(
    ("n", "d", "params", "method"),
    [
        (6000, 32, {"kernel": "linear"}, "solve_interior_point"),
        (5000, 2, {"C": 1000}, "solve_interior_point"),
        (3000, 6, {"C": 100}, "run_block_pivoting"),
        (2000, 8, {"C": 1000}, "run_block_pivoting"),
        (3000, 16, {"C": 10, "cache_size": 2}, "run_smo"),
    ],
)
def test_large_problems_and_their_methods(fast_backend, rng, monkeypatch, n, d, params, method):
    calls, original = [], getattr(_solver, method)
    monkeypatch.setattr(_solver, method, lambda *args: calls.append(1) or original(*args))
    X, y = make_classes(rng, n, d)
    assert_solved(SVC(gamma="auto", tol=1e-8, **params).fit(fast_backend.to_device(X), y), X, y)
    assert calls


def test_large_pairs_share_class_caches(fast_backend, rng):
    X, y = make_classes(rng, 4000, 20, 3)
    assert_solved(SVC(tol=1e-5).fit(fast_backend.to_device(X), y), X, y)


@pytest.mark.parametrize(
    ("name", "rows", "params"),
    [
        ("benchmarks/uci_wdbc", 569, {}),
        ("benchmarks/uci_wdbc", 569, {"kernel": "linear"}),
        ("vectors/satellite", 4435, {"C": 10}),
        ("vectors/letter", 8000, {"C": 10}),
        ("vectors/mnist_5k", 2000, {}),
        ("vectors/adult_onehot", 6000, {}),
        ("vectors/adult_onehot", 6000, {"kernel": "linear"}),
    ],
)
def test_real_data(fast_backend, shared, rng, name, rows, params):
    with np.load(shared(f"data/{name}.npz")) as file:
        order = rng.permutation(len(file["y"]))[: rows + 1000]
        X, y = file["X"][order].astype(float), file["y"][order]
    X = StandardScaler().fit_transform(X) if "adult" in name or "wdbc" in name else X
    train = X[:rows], y[:rows]
    actual = SVC(tol=1e-8, **params).fit(fast_backend.to_device(train[0]), train[1])
    reference = svm.SVC(**params)
    assert (
        assert_solved(actual, *train)
        <= measure_solution(reference.fit(*train), *train, kernel_model=actual)[1]
    )
    assert np.mean(actual.predict(X[-1000:]) == reference.predict(X[-1000:])) >= 0.997


@pytest.mark.large
@pytest.mark.parametrize("name", ["satellite", "letter", "mnist_5k", "adult_onehot"])
def test_full_real_data(fast_backend, shared, name):
    with np.load(shared(f"data/vectors/{name}.npz")) as file:
        X, y = file["X"].astype(float), file["y"]
    for rows in [X, StandardScaler().fit_transform(X)] if "adult" in name else [X]:
        assert_solved(SVC(tol=1e-8).fit(fast_backend.to_device(rows), y), rows, y)


def test_huge_c(backend):
    X, y = np.random.default_rng(0).normal(size=(40, 2)), np.arange(40) % 2
    model = SVC(kernel="linear", C=1e8).fit(backend.to_device(X), y)
    hinge = np.maximum(1 - (2 * y - 1) * model.decision_function(X), 0)
    assert hinge.sum() == pytest.approx(34.8803, abs=1e-4)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "sigmoid"])
def test_huge_c_terminates_on_thousands_of_rows(rng, recwarn, kernel):
    X, y = make_classes(rng, 2500, 2)
    model = SVC(kernel=kernel, C=1e8).fit(X, y)
    if model.kkt_violation_ > model.tol:
        assert recwarn.pop(ConvergenceWarning)
    else:
        # The reference has rounding error too, at this C.
        assert measure_solution(model, X, y)[0] < 10 * model.tol


def test_opposite_duplicates(backend, gram_storage):
    model = SVC(kernel="linear", C=5).fit(backend.to_device([[0.0], [0], [1], [1]]), [0, 1, 0, 1])
    assert_array_equal(backend.to_host(model.dual_coef_), [[-5, -5, 5, 5]])
    assert_array_equal(backend.to_host(model.coef_), [[0]])


def test_equal_rows_only():
    X, y = np.ones((5000, 2)), np.arange(5000) % 3 == 0
    model = SVC().fit(X, y)
    assert_solved(model, X, y)
    assert not model.predict(X).any()


@pytest.mark.parametrize("offset", [1e5, 1e12])
def test_far_from_the_origin(backend, offset):
    X = backend.to_device(np.array([[0.0], [1], [3], [4]]) + offset)
    model = SVC(kernel="linear", C=10).fit(X, [0, 0, 1, 1])
    assert_allclose(backend.to_host(model.coef_), [[1]], rtol=1e-12)
    assert_allclose(backend.to_host(model.intercept_), [-offset - 2], rtol=1e-12)
    assert_allclose(backend.to_host(model.decision_function(X)), [-2, -1, 1, 2], rtol=1e-12)


def test_max_iter_warns(gram_storage, rng):
    X, y = make_classes(rng, 300, 4)
    with pytest.warns(ConvergenceWarning, match="limit of steps"):
        model = SVC(max_iter=20).fit(X, y)
    assert model.n_iter_.tolist() == [20]
    assert measure_solution(model, X, y)[0] > model.tol


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_warm_start(gram_storage, rng, kernel, k):
    X, y = make_classes(rng, 400, 5, k)
    warm = SVC(kernel=kernel, warm_start=True, tol=1e-7)
    for C in 1, 1.1, 30, 0.01:
        objective = assert_solved(warm.set_params(C=C).fit(X, y), X, y)
        cold = SVC(kernel=kernel, C=C, tol=1e-7).fit(X, y)
        assert objective == pytest.approx(cold.objective_, rel=1e-9)
    assert not warm.fit(X, y).n_iter_.any()
    assert_solved(warm.fit(X[:300], y[1:301]), X[:300], y[1:301])
    assert_solved(warm.fit(-(X[:300] ** 2), y[1:301]), -(X[:300] ** 2), y[1:301])


def test_result_is_independent_of_thread_count(rng):
    X, y = make_classes(rng, 3000, 20, 5)
    for labels in y, y % 2:
        with config_context(threads=1):
            expected = SVC().fit(X, labels).dual_coef_
        with config_context(threads=5):
            assert_array_equal(SVC().fit(X, labels).dual_coef_, expected)


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_duplicates_share_their_multiplier(backend, gram_storage, rng, monkeypatch, kernel, k):
    points, of_row = rng.normal(size=(25, 3)), rng.integers(0, 25, 400)
    X, y = points[of_row], (of_row + (rng.random(400) < 0.2)) % k
    weights, model = rng.random(400) + 0.1, SVC(kernel=kernel, tol=1e-8, warm_start=True)
    for C in 0.3, 7.0:
        model.set_params(C=C).fit(backend.to_device(X), y, backend.to_device(weights))
        objective = assert_solved(model, X, y, C * weights)
        reference = svm.SVC(C=C, kernel=kernel, tol=1e-8).fit(X, y, weights)
        assert objective == pytest.approx(
            measure_solution(reference, X, y, C * weights, model)[1], rel=1e-5
        )
    one_by_one = model.set_params(decision_function_shape="ovo").decision_function(points)
    monkeypatch.setattr("iadgpu.svm._decision._MIN_DEDUPLICATION_ROWS", 0)
    assert_allclose(
        backend.to_host(model.decision_function(backend.to_device(points))), one_by_one, atol=1e-9
    )
