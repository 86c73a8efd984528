"""LAS and LAZ (ASPRS LAS 1.0 to 1.5).

laspy supplies the layouts of the point formats. The header and the variable-length records are
carried as bytes, because laspy rebuilds them and so alters dates, counts and no-data values.
"""

import filecmp
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

import laspy
import numpy as np

from iadgpu._core.memory import allocate_host_array
from iadgpu.io._atomic import check_destination, open_atomic
from iadgpu.io._cloud import (
    LARGE_BYTES,
    AddedColumns,
    Cloud,
    Encoder,
    FileError,
    ReadOptions,
    Schema,
    make_data_loss_error,
    pack_columns,
    splice_records,
)
from iadgpu.io._formats.las import laz
from iadgpu.io._formats.las.extra_bytes import (
    EXTRA_BYTES_KEY,
    Dimension,
    pack_descriptors,
    parse_dimensions,
    promote_schema,
)
from iadgpu.io._formats.las.header import (
    COMPRESSED_BIT,
    EVLR,
    EXTERNAL_WAVEFORMS_BIT,
    INTERNAL_WAVEFORMS_BIT,
    LasHeader,
    VariableLengthRecord,
    create_vlr,
    read_header,
    read_records,
)
from iadgpu.io._limits import check_decompressed_size

# These users' records describe the compression and index of the input, which writing changes.
_LAYOUT_USER_IDS = (laz.LASZIP_KEY[0], b"copc")
_WAVEFORMS_KEY = (b"LASF_Spec", 65535)
_MAX_FORMAT_ID, _MAX_UINT16 = 10, 2**16 - 1
_MAX_LAZ_RATIO = 2000  # A regular grid of a flat surface compresses several hundredfold.
_BLOCK_SIZE = 20 * laz.CHUNK_SIZE  # Points per step, which bounds copies and Ctrl-C's latency.


@dataclass(eq=False, repr=False)
class LasCloud(Cloud):
    """The parts of the file, with the points as byte records (n, size)."""

    header: LasHeader
    vlrs: list[VariableLengthRecord]
    padding: bytes
    points: np.ndarray
    evlrs: list[VariableLengthRecord]
    dimensions: list[Dimension]

    def find_valid_rows(self, columns: Sequence[str | int] | None = None) -> np.ndarray:
        return super().find_valid_rows(columns) & (self.fields["withheld"] == 0)


def read(stream: BinaryIO, path: Path, read_options: ReadOptions) -> LasCloud:
    """Fields are laspy's dimensions; x, y and z are scaled and offset, in float64."""
    file_size = path.stat().st_size
    header, vlrs, padding = read_header(stream, path, file_size)
    if header.format_id > _MAX_FORMAT_ID:
        raise FileError(path, f"damaged: there is no point format {header.format_id}")
    layout, record_size = laspy.PointFormat(header.format_id), header["record_size"]
    if record_size < layout.size:
        raise FileError(path, f"damaged: point format {layout.id} in {record_size} bytes")
    if not header.point_count:
        raise FileError(path, "the file holds no points")
    evlrs = _read_evlrs(stream, path, header, file_size)
    points_end = min((record.offset for record in evlrs), default=file_size)
    points = _read_points(stream, path, header, vlrs, points_end)

    names = ["x", "y", "z", *layout.dimension_names]
    dimensions = parse_dimensions(vlrs + evlrs, range(layout.size, record_size), names, path)
    fields, inexact_names = _decode_fields(points, header, dimensions)
    vlrs, evlrs = ([r for r in part if r.key[0] not in _LAYOUT_USER_IDS] for part in (vlrs, evlrs))
    extras = [f"64-bit integers of {name}" for name in inexact_names]
    if any(record.key != EXTRA_BYTES_KEY for record in vlrs + evlrs):
        extras.append("variable-length records (such as its CRS)")
    parts = header, vlrs, padding, points, evlrs, dimensions
    return LasCloud(path, fields, list("xyz"), extras, *parts)


