"""Verify the library on this machine's GPU: `make gpu-check EXTRAS=cuda13 [ARGS=--quick]`.

The steps run in order of importance, each in its own process. Every log, and `summary.json`, is
written as it is produced, so a crash or a timeout loses only the step that was running.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from iadgpu._kernels.diagnostics import find_gpu_problems

QUICK_SECONDS = 460
HEADLINE_CASES = (
    "^(kmeans-(10Mx3|1Mx128)|euclidean-32kx64|dbscan-1Mx3|counts-10Mx3|k-nearest-1Mx3|single-1Mx3)$"
)
_PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short"]
# tests/conftest.py ends a worker whose CUDA context has crashed, and xdist then replaces it.
_PARALLEL = ["-n", "auto", "--maxprocesses=16", "--dist=worksteal", "--max-worker-restart=50"]
_BENCH = [sys.executable, "-m", "bench"]


class Step(NamedTuple):
    """A command, and the seconds after which quick mode stops it."""

    name: str
    command: list[str]
    timeout: float = QUICK_SECONDS


def list_steps(is_quick: bool, bench_options: list[str]) -> list[Step]:
    """Return the steps of the quick or the full check."""
    cases = ["--device", "cuda", *(["--only", HEADLINE_CASES] if is_quick else [])]
    steps = [
        Step("main-job", [sys.executable, "-m", "bench.main_job"], 120),
        Step("compile", [*_BENCH, "warm", *cases, *(["--no-peers"] if is_quick else [])], 60),
        Step("benchmark", [*_BENCH, "run", *cases, "--budget=0.2", *bench_options], 120),
        Step("tests", [*_PYTEST, *_PARALLEL, "-k", "cupy"] if is_quick else [*_PYTEST, "--large"]),
    ]
    if is_quick:
        return steps
    kernel_tests = [*_PYTEST, "tests/ops", "tests/test_every_estimator.py", "-k", "cupy"]
    for tool in "memcheck", "racecheck":
        sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
        steps.append(Step(tool, [*sanitizer, *kernel_tests]))
    if shutil.which("ncu"):
        steps.append(Step("profile", [sys.executable, "-m", "bench.kernels"]))
    return [*steps, Step("tables", [*_BENCH, "tables"])]


def run_step(command: list[str], log: Path, timeout: float | None) -> str:
    """Run `command` with its output in `log`, and return the outcome."""
    if not shutil.which(command[0]):
        return "not installed"
    with log.open("w") as file:
        options = {"stdout": file, "stderr": file, "env": os.environ | {"PYTHONUNBUFFERED": "1"}}
        process = subprocess.Popen(command, start_new_session=True, **options)
    try:
        return "failed" if process.wait(timeout) else "passed"
    except subprocess.TimeoutExpired:
        return "timed out"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)  # With its workers, which may hold the GPU.
            process.wait()


def main(argv: list[str] | None = None) -> int:
    deadline = time.monotonic() + QUICK_SECONDS
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `bench run`.")
    parser.add_argument("--quick", action="store_true", help="end within 8 minutes")
    parser.add_argument("--logs", type=Path, default=Path("build/gpu-check"), metavar="DIRECTORY")
    options, bench_options = parser.parse_known_args(argv)
    if problems := find_gpu_problems():
        sys.exit("\n".join(["gpu-check needs a working GPU:", *problems]))
    options.logs.mkdir(parents=True, exist_ok=True)
    summary = {}
    for step in list_steps(options.quick, bench_options):
        start, log = time.monotonic(), options.logs / f"{step.name}.log"
        timeout = max(0, min(step.timeout, deadline - start)) if options.quick else None
        outcome, seconds = run_step(step.command, log, timeout), round(time.monotonic() - start)
        summary[step.name] = {"outcome": outcome, "seconds": seconds}
        (options.logs / "summary.json").write_text(json.dumps(summary, indent=1))
        print(f"{step.name:<10}{outcome:<14}{seconds:>5} s  {log}", flush=True)
    return int(any(result["outcome"] in ("failed", "timed out") for result in summary.values()))


if __name__ == "__main__":
    sys.exit(main())
