"""The speed-up that a method's serial share allows on 16 cores, measured on one.

The call is split into ranges for 16 threads, but one thread runs them all. Time outside the thread
pool counts in full. A parallel call counts a sixteenth of its time, or its longest range if that is
more. Memory bandwidth and contention for the GIL are not modelled, so this is an upper bound.
"""

import time
from concurrent.futures import Future
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from bench.case import require

CORE_COUNT = 16


def format_title(call):
    return f"`{call}`, scaling to {CORE_COUNT} cores"


def run_iadgpu(problem, call):
    from iadgpu import cluster, distance

    result = eval(call, {**vars(cluster), **vars(distance), "X": problem.X})
    return result if isinstance(result, tuple) else (result,)


PEERS = {}


class PoolClock:
    """Times the ranges of the outermost `run_parallel` calls, as the source of their starts."""

    def __init__(self, pop_start):
        self._pop_start, self._queue, self._durations, self._start_time = pop_start, None, [], 0.0
        self.pool_seconds = self.projected_seconds = 0.0

    def pop_start(self, starts):
        if self._queue is not None and starts is not self._queue:
            return self._pop_start(starts)
        if self._queue is not None:
            self._durations.append(time.thread_time() - self._start_time)
        self._queue, start = starts, self._pop_start(starts)
        if start is None:
            self.pool_seconds += sum(self._durations)
            self.projected_seconds += max(sum(self._durations) / CORE_COUNT, *self._durations)
            self._queue, self._durations = None, []
        self._start_time = time.thread_time()
        return start


def measure_scaling(run):
    """Return the serial share and the projected speed-up of `run()`, and whether its two results
    are equal."""
    from iadgpu import config_context
    from iadgpu._core import threads

    def run_timed(thread_count):
        with config_context(threads=thread_count):
            start_time = time.thread_time()
            return run(), time.thread_time() - start_time

    idle_pool = SimpleNamespace(submit=lambda function: Future())
    with patch.object(threads, "_get_thread_pool", lambda pid: idle_pool):
        run_timed(CORE_COUNT)  # It may compile kernels that fewer threads do not use.
        expected, single_seconds = run_timed(1)
        clock = PoolClock(threads._pop_start)
        with patch.object(threads, "_pop_start", clock.pop_start):
            actual, seconds = run_timed(CORE_COUNT)
    serial_seconds = seconds - clock.pool_seconds
    # Splitting adds work, which must not count as a gain.
    baseline = min(single_seconds, seconds)
    return {
        "serial_share": serial_seconds / baseline,
        "scaling": baseline / (serial_seconds + clock.projected_seconds),
        "is_reproducible": all(map(np.array_equal, actual, expected)),
    }


def assess_answer(problem, answer, call):
    return measure_scaling(lambda: run_iadgpu(problem, call))


def check_answer(problem, answer, metrics, call):
    require(metrics["is_reproducible"], f"1 and {CORE_COUNT} threads give different results")
