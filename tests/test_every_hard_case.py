"""Classes of bug known from other libraries, each tested on every estimator that it can affect.

Layout, dtype, scale and invalid input are covered by `test_every_estimator`, and the bugs of one
method by that method's tests.
"""

import gc
import pickle
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

import iadgpu
from iadgpu import cluster, config_context, distance, quality
from iadgpu._core.arrays import to_host_if_array
from tests.backends import BACKENDS, HAS_GPU
from tests.estimators import (
    assert_same,
    compute_result,
    get_result,
    make_estimator,
    make_sample,
    parametrize_estimators,
    parametrize_selected,
)

R = np.random.default_rng
SURVEY = np.array([5e5, 6.2e6])
TRANSFORMERS = "standardizer", "encoder", "factors"
TREES = "id3", "c45", "cart", "regressor"
HIERARCHIES = "ward", "single", "average", "centroid", "diana"
# Their definitions compare all pairs, or take a sample.
PAIRWISE = ("pam", "fasterpam", "average", "diana")
SAMPLED = ("minibatch", "clara", "clarans", "cure", "rock")
MEASURES = [
    quality.within_variance,
    quality.within_pairwise,
    quality.generalized_variance,
    quality.calinski_harabasz,
    quality.silhouette,
    lambda X, y: quality.mean_scatter(X, y, 3),
    lambda X, y: quality.anova(X, y).statistic,
    lambda X, y: quality.cluster_summary(X, y).radius,
    lambda X, y: quality.association(y, X).effect,
    lambda X, y: quality.hotelling(X[y == 0], X[y == 1]).statistic,
    lambda X, y: cluster.cluster_distance(X[y == 0], X[y == 1], "ward"),
    lambda X, y: cluster.suggest_eps(X),
]
requires_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")


def assert_same_groups(actual, expected):
    assert_array_equal(*(np.equal.outer(x, x) for x in map(np.asarray, (actual, expected))))


def get_centers(model):
    return to_host_if_array(
        getattr(model, "cluster_centers_", getattr(model, "representatives_", []))
    )


@parametrize_estimators
@pytest.mark.parametrize(("origin", "unit"), [(SURVEY, 2.0**-7), (1.7e9, 1.0), (0, 2.0**-30)])
def test_survey_coordinates_and_values_that_float32_would_merge(name, origin, unit):
    X, y = make_sample(10, 90, 2)
    # As in scikit-learn, gamma="scale" counts the gaps between the columns' means as variance.
    transformed = compute_result(name, X * unit + origin, y, unit, gamma=0.1 / unit**2)
    assert_same(transformed, compute_result(name, X, y, gamma=0.1))


@pytest.mark.parametrize("measure", MEASURES)
def test_measures_ignore_the_origin_and_the_type(measure):
    X, y = make_sample(11, 90, 2)
    for same in X + SURVEY, X.astype(np.float16), np.asfortranarray(X):
        assert_allclose(measure(same, y), measure(X, y), rtol=1e-5)
    assert_allclose(measure((X * 8).astype(np.uint8), y), measure(X * 8, y), rtol=1e-5)


@parametrize_selected(
    having="predict", exclude=(*TREES, "svc", "rock")
)  # ROCK's sample keeps its merges.
def test_predict_equals_labels_far_from_the_origin(backend, name):
    X = R(0).normal(size=(150, 2)) + 20 * (np.arange(150) % 3)[:, None] + SURVEY
    X = backend.to_device(X.astype(np.float32))
    model = make_estimator(name, **{"max_iter": 1} if name in ("kmeans", "kmedians") else {}).fit(X)
    assert_array_equal(backend.to_host(model.predict(X)), backend.to_host(model.labels_))


