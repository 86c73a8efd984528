"""Fitting a support vector classifier. Answers are models with LIBSVM's layout."""

from itertools import combinations

import numpy as np

from bench import reference
from bench.case import require

IS_SUPERVISED = True


def format_title(kernel, C, tol, gamma):
    return f"SVC, {'RBF' if kernel == 'rbf' else kernel}, C = {C:g}, tol {tol:g}"


def run_iadgpu(problem, **params):
    from iadgpu.svm import SVC

    return SVC(**params).fit(problem.X, problem.y)


def _run_sklearn(problem, **params):
    from sklearn.svm import SVC

    return SVC(cache_size=4000, **params).fit(problem.X, problem.y)


def _run_intelex(problem, **params):
    from sklearnex.svm import SVC

    return SVC(cache_size=4000, **params).fit(problem.X, problem.y)


def _run_thunder(problem, **params):
    from thundersvm import SVC

    return SVC(**params).fit(problem.X.get(), problem.y)


PEERS = {
    "scikit-learn": _run_sklearn,
    "scikit-learn-intelex": _run_intelex,
    "ThunderSVM": _run_thunder,
}


def _multiply_kernel(xp, X, Y, beta, kernel, gamma):
    if kernel == "linear":
        return X @ (beta @ Y)
    out, squares = xp.empty(len(X)), (Y * Y).sum(axis=1)
    for rows in reference.iter_row_blocks(xp, len(X), len(Y)):
        rdists = (X[rows] ** 2).sum(axis=1)[:, None] + squares - 2 * X[rows] @ Y.T
        out[rows] = xp.exp(-gamma * rdists) @ beta
    return out


def assess_answer(problem, answer, kernel, C, tol, gamma):
    """The dual objective and the KKT violation, recomputed in float64."""
    xp, X, classes = problem.xp, problem.X.astype(np.float64), np.unique(problem.y)
    if type(answer).__module__.startswith("thundersvm"):
        return {}
    is_ours = hasattr(answer, "kkt_violation_")
    gamma = 1 / X.shape[1] / (float(X.var()) if gamma == "scale" else 1)
    sizes = np.zeros((len(classes) - 1, len(X)))
    sizes[:, reference.to_host(answer.support_)] = np.abs(reference.to_host(answer.dual_coef_))
    objective = violation = 0.0
    for a, b in combinations(range(len(classes)), 2):
        rows = np.flatnonzero((problem.y == classes[a]) | (problem.y == classes[b]))
        signs = np.where(problem.y[rows] == classes[a], 1.0, -1.0)
        size = np.where(signs > 0, sizes[b - 1, rows], sizes[a, rows])
        beta, points, used = signs * size, X[xp.asarray(rows)], xp.asarray(np.flatnonzero(size))
        sums = _multiply_kernel(xp, points, points[used], xp.asarray(beta)[used], kernel, gamma)
        negative_gradient = signs - reference.to_host(sums)
        objective -= beta @ (signs + negative_gradient) / 2
        can_grow, can_shrink = size < C * (1 if is_ours else 1 - 1e-6), size > 0
        up, down = (np.where(signs * s > 0, can_grow, can_shrink) for s in (1, -1))
        violation = max(violation, negative_gradient[up].max() - negative_gradient[down].min())
        if is_ours:
            violation = max(violation, abs(beta.sum()) / C, size.max() / C - 1)
    # The budget excludes the cache, which has at most the support vectors' rows.
    cache = 8 * len(X) * min(len(X), 2 * len(answer.support_))
    return {"objective": float(objective), "violation": float(violation), "matrix": cache}


def check_answer(problem, answer, metrics, tol, **_):
    require(metrics["violation"] <= tol, f"the KKT violation is {metrics['violation']:.1e}")
