"""Validation of scalar parameters. Arrays are validated in `_ops.validation`."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any


def check_integer(value: Any, name: str, minimum: int = 1) -> int:
    """Return `value` as an int. Raise ValueError unless it is an integer ≥ `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {value!r}.")
    return int(value)


def check_n_clusters(n_clusters: Any, n_rows: int) -> int:
    """Return `n_clusters` as an int. Raise ValueError unless it is from 1 to `n_rows`."""
    k = check_integer(n_clusters, "n_clusters")
    if k > n_rows:
        raise ValueError(f"n_samples={n_rows} should be >= n_clusters={k}.")
    return k


def check_number(value: Any, name: str, *, positive: bool = False, finite: bool = True) -> float:
    """Return `value` as a float. Raise ValueError unless it is ≥ 0, or > 0 if `positive`."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (number > 0 if positive else number >= 0) or (finite and math.isinf(number)):
        kind = "a finite number" if finite else "a number"
        raise ValueError(f"{name} must be {kind} {'>' if positive else '>='} 0, got {value!r}.")
    return number


def check_fraction(value: Any, name: str) -> float:
    """Return `value` as a float. Raise ValueError unless it is from 0 to 1."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be a number from 0 to 1, got {value!r}.")
    return float(value)


def check_choice(value: Any, name: str, choices: Collection[str]) -> str:
    """Return `value`. Raise ValueError unless it is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value
