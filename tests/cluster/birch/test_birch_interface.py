"""The parts of scikit-learn's interface of Birch: sparse input, `transform` and a clusterer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import make_circles
from sklearn.metrics import adjusted_rand_score

import iadgpu
from iadgpu.cluster import DBSCAN, Birch
from tests.sparse_inputs import make_counts, to_sparse_input


def test_sparse_fit_equals_dense_fit(fast_backend, rng):
    X = make_counts(rng, 90)
    expected, sparse = Birch(3, max_subclusters=30).fit(X), to_sparse_input(fast_backend, X)
    model = Birch(3, max_subclusters=30).fit(sparse)
    assert_array_equal(fast_backend.to_host(model.labels_), expected.labels_)
    assert_array_equal(
        fast_backend.to_host(model.subcluster_centers_), expected.subcluster_centers_
    )
    distances = cdist(X, expected.subcluster_centers_)
    assert_allclose(fast_backend.to_host(model.transform(sparse)), distances, atol=1e-12)


def test_clusterer_finds_rings_and_is_saved(backend, tmp_path):
    X, y = make_circles(300, noise=0.01, factor=0.3, random_state=0)
    X, y = np.r_[X, [[9.0, 9.0]]], np.r_[y, -1]
    model = Birch(DBSCAN(0.35), threshold=0.04).fit(backend.to_device(X))
    labels = backend.to_host(model.labels_)
    assert (adjusted_rand_score(labels, y), labels[-1]) == (1, -1)
    iadgpu.save(model, tmp_path / "model")
    assert_array_equal(iadgpu.load(tmp_path / "model").predict(X), labels)
    with pytest.raises(ValueError, match="every subcluster as noise"):
        Birch(DBSCAN(1e-9)).fit(X)


def test_labels_can_be_skipped(rng):
    X = rng.normal(size=(30, 2))
    model = Birch(compute_labels=False)
    assert_array_equal(model.fit_predict(X), Birch().fit_predict(X))
    assert not hasattr(model, "labels_")
