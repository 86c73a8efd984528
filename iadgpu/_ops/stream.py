"""Block-wise passes over a host matrix that is too large to load or to copy to the GPU at once."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numpy as np

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import Array, is_on_gpu, to_host
from iadgpu._core.config import get_config
from iadgpu._core.memory import allocate_host_array, get_stream_row_count, has_available_memory
from iadgpu._core.progress import track_progress
from iadgpu._core.uploads import upload_blocks

Result = TypeVar("Result")
Method = TypeVar("Method", bound=Callable[..., Any])


def map_blocks(
    context: ArrayContext, X: np.ndarray, process_block: Callable[[slice, Array], Result]
) -> Iterator[Result]:
    """Yield `process_block(rows, block)` for consecutive blocks of `X` on the device of `context`.

    Blocks are not validated, and each is valid only during its call.
    """
    step = get_stream_row_count(context.like, X.shape[1])
    slices = [slice(start, min(start + step, len(X))) for start in range(0, len(X), step)]
    blocks = (
        upload_blocks(X, slices) if is_on_gpu(context.like) else (np.asarray(X[s]) for s in slices)
    )
    with track_progress("pass", len(X), "row") as advance:
        for rows, block in zip(slices, blocks, strict=True):
            try:
                with ArrayContext(block):  # Scopes `call_cache` to this block.
                    result = process_block(rows, block)
            except ValueError as error:
                raise ValueError(f"In the block from row {rows.start:,}: {error}") from error
            advance(rows.stop - rows.start)
            yield result


def gather_block_results(
    context: ArrayContext, X: np.ndarray, process_block: Callable[[slice, Array], Array]
) -> np.ndarray:
    """Return the results of `process_block`, one row per row of `X`, as one host array.

    It is backed by a temporary file if it exceeds half of the free memory or of `memory_limit`.
    """
    out = None
    for rows, part in map_blocks(
        context, X, lambda rows, block: (rows, to_host(process_block(rows, block)))
    ):
        if out is None:
            use_temporary_file = not has_available_memory(part, 2 * part[:1].nbytes * len(X))
            out = allocate_host_array(
                (len(X), *part.shape[1:]), part.dtype, use_temporary_file=use_temporary_file
            )
        out[rows] = part
    assert out is not None
    return out


def supports_streaming(method: Method) -> Method:
    """Decorate a row-wise method so that it processes a too-large `X` in blocks."""

    @functools.wraps(method)
    def wrapper(self: Any, X: Any, *args: Any, **options: Any) -> Array:
        if isinstance(X, np.ndarray) and (X.base is not None or get_config()["device"] == "cuda"):
            with ArrayContext(X) as context:
                if context.must_stream(X):
                    return gather_block_results(
                        context, X, lambda _, rows: method(self, rows, *args, **options)
                    )
        return method(self, X, *args, **options)

    return cast(Method, wrapper)


def map_rows(
    context: ArrayContext, X: Any, process_block: Callable[[Array], Result]
) -> list[Result]:
    """Return `process_block` of each block of `X` if that must be streamed, else of all of `X`."""
    return (
        list(map_blocks(context, X, lambda _, rows: process_block(rows)))
        if context.must_stream(X)
        else [process_block(X)]
    )
