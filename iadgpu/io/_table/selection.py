"""Tables of any format, and the default choice of their columns."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from iadgpu.io._cloud import LABEL, PREDICTION, Cloud, FileError, format_names, is_numeric
from iadgpu.io._table.columns import encode_text
from iadgpu.io._table.numbers import match_regex

PROBABILITY_PREFIX, SCORE_PREFIX = f"{PREDICTION}_probability_", f"{PREDICTION}_score_"
LATITUDES, LONGITUDES = ("lat", "latitude"), ("lon", "lng", "long", "longitude")
HEIGHTS = ("z", "elevation", "ele", "altitude", "alt", "height")

_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|key|code|no|nr|number|index|row|zip|phone|номер|код)\W*$|^id[\W_]|^[#№]$)"
    r"|[a-z](Id|ID)$"
)
_SAVED_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|level_0")
_DATE_NAME = re.compile(r"(?i:(^|[\W_])(date|datum|fecha|дата)|_at$)|[a-z]Date")
_DAYS = [
    r"\d{4}[-./]\d\d?[-./]\d\d?",
    r"\d\d?[-./]\d\d?[-./]\d{2,4}",
    r"\d\d?\.?[ -][^\d\s]{3,9}[ -]\d{2,4}",
    r"[^\d\s]{3,9} \d\d?, \d{4}",
]
_DATE = rf"^({'|'.join(_DAYS)})([ T].*)?$|^\d\d?:\d\d"
_PLANAR_AXES = ("x", "y"), ("easting", "northing")
_VERTICAL_AXES = ("z", "elevation")
_COORDINATES = {*LATITUDES, *LONGITUDES, *_VERTICAL_AXES}.union(*_PLANAR_AXES)
_MAX_CATEGORIES, _HEAD_ROWS, _SAMPLE_ROWS = 100, 32, 100_000
_COUNTER = "a row counter"


@dataclass(eq=False, repr=False)
class TableCloud(Cloud):
    """A table. Its fields serve the computation: numbers with NaN, or text with None.

    Attributes
    ----------
    lossy : set of str
        The numeric fields whose values omit a unit or digits of their source cells.
    structural : dict of str to str
        The columns that the file's structure marks as not being features, each with the reason.
    decimal : str
        The decimal mark of the numbers that the source stores as text.
    """

    _is_table = True

    lossy: set[str] = field(default_factory=set, kw_only=True)
    structural: dict[str, str] = field(default_factory=dict, kw_only=True)
    decimal: str = field(default=".", kw_only=True)

    def read_cells(self, names: Sequence[str]) -> dict[str, pa.Array]:
        """Return the source cells of the fields `names`, in their source type, null if empty."""
        raise NotImplementedError

    def check_conversion(self, path: Path) -> None:
        """Raise `FileError` if `read_cells` cannot supply the cells for the output `path`."""

    def check_numeric_conversion(self, path: Path) -> None:
        """Raise `FileError` if the point file `path`, which stores `fields`, would alter a cell."""
        self.check_conversion(path)
        for message in self.faults.values():
            raise FileError(self.path, message)
        if self.lossy:
            cause = (
                f"the units or long integers of {format_names(sorted(self.lossy))} would be altered"
            )
            raise FileError(path, f"{cause}; write .npz or a table")

    def read_text(self, name: str, missing: Sequence[str] = ()) -> np.ndarray:
        """Return the literal text of a field's cells as objects, with None for missing cells."""
        cells = self.read_cells([name])[name]
        is_float = pa.types.is_floating(cells.type)
        codes, categories = encode_text(
            cells.cast(pa.large_string()), [*missing, *["nan"] * is_float]
        )
        return categories.take(codes)

    @cached_property
    def _exclusions(self) -> dict[str, str]:
        """The columns that are irrelevant to the similarity of rows, each with the reason."""
        heads = {n: v[:_HEAD_ROWS] for n, v in self.fields.items() if v.ndim == 1 and is_numeric(v)}
        # A vectorised test of the first rows accepts most numeric columns.
        matrix = np.array(list(heads.values())).reshape(len(heads), min(len(self), _HEAD_ROWS))
        with np.errstate(invalid="ignore", over="ignore"):
            steps = np.abs(np.diff(matrix, axis=1))
        is_ordinary = ((steps > 0) & (steps != 1)).any(axis=1) & ~(np.abs(matrix) >= 1e15).any(
            axis=1
        )
        ordinary = {name for name, flag in zip(heads, is_ordinary.tolist(), strict=True) if flag}
        reasons = {}
        for name, values in self.fields.items():
            if name in (LABEL, PREDICTION) or name.startswith((PROBABILITY_PREFIX, SCORE_PREFIX)):
                reasons[name] = "an earlier result"
            elif _SAVED_INDEX.fullmatch(name):
                reasons[name] = "a saved index"
            elif name in self.structural:
                reasons[name] = self.structural[name]
            elif name in self.faults or values.ndim > 1:
                continue
            elif name not in heads:
                reasons[name] = _classify_text(values)
            elif name not in ordinary or _IDENTIFIER.search(name) or _DATE_NAME.search(name):
                reasons[name] = _classify_numbers(name, values)
        return {name: reason for name, reason in reasons.items() if reason}

    def find_omitted(
        self, excluded: Collection[str] = (), *, is_supervised: bool = False
    ) -> dict[str, str]:
        """Return the columns that are not used by default, each with the reason.

        The coordinates of a table of points take precedence over its other columns, unless
        `excluded` contains one of them or the model `is_supervised`.
        """
        reasons = dict(self._exclusions)
        counters = [name for name, reason in reasons.items() if reason == _COUNTER]
        reasons |= dict.fromkeys(counters, "an identifier")
        names = [name for name in self.fields if name not in reasons]
        if is_supervised:  # A year or a dose may count up too; row numbers come first, from 0 or 1.
            has_features = any(name not in excluded for name in names)
            first = next(iter(self.fields))
            for name in counters:
                if not (has_features and name == first and self.fields[name][0] in (0, 1)):
                    del reasons[name]
            return reasons
        axes = self.coordinates or self._find_axes(names)
        if axes and not any(name in excluded for name in axes[:2]):
            reasons = {name: reason for name, reason in reasons.items() if name not in axes}
            reasons |= {name: "not a coordinate" for name in names if name not in axes}
        return reasons

    def _find_axes(self, names: list[str]) -> list[str]:
        # Only as the first columns, since a table of gems, say, has an x, y and z among others.
        numeric = [n for n in names if is_numeric(self.fields[n]) and self.fields[n].ndim == 1]
        if tuple(n.lower() for n in names[:2]) not in _PLANAR_AXES or numeric[:2] != names[:2]:
            return []
        return names[:2] + [name for name in numeric if name.lower() in _VERTICAL_AXES][:1]

    @cached_property
    def left_out(self) -> dict[str, str]:
        return self.find_omitted()

    def defaults(self) -> list[str]:
        return [name for name in self.fields if name not in self.left_out]

    def share_units(self, names: list[str]) -> bool:
        is_vector = len({name.partition("[")[0] for name in names}) == 1 < len(names)
        lowered, angles = {name.lower() for name in names}, {*LATITUDES, *LONGITUDES}
        return is_vector or lowered <= angles or lowered <= _COORDINATES - angles