@parametrize_selected(
    having="predict", exclude=(*TREES, "rock", "twostep", "wavecluster", "hdbscan")
)
def test_low_precision_does_not_decide(backend, name):
    model = make_estimator(name, n_clusters=2, radius=0.1).fit(
        backend.to_device(np.eye(64)[:2]), [0, 1]
    )
    X = np.zeros((256, 64), np.float32)
    X[:, :2] = 1, 1 + 2.0**-12
    second = backend.to_host(model.predict(backend.to_device(np.eye(64)[1:2])))
    assert_array_equal(backend.to_host(model.predict(backend.to_device(X))), np.repeat(second, 256))


@parametrize_selected(
    "kmeans", "macqueen", "birch", "clump", "standardizer", "encoder", "factors", "regressor"
)
def test_sums_of_small_dtypes(name):
    X = np.tile(np.float32([[0.1], [0.7]]), (500_000, 1))
    model = make_estimator(name, n_clusters=1, min_samples_split=10**7).fit(X, X[:, 0])
    mean = model.predict(X[:1]) if name == "regressor" else getattr(model, "mean_", None)
    assert_allclose(get_centers(model) if mean is None else mean, X[:2].mean(dtype=float), 1e-11)


@parametrize_selected(
    exclude=(*TRANSFORMERS, "rock", "wavecluster", "chameleon")
)  # Those need more rows.
def test_overflow(backend, name):
    X, y = np.float32([[0], [1e19], [9e19], [1e20]]), [0, 0, 1, 1]
    params = {"n_clusters": 2, "min_samples": 2, "eps": 2e19, "radius": 2e19}
    params |= {"hdbscan": {"min_cluster_size": 2}, "leiden": {"n_neighbors": 1}}.get(name, {})
    assert_same_groups(compute_result(name, backend.to_device(X), y, **params), y)


@parametrize_selected(having="metric")
def test_a_singular_covariance_gives_the_distances_of_its_rank(name):
    A = R(0).normal(size=(20, 2))
    params = {"metric": "mahalanobis", "eps": 0.8, "radius": 1.0, "min_samples": 3}
    actual = compute_result(name, np.c_[A, A @ [0.3, 0.7]], None, **params)
    assert_array_equal(actual, compute_result(name, A, None, **params))


@parametrize_selected(
    having="metric", exclude=("ward", "centroid", "kmeans", "macqueen", "hartigan")
)
def test_a_zero_row_is_at_one_under_cosine(backend, name):
    X = np.r_[np.eye(2)[np.arange(40) % 2] + R(0).random((40, 2)) / 20, np.zeros((1, 2))]
    params = {"metric": "cosine", "eps": 0.1, "radius": 0.1, "sample_size": 41}
    labels = compute_result(name, backend.to_device(X), None, **params, maxneighbor=2000)
    assert not set(labels[:40:2]) & set(labels[1:40:2])
    if name in ("pam", "fasterpam", "clara", "clarans"):  # It is as far from every medoid.
        assert (labels[-1], len(set(labels))) == (0, 3)
    elif name not in ("chameleon", "leiden"):  # Those give no cluster to one row.
        assert_same_groups(labels, [*np.arange(40) % 2, 2])


@parametrize_selected(
    exclude=("wavecluster", "rock", "svc", *TRANSFORMERS)
)  # Those count their columns.
def test_a_constant_column_changes_nothing(name):
    X, y = make_sample(12, 90)
    assert_same(compute_result(name, np.c_[X, np.full(90, 0.1)], y), compute_result(name, X, y))


@parametrize_selected(*TRANSFORMERS[:2])
def test_a_constant_column_is_zero_and_a_tiny_one_is_scaled(backend, name):
    X = np.c_[np.full(7, 0.1), np.arange(7) * 1e-20]
    expected = np.c_[np.zeros(7), (np.arange(7) - 3) / np.arange(7).std(ddof=1)]
    assert_allclose(compute_result(name, backend.to_device(X), None), expected, atol=1e-14)


