"""Greedy k-means++. Answers are (centres, their row numbers, a function of another seed)."""

import math
from functools import partial

import numpy as np

from bench import reference
from bench.case import require
from bench.jobs.kmeans import run_lloyd

SEEDS = 10  # The inertia from one seeding varies by over 1%, which is the margin to be judged.


def format_title(k):
    return f"k-means++, k = {k}"


def run_iadgpu(problem, k, seed=0):
    from iadgpu.cluster import kmeans_plusplus

    return *kmeans_plusplus(problem.X, k, random_state=seed), partial(run_iadgpu, problem, k)


def _run_sklearn(problem, k, seed=0):
    from sklearn.cluster import kmeans_plusplus

    return *kmeans_plusplus(problem.X, k, random_state=seed), partial(_run_sklearn, problem, k)


def _run_intelex(problem, k, seed=0):
    import daal4py

    # As many candidates a centre as scikit-learn tries.
    trials = 2 + int(math.log(k))
    seeding = daal4py.kmeans_init(
        k,
        fptype="float",
        method="plusPlusDense",
        nTrials=trials,
        engine=daal4py.engines_mt19937(fptype="float", seed=seed),
    )
    return seeding.compute(problem.X).centroids, None, partial(_run_intelex, problem, k)


PEERS = {"scikit-learn": _run_sklearn, "scikit-learn-intelex": _run_intelex}


def assess_answer(problem, answer, k):
    """Seeds are judged by the mean inertia that the same Lloyd iterations reach from them."""
    others = range(1, SEEDS if problem.xp is np else 1)  # No GPU peer seeds this way.
    inertias = []
    for centers in [answer[0], *(answer[2](seed)[0] for seed in others)]:
        fit = run_lloyd(problem.X, centers)
        inertias.append(
            float(
                reference.compute_squared_distances(
                    problem.xp, problem.X, fit.centers, fit.labels
                ).sum()
            )
        )
    return {"inertia": float(np.mean(inertias))}


def check_answer(problem, answer, metrics, k):
    centers, rows = (problem.xp.asarray(part) for part in answer[:2])
    require(len(set(rows.tolist())) == len(rows) == k, f"there are not {k} distinct seeds")
    require((centers == problem.X[rows]).all(), "the seeds are not the rows that they name")
