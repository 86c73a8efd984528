"""Class probabilities: a sigmoid for each pair of classes (Platt 1999), and their coupling (Wu,
Lin and Weng 2004, second method)."""

from collections.abc import Callable
from itertools import combinations

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from iadgpu._core.arrays import Array, asarray_like, take_rows, to_host
from iadgpu.svm._grams import Kernel
from iadgpu.svm._solver import Solution

_FOLD_COUNT = 5
_MIN_PROBABILITY = 1e-7


def fit_sigmoids(
    kernel: Kernel, rows: Array, sizes: np.ndarray, solve: Callable[[np.ndarray], list[Solution]]
) -> np.ndarray:
    """Return each pair's slope and offset (pairs, 2), fitted to cross-validated decision values.

    `rows` are sorted by class, and `solve(indices)` trains on some of them. The rows of a class
    take the folds in turn, and the only row of a class is never held out.
    """
    classes, pairs = (
        np.repeat(np.arange(len(sizes)), sizes),
        list(combinations(range(len(sizes)), 2)),
    )
    folds = (np.arange(len(classes)) - (np.cumsum(sizes) - sizes)[classes]) % _FOLD_COUNT
    values: list[list[np.ndarray]] = [[] for _ in pairs]
    targets: list[list[np.ndarray]] = [[] for _ in pairs]
    for fold in np.unique(folds):
        is_training = (folds != fold) | (sizes[classes] == 1)
        for pair, solution in enumerate(solve(np.flatnonzero(is_training))):
            is_member = np.isin(classes, pairs[pair])
            if not len(held_out := np.flatnonzero(is_member & (folds == fold))):
                continue
            sums, is_support = np.zeros(len(held_out)), solution.beta != 0
            if is_support.any():
                support = np.flatnonzero(is_member & is_training)[is_support]
                queries, vectors = (
                    take_rows(rows, asarray_like(rows, x)) for x in (held_out, support)
                )
                beta = asarray_like(rows, solution.beta[is_support])
                sums = to_host(kernel.columns(queries).multiply_vector(vectors, beta))
            values[pair].append(sums + solution.intercept)
            targets[pair].append(classes[held_out] == pairs[pair][0])
    return np.array(
        [_fit_sigmoid(*map(np.concatenate, x)) for x in zip(values, targets, strict=True)]
    )


def _fit_sigmoid(values: np.ndarray, is_first: np.ndarray) -> np.ndarray:
    """Minimise the log loss against Platt's targets, which stay off 0 and 1."""
    targets = np.where(is_first, 1 - 1 / (is_first.sum() + 2), 1 / ((~is_first).sum() + 2))
    scale = max(np.abs(values).max(), 1.0)
    features = np.stack([values / scale, np.ones(len(values))])

    def compute_loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logits = coefficients @ features
        loss = np.mean(np.logaddexp(0, logits) - targets * logits)
        return loss, features @ (expit(logits) - targets) / len(values)

    return minimize(compute_loss, np.zeros(2), jac=True, options={"gtol": 1e-8}).x / [scale, 1]


def compute_probabilities(values: np.ndarray, sigmoids: np.ndarray, k: int) -> np.ndarray:
    """Return the probabilities (m, k) that best agree with the pairs' decision `values`."""
    first = expit(values * sigmoids[:, 0] + sigmoids[:, 1]).clip(
        _MIN_PROBABILITY, 1 - _MIN_PROBABILITY
    )
    if k == 2:
        return np.concatenate([first, 1 - first], axis=1)
    wins, (a, b) = np.zeros((len(values), k, k)), np.triu_indices(k, 1)
    wins[:, a, b], wins[:, b, a] = first, 1 - first
    # p minimises pᵀQp under Σp = 1, so it is proportional to the solution of (Q + 11ᵀ)·p = 1.
    system = 1 - wins * wins.mT + np.eye(k) * np.sum(wins**2, axis=1)[:, None]
    solution = np.maximum(np.linalg.solve(system, np.ones((len(values), k, 1)))[..., 0], 0)
    return solution / solution.sum(axis=1, keepdims=True)
