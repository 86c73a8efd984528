"""Kernel functions, and Gram matrix-vector products through a row cache."""

import math
from numbers import Real
from typing import Any

import numpy as np

from iadgpu._core.arrays import (
    Array,
    asarray_like,
    create_empty,
    get_namespace,
    put_rows,
    take_rows,
    to_host,
)
from iadgpu._core.memory import get_row_slices
from iadgpu._core.validation import check_integer, check_number
from iadgpu._kernels import get_processor
from iadgpu._kernels.epilogue import EXP, LINEAR, POLYNOMIAL, TANH, Epilogue
from iadgpu._kernels.structures import SUM, MetricSpec
from iadgpu._ops.matrices.matrix import combine_rows

KERNELS = ("linear", "poly", "polynomial", "sigmoid", "rbf", "laplacian")


def make_kernel_spec(
    kernel: str, gamma: Any, degree: Any, coef0: Any
) -> tuple[MetricSpec | None, Epilogue]:
    """Validate the parameters of one of `KERNELS`; return its `MetricSpec` and `Epilogue`.

    The `MetricSpec` is None for kernels of the dot product.
    """
    gamma, degree = check_number(gamma, "gamma"), check_integer(degree, "degree", minimum=0)
    if isinstance(coef0, bool) or not isinstance(coef0, Real) or not math.isfinite(coef0):
        raise ValueError(f"coef0 must be a finite number, got {coef0!r}.")
    match kernel:
        case "linear":
            return None, Epilogue(LINEAR)
        case "sigmoid":
            return None, Epilogue(TANH, gamma, float(coef0))
        case "rbf" | "laplacian":
            return MetricSpec(SUM, 2.0 if kernel == "rbf" else 1.0), Epilogue(EXP, -gamma)
    return None, Epilogue(POLYNOMIAL, gamma, float(coef0), degree)


class RowCache:
    """A cache of rows of the float64 matrix between `rows` and `columns`.

    `columns` has the methods of `matrix.PairwiseColumns`. The cache takes at most `n_bytes`.
    A new row replaces one that is no longer to be kept, since untouched memory is slow to fault in.
    Without such a row, slots are used in FIFO order.
    """

    def __init__(self, rows: Array, columns: Any, n_columns: int, n_bytes: float) -> None:
        self._rows, self._columns, self._n_columns = rows, columns, n_columns
        capacity = (
            int(min(rows.shape[0], n_bytes // (8 * n_columns)))
            if get_processor(create_empty(rows, 0, rows.dtype))
            else 0
        )
        self._values = create_empty(rows, (capacity, n_columns), get_namespace(rows).float64)
        self._slots, self._slot_rows = np.full(rows.shape[0] + 1, -1), np.full(capacity, -1)
        self._is_released, self._next_slot = np.zeros(capacity, bool), 0

    def multiply_vector(
        self, row_indices: np.ndarray, factors: np.ndarray, keep: np.ndarray
    ) -> np.ndarray:
        """Return Σ factors[i]·matrix[row_indices[i]], shape (n_columns,).

        All arrays are on the host.

        An uncached row is added to the cache only where the boolean `keep` is true.
        """
        is_cached, result = self._slots[row_indices] >= 0, np.zeros(self._n_columns)
        is_new = keep & ~is_cached
        is_new &= np.cumsum(is_new) <= len(self._slot_rows)
        if is_cached.any():
            result += self._combine_cached(row_indices[is_cached], factors[is_cached])
            self._is_released[self._slots[row_indices[is_cached]]] = ~keep[is_cached]
        if is_new.any():
            self._store_rows(row_indices[is_new])
            result += self._combine_cached(row_indices[is_new], factors[is_new])
        if (is_uncached := ~(is_cached | is_new)).any():
            rows = self._take_rows(row_indices[is_uncached])
            device_factors = asarray_like(self._rows, factors[is_uncached])
            result += to_host(self._columns.multiply_vector(rows, device_factors))
        return result

    def _take_rows(self, row_indices: np.ndarray) -> Array:
        return take_rows(self._rows, asarray_like(self._rows, row_indices))

    def _store_rows(self, row_indices: np.ndarray) -> None:
        fits = self._next_slot + len(row_indices) <= len(self._slot_rows)
        reused = np.flatnonzero(self._is_released[: self._next_slot])[: len(row_indices) * fits]
        for block in get_row_slices(self._values, len(reused), 8 * self._n_columns):
            values = self._columns.compute_matrix(self._take_rows(row_indices[block]))
            put_rows(self._values, asarray_like(self._values, reused[block]), values)
        start = self._next_slot if fits else 0
        self._next_slot = stop = start + len(row_indices) - len(reused)
        if start < stop:
            rows = self._take_rows(row_indices[len(reused) :])
            self._columns.compute_matrix(rows, self._values[start:stop])
        slots = np.r_[reused, start:stop]
        self._slots[self._slot_rows[slots]] = -1  # An empty slot's row is -1, a spare entry.
        self._slots[row_indices], self._slot_rows[slots] = slots, row_indices
        self._is_released[slots] = False

    def _combine_cached(self, row_indices: np.ndarray, factors: np.ndarray) -> np.ndarray:
        slots = asarray_like(self._values, self._slots[row_indices])
        return to_host(combine_rows(self._values, slots, asarray_like(self._values, factors)))
