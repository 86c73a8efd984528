"""The time and the peak memory of one call."""

import statistics
import time
import tracemalloc
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_MAX_REPEATS = 25


class SelfTimed(NamedTuple):
    """The result of a call that measures its own time."""

    seconds: float
    answer: Any = None


def time_call(xp, call: Callable[[], Any], budget: float) -> tuple[Any, dict[str, Any]]:
    """Repeat `call` for `budget` seconds. Return its last answer and its timing record."""
    synchronize = (lambda: None) if xp is np else xp.cuda.runtime.deviceSynchronize
    times: list[float] = []
    while not times or (sum(times) < budget and len(times) < _MAX_REPEATS):
        answer = None  # Frees the previous output before the timer starts.
        synchronize()
        start = time.perf_counter()
        answer = call()
        synchronize()
        elapsed = time.perf_counter() - start
        times.append(answer.seconds if isinstance(answer, SelfTimed) else elapsed)
    median = statistics.median(times)
    return answer, {"seconds": median, "range": [min(times), max(times)], "repeats": len(times)}


def measure_working_memory(xp, call: Callable[[], Any]) -> int:
    """Return the peak bytes that `call` allocates on its device, minus the arrays it returns."""
    answer, peak = _measure_host_peak(call) if xp is np else _measure_device_peak(xp, call)
    parts = answer if isinstance(answer, tuple) else (answer,)
    return max(0, peak - sum(getattr(part, "nbytes", 0) for part in parts))


def compute_memory_budget(X) -> int:
    """Return twice the size of `X` as float32, plus 96 bytes per row, plus 256 MB."""
    return 2 * 4 * X.size + 96 * X.shape[0] + 256 * 10**6


def _measure_host_peak(call):
    # Resident size would miss pages that the allocator kept from the earlier calls.
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _measure_device_peak(cupy, call):
    live, peak = {}, 0

    class Peak(cupy.cuda.MemoryHook):
        name = "Peak"

        def malloc_postprocess(self, **block):
            nonlocal peak
            live[block["mem_ptr"]] = block["mem_size"]
            peak = max(peak, sum(live.values()))

        def free_postprocess(self, **block):
            live.pop(block["mem_ptr"], None)

    with Peak():
        answer = call()
    return answer, peak
