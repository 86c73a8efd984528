"""Twenty of Lloyd's iterations from k random rows, with no tolerance."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

from bench import reference
from bench.case import require
from bench.data import choose_rows

ITERATIONS = 20
ERROR = "{:.3%} mislabelled"


class Fit(NamedTuple):
    """A k-means result. `labels` are those of the final centres, or an untimed function that
    returns them if the library skips the final assignment.
    """

    centers: Any
    n_iter: int
    labels: Any | Callable[[], Any]


def format_title(k):
    return f"k-means, k = {k}"


@cache
def _get_seed_rows(xp, n, k):
    return xp.asarray(choose_rows(n, k))


def get_initial_centers(problem, k):
    """A fresh copy on every call, since flashlib writes into its initial centres."""
    return problem.X[_get_seed_rows(problem.xp, len(problem.X), k)]


def _fit_model(estimator, X, init, max_iter=ITERATIONS):
    model = estimator(len(init), init=init, n_init=1, max_iter=max_iter, tol=0).fit(X)
    return Fit(model.cluster_centers_, int(model.n_iter_), model.labels_)


def run_lloyd(X, init, max_iter=ITERATIONS):
    """iadgpu's fit from the centres `init`."""
    from iadgpu.cluster import KMeans

    return _fit_model(KMeans, X, init, max_iter)


def run_iadgpu(problem, k):
    return run_lloyd(problem.X, get_initial_centers(problem, k))


def _run_sklearn(problem, k):
    from sklearn.cluster import KMeans

    return _fit_model(KMeans, problem.X, get_initial_centers(problem, k))


def _run_intelex(problem, k):
    from sklearnex.cluster import KMeans

    return _fit_model(KMeans, problem.X, get_initial_centers(problem, k))


def _run_faiss(problem, k):
    import faiss

    X = problem.X
    model = faiss.Kmeans(
        X.shape[1], k, niter=ITERATIONS, min_points_per_centroid=1, max_points_per_centroid=len(X)
    )
    model.train(X, init_centroids=get_initial_centers(problem, k))
    return Fit(model.centroids, len(model.obj), lambda: model.assign(X)[1])


def _run_superkmeans(problem, k):
    from superkmeans import SuperKMeans

    # It takes no initial centres, and draws k random rows of its own.
    X = problem.X
    model = SuperKMeans(
        k,
        X.shape[1],
        hierarchical=False,
        iters=ITERATIONS,
        sampling_fraction=1.0,
        max_points_per_cluster=len(X),
        early_termination=False,
    )
    centers = model.train(X)
    labels = partial(model.assign_training_points, X, centers)
    return Fit(centers, len(model.iteration_stats), labels)


def _run_flash_api(kmeans, problem, k):
    import torch

    X = torch.from_dlpack(problem.X)[None]

    def iterate(init, n_iter):
        return kmeans(X, k, max_iters=n_iter, tol=0.0, init_centroids=init)

    _, centers, n_iter = iterate(
        torch.from_dlpack(get_initial_centers(problem, k))[None], ITERATIONS
    )
    # The labels that they return are one update older than the centres.
    return Fit(centers[0], n_iter, lambda: iterate(centers.clone(), 1)[0][0])


def _run_flashlib(problem, k):
    from flashlib import flash_kmeans

    return _run_flash_api(flash_kmeans, problem, k)


def _run_flash_kmeans(problem, k):
    from flash_kmeans.kmeans_triton_impl import batch_kmeans_Euclid

    return _run_flash_api(batch_kmeans_Euclid, problem, k)


def _run_torch(problem, k):
    """The textbook loop in float32, since both flash libraries round products to TF32."""
    import torch

    X, centers = torch.from_dlpack(problem.X), torch.from_dlpack(get_initial_centers(problem, k))

    def assign():
        norms = centers.square().sum(dim=1)
        parts = X.split(2**28 // k)
        return torch.cat([torch.addmm(norms, x, centers.T, alpha=-2).argmin(dim=1) for x in parts])

    for _ in range(ITERATIONS):
        labels = assign()
        sums = torch.zeros_like(centers).index_add_(0, labels, X)
        sizes = torch.bincount(labels, minlength=k)[:, None]
        centers = torch.where(sizes > 0, sums / sizes, centers)
    return Fit(centers, ITERATIONS, assign)


PEERS = {
    "scikit-learn": _run_sklearn,
    "scikit-learn-intelex": _run_intelex,
    "faiss-cpu": _run_faiss,
    "superkmeans": _run_superkmeans,
    "flashlib": _run_flashlib,
    "flash-kmeans": _run_flash_kmeans,
    "torch": _run_torch,
}


def assess_answer(problem, answer, k):
    X, xp = problem.X, problem.xp
    centers = xp.asarray(answer.centers)
    labels = xp.asarray(answer.labels() if callable(answer.labels) else answer.labels)
    min_rdists = reference.compute_squared_distances(
        xp, X, centers, reference.find_nearest(xp, X, centers)
    )
    is_nearest = reference.compute_squared_distances(xp, X, centers, labels) <= min_rdists * (
        1 + reference.TIE
    )
    return {
        "error": float((~is_nearest).mean()),
        "iterations": answer.n_iter,
        "inertia": float(min_rdists.sum()),
    }


def check_answer(problem, answer, metrics, k):
    X, xp = problem.X, problem.xp
    require(metrics["error"] == 0, f"{round(metrics['error'] * len(X))} rows are mislabelled")

    def are_means_of(labels):
        means, sizes = reference.compute_means(xp, X, labels, k)
        moved = reference.find_mismatches(xp, answer.centers, means) & (sizes > 0)
        # Each empty cluster is reseeded with a row that it takes from another.
        return int(moved.sum()) <= int((sizes == 0).sum())

    before = get_initial_centers(problem, k)
    if answer.n_iter > 1:
        before = run_lloyd(X, before, answer.n_iter - 1).centers
    require(are_means_of(reference.find_nearest(xp, X, before)), "the last step is not Lloyd's")
    if answer.n_iter < ITERATIONS:
        require(are_means_of(answer.labels), "it stopped before it converged")
