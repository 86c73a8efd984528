"""Test data for the SVM, and an independent check of the KKT conditions."""

from itertools import combinations

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from iadgpu._core.arrays import to_host


def make_classes(rng, n, d, k=2):
    blob_indices = np.arange(n) % (4 * k)
    X = rng.normal(size=(n, d)) + rng.normal(scale=2.5 / d**0.5, size=(4 * k, d))[blob_indices]
    return X, blob_indices % k


def compute_kernel(model, A, B):
    if model.kernel == "rbf":
        if A.shape[1] < 30:
            return np.exp(-model.gamma_ * cdist(A, B, "sqeuclidean"))
        A, B = A - B.mean(axis=0), B - B.mean(axis=0)
        return np.exp(
            model.gamma_ * (2 * A @ B.T - (A * A).sum(axis=1)[:, None] - (B * B).sum(axis=1))
        )
    if model.kernel == "laplacian":
        return np.exp(-model.gamma_ * cdist(A, B, "cityblock"))
    if model.kernel == "linear":
        return A @ B.T
    inner = model.gamma_ * A @ B.T + model.coef0
    return np.tanh(inner) if model.kernel == "sigmoid" else inner**model.degree


def measure_solution(model, X, y, costs=None, kernel_model=None):
    """Return the maximum KKT violation and the objective, from the public attributes alone."""
    X, kernel_model = np.asarray(X, float), kernel_model or model
    costs = np.full(len(X), float(model.C)) if costs is None else costs
    k, max_violation, objective = len(model.classes_), 0.0, 0.0
    sign, table = -1 if k == 2 else 1, np.zeros((k - 1, len(X)))
    table[:, to_host(model.support_)] = sign * to_host(model.dual_coef_)
    for pair, (a, b) in enumerate(combinations(range(k), 2)):
        rows = np.flatnonzero(np.isin(y, model.classes_[[a, b]]) & (costs > 0))
        signs = np.where(y[rows] == model.classes_[a], 1, -1)
        beta = np.where(signs > 0, table[b - 1, rows], table[a, rows])
        magnitudes, support = signs * beta, np.flatnonzero(beta)
        assert ((magnitudes >= 0) & (magnitudes <= costs[rows])).all()
        assert abs(beta.sum()) <= 1e-11 * max(magnitudes.sum(), 1)
        parts = np.array_split(rows, 1 + len(rows) // 500)
        sums = np.concatenate(
            [compute_kernel(kernel_model, X[p], X[rows[support]]) @ beta[support] for p in parts]
        )
        margins = signs * (sums + sign * to_host(model.intercept_)[pair]) - 1
        max_violation = max(
            max_violation,
            -margins[magnitudes < costs[rows]].min(initial=0),
            margins[support].max(initial=0),
        )
        objective += beta @ sums / 2 - magnitudes.sum()
    return max_violation, objective


def assert_solved(model, X, y, costs=None):
    violation, objective = measure_solution(model, X, y, costs)
    assert violation <= model.tol
    assert model.kkt_violation_ <= model.tol
    assert model.objective_ == pytest.approx(objective, rel=1e-8)
    return objective
