"""The registry of file formats, and the validation that they share.

A format is a module with two functions. `read(stream, path, read_options)` returns a `Cloud`.
`create_encoder(cloud, path, schema)` returns an `Encoder`, or raises `FileError` if the format
would lose data.
"""

import importlib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from iadgpu._core.array_types import InputArray
from iadgpu._core.arrays import to_host_if_array
from iadgpu.io._atomic import check_destination, open_atomic
from iadgpu.io._cloud import (
    LABEL,
    Cloud,
    Encoder,
    FileError,
    ReadOptions,
    Schema,
    get_format_suffix,
)
from iadgpu.io._formats import point_text


class _Format(NamedTuple):
    module: str  # Imported on use, so that each format needs only its own dependencies.
    signature: bytes
    options: tuple[str, ...] = ()  # The fields of `ReadOptions` that apply to the format.
    takes_any_column: bool = True  # Otherwise only numbers, and labels are always named ClusterID.

    def import_module(self) -> ModuleType:
        return importlib.import_module(f"iadgpu.io._formats.{self.module}")


_COLUMNS = ("categorical", "numeric", "exact_case")
_CELLS = ("decimal", "header", "missing", "skip_lines", "keep_lines", *_COLUMNS)
_TEXT = _Format("text", b"", ("encoding", "delimiter", "quote", *_CELLS))
_WORKBOOK = _Format("excel", b"PK", ("sheet", *_CELLS))
_POINT_TEXT = _Format("point_text", b"", takes_any_column=False)
_FORMATS = {
    ".npy": _Format("numpy", b"\x93NUMPY"),
    ".npz": _Format("numpy", b"PK", ("array",)),
    ".las": _Format("las", b"LASF", takes_any_column=False),
    ".laz": _Format("las", b"LASF", takes_any_column=False),
    ".ply": _Format("ply", b"ply", takes_any_column=False),
    ".pcd": _Format("pcd", b"", takes_any_column=False),
    ".bin": _Format("kitti", b"", takes_any_column=False),
    **dict.fromkeys([".pts", ".asc", ".neu"], _POINT_TEXT),
    **dict.fromkeys([".xlsx", ".xlsm", ".ods"], _WORKBOOK),
    ".xls": _WORKBOOK._replace(signature=b"\xd0\xcf\x11\xe0"),
    ".parquet": _Format("parquet", b"PAR1", _COLUMNS),
    **dict.fromkeys([".csv", ".tsv", ".txt", ".xyz"], _TEXT),
}


def _get_format(path: Path) -> _Format:
    file_format = _FORMATS.get(get_format_suffix(path))
    if file_format is None and path.is_dir():
        file_format = _FORMATS[".parquet"]
    if file_format is None or (path.suffix.lower() == ".gz" and file_format is not _TEXT):
        names = ", ".join(_FORMATS)
        raise FileError(
            path, f"unknown format; the name must end in one of {names} (text also .gz)"
        )
    return file_format


def is_table(path: Path) -> bool:
    """Return whether the format of `path` can store text and missing values."""
    return "categorical" in _get_format(path).options


def takes_any_column(path: Path) -> bool:
    """Return whether the format of `path` accepts an added column of any name and dtype."""
    return _get_format(path).takes_any_column


