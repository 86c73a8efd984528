"""Memory budgets: the sizes of working blocks, and checks before large allocations."""

import math
import mmap
import shutil
import tempfile
from typing import Any

import numpy as np
import psutil

from iadgpu._core import cgroup
from iadgpu._core.arrays import Array, is_on_gpu
from iadgpu._core.config import get_config
from iadgpu._core.cuda import require_cupy


def get_block_row_count(like: Array, row_bytes: int) -> int:
    """Return the number of rows, of `row_bytes` each, in one working block."""
    budget = 128 << 20 if is_on_gpu(like) else 16 << 20
    limit = min(get_config()["memory_limit"] or math.inf, _get_hard_limit(like))
    return max(1, int(min(budget, limit / 4) // max(row_bytes, 1)))


def get_row_slices(like: Array, n_rows: int, row_bytes: int) -> list[slice]:
    """Return slices that cover `n_rows` rows of `row_bytes` each in working blocks."""
    step = get_block_row_count(like, row_bytes)
    return [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]


def check_available_memory(like: Array, n_bytes: int, operation: str, hint: str) -> None:
    """Raise MemoryError if `n_bytes` exceeds `memory_limit` or the free memory.

    Memory is that of the device of `like`. The message starts with `operation` and ends with
    `hint`.
    """
    if n_bytes > (available_bytes := _get_available_bytes(like, n_bytes)):
        raise MemoryError(
            f"{operation} needs {n_bytes:,} bytes, but {int(available_bytes):,} fit. {hint}"
        )


def has_available_memory(like: Array, n_bytes: int) -> bool:
    """Return whether `n_bytes` fit in `memory_limit` and on the device of `like`."""
    return n_bytes <= _get_available_bytes(like, n_bytes)


def get_cache_bytes(like: Array, requested_bytes: float | None) -> float:
    """Return `requested_bytes` (None: a quarter of the free memory), capped at `memory_limit`."""
    available_bytes = _get_free_bytes(like) / 4 if requested_bytes is None else requested_bytes
    return min(available_bytes, get_config()["memory_limit"] or available_bytes)


def get_stream_row_count(like: Array, n_features: int) -> int:
    """Return the number of rows per block when streaming rows of `n_features` features."""
    budget = min(2 << 30, _get_free_bytes(like) / 4) if is_on_gpu(like) else 256 << 20
    budget = min(budget, (get_config()["memory_limit"] or math.inf) / 4, _get_hard_limit(like) / 4)
    return max(1, int(budget // (16 * n_features + 128)))


def is_memory_mapped(x: Any) -> bool:
    """Return whether `x` is a file-backed NumPy array or a view of one."""
    while isinstance(x, np.ndarray):
        x = x.base
    return isinstance(x, mmap.mmap)


def allocate_host_array(
    shape: tuple[int, ...], dtype: Any, *, use_temporary_file: bool
) -> np.ndarray:
    """Return an uninitialised host array.

    With `use_temporary_file`, it is backed by a temporary file that is deleted with the array.
    """
    if not use_temporary_file or np.dtype(dtype).hasobject or 0 in shape:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
        # Writing to a sparse file on a full disk would kill the process, not raise.
        if n_bytes > (free_bytes := shutil.disk_usage(tempfile.gettempdir()).free):
            raise MemoryError(
                f"A temporary file needs {n_bytes:,} bytes, but TMPDIR has {free_bytes:,}."
            )
        return np.memmap(file, dtype, "w+", shape=shape)


def _get_available_bytes(like: Array, n_bytes: int) -> float:
    limit = get_config()["memory_limit"] or math.inf
    # Querying the driver takes longer than filling a small matrix.
    is_small = n_bytes <= min(256 << 20, _get_hard_limit(like) / 64)
    if is_small and _get_pool_limit(like) == math.inf:
        return limit
    capacity = _get_free_bytes(like)
    if capacity < n_bytes <= limit and is_on_gpu(like) and _can_allocate_externally(like, n_bytes):
        capacity = n_bytes
    return min(limit, capacity)


def _get_free_bytes(like: Array) -> float:
    if not is_on_gpu(like):
        return min(psutil.virtual_memory().available, cgroup.read_available_memory())
    with like.device:
        free_bytes = like.device.mem_info[0]
        if (pool := _get_pool()) is None:
            return free_bytes
        return max(
            0, min(free_bytes + pool.free_bytes(), _get_pool_limit(like) - pool.used_bytes())
        )


def _get_pool() -> Any:
    """Return the CuPy memory pool in use, or None under another allocator, such as RMM's."""
    cuda = require_cupy().cuda
    pool = getattr(cuda.get_allocator(), "__self__", None)
    return pool if isinstance(pool, (cuda.MemoryPool, cuda.MemoryAsyncPool)) else None


def _get_hard_limit(like: Array) -> float:
    """Return the limit in bytes of the memory pool on a GPU, or of the container on the host."""
    return _get_pool_limit(like) if is_on_gpu(like) else cgroup.get_memory_limit()


def _get_pool_limit(like: Array) -> float:
    """Return the pool's limit in bytes on the current device; infinity if it has none."""
    pool = _get_pool() if is_on_gpu(like) else None
    return (pool is not None and pool.get_limit()) or math.inf


def _can_allocate_externally(like: Array, n_bytes: int) -> bool:
    """Return whether an allocator that is not a CuPy pool grants `n_bytes`.

    The driver counts that allocator's cached blocks as used, so only a request can detect them.
    """
    if _get_pool() is not None or n_bytes > like.device.mem_info[1]:
        return False
    try:
        with like.device:
            require_cupy().cuda.alloc(n_bytes)
    except (MemoryError, RuntimeError):  # torch and the CUDA runtime raise the second.
        return False
    return True
