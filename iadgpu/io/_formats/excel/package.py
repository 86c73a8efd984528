"""The XML parts of a workbook, for what calamine does not report.

calamine allocates a sheet's whole bounding rectangle, so its extent is measured here first.
"""

import posixpath
import re
import zipfile
from typing import Any, NamedTuple

from lxml import etree
from xlsxwriter.utility import xl_cell_to_rowcol

CellRange = tuple[tuple[int, int], tuple[int, int]]
"""The inclusive first and last (row, column), from 0."""

_CELL = rb"<(?:\w+:)?c\b(?:[^<>]*?\sr=[\"']([A-Za-z]{1,7})(\d{1,10})[\"'])?[^<>]*+(?<!/)>"
_CELL_WITH_CONTENT = re.compile(_CELL + rb"(?!\s*</)")
_UNCACHED_FORMULA = re.compile(
    _CELL + rb"\s*<(?:\w+:)?f\b[^<>]*+>(?:[^<]*+</(?:\w+:)?f>)?\s*"
    rb"(?:<(?:\w+:)?v\s*/>|<(?:\w+:)?v></(?:\w+:)?v>)?\s*</(?:\w+:)?c>"
)
_ROW_NUMBER = re.compile(rb"<(?:\w+:)?row\b[^<>]*?\sr=[\"'](\d{1,10})")
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


class SheetScan(NamedTuple):
    """The extent of the non-empty cells of a sheet, counted from A1."""

    cell_count: int
    row_count: int
    column_count: int
    uncached_formulas: list[tuple[int, int]]  # The (row, column) of formulas without a result.
    merged_ranges: list[CellRange] | None = None  # None if calamine reports them.


def parse_xml(data: bytes) -> Any:
    """Return the root element. Entities are not resolved."""
    return etree.fromstring(data, etree.XMLParser(resolve_entities=False, huge_tree=True))


def read_relationships(archive: zipfile.ZipFile, part: str) -> dict[str, str]:
    """Return the part name of each relationship ID of `part`."""
    directory, name = posixpath.split(part)
    links = parse_xml(archive.read(f"{directory}/_rels/{name}.rels")).iter("{*}Relationship")
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    return {
        key: posixpath.normpath(posixpath.join("/", directory, target))[1:]
        for key, target in targets.items()
    }


def get_relationship_id(element: Any) -> str:
    """Return the r:id attribute, whose namespace differs between strict and transitional files."""
    return next((value for key, value in element.items() if key.endswith("}id")), "")


def find_sheet_parts(archive: zipfile.ZipFile) -> dict[str, str]:
    """Return the part name of each sheet of an .xlsx file, in workbook order."""
    parts = read_relationships(archive, "xl/workbook.xml")
    sheets = parse_xml(archive.read("xl/workbook.xml")).iter("{*}sheet")
    return {sheet.get("name"): parts[get_relationship_id(sheet)] for sheet in sheets}


def parse_range(reference: str) -> CellRange:
    """Parse a reference such as A1:C9 or B2."""
    first, _, last = reference.upper().partition(":")
    return xl_cell_to_rowcol(first), xl_cell_to_rowcol(last or first)


def _parse_column(letters: bytes) -> int:
    return sum((code - 64) * 26**power for power, code in enumerate(letters.upper()[::-1])) - 1


def scan_xlsx_sheet(xml: bytes) -> SheetScan:
    """Measure a worksheet part. Regular expressions are several times faster than parsing it."""
    cells = _CELL_WITH_CONTENT.findall(xml)
    rows, columns = {row for _, row in cells}, {column for column, _ in cells}
    column_count = max(map(_parse_column, columns), default=-1) + 1
    if b"" in rows:  # Cells without a reference follow one another.
        fragments = re.split(rb"<(?:\w+:)?row\b", xml)
        rows = {*rows - {b""}, *_ROW_NUMBER.findall(xml), b"%d" % len(fragments)}
        column_count += max(len(re.findall(rb"<(?:\w+:)?c\b", part)) for part in fragments)
    formulas = [
        (int(match[2]) - 1, _parse_column(match[1]))
        for match in (_UNCACHED_FORMULA.finditer(xml) if re.search(rb"[<:]f[ >]", xml) else ())
        if match[1] and not re.match(rb"[^>]*\st=[\"']str", match[0])  # The result is "".
    ]
    return SheetScan(len(cells), max(map(int, rows), default=0), column_count, formulas)


def scan_ods_sheets(xml: bytes) -> dict[str, SheetScan]:
    """Measure each sheet of an OpenDocument content.xml. A repeated cell is stored once."""
    scans = {}
    for table in parse_xml(xml).iter(f"{_ODS_TABLE}table"):
        cell_count = row_count = column_count = row = 0
        formulas, merged_ranges = [], []
        for row_element in table.iter(f"{_ODS_TABLE}table-row"):
            column, height = 0, _get_count(row_element, "rows-repeated")
            for cell in row_element.iterchildren(f"{_ODS_TABLE}*"):
                width = _get_count(cell, "columns-repeated")
                if len(cell) or any(key.endswith(("value", "value-type")) for key in cell.attrib):
                    cell_count, row_count = cell_count + 1, row + height
                    column_count = max(column_count, column + width)
                elif cell.get(f"{_ODS_TABLE}formula"):
                    formulas.append((row, column))
                spans = _get_count(cell, "rows-spanned"), _get_count(cell, "columns-spanned")
                if spans != (1, 1):
                    merged_ranges.append(
                        ((row, column), (row + spans[0] - 1, column + spans[1] - 1))
                    )
                column += width
            row += height
        scan = SheetScan(cell_count, row_count, column_count, formulas, merged_ranges)
        scans[table.get(f"{_ODS_TABLE}name")] = scan
    return scans


def _get_count(element: Any, name: str) -> int:
    return max(1, int(element.get(f"{_ODS_TABLE}number-{name}", 1)))