def read(path: str | PathLike[str], **options: Any) -> Cloud:
    r"""Read points (.npy, .npz, .las, .laz, .ply, .pcd, .pts, .asc, .neu, KITTI .bin) or a table
    (.csv, .tsv, .txt, .xyz, each also with .gz; .xlsx, .xlsm, .xls, .ods; .parquet, or a directory
    of Parquet parts). Pickles are never loaded.

    A missing, empty, truncated or damaged file raises `FileError`.

    Parameters
    ----------
    path : str or path-like
    array : str
        The array of an .npz archive that holds the points. By default `X`, or the only matrix.
    sheet, encoding, delimiter, decimal : str
        Detected by default.
    header : int
        The header's line, from 1, or 0 for none.
    missing : list of str
        Additional missing-value markers.
    categorical, numeric : lists of str
        The columns to read as literal text, and as numbers.
    skip_lines, keep_lines : lists of int or range
        The lines, from 1, that are not records, and those that are.
    quote : {'"', "none"}
        "none" reads quotes as text, and '"' accepts any quoted lines as one cell.
    exact_case : bool
        Keep categories apart that differ only in capitalisation or spacing.

    Returns
    -------
    Cloud

    Examples
    --------
    >>> from pathlib import Path
    >>> from iadgpu import io
    >>> _ = Path("shops.csv").write_text("area;sales\n1,5;10\n2,5;30\n4,0;20\n")
    >>> X, names = io.read("shops.csv").features()
    >>> names, X[0].tolist()
    (['area', 'sales'], [1.5, 10.0])
    """
    path, read_options = Path(path), ReadOptions(**options)
    if read_options.decimal not in (None, ".", ",") or len(read_options.delimiter or ",") != 1:
        raise ValueError("decimal must be '.' or ',', and delimiter one character.")
    if read_options.quote not in (None, '"', "none") or read_options.delimiter in (
        '"',
        "\r",
        "\n",
        "\0",
    ):
        raise ValueError("quote must be '\"' or 'none', and delimiter not a quote or a line end.")
    try:
        path.stat()
        file_format = _get_format(path)
        for name, value in read_options._asdict().items():
            if (value or value == 0) and name not in file_format.options:
                suffixes = ", ".join(s for s, other in _FORMATS.items() if name in other.options)
                raise FileError(path, f"--{name.replace('_', '-')} applies only to {suffixes}")
        if file_format.module == "parquet" and path.is_dir():
            cloud = file_format.import_module().read(None, path, read_options)
        else:
            with path.open("rb") as stream:
                head = stream.read(4096)
                _check_signature(path, head[:8], file_format.signature)
                if file_format is _TEXT and point_text.has_counted_header(head):
                    file_format = _POINT_TEXT
                stream.seek(0)
                cloud = file_format.import_module().read(stream, path, read_options)
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from error
    if len(cloud) == 0:
        raise FileError(path, "the file holds no points")
    if unknown := [
        name
        for name in (*read_options.categorical, *read_options.numeric)
        if name not in cloud.fields
    ]:
        raise FileError(path, f"there is no column {unknown[0]!r}")
    return cloud


def _check_signature(path: Path, head: bytes, signature: bytes) -> None:
    if not head:
        raise FileError(path, "the file is empty")
    if signature.startswith(head):
        raise FileError(path, "truncated inside the header")
    is_zip = head.startswith(b"PK\x03\x04")
    if not head.startswith(signature) or (is_zip and not signature):
        matching_suffixes = [
            s
            for s, file_format in _FORMATS.items()
            if file_format.signature and head.startswith(file_format.signature)
        ]
        hint = (
            f"it starts like a {' or '.join(matching_suffixes[: 1 + is_zip])} file"
            if matching_suffixes
            else f"it starts with {head!r}"
        )
        raise FileError(path, f"not a {path.suffix} file: {hint}")


def check_output(
    cloud: Cloud, path: str | PathLike[str], name: str | Mapping[str, DTypeLike] = LABEL
) -> None:
    """Raise the `FileError` that `write` would, before the columns to add are computed.

    Parameters
    ----------
    cloud : Cloud
        The result of `read`.
    path : path-like
        The output file.
    name : str or mapping of str to dtype
        The name of one column of labels, or the name and dtype of each column to add.

    Examples
    --------
    >>> import numpy as np
    >>> from iadgpu import io
    >>> np.save("points.npy", np.eye(3))
    >>> try:
    ...     io.check_output(io.read("points.npy"), "points.npy")
    ... except io.FileError as error:
    ...     print(error)
    points.npy: this is the input file, which is never overwritten
    """
    path = Path(path)
    dtypes = {_get_label_name(path, name): np.int32} if isinstance(name, str) else name
    _build_encoder(cloud, path, {key: np.dtype(dtype) for key, dtype in dtypes.items()})


def _get_label_name(path: Path, name: str) -> str:
    return name if takes_any_column(path) else LABEL


