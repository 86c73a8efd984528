"""Each engine of clump search, and the handover between them, against the definition."""

import itertools
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

from iadgpu.cluster import ClumpSearch
from iadgpu.cluster._clump import host, paths, pipeline, rounds
from iadgpu.cluster._clump.search import ClumpSolver
from tests.backends import BACKENDS, HAS_GPU
from tests.tuning import set_tuning


def compute_exact_mean(X, weights):
    """The mean rounded once, so that ties with the radius have one right answer."""
    weights = [Fraction(w) for w in weights]
    totals = [sum(w * Fraction(x) for w, x in zip(weights, column, strict=True)) for column in X.T]
    return np.array([float(total / sum(weights)) for total in totals])


def run_reference_search(X, radius, *, distance=cdist, priority=None, weights=None, endings=None):
    """Run the sequential definition of clump search. `priority` replaces the densest start."""
    X = np.asarray(X, np.float64)
    weights = np.ones(len(X)) if weights is None else weights
    near = distance(X, X) <= radius
    np.fill_diagonal(near, True)
    labels, centers = np.full(len(X), -1), []
    while len(remaining := np.flatnonzero(labels < 0)):
        ranks = (
            -(near[remaining][:, remaining] @ weights[remaining])
            if priority is None
            else priority[remaining]
        )
        seed = remaining[ranks.argmin()]
        center, members, seen, ending = X[seed], remaining[near[seed, remaining]], [], "rest"
        while members.tolist() not in seen:
            seen.append(members.tolist())
            mean = compute_exact_mean(X[members], weights[members])
            following = remaining[distance(mean[None], X[remaining])[0] <= radius]
            if not len(following):
                ending = "empty"
                break
            center, members = mean, following
        if endings is not None:
            endings.add(ending if members.tolist() == seen[-1] else "cycle")
        labels[members] = len(centers)
        centers.append(center)
    return labels, np.array(centers)


def make_blobs(rng, n, d, count=6, spread=4.0):
    return rng.normal(size=(n, d)) + rng.normal(0, spread, (count, d))[rng.integers(0, count, n)]


@pytest.fixture(params=["rounds", "host", "handover", *["pipeline"] * HAS_GPU])
def engine(request, monkeypatch):
    """Force the choice of engine."""

    def should_use_host(search, unassigned, rows_per_round):
        half_done = 2 * unassigned.size < search.ids.shape[0]
        return {"host": True, "handover": half_done}.get(request.param, False)

    if request.param == "rounds":
        set_tuning(monkeypatch, max_pipeline_features=0)
    monkeypatch.setattr(ClumpSolver, "_should_use_host", should_use_host)
    return request.param


def assert_fit_matches(backend, X, radius, expected, *, weights=None, rtol=0, **params):
    given = backend.to_device(X)
    model = ClumpSearch(radius, **params).fit(given, sample_weight=weights)
    assert_array_equal(backend.to_host(model.labels_), expected[0])
    assert_allclose(backend.to_host(model.cluster_centers_), expected[1], rtol=rtol, atol=0)
    assert_array_equal(backend.to_host(model.predict(given)), expected[0])
    assert model.n_clusters_ == len(expected[1])


@pytest.mark.parametrize(
    ("n", "d", "radius", "dtype"),
    [(1, 2, 1, "f8"), (33, 1, 0.4, "f8"), (300, 2, 1.1, "f4"), (257, 3, 2.5, "f8")],
)
def test_random_rows(backend, engine, rng, n, d, radius, dtype):
    X = (make_blobs(rng, n, d) - 40).astype(dtype)
    assert_fit_matches(backend, X, radius, run_reference_search(X, radius))


@pytest.mark.parametrize("start", ["first", "random"])
def test_fixed_starts(backend, engine, rng, start):
    X = make_blobs(rng, 200, 2)
    priority = np.arange(200) if start == "first" else np.random.default_rng(3).permutation(200)
    assert_fit_matches(
        backend,
        X,
        1.3,
        run_reference_search(X, 1.3, priority=priority),
        start=start,
        random_state=3,
    )


@pytest.mark.parametrize(("step", "radius"), [(1, 1), (1, 2), (1, 2**0.5), (0.1, 0.1), (0.1, 0.2)])
def test_lattices_with_rows_on_the_sphere(backend, engine, rng, step, radius):
    X = rng.permutation(np.array(list(itertools.product(range(9), range(8))))) * step
    assert_fit_matches(backend, X, radius, run_reference_search(X, radius))


@pytest.mark.parametrize("radius", [0, 1, 1.5])
def test_duplicates(backend, engine, rng, radius):
    X = rng.integers(1, 6, (200, 2))
    assert_fit_matches(backend, X, radius, run_reference_search(X, radius))


