"""PCD, the format of the Point Cloud Library: ascii, binary and binary_compressed."""

import re
import struct
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO, NamedTuple

import lzf
import numpy as np

from iadgpu.io._cloud import (
    AddedColumns,
    Cloud,
    Encoder,
    FileError,
    ReadOptions,
    Schema,
    flatten_point_columns,
    get_default_coordinates,
    is_numeric,
    make_data_loss_error,
    pack_columns,
    splice_records,
)
from iadgpu.io._formats._numeric_lines import cast_column, iterate_words, parse_points, splice_lines

_DTYPE_CODES = {"f4", "f8", *(kind + size for kind in "iu" for size in "1248")}
_ENCODINGS = ("ascii", "binary", "binary_compressed")
_PADDING_NAME = "_"
_IDENTITY_VIEWPOINT = "0 0 0 1 0 0 0"
_SIZES = struct.Struct("<II")  # Compressed and decompressed.
_MAX_LZF_RATIO = 88  # The longest back-reference: 264 bytes in 3.


class Field(NamedTuple):
    """One field of a PCD header."""

    name: str
    dtype: np.dtype
    width: int  # The number of values per point.

    @property
    def size(self) -> int:
        return self.dtype.itemsize * self.width


@dataclass(eq=False, repr=False)
class PcdCloud(Cloud):
    """The header's lines, and the points as lines of text or as byte records (n, size)."""

    header_lines: list[bytes]
    layout: list[Field]
    encoding: str
    records: list[bytes] | np.ndarray


def read(stream: BinaryIO, path: Path, read_options: ReadOptions) -> PcdCloud:
    """A field whose COUNT is above 1 has shape (n, COUNT). Packed `rgb` stays packed."""
    data = stream.read()
    end = re.search(rb"^DATA[ \t]+(\w+)[ \t]*\r?\n", data, re.MULTILINE)
    if end is None:
        raise FileError(path, "truncated inside the header, or not PCD: there is no DATA line")
    header_lines, body = data[: end.end()].splitlines(keepends=True), memoryview(data)[end.end() :]
    rows = ([word.decode(errors="replace") for word in line.split()] for line in header_lines)
    entries = {words[0]: words[1:] for words in rows if words}
    layout, point_count = _parse_layout(entries, path)
    if (encoding := end[1].decode().lower()) not in _ENCODINGS:
        raise FileError(path, f"DATA must be one of {', '.join(_ENCODINGS)}, got {encoding[:40]}")
    records: list[bytes] | np.ndarray
    if encoding == "ascii":
        records, arrays = _read_text(bytes(body), layout, point_count, path)
    else:
        read_binary = _read_binary if encoding == "binary" else _read_compressed
        records = binary = read_binary(body, layout, point_count, path)
        extents = _compute_extents(layout)
        arrays = [binary[:, s].view(f.dtype) for f, s in zip(layout, extents, strict=True)]
    fields = {
        field.name: values[:, 0] if field.width == 1 else values
        for field, values in zip(layout, arrays, strict=True)
        if field.name != _PADDING_NAME
    }
    if not fields:
        raise FileError(path, "FIELDS names only padding")
    viewpoint = re.sub(r"-(?=0\b)|\.0*\b", "", " ".join(entries.get("VIEWPOINT", [])))
    extras = [] if viewpoint in ("", _IDENTITY_VIEWPOINT) else ["viewpoint"]
    parts = header_lines, layout, encoding, records
    return PcdCloud(path, fields, get_default_coordinates(fields), extras, *parts)


