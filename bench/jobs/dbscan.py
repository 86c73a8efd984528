"""DBSCAN. Answers are (labels, core rows); an approximate peer gives no core rows."""

import numpy as np

from bench import reference
from bench.case import require


def format_title(eps, min_samples):
    return f"DBSCAN, eps {eps:g}, `min_samples` {min_samples}"


def _fit_model(model, X):
    return model.fit(X).labels_, model.core_sample_indices_


def run_iadgpu(problem, eps, min_samples):
    from iadgpu.cluster import DBSCAN

    return _fit_model(DBSCAN(eps, min_samples=min_samples), problem.X)


def _run_sklearn(problem, eps, min_samples):
    from sklearn.cluster import DBSCAN

    jobs = -1 if len(problem.X) > 2000 else None
    return _fit_model(DBSCAN(eps, min_samples=min_samples, n_jobs=jobs), problem.X)


def _run_dbscan(problem, eps, min_samples):
    from dbscan import DBSCAN

    # Its clusters differ from the definition's and scikit-learn's, so they are no reference.
    return DBSCAN(problem.X.astype(np.float64), eps, min_samples)[0], None


def _run_dbscan_torch(problem, eps, min_samples):
    import torch
    from dbscan_torch import dbscan2d

    return dbscan2d(torch.from_dlpack(problem.X), eps, min_samples), None


def _run_flashlib(problem, eps, min_samples):
    import torch
    from flashlib import flash_dbscan

    return flash_dbscan(torch.from_dlpack(problem.X), eps, min_samples), None


PEERS = {
    "scikit-learn": _run_sklearn,
    "dbscan": _run_dbscan,
    "dbscan-torch": _run_dbscan_torch,
    "flashlib": _run_flashlib,
}


def assess_answer(problem, answer, eps, min_samples):
    """Libraries place border rows differently, so only the clusters of core rows are compared."""
    labels = reference.to_host(problem.xp.asarray(answer[0]))
    metrics = {"clusters": len(np.unique(labels[labels >= 0]))}
    if answer[1] is not None:
        core, metrics["labels"] = reference.to_host(answer[1]), np.full(len(labels), -1)
        metrics["labels"][core] = reference.renumber_labels(labels[core])
    return metrics


def check_answer(problem, answer, metrics, eps, min_samples):
    """Rows obey the definition. Only a peer's labels show that no two clusters were joined."""
    X, xp, (labels, core) = problem.X, problem.xp, answer
    is_core = xp.zeros(len(X), bool)
    is_core[core] = True
    for row in reference.sample_rows(np, len(X)).tolist():
        distances = reference.compute_distances(xp, X[row : row + 1], X)[0]
        near = xp.flatnonzero(distances <= eps)
        require(is_core[row] == (len(near) >= min_samples), f"row {row} has the wrong status")
        cores = near[is_core[near]]
        cores = cores if is_core[row] or not len(cores) else cores[distances[cores].argmin()][None]
        same = (labels[cores] == labels[row]).all() and (labels[row] >= 0) == bool(len(cores))
        require(same, f"row {row} is not in the cluster of its core neighbours")
