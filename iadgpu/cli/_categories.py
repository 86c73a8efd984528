"""Class labels and categories, read literally and matched to those of a model."""

import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from iadgpu.io._cloud import Cloud, is_numeric, is_present
from iadgpu.io._table.columns import normalize_spelling
from iadgpu.io._table.numbers import NULL_MARKERS
from iadgpu.io._table.selection import TableCloud

_NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]{0,30})([.,][0-9]{1,30})?")  # 007 is a code instead.


def read_literals(cloud: Cloud, name: str, missing: Sequence[str]) -> np.ndarray:
    """Return a column's cells as objects: a table's text, or an array's values. None is missing."""
    if isinstance(cloud, TableCloud) and name in cloud.fields:
        return cloud.read_text(name, missing)
    values = cloud.select([name])[name]
    return np.where(is_present(values), values.astype(object), np.array(None))


def _parse_number(cell: Any) -> Decimal | None:
    return Decimal(str(cell).replace(",", ".")) if _NUMBER.fullmatch(str(cell)) else None


def read_classes(
    cloud: Cloud, name: str, missing: Sequence[str], is_categorical: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask of the rows that have a class, and their classes: int64, or else text."""
    cells = read_literals(cloud, name, missing)
    numbers = {cell: _parse_number(cell) for cell in set(cells.tolist()) - {None}}
    words = {cell for cell, number in numbers.items() if number is None}
    if len(words) < len(numbers) and all(str(word).lower() in NULL_MARKERS for word in words):
        cells = np.array([None if cell in words else cell for cell in cells.tolist()], object)
        words = set()
    has_class = is_present(cells)
    if not has_class.any():
        raise ValueError(f"the target {name} has no values")
    cells, values = cells[has_class], cloud.select([name])[name]
    if is_categorical:
        return has_class, cells
    if is_numeric(values) and (values[has_class & is_present(values)] % 1).any():
        raise ValueError(f"{name} holds fractions; use --method cart-regression, or --categorical")
    integers = {c: int(n) for c, n in numbers.items() if n is not None and n == int(n)}
    if (
        words
        or len(integers) < len(set(cells.tolist()))
        or max(map(abs, integers.values())) >= 2**63
    ):
        return has_class, cells if isinstance(cloud, TableCloud) else values[has_class]
    return has_class, np.array([integers[cell] for cell in cells.tolist()], np.int64)


def match_categories(cells: np.ndarray, categories: Sequence[Any]) -> tuple[np.ndarray, list[Any]]:
    """Return `cells` in the spelling of `categories`, and the distinct cells that match none.

    A cell without an exact match takes the only category that is the same number (1 and 1.0) or
    the same word in ordinary capitalisation (True and TRUE), if there is one.
    """

    def make_key(cell: Any) -> Any:
        number = _parse_number(cell)
        return normalize_spelling(str(cell)) if number is None else number

    exact, by_key = {str(category): category for category in categories}, defaultdict(list)
    for category in categories:
        by_key[make_key(category)].append(category)
    matches, unseen = {None: None}, []
    for cell in dict.fromkeys(cells[is_present(cells)].tolist()):
        candidates = [exact[str(cell)]] if str(cell) in exact else by_key[make_key(cell)]
        matches[cell] = candidates[0] if len(candidates) == 1 else cell
        unseen += [cell] * (len(candidates) != 1)
    return np.array([matches[cell] for cell in cells.tolist()], object), unseen
