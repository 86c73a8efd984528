"""A thread pool for `nogil` kernels. Unlike Numba's own, it is safe under forks and concurrency."""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from iadgpu._core.config import get_config

_count_cores = functools.cache(cpu_count)


def get_thread_count() -> int:
    """Return the number of threads that a kernel may use."""
    return int(get_config()["threads"] or _count_cores())


@functools.cache
def _get_thread_pool(pid: int) -> ThreadPoolExecutor:
    # Keyed on the process because a fork inherits no threads. Threads start on demand.
    return ThreadPoolExecutor(1024, thread_name_prefix="iadgpu")


def choose_grain(n_items: int, min_grain: int, *, multiple: int = 1) -> int:
    """Return a `grain` for `run_parallel` that gives every thread two equal ranges.

    `min_grain` items should take about 0.2 ms, which amortises the start of a range. Ranges are
    merged down to that size, and split beyond 64 times that size to balance the load.
    """
    thread_count, min_grain = get_thread_count(), max(1, min_grain)
    range_count = max(2 * thread_count if thread_count > 1 else 1, n_items // (64 * min_grain))
    range_count = max(1, min(range_count, n_items // min_grain))
    if range_count > thread_count:
        range_count -= range_count % thread_count
    return multiple * max(1, -(-n_items // (range_count * multiple)))


def run_parallel(function: Callable[..., object], n_items: int, grain: int, *args: Any) -> None:
    """Call `function(start, stop, *args)` on ranges of `grain` items that cover `n_items`.

    The calling thread works too, and sees Ctrl-C between two ranges, so choose `grain` for
    between 0.2 and 200 ms of work.
    """
    grain = max(1, grain)
    if n_items <= grain:
        function(0, n_items, *args)
        return
    starts = deque(range(0, n_items, grain))

    def process_ranges() -> None:
        try:
            while (start := _pop_start(starts)) is not None:
                function(start, min(start + grain, n_items), *args)
        finally:
            starts.clear()

    pool = _get_thread_pool(os.getpid())
    futures = [pool.submit(process_ranges) for _ in range(min(get_thread_count(), len(starts)) - 1)]
    try:
        process_ranges()
    finally:
        for future in futures:
            if not future.cancel():
                future.result()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, for `run_parallel` tasks that call it.

    The limit is process-wide, so concurrent callers are serialised by a lock.
    """
    lock, libraries = _get_blas_controller(os.getpid())
    with lock, libraries.limit(limits=1, user_api="blas"):
        yield


@functools.cache
def _get_blas_controller(pid: int) -> tuple[threading.Lock, ThreadpoolController]:
    return threading.Lock(), ThreadpoolController()


def _pop_start(starts: deque[int]) -> int | None:
    try:
        return starts.popleft()
    except IndexError:
        return None
