"""Pairwise matrices, whose elements are an `Epilogue` of a reduced distance or a dot product.

Float32 elements have a relative error of at most 1e-5, and float64 elements 1e-10. Equal rows have
a reduced distance (rdist) of exactly 0. For dot products the error is relative to |x|·|y|.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from iadgpu._core.arrays import (
    Array,
    as_float64,
    create_empty,
    create_full,
    create_range,
    get_namespace,
    take_host_rows,
    take_rows,
    to_host,
)
from iadgpu._core.linalg import sum_arrays
from iadgpu._core.memory import get_row_slices
from iadgpu._kernels import get_kernels, get_processor
from iadgpu._kernels.epilogue import (
    EXP,
    FLOAT32_SUM_LENGTH,
    LINEAR,
    POWER,
    SQRT,
    CenteredRows,
    Epilogue,
    RecomputeThreshold,
)
from iadgpu._kernels.structures import RATIO, MetricSpec, Normalization
from iadgpu._kernels.tuning import get_tuning
from iadgpu._ops.matrices.normalization import make_normalization
from iadgpu._ops.metrics.rdist import compute_ratio, compute_rdists
from iadgpu._ops.rowwise import visit_blocks_float64
from iadgpu._ops.validation import ColumnRanges, compute_column_ranges

_SAMPLE_ROWS = 48
_MAX_FLOAT32_FEATURES = 80 * FLOAT32_SUM_LENGTH  # With more, a sum's error could exceed 1e-5.


class PairwiseColumns:
    """The rows `Y`, (m, d) or (b, m, d), as the columns of one matrix or of many blocks of it.

    An element is `epilogue` of the rdist of `metric_spec`, or of the dot product if that is None.
    Packed copies of `Y` are cached between blocks. With `direct`, float64 elements are always
    computed by subtraction: they are then symmetric, with only the rounding error of one sum.
    """

    def __init__(
        self,
        Y: Array,
        metric_spec: MetricSpec | None,
        epilogue: Epilogue,
        dtype: Any,
        *,
        direct: bool = False,
    ) -> None:
        self._is_direct = direct
        self._original_rows, self._rows = Y, _as_stack(Y)
        self._metric_spec, self._epilogue, self._dtype = metric_spec, epilogue, dtype
        self._kernels = get_kernels(Y, "matrix")
        self._tuning = get_tuning(Y)
        self._panels: dict[Any, Array] = {}

    def compute_matrix(self, X: Array, out: Array | None = None) -> Array:
        """Return the matrix (n, m) for `X` (n, d), or (b, n, m) for a batch, in `out` if given."""
        shape = (*X.shape[:-1], self._rows.shape[1])
        result = create_empty(X, shape, self._dtype) if out is None else out
        X = self._rows if X is self._original_rows else _as_stack(X)
        if self._metric_spec is not None and self._metric_spec.function is not None:
            self._compute_by_function(X, self._metric_spec.function, result)
        elif not self._kernels:
            self._compute_by_blocks(X, result)
        elif self._metric_spec is not None and self._metric_spec.reduction == RATIO:
            self._compute_by_parts(X, self._metric_spec, _as_stack(result))
        elif not (self._should_center(X) and self._compute_centered(X, _as_stack(result))):
            self._compute_directly(X, _as_stack(result))
        return result

    def multiply_vector(self, X: Array, factors: Array) -> Array:
        """Return `factors` (n,) @ the float64 matrix for `X` (n, d), without storing the matrix."""
        m = self._rows.shape[1]
        # On a CPU, stored blocks of the dot-product form are faster than fused subtraction.
        if not self._kernels or (get_processor(X) == "cpu" and self._should_center(X[None])):
            return multiply_by_blocks(self.compute_matrix, X, factors, m)
        out, panels = create_empty(X, m, self._dtype), self._pack_panels(self._dtype)
        self._kernels.multiply_vector(
            _as_stack(X), panels, self._metric_spec, self._epilogue, factors, out
        )
        return out

    def _pack_panels(self, dtype: Any) -> Array:
        if dtype not in self._panels:
            self._panels[dtype] = self._kernels.pack_panels(self._rows, dtype)
        return self._panels[dtype]

    def _compute_by_blocks(self, X: Array, out: Array) -> None:
        xp, Y = get_namespace(X), self._rows[:, None, :, :]
        for rows in get_row_slices(X, X.shape[1], 32 * out.size // X.shape[1]):
            A = X[:, rows, None, :]
            rdists = (
                _compute_dot_products(A, Y)
                if self._metric_spec is None
                else compute_rdists(A, Y, self._metric_spec)
            )
            values = xp.astype(self._epilogue(rdists), out.dtype)
            out[..., rows, :] = values if out.ndim == 3 else values[0, ...]

    def _compute_by_function(self, X: Array, function: Callable[..., Array], out: Array) -> None:
        xp, Y = get_namespace(X), self._rows
        for batch in range(X.shape[0]):
            for rows in get_row_slices(X, X.shape[1], 32 * Y.shape[1]):
                distances = function(X[batch, rows, :], Y[batch, ...])
                if self._is_direct and not to_host(xp.all((distances >= 0) & (distances < xp.inf))):
                    raise ValueError(
                        "The metric gave a negative, infinite or NaN distance, which cannot be "
                        "searched or clustered. Under 'nan_euclidean', two rows share no feature."
                    )
                out[(batch, rows, ...) if out.ndim == 3 else (rows, ...)] = xp.astype(
                    distances, out.dtype
                )

    def _compute_by_parts(self, X: Array, metric_spec: MetricSpec, out: Array) -> None:
        xp, Y = get_namespace(X), self._rows
        for rows in get_row_slices(X, X.shape[1], 32 * out.size // X.shape[1]):
            A, panels = X[:, rows, :], self._pack_panels(xp.float64)
            parts = create_empty(X, (2, *A.shape[:2], Y.shape[1]), xp.float64)
            for i, part in enumerate(metric_spec.ratio_parts):
                self._kernels.fill_direct(A, Y, panels, part, Epilogue(LINEAR), parts[i])
            out[:, rows, :] = compute_ratio(
                parts[0], parts[1], A[:, :, None, :], Y[:, None, :, :], metric_spec
            )

    def _compute_directly(self, X: Array, out: Array) -> None:
        xp = get_namespace(X)
        working_dtype = xp.float32 if self._is_float32_sufficient(X) else xp.float64
        self._kernels.fill_direct(
            X, self._rows, self._pack_panels(working_dtype), self._metric_spec, self._epilogue, out
        )

    def _estimate_work(self, X: Array) -> int:
        return X.size * self._rows.shape[1]

    def _is_float32_sufficient(self, X: Array) -> bool:
        """Return whether float32 terms neither overflow nor underflow, and meet the tolerance."""
        xp, epilogue = get_namespace(X), self._epilogue
        power, w = (
            (2, None)
            if self._metric_spec is None
            else (self._metric_spec.power, self._metric_spec.w)
        )
        if (
            xp.float64 in (X.dtype, self._rows.dtype, self._dtype)
            or self._estimate_work(X) < self._tuning.min_float32_work
            or X.shape[2] > _MAX_FLOAT32_FEATURES
            or power == 0
            or (epilogue.function_code == POWER and epilogue.constant > 1)
            or not _is_moderate(epilogue.gain, epilogue.constant, *([] if w is None else w[w > 0]))
        ):
            return False
        all_ranges = (
            [self._ranges]
            if X is self._rows
            else [self._ranges, compute_column_ranges(_flatten_stack(X))]
        )
        max_magnitude = max(max(ranges.high.max(), -ranges.low.min()) for ranges in all_ranges)
        min_magnitude = min(ranges.min_magnitude.min() for ranges in all_ranges)
        if max_magnitude == 0:
            return True
        # Unequal float32 values differ by at least 2**-24 of the smaller.
        high, low = power * math.log2(2 * max_magnitude), power * (math.log2(min_magnitude) - 24)
        if w is not None:
            high, low = high + max(math.log2(w.max()), 0), low + min(math.log2(w[w > 0].min()), 0)
        return high + math.log2(X.shape[2]) < 126 and low > -126

    @cached_property
    def _ranges(self) -> ColumnRanges:
        return compute_column_ranges(
            self._original_rows if self._original_rows.ndim == 2 else _flatten_stack(self._rows)
        )

    def _can_downcast(self, X: Array) -> bool:
        """Return whether a CPU computes a float32 matrix of float64 (usually embedded) rows."""
        return get_processor(X) == "cpu" and X.dtype == np.float64 and self._dtype == np.float32

    def _should_center(self, X: Array) -> bool:
        tuning = self._tuning
        min_rows = tuning.min_downcast_rows if self._can_downcast(X) else tuning.min_product_rows
        return (
            not self._is_direct
            and self._metric_spec is not None
            and self._metric_spec.is_euclidean
            and self._epilogue.function_code in (LINEAR, SQRT, EXP)
            and X.shape[2] >= tuning.min_product_features
            and min(X.shape[1], self._rows.shape[1]) >= min_rows
            and self._estimate_work(X) >= tuning.min_product_work
        )

    def _compute_centered(self, X: Array, out: Array) -> bool:
        """Fill `out` from centred rows and return True, or return False if that would be slower.

        It is slower if many pairs must be recomputed, as in tight clusters that lie far apart.
        """
        normalization, kernels = self._normalization, get_kernels(X, "product")
        epilogue = self._epilogue._replace(
            gain=self._epilogue.gain / normalization.scale / normalization.scale
        )
        if not _is_moderate(epilogue.gain):
            return False
        B, packed = self._centered
        A = B if X is self._rows else _center_rows(X, normalization, self._dtype)
        forms = [(kernels.fill_by_product, self._get_recompute_threshold(subtracts=False))]
        if self._can_downcast(X) and X.shape[2] <= _MAX_FLOAT32_FEATURES:
            forms.append(
                (kernels.fill_by_differences, self._get_recompute_threshold(subtracts=True))
            )
        rdists, squared_norms = _sample_pairs(A, B)
        for fill, threshold in forms:
            far_fraction = np.mean(rdists > threshold.relative * squared_norms + threshold.absolute)
            if far_fraction >= 1 - self._tuning.max_near_fraction:
                fill(A, B, packed, normalization.feature_scales, threshold, epilogue, out)
                return True
        return False

    @cached_property
    def _normalization(self) -> Normalization:
        assert self._metric_spec is not None
        # An origin off the centre would make more pairs too near for the product.
        normalization = make_normalization(
            _flatten_stack(self._rows), self._metric_spec, is_thorough=True
        )
        if self._dtype == get_namespace(self._rows).float64:  # Scaling could only make it overflow.
            return Normalization(
                normalization.origin, normalization.feature_scales / normalization.scale, 1.0
            )
        return normalization

    @cached_property
    def _centered(self) -> tuple[CenteredRows, tuple]:
        centered = _center_rows(self._rows, self._normalization, self._dtype)
        return centered, get_kernels(self._rows, "product").pack_factors(centered)

    def _get_recompute_threshold(self, *, subtracts: bool) -> RecomputeThreshold:
        """Return the rdist below which the error, linear in |a|² + |b|², may be too large."""
        d = self._rows.shape[2]
        if self._dtype == get_namespace(self._rows).float64:
            error, tolerance, underflow = (d + 16) * 2.0**-53, 1e-10, 1e-280
        else:  # One partial sum, the sum of the partial sums, and the rounding of rows and norms.
            error = (FLOAT32_SUM_LENGTH + d / FLOAT32_SUM_LENGTH + 8) * 2.0**-24
            tolerance = 1e-5
            underflow = d / 64
        # A root halves the error, and exp(−x) moves by at most 1/e of the relative error in x.
        allowed_error = 0.95 * tolerance * (1 if self._epilogue.function_code == LINEAR else 2)
        # Subtraction keeps `error` relative, but rounding has moved a − b by 2**-24·(|a| + |b|).
        relative = (
            8 * (2.0**-24 / (allowed_error - error)) ** 2 if subtracts else error / allowed_error
        )
        # Float16 halves underflow at 2**-24.
        return RecomputeThreshold(relative, relative * underflow)


def combine_rows(A: Array, row_indices: Array, factors: Array, out: Array | None = None) -> Array:
    """Return `out` + `factors` @ `A[row_indices]`, for a C-ordered float64 `A`."""
    out = create_full(A, A.shape[1], 0, A.dtype) if out is None else out
    if kernels := get_kernels(A, "combine"):
        kernels.combine_rows(A, row_indices, factors, out)
        return out
    return out + factors @ take_rows(A, row_indices)


def multiply_by_blocks(
    compute_matrix: Callable[[Array], Array], X: Array, factors: Array, m: int
) -> Array:
    """Return `factors` @ `compute_matrix(X)`, shape (m,), one block of rows at a time."""
    result = None
    for block in get_row_slices(X, X.shape[0], 8 * m):
        A = compute_matrix(X[block, ...])
        A = get_namespace(A).ascontiguousarray(A) if get_processor(A) else A
        result = combine_rows(A, create_range(A, A.shape[0]), factors[block], result)
    assert result is not None
    return result


def _as_stack(X: Array) -> Array:
    return X if X.ndim == 3 else X[None, ...]


def _flatten_stack(stack: Array) -> Array:
    return get_namespace(stack).reshape(stack, (-1, stack.shape[2]))


def _is_moderate(*factors: float) -> bool:
    return all(1e-20 < abs(factor) < 1e20 for factor in factors)


def _compute_dot_products(A: Array, B: Array) -> Array:
    """Sum feature by feature: BLAS rounding depends on a row's position in the block."""
    A, B = as_float64(A), as_float64(B)
    return sum_arrays(A[..., f] * B[..., f] for f in range(A.shape[-1]))