def _parse_layout(entries: dict[str, list[str]], path: Path) -> tuple[list[Field], int]:
    """Return the fields and the point count that the header's `entries` declare."""

    def parse_integers(key: str, default: list[str], length: int = 1) -> list[int]:
        words = entries.get(key, default)
        if len(words) != length or not all(re.fullmatch("[0-9]{1,15}", word) for word in words):
            raise FileError(
                path, f"{key} must be {length} integer(s), got {' '.join(words)[:60]!r}"
            )
        return list(map(int, words))

    names, types = entries.get("FIELDS", []), entries.get("TYPE", [])
    if not names or len(types) != len(names):
        raise FileError(path, f"FIELDS has {len(names)} entries and TYPE has {len(types)}")
    sizes = parse_integers("SIZE", [], len(names))
    widths = parse_integers("COUNT", ["1"] * len(names), len(names))
    layout = []
    for name, kind, size, width in zip(names, types, sizes, widths, strict=True):
        if (code := f"{kind.lower()}{size}") not in _DTYPE_CODES or not width:
            raise FileError(path, f"field {name} has TYPE {kind}, SIZE {size} and COUNT {width}")
        layout.append(Field(name, np.dtype(f"<{code}"), width))
    if len({*names} - {_PADDING_NAME}) < len(names) - names.count(_PADDING_NAME):
        raise FileError(path, "two fields have the same name")
    grid_size = parse_integers("WIDTH", entries.get("POINTS", []))[0]
    grid_size *= parse_integers("HEIGHT", ["1"])[0]
    (point_count,) = parse_integers("POINTS", [str(grid_size)])
    if point_count != grid_size:
        raise FileError(path, f"POINTS is {point_count:,}, but WIDTH × HEIGHT is {grid_size:,}")
    if not point_count:
        raise FileError(path, "the file holds no points")
    return layout, point_count


def _compute_extents(layout: list[Field], *, is_text: bool = False) -> list[slice]:
    """Return each field's bytes within a binary record, or its words within a line."""
    stops = list(accumulate(field.width if is_text else field.size for field in layout))
    return [slice(start, stop) for start, stop in zip([0, *stops], stops, strict=False)]


def _check_point_count(actual: int, expected: int, has_surplus: bool, path: Path) -> None:
    if actual < expected:
        raise FileError(path, f"truncated: it holds {actual:,} of {expected:,} points")
    if has_surplus:
        raise FileError(path, "damaged: it holds more data than its header declares")


def _read_text(
    body: bytes, layout: list[Field], point_count: int, path: Path
) -> tuple[list[bytes], list[np.ndarray]]:
    lines = list(filter(None, map(bytes.strip, body.splitlines())))
    _check_point_count(len(lines), point_count, len(lines) > point_count, path)
    extents = _compute_extents(layout, is_text=True)
    table, arrays = parse_points(lines, extents[-1].stop, path), []
    for field, extent in zip(layout, extents, strict=True):
        indices = range(extent.start, extent.stop)
        columns = [cast_column(table[:, i], field.dtype, iterate_words(lines, i)) for i in indices]
        arrays.append(np.column_stack(columns))
    return lines, arrays


