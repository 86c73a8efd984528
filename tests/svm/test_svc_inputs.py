"""SVC on sparse rows and on arbitrary objects, and the hard margin."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import iadgpu
from iadgpu.svm import SVC
from tests.sparse_inputs import make_counts, on_sparse_backends, to_sparse_input


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("class_count", [2, 3])
def test_sparse_fit_equals_dense_fit(fast_backend, rng, kernel, class_count, tmp_path):
    X, y = make_counts(rng, 70), np.arange(70) % 3 % class_count
    sparse, dense_model = to_sparse_input(fast_backend, X), SVC(kernel=kernel, tol=1e-9).fit(X, y)
    model, expected = SVC(kernel=kernel, tol=1e-9).fit(sparse, y), dense_model.decision_function(X)
    iadgpu.save(model, tmp_path / "model")
    for fitted in model, dense_model, iadgpu.load(tmp_path / "model"):
        for queries in sparse, fast_backend.to_device(X):
            assert_allclose(
                fast_backend.to_host(fitted.decision_function(queries)), expected, atol=1e-6
            )


@on_sparse_backends
def test_small_fit_on_every_sparse_backend(any_backend, rng):
    X, y = make_counts(rng, 10, 6, 0.4), np.arange(10) % 2
    model = SVC(kernel="linear").fit(sparse := to_sparse_input(any_backend, X), y)
    expected = SVC(kernel="linear").fit(X, y).decision_function(X)
    assert_allclose(any_backend.to_host(model.decision_function(sparse)), expected, atol=1e-6)


def test_sparse_fit_above_the_stored_matrix_size(rng):
    X, y = make_counts(rng, 2100, 30, 0.3), np.arange(2100) % 3 > 0
    actual = SVC().fit(scipy.sparse.csr_array(X), y)
    assert actual.objective_ == pytest.approx(SVC().fit(X, y).objective_, rel=1e-5)


def test_callable_kernel_takes_any_objects(tmp_path):
    def count_shared(A, B):
        return [[len(a & b) for b in B] for a in A]

    sets = [{1, 2}, {1}, {2, 3}, {8, 9}, {9}, {7, 8}]
    model = SVC(kernel=count_shared).fit(sets, list("aaabbb"))
    assert model.predict([{1, 3}, {7, 9}]).tolist() == ["a", "b"]
    with pytest.raises(TypeError, match="cannot be saved"):
        iadgpu.save(model, tmp_path / "model")


@pytest.mark.parametrize("unit", [1e-8, 1.0, 1e8])
def test_infinite_c_gives_the_hard_margin(backend, unit):
    X = backend.to_device(np.array([[-50.0], [0.0], [0.5], [50.0]]) * unit)
    model = SVC(kernel="linear", C=np.inf).fit(X, [0, 0, 1, 1])
    assert_array_equal(backend.to_host(model.support_), [1, 2])
    assert_allclose(backend.to_host(model.coef_), [[4 / unit]])
    with pytest.raises(ValueError, match="pass a finite C"):
        model.fit(X, [0, 1, 0, 1])


@pytest.mark.parametrize("class_count", [2, 3])
def test_probabilities_are_near_the_true_posterior(backend, rng, class_count, tmp_path):
    y, centers = np.arange(600) % class_count, 1.5 * np.eye(class_count)
    X = centers[y] + rng.normal(size=(600, class_count))
    expected = softmax(X @ centers.T, axis=1)
    model = SVC(kernel="linear", probability=True).fit(backend.to_device(X), y)
    actual = backend.to_host(model.predict_proba(backend.to_device(X)))
    assert np.abs(actual - expected).mean() < 0.04
    assert_allclose(actual.sum(axis=1), 1)
    iadgpu.save(model, tmp_path / "model")
    assert_allclose(iadgpu.load(tmp_path / "model").predict_log_proba(X), np.log(actual))
    assert not hasattr(SVC(), "predict_proba")
