"""The body of a binary PLY file. Every byte but a replaced column is written back unchanged."""

import functools
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from iadgpu._core.jit import jit_compile
from iadgpu.io._cloud import AddedColumns, Encoder, pack_columns, splice_records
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
    data = np.frombuffer(body, np.uint8)
    start = 0
    for element in header.elements:
        record_count, size, offsets = _measure_records(data[start:], element, header)
        if record_count < element.length:
            raise make_truncation_error(path, element, record_count)
        if element is header.vertex:
            span, vertex_edges = slice(start, start + size), offsets
        start += size
    if bytes(body[start:]).strip(b"\0 \r\n"):
        raise make_excess_data_error(path)

    layout = _read_variable_size_vertices if header.vertex.has_lists else _read_fixed_size_vertices
    fields, encode_vertices = layout(data[span], vertex_edges, header)

    def encode(stream: BinaryIO, added: AddedColumns) -> None:
        stream.write(body[: span.start])
        encode_vertices(stream, added)
        stream.write(body[span.stop :])

    return fields, encode


def _measure_records(
    data: np.ndarray, element: Element, header: PlyHeader
) -> tuple[int, int, np.ndarray]:
    """Return the number of complete records in `data`, their size and their property offsets.

    For records of equal size, the offsets are (p + 1,) relative to a record. For vertices with
    lists, they are (n, p + 1) relative to `data`.
    """
    sizes = np.array([p.dtype.itemsize for p in element.properties])
    if not element.has_lists:
        offsets = np.r_[0, np.cumsum(sizes)]
        record_count = min(element.length, len(data) // int(offsets[-1]))
        return record_count, record_count * int(offsets[-1]), offsets
    widths = [0 if p.length_dtype is None else p.length_dtype.itemsize for p in element.properties]
    count = min(element.length, len(data))  # A damaged count must not size an allocation.
    offsets = np.empty((count if element is header.vertex else 0, len(sizes) + 1), np.int64)
    record_count, size = _build_record_scanner()(
        data, count, sizes, np.array(widths), header.byte_order == ">", offsets
    )
    return record_count, size, offsets


@functools.cache
def _build_record_scanner() -> Any:
    # Where a record starts depends on every list before it, so this cannot be vectorised.
    def scan_records(
        data: Any, count: int, sizes: Any, widths: Any, big_endian: bool, offsets: Any
    ) -> tuple[int, int]:
        at = 0
        for row in range(count):
            if row < len(offsets):
                offsets[row, 0] = at
            for j in range(len(sizes)):
                width = widths[j]
                if at + width > len(data):
                    return row, at
                length = 0 if width else 1
                for b in range(width):
                    length = length << 8 | data[at + (b if big_endian else width - 1 - b)]
                at += width + length * sizes[j]
                if not 0 <= length <= len(data) or at > len(data):
                    return row, at
                if row < len(offsets):
                    offsets[row, j + 1] = at
        return count, at

    return jit_compile(scan_records)


def _pack_added(added: AddedColumns, header: PlyHeader) -> np.ndarray:
    return pack_columns(added, {name: a.dtype for name, a in added.items()}, header.byte_order)


def _read_fixed_size_vertices(
    data: np.ndarray, offsets: np.ndarray, header: PlyHeader
) -> tuple[dict[str, np.ndarray], Encoder]:
    records = data.reshape(header.vertex.length, -1)
    fields = {
        p.name: records[:, offsets[j] : offsets[j + 1]].view(p.dtype)[:, 0]
        for j, p in enumerate(header.vertex.properties)
    }

    def encode(stream: BinaryIO, added: AddedColumns) -> None:
        removed = [slice(offsets[j], offsets[j + 1]) for j in header.find_properties(added)]
        stream.write(splice_records(records, removed, _pack_added(added, header)).data)

    return fields, encode


def _read_variable_size_vertices(
    data: np.ndarray, offsets: np.ndarray, header: PlyHeader
) -> tuple[dict[str, np.ndarray], Encoder]:
    fields = {
        p.name: data[offsets[:, j, None] + np.arange(p.dtype.itemsize)].view(p.dtype)[:, 0]
        for j, p in enumerate(header.vertex.properties)
        if p.length_dtype is None
    }

    def encode(stream: BinaryIO, added: AddedColumns) -> None:
        kept, ends = data, offsets[:, -1]
        if replaced := header.find_properties(added):
            sizes = np.diff(offsets)
            is_kept = ~np.isin(np.arange(sizes.shape[1]), replaced)
            kept = data[np.repeat(np.tile(is_kept, len(sizes)), sizes.ravel())]
            ends = ends - np.cumsum(sizes[:, replaced].sum(axis=1))
        packed = _pack_added(added, header)
        stream.write(np.insert(kept, ends.repeat(packed.shape[1]), packed.ravel()).data)

    return fields, encode
