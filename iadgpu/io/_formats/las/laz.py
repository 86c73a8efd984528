"""LAZ chunks, compressed and decompressed in memory.

lazrs sizes its allocations from the file and aborts the process if one fails, so every count is
validated first. It also turns an exception in a stream's method, such as KeyboardInterrupt, into an
error of its own, so it never sees the file.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import laspy
import lazrs
import numpy as np

from iadgpu.io._cloud import FileError
from iadgpu.io._formats.las.header import LasHeader, VariableLengthRecord, create_vlr

LASZIP_KEY = (b"laszip encoded", 22204)
CHUNK_SIZE = 50_000  # Points in each chunk of an output, which is the default of both libraries.

_POINTWISE, _CHUNKED, _LAYERED = 1, 2, 3  # Compressor codes.
_ITEMS_OFFSET, _ITEM = 34, struct.Struct("<HHH")  # Type, size and version.
_LAYER_COUNTS = {10: 9, 11: 1, 12: 2, 13: 1}  # By item type. Extra bytes have one layer each.
_WAVE_PACKET_FORMATS, _WAVE_PACKET_ITEM = (4, 5, 9, 10), 9
_BATCH_SIZE = 20  # Chunks per call, which bounds the buffer and the latency of Ctrl-C.


def create_laszip_vlr(header: LasHeader) -> VariableLengthRecord:
    """Return the record that describes the compression of the points of `header`."""
    extra_size = header["record_size"] - laspy.PointFormat(header.format_id).size
    body = lazrs.LazVlr.new_for_compression(header.format_id, extra_size).record_data()
    # lazrs declares version 2 of the wave packet item, which does not exist.
    items = (
        _ITEM.pack(kind, size, 1 if kind == _WAVE_PACKET_ITEM else version)
        for kind, size, version in _parse_items(body)
    )
    return create_vlr(LASZIP_KEY, body[:_ITEMS_OFFSET] + b"".join(items))


def _parse_items(body: bytes) -> list[tuple[int, int, int]]:
    (count,) = struct.unpack_from("<H", body, _ITEMS_OFFSET - 2)
    return list(_ITEM.iter_unpack(body[_ITEMS_OFFSET : _ITEMS_OFFSET + count * _ITEM.size]))


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        # The class of a Rust panic derives from BaseException, and cannot be imported.
        is_panic = type(error).__name__ == "PanicException"
        if is_panic or isinstance(error, lazrs.LazrsError | struct.error):
            raise FileError(path, f"truncated or damaged ({error})") from error
        raise


@contextmanager
def _track_points(title: str, point_count: int) -> Iterator[Callable[[int], object]]:
    """Yield the callback of a progress bar, which only a file of several batches gets."""
    if point_count <= _BATCH_SIZE * CHUNK_SIZE:
        yield lambda amount: None
        return
    from iadgpu._core.progress import track_progress  # It imports Numba, which is slow.

    with track_progress(title, point_count, "points") as advance:
        yield advance


def decompress_points(
    stream: BinaryIO,
    path: Path,
    header: LasHeader,
    vlrs: list[VariableLengthRecord],
    end: int,
    points: np.ndarray,
) -> None:
    """Fill the byte records `points` (n, size) from the point data, which ends by offset `end`."""
    body = next((record.body for record in vlrs if record.key == LASZIP_KEY), None)
    if body is None:
        raise FileError(path, "damaged: the points are compressed, but there is no LASzip record")
    with _translate_errors(path), _track_points("Reading", len(points)) as advance:
        items, expected_items = _parse_items(body), _parse_items(create_laszip_vlr(header).body)
        (compressor,) = struct.unpack_from("<H", body)
        compressors = [_LAYERED] if header.format_id > 5 else [_POINTWISE, _CHUNKED]
        if compressor not in compressors or [i[:2] for i in items] != [
            i[:2] for i in expected_items
        ]:
            raise FileError(path, "damaged: the LASzip record does not match the point format")
        if compressor == _POINTWISE:  # LASzip 1.x: a single chunk, without a table.
            body = struct.pack("<H", _CHUNKED) + body[2:]
            chunks = [(len(points), end - stream.seek(header["points_offset"]))]
        else:
            chunks = _read_chunk_table(stream, path, header, lazrs.LazVlr(body), end)
        layer_count = sum(_LAYER_COUNTS.get(kind, size) for kind, size, _ in items)
        row = 0
        for start in range(0, len(chunks), _BATCH_SIZE):
            batch = chunks[start : start + _BATCH_SIZE]
            parts = [stream.read(size) for _, size in batch]
            parts = [part for part, (count, _) in zip(parts, batch, strict=True) if count]
            batch = [chunk for chunk in batch if chunk[0]]
            for part in parts if compressor == _LAYERED else ():
                # The first point and the point count precede the sizes of the layers.
                sizes = struct.unpack_from(f"<{layer_count}I", part, points.shape[1] + 4)
                if sum(sizes) > len(part):
                    raise FileError(path, "damaged: the layers of a chunk exceed its size")
            block = points[row : (row := row + sum(count for count, _ in batch))]
            lazrs.decompress_points_with_chunk_table(b"".join(parts), body, block.ravel(), batch)
            advance(len(block))


def _read_chunk_table(
    stream: BinaryIO, path: Path, header: LasHeader, vlr: lazrs.LazVlr, end: int
) -> list[tuple[int, int]]:
    """Return each chunk's `(point_count, byte_count)`, and leave `stream` at the first chunk."""
    first_chunk = stream.seek(header["points_offset"]) + 8
    (table_offset,) = struct.unpack("<q", stream.read(8))
    if table_offset == -1:  # A writer that could not seek appended the offset.
        stream.seek(-8, 2)
        (table_offset,) = struct.unpack("<q", stream.read(8))
    if not first_chunk <= table_offset <= end - 8:
        raise FileError(path, "truncated or damaged: the LAZ chunk table is missing")
    stream.seek(table_offset)
    _, chunk_count = struct.unpack("<II", stream.read(8))
    data_size, point_count = table_offset - first_chunk, header.point_count
    # A chunk starts with an uncompressed point, except that the last may be empty.
    if chunk_count > min(point_count, data_size // header["record_size"]) + 1:
        raise FileError(path, f"damaged: {chunk_count:,} LAZ chunks in {data_size:,} bytes")
    stream.seek(table_offset)
    table = stream.read(min(end - table_offset, 64 + 32 * chunk_count))
    chunks = lazrs.read_chunk_table_only(BytesIO(table), vlr)
    if not vlr.uses_variable_size_chunks():
        step = vlr.chunk_size()
        chunks = [
            (max(0, min(step, point_count - index * step)), size)
            for index, (_, size) in enumerate(chunks)
        ]
    is_omitted = any(not count and size >= header["record_size"] * 4 for count, size in chunks)
    if is_omitted or sum(count for count, _ in chunks) != point_count:
        raise FileError(path, f"damaged: the LAZ chunks do not hold {point_count:,} points")
    if sum(size for _, size in chunks) > data_size:
        raise FileError(path, "truncated or damaged: the LAZ chunks exceed the point data")
    stream.seek(first_chunk)
    return chunks


def write_compressed(stream: BinaryIO, header: LasHeader, blocks: Iterable[np.ndarray]) -> None:
    """Write `blocks` of byte records. All but the last must be a multiple of `CHUNK_SIZE` long."""
    vlr = lazrs.LazVlr(create_laszip_vlr(header).body)
    start, chunks = stream.tell(), []
    stream.write(bytes(8))
    with _track_points("Writing", header.point_count) as advance:
        for block in blocks:
            if header.format_id in _WAVE_PACKET_FORMATS:
                buffer = _compress_with_laszip(block, header.format_id)
            else:
                buffer = BytesIO(lazrs.compress_points(vlr, block.ravel(), True))
            block_chunks = lazrs.read_chunk_table(buffer, vlr)  # It seeks to the first chunk.
            stream.write(buffer.read(sum(size for _, size in block_chunks)))
            chunks += block_chunks
            advance(len(block))
    table_offset, table = stream.tell(), BytesIO()
    lazrs.write_chunk_table(table, chunks, vlr)
    stream.write(table.getvalue())
    stream.seek(start)
    stream.write(struct.pack("<q", table_offset))
    stream.seek(0, 2)


def _compress_with_laszip(block: np.ndarray, format_id: int) -> BytesIO:
    """Return a LAZ file of `block`, positioned at its point data.

    lazrs corrupts the wave packets of points from several scanner channels.
    """
    import laszip

    template, buffer = BytesIO(), BytesIO()
    laspy.LasHeader(version="1.4", point_format=format_id).write_to(template)
    header = LasHeader(template.getvalue()).replace_fields(record_size=block.shape[1])
    zipper = laszip.LasZipper(buffer, header.raw)
    zipper.compress(block.ravel())
    zipper.done()
    buffer.seek(LasHeader(buffer.getvalue())["points_offset"])
    return buffer
