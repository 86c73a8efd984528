"""The linkage rules, which differ only in the distance from a merged cluster to the others.

The two update formulas accept device arrays, and scalars in compiled loops.
"""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from iadgpu._core.validation import check_choice

METHODS = (
    "single",
    "complete",
    "average",
    "weighted",
    "ward",
    "kolmogorov",
    "centroid",
    "median",
    "flexible",
)
SINGLE, COMPLETE, AVERAGE, WEIGHTED, WARD, KOLMOGOROV, CENTROID, MEDIAN, FLEXIBLE = range(9)


class LinkageRule(NamedTuple):
    """A linkage. `constants` are (α_i, α_j, β, γ) for flexible, or (τ, 0, 0, 0)."""

    code: int
    constants: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0)

    @property
    def is_geometric(self) -> bool:
        """Whether clusters are points, and the formula works on squared Euclidean distances."""
        return self.code in (WARD, CENTROID, MEDIAN)

    @property
    def is_reducible(self) -> bool:
        """Whether no merge brings a cluster nearer, so that all mutual pairs can merge at once."""
        return self.code < CENTROID


def make_linkage_rule(
    method: str, beta: Any = None, coefficients: Any = None, tau: Any = None
) -> LinkageRule:
    """Validate a linkage's name and parameters, and return its rule."""
    code = METHODS.index(check_choice(method, "The linkage", METHODS))
    owners = {"beta": (beta, FLEXIBLE), "coefficients": (coefficients, FLEXIBLE)}
    for name, (value, owner) in (owners | {"tau": (tau, KOLMOGOROV)}).items():
        if value is not None and code != owner:
            raise ValueError(f"{name} is for the {METHODS[owner]!r} linkage, not {method!r}.")
    if code == KOLMOGOROV:
        if not isinstance(tau, Real) or math.isnan(tau):
            raise ValueError(f"The 'kolmogorov' linkage needs its exponent tau, got {tau!r}.")
        equivalent_codes = {-math.inf: SINGLE, 1.0: AVERAGE, math.inf: COMPLETE}
        return LinkageRule(equivalent_codes.get(float(tau), code), (float(tau), 0.0, 0.0, 0.0))
    return (
        LinkageRule(code, _check_coefficients(beta, coefficients))
        if code == FLEXIBLE
        else LinkageRule(code)
    )


def _check_coefficients(beta: Any, coefficients: Any) -> tuple[float, ...]:
    if coefficients is None:
        beta = -0.25 if beta is None else beta
        if not isinstance(beta, Real) or not -1 <= float(beta) < 1:
            raise ValueError(f"beta must be at least -1 and below 1, got {beta!r}.")
        return (1 - float(beta)) / 2, (1 - float(beta)) / 2, float(beta), 0.0
    if beta is not None:
        raise ValueError("Pass either beta or coefficients, not both.")
    values = np.ravel(coefficients)
    if values.shape != (4,) or values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        raise ValueError(
            f"coefficients must be four numbers (α_i, α_j, β, γ), got {coefficients!r}."
        )
    return tuple(map(float, values))


def compute_merged_distance(
    code: int, constants: Any, x: Any, y: Any, merge_distance: Any, a: Any, b: Any, k: Any
) -> Any:
    """Return the distance from a cluster to the union of two others (Lance and Williams).

    The two have weights `a` and `b`, are `merge_distance` apart, and are at `x` and `y` from the
    third, of weight `k`. `code` and `constants` are those of a `LinkageRule`.
    """
    if code == SINGLE:
        return np.minimum(x, y)
    if code == COMPLETE:
        return np.maximum(x, y)
    if code == AVERAGE:
        return x + (y - x) * (b / (a + b))
    if code == WEIGHTED:
        return (x + y) / 2
    if code == WARD:
        return ((a + k) * x + (b + k) * y - k * merge_distance) / (a + b + k)
    if code == CENTROID:
        return x + (y - x - merge_distance * (a / (a + b))) * (b / (a + b))
    if code == MEDIAN:
        return (x + y) / 2 - merge_distance / 4
    if code == FLEXIBLE:
        return (
            constants[0] * x
            + constants[1] * y
            + constants[2] * merge_distance
            + constants[3] * np.abs(x - y)
        )
    if constants[0] == 0:
        return x ** (a / (a + b)) * y ** (b / (a + b))
    # Powers of ratios to the term that dominates cannot overflow.
    dominant = np.maximum(x, y) if constants[0] > 0 else np.minimum(x, y)
    is_zero = dominant == 0
    u, v = (x + is_zero) / (dominant + is_zero), (y + is_zero) / (dominant + is_zero)
    return dominant * ((a * u ** constants[0] + b * v ** constants[0]) / (a + b)) ** (
        1 / constants[0]
    )


def compute_merged_point(code: int, p: Any, q: Any, a: Any, b: Any) -> Any:
    """Return the point of the union of clusters at `p` and `q`, of weights `a` and `b`."""
    return p + (q - p) * (0.5 if code == MEDIAN else b / (a + b))
