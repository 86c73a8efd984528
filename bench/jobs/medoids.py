"""FasterPAM from random medoids. The peer's time includes its matrix."""

import numpy as np

from bench import reference
from bench.case import require


def format_title(k):
    return f"FasterPAM, k = {k}"


def run_iadgpu(problem, k):
    from iadgpu.cluster import KMedoids

    return KMedoids(k, random_state=0).fit(problem.X).medoid_indices_


def _run_kmedoids(problem, k):
    from kmedoids import fasterpam
    from sklearn.metrics import pairwise_distances

    return fasterpam(pairwise_distances(problem.X), k, random_state=0).medoids.astype(np.int64)


PEERS = {"kmedoids": _run_kmedoids}


def _compute_distances_from(problem, rows):
    return reference.compute_distances(problem.xp, problem.X[rows], problem.X)


def assess_answer(problem, answer, k):
    return {"inertia": float(_compute_distances_from(problem, answer).min(axis=0).sum())}


def check_answer(problem, answer, metrics, k):
    xp, D = problem.xp, _compute_distances_from(problem, answer)
    candidates = _compute_distances_from(problem, reference.sample_rows(xp, len(problem.X)))
    for slot in range(k):
        rest = D[xp.arange(k) != slot].min(axis=0)
        best = float(xp.minimum(candidates, rest).sum(axis=1).min())
        require(
            best >= metrics["inertia"] * (1 - 1e-11), f"a swap of medoid {slot} lowers the cost"
        )
