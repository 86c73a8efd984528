"""Incomplete rows must not become medoids because Gower's distance skips missing values."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

from iadgpu.cluster import KMedoids
from iadgpu.distance import pairwise_distances

each_method = pytest.mark.parametrize("method", ["fasterpam", "pam", "clara", "clarans"])


@each_method
def test_medoids_are_complete_rows(method):
    X = pd.DataFrame({"x": [0, 1, 2, 10, 11, 12, np.nan, np.nan], "c": list("abababab")})
    model = KMedoids(2, method=method, metric="gower", random_state=0).fit(X)
    assert model.medoid_indices_.max() < 6
    D = pairwise_distances(X, metric="gower")
    assert_allclose(model.inertia_, D[:, model.medoid_indices_].min(axis=1).sum())


def test_group_that_always_lacks_a_column_keeps_a_medoid(backend, rng):
    y = np.arange(60) % 2
    X = rng.normal(size=(60, 3)) + 9 * y[:, None]
    X[y == 1, 2] = np.nan
    labels = KMedoids(2, metric="gower", random_state=0).fit_predict(backend.to_device(X))
    assert adjusted_rand_score(y, backend.to_host(labels)) == 1


@each_method
def test_house_votes(shared, method):
    X = pd.read_csv(shared("data/tables/house_votes.csv"))
    party = X.pop("Class")
    labels = KMedoids(2, method=method, metric="gower", random_state=0).fit_predict(X)
    assert adjusted_rand_score(party, labels) >= 0.55
