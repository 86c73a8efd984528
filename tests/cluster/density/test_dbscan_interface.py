"""DBSCAN on sparse rows, and scikit-learn's parameters and attributes."""

import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

import iadgpu
from iadgpu._core.threads import get_thread_count
from iadgpu.cluster import DBSCAN
from iadgpu.distance import NearestNeighbors
from tests.sparse_inputs import make_counts, to_scipy, to_sparse_input


@pytest.mark.parametrize(("metric", "eps"), [("euclidean", 4.0), ("cosine", 0.33), ("l1", "auto")])
def test_sparse_fit_equals_dense_fit(fast_backend, rng, metric, eps):
    X = make_counts(rng, 120, 30)
    X[-2:] *= 50  # Noise under every metric but cosine.
    expected = DBSCAN(eps, metric=metric).fit(X)
    model = DBSCAN(eps, metric=metric).fit(to_sparse_input(fast_backend, X))
    assert len(set(expected.labels_)) > 1
    assert_array_equal(fast_backend.to_host(model.labels_), expected.labels_)
    assert_array_equal(to_scipy(fast_backend, model.components_).toarray(), expected.components_)


def test_radius_graph_gives_the_labels_of_the_rows(fast_backend, rng):
    X = fast_backend.to_device(rng.integers(0, 14, (90, 2)).astype(float))
    graph = NearestNeighbors(radius=1.5).fit(X).radius_neighbors_graph(mode="distance")
    labels = DBSCAN(1.5, metric="precomputed").fit_predict(graph)
    assert_array_equal(*map(fast_backend.to_host, (labels, DBSCAN(1.5).fit_predict(X))))


def test_p_and_components(rng, tmp_path):
    X = rng.random((60, 2))
    model = DBSCAN(0.15, metric="minkowski", p=1, algorithm="ball_tree").fit(X)
    assert_array_equal(model.components_, X[(cdist(X, X, "cityblock") <= 0.15).sum(axis=1) >= 5])
    iadgpu.save(model, tmp_path / "model")
    assert not hasattr(iadgpu.load(tmp_path / "model"), "components_")


def test_n_jobs_sets_the_threads_of_one_call():
    counts, default = set(), get_thread_count()
    DBSCAN(metric=lambda x, y: counts.add(get_thread_count()) or 0.0, n_jobs=7).fit([[0], [1]])
    assert (counts, get_thread_count()) == ({7}, default)
    with pytest.raises(ValueError, match="n_jobs"):
        DBSCAN(n_jobs=0).fit([[0], [1]])
