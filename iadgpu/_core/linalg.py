"""Arithmetic that the Array API lacks: a sum of several arrays, and Cholesky solves."""

from collections.abc import Iterable
from typing import cast

import numpy as np
from scipy import linalg

from iadgpu._core.arrays import Array, get_namespace, is_on_gpu, to_host


def sum_arrays(terms: Iterable[Array]) -> Array:
    """Return the elementwise sum of one or more `terms`, added in order."""
    return cast(Array, sum(terms))


def solve_positive_definite(A: Array, B: Array) -> np.ndarray | None:
    """Return A⁻¹B on the host, or None if the symmetric `A` is not positive definite.

    `A` may be overwritten.
    """
    try:
        if is_on_gpu(A):
            from cupyx import errstate
            from cupyx.scipy.linalg import solve_triangular

            with errstate(linalg="raise"):  # By default CuPy returns the incomplete factor.
                L = get_namespace(A).linalg.cholesky(A)
            X = solve_triangular(L, solve_triangular(L, B, lower=True), trans="T", lower=True)
        else:
            A, B = to_host(A), to_host(B)
            factor = linalg.cho_factor(A.T, True, overwrite_a=A.flags.writeable, check_finite=False)
            X = linalg.cho_solve(factor, B, check_finite=False)
    except np.linalg.LinAlgError:
        return None
    return X if np.isfinite(X := to_host(X)).all() else None
