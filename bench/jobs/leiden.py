"""Leiden communities of the cosine nearest-neighbour graph. Answers are labels."""

import numpy as np
from scipy.sparse import csr_array

from bench import reference
from bench.case import require


def format_title(n_neighbors):
    return f"Leiden, {n_neighbors} cosine neighbours"


def run_iadgpu(problem, n_neighbors):
    from iadgpu.cluster import Leiden

    return Leiden(n_neighbors=n_neighbors, random_state=0).fit_predict(problem.X)


def _run_faiss(problem, n_neighbors):
    """The exact search of faiss, with the same edge weights and the same community detection."""
    import faiss
    from graspologic_native import leiden_csr

    X, row_count = problem.X / np.linalg.norm(problem.X, axis=1, keepdims=True), len(problem.X)
    similarities, neighbors = faiss.knn(X, X, n_neighbors + 1, faiss.METRIC_INNER_PRODUCT)
    excess = (similarities[:, 1:2] - similarities[:, 1:]).astype(np.float64)
    weights = np.exp(-2 * excess / np.maximum(excess.mean(axis=1, keepdims=True), 1e-300))
    indices = np.arange(row_count).repeat(n_neighbors), neighbors[:, 1:].ravel()
    graph = csr_array((weights.ravel(), indices), (row_count, row_count))
    graph = graph + graph.T
    arrays = graph.indptr.astype(np.int64), graph.indices.astype(np.int32), graph.data
    communities = leiden_csr(*arrays, row_count, resolution=3.0, iterations=2, seed=1)[1]
    return np.array([communities[row] for row in range(row_count)])


PEERS = {"faiss-cpu": _run_faiss}


def assess_answer(problem, labels, n_neighbors):
    return {"clusters": len(np.unique(reference.to_host(labels)))}


def check_answer(problem, labels, metrics, n_neighbors):
    """Most sampled rows share a cluster with their nearest row, the end of their heaviest edge."""
    X, xp = problem.X, problem.xp
    require(labels.shape == (len(X),) and labels.min() == 0, "a row has no label")
    rows = reference.sample_rows(xp, len(X))
    similarities = X[rows] @ X.T / xp.linalg.norm(X, axis=1)
    similarities[xp.arange(len(rows)), rows] = -xp.inf
    fraction = float((labels[similarities.argmax(axis=1)] == labels[rows]).mean())
    require(fraction >= 0.75, f"only {fraction:.0%} of the rows are with their nearest row")
