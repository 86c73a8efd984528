"""Each row's `k` nearest `among` the first rows of X (None: all). Answers are (index, distance)."""

from bench import reference
from bench.case import require

ERROR = "{:.2%} of neighbours wrong"


def format_title(k, among):
    return f"{k} nearest of {'all' if among is None else f'{among:,}'} rows"


def run_iadgpu(problem, k, among):
    from iadgpu.distance import k_nearest, nearest

    X = problem.X
    Y = X if among is None else X[:among]
    return nearest(X, Y) if k == 1 else k_nearest(X, Y, k=k)


def _run_sklearn(problem, k, among):
    from sklearn.neighbors import NearestNeighbors

    return NearestNeighbors(n_neighbors=k).fit(problem.X[:among]).kneighbors(problem.X)[::-1]


def _run_scipy(problem, k, among):
    from scipy.spatial import cKDTree

    return cKDTree(problem.X[:among]).query(problem.X, k)[::-1]


def _run_pgeof(problem, k, among):
    from pgeof import knn_search

    indices, squared_distances = knn_search(problem.X[:among], problem.X, k)
    return indices, lambda: squared_distances**0.5


def _run_pykdtree(problem, k, among):
    from pykdtree.kdtree import KDTree

    return KDTree(problem.X[:among]).query(problem.X, k)[::-1]


PEERS = {
    "scikit-learn": _run_sklearn,
    "SciPy": _run_scipy,
    "pgeof": _run_pgeof,
    "pykdtree": _run_pykdtree,
}


def assess_answer(problem, answer, k, among):
    X, xp = problem.X, problem.xp
    rows = reference.sample_rows(xp, len(X))
    index, distance = ((x() if callable(x) else x)[rows].reshape(-1, k) for x in answer)
    exact = reference.compute_distances(xp, X[rows], X[:among])
    best = xp.sort(exact, axis=1)[:, :k]
    is_correct = xp.take_along_axis(exact, index, axis=1) <= best * (1 + reference.TIE)
    is_correct &= xp.abs(distance - best) <= 1e-5 * best
    return {"error": float((~is_correct).mean())}


def check_answer(problem, answer, metrics, **_):
    require(metrics["error"] == 0, ERROR.format(metrics["error"]))