def test_survey_coordinates(backend, engine, rng):
    X = np.round(make_blobs(rng, 200, 3) * 0.02, 2) + np.array([5e5, 6.2e6, 100])
    assert_fit_matches(backend, X, 0.05, run_reference_search(X, 0.05))


@pytest.mark.parametrize(("n", "d", "radius"), [(200, 17, 5.2), (40, 130, 15.5)])
def test_many_dimensions(backend, engine, rng, n, d, radius):
    X = make_blobs(rng, n, d, spread=1)
    assert_fit_matches(backend, X, radius, run_reference_search(X, radius))


W = np.array([0.5, 2.0, 0.0, 1.0])


@pytest.mark.parametrize(
    ("metric", "params", "radius"),
    [
        ("sqeuclidean", {}, 6.0),
        ("euclidean", {"w": W}, 2.0),
        ("cityblock", {}, 4.0),
        ("chebyshev", {}, 1.7),
        ("minkowski", {"p": 1.5}, 3.0),
        ("power", {"p": 2, "r": 3}, 1.8),
        ("mahalanobis", {}, 1.0),
        ("hamming", {}, 0.25),
        ("cosine", {}, 0.04),
        ("correlation", {}, 0.04),
        ("jaccard", {}, 0.3),
        ("haversine", {}, 0.12),
    ],
)
def test_metrics(backend, engine, rng, metric, params, radius):
    X = make_blobs(rng, 90, 4)
    if metric in ("hamming", "jaccard"):
        X = rng.integers(0, 2, (90, 8)).astype(float)
        X[:, 0] = 1
    elif metric == "haversine":
        X = X[:, :2] / 12

    def compute_distance(A, B):
        if metric == "haversine":
            return haversine_distances(A, B)
        if metric == "power":
            return cdist(A, B, "sqeuclidean") ** (1 / 3)
        if metric == "mahalanobis":
            return cdist(A, B, metric, VI=np.linalg.inv(np.cov(X.T)))
        if metric == "jaccard":
            return cdist(A != 0, B != 0, metric)
        return cdist(A, B, metric, **params)

    expected = run_reference_search(X, radius, distance=compute_distance)
    assert 3 < len(expected[1]) < 85
    assert_fit_matches(backend, X, radius, expected, metric=metric, metric_params=params)


@pytest.mark.parametrize("radius", [0.2, 0.7, 1.0, 1.3])
def test_zero_rows_and_zero_means_under_cosine(backend, engine, rng, radius):
    def compute_distance(A, B):
        return np.nan_to_num(cdist(A, B, "cosine"), nan=1.0)

    X = rng.normal(size=(40, 3))
    X[[3, 20]] = 0
    labels, centers = run_reference_search(X, radius, distance=compute_distance)
    model = ClumpSearch(radius, metric="cosine").fit(backend.to_device(X))
    assert_array_equal(backend.to_host(model.labels_), labels)
    assert_array_equal(backend.to_host(model.cluster_centers_), centers)

    opposite = backend.to_device([[1.0, 0, 0], [-1, 0, 0]])
    model = ClumpSearch(2, metric="cosine").fit(opposite)
    assert_array_equal(backend.to_host(model.cluster_centers_), [[0, 0, 0]])


@pytest.mark.parametrize(
    ("metric", "params", "radius", "seed", "ending"),
    [
        ("cityblock", {}, 2, 108, "cycle"),
        ("chebyshev", {}, 1, 324, "cycle"),
        ("hamming", {}, 0.67, 51, "cycle"),
        ("hamming", {}, 0.34, 0, "empty"),
        # In these, two different sets on one path have the same mean.
        *[("minkowski", {"p": 0.5}, 4, seed, "cycle") for seed in (6, 53, 134)],
    ],
)
def test_spheres_that_cycle_or_become_empty(
    backend, engine, monkeypatch, metric, params, radius, seed, ending
):
    X, endings = np.random.default_rng(seed).integers(0, 4, (30, 3)).astype(float), set()
    expected = run_reference_search(
        X, radius, distance=partial(cdist, metric=metric, **params), endings=endings
    )
    assert ending in endings
    for steps in (1, 6):
        monkeypatch.setattr(paths, "_get_steps_per_read", lambda like, steps=steps: steps)
        assert_fit_matches(backend, X, radius, expected, metric=metric, metric_params=params)


def test_integer_weights_repeat_rows(backend, engine, rng):
    X, weights = np.round(make_blobs(rng, 120, 2) * 8) / 8, rng.integers(0, 4, 120)
    repeated = np.repeat(X, weights, axis=0)
    labels, centers = run_reference_search(repeated, 1.5)
    model = ClumpSearch(1.5).fit(backend.to_device(X), sample_weight=backend.to_device(weights))
    assert_array_equal(np.repeat(backend.to_host(model.labels_), weights), labels)
    assert_array_equal(backend.to_host(model.cluster_centers_), centers)
    assert_array_equal(
        backend.to_host(model.labels_), backend.to_host(model.predict(backend.to_device(X)))
    )


