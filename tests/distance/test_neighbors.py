"""The public neighbour searches against a full float64 matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from iadgpu.distance import k_nearest, nearest, radius_counts
from tests.tuning import set_tuning


def assert_nearest(backend, actual, exact, k):
    index = np.argsort(exact, axis=1, kind="stable")[:, :k]
    assert_array_equal(backend.to_host(actual[0]), index)
    assert_allclose(backend.to_host(actual[1]), np.take_along_axis(exact, index, 1), rtol=1e-10)


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "cosine", "mahalanobis"])
def test_searches_match_the_matrix(backend, metric, rng):
    X, Y = rng.normal(size=(70, 3)), rng.normal(size=(45, 3))
    A, B, exact = backend.to_device(X), backend.to_device(Y), cdist(X, Y, metric)
    assert_nearest(backend, k_nearest(A, B, 4, metric), exact, 4)
    index, distance = nearest(A, B, metric)
    assert_array_equal(backend.to_host(index), exact.argmin(axis=1))
    assert_allclose(backend.to_host(distance), exact.min(axis=1), rtol=1e-10)
    counts = backend.to_host(radius_counts(A, 0.9, B, metric))
    assert counts.dtype == np.int64
    assert_array_equal(counts, (exact <= 0.9).sum(axis=1))


@pytest.mark.parametrize("k", [1, 5, 59])
@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_self_query_with_duplicates_and_ties(backend, metric, k, rng):
    X = rng.integers(0, 2, (60, 3))
    exact = cdist(X, X)
    actual = k_nearest(
        backend.to_device(exact if metric == "precomputed" else X), k=k, metric=metric
    )
    assert_nearest(backend, actual, exact + np.diag([np.inf] * 60), k)


def test_precomputed_between_two_sets(backend, rng):
    D, Y = rng.random((9, 9)), np.zeros((9, 1))
    assert_nearest(backend, k_nearest(backend.to_device(D), Y, 9, "precomputed"), D, 9)
    counts = radius_counts(backend.to_device(D[:4]), 0.5, Y, "precomputed")
    assert_array_equal(backend.to_host(counts), (D[:4] <= 0.5).sum(axis=1))


def test_a_float32_matrix_does_not_round_the_radius(backend):
    D = backend.to_device(np.float32([[0, 0.1], [0.1, 0]]))
    assert_array_equal(backend.to_host(radius_counts(D, 0.1, metric="precomputed")), [1, 1])


@pytest.mark.parametrize("radius", [0, 0.1, np.inf])
def test_balls_are_closed(backend, radius):
    X = np.arange(6)[:, None] * np.array([0.1, 0, 0])
    counts = radius_counts(backend.to_device(X), radius)
    assert_array_equal(backend.to_host(counts), (cdist(X, X) <= radius).sum(axis=1))


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_weights_of_any_scale(backend, metric, rng):
    X, weights = rng.normal(size=(50, 3)), 10.0 ** rng.uniform(-100, 100, 50)
    exact = cdist(X, X)
    rows = backend.to_device(exact if metric == "precomputed" else X)
    sums = backend.to_host(radius_counts(rows, 1, metric=metric, sample_weight=weights))
    assert_allclose(sums, (exact <= 1) @ weights, rtol=1e-14)


@pytest.mark.parametrize(
    ("input_dtype", "result_dtype"), [("float32", "float32"), ("uint8", "float64")]
)
def test_distance_dtype(backend, input_dtype, result_dtype):
    _, distance = nearest(backend.to_device(np.array([[3, 0, 0], [250, 0, 0]], input_dtype)))
    assert backend.to_host(distance).dtype == result_dtype
    assert_array_equal(backend.to_host(distance), 247)


@pytest.mark.parametrize("weighted", [False, True])
def test_counts_of_high_dimensional_duplicates(any_backend, monkeypatch, rng, weighted):
    set_tuning(monkeypatch, min_deduplication_rows=1)
    X = rng.normal(size=(20, 12))[rng.integers(0, 20, 70)]
    w = rng.integers(0, 5, 70) if weighted else None
    actual = radius_counts(any_backend.to_device(X), 4.5, sample_weight=w)
    assert_array_equal(
        any_backend.to_host(actual), (cdist(X, X) <= 4.5) @ (np.ones(70) if w is None else w)
    )
