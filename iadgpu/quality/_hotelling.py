"""Hotelling's two-sample T²."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import fdtrc, fdtri

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.validation import check_fraction
from iadgpu._ops.reductions.scatter_matrix import (
    center_scatter_matrix,
    compute_scatter_matrix,
    estimate_center,
)
from iadgpu._record import Record
from iadgpu.distance._inputs import check_pair


@dataclass(frozen=True, repr=False, eq=False)
class Hotelling(Record):
    """The result of `hotelling`: the test that two groups have equal means.

    Attributes
    ----------
    statistic : float
        T².
    pvalue, F : float
    df1, df2 : int
        The degrees of freedom of F.
    critical_value : float
        That of T² at the significance level `alpha`.
    alpha : float

    Examples
    --------
    >>> from iadgpu.quality import hotelling
    >>> result = hotelling([[0], [2]], [[10], [14]])
    >>> result.df1, result.df2, result.statistic > result.critical_value
    (1, 2, True)
    """

    statistic: float
    pvalue: float
    F: float
    df1: int
    df2: int
    critical_value: float
    alpha: float


def hotelling(A: Any, B: Any, alpha: float = 0.05) -> Hotelling:
    """Compare the means of two groups by Hotelling's T², with their pooled covariance.

    Constant and linearly dependent columns are ignored, and `df1` is the rank of the others. If
    the groups differ in a direction in which neither varies, T² is inf. Too few rows for the rank
    raise ValueError.

    Parameters
    ----------
    A : array of shape (n, d)
    B : array of shape (m, d)
    alpha : float, default=0.05
        The significance level of `critical_value`.

    Returns
    -------
    Hotelling

    Examples
    --------
    >>> from iadgpu.quality import hotelling
    >>> result = hotelling([[0], [2]], [[10], [14]])
    >>> round(result.statistic, 1), round(result.pvalue, 3)
    (24.2, 0.039)
    """
    alpha = check_fraction(alpha, "alpha")
    with ArrayContext(A) as context:
        A, B, *_ = check_pair(context, A, B, names="AB")
        origins = estimate_center(A), estimate_center(B)
        (n, a, S), (m, b, T) = (
            center_scatter_matrix(compute_scatter_matrix(x, origin))
            for x, origin in zip((A, B), origins, strict=True)
        )
    difference, within = origins[0] - origins[1] + (a - b), S + T
    scales = np.sqrt(np.maximum(np.diag(within), 0))
    scales = np.where(scales > 0, scales, np.where(difference != 0, np.abs(difference), 1.0))
    eigenvalues, eigenvectors = np.linalg.eigh(within / scales / scales[:, None])
    difference, is_kept = (
        (difference / scales) @ eigenvectors,
        eigenvalues > 1e-12 * max(eigenvalues[-1], 1),
    )
    differs_in_null_space = bool(
        np.abs(difference[~is_kept]).max(initial=0) > 1e-6 * max(np.abs(difference).max(), 1e-3)
    )
    df1 = max(1, int(is_kept.sum()) + differs_in_null_space)
    if (df2 := n + m - 1 - df1) < 1:
        raise ValueError(
            f"{n} + {m} rows are too few to compare {len(difference)} features; T² needs d + 2."
        )
    squared_distance = float((difference[is_kept] ** 2 / eigenvalues[is_kept]).sum())
    statistic = (
        np.inf if differs_in_null_space else squared_distance * (n + m - 2) * n * m / (n + m)
    )
    f_factor = df2 / (df1 * (n + m - 2))
    p, critical = fdtrc(df1, df2, statistic * f_factor), fdtri(df1, df2, 1 - alpha) / f_factor
    return Hotelling(statistic, float(p), statistic * f_factor, df1, df2, float(critical), alpha)