def _build_encoder(cloud: Cloud, path: Path, schema: Schema) -> Encoder:
    check_destination(path, source=cloud.path)
    for name, dtype in schema.items():
        if dtype.kind not in "biuf" and not takes_any_column(path):
            raise FileError(path, f"column {name} is text, but {path.suffix} stores only numbers")
    if cloud.path.is_dir() and path.resolve().is_relative_to(cloud.path.resolve()):
        raise FileError(path, "this is inside the input directory, which is never modified")
    if not takes_any_column(path) and hasattr(cloud, "check_numeric_conversion"):
        cloud.check_numeric_conversion(path)
    is_same_format = path.suffix.lower() == cloud.path.suffix.lower()
    if isinstance(cloud, point_text.PointTextCloud) and is_same_format:
        return point_text.create_encoder(cloud, path, schema)
    return _get_format(path).import_module().create_encoder(cloud, path, schema)


def write(
    cloud: Cloud,
    labels: InputArray | Mapping[str, InputArray],
    path: str | PathLike[str],
    name: str = LABEL,
) -> None:
    """Write `cloud` with columns added, replacing any existing columns of the same names.

    The file is written atomically. An output that is the input file, or whose format would lose a
    field, raises `FileError`.

    Parameters
    ----------
    cloud : Cloud
        The result of `read`.
    labels : array of shape (n,), or mapping of str to array
        One column, or several by name. Each keeps its dtype, or the smallest wider one that the
        format has; `ClusterID` is always int32. In a mapping, an array of shape (n, m) becomes the
        columns `name_0` to `name_{m-1}`. Point formats store no text.
    path : path-like
        The output file. A .npy file gets the added columns alone: a plain array for one column,
        and a structured array for several.
    name : str
        The name of a single column. Point formats ignore it: they store a single column as
        `ClusterID`, so it must be integers.

    Examples
    --------
    >>> import numpy as np
    >>> from iadgpu import io
    >>> np.save("points.npy", np.eye(3))
    >>> added = {"ClusterID": [0, 1, 1], "Height": [0.5, 2.0, 2.5]}
    >>> io.write(io.read("points.npy"), added, "objects.ply")
    >>> list(io.read("objects.ply").fields)
    ['x', 'y', 'z', 'ClusterID', 'Height']
    """
    path = Path(path)
    columns = {}
    added = labels if isinstance(labels, Mapping) else {_get_label_name(path, name): labels}
    for key, array in added.items():
        if not isinstance(key, str) or not key:
            raise ValueError(f"Column names must be non-empty strings, got {key!r}.")
        values = np.asarray(to_host_if_array(array))
        is_matrix = added is labels and key != LABEL and values.ndim == 2
        parts = (
            {f"{key}_{j}": part for j, part in enumerate(values.T)} if is_matrix else {key: values}
        )
        for part_name, part in parts.items():
            if part_name in columns:
                raise ValueError(f"Column {part_name} is given twice.")
            columns[part_name] = _validate_column(part_name, part, len(cloud))
    if not columns:
        raise ValueError("labels must contain at least one column.")
    encode = _build_encoder(cloud, path, {key: values.dtype for key, values in columns.items()})
    with open_atomic(path) as stream:
        encode(stream, columns)


def _validate_column(name: str, values: np.ndarray, row_count: int) -> np.ndarray:
    """Return `values` in native byte order, as int32 for `ClusterID` and as str for objects."""
    actual = f"{values.dtype} {values.shape}"
    if name == LABEL:
        if values.shape != (row_count,) or values.dtype.kind not in "iu":
            raise ValueError(f"labels must be {row_count} integers, got {actual}.")
        if not np.array_equal(values, values := values.astype(np.int32, copy=False)):
            raise ValueError("labels must fit in int32.")
    if values.shape != (row_count,) or values.dtype.kind in "cV":
        raise ValueError(f"Column {name} must be {row_count} numbers or strings, got {actual}.")
    dtype = str if values.dtype.hasobject else values.dtype.newbyteorder("=")
    return values.astype(dtype, copy=False)
