"""k-means on sparse rows, which must give the result of the dense ones."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

from iadgpu import config_context
from iadgpu.cluster import KMeans, MiniBatchKMeans
from tests.sparse_inputs import make_counts, on_sparse_backends, to_sparse_input


def assert_fit_equals_dense_fit(backend, model, X, weights=None):
    labels = model.fit_predict(X, sample_weight=weights)
    centers, inertia, distances = model.cluster_centers_, model.inertia_, model.transform(X)
    sparse = to_sparse_input(backend, X)
    assert_array_equal(backend.to_host(model.fit_predict(sparse, sample_weight=weights)), labels)
    assert_allclose(backend.to_host(model.cluster_centers_), centers, rtol=1e-12)
    assert model.inertia_ == pytest.approx(inertia, rel=1e-12)
    assert_array_equal(backend.to_host(model.predict(sparse)), labels)
    assert_allclose(backend.to_host(model.transform(sparse)), distances, rtol=1e-10, atol=1e-7)


@pytest.mark.parametrize(
    "model",
    [
        KMeans(4),
        KMeans(19, init="random", n_init=2, algorithm="elkan"),
        KMeans(4, init="farthest", metric_params={"w": np.linspace(0, 2, 40)}),
        KMeans(6, init="first"),  # Two equal centres, so a cluster is reseeded.
        KMeans(3, metric="cosine"),
        MiniBatchKMeans(4, batch_size=32, max_iter=3),
    ],
)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_fit_equals_dense_fit(fast_backend, rng, model, is_weighted):
    X, weights = make_counts(rng, 150), rng.integers(0, 4, 150) / 3 if is_weighted else None
    X *= rng.random(X.shape) if getattr(model, "metric", "") == "cosine" else 1
    assert_fit_equals_dense_fit(fast_backend, model.set_params(random_state=0), X, weights)


@on_sparse_backends
def test_small_fit_on_every_sparse_backend(any_backend, rng):
    model = KMeans(2, init="first", max_iter=2, tol=0)
    assert_fit_equals_dense_fit(any_backend, model, make_counts(rng, 12, 6, 0.4))


def test_rows_far_from_the_origin_are_assigned_exactly(fast_backend, rng):
    X = np.c_[1e9 + rng.normal(size=(60, 2)), np.zeros(60)]
    assert_fit_equals_dense_fit(fast_backend, KMeans(3, init="first"), X)


def test_text_pipeline_separates_topics():
    texts = ["gpu kernel launch", "kernel gpu tile", "oak tree leaf", "tree leaf root"]
    labels = make_pipeline(TfidfVectorizer(), KMeans(2, random_state=0)).fit_predict(texts)
    assert labels[0] == labels[1] != labels[2] == labels[3]


def test_wide_matrix_is_not_densified():
    n = 20_000  # 16 GB if dense
    X = scipy.sparse.csr_array((np.ones(n), np.arange(n) % 2, np.arange(n + 1)), shape=(n, 10**5))
    with config_context(memory_limit=1e8):
        assert KMeans(2, random_state=0).fit(X).inertia_ == 0


def test_sequential_algorithms_reject_sparse_input(rng):
    with pytest.raises(TypeError, match="dense data is required"):
        KMeans(2, algorithm="macqueen").fit(scipy.sparse.csr_array(make_counts(rng, 9)))
