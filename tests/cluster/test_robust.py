"""`RobustClusterer`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import iadgpu
from iadgpu.cluster import DBSCAN, KMeans, RobustClusterer
from iadgpu.preprocessing import TableEncoder

GROUPS = np.repeat([2, 0, 1], [20, 50, 30])


@parametrize_with_checks([RobustClusterer(KMeans(3, random_state=0))])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_fit_equals_a_pipeline_on_the_inliers(backend, rng, tmp_path):
    X = rng.normal(20 * GROUPS[:, None], size=(100, 2))
    X[5, 1], expected = -9999, np.where(np.arange(100) == 5, -1, GROUPS)
    kmeans = KMeans(3, random_state=0)
    model = RobustClusterer(kmeans, transformer=TableEncoder()).fit(backend.to_device(X))
    assert_array_equal(backend.to_host(model.labels_), expected)
    reference = make_pipeline(TableEncoder(), kmeans).fit(X[expected >= 0])
    assert model.estimator_.inertia_ == pytest.approx(reference[-1].inertia_)

    iadgpu.save(model, tmp_path / "model")
    loaded = iadgpu.load(tmp_path / "model")
    assert_array_equal(backend.to_host(loaded.predict(backend.to_device(X))), expected)
    assert loaded.estimator.get_params() == kmeans.get_params()
    assert not hasattr(loaded.estimator, "labels_")


def test_noise_stays_noise_and_predict_follows_the_estimator():
    X = np.append(20.0 * GROUPS, 10)[:, None]
    model = RobustClusterer(DBSCAN(1)).fit(X)
    assert_array_equal(model.labels_, np.append(GROUPS, -1))
    assert not len(model.outlier_indices_)
    assert not hasattr(model, "predict")
    with pytest.raises(ValueError, match="precomputed"):
        RobustClusterer(DBSCAN(metric="precomputed")).fit(np.zeros((3, 3)))