def _read_evlrs(
    stream: BinaryIO, path: Path, header: LasHeader, file_size: int
) -> list[VariableLengthRecord]:
    """Return the EVLRs that the header counts, and then the waveform record if it is uncounted."""
    start, count = header["evlrs_offset"], header["evlr_count"]
    if count and start < header["points_offset"]:
        raise FileError(path, "damaged: the extended records start before the points")
    evlrs = read_records(stream, path, EVLR, range(start, file_size), count)
    start = header["waveforms_offset"]
    has_waveforms = start and header["global_encoding"] & INTERNAL_WAVEFORMS_BIT
    if has_waveforms and not any(_is_waveform_record(record, header) for record in evlrs):
        evlrs += read_records(stream, path, EVLR, range(start, file_size), 1)
    return evlrs


def _is_waveform_record(record: VariableLengthRecord, header: LasHeader) -> bool:
    return record.key == _WAVEFORMS_KEY or record.offset == header["waveforms_offset"]


def _read_points(
    stream: BinaryIO, path: Path, header: LasHeader, vlrs: list[VariableLengthRecord], end: int
) -> np.ndarray:
    """Return the byte records (n, size), in a temporary file if they are large."""
    count, record_size = header.point_count, header["record_size"]
    data_size = max(0, end - stream.seek(header["points_offset"]))
    if header.is_compressed:
        check_decompressed_size(path, data_size, count * record_size, _MAX_LAZ_RATIO)
    elif data_size < count * record_size:
        raise FileError(
            path, f"truncated: it holds {data_size // record_size:,} of {count:,} points"
        )
    points = allocate_host_array(
        (count, record_size), np.uint8, use_temporary_file=count * record_size > LARGE_BYTES
    )
    if header.is_compressed:
        laz.decompress_points(stream, path, header, vlrs, end, points)
        return points
    for rows in _split_rows(count):
        stream.readinto(points[rows].data)  # type: ignore[attr-defined]
    if data_size > points.nbytes and not data_size % record_size and any(stream.read(record_size)):
        actual = data_size // record_size
        raise FileError(path, f"damaged: it holds {actual:,} points, but declares {count:,}")
    return points


def _split_rows(row_count: int) -> Iterator[slice]:
    return (slice(start, start + _BLOCK_SIZE) for start in range(0, row_count, _BLOCK_SIZE))


