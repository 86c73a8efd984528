"""Gram matrices against scikit-learn in float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import pairwise_kernels

from iadgpu import config_context
from iadgpu.distance import gram
from tests.tuning import set_tuning


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-10)])
@pytest.mark.parametrize(
    ("kernel", "params"),
    [
        ("linear", {}),
        ("poly", {}),
        ("polynomial", {"degree": 5, "gamma": 0.1, "coef0": -0.5}),
        ("sigmoid", {}),
        ("sigmoid", {"gamma": 0.02, "coef0": 0}),
        ("rbf", {}),
        ("rbf", {"gamma": 100.0}),
        ("laplacian", {}),
    ],
)
def test_matches_scikit_learn(any_backend, monkeypatch, kernel, params, dtype, tolerance, rng):
    set_tuning(monkeypatch, min_float32_work=0)
    X, Y = rng.normal(size=(19, 7)).astype(dtype), rng.normal(size=(35, 7)).astype(dtype)
    actual = any_backend.to_host(
        gram(any_backend.to_device(X), any_backend.to_device(Y), kernel, **params)
    )
    exact = pairwise_kernels(X.astype(float), Y.astype(float), kernel, **params)
    assert actual.dtype == dtype
    assert_allclose(actual, exact, rtol=tolerance, atol=tolerance)


def test_rbf_far_from_the_origin(backend):
    X = np.array([[0.0], [1], [1], [30]])
    actual = backend.to_host(gram(backend.to_device(X + 1e9), kernel="rbf", gamma=0.5))
    assert_allclose(actual, np.exp(-0.5 * (X - X.T) ** 2), rtol=1e-10)
    assert actual[1, 2] == 1


def test_products_keep_every_float32_bit(backend, monkeypatch):
    set_tuning(monkeypatch, min_float32_work=0)
    X = np.zeros((256, 64), "float32")
    X[:, :2] = 1, 1 + 2**-12
    actual = gram(backend.to_device(X), backend.to_device(np.eye(64, dtype="float32")[:2]))
    assert_array_equal(backend.to_host(actual), X[:, :2])


def test_batches(backend, rng):
    X = rng.normal(size=(3, 5, 4))
    assert_allclose(backend.to_host(gram(backend.to_device(X))), X @ X.swapaxes(1, 2), rtol=1e-10)


@pytest.mark.parametrize(
    "params", [{"kernel": "cubic"}, {"gamma": -1}, {"degree": 2.5}, {"coef0": np.nan}]
)
def test_invalid_parameters_are_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        gram([[1.0]], **params)


def test_rejects_a_matrix_that_exceeds_memory():
    with config_context(memory_limit=1000), pytest.raises(MemoryError, match="80,000 bytes"):
        gram(np.zeros((100, 1)))
