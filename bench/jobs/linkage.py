"""A whole hierarchy. Answers are SciPy's Z, or (heights, edges) of a spanning tree."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bench import reference
from bench.case import require

CUT = 500  # The clusters at which trees are compared.
_MAX_CHECKED_ROWS = 2000  # Rows in a merge that is checked against all pairs.


def format_title(method):
    return f"{method.capitalize()} linkage"


def run_iadgpu(problem, method):
    from iadgpu.cluster import linkage

    return linkage(problem.X, method)


def _run_scipy(problem, method):
    from scipy.cluster.hierarchy import linkage

    return linkage(problem.X, method)


def _run_fastcluster(problem, method):
    import fastcluster

    is_low_dimensional = problem.X.shape[1] < 8 and method != "average"
    return (fastcluster.linkage_vector if is_low_dimensional else fastcluster.linkage)(
        problem.X, method
    )


def _run_quitefastmst(problem, method):
    from quitefastmst import mst_euclid

    return mst_euclid(problem.X)


def _run_cuhc(problem, method):
    import cuhc

    return cuhc.linkage(problem.X.get(), method)


PEERS = {
    "SciPy": _run_scipy,
    "fastcluster": _run_fastcluster,
    "quitefastmst": _run_quitefastmst,
    "cuhc": _run_cuhc,
}


def assess_answer(problem, answer, method):
    n, is_tree = len(problem.X), isinstance(answer, tuple)
    metrics = {"height": float(np.sum(answer[0] if is_tree else answer[:, 2], dtype=float))}
    if method == "average":
        metrics["matrix"] = 8 * n * n
    if problem.xp is np:  # The GPU peer works in float32, so its tree may differ.
        kept = max(n - CUT, n // 2)
        if is_tree:
            a, b = answer[1][:kept].T
        else:
            a, b = answer[:kept, :2].astype(int).ravel(), np.repeat(n + np.arange(kept), 2)
        graph = coo_array((np.ones(len(a), bool), (a, b)), (2 * n, 2 * n))
        metrics["labels"] = reference.renumber_labels(
            connected_components(graph, directed=False)[1][:n]
        )
    return metrics


def _find_members(Z, cluster):
    stack, rows = [int(cluster)], []
    while stack:
        if (cluster := stack.pop()) <= len(Z):
            rows.append(cluster)
        else:
            stack += Z[cluster - len(Z) - 1, :2].astype(int).tolist()
    return np.array(rows)


def check_answer(problem, Z, metrics, method):
    """Heights follow from the members. Only a peer's labels show that the order was right."""
    X, xp = problem.X, problem.xp
    require(Z.shape == (len(X) - 1, 4) and Z[-1, 3] == len(X), "the tree does not span the rows")
    require(method == "centroid" or (np.diff(Z[:, 2]) >= 0).all(), "the heights decrease")
    small = np.flatnonzero(Z[:, 3] <= _MAX_CHECKED_ROWS)
    for step in np.union1d(small[reference.sample_rows(np, len(small), 48)], small[-16:]):
        A, B = (X[xp.asarray(_find_members(Z, child))].astype(xp.float64) for child in Z[step, :2])
        if method in ("ward", "centroid"):
            factor = 2 / (1 / len(A) + 1 / len(B)) if method == "ward" else 1
            height = xp.linalg.norm((A - A[0]).mean(axis=0) - (B - A[0]).mean(axis=0)) * factor**0.5
        else:
            height = (xp.min if method == "single" else xp.mean)(
                reference.compute_distances(xp, A, B)
            )
        require(abs(height - Z[step, 2]) <= 1e-9 * height, f"merge {step} has the wrong height")