@pytest.mark.parametrize("radius", [1e-4, 1.5])
def test_fractional_weights(backend, engine, rng, radius):
    X, weights = make_blobs(rng, 120, 2), rng.integers(1, 2**20, 120) / 2**24
    assert_fit_matches(
        backend,
        X,
        radius,
        run_reference_search(X, radius, weights=weights),
        weights=weights,
        rtol=1e-13,
    )


@pytest.mark.parametrize("start", ["densest", "first"])
def test_small_windows_buffers_and_budgets(fast_backend, engine, rng, monkeypatch, start):
    monkeypatch.setattr(rounds, "_MIN_WINDOW", 4)
    for name, value in [("_BUDGET", 1), ("_PACKED_ROWS", 32), ("_FIRST_STEPS", 2)]:
        monkeypatch.setattr(host, name, value)
    monkeypatch.setattr(host, "_COMPACTED_FROM", 8)
    X = make_blobs(rng, 1100, 2, count=20, spread=8)
    expected = run_reference_search(
        X, 1.5, priority=np.arange(len(X)) if start == "first" else None
    )
    assert_fit_matches(fast_backend, X, 1.5, expected, start=start)


@pytest.mark.parametrize(
    ("name", "radius"), [("lone_star", 1.5), ("kitti_000000", 2.0), ("autzen_trim", 60.0)]
)
def test_real_clouds(fast_backend, engine, shared, name, radius):
    X = np.load(shared(f"data/clouds/{name}.npz"))["X"]
    X = X[:: len(X) // 1200]
    assert_fit_matches(fast_backend, X, radius, run_reference_search(X, radius))


@pytest.mark.parametrize(("radius", "weighted"), [(0.3, False), (1.0, True), (4.0, False)])
def test_engines_agree_on_many_rows(fast_backend, rng, monkeypatch, radius, weighted):
    X = fast_backend.to_device(make_blobs(rng, 35_000, 2, count=60, spread=15).astype("f4"))
    weights = rng.integers(1, 4, 35_000) if weighted else None
    fits = []
    for on_host in (True, False):
        monkeypatch.setattr(ClumpSolver, "_should_use_host", lambda *args, answer=on_host: answer)
        fits.append(ClumpSearch(radius).fit(X, sample_weight=weights))
    for name in ("labels_", "cluster_centers_"):
        assert_array_equal(*(fast_backend.to_host(getattr(fit, name)) for fit in fits))


def test_rounds_with_every_kernel_type(any_backend, rng, monkeypatch):
    monkeypatch.setattr(ClumpSolver, "_should_use_host", lambda *args: False)
    set_tuning(monkeypatch, max_pipeline_features=0)
    X = make_blobs(rng, 40, 2, count=3, spread=8).astype("f4")
    assert_fit_matches(any_backend, X, 2.5, run_reference_search(X, 2.5))


@pytest.mark.parametrize(
    ("row_count", "dtype", "radius", "settings"),
    [
        (1060, "f4", 4.5, {"MIN_COMPACTED_ROWS": 512}),  # 2 nodes, and compaction
        (40, "f8", 1.5, {"MAX_STALLED_ITERATIONS": 1}),  # Rounds take over after a stall.
    ],
)
def test_pipeline_matches_the_definition(rng, monkeypatch, row_count, dtype, radius, settings):
    backend = BACKENDS.get("cupy") or BACKENDS.get("interpreter") or pytest.skip("needs Triton")
    backend.activate(monkeypatch)
    monkeypatch.setattr("iadgpu._kernels.cuda.clumps.MAX_REGIONS", 8)
    set_tuning(monkeypatch, min_pipeline_count=1)
    for name, value in settings.items():
        monkeypatch.setattr(pipeline, name, value)
    pool_sizes, take = [], pipeline.ClumpPipelineRunner.form_clumps
    monkeypatch.setattr(
        pipeline.ClumpPipelineRunner,
        "form_clumps",
        lambda self, unassigned: pool_sizes.append(unassigned.size) or take(self, unassigned),
    )
    X = make_blobs(rng, row_count, 2, count=12, spread=12).astype(dtype)
    model = ClumpSearch(radius).fit(backend.to_device(X))
    expected_labels, expected_centers = run_reference_search(X, radius)
    assert pool_sizes[0] == row_count
    assert_array_equal(backend.to_host(model.labels_), expected_labels)
    assert_array_equal(backend.to_host(model.cluster_centers_), expected_centers)
