"""Input validation and metric fitting for the functions of `iadgpu.distance`."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import Array, get_namespace, to_host
from iadgpu._core.memory import check_available_memory
from iadgpu._core.sparse import is_sparse, to_sparse
from iadgpu._core.validation import check_choice, check_integer
from iadgpu._ops.metrics.metric import METRICS, SPARSE_METRICS, Metric, make_metric
from iadgpu._ops.validation import check_rows, compute_column_ranges, get_result_dtype
from iadgpu._table import Schema, apply_schema
from iadgpu.distance._categories import encode_categories
from iadgpu.distance._gower import make_gower_metric, read_gower

ROUNDING = 1e-5  # The float32 error of a precomputed matrix, relative to its maximum.


class InputPair(NamedTuple):
    """Validated rows `X` and `Y` (or None), and the dtype of the result."""

    X: Array
    Y: Array | None
    dtype: Any
    schema: Schema | None = None  # the category codes, if the inputs were tables

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the matrix between the rows."""
        return (*self.X.shape[:-1], (self.X if self.Y is None else self.Y).shape[-2])


def is_precomputed(metric: Any) -> bool:
    """Validate `metric`, a name or a callable, and return whether it is "precomputed"."""
    if callable(metric):
        return False
    return check_choice(metric, "metric", (*METRICS, "gower", "precomputed")) == "precomputed"


def check_pair(
    context: ArrayContext,
    X: Any,
    Y: Any,
    metric: str | None = None,
    params: Mapping[str, Any] | None = None,
    *,
    allow_batches: bool = False,
    allow_sparse: bool = False,
    names: str = "XY",
) -> InputPair:
    """Validate `X` and `Y` (or None): they need the same number of features and of batches."""
    inputs = [X] if Y is None or Y is X else [X, Y]
    xp, schema = context.xp, None
    if metric == "gower":
        rows, schema = read_gower(context, inputs, params or {})
        dtype = xp.result_type(*map(get_result_dtype, inputs, rows))
        return InputPair(rows[0], Y if Y is None else rows[-1], dtype, schema)
    has_sparse = allow_sparse and any(map(is_sparse, inputs))
    if metric == "hamming" and not has_sparse:
        inputs, schema = encode_categories(inputs)
    arrays = [
        x if has_sparse and is_sparse(x) else context.to_device(x, name)
        for x, name in zip(inputs, names, strict=False)
    ]
    options = {"allow_batches": allow_batches and not has_sparse, "allow_sparse": has_sparse}
    rows = [
        check_rows(context, x, name, allow_nan=metric == "nan_euclidean", **options)
        for x, name in zip(arrays, names, strict=False)
    ]
    rows = list(map(to_sparse, rows)) if has_sparse else rows
    A, B = rows[0], rows[-1]
    if A.shape[-1] != B.shape[-1]:
        raise ValueError(f"X has {A.shape[-1]} features, but Y has {B.shape[-1]}.")
    if A.shape[:-2] != B.shape[:-2]:
        raise ValueError(
            f"X and Y must hold the same number of batches, but their shapes are {A.shape} and "
            f"{B.shape}."
        )
    is_float32 = all(
        xp.isdtype(x.dtype, "real floating") and xp.finfo(x.dtype).bits <= 32 for x in arrays
    )
    return InputPair(A, None if Y is None else B, xp.float32 if is_float32 else xp.float64, schema)


def fit_metric(
    pair: InputPair, name: str, params: Mapping[str, Any] | None, weights: Array | None = None
) -> Metric:
    """Return the metric `name`, with its data-dependent parameters fitted to `pair`."""
    data = [pair.X] if pair.Y is None else [pair.X, pair.Y]
    if name == "gower":
        assert pair.schema
        if weights is not None:  # Rows of weight 0 do not widen the ranges.
            data = [pair.X[weights > 0]]
        return make_gower_metric(pair.schema, params or {}, *data)
    metric = make_metric(name, params, *data, weights=weights)
    return metric if pair.schema is None else replace(metric, schema=pair.schema)


def accepts_sparse_rows(metric: Any) -> bool:
    """Return whether the rows may be a sparse matrix under the `metric` parameter."""
    return isinstance(metric, str) and metric in SPARSE_METRICS


def check_search_hints(algorithm: Any, leaf_size: Any) -> None:
    """Validate scikit-learn's choice of index, which cannot change an exact result."""
    check_choice(algorithm, "algorithm", ("auto", "ball_tree", "kd_tree", "brute"))
    check_integer(leaf_size, "leaf_size")


def merge_minkowski_power(metric: Any, params: Mapping[str, Any] | None, p: Any) -> dict[str, Any]:
    """Return `params` with scikit-learn's separate `p`, which only "minkowski" reads."""
    params = dict(params or {})
    if metric != "minkowski" or p is None:
        return params
    if params.get("p", p) != p:
        message = "Parameter p is found in metric_params, so the estimator's own p is ignored."
        warnings.warn(message, SyntaxWarning, stacklevel=4)
    return {"p": p} | params


