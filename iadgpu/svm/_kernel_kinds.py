"""Named, precomputed and callable kernels behind the interface of `matrix.PairwiseColumns`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from array_api_compat import is_array_api_obj

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import Array, as_float64, get_namespace, to_host
from iadgpu._core.interop import is_cudf
from iadgpu._core.linalg import sum_arrays
from iadgpu._core.memory import check_available_memory, get_row_slices
from iadgpu._core.sparse import SparseRows, is_sparse
from iadgpu._core.validation import check_choice, check_number
from iadgpu._kernels import get_processor
from iadgpu._kernels.epilogue import Epilogue
from iadgpu._kernels.structures import MetricSpec
from iadgpu._ops.matrices.matrix import multiply_by_blocks
from iadgpu._ops.matrices.sparse import create_pairwise_columns
from iadgpu._ops.validation import check_rows, compute_column_ranges
from iadgpu.distance._inputs import check_symmetric
from iadgpu.svm._grams import Kernel


class _FunctionColumns:
    """Kernel columns for the rows `Y`, evaluated by `compute_values(X, Y)`."""

    def __init__(self, compute_values: Callable[[Array, Array], Array], Y: Array) -> None:
        self._compute_values, self._Y = compute_values, Y

    def compute_matrix(self, X: Array, out: Array | None = None) -> Array:
        if out is None:
            return as_float64(self._compute_values(X, self._Y))
        for block in get_row_slices(X, X.shape[0], 16 * self._Y.shape[0]):
            out[block, :] = self._compute_values(X[block, ...], self._Y)
        return out

    def multiply_vector(self, X: Array, factors: Array) -> Array:
        return multiply_by_blocks(self.compute_matrix, X, factors, self._Y.shape[0])


def make_named_kernel(
    kernel_spec: tuple[MetricSpec | None, Epilogue], like: Array, *, is_linear: bool
) -> Kernel:
    """Create one of `gram.KERNELS` for rows with the back end and feature count of `like`."""
    columns = partial(
        create_pairwise_columns,
        metric_spec=kernel_spec[0],
        epilogue=kernel_spec[1],
        dtype=get_namespace(like).float64,
    )
    # With few features, a GPU computes a kernel value as fast as it reads a cached one.
    should_cache = not is_linear and (get_processor(like) != "cuda" or like.shape[1] > 16)
    return Kernel(
        columns, should_cache, is_linear, is_threadsafe=True, is_bounded=kernel_spec[0] is not None
    )


def make_precomputed_kernel(matrix: Array) -> Kernel:
    """Create a kernel whose inputs are int64 row and column indices into `matrix`."""
    compute_values = lambda rows, columns: matrix[rows[:, None], columns[None, :]]  # noqa: E731
    return Kernel(partial(_FunctionColumns, compute_values), should_cache=True, is_threadsafe=True)


def make_callable_kernel(function: Callable[[Any, Any], Any], context: ArrayContext) -> Kernel:
    """Wrap a user's `function(X, Y)`, which receives arrays of the user's input type."""

    def compute_values(X: Array, Y: Array) -> Array:
        operands = context.to_output(X), context.to_output(Y)
        return _check_result(context, function(*operands), (X.shape[0], Y.shape[0]))

    return Kernel(partial(_FunctionColumns, compute_values), should_cache=True)


def _check_result(context: ArrayContext, result: Any, shape: tuple[int, int]) -> Array:
    result = context.to_device(
        result.toarray() if is_sparse(result) else result, "The kernel's result"
    )
    if result.shape != shape:
        raise ValueError(
            f"The kernel must return a matrix of shape {shape} for that many rows, but it "
            f"returned {result.shape}."
        )
    return result


def is_numeric_matrix(X: Any) -> bool:
    """Return whether `X` is a matrix of numbers, rather than a sequence of arbitrary objects."""
    if is_sparse(X) or (is_array_api_obj(X) and not isinstance(X, np.ndarray)) or is_cudf(X):
        return True
    try:
        values = np.asarray(X)
        values = values.astype(np.float64) if values.dtype.kind == "O" else values
    except (TypeError, ValueError):
        return False
    return values.ndim == 2 and values.dtype.kind in "biufc"


def compute_object_gram(context: ArrayContext, function: Any, X: Any, Y: Any) -> Array:
    """Return the whole matrix `function(X, Y)` for two sequences of arbitrary objects."""
    shape, hint = (len(X), len(Y)), "Pass fewer objects at a time."
    check_available_memory(context.like, 8 * len(X) * len(Y), "A kernel on objects", hint)
    return check_rows(context, _check_result(context, function(X, Y), shape), "The kernel's result")


def resolve_gamma(gamma: Any, X: Array) -> float:
    """Return `gamma` as a number; "scale" and "auto" have scikit-learn's meanings for `X`."""
    if not isinstance(gamma, str):
        return check_number(gamma, "gamma")
    if check_choice(gamma, "gamma", ("scale", "auto")) == "auto":
        return 1 / X.shape[1]
    if isinstance(X, SparseRows):
        xp, values = get_namespace(X), as_float64(X.values)
        mean = xp.sum(values) / X.size
        scatter = float(
            to_host(xp.sum((values - mean) ** 2) + (X.size - values.shape[0]) * mean**2)
        )
        return X.shape[0] / scatter if scatter > 1e-300 else 1.0
    xp, blocks = get_namespace(X), get_row_slices(X, X.shape[0], 16 * X.shape[1])
    mean = sum(xp.sum(X[block, :], dtype=xp.float64) for block in blocks) / X.size
    scatter = float(to_host(sum_arrays(xp.sum((as_float64(X[b, :]) - mean) ** 2) for b in blocks)))
    return X.shape[0] / scatter if scatter > 1e-300 else 1.0


def check_gram(K: Array) -> None:
    """Raise ValueError unless the precomputed kernel `K` is square and symmetric."""
    if K.shape[0] != K.shape[1]:
        raise ValueError(
            f"A precomputed kernel must be a square matrix, but X has shape {K.shape}."
        )
    ranges = compute_column_ranges(K)
    check_symmetric(K, 1e-5 * max(ranges.high.max(), -ranges.low.min()))
