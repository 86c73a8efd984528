"""The back ends that tests run on, each with its transfers to and from the device."""

import importlib.util
import sys

import array_api_strict
import numpy as np

from iadgpu._core.cuda import find_cuda_problem

HAS_GPU = find_cuda_problem() is None


class NumPy:
    """The Numba kernels."""

    name = "numpy"

    def activate(self, monkeypatch):
        pass

    def to_device(self, x):
        return np.asarray(x)

    def to_host(self, x):
        assert isinstance(x, np.ndarray)
        return x


class Strict(NumPy):
    """The portable code path, on a device that rejects implicit conversions. It has no float16."""

    name = "strict"
    device = array_api_strict.Device("device1")

    def to_device(self, x):
        x = np.asarray(x)
        x = x.astype(np.float32) if x.dtype == np.float16 else x
        return array_api_strict.asarray(x, device=self.device)

    def to_host(self, x):
        assert x.device == self.device
        return np.from_dlpack(x, device="cpu")


class CuPy(NumPy):
    """The Triton kernels on a GPU."""

    name = "cupy"

    def to_device(self, x):
        return sys.modules["cupy"].asarray(x)

    def to_host(self, x):
        assert isinstance(x, sys.modules["cupy"].ndarray)
        return x.get()


class Interpreter(CuPy):
    """The Triton kernels in their interpreter, under the CuPy mock."""

    name = "interpreter"

    def activate(self, monkeypatch):
        from tests import interpreter, interpreter_cache, mock_cupy, mock_runtime

        interpreter_cache.install()
        interpreter.install(monkeypatch)
        mock_cupy.install(monkeypatch)
        mock_runtime.install(monkeypatch)


BACKENDS = {"numpy": NumPy(), "strict": Strict()}
if HAS_GPU:
    BACKENDS["cupy"] = CuPy()
elif importlib.util.find_spec("triton"):
    BACKENDS["interpreter"] = Interpreter()