def _decode_fields(
    points: np.ndarray, header: LasHeader, dimensions: list[Dimension]
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Return the fields, and the names of the 64-bit ones that decoding to float64 rounded."""
    layout = laspy.PointFormat(header.format_id)
    stored = points[:, : layout.size].view(layout.dtype())[:, 0]
    map_blocks = partial(_map_blocks, use_temporary_file=points.nbytes > LARGE_BYTES)

    def scale_axis(axis: str, block: np.ndarray) -> np.ndarray:
        return block * header[f"{axis}_scale"] + header[f"{axis}_offset"]

    def unpack_bits(name: str, block: np.ndarray) -> np.ndarray:
        return np.asarray(laspy.PackedPointRecord(block, layout)[name])

    with np.errstate(over="ignore", invalid="ignore"):
        fields = {a: map_blocks(partial(scale_axis, a), stored[a.upper()]) for a in "xyz"}
        for name in list(layout.dimension_names)[3:]:
            is_stored = name in stored.dtype.names
            fields[name] = (
                stored[name] if is_stored else map_blocks(partial(unpack_bits, name), stored)
            )
        inexact_names = []
        for dimension in dimensions:
            values = dimension.view_stored(points)
            fields[dimension.name] = decoded = map_blocks(dimension.decode_values, values)
            is_converted = values.itemsize == 8 and decoded.dtype != values.dtype
            if is_converted and (np.abs(decoded) >= 2**53).any():
                inexact_names.append(dimension.name)
    return fields, inexact_names


def _map_blocks(
    function: Callable[[np.ndarray], np.ndarray], values: np.ndarray, *, use_temporary_file: bool
) -> np.ndarray:
    """Return `function(values)`, computed in blocks; `values` itself if no block changes."""
    result = values
    for rows in _split_rows(len(values)):
        mapped = function(block := values[rows])
        if result is values and mapped is not block:
            result = allocate_host_array(
                values.shape, mapped.dtype, use_temporary_file=use_temporary_file
            )
            if rows.start:
                result[: rows.start] = values[: rows.start]
        if result is not values:
            result[rows] = mapped
    return result


def create_encoder(cloud: Cloud, path: Path, schema: Schema) -> Encoder:
    """Only LAS input is taken: other coordinates would be rounded to LAS's integer grid."""
    if not isinstance(cloud, LasCloud):
        raise make_data_loss_error(cloud, path, ["exact coordinates"])
    format_id, is_compressed = cloud.header.format_id, path.suffix.lower() == ".laz"
    schema = promote_schema(schema, list(laspy.PointFormat(format_id).dimension_names), path)
    removed = [dimension.extent for dimension in cloud.dimensions if dimension.name in schema]
    record_size = cloud.points.shape[1] - sum(extent.stop - extent.start for extent in removed)
    record_size += sum(dtype.itemsize for dtype in schema.values())
    descriptors = pack_descriptors([d for d in cloud.dimensions if d.name not in schema], schema)
    if max(record_size, len(descriptors)) > _MAX_UINT16:
        raise FileError(path, "LAS holds at most 341 extra dimensions and 65,535 bytes a point")
    header = cloud.header.replace_fields(
        point_format=format_id | COMPRESSED_BIT * is_compressed, record_size=record_size
    )
    vlrs = _replace_descriptors(cloud.vlrs, descriptors)
    vlrs += [laz.create_laszip_vlr(header)] if is_compressed else []
    preamble = b"".join(record.to_bytes() for record in vlrs) + cloud.padding
    header = header.replace_fields(vlr_count=len(vlrs), points_offset=len(header.raw + preamble))
    waveform_files = _find_waveform_files(cloud, path)

    def encode(stream: BinaryIO, added: AddedColumns) -> None:
        def build_block(rows: slice) -> np.ndarray:
            packed = pack_columns({name: values[rows] for name, values in added.items()}, schema)
            return splice_records(cloud.points[rows], removed, packed)

        stream.write(header.raw + preamble)
        blocks = map(build_block, _split_rows(len(cloud)))
        if is_compressed:
            laz.write_compressed(stream, header, blocks)
        else:
            stream.writelines(block.data for block in blocks)
        final_header = _write_evlrs(stream, header, cloud.evlrs)
        stream.seek(0)
        stream.write(final_header.raw)
        for source, destination in waveform_files.items():
            with source.open("rb") as original, open_atomic(destination) as copy:
                shutil.copyfileobj(original, copy)

    return encode


def _replace_descriptors(
    vlrs: list[VariableLengthRecord], descriptors: bytes
) -> list[VariableLengthRecord]:
    """Return `vlrs` with a single extra-bytes record, at the index of the first or at the end."""
    index = next((i for i, record in enumerate(vlrs) if record.key == EXTRA_BYTES_KEY), len(vlrs))
    first = vlrs[index] if index < len(vlrs) else create_vlr(EXTRA_BYTES_KEY, b"")
    later = [record for record in vlrs[index:] if record.key != EXTRA_BYTES_KEY]
    return [*vlrs[:index], first._replace(body=descriptors), *later]


def _write_evlrs(
    stream: BinaryIO, header: LasHeader, evlrs: list[VariableLengthRecord]
) -> LasHeader:
    """Append `evlrs`, and return `header` with their new offsets."""
    evlrs = [record for record in evlrs if record.key != EXTRA_BYTES_KEY]
    updates = {}
    if header["evlr_count"]:
        updates = {"evlrs_offset": stream.tell() if evlrs else 0, "evlr_count": len(evlrs)}
    for record in evlrs:
        if _is_waveform_record(record, header):
            updates["waveforms_offset"] = stream.tell()
        stream.write(record.to_bytes())
    return header.replace_fields(**updates)


def _find_waveform_files(cloud: LasCloud, path: Path) -> dict[Path, Path]:
    """Map each external waveform file of the input to the copy that the output `path` needs."""
    copies: dict[Path, Path] = {}
    if not cloud.header["global_encoding"] & EXTERNAL_WAVEFORMS_BIT:
        return copies
    for suffix in (".wdp", ".wdz", ".WDP", ".WDZ"):
        source, destination = cloud.path.with_suffix(suffix), path.with_suffix(suffix)
        if not source.is_file() or any(map(source.samefile, copies)):
            continue
        if destination.is_file():
            if filecmp.cmp(source, destination, shallow=False):
                continue
            if not path.exists():
                raise FileError(destination, f"{path.name} needs this name for its waveforms")
        check_destination(destination, source=cloud.path)
        copies[source] = destination
    return copies
