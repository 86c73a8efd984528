"""Leiden against a direct float64 graph and the definition of modularity."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_mutual_info_score
from sklearn.utils.estimator_checks import check_estimator

from iadgpu.cluster import Leiden


def make_topics(seed, row_count=240, noise=1.0):
    """Return 8 topics in 24 dimensions, in random order, and the topic of each row."""
    rng = np.random.default_rng(seed)
    topics = rng.permutation(np.arange(row_count) % 8)
    centers = np.random.default_rng(0).normal(size=(8, 24))
    return centers[topics] + noise * rng.normal(size=(row_count, 24)), topics


def compute_edge_weights(D, neighbor_count):
    """Return the directed weights (n, m) from each row of `D` to its nearest columns."""
    weights = np.zeros_like(D)
    for row, distances in enumerate(D):
        neighbors = np.argsort(distances, kind="stable")[:neighbor_count]
        excess = distances[neighbors] - distances.min()
        weights[row, neighbors] = np.exp(-excess / (excess.mean() / 2))
    return weights


@pytest.mark.parametrize(("metric", "resolution"), [("cosine", 3.0), ("precomputed", 1.0)])
def test_communities_are_connected_and_no_merge_raises_modularity(backend, metric, resolution):
    X = make_topics(1, noise=1.5)[0]
    D = cdist(X, X, "cosine") * (1 - np.eye(len(X)))
    model = Leiden(metric=metric, resolution=resolution, random_state=0)
    labels = backend.to_host(model.fit_predict(backend.to_device(X if metric == "cosine" else D)))
    graph = compute_edge_weights(D + np.diag(np.full(len(X), np.inf)), 15)
    graph += graph.T
    degrees, members = graph.sum(axis=1), np.eye(model.n_clusters_)[labels]
    gains = (graph - resolution * np.outer(degrees, degrees) / degrees.sum()) / degrees.sum()
    cluster_gains = members.T @ gains @ members
    assert model.modularity_ == pytest.approx(np.trace(cluster_gains), abs=1e-9)
    assert np.triu(cluster_gains, 1).max() <= 1e-12
    assert_array_equal(connected_components(graph * (labels[:, None] == labels))[1], labels)


def test_predict_is_the_weighted_vote_of_the_neighbors(backend):
    X, queries = make_topics(2, noise=1.5)[0], make_topics(3, 100, noise=2.0)[0]
    model = Leiden(random_state=0).fit(X)
    members = np.eye(model.n_clusters_)[model.labels_]
    votes = compute_edge_weights(cdist(queries, X, "cosine"), 15) @ members
    actual = backend.to_host(model.predict(backend.to_device(np.r_[queries, X])))
    assert_array_equal(actual, np.r_[votes.argmax(axis=1), model.labels_])


def test_duplicates_take_the_label_of_their_row(rng):
    X, topics = make_topics(4, noise=0.5)
    labels = Leiden(random_state=0).fit_predict(X)
    assert adjusted_mutual_info_score(topics, labels) == 1
    rows = np.r_[np.arange(len(X)), rng.integers(0, 5, 50_000)]
    assert_array_equal(Leiden(random_state=0).fit_predict(X[rows]), labels[rows])


def test_sparse_rows_equal_dense_rows():
    X = np.maximum(make_topics(5)[0], 0)
    model = Leiden(random_state=0).fit(csr_array(X))
    assert_array_equal(model.labels_, Leiden(random_state=0).fit_predict(X))
    assert_array_equal(model.predict(csr_array(X)), model.labels_)


def test_seed_decides_the_result_and_resolution_its_granularity(rng):
    X = rng.normal(size=(400, 12))
    first, repeated, other = (Leiden(random_state=seed).fit(X) for seed in (0, 0, 1))
    assert_array_equal(first.labels_, repeated.labels_)
    assert (first.labels_ != other.labels_).any()
    assert Leiden(resolution=1.0, random_state=0).fit(X).n_clusters_ < first.n_clusters_


def test_default_finds_sentence_topics(shared):
    data = np.load(shared("data/vectors/banking77_minilm.npz"))
    labels = Leiden(random_state=0).fit_predict(data["X"])
    assert adjusted_mutual_info_score(data["y"], labels) >= 0.785


@pytest.mark.parametrize("name", ["n_neighbors", "resolution"])
def test_invalid_parameters_are_named(name):
    with pytest.raises(ValueError, match=f"{name} must be"):
        Leiden(**{name: 0}).fit(make_topics(0)[0])


def test_scikit_learn_estimator_checks():
    check_estimator(Leiden(metric="euclidean", resolution=1.0))
