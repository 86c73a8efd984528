"""Locating a table's header. An ambiguous first row raises an error that names `--header`."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from iadgpu.io._cloud import LABEL, PREDICTION, FileError, ReadOptions, get_format_suffix
from iadgpu.io._table.grid import Grid
from iadgpu.io._table.numbers import NUMBER, TEXT, UNMARKED, match_regex

_MAX_PREAMBLE_ROWS, _MAX_SAMPLE_ROWS, _MAX_COMPARED_COLUMNS = 100, 1000, 50


class TableShape(NamedTuple):
    """What the rows in the lower half of a table have in common."""

    sample: np.ndarray  # The indices of the sampled rows.
    width: int
    length: int  # The median cell count, including empty cells.
    filled_count: int  # The median count of non-empty cells.
    is_numeric: np.ndarray  # The mask of the grid's columns with more numbers than words.


def measure_shape(grid: Grid, rows: np.ndarray) -> TableShape:
    """Return the shape of the table whose non-blank lines are `rows`."""
    sample = rows[len(rows) // 2 :][:: 1 + len(rows) // (2 * _MAX_SAMPLE_ROWS)]
    flags = grid.flags[:, sample]
    is_numeric = np.count_nonzero(flags & NUMBER, axis=1) > np.count_nonzero(flags & TEXT, axis=1)
    width = max(1, int(np.quantile(grid.extents[sample], 0.9, method="lower")))
    length, filled_count = (
        int(np.sort(counts[sample])[len(sample) // 2])
        for counts in (grid.lengths, grid.filled_counts)
    )
    is_numeric[width:] = False
    return TableShape(sample, width, length, filled_count, is_numeric)


def find_header(
    grid: Grid, rows: np.ndarray, shape: TableShape, path: Path, read_options: ReadOptions
) -> tuple[int | None, int]:
    """Return the index of the header row, or None, and the index at which the records start."""
    if read_options.header == 0:
        return None, 0
    if read_options.header is not None:
        if read_options.header not in grid.lines[rows]:
            raise FileError(path, f"--header {read_options.header} names no line that has cells")
        header = int(np.searchsorted(grid.lines, read_options.header))
        return header, header + 1

    leading_rows = rows[:_MAX_PREAMBLE_ROWS]
    flags, filled_counts = (
        grid.flags[:, leading_rows][shape.is_numeric],
        grid.filled_counts[leading_rows],
    )
    number_counts, word_counts = (np.count_nonzero(flags & f, axis=0) for f in (NUMBER, TEXT))
    is_prefixed = match_regex(grid.get_column(0, leading_rows), "^(#|//)")
    is_comment = is_prefixed & (grid.lengths[leading_rows] != shape.length)
    is_full = (2 * filled_counts > shape.filled_count) & ~is_comment
    if not shape.is_numeric.any():
        header = int(
            leading_rows[(np.minimum(filled_counts, shape.filled_count) * ~is_comment).argmax()]
        )
        _check_header(grid, header, rows, shape, path)
        return header, header + 1

    # pandas leaves the first title empty, which in a table of two columns is half of them.
    has_empty_corner = (grid.flags[0, leading_rows] == 0) & (filled_counts == shape.width - 1)
    is_candidate = (is_full | has_empty_corner) & (word_counts > 0)
    is_data = (is_full | has_empty_corner) & (number_counts > word_counts)
    if is_candidate.any():
        # Metadata such as "Rows,40" above a header has fewer cells, and is set apart from it.
        index = int((filled_counts * is_candidate * (number_counts == 0)).argmax())
        is_apart = (
            grid.lengths[leading_rows] != grid.lengths[leading_rows[index]]
        ) | grid.is_blank[leading_rows[index] - 1]
        is_metadata = is_apart & (filled_counts < filled_counts[index])
        if is_candidate[index] and is_metadata[:index].all():
            is_data[:index] = False
    first_index = int(is_data.argmax()) if is_data.any() else len(leading_rows)
    candidates = leading_rows[:first_index][is_candidate[:first_index]]
    if (is_candidate & ~is_prefixed)[:first_index].any() and is_prefixed[:first_index].any():
        is_remark = is_prefixed & (
            filled_counts <= filled_counts[is_candidate & ~is_prefixed].max()
        )
        is_remark &= match_regex(grid.get_column(0, leading_rows), r"^(#|//)(\s|$)")
        candidates = leading_rows[:first_index][(is_candidate & ~is_remark)[:first_index]]
    first = int(leading_rows[min(first_index, len(leading_rows) - 1)])
    is_complete = (grid.filled_counts[candidates] >= shape.filled_count - 1).any()
    if not is_complete and _is_numeric_header(grid, first, rows, shape, path):
        return first, first + 1
    if len(candidates):
        header = _choose_candidate(grid, candidates, first, shape)
        _check_header(grid, header, rows, shape, path)
        return header, header + 1
    return _find_first_record(grid, leading_rows[:first_index], first, shape, path)


def _choose_candidate(grid: Grid, candidates: np.ndarray, first: int, shape: TableShape) -> int:
    """Return the first of the widest candidates, unless the last is set apart from the others."""
    width_errors = np.abs(grid.filled_counts[candidates] - shape.width)
    # With an empty first title, a header is narrower than a record that contains a word.
    width_errors[(grid.flags[0, candidates] == 0) & (width_errors == 1) & (shape.width > 1)] = 0
    *earlier, last = candidates[width_errors == width_errors.min()].tolist()
    if earlier and last + 1 == first and grid.is_blank[last - 1]:
        words = {cell for row in earlier for cell in grid.get_row(row)}
        if words.isdisjoint(filter(None, grid.get_row(last))):
            return last
    return earlier[0] if earlier else last


def _find_first_record(
    grid: Grid, preamble: np.ndarray, first: int, shape: TableShape, path: Path
) -> tuple[int | None, int]:
    """Classify the sparse rows above `first`, the first full record of a table."""
    for row in preamble[::-1].tolist():
        cells, flags = grid.get_row(row), grid.flags[shape.is_numeric, row]
        if row + 1 == first and cells[:1] in (["#"], ["//"]) and len(cells) == shape.length + 1:
            return row, first  # A commented header, as np.savetxt writes it.
        if cells[:1] and cells[0].startswith(("#", "//")):
            continue
        if grid.lengths[row] == 1 < shape.length:
            continue
        if (flags & NUMBER).any() or not cells:
            first = row
        elif row + 1 == first and grid.lengths[row] == shape.length:
            raise FileError(
                path,
                f"line {grid.lines[row]} could be a title, a header or a record; use "
                f"--skip-lines {grid.lines[row]}, --header {grid.lines[row]} or --header 0",
            )
    return None, first


def _make_ambiguity_error(grid: Grid, row: int, path: Path) -> FileError:
    line = grid.lines[row]
    return FileError(
        path,
        f"line {line} could be the header or a record; use --header {line} if it is the header, "
        "or --header 0 if there is none",
    )


def _are_years(values: np.ndarray) -> bool:
    return bool(len(values) and ((values >= 1800) & (values <= 2200) & (values % 1 == 0)).all())


def _compare_words(
    grid: Grid, row: int, rows: np.ndarray, shape: TableShape
) -> tuple[int, int, int]:
    """Count the words of `row` in text columns, those that resemble the cells below them, and
    those that break a pattern of those cells."""
    below, titles = rows[rows > row][:_MAX_SAMPLE_ROWS], grid.get_row(row)
    # A repeated header has words in the same columns, and must not count as a recurrence.
    key = int(grid.extents[row]) - 1
    repeats = [i for i, c in enumerate(grid.get_column(key, below).to_pylist()) if c == titles[key]]
    if shape.is_numeric.any() or len(repeats) < 0.05 * len(below) or shape.width > 1:
        below = np.delete(below, [i for i in repeats if grid.get_row(below[i]) == titles])
    columns = np.flatnonzero(((grid.flags[:, row] & TEXT) > 0) & ~shape.is_numeric)
    similar_count = distinct_count = 0
    for column in columns[:_MAX_COMPARED_COLUMNS].tolist():
        cells, title = grid.get_column(column, below), titles[column]
        distinct = {cell.strip() for cell in cells.unique().to_pylist()}
        pattern = re.sub(r"\d+", "0", title)
        if title in distinct or any(re.sub(r"\d+", "0", cell) == pattern for cell in distinct):
            similar_count += 1
        elif len(below) > 1:
            lacks_digits = pattern == title and match_regex(cells, r"\d|^$").all()
            distinct_count += bool(lacks_digits or 3 * len(distinct) <= len(below))
    return len(columns[:_MAX_COMPARED_COLUMNS]), similar_count, distinct_count


def _check_header(grid: Grid, header: int, rows: np.ndarray, shape: TableShape, path: Path) -> None:
    """Raise `FileError` if `header` could be a record with a word among its numbers."""
    flags = grid.flags[:, header]
    if np.count_nonzero(flags[shape.is_numeric] & TEXT) > 1 or not flags.any():
        return
    word_count, similar_count, distinct_count = _compare_words(grid, header, rows, shape)
    columns = np.flatnonzero(shape.is_numeric & ((flags & NUMBER) > 0))
    titles, below = grid.values[columns, header], grid.values[columns][:, shape.sample]
    is_in_range = (np.fmin.reduce(below, axis=1) <= titles) & (titles <= np.fmax.reduce(below, 1))
    if 2 * similar_count > word_count or (is_in_range.any() and not distinct_count):
        raise _make_ambiguity_error(grid, header, path)


def _is_numeric_header(
    grid: Grid, row: int, rows: np.ndarray, shape: TableShape, path: Path
) -> bool:
    """Return whether `row`, which has numbers in the numeric columns, is a header.

    It is one if its titles are years or pandas' defaults. If it only differs from the rows below,
    `FileError` is raised.
    """
    below = rows[rows > row][:_MAX_SAMPLE_ROWS]
    columns = np.flatnonzero(shape.is_numeric & ((grid.flags[:, row] & NUMBER) > 0))
    if not {LABEL, PREDICTION}.isdisjoint(grid.get_row(row)):
        return True
    if get_format_suffix(path) == ".xyz" or not len(below) or not len(columns):
        return False
    titles, values = grid.values[columns, row], grid.values[:, below][columns]
    if not np.isfinite(titles).all():
        return False
    steps, flags = np.diff(titles), grid.flags[:, row]
    is_monotonic = bool((steps > 0).all() or (steps < 0).all())
    is_integer = bool((flags[columns] == UNMARKED).all())
    is_fractional = not (grid.flags[:, below][columns] & UNMARKED).any()
    are_default_titles = is_integer and np.array_equal(titles, np.arange(len(titles)))
    if not flags[0] and grid.flags[0, below].all() and is_monotonic:  # Above pandas' index.
        is_unique = len(grid.get_column(0, below).unique()) == len(below)
        if is_unique and (are_default_titles or (len(titles) > 1 and _are_years(titles))):
            return True
        raise _make_ambiguity_error(grid, row, path)
    is_full_row = len(titles) == grid.filled_counts[row] >= shape.filled_count
    if are_default_titles and is_full_row:
        if len(titles) > 3 and is_fractional:
            return True
        raise _make_ambiguity_error(grid, row, path)
    _, similar_count, distinct_count = _compare_words(grid, row, rows, shape)
    if similar_count or not (is_monotonic or (distinct_count and len({*titles}) == len(titles))):
        return False
    low, high = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
    is_outside = (titles < low) | (titles > high)
    are_years = is_monotonic and is_integer and len(titles) > 1 and _are_years(titles)
    if are_years and not _are_years(values[:, 0]):
        return True
    with np.errstate(invalid="ignore", over="ignore"):
        is_remote = (titles < 2 * low - high) | (titles > 2 * high - low)
    has_words = bool((flags & TEXT).any())
    is_regular = len(steps) > 1 and np.allclose(steps, steps[0])
    if (
        distinct_count
        or (len(below) > 4 and is_remote.all() and (has_words or len(titles) > 1))
        or (has_words and is_integer and is_fractional)
        or (
            (is_regular and (has_words or len(titles) > 3 or is_outside.all() or is_fractional))
            and not np.allclose(np.diff(values[:, 0]), steps)
        )
    ):
        raise _make_ambiguity_error(grid, row, path)
    return False
