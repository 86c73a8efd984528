"""What the robust and large-database methods all promise, and their quality on public data."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from iadgpu.cluster import Birch, Chameleon, Cure, KMedians, KMedoids, Rock, TwoStep, WaveCluster

SEEDED = [KMedoids, KMedians, Cure, Rock, Chameleon, TwoStep]
MODELS = [
    *(estimator_class(3, random_state=0) for estimator_class in SEEDED),
    Birch(3),
    WaveCluster(),
]
parametrize_models = pytest.mark.parametrize(
    "model", MODELS, ids=lambda model: type(model).__name__
)


def get_expected_failures(model):
    reasons = {}
    if isinstance(model, KMedoids | KMedians | Birch):
        for kind in "dense", "sparse":
            reasons[f"check_sample_weight_equivalence_on_{kind}_data"] = "it also shuffles the rows"
    if isinstance(model, WaveCluster):
        high_dimensional_checks = "check_dtype_object", "check_fit2d_1sample"
        reasons |= dict.fromkeys(high_dimensional_checks, "more than 6 features are rejected")
    if isinstance(model, Rock):
        reasons["check_clustering"] = "two numeric columns give each row only two items"
    return reasons


@parametrize_with_checks(MODELS, expected_failed_checks=get_expected_failures)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@parametrize_models
def test_duplicate_groups_form_clusters(model):
    X = np.repeat([[0.0, 0], [100, 1], [200, 2]], 1500, axis=0)
    # Three equidistant points define no scale from which WaveCluster could choose its cell size.
    params = {"cell_size": 5.0} if isinstance(model, WaveCluster) else {}
    labels = clone(model).set_params(**params).fit_predict(X)
    assert adjusted_rand_score(X[:, 1], labels) == 1
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert not clone(model).fit_predict(np.ones((300, 2))).any()


@pytest.mark.parametrize(
    ("estimator_class", "name", "min_score"),
    [
        (Chameleon, "chameleon_t4_8k", 0.85),
        (Chameleon, "chameleon_t7_10k", 0.85),
        (WaveCluster, "chameleon_t4_8k", 0.75),
        (Cure, "sipu_aggregation", 0.9),
        (Cure, "sipu_unbalance", 0.9),
        (Birch, "sipu_birch1", 0.85),
        (TwoStep, "fcps_hepta", 0.999),
    ],
)
def test_defaults_on_benchmarks(shared, estimator_class, name, min_score):
    data = np.load(shared(f"data/benchmarks/{name}.npz"))
    X, y = data["X"], data["y"]
    model = (
        estimator_class()
        if estimator_class in (WaveCluster, TwoStep)
        else estimator_class(y.max() + 1)
    )
    labels = (model.set_params(random_state=0) if estimator_class in SEEDED else model).fit_predict(
        X
    )
    assert labels.min() == 0
    assert adjusted_rand_score(y[y >= 0], labels[y >= 0]) >= min_score


@pytest.mark.parametrize(
    ("name", "theta", "k", "min_score"),
    [("house_votes.csv", 0.73, 2, 0.87), ("mushroom.csv.gz", 0.8, 21, 0.99)],
)
def test_rock_on_the_tables_of_its_paper(shared, name, theta, k, min_score):
    table = pd.read_csv(shared(f"data/tables/{name}"), keep_default_na=False, na_values=[""])
    labels = Rock(k, theta=theta, random_state=0).fit_predict(table.iloc[:, :-1])
    assert set(labels) == set(range(k))
    assert pd.crosstab(labels, table.iloc[:, -1]).max(axis=1).sum() / len(table) >= min_score
