"""HDBSCAN. Answers are tuples that start with the labels; ours ends with the model."""

import numpy as np

from bench import reference
from bench.case import require


def format_title(min_samples):
    return f"HDBSCAN, `min_samples` {min_samples}"


def run_iadgpu(problem, min_samples):
    from iadgpu.cluster import HDBSCAN

    model = HDBSCAN(min_samples).fit(problem.X)
    return model.labels_, model.probabilities_, model.outlier_scores_, model.core_distances_, model


def _run_sklearn(problem, min_samples):
    from sklearn.cluster import HDBSCAN

    return (HDBSCAN(min_samples, copy=True).fit_predict(problem.X),)


def _run_hdbscan_rs(problem, min_samples):
    from hdbscan_rs import HDBSCAN

    return (HDBSCAN(min_samples, min_samples).fit_predict(problem.X.astype(np.float64)),)


def _run_fast_hdbscan(problem, min_samples):
    from fast_hdbscan import HDBSCAN

    # It does not count a row among its own neighbours.
    model = HDBSCAN(min_cluster_size=min_samples, min_samples=min_samples - 1)
    return (model.fit_predict(problem.X),)


PEERS = {
    "scikit-learn": _run_sklearn,
    "hdbscan-rs": _run_hdbscan_rs,
    "fast_hdbscan": _run_fast_hdbscan,
}


def assess_answer(problem, answer, min_samples):
    """Libraries order tied edges differently, so their labels are not compared."""
    return {"clusters": int(answer[0].max()) + 1}


def check_answer(problem, answer, metrics, min_samples):
    """Sampled rows have the right core distance, and first merge along their shortest edge."""
    X, xp, (labels, _, _, core_distances, model) = problem.X, problem.xp, answer
    Z = model.linkage_matrix_
    require(Z.shape == (len(X) - 1, 4) and Z[-1, 3] == len(X), "the tree does not span the rows")
    merge_heights = np.empty(2 * len(X) - 1)
    merge_heights[Z[:, :2].astype(np.int64)] = Z[:, 2:3]
    for row in reference.sample_rows(np, len(X)).tolist():
        distances = reference.compute_distances(xp, X[row : row + 1], X)[0]
        core = float(core_distances[row])
        counts = [int((distances <= core * (1 + sign * reference.TIE)).sum()) for sign in (-1, 1)]
        is_kth = (counts[0] < min_samples or core == 0) and counts[1] >= min_samples
        require(is_kth, f"row {row} has the wrong core distance")
        costs = xp.maximum(xp.maximum(distances, core_distances), core)
        costs[row] = xp.inf
        error = abs(float(costs.min()) - merge_heights[row])
        require(error <= reference.TIE * merge_heights[row], f"row {row} has the wrong first merge")
        is_consistent = labels[row] < 0 or labels[row] == labels[costs.argmin()]
        require(is_consistent, f"row {row} is not in the cluster of its nearest row")
