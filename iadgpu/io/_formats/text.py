"""Delimited text: CSV, TSV and XYZ, gzipped or not. Output repeats each line as it was written."""

import codecs
import gzip
import io
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import chardet
import numpy as np
import pyarrow as pa

from iadgpu.io._cloud import (
    LABEL,
    AddedColumns,
    Cloud,
    Encoder,
    FileError,
    ReadOptions,
    Schema,
    format_names,
    get_format_suffix,
    is_numeric,
)
from iadgpu.io._limits import read_gzip
from iadgpu.io._table.columns import name_columns
from iadgpu.io._table.csv_writer import escape_formula, write_rows
from iadgpu.io._table.export import export_columns
from iadgpu.io._table.grid_cloud import GridCloud
from iadgpu.io._table.numbers import match_regex
from iadgpu.io._table.records import find_layout
from iadgpu.io._table.tokenizer import detect_delimiter, sample_lines, tokenize_text

# What spreadsheets and Windows write. Among all code pages, a few accents could be any.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_ENCODINGS += [f"cp{page}" for page in (*range(1250, 1258), 932, 949)] + ["gb18030", "big5"]
# With these codecs a byte-order mark stays in the text, and is written back with it.
_BOM_CODECS = {"ascii": "utf-8", "utf-8-sig": "utf-8", "utf-16": "utf-16-{}", "utf-32": "utf-32-{}"}
_DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": "\t", ".xyz": " "}
_LINE_END = "\r\n\x1a"


@dataclass(eq=False, repr=False)
class TextCloud(GridCloud):
    """The decompressed bytes of a text file, and its dialect."""

    data: bytes
    delimiter: str
    encoding: str
    is_code_page_guessed: bool
    allows_quotes: bool

    def check_conversion(self, path: Path) -> None:
        if self.is_code_page_guessed:
            raise _make_encoding_error(self, path)


def _make_encoding_error(cloud: TextCloud, path: Path) -> FileError:
    return FileError(
        path,
        f"the code page of {cloud.path.name} is a guess ({cloud.encoding}), so its text could be "
        "garbled; set --encoding, as in --encoding cp1250",
    )


def read(stream: BinaryIO, path: Path, read_options: ReadOptions) -> TextCloud:
    """Read a table. Unless `read_options` names the encoding, chardet detects it."""
    try:
        is_gzip = path.suffix.lower() == ".gz"
        data = read_gzip(stream, path) if is_gzip else stream.read()
        encoding = (
            read_options.encoding
            or chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)[
                "encoding"
            ]
        )
        encoding = codecs.lookup(encoding or "utf-8").name
        order = "be" if data.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)) else "le"
        encoding = _BOM_CODECS.get(encoding, encoding).format(order)
        is_ascii = encoding == "utf-8" and data.isascii()
        utf8 = data if is_ascii else data.decode(encoding).removeprefix("\ufeff").encode()
        utf8 = utf8.rstrip(b"\x1a")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise FileError(path, f"truncated or damaged ({error})") from error
    except (UnicodeError, LookupError) as error:
        raise FileError(path, f"not text ({error}); set --encoding") from error

    sample, delimiter = sample_lines(utf8), read_options.delimiter
    if hint := re.match(rb"sep=([ -!#-~\t]) *[\r\n]", utf8):  # Excel's own.
        delimiter = delimiter or hint[1].decode()
        read_options = read_options._replace(skip_lines=[1, *read_options.skip_lines])
    delimiter = delimiter or detect_delimiter(sample, get_format_suffix(path))
    grid = tokenize_text(utf8, sample, delimiter, path, read_options)
    layout = find_layout(grid, path, read_options, has_empty_cells=delimiter != " ")
    indices, axes = name_columns(grid, layout), []
    if layout.header is None and indices:
        names, last_cells = list(indices), grid.get_column(max(indices.values()), layout.rows)
        if len(names) > 1 and _has_signed_labels(last_cells):
            names[-1] = LABEL
        if get_format_suffix(path) == ".xyz":
            axes = [axis for axis, name in zip("xyz", names, strict=False) if name != LABEL]
        indices = dict(zip(axes + names[len(axes) :], indices.values(), strict=True))
    is_guessed = not read_options.encoding and not encoding.startswith("utf")
    dialect = delimiter, encoding, is_guessed, read_options.quote != "none"
    cloud = TextCloud(path, {}, axes, [], grid, layout, indices, data, *dialect)
    cloud.parse_fields(read_options, {",": "", ";": ".,"}.get(delimiter, ","))
    cloud.notes.insert(0, f"{encoding}, delimiter {delimiter!r}, decimal {cloud.decimal!r}")
    return cloud


def _has_signed_labels(cells: pa.Array) -> bool:
    """Return whether `cells` are labels as `_format_cells` writes them to a headerless file."""
    pattern = r"^(\+\d+|-[12])$"
    if not match_regex(cells[:1], pattern).all():
        return False
    return bool(match_regex(cells, pattern).all() and match_regex(cells, r"^\+0$").any())


def create_encoder(cloud: Cloud, path: Path, schema: Schema) -> Encoder:
    """Text keeps its dialect, unless the suffix of `path` requires another delimiter."""
    suffix, source, columns = get_format_suffix(path), None, {}
    if isinstance(cloud, TextCloud) and (
        suffix in (get_format_suffix(cloud.path), ".txt")
        or (cloud.delimiter == _DELIMITERS[suffix] and suffix != ".xyz")
    ):
        source = cloud
    else:
        columns = export_columns(cloud, path, schema, infer_types=False)
        if suffix == ".xyz":
            _check_xyz(cloud, columns, path)

    def write_text(stream: Any, added: AddedColumns) -> None:
        if source is None:
            write_rows(stream, columns | added, _DELIMITERS[suffix], has_header=suffix != ".xyz")
            return
        try:
            stream.write("".join(_add_columns(source, added, path)).encode(source.encoding))
        except UnicodeEncodeError as error:
            cause = f"{source.encoding} has no {error.object[error.start]!r}"
            raise FileError(path, f"{cause}; write .xlsx or .parquet") from error

    def encode(stream: BinaryIO, added: AddedColumns) -> None:
        if path.suffix.lower() != ".gz":
            return write_text(stream, added)
        with gzip.GzipFile("", "wb", 6, stream, mtime=0) as compressed:
            write_text(compressed, added)

    return encode


