import pytest

from iadgpu.svm import _solver


@pytest.fixture(params=["stored", "blocks"])
def gram_storage(request, monkeypatch):
    """Run with a stored Gram matrix, and with small blocks that are computed on demand."""
    if request.param == "blocks":
        monkeypatch.setattr("iadgpu.svm._pairs._MAX_STORED_ROWS", 0)
        monkeypatch.setattr(_solver, "_CANDIDATES", 32)
        monkeypatch.setattr(_solver, "_SMO_BLOCK_SIZE", 16)
        monkeypatch.setattr(_solver, "_MAX_ACTIVE_SET", 24)
