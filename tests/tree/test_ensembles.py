"""Trees inside scikit-learn's ensembles, which pass normalised and zero weights."""

import numpy as np
import pytest
from sklearn import ensemble

from iadgpu import tree
from tests.tree.examples import CLASSIFIERS

X = np.arange(40.0)[:, None]


@pytest.mark.parametrize("tree_type", CLASSIFIERS)
def test_weights_that_sum_to_1(tree_type):
    y = X[:, 0] > 19
    assert tree_type().fit(X, y, np.full(40, 1 / 40)).score(X, y) == 1


@pytest.mark.parametrize("tree_type", CLASSIFIERS)
@pytest.mark.parametrize(
    ("ensemble_type", "max_depth"),
    [(ensemble.AdaBoostClassifier, 2), (ensemble.BaggingClassifier, None)],
)
def test_classifier_ensembles(tree_type, ensemble_type, max_depth):
    y = X[:, 0] // 8 % 2
    model = ensemble_type(tree_type(max_depth=max_depth), n_estimators=15, random_state=0)
    assert model.fit(X, y).score(X, y) >= 0.95


@pytest.mark.parametrize("ensemble_type", [ensemble.AdaBoostRegressor, ensemble.BaggingRegressor])
def test_regressor_ensembles(ensemble_type):
    model = ensemble_type(tree.CARTRegressor(), n_estimators=10, random_state=0)
    assert model.fit(X, X[:, 0] ** 2).score(X, X[:, 0] ** 2) > 0.99
