"""Parquet files and directories of Parquet parts, read and written in batches of rows."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from iadgpu._core.memory import allocate_host_array
from iadgpu.io._cloud import (
    LARGE_BYTES,
    AddedColumns,
    Cloud,
    Encoder,
    FileError,
    ReadOptions,
    Schema,
    is_numeric,
)
from iadgpu.io._limits import check_decompressed_size
from iadgpu.io._table import numbers
from iadgpu.io._table.columns import (
    MAX_EXACT_INTEGER,
    encode_text,
    make_unique_names,
    parse_columns,
)
from iadgpu.io._table.export import export_columns, is_text
from iadgpu.io._table.grid import Grid
from iadgpu.io._table.selection import TableCloud

_BATCH_ROWS = 1 << 16
_MAX_RATIO = 1000  # Run-length and dictionary encoding compress real data further than deflate.
_DECIMAL_KEY = b"iadgpu.decimal"  # Field metadata: the text is numbers with this decimal mark.
_MIN_MICROSECONDS = -62_135_596_800 * 10**6  # The year 1.
_CORRUPTION_ERRORS = (pa.ArrowException, OSError, UnicodeError)


class _WkbType(pa.ExtensionType):
    """Arrow keeps Parquet's geometry types and their CRS only if this extension is registered."""

    def __init__(self, storage_type: pa.DataType, metadata: bytes = b"{}") -> None:
        self.metadata = metadata
        super().__init__(storage_type, "geoarrow.wkb")

    def __arrow_ext_serialize__(self) -> bytes:
        return self.metadata

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type: pa.DataType, serialized: bytes) -> Self:
        metadata = json.loads(serialized or b"{}")
        if metadata.get("crs_type") == "srid":  # Arrow removes this prefix, but never restores it.
            metadata["crs"] = f"{metadata.pop('crs_type')}:{metadata['crs']}"
            serialized = json.dumps(metadata).encode()
        return cls(storage_type, serialized)


with contextlib.suppress(pa.ArrowKeyError):  # geoarrow-pyarrow has registered its own.
    pa.register_extension_type(_WkbType(pa.binary()))


class _Part(NamedTuple):
    """One file, and the values that its directory names give to the partition columns."""

    path: Path
    partition: dict[str, Any]
    metadata: pq.FileMetaData

    def open(self, **options: Any) -> pq.ParquetFile:
        return pq.ParquetFile(self.path, buffer_size=1 << 20, pre_buffer=False, **options)

    def list_chunks(self) -> list[pq.ColumnChunkMetaData]:
        groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
        return [group.column(index) for group in groups for index in range(group.num_columns)]


@dataclass(eq=False, repr=False)
class ParquetCloud(TableCloud):
    """It holds no copy of the cells: the parts are read again for output."""

    parts: list[_Part]
    schema: pa.Schema
    names: list[str]  # The unique name of each field of `schema`.
    int96_unit: str

    def iterate_batches(
        self, indices: Sequence[int], *, keeps_dictionaries: bool = False
    ) -> Iterator[list[pa.Array]]:
        """Yield the columns of `schema` at `indices`, in batches of rows."""
        fields = [self.schema.field(index) for index in indices]
        for part in self.parts:
            stored = self.schema.names[: len(self.schema) - len(part.partition)]
            is_unique = len(set(stored)) == len(stored) and not any("." in n for n in stored)
            selected = [f.name for f in fields if f.name not in part.partition]
            options: dict[str, Any] = {"coerce_int96_timestamp_unit": self.int96_unit}
            if keeps_dictionaries:  # Arrow cannot read delta-encoded strings as a dictionary.
                chunks = part.list_chunks()
                delta = {c.path_in_schema for c in chunks if "DELTA" in "".join(c.encodings)}
                options["read_dictionary"] = [
                    f.name for f in fields if is_text(f) and f.name in {*selected} - delta
                ]
            with part.open(**options) as file:
                for batch in file.iter_batches(
                    _BATCH_ROWS, columns=selected if is_unique else None
                ):
                    yield [
                        pa.repeat(pa.scalar(part.partition[field.name], field.type), len(batch))
                        if field.name in part.partition
                        else batch.column(field.name if is_unique else index)
                        for index, field in zip(indices, fields, strict=True)
                    ]

    def read_cells(self, names: Sequence[str]) -> dict[str, pa.Array]:
        batches = self.iterate_batches([self.names.index(name) for name in names])
        columns = map(pa.concat_arrays, zip(*batches, strict=True))
        return {
            name: cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
            for name, cells in zip(names, columns, strict=True)
        }


