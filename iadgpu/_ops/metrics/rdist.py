"""Exact reduced distances (rdists). `compute_rdists` is the reference for every kernel."""

import numpy as np

from iadgpu._core.arrays import (
    Array,
    as_float64,
    asarray_like,
    create_empty,
    create_range,
    get_namespace,
    take_rows,
    to_host,
)
from iadgpu._core.memory import get_row_slices
from iadgpu._core.sparse import SparseRows
from iadgpu._kernels import get_kernels, get_sparse_kernels
from iadgpu._kernels.structures import (
    CAPPED,
    JACCARD,
    MAX,
    NON_MISSING,
    RATIO,
    UNEQUAL,
    ZERO_ROW,
    MetricSpec,
)


def compute_rdists(A: Array, B: Array, metric_spec: MetricSpec) -> Array:
    """Return float64 rdists over the last axis of `A` and `B`, whose other axes broadcast."""
    xp = get_namespace(A)
    A, B = as_float64(A), as_float64(B)
    metric_spec.check_featurewise()
    if metric_spec.reduction == RATIO:
        with np.errstate(invalid="ignore"):
            capped_sum, valid_weight = (
                compute_rdists(A, B, part) for part in metric_spec.ratio_parts
            )
        return compute_ratio(capped_sum, valid_weight, A, B, metric_spec)
    rdist = xp.zeros_like(A[..., 0] - B[..., 0])
    for f in range(A.shape[-1] - (not metric_spec.has_box_bound)):
        term = difference = xp.abs(A[..., f] - B[..., f])
        if metric_spec.reduction == UNEQUAL:
            term = as_float64(difference != 0)
        elif metric_spec.reduction in (CAPPED, NON_MISSING):
            term = as_float64(difference == difference)
            term = (
                xp.where(difference < 1, difference, term)
                if metric_spec.reduction == CAPPED
                else term
            )
        elif metric_spec.power == 0 and not metric_spec.is_norm:
            term = difference**metric_spec.p
        for _ in range(1, metric_spec.power):
            term = term * difference
        if metric_spec.w is not None:
            term = term * float(metric_spec.w[f])
        if metric_spec.is_norm:
            low, high = xp.minimum(rdist, term), xp.maximum(rdist, term)
            fraction = low / xp.where(high > 0, high, 1.0)
            rdist = high * (1 + fraction**metric_spec.p) ** (1 / metric_spec.p)
        else:
            rdist = xp.maximum(rdist, term) if metric_spec.reduction == MAX else rdist + term
    return apply_last_column(rdist, A[..., -1], B[..., -1], metric_spec)


def apply_last_column(sums: Array, a: Array, b: Array, metric_spec: MetricSpec) -> Array:
    """Return the rdists, given the `sums` over the other columns and the last ones `a` and `b`."""
    xp = get_namespace(sums)
    if metric_spec.reduction == JACCARD:
        denominator = a + b + sums
        return (sums + sums) / xp.where(denominator == 0, 1.0, denominator)
    if metric_spec.reduction == ZERO_ROW:
        return xp.where(a == b, sums, 2.0)
    return sums


def compute_ratio(
    capped_sum: Array, valid_weight: Array, A: Array, B: Array, metric_spec: MetricSpec
) -> Array:
    """Return the `RATIO` rdists `capped_sum / valid_weight` of the rows `A` and `B`.

    Rows with no non-missing feature in common are at 1, or at 0 if neither has any.
    """
    xp = get_namespace(A)
    if not to_host(xp.any(valid_weight == 0)):
        return capped_sum / valid_weight
    has_weight = True if metric_spec.w is None else asarray_like(A, metric_spec.w > 0)
    a, b = (xp.any(xp.isfinite(rows) & has_weight, axis=-1) for rows in (A, B))
    return xp.where(
        valid_weight == 0,
        as_float64(a | b),
        capped_sum / xp.where(valid_weight == 0, 1.0, valid_weight),
    )


def compute_paired_rdists(
    X: Array, Y: Array, metric_spec: MetricSpec, partners: Array | None = None
) -> Array:
    """Return the float64 rdist (n,) between each `X[i]` and `Y[partners[i]]` (or `Y[i]`).

    A GPU adds the features in another order than `compute_rdists`, so the last bits may differ.
    They may also for sparse `X`, which needs dense `Y` and a Euclidean `metric_spec`.
    """
    xp = get_namespace(X)
    if isinstance(X, SparseRows):
        partners = create_range(X, len(X)) if partners is None else partners
        if sparse_kernels := get_sparse_kernels(X):
            return sparse_kernels.compute_center_rdists(X, Y, metric_spec, partners)
        return X.map_dense_blocks(
            lambda block, rows: compute_paired_rdists(rows, Y, metric_spec, partners[block])
        )
    if metric_spec.has_kernel and not metric_spec.is_norm and (kernels := get_kernels(X, "rows")):
        out = create_empty(X, X.shape[0], xp.float64)
        kernels.compute_paired_rdists(X, Y, metric_spec, partners, out)
        return out
    parts = []
    for block in get_row_slices(X, X.shape[0], 16 * X.shape[1]):
        others = Y[block, :] if partners is None else take_rows(Y, partners[block])
        parts.append(compute_rdists(X[block, :], others, metric_spec))
    return xp.concat(parts)
