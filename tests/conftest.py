"""Fixtures: the back ends that each test runs on, a seeded generator, and the shared data."""

import _thread
import gc
import os
import pickle
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from iadgpu._core import arrays
from tests.backends import BACKENDS, HAS_GPU

DATA = Path(os.environ.get("IADGPU_DATA", Path(__file__).parents[2] / "shared")).resolve()

if not HAS_GPU:  # Triton reads this when it is first imported.
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_addoption(parser):
    parser.addoption("--large", action="store_true", help="also run tests that need gigabytes")
    parser.addoption("--launches", type=Path, help="directory that records every Triton launch")


def pytest_configure(config):
    # Numba and Triton's interpreter allocate millions of objects, and with the default
    # thresholds the garbage collector takes over a tenth of their time.
    gc.set_threshold(50_000, 20, 100)
    if getattr(config.option, "numprocesses", None):
        # The workers inherit these. They fill every core, so idle BLAS threads would only spin.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_collection_finish():
    gc.freeze()  # Later collections skip the imported modules and the test items.


def pytest_sessionfinish(session):
    """Save the recorded Triton launches for `tests.kernels.compile_launches`."""
    interpreter, directory = sys.modules.get("tests.interpreter"), session.config.option.launches
    if interpreter and directory:
        directory.mkdir(parents=True, exist_ok=True)
        (directory / f"{os.getpid()}.pickle").write_bytes(pickle.dumps(interpreter.LAUNCHES))


def pytest_runtest_setup(item):
    if item.get_closest_marker("large") and not item.config.getoption("--large"):
        pytest.skip("needs many gigabytes; pass --large")


@pytest.hookimpl(trylast=True)
def pytest_runtest_logreport(report):
    """End an xdist worker whose CUDA context has crashed, so that a new one runs the rest."""
    if report.failed and HAS_GPU and "PYTEST_XDIST_WORKER" in os.environ:
        runtime = sys.modules["cupy"].cuda.runtime
        try:
            runtime.deviceSynchronize()
        except runtime.CUDARuntimeError:
            os._exit(1)


def _make_backend_fixture(names):
    @pytest.fixture(params=[name for name in names if name in BACKENDS])
    def fixture(request, monkeypatch):
        selected = BACKENDS[request.param]
        selected.activate(monkeypatch)
        return selected

    return fixture


# For any test of moderate size.
backend = _make_backend_fixture(["numpy", "strict", "cupy"])
# For a few hundred rows: without a GPU, also the Triton kernels in their interpreter.
any_backend = _make_backend_fixture(["numpy", "strict", "cupy", "interpreter"])
# For input that is too large for the portable code path.
fast_backend = _make_backend_fixture(["numpy", "cupy"])

# The Triton kernels alone: on a GPU, or otherwise in their interpreter.
gpu = _make_backend_fixture(["cupy", "interpreter"])


@pytest.fixture
def rng():
    return np.random.default_rng(20240607)


@pytest.fixture
def shared():
    """Find a file under IADGPU_DATA, or skip the test."""
    root = DATA

    def get_path(name):
        if not (root / name).exists():
            pytest.skip(f"{name} is not under {root}; set IADGPU_DATA")
        return root / name

    return get_path


@pytest.fixture
def downloads(monkeypatch):
    """The size in bytes of every transfer from a device to the host."""
    sizes, download = [], arrays._copy_to_host

    def record_download(x):
        result = download(x)
        sizes.append(result.nbytes)
        return result

    monkeypatch.setattr(arrays, "_copy_to_host", record_download)
    return sizes


@pytest.fixture
def ctrl_c():
    """Raise SIGINT during a call, and return the CPU seconds until `KeyboardInterrupt`."""
    # A process that a shell started in the background ignores the signal.
    previous_handler, signal_times = signal.signal(signal.SIGINT, signal.default_int_handler), []

    def send_interrupt():
        signal_times.append(time.process_time())
        _thread.interrupt_main()

    def interrupt(call, after=0.5):
        timer = threading.Timer(after, send_interrupt)
        timer.start()
        try:
            with pytest.raises(KeyboardInterrupt):
                call()
        finally:
            timer.cancel()
        return time.process_time() - signal_times[0]

    yield interrupt
    signal.signal(signal.SIGINT, previous_handler)
