"""`SVC` as an estimator: conventions, kinds of kernel and label, memory, and bad input."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from iadgpu import config_context
from iadgpu.distance import gram
from iadgpu.svm import SVC
from tests.backends import BACKENDS
from tests.svm.reference import assert_solved, make_classes


def get_expected_failures(model):
    if model.kernel != "rbf":
        return {}
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": (
            "gamma='scale' is scikit-learn's, which takes the variance of X without the weights."
        )
        for kind in ("dense", "sparse")
    }


@parametrize_with_checks(
    [SVC(), SVC(kernel="linear"), SVC(kernel="precomputed")],
    expected_failed_checks=get_expected_failures,
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_pipeline_grid_search_and_probabilities(rng):
    X, y = make_classes(rng, 300, 4, 3)
    grid = {"svc__C": [0.01, 3]}
    actual, reference = (
        GridSearchCV(make_pipeline(StandardScaler(), estimator_type(tol=1e-6)), grid, cv=3).fit(
            X, y
        )
        for estimator_type in (SVC, svm.SVC)
    )
    assert_allclose(actual.cv_results_["mean_test_score"], reference.cv_results_["mean_test_score"])
    actual, reference = (
        CalibratedClassifierCV(estimator_type(tol=1e-6)).fit(X, y)
        for estimator_type in (SVC, svm.SVC)
    )
    assert_allclose(actual.predict_proba(X), reference.predict_proba(X), atol=1e-3)


@pytest.mark.parametrize("k", [2, 3])
def test_precomputed_and_callable_kernels(backend, gram_storage, rng, k):
    (X, y), new = make_classes(rng, 120, 3, k), rng.normal(size=(40, 3))
    expected = SVC(gamma=0.3, tol=1e-9).fit(X, y).decision_function(new)
    X, new = backend.to_device(X), backend.to_device(new)

    def compute_rbf(A, B):
        assert type(A) is type(B) is type(X)
        return gram(A, B, "rbf", gamma=0.3)

    given = SVC(kernel="precomputed", tol=1e-9).fit(compute_rbf(X, X), y)
    assert_allclose(
        backend.to_host(given.decision_function(compute_rbf(new, X))), expected, atol=1e-7
    )
    called = SVC(kernel=compute_rbf, tol=1e-9).fit(X, y)
    assert_allclose(backend.to_host(called.decision_function(new)), expected, atol=1e-7)


def test_cross_validation_of_a_precomputed_kernel(rng):
    X, y = make_classes(rng, 120, 3)
    scores = cross_val_score(SVC(kernel="precomputed"), X @ X.T, y)
    assert_array_equal(scores, cross_val_score(SVC(kernel="linear"), X, y))


@pytest.mark.parametrize(
    "y",
    [["b", "a", "b", "a"], [True, False, True, False], pd.Series(list("baba"), dtype="category")],
)
def test_labels_of_any_type(backend, y):
    X = backend.to_device([[0.0], [5], [1], [6]])
    model = SVC().fit(X, y)
    assert model.classes_.tolist() == sorted(set(y))
    predicted = model.predict(X)
    assert (predicted if isinstance(y[0], str) else backend.to_host(predicted)).tolist() == list(y)
    assert model.score(X, y) == 1


def test_weights(backend, rng):
    (X, y), w = make_classes(rng, 150, 3, 3), rng.integers(0, 4, 150)
    weighted = SVC(gamma=0.5).fit(backend.to_device(X), y, sample_weight=backend.to_device(w))
    repeated = SVC(gamma=0.5).fit(X.repeat(w, axis=0), y.repeat(w))
    assert_allclose(weighted.decision_function(X), repeated.decision_function(X), atol=1e-7)
    y[:40] = 0
    balanced = SVC(class_weight="balanced").fit(backend.to_device(X), y)
    assert_solved(balanced, X, y, (50 / np.bincount(y))[y])
    assert SVC(class_weight={1: 0}).fit(X, y).classes_.tolist() == [0, 2]


def test_a_model_moves_between_back_ends(backend, rng):
    X, y = make_classes(rng, 100, 3, 3)
    for kernel in "rbf", "linear":
        on_host, device_model = (
            SVC(kernel=kernel).fit(X, y),
            SVC(kernel=kernel).fit(backend.to_device(X), y),
        )
        expected = pickle.loads(pickle.dumps(on_host)).predict(X)
        assert_array_equal(device_model.predict(X), expected)
        assert_array_equal(backend.to_host(on_host.predict(backend.to_device(X))), expected)


@pytest.mark.parametrize("dtype", ["f2", "f4", "u1"])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_small_dtypes_and_layouts(backend, rng, dtype, kernel):
    X, y = rng.integers(0, 250, (80, 6)).astype(dtype)[::-1, ::2], np.arange(80) % 2
    given = backend.to_device(X.copy("F"))
    model = SVC(kernel=kernel, C=0.01).fit(given, y)
    assert_solved(model, X, y)
    assert_array_equal(backend.to_host(given), X)


def test_tensors(rng):
    torch = pytest.importorskip("torch")
    X, y = make_classes(rng, 80, 3)
    model = SVC().fit(torch.tensor(X, requires_grad=True), torch.tensor(y))
    assert_array_equal(model.predict(torch.tensor(X)).numpy(), SVC().fit(X, y).predict(X))


def test_the_cache_stays_within_the_memory_limit(rng):
    X, y = make_classes(rng, 6000, 20)
    SVC().fit(X[:2500], y[:2500])
    tracemalloc.start()
    with config_context(memory_limit=30e6):
        model = SVC(C=10).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_solved(model, X, y)
    assert peak < 30e6 + 80e6  # The limit excludes the block of up to 3,072 rows.


def test_rows_stay_on_the_device(rng, downloads):
    X, y = make_classes(rng, 30, 500)
    SVC().fit(BACKENDS.get("cupy", BACKENDS["strict"]).to_device(X), y)
    assert max(downloads) < X.nbytes / 4


def test_ctrl_c(rng, ctrl_c):
    X, y = make_classes(rng, 60_000, 16)
    SVC().fit(X[:2500], y[:2500])
    model = SVC(C=1000)
    assert ctrl_c(lambda: model.fit(X, y)) < 1.5
    assert not hasattr(model, "dual_coef_")


ROWS, LABELS = np.arange(8.0).reshape(4, 2), [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("params", "X", "y", "message"),
    [
        ({"C": 0}, ROWS, LABELS, "C must be"),
        ({"tol": -1}, ROWS, LABELS, "tol must be"),
        ({"kernel": "cubic"}, ROWS, LABELS, "kernel must be"),
        ({"gamma": "wide"}, ROWS, LABELS, "gamma must be"),
        ({"max_iter": -2}, ROWS, LABELS, "max_iter"),
        ({"class_weight": {0: -1}}, ROWS, LABELS, "class_weight"),
        ({"kernel": "precomputed"}, ROWS, LABELS, "square"),
        ({"kernel": "precomputed"}, np.tri(4), LABELS, "symmetric"),
        ({"kernel": lambda A, B: A}, np.eye(4), LABELS, "matrix of shape"),
        ({"kernel": "poly", "gamma": 1e100, "degree": 9}, ROWS, LABELS, "not finite"),
        ({}, ROWS * np.nan, LABELS, "NaN at row 0"),
        ({}, ROWS, [0, 0, 0, 0], "1 class"),
        ({}, ROWS, [0, 1, 0], "4 rows, but y has 3"),
        ({}, ROWS, [0.5, 1, 0, 1], "continuous"),
        ({}, ROWS, ["a", None, "b", "a"], "missing label at row 1"),
    ],
)
def test_bad_input(params, X, y, message):
    with pytest.raises(ValueError, match=message):
        SVC(**params).fit(X, y)