def read_for_metric(
    context: ArrayContext, X: Any, metric: Metric, *, allow_sparse: bool = False
) -> Array:
    """Validate new rows `X` for a fitted `metric`, using its category codes if it has any."""
    if metric.name == "precomputed":
        reject_sparse_distances(X)
    if metric.name == "gower":
        return apply_schema(context, X, metric.schema)
    X = encode_categories([X], metric.schema)[0][0] if metric.schema else X
    return check_rows(
        context, X, allow_nan=metric.name == "nan_euclidean", allow_sparse=allow_sparse
    )


def check_precomputed(
    context: ArrayContext, X: Any, Y: Any, params: Mapping[str, Any], *, allow_batches: bool = False
) -> Array:
    """Return the validated distances `X` (n, m) as floats. Only the length of `Y` is read."""
    if params:
        raise ValueError(f"Metric 'precomputed' has no parameter {min(params)!r}; it takes none.")
    reject_sparse_distances(X)
    xp, (D, _, dtype, _) = context.xp, check_pair(context, X, None, allow_batches=allow_batches)
    if Y is not None:
        shape = getattr(Y, "shape", None) or (len(Y[0]) if D.ndim == 3 else len(Y),) * 2
        if shape[D.ndim - 2] != D.shape[-1]:
            raise ValueError(
                f"Precomputed X has {D.shape[-1]} columns, but Y has {shape[D.ndim - 2]} rows."
            )
    elif D.shape[-1] != D.shape[-2]:
        raise ValueError(
            f"Precomputed X must be square, but its shape is {D.shape}. If its columns stand "
            "for other rows, pass those as Y."
        )
    ranges = compute_column_ranges(D if D.ndim == 2 else xp.reshape(D, (-1, D.shape[2])))
    if ranges.low.min() < -estimate_rounding_error(ranges.high.max()):
        row, column = divmod(int(to_host(xp.argmin(D))), D.shape[-1])
        batch = f"batch {row // D.shape[1]}, " if D.ndim == 3 else ""
        raise ValueError(
            f"Precomputed X has a negative distance at {batch}row {row % D.shape[-2]}, "
            f"column {column}."
        )
    if ranges.low.min() < 0:
        D = xp.where(D > 0, D, 0.0)
    return xp.astype(D, dtype, copy=False)


def estimate_rounding_error(max_distance: float) -> float:
    """Return the absolute error that float32 may leave in a precomputed distance of 0.

    In 1 − similarity the error is relative to 1, however small the distances are. It is accepted
    up to 1% of `max_distance`.
    """
    return ROUNDING * max(max_distance, min(1.0, 1000 * max_distance))


def reject_sparse_distances(X: Any) -> None:
    """Raise TypeError for a sparse matrix, whose absent entries are not distances of 0."""
    if is_sparse(X):
        raise TypeError(
            "Precomputed X is sparse, but this method needs the distance of every pair. Pass the "
            "rows themselves, or use DBSCAN, which accepts a sparse neighbour graph."
        )


def check_symmetric(D: Array, tolerance: float) -> None:
    """Raise ValueError if `D` differs from its transpose by more than `tolerance`."""
    xp, n = get_namespace(D), D.shape[0]
    for start in range(0, n, 256):
        strip = slice(start, min(start + 256, n))
        differences = xp.abs(D[start:, strip] - D[strip, start:].T)
        if to_host(xp.max(differences)) > tolerance:
            i, j = (
                start + offset
                for offset in divmod(int(to_host(xp.argmax(differences))), differences.shape[1])
            )
            raise ValueError(f"Precomputed X must be symmetric, but X[{i}, {j}] ≠ X[{j}, {i}].")


def embed_inputs(
    pair: InputPair, metric: str, params: Mapping[str, Any]
) -> tuple[Metric, Array, Array]:
    """Return the metric fitted to `pair`, and its `X` and `Y` embedded."""
    xp, X, Y = get_namespace(pair.X), pair.X, pair.X if pair.Y is None else pair.Y
    flat: list[Any] = [
        x if x is None or x.ndim == 2 else xp.reshape(x, (-1, x.shape[2])) for x in pair[:2]
    ]
    fitted_metric, A, B = fit_metric(
        pair._replace(X=flat[0], Y=flat[1]), metric, params
    ).embed_pair(*flat)
    if X.ndim == 2:
        return fitted_metric, A, B
    stack = xp.reshape(A, (*X.shape[:2], -1))
    return fitted_metric, stack, stack if B is A else xp.reshape(B, (*Y.shape[:2], -1))


def check_matrix_memory(context: ArrayContext, pair: InputPair, hint: str) -> None:
    """Raise MemoryError if the matrix of `pair` cannot fit."""
    n_bytes = math.prod(pair.shape) * context.xp.finfo(pair.dtype).bits // 8
    check_available_memory(pair.X, n_bytes, f"A {' × '.join(map(str, pair.shape))} matrix", hint)
