"""Clump search from the densest row. Answers are (labels, centres)."""

import numpy as np

from bench import reference, sphere_loop
from bench.case import require


def format_title(radius):
    return f"Clump search, radius {radius:g}"


def run_iadgpu(problem, radius):
    from iadgpu.cluster import ClumpSearch

    model = ClumpSearch(radius).fit(problem.X)
    return model.labels_, model.cluster_centers_


def _run_tree_loop(problem, radius):
    return sphere_loop.search_clumps(problem, radius, sphere_loop.TreeIndex)


def _run_cupy_loop(problem, radius):
    return sphere_loop.search_clumps(problem, radius, sphere_loop.DeviceIndex)


PEERS = {"cKDTree loop": _run_tree_loop, "CuPy loop": _run_cupy_loop}


def assess_answer(problem, answer, radius):
    labels = reference.to_host(answer[0])
    return {"labels": labels, "clumps": len(answer[1]), "unfinished": bool(labels.min() < 0)}


def check_answer(problem, answer, metrics, radius):
    """Each clump is a converged sphere. The starting rows are checked by the peer's labels."""
    X, xp, (labels, centers) = problem.X, problem.xp, answer
    k = len(centers)
    require(labels.min() == 0 and labels.max() == k - 1, "the labels do not match the centres")
    means, sizes = reference.compute_means(xp, X, labels, k)
    require(sizes.all(), "a clump is empty")
    require(
        not reference.find_mismatches(xp, centers, means).any(), "a centre is not its clump's mean"
    )
    # Late clumps are mostly single rows, so the first ones are always among those checked.
    for clump in np.union1d(reference.sample_rows(np, k, 48), np.arange(min(k, 16))).tolist():
        inside = reference.compute_distances(xp, centers[clump : clump + 1], X)[0] <= radius
        same = (inside & (labels >= clump)) == (labels == clump)
        require(same.all(), f"clump {clump} is not the unassigned rows of its sphere")
