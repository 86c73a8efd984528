"""The columns of a table in a grid: their names, and their values for the computation."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from iadgpu.io._cloud import ReadOptions, format_names
from iadgpu.io._table import numbers
from iadgpu.io._table.grid import Grid, as_slice
from iadgpu.io._table.numbers import match_regex, to_numpy
from iadgpu.io._table.records import TableLayout

MAX_EXACT_INTEGER = 2**53
_MIN_NUMBER_FRACTION = 0.8
_GROUP_CELLS, _MAX_MERGED_CATEGORIES = 1 << 16, 1000
_COMMA_FLAGS = numbers.COMMA | numbers.AMBIGUOUS_COMMA
_POINT_FLAGS = numbers.POINT | numbers.AMBIGUOUS_POINT
_UNIT_FLAGS = numbers.PERCENT | numbers.CURRENCY
_NOT_A_NUMBER = (
    "is not a number like the rest; correct it, or use --missing, --decimal, --categorical, "
    "--exclude, --header or --skip-lines"
)


class ParsedColumns(NamedTuple):
    """The parsed columns of a table. The source cells stay in the grid."""

    indices: dict[str, int]  # The grid column of each name.
    fields: dict[str, np.ndarray]  # float64 with NaN, or str objects with None.
    errors: dict[str, str]  # Why a field cannot be used as it is.
    lossy: set[str]  # The numeric fields whose values omit a unit or digits of their cells.
    decimal: str
    notes: list[str]


def name_columns(grid: Grid, layout: TableLayout) -> dict[str, int]:
    """Return the index of each column that has a title or a cell, by its unique name."""
    is_used = np.asarray(grid.flags[: layout.width, as_slice(layout.rows)].any(axis=1))
    is_used[: len(layout.titles)] |= np.array(list(map(bool, layout.titles)), bool)
    indices = np.flatnonzero(is_used).tolist()
    return dict(zip(make_unique_names(layout.titles, indices), indices, strict=True))


def make_unique_names(titles: Sequence[str], indices: Sequence[int]) -> list[str]:
    """Return single-line names for the `titles` at `indices`, numbering empty and repeated ones."""
    counts: Counter[str] = Counter()
    for index in indices:
        title = unicodedata.normalize("NFC", titles[index]) if index < len(titles) else ""
        name = stem = " ".join(title.split()) or f"column {index}"
        while name in counts:
            counts[stem] += 1
            name = f"{stem} ({counts[stem]})"
        counts[name] = 1
    return list(counts)


def parse_columns(
    grid: Grid,
    rows: np.ndarray,
    indices: dict[str, int],
    read_options: ReadOptions,
    ambiguous_marks: str,
) -> ParsedColumns:
    """Parse each column as numbers or as categories.

    If no cell determines the decimal mark, 1.234 and 1,234 are read as in English, unless their
    mark is among the `ambiguous_marks` of this kind of file.
    """
    selection = as_slice(rows)
    values, flags = grid.values[:, selection], grid.flags[:, selection]
    summaries = np.bitwise_or.reduce(flags, axis=1).tolist()
    magnitudes = np.fmax(np.fmax.reduce(values, axis=1), -np.fmin.reduce(values, axis=1))
    is_long = (magnitudes >= MAX_EXACT_INTEGER).tolist()

    def is_numeric_column(name: str, index: int) -> bool:
        if name in read_options.numeric or name in read_options.categorical:
            return name in read_options.numeric
        if not summaries[index] & (numbers.TEXT | numbers.ZERO_PADDED) and not is_long[index]:
            return bool(summaries[index] & numbers.NUMBER)
        return _contains_numbers(grid.get_column(index, selection), values[index], flags[index])

    numeric = {name: index for name, index in indices.items() if is_numeric_column(name, index)}
    point_votes, comma_votes = (
        sum(
            summaries[index] & (numbers.POINT | numbers.COMMA) == flag for index in numeric.values()
        )
        for flag in (numbers.POINT, numbers.COMMA)
    )
    file_mark = read_options.decimal or _choose_mark(point_votes, comma_votes)
    # A column without these flags already has its final values.
    irregular_flags = numbers.TEXT | _UNIT_FLAGS | (_POINT_FLAGS if file_mark == "," else 0)
    irregular_flags |= 0 if file_mark == "," else _COMMA_FLAGS
    if file_mark is None and "." in ambiguous_marks:
        irregular_flags |= numbers.AMBIGUOUS_POINT

    text_indices = [index for name, index in indices.items() if name not in numeric]
    encoded = _encode_columns(grid, rows, text_indices, read_options.missing)
    result = ParsedColumns(indices, {}, {}, set(), file_mark or ".", [])
    for name, index in indices.items():
        if name not in numeric:
            codes, categories, may_have_variants = encoded[index]
            if may_have_variants and not (
                read_options.exact_case or name in read_options.categorical
            ):
                codes, categories, changes = _merge_spellings(codes, categories)
                result.notes.extend([f"in {name}, {changes} (see --exact-case)"] * bool(changes))
            result.fields[name] = categories.take(codes)
            continue
        result.fields[name] = values[index]
        if summaries[index] & _UNIT_FLAGS or (
            is_long[index] and summaries[index] & numbers.UNMARKED
        ):
            result.lossy.add(name)
        if summaries[index] & irregular_flags:
            votes = (
                int(np.count_nonzero(flags[index] & f)) for f in (numbers.POINT, numbers.COMMA)
            )
            mark = read_options.decimal or _choose_mark(*votes) or file_mark
            cells = grid.get_column(index, selection)
            result.fields[name] = numbers.apply_decimal_mark(
                values[index], flags[index], mark or "."
            )
            unresolved = "" if mark else ambiguous_marks
            if error := _find_invalid_cell(cells, result.fields[name], flags[index], unresolved):
                location = f"line {grid.lines[rows[error[0]]]}, column {name}"
                result.errors[name] = f"{location}: {cells[error[0]].as_py()[:80]!r} {error[1]}"
    return result


def _encode_columns(
    grid: Grid, rows: np.ndarray, indices: list[int], missing: Sequence[str]
) -> dict[int, tuple[np.ndarray, np.ndarray, bool]]:
    """Return each column's codes, its categories, and whether two of those may differ only in
    spelling. Short columns share one call of `encode_text`, and so their categories."""
    encoded, group_size = {}, max(1, _GROUP_CELLS // len(rows))
    for start in range(0, len(indices), group_size):
        group = indices[start : start + group_size]
        if len(group) == 1:
            cells = grid.get_column(group[0], as_slice(rows))
        else:
            cells = grid.cells.take(np.add.outer(np.array(group) * grid.row_count, rows).ravel())
        codes, categories = encode_text(cells, missing)
        if len(categories) > _MAX_MERGED_CATEGORIES * len(group):  # Identifiers or free text.
            may_have_variants = False
        else:
            words = set(filter(None, categories))
            may_have_variants = len(set(map(normalize_spelling, words))) < len(words)
        for index, column in zip(group, codes.reshape(len(group), -1), strict=True):
            encoded[index] = column, categories, may_have_variants
    return encoded


def _choose_mark(point_votes: int, comma_votes: int) -> str | None:
    return None if point_votes == comma_votes else "." if point_votes > comma_votes else ","


def _contains_numbers(cells: pa.Array, values: np.ndarray, flags: np.ndarray) -> bool:
    """Return whether a column with words, leading zeros or long integers is numeric."""
    is_number, is_word = (flags & numbers.NUMBER) > 0, flags == numbers.TEXT
    number_count, word_count = np.count_nonzero(is_number), np.count_nonzero(is_word)
    if not number_count:
        return False
    # Many distinct numbers with a few distinct words, such as "absent", are still measurements.
    if number_count < _MIN_NUMBER_FRACTION * (number_count + word_count) and (
        len(np.unique(values[is_number])) <= 10 or len(cells.filter(is_word).unique()) > 3
    ):
        return False
    if not (flags[is_number] & numbers.UNMARKED).all():
        return True
    cells, values = pc.utf8_trim_whitespace(cells.filter(is_number)), values[is_number]
    is_padded, lengths = (
        (flags[is_number] & numbers.ZERO_PADDED) > 0,
        to_numpy(pc.utf8_length(cells)),
    )
    if padded_count := np.count_nonzero(is_padded):  # Codes, such as 007, have a fixed width.
        width = lengths[is_padded].min()
        is_fixed_width = lengths.min() == width and (width > 2 or padded_count > 1)
        return not (is_fixed_width or 2 * padded_count > number_count)
    is_long = (np.abs(values) >= MAX_EXACT_INTEGER) & match_regex(cells, r"^[+-]?\d+$")
    integers = set(map(Decimal, cells.filter(is_long).unique().to_pylist()))
    return len(integers) == len(np.unique(values[is_long]))  # Otherwise float64 merges some.


def _find_invalid_cell(
    cells: pa.Array, values: np.ndarray, flags: np.ndarray, ambiguous_marks: str
) -> tuple[int, str] | None:
    """Return the index of the first cell that makes a numeric column unusable, and the cause."""
    if (is_invalid := np.isnan(values) & (flags > numbers.MISSING)).any():
        return int(is_invalid.argmax()), _NOT_A_NUMBER
    ambiguous_flags = numbers.AMBIGUOUS_POINT * ("." in ambiguous_marks)
    ambiguous_flags |= numbers.AMBIGUOUS_COMMA * ("," in ambiguous_marks)
    if (is_ambiguous := (flags & ambiguous_flags) > 0).any():
        return int(is_ambiguous.argmax()), "has two readings; set --decimal . or --decimal ,"
    rows = np.flatnonzero(np.abs(values) > 0)
    units = flags[rows] & numbers.PERCENT
    if not units.any() and len(rows := np.flatnonzero(flags & numbers.CURRENCY)):
        symbols = pc.extract_regex(cells.take(rows), r"(?P<symbol>\p{Sc})").field(0)
        units = to_numpy(symbols.dictionary_encode().indices)
    if len(rows) and (is_different := units != units[0]).any():
        cause = f"has another unit than {cells[rows[0]].as_py()!r}"
        return int(rows[is_different.argmax()]), f"{cause}; correct it, or use --exclude"
    return None


def encode_text(cells: pa.Array, missing: Sequence[str] = ()) -> tuple[np.ndarray, np.ndarray]:
    """Return `(codes, categories)`, where `categories[codes]` are the trimmed, NFC-normalised
    cells as objects, with None for a null, an empty cell, a spreadsheet error or a marker."""
    encoded = cells if pa.types.is_dictionary(cells.type) else cells.dictionary_encode()
    distinct = pc.utf8_trim_whitespace(encoded.dictionary.cast(pa.large_string()))
    markers = pa.array(["", *numbers.SPREADSHEET_ERRORS, *missing], distinct.type)
    categories = np.append(to_numpy(distinct), np.array([None]))
    for index in np.flatnonzero(~to_numpy(pc.string_is_ascii(distinct).fill_null(True))):
        categories[index] = unicodedata.normalize("NFC", categories[index])
    categories[:-1][to_numpy(pc.is_in(distinct, markers))] = None
    codes = encoded.indices
    return to_numpy(codes.cast(pa.int64()).fill_null(-1) if codes.null_count else codes), categories


def normalize_spelling(text: str) -> str:
    """Return a key that ignores spacing, width, a final period and ordinary capitalisation.

    Case is significant in symbols such as mSv, and in short codes such as the genotypes Aa and aa.
    """
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    is_ordinary = text in (text.lower(), text.upper(), text.title(), text.capitalize())
    return (
        text.casefold().removesuffix(".")
        if is_ordinary and (len(text) > 2 or text.lower() == "no")
        else text
    )


def _merge_spellings(
    codes: np.ndarray, categories: np.ndarray
) -> tuple[np.ndarray, np.ndarray, str]:
    """Return codes, categories in their most frequent spelling, and a list of the changes."""
    used, codes, counts = np.unique(codes, return_inverse=True, return_counts=True)
    categories, spellings, changes = categories[used], dict[str, str](), {}
    for index in np.argsort(-counts, kind="stable"):
        text = categories[index]
        if text and (spelling := spellings.setdefault(normalize_spelling(text), text)) != text:
            categories[index] = changes[text] = spelling
    return (
        codes,
        categories,
        format_names([f"{a!r} is read as {b!r}" for a, b in changes.items()], 4),
    )