def _classify_numbers(name: str, values: np.ndarray) -> str:
    """Return the reason to omit a numeric column, or an empty string."""
    if name.lower() in _COORDINATES:
        return ""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if not low < high:
        return "constant" if low == high else "empty"
    if _DATE_NAME.search(name) and low > 10_000 and high < 80_000:  # Serial days, 1927 to 2119.
        return "dates or times"
    sample = values[:_SAMPLE_ROWS][np.isfinite(values[:_SAMPLE_ROWS])]
    if not len(sample) or (sample != np.rint(sample)).any():
        return ""
    is_named = bool(_IDENTIFIER.search(name))
    if is_named and name.lower().endswith(("id", "zip", "phone", "code")):
        return "an identifier"
    is_long = low >= 1e15 and high < 2**64
    if (is_named or is_long) and len(np.unique(sample)) > 0.9 * len(sample):
        return "an identifier"
    return _COUNTER if len(sample) > 9 and (sample[1:] - 1 == sample[:-1]).all() else ""


def _classify_text(values: np.ndarray) -> str:
    """Return the reason to omit a text column, or an empty string."""
    categories = set(cells := values.tolist())
    count = len(cells) - (cells.count(None) if None in categories else 0)
    categories.discard(None)
    if len(categories) < 2 and count in (0, len(cells)):
        return "constant" if count else "empty"
    sample = [cell for cell in dict.fromkeys(cells[:2000]) if cell] or sorted(categories)[:2000]
    has_digits = any(map(str.isdigit, "".join(sample[:20])))
    if has_digits and match_regex(pa.array(sample), _DATE).mean() > 0.8:
        return "dates or times"
    if len(categories) <= min(_MAX_CATEGORIES, max(2, 0.9 * count)):
        return ""
    if np.mean([text.count(" ") for text in sample]) >= 2:
        return "free text"
    return "an identifier" if len(categories) > 0.5 * count else f"{len(categories):,} categories"
