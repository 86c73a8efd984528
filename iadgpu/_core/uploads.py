"""Double-buffered uploads of the blocks of a host array to the GPU."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import numpy as np

from iadgpu._core.arrays import Array
from iadgpu._core.cuda import require_cupy
from iadgpu._core.transfers import copy_to_device


def upload_blocks(X: np.ndarray, blocks: list[slice]) -> Iterator[Array]:
    """Yield the row slices `blocks` of `X` on the GPU. Each is valid until the next is requested.

    The first block must be the largest. A thread copies the next block on a side stream, since the
    caller synchronises with the device and could not start that copy in time.
    """
    cupy = require_cupy()
    shape, dtype = (blocks[0].stop - blocks[0].start, X.shape[1]), X.dtype.newbyteorder("=")
    device, compute_stream = cupy.cuda.Device(), cupy.cuda.get_current_stream()
    copy_stream = cupy.cuda.Stream(non_blocking=True)
    buffers = [cupy.empty(shape, dtype=dtype) for _ in range(2)]
    # The pool may return memory that queued kernels use.
    release_events = [compute_stream.record(), compute_stream.record()]

    def upload_block(i: int) -> Array:
        rows = X[blocks[i]]
        buffer = buffers[i % 2][: len(rows)]
        with device:
            copy_stream.wait_event(release_events[i % 2])
            copy_to_device(buffer, rows, copy_stream)
        return buffer

    with ThreadPoolExecutor(1) as executor:
        pending = executor.submit(copy_context().run, upload_block, 0)
        for i in range(len(blocks)):
            buffer = pending.result()
            if i + 1 < len(blocks):
                pending = executor.submit(copy_context().run, upload_block, i + 1)
            yield buffer
            release_events[i % 2] = compute_stream.record()
