"""The uniform grid, which replaces the BVH in GPU radius searches if its cell table fits."""

import math
from typing import Any

import numpy as np

from iadgpu._core.arrays import Array, asarray_like
from iadgpu._kernels import get_kernels, get_processor
from iadgpu._kernels.structures import MetricSpec
from iadgpu._kernels.tuning import CUDA
from iadgpu._ops.validation import ColumnRanges

_MAX_CELLS = 2**31 - 2**24  # Kernels index cells in int32.
_FREE_CELLS = 1 << 24  # A table of this size is within the memory budget for any number of rows.


def is_grid_supported(X: Array, metric_spec: MetricSpec) -> bool:
    """Return whether the grid kernels support `X` under `metric_spec`."""
    is_plain = metric_spec.is_euclidean and metric_spec.w is None
    is_large = X.shape[0] >= CUDA.min_grid_rows
    return is_plain and is_large and get_processor(X) == "cuda" and X.shape[1] <= 3


def build_grid(X: Array, ranges: ColumnRanges, limit: float) -> Any:
    """Return the `UniformGrid` of `X` for balls of squared radius `limit`.

    Return None if it would have too many cells, or too many rows in one cell.
    """
    n, d = X.shape
    if not 1e-280 < limit < 1e280:
        return None
    # A cell's diagonal is shorter than the radius by much more than any rounding error.
    inverse_side = math.sqrt(d / limit) * (1 + 1e-5)
    geometry = np.array([0, 0, 0, 1, 1, 1, inverse_side])
    geometry[:d] = ranges.low
    geometry[3 : 3 + d] += np.floor((ranges.high - ranges.low) * inverse_side)
    n_cells = math.prod(geometry[3:6].tolist())
    if n_cells > min(CUDA.max_grid_cells_per_row * n + _FREE_CELLS, _MAX_CELLS):
        return None
    kernels = get_kernels(X, "grid")
    return kernels.build_grid(X, asarray_like(X, geometry), int(n_cells), CUDA.max_grid_cell_rows)
