"""The body of an ASCII PLY file: one record per line. Output preserves each value's text."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

import numpy as np

from iadgpu.io._cloud import AddedColumns, Encoder, FileError
from iadgpu.io._formats._numeric_lines import (
    cast_column,
    find_malformed_line,
    parse_numbers,
    splice_lines,
)
from iadgpu.io._formats.ply.header import (
    Element,
    PlyHeader,
    make_excess_data_error,
    make_truncation_error,
)


def read_body(
    body: memoryview, header: PlyHeader, path: Path
) -> tuple[dict[str, np.ndarray], Encoder]:
    """Return the scalar vertex properties, and an `Encoder` of the body."""
    lines = list(filter(None, map(bytes.strip, bytes(body).splitlines())))
    start = 0
    for element in header.elements:
        record_count = min(len(lines) - start, element.length)
        if (
            record_count
            and start + record_count == len(lines)
            and _split_properties(lines[-1], element) is None
        ):
            record_count -= 1
        if record_count < element.length:
            raise make_truncation_error(path, element, record_count)
        if element is header.vertex:
            rows = slice(start, start + record_count)
        start += record_count
    if start < len(lines):
        raise make_excess_data_error(path)

    def encode(stream: BinaryIO, added: AddedColumns) -> None:
        vertices: Iterable[bytes] = lines[rows]
        if replaced := header.find_properties(added):
            vertices = (_remove_properties(line, header.vertex, replaced) for line in vertices)
        labelled = splice_lines(vertices, [], added, None)
        newline = header.newline
        for part in (lines[: rows.start], labelled, lines[rows.stop :]):
            stream.writelines(line + newline for line in part)

    return _read_vertex_fields(lines[rows], header.vertex, path), encode


def _split_properties(line: bytes, element: Element) -> list[list[bytes]] | None:
    """Return the tokens of each property, or None if `line` has too few or too many."""
    words = line.split()
    offsets = [0]
    for prop in element.properties:
        at = offsets[-1]
        if at >= len(words) or (prop.length_dtype is not None and not _is_length(words[at])):
            return None
        offsets.append(at + 1 + (0 if prop.length_dtype is None else int(words[at])))
    return [words[a:b] for a, b in pairwise(offsets)] if offsets[-1] == len(words) else None


def _is_length(word: bytes) -> bool:
    return word.isdigit() and len(word) < 20


def _remove_properties(line: bytes, element: Element, dropped: list[int]) -> bytes:
    if element.has_lists:
        values = [b" ".join(words) for words in _split_properties(line, element) or ()]
    else:
        values = line.split()
    return b" ".join(value for j, value in enumerate(values) if j not in dropped)


def _read_vertex_fields(lines: list[bytes], vertex: Element, path: Path) -> dict[str, np.ndarray]:
    table = _parse_scalars(lines, vertex)
    if table is None:
        index = find_malformed_line(lines, lambda part: _parse_scalars(part, vertex))
        text = lines[index][:80].decode(errors="replace")
        raise FileError(path, f"vertex {index} does not match the header's properties: {text!r}")
    scalars = [(j, p) for j, p in enumerate(vertex.properties) if p.length_dtype is None]

    def iterate_property(index: int) -> Iterator[bytes]:
        return (words[index][0] for line in lines if (words := _split_properties(line, vertex)))

    return {
        p.name: cast_column(values, p.dtype, iterate_property(j))
        for values, (j, p) in zip(table.T, scalars, strict=True)
    }


def _parse_scalars(lines: list[bytes], vertex: Element) -> np.ndarray | None:
    """Return the scalar properties as a float64 matrix, or None if a line is malformed."""
    scalars = [j for j, p in enumerate(vertex.properties) if p.length_dtype is None]
    if vertex.has_lists:
        records = [record for line in lines if (record := _split_properties(line, vertex))]
        if len(records) < len(lines):
            return None
        lines = [b" ".join(record[j][0] for j in scalars) for record in records]
    return parse_numbers(lines, len(scalars))
