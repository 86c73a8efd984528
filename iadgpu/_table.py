"""Conversion of tables with mixed column types to one float matrix, with categories as codes.

A missing value is NaN, and a category that is not in the table's `Schema` is `UNSEEN_CODE`.
"""

import datetime
from collections.abc import Callable
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import (
    Array,
    as_float64,
    asarray_like,
    create_range,
    get_namespace,
    take_rows,
    to_host,
)
from iadgpu._core.interop import is_cudf
from iadgpu._ops.validation import check_rows

UNSEEN_CODE = -1
MAX_EXACT_INTEGER = 2**53  # Float64 holds every integer up to this magnitude.


class Schema(NamedTuple):
    """For each column, its name, and its categories in the order of their codes or None."""

    names: list[str]
    categories: list[list[Any] | None]
    ordinal_columns: tuple[int, ...] = ()  # the columns whose type puts their categories in order


class _TableColumn(NamedTuple):
    values: Any  # floats, or a list of any values
    declared_categories: list[Any] | None = None  # the categories that its type lists
    is_ordered: bool = False
    exact: list[Any] | None = None  # the values, if they are numbers that float64 may have rounded

    @property
    def labels(self) -> Any:
        """The values as categories."""
        return self.values if self.exact is None else self.exact

    @property
    def may_hold_text(self) -> bool:
        """Whether it is non-numeric, or all missing so that later tables may hold text in it."""
        return isinstance(self.values, list) or bool(np.isnan(self.values).all())


def read_table(
    context: ArrayContext, X: Any, categorical: Any = None, parameter: str = "categorical_features"
) -> tuple[Array, Schema]:
    """Return a NumPy, CuPy, pandas, Polars or cuDF table as a float matrix, and its schema.

    Text, boolean and categorical columns hold categories, as do those that `categorical` gives
    by name, by index or as a mask. Dates and durations become seconds.
    """
    columns, source = _split_columns(X), X
    X = check_rows(context, X, allow_nan=True) if columns is None else X
    n_columns = X.shape[1] if columns is None else len(columns)
    names = get_column_names(X, n_columns)
    categorical_indices = get_column_indices(categorical, names, parameter)
    categories: list[list[Any] | None] = []
    for j in range(n_columns):
        if j in categorical_indices or (columns and columns[j].may_hold_text):
            column = columns[j] if columns else _read_array_column(context, source, X, j)
            categories.append(
                column.declared_categories or find_categories(column.labels, names[j])
            )
        else:
            categories.append(None)
    ordinal_columns = tuple(j for j, column in enumerate(columns or []) if column.is_ordered)
    schema = Schema(names, categories, ordinal_columns)
    return _encode_matrix(context, source, X, columns, schema), schema


def apply_schema(context: ArrayContext, X: Any, schema: Schema) -> Array:
    """Return the table `X` as a float matrix with the category codes of `schema`.

    If the column count differs, the result has no rows, and the caller reports the mismatch.
    """
    columns, source = _split_columns(X), X
    X = check_rows(context, X, allow_nan=True) if columns is None else X
    if (n_columns := X.shape[1] if columns is None else len(columns)) != len(schema.names):
        return np.empty((0, n_columns))
    return _encode_matrix(context, source, X, columns, schema)


def decode_rows(codes: np.ndarray, schema: Schema) -> np.ndarray:
    """Return the rows `codes` as an object array of the original values, with None for missing."""
    values = np.where(np.isnan(codes), None, codes.astype(object))  # type: ignore[call-overload]
    for j, column_categories in enumerate(schema.categories):
        if column_categories is not None:
            values[:, j] = [
                code if code is None else column_categories[int(code)] for code in values[:, j]
            ]
    return values


def encode_one_hot(X: Array, counts: list[int]) -> Array:
    """Return `X` as float64, with each column j of `counts[j]` > 0 categories one-hot encoded."""
    X = as_float64(X)
    parts = [
        as_float64(X[:, j : j + 1] == as_float64(create_range(X, n_categories)))
        if n_categories
        else X[:, j : j + 1]
        for j, n_categories in enumerate(counts)
    ]
    return get_namespace(X).concat(parts, axis=1)


