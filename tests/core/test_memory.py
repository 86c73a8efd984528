"""Available GPU memory follows the allocator in use."""

import sys

import pytest

from iadgpu._core.memory import check_available_memory, get_block_row_count, has_available_memory
from tests.core.gpu import needs_gpu
from tests.mock_runtime import MemoryPool

MIB, GIB = 2**20, 2**30


@pytest.mark.parametrize(
    ("pool", "expected"),
    [
        (MemoryPool(used=GIB, free=GIB), 3 * GIB),
        (MemoryPool(limit=2 * GIB, used=GIB, free=MIB), GIB),
        (MemoryPool(limit=7 * GIB, used=GIB, free=GIB), 3 * GIB),
        (MemoryPool(limit=64 * MIB, used=4 * MIB), 60 * MIB),
    ],
)
def test_available_memory_of_a_pool(mock, monkeypatch, pool, expected):
    like = mock.empty(0)
    monkeypatch.setattr(type(like.device), "mem_info", (2 * GIB, 8 * GIB))
    monkeypatch.setattr(mock.cuda, "get_allocator", lambda: pool.malloc)
    assert has_available_memory(like, expected)
    assert not has_available_memory(like, expected + 1)
    assert get_block_row_count(like, 1) == min(128 * MIB, (pool.get_limit() or GIB) // 4)


def test_an_external_allocator_is_asked_for_its_cached_memory(mock, monkeypatch):
    def allocate_memory(n_bytes):
        if n_bytes > 3 * GIB:
            raise MemoryError

    like = mock.empty(0)
    monkeypatch.setattr(type(like.device), "mem_info", (GIB, 8 * GIB))
    monkeypatch.setattr(mock.cuda, "get_allocator", lambda: allocate_memory)
    monkeypatch.setattr(mock.cuda, "alloc", allocate_memory, raising=False)
    assert has_available_memory(like, 3 * GIB)
    assert not has_available_memory(like, 4 * GIB)


@needs_gpu
def test_cupy_pool_limit_is_respected():
    cupy = sys.modules["cupy"]
    pool = cupy.cuda.MemoryPool()
    pool.set_limit(size=64 * MIB)
    with cupy.cuda.using_allocator(pool.malloc):
        like = cupy.empty(16 * MIB, cupy.uint8)
        assert has_available_memory(like, 48 * MIB)
        with pytest.raises(MemoryError, match=f"{48 * MIB:,} fit"):
            check_available_memory(like, 49 * MIB, "The matrix", "")
    with cupy.cuda.using_allocator(None):
        assert has_available_memory(like, 300 * MIB)
        assert not has_available_memory(like, 2**50)
