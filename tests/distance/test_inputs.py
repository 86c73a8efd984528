"""The inputs that the distance functions accept, and their errors for invalid input."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from iadgpu import config_context
from iadgpu.distance import (
    gram,
    k_nearest,
    nearest,
    pairwise_blocks,
    pairwise_distances,
    radius_counts,
    similarity_to_distance,
)

ROWS = np.arange(6.0).reshape(3, 2)


@pytest.mark.parametrize("function", [pairwise_distances, pairwise_blocks, nearest, gram])
@pytest.mark.parametrize(
    ("Y", "message"),
    [
        ([[0, 1], [2, np.nan]], "Y contains NaN at row 1, column 1"),
        ([[np.inf, 1]], "Y contains inf at row 0, column 0"),
        (np.zeros((0, 2)), "Y has 0 sample"),
        ([1, 2], "Y must be 2-D"),
        ([[1, 2], [3]], "Y is ragged"),
        ([[1j, 2]], "Complex"),
        ([["a", "b"]], "Y must hold numbers"),
        ([[1, 2, 3]], "X has 2 features, but Y has 3"),
    ],
)
def test_invalid_rows_raise(function, Y, message):
    with pytest.raises(ValueError, match=message):
        function(ROWS, Y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pairwise_distances(ROWS, metric="l7"), "metric must be one of.*precomputed"),
        (lambda: pairwise_distances(ROWS, p=3), "no parameter 'p'"),
        (lambda: pairwise_distances(ROWS, w=[1, -1]), "w must be"),
        (lambda: pairwise_distances(ROWS, metric="minkowski", p=0), "p must be"),
        (lambda: pairwise_distances(ROWS, metric="haversine"), "radians"),
        (lambda: pairwise_distances(ROWS[None], ROWS), "same number of batches"),
        (lambda: pairwise_distances(ROWS, metric="precomputed"), "square"),
        (lambda: pairwise_distances(ROWS, ROWS, "precomputed"), "2 columns, but Y has 3 rows"),
        (lambda: pairwise_distances([[0, 1], [-1, 0]], None, "precomputed"), "row 1, column 0"),
        (lambda: pairwise_distances([[0]], metric="precomputed", p=1), "no parameter 'p'"),
        (lambda: pairwise_distances([["a"], [None]], metric="hamming"), "missing value at row 1"),
        (lambda: pairwise_distances([["a"]], [["a", "b"]], "hamming"), "X has 1 features"),
        (lambda: pairwise_distances([["a"], ["a", "b"]], metric="hamming"), "ragged"),
        (lambda: k_nearest(ROWS, k=3), "k must be at most 2"),
        (lambda: k_nearest(ROWS, ROWS, k=4), "k must be at most 3"),
        (lambda: k_nearest(ROWS, k=0), "k must be"),
        (lambda: radius_counts(ROWS, -1), "radius must be"),
        (lambda: radius_counts(ROWS, 1, sample_weight=[1, 2]), "sample_weight"),
        (lambda: similarity_to_distance([[1, 2]]), "S exceeds 1 at row 0, column 1"),
        (lambda: similarity_to_distance([[1, np.nan]]), "S contains NaN"),
        (lambda: similarity_to_distance(ROWS, "euclidean"), "square"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_rejects_a_matrix_that_exceeds_memory(backend):
    with pytest.raises(MemoryError, match=r"8,000,000,000,000 bytes.*pairwise_blocks"):
        pairwise_distances(backend.to_device(np.zeros((10**6, 1))))
    with config_context(memory_limit=16), pytest.raises(MemoryError, match="One row"):
        pairwise_blocks(backend.to_device(ROWS))


def test_precomputed_is_passed_through(backend):
    D = cdist(ROWS, ROWS[:2])
    actual = pairwise_distances(backend.to_device(D), backend.to_device(ROWS[:2]), "precomputed")
    assert_array_equal(backend.to_host(actual), D)


@pytest.mark.parametrize("kind", [list, np.array, pd.DataFrame])
def test_categories(kind):
    X, Y = kind([["red", 1], ["blue", 1], ["red", 2]]), kind([["blue", 2], ["grey", 1]])
    assert_array_equal(pairwise_distances(X, Y, "hamming"), [[1, 0.5], [0.5, 0.5], [0.5, 1]])
    assert_array_equal(nearest(X, Y, "hamming")[0], [1, 0, 0])


def test_pandas_categories_and_long_integers():
    table = pd.DataFrame({"a": pd.Categorical(["x", "x"]), "b": [2**60, 2**60 + 1], "c": 0.5})
    assert pairwise_distances(table, metric="hamming")[0, 1] == 1 / 3
    assert pairwise_distances(table[["b", "c"]], metric="hamming")[0, 1] == 1 / 2
    with pytest.raises(ValueError, match="missing value at row 1, column 0"):
        pairwise_distances(pd.DataFrame({"a": ["x", pd.NA]}, dtype="string"), metric="hamming")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_tensor_input_returns_tensors(dtype):
    torch = pytest.importorskip("torch")
    X = torch.tensor(ROWS, dtype=getattr(torch, dtype), requires_grad=True)
    expected = torch.float64 if dtype == "float64" else torch.float32
    floats = [pairwise_distances(X), next(pairwise_blocks(X))[1], gram(X), nearest(X, X)[1]]
    assert [result.dtype for result in floats] == [expected] * 4
    assert radius_counts(X, 3).dtype == torch.int64
    assert_allclose(floats[0].numpy(), cdist(ROWS, ROWS), rtol=1e-5)


def test_similarities(backend, rng):
    X = rng.normal(size=(8, 5))
    with config_context(memory_limit=2500):
        actual = similarity_to_distance(backend.to_device(np.corrcoef(X)))
        assert_allclose(backend.to_host(actual), cdist(X, X, "correlation"), atol=1e-14)
        actual = similarity_to_distance(backend.to_device(X @ X.T), "euclidean")
        assert_allclose(backend.to_host(actual), cdist(X, X), rtol=1e-10)