def _read_binary(body: memoryview, layout: list[Field], point_count: int, path: Path) -> np.ndarray:
    record_size = sum(field.size for field in layout)
    # PCL pads the file with zeros to a page boundary.
    surplus = bytes(body[point_count * record_size :]).strip(b"\0\r\n")
    _check_point_count(len(body) // record_size, point_count, bool(surplus), path)
    return np.frombuffer(body, np.uint8, point_count * record_size).reshape(point_count, -1)


def _read_compressed(
    body: memoryview, layout: list[Field], point_count: int, path: Path
) -> np.ndarray:
    """The decompressed data holds all values of the first field, then of the second, and so on."""
    compressed_size, size = _SIZES.unpack(bytes(body[: _SIZES.size]).ljust(_SIZES.size))
    if len(body) < _SIZES.size + compressed_size:
        raise FileError(path, "truncated inside the compressed data")
    expected_size = point_count * sum(field.size for field in layout)
    if size != expected_size or size > _MAX_LZF_RATIO * compressed_size:
        cause = f"{compressed_size:,} bytes are declared to expand to {size:,}"
        raise FileError(path, f"damaged: {cause}, and the points need {expected_size:,}")
    try:
        data = lzf.decompress(bytes(body[_SIZES.size : _SIZES.size + compressed_size]), size)
    except ValueError as error:
        raise FileError(path, f"damaged ({error})") from error
    if data is None or len(data) != size:
        raise FileError(path, f"damaged: the compressed data does not expand to {size:,} bytes")
    values = np.frombuffer(data, np.uint8)
    planes = (
        values[s.start * point_count : s.stop * point_count] for s in _compute_extents(layout)
    )
    return np.hstack([plane.reshape(point_count, -1) for plane in planes])


def create_encoder(cloud: Cloud, path: Path, schema: Schema) -> Encoder:
    """PCD input keeps its header and encoding. Another format's points become a binary file."""
    for name in schema:
        if name.split() != [name] or name == _PADDING_NAME:
            raise FileError(path, f"column name {name!r} is not valid in PCD: it must be one word")
    source = cloud if isinstance(cloud, PcdCloud) else _convert_cloud(cloud, path, schema)
    schema = _promote_schema(schema, path)
    layout = [field for field in source.layout if field.name not in schema]
    layout += [Field(name, dtype, 1) for name, dtype in schema.items()]
    extents = _compute_extents(source.layout, is_text=source.encoding == "ascii")
    removed = [s for field, s in zip(source.layout, extents, strict=True) if field.name in schema]
    size = len(cloud) * sum(field.size for field in layout)
    if source.encoding == "binary_compressed" and size + size // 16 >= 2**31:
        raise FileError(path, "compressed PCD holds under 2 GB of points; write .ply or .npy")

    def encode(stream: BinaryIO, added: AddedColumns) -> None:
        newline = b"\r\n" if source.header_lines[-1].endswith(b"\r\n") else b"\n"
        stream.write(_format_header(source.header_lines, layout, newline))
        if isinstance(source.records, list):
            columns = [index for extent in removed for index in range(extent.start, extent.stop)]
            lines = splice_lines(source.records, columns, added, None)
            return stream.writelines(line + newline for line in lines)
        records = splice_records(source.records, removed, pack_columns(added, schema))
        if source.encoding == "binary":
            stream.write(np.ascontiguousarray(records).data)
        else:
            planes = b"".join(records[:, extent].tobytes() for extent in _compute_extents(layout))
            compressed = lzf.compress(planes, size + size // 16 + 64)
            stream.writelines([_SIZES.pack(len(compressed), size), compressed])

    return encode


def _promote_schema(schema: Schema, path: Path) -> Schema:
    promoted = {n: np.dtype({"?": "u1", "e": "f4"}.get(d.char, d)) for n, d in schema.items()}
    for name, dtype in promoted.items():
        if dtype.str[1:] not in _DTYPE_CODES:
            raise FileError(path, f"PCD has no type for column {name} ({dtype})")
    return promoted


def _format_header(lines: list[bytes], layout: list[Field], newline: bytes) -> bytes:
    """Return the header `lines` with the entries that describe the fields set to `layout`."""
    entries = {
        b"FIELDS": [field.name for field in layout],
        b"SIZE": [str(field.dtype.itemsize) for field in layout],
        b"TYPE": [field.dtype.kind.upper() for field in layout],
        b"COUNT": [str(field.width) for field in layout],
    }
    updated = {k: b" ".join([k, *map(str.encode, v)]) + newline for k, v in entries.items()}
    return b"".join(updated.get(b"".join(line.split()[:1]), line) for line in lines)


def _convert_cloud(cloud: Cloud, path: Path, schema: Schema) -> PcdCloud:
    """Return `cloud` as binary PCD, without the fields that `schema` replaces."""
    columns = flatten_point_columns(cloud, path, schema)
    unsupported = [f"field {name}" for name, values in columns.items() if not is_numeric(values)]
    if lost := cloud.extras + unsupported:
        raise make_data_loss_error(cloud, path, lost)
    dtypes = _promote_schema({name: values.dtype for name, values in columns.items()}, path)
    lines = ["VERSION 0.7", "FIELDS", "SIZE", "TYPE", "COUNT", f"WIDTH {len(cloud)}", "HEIGHT 1"]
    lines += [f"VIEWPOINT {_IDENTITY_VIEWPOINT}", f"POINTS {len(cloud)}", "DATA binary"]
    layout = [Field(name, dtype, 1) for name, dtype in dtypes.items()]
    parts = (
        [f"{line}\n".encode() for line in lines],
        layout,
        "binary",
        pack_columns(columns, dtypes),
    )
    return PcdCloud(cloud.path, columns, list("xyz"), [], *parts)
