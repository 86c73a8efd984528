"""The RBF Gram matrix of X, with γ = 1/d."""

from bench import reference
from bench.jobs import matrix

ERROR = "absolute error {:.1e}"


def format_title():
    return "RBF Gram matrix"


def _get_gamma(problem):
    return 1 / problem.X.shape[1]


def run_iadgpu(problem):
    from iadgpu.distance import gram

    return gram(problem.X, kernel="rbf", gamma=_get_gamma(problem))


def _run_sklearn(problem):
    from sklearn.metrics.pairwise import rbf_kernel

    return rbf_kernel(problem.X, gamma=_get_gamma(problem))


def _run_torch(problem):
    return matrix.PEERS["torch"](problem, "euclidean").square_().mul_(-_get_gamma(problem)).exp_()


def _run_flashlib(problem):
    import torch
    from flashlib.kernels.distance.triton import triton_rbf_kernel

    return triton_rbf_kernel(torch.from_dlpack(problem.X), _get_gamma(problem))


PEERS = {"scikit-learn": _run_sklearn, "torch": _run_torch, "flashlib": _run_flashlib}


def assess_answer(problem, answer):
    X, xp = problem.X, problem.xp
    rows = reference.sample_rows(xp, len(X))
    exact = xp.exp(
        -_get_gamma(problem) * reference.compute_distances(xp, X[rows], X, "sqeuclidean")
    )
    return {"error": float(xp.abs(xp.asarray(answer)[rows] - exact).max())}


check_answer = matrix.check_answer
