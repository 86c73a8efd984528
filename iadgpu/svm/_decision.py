"""The decision values of a fitted `SVC` `model`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import (
    Array,
    as_float64,
    asarray_like,
    create_full,
    create_range,
    get_namespace,
)
from iadgpu._core.memory import get_row_slices
from iadgpu._core.sparse import is_sparse, match_format, to_dense, to_sparse
from iadgpu._ops.validation import check_rows
from iadgpu.svm._copies import merge_duplicate_vectors
from iadgpu.svm._votes import count_votes, sum_by_pair

if TYPE_CHECKING:
    from iadgpu.svm._svc import SVC

# Prediction merges duplicate support vectors only if both they and the rows exceed this count.
_MIN_DEDUPLICATION_ROWS = 2048


def iter_pair_decisions(model: "SVC", context: ArrayContext, X: Array) -> Iterator[Array]:
    """Yield blocks (m, pairs) of decision values, positive for a pair's first class."""
    k, n_support = len(model.classes_), int(model.n_support_.sum())
    sign, kernel = -1 if k == 2 else 1, model._make_kernel(context, X)
    if model._hyperplanes is not None:
        origin, normals, intercepts = (
            asarray_like(X, x) for x in (model._origin, *model._hyperplanes)
        )
        if is_sparse(X) and not np.any(model._origin):
            columns = kernel.columns(to_sparse(normals.T))
            for block in get_row_slices(X, X.shape[0], 32 * k * k):
                yield sign * (columns.compute_matrix(X[block]) + intercepts)
            return
        for block in get_row_slices(X, X.shape[0], 8 * X.shape[1] + 32 * k * k):
            yield sign * ((as_float64(to_dense(X[block, :])) - origin) @ normals + intercepts)
        return
    multipliers, intercepts = (
        context.to_device(get_dense_multipliers(model)),
        context.to_device(model.intercept_),
    )
    if model._fitted_kernel == "precomputed":
        X = create_range(X, X.shape[0])
        vectors = context.xp.astype(context.to_device(model.support_), context.xp.int64)
    elif n_support:
        vectors = check_rows(context, model.support_vectors_, "support_vectors_", allow_sparse=True)
        X, vectors = match_format(X, vectors), match_format(vectors, X)
    counts = model.n_support_
    if min(n_support, X.shape[0]) > _MIN_DEDUPLICATION_ROWS:
        vectors, multipliers, counts = merge_duplicate_vectors(vectors, multipliers, counts)
    if not n_support:
        yield (create_full(intercepts, (X.shape[0], 1), 0, context.xp.float64) + sign * intercepts)
    elif k == 2 and model._kernel_spec is not None:
        for block in get_row_slices(
            X, X.shape[0], 1024 if is_sparse(X) else max(1024, 8 * X.shape[1])
        ):
            sums = kernel.columns(X[block, :]).multiply_vector(vectors, multipliers[0, :])
            yield -(sums[:, None] + intercepts)
    else:
        columns = kernel.columns(vectors)
        for block in get_row_slices(X, X.shape[0], 8 * n_support + 32 * k * k):
            sums = sum_by_pair(columns.compute_matrix(X[block, ...]), multipliers, counts)
            yield sign * (sums + intercepts)


def compute_ovr_scores(values: Array, n_classes: int) -> Array:
    """Return each class's vote count plus its summed `values`, scaled into (−1/3, 1/3)."""
    votes, sums = count_votes(values, n_classes)
    return votes + sums / (3 * (get_namespace(sums).abs(sums) + 1))


def get_dense_multipliers(model: "SVC") -> Array:
    """Return `dual_coef_` as a dense array."""
    return model.dual_coef_.toarray() if is_sparse(model.dual_coef_) else model.dual_coef_
