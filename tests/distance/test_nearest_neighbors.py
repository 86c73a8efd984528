"""`radius_neighbors`, `NearestNeighbors` and inner-product search."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import neighbors
from sklearn.utils.estimator_checks import check_estimator

import iadgpu
from iadgpu import config_context
from iadgpu._ops.search import index as search_index
from iadgpu.distance import NearestNeighbors, k_nearest, radius_counts, radius_neighbors
from tests.sparse_inputs import make_counts, on_sparse_backends, to_scipy, to_sparse_input


def assert_lists_match(backend, lists, D, radius):
    offsets, indices, distances = map(backend.to_host, lists)
    order = np.argsort(D, axis=1, kind="stable")
    ordered = np.take_along_axis(D, order, axis=1)
    assert_array_equal(np.diff(offsets, prepend=0), np.r_[0, (radius >= D).sum(axis=1)])
    assert_array_equal(indices, order[ordered <= radius])
    assert_allclose(distances, ordered[ordered <= radius])


@pytest.mark.parametrize(("d", "radius"), [(2, 0), (2, 2), (2, np.inf), (12, 9)])
def test_radius_lists_are_exact_and_sorted(backend, rng, d, radius):
    X, Y = (rng.integers(0, 8, (n, d)).astype(float) for n in (70, 1100 if d == 2 else 130))
    lists = radius_neighbors(backend.to_device(X), radius, backend.to_device(Y))
    assert_lists_match(backend, lists, cdist(X, Y), radius)


def test_radius_lists_of_the_rows_themselves(any_backend, rng):
    X = rng.integers(0, 9, (35, 2)).astype(float)
    assert_lists_match(any_backend, radius_neighbors(any_backend.to_device(X), 1), cdist(X, X), 1)


def test_no_neighbors_gives_empty_lists(backend):
    X = backend.to_device(np.eye(2))
    assert_lists_match(backend, radius_neighbors(X, 1, X + 5), np.full((2, 2), 7), 1)


def test_radius_neighbors_raises_before_it_exceeds_memory(backend, rng):
    X = backend.to_device(rng.random((400, 2)))
    with config_context(memory_limit=1e6), pytest.raises(MemoryError, match="pairs of neighbours"):
        radius_neighbors(X, 2)


@on_sparse_backends
def test_sparse_searches_break_ties_as_dense_ones_do(any_backend, rng):
    X = make_counts(rng, 30) * 0.1
    sparse, radius = to_sparse_input(any_backend, X), k_nearest(X, k=4)[1][0, -1]
    for search in lambda X: k_nearest(X, k=4), lambda X: radius_neighbors(X, radius):
        for actual, expected in zip(search(sparse), search(X), strict=True):
            assert_array_equal(any_backend.to_host(actual), expected)
    assert_array_equal(any_backend.to_host(radius_counts(sparse, radius)), radius_counts(X, radius))


def test_inner_product_search_is_exact(backend, rng):
    X, Y = rng.integers(-2, 3, (20, 6)) * 0.1, rng.integers(-2, 3, (90, 6)) * 0.1
    X[0] = 0
    expected = -sum(X[:, f, None] * Y[:, f] for f in range(6))
    inputs = [map(backend.to_device, (X, Y))]
    inputs += [map(scipy.sparse.csr_array, (X, Y))] * (backend.name == "numpy")
    for A, B in inputs:
        indices, distances = map(backend.to_host, k_nearest(A, B, 5, "inner_product"))
        assert_array_equal(indices, np.argsort(expected, axis=1, kind="stable")[:, :5])
        assert_array_equal(distances, np.sort(expected, axis=1)[:, :5])
    with pytest.raises(ValueError, match="no radius search"):
        radius_counts(X, 1, metric="inner_product")


@pytest.mark.parametrize("metric", ["minkowski", "cosine", "precomputed"])
@pytest.mark.parametrize("has_queries", [False, True])
def test_queries_match_scikit_learn(backend, rng, metric, has_queries):
    X, Q = rng.normal(size=(50, 3)), rng.normal(size=(9, 3))
    X, Q = (cdist(X, X), cdist(Q, X)) if metric == "precomputed" else (X, Q)
    params = {"metric": metric, "radius": 0.8, "n_neighbors": 3}
    model = NearestNeighbors(**params).fit(backend.to_device(X))
    peer, Q = neighbors.NearestNeighbors(**params).fit(X), Q if has_queries else None
    queries = Q if Q is None else backend.to_device(Q)
    for actual, expected in zip(model.kneighbors(queries), peer.kneighbors(Q), strict=True):
        assert_allclose(backend.to_host(actual), expected)
    lists = model.radius_neighbors(queries), peer.radius_neighbors(Q, sort_results=True)
    for actual, expected in zip(*map(np.concatenate, lists), strict=True):
        assert_allclose(backend.to_host(actual), expected)
    for name, mode in ("kneighbors_graph", "connectivity"), ("radius_neighbors_graph", "distance"):
        graph = getattr(model, name)(queries, mode=mode)
        graph = to_scipy(backend, graph) if backend.name == "cupy" else graph
        assert_allclose(graph.toarray(), getattr(peer, name)(Q, mode=mode).toarray())


def test_index_is_built_once_and_owns_its_rows(rng, monkeypatch):
    X, sizes, build_tree = rng.normal(size=(500, 3)), [], search_index.build_tree
    expected, queries = k_nearest(X[:7], X)[0], X[:7].copy()
    model = NearestNeighbors().fit(X)
    model.kneighbors(queries)
    X[:] = 0
    monkeypatch.setattr(
        search_index, "build_tree", lambda X, order: sizes.append(len(X)) or build_tree(X, order)
    )
    assert_array_equal(model.kneighbors(queries, return_distance=False), expected)
    assert set(sizes) == {7}


@pytest.mark.parametrize("sparse_side", ["rows", "queries"])
def test_mixed_formats_zero_queries_and_saving(fast_backend, rng, sparse_side, tmp_path):
    X, Q = make_counts(rng, 20)[6:] * rng.random((14, 40)), make_counts(rng, 8)
    expected = k_nearest(Q, X, 2, "cosine")
    rows = to_sparse_input(fast_backend, X) if sparse_side == "rows" else fast_backend.to_device(X)
    Q = fast_backend.to_device(Q) if sparse_side == "rows" else to_sparse_input(fast_backend, Q)
    iadgpu.save(NearestNeighbors(n_neighbors=2, metric="cosine").fit(rows), tmp_path / "index")
    distances, indices = map(fast_backend.to_host, iadgpu.load(tmp_path / "index").kneighbors(Q))
    assert_array_equal(indices, expected[0])
    assert_allclose(distances, expected[1])


def test_invalid_queries_are_named(rng):
    model = NearestNeighbors().fit(rng.random((5, 2)))
    with pytest.raises(ValueError, match="n_neighbors must be at most 4"):
        model.kneighbors()
    with pytest.raises(ValueError, match="expecting 2 features"):
        model.radius_neighbors([[1.0]])


def test_scikit_learn_estimator_checks():
    check_estimator(NearestNeighbors())
