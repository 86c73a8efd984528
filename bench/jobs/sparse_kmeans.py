"""Twenty of Lloyd's iterations on a sparse matrix, from k random rows, with no tolerance."""

import numpy as np

from bench import reference
from bench.case import require
from bench.data import choose_rows

ITERATIONS = 20
ERROR = "{:.3%} mislabelled"


def format_title(k):
    return f"Sparse k-means, k = {k}"


def _fit_model(estimator, problem, k):
    init = problem.X[choose_rows(problem.X.shape[0], k)].toarray()
    return estimator(k, init=init, n_init=1, max_iter=ITERATIONS, tol=0).fit(problem.X)


def run_iadgpu(problem, k):
    from iadgpu.cluster import KMeans

    return _fit_model(KMeans, problem, k)


def _run_sklearn(problem, k):
    from sklearn.cluster import KMeans

    return _fit_model(KMeans, problem, k)


PEERS = {"scikit-learn": _run_sklearn}


def assess_answer(problem, model, k):
    X, centers = problem.X, model.cluster_centers_
    squares = (X * X).sum(axis=1)[:, None] - 2 * (X @ centers.T) + (centers**2).sum(axis=1)
    minimums, assigned = squares.min(axis=1), squares[np.arange(len(squares)), model.labels_]
    return {
        "error": float((assigned > minimums + reference.TIE).mean()),  # Rows have length 1.
        "iterations": int(model.n_iter_),
        "inertia": float(minimums.sum()),
    }


def check_answer(problem, model, metrics, k):
    require(metrics["error"] == 0, ERROR.format(metrics["error"]))
    require(np.isclose(model.inertia_, metrics["inertia"], rtol=1e-9), "the inertia is wrong")