@parametrize_selected(having="n_clusters")
def test_duplicates(backend, name):
    X = np.repeat([[0.0], [1], [2]], 4, 0)
    assert_same_groups(compute_result(name, backend.to_device(X), None), X[:, 0])
    if name in HIERARCHIES:
        assert len(set(compute_result(name, backend.to_device(X), None, n_clusters=5))) == 5
        return
    with pytest.warns(ConvergenceWarning):
        model = make_estimator(name, n_clusters=5).fit(backend.to_device(X))
    assert np.isfinite(get_centers(model)).all()
    assert_same_groups(backend.to_host(model.labels_), X[:, 0])


@parametrize_selected(exclude=("factors",))
@pytest.mark.parametrize("d", [2, 16])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_duplicate_rows_do_not_take_quadratic_time(name, d):
    """All the pairs would take minutes."""
    n = 300_000
    X = np.full((n, min(d, 6) if name == "wavecluster" else d), 0.1, np.float32)
    actual = compute_result(name, X, np.arange(n) % 2, n_clusters=1, sample_size=30)
    assert len(np.unique(actual)) == 1


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_searches_among_high_dimensional_duplicates(fast_backend, metric):
    groups, of_row = R(0).normal(size=(7, 16)), R(1).integers(0, 7, 200_000)
    X, sizes = fast_backend.to_device(groups[of_row]), np.bincount(of_row)
    index, distances = map(fast_backend.to_host, distance.k_nearest(X, X, 3, metric))
    assert_array_equal(index, np.array([np.flatnonzero(of_row == p)[:3] for p in range(7)])[of_row])
    assert not distances.any()
    D = cdist(groups, groups, metric.replace("manhattan", "cityblock"))
    radius = np.median(D) * (1 + 1e-9)
    counts = fast_backend.to_host(distance.radius_counts(X[:5000], radius, X, metric))
    assert_array_equal(counts, ((radius >= D) @ sizes)[of_row[:5000]])


@pytest.mark.parametrize("metric", ["cityblock", "chebyshev"])
@pytest.mark.parametrize("method", ["single", "average"])
def test_rows_whose_squares_underflow_are_not_duplicates(backend, method, metric):
    X = R(0).normal(size=(50, 3))
    heights = cluster.linkage(backend.to_device(X * 2.0**-600), method, metric)[:, 2]
    assert_allclose(heights * 2.0**600, linkage(X, method, metric)[:, 2], rtol=1e-12)


@parametrize_estimators
def test_ties_are_equal_on_every_code_path(backend, name):
    X, y = R(0).integers(1, 6, (60, 4)).astype(float), np.arange(60) % 3
    params = {"radius": 2.0, "eps": 2**0.5, "min_samples": 3}
    assert_same(
        compute_result(name, backend.to_device(X), y, **params),
        compute_result(name, X, y, **params),
    )


@parametrize_selected(*HIERARCHIES)
def test_a_cut_has_exactly_k_groups(name):
    for k in range(1, 7):
        assert len(set(compute_result(name, np.arange(6.0)[:, None], None, n_clusters=k))) == k


@pytest.mark.parametrize("width", [1, 17])
def test_a_distance_equal_to_the_radius(any_backend, width):
    X = np.pad(np.arange(6)[:, None] * 0.1, [(0, 0), (0, width - 1)])
    is_near, rows = cdist(X, X) <= 0.1, any_backend.to_device(X)
    assert_array_equal(any_backend.to_host(distance.radius_counts(rows, 0.1)), is_near.sum(axis=1))
    chains = np.cumsum(np.r_[0, ~is_near.diagonal(1)])
    assert_array_equal(compute_result("dbscan", rows, None, eps=0.1, min_samples=1), chains)
    assert_array_equal(*(compute_result("clump", x, None, radius=0.1) for x in (rows, X[:, :1])))


@parametrize_selected("dbscan", "clump", "single")
@pytest.mark.parametrize("d", [2, 17])
def test_no_list_of_neighbours_is_capped(backend, name, d):
    X = R(0).normal(size=(200, d)) * 1e-4 + np.eye(d)[0] * (np.arange(200) % 2)[:, None] * 0.9
    cut = {"n_clusters": None, "distance_threshold": 1.0}
    assert not compute_result(name, backend.to_device(X), None, radius=1.0, **cut).any()


