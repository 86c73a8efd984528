"""Principal components of the correlation matrix. Answers are the first k eigenvalues."""

import numpy as np

from bench import reference
from bench.case import require

ERROR = "eigenvalues off by {:.0e}"


def format_title(k):
    return f"Principal factors, k = {k}"


def run_iadgpu(problem, k):
    from iadgpu.preprocessing import PrincipalFactors

    return PrincipalFactors(k).fit(problem.X).eigenvalues_[:k]


def _run_sklearn(problem, k):
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import StandardScaler

    model, n = PCA(k).fit(StandardScaler().fit_transform(problem.X)), len(problem.X)
    return model.explained_variance_ * (n - 1) / n


PEERS = {"scikit-learn": _run_sklearn}


def assess_answer(problem, answer, k):
    R = reference.to_host(problem.xp.corrcoef(problem.X, rowvar=False, dtype=np.float64))
    return {"error": float(np.abs(answer / np.linalg.eigvalsh(R)[::-1][:k] - 1).max())}


def check_answer(problem, answer, metrics, k):
    require(metrics["error"] < 1e-10, "the eigenvalues are off")
