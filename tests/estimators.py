"""One of every estimator, and the helpers of the tests that hold for them all."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from iadgpu import cluster, preprocessing, svm, tree
from iadgpu._core.arrays import to_host_if_array

SEEDED = {"random_state": 0}
MODELS = {
    "kmeans": cluster.KMeans(3, **SEEDED),
    "macqueen": cluster.KMeans(3, algorithm="macqueen", **SEEDED),
    "hartigan": cluster.KMeans(3, algorithm="hartigan-wong", **SEEDED),
    "minibatch": cluster.MiniBatchKMeans(3, batch_size=64, **SEEDED),
    "kmedians": cluster.KMedians(3, **SEEDED),
    "fasterpam": cluster.KMedoids(3, **SEEDED),
    "pam": cluster.KMedoids(3, method="pam"),
    "clara": cluster.KMedoids(3, method="clara", sample_size=30, **SEEDED),
    "clarans": cluster.KMedoids(3, method="clarans", maxneighbor=30, **SEEDED),
    "clump": cluster.ClumpSearch(4.0),
    "dbscan": cluster.DBSCAN(1.0),
    "hdbscan": cluster.HDBSCAN(10, min_samples=5),
    "leiden": cluster.Leiden(metric="euclidean", resolution=0.1, **SEEDED),
    "ward": cluster.AgglomerativeClustering(3),
    "single": cluster.AgglomerativeClustering(3, linkage="single"),
    "average": cluster.AgglomerativeClustering(3, linkage="average"),
    "centroid": cluster.AgglomerativeClustering(3, linkage="centroid"),
    "diana": cluster.Diana(3),
    "birch": cluster.Birch(3, max_subclusters=40),
    "cure": cluster.Cure(3, **SEEDED),
    "rock": cluster.Rock(3, **SEEDED),
    "chameleon": cluster.Chameleon(3),
    "wavecluster": cluster.WaveCluster(),
    "robust": cluster.RobustClusterer(cluster.KMeans(3, **SEEDED)),
    "twostep": cluster.TwoStep(3, **SEEDED),
    "standardizer": preprocessing.Standardizer(),
    "encoder": preprocessing.TableEncoder(),
    "factors": preprocessing.PrincipalFactors(1),
    "svc": svm.SVC(tol=1e-8),
    "id3": tree.ID3Classifier(),
    "c45": tree.C45Classifier(),
    "cart": tree.CARTClassifier(),
    "regressor": tree.CARTRegressor(),
}
parametrize_estimators = pytest.mark.parametrize("name", MODELS)


def make_sample(seed, n=130, d=3):
    """Whole numbers of 1/8 under 32, which every float type holds, and a class for each row."""
    rng = np.random.default_rng(seed)
    y = rng.integers(0, 3, n)
    return np.round((rng.normal(size=(n, d)) + 9 * y[:, None] + 6) * 8) / 8, y


def make_estimator(name, unit=1.0, **params):
    """A new estimator, with its lengths in `unit`, and with those `params` that it has."""
    model = clone(MODELS[name])
    own = model.get_params()
    lengths = {key: own[key] * unit for key in ("eps", "radius") if key in own}
    nested = {f"estimator__{key}": params[key] for key in params if f"estimator__{key}" in own}
    return model.set_params(**lengths | nested | {key: params[key] for key in params if key in own})


def get_result(model, X):
    """A fitted model's labels, predictions or new features for the rows that it learnt from."""
    if hasattr(model, "labels_"):
        return model.labels_
    return (getattr(model, "predict", None) or model.transform)(X)


def compute_result(name, X, y, unit=1.0, **params):
    return to_host_if_array(get_result(make_estimator(name, unit, **params).fit(X, y), X))


def parametrize_selected(*names, having=None, exclude=()):
    """A mark for the estimators with these names, or with that parameter or method."""
    names = names or [n for n, model in MODELS.items() if not having or hasattr(model, having)]
    return pytest.mark.parametrize("name", [name for name in names if name not in exclude])


def assert_same(actual, expected):
    assert_allclose(actual, expected, atol=1e-5 * (np.asarray(expected).dtype.kind == "f"))
