"""DBSCAN against its definition."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist, pdist
from sklearn import cluster as sklearn_cluster
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import haversine_distances
from sklearn.neighbors import radius_neighbors_graph

from iadgpu import config_context
from iadgpu.cluster import DBSCAN, k_distances, suggest_eps
from tests.backends import BACKENDS


def label_from_pairs(n, i, j, distances, min_samples, w=None):
    """Labels and core rows, from every ordered pair within eps, self-pairs included."""
    is_core = np.bincount(i, None if w is None else w[j], n) >= min_samples
    is_core &= True if w is None else w > 0
    both = is_core[i] & is_core[j]
    graph = coo_array((np.ones(both.sum(), bool), (i[both], j[both])), (n, n))
    components, labels = connected_components(graph, directed=False)[1], np.full(n, -1)
    _, first_indices, inverse = np.unique(
        components[is_core], return_index=True, return_inverse=True
    )
    labels[is_core] = first_indices.argsort().argsort()[inverse]
    edges = np.flatnonzero(~is_core[i] & is_core[j])
    for edge in edges[np.lexsort([j[edges], distances[edges]])][::-1]:
        labels[i[edge]] = labels[j[edge]]
    return labels, np.flatnonzero(is_core)


def run_reference_dbscan(D, eps, min_samples, w=None):
    i, j = np.nonzero(eps >= D)
    return label_from_pairs(len(D), i, j, D[i, j], min_samples, w)


def assert_fit(backend, X, expected, eps, min_samples, w=None, **params):
    model = DBSCAN(eps, min_samples=min_samples, **params)
    model.fit(backend.to_device(X), sample_weight=None if w is None else backend.to_device(w))
    assert_array_equal(backend.to_host(model.labels_), expected[0], strict=False)
    assert_array_equal(backend.to_host(model.core_sample_indices_), expected[1])
    assert model.n_clusters_ == expected[0].max() + 1
    assert backend.to_host(model.labels_).dtype == np.int32


def make_blobs(rng, n, d):
    return rng.normal(size=(n, d)) + 4 * rng.normal(size=(6, d))[rng.integers(6, size=n)]


def choose_eps(D, min_samples, core_fraction=0.6):
    """Return a radius, unequal to any distance, at which about `core_fraction` of rows are core."""
    return float(np.quantile(np.sort(D, axis=1)[:, min_samples - 1], core_fraction)) * (1 + 1e-7)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("n", "d"), [(1, 2), (33, 1), (193, 3), (129, 17)])
def test_the_definition(any_backend, rng, n, d, dtype):
    X = make_blobs(rng, n, d).astype(dtype)
    D, k, w = cdist(X, X), min(n, 4), rng.choice([0, 0.5, 1, 2.25], n)
    eps, w[0] = choose_eps(D, k), 1
    assert_fit(any_backend, X, run_reference_dbscan(D, eps, k), eps, k)
    assert_fit(any_backend, X, run_reference_dbscan(D, eps, k, w), eps, k, w)


@pytest.mark.parametrize("seed", range(24))
def test_random_problems(fast_backend, seed):
    rng = np.random.default_rng(seed)
    n, d, k = rng.integers(1000, 4500), rng.choice([1, 2, 3, 6, 12, 40]), rng.choice([1, 2, 5, 60])
    X = make_blobs(rng, n, d).astype(rng.choice(["f4", "f8"]))
    X = X.round(int(d < 4)) if seed % 3 == 0 else X
    D, w = cdist(X, X), rng.integers(0, 3, n) if seed % 2 else None
    eps = choose_eps(D, max(k, 2), rng.choice([0.05, 0.5, 0.99]))
    with config_context(threads=1 + seed % 4):
        assert_fit(fast_backend, X, run_reference_dbscan(D, eps, k, w), eps, k, w)


@pytest.mark.parametrize(
    "metric",
    ["cityblock", "chebyshev", "sqeuclidean", "mahalanobis", "cosine", "hamming", "jaccard"],
)
def test_metrics(backend, rng, metric):
    X = rng.random((300, 9)) < 0.4 if metric in ("hamming", "jaccard") else make_blobs(rng, 300, 4)
    D = cdist(X, X, metric, **{"mahalanobis": {"VI": np.linalg.inv(np.cov(X.T))}}.get(metric, {}))
    eps = choose_eps(D, 5, 0.3)
    assert_fit(backend, X, run_reference_dbscan(D, eps, 5), eps, 5, metric=metric)


def test_categories_and_zero_rows():
    table = [["a", "x"], ["a", "y"], ["b", "z"], ["a", "x"]]
    assert DBSCAN(0.5, min_samples=2, metric="hamming").fit_predict(table).tolist() == [0, 0, -1, 0]
    rows = [[0, 0], [1, 1], [0, 0], [2, 2]]
    assert DBSCAN(0.5, min_samples=2, metric="cosine").fit_predict(rows).tolist() == [-1, 0, -1, 0]


def test_haversine_across_the_date_line(backend, shared):
    X = np.radians(np.load(shared("data/geo/fiji_quakes.npz"))["X"])
    X[:, 1] = (X[:, 1] + np.pi) % (2 * np.pi) - np.pi
    expected = run_reference_dbscan(haversine_distances(X), 70 / 6371, 8)
    assert_fit(backend, X, expected, 70 / 6371, 8, metric="haversine")


def test_precomputed_distances(backend, rng):
    X = make_blobs(rng, 300, 2)
    D, w = cdist(X, X), rng.integers(0, 3, 300)
    for distances in D, pdist(X):
        assert_fit(
            backend, distances, run_reference_dbscan(D, 0.5, 5, w), 0.5, 5, w, metric="precomputed"
        )


@pytest.mark.parametrize(
    ("name", "eps"),
    [
        ("lone_star", 0.08),
        ("kitti_000000", 0.15),
        ("autzen_trim", 4.0),
        ("mosd_tabletop", 0.003),
        ("bunny", 0.002),
    ],
)
def test_real_clouds(fast_backend, shared, name, eps):
    X = np.load(shared(f"data/clouds/{name}.npz"))["X"]
    points, row_indices = X.astype(float), np.arange(len(X))
    a, b = cKDTree(points).query_pairs(eps * 1.001, output_type="ndarray").T
    i, j = np.r_[a, b, row_indices], np.r_[b, a, row_indices]
    squares = sum((column[i] - column[j]) ** 2 for column in points.T)
    is_near = np.sqrt(squares) <= eps
    expected = label_from_pairs(len(X), i[is_near], j[is_near], squares[is_near], 8)
    assert expected[0].max() > 5
    assert_fit(fast_backend, X, expected, eps, 8)


def test_core_rows_are_those_of_scikit_learn(rng):
    X = make_blobs(rng, 3000, 2)
    actual, expected = DBSCAN(0.2).fit(X), sklearn_cluster.DBSCAN(0.2).fit(X)
    core = expected.core_sample_indices_
    assert_array_equal(actual.core_sample_indices_, core)
    assert_array_equal(actual.labels_[core], expected.labels_[core])
    assert_array_equal(actual.labels_ < 0, expected.labels_ < 0)


def test_zero_weight_row_does_not_connect_clusters(backend):
    X, weights = np.array([[0.0], [1], [2]]), np.array([2.0, 0, 2])
    assert_fit(backend, X, (np.array([0, 0, 1]), [0, 2]), 1, 2, weights)


def test_huge_weight_makes_only_its_neighbors_core(backend):
    X, weights = np.array([[0.0], [1], [10], [11]]), np.array([1e100, 1, 1, 1])
    assert_fit(backend, X, (np.array([0, 0, -1, -1]), [0, 1]), 1, 3, weights)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("sparse_format", ["csr", "csc", "coo", "lil", "dok", "triangle"])
def test_sparse_graph_matches_definition(sparse_format, seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 18, (120, 2))  # Duplicate rows, and ties between core rows.
    D, weights = cdist(X, X), rng.choice([0, 0.5, 1, 1, 2, 1e100], 120) if seed % 2 else None
    indices = np.nonzero(np.triu(D <= 3) if sparse_format == "triangle" else D <= 3)
    graph = coo_array((D[indices], indices), D.shape)
    graph = graph.asformat(sparse_format.replace("triangle", "csr"))
    entry_count = graph.nnz
    assert_fit(
        BACKENDS["numpy"],
        D,
        run_reference_dbscan(D, 2, 7, weights),
        2,
        7,
        weights,
        metric="precomputed",
    )
    for min_size in 1, 9:
        model = DBSCAN(2, min_samples=7, metric="precomputed", min_cluster_size=min_size)
        expected = clone(model).fit(D, sample_weight=weights)
        model.fit(graph, sample_weight=weights)
        assert_array_equal(model.labels_, expected.labels_, strict=True)
        assert_array_equal(model.core_sample_indices_, expected.core_sample_indices_, strict=True)
        assert (model.n_clusters_, model.n_features_in_) == (expected.n_clusters_, 120)
    assert graph.nnz == entry_count


def test_absent_entries_are_not_neighbors():
    graph = radius_neighbors_graph([[0], [1], [2], [10], [11], [13]], 2, mode="distance")
    for eps in 2, np.inf:
        labels = DBSCAN(eps, min_samples=2, metric="precomputed").fit_predict(graph)
        assert labels.tolist() == [0, 0, 0, 1, 1, 1]
    assert DBSCAN(metric="precomputed").fit_predict(coo_array((2, 2))).tolist() == [-1, -1]


def test_sparse_graph_is_not_densified():
    shape = (500_000, 500_000)  # 2 TB as a dense matrix
    graph = coo_array(([1.0, 9.0, 2.0], ([3, 499_999, 4], [499_999, 3, 5])), shape)
    labels = DBSCAN(1, min_samples=2, metric="precomputed").fit_predict(graph)
    assert np.flatnonzero(labels == 0).tolist() == [3, 499_999]
    assert labels.max() == 0


@pytest.mark.parametrize(
    ("values", "params", "message"),
    [
        ([[0, 1, 1], [1, 0, 1]], {}, "must be square"),
        ([[0, -1], [1, 0]], {}, "negative distance, but row 0, column 1"),
        ([[0, 1], [np.nan, 0]], {}, "NaN or inf, but row 1, column 0"),
        ([[0, 1j], [1, 0]], {}, "Complex"),
        ([[1, 0.5], [0.5, 1]], {}, "zeros on its diagonal"),
        ([[0, 1], [1, 0]], {"eps": "auto"}, "eps='auto'"),
        ([[0, 1], [1, 0]], {"metric_params": {"p": 1}}, "no parameter 'p'"),
    ],
)
def test_invalid_sparse_graph_is_rejected(values, params, message):
    with pytest.raises(ValueError, match=message):
        DBSCAN(metric="precomputed", **params).fit(coo_array(np.array(values)))


def test_small_clusters_become_noise(backend, rng):
    X, w = make_blobs(rng, 500, 2), rng.integers(1, 4, 500)
    for weights in None, w:
        labels, core = run_reference_dbscan(cdist(X, X), 0.25, 4, weights)
        is_kept = np.bincount(labels + 1, weights)[1:] >= 12
        assert 0 < is_kept.sum() < len(is_kept)
        labels = np.r_[np.where(is_kept, is_kept.cumsum() - 1, -1), -1][labels]
        assert_fit(backend, X, (labels, core), 0.25, 4, weights, min_cluster_size=12)


def test_survey_coordinates(any_backend):
    X = np.array([[0, 0], [0.01, 0], [0.05, 0]]) + np.array([5e5, 6.2e6])
    assert any_backend.to_host(
        DBSCAN(0.02, min_samples=2).fit_predict(any_backend.to_device(X))
    ).tolist() == [0, 0, -1]


@pytest.mark.parametrize("d", [1, 20])
def test_distances_equal_to_the_radius(any_backend, d):
    X = np.pad(np.arange(6)[:, None] * 0.1, [(0, 0), (0, d - 1)])
    assert_fit(any_backend, X, run_reference_dbscan(cdist(X, X), 0.1, 2), 0.1, 2)


def test_neighbour_lists_are_not_capped(any_backend, rng):
    X = 1e-3 * rng.random((200, 2)) + np.repeat([[0, 0], [0.9, 0]], 100, axis=0)
    assert not any_backend.to_host(DBSCAN(1).fit_predict(any_backend.to_device(X))).any()


def test_dense_rows_in_linear_memory(fast_backend):
    X = fast_backend.to_device(np.random.default_rng(0).random((200_000, 3)) * 0.01)
    DBSCAN(1).fit(X[:100])
    tracemalloc.start()
    model = DBSCAN(1).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not fast_backend.to_host(model.labels_).any()
    assert peak < 200 * len(X)


@pytest.mark.parametrize("d", [2, 16])
def test_a_million_equal_rows(fast_backend, d):
    X = np.zeros((1_000_000, d), "f4")
    X[1::2, 0] = 1
    labels = DBSCAN(0.99).fit_predict(fast_backend.to_device(X))
    assert_array_equal(fast_backend.to_host(labels), np.arange(len(X)) % 2)


def test_degenerate_parameters(backend):
    X = np.array([[0.0], [0], [1], [5]])
    for eps, k in (0, 2), (np.inf, 4), (1, 5), (1, 10**30), (0.5, 1):
        assert_fit(backend, X, run_reference_dbscan(cdist(X, X), eps, k), eps, k)
    assert_fit(backend, X, run_reference_dbscan(cdist(X, X), 1, 5), 1, 1, np.full(4, 1e-30))


@pytest.mark.parametrize(
    ("name", "value"),
    [("eps", -1), ("eps", "wide"), ("min_samples", 0), ("min_cluster_size", 1.5), ("metric", "l7")],
)
def test_bad_parameters(name, value):
    with pytest.raises(ValueError, match=name):
        DBSCAN(**{name: value}).fit(np.eye(3))


def test_rows_stay_on_the_device(rng, downloads):
    X = make_blobs(rng, 400, 70)
    DBSCAN(11.0).fit(BACKENDS.get("cupy", BACKENDS["strict"]).to_device(X))
    assert max(downloads) < X.nbytes / 4


def test_k_distances_decide_which_rows_are_core(backend, rng):
    X = make_blobs(rng, 300, 3)
    with config_context(memory_limit=8000):
        actual = backend.to_host(k_distances(backend.to_device(X), 6))
    assert_allclose(actual, np.sort(cdist(X, X), axis=1)[:, 5], rtol=1e-14)
    core = DBSCAN(actual[0], min_samples=6).fit(X).core_sample_indices_
    assert_array_equal(core, np.flatnonzero(actual <= actual[0]))


def test_suggested_eps_separates_shapes_from_noise(backend, rng):
    truth = np.r_[np.arange(900) % 3, np.full(60, -1)]
    X = np.r_[rng.random((900, 2)) + 4 * np.eye(3)[truth[:900], :2], rng.uniform(-5, 10, (60, 2))]
    model = DBSCAN("auto").fit(backend.to_device(X))
    assert model.eps_ == suggest_eps(backend.to_device(X))
    assert adjusted_rand_score(truth, backend.to_host(model.labels_)) > 0.98
    assert suggest_eps(backend.to_device(X * 1024)) == model.eps_ * 1024
    assert suggest_eps(backend.to_device(np.ones((9, 2)))) == 0
