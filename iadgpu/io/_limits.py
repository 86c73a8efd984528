"""Limits on the decompressed size of an input file."""

import gzip
import math
import zipfile
from pathlib import Path
from typing import IO, BinaryIO

from numpy.lib import format as npy_format

from iadgpu.io._cloud import FileError

ALWAYS_ALLOWED_BYTES = 256 << 20
MAX_RATIO = 200  # Measurements deflate up to about twentyfold, and zeros a thousandfold.


def check_decompressed_size(
    path: Path, compressed_size: int, decompressed_size: int, max_ratio: int = MAX_RATIO
) -> None:
    """Raise `FileError` if the data exceeds both 256 MiB and `max_ratio` × `compressed_size`."""
    if decompressed_size > max(ALWAYS_ALLOWED_BYTES, max_ratio * compressed_size):
        raise FileError(
            path,
            f"{compressed_size:,} bytes expand past the limit of {ALWAYS_ALLOWED_BYTES >> 20} MiB "
            f"or {max_ratio:,} times the compressed size; if the file is valid, store it "
            "uncompressed",
        )


def check_npy_size(stream: IO[bytes], path: Path, size: int) -> None:
    """Raise `FileError` if the .npy data in `stream` declares more than its `size` bytes.

    NumPy allocates the declared shape before it reads. The stream is rewound.
    """
    is_short = npy_format.read_magic(stream) == (1, 0)
    read = npy_format.read_array_header_1_0 if is_short else npy_format.read_array_header_2_0
    shape, _, dtype = read(stream)
    # An element or a row without bytes would let a small file declare any number of them.
    count = math.prod(max(length, 1) for length in shape)
    if dtype.itemsize and all(shape):
        if not dtype.hasobject and count * dtype.itemsize > size - stream.tell():
            raise FileError(path, f"truncated: {size:,} bytes cannot hold the shape {shape}")
    elif count > ALWAYS_ALLOWED_BYTES:
        raise FileError(path, f"damaged: an array without data has the shape {shape}")
    stream.seek(0)


def check_npz_size(stream: BinaryIO, path: Path) -> None:
    """Raise `FileError` if the arrays of an .npz archive exceed the limit or their members."""
    with zipfile.ZipFile(stream) as archive:
        members = archive.infolist()
        check_decompressed_size(path, path.stat().st_size, sum(m.file_size for m in members))
        for member in members:
            # zipfile bounds the output of each read only for these two methods.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise FileError(path, f"{member.filename} is compressed, but not with deflate")
            with archive.open(member) as data:
                check_npy_size(data, path, member.file_size)


def read_gzip(stream: BinaryIO, path: Path) -> bytes:
    """Return the decompressed contents of `stream`, which is the file `path`."""
    compressed_size = path.stat().st_size
    with gzip.GzipFile(fileobj=stream) as file:
        data = file.read(ALWAYS_ALLOWED_BYTES + 1)
        if len(data) <= ALWAYS_ALLOWED_BYTES:
            return data
        # The size in a gzip trailer is modulo 2³², so it is measured, in constant memory.
        del data
        size = file.seek(max(ALWAYS_ALLOWED_BYTES, MAX_RATIO * compressed_size) + 1)
        check_decompressed_size(path, compressed_size, size)
        file.seek(0)
        return file.read()