def read(stream: BinaryIO | None, path: Path, read_options: ReadOptions) -> ParquetCloud:
    """Read a file, or a directory of parts. A column of numeric lists is a 2-D field."""
    try:
        parts, partition_schema = _find_parts(path)
        file_size = sum(part.path.stat().st_size for part in parts)
        chunks = [chunk for part in parts for chunk in part.list_chunks()]
        size = sum(max(8 * chunk.num_values, chunk.total_uncompressed_size) for chunk in chunks)
        row_count = sum(part.metadata.num_rows for part in parts)
        size = max(size, 8 * row_count * parts[0].metadata.num_columns)
        check_decompressed_size(path, file_size, size, _MAX_RATIO)
        unit = _choose_int96_unit(parts, path)
        schema = _read_schema(parts, unit, path)
        schema = pa.schema([*schema, *partition_schema], schema.metadata)
        names = make_unique_names(schema.names, range(len(schema)))
        cloud = ParquetCloud(path, {}, [], [], parts, schema, names, unit)
        _read_fields(cloud, row_count, file_size, size, read_options)
        for name, field in zip(names, schema, strict=True):
            if name in cloud.fields and cloud.fields[name].ndim == 1:
                _refine_field(cloud, name, field, read_options)
    except _CORRUPTION_ERRORS as error:
        raise FileError(path, f"truncated or damaged ({error})") from error
    cloud.extras = [f"column {name}" for name in names if name not in cloud.fields]
    cloud.notes += [
        f"{extra} holds neither numbers, text nor full vectors" for extra in cloud.extras
    ]
    return cloud


def _find_parts(path: Path) -> tuple[list[_Part], pa.Schema]:
    """Return the files of `path` in name order, and its Hive partition columns."""
    if not path.is_dir():
        return [_Part(path, {}, _read_metadata(path))], pa.schema([])
    if path.suffix.lower() != ".parquet" and not any(path.rglob("*.parquet")):
        raise FileError(path, "Is a directory, and contains no .parquet files")
    import pyarrow.dataset

    dataset = pyarrow.dataset.dataset(path, format="parquet", partitioning="hive")
    parts, keys = [], pa.schema([])
    for fragment in sorted(dataset.get_fragments(), key=lambda fragment: fragment.path):
        stored = fragment.physical_schema.names
        keys = pa.schema([field for field in dataset.schema if field.name not in stored])
        values = pyarrow.dataset.get_partition_keys(fragment.partition_expression)
        partition = {name: values.get(name) for name in keys.names}
        parts.append(_Part(Path(fragment.path), partition, _read_metadata(Path(fragment.path))))
    if not parts:
        raise FileError(path, "the directory contains no Parquet files")
    return parts, keys


def _read_metadata(path: Path) -> pq.FileMetaData:
    # Arrow aborts the process if Python accesses a damaged column chunk's metadata, but raises if
    # a reader does. Pre-buffering makes the reader visit every chunk before the first row.
    with pq.ParquetFile(path, pre_buffer=True) as file:
        next(file.iter_batches(1, use_threads=False), None)
        return file.metadata


def _read_schema(parts: list[_Part], int96_unit: str, path: Path) -> pa.Schema:
    schemas = []
    for part in parts:
        with part.open(coerce_int96_timestamp_unit=int96_unit) as file:
            schemas.append(file.schema_arrow)
        if not schemas[-1].equals(schemas[0]):
            names = part.path.name, parts[0].path.name
            raise FileError(path, "{} has other columns or types than {}".format(*names))
    return schemas[0]


