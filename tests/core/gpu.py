"""Selection of CuPy or its mock for a test."""

import sys

import pytest

from tests.backends import BACKENDS, HAS_GPU

needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")


def activate_mock(monkeypatch):
    """Install the mock of CuPy and return it, or skip the test."""
    if "interpreter" not in BACKENDS:
        pytest.skip("the mock needs Triton and no GPU")
    BACKENDS["interpreter"].activate(monkeypatch)
    return sys.modules["cupy"]
