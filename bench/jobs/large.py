"""A method for large data, with its defaults."""

import numpy as np

from bench import reference
from bench.case import require


def format_title(model):
    return f"`{model}`"


def run_iadgpu(problem, model):
    from iadgpu import cluster

    fitted = eval(model, dict(vars(cluster)))
    if "random_state" in fitted.get_params():
        fitted.set_params(random_state=0)
    return fitted.fit_predict(problem.X), fitted


PEERS = {}


def assess_answer(problem, answer, model):
    return {"clusters": len(np.unique(reference.to_host(answer[0])))}


def check_answer(problem, answer, metrics, model):
    (labels, fitted), rows = answer, reference.sample_rows(problem.xp, len(problem.X))
    require(labels.min() == 0, "a row has no cluster")
    require(metrics["clusters"] == getattr(fitted, "n_clusters", metrics["clusters"]), "k is wrong")
    if hasattr(fitted, "predict"):
        require((fitted.predict(problem.X[rows]) == labels[rows]).all(), "predict differs")