def _check_xyz(cloud: Cloud, columns: dict[str, pa.Array], path: Path) -> None:
    """Raise `FileError` unless position alone, without a header or quotes, identifies each cell."""
    axes = [name for field in cloud.defaults() for name in cloud.columns(field)][:3]
    if (
        len(axes) < 3
        or list(columns)[:3] != axes
        or not all(map(is_numeric, cloud.select(axes).values()))
    ):
        cause = (
            f"an .xyz file starts with 3 coordinates, not with {format_names(list(columns)[:3])}"
        )
        raise FileError(path, f"{cause}; write .csv")
    for name, cells in columns.items():
        is_number = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
        if cells.null_count or (
            not is_number and match_regex(cells.cast(pa.large_string()), r'^$|[\s"]').any()
        ):
            cause = f"column {name} has an empty cell or a space, which would shift the columns"
            raise FileError(path, f"{cause} of an .xyz file; write .csv")


def _add_columns(cloud: TextCloud, added: AddedColumns, path: Path) -> list[str]:
    """Return the lines, with each added column appended or replacing the column of its name."""
    grid, layout, delimiter = cloud.grid, cloud.layout, cloud.delimiter
    text = cloud.data.decode(cloud.encoding)
    lines = io.StringIO(text, newline="").readlines()
    rows = layout.rows if layout.header is None else np.append(layout.header, layout.rows)
    bounds = np.append(grid.lines - 1, len(lines))
    spans = list(zip(bounds[rows].tolist(), bounds[rows + 1].tolist(), strict=True))
    records = ["".join(lines[start:stop]) for start, stop in spans]
    bodies = [record.rstrip(_LINE_END) for record in records]
    ends = [record[len(body) :] for record, body in zip(records, bodies, strict=True)]
    shifts = (rows == layout.header) * layout.header_shift
    lengths = grid.lengths[rows] + shifts
    padding = (max(layout.width, lengths.max()) - lengths).tolist()
    filler = " NaN" if delimiter == " " else delimiter
    bodies = [body + filler * count for body, count in zip(bodies, padding, strict=True)]
    # Replacing from right to left keeps the positions of the remaining columns valid.
    for name in sorted(added, key=lambda name: -cloud.indices.get(name, -1)):
        is_at_risk = cloud.is_code_page_guessed and added[name].dtype.kind == "U"
        if is_at_risk and any(not c.isascii() and c not in text for c in np.unique(added[name])):
            raise _make_encoding_error(cloud, path)
        cells = _format_cells(cloud, name, added[name], path)
        if name not in cloud.indices:
            bodies = [f"{body}{delimiter}{cell}" for body, cell in zip(bodies, cells, strict=True)]
            continue
        for position, (row, shift) in enumerate(zip(rows.tolist(), shifts.tolist(), strict=True)):
            column = cloud.indices[name] - shift
            bodies[position] = _replace_cell(cloud, row, column, bodies[position], cells[position])
    for (start, stop), body, end in zip(spans, bodies, ends, strict=True):
        lines[start:stop] = [body + end] + [""] * (stop - start - 1)
    return lines


def _replace_cell(cloud: TextCloud, row: int, column: int, record: str, cell: str) -> str:
    """Replace one cell of `record`, located by counting the delimiters in the cells before it."""
    is_blank_delimited = cloud.delimiter == " "
    separator = r"[ \t]+" if is_blank_delimited else re.escape(cloud.delimiter)
    body = record.lstrip("\ufeff \t" if is_blank_delimited else "\ufeff")
    counts = [0] * (column + 1)
    if '"' in body:
        grid = cloud.grid
        cells = grid.cells.take(row + grid.row_count * np.arange(column + 1)).to_pylist()
        counts = [len(re.findall(separator, text)) for text in cells]
    parts, first = re.split(f"({separator})", body), column + sum(counts[:-1])
    parts[2 * first : 2 * (first + counts[-1]) + 1] = [cell]
    return record[: len(record) - len(body)] + "".join(parts)


def _format_cells(cloud: TextCloud, name: str, values: np.ndarray, path: Path) -> list[str]:
    """Return the title, if the table has a header, and `values` in the table's dialect."""

    def quote_cell(cell: str) -> str:
        cell = escape_formula(cell)
        if not re.search(special, cell) and (cell or cloud.delimiter != " "):
            return cell
        if not cloud.allows_quotes:
            raise FileError(path, f"{cell!r} cannot be written with --quote none")
        return '"{}"'.format(cell.replace('"', '""'))

    special = "[\r\n{}{}]".format(re.escape(cloud.delimiter), '"' * cloud.allows_quotes)
    cells = list(map(str, values.tolist()))
    if values.dtype.kind == "f":
        cells = [cell.replace(".", cloud.decimal) for cell in cells]
    if values.dtype.kind not in "iu":
        cells = list(map(quote_cell, cells))
    if cloud.layout.header is not None:
        return [quote_cell(name), *cells]
    # Without a title, the explicit sign keeps a later run from clustering these labels.
    is_signed = name == LABEL and len(cloud.coordinates) < 3
    return [f"{label:+}" for label in values.tolist()] if is_signed else cells
