"""New tables as delimited text."""

import csv
import io
import re
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from iadgpu.io._atomic import check_destination, open_atomic
from iadgpu.io._cloud import FileError

BLOCK_ROWS = 1 << 14


def check_table(path: Path, source: Path | None) -> None:
    """Raise `FileError` if a table cannot be written to `path`."""
    check_destination(path, source=source)
    if path.suffix.lower() != ".csv":
        raise FileError(path, "a table's name must end in .csv")


def write_table(path: Path, columns: dict[str, Any]) -> None:
    """Write a header and the rows atomically. Floats read back to the same bits."""
    with open_atomic(path) as stream:
        write_rows(stream, columns, ",")


def write_rows(
    stream: BinaryIO, columns: dict[str, Any], delimiter: str, *, has_header: bool = True
) -> None:
    """Write `columns`, which are NumPy or Arrow arrays, to `stream` as UTF-8."""
    for start in range(0, max(len(next(iter(columns.values()))), 1), BLOCK_ROWS):
        text = io.StringIO(newline="")
        writer = csv.writer(text, delimiter=delimiter)
        if has_header and not start:
            writer.writerow(map(escape_formula, columns))
        block = (list_cells(column[start : start + BLOCK_ROWS]) for column in columns.values())
        writer.writerows(zip(*(map(escape_formula, cells) for cells in block), strict=True))
        stream.write(text.getvalue().encode())


def list_cells(column: Any) -> list[Any]:
    """Return a NumPy or Arrow column as Python numbers, booleans, strings and None."""
    if isinstance(column, pa.Array):
        kind = column.type
        if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_()):
            column = column.cast(pa.large_string())
    return column.tolist()


def escape_formula(cell: Any) -> Any:
    """Prefix an apostrophe if `cell` is text that a spreadsheet would evaluate as a formula."""
    if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")):
        is_number = re.fullmatch(r"[+-][-$€£¥₽]?[\d.,\s]*([eE][+-]?\d+)?[%$€£¥₽]?|-+|-inf", cell)
        return cell if is_number else "'" + cell
    return cell
