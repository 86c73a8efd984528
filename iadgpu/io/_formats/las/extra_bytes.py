"""Extra dimensions: the bytes after the standard fields of a LAS point, and their descriptors."""

import struct
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from iadgpu.io._cloud import FileError, Schema
from iadgpu.io._formats.las.header import VariableLengthRecord

EXTRA_BYTES_KEY = (b"LASF_Spec", 4)
# Type, options, name, no-data values, scales and offsets.
_DESCRIPTOR = struct.Struct("<2xBB32s4x24s48x24s24s32x")
_NO_DATA_BIT, _SCALE_BIT, _OFFSET_BIT = 1, 8, 16
# In the order of their type codes, from 1. Codes 11 to 30 are pairs and triples of these.
_DTYPES = [np.dtype(code) for code in ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8")]


class Dimension(NamedTuple):
    """An extra dimension. `descriptor` is empty for bytes that the file does not describe."""

    name: str
    dtype: np.dtype
    extent: slice  # Its bytes within a point record.
    descriptor: bytes

    def view_stored(self, points: np.ndarray) -> np.ndarray:
        """Return its stored values in the byte records `points`: shape (n,) or (n, m)."""
        values = points[:, self.extent].view(self.dtype)
        return values[:, 0] if values.shape[1] == 1 else values

    def decode_values(self, stored: np.ndarray) -> np.ndarray:
        """Return `stored` scaled and offset, with NaN for the no-data value; or `stored` itself."""
        if not self.descriptor:
            return stored
        code, options, _, no_data, scales, offsets = _DESCRIPTOR.unpack(self.descriptor)
        if code == 0:  # `options` is a byte count.
            return stored
        values, width = stored, stored[0].size
        if options & _SCALE_BIT:
            values = values * np.frombuffer(scales, "<f8", width)
        if options & _OFFSET_BIT:
            values = values + np.frombuffer(offsets, "<f8", width)
        if options & _NO_DATA_BIT:
            sentinel = np.frombuffer(no_data, f"<{self.dtype.kind}8", width).astype(self.dtype)
            if (is_missing := stored == sentinel).any():
                values = np.where(is_missing, np.nan, values)
        return values


def parse_dimensions(
    records: list[VariableLengthRecord], extent: range, reserved_names: Collection[str], path: Path
) -> list[Dimension]:
    """Return the dimensions that cover the byte offsets `extent` of a point record.

    A name that is in `reserved_names` or already used gains underscores.
    """
    bodies = list(dict.fromkeys(r.body for r in records if r.key == EXTRA_BYTES_KEY))
    # Several records either continue one another, or a later one supersedes an earlier one.
    candidates = [_parse_descriptors(b, extent.start, path) for b in [b"".join(bodies), *bodies]]
    fitting = [c for c in candidates if c and c[-1].extent.stop <= extent.stop]
    dimensions = max(reversed(fitting), key=lambda c: c[-1].extent.stop, default=candidates[0])
    # Some writers strip the bytes and leave their descriptors.
    dimensions = [dimension for dimension in dimensions if dimension.extent.stop <= extent.stop]
    if (start := dimensions[-1].extent.stop if dimensions else extent.start) < extent.stop:
        dimensions.append(Dimension("ExtraBytes", _DTYPES[0], slice(start, extent.stop), b""))
    used_names = set(reserved_names)
    for index, dimension in enumerate(dimensions):
        name = dimension.name
        while not name or name in used_names:
            name += "_"
        used_names.add(name)
        dimensions[index] = dimension._replace(name=name)
    return dimensions


def _parse_descriptors(body: bytes, offset: int, path: Path) -> list[Dimension]:
    dimensions = []
    for start in range(0, len(body) - _DESCRIPTOR.size + 1, _DESCRIPTOR.size):
        descriptor = body[start : start + _DESCRIPTOR.size]
        code, options, raw_name = _DESCRIPTOR.unpack(descriptor)[:3]
        name = _decode_name(raw_name.partition(b"\0")[0])
        if code > 30:
            raise FileError(path, f"damaged: extra dimension {name!r} has the type code {code}")
        dtype = _DTYPES[(code - 1) % 10 if code else 0]
        if size := dtype.itemsize * ((code + 9) // 10) if code else options:
            dimensions.append(Dimension(name, dtype, slice(offset, offset + size), descriptor))
            offset += size
    return dimensions


def _decode_name(raw_name: bytes) -> str:
    """The specification requires ASCII. Latin-1 maps any other bytes, which output keeps."""
    try:
        return raw_name.decode()
    except UnicodeDecodeError:
        return raw_name.decode("latin-1")


def promote_schema(schema: Schema, standard_names: Collection[str], path: Path) -> Schema:
    """Return `schema` with dtypes that LAS stores, or raise `FileError` for an invalid name."""
    promoted = {}
    for name, dtype in schema.items():
        if name.lower() in map(str.lower, standard_names) or len(name.encode()) > 32:
            cause = "must have at most 32 bytes and differ from the standard LAS dimensions"
            raise FileError(path, f"column name {name!r} {cause}")
        promoted[name] = {"?": _DTYPES[0], "e": _DTYPES[8]}.get(dtype.char, dtype)
        if promoted[name] not in _DTYPES:
            raise FileError(path, f"LAS has no type for column {name} ({dtype})")
    return promoted


def pack_descriptors(kept: list[Dimension], schema: Schema) -> bytes:
    """Return the body of the extra-bytes record for the `kept` dimensions and then `schema`."""
    descriptors = []
    for dimension in kept:
        descriptors.append(dimension.descriptor)
        # Readers locate a dimension by summing the sizes before it, so undescribed bytes need
        # descriptors. laspy mistakes a size of 8 or more for the flag that a scale is present.
        size = 0 if dimension.descriptor else dimension.extent.stop - dimension.extent.start
        for start in range(0, size, 7):
            descriptors.append(
                _pack_descriptor(f"ExtraBytes{start or ''}", 0, min(7, size - start))
            )
    descriptors += [_pack_descriptor(n, _DTYPES.index(dtype) + 1) for n, dtype in schema.items()]
    return b"".join(descriptors)


def _pack_descriptor(name: str, code: int, size: int = 0) -> bytes:
    return _DESCRIPTOR.pack(code, size, name.encode(), b"", b"", b"")
