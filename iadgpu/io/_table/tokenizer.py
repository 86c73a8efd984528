"""Splitting delimited text into a `Grid`, with Arrow's CSV tokenizer."""

import re
from collections import Counter, defaultdict
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from iadgpu.io._cloud import FileError, ReadOptions
from iadgpu.io._table.grid import EXTENT_LIMIT, MAX_COLUMNS, Grid, exceeds_extent_limit
from iadgpu.io._table.numbers import match_regex, to_numpy

_MAX_RECORD_BYTES = 16 << 20
_SAMPLE_BYTES, _SAMPLE_LINES = 1 << 20, 150
_QUOTED = rb'"[^"]*(?:""[^"]*)*"'
_QUOTE_ADVICE = "correct it, or use --quote none to read quotes as ordinary characters"
_DECIMAL_COMMA_NUMBER = r"[+-]?\d+(,\d+)?([eE][+-]?\d+)?"


def sample_lines(data: bytes) -> list[str]:
    """Return the first non-blank lines of `data`, without comments and quoted text."""
    lines = data[:_SAMPLE_BYTES].split(b"\n", _SAMPLE_LINES)
    complete = b"\n".join(lines[: max(len(lines) - 1, 1)])
    unquoted = re.sub(rb'"[^"\r\n]*"', b"q", complete).splitlines()[:_SAMPLE_LINES]
    texts = [line.decode(errors="ignore") for line in unquoted if line.strip()]
    return [line for line in texts if not line.startswith(("# ", "// "))] or texts


