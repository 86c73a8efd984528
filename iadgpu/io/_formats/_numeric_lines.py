"""Text point formats with one record of numbers per line: parsing, and appending columns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from iadgpu.io._cloud import AddedColumns, FileError

_PRINTABLE = b"\t" + bytes(range(ord(" "), ord("~") + 1))


def parse_numbers(
    lines: Sequence[bytes], column_count: int, delimiter: bytes | None = None
) -> np.ndarray | None:
    """Return `lines` as a float64 matrix, or None unless each holds `column_count` numbers."""
    if b"".join(lines).translate(None, _PRINTABLE):  # NumPy splits at more characters than `bytes`.
        return None
    try:
        table = np.loadtxt(lines, comments=None, delimiter=delimiter, ndmin=2)  # type: ignore[call-overload]
    except ValueError:
        return None
    return table if table.shape == (len(lines), column_count) else None


def find_malformed_line(
    lines: list[bytes], parse: Callable[[list[bytes]], np.ndarray | None]
) -> int:
    """Return the index of the first line that makes `parse` return None, by bisection."""
    low, high = 0, len(lines)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if parse(lines[low:middle]) is None else (middle, high)
    return low


def parse_points(
    lines: list[bytes], column_count: int, path: Path, delimiter: bytes | None = None
) -> np.ndarray:
    """Return `lines` as a float64 matrix, or raise `FileError` with the first malformed point."""
    table = parse_numbers(lines, column_count, delimiter)
    if table is None:
        index = find_malformed_line(lines, lambda x: parse_numbers(x, column_count, delimiter))
        text = lines[index][:80].decode(errors="replace")
        raise FileError(path, f"point {index} is not {column_count} numbers: {text!r}")
    return table


def cast_column(values: np.ndarray, dtype: np.dtype, words: Iterable[bytes]) -> np.ndarray:
    """Return float64 `values` as `dtype`, unless that moves one by a millionth of their range.

    Survey coordinates are often declared `float`, which would put them on a half-metre grid.
    `words` is their source text, which is consumed only for integers that float64 has rounded.
    """
    finite = values[np.isfinite(values)]
    if dtype.kind != "f" and len(finite) < len(values):
        return values
    if dtype.kind != "f" and np.abs(values).max() >= 2**53:
        try:
            return np.array([int(word) for word in words], dtype)
        except (ValueError, OverflowError):
            return values
    with np.errstate(invalid="ignore", over="ignore"):
        tolerance = 1e-6 * np.ptp(finite) if len(finite) and dtype.kind == "f" else 0
        is_close = np.abs(finite.astype(dtype) - finite).max(initial=0) <= tolerance
        return values.astype(dtype) if is_close else values


def iterate_words(
    lines: Iterable[bytes], column: int, delimiter: bytes | None = None
) -> Iterator[bytes]:
    """Yield the text of one column."""
    return (line.split(delimiter)[column] for line in lines)


def splice_lines(
    lines: Iterable[bytes], removed: Sequence[int], added: AddedColumns, delimiter: bytes | None
) -> Iterator[bytes]:
    """Yield each line without the columns `removed`, followed by its `added` values."""
    join = (delimiter or b" ").join
    if removed:
        rows = (enumerate(line.split(delimiter)) for line in lines)
        lines = (join(word for index, word in row if index not in removed) for row in rows)
    numbers = (v.astype(np.uint8) if v.dtype == bool else v for v in added.values())
    return map(join, zip(lines, *(v.astype("S").tolist() for v in numbers), strict=True))
