"""The import, or the import and a first fit on 100k × 3 noise, in a new interpreter."""

import os
import subprocess
import sys
import tempfile

from bench.measure import SelfTimed

_SCRIPT = """
import time
{setup}
start = time.perf_counter()
import iadgpu
{fit}
print(time.perf_counter() - start)
"""
_ROWS = "import numpy; X = numpy.random.default_rng(0).random((100_000, 3), dtype='float32')"

PEERS = {}


def format_title(model=None, cache=None):
    return f"First fit of `{model}`, {cache} compile cache" if model else "`import iadgpu`"


def run_iadgpu(problem, model=None, cache=None):
    setup, fit = (_ROWS, f"iadgpu.cluster.{model}.fit(X)") if model else ("", "")
    with tempfile.TemporaryDirectory() as empty:
        printed = subprocess.check_output(
            [sys.executable, "-c", _SCRIPT.format(setup=setup, fit=fit)],
            env=os.environ | ({"NUMBA_CACHE_DIR": empty} if cache == "empty" else {}),
        )
    return SelfTimed(float(printed))


def assess_answer(problem, answer, **_):
    return {}


def check_answer(problem, answer, metrics, **_):
    """The interpreter's exit status has already been checked."""
