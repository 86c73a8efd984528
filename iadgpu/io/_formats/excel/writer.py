"""Writing .xlsx cells as XML.

Libraries that rewrite a workbook drop its charts and the cached results of its formulas, and
XlsxWriter rounds floats to 16 digits and stages cells in temporary files.
"""

import datetime
import io
import math
import re
import zipfile
from collections.abc import Iterator
from itertools import chain, count
from pathlib import Path
from typing import Any, BinaryIO
from xml.sax.saxutils import escape

import pyarrow as pa
import xlsxwriter
from lxml import etree
from xlsxwriter.utility import xl_col_to_name, xl_range, xl_range_abs

from iadgpu.io._cloud import AddedColumns, FileError
from iadgpu.io._formats.excel import package
from iadgpu.io._table.csv_writer import BLOCK_ROWS, list_cells
from iadgpu.io._table.records import TableLayout

MAX_ROWS, MAX_COLUMNS, MAX_CHARACTERS = 2**20, 2**14, 2**15 - 1
_SHEET_PART, _DATE_STYLE = "xl/worksheets/sheet1.xml", 1
_NAMESPACE = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
_EPOCH, _MIN_DATE = datetime.date(1899, 12, 30), datetime.date(1900, 3, 1)
_NEEDS_ESCAPE = re.compile(r"_(?=x[0-9A-Fa-f]{4}_)|[\x00-\x08\x0b-\x1f\ufffe\uffff]")


def _escape_text(text: str) -> str:
    return _NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def _format_cell(reference: str, value: Any, path: Path) -> str:
    """Return a cell's XML. A number that Excel would round is stored as text."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return f'<c r="{reference}" t="b"><v>{value:d}</v></c>'
    if isinstance(value, datetime.date) and value >= _MIN_DATE:
        return f'<c r="{reference}" s="{_DATE_STYLE}"><v>{(value - _EPOCH).days}</v></c>'
    if (isinstance(value, float) and math.isfinite(value)) or (
        isinstance(value, int) and abs(value) < 1e15
    ):
        return f'<c r="{reference}"><v>{value!r}</v></c>'
    if len(text := str(value)) > MAX_CHARACTERS:
        raise FileError(path, f"cell {reference} exceeds {MAX_CHARACTERS:,} characters; write .csv")
    content = f'<t xml:space="preserve">{escape(_escape_text(text))}</t>'
    return f'<c r="{reference}" t="inlineStr"><is>{content}</is></c>'


def write_new_workbook(stream: BinaryIO, columns: dict[str, Any], path: Path) -> None:
    """Write one sheet with a header and `columns`, which are NumPy or Arrow arrays."""
    with xlsxwriter.Workbook(buffer := io.BytesIO(), {"in_memory": True}) as book:
        book.add_worksheet().write_blank(0, 0, None, book.add_format({"num_format": "yyyy-mm-dd"}))
    letters = [xl_col_to_name(index) for index in range(len(columns))]
    with zipfile.ZipFile(buffer) as template, zipfile.ZipFile(stream, "w", 8) as output:
        for part in template.namelist():
            if part != _SHEET_PART:
                output.writestr(part, template.read(part))
        # Excel rejects ZIP64 headers in a small file. A cell's markup is under 100 bytes.
        size = sum(6 * column.nbytes + 100 * len(column) for column in columns.values())
        with output.open(_SHEET_PART, "w", force_zip64=size > zipfile.ZIP64_LIMIT) as sheet:
            sheet.write(f'<worksheet xmlns="{_NAMESPACE}"><sheetData>'.encode())
            for number, row in enumerate(chain([tuple(columns)], _iterate_rows(columns)), 1):
                pairs = zip(letters, row, strict=True)
                cells = "".join(_format_cell(f"{name}{number}", cell, path) for name, cell in pairs)
                sheet.write(f'<row r="{number}">{cells}</row>'.encode())
            sheet.write(b"</sheetData></worksheet>")


def _iterate_rows(columns: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
    def list_block(block: Any) -> list[Any]:
        if isinstance(block, pa.Array) and block.type == pa.date32():
            try:
                return block.tolist()
            except (OverflowError, ValueError):  # Outside Python's years 1 to 9999.
                pass
        return list_cells(block)

    for start in range(0, len(next(iter(columns.values()))), BLOCK_ROWS):
        blocks = (list_block(column[start : start + BLOCK_ROWS]) for column in columns.values())
        yield from zip(*blocks, strict=True)


def add_columns(
    stream: BinaryIO,
    data: bytes,
    sheet_name: str,
    layout: TableLayout,
    indices: dict[str, int],
    added: AddedColumns,
    path: Path,
) -> None:
    """Copy the workbook `data`, with each added column in its column of `indices` or a free one."""
    with zipfile.ZipFile(io.BytesIO(data)) as source:
        sheet_parts = package.find_sheet_parts(source)
        part = sheet_parts[sheet_name]
        root = package.parse_xml(source.read(part))
        first, last = int(layout.rows[0]), int(layout.rows[-1])
        first = first if layout.header is None else layout.header
        rows = {
            index: element
            for index, element in _number_rows(root)
            if first <= index <= last or index in (first - 1, last + 1)
        }
        tables = _read_tables(source, part, root)
        occupied = _find_occupied_columns(root, rows, first, last)
        for table in tables.values():
            (top, left), (bottom, right) = package.parse_range(table.get("ref"))
            if top <= last and bottom >= first:
                occupied.update(range(left, right + 1))
        free_columns = (index for index in count(layout.width) if index not in occupied)
        positions = {
            name: indices[name] if name in indices else next(free_columns) for name in added
        }
        if (right := max(positions.values())) >= MAX_COLUMNS:
            raise FileError(path, "the sheet has no free column; write .csv or .parquet")
        for name, values in added.items():
            cells = dict(zip(layout.rows.tolist(), values.tolist(), strict=True))
            for index, value in (
                cells | ({first: name} if layout.header is not None else {})
            ).items():
                if index in rows:  # A row that is entirely merged into another may be absent.
                    _set_cell(rows[index], index, positions[name], value, path)

        titles = dict(enumerate(layout.titles)) | {index: name for name, index in positions.items()}
        changed, table_left = {part: root}, min(indices.values())

        def extend_range(element: Any) -> package.CellRange | None:
            """Extend the element's `ref` to the added columns if it covers the records."""
            (top, left), (bottom, old_right) = package.parse_range(element.get("ref", "A1"))
            is_over_records = top <= last and bottom >= first and old_right >= table_left
            if not (is_over_records and left < layout.width and old_right < right):
                return None
            element.set("ref", xl_range(top, left, bottom, right))
            return (top, left), (bottom, old_right)

        covering = [name for name, table in tables.items() if _get_left(table) < layout.width]
        rightmost = max(map(_get_left, tables.values()), default=0)
        for name in covering:
            table = tables[name]
            is_blocked = _get_left(table) < rightmost <= right  # Tables must not overlap.
            if not is_blocked and (old := extend_range(table)):
                for element in table.iter("{*}autoFilter", "{*}sortState"):
                    extend_range(element)
                for index, title in _add_table_columns(
                    table, range(old[1][1] + 1, right + 1), titles
                ):
                    if table.get("headerRowCount") != "0" and old[0][0] in rows:
                        _set_cell(rows[old[0][0]], old[0][0], index, title, path)
                changed[name] = table
        for element in list(root.iter("{*}autoFilter", "{*}sortState")):
            if (old := extend_range(element)) and element.tag.endswith("autoFilter"):
                book = changed["xl/workbook.xml"] = package.parse_xml(
                    source.read("xl/workbook.xml")
                )
                sheet_id = str(list(sheet_parts).index(sheet_name))
                for name in book.iterfind(".//{*}definedName[@name='_xlnm._FilterDatabase']"):
                    if name.get("localSheetId") == sheet_id and name.text:
                        extended = xl_range_abs(*old[0], old[1][0], right)
                        name.text = f"{name.text.rpartition('!')[0]}!{extended}"
        for dimension in root.findall("{*}dimension"):
            root.remove(dimension)  # It is optional, and would now be too narrow.
        with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as output:
            for name in source.namelist():
                if name in changed:
                    output.writestr(
                        name, etree.tostring(changed[name], encoding="UTF-8", standalone=True)
                    )
                else:
                    output.writestr(name, source.read(name))


