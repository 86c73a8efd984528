"""Distance and Gram matrices of sparse input."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from iadgpu import config_context
from iadgpu.distance import gram, pairwise_blocks, pairwise_distances
from tests.sparse_inputs import make_counts, on_sparse_backends, to_sparse_input

WEIGHTS = np.linspace(0, 2, 40)


@pytest.mark.parametrize(
    ("metric", "params"),
    [
        ("euclidean", {}),
        ("cosine", {"w": WEIGHTS}),
        ("jaccard", {}),
        ("cityblock", {"w": WEIGHTS}),
        ("chebyshev", {}),
    ],
)
@on_sparse_backends
def test_distances_equal_those_of_dense_rows(any_backend, rng, metric, params):
    X, Y = make_counts(rng, 13), make_counts(rng, 9) * rng.normal(size=40)
    A, B = (to_sparse_input(any_backend, x) for x in (X, Y))
    actual = any_backend.to_host(pairwise_distances(A, B, metric, **params))
    assert_allclose(actual, pairwise_distances(X, Y, metric, **params), rtol=1e-10)


def test_blocks_and_mixed_inputs_agree(fast_backend, rng):
    X = make_counts(rng, 11)
    expected, sparse = pairwise_distances(X), to_sparse_input(fast_backend, X)
    with config_context(memory_limit=16_000):
        blocks = [block for _, block in pairwise_blocks(fast_backend.to_device(X), sparse)]
    assert_allclose(np.vstack(list(map(fast_backend.to_host, blocks))), expected, rtol=1e-10)


@pytest.mark.parametrize("kernel", ["poly", "rbf"])
def test_gram_equals_that_of_dense_rows(fast_backend, rng, kernel):
    X = make_counts(rng, 12).astype(np.float32)
    actual = fast_backend.to_host(gram(to_sparse_input(fast_backend, X), kernel=kernel))
    assert actual.dtype == np.float32
    assert_allclose(actual, gram(X, kernel=kernel), rtol=1e-5)


def test_near_rows_far_from_the_origin_keep_their_precision(rng):
    X = (rng.random(30) < 0.5) * (1e8 + rng.normal(size=(10, 30)))
    actual = pairwise_distances(scipy.sparse.csr_array(X))
    assert_allclose(actual, np.linalg.norm(X[:, None] - X, axis=2), rtol=1e-10)


@pytest.mark.parametrize("container", ["coo", "csc", "lil", "dok", "bsr"])
def test_every_format_is_accepted(rng, container):
    X = make_counts(rng, 8)
    actual = pairwise_distances(scipy.sparse.csr_matrix(X.astype(int)).asformat(container))
    assert_allclose(actual, pairwise_distances(X), rtol=1e-10)


def test_unsorted_and_duplicate_entries_are_summed_in_a_copy():
    X = scipy.sparse.csr_array(([1.0, 3.0, 3.0], [2, 0, 2], [0, 3, 3]), shape=(2, 3))
    assert pairwise_distances(X)[0, 1] == 5
    assert_array_equal(X.indices, [2, 0, 2])


def test_wide_matrix_is_not_densified(rng):
    X = scipy.sparse.eye_array(300, 2_000_000, format="csr")
    with config_context(memory_limit=4e6):
        assert_allclose(pairwise_distances(X), np.sqrt(2) * (1 - np.eye(300)))


@on_sparse_backends
def test_invalid_input_is_named(any_backend, rng):
    X = make_counts(rng, 8)
    with pytest.raises(TypeError, match="'correlation' needs dense data"):
        pairwise_distances(to_sparse_input(any_backend, X), metric="correlation")
    X[6, 2] = np.nan
    with pytest.raises(ValueError, match="NaN at row 6, column 2"):
        pairwise_distances(to_sparse_input(any_backend, X))
