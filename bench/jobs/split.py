"""The k-means job on partitioned rows: a memory map or a Dask array."""

import atexit
import os
import tempfile
from functools import cache

import numpy as np

from bench.case import require
from bench.jobs import kmeans

ERROR = kmeans.ERROR
_BLOCKS_PER_WORKER = 4
_cached_inputs = {}


def format_title(k, how):
    return f"k-means {how}, k = {k}"


@cache
def _get_client():
    from distributed import Client

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    client = Client(n_workers=os.cpu_count(), memory_limit=0, **options)
    atexit.register(client.close)
    return client


def _get_input(problem, how):
    """Made in the untimed call, and kept for the timed ones."""
    X, key = problem.X, (problem.X.shape, how)
    if key not in _cached_inputs:
        _cached_inputs.clear()
        if how == "on Dask":
            import dask.array as da

            parts = np.array_split(X, _BLOCKS_PER_WORKER * os.cpu_count())
            pairs = zip(_get_client().scatter(parts), parts, strict=True)
            _cached_inputs[key] = da.concatenate(
                [da.from_delayed(f, x.shape, x.dtype) for f, x in pairs]
            )
        elif problem.xp is np:
            with tempfile.TemporaryFile() as file:
                _cached_inputs[key] = np.memmap(file, X.dtype, "w+", shape=X.shape)
            _cached_inputs[key][:] = X
        else:
            _cached_inputs[key] = X.get()
    return _cached_inputs[key]


def _fit_model(estimator, problem, k, how):
    init = kmeans.get_initial_centers(problem, k)
    init = init if problem.xp is np else init.get()
    model = estimator(k, init=init, max_iter=kmeans.ITERATIONS, tol=0).fit(_get_input(problem, how))
    return kmeans.Fit(model.cluster_centers_, int(model.n_iter_), np.asarray(model.labels_))


def run_iadgpu(problem, k, how):
    import iadgpu

    if how == "on Dask":
        return _fit_model(iadgpu.dask.KMeans, problem, k, how)
    device = "cpu" if problem.xp is np else "cuda"
    with iadgpu.config_context(device=device, memory_limit=problem.X.nbytes / 8):
        return _fit_model(iadgpu.cluster.KMeans, problem, k, how)


def _run_dask_ml(problem, k, how):
    from dask_ml.cluster import KMeans

    return _fit_model(KMeans, problem, k, how)


PEERS = {"dask-ml": _run_dask_ml}


def assess_answer(problem, answer, k, how):
    return kmeans.assess_answer(problem, answer, k)


def check_answer(problem, answer, metrics, k, how):
    in_memory = kmeans.run_iadgpu(problem, k)
    require((problem.xp.asarray(answer.labels) == in_memory.labels).all(), "the labels differ")
    require((problem.xp.asarray(answer.centers) == in_memory.centers).all(), "the centres differ")
