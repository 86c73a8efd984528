"""Normals and shape features from the covariance of each point's neighbourhood."""

from typing import Any

import numpy as np

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import InputArray
from iadgpu._core.arrays import (
    Array,
    as_float64,
    asarray_like,
    create_empty,
    get_namespace,
    to_host_if_array,
)
from iadgpu._core.validation import check_integer
from iadgpu._kernels.elementwise.language import run_elements
from iadgpu._kernels.elementwise.points import fit_normals
from iadgpu._ops.validation import get_result_dtype
from iadgpu.pointcloud._input import check_points
from iadgpu.pointcloud._neighbors import create_index, iter_neighbors


def estimate_normals(
    X: InputArray, *, n_neighbors: int = 20, viewpoint: Any = None, return_features: bool = False
) -> Any:
    """Return the unit normal of the least-squares plane through each point's neighbours.

    Neighbours are exact, and ties take the lowest index. Memory is linear in n.

    Parameters
    ----------
    X : array of shape (n, 3)
    n_neighbors : int
        The size of a neighbourhood, the point itself included. At most n are used.
    viewpoint : 3 numbers, optional
        Normals point towards it, such as the scanner's position. By default they point upwards.
    return_features : bool
        Whether to return `features`.

    Returns
    -------
    normals : array of shape (n, 3)
        Float32 if `X` is float32 or narrower, and otherwise float64.
    features : dict of str to array, optional
        `eigenvalues` (n, 3) holds λ₁ ≥ λ₂ ≥ λ₃ of the covariance. The others have shape (n,):
        `linearity` (λ₁ − λ₂)/λ₁, `planarity` (λ₂ − λ₃)/λ₁, `scattering` λ₃/λ₁, `anisotropy`
        (λ₁ − λ₃)/λ₁, `verticality` 1 − |n_z|, and with eᵢ = λᵢ/Σλ, `curvature` e₃,
        `omnivariance` ∛(e₁e₂e₃) and `eigenentropy` −Σ eᵢ ln eᵢ. All are 0 if the neighbours
        coincide.

    Examples
    --------
    >>> from iadgpu.pointcloud import estimate_normals
    >>> floor = [[x, y, 0] for x in range(5) for y in range(5)]
    >>> normals, features = estimate_normals(floor, n_neighbors=25, return_features=True)
    >>> normals[0].tolist(), round(float(features["planarity"][0]), 6)
    ([0.0, 0.0, 1.0], 1.0)
    """
    n_neighbors = check_integer(n_neighbors, "n_neighbors", 3)
    if viewpoint is not None:
        viewpoint = np.asarray(to_host_if_array(viewpoint), np.float64)
        if viewpoint.shape != (3,) or not np.isfinite(viewpoint).all():
            raise ValueError(f"viewpoint must be 3 finite numbers, got {viewpoint.tolist()}.")
    with ArrayContext(X) as context:
        points, xp = check_points(context, X), context.xp
        k, dtype = min(n_neighbors, points.shape[0]), get_result_dtype(X, points)
        normals, eigenvalues = (create_empty(points, points.shape, dtype) for _ in range(2))
        for rows, neighbors, _ in iter_neighbors(create_index(points), k, "Normals"):
            args = points, rows, k, neighbors, normals, eigenvalues
            run_elements(fit_normals, rows.shape[0], *args, cost=40)
        if viewpoint is not None:
            offsets = asarray_like(points, viewpoint) - as_float64(points)
            is_away = xp.sum(offsets * normals, axis=1, keepdims=True) < 0
            normals = xp.where(is_away, -normals, normals)
        if not return_features:
            return context.to_output(normals)
        features = {"eigenvalues": eigenvalues} | compute_shape_features(eigenvalues, normals)
        return context.to_output(normals), {k: context.to_output(v) for k, v in features.items()}


def compute_shape_features(eigenvalues: Array, normals: Array) -> dict[str, Array]:
    """Return the features that `estimate_normals` defines, from decreasing `eigenvalues` (n, 3)."""
    xp = get_namespace(eigenvalues)
    first, second, third = (eigenvalues[:, axis] for axis in range(3))
    divisor = xp.where(first > 0, first, 1.0)
    fractions = eigenvalues / (divisor + second + third)[:, None]
    return {
        "linearity": (first - second) / divisor,
        "planarity": (second - third) / divisor,
        "scattering": third / divisor,
        "anisotropy": (first - third) / divisor,
        "verticality": xp.where(first > 0, 1 - xp.abs(normals[:, 2]), 0.0),
        "curvature": fractions[:, 2],
        "omnivariance": xp.prod(fractions, axis=1) ** (1 / 3),
        "eigenentropy": -xp.sum(
            fractions * xp.log(xp.where(fractions > 0, fractions, 1.0)), axis=1
        ),
    }
