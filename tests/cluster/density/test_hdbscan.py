"""HDBSCAN against its definition in direct float64 arithmetic, and against scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import cophenet, is_valid_linkage, linkage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist, squareform
from sklearn import cluster as sklearn_cluster
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

import iadgpu
from iadgpu.cluster import HDBSCAN
from iadgpu.distance import pairwise_distances


def make_blobs(seed, row_count=150, feature_count=2):
    """Return four groups of unequal spread, a few of whose rows are scattered."""
    rng = np.random.default_rng(seed)
    groups = np.arange(row_count) % 4
    spreads = np.where(np.arange(row_count) % 15, 0.3 + groups / 4, 5)[:, None]
    centers = rng.normal(size=(4, feature_count)) * 5
    return centers[groups] + spreads * rng.normal(size=(row_count, feature_count))


def compute_reachability(D, min_samples, alpha=1.0):
    cores = np.sort(D, axis=1)[:, min_samples - 1]
    return np.maximum(D / alpha, np.maximum.outer(cores, cores)), cores


def cluster_by_definition(M, min_size):
    """Return the labels and GLOSH scores under excess of mass, by removing edges level by level."""
    scores = np.zeros(len(M))
    levels = squareform(cophenet(linkage(squareform(M, checks=False))))

    def visit_cluster(rows, birth):
        members, stability, exits, parts = rows, 0.0, [], [rows]
        while len(parts) == 1:
            rows, height = parts[0], levels[np.ix_(parts[0], parts[0])].max()
            components = connected_components(M[np.ix_(rows, rows)] < height)[1]
            parts = [rows[components == part] for part in np.unique(components)]
            exits += [(part, height) for part in parts if len(part) < min_size]
            parts = [part for part in parts if len(part) >= min_size]
            remaining_count = len(parts[0]) if len(parts) == 1 else 0
            stability += (len(rows) - remaining_count) * (1 / height - birth)
        children = [visit_cluster(part, 1 / height) for part in parts]
        min_height = min([height] + [child[2] for child in children])
        for part, exit_height in exits:
            scores[part] = 1 - min_height / exit_height
        child_stability = sum(child[0] for child in children)
        if len(members) < len(M) and stability >= child_stability:
            return stability, [members], min_height
        return child_stability, [rows for child in children for rows in child[1]], min_height

    labels = np.full(len(M), -1)
    for label, rows in enumerate(sorted(visit_cluster(np.arange(len(M)), 0.0)[1], key=min)):
        labels[rows] = label
    return labels, scores


def assert_same_partition(actual, expected):
    assert_array_equal(actual < 0, expected < 0)
    assert_array_equal(actual[:, None] == actual, expected[:, None] == expected)


@pytest.mark.parametrize("feature_count", [2, 17])
def test_fit_and_predict_follow_the_definition(any_backend, feature_count):
    X = make_blobs(0, 70, feature_count)
    M, cores = compute_reachability(cdist(X, X), 4)
    model = HDBSCAN(6, min_samples=4).fit(any_backend.to_device(X))
    labels, scores = cluster_by_definition(M, 6)
    assert labels.max() > 0
    assert_array_equal(any_backend.to_host(model.labels_), labels)
    assert_allclose(any_backend.to_host(model.outlier_scores_), scores, atol=1e-12)
    assert_allclose(any_backend.to_host(model.core_distances_), cores, rtol=1e-14)
    assert_array_equal(model.predict(X), labels)


@pytest.mark.parametrize("seed", range(6))
def test_tied_distances_follow_the_definition_in_any_row_order(seed):
    X = np.unique(np.round(make_blobs(seed, 200) * 3), axis=0)
    X = np.random.default_rng(seed).permutation(X)
    labels, scores = cluster_by_definition(compute_reachability(cdist(X, X), 2 + seed)[0], 5)
    model = HDBSCAN(5, min_samples=2 + seed).fit(X)
    assert_array_equal(model.labels_, labels)
    assert_allclose(model.outlier_scores_, scores, atol=1e-12)


@pytest.mark.parametrize(
    ("metric", "origin", "alpha"),
    [
        ("euclidean", [5e5, 6.2e6, 0], 1.0),
        ("euclidean", 0, 1.7),
        ("cosine", 0, 0.6),
        ("gower", 0, 1.0),
        ("precomputed", 0, 1.3),
    ],
)
def test_hierarchy_equals_single_linkage_of_the_full_matrix(metric, origin, alpha):
    X = make_blobs(1, 300, 3) / 100 + origin
    D = (
        cdist(X, X)
        if metric in ("euclidean", "precomputed")
        else pairwise_distances(X, None, metric)
    )
    model = HDBSCAN(metric=metric, alpha=alpha).fit(D if metric == "precomputed" else X)
    expected = linkage(squareform(compute_reachability(D, 5, alpha)[0], checks=False))
    assert is_valid_linkage(model.linkage_matrix_)
    assert_allclose(cophenet(model.linkage_matrix_), cophenet(expected), rtol=1e-9)


@pytest.mark.parametrize("feature_count", [6, 17])
@pytest.mark.parametrize("min_samples", [1, 4, 12])
def test_reused_neighbor_lists_give_the_unique_tree(fast_backend, feature_count, min_samples):
    X = make_blobs(min_samples, 400, feature_count).round()  # Many rows tie at a core distance.
    actual = HDBSCAN(min_samples=min_samples).fit(fast_backend.to_device(X))
    expected = HDBSCAN(min_samples=min_samples, metric="precomputed").fit(cdist(X, X))
    assert_array_equal(actual.linkage_matrix_, expected.linkage_matrix_)


def test_precomputed_rounding_asymmetry_forms_no_cycle(rng):
    X = np.indices((9, 9)).reshape(2, -1).T
    D = cdist(X, X) * (1 + 1e-9 * rng.random((81, 81)))
    Z = HDBSCAN(2, metric="precomputed").fit(D).linkage_matrix_
    assert_allclose(Z[:, 2], 1)
    assert Z[-1, 3] == 81


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"cluster_selection_method": "leaf"},
        {"max_cluster_size": 25},
        {"allow_single_cluster": True, "min_cluster_size": 90},
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_labels_equal_scikit_learns_without_ties(params, seed):
    X, params = make_blobs(seed), {"min_samples": 1, "store_centers": "both", "copy": True} | params
    model, expected = HDBSCAN(**params).fit(X), sklearn_cluster.HDBSCAN(**params).fit(X)
    assert_same_partition(model.labels_, expected.labels_)
    assert_allclose(model.probabilities_, expected.probabilities_)
    order = [expected.labels_[model.labels_ == label][0] for label in range(model.n_clusters_)]
    assert_allclose(model.centroids_, expected.centroids_[order])
    assert_allclose(model.medoids_, expected.medoids_[order])
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("seed", range(3))
def test_epsilon_undoes_exactly_the_splits_below_it(seed):
    X, epsilon = make_blobs(seed, 400), 0.6
    components = connected_components(compute_reachability(cdist(X, X), 3)[0] < epsilon)[1]
    is_member = np.bincount(components)[components] >= 5
    model = HDBSCAN(min_samples=3, cluster_selection_method="leaf").fit(X)
    merged = model.extract_clusters(cluster_selection_epsilon=epsilon)
    assert merged.n_clusters_ < model.n_clusters_
    assert_same_partition(merged.labels_[is_member], components[is_member])
    single = model.extract_clusters(cluster_selection_epsilon=100, allow_single_cluster=True)
    assert not single.labels_.any()


def test_tree_and_cuts_equal_scikit_learns_with_core_distances():
    X = make_blobs(3, 600)
    model, expected = HDBSCAN(20).fit(X), sklearn_cluster.HDBSCAN(20, copy=True).fit(X)
    assert adjusted_rand_score(model.labels_, expected.labels_) > 0.99
    for height in 0.3, 0.8, 2.0:
        assert_same_partition(model.dbscan_clustering(height), expected.dbscan_clustering(height))


@pytest.mark.parametrize("min_cluster_size", [4, 12, "auto"])
def test_weights_equal_repeated_rows(backend, rng, min_cluster_size):
    X, counts = make_blobs(4, 60), rng.choice([0, 1, 1, 2, 3, 7], 60)
    model = HDBSCAN(min_cluster_size, min_samples=5)
    labels = backend.to_host(model.fit_predict(backend.to_device(X), sample_weight=counts))
    expected = HDBSCAN(min_cluster_size, min_samples=5).fit(X.repeat(counts, axis=0))
    assert_array_equal(labels.repeat(counts), expected.labels_)
    assert_allclose(backend.to_host(model.probabilities_).repeat(counts), expected.probabilities_)
    assert_array_equal(labels, expected.predict(X))
    assert_array_equal(labels, model.predict(X))


@pytest.mark.parametrize("memory_limit", [None, 4000])
def test_fractional_weights_reach_past_min_samples_rows(memory_limit):
    X = make_blobs(5)
    weights = np.r_[np.full(149, 1 / 8), 30]
    distances = cdist(X, X)
    is_enough = (distances[:, None, :] <= distances[:, :, None]) @ weights >= 3
    with iadgpu.config_context(memory_limit=memory_limit):
        model = HDBSCAN(3).fit(X, sample_weight=weights)
    assert_allclose(model.core_distances_, np.where(is_enough, distances, np.inf).min(axis=1))


def build_sparse_graph(D, is_stored):
    return coo_array((D[is_stored], np.nonzero(is_stored)), D.shape).tocsr()


@pytest.mark.parametrize("is_weighted", [False, True])
def test_complete_sparse_graph_equals_the_dense_matrix(rng, is_weighted):
    X = make_blobs(11, 90)
    X[::10] = X[0]  # Stored zeros are edges.
    D, weights = cdist(X, X), rng.choice([0, 0.5, 1, 6], 90) if is_weighted else None
    actual, expected = (
        HDBSCAN(metric="precomputed", alpha=1.2, assign_noise=True).fit(x, sample_weight=weights)
        for x in (build_sparse_graph(D, np.tri(90, dtype=bool)), D)
    )
    assert_allclose(actual.core_distances_, expected.core_distances_, rtol=1e-15)
    assert_allclose(actual.linkage_matrix_[:, 2], expected.linkage_matrix_[:, 2])
    assert_array_equal(actual.labels_, expected.labels_)
    assert_array_equal(actual.predict(D), expected.labels_)


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_sparse_rows_equal_dense_rows(metric):
    X = np.maximum(make_blobs(12, 80, 6), 0)
    params = {"metric": metric, "assign_noise": True, "store_centers": "both"}
    expected, actual = (HDBSCAN(**params).fit(x) for x in (X, coo_array(X)))
    for name in "labels_", "probabilities_", "centroids_", "medoids_":
        assert_allclose(getattr(actual, name), getattr(expected, name))
    for model in expected, actual:
        for queries in X, coo_array(X):
            assert_array_equal(model.predict(queries), expected.labels_)


def test_callable_metric_equals_the_named_one():
    X = make_blobs(13, 40)
    model = HDBSCAN(metric=lambda a, b: np.linalg.norm(a - b)).fit(X)
    assert_array_equal(model.labels_, HDBSCAN().fit_predict(X))
    assert_array_equal(model.predict(X), model.labels_)


def test_absent_entries_of_a_sparse_graph_are_not_neighbors(tmp_path):
    X = np.array([0, 1, 2, 10, 11, 12, 13.5, 30])[:, None]
    D = cdist(X, X)
    model = HDBSCAN(3, metric="precomputed").fit(graph := build_sparse_graph(D, D <= 2))
    assert model.labels_.tolist() == [0, 0, 0, 1, 1, 1, -1, -1]
    assert np.isinf(model.core_distances_[-2:]).all()
    iadgpu.save(model, tmp_path / "model")
    assert_array_equal(iadgpu.load(tmp_path / "model").condensed_tree_, model.condensed_tree_)
    labels = model.set_params(assign_noise=True).fit_predict(graph)
    assert labels.tolist() == [0, 0, 0, 1, 1, 1, 1, -1]
    assert (HDBSCAN(metric="precomputed").fit_predict(coo_array((4, 4))) == -1).all()


@pytest.mark.parametrize("feature_count", [3, 16])
def test_many_duplicates_take_linear_time(fast_backend, rng, feature_count):
    groups = np.arange(200_000) % 7
    X = fast_backend.to_device(rng.normal(size=(7, feature_count))[groups])
    model = HDBSCAN().fit(X)
    assert_array_equal(fast_backend.to_host(model.labels_), groups)
    assert fast_backend.to_host(model.probabilities_).all()


@pytest.mark.parametrize(
    "params",
    [
        {"min_cluster_size": 30},
        {"min_cluster_size": "auto", "assign_noise": True},
        {"cluster_selection_method": "leaf", "store_centers": "centroid"},
    ],
)
def test_extraction_equals_a_new_fit_and_leaves_the_model(tmp_path, params):
    X = make_blobs(6)
    model = HDBSCAN(4).fit(X)
    labels, records = model.labels_.copy(), model.condensed_tree_
    iadgpu.save(model, tmp_path / "model")
    expected = HDBSCAN(**{"min_cluster_size": 4} | params, min_samples=4).fit(X)
    for source in model, iadgpu.load(tmp_path / "model"):
        actual = source.extract_clusters(**params)
        assert actual.get_params() == expected.get_params()
        assert_array_equal(actual.labels_, expected.labels_)
        assert_array_equal(actual.condensed_tree_, expected.condensed_tree_)
        assert_array_equal(actual.predict(X + 0.1), expected.predict(X + 0.1))
    assert_array_equal(model.labels_, labels)
    assert_array_equal(model.condensed_tree_, records)


def test_condensed_tree_accounts_for_every_row():
    model = HDBSCAN(8).fit(make_blobs(7))
    records = model.condensed_tree_
    rows, clusters = records[records.child < 150], records[records.child > 150]
    assert_array_equal(rows.label, model.labels_)
    weights = np.bincount(records.parent, records.child_size)
    assert_array_equal(weights[150:], np.r_[150, clusters.child_size])
    assert (rows.lambda_val <= 1 / model.core_distances_).all()


def test_noise_takes_the_label_of_the_nearest_clustered_row(backend):
    X, queries = make_blobs(8), make_blobs(9) * 3
    plain = HDBSCAN(10).fit(X)
    members = np.flatnonzero(plain.labels_ >= 0)
    model = HDBSCAN(10, assign_noise=True).fit(backend.to_device(X))
    assert len(members) < len(X)
    assert (plain.predict(queries) < 0).any()
    for rows, actual in (X, backend.to_host(model.labels_)), (queries, model.predict(queries)):
        assert_array_equal(actual, plain.labels_[members[cdist(rows, X[members]).argmin(axis=1)]])
    assert not HDBSCAN(100, assign_noise=True).fit_predict(X).any()


def test_predict_does_not_read_the_callers_array():
    X = make_blobs(10)
    model, queries = HDBSCAN().fit(X), X.copy()
    X[:] = 0
    assert_array_equal(model.predict(queries), model.labels_)


@pytest.mark.parametrize("variant", ["plain", "rounded", "outlier", "duplicates"])
@pytest.mark.parametrize("row_count", [300, 6000])
def test_automatic_size_survives_rounding_duplicates_and_outliers(variant, row_count):
    groups = np.arange(row_count) % 3
    X = np.random.default_rng(0).normal(size=(row_count, 2)) + 20 * groups[:, None]
    extra_rows = {"outlier": np.full((1, 2), 9999), "duplicates": np.zeros((400, 2))}
    X = np.r_[X.round() if variant == "rounded" else X, extra_rows.get(variant, X[:0])]
    assert_array_equal(HDBSCAN("auto", assign_noise=True).fit_predict(X)[:row_count], groups)


def test_automatic_size_on_benchmark_shapes(shared):
    scores = []
    for path in sorted(shared("data/benchmarks").glob("*.npz")):
        X, y = (np.load(path)[key] for key in "Xy")
        if X.shape[1] <= 3 and "birch1" not in path.name:
            labels = HDBSCAN("auto", assign_noise=True).fit_predict(X)
            scores.append(adjusted_rand_score(y[y >= 0], labels[y >= 0]))
    assert len(scores) == 13
    assert np.mean(scores) >= 0.95


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"min_cluster_size": 1}, "min_cluster_size must be"),
        ({"min_samples": 151}, "min_samples must be at most n_samples=150"),
        ({"cluster_selection_method": "all"}, "cluster_selection_method must be"),
        ({"cluster_selection_epsilon": -1}, "cluster_selection_epsilon must be"),
        ({"alpha": 0}, "alpha must be"),
        ({"alpha": 2, "metric": "haversine"}, "alpha must be 1"),
        ({"store_centers": "both", "metric": "precomputed"}, "store_centers must be None"),
    ],
)
def test_invalid_parameters_are_named(params, message):
    with pytest.raises(ValueError, match=message):
        HDBSCAN(**params).fit(make_blobs(0))


def test_load_rejects_edges_that_are_not_a_tree(tmp_path):
    model = HDBSCAN().fit(make_blobs(0))
    model._tree.first[0] = model._tree.second[0]
    iadgpu.save(model, tmp_path / "model")
    with pytest.raises(ValueError, match="edges of a spanning tree"):
        iadgpu.load(tmp_path / "model")


def test_extraction_rejects_a_parameter_of_the_tree():
    with pytest.raises(ValueError, match="cannot change min_samples"):
        HDBSCAN().fit(make_blobs(0)).extract_clusters(min_samples=3)


def test_scikit_learn_estimator_checks():
    reason = "It shuffles the rows, and clusters are numbered by their lowest row."
    names = (f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse"))
    expected_failures = dict.fromkeys(names, reason)
    check_estimator(HDBSCAN(), expected_failed_checks=expected_failures)
