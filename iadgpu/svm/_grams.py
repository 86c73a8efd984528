"""The Gram matrix of a binary problem, accessed only through blocks and vector products."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from iadgpu._core.arrays import Array, asarray_like, take_rows, to_host
from iadgpu._ops.matrices.gram import RowCache
from iadgpu._ops.matrices.matrix import combine_rows


class Kernel(NamedTuple):
    """A kernel function. `columns(Y)` has the interface of `PairwiseColumns`, in float64."""

    columns: Callable[[Array], Any]
    should_cache: bool  # Whether reading a cached row is much faster than computing it.
    is_linear: bool = False
    is_threadsafe: bool = False
    is_bounded: bool = False  # Whether the values cannot overflow.


def check_finite_gram(values: np.ndarray) -> np.ndarray:
    """Return the kernel `values`, or raise ValueError if any is not finite."""
    if not np.isfinite(np.sum(values)):
        raise ValueError("The kernel's values are not finite. Scale X, or lower gamma or degree.")
    return values


class Gram:
    """The Gram matrix of `rows`, computed on demand with a row cache of at most `n_bytes`.

    The first `split` rows belong to one class. `class_caches`, if given, are the caches of the two
    within-class blocks, which other pairs of classes share.
    """

    def __init__(
        self, kernel: Kernel, rows: Array, n_bytes: float, split: int = 0, class_caches: Any = None
    ) -> None:
        self.kernel, self.rows, self.n_bytes = kernel, rows, n_bytes
        n, self._split = rows.shape[0], split if class_caches else 0
        if class_caches:
            a, b = rows[:split, ...], rows[split:, ...]
            cross_caches = [make_row_cache(kernel, x, y, n_bytes / 2) for x, y in ((a, b), (b, a))]
            self._caches = [[class_caches[0], cross_caches[0]], [cross_caches[1], class_caches[1]]]
        elif not kernel.is_linear:
            self._caches = [[make_row_cache(kernel, rows, rows, n_bytes)]]
        self.size = n

    def compute_block(self, indices: np.ndarray) -> Array:
        """Return the square submatrix of the rows `indices`, on the device."""
        rows = take_rows(self.rows, asarray_like(self.rows, indices))
        return self.kernel.columns(rows).compute_matrix(rows)

    def multiply_vector(
        self, indices: np.ndarray, factors: np.ndarray, should_cache: np.ndarray
    ) -> np.ndarray:
        """Return Σ factors[i] · K[indices[i]] for sorted `indices`, caching rows as marked."""
        if self.kernel.is_linear:
            weights = asarray_like(self.rows, factors) @ take_rows(
                self.rows, asarray_like(self.rows, indices)
            )
            return check_finite_gram(to_host(self.rows @ weights))
        if not self._split:
            return check_finite_gram(
                self._caches[0][0].multiply_vector(indices, factors, should_cache)
            )
        boundary = np.searchsorted(indices, self._split)
        sides = (
            (indices[:boundary], factors[:boundary], should_cache[:boundary]),
            (indices[boundary:] - self._split, factors[boundary:], should_cache[boundary:]),
        )
        halves = [
            np.concatenate([cache.multiply_vector(*side) for cache in caches])
            for side, caches in zip(sides, self._caches, strict=True)
        ]
        return check_finite_gram(halves[0] + halves[1])

    def take_subset(self, indices: np.ndarray) -> "Gram":
        """Return the Gram matrix of the rows `indices`, with half the cache size."""
        return Gram(
            self.kernel, take_rows(self.rows, asarray_like(self.rows, indices)), self.n_bytes / 2
        )


def make_row_cache(kernel: Kernel, rows: Array, columns: Array, n_bytes: float) -> RowCache:
    """Create a cache of kernel rows, with zero capacity unless `kernel.should_cache`."""
    return RowCache(rows, kernel.columns(columns), columns.shape[0], n_bytes * kernel.should_cache)


class StoredGram:
    """A Gram matrix stored on the host, zero-padded beyond its first `size` rows."""

    def __init__(self, matrix: np.ndarray, size: int, n_bytes: float) -> None:
        self.matrix, self.size, self.n_bytes = matrix, size, n_bytes

    def compute_block(self, indices: np.ndarray) -> np.ndarray:
        """Return the square submatrix of the rows `indices`."""
        return self.matrix[np.ix_(indices, indices)]

    def multiply_vector(
        self, indices: np.ndarray, factors: np.ndarray, should_cache: np.ndarray
    ) -> np.ndarray:
        """Return Σ factors[i] · K[indices[i]]."""
        return combine_rows(self.matrix, indices, factors)[: self.size]
