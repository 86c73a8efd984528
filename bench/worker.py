"""One process per library, which isolates thread pools, crashes and hangs."""

import importlib
import multiprocessing
import sys
import traceback
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import metadata
from typing import Any

import psutil

from bench.case import OURS, Case, Problem, WrongAnswer
from bench.measure import compute_memory_budget, measure_working_memory, time_call

# Loaded before CuPy, so that torch finds the CUDA libraries that it was built with.
_MODULES = {
    OURS: ("iadgpu",),
    "scikit-learn": ("sklearn",),
    "scikit-learn-intelex": ("sklearnex",),
    "SciPy": ("scipy",),
    "pandas": ("pandas",),
    "cKDTree loop": ("scipy",),
    "faiss-cpu": ("faiss",),
    "superkmeans": ("superkmeans",),
    "dbscan": ("dbscan",),
    "hdbscan-rs": ("hdbscan_rs",),
    "fast_hdbscan": ("fast_hdbscan",),
    "fastcluster": ("fastcluster",),
    "quitefastmst": ("quitefastmst",),
    "kmedoids": ("kmedoids",),
    "betula-cluster": ("betula_cluster",),
    "dask-ml": ("dask_ml", "dask"),
    "Patchwork++": ("pypatchworkpp",),
    "PDAL": (),  # A program on PATH.
    "Open3D": ("open3d",),
    "pgeof": ("pgeof",),
    "pykdtree": ("pykdtree",),
    "fpsample": ("fpsample",),
    "ThunderSVM": ("thundersvm",),
    "cuhc": ("cuhc",),
    "dbscan-torch": ("torch", "dbscan_torch"),
    "torch": ("torch",),
    "flashlib": ("torch", "flashlib"),
    "flash-kmeans": ("torch", "flash_kmeans"),
    "KeOps": ("torch", "pykeops"),
    "CuPy loop": (),
}


class Worker:
    """Measures one library. Its process outlives a case, because imports take seconds."""

    def __init__(self, library: str, device: str) -> None:
        self._library, self._device = library, device
        self._process: Any = None

    def measure(self, case: Case, budget: float, loop_timeout: float, limit: float | None) -> dict:
        """The record of one case. It holds `failed` if there was no answer within `limit`."""
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, child_pipe = context.Pipe()
            self._process = context.Process(target=_serve_requests, args=(child_pipe,))
            self._process.start()
            child_pipe.close()
        try:
            self._pipe.send((self._library, self._device, case, budget, loop_timeout))
            answered = self._pipe.poll(limit)
            record = self._pipe.recv() if answered else {"failed": f"no answer in {limit:g} s"}
        except (EOFError, ConnectionError):
            record = {"failed": "crashed"}
        if "failed" in record:  # A CUDA error makes every later call in its process fail.
            self.close()
        return record

    def close(self) -> None:
        if self._process is not None:
            for child in psutil.Process(self._process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()  # Dask's workers.
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None


def _serve_requests(pipe) -> None:
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            request = pipe.recv()
            try:
                record = _measure_case(*request)
                _release_device_memory()
            except Exception as error:
                traceback.print_exc()
                # Messages can hold local paths, which do not belong in committed results.
                record = {"failed": type(error).__name__}
            pipe.send(record)


def prepare_case(library: str, device: str, case: Case, loop_timeout: float) -> tuple[Any, Problem]:
    """Return the function of `library` for `case`, and its `Problem`."""
    for name in _MODULES[library]:
        importlib.import_module(name)
    xp = importlib.import_module("cupy" if device == "cuda" else "numpy")
    job = case.module
    solve = partial(job.run_iadgpu if library == OURS else job.PEERS[library], **case.params)
    y = case.data.get_labels() if getattr(job, "IS_SUPERVISED", False) else None
    return solve, Problem(case.data.make_rows(xp) if case.data else None, xp, loop_timeout, y)


def _measure_case(
    library: str, device: str, case: Case, budget: float, loop_timeout: float
) -> dict:
    solve, problem = prepare_case(library, device, case, loop_timeout)
    job, xp = case.module, problem.xp
    solve(replace(problem, loop_timeout=0))
    answer, record = time_call(xp, partial(solve, problem), budget)
    record |= job.assess_answer(problem, answer, **case.params)
    if library == OURS:
        try:
            job.check_answer(problem, answer, record, **case.params)
        except WrongAnswer as error:
            record["wrong"] = str(error)
        del answer
        if case.data:
            record["memory"] = measure_working_memory(xp, partial(solve, problem))
            record["memory_budget"] = compute_memory_budget(problem.X) + record.get("matrix", 0)
    return record | {"versions": _get_versions(library)}


def _get_versions(library: str) -> dict[str, str]:
    names = (*_MODULES[library], "numpy", "numba", "cupy", "triton")
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in names}
    if "sklearnex" in versions:  # Its `__version__` is a placeholder.
        versions["sklearnex"] = metadata.version("scikit-learn-intelex")
    return {name: str(version) for name, version in versions.items() if version}


def _release_device_memory() -> None:
    if cupy := sys.modules.get("cupy"):
        cupy.get_default_memory_pool().free_all_blocks()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
