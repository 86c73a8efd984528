"""`batched_kmeans` against separate `KMeans` fits and direct float64 distances."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import iadgpu
from iadgpu.cluster import KMeans, batched_kmeans

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def make_problems(rng, n, d, k, dtype):
    """Return five problems of different scales and difficulties, and their initial centres."""
    X = rng.normal(size=(5, n, d))
    X[1] = X[1] * 1e-3 + 500
    X[2] = rng.integers(0, 3, (n, d))  # Ties, and duplicate centres.
    X[3, -1] = 1e12  # An outlier, which must not loosen the tolerance.
    X = X.astype(dtype)
    init = X[:, :k].astype(np.float64)
    init[4, 1::2] += 1e3  # Empty clusters.
    return X, init


def check_against_kmeans(backend, X, init, **params):
    result = batched_kmeans(backend.to_device(X), init.shape[1], init=init, **params)
    for rows, start, centers, labels, inertia in zip(
        X, init, *map(backend.to_host, result), strict=True
    ):
        expected = KMeans(len(start), init=start, **params).fit(rows)
        assert_array_equal(labels, cdist(rows, centers, "sqeuclidean").argmin(axis=1))
        assert_array_equal(labels, expected.labels_)
        assert_array_equal(centers, expected.cluster_centers_)
        assert_allclose(inertia, expected.inertia_, rtol=1e-12)


def test_each_problem_equals_its_own_fit(any_backend, rng):
    X, init = make_problems(rng, 70, 3, 5, np.float32)
    check_against_kmeans(any_backend, X, init, max_iter=3, tol=0.05)


@pytest.mark.parametrize("max_work", [0, 2**40])
@pytest.mark.parametrize(
    ("n", "d", "k", "tol"), [(1, 1, 1, 0), (33, 2, 33, 0), (1100, 9, 37, 1e-2), (300, 70, 6, 0)]
)
def test_both_loops_equal_separate_fits(fast_backend, monkeypatch, rng, max_work, n, d, k, tol):
    monkeypatch.setattr("iadgpu._kernels.tuning.Tuning.max_compiled_loop_work", max_work)
    monkeypatch.setattr("iadgpu.cluster._kmeans.batched._MAX_BLOCK_PROBLEMS", 3)
    check_against_kmeans(fast_backend, *make_problems(rng, n, d, k, np.float64), tol=tol)


@pytest.mark.parametrize("n", [60, 700])
def test_plus_plus_finds_separate_blobs_on_every_back_end(backend, rng, n):
    classes = np.arange(n) % 6
    X = rng.normal(size=(4, n, 2)) + 100 * rng.permutation(24).reshape(4, 6, 1)[:, classes]
    labels = backend.to_host(batched_kmeans(backend.to_device(X), 6, random_state=0)[1])
    assert_array_equal(labels, labels[:, classes])
    assert_array_equal(np.sort(labels[:, :6]), np.tile(np.arange(6), (4, 1)))
    assert_array_equal(labels, batched_kmeans(X, 6, random_state=0)[1])


@pytest.mark.parametrize("init", ["k-means++", "random", "first"])
def test_seeds_are_distinct_rows(rng, init):
    X = rng.normal(size=(50, 7, 2))
    assert not batched_kmeans(X, 7, init=init, max_iter=1, random_state=0)[2].any()
    assert not batched_kmeans(np.ones((2, 300, 2)), 3, init=init, random_state=0)[2].any()


def test_the_thread_count_does_not_change_a_bit(rng):
    X, results = rng.normal(size=(64, 400, 4)), []
    for threads in 1, 5:
        with iadgpu.config_context(threads=threads):
            results.append(batched_kmeans(X, 9, random_state=0))
    for actual, expected in zip(*results, strict=True):
        assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("X", "params", "message"),
    [
        (np.ones((4, 2)), {}, "must be 3-D"),
        (np.ones((0, 4, 2)), {}, "has 0 sample"),
        (np.ones((3, 1, 2)), {}, "n_samples=1 should be >= n_clusters=2"),
        (np.full((3, 4, 2), np.nan), {}, "NaN at batch 0, row 0"),
        (np.ones((3, 4, 2)), {"init": np.ones((2, 2))}, r"init must have shape .*\(3, 2, 2\)"),
        (np.ones((3, 4, 2)), {"init": np.full((3, 2, 2), np.inf)}, "init contains inf"),
        (np.ones((3, 4, 2)), {"init": "farthest"}, "init must be one of"),
        (np.ones((3, 4, 2)), {"max_iter": 0}, "max_iter"),
    ],
)
def test_invalid_input_is_rejected(X, params, message):
    with pytest.raises(ValueError, match=message):
        batched_kmeans(X, 2, **params)