def _center_rows(rows: Array, normalization: Normalization, dtype: Any) -> CenteredRows:
    xp, flat = get_namespace(rows), _flatten_stack(rows)
    values = create_empty(rows, flat.shape, dtype)
    squared_norms = create_empty(rows, flat.shape[0], dtype)
    # Under the bound, every element fits the factors' type, and no rdist overflows.
    bound = 2.0**31 if dtype == xp.float32 else 1e280

    @np.errstate(over="ignore")
    def center_block(block: slice, block_values: Array) -> None:
        block_values -= normalization.origin
        block_values *= normalization.feature_scales
        values[block] = block_values
        squared_norm = xp.einsum("ij,ij->i", block_values, block_values)
        squared_norms[block] = xp.where(squared_norm < bound, squared_norm, xp.inf)

    visit_blocks_float64(flat, flat.shape[1], center_block)
    return CenteredRows(rows, values.reshape(rows.shape), squared_norms.reshape(rows.shape[:2]))


def _sample_pairs(A: CenteredRows, B: CenteredRows) -> tuple[np.ndarray, np.ndarray]:
    """Return |a − b|² and |a|² + |b|² for a sample of the rows of the middle batch."""
    samples = []
    for side, phase in (A, 0.25), (B, 0.75):  # Different phases avoid pairing a row with itself.
        values = side.values[len(side.values) // 2]
        positions = (np.arange(_SAMPLE_ROWS) + phase) * (len(values) / _SAMPLE_ROWS)
        samples.append(take_host_rows(values, positions).astype(np.float64))
    a, b = samples
    with np.errstate(all="ignore"):
        squared_norms = np.vecdot(a, a)[:, None] + np.vecdot(b, b)
        # A matrix product would wake BLAS's threads, whose spinning then slows the kernel.
        return squared_norms - 2 * np.vecdot(a[:, None], b), squared_norms