def is_missing(value: Any) -> bool:
    """Return whether `value` is None, NaN, NaT or NA."""
    # NaN and NaT differ from themselves, and comparing pandas' NA gives NA.
    equals_itself = value == value
    return value is None or not (isinstance(equals_itself, bool | np.bool) and equals_itself)


def is_frame(X: Any) -> bool:
    """Return whether `X` is a DataFrame of pandas or Polars."""
    return nw.dependencies.is_pandas_dataframe(X) or nw.dependencies.is_polars_dataframe(X)


def split_columns(frame: Any) -> list[Any]:
    """Return the columns of a DataFrame."""
    return list(_wrap_frame(frame).iter_columns())


def _wrap_frame(frame: Any) -> nw.DataFrame[Any]:
    if len(set(frame.columns)) < frame.shape[1]:  # pandas allows repeated names; narwhals does not.
        frame = frame.set_axis(range(frame.shape[1]), axis=1)
    return nw.from_native(frame, eager_only=True)


def count_rows(X: Any) -> int:
    """Return the number of rows of any table."""
    return X.shape[0] if hasattr(X, "shape") else len(X)


def take_table_rows(X: Any, rows: np.ndarray) -> Any:
    """Return the `rows` of any table, as the same type of table."""
    if is_frame(X) or is_cudf(X):
        return X.iloc[rows] if hasattr(X, "iloc") else X[rows]
    if isinstance(X, list | tuple):
        return [X[row] for row in rows]
    return take_rows(X, asarray_like(X, rows))


def take_submatrix(D: Any, rows: np.ndarray, columns: np.ndarray) -> Any:
    """Return the `rows` and `columns` of the precomputed distance matrix `D`."""
    return take_table_rows(take_table_rows(D, rows).T, columns).T


def get_column_names(X: Any, n_columns: int) -> list[str]:
    """Return the column names of a DataFrame, or x0, x1, ... for another table."""
    return [str(name) for name in getattr(X, "columns", [f"x{j}" for j in range(n_columns)])]


def get_column_indices(selection: Any, names: list[str], parameter: str) -> list[int]:
    """Return the column indices for `selection`: names, indices or a boolean mask."""
    selection = (
        [selection]
        if isinstance(selection, str | Integral)
        else []
        if selection is None
        else list(selection)
    )
    if selection and all(isinstance(entry, bool | np.bool) for entry in selection):
        if len(selection) != len(names):
            raise ValueError(
                f"{parameter} as a mask needs {len(names)} entries, not {len(selection)}."
            )
        return np.flatnonzero(selection).tolist()
    for entry in selection:
        if entry not in (names if isinstance(entry, str) else range(len(names))):
            raise ValueError(f"{parameter} names {entry!r}, which is not a column of X.")
    return [names.index(entry) if isinstance(entry, str) else int(entry) for entry in selection]


def _split_columns(X: Any) -> list[_TableColumn] | None:
    """Return the columns of `X`, or None for a numeric array or for input `check_rows` rejects."""
    X = X.to_pandas() if is_cudf(X) else X
    if is_frame(X):
        return _convert_frame(_wrap_frame(X)) or None
    if isinstance(X, list | tuple) or (type(X) is np.ndarray and X.dtype.kind in "OUST"):
        values = np.asarray(X, dtype=object)
        if values.ndim == 2 and values.size:
            return [_convert_object_column(column.tolist()) for column in values.T]
    return None


def _convert_frame(frame: nw.DataFrame[Any]) -> list[_TableColumn]:
    """Convert the numeric columns in one call, which is several times faster than one by one."""
    indices = [j for j, dtype in enumerate(frame.schema.values()) if dtype.is_numeric()]
    if not indices:
        return [_convert_series(column) for column in frame.iter_columns()]
    block = (frame if len(indices) == frame.shape[1] else frame[:, indices]).to_numpy()
    columns = {}
    if block.dtype.kind in "iuf" and not (np.abs(block) >= np.float64(MAX_EXACT_INTEGER)).any():
        columns = dict(
            zip(indices, map(_TableColumn, block.astype(np.float64, copy=False).T), strict=True)
        )
    return [columns.get(j) or _convert_series(frame[:, j]) for j in range(frame.shape[1])]


