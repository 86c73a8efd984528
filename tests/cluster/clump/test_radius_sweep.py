"""`radius_sweep` and `radius="auto"`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn.metrics import adjusted_rand_score

from iadgpu.cluster import ClumpSearch, radius_sweep
from iadgpu.cluster._clump import radius_sweep as radius_sweep_module


def make_separate_blobs(rng, n):
    truth = np.arange(n) % 4
    return rng.normal(size=(n, 2)) + 30 * np.array([[0, 0], [1, 0], [0, 1], [1.2, 1]])[truth], truth


@pytest.mark.parametrize("start", ["densest", "random"])
def test_counts_and_agreement_are_those_of_separate_fits(backend, rng, start):
    X, radii = make_separate_blobs(rng, 80)[0], [0, 0.7, 1.5, 8, 9, 10, 35, 100, 200]
    sweep = radius_sweep(backend.to_device(X), [9, *radii[::-1]], start=start, random_state=1)
    fits = [ClumpSearch(r, start=start, random_state=1).fit_predict(X) for r in radii]
    assert_array_equal(sweep.radii, radii)
    assert_array_equal(sweep.n_clusters, [labels.max() + 1 for labels in fits])
    expected = [np.nan, *map(adjusted_rand_score, fits, fits[1:])]
    assert_allclose(sweep.agreement, expected, rtol=1e-12, atol=1e-15)
    assert sweep.stable_runs[0] == (8, 10, 3, 4)
    assert sweep.stable_runs[-1][1::2] == (200, 1)
    assert sweep.best_radius == 9
    assert isinstance(sweep.best_radius, float)


@pytest.mark.parametrize(
    ("metric", "d"), [("euclidean", 1), ("euclidean", 3), ("euclidean", 20), ("cosine", 3)]
)
def test_default_radii_span_minimum_to_maximum_distance(backend, rng, monkeypatch, metric, d):
    monkeypatch.setattr(radius_sweep_module, "_STEPS", 2)
    X = rng.normal(size=(100, d))
    X /= np.linalg.norm(X, axis=1, keepdims=True) if d > 1 else 1  # Many pairs are nearly longest.
    sweep = radius_sweep(backend.to_device(np.r_[X, X[:30]]), metric=metric)
    distances = pdist(X, metric)
    least, greatest = distances.min(), distances.max()
    assert_allclose(sweep.radii[[0, 1, -1]], [least / 2, least, greatest], rtol=1e-9)
    assert_array_equal(sweep.n_clusters[[0, 1, -1]], [100, 99, 1])


def test_default_radii_of_many_rows_take_no_quadratic_time(fast_backend, rng, monkeypatch):
    monkeypatch.setattr(radius_sweep_module, "_STEPS", 2)
    X = np.r_[rng.random((200_000, 2)), [[0, 0], [1, 1]], np.full((100_000, 2), 0.5)]
    assert radius_sweep(fast_backend.to_device(X)).radii[-1] == 2**0.5


def test_auto_finds_separate_blobs(fast_backend, rng):
    X, truth = make_separate_blobs(rng, 400)
    model = ClumpSearch().fit(fast_backend.to_device(X))
    assert adjusted_rand_score(truth, fast_backend.to_host(model.labels_)) == 1
    assert model.radius_ == radius_sweep(X).best_radius


# Eight of R15's clusters form a tight group, which is the most stable partition but not the finest.
@pytest.mark.parametrize(("name", "n_clusters"), [("fcps_hepta", 7), ("sipu_r15", 15)])
def test_auto_finds_the_reference_clusters(shared, name, n_clusters):
    data = np.load(shared(f"data/benchmarks/{name}.npz"))
    model = ClumpSearch().fit(data["X"])
    assert np.count_nonzero(np.bincount(model.labels_) > 5) == n_clusters
    assert adjusted_rand_score(data["y"], model.labels_) > 0.97


def test_without_a_stable_run_the_best_radius_agrees_most_with_its_neighbours(rng):
    sweep = radius_sweep(rng.random((500, 2)), [0.001, 0.1, 0.15, 0.2, 0.201, 0.3, 2])
    assert not sweep.stable_runs
    sides = (sweep.agreement[1:-1] + sweep.agreement[2:]) * (sweep.n_clusters[1:-1] ** 2 <= 500)
    assert sweep.best_radius == sweep.radii[1 + sides.argmax()]


@pytest.mark.parametrize("name", ["chameleon_t4_8k", "sipu_jain"])
def test_auto_does_not_fragment_elongated_shapes(shared, name):
    X = np.load(shared(f"data/benchmarks/{name}.npz"))["X"]
    assert 1 < ClumpSearch().fit(X).n_clusters_ <= len(X) ** 0.5


def test_run_of_nearly_all_singletons_is_trivial(rng):
    X = make_separate_blobs(rng, 80)[0]
    sweep = radius_sweep(np.r_[X, X[:1] + 1e-9], [*np.geomspace(1e-8, 1e-4, 9), 8, 9])
    assert [run.n_clusters for run in sweep.stable_runs] == [80, 4]
    assert sweep.best_radius == 8


@pytest.mark.parametrize(
    ("X", "n_clusters"),
    [
        ([[1.0, 2.0]], 1),
        (np.full((7, 2), 0.1), 1),
        ([[0.0], [1.0]], 1),
        (np.eye(3), 1),
        ([[0.0], [1.0], [10.0]], 2),
        (np.repeat([[0.0], [5.0]], 20, axis=0), 2),
        (np.repeat([[0.0], [1.0], [2.0]], 4, axis=0), 3),
    ],
)
def test_auto_on_degenerate_rows(fast_backend, X, n_clusters):
    model = ClumpSearch().fit(fast_backend.to_device(X))
    assert model.n_clusters_ == n_clusters
    assert np.isfinite(model.radius_)


def test_weights_repeat_rows(backend, rng):
    X, weights = np.round(make_separate_blobs(rng, 60)[0] * 8) / 8, rng.integers(0, 4, 60)
    radii = [0.5, 1, 2, 8, 9, 35]
    weighted = radius_sweep(backend.to_device(X), radii, sample_weight=weights)
    repeated = radius_sweep(np.repeat(X, weights, axis=0), radii)
    assert_array_equal(weighted.n_clusters, repeated.n_clusters)
    assert_allclose(weighted.agreement, repeated.agreement, rtol=1e-12)
    assert weighted.best_radius == repeated.best_radius


def test_small_weights_do_not_change_agreement(rng):
    X, radii = make_separate_blobs(rng, 60)[0], [0.5, 1, 2, 8]
    light = radius_sweep(X, radii, sample_weight=np.full(60, 2.0**-30))
    assert_allclose(light.agreement, radius_sweep(X, radii).agreement, rtol=1e-12)


@pytest.mark.parametrize("radii", [[], 1.0, [[1.0]], [-1], [np.nan], [np.inf], ["a"], [1j]])
def test_bad_radii(radii):
    with pytest.raises(ValueError, match="radii"):
        radius_sweep(np.eye(3), radii)
