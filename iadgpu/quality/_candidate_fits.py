"""The fits that `choose_k` compares, as functions from k to an unfitted estimator and labels."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from iadgpu._core.arrays import to_host_if_array
from iadgpu._table import count_rows
from iadgpu.cluster import KMeans, cut_tree, linkage

CandidateFitter = Callable[[int], tuple[Any, np.ndarray]]

_CENTERS_PER_CLUSTER = 3
_MAX_RANDOM_START_K = 10


def _fit_quietly(estimator: Any, X: Any) -> Any:
    """Fit a copy of `estimator`. A candidate k may exceed the number of distinct rows."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return clone(estimator).fit(X)


def make_estimator_fitter(X: Any, estimator: Any, seed: int) -> CandidateFitter:
    """Return the fitter of a given `estimator`, which takes `seed` if it has none."""
    parameters, linkage_matrix = estimator.get_params(), None
    if "n_clusters" not in parameters:
        raise ValueError(f"estimator needs an n_clusters, which {type(estimator).__name__} lacks.")
    overrides = {"random_state": seed} if parameters.get("random_state", seed) is None else {}

    def fit_labels(k: int) -> tuple[Any, np.ndarray]:
        nonlocal linkage_matrix
        candidate = clone(estimator).set_params(n_clusters=k, **overrides)
        if linkage_matrix is not None:
            return candidate, cut_tree(linkage_matrix, k)
        model = _fit_quietly(candidate, X)
        linkage_matrix = getattr(model, "linkage_matrix_", None)
        return candidate, to_host_if_array(model.labels_)

    return fit_labels


def make_kmeans_fitter(X: Any, k_max: int, seed: int) -> CandidateFitter:
    """Return the fitter of k-means, started from cuts of a Ward hierarchy of 3·`k_max` centres.

    With many clusters, random starts nearly always merge two and split another.
    """
    center_count = min(count_rows(X), _CENTERS_PER_CLUSTER * k_max)
    fine = _fit_quietly(KMeans(center_count, max_iter=10, random_state=seed), X)
    sizes = np.bincount(to_host_if_array(fine.labels_), minlength=center_count)
    centers, sizes = to_host_if_array(fine.cluster_centers_)[sizes > 0], sizes[sizes > 0]
    linkage_matrix = linkage(centers, "ward", sample_weight=sizes) if len(sizes) > 1 else None

    def fit_labels(k: int) -> tuple[Any, np.ndarray]:
        candidates = []
        if k <= len(sizes):
            weights = (cut_tree(linkage_matrix, k) == np.arange(k)[:, None]) * sizes
            candidates.append(KMeans(k, init=weights / weights.sum(axis=1)[:, None] @ centers))
        if k <= _MAX_RANDOM_START_K or not candidates:
            candidates.append(KMeans(k, n_init=10, random_state=seed))
        models = [_fit_quietly(candidate, X) for candidate in candidates]
        # Back ends round the inertia differently, which must not choose between equal fits.
        best = -1 if models[-1].inertia_ < models[0].inertia_ * (1 - 1e-10) else 0
        return candidates[best], to_host_if_array(models[best].labels_)

    return fit_labels
