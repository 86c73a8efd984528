"""`MiniBatchKMeans` with its defaults: seeding, batches until it stops, and all the labels."""

from bench import reference
from bench.case import require

ERROR = "{:.3%} mislabelled"


def format_title(k):
    return f"Mini-batch k-means, k = {k}"


def run_iadgpu(problem, k):
    from iadgpu.cluster import MiniBatchKMeans

    return MiniBatchKMeans(k, random_state=0).fit(problem.X)


def _run_sklearn(problem, k):
    from sklearn.cluster import MiniBatchKMeans

    return MiniBatchKMeans(k, random_state=0).fit(problem.X)


PEERS = {"scikit-learn": _run_sklearn}


def assess_answer(problem, model, k):
    X, xp, centers = problem.X, problem.xp, model.cluster_centers_
    minimums = reference.compute_squared_distances(
        xp, X, centers, reference.find_nearest(xp, X, centers)
    )
    is_nearest = reference.compute_squared_distances(xp, X, centers, model.labels_) <= minimums * (
        1 + reference.TIE
    )
    return {
        "error": float((~is_nearest).mean()),
        "iterations": int(model.n_steps_),
        "inertia": float(minimums.sum()),
    }


def check_answer(problem, model, metrics, k):
    require(metrics["error"] == 0, ERROR.format(metrics["error"]))
