"""Which rows of a grid are records.

Below the header every row is a record, unless it is blank, repeats the header, is labelled as a
total, or lacks the table's shape and is a comment or follows a blank line. Any other row without
the table's shape raises `FileError`.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from iadgpu.io._cloud import LABEL, PREDICTION, FileError, ReadOptions, format_names
from iadgpu.io._table.grid import Grid, as_slice
from iadgpu.io._table.header import TableShape, find_header, measure_shape
from iadgpu.io._table.numbers import NUMBER, TEXT, apply_decimal_mark, match_regex, to_numpy

_TOTAL = "totals?|totale|totaal|sum|summe|suma|gesamt|insgesamt|razem|итого|всего|合计|合計|总计"
_AGGREGATE = rf"(?:grand |sub-? ?)?(?:{_TOTAL})|average|avg|mean|mittelwert|среднее"
_EXACT_LABEL = rf"(?i)^\s*(?:{_AGGREGATE})\s*:?\s*$"
_PARTIAL_LABEL = rf"(?i)^\s*(?:{_AGGREGATE})(?:[\s:(]|$)|\s(?:{_TOTAL}):?\s*$"
_MAX_FOOTER_ROWS = 5


class TableLayout(NamedTuple):
    """The position of a table in a grid."""

    header: int | None
    header_shift: int  # The column of the header's first cell: 1 in R's files, -1 after a "#".
    titles: list[str]
    rows: np.ndarray  # The indices of the records.
    width: int
    notes: list[str]


def find_layout(
    grid: Grid, path: Path, read_options: ReadOptions, *, has_empty_cells: bool = True
) -> TableLayout:
    """Locate the header and the records. `has_empty_cells` is False if blanks delimit cells."""
    is_skipped = _select_lines(grid, read_options.skip_lines)
    is_kept = _select_lines(grid, read_options.keep_lines)
    rows = np.flatnonzero(~grid.is_blank & ~is_skipped)
    if not len(rows):
        raise FileError(path, "the file is empty")
    shape = measure_shape(grid, rows)
    header, start = find_header(grid, rows, shape, path, read_options)
    notes = ["no header was found"] if header is None else []
    if preamble_count := np.count_nonzero(rows < start) - (header is not None):
        notes.append(f"{preamble_count} line(s) above the table are neither header nor data")
    rows = rows[rows >= start]
    if not len(rows):
        raise FileError(path, "the table has no rows")
    titles, shift = _read_titles(grid, header, rows, shape)
    shape = shape._replace(width=max(shape.width, len(titles)))

    for description, find_rows in (
        ("repeated header(s)", lambda rows: _find_repeated_headers(grid, rows, header)),
        ("comment(s) or note(s)", lambda rows: _find_notes(grid, rows, shape, is_kept, path)),
        ("total(s)", lambda rows: _find_totals(grid, rows, shape, is_kept, path)),
    ):
        if (mask := find_rows(rows) & ~is_kept[rows]).any():
            lines = format_names([str(line) for line in grid.lines[rows[mask]]], 6)
            notes.append(f"{mask.sum()} {description} are not data: line {lines}")
            rows = rows[~mask]
        if not len(rows):
            raise FileError(path, "the table has no rows")
    is_rule = re.fullmatch(r"[-–—=:]+", "".join(grid.get_row(rows[0])))
    if header is not None and is_rule and not is_kept[rows[0]]:
        raise _make_line_error(grid, rows[0], "could be units or a rule under the header", path)
    max_length = shape.length if header is None else int(grid.lengths[header]) + shift
    _check_lengths(grid, rows, max_length, shape, has_empty_cells, is_kept, path)
    width = max(len(titles), int(grid.extents[rows].max()), 1)
    return TableLayout(header, shift, titles, rows, width, notes)


def _select_lines(grid: Grid, lines: Sequence[int | range]) -> np.ndarray:
    mask = np.isin(grid.lines, [line for line in lines if not isinstance(line, range)])
    for span in lines:
        if isinstance(span, range):
            offsets = grid.lines - span.start
            mask |= (offsets >= 0) & (grid.lines < span.stop) & (offsets % span.step == 0)
    return mask


def _read_titles(
    grid: Grid, header: int | None, rows: np.ndarray, shape: TableShape
) -> tuple[list[str], int]:
    """Return the title of each column, and the header's shift against the records."""
    if header is None or not (titles := grid.get_row(header)):
        return [], 0
    if titles[0] in ("#", "//") and grid.lengths[header] == shape.length + 1 == len(titles):
        return titles[1:], -1
    titles[0] = re.sub(r"^(# |//)(?=.)", "", titles[0])
    is_one_short = (grid.lengths[rows] == grid.lengths[header] + 1).all()
    if is_one_short and 1 < len(titles) < shape.width:
        # R writes no title above its row names. An unquoted decimal comma also adds a cell.
        values = grid.values[0, rows]
        is_numbered = len(rows) > 2 and bool((np.diff(values) > 0).all())
        is_distinct = len(grid.get_column(0, rows).unique()) == len(rows)
        if is_distinct and (is_numbered or np.isnan(values).all()):
            return ["", *titles], 1
    return titles, 0


