"""Matrices of distances between all pairs of rows."""

from typing import Any

from iadgpu._core.arrays import Array
from iadgpu._core.sparse import match_format
from iadgpu._ops.matrices.sparse import create_pairwise_columns
from iadgpu._ops.metrics.metric import Metric


def compute_pairwise(X: Array, Y: Array, metric: Metric, dtype: Any) -> Array:
    """Return distances (n, m) between embedded rows (n, d) and (m, d), or (b, n, m) for batches.

    They have the rounding errors stated in `matrix`, so no exact decision may depend on them.
    """
    Y, epilogue = match_format(Y, X), metric.rdist_to_distance
    return create_pairwise_columns(Y, metric.metric_spec, epilogue, dtype).compute_matrix(X)
