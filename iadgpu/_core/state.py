"""Validated access to the saved state of an estimator. Compiled loops do not check indices."""

import re
from typing import Any

import numpy as np
from scipy.sparse import issparse

State = dict[str, Any]

_SPEC = re.compile(r"(\w+)(?:\[([\w,]+)\](?:<(\w+))?)?(\??)")
_SCALAR_TYPES: dict[str, Any] = {
    "int": int,
    "float": int | float,
    "bool": bool,
    "str": str,
    "list": list,
    "dict": dict,
    "any": object,
}
_DTYPE_KINDS = {"int": "i", "float": "f", "finite": "f", "bool": "b", "rows": "f"}


class UnknownKeyError(ValueError):
    """A model file has a class, parameter or state key that this version does not define."""


class StateReader:
    """Reads the values of a `State`, each against a specification string.

    A scalar is "int", "float", "bool", "str", "list", "dict" or "any". An array is
    "dtype[dimensions]", where dtype is "int", "bool", "float" (float64), "finite" (float64 without
    NaN or infinity), "rows" (float32 or float64, dense or CSR) or "any". A dimension is an integer,
    or a name that takes its size where it first occurs; "k" is never 0. With the suffix "<name",
    the elements index that dimension or are -1. With a final "?", the value may be missing or None,
    and is then read as None.

    Attributes
    ----------
    sizes : dict
        The size of each named dimension so far. "d" is the number of features.
    """

    def __init__(self, state: Any, path: str, sizes: dict[str, int]) -> None:
        if not isinstance(state, dict):
            raise ValueError(f"{path} must be a dict, got {type(state).__name__}")
        self._unread, self._path, self.sizes = dict(state), path, sizes
        self._sections: list[StateReader] = []

    def read(self, key: str, spec: str) -> Any:
        """Return the value of `key`. Raise ValueError unless it conforms to `spec`."""
        match = _SPEC.fullmatch(spec)
        assert match, f"Invalid specification {spec!r}."
        kind, dimensions, bound, is_optional = match.groups()
        self.require(is_optional or key in self._unread, f"{key} is missing")
        value = self._unread.pop(key, None)
        if value is None and is_optional:
            return None
        if dimensions is None:
            self.require(isinstance(value, _SCALAR_TYPES[kind]), f"{key} must be of type {kind}")
        else:
            self._check_array(key, value, kind, dimensions.split(","), bound)
        return value

    def read_section(self, key: str) -> "StateReader":
        """Return a reader of the nested state at `key`, with the same dimensions."""
        return self._add_section(self.read(key, "dict"), key, self.sizes)

    def read_sections(self, key: str) -> "list[StateReader]":
        """Return a reader of each state in the list at `key`. New dimensions are local to each."""
        states = enumerate(self.read(key, "list"))
        return [self._add_section(state, f"{key}[{i}]", dict(self.sizes)) for i, state in states]

    def __contains__(self, key: str) -> bool:
        return key in self._unread

    def require(self, condition: Any, message: str) -> None:
        """Raise ValueError with `message` unless `condition` is true."""
        if not condition:
            raise ValueError(f"{self._path}: {message}")

    def check_fully_read(self) -> None:
        """Raise `UnknownKeyError` if a key was not read, since it could affect predictions."""
        if self._unread:
            raise UnknownKeyError(f"{self._path} has the unknown key {min(self._unread)!r}")
        for section in self._sections:
            section.check_fully_read()

    def _add_section(self, state: Any, key: str, sizes: dict[str, int]) -> "StateReader":
        self._sections.append(StateReader(state, f"{self._path}.{key}", sizes))
        return self._sections[-1]

    def _check_array(
        self, key: str, array: Any, kind: str, dimensions: list[str], bound: str | None
    ) -> None:
        self.require(
            (isinstance(array, np.ndarray) or (kind == "rows" and issparse(array)))
            and array.ndim == len(dimensions),
            f"{key} must be a {len(dimensions)}-D array",
        )
        is_valid_dtype = kind == "any" or (
            array.dtype.kind == _DTYPE_KINDS[kind]
            and (array.dtype.kind != "f" or kind == "rows" or array.dtype == np.float64)
        )
        self.require(is_valid_dtype, f"{key} has the wrong dtype, {array.dtype}")
        self.require(kind != "finite" or np.isfinite(array).all(), f"{key} must be finite")
        expected = tuple(
            int(name) if name.isdigit() else self.sizes.setdefault(name, size)
            for name, size in zip(dimensions, array.shape, strict=True)
        )
        self.require(array.shape == expected, f"{key} has shape {array.shape}, not {expected}")
        self.require(self.sizes.get("k") != 0, f"{key} is empty")
        if bound and array.size:
            self.require(
                array.min() >= -1 and array.max() < self.sizes[bound],
                f"{key} has an index outside [-1, {self.sizes[bound]})",
            )