def _find_repeated_headers(grid: Grid, rows: np.ndarray, header: int | None) -> np.ndarray:
    def get_titles(row: int) -> list[str]:
        return [cell for cell in grid.get_row(row) if cell not in (LABEL, PREDICTION)]

    mask = np.zeros(len(rows), bool)
    if header is None or not any(titles := get_titles(header)):
        return mask
    # With numbers as titles, a record could equal the header by coincidence.
    for column in np.flatnonzero(grid.flags[: len(titles), header] == TEXT)[-1:].tolist():
        if (grid.flags[column, as_slice(rows)] == TEXT).any():
            cells = pc.utf8_trim_whitespace(grid.get_column(column, as_slice(rows)))
            for index in np.flatnonzero(to_numpy(pc.ends_with(cells, titles[column]))):
                mask[index] = get_titles(rows[index]) == titles
    return mask


def _find_notes(
    grid: Grid, rows: np.ndarray, shape: TableShape, is_kept: np.ndarray, path: Path
) -> np.ndarray:
    """Return the mask of the comments, and of the notes that stand apart from the table."""
    lengths, mask = grid.lengths[rows], np.zeros(len(rows), bool)
    if len(irregular := np.flatnonzero(lengths != shape.length)):
        cells = grid.get_column(0, rows[irregular])
        mask[irregular] = match_regex(cells, r"^\s*(#|//)(\s|$)")
        mask[irregular] |= match_regex(cells, "^#") & (lengths[irregular] == 1)
    if grid.width > shape.width:  # Cells beside the table, in a row where the table is blank.
        long_rows = np.flatnonzero(grid.extents[rows] > shape.width)
        mask[long_rows] |= ~grid.flags[: shape.width, rows[long_rows]].any(axis=0)
    follows_blank = grid.is_blank[rows - 1]
    follows_blank[0] = False
    if not follows_blank.any() or (len(rows) > 4 and follows_blank.mean() > 0.5):
        return mask  # In a double-spaced file, a blank line sets nothing apart.

    has_numbers = (grid.flags[shape.is_numeric][:, rows] & NUMBER).any(axis=0)
    is_short = lengths < min(shape.length, shape.width)
    mask |= follows_blank & is_short & (lengths == 1) & ~has_numbers
    is_sparse = 2 * grid.filled_counts[rows] <= shape.filled_count
    is_footer = np.logical_and.accumulate((mask | is_sparse | is_short)[::-1])[::-1]
    is_footer = np.logical_or.accumulate(is_footer & follows_blank)
    is_ambiguous = has_numbers | ~is_sparse
    if is_footer.any():  # A note does not start like the records above it.
        parts = (grid.get_column(0, part) for part in (rows[~is_footer][-100:], rows[is_footer]))
        above, footer = (pc.replace_substring_regex(cells, r"\d+", "0") for cells in parts)
        is_ambiguous[is_footer] |= to_numpy(pc.is_in(footer, above)) & match_regex(footer, ".")
    is_ambiguous &= is_footer & ~mask & ~is_kept[rows]
    for row in rows[is_ambiguous].tolist():
        if not any(re.search(_PARTIAL_LABEL, cell) for cell in grid.get_row(row)):
            raise _make_line_error(grid, row, "follows a blank line and is incomplete", path)
    return mask | is_footer


