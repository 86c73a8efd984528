"""A rectangular grid of source cells, each classified and parsed once."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from iadgpu.io._table.numbers import UNMARKED, parse_numbers

MAX_COLUMNS = 250_000
_MIN_CELL_LIMIT, _MAX_PADDING_RATIO = 1 << 22, 50
EXTENT_LIMIT = (
    f"the limit is {_MIN_CELL_LIMIT:,} cells, or {_MAX_PADDING_RATIO} times the stored cells"
)


def exceeds_extent_limit(row_count: int, column_count: int, cell_count: int) -> bool:
    """Return whether padding `cell_count` cells to a rectangle needs too much memory."""
    return row_count * column_count > max(_MIN_CELL_LIMIT, _MAX_PADDING_RATIO * cell_count)


class Grid:
    """The cells of a sheet or a text file.

    Parameters
    ----------
    cells : Arrow array of large strings
        The source text in column-major order, with short rows padded by empty strings.
    lengths : array of shape (row_count,)
        The number of cells of each row before padding.
    lines : array of shape (row_count,)
        The 1-based line on which each row starts.
    missing : sequence of str
        Additional missing-value markers.
    is_typed_number : array, optional
        The mask of the `cells` that the source stores as numbers, and so have no decimal mark.

    Attributes
    ----------
    values, flags : arrays of shape (width, row_count)
        The result of `parse_numbers`.
    filled_counts, extents : arrays of shape (row_count,)
        The number of non-empty cells of each row, and the index after its last one.
    is_blank : array of shape (row_count,)
        The mask of the rows that contain nothing.
    """

    def __init__(
        self,
        cells: pa.Array,
        lengths: np.ndarray,
        lines: np.ndarray,
        missing: Sequence[str],
        is_typed_number: np.ndarray | None = None,
    ) -> None:
        self.cells, self.lengths, self.lines = cells, lengths, lines
        self.row_count, self.width = len(lines), len(cells) // len(lines)
        values, flags = parse_numbers(cells, missing)
        if is_typed_number is not None:
            flags[is_typed_number & ~np.isnan(values)] = UNMARKED
        self.values, self.flags = values.reshape(self.width, -1), flags.reshape(self.width, -1)
        is_filled = self.flags > 0
        self.filled_counts = is_filled.sum(axis=0, dtype=np.int32)
        self.is_blank = self.filled_counts == 0
        self.extents = np.where(self.is_blank, 0, self.width)
        short = np.flatnonzero(~is_filled[-1] & ~self.is_blank)
        self.extents[short] -= is_filled[::-1, short].argmax(axis=0)

    def get_column(self, column: int, rows: np.ndarray | slice) -> pa.Array:
        """Return the source text of one column at `rows`."""
        cells = self.cells[column * self.row_count : (column + 1) * self.row_count]
        return cells[rows] if isinstance(rows, slice) else cells.take(rows)

    def get_row(self, row: int) -> list[str]:
        """Return the trimmed text of one row, up to its last non-empty cell."""
        cells = self.cells.take(row + self.row_count * np.arange(self.extents[row]))
        return [cell.strip().lstrip("\ufeff") for cell in cells.to_pylist()]


def as_slice(rows: np.ndarray) -> np.ndarray | slice:
    """Return increasing `rows` as a slice if they are consecutive, which avoids copies."""
    is_consecutive = len(rows) and rows[-1] - rows[0] == len(rows) - 1
    return slice(int(rows[0]), int(rows[-1]) + 1) if is_consecutive else rows
