"""The public header block and the variable-length records of a LAS file, kept as bytes."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from iadgpu.io._cloud import FileError

VLR = struct.Struct("<2x16sHH32x")
EVLR = struct.Struct("<2x16sHQ32x")
COMPRESSED_BIT = 0x80
INTERNAL_WAVEFORMS_BIT, EXTERNAL_WAVEFORMS_BIT = 2, 4

_MIN_HEADER_SIZES = {0: 227, 1: 227, 2: 227, 3: 235, 4: 375, 5: 393}  # By minor version.
# The byte offset and struct code of each field that is read or patched.
_FIELDS = {
    "global_encoding": (6, "H"),
    "minor_version": (25, "B"),
    "header_size": (94, "H"),
    "points_offset": (96, "I"),
    "vlr_count": (100, "I"),
    "point_format": (104, "B"),
    "record_size": (105, "H"),
    "legacy_point_count": (107, "I"),
    **{f"{axis}_scale": (131 + 8 * index, "d") for index, axis in enumerate("xyz")},
    **{f"{axis}_offset": (155 + 8 * index, "d") for index, axis in enumerate("xyz")},
    "waveforms_offset": (227, "Q"),
    "evlrs_offset": (235, "Q"),
    "evlr_count": (243, "I"),
    "point_count": (247, "Q"),
}


@dataclass(frozen=True)
class LasHeader:
    """The public header block. A field that its LAS version lacks reads as 0."""

    raw: bytes

    def __getitem__(self, name: str) -> int:
        offset, code = _FIELDS[name]
        if offset >= _MIN_HEADER_SIZES.get(self.raw[25], 227):
            return 0
        return struct.unpack_from(f"<{code}", self.raw, offset)[0]

    def replace_fields(self, **values: int) -> "LasHeader":
        """Return a copy that differs only in the bytes of the named fields."""
        raw = bytearray(self.raw)
        for name, value in values.items():
            offset, code = _FIELDS[name]
            struct.pack_into(f"<{code}", raw, offset, value)
        return LasHeader(bytes(raw))

    @property
    def point_count(self) -> int:
        return self["point_count"] or self["legacy_point_count"]

    @property
    def format_id(self) -> int:
        return self["point_format"] & 0x3F

    @property
    def is_compressed(self) -> bool:
        return bool(self["point_format"] & COMPRESSED_BIT)


class VariableLengthRecord(NamedTuple):
    """A variable-length record, or an extended one."""

    key: tuple[bytes, int]  # User ID and record ID.
    header: bytes
    body: bytes
    offset: int = 0  # In the input file.

    def to_bytes(self) -> bytes:
        """Return the record with the length in its header set to that of `body`."""
        length = len(self.body).to_bytes(len(self.header) - 52, "little")
        return self.header[:20] + length + self.header[-32:] + self.body


def create_vlr(key: tuple[bytes, int], body: bytes) -> VariableLengthRecord:
    """Return a new variable-length record without a description."""
    return VariableLengthRecord(key, VLR.pack(*key, 0), body)


def read_header(
    stream: BinaryIO, path: Path, file_size: int
) -> tuple[LasHeader, list[VariableLengthRecord], bytes]:
    """Return the header, the VLRs and the padding between them and the points."""
    min_size = _MIN_HEADER_SIZES[0]
    prefix = LasHeader(stream.read(min_size).ljust(min_size))
    header_size, points_offset = prefix["header_size"], prefix["points_offset"]
    if file_size < max(min_size, points_offset):
        raise FileError(path, "truncated inside the header")
    if (minor_version := prefix["minor_version"]) not in _MIN_HEADER_SIZES:
        raise FileError(path, f"LAS version 1.{minor_version} is not supported")
    if not _MIN_HEADER_SIZES[minor_version] <= header_size <= points_offset:
        raise FileError(path, f"damaged: header size {header_size} in LAS 1.{minor_version}")
    header = LasHeader(prefix.raw + stream.read(header_size - min_size))
    vlrs = read_records(stream, path, VLR, range(header_size, points_offset), header["vlr_count"])
    return header, vlrs, stream.read(points_offset - stream.tell())


def read_records(
    stream: BinaryIO, path: Path, layout: struct.Struct, extent: range, count: int
) -> list[VariableLengthRecord]:
    """Read `count` consecutive records, which must lie within the byte offsets `extent`."""
    records, offset = [], extent.start
    for _ in range(count):
        stream.seek(min(offset, extent.stop))
        header = stream.read(layout.size)
        user_id, record_id, length = layout.unpack(header.ljust(layout.size))
        if offset + layout.size + length > extent.stop:
            raise FileError(path, "truncated or damaged inside a variable-length record")
        key = user_id.partition(b"\0")[0], record_id
        records.append(VariableLengthRecord(key, header, stream.read(length), offset))
        offset += layout.size + length
    return records
