"""Time candidate values for the GPU's tuning table: `python -m bench tune`."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any
from unittest.mock import patch

from bench import results
from bench.case import OURS, Case
from bench.cases import CUDA as CASES
from bench.data import Blobs, Noise
from bench.measure import time_call
from bench.worker import prepare_case
from iadgpu._kernels.tuning import CUDA, Tile

_CASES = {case.name: case for case in CASES} | {
    case.name: case
    for d in (4, 6, 8, 12)
    for case in (
        Case(f"kmeans-2Mx{d}", "kmeans", Blobs(2_000_000, d, 256), {"k": 256}),
        Case(f"k-nearest-200kx{d}", "neighbors", Noise(200_000, d), {"k": 10, "among": 200_000}),
    )
}

# A field of the table, the cases that depend on it, and its candidates besides the current value.
# fmt: off
CANDIDATES: dict[str, tuple[list[str], list[Any]]] = {
    "shallow_assign_tile": (["kmeans-10Mx32", "kmeans-1Mx128"], [
        Tile(128, 64, 4, 3), Tile(64, 64, 4, 3), Tile(64, 128, 4, 2), Tile(128, 64, 8, 3),
        Tile(128, 128, 8, 2), Tile(128, 32, 4, 3), Tile(256, 64, 8, 3)]),
    "deep_assign_tile": (["kmeans-1Mx768"], [
        Tile(128, 256, 8, 3), Tile(128, 128, 8, 3), Tile(256, 128, 8, 3), Tile(256, 128, 16, 4),
        Tile(128, 128, 8, 3, 128)]),
    "recheck_tile": (["kmeans-1Mx128", "kmeans-1Mx768"], [
        Tile(64, 128, 4, 3), Tile(64, 64, 4, 3), Tile(128, 128, 8, 3)]),
    "search_tile": (["dbscan-200kx64", "ward-100kx64"], [
        Tile(64, 64, 4, 2), Tile(64, 128, 4, 2), Tile(128, 64, 4, 2), Tile(32, 64, 1, 2)]),
    "filter_warps": (["kmeans-10Mx3"], [1, 2, 4, 8]),
    "clump_warps": (["clump-10Mx3"], [2, 8]),
    "split_tile_cases": (["cart-10Mx20"], [256, 1024]),
    "filter_centers": (["kmeans-10Mx3"], [128, 256, 1024]),
    "shallow_product_tile": (["euclidean-32kx64"], [
        Tile(128, 128, 8, 1, 128), Tile(128, 64, 4, 1), Tile(64, 128, 4, 1), Tile(128, 64, 8, 1),
        Tile(64, 64, 4, 1)]),
    "deep_product_tile": (["gram-32kx128"], [
        Tile(128, 64, 8, 2, 128), Tile(128, 64, 8, 1), Tile(64, 128, 4, 1), Tile(64, 64, 4, 2),
        Tile(128, 128, 8, 1)]),
    "direct_threads": (["euclidean-32kx3", "manhattan-32kx64"], [(4, 32), (16, 16), (8, 8)]),
    "direct_unroll": (["manhattan-32kx64"], [1, 2, 4, 8]),
    "band_tiles": (["euclidean-32kx3", "gram-32kx128"], [1, 8, 32]),
    "min_grid_rows": (["counts-1Mx3", "counts-10Mx3", "dbscan-10Mx3"], [2**31]),
    "max_filter_features": (["kmeans-2Mx4", "kmeans-2Mx6", "kmeans-2Mx8"], [3, 8]),
    "max_tree_features": (["k-nearest-200kx6", "k-nearest-200kx8", "k-nearest-200kx12"], [4, 12]),
}
# fmt: on


def time_candidate(field: str, case_name: str, value: Any, budget: float) -> float | str:
    """Return the median seconds of the case with `field` set to `value`, or the error's name."""
    solve, problem = prepare_case(OURS, "cuda", _CASES[case_name], 0)
    try:
        with patch.object(CUDA, field, value):
            solve(problem)
            return (
                time_call(problem.xp, partial(solve, problem), budget)[1]["seconds"]
                if budget
                else 0
            )
    except Exception as error:
        return type(error).__name__
    finally:
        problem.xp.get_default_memory_pool().free_all_blocks()


def tune_fields(pattern: str, budget: float) -> None:
    """Print each candidate's time for the fields matching `pattern`; `*` marks the current one."""
    jobs = [
        (field, case_name, value)
        for field, (case_names, values) in CANDIDATES.items()
        if re.search(pattern, field)
        for case_name in case_names
        for value in dict.fromkeys([getattr(CUDA, field), *values])
    ]
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(min(results.cores(), 12), context) as pool:  # Fills the disk caches.
        list(pool.map(partial(time_candidate, budget=0), *zip(*jobs, strict=True)))
    for field, case_name, value in jobs:
        result = time_candidate(field, case_name, value, budget)
        time = result if isinstance(result, str) else f"{result * 1e3:.2f} ms"
        shown = tuple(value) if isinstance(value, tuple) else value
        mark = "*" if value == getattr(CUDA, field) else " "
        print(f"{field:<22}{case_name:<19}{mark}{shown!s:<26}{time:>12}", flush=True)
