"""Agglomerative clustering under a connectivity graph, and optimal leaf ordering."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist
from sklearn import cluster as peer
from sklearn.feature_extraction.image import grid_to_graph
from sklearn.metrics import adjusted_rand_score

from iadgpu import config_context
from iadgpu.cluster import AgglomerativeClustering, linkage


@pytest.mark.parametrize("method", ["ward", "complete", "average", "single"])
def test_tree_matches_scikit_learn(backend, rng, method):
    X, graph = rng.normal(size=(63, 3)), grid_to_graph(7, 9)
    params = {"linkage": method, "connectivity": graph, "compute_distances": True}
    model = AgglomerativeClustering(5, **params).fit(backend.to_device(X))
    expected = peer.AgglomerativeClustering(5, **params).fit(X)
    assert_allclose(model.distances_, expected.distances_)
    assert_array_equal(model.children_, np.sort(expected.children_, axis=1))
    assert adjusted_rand_score(backend.to_host(model.labels_), expected.labels_) == 1


@pytest.mark.parametrize("method", ["ward", "average", "weighted", "centroid", "median"])
def test_complete_graph_gives_the_unconstrained_tree(rng, method):
    X, weights = 1e6 + rng.normal(size=(25, 2)), rng.integers(1, 4, 25)
    model = AgglomerativeClustering(linkage=method, connectivity=lambda X: np.tri(len(X)))
    expected = linkage(X, method, sample_weight=weights)
    assert_allclose(model.fit(X, sample_weight=weights).linkage_matrix_, expected, rtol=1e-7)


@pytest.mark.parametrize("metric", ["cosine", "canberra"])
def test_precomputed_distances_give_the_same_tree(backend, rng, metric):
    X = rng.normal(size=(12, 3))
    model = AgglomerativeClustering(linkage="average", connectivity=grid_to_graph(3, 4))
    expected = model.set_params(metric=metric).fit(backend.to_device(X)).linkage_matrix_
    model.set_params(metric="precomputed").fit(backend.to_device(cdist(X, X, metric)))
    assert_allclose(model.linkage_matrix_, expected)


def test_components_are_joined_by_their_shortest_edges(backend):
    X = backend.to_device([[0.0], [1.0], [30.0], [33.0], [10.0], [12.0]])
    graph = scipy.sparse.block_diag([np.ones((2, 2))] * 3)
    with pytest.warns(UserWarning, match="connected components"):
        model = AgglomerativeClustering(linkage="single", connectivity=graph).fit(X)
    assert model.n_connected_components_ == 3
    assert_array_equal(model.distances_, [1, 2, 3, 9, 18])


def test_large_image_needs_no_matrix(rng):
    image = (np.arange(150) >= 60) + rng.normal(size=(150, 150)) / 20
    with config_context(memory_limit=2e7):
        model = AgglomerativeClustering(linkage="complete", connectivity=grid_to_graph(150, 150))
        labels = model.fit_predict(image.reshape(-1, 1))
    assert_array_equal(labels, image.ravel() > 0.5)


def test_invalid_input_is_named():
    X, model = np.arange(4.0)[:, None], AgglomerativeClustering(connectivity=np.ones((4, 4)))
    with pytest.raises(ValueError, match=r"shape \(3, 3\)"):
        model.fit(X[:3])
    with pytest.raises(ValueError, match="must be positive"):
        model.fit(X, sample_weight=[1, 0, 1, 1])
    with pytest.raises(ValueError, match="needs rows"):
        model.set_params(metric="precomputed").fit(cdist(X, X))


def test_optimal_ordering_matches_scipy(backend, rng):
    X = rng.normal(size=(20, 2))
    actual = linkage(backend.to_device(X), "average", optimal_ordering=True)
    assert_allclose(actual, hierarchy.linkage(X, "average", optimal_ordering=True))
