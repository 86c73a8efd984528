"""Vectorised parsing of numbers with either decimal mark, digit groups, currencies and percents."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from iadgpu._core.threads import run_parallel

# A cell's flags. An empty cell has none, and any other has exactly one of the first seven.
MISSING = 1  # A missing-value marker.
TEXT = 2
UNMARKED = 4  # A number whose value does not depend on the decimal mark.
POINT, COMMA = 8, 16  # A number under that decimal mark only.
AMBIGUOUS_POINT, AMBIGUOUS_COMMA = 32, 64  # 1.234 and 1,234. The stored value is 1.234.
PERCENT, CURRENCY, ZERO_PADDED = 128, 256, 512
NUMBER = UNMARKED | POINT | COMMA | AMBIGUOUS_POINT | AMBIGUOUS_COMMA

SPREADSHEET_ERRORS = ["#N/A", "#DIV/0!", "#VALUE!", "#NULL!", "#NUM!", "#REF!", "#NAME?"]
# In lower case. `NULL_MARKERS` are written by software; the others can also be categories.
NULL_MARKERS = ["na", "n/a", "n.a.", "nan", "null", "<na>", "\\n", "?", "."]
_MISSING_MARKERS = [*NULL_MARKERS, "none", "nil", "missing", "-", "--", "–", "—"]
_MISSING_MARKERS += [error.lower() for error in SPREADSHEET_ERRORS]

_CHUNK_SIZE = 1 << 15
_DIGITS, _SYMBOLS = "0123456789", ".,eE+-"
_EXPONENT = r"([eE][+-]?\d+)?"
_PLAIN_NUMBER = rf"^[+-]?(\d+[.,]?\d*|[.,]\d+){_EXPONENT}$"
_FORMATTED_NUMBER = rf"^[^0-9A-Za-z]*\d([\d.,' ]|[^\x00-\x7f])*{_EXPONENT}[^0-9A-Za-z]*$"
_SUBSTITUTIONS = [
    (r'^="(.*)"$|^\'(.*)$', r"\1\2"),  # Prefixes that keep a spreadsheet from converting a cell.
    (r"[\s\p{Z}]*(\p{Sc}[\s\p{Z}]*|%$)", ""),
    ("[−–]", "-"),
    (r"^\((.*)\)$|^([0-9.,]+)-$", r"-\1\2"),
    (r"[\p{Z}'’](\d{3})", r"\1"),
]
_POINT_NUMBER = rf"^[+-]?((\d+|[1-9]\d{{0,2}}(,\d{{2,3}})*,\d{{3}})(\.\d*)?|\.\d+){_EXPONENT}$"
_COMMA_NUMBER = rf"^[+-]?((\d+|[1-9]\d{{0,2}}(\.\d{{3}})+)(,\d*)?|,\d+){_EXPONENT}$"


def to_numpy(array: Any) -> np.ndarray:
    """Convert an Arrow array, copying it if necessary."""
    return array.to_numpy(zero_copy_only=False)


def match_regex(cells: pa.Array, pattern: str) -> np.ndarray:
    """Return the mask of the `cells` that contain a match of the RE2 `pattern`."""
    return to_numpy(pc.match_substring_regex(cells, pattern).fill_null(False))


def parse_numbers(cells: pa.Array, missing: Sequence[str] = ()) -> tuple[np.ndarray, np.ndarray]:
    """Return `(values, flags)` for large strings without nulls. A non-number has the value NaN.

    `missing` lists additional missing-value markers; a numeric one matches in any notation.
    """
    values, flags = np.empty(len(cells)), np.zeros(len(cells), np.uint16)
    markers = pa.array([*_MISSING_MARKERS, *(marker.lower() for marker in missing)], cells.type)

    def parse_chunks(first: int, last: int) -> None:
        for index in range(first, last):
            span = slice(index * _CHUNK_SIZE, (index + 1) * _CHUNK_SIZE)
            _parse_chunk(cells[span], markers, values[span], flags[span])

    run_parallel(parse_chunks, -(-len(cells) // _CHUNK_SIZE), 1)
    if codes := [float(m.replace(",", ".")) for m in missing if re.match(_PLAIN_NUMBER, m)]:
        is_code = np.isin(values, codes)
        values[is_code], flags[is_code] = np.nan, MISSING
    return values, flags


def apply_decimal_mark(values: np.ndarray, flags: np.ndarray, mark: str) -> np.ndarray:
    """Return `values` under the decimal `mark`, with NaN for cells that need the other mark."""
    grouped, invalid = (AMBIGUOUS_COMMA, COMMA) if mark == "." else (AMBIGUOUS_POINT, POINT)
    result, is_grouped = np.where(flags & invalid, np.nan, values), (flags & grouped) > 0
    divisors = np.where(flags[is_grouped] & PERCENT, 100, 1)
    result[is_grouped] = np.round(values[is_grouped] * 1000 * divisors) / divisors
    return result


def _get_buffers(cells: pa.Array) -> tuple[np.ndarray, bytes]:
    """Return the offsets, starting at 0, and the UTF-8 bytes of a large string array."""
    _, offset_buffer, data = cells.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(cells) + 1, 8 * cells.offset)
    return offsets - offsets[0], data[offsets[0] : offsets[-1]].to_pybytes()


def _parse_chunk(cells: pa.Array, markers: pa.Array, values: np.ndarray, flags: np.ndarray) -> None:
    offsets, data = _get_buffers(cells)
    is_filled = is_plain = offsets[1:] > offsets[:-1]
    if other_bytes := data.translate(None, (_DIGITS + _SYMBOLS).encode()):
        if not other_bytes.isascii() or any(blank in other_bytes for blank in b" \t\r\n"):
            offsets, data = _get_buffers(cells := pc.utf8_trim_whitespace(cells))
            is_filled = offsets[1:] > offsets[:-1]
        is_plain = is_filled.copy()
        if 1024 * len(other_bytes) < len(cells):  # A title or a few markers among numbers.
            for byte in set(other_bytes):
                position = -1
                while (position := data.find(byte, position + 1)) >= 0:
                    is_plain[offsets.searchsorted(position, "right") - 1] = False
        else:
            remainders = pc.ascii_ltrim(cells, _DIGITS + _SYMBOLS)
            is_plain &= to_numpy(pc.binary_length(remainders)) == 0
    if not is_plain.all():
        values.fill(np.nan)
    try:
        _parse_plain(cells, is_plain, values, flags)
    except pa.ArrowInvalid:  # The characters of a number in another order, as in a date.
        values.fill(np.nan)
        is_plain = match_regex(cells, _PLAIN_NUMBER)
        _parse_plain(cells, is_plain, values, flags)
    if (is_other := is_filled & ~is_plain).any():
        encoded = (cells if is_other.all() else cells.filter(is_other)).dictionary_encode()
        distinct_values, distinct_flags = _parse_formatted(encoded.dictionary, markers)
        indices = to_numpy(encoded.indices)
        flags[is_other] = distinct_flags.take(indices)
        if (distinct_flags & NUMBER).any():
            values[is_other] = distinct_values.take(indices)


def _parse_plain(cells: pa.Array, mask: np.ndarray, values: np.ndarray, flags: np.ndarray) -> None:
    """Parse the cells in `mask`, which have at most one decimal mark and no digit groups."""
    if not mask.any():
        return
    selection = slice(None) if mask.all() else mask
    offsets, data = _get_buffers(cells if isinstance(selection, slice) else cells.filter(mask))
    buffers = pa.py_buffer(offsets), pa.py_buffer(data.replace(b",", b"."))
    numbers = pa.LargeStringArray.from_buffers(len(offsets) - 1, *buffers)
    numbers[:16].cast(pa.float64())  # A failing cast is slow, so fail on a few cells if possible.
    parsed = to_numpy(numbers.cast(pa.float64()))
    characters, starts, lengths = np.frombuffer(data, np.uint8), offsets[:-1], np.diff(offsets)
    result, first = np.full(len(numbers), UNMARKED, np.uint16), characters.take(starts)
    if b"." in data or b"," in data:
        marks = np.flatnonzero((characters | 2) == ord("."))  # "," is "." with that bit cleared.
        if len(marks) == len(starts):
            positions = marks - starts
        else:
            positions = to_numpy(pc.find_substring(numbers, "."))
        result += (positions >= 0) * np.uint16(POINT - UNMARKED)
        if b"," in data:
            result[characters.take(starts + positions.clip(0)) == ord(",")] = COMMA
        is_ambiguous = (lengths - positions == 4) & (positions > 0)
        if is_ambiguous.any():  # One to three digits, not starting with 0, a mark and three digits.
            is_signed = first < ord("0")
            is_ambiguous &= positions - is_signed <= 3
            is_ambiguous &= characters.take(starts + is_signed, mode="clip") > ord("0")
            for distance in (2, 3) if b"e" in data or b"E" in data else ():
                is_ambiguous &= characters.take(offsets[1:] - distance, mode="clip") <= ord("9")
            result *= 1 + is_ambiguous * np.uint16(AMBIGUOUS_POINT // POINT - 1)
    result[(first == ord("0")) & (lengths > 1) & (result == UNMARKED)] |= ZERO_PADDED
    values[selection], flags[selection] = parsed, result


def _parse_formatted(cells: pa.Array, markers: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Parse non-empty, trimmed cells that `_parse_plain` does not accept."""
    is_missing = to_numpy(pc.is_in(pc.ascii_lower(cells), markers))
    if len(markers) > len(_MISSING_MARKERS):
        is_missing = to_numpy(pc.is_in(pc.utf8_lower(cells), markers))
    values, flags = np.full(len(cells), np.nan), np.where(is_missing, MISSING, TEXT).astype("u2")
    rows = np.flatnonzero(match_regex(cells, _FORMATTED_NUMBER) & ~is_missing)
    if not len(rows):
        return values, flags
    cells = cells.take(rows)
    units = PERCENT * match_regex(cells, "%$") | CURRENCY * match_regex(cells, r"\p{Sc}")
    for pattern, replacement in _SUBSTITUTIONS:
        if match_regex(cells, pattern).any():
            cells = pc.replace_substring_regex(cells, pattern, replacement)
    is_plain = match_regex(cells, _PLAIN_NUMBER)
    parsed, result = np.full(len(rows), np.nan), np.full(len(rows), TEXT, np.uint16)
    for pattern, separator, flag in (_POINT_NUMBER, ",", POINT), (_COMMA_NUMBER, ".", COMMA):
        is_grouped = match_regex(cells, pattern) & ~is_plain
        if is_grouped.any():
            _parse_plain(pc.replace_substring(cells, separator, ""), is_grouped, parsed, result)
            result[is_grouped] = flag
    _parse_plain(cells, is_plain, parsed, result)
    values[rows] = parsed / np.where(units & PERCENT, 100, 1)
    flags[rows] = np.where(result == TEXT, TEXT, result | units)
    return values, flags