def _find_totals(
    grid: Grid, rows: np.ndarray, shape: TableShape, is_kept: np.ndarray, path: Path
) -> np.ndarray:
    """Return the mask of the rows that are labelled as an aggregate and contain that aggregate."""
    mask, labels = np.zeros(len(rows), bool), dict[int, str]()
    if not shape.is_numeric.any():
        return mask
    leading = np.flatnonzero(grid.flags[:, shape.sample].any(axis=1))[:2]
    for column in leading.tolist():
        if len(indices := np.flatnonzero(grid.flags[column, as_slice(rows)] == TEXT)):
            cells = grid.get_column(column, as_slice(rows[indices]))
            encoded = cells.dictionary_encode()
            is_label = match_regex(encoded.dictionary, _PARTIAL_LABEL)[to_numpy(encoded.indices)]
            texts = cells.filter(is_label).to_pylist()
            labels |= dict(zip(indices[is_label].tolist(), texts, strict=True))
    for index in range(max(len(rows) - _MAX_FOOTER_ROWS, 0), len(rows)):
        columns = np.flatnonzero(grid.flags[:, rows[index]] == TEXT)
        if len(columns) == 1 and re.search(
            _EXACT_LABEL, cell := grid.get_row(rows[index])[columns[0]]
        ):
            labels[index] = cell
    if not (labels := {i: label for i, label in labels.items() if not is_kept[rows[i]]}):
        return mask

    indices = np.array(sorted(labels))
    is_last = indices == len(rows) - len(indices) + np.arange(len(indices))
    match_counts, number_counts = _count_aggregates(grid, rows, indices, shape)
    is_exact = np.array([bool(re.search(_EXACT_LABEL, labels[i])) for i in indices.tolist()])
    is_total = (2 * match_counts > number_counts) | (is_last & (match_counts > 0))
    is_total |= is_last & is_exact & (number_counts == 0)
    by_label = defaultdict(list)
    for position, index in enumerate(indices.tolist()):
        by_label[labels[index].strip().casefold()].append(position)
    for positions in by_label.values():  # A label that other records have too is a category.
        if is_total[positions].all():
            mask[indices[positions]] = True
        elif is_last[positions].all() and is_exact[positions].all():
            cause = "is labelled as a total, but does not match the records"
            raise _make_line_error(grid, rows[indices[positions[0]]], cause, path)
    return mask


def _count_aggregates(
    grid: Grid, rows: np.ndarray, indices: np.ndarray, shape: TableShape
) -> tuple[np.ndarray, np.ndarray]:
    """For each of `rows[indices]`, count the cells that equal the sum or the mean of all other
    records or of the preceding group of them, and count its numbers."""
    match_counts, number_counts = np.zeros((2, len(indices)), int)
    for column in np.flatnonzero(shape.is_numeric).tolist():
        is_match, flags = np.zeros(len(indices), bool), grid.flags[column, rows]
        for mark in ".,":
            values = apply_decimal_mark(grid.values[column, rows], flags, mark)
            cells, values[indices] = values[indices], np.nan
            with np.errstate(all="ignore"):
                sums, counts = np.nancumsum(values), np.cumsum(~np.isnan(values))
                by_group = (np.diff(running[indices], prepend=0) for running in (sums, counts))
                for total, count in (sums[-1], counts[-1]), by_group:
                    for aggregate in total, total / count:
                        is_match |= (
                            np.isclose(cells, aggregate, 1e-3, 0) & (count > 1) & (cells != 0)
                        )
        match_counts += is_match
        number_counts += (flags[indices] & NUMBER) > 0
    return match_counts, number_counts


def _check_lengths(
    grid: Grid,
    rows: np.ndarray,
    max_length: int,
    shape: TableShape,
    has_empty_cells: bool,
    is_kept: np.ndarray,
    path: Path,
) -> None:
    """Raise `FileError` for a record with too many cells, or too few to assign them to columns."""
    if len(long := rows[grid.extents[rows] > max_length]):
        raise FileError(
            path,
            f"line {grid.lines[long[0]]} has {grid.extents[long[0]]} cells, but the table has "
            f"{max_length} columns; quote the cell, or set --delimiter, --header or --skip-lines",
        )
    lengths, width = grid.lengths[rows], min(shape.width, max_length)
    is_short = lengths < width
    if has_empty_cells:  # Some writers omit trailing empty cells, in many records.
        is_lone_word = (lengths == 1) & (grid.flags[0, rows] == TEXT)
        is_short &= is_lone_word | (is_short[-1] and is_short.sum() == 1)
    for row in rows[is_short & ~is_kept[rows]][:1]:
        cause = f"has {grid.lengths[row]} of {width} cells"
        raise _make_line_error(grid, row, cause + ", as if truncated" * bool(row == rows[-1]), path)


def _make_line_error(grid: Grid, row: int, cause: str, path: Path) -> FileError:
    line = grid.lines[row]
    hint = f"use --keep-lines {line} if it is a record, or --skip-lines {line} if it is not"
    return FileError(path, f"line {line} {cause}; {hint}")
