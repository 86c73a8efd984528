"""How many rows lie within `radius` of each row, itself included."""

import numpy as np

from bench import reference
from bench.case import require

ERROR = "{:.2%} of counts wrong"


def format_title(radius):
    return f"Radius counts, radius {radius:g}"


def run_iadgpu(problem, radius):
    from iadgpu.distance import radius_counts

    return radius_counts(problem.X, radius)


def count_tree_neighbors(tree, queries, radius):
    """Count the rows of a cKDTree within `radius` of each query, in parallel for many queries."""
    workers = -1 if len(queries) > 2000 else 1
    return tree.query_ball_point(queries, radius, return_length=True, workers=workers)


def count_own_neighbors(tree, radius):
    """Count the neighbours of the tree's own rows, queried in tree order for cache locality."""
    counts = np.empty(tree.n, dtype=np.int64)
    counts[tree.indices] = count_tree_neighbors(tree, tree.data[tree.indices], radius)
    return counts


def _run_scipy(problem, radius):
    from scipy.spatial import cKDTree

    return count_own_neighbors(cKDTree(problem.X, balanced_tree=False), radius)


def _run_keops(problem, radius):
    import pykeops.config
    import torch
    from pykeops.torch import LazyTensor

    if not pykeops.config.gpu_available:
        raise RuntimeError("KeOps did not find the CUDA toolkit; set CUDA_PATH.")
    X = torch.from_dlpack(problem.X)
    inside = (radius**2 - LazyTensor(X[:, None, :]).sqdist(LazyTensor(X[None, :, :]))).step()
    return inside.sum(dim=1).ravel()


PEERS = {"SciPy": _run_scipy, "KeOps": _run_keops}


def assess_answer(problem, answer, radius):
    X, xp, counts = problem.X, problem.xp, problem.xp.asarray(answer)
    rows = reference.sample_rows(xp, len(X))
    exact = [
        (reference.compute_distances(xp, X[rows[part]], X) <= radius).sum(axis=1)
        for part in reference.iter_row_blocks(xp, len(rows), len(X))
    ]
    wrong = counts[rows] != xp.concatenate(exact)
    return {"error": float(wrong.mean()), "neighbors": float(counts.mean())}


def check_answer(problem, answer, metrics, **_):
    require(metrics["error"] == 0, ERROR.format(metrics["error"]))
