"""Fitting a tree or, with `predicts`, predicting with a tree that is fitted in the untimed call."""

import numpy as np

from bench import reference
from bench.case import require

IS_SUPERVISED = True
_fitted_models = {}


def format_title(method, depth=None, predicts=False):
    return f"{method}{' prediction' * predicts}" + (f", depth {depth}" if depth else "")


def _fit_or_predict(model, problem, predicts):
    if not predicts:
        return model.fit(problem.X, problem.y)
    # In the call that is not timed.
    if (key := (repr(model), problem.X.shape)) not in _fitted_models:
        _fitted_models[key] = model.fit(problem.X, problem.y)
    return _fitted_models[key].predict(problem.X)


def run_iadgpu(problem, method, depth=None, predicts=False):
    from iadgpu.tree import C45Classifier, CARTClassifier

    tree_type = CARTClassifier if method == "CART" else C45Classifier
    return _fit_or_predict(tree_type(max_depth=depth), problem, predicts)


def _run_sklearn(problem, method, depth=None, predicts=False):
    from sklearn.tree import DecisionTreeClassifier

    return _fit_or_predict(
        DecisionTreeClassifier(max_depth=depth, random_state=0), problem, predicts
    )


PEERS = {"scikit-learn": _run_sklearn}


def assess_answer(problem, answer, predicts=False, **_):
    return {} if predicts else {"leaves": int(answer.get_n_leaves())}


def _compute_best_gini_gain(xp, x, y):
    """Return the maximum decrease in Gini impurity from one threshold, for two classes."""
    order, left = xp.argsort(x), xp.arange(1.0, len(x))
    x, y, squares = x[order], y[order], 0.0
    for label in reference.to_host(xp.unique(y)).tolist():
        counts = xp.cumsum(y == label)
        squares += (counts[:-1] / left - (counts[-1] - counts[:-1]) / (len(x) - left)) ** 2
    return float(xp.max(left * (len(x) - left) * squares * (x[1:] > x[:-1]))) / len(x) ** 2


def check_answer(problem, model, metrics, method, depth=None, predicts=False):
    """Leaves hold the rows that reach them, and CART's splits are the best along one path."""
    if predicts:
        return require((model == problem.y).all(), "a full tree mislabels its training rows")
    X, xp, tree = problem.X, problem.xp, model.tree_
    probabilities = reference.to_host(model.predict_proba(X))
    counts = np.unique(problem.y, return_counts=True)[1]
    require(
        np.allclose(probabilities.sum(axis=0), counts, rtol=0.01),
        "the leaves do not match the rows",
    )
    node, y = 0, xp.asarray(problem.y) if method == "CART" else None
    while method == "CART" and tree.n_children[node]:
        best = [_compute_best_gini_gain(xp, X[:, f], y) for f in range(X.shape[1])]
        feature, threshold = tree.tests.feature[node, 0], tree.tests.threshold[node, 0]
        goes_right = X[:, feature].astype(xp.float64) > threshold
        require(
            _compute_best_gini_gain(xp, goes_right, y) >= max(best) * (1 - 1e-9),
            f"node {node} has a poor split",
        )
        branch = int(2 * goes_right.sum() > len(y))
        X = X[goes_right == branch]
        y = y[goes_right == branch]
        node = tree.first_child[node] + branch
