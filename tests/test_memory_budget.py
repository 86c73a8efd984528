"""Working memory is at most twice the input as float32, plus 96 bytes per row."""

import tracemalloc

import numpy as np
import pytest

from iadgpu import config_context
from iadgpu.cluster import DBSCAN, ClumpSearch, KMeans, KMedoids, linkage
from iadgpu.distance import k_nearest, radius_counts

SEEDED = {"random_state": 0}
CALLS = {
    "k_nearest": (3, k_nearest),
    "k_nearest-cosine": (3, lambda X: k_nearest(X, metric="cosine")),
    "radius_counts": (3, lambda X: radius_counts(X, 0.05)),
    "kmeans": (3, lambda X: KMeans(max_iter=3, **SEEDED).fit(X)),
    "mahalanobis": (8, lambda X: KMeans(metric="mahalanobis", max_iter=3, **SEEDED).fit(X)),
    "clarans": (3, lambda X: KMedoids(16, method="clarans", maxneighbor=4, **SEEDED).fit(X)),
    "clump": (3, lambda X: ClumpSearch(0.1).fit(X)),
    "dbscan": (3, lambda X: DBSCAN(0.02).fit(X)),
    **{
        method: (3, lambda X, method=method: linkage(X, method))
        for method in ("single", "ward", "centroid", "median")
    },
}


@pytest.mark.parametrize("name", CALLS)
def test_memory_per_row_is_within_the_budget(name):
    (d, call), n = CALLS[name], 200_000
    X = np.random.default_rng(0).random((n, d), "f4")
    call(X)  # Compiling takes memory too.
    # Small blocks replace the budget's constant 256 MB.
    with config_context(memory_limit=2e6, threads=2):
        tracemalloc.start()
        try:
            result = call(X)
            kept, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    del result
    assert peak - kept < 2 * X.nbytes + 96 * n
