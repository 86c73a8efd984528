"""Integer codes for categorical tables, for the Hamming distance."""

from typing import Any

import numpy as np

from iadgpu._core.interop import is_cudf
from iadgpu._table import (
    MAX_EXACT_INTEGER,
    Schema,
    encode_column,
    find_categories,
    get_column_names,
    is_frame,
    split_columns,
)


def encode_categories(
    tables: list[Any], fitted_schema: Schema | None = None
) -> tuple[list[Any], Schema | None]:
    """Return the host `tables` with common category codes, and their schema.

    The codes are those of `fitted_schema` if it is given. The tables are returned unchanged, with
    no schema, if float64 represents every value exactly or if one is not on the host.
    """
    tables = [table.to_pandas() if is_cudf(table) else table for table in tables]
    is_host = all(isinstance(t, list | tuple | np.ndarray) or is_frame(t) for t in tables)
    if not is_host or any(map(np.ma.is_masked, tables)):
        return tables, None
    if fitted_schema is None and all(map(_is_numeric, tables)):
        return tables, None
    values: list[Any] = list(map(_to_object_array, tables))
    d = len(fitted_schema.names) if fitted_schema else sum(values[0].shape[-1:])
    if any(c.ndim < 2 or c.shape[-1] != d for c in values):
        return [np.zeros(c.shape) for c in values], None  # The caller reports a wrong shape.
    codes, schema = [np.empty(c.shape) for c in values], Schema(get_column_names(tables[0], d), [])
    for j, name in enumerate(schema.names):
        columns = [c[..., j].ravel().tolist() for c in values]
        levels = (
            fitted_schema.categories[j]
            if fitted_schema
            else find_categories([x for c in columns for x in c], name)
        )
        schema.categories.append(levels)
        for table, column, out in zip("XY", columns, codes, strict=False):
            column_codes = encode_column(column, levels or [])
            if np.isnan(column_codes).any():
                row = int(np.isnan(column_codes).argmax()) % out.shape[-2]
                raise ValueError(f"{table} has a missing value at row {row}, column {j}.")
            out[..., j] = column_codes.reshape(out.shape[:-1])
    return codes, schema


def _to_object_array(table: Any) -> np.ndarray:
    """Return `table` with dtype object: a common type could round integers or stringify numbers."""
    if not is_frame(table):
        return np.asarray(table, dtype=object)
    values = np.empty(table.shape, object)
    for j, column in enumerate(split_columns(table)):
        values[:, j] = column.to_list()
    return values


def _is_numeric(table: Any) -> bool:
    if is_frame(table):
        return all(_is_numeric(column.to_numpy()) for column in split_columns(table))
    try:
        values = np.asarray(table)
    except ValueError:  # Ragged rows, which `ArrayContext.to_device` reports.
        return True
    if values.dtype.kind in "iu" and values.size:
        return max(-int(values.min()), int(values.max())) <= MAX_EXACT_INTEGER
    # Integers mixed with floats.
    if values.dtype.kind == "f" and not isinstance(table, np.ndarray):
        return not (np.abs(values) >= MAX_EXACT_INTEGER).any()
    return values.dtype.kind in "biufc"
