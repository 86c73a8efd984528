import sys

import pytest

from tests.core.gpu import activate_mock, needs_gpu


@pytest.fixture(params=["mock", pytest.param("cupy", marks=needs_gpu)])
def cupy(request, monkeypatch):
    """The `cupy` module: the real one on a GPU, and otherwise the mock."""
    return activate_mock(monkeypatch) if request.param == "mock" else sys.modules["cupy"]


@pytest.fixture
def mock(monkeypatch):
    """The mock of the `cupy` module."""
    return activate_mock(monkeypatch)
