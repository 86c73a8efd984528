"""The medoid searches and k-medians, against R and against their definitions."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, squareform
from sklearn.exceptions import ConvergenceWarning

from iadgpu import config_context
from iadgpu.cluster import KMedians, KMedoids
from iadgpu.distance import pairwise_distances

METHODS = ["fasterpam", "pam", "clara", "clarans"]


def compute_cost(D, medoids, w=1):
    return (D[:, medoids].min(axis=1) * w).sum()


def swap_medoid(medoids, slot, row):
    return [*medoids[:slot], row, *medoids[slot + 1 :]]


def run_reference_pam(D, k, w=1):
    medoids, rows = [], range(len(D))
    for _ in range(k):
        medoids.append(min(rows, key=lambda row: compute_cost(D, [*medoids, row], w)))
    while True:
        trials = [swap_medoid(medoids, slot, row) for row in rows for slot in range(k)]
        best = min(trials, key=lambda trial: compute_cost(D, trial, w))
        if compute_cost(D, best, w) >= compute_cost(D, medoids, w) - 1e-9:
            return sorted(medoids)
        medoids = best


@pytest.mark.parametrize("name", ["quakes", "usarrests"])
def test_pam_equals_r(shared, fast_backend, name):
    golden = json.loads(shared(f"golden/pam_{name}.json").read_text())
    for case in golden["cases"]:
        model = KMedoids(case["params"]["k"], method="pam", metric=case["params"]["metric"])
        model.fit(fast_backend.to_device(golden["data"]["X"]))
        medoids, answer = fast_backend.to_host(model.medoid_indices_), case["answer"]
        expected = np.take(answer["medoids"], answer["labels"])
        assert_array_equal(medoids[fast_backend.to_host(model.labels_)], expected)
        assert model.inertia_ == pytest.approx(answer["total_distance"], rel=1e-12)


@pytest.mark.parametrize(("k", "metric", "d"), [(1, "euclidean", 3), (3, "cosine", 5)])
def test_pam_follows_the_definition(any_backend, rng, k, metric, d):
    X, w = rng.normal(size=(37, d)), rng.random(37)
    model = KMedoids(k, method="pam", metric=metric)
    model.fit(any_backend.to_device(X), sample_weight=any_backend.to_device(w))
    D = cdist(X, X, metric)
    assert any_backend.to_host(model.medoid_indices_).tolist() == run_reference_pam(D, k, w)
    assert model.inertia_ == pytest.approx(compute_cost(D, run_reference_pam(D, k, w), w))


@pytest.mark.parametrize("d", [2, 40])
def test_fasterpam_follows_the_definition(backend, rng, d):
    X, medoids = rng.normal(size=(90, d)), [0, 1, 2, 3, 4]
    model = KMedoids(5, init=medoids, random_state=3).fit(backend.to_device(X))
    D = cdist(X, X)
    for row in np.tile(np.random.default_rng(3).permutation(90), 12):
        best = min(
            (swap_medoid(medoids, slot, row) for slot in range(5)), key=lambda m: compute_cost(D, m)
        )
        medoids = best if compute_cost(D, best) < compute_cost(D, medoids) - 1e-9 else medoids
    assert backend.to_host(model.medoid_indices_).tolist() == sorted(medoids)


def test_clarans_follows_the_definition(backend, rng):
    X, medoids = rng.normal(size=(60, 3)), [5, 6, 7]
    model = KMedoids(3, method="clarans", init=medoids, numlocal=1, maxneighbor=40, random_state=1)
    model.fit(backend.to_device(X))
    D, draws, failures = cdist(X, X), np.random.default_rng(1), 0
    while failures < 40:
        position, slot = divmod(draws.integers(3 * 57), 3)
        trial = swap_medoid(medoids, slot, np.delete(np.arange(60), medoids)[position])
        helps = compute_cost(D, trial) < compute_cost(D, medoids)
        medoids, failures = (trial, 0) if helps else (medoids, failures + 1)
    assert backend.to_host(model.medoid_indices_).tolist() == sorted(medoids)


def test_clara_evaluates_samples_on_all_rows(backend, rng):
    X, w = rng.normal(size=(1002, 2)), rng.random(1002)
    model = KMedoids(3, method="clara", sample_size=30, n_sampling=3, random_state=0)
    model.fit(backend.to_device(X), sample_weight=w)
    D, draws, best = cdist(X, X), np.random.default_rng(0), []
    for _ in range(3):
        drawn = [row for row in draws.choice(1002, 30, replace=False) if row not in best]
        sample = np.sort((best + drawn)[:30])
        actual = sample[run_reference_pam(D[np.ix_(sample, sample)], 3, w[sample])].tolist()
        best = min(filter(None, [best, actual]), key=lambda m: compute_cost(D, m, w))
    assert backend.to_host(model.medoid_indices_).tolist() == best
    assert_array_equal(backend.to_host(model.cluster_centers_), X[best])


@pytest.mark.parametrize("method", METHODS)
def test_precomputed_distances_tables_threads_and_weights(rng, method):
    table = pd.DataFrame({"x": rng.normal(size=700), "y": rng.random(700)})
    table["kind"], table.loc[::9, "x"] = rng.choice(list("abc"), 700), np.nan
    params = {"w": [1, 5, 5]}  # A row without x then has enough known features to be a medoid.
    D, w = pairwise_distances(table, metric="gower", **params), rng.integers(0, 3, 700)
    w[[*table[["x", "y"]].idxmin(), *table[["x", "y"]].idxmax()]] = 1  # They set the ranges.
    model = KMedoids(6, method=method, metric="gower", metric_params=params, random_state=0)
    model.fit(table, sample_weight=w)
    assert w[model.medoid_indices_].all()
    assert model.cluster_centers_[:, 2].tolist() == table["kind"][model.medoid_indices_].tolist()
    assert_array_equal(model.predict(table[:50]), model.labels_[:50])
    assert_allclose(model.transform(table), D[:, model.medoid_indices_])
    for given in (D, squareform(D)):
        with config_context(threads=1, memory_limit=4e6):
            other = KMedoids(6, method=method, metric="precomputed", random_state=0)
            other.fit(given, sample_weight=w)
        assert_array_equal(other.medoid_indices_, model.medoid_indices_)
        assert_array_equal(other.predict(D[:50]), model.labels_[:50])


def test_hamming_predicts_in_the_fitted_codes():
    rows = [["b", 2**60], ["b", 2**60], ["a", 2**60 + 1], ["a", 2**60 + 1]]
    model = KMedoids(2, metric="hamming", method="pam").fit(rows)
    assert_array_equal(model.predict([["new", 2**60 + 1], ["b", 0]]), [1, 0])


@pytest.mark.parametrize("method", METHODS)
def test_duplicates(method):
    X = np.repeat([[0.0], [1], [2]], 4, 0) + 5e8
    assert KMedoids(3, method=method, random_state=0).fit(X).inertia_ == 0
    with pytest.warns(ConvergenceWarning, match="distinct"):
        assert len(set(KMedoids(5, method=method).fit(X).medoid_indices_)) == 5
    assert KMedoids(3, method=method).fit(X[::4]).inertia_ == 0


def test_medoids_stop_on_ctrl_c(ctrl_c, rng):
    X = rng.random((60_000, 8))
    KMedoids(3).fit(X[:300])
    assert ctrl_c(lambda: KMedoids(30).fit(X)) < 1


@pytest.mark.parametrize("weighted", [False, True])
def test_kmedians_follows_the_definition(any_backend, rng, weighted):
    X = rng.integers(0, 30, (80, 3)) / 4
    w = rng.integers(0, 4, 80) if weighted else np.ones(80, int)
    model = KMedians(4, init=X[:4], tol=0)
    model.fit(any_backend.to_device(X), sample_weight=w if weighted else None)
    rows, centers = np.repeat(X, w, axis=0), X[:4]
    for _ in range(50):
        labels = cdist(rows, centers, "cityblock").argmin(axis=1)
        centers = np.array([np.median(rows[labels == c], axis=0) for c in range(4)])
    D = cdist(X, centers, "cityblock")
    assert_array_equal(any_backend.to_host(model.cluster_centers_), centers)
    assert_array_equal(any_backend.to_host(model.labels_), D.argmin(axis=1))
    assert model.inertia_ == D.min(axis=1) @ w


def test_kmedians_reseeds_and_predicts_its_labels(fast_backend, rng):
    X = fast_backend.to_device(rng.standard_cauchy((20_000, 5)).astype(np.float32))
    init = np.r_[rng.normal(size=(8, 5)), np.full((1, 5), 1e9)]
    model = KMedians(9, init=init, max_iter=12).fit(X)
    labels = fast_backend.to_host(model.labels_)
    assert len(set(labels)) == 9
    D = cdist(fast_backend.to_host(X), fast_backend.to_host(model.cluster_centers_), "cityblock")
    assert_array_equal(labels, D.argmin(axis=1))
    assert_array_equal(fast_backend.to_host(model.predict(X)), labels)


@pytest.mark.parametrize("method", ["pam", "fasterpam"])
def test_duplicate_groups_count_by_size(rng, method):
    points, of_row = rng.normal(size=(40, 2)), rng.zipf(1.3, 5000) % 40
    model = KMedoids(4, method=method, random_state=0).fit(points[of_row])
    D, sizes = cdist(points, points), np.bincount(of_row, minlength=40)
    chosen = of_row[model.medoid_indices_]
    assert model.inertia_ == pytest.approx(sizes @ D[:, chosen].min(axis=1))
    for slot in range(4):  # No swap lowers the cost.
        others = D[:, np.delete(chosen, slot)].min(axis=1, keepdims=True)
        assert (sizes @ np.minimum(D, others))[sizes > 0].min() >= model.inertia_ * (1 - 1e-9)
