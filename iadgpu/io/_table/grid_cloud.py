"""The part of a table that delimited text and workbooks share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from iadgpu.io._cloud import ReadOptions, is_numeric
from iadgpu.io._table.columns import parse_columns
from iadgpu.io._table.grid import Grid, as_slice
from iadgpu.io._table.records import TableLayout
from iadgpu.io._table.selection import TableCloud


@dataclass(eq=False, repr=False)
class GridCloud(TableCloud):
    """A table in a grid. `indices` gives the grid column of each field."""

    grid: Grid
    layout: TableLayout
    indices: dict[str, int]

    def parse_fields(self, read_options: ReadOptions, ambiguous_marks: str) -> None:
        """Fill in the fields and everything that describes them. See `parse_columns`."""
        parsed = parse_columns(
            self.grid, self.layout.rows, self.indices, read_options, ambiguous_marks
        )
        self.fields, self.faults, self.lossy = parsed.fields, parsed.errors, parsed.lossy
        self.decimal, self.notes = parsed.decimal, self.layout.notes + parsed.notes
        titles = self.layout.titles
        for position, (name, index) in enumerate(self.indices.items() if titles else ()):
            if any(titles[index : index + 1]):
                continue
            values, flags = self.fields[name], self.grid.flags[index, self.layout.rows]
            is_first = (
                position == 0 and len(self.indices) > 1 and any(titles[index + 1 : index + 2])
            )
            if is_first and is_numeric(values) and (values == np.rint(values)).all():
                self.structural[name] = "a saved index"  # As pandas and R write it.
            elif 2 * np.count_nonzero(flags) < len(flags):
                self.structural[name] = "untitled and mostly empty"

    def read_cells(self, names: Sequence[str]) -> dict[str, pa.Array]:
        rows = as_slice(self.layout.rows)
        columns = {name: self.grid.get_column(self.indices[name], rows) for name in names}
        return {name: pc.if_else(pc.equal(c, ""), None, c) for name, c in columns.items()}