def _get_left(table: Any) -> int:
    return package.parse_range(table.get("ref"))[0][1]


def _read_tables(source: zipfile.ZipFile, sheet_part: str, root: Any) -> dict[str, Any]:
    """Return the root element of each Excel table of a sheet, by part name."""
    keys = [package.get_relationship_id(element) for element in root.iter("{*}tablePart")]
    parts = package.read_relationships(source, sheet_part) if keys else {}
    return {parts[key]: package.parse_xml(source.read(parts[key])) for key in keys}


def _add_table_columns(table: Any, indices: range, titles: dict[int, str]) -> list[tuple[int, str]]:
    """Declare the columns at `indices`, and return each with the title its header must have."""
    parent, declared = table.find("{*}tableColumns"), []
    for index in indices:
        title = titles.get(index) or f"Column{index + 1}"
        while title.casefold() in {column.get("name", "").casefold() for column in parent}:
            title += "_"
        identifier = str(max((int(column.get("id", 0)) for column in parent), default=0) + 1)
        etree.SubElement(parent, parent.tag[:-1], id=identifier, name=_escape_text(title))
        declared.append((index, title))
    parent.set("count", str(len(parent)))
    return declared


def _number_rows(root: Any) -> Iterator[tuple[int, Any]]:
    index = -1
    for row in root.iterfind("{*}sheetData/{*}row"):
        yield (index := int(row.get("r", index + 2)) - 1), row


def _number_cells(row: Any) -> Iterator[tuple[int, Any]]:
    index = -1
    for cell in row.findall("{*}c"):
        index = package.parse_range(cell.get("r"))[0][1] if cell.get("r") else index + 1
        yield index, cell


def _find_occupied_columns(root: Any, rows: dict[int, Any], first: int, last: int) -> set[int]:
    """Return the columns with a value, a formula or a merged range in rows `first` to `last`."""
    occupied: set[int] = set()
    for index, row in rows.items():
        if first <= index <= last:
            occupied.update(column for column, cell in _number_cells(row) if len(cell))
    for element in root.iter("{*}mergeCell", "{*}f"):
        if element.get("ref"):
            (top, left), (bottom, right) = package.parse_range(element.get("ref"))
            if top <= last and bottom >= first:
                occupied.update(range(left, right + 1))
    return occupied


def _set_cell(row: Any, row_index: int, column: int, value: Any, path: Path) -> None:
    xml = _format_cell(f"{xl_col_to_name(column)}{row_index + 1}", value, path)
    cell = etree.fromstring(f'<row xmlns="{etree.QName(row).namespace}">{xml}</row>')[0]
    position = 0
    for index, existing in _number_cells(row):
        position += index < column
        if index == column:
            if existing.get("s"):
                cell.set("s", existing.get("s"))
            row.remove(existing)
    row.attrib.pop("spans", None)
    row.insert(position, cell)
