"""The format-independent contents of a file, and column selection."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from dataclasses import field as attribute
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, NamedTuple, TypeAlias

import numpy as np

from iadgpu._core.memory import allocate_host_array, get_row_slices

LABEL, PREDICTION = "ClusterID", "Prediction"
LARGE_BYTES = 256 << 20  # Larger arrays stay in files, which are mapped and read in chunks.

Schema: TypeAlias = dict[str, np.dtype]
"""The name and dtype of each column to add, in output order."""
AddedColumns: TypeAlias = dict[str, np.ndarray]
"""The values (n,) of each column of a `Schema`: booleans, integers, floats or strings."""
Encoder: TypeAlias = Callable[[BinaryIO, AddedColumns], None]
"""Writes one cloud to a stream. Added columns replace existing columns of the same name."""


class FileError(ValueError):
    """A file cannot be read or written. The message is one line that names the cause.

    Examples
    --------
    >>> from iadgpu import io
    >>> try:
    ...     io.read("missing.laz")
    ... except io.FileError as error:
    ...     print(error.args[0])
    missing.laz
    """

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(path, cause)

    def __str__(self) -> str:
        return "{}: {}".format(*self.args)


class ReadOptions(NamedTuple):
    """The keyword options of `read`, which resolve ambiguities in a file."""

    array: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: int | None = None
    missing: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    quote: str | None = None
    skip_lines: Sequence[int | range] = ()
    keep_lines: Sequence[int | range] = ()
    exact_case: bool | None = None


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix that identifies the format, ignoring a final .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@dataclass(eq=False, repr=False)
class Cloud:
    """The rows of a file. Each format's subclass also stores what it needs to write them back.

    Attributes
    ----------
    path : Path
        The file that was read.
    fields : dict of str to array
        The per-row arrays, each of shape (n,) or (n, m).
    coordinates : list of str
        The fields that are clustered by default.
    extras : list of str
        Names of other content, which only an output of the same format preserves.
    notes : list of str
        Decisions made while reading, such as skipped lines.
    faults : dict of str to str
        The error message of each field that cannot be used.

    Examples
    --------
    >>> import numpy as np
    >>> from iadgpu import io
    >>> np.savez("points.npz", X=np.eye(3), intensity=[5, 6, 7])
    >>> cloud = io.read("points.npz")
    >>> len(cloud), list(cloud.fields)
    (3, ['X', 'intensity'])
    >>> cloud.features(["X[0]", "intensity"])[1]
    ['X[0]', 'intensity']
    """

    _is_table: ClassVar[bool] = False

    path: Path
    fields: dict[str, np.ndarray]
    coordinates: list[str]
    extras: list[str]
    notes: list[str] = attribute(default_factory=list, kw_only=True)
    faults: dict[str, str] = attribute(default_factory=dict, kw_only=True)

    @property
    def left_out(self) -> dict[str, str]:
        """The columns of a table that are not used by default, each with the reason."""
        return {}

    def defaults(self) -> list[str]:
        """Return the names of the fields that are used by default."""
        return self.coordinates

    def share_units(self, names: list[str]) -> bool:
        """Return whether `names` are coordinates or one vector, which scaling would distort."""
        return True

    def __len__(self) -> int:
        return len(next(iter(self.fields.values()), ()))

    def __repr__(self) -> str:
        return f"<Cloud {self.path}: {len(self):,} rows of {format_names(self.fields)}>"

    def columns(self, field: str) -> dict[str, np.ndarray]:
        """Return the columns of `field` by name: `field`, or `field[0]`, `field[1]`, ..."""
        values = self.fields[field]
        if values.ndim == 1:
            return {field: values}
        return {f"{field}[{j}]": values[:, j] for j in range(values.shape[1])}

    def select(self, columns: Sequence[str | int] | None = None) -> dict[str, np.ndarray]:
        """Return the selected columns by name.

        Each of `columns` is a field, a column of one (`"Colors[0]"`), an index from 0, or an
        inclusive range (`"0-2"`). The default is the coordinates, or a table's useful columns.
        """
        groups = {field: self.columns(field) for field in self.fields}
        table = {name: values for group in groups.values() for name, values in group.items()}
        names: list[str] = []
        for selector in map(str, self.defaults() if columns is None else columns):
            names += (
                groups[selector]
                if selector in groups
                else self._resolve_selector(selector, list(table))
            )
        if not names:
            reasons = format_names([f"{name} ({reason})" for name, reason in self.left_out.items()])
            raise FileError(
                self.path,
                "there is no column to cluster" + (reasons and f"; --columns takes {reasons}"),
            )
        if len(set(names)) < len(names):
            repeated = next(name for name in names if names.count(name) > 1)
            raise FileError(self.path, f"column {repeated} is requested twice")
        return {name: table[name] for name in names}

    def frame(
        self, columns: Sequence[str | int] | None = None, *, rows: np.ndarray | None = None
    ) -> Any:
        """Return the columns of `select` as a pandas DataFrame, with text and missing values.

        `rows` selects rows as in `features`.
        """
        import pandas

        table = self._select_usable(columns)
        return pandas.DataFrame(table if rows is None else {n: a[rows] for n, a in table.items()})

    def _select_usable(self, columns: Sequence[str | int] | None) -> dict[str, np.ndarray]:
        """Return `select(columns)`, or raise `FileError` if one of them is in `faults`."""
        table = self.select(columns)
        for name in filter(self.faults.__contains__, table):
            raise FileError(self.path, self.faults[name])
        return table

    def find_valid_rows(self, columns: Sequence[str | int] | None = None) -> np.ndarray:
        """Return a boolean mask (n,) of the rows that are measurements of `columns`.

        It is False for a withheld LAS point, and for a point without a return or with a no-data
        value: in x, y, z points, any column that is not finite; in a matrix, all columns NaN. A
        table row with missing cells is valid, unless they are among the x, y and z of points.
        """
        has_axes = [name.lower() for name in self.defaults()] == list("xyz")
        is_table = self._is_table
        table = {name: a for name, a in self.select(columns).items() if a.dtype.kind == "f"}
        is_valid = np.full(len(self), has_axes or is_table or len(table) < 2)
        for name, values in table.items():
            if has_axes and (not is_table or name in self.defaults()):
                is_valid &= np.isfinite(values)
            elif not has_axes:
                if is_valid.all():
                    break
                is_valid |= ~np.isnan(values)
        return is_valid

    def features(
        self, columns: Sequence[str | int] | None = None, *, rows: np.ndarray | None = None
    ) -> tuple[np.ndarray, list[str]]:
        """Return the columns of `select` as a finite (n, d) matrix, and their names.

        The matrix has the narrowest type that holds every column. `rows` is a mask, such as that
        of `find_valid_rows`, or an array of indices; the default is every row.
        """
        names = list(table := self._select_usable(columns))
        for name in names:
            if not is_numeric(table[name]):
                raise FileError(
                    self.path, f"column {name} holds {table[name].dtype.name}, not real numbers"
                )

        indices = None if rows is None else np.arange(len(self))[rows]
        matching_field = next(
            (field for field in self.fields if list(self.columns(field)) == names), None
        )
        if matching_field is None or indices is not None:
            shape = len(self) if indices is None else len(indices), len(names)
            dtype = np.result_type(*{c.dtype for c in table.values()})
            X = allocate_host_array(
                shape, dtype, use_temporary_file=shape[0] * shape[1] * dtype.itemsize > LARGE_BYTES
            )
            for block in get_row_slices(X, len(X), X[:1].nbytes):
                source = block if indices is None else indices[block]
                X[block] = np.column_stack([column[source] for column in table.values()])
        else:  # A view, since a matrix of embeddings may fill most of the memory.
            X = self.fields[matching_field].reshape(len(self), -1)
        self._check_finite(X, names, indices)
        return X, names

    def _resolve_selector(self, selector: str, names: list[str]) -> list[str]:
        if selector in names:
            return [selector]
        span = re.fullmatch(r"([0-9]+)(?:-([0-9]+))?", selector)
        if span and int(span[1]) <= (last := int(span[2] or span[1])) < len(names):
            return names[int(span[1]) : last + 1]
        raise FileError(
            self.path,
            f"there is no column {selector!r}; choose among {format_names(self.fields, 40)}, "
            f"or indices 0 to {len(names) - 1}",
        )

    def _check_finite(self, X: np.ndarray, names: list[str], indices: np.ndarray | None) -> None:
        if not len(X) or np.isfinite([X.min(), X.max()]).all():
            return
        is_nonfinite = ~np.isfinite(X)
        row, column = divmod(int(is_nonfinite.argmax()), X.shape[1])
        value = "NaN" if np.isnan(X[row, column]) else "infinite"
        raise FileError(
            self.path,
            f"row {row if indices is None else indices[row]}, column {names[column]} is {value}; "
            f"{is_nonfinite.any(axis=1).sum():,} of {len(X):,} rows are not finite",
        )


def is_numeric(values: np.ndarray) -> bool:
    """Return whether `values` has a boolean, integer or floating dtype."""
    return values.dtype.kind in "biuf"


def is_present(values: np.ndarray) -> np.ndarray:
    """Return the mask of the `values` that are neither NaN nor None."""
    return np.not_equal(values, np.array(None)) if values.dtype.hasobject else values == values


def get_default_coordinates(fields: dict[str, np.ndarray]) -> list[str]:
    """Return x, y and z in either case or, without them, every numeric field but `LABEL`."""
    for axes in ("xyz", "XYZ", "xy", "XY"):
        if fields.keys() >= set(axes):
            return list(axes)
    return [name for name, values in fields.items() if name != LABEL and is_numeric(values)]


def format_names(names: Collection[str], limit: int = 8) -> str:
    """Join `names` with commas, eliding the middle ones if there are more than `limit`."""
    displayed = list(names)
    if len(displayed) > limit:
        displayed[limit - 2 : -1] = ["..."]
    return ", ".join(displayed)


def make_data_loss_error(cloud: Cloud, path: Path, lost: Collection[str]) -> FileError:
    """Return the error for an output `path` whose format cannot store the `lost` parts."""
    lossless_suffix = (
        (".parquet" if cloud.path.is_dir() else get_format_suffix(cloud.path))
        .replace(".npy", ".npz")
        .replace(".bin", ".pcd")
    )
    if lossless_suffix in (".xls", ".ods"):  # These are never written.
        lossless_suffix = "from an .xlsx copy of the input"
    return FileError(
        path,
        f"a {path.suffix} file would lose the input's {format_names(lost)}; "
        f"write {lossless_suffix} to keep everything, or .npy for the labels alone",
    )


def flatten_point_columns(cloud: Cloud, path: Path, replaced: Collection[str]) -> AddedColumns:
    """Return every column but `replaced` under a one-word name, the coordinates as x, y and z."""
    axes = [values for field in cloud.defaults() for values in cloud.columns(field).values()]
    if len(axes) != 3:
        cause = f"{path.suffix[1:].upper()} needs 3 coordinates but the input has {len(axes)}"
        raise FileError(path, f"{cause}; write .npz")
    columns = dict(zip("xyz", axes, strict=True))
    for field in cloud.fields:
        if field not in (*cloud.defaults(), *replaced):
            for name, values in cloud.columns(field).items():
                name = "_".join(name.replace("[", " ").replace("]", "").split())
                while not name or name in columns:
                    name += "_"
                columns[name] = values
    return {name: values for name, values in columns.items() if name not in replaced}


def pack_columns(columns: AddedColumns, schema: Schema, byte_order: str = "<") -> np.ndarray:
    """Return `columns`, cast to `schema`, as packed binary records: uint8 (n, record_size)."""
    dtype = np.dtype(list(schema.items())).newbyteorder(byte_order)  # type: ignore[arg-type]
    records = np.empty(len(next(iter(columns.values()))), dtype)
    for name in schema:
        records[name] = columns[name]
    return records.view(np.uint8).reshape(len(records), -1)


def splice_records(records: np.ndarray, removed: Sequence[slice], added: np.ndarray) -> np.ndarray:
    """Return byte `records` (n, size) without the sorted `removed` ranges, followed by `added`."""
    starts, stops = [0, *(s.stop for s in removed)], [*(s.start for s in removed), None]
    return np.hstack([*(records[:, a:b] for a, b in zip(starts, stops, strict=True)), added])
