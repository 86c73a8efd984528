"""The methods that choose their own radius or cluster count, on difficult and on public data."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

import iadgpu
from iadgpu import quality
from iadgpu.cluster import DBSCAN, ClumpSearch, TwoStep, WaveCluster, suggest_eps
from iadgpu.cluster._outliers import compute_inlier_bounds

METHODS = {
    "dbscan": lambda X: DBSCAN("auto").fit_predict(X),
    "clump": lambda X: ClumpSearch().fit_predict(X),
    "choose_k": lambda X: quality.choose_k(X, random_state=0).labels,
    "twostep": lambda X: TwoStep(random_state=0).fit_predict(X),
    "wavecluster": lambda X: WaveCluster().fit_predict(X),
}
ROUND_SETS = ["fcps_hepta", "sipu_r15", "sipu_s1", "sipu_unbalance"]
SHAPE_SETS = [
    *("fcps_atom", "fcps_lsun", "fcps_target", "fcps_twodiamonds", "sipu_aggregation"),
    *("sipu_jain", "sipu_spiral", "chameleon_t4_8k", "chameleon_t7_10k"),
]


def make_three_groups(difficulty, seed=0):
    """Return rows and their groups, with -1 for outliers."""
    groups = np.arange(300) % 3
    X = np.random.default_rng(seed).normal(size=(300, 2)) + 20 * groups[:, None]
    match difficulty:
        case "rounded":
            X = X.round()
        case "zero rows":
            X, groups = np.r_[X, np.zeros((400, 2))], np.r_[groups, [0] * 400]
        case "repeated":
            X, groups = np.tile(X, (5, 1)), np.tile(groups, 5)
        case "outlier":
            X[0], groups[0] = 9999, -1
        case "mistyped values":
            X[1, 0], X[2, 1], X[3, 1], groups[1:4] = 1e6, -700, 4000, -1
    return X, groups


def score_labels(expected, labels):
    """Return the ARI on the rows that have a group, with each noise row as its own cluster."""
    labels = np.where(labels < 0, labels.max() + 1 + np.arange(len(labels)), labels)
    return adjusted_rand_score(expected[expected >= 0], labels[expected >= 0])


@pytest.mark.parametrize(
    "difficulty", ["rounded", "zero rows", "repeated", "outlier", "mistyped values"]
)
@pytest.mark.parametrize("name", METHODS)
def test_three_groups_are_found_despite(name, difficulty):
    X, groups = make_three_groups(difficulty)
    labels = METHODS[name](X)
    assert len(np.unique(labels[(labels >= 0) & (groups >= 0)])) == 3
    assert score_labels(groups, labels) > 0.98


def test_outlier_is_named(backend, tmp_path):
    X, _ = make_three_groups("outlier")
    X = backend.to_device(X[:60])
    assert_array_equal(quality.choose_k(X, 3, random_state=0).outlier_indices, [0])
    assert_array_equal(ClumpSearch().fit(X).outlier_indices_, [0])
    iadgpu.save(model := TwoStep(random_state=0).fit(X), tmp_path / "model")
    assert_array_equal(np.flatnonzero(backend.to_host(model.labels_) < 0), [0])
    predicted = iadgpu.load(tmp_path / "model").predict(X)
    assert_array_equal(backend.to_host(predicted), backend.to_host(model.labels_))


@pytest.mark.parametrize("seed", range(20))
def test_inlier_bounds_follow_their_definition(seed):
    rng = np.random.default_rng(seed)
    values = np.sort(rng.standard_cauchy(count := int(rng.integers(10, 400))))
    start, stop = max(1, count // 50), count - 1 - max(1, count // 50)
    for _ in range(count):
        margin = 1.5 * (values[stop] - values[start])
        start -= bool(start > 0 and values[start] - values[start - 1] <= margin)
        stop += bool(stop < count - 1 and values[stop + 1] - values[stop] <= margin)
    expected = values[start] - margin, values[stop] + margin
    assert compute_inlier_bounds(rng.permutation(values)) == pytest.approx(expected)


def test_distant_duplicate_group_is_a_wave_cluster(backend):
    X, groups = make_three_groups(None)
    labels = WaveCluster().fit_predict(backend.to_device(np.r_[X, np.full((400, 2), 70.0)]))
    assert adjusted_rand_score(np.r_[groups, [3] * 400], backend.to_host(labels)) == 1


def test_auto_eps_keeps_long_clusters_whole():
    X, groups = make_moons(3000, noise=0.06, random_state=5)
    assert score_labels(groups, DBSCAN("auto").fit_predict(X)) > 0.99


@pytest.mark.parametrize("seed", range(3))
def test_auto_eps_keeps_close_rings_whole(seed):
    X, groups = make_circles(1500, factor=0.7, noise=0.035, random_state=seed)
    assert score_labels(groups, DBSCAN("auto").fit_predict(X)) > 0.97


def test_twostep_finds_more_clusters_than_its_bic_bound(rng):
    groups = np.arange(480) % 12
    X = 8 * np.c_[groups % 4, groups // 4] + rng.normal(size=(480, 2))
    assert score_labels(groups, METHODS["twostep"](X)) > 0.99
    assert TwoStep(random_state=0).fit(rng.normal(size=(480, 2))).n_clusters_ < 8


def test_auto_eps_is_the_same_for_distances_and_zero_weights():
    X, _ = make_three_groups("rounded")
    assert suggest_eps(cdist(X, X), metric="precomputed") == pytest.approx(suggest_eps(X))
    model = DBSCAN("auto").fit(np.r_[X, X + 7], sample_weight=np.repeat([1, 0], 300))
    assert model.eps_ == suggest_eps(X)


@pytest.mark.parametrize("name", ["clump", "choose_k"])
def test_finest_level_of_nested_clusters_is_chosen(name, rng):
    groups = np.arange(480) % 12
    centers = 8 * np.c_[groups % 3, groups // 3 % 2] + 150 * (groups // 6)[:, None]
    assert score_labels(groups, METHODS[name](centers + rng.normal(size=(480, 2)))) > 0.97


@pytest.mark.parametrize(
    ("name", "data_sets", "target"),
    [
        ("dbscan", ROUND_SETS + SHAPE_SETS, 0.90),
        ("clump", ROUND_SETS, 0.95),
        ("choose_k", ROUND_SETS, 0.98),
    ],
)
def test_mean_ari_on_public_benchmarks(shared, name, data_sets, target):
    files = [np.load(shared(f"data/benchmarks/{data_set}.npz")) for data_set in data_sets]
    assert np.mean([score_labels(data["y"], METHODS[name](data["X"])) for data in files]) >= target
