"""Builders of small point files, written from the format specifications."""

import struct

import laspy
import lzf
import numpy as np

PCD_DTYPE = np.dtype(
    [
        *((axis, "<f4") for axis in "xyz"),
        ("histogram", "<f8", 2),
        ("ring", "<u2"),
        ("timestamp", "<u8"),
    ]
)


def create_pcd_points():
    """Return an organized 3 × 2 cloud whose point 4 has no return."""
    points = np.zeros(6, PCD_DTYPE)
    for index, axis in enumerate("xyz"):
        points[axis] = np.array([0, 0.25, 0.5, 9, np.nan, 9.25]) + index
    points["histogram"] = np.arange(12).reshape(6, 2) / 8
    points["ring"], points["timestamp"] = np.arange(6), 2**60 + np.arange(6)
    return points


def encode_pcd(points, encoding):
    header = (
        "# .PCD v0.7 - Point Cloud Data file format\nVERSION 0.7\n"
        "FIELDS x y z histogram ring timestamp\nSIZE 4 4 4 8 2 8\nTYPE F F F F U U\n"
        "COUNT 1 1 1 2 1 1\nWIDTH 3\nHEIGHT 2\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS 6\n"
        f"DATA {encoding}\n"
    ).encode()
    if encoding == "ascii":
        rows = ([x, y, z, *histogram, *rest] for x, y, z, histogram, *rest in points.tolist())
        return header + "".join(" ".join(map(str, row)) + "\n" for row in rows).encode()
    if encoding == "binary":
        return header + points.tobytes() + bytes(100)  # PCL pads to a page boundary.
    planes = b"".join(points[name].tobytes() for name in points.dtype.names)
    compressed = lzf.compress(planes, 2 * len(planes))
    return header + struct.pack("<II", len(compressed), len(planes)) + compressed


def create_random_las(point_format, point_count=200, version="1.4"):
    """Return a `laspy.LasData` in which every point byte is random."""
    header = laspy.LasHeader(version=version, point_format=point_format)
    size = point_count * header.point_format.size
    data = np.random.default_rng(point_format).integers(256, size=size, dtype="u1")
    return laspy.LasData(header, laspy.PackedPointRecord.from_buffer(data, header.point_format))


def patch_file(path, offset, layout, *values):
    data = bytearray(path.read_bytes())
    struct.pack_into(layout, data, offset, *values)
    path.write_bytes(data)
