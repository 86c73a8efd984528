"""Squared distance matrices from centred rows, with near pairs recomputed exactly."""

from functools import partial

import numpy as np

from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cpu.matrix import SQUARES, fill_matrix, pack_panels
from iadgpu._kernels.epilogue import DOT, CenteredRows, Epilogue, RecomputeThreshold


def pack_factors(centered: CenteredRows) -> tuple[Array, Array]:
    """Return the packed panels of `centered`, and its squared norms (b, m) padded likewise."""
    panels = pack_panels(centered.values, centered.values.dtype)
    return panels, np.pad(
        centered.squared_norms, [(0, 0), (0, -centered.squared_norms.shape[1] % panels.shape[3])]
    )


def _fill_matrix(
    code: int,
    A: CenteredRows,
    B: CenteredRows,
    packed: tuple,
    feature_scales: Array,
    threshold: RecomputeThreshold,
    epilogue: Epilogue,
    out: Array,
) -> None:
    """Fill `out` (b, n, m) from the squared distances of rows scaled by `feature_scales`."""
    panels, squared_norms = packed
    X, Y = np.ascontiguousarray(A.rows), np.ascontiguousarray(B.rows)
    near_args = (
        X,
        Y,
        A.squared_norms,
        squared_norms,
        feature_scales,
        threshold.relative,
        threshold.absolute,
    )
    fill_matrix(code, A.values, panels, np.zeros(1, panels.dtype), epilogue, near_args, out, A is B)


fill_by_product = partial(_fill_matrix, DOT)
# Subtraction leaves far fewer pairs to recompute. It has no CUDA counterpart.
fill_by_differences = partial(_fill_matrix, SQUARES)