def _convert_series(column: Any) -> _TableColumn:
    dtype = column.dtype
    if isinstance(dtype, nw.Enum):
        return _TableColumn(column.to_list(), list(dtype.categories), True)
    # The categories of a Polars Categorical are shared by all such columns, and so declare nothing.
    if isinstance(dtype, nw.Categorical) and column.implementation.is_pandas():
        return _TableColumn(column.to_list(), column.cat.get_categories().to_list())
    if dtype.is_numeric():
        return _convert_numbers(column.cast(nw.Float64).to_numpy(), column.to_list)
    return _convert_object_column(column.to_list())


def _read_array_column(context: ArrayContext, source: Any, X: Array, index: int) -> _TableColumn:
    """Return a column of the validated `X`, which was made from the numeric array `source`."""
    values = to_host(as_float64(X[:, index]))
    return _convert_numbers(values, lambda: to_host(context.to_device(source)[:, index]).tolist())


def _convert_numbers(floats: np.ndarray, get_values: Callable[[], list[Any]]) -> _TableColumn:
    if not (np.abs(floats) >= MAX_EXACT_INTEGER).any():
        return _TableColumn(floats)
    pairs = zip(get_values(), floats.tolist(), strict=True)
    exact = [
        int(v) if isinstance(v, Integral | Decimal) and x.is_integer() else x for v, x in pairs
    ]
    return _TableColumn(floats, exact=exact)


def _convert_object_column(values: list[Any]) -> _TableColumn:
    numbers = []
    for value in values:
        if (number := _parse_number(value)) is None:
            return _TableColumn(values)
        numbers.append(number)
    return _convert_numbers(np.array(numbers), lambda: values)


def _parse_number(value: Any) -> float | None:
    if isinstance(value, str | bool | np.bool):
        return None
    if is_missing(value):
        return np.nan
    if isinstance(value, datetime.date):
        moment = (
            value
            if isinstance(value, datetime.datetime)
            else datetime.datetime(*value.timetuple()[:3])
        )
        return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    return float(value) if isinstance(value, Real | Decimal) else None


def find_categories(values: Any, name: str) -> list[Any]:
    """Return the sorted distinct non-missing `values` of the column `name`."""
    if isinstance(values, np.ndarray):
        return [
            int(x) if x.is_integer() else x for x in np.unique(values[values == values]).tolist()
        ]
    try:
        categories = [value for value in set(values) if not is_missing(value)]
    except TypeError as error:
        raise TypeError(f"In column {name}, each argument must be a string or a number.") from error
    return sorted(
        categories, key=lambda c: (1, 0, str(c)) if _parse_number(c) is None else (0, c, "")
    )


def encode_column(values: Any, categories: list[Any]) -> np.ndarray:
    """Return the index of each of `values` in `categories`, as float64."""
    values = values.tolist() if isinstance(values, np.ndarray) else values
    codes: dict[Any, float] = dict.fromkeys(values, UNSEEN_CODE)
    codes |= {value: np.nan for value in codes if is_missing(value)}
    codes |= {category: code for code, category in enumerate(categories)}
    return np.fromiter(map(codes.__getitem__, values), np.float64, len(values))


def _encode_matrix(
    context: ArrayContext, source: Any, X: Any, columns: list[_TableColumn] | None, schema: Schema
) -> Array:
    if columns is None:
        if all(categories is None for categories in schema.categories):
            return X
        parts = [
            as_float64(X[:, j])
            if column_categories is None
            else asarray_like(
                X,
                encode_column(_read_array_column(context, source, X, j).labels, column_categories),
            )
            for j, column_categories in enumerate(schema.categories)
        ]
        return context.xp.stack(parts, axis=1)
    matrix = np.empty((len(columns[0].values), len(columns)))
    for j, (column, column_categories) in enumerate(zip(columns, schema.categories, strict=True)):
        values = column.values
        if column_categories is None and isinstance(values, list):
            text = (
                v for v in values if _parse_number(v) is None and not isinstance(v, bool | np.bool)
            )
            if (text_value := next(text, None)) is not None:
                raise ValueError(
                    f"Column {schema.names[j]} held numbers, but now holds {text_value!r}."
                )
            values = [np.nan if is_missing(value) else value for value in values]
        matrix[:, j] = (
            values if column_categories is None else encode_column(column.labels, column_categories)
        )
    return check_rows(context, matrix, allow_nan=True)