def _choose_int96_unit(parts: list[_Part], path: Path) -> str:
    """Return "us" if an INT96 timestamp overflows nanoseconds (years 1678 to 2262), else "ns"."""
    overflows = has_nanoseconds = False
    for part in parts:
        for name in {c.path_in_schema for c in part.list_chunks() if c.physical_type == "INT96"}:
            ticks = []
            for unit in "ns", "us":
                with part.open(coerce_int96_timestamp_unit=unit) as file:
                    columns = file.read([name]).columns
                cells = columns[0].combine_chunks()
                while cells.type.num_fields:  # Descend to the only leaf that was read.
                    cells = cells.field(0) if pa.types.is_struct(cells.type) else cells.values
                ticks.append(numbers.to_numpy(cells.drop_null().cast(pa.int64())))
            overflows |= bool((ticks[0] // 1000 != ticks[1]).any())
            is_date = ticks[1] > _MIN_MICROSECONDS
            has_nanoseconds |= bool((ticks[0] != ticks[1] * 1000)[is_date].any())
    if overflows and has_nanoseconds:
        raise FileError(path, "INT96 timestamps have both nanoseconds and years outside 1678-2262")
    return "us" if overflows else "ns"


def _read_fields(
    cloud: ParquetCloud, row_count: int, file_size: int, size: int, read_options: ReadOptions
) -> None:
    """Fill `cloud.fields`. `size` is the decompressed size before dictionaries are expanded."""
    fields, unsupported, start = cloud.fields, set(), 0
    for batch in cloud.iterate_batches(range(len(cloud.names)), keeps_dictionaries=True):
        for cells in batch:
            if pa.types.is_dictionary(cells.type) and is_text(cells.dictionary):
                size += pc.sum(pc.binary_length(cells.dictionary).take(cells.indices)).as_py() or 0
        check_decompressed_size(cloud.path, file_size, size, _MAX_RATIO)
        columns = {
            name: _convert_cells(cells, name in read_options.categorical)
            for name, cells in zip(cloud.names, batch, strict=True)
        }
        row_bytes = sum(values[:1].nbytes for values in columns.values() if values is not None)
        stop = start + len(batch[0]) if batch else start
        if stop > row_count:
            break
        for name, values in columns.items():
            if values is not None and not start:
                shape, use_temporary_file = (
                    (row_count, *values.shape[1:]),
                    row_bytes * row_count > LARGE_BYTES,
                )
                fields[name] = allocate_host_array(
                    shape, values.dtype, use_temporary_file=use_temporary_file
                )
            if values is None or name in unsupported or values.shape[1:] != fields[name].shape[1:]:
                unsupported.add(name)
            else:
                fields[name][start:stop] = values
        start = stop
    if start != row_count:
        raise FileError(cloud.path, f"damaged: the row groups do not hold {row_count:,} rows")
    cloud.fields = {name: values for name, values in fields.items() if name not in unsupported}


def _convert_cells(cells: pa.Array, is_categorical: bool) -> np.ndarray | None:
    """Return floats, text objects, or None for a type that is neither."""
    kind = cells.type
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        flat, lengths = _convert_cells(cells.flatten(), False), pc.list_value_length(cells).unique()
        if (
            flat is None
            or flat.ndim > 1
            or not is_numeric(flat)
            or len(lengths) > 1
            or not len(flat)
        ):
            return None
        return flat.reshape(len(cells), -1)
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    if is_number and not is_categorical:
        float_type = pa.float32() if kind in (pa.float16(), pa.float32()) else pa.float64()
        return numbers.to_numpy(cells.cast(float_type, safe=False))
    if isinstance(kind, _WkbType):
        return None
    try:
        text = cells if pa.types.is_dictionary(kind) else cells.cast(pa.large_string())
        codes, categories = encode_text(text, ["nan"] * is_number)
    except pa.ArrowException:
        return None
    return categories.take(codes)


def _refine_field(
    cloud: ParquetCloud, name: str, field: pa.Field, read_options: ReadOptions
) -> None:
    """Parse text that is declared numeric, and keep long integers distinct."""
    values, mark = cloud.fields[name], (field.metadata or {}).get(_DECIMAL_KEY)
    if not is_numeric(values):
        if (
            mark in (b".", b",") and name not in read_options.categorical
        ) or name in read_options.numeric:
            cells = cloud.read_cells([name])[name].cast(pa.large_string()).fill_null("")
            rows = np.arange(len(cells))
            options = ReadOptions(decimal="," if mark == b"," else ".", numeric=[name])
            parsed = parse_columns(
                Grid(cells, np.ones_like(rows), rows + 1, ()), rows, {name: 0}, options, ""
            )
            cloud.fields |= parsed.fields
            cloud.faults |= parsed.errors
            cloud.lossy |= parsed.lossy
    elif (
        not pa.types.is_floating(field.type) and np.fmax.reduce(np.abs(values)) >= MAX_EXACT_INTEGER
    ):
        cloud.lossy.add(name)
        distinct_count = pc.count_distinct(cloud.read_cells([name])[name]).as_py()
        if name not in read_options.numeric and distinct_count > len(
            np.unique(values[values == values])
        ):
            cloud.fields[name] = cloud.read_text(name)


def create_encoder(cloud: Cloud, path: Path, schema: Schema) -> Encoder:
    """Parquet keeps every column's type and codec, and the file's metadata."""
    if isinstance(cloud, ParquetCloud):
        return lambda stream, added: _copy_with_columns(cloud, stream, added)
    columns = export_columns(cloud, path, schema, infer_types=True)
    mark = cloud.decimal if isinstance(cloud, TableCloud) else "."

    def encode(stream: BinaryIO, added: AddedColumns) -> None:
        table = pa.table(columns | added)
        fields = [
            field.with_metadata({_DECIMAL_KEY: mark})
            if is_text(field)
            and field.name in {*columns} & {*cloud.fields}
            and is_numeric(cloud.fields[field.name])
            else field
            for field in table.schema
        ]
        pq.write_table(pa.table(table.columns, pa.schema(fields)), stream)

    return encode


def _copy_with_columns(cloud: ParquetCloud, stream: BinaryIO, added: AddedColumns) -> None:
    kept = [index for index, name in enumerate(cloud.names) if name not in added]
    new_fields = [pa.field(name, pa.array(values[:1]).type) for name, values in added.items()]
    schema = pa.schema([*map(cloud.schema.field, kept), *new_fields], cloud.schema.metadata)
    chunks = [chunk for part in cloud.parts for chunk in part.list_chunks()]
    names = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4", "UNKNOWN": "LZ4"}
    codecs = {c.path_in_schema: names.get(c.compression, c.compression) for c in chunks}
    default_codec = next(iter(codecs.values()), "SNAPPY")
    compression = (
        default_codec
        if len({*codecs.values()}) < 2
        else dict.fromkeys(schema.names, default_codec) | codecs
    )
    # Arrow's option applies to every timestamp column, and wraps dates before the year 1.
    int96_names = {chunk.path_in_schema for chunk in chunks if chunk.physical_type == "INT96"}
    timestamps = [field.name for field in schema if pa.types.is_timestamp(field.type)]
    is_int96 = bool(int96_names) and int96_names >= set(timestamps)
    if is_int96 and cloud.int96_unit == "us":
        columns = cloud.read_cells([n for n in timestamps if n in cloud.names]).values()
        is_int96 = all(
            (pc.min(c.cast(pa.int64())).as_py() or 0) > _MIN_MICROSECONDS for c in columns
        )
    options = {"compression": compression, "use_deprecated_int96_timestamps": is_int96}
    with pq.ParquetWriter(stream, schema, **options) as writer:
        start = 0
        for batch in cloud.iterate_batches(range(len(cloud.names))):
            rows = slice(start, start := start + len(batch[0]))
            cells = [
                *(batch[index] for index in kept),
                *(pa.array(v[rows]) for v in added.values()),
            ]
            writer.write_batch(pa.record_batch(cells, schema=schema))
