"""Mini-batch k-means."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.utils.estimator_checks import check_estimator

import iadgpu
from iadgpu.cluster import KMeans, MiniBatchKMeans

X = make_blobs(600, 3, centers=5, random_state=1)[0]


def test_partial_fit_follows_sculleys_update(backend, rng):
    weights, centers, totals = rng.random(len(X)), X[:5].copy(), np.zeros(5)
    model = MiniBatchKMeans(5, init=X[:5], reassignment_ratio=0)
    for rows in np.split(np.arange(len(X)), 6):
        model.partial_fit(backend.to_device(X[rows]), sample_weight=weights[rows])
        for row, label in zip(rows, cdist(X[rows], centers).argmin(axis=1), strict=True):
            totals[label] += weights[row]
            centers[label] += (X[row] - centers[label]) * weights[row] / totals[label]
    assert_allclose(backend.to_host(model.cluster_centers_), centers, rtol=1e-12)
    assert_array_equal(backend.to_host(model.labels_), cdist(X[rows], centers).argmin(axis=1))
    assert model.n_steps_ == 6


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_fit_is_near_kmeans_and_equal_on_every_backend(backend, init):
    params = {"batch_size": 64, "init": init, "n_init": 5, "random_state": 0}
    model, host = (
        MiniBatchKMeans(5, **params).fit(backend.to_device(X)),
        MiniBatchKMeans(5, **params).fit(X),
    )
    assert_array_equal(backend.to_host(model.cluster_centers_), host.cluster_centers_)
    assert model.inertia_ == pytest.approx(
        cdist(X, host.cluster_centers_, "sqeuclidean").min(axis=1).sum()
    )
    if init == "k-means++":  # Random rows often start in a poor local minimum.
        assert model.inertia_ < 1.05 * KMeans(5, n_init=5, random_state=0).fit(X).inertia_


def test_remote_initial_center_is_reassigned(backend):
    init = np.r_[X[:4], np.full((1, 3), 1e6)]
    model = MiniBatchKMeans(5, init=init, random_state=0).partial_fit(backend.to_device(X))
    assert np.abs(backend.to_host(model.cluster_centers_)).max() < 20


@pytest.mark.parametrize("weights", [None, [2.0, 0.5, 1.0]])
def test_data_within_one_batch_is_used_whole(backend, weights):
    for seed in range(8):
        model = MiniBatchKMeans(3, random_state=seed)
        assert model.fit(backend.to_device(np.eye(3)), sample_weight=weights).inertia_ == 0


def test_stopping_rules():
    def count_steps(**params):
        return (
            MiniBatchKMeans(5, batch_size=60, max_iter=20, random_state=0, **params).fit(X).n_steps_
        )

    assert count_steps(max_no_improvement=None) == 200
    assert count_steps(max_no_improvement=2) < count_steps() < 200
    assert count_steps(max_no_improvement=None, tol=1e-3) < 200


def test_without_labels_the_inertia_is_an_estimate():
    model = MiniBatchKMeans(5, batch_size=128, compute_labels=False, random_state=0)
    assert_array_equal(model.fit_predict(X), model.predict(X))
    assert not hasattr(model, "labels_")
    assert model.inertia_ == pytest.approx(-model.score(X), rel=0.2)


def test_loaded_model_continues_partial_fit(tmp_path):
    model = MiniBatchKMeans(30, reassignment_ratio=0.3, random_state=0).partial_fit(X[:200])
    iadgpu.save(model, tmp_path / "model")
    loaded = iadgpu.load(tmp_path / "model").partial_fit(X[200:])
    assert_array_equal(loaded.cluster_centers_, model.partial_fit(X[200:]).cluster_centers_)


def test_scikit_learn_estimator_checks():
    names = (f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse"))
    reason = "The check shuffles the weighted rows, so one seed draws other batches."
    check_estimator(MiniBatchKMeans(n_init=2), expected_failed_checks=dict.fromkeys(names, reason))
