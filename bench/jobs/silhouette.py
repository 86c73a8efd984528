"""Every row's silhouette width, for k groups of consecutive row indices modulo k."""

from bench import reference
from bench.case import require


def format_title(k):
    return f"Silhouette, k = {k}"


def _make_labels(problem, k):
    return problem.xp.arange(len(problem.X)) % k


def run_iadgpu(problem, k):
    from iadgpu.quality import silhouette_samples

    return silhouette_samples(problem.X, _make_labels(problem, k))


def _run_sklearn(problem, k):
    from sklearn.metrics import silhouette_samples

    return silhouette_samples(problem.X, _make_labels(problem, k))


PEERS = {"scikit-learn": _run_sklearn}


def assess_answer(problem, answer, k):
    return {}


def check_answer(problem, answer, metrics, k):
    X, xp, labels = problem.X, problem.xp, _make_labels(problem, k)
    for row in reference.to_host(reference.sample_rows(xp, len(X))).tolist():
        sums = xp.bincount(labels, reference.compute_distances(xp, X[row : row + 1], X)[0])
        means = sums / (xp.bincount(labels) - (xp.arange(k) == row % k))
        a, b = float(means[row % k]), float(means[xp.arange(k) != row % k].min())
        require(abs(float(answer[row]) - (b - a) / max(a, b)) < 1e-5, f"row {row} is off")
