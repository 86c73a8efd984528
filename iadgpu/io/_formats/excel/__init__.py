"""Workbooks: .xlsx and .xlsm, which are also written, and .xls and .ods. calamine reads values."""

import datetime
import io
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from lxml import etree
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum
from xlsxwriter.utility import xl_col_to_name, xl_rowcol_to_cell

from iadgpu.io._cloud import (
    AddedColumns,
    Cloud,
    Encoder,
    FileError,
    ReadOptions,
    Schema,
    format_names,
    get_format_suffix,
)
from iadgpu.io._formats.excel import package, writer
from iadgpu.io._limits import check_decompressed_size
from iadgpu.io._table.columns import name_columns
from iadgpu.io._table.export import export_columns
from iadgpu.io._table.grid import EXTENT_LIMIT, Grid, exceeds_extent_limit
from iadgpu.io._table.grid_cloud import GridCloud
from iadgpu.io._table.records import find_layout

_CORRUPTION_ERRORS = (
    CalamineError,
    zipfile.BadZipFile,
    zlib.error,
    etree.LxmlError,
    EOFError,
    RuntimeError,
)
_XML_ERRORS = (KeyError, ValueError, OverflowError, AttributeError, TypeError)
_WRITABLE = (".xlsx", ".xlsm")


@dataclass(eq=False, repr=False)
class ExcelCloud(GridCloud):
    """The workbook's bytes, and the typed values of the table's sheet by column."""

    data: bytes
    sheet: str
    typed_columns: list[list[Any]]
    uncached_formulas: list[tuple[int, int]]

    def read_cells(self, names: Sequence[str]) -> dict[str, pa.Array]:
        """A column whose cells share a type keeps it, and any other is text."""
        columns, rows = super().read_cells(names), self.layout.rows.tolist()
        for name in names:
            source = self.typed_columns[self.indices[name]]
            cells = [None if source[row] == "" else source[row] for row in rows]
            types = set(map(type, cells)) - {type(None)}
            if types and types <= {int, float}:
                is_integer = all(not cell or (cell % 1 == 0 and abs(cell) < 1e15) for cell in cells)
                numbers = pa.array([cell and float(cell) for cell in cells], pa.float64())
                columns[name] = numbers.cast(pa.int64()) if is_integer else numbers
            elif types in ({bool}, {datetime.date}, {datetime.datetime}, {datetime.time}):
                columns[name] = pa.array(cells)
        return columns

    def check_conversion(self, path: Path) -> None:
        for row, column in self.uncached_formulas[:1]:
            raise FileError(self.path, _describe_uncached_formula(row, column))


def _describe_uncached_formula(row: int, column: int) -> str:
    return (
        f"the formula in cell {xl_rowcol_to_cell(row, column)} has no cached result; "
        "recalculate and save the workbook in a spreadsheet program"
    )


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except FileError:
        raise
    except BaseException as error:
        # A Rust panic, whose class cannot be imported.
        is_panic = type(error).__name__ == "PanicException"
        if not (is_panic or isinstance(error, (*_CORRUPTION_ERRORS, *_XML_ERRORS))):
            raise
        raise FileError(path, f"truncated or damaged ({error})") from error


def read(stream: BinaryIO, path: Path, read_options: ReadOptions) -> ExcelCloud:
    """Read the sheet that `read_options` names, or else the visible one with most cells."""
    data = stream.read()
    with _translate_errors(path):
        scans = _scan_sheets(data, path)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        if read_options.sheet not in (None, *book.sheet_names):
            choices = format_names(book.sheet_names, 40)
            raise FileError(
                path, f"there is no sheet {read_options.sheet!r}; --sheet takes {choices}"
            )
        for name in book.sheet_names if not scans else ():  # An .xls sheet is at most 65,536 × 256.
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            rows, columns = (index + 1 for index in sheet.end or (-1, -1))
            count = sum(len(row) - row.count("") for row in sheet.iter_rows()) if rows else 0
            scans[name] = package.SheetScan(count, rows, columns, [])
        visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        name = read_options.sheet or max(visible or scans, key=lambda name: scans[name].cell_count)
        _check_extent(name, scan := scans[name], path)
        sheet = book.get_sheet_by_name(name, load_merged_cells=scan.merged_ranges is None)
        values = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        merged_ranges = (
            sheet.merged_cell_ranges if scan.merged_ranges is None else scan.merged_ranges
        )
    if not values or not values[0]:
        raise FileError(path, f"sheet {name} is empty")
    typed_columns = list(map(list, zip(*values, strict=True)))
    grid = _build_grid(typed_columns, read_options)
    layout = find_layout(grid, path, read_options)
    if _fill_merged_cells(typed_columns, merged_ranges, layout.header, layout.rows):
        grid = _build_grid(typed_columns, read_options)
        layout = layout._replace(
            titles=[] if layout.header is None else grid.get_row(layout.header)
        )
    indices, records = name_columns(grid, layout), set(layout.rows.tolist())
    formulas = [(row, column) for row, column in scan.uncached_formulas if row in records]
    other_sheets = [
        f"sheet {other}" for other in scans if scans[other].cell_count and other != name
    ]
    cloud = ExcelCloud(
        path, {}, [], other_sheets, grid, layout, indices, data, name, typed_columns, formulas
    )
    cloud.parse_fields(read_options, ",")
    first_formulas = {column: row for row, column in reversed(formulas)}
    for field, column in indices.items():
        if column in first_formulas:
            cloud.faults[field] = _describe_uncached_formula(first_formulas[column], column)
            cloud.faults[field] += ", or use --exclude"
            if not grid.flags[column, layout.rows].any():
                cloud.structural[field] = "formulas without cached results"
    choice = f" of {len(other_sheets) + 1}; --sheet takes another" if other_sheets else ""
    cloud.notes.insert(0, f"sheet {name}{choice}")
    return cloud


