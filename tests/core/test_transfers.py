"""Large arrays cross the bus in blocks, unchanged, through bounded pinned memory."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from iadgpu import config_context
from iadgpu._core import transfers
from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import asarray_like, to_host
from iadgpu._core.uploads import upload_blocks
from tests.core.gpu import needs_gpu

STAGING_BYTES = 1024
LAYOUTS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.T,
    "strided": lambda x: x[::2, :, 1::3],
    "reversed": lambda x: x[::-1],
    "column": lambda x: x.reshape(-1, 2)[:, 0],
    "rows_larger_than_a_buffer": lambda x: x.reshape(2, -1)[:, ::2],
    "one_block": lambda x: x[0, :2],
}


@pytest.fixture
def pinned_sizes(cupy, monkeypatch):
    """Shrink the staging buffers, and record the size in bytes of each pinned allocation."""
    import cupyx

    sizes, empty_pinned = [], cupyx.empty_pinned

    def allocate_pinned(shape, dtype):
        sizes.append((buffer := empty_pinned(shape, dtype)).nbytes)
        return buffer

    monkeypatch.setattr(cupyx, "empty_pinned", allocate_pinned)
    monkeypatch.setattr(transfers, "MAX_DIRECT_BYTES", 16)
    monkeypatch.setattr(transfers, "STAGING_BYTES", STAGING_BYTES)
    monkeypatch.setattr(transfers, "_THREAD_BYTES", 256)
    return sizes


@pytest.mark.parametrize("dtype", ["?", "f2", "f4", ">f8", "i8"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_upload_preserves_values(pinned_sizes, rng, layout, dtype):
    X = LAYOUTS[layout](rng.integers(0, 999 if dtype != "?" else 2, (14, 11, 23)).astype(dtype))
    with config_context(device="cuda"), ArrayContext(X) as context:
        actual = context.to_device(X)
    assert pinned_sizes in ([STAGING_BYTES], [STAGING_BYTES] * 2)
    assert actual.dtype == X.dtype.newbyteorder("=")
    assert_array_equal(actual.get(), X)


@pytest.mark.parametrize("dtype", ["?", "f2", "f8"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_download_preserves_values(cupy, pinned_sizes, rng, layout, dtype):
    X = rng.integers(0, 999 if dtype != "?" else 2, (14, 11, 23)).astype(dtype)
    actual = to_host(LAYOUTS[layout](cupy.asarray(X)))
    assert pinned_sizes in ([STAGING_BYTES], [STAGING_BYTES] * 2)
    assert actual.dtype == X.dtype
    assert actual.flags.c_contiguous
    assert_array_equal(actual, LAYOUTS[layout](X))


def test_upload_converts_the_type(cupy, pinned_sizes):
    actual = asarray_like(cupy.empty(0), np.arange(1000, dtype=np.int16), cupy.float64)
    assert pinned_sizes == [STAGING_BYTES] * 2
    assert_array_equal(actual.get(), np.arange(1000.0), strict=True)


def test_streamed_blocks_use_the_staging_buffers(pinned_sizes, rng):
    X, blocks = rng.normal(size=(1100, 3)), [slice(i, i + 300) for i in range(0, 1100, 300)]
    assert_array_equal(np.concatenate([block.get() for block in upload_blocks(X, blocks)]), X)
    assert set(pinned_sizes) == {STAGING_BYTES}


@needs_gpu
def test_cupy_round_trip_on_a_busy_stream(rng):
    cupy, X = sys.modules["cupy"], rng.integers(0, 2**40, (7_000_001, 3))
    with cupy.cuda.Stream(non_blocking=True):
        cupy.sort(cupy.arange(50_000_000))  # The host runs ahead of the first transfers.
        on_device = asarray_like(cupy.empty(0), X)
        assert_array_equal(to_host(on_device + 1), X + 1)
        assert_array_equal(to_host(on_device[:, 1]), X[:, 1])
