"""Leica's PTS and CloudCompare's text export. Output repeats each line as it was written.

Both may have a header `//X Y Z ...` and a line with the point count. A PTS file may hold several
scans, each after its own count.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from iadgpu.io._cloud import (
    AddedColumns,
    Cloud,
    Encoder,
    FileError,
    ReadOptions,
    Schema,
    get_format_suffix,
    make_data_loss_error,
)
from iadgpu.io._formats._numeric_lines import cast_column, iterate_words, parse_points, splice_lines

_COLORS = ["red", "green", "blue"]
_MAX_COUNT_DIGITS = 19


@dataclass(eq=False, repr=False)
class PointTextCloud(Cloud):
    """The non-blank lines without their ends, and the indices of those that are points."""

    lines: list[bytes]
    point_indices: np.ndarray
    delimiter: bytes | None  # None for whitespace.
    newline: bytes

    @property
    def has_header(self) -> bool:
        return self.lines[0].startswith(b"//")


def has_counted_header(head: bytes) -> bool:
    """Whether a file that starts with `head` has CloudCompare's header and then a point count."""
    return bool(re.match(rb"//X[ \t,;]Y[ \t,;]Z.*\n\d+\r?\n", head))


def read(stream: BinaryIO, path: Path, read_options: ReadOptions) -> PointTextCloud:
    """Fields are named by the header, or else x, y, z and, in PTS, intensity and the colours."""
    data = stream.read().removeprefix(b"\xef\xbb\xbf")
    newline = b"\r\n" if data.partition(b"\n")[0].endswith(b"\r") else b"\n"
    lines = list(filter(None, map(bytes.strip, data.splitlines())))
    has_header = bool(lines) and lines[0].startswith(b"//")
    point_indices = _find_point_lines(lines, int(has_header), path)
    points = [lines[index] for index in point_indices.tolist()]
    delimiter = next((mark for mark in (b";", b",") if mark in points[0]), None)
    if has_header and b"\t" in lines[0]:
        delimiter = b"\t"
    first_words = points[0].split(delimiter)
    if len(first_words) < 3:
        raise FileError(path, f"point 0 has fewer than 3 coordinates: {points[0][:80]!r}")
    if has_header:
        names = _parse_names(lines[0], delimiter, len(first_words), path)
    else:
        names = _get_default_names(len(first_words), is_pts=get_format_suffix(path) == ".pts")
    table = parse_points(points, len(names), path, delimiter)
    fields = dict(zip(names, table.T, strict=True))
    for index, name in list(enumerate(names))[3:]:
        if re.fullmatch(rb"\s*-?\d+", first_words[index]):
            words = iterate_words(points, index, delimiter)
            fields[name] = cast_column(fields[name], np.dtype(np.int64), words)
    return PointTextCloud(path, fields, names[:3], [], lines, point_indices, delimiter, newline)


def _find_point_lines(lines: list[bytes], start: int, path: Path) -> np.ndarray:
    """Return the indices of the points in `lines[start:]`, after checking every count."""
    is_point = np.arange(len(lines)) >= start

    def is_count(index: int) -> bool:
        return lines[index].isdigit() and len(lines[index]) <= _MAX_COUNT_DIGITS

    index = start
    while index < len(lines) and is_count(index):
        is_point[index], count, actual = False, int(lines[index]), len(lines) - index - 1
        if count > actual:
            raise FileError(path, f"truncated: it holds {actual:,} of {count:,} points")
        index += count + 1
    if start < index < len(lines):
        raise FileError(path, "damaged: it holds more points than its count declares")
    if not is_point.any():
        raise FileError(path, "the file holds no points")
    return np.flatnonzero(is_point)


def _parse_names(line: bytes, delimiter: bytes | None, count: int, path: Path) -> list[str]:
    names = [word.strip().decode(errors="replace") for word in line[2:].split(delimiter)]
    if len(names) != count or len(set(names)) < count:
        raise FileError(
            path,
            f"the header must name each of {count} columns once, but has {len(names)} names; "
            "if a name contains a space, export with a comma as the separator",
        )
    return names


def _get_default_names(count: int, *, is_pts: bool) -> list[str]:
    names = ["x", "y", "z"]
    if is_pts:
        names += ["intensity"] * (count != 6) + _COLORS * (count >= 6)
    return (names + [f"column {index}" for index in range(len(names), count)])[:count]


def create_encoder(cloud: Cloud, path: Path, schema: Schema) -> Encoder:
    """Columns are appended to the input's lines, and named in its header if it has one."""
    if not isinstance(cloud, PointTextCloud):
        raise make_data_loss_error(cloud, path, ["field names and types"])
    separator = cloud.delimiter or b" "
    for name, dtype in schema.items():
        if dtype.kind not in "biuf" or re.search(rb"[\s,;]", name.encode()):
            cause = "must be numeric, and have no whitespace, comma or semicolon in its name"
            raise FileError(path, f"column {name!r} of this {get_format_suffix(path)} file {cause}")
    removed = [i for i, name in enumerate(cloud.fields) if cloud.has_header and name in schema]

    def encode(stream: BinaryIO, added: AddedColumns) -> None:
        lines, indices = list(cloud.lines), cloud.point_indices.tolist()
        if cloud.has_header:
            names = lines[0][2:].split(cloud.delimiter)
            kept = [name for index, name in enumerate(names) if index not in removed]
            lines[0] = b"//" + separator.join([*kept, *map(str.encode, added)])
        points = splice_lines((cloud.lines[i] for i in indices), removed, added, cloud.delimiter)
        for index, line in zip(indices, points, strict=True):
            lines[index] = line
        stream.writelines(line + cloud.newline for line in lines)

    return encode
