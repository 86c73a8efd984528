"""k-means on many independent problems of one shape."""

from typing import Any

import numpy as np

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import OutputArray
from iadgpu._core.arrays import (
    Array,
    as_float64,
    asarray_like,
    get_namespace,
    take_rows,
    to_host,
)
from iadgpu._core.validation import check_choice, check_integer, check_n_clusters, check_number
from iadgpu._kernels.structures import FixedPoint
from iadgpu._ops.metrics.rdist import compute_paired_rdists
from iadgpu._ops.reductions.sums import (
    FixedPointRows,
    RunningSums,
    choose_fixed_point,
    compute_means,
    sum_groups_fixed_point,
)
from iadgpu._ops.reductions.top_k import find_smallest_per_row
from iadgpu._ops.search.batched_assign import SQUARED_EUCLIDEAN, BatchedAssignment
from iadgpu._ops.validation import MAX_ROWS, check_rows, compute_column_ranges
from iadgpu.cluster._base import make_host_generator
from iadgpu.cluster._kmeans.batched_seeding import BATCHED_SEEDINGS
from iadgpu.cluster._kmeans.compiled_loop import run_compiled_loop, should_use_compiled_loop
from iadgpu.cluster._kmeans.tolerance import estimate_batch_variances

_MAX_BLOCK_PROBLEMS = 65535  # The limit of a GPU grid's second axis.
_MAX_PADDING_BYTES = 128 << 20


def batched_kmeans(
    X: Any,
    n_clusters: int,
    *,
    init: Any = "k-means++",
    max_iter: int = 300,
    tol: float = 1e-4,
    random_state: Any = None,
) -> tuple[OutputArray, OutputArray, OutputArray]:
    """Run Lloyd's k-means on each of b independent problems, all at once.

    Each problem gets the result of `KMeans(n_clusters, init=its_centers, max_iter=max_iter,
    tol=tol)`: it stops on its own, reseeds its own empty clusters, and labels each row with the
    nearest centre by direct float64 arithmetic. Ties take the lowest index. Memory is linear in the
    input.

    Parameters
    ----------
    X : array (b, n, d)
    n_clusters : int
    init : "k-means++", "random", "first" or array (b, n_clusters, d)
        Greedy k-means++, rows drawn without replacement, the first rows, or given centres. Every
        problem has one start, and a seed selects other rows than it does in `KMeans`.
    max_iter : int
    tol : float
        A problem stops when the squared shifts of its centres sum to at most `tol` times the mean
        variance of its features, as in `KMeans`. With 0 it stops when no label changes.
    random_state : int, RandomState, Generator or None

    Returns
    -------
    centers : float64 array (b, n_clusters, d)
    labels : int32 array (b, n)
    inertia : float64 array (b,)
        Each problem's sum of squared distances to its centres.

    Examples
    --------
    >>> import numpy as np
    >>> from iadgpu.cluster import batched_kmeans
    >>> X = np.array([[[0.0], [1.0], [8.0], [9.0]], [[5.0], [30.0], [7.0], [32.0]]])
    >>> centers, labels, inertia = batched_kmeans(X, 2, init="first")
    >>> centers[:, :, 0].tolist(), labels.tolist(), inertia.tolist()
    ([[0.5, 8.5], [6.0, 31.0]], [[0, 0, 1, 1], [0, 1, 0, 1]], [1.0, 4.0])
    """
    max_iter, tol = check_integer(max_iter, "max_iter"), check_number(tol, "tol")
    with ArrayContext(X) as context:
        xp, X = context.xp, context.to_device(X)
        if X.ndim != 3:
            raise ValueError(
                f"X must be 3-D (problems, rows, features), but its shape is {X.shape}. "
                "For one problem, pass X[None] or use KMeans."
            )
        X = check_rows(context, X, allow_batches=True)
        (b, n, d), k = X.shape, check_n_clusters(n_clusters, X.shape[1])
        # A cluster holds rows of one problem only, so its sums need capacity for n rows.
        ranges = compute_column_ranges(xp.reshape(X, (-1, d)))
        fixed = choose_fixed_point(n, ranges, xp.finfo(X.dtype).eps, None)
        fixed = fixed._replace(scales=asarray_like(X, fixed.scales))
        blocks = _get_problem_slices(b, n, d)
        if isinstance(init, str):
            seed = BATCHED_SEEDINGS[check_choice(init, "init", BATCHED_SEEDINGS)]
            rng = make_host_generator(random_state)
            starts = (seed(X[block, ...], k, rng) for block in blocks)
        else:
            init = context.to_device(init, "init")
            if init.shape != (b, k, d):
                raise ValueError(
                    f"init must have shape (n_problems, n_clusters, n_features) = {(b, k, d)}, "
                    f"got {init.shape}."
                )
            init = as_float64(check_rows(context, init, "init", allow_batches=True))
            starts = (init[block, ...] for block in blocks)
        parts = [
            _fit_problems(X[block, ...], start, fixed, max_iter, tol)
            for block, start in zip(blocks, starts, strict=True)
        ]
        centers, labels, inertia = (
            context.to_output(arrays[0] if len(parts) == 1 else xp.concat(arrays))
            for arrays in zip(*parts, strict=True)
        )
        return centers, labels, inertia


