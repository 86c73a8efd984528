"""Lidar sweeps as bare little-endian float32 records: KITTI's .bin and nuScenes' .pcd.bin."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from iadgpu.io._cloud import Cloud, Encoder, FileError, ReadOptions, Schema

_MAX_RANGE = 1e7  # Metres. Other binary data, read as float32, soon exceeds it.


def read(stream: BinaryIO, path: Path, read_options: ReadOptions) -> Cloud:
    """Read a sweep. Without a header, only implausible values reveal a different layout."""
    names = ["x", "y", "z", "intensity", *["ring"] * path.name.lower().endswith(".pcd.bin")]
    data, record_size = stream.read(), 4 * len(names)
    if data.startswith(b"CCB"):
        raise FileError(path, "CloudCompare's own .bin format is not read; export LAS, PLY or text")
    layout = f"float32 records of {', '.join(names)}"
    if len(data) % record_size:
        raise FileError(path, f"truncated, or not {layout}: it has {len(data):,} bytes")
    table = np.frombuffer(bytearray(data), "<f4").reshape(-1, len(names))
    with np.errstate(invalid="ignore"):
        is_implausible = (np.isfinite(table) & (np.abs(table) > _MAX_RANGE)).any(axis=1)
        is_implausible |= (table[:, 3] < 0) & np.isfinite(table[:, 0])
    if is_implausible.any():
        index = int(is_implausible.argmax())
        values = " ".join(f"{value:g}" for value in table[index].tolist())
        raise FileError(path, f"not {layout}: point {index} would be {values}")
    return Cloud(path, dict(zip(names, table.T, strict=True)), names[:3], [])


def create_encoder(cloud: Cloud, path: Path, schema: Schema) -> Encoder:
    """Always raises: a further column would shift every later record for other readers."""
    raise FileError(path, "a .bin file has no field for results; write .pcd, .ply, .npz or .npy")
