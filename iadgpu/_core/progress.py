"""Progress bars, drawn only when the `progress` setting is on and standard error is a terminal."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import event

from iadgpu._core.config import get_config

_active_bars: list[Any] = []


@contextmanager
def track_progress(title: str, total: int, unit: str) -> Iterator[Callable[[int], object]]:
    """Yield a function to call with each amount of work done."""
    if not get_config()["progress"]:
        yield lambda amount: None
        return
    from tqdm.auto import tqdm

    # `disable=None` draws in a terminal or a notebook, and not in a file or a pipe.
    options = {"unit": unit, "unit_scale": total > 9999, "leave": False, "disable": None}
    with tqdm(desc=title, total=total, **options) as bar:
        _active_bars.append(bar)
        try:
            yield bar.update
        finally:
            _active_bars.remove(bar)


class CompilationListener(event.Listener):
    """Announces the first compilation of a kernel, and keeps compile time out of the bars' rates.

    Numba sends no event for a kernel that it loads from the cache, and holds a lock while it sends.
    """

    def __init__(self) -> None:
        self._depth, self._start_time, self._has_announced = 0, 0.0, False

    def on_start(self, compilation: Any) -> None:
        self._depth += 1
        if self._depth > 1:
            return
        self._start_time = time.time()
        is_kernel = compilation.data["dispatcher"].__module__.startswith("iadgpu")
        if is_kernel and not self._has_announced and get_config()["progress"] and _is_terminal():
            from tqdm import tqdm

            self._has_announced = True
            tqdm.write("Compiling kernels. Later runs load them from a cache.", file=sys.stderr)

    def on_end(self, compilation: Any) -> None:
        self._depth -= 1
        for bar in _active_bars if self._depth == 0 else ():
            if not bar.disable:
                duration = time.time() - self._start_time
                bar.start_t, bar.last_print_t = bar.start_t + duration, bar.last_print_t + duration


def _is_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


event.register("numba:compile", CompilationListener())