def _scan_sheets(data: bytes, path: Path) -> dict[str, package.SheetScan]:
    """Check the size limits of a ZIP-based workbook, and measure its sheets."""
    if not data.startswith(b"PK"):
        return {}
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_decompressed_size(path, len(data), sum(m.file_size for m in archive.infolist()))
        if "content.xml" not in archive.namelist():
            parts = package.find_sheet_parts(archive)
            return {name: package.scan_xlsx_sheet(archive.read(p)) for name, p in parts.items()}
        scans = package.scan_ods_sheets(archive.read("content.xml"))
    for name, scan in scans.items():  # calamine loads every sheet of an .ods file.
        _check_extent(name, scan, path)
    return scans


def _check_extent(name: str, scan: package.SheetScan, path: Path) -> None:
    if exceeds_extent_limit(scan.row_count, scan.column_count, scan.cell_count):
        corner = f"{xl_col_to_name(min(scan.column_count, 2**20) - 1)}{scan.row_count}"
        cause = f"sheet {name} has {scan.cell_count:,} cells but extends to {corner}"
        raise FileError(path, f"{cause}, and {EXTENT_LIMIT}; delete the stray cell")


def _build_grid(columns: list[list[Any]], read_options: ReadOptions) -> Grid:
    cells, row_count = list(chain.from_iterable(columns)), len(columns[0])
    text = pa.array([c if type(c) is str else _format_value(c) for c in cells], pa.large_string())
    is_number = np.array([type(cell) is float for cell in cells])
    lengths, lines = np.full(row_count, len(columns)), np.arange(row_count) + 1
    return Grid(text, lengths, lines, read_options.missing, is_number)


def _format_value(value: Any) -> str:
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e15 else repr(value)
    if isinstance(value, CellError):
        return value.value
    return str(value).upper() if isinstance(value, bool) else str(value)


def _fill_merged_cells(
    columns: list[list[Any]], ranges: list[package.CellRange], header: int | None, rows: np.ndarray
) -> bool:
    """Copy each merged value to the records and titles that it covers. Return whether any did."""
    is_changed, rows = False, rows if header is None else np.append(header, rows)
    for (top, left), (bottom, right) in ranges:
        if left < len(columns) and top < len(columns[0]):
            covered = rows[np.searchsorted(rows, top) : np.searchsorted(rows, bottom, "right")]
            for column in columns[left : right + 1]:
                for row in covered.tolist():
                    column[row], is_changed = columns[left][top], True
    return is_changed


def create_encoder(cloud: Cloud, path: Path, schema: Schema) -> Encoder:
    """A workbook keeps everything. Any other table becomes a new .xlsx, where text stays text."""
    suffix = get_format_suffix(path)
    if isinstance(cloud, ExcelCloud) and get_format_suffix(cloud.path) == suffix in _WRITABLE:

        def add_columns(stream: BinaryIO, added: AddedColumns) -> None:
            with _translate_errors(cloud.path):
                arguments = cloud.data, cloud.sheet, cloud.layout, cloud.indices, added, path
                writer.add_columns(stream, *arguments)

        return add_columns
    if suffix != ".xlsx":
        raise FileError(path, f"a new {suffix} file cannot be written; write .xlsx")
    if get_format_suffix(cloud.path) == ".xlsm":
        raise FileError(path, "an .xlsx file would lose the input's macros; write .xlsm")
    columns = export_columns(cloud, path, schema, infer_types=True)
    if len(cloud) >= writer.MAX_ROWS or len(columns) + len(schema) > writer.MAX_COLUMNS:
        limits = f"{writer.MAX_ROWS - 1:,} rows of {writer.MAX_COLUMNS:,} columns"
        raise FileError(path, f"a sheet holds {limits}; write .csv or .parquet")
    return lambda stream, added: writer.write_new_workbook(stream, columns | added, path)
