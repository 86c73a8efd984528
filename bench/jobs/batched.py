"""Twenty of Lloyd's iterations on each of a batch of problems, from k random rows of each."""

from functools import cache

from bench import reference
from bench.case import Problem, require
from bench.data import choose_rows
from bench.jobs import kmeans

ERROR = kmeans.ERROR


def format_title(problem_count, k):
    return f"Batched k-means, {problem_count:,} problems, k = {k}"


@cache
def _get_seed_rows(xp, n, k):
    return xp.asarray(choose_rows(n, k))


def _split_problems(problem, problem_count, k):
    """Return the rows as equal consecutive problems (b, n, d), and their initial centres."""
    X = problem.X.reshape(problem_count, -1, problem.X.shape[1])
    return X, X.take(_get_seed_rows(problem.xp, X.shape[1], k), axis=1)


def run_iadgpu(problem, problem_count, k):
    from iadgpu.cluster import batched_kmeans

    X, init = _split_problems(problem, problem_count, k)
    return batched_kmeans(X, k, init=init, max_iter=kmeans.ITERATIONS, tol=0)[:2]


def _run_faiss(problem, problem_count, k):
    import faiss

    X, init = _split_problems(problem, problem_count, k)
    limits = {"min_points_per_centroid": 1, "max_points_per_centroid": X.shape[1]}
    model, centers = faiss.Kmeans(X.shape[2], k, niter=kmeans.ITERATIONS, **limits), init.copy()
    for index, rows in enumerate(X):
        model.train(rows, init_centroids=init[index])
        centers[index] = model.centroids
    return centers, lambda: [faiss.knn(*pair, 1)[1][:, 0] for pair in zip(X, centers, strict=True)]


def _run_flash_kmeans(problem, problem_count, k):
    import torch
    from flash_kmeans.kmeans_triton_impl import batch_kmeans_Euclid

    X, init = map(torch.from_dlpack, _split_problems(problem, problem_count, k))

    def iterate(init, n_iter):
        return batch_kmeans_Euclid(X, k, max_iters=n_iter, tol=0.0, init_centroids=init)

    centers = iterate(init, kmeans.ITERATIONS)[1]
    # The labels that it returns are one update older than the centres.
    return centers, lambda: iterate(centers.clone(), 1)[0]


PEERS = {"faiss-cpu": _run_faiss, "flash-kmeans": _run_flash_kmeans}


def _sample_problems(problem, problem_count):
    """Yield the index and the `Problem` of each problem that is checked."""
    X = problem.X.reshape(problem_count, -1, problem.X.shape[1])
    for index in reference.to_host(reference.sample_rows(problem.xp, problem_count, 7)).tolist():
        yield index, Problem(X[index], problem.xp)


def assess_answer(problem, answer, problem_count, k):
    centers, labels = answer[0], answer[1]() if callable(answer[1]) else answer[1]
    errors = [
        kmeans.assess_answer(single, kmeans.Fit(centers[index], 0, labels[index]), k)["error"]
        for index, single in _sample_problems(problem, problem_count)
    ]
    return {"error": sum(errors) / len(errors)}


def check_answer(problem, answer, metrics, problem_count, k):
    require(metrics["error"] == 0, ERROR.format(metrics["error"]))
    for index, single in _sample_problems(problem, problem_count):
        expected = kmeans.run_iadgpu(single, k).centers
        differs = reference.find_mismatches(problem.xp, answer[0][index], expected).any()
        require(not differs, f"problem {index} differs from its own KMeans fit")
