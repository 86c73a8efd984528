"""BIRCH with a given threshold, then Ward linkage of its subclusters, and a label for each row."""

import numpy as np

from bench import reference
from bench.case import require


def format_title(k, threshold):
    return f"BIRCH, k = {k}, threshold {threshold:g}"


def run_iadgpu(problem, k, threshold):
    from iadgpu.cluster import Birch

    model = Birch(k, threshold=threshold).fit(problem.X)
    return model.labels_, model


def _run_sklearn(problem, k, threshold):
    from sklearn.cluster import Birch

    return Birch(n_clusters=k, threshold=threshold).fit_predict(problem.X), None


def _run_betula(problem, k, threshold):
    from betula_cluster import Betula

    # Its threshold has another meaning, so it finds its own for its default of 2,000 leaves.
    return np.asarray(Betula(k, feature="spherical", method="ward").fit_predict(problem.X)), None


PEERS = {"scikit-learn": _run_sklearn, "betula-cluster": _run_betula}


def assess_answer(problem, answer, k, threshold):
    X, xp, labels = problem.X, problem.xp, answer[0]
    return {
        "inertia": float(
            reference.compute_squared_distances(
                xp, X, reference.compute_means(xp, X, labels, k)[0], labels
            ).sum()
        )
    }


def check_answer(problem, answer, metrics, k, threshold):
    (labels, model), X = answer, problem.X
    nearest = reference.find_nearest(problem.xp, X, model.cluster_centers_)
    require((labels == nearest).all(), "a row is not with its nearest centre")
    require(model.subcluster_weights_.sum() == len(X), "the tree lost rows")
    require(model.subcluster_radii_.max() <= threshold * (1 + 1e-9), "a subcluster is too wide")