def detect_delimiter(lines: list[str], suffix: str) -> str:
    """Return the candidate that splits most consecutive `lines` into equally many cells."""
    has_commas_below = any("," in line for line in lines) and "," not in lines[0]
    if has_commas_below and all(re.fullmatch(f"{_DECIMAL_COMMA_NUMBER}|q", x) for x in lines[1:]):
        return ";"  # One column with decimal commas.
    scores = {}
    for delimiter in "\t;|," if suffix == ".csv" else "\t;|, ":
        counts = [_count_cells(line, delimiter) for line in lines]
        runs = [len(list(run)) for count, run in groupby(counts) if count > 1]
        if len(runs) and 2 * sum(runs) >= len(lines[len(lines) // 2 :]):
            scores[delimiter] = (max(runs) + sum(runs), max(runs))
    best = max(scores, key=scores.__getitem__, default={".csv": ",", ".xyz": " "}.get(suffix, "\t"))
    if best == "," and " " in scores:
        tokens = (token for line in lines[len(lines) // 2 :] for token in line.split())
        return " " if all(re.fullmatch(_DECIMAL_COMMA_NUMBER, t) for t in tokens) else best
    return best


def _count_cells(line: str, delimiter: str) -> int:
    return len(line.split()) if delimiter == " " else line.count(delimiter) + 1


def tokenize_text(
    data: bytes, lines: list[str], delimiter: str, path: Path, read_options: ReadOptions
) -> Grid:
    """Split UTF-8 `data`, whose sample is `lines`. A space delimits at any run of blanks."""
    counts = Counter(_count_cells(line, delimiter) for line in lines)
    expected_length = max(counts, key=counts.__getitem__, default=1)
    has_quotes = read_options.quote != "none" and b'"' in data
    data = data if data.endswith((b"\n", b"\r")) else data + b"\n"
    if delimiter == " ":
        data = _collapse_blanks(data, has_quotes)
    elif not delimiter.isascii():  # Arrow's delimiter is one byte.
        data = data.replace(delimiter.encode(), b"\x1f")
    separator = delimiter if delimiter.isascii() else "\x1f"
    if has_quotes:
        data = _normalize_quotes(data, separator, path)
    try:
        cells, lengths = _split_records(data, separator, expected_length, has_quotes, path)
    except pa.ArrowInvalid as error:
        limit = f"{_MAX_RECORD_BYTES >> 20} MiB"
        raise FileError(path, f"a record is malformed or longer than {limit} ({error})") from error
    if separator != delimiter:
        cells = pc.replace_substring(cells, separator, delimiter)
    line_counts = np.ones(len(lengths), np.int64)
    if has_quotes and _count_line_ends(data) > len(lengths):
        breaks = to_numpy(pc.count_substring_regex(cells, r"\r\n|\r|\n"))
        line_counts += breaks.reshape(-1, len(lengths)).sum(axis=0)
    grid = Grid(cells, lengths, np.cumsum(line_counts) - line_counts + 1, read_options.missing)
    is_multiline = line_counts > 1
    if expected_length == 1 and has_quotes:  # "" is a record with a missing value, as in pandas.
        source_lines = data.splitlines()
        for row in np.flatnonzero(grid.is_blank):
            grid.is_blank[row] = source_lines[grid.lines[row] - 1] != b'""'
    if read_options.quote is None and is_multiline.any():
        _check_stray_quotes(data, grid, line_counts, separator, path)
    return grid


def _count_line_ends(data: bytes) -> int:
    count = data.count(b"\n")
    return count + data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else count


def _collapse_blanks(data: bytes, has_quotes: bool) -> bytes:
    """Replace each unquoted run of blanks by one space, or by nothing at either end of a line."""
    if has_quotes:
        pattern = rb"(?<!\S)(%s)|(\r)[ \t]+(?=\n)|(?<![^\r\n])[ \t]+|[ \t]+(?=[\r\n])|([ \t]+)"
        return re.sub(
            pattern % _QUOTED, lambda m: m[1] or (b"\n" if m[2] else b" " * bool(m[3])), data
        )
    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n").replace(b"\t", b" ")
    while b"  " in data:
        data = data.replace(b"  ", b" ")
    return data.replace(b"\n ", b"\n").replace(b" \n", b"\n").removeprefix(b" ")


def _normalize_quotes(data: bytes, delimiter: str, path: Path) -> bytes:
    """Return `data` with strict RFC 4180 quoting, because Arrow silently drops other quotes.

    Spaces around a quoted cell are removed, and a cell such as `"Big" deal` is kept literally.
    """
    ends = rb"\x%02x\r\n" % ord(delimiter)
    padding = b"" if delimiter == " " else b" *"
    strict = rb'^(?:(?:%s|%s(?:[^" %s][^%s]*)?)[%s])*$' % (_QUOTED, padding, ends, ends, ends)
    if match_regex(pa.array([data], pa.large_binary()), strict.decode())[0]:
        return data

    def normalize_cell(match: re.Match[bytes]) -> bytes:
        if match[1] or match[2]:
            return match[1] or b'"%s"' % match[2].replace(b'"', b'""')
        line = _count_line_ends(data[: match.start()]) + 1
        cause = f"line {line} opens a quote that is not closed at the end of a cell"
        raise FileError(path, f"{cause}; {_QUOTE_ADVICE}")

    cell = rb'(?<![^%s])%s(?:((?>%s))%s(?=[%s])|("[^"%s]*"[^%s]*)|")'
    return re.sub(cell % (ends, padding, _QUOTED, padding, ends, ends, ends), normalize_cell, data)


def _split_records(
    data: bytes, delimiter: str, expected_length: int, has_quotes: bool, path: Path
) -> tuple[pa.Array, np.ndarray]:
    """Return the padded cells in column-major order, and the cell count of each record.

    Arrow reads records of one length, so the others are collected and read by length.
    """
    other_records: dict[int, dict[int, str]] = defaultdict(dict)

    def collect_record(record: Any) -> str:
        other_records[record.actual_columns][record.number - 1] = record.text
        return "skip"

    def read_columns(source: bytes, length: int) -> list[pa.Array]:
        if length > MAX_COLUMNS:
            raise FileError(path, f"a line has {length:,} cells; the limit is {MAX_COLUMNS:,}")
        names = list(map(str, range(length)))
        table = csv.read_csv(
            pa.py_buffer(source),
            csv.ReadOptions(use_threads=False, block_size=_MAX_RECORD_BYTES, column_names=names),
            csv.ParseOptions(
                delimiter=delimiter,
                quote_char=has_quotes and '"',
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,
                invalid_row_handler=collect_record,
            ),
            csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())
            ),
        )
        return [chunk for column in table.columns for chunk in column.chunks]

    empty = pa.array([""], pa.large_string())
    cells = pa.concat_arrays([empty[:0], *read_columns(data, expected_length)])
    row_count = len(cells) // expected_length + sum(map(len, other_records.values()))
    lengths = np.full(row_count, expected_length)
    if not other_records:
        return cells, lengths
    for length, records in other_records.items():
        lengths[list(records)] = length
    if exceeds_extent_limit(row_count, width := int(lengths.max()), int(lengths.sum())):
        cause = f"record {lengths.argmax() + 1} widens {row_count:,} records to {width:,} cells"
        raise FileError(path, f"{cause}; {EXTENT_LIMIT}")
    parts = [empty, cells]
    for length, records in other_records.items():
        parts += read_columns("".join(f"{text}\n" for text in records.values()).encode(), length)
    indices, offset = np.zeros((width, row_count), np.int64), 1
    for length in expected_length, *other_records:
        if len(rows := np.flatnonzero(lengths == length)):
            size = length * len(rows)
            indices[:length, rows] = np.arange(offset, offset + size).reshape(length, -1)
            offset += size
    return pa.concat_arrays(parts).take(indices.ravel()), lengths


def _check_stray_quotes(
    data: bytes, grid: Grid, line_counts: np.ndarray, delimiter: str, path: Path
) -> None:
    """Raise `FileError` if the lines inside a quoted cell could be records themselves."""
    source_lines, separator = data.splitlines(), delimiter.encode()
    width = int(np.median(grid.lengths[~grid.is_blank])) if not grid.is_blank.all() else 1

    def has_record_shape(line: bytes, first_cells: list[bytes]) -> bool:
        cells = line.split(separator)
        return len(cells) == width and not any(
            first.replace(b".", b"").isdigit() and len(cell) > 3 and cell.strip(b'" ')[:1].isalpha()
            for first, cell in zip(first_cells, cells, strict=False)
        )

    for row in np.flatnonzero(line_counts > 1):
        line = int(grid.lines[row])
        first, *rest = filter(None, source_lines[line - 1 : line - 1 + line_counts[row]])
        first_cells = first.split(separator)
        record_count = sum(has_record_shape(other, first_cells) for other in rest)
        if len(first_cells) >= width and 2 * record_count >= len(rest):
            raise FileError(
                path,
                f"line {line} opens a quote that encloses {len(rest)} more line(s) with the "
                f"table's shape; use --quote none if they are records, or --quote '\"' if they "
                "are one cell",
            )
