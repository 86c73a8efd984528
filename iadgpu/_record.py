"""Results with named fields that print as a table and convert to a DataFrame."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

_MAX_PRINTED_ROWS = 40


@dataclass(frozen=True, repr=False, eq=False)
class Record:
    """A result whose 1-D array fields are table columns, and whose scalar fields summarise it."""

    _non_column_fields: ClassVar[tuple[str, ...]] = ()

    def columns(self) -> dict[str, Any]:
        """Return the table as a dict of columns. A result with only scalar fields has one row."""
        columns = {k: v for k, v in self._get_field_values().items() if np.ndim(v) == 1}
        return columns or {name: [value] for name, value in self.facts().items()}

    def facts(self) -> dict[str, Any]:
        """Return the scalar fields as a dict."""
        return {
            name: value for name, value in self._get_field_values().items() if np.isscalar(value)
        }

    def to_frame(self) -> Any:
        """Return the table as a pandas DataFrame, with the scalar fields in its `attrs`."""
        import pandas

        frame = pandas.DataFrame(self.columns())
        frame.attrs = self.facts()
        return frame

    def __repr__(self) -> str:
        columns = {k: v for k, v in self.columns().items() if k not in self.facts()}
        cells = [
            [name, *map(format_value, values[:_MAX_PRINTED_ROWS])]
            for name, values in columns.items()
        ]
        padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in cells]
        lines = ["  ".join(row) for row in zip(*padded, strict=True)]
        if (n_hidden := len(next(iter(columns.values()), ())) - _MAX_PRINTED_ROWS) > 0:
            lines.append(f"... and {n_hidden:,} more rows")
        lines += [f"{name}: {format_value(value)}" for name, value in self.facts().items()]
        return "\n".join([type(self).__name__, *lines])

    def _get_field_values(self) -> dict[str, Any]:
        names = (f.name for f in fields(self) if f.name not in self._non_column_fields)
        return {name: getattr(self, name) for name in names}


def format_value(value: Any) -> str:
    """Format `value` for printing: floats to four significant digits, or to the nearest integer."""
    if not isinstance(value, float | np.floating):
        return str(value)
    return f"{value:,.0f}" if 1000 <= abs(float(value)) < 1e12 else f"{value:.4g}"
