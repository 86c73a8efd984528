"""Extends `mock_cupy` with CuPy's memory pool, error state and asynchronous transfers."""

import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

from iadgpu._kernels import diagnostics
from tests import mock_cupy

_linalg_modes = ["ignore"]


class MemoryPool:
    """A pool with fixed statistics, in bytes."""

    def __init__(self, limit=0, used=0, free=0):
        self.get_limit, self.used_bytes, self.free_bytes = lambda: limit, lambda: used, lambda: free

    def malloc(self, size):
        raise NotImplementedError


@contextmanager
def errstate(*, linalg):
    _linalg_modes.append(linalg)
    try:
        yield
    finally:
        _linalg_modes.pop()


def install(monkeypatch):
    """Apply the extensions, after `mock_cupy.install`."""
    cupy, get, cholesky = mock_cupy.cupy, mock_cupy.ndarray.get, mock_cupy.cupy.linalg.cholesky

    def get_into(self, out=None, blocking=True):
        if out is None:
            return get(self)
        assert (out.shape, out.dtype) == (self.shape, self.dtype)
        out[...] = get(self)
        return out

    def factorize(A, **options):
        """Like CuPy, return a finite but invalid factor on failure unless `errstate` says raise."""
        try:
            return cholesky(A, **options)
        except np.linalg.LinAlgError:
            if _linalg_modes[-1] == "raise":
                raise
            return cupy.tril(A)

    for owner, name, value in [
        (mock_cupy.ndarray, "get", get_into),
        (cupy.linalg, "cholesky", factorize),
        (cupy.cuda, "runtime", SimpleNamespace(driverGetVersion=lambda: 13000)),
        (cupy.cuda, "MemoryPool", MemoryPool),
        (cupy.cuda, "MemoryAsyncPool", MemoryPool),
        (cupy.cuda, "get_allocator", lambda: MemoryPool().malloc),
        (sys.modules["cupyx"], "errstate", errstate),
        # Its launch would be counted as part of whichever test ran first.
        (diagnostics, "find_triton_problem", lambda: None),
    ]:
        monkeypatch.setattr(owner, name, value, raising=False)
