"""The full matrix of distances between the rows of X."""

from bench import reference
from bench.case import require

ERROR = "relative error {:.1e}"
_METRICS = {
    "euclidean": ("Euclidean", 2.0),
    "cityblock": ("Manhattan", 1.0),
    "chebyshev": ("Chebyshev", float("inf")),
}


def format_title(metric):
    return f"{_METRICS[metric][0]} matrix"


def run_iadgpu(problem, metric):
    from iadgpu.distance import pairwise_distances

    return pairwise_distances(problem.X, metric=metric)


def _run_sklearn(problem, metric):
    from sklearn.metrics import pairwise_distances

    # Only its Euclidean distances use every core unasked.
    return pairwise_distances(problem.X, metric=metric, n_jobs=1 if metric == "euclidean" else -1)


def _run_scipy(problem, metric):
    from scipy.spatial.distance import pdist, squareform

    return squareform(pdist(problem.X, metric))


def _run_torch(problem, metric):
    import torch

    X = torch.from_dlpack(problem.X)
    return torch.cdist(X, X, p=_METRICS[metric][1])


def _run_flashlib(problem, metric):
    import torch
    from flashlib.kernels.distance import pairwise_l2

    return pairwise_l2(torch.from_dlpack(problem.X))


PEERS = {
    "scikit-learn": _run_sklearn,
    "SciPy": _run_scipy,
    "torch": _run_torch,
    "flashlib": _run_flashlib,
}


def assess_answer(problem, answer, metric):
    X, xp = problem.X, problem.xp
    rows = reference.sample_rows(xp, len(X))
    exact = reference.compute_distances(xp, X[rows], X, metric)
    scale = xp.where(exact > 0, exact, exact.mean())
    return {"error": float((xp.abs(xp.asarray(answer)[rows] - exact) / scale).max())}


def check_answer(problem, answer, metrics, **_):
    require(metrics["error"] <= 1e-5, f"an entry is off by {metrics['error']:.1e}")
