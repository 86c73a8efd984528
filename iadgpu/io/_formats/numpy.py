"""NumPy's .npy arrays and .npz archives."""

import tokenize
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.lib.format import read_array, write_array

from iadgpu.io._cloud import (
    LABEL,
    LARGE_BYTES,
    AddedColumns,
    Cloud,
    Encoder,
    FileError,
    ReadOptions,
    Schema,
    format_names,
    get_default_coordinates,
    is_numeric,
    make_data_loss_error,
)
from iadgpu.io._limits import check_npy_size, check_npz_size

CORRUPTION_ERRORS = (
    ValueError,
    SyntaxError,
    TypeError,
    OverflowError,
    EOFError,
    RuntimeError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


@dataclass(eq=False, repr=False)
class NumpyCloud(Cloud):
    """Every array of the file as it was stored. A .npy file's one array is named `X`."""

    arrays: dict[str, np.ndarray]


def read(stream: BinaryIO, path: Path, read_options: ReadOptions) -> NumpyCloud:
    """Read the rows of one array as the points; other arrays of that length are further fields."""
    try:
        if not _is_npy(path):
            check_npz_size(stream, path)
            arrays = read_archive(stream)
        else:
            check_npy_size(stream, path, path.stat().st_size)
            is_large = path.stat().st_size > LARGE_BYTES
            arrays = {"X": np.load(path, mmap_mode="r") if is_large else read_array(stream)}
    except FileError:
        raise
    except CORRUPTION_ERRORS as error:
        if "allow_pickle" in str(error):
            raise FileError(path, "holds pickled Python objects, which are never loaded") from error
        raise FileError(path, f"truncated or damaged ({error})") from error

    point_array_name = (
        _find_point_array(arrays, path) if read_options.array is None else read_options.array
    )
    if point_array_name not in arrays:
        raise FileError(
            path,
            f"there is no array {point_array_name!r}; --array takes {format_names(arrays, 40)}",
        )
    points = arrays[point_array_name]
    fields = {name: points[name] for name in points.dtype.names or ()} or {point_array_name: points}
    if any(values.ndim not in (1, 2) for values in fields.values()):
        raise FileError(
            path, f"the array has shape {points.shape}, but points need (rows, columns)"
        )
    coordinates = get_default_coordinates(fields) if points.dtype.names else [point_array_name]
    extras = []
    for name, values in arrays.items():
        if name == point_array_name:
            continue
        if name not in fields and values.ndim in (1, 2) and len(values) == len(points):
            fields[name] = values
        elif name != LABEL:
            extras.append(f"array {name}")
    return NumpyCloud(path, fields, coordinates, extras, arrays)


def _is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def read_archive(stream: BinaryIO) -> dict[str, np.ndarray]:
    """Return every array of an .npz file. Pickles are never loaded."""
    arrays = {}
    with zipfile.ZipFile(stream) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                arrays[name.removesuffix(".npy")] = read_array(member)
    return arrays


def _find_point_array(arrays: dict[str, np.ndarray], path: Path) -> str:
    if "X" in arrays:
        return "X"
    others = {name: values for name, values in arrays.items() if name != LABEL}
    matrices = [n for n, a in others.items() if a.dtype.names or (a.ndim == 2 and is_numeric(a))]
    candidates = matrices or list(others)
    if not candidates:
        raise FileError(path, "the file holds no points")
    if len(candidates) > 1:
        raise FileError(
            path,
            f"several arrays could be the points ({format_names(candidates)}); "
            "name one with --array",
        )
    return candidates[0]


def create_encoder(cloud: Cloud, path: Path, schema: Schema) -> Encoder:
    """.npy takes the added columns alone. In .npz, another format's coordinates become `X`."""
    if _is_npy(path):
        return _write_added_columns
    arrays = cloud.arrays if isinstance(cloud, NumpyCloud) else _convert_fields(cloud, path)
    return lambda stream, added: write_archive(stream, arrays | added)


def _convert_fields(cloud: Cloud, path: Path) -> dict[str, np.ndarray]:
    """Return the matrix `X` of the default numeric fields, and every other field by name.

    A table's column also keeps its own array if `X` does not reproduce its cells, as for 1.10, 5%
    or a 19-digit integer. Coordinates are plain numbers, whatever their notation.
    """
    axes = [name for name in cloud.defaults() if is_numeric(cloud.fields[name])]
    arrays = {name: values for name, values in cloud.fields.items() if name not in axes}
    if hasattr(cloud, "read_cells"):
        # Imported here, because saving a model must not require the table dependencies.
        from iadgpu.io._table.export import export_arrays

        arrays = export_arrays(cloud, path, axes)
    if lost := cloud.extras + ["field X"] * ("X" in arrays) + list(cloud.faults):
        raise make_data_loss_error(cloud, path, lost)
    return ({"X": np.column_stack([cloud.fields[name] for name in axes])} if axes else {}) | arrays


def _write_added_columns(stream: BinaryIO, added: AddedColumns) -> None:
    """Write one column as a plain array, and several as a structured array."""
    columns, dtype = list(added.values()), [(name, a.dtype) for name, a in added.items()]
    write_array(stream, columns[0] if len(columns) == 1 else np.rec.fromarrays(columns, dtype))


def write_archive(stream: BinaryIO, arrays: dict[str, np.ndarray]) -> None:
    """Write an .npz file. `np.savez` cannot be used, as it rejects an array named `file`."""
    with zipfile.ZipFile(stream, "w") as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                write_array(member, values, allow_pickle=False)
