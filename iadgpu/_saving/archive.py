"""Reading the arrays of a model file on demand, within a limit on their decompressed size."""

import json
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from iadgpu.io._cloud import FileError

# By how much the decompressed members may exceed the size of the file. `save` does not compress,
# so no file that it wrote reaches either limit.
MAX_EXPANSION_BYTES = 256 << 20
MAX_HEADER_EXPANSION_BYTES = 16 << 20  # Parsed JSON takes many times the memory of its text.


class ArrayStore:
    """The arrays of an open .npz archive. A member is decompressed only when it is requested."""

    def __init__(self, archive: zipfile.ZipFile, path: Path) -> None:
        self._archive, self._path, self._file_size = archive, path, path.stat().st_size
        self._arrays: dict[str, np.ndarray] = {}
        self._decompressed_size = 0

    def read_header(self) -> Any:
        """Return the parsed JSON of the member `header`."""
        if "header.npy" not in self._archive.namelist():
            raise FileError(self._path, "not a model: the archive has no header")
        return json.loads(self._read_member("header", MAX_HEADER_EXPANSION_BYTES).tobytes())

    def get_array(self, name: str) -> np.ndarray:
        """Return the array `name`, in C order and native byte order."""
        if name not in self._arrays:
            array = self._read_member(name, MAX_EXPANSION_BYTES)
            self._arrays[name] = np.require(array, array.dtype.newbyteorder("="), "C")
        return self._arrays[name]

    def add_array(self, array: np.ndarray) -> str:
        """Store in memory an array that a migration computed, and return its name."""
        self._arrays[name := f"migrated{len(self._arrays)}"] = np.ascontiguousarray(array)
        return name

    def _read_member(self, name: str, max_expansion: int) -> np.ndarray:
        member = self._archive.getinfo(f"{name}.npy")
        # zipfile bounds the output of a read for these two methods only.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{member.filename} is neither stored nor deflated")
        self._decompressed_size += member.file_size
        if self._decompressed_size > self._file_size + max_expansion:
            raise FileError(
                self._path,
                f"{member.filename} brings the decompressed size to {self._decompressed_size:,} "
                f"bytes, over the limit of the file's size plus {max_expansion >> 20} MiB; "
                "store the archive without compression",
            )
        with self._archive.open(member) as stream:
            is_version_1 = npy.read_magic(stream) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
            shape, _, dtype = read_header(stream)
            # `read_array` allocates the declared shape before it reads.
            if math.prod(shape) * max(dtype.itemsize, 1) > member.file_size:
                raise ValueError(f"{member.filename} is too short for its shape {shape}")
            stream.seek(0)
            return npy.read_array(stream, allow_pickle=False)