def _get_problem_slices(b: int, n: int, d: int) -> list[slice]:
    """Return blocks of problems within the kernels' limits.

    All back ends use the same blocks, so that they draw the same seeds.
    """
    padding_bytes = 512 * (2 * d + 64)  # A GPU pads rows and centres to multiples of 256.
    step = max(1, min(_MAX_BLOCK_PROBLEMS, MAX_ROWS // n, _MAX_PADDING_BYTES // padding_bytes))
    return [slice(start, min(start + step, b)) for start in range(0, b, step)]


def _fit_problems(
    X: Array, centers: Array, fixed: FixedPoint, max_iter: int, tol: float
) -> tuple[Array, Array, Array]:
    """Return the centres, labels and inertia of the problems `X`, starting from `centers`."""
    xp, assignment, (b, k, _) = get_namespace(X), BatchedAssignment(X), centers.shape
    fixed_point_rows = FixedPointRows(assignment.rows, None, fixed)
    limits = tol * estimate_batch_variances(fixed_point_rows, b) if tol else np.zeros(b)
    if should_use_compiled_loop(fixed_point_rows.rows, b, k):
        centers, assignment.labels, n_iter, is_finished = run_compiled_loop(
            fixed_point_rows, SQUARED_EUCLIDEAN, centers, max_iter, limits
        )
        if len(
            unfinished := np.flatnonzero(~is_finished)
        ):  # The general loop reseeds empty clusters.
            subset = BatchedAssignment(X[unfinished])
            centers[unfinished] = _run_lloyd(
                subset,
                fixed,
                centers[unfinished],
                max_iter - n_iter[unfinished],
                limits[unfinished],
            )
            assignment.labels[unfinished] = subset.labels
    else:
        centers = _run_lloyd(assignment, fixed, centers, np.full(b, max_iter), limits)
    return centers, assignment.labels, xp.sum(assignment.compute_rdists(centers), axis=1)


def _run_lloyd(
    assignment: BatchedAssignment,
    fixed: FixedPoint,
    centers: Array,
    max_iter: np.ndarray,
    limits: np.ndarray,
) -> Array:
    """`lloyd.run_lloyd` for all problems in step, with a host `max_iter` and shift limit for each.

    Returns the final centres, to which the rows are left assigned.
    """
    xp, (b, k, d) = get_namespace(centers), centers.shape
    running = RunningSums(FixedPointRows(assignment.rows, None, fixed), b * k)

    def move_centers(sums: Array) -> tuple[Array, Array, Array, np.ndarray]:
        old = xp.reshape(centers, (b * k, d))
        means, sizes = compute_means(sums, fixed, old)
        shifts = xp.reshape(compute_paired_rdists(means, old, SQUARED_EUCLIDEAN), (b, k))
        sizes = xp.reshape(sizes, (b, k))
        report = to_host(xp.stack([xp.min(sizes, axis=1), xp.sum(shifts, axis=1)]))
        return xp.reshape(means, (b, k, d)), shifts, sizes, report

    assignment.update_centers(centers)
    n_iter, is_active = 0, np.ones(b, bool)
    while is_active.any():
        groups = assignment.get_groups(k)
        running.update_labels(groups)
        means, shifts, sizes, (min_sizes, total_shifts) = move_centers(running.sums)
        if (needs_reseed := is_active & (min_sizes == 0)).any():
            is_empty = (to_host(sizes) == 0) & needs_reseed[:, None]
            change = _reseed_clusters(assignment, running.fixed_rows, centers, groups, is_empty)
            means, shifts, _, (_, total_shifts) = move_centers(running.sums + change)
        if not is_active.all():
            mask = asarray_like(centers, is_active[:, None])
            means, shifts = xp.where(mask[..., None], means, centers), xp.where(mask, shifts, 0.0)
        centers, n_iter = means, n_iter + 1
        if total_shifts[is_active].any():
            assignment.update_centers(centers, shifts)
        is_active &= (total_shifts > limits) & (n_iter < max_iter)
    return centers


def _reseed_clusters(
    assignment: BatchedAssignment,
    fixed_point_rows: FixedPointRows,
    centers: Array,
    groups: Array,
    is_empty: np.ndarray,
) -> Array:
    """Return the change in the sums when the farthest rows of each problem move to its clusters
    that `is_empty` (b, k) marks; see `lloyd.select_reseed_rows`.
    """
    xp, (b, k), n = get_namespace(centers), is_empty.shape, assignment.labels.shape[1]
    problems, counts = np.flatnonzero(is_empty.any(axis=1)), is_empty.sum(axis=1)
    rdists = take_rows(assignment.compute_rdists(centers), asarray_like(centers, problems))
    rows, negated_rdists = map(to_host, find_smallest_per_row(-rdists, int(counts.max())))
    is_needed = np.arange(rows.shape[1]) < counts[problems, None]
    is_off_center = negated_rdists[is_needed] < 0  # A row on its centre cannot start another.
    if not is_off_center.any():
        return fixed_point_rows.create_zero_sums(b * k)
    moved = asarray_like(centers, (rows + problems[:, None] * n)[is_needed][is_off_center])
    targets = asarray_like(centers, np.flatnonzero(is_empty)[is_off_center], xp.int32)
    added = sum_groups_fixed_point(fixed_point_rows, targets, b * k, moved)
    return added - sum_groups_fixed_point(fixed_point_rows, take_rows(groups, moved), b * k, moved)