@parametrize_selected("pam", "fasterpam", "clara", "clarans")
def test_medoid_indices_are_row_indices(name):
    model = make_estimator(name).fit(
        X := make_sample(13, 1002)[0], sample_weight=np.arange(1002) % 3
    )
    assert_array_equal(X[model.medoid_indices_], model.cluster_centers_)


@parametrize_selected("svc", *TREES[:3])
def test_classes_are_sorted(name):
    X, y = np.arange(12.0)[:, None], np.repeat(list("bca"), 4)
    model = make_estimator(name, C=100).fit(X, y)
    assert model.classes_.tolist() == list("abc")
    assert_array_equal(model.predict(X), y)


@parametrize_selected(
    exclude=(*SAMPLED, *TRANSFORMERS, "wavecluster", "chameleon", "leiden", "c45", "svc")
)  # They ignore one.
def test_a_lone_outlier_is_not_sampled_away(name):
    X = np.r_[np.zeros(5000 if name in PAIRWISE else 10**5), 1e4][:, None]
    actual = compute_result(
        name, X, (X[:, 0] > 0).astype(int), n_clusters=2, allow_single_cluster=True
    )
    assert (actual[:-1] == actual[0]).all()
    assert actual[-1] != actual[0]


@parametrize_selected(exclude=("svc", "factors"))  # They pass through BLAS.
def test_results_are_bitwise_reproducible(name):
    n = 1200 if name in (*PAIRWISE, *SAMPLED, "chameleon", "hdbscan", "leiden") else 30_000
    X = R(0).random((n, 3 if name == "wavecluster" else 12), np.float32)
    states = []
    for threads in 1, 5:
        with config_context(threads=threads):
            model = make_estimator(name, 0.15, eps=0.5, max_iter=20, max_depth=8).fit(
                X, X[:, 0] > X[:, 1]
            )
        states.append(pickle.dumps({k: v for k, v in vars(model).items() if k.endswith("_")}))
    assert states[0] == states[1]


@parametrize_selected(*TREES)
def test_opposite_duplicates_end_in_leaves(name):
    model = make_estimator(name).fit([[0], [0], [1], [1]], [0, 1, 0, 1])
    probabilities = getattr(model, "predict_proba", model.predict)([[0], [1]])
    assert_array_equal(probabilities, np.full_like(probabilities, 0.5))


