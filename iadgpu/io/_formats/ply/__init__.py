"""PLY: the points are the `vertex` element, and every other element is copied to the output."""

from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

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
)
from iadgpu.io._formats.ply import binary, text
from iadgpu.io._formats.ply.header import TYPES, format_properties, parse_header


@dataclass(eq=False, repr=False)
class PlyCloud(Cloud):
    """`encode` writes the file again in its own encoding, with columns added."""

    encode: Encoder


def read(stream: BinaryIO, path: Path, read_options: ReadOptions) -> PlyCloud:
    """Fields are the scalar properties of the vertices."""
    data = stream.read()
    header = parse_header(data, path)
    body = memoryview(data)[sum(map(len, header.lines)) :]
    read_body = text.read_body if header.byte_order == "=" else binary.read_body
    fields, encode_body = read_body(body, header, path)

    def encode(stream: BinaryIO, added: AddedColumns) -> None:
        stream.write(header.format_with({name: values.dtype for name, values in added.items()}))
        encode_body(stream, added)

    if not fields:
        raise FileError(path, "the vertices have no scalar properties")
    extras = [f"{e.name} elements" for e in header.elements if e is not header.vertex]
    extras += [f"list {p.name}" for p in header.vertex.properties if p.name not in fields]
    return PlyCloud(path, fields, get_default_coordinates(fields), extras, encode)


def create_encoder(cloud: Cloud, path: Path, schema: Schema) -> Encoder:
    """Another format's points become binary vertices, if PLY's types hold all of their fields."""
    for name in schema:
        if name.split() != [name]:
            raise FileError(path, f"column name {name!r} contains whitespace, which PLY forbids")
    if isinstance(cloud, PlyCloud):
        return lambda stream, added: cloud.encode(stream, _cast_columns(added, path))
    columns = flatten_point_columns(cloud, path, schema)
    inexact = [f"field {name}" for name, values in columns.items() if not _find_exact_type(values)]
    if lost := cloud.extras + inexact:
        raise make_data_loss_error(cloud, path, lost)

    def encode(stream: BinaryIO, added: AddedColumns) -> None:
        table = _cast_columns(columns | added, path)
        dtypes = {name: values.dtype for name, values in table.items()}
        lines = ["ply", "format binary_little_endian 1.0", f"element vertex {len(cloud)}"]
        stream.write("\n".join([*lines, *format_properties(dtypes), "end_header\n"]).encode())
        stream.write(pack_columns(table, dtypes).data)

    return encode


def _cast_columns(columns: AddedColumns, path: Path) -> AddedColumns:
    """Return each column in the smallest PLY type that represents it exactly."""
    types = {name: _find_exact_type(values) for name, values in columns.items()}
    for name in (name for name in types if not types[name]):
        raise FileError(path, f"no PLY type represents column {name} exactly; write .npz")
    return {name: values.astype(TYPES[types[name]], copy=False) for name, values in columns.items()}


def _find_exact_type(values: np.ndarray) -> str:
    """Return the smallest PLY type that represents `values` exactly, or "" if there is none."""
    if not is_numeric(values):
        return ""
    if values.dtype.kind != "f" and values.itemsize == 8:  # PLY has no 64-bit integers.
        largest = max(-int(values.min()), int(values.max()))
        return "int" if largest < 2**31 else "double" if largest <= 2**53 else ""
    return next((kind for kind, dtype in TYPES.items() if np.can_cast(values.dtype, dtype)), "")
