"""Models as .npz files: arrays, and a JSON header that references them. See docs/saving.md."""

import json
import tokenize
import zipfile
import zlib
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

import iadgpu
from iadgpu._core.state import UnknownKeyError
from iadgpu._estimator import Estimator
from iadgpu._saving import format1
from iadgpu._saving.archive import ArrayStore
from iadgpu._saving.values import decode_value, encode_value
from iadgpu.io._atomic import check_destination, open_atomic
from iadgpu.io._cloud import FileError

FORMAT_VERSION = 2

# What zipfile, NumPy's parser of .npy headers, and code on JSON of the wrong structure raise.
_CORRUPTION_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, tokenize.TokenError, SyntaxError),
    *(ValueError, LookupError, TypeError, AttributeError, ArithmeticError),
)


def save(model: Any, path: str | PathLike[str]) -> None:
    """Write a fitted model to a file, atomically and without pickle.

    Parameters
    ----------
    model : estimator or Pipeline
        A fitted estimator of iadgpu, or a scikit-learn `Pipeline` of them.
    path : str or path-like
        The file is an .npz archive, whatever its suffix.

    Raises
    ------
    TypeError
        If a parameter is not data, such as a callable kernel.

    Examples
    --------
    >>> import tempfile
    >>> import iadgpu
    >>> model = iadgpu.preprocessing.Standardizer().fit([[1.0], [3.0]])
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     iadgpu.save(model, f"{directory}/model.npz")
    """
    write_model(model, Path(path), {})


def load(path: str | PathLike[str]) -> Any:
    """Read a model that `save` of this or an earlier version wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    estimator or Pipeline
        It holds NumPy arrays, and predicts on any back end.

    Raises
    ------
    ValueError
        If the file is damaged, needs a newer version, or decompresses to more than its own size
        plus 256 MiB.

    Examples
    --------
    >>> import tempfile
    >>> import iadgpu
    >>> model = iadgpu.preprocessing.Standardizer().fit([[1.0], [3.0]])
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     iadgpu.save(model, f"{directory}/model.npz")
    ...     iadgpu.load(f"{directory}/model.npz").mean_
    array([2.])
    """
    return read_model(Path(path))[0]


def write_model(model: Any, path: Path, notes: dict[str, Any]) -> None:
    """Save `model` with `notes`, the JSON metadata of the command line."""
    if not isinstance(model, BaseEstimator):
        raise TypeError(
            f"save takes a fitted estimator and then a path, not {type(model).__name__}."
        )
    arrays: dict[str, Any] = {}
    header = {"format": FORMAT_VERSION, "iadgpu": iadgpu.__version__, "notes": notes}
    text = json.dumps(header | {"model": encode_value(model, arrays)}, allow_nan=False)
    check_destination(path)
    with open_atomic(path) as stream:
        np.savez(stream, header=np.frombuffer(text.encode(), np.uint8), **arrays)


def read_model(path: Path) -> tuple[Any, dict[str, Any]]:
    """Return the model in the file `path`, and its notes."""
    try:
        with zipfile.ZipFile(path) as archive:
            return _decode_archive(ArrayStore(archive, path), path)
    except FileError:
        raise
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from error
    except _CORRUPTION_ERRORS as error:
        raise FileError(
            path, f"not a model, or damaged ({type(error).__name__}: {error})"
        ) from error


def _decode_archive(arrays: ArrayStore, path: Path) -> tuple[Any, dict[str, Any]]:
    header = arrays.read_header()
    format_version, encoded = header["format"], header.get("model")
    hint = f"it was written by iadgpu {header['iadgpu']}; upgrade iadgpu"
    if format_version > FORMAT_VERSION:
        raise FileError(path, f"format {format_version} is newer than {FORMAT_VERSION}: {hint}")
    if format_version == 1:
        encoded = format1.migrate_value(encoded, arrays)
    try:
        model = decode_value(encoded, arrays)
    except UnknownKeyError as error:
        raise FileError(path, f"{error}; the file is damaged, or else {hint}") from error
    if not isinstance(model, Estimator | Pipeline):
        raise ValueError(f"the header holds a {type(model).__name__}, not an estimator")
    return model, dict(header["notes"])