@parametrize_selected(
    "kmeans", "kmedians", "fasterpam", "birch", "cure", "clump", "cart", "svc", "factors"
)
@pytest.mark.large
def test_offsets_beyond_32_bits(fast_backend, name):
    X = np.zeros((2**24 + 8, 128), np.float16)
    X[-8:] = 1
    model = make_estimator(name, 0.1, n_clusters=2).fit(X[-16:], np.arange(16) // 8)
    apply = getattr(model, "predict", None) or model.transform
    assert_same(fast_backend.to_host(apply(fast_backend.to_device(X)))[-16:], apply(X[-16:]))


@parametrize_selected(exclude=("average", "pam", "rock"))  # They state their matrix.
def test_memory_is_linear_in_a_dense_cloud(name):
    X = R(0).random((n := 8000, 3)) * 0.01
    y, model = X[:, 0] > X[:, 1], make_estimator(name, sample_size=300, max_iter=2)
    make_estimator(name, sample_size=300).fit(X[:300], y[:300])  # Compiling takes memory too.
    tracemalloc.start()
    try:
        with config_context(memory_limit=2e7), pytest.MonkeyPatch.context() as patch:
            patch.setattr("warnings.warn", lambda *args, **options: None)
            model.fit(X, y)
        assert tracemalloc.get_traced_memory()[1] < n * n  # One byte per pair.
    finally:
        tracemalloc.stop()


@parametrize_selected(*HIERARCHIES, "id3", "cart", "regressor")
def test_a_chain_needs_no_recursion(tmp_path, name):
    X, y = 1.01 ** np.arange(1200.0)[:, None], np.arange(1200) % 2
    iadgpu.save(
        model := pickle.loads(pickle.dumps(make_estimator(name).fit(X, y))), tmp_path / "model"
    )
    assert_array_equal(get_result(iadgpu.load(tmp_path / "model"), X), get_result(model, X))
    assert name in HIERARCHIES or model.get_depth() > sys.getrecursionlimit()


@parametrize_selected(
    exclude=("wavecluster", "rock", *TRANSFORMERS)
)  # They do not find the classes.
@pytest.mark.parametrize(("n", "d"), [(33, 17), (129, 1), (33, 4097)])
def test_ragged_shapes_of_negative_rows(fast_backend, name, n, d):
    y = np.arange(n) % 3
    X = (R(0).random((n, d)) - 40 * (y[:, None] + 1)).astype(np.float32)
    assert_same_groups(
        compute_result(
            name, fast_backend.to_device(X), y, d**0.5, maxneighbor=500, resolution=0.01
        ),
        y,
    )


@parametrize_estimators
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=requires_gpu)])
def test_tensors(name, device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("this build of torch has no CUDA")
    X, y = make_sample(14, 60)
    for dtype in torch.float16, torch.bfloat16:
        rows = torch.tensor(X, dtype=dtype, device=device, requires_grad=True)
        actual = get_result(make_estimator(name).fit(rows, torch.tensor(y, device=device)), rows)
        assert actual.device == rows.device
        assert_same(actual.cpu().numpy(), compute_result(name, X, y))


@parametrize_estimators
def test_a_model_moves_to_the_host(backend, tmp_path, name):
    X, y = make_sample(15, 60)
    iadgpu.save(model := make_estimator(name).fit(backend.to_device(X), y), tmp_path / "model")
    loaded = iadgpu.load(tmp_path / "model")
    assert not any(hasattr(x, "device") and x.device != "cpu" for x in vars(loaded).values())
    if method := next((m for m in ("predict", "transform") if hasattr(model, m)), None):
        assert_same(
            getattr(loaded, method)(X),
            backend.to_host(getattr(model, method)(backend.to_device(X))),
        )


@parametrize_selected(exclude=("factors", "svc"))  # They say that they need two different rows.
@pytest.mark.parametrize("n", [1, 2, 5])
def test_degenerate_sizes(backend, name, n):
    actual = compute_result(
        name,
        backend.to_device(np.zeros((n, 2))),
        np.zeros(n),
        n_clusters=1,
        min_samples=1,
        allow_single_cluster=True,
    )
    assert actual.shape[0] == n
    assert not actual.any()


@parametrize_selected(*TREES[::2], "regressor", "svc")
def test_xor(name):
    X, y = np.array([[0, 0], [0, 1], [1, 0], [1, 1.0]]), [0, 1, 1, 0]
    assert_array_equal(compute_result(name, X, y), y)


@requires_gpu
@parametrize_estimators
def test_streams_devices_and_leaks(name):
    cupy, (host, y) = sys.modules["cupy"], make_sample(16, 400)
    expected, pool = compute_result(name, host, y), cupy.get_default_memory_pool()
    source, X, load = cupy.asarray(host), cupy.zeros(host.shape), cupy.ones(1 << 26, "f4")
    gc.disable()
    try:
        used = [len(compute_result(name, source, y)) and pool.used_bytes() for _ in range(5)]
    finally:
        gc.enable()
    assert used[-1] <= used[1]
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        for _ in range(200):
            cupy.sin(load, out=load)
        X[...] = source
        assert_same(compute_result(name, X, y), expected)
    if cupy.cuda.runtime.getDeviceCount() > 1:
        with cupy.cuda.Device(1):
            X = BACKENDS["cupy"].to_device(host)
        actual = get_result(make_estimator(name).fit(X, y), X)
        assert (actual.device.id, cupy.cuda.Device().id) == (1, 0)
        assert_same(actual.get(), expected)
