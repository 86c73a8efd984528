"""The settings of one run of a command."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from iadgpu import config_context
from iadgpu._core import cuda
from iadgpu._core.threads import get_thread_count
from iadgpu._kernels import diagnostics
from iadgpu.cli import _summary


class RunSettings(NamedTuple):
    """The settings that every command shares."""

    seed: int
    quiet: bool
    device: str  # description for the summary

    def print_summary(self, **lines: str) -> None:
        """Print summary `lines`, given as heading=text, unless `quiet`."""
        if not self.quiet:
            _summary.print_lines(lines)


@contextmanager
def start_run(values: dict[str, Any]) -> Iterator[RunSettings]:
    """Apply the device, thread and memory options in `values` for the duration of the block."""
    device, quiet = values["device"], values["quiet"]
    if device == "cuda" and (problem := cuda.find_cuda_problem()):
        raise ValueError(f"--device cuda cannot be used: {problem}")
    problem = "; ".join(diagnostics.find_gpu_problems()) if device == "auto" else None
    selected = "cpu" if problem or device == "cpu" else "cuda"
    limits = {name: values[name] for name in ("threads", "memory_limit")}
    with config_context(device=selected, progress=not quiet, **limits):
        reason = f" (no GPU: {problem})" if problem else ""
        cpu = f"CPU, {get_thread_count()} thread{'s' * (get_thread_count() > 1)}{reason}"
        yield RunSettings(
            values["seed"], quiet, cpu if selected == "cpu" else f"GPU, {cuda.get_gpu_name()}"
        )


def time_call(function: Callable[[], object]) -> str:
    """Call `function`, and return its formatted wall-clock time."""
    start = time.perf_counter()
    function()
    return f"{time.perf_counter() - start:.2f} s"
