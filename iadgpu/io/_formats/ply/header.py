"""The header of a PLY file (Turk, "The PLY Polygon File Format")."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from iadgpu.io._cloud import FileError, Schema

TYPES = {
    "uchar": "uint8",
    "char": "int8",
    "ushort": "uint16",
    "short": "int16",
    "int": "int32",
    "uint": "uint32",
    "float": "float32",
    "double": "float64",
}
# Writers also use the sized names, and some add 64-bit integers.
_TYPE_ALIASES = TYPES | {name: name for name in (*TYPES.values(), "int64", "uint64")}
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}


class Property(NamedTuple):
    """A `property` line of a PLY header."""

    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None  # Only lists have one.
    line: int


class Element(NamedTuple):
    """An `element` of a PLY header: `length` records with the same `properties`."""

    name: str
    length: int
    properties: list[Property]

    @property
    def has_lists(self) -> bool:
        return any(p.length_dtype is not None for p in self.properties)


class PlyHeader(NamedTuple):
    """A parsed PLY header. `vertex` is the element that holds the points."""

    lines: list[bytes]  # As written, with their line ends.
    byte_order: str  # "=" for text.
    elements: list[Element]
    vertex: Element

    @property
    def newline(self) -> bytes:
        return self.lines[0].removeprefix(self.lines[0].rstrip(b"\r\n"))

    def find_properties(self, names: Collection[str]) -> list[int]:
        """Return the sorted indices of the vertex properties called one of `names`."""
        return [j for j, p in enumerate(self.vertex.properties) if p.name in names]

    def format_with(self, schema: Schema) -> bytes:
        """Return the header with the columns of `schema` as the last vertex properties."""
        lines = list(self.lines)
        for j in self.find_properties(schema):
            lines[self.vertex.properties[j].line] = b""
        for line in format_properties(schema):
            lines[self.vertex.properties[-1].line] += line.encode() + self.newline
        return b"".join(lines)


def format_properties(schema: Schema) -> list[str]:
    """Return the header line of each column. Every dtype must be one of `TYPES`."""
    type_names = {dtype: name for name, dtype in TYPES.items()}
    return [f"property {type_names[dtype.name]} {name}" for name, dtype in schema.items()]


def parse_header(data: bytes, path: Path) -> PlyHeader:
    """Parse the header at the start of `data`."""
    end = re.search(rb"[\r\n][ \t]*end_header[ \t]*(\r?\n|\r)", data)
    if end is None:
        raise FileError(path, "truncated inside the header: there is no end_header line")
    lines = data[: end.end()].splitlines(keepends=True)
    order = ""
    elements: list[Element] = []
    for number, line in enumerate(lines[1:-1], start=1):
        text = line.decode(errors="replace").strip()
        try:
            match text.split():
                case [] | ["comment" | "obj_info", *_]:
                    pass
                case ["format", encoding, _]:
                    order = _BYTE_ORDERS[encoding]
                case ["element", name, length] if order and re.fullmatch("[0-9]{1,100}", length):
                    elements.append(Element(name, int(length), []))
                case ["property", kind, name]:
                    elements[-1].properties.append(
                        Property(name, _parse_dtype(kind, order), None, number)
                    )
                case ["property", "list", length, kind, name] if (
                    _parse_dtype(length, order).kind != "f"
                ):
                    types = _parse_dtype(kind, order), _parse_dtype(length, order)
                    elements[-1].properties.append(Property(name, *types, number))
                case _:
                    raise LookupError
        except LookupError:
            raise FileError(path, f"line {number + 1} is not valid PLY: {text[:60]!r}") from None

    vertex = next((e for e in elements if e.name == "vertex" and e.properties), None)
    if vertex is None or vertex.length == 0:
        raise FileError(path, "the file holds no points (vertex elements)")
    if len({p.name for p in vertex.properties}) < len(vertex.properties):
        raise FileError(path, "two vertex properties have the same name")
    return PlyHeader(lines, order, [e for e in elements if e.properties and e.length], vertex)


def _parse_dtype(type_name: str, order: str) -> np.dtype:
    return np.dtype(order + np.dtype(_TYPE_ALIASES[type_name]).str[1:])


def make_truncation_error(path: Path, element: Element, record_count: int) -> FileError:
    """Return the error for a file that ends after `record_count` records of `element`."""
    return FileError(
        path, f"truncated: it holds {record_count:,} of {element.length:,} {element.name} rows"
    )


def make_excess_data_error(path: Path) -> FileError:
    """Return the error for a file that has more data than its header declares."""
    return FileError(path, "damaged: it holds more data than its header declares")
