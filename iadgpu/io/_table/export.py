"""The source cells of any cloud, for output in another format."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from iadgpu.io._cloud import Cloud, is_numeric, is_present, make_data_loss_error
from iadgpu.io._table.columns import MAX_EXACT_INTEGER
from iadgpu.io._table.numbers import to_numpy
from iadgpu.io._table.selection import TableCloud


def export_columns(
    cloud: Cloud, path: Path, replaced: Collection[str], *, infer_types: bool
) -> dict[str, pa.Array]:
    """Return every column except `replaced`, or raise `FileError` if `path` would lose something.

    With `infer_types`, numeric text becomes numbers if formatting those gives the same text.
    """
    if cloud.extras:
        raise make_data_loss_error(cloud, path, cloud.extras)
    source = {}
    if isinstance(cloud, TableCloud):
        cloud.check_conversion(path)
        source = cloud.read_cells([n for n, values in cloud.fields.items() if values.ndim == 1])
    columns: dict[str, pa.Array] = {}
    for field, values in cloud.fields.items():
        if field not in source:
            columns |= _export_array_field(cloud, field)
        elif infer_types and is_numeric(values) and is_text(source[field]):
            columns[field] = _infer_numbers(source[field], values)
        else:
            columns[field] = source[field]
    return {name: cells for name, cells in columns.items() if name not in replaced}


def is_text(cells: pa.Array | pa.Field) -> bool:
    """Return whether `cells` has a string type."""
    return pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)


def _export_array_field(cloud: Cloud, field: str) -> dict[str, pa.Array]:
    columns = cloud.columns(field)
    if isinstance(cloud, TableCloud):  # A list column, whose integers `fields` holds as floats.
        flat = cloud.read_cells([field])[field].flatten()
        indices = np.arange(len(flat)).reshape(len(cloud), -1).T
        return {name: flat.take(rows) for name, rows in zip(columns, indices, strict=True)}
    return {
        name: pa.array(values.astype(values.dtype.newbyteorder("="), copy=False))
        for name, values in columns.items()
    }


def _infer_numbers(cells: pa.Array, values: np.ndarray) -> pa.Array:
    """Return `cells` as integers or floats if that is lossless, and otherwise unchanged."""
    for integer_type in pa.int64(), pa.uint64():
        try:
            integers = cells[:16].cast(integer_type) and cells.cast(integer_type)
        except pa.ArrowInvalid:
            continue
        return integers if integers.cast(cells.type).equals(cells) else cells
    floats = pa.array(values, mask=to_numpy(cells.is_null()))
    text = pc.replace_substring(cells, ",", ".")
    if np.isnan(values).sum() > cells.null_count:  # A missing-value marker or a word.
        return cells
    if floats.cast(cells.type).equals(text):  # The notation of spreadsheets: 2 and 2.5.
        return floats
    pairs = zip(text.to_pylist(), values.tolist(), strict=True)
    return floats if all(cell in (None, repr(value)) for cell, value in pairs) else cells


def export_arrays(cloud: Cloud, path: Path, in_matrix: list[str]) -> dict[str, np.ndarray]:
    """Return each field of a table as an array that keeps its cells: numbers, or else strings.

    The fields `in_matrix` are written as floats too, and are omitted if those suffice.
    """
    assert isinstance(cloud, TableCloud)
    columns, arrays = export_columns(cloud, path, (), infer_types=True), {}
    are_coordinates = cloud.share_units(in_matrix) and len(in_matrix) > 1
    for name, values in cloud.fields.items():
        if values.ndim > 1:
            arrays[name] = np.column_stack([to_numpy(columns[n]) for n in cloud.columns(name)])
            if name in in_matrix and np.abs(values).max() < MAX_EXACT_INTEGER:
                del arrays[name]
            continue
        cells = columns[name]
        if (
            name in in_matrix
            and name not in cloud.lossy
            and (are_coordinates or not is_text(cells))
        ):
            continue
        if pa.types.is_integer(cells.type) and cells.null_count:
            limits = pc.min_max(cells).as_py().values()
            is_exact = all(abs(limit or 0) <= MAX_EXACT_INTEGER for limit in limits)
        else:
            is_exact = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
        arrays[name] = to_numpy(cells if is_exact else cells.cast(pa.large_string()))
        if not is_exact:
            arrays[name] = np.where(is_present(arrays[name]), arrays[name], "").astype(str)
    return arrays
