"""Copies of large arrays between the host and a GPU, through two pinned staging buffers.

`cupy.asarray` pins a copy of the whole array, rounded up to a power of two, and `ndarray.get`
writes to pageable memory at a fraction of the bus's rate. Here CPU threads fill or drain one
buffer while the GPU transfers the other.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from iadgpu._core.cuda import require_cupy
from iadgpu._core.threads import run_parallel

MAX_DIRECT_BYTES = 8 << 20  # Smaller arrays are copied by one CuPy call.
STAGING_BYTES = 32 << 20  # A power of two and constant, so CuPy's pinned pool reuses the buffers.
_THREAD_BYTES = 4 << 20  # One thread copies at a fifth of the bus's rate.


def needs_staging(values: Any) -> bool:
    """Return whether `values` is a numeric NumPy array of more than `MAX_DIRECT_BYTES`."""
    return (
        isinstance(values, np.ndarray)
        and values.nbytes > MAX_DIRECT_BYTES
        and values.dtype.kind in "biufc"
    )


def upload_array(source: np.ndarray, device: Any, dtype: Any = None) -> Any:
    """Return a copy of `source` as `dtype` on the CuPy `device`, using its current stream."""
    if source.flags.f_contiguous and not source.flags.c_contiguous:
        return upload_array(source.T, device, dtype).T  # The GPU transposes faster than the host.
    cupy = require_cupy()
    with device:
        out = cupy.empty(source.shape, dtype=np.dtype(dtype or source.dtype).newbyteorder("="))
        copy_to_device(out, source, cupy.cuda.get_current_stream())
    return out


def copy_to_device(out: Any, source: np.ndarray, stream: Any) -> None:
    """Copy `source` into the C-ordered CuPy array `out` on `stream`, and wait for the copy."""
    buffers: list[np.ndarray] = []
    events: list[Any] = []
    try:
        for host_block, device_block, staged in _stage_blocks(np.asarray(source), out, buffers):
            if len(events) > 1:
                events[-2].synchronize()  # The previous transfer from this buffer.
            _copy_parallel(staged, host_block)
            device_block.set(staged, stream=stream)
            events.append(stream.record())
    finally:
        stream.synchronize()  # Before `buffers` return to the pinned pool.


def download_array(source: Any) -> np.ndarray:
    """Return a C-ordered host copy of the CuPy array `source`, using its current stream."""
    if source.nbytes <= MAX_DIRECT_BYTES:
        return source.get()
    out = np.empty(source.shape, source.dtype)
    buffers: list[np.ndarray] = []
    with source.device:
        stream = require_cupy().cuda.get_current_stream()
        pending: tuple[np.ndarray, ...] = ()
        try:
            for host_block, device_block, staged in _stage_blocks(out, source, buffers):
                stream.synchronize()  # The pending block has arrived.
                device_block.get(out=staged, blocking=False)
                if pending:
                    _copy_parallel(*pending)
                pending = host_block, staged
        finally:
            stream.synchronize()
    _copy_parallel(*pending)
    return out


def _stage_blocks(
    host: np.ndarray, device: Any, buffers: list[np.ndarray]
) -> Iterator[tuple[np.ndarray, Any, np.ndarray]]:
    """Yield `(host_block, device_block, staged)`, where `staged` alternates between two buffers.

    They are appended to `buffers`, which the caller keeps until its transfers have completed.
    """
    from cupyx import empty_pinned

    for index, (host_block, device_block) in enumerate(_split_blocks(host, device)):
        if index < 2:
            buffers.append(empty_pinned(STAGING_BYTES, np.uint8))
        staged = buffers[index % 2][: device_block.nbytes].view(device.dtype)
        yield host_block, device_block, staged.reshape(host_block.shape)


def _split_blocks(host: np.ndarray, device: Any) -> Iterator[tuple[np.ndarray, Any]]:
    """Yield matching views of two non-empty arrays of one shape, each fitting a staging buffer."""
    if host.flags.c_contiguous and device.flags.c_contiguous:
        host, device = host.reshape(-1), device.reshape(-1)
    if step := STAGING_BYTES // (device.nbytes // len(host)):
        for start in range(0, len(host), step):
            yield host[start : start + step], device[start : start + step]
    else:
        for index in range(len(host)):
            yield from _split_blocks(host[index], device[index])


def _copy_parallel(out: np.ndarray, source: np.ndarray) -> None:
    def copy_rows(start: int, stop: int) -> None:
        np.copyto(out[start:stop], source[start:stop], casting="unsafe")

    run_parallel(copy_rows, len(out), _THREAD_BYTES // (out.nbytes // len(out)))
