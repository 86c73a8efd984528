"""The rows within `radius` of each row, itself included, as lists of indices."""

import numpy as np

from bench import reference
from bench.case import require

ERROR = "{:.2%} of lists wrong"


def format_title(radius, max_count):
    return f"Radius neighbours, radius {radius:g}"


def run_iadgpu(problem, radius, max_count):
    from iadgpu.distance import radius_neighbors

    return radius_neighbors(problem.X, radius)


def _run_scipy(problem, radius, max_count):
    from scipy.spatial import cKDTree

    return cKDTree(problem.X, balanced_tree=False).query_ball_point(problem.X, radius, workers=-1)


def _run_pgeof(problem, radius, max_count):
    """It needs `max_count`, an upper bound on a list's length, and pads the lists with -1."""
    import pgeof

    return pgeof.radius_search(problem.X, problem.X, radius, max_count)[0]


PEERS = {"SciPy": _run_scipy, "pgeof": _run_pgeof}


def assess_answer(problem, answer, radius, max_count):
    X, rows, wrong_count = problem.X, reference.sample_rows(np, len(problem.X)), 0
    for row in rows:
        is_csr = isinstance(answer, tuple)
        indices = (
            answer[1][answer[0][row] : answer[0][row + 1]] if is_csr else np.array(answer[row])
        )
        expected = np.flatnonzero(reference.compute_distances(np, X[row : row + 1], X)[0] <= radius)
        wrong_count += not np.array_equal(np.sort(indices[indices >= 0]), expected)
    # The float64 distances are held while those of the result are written.
    return {"error": wrong_count / len(rows), "matrix": 8 * len(answer[1]) if is_csr else 0}


def check_answer(problem, answer, metrics, **_):
    require(metrics["error"] == 0, ERROR.format(metrics["error"]))
