"""Grouping points by the voxel that contains them."""

from typing import Any, NamedTuple

import numpy as np

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import InputArray
from iadgpu._core.arrays import (
    Array,
    as_float64,
    asarray_like,
    create_empty,
    create_full,
    get_namespace,
    put_rows,
    take_rows,
)
from iadgpu._core.validation import check_number
from iadgpu._kernels import get_kernels, get_processor
from iadgpu._kernels.elementwise.language import run_elements
from iadgpu._kernels.elementwise.points import compute_voxel_keys, insert_keys, match_keys
from iadgpu._ops.reductions.grid import find_unique_cells
from iadgpu._ops.reductions.sums import compute_group_means, make_fixed_point_rows
from iadgpu._ops.validation import check_rows, compute_column_ranges, get_result_dtype
from iadgpu.pointcloud._input import widen_float16

_HASH_MULTIPLIER = 0x2545F4914F6CDD1D
_MAX_SERIAL_ROWS = 1 << 20  # Beyond it, a CPU's threads share the passes of the general version.


def downsample_voxels(
    X: InputArray, size: float, *, return_counts: bool = False, return_inverse: bool = False
) -> Any:
    """Replace the points in each voxel by their centroid.

    A point is in voxel `floor(X / size)`, computed in float64, so adjacent tiles of a survey share
    one grid. Voxels are in the order of their first points. Memory is linear in n.

    Parameters
    ----------
    X : array of shape (n, d)
    size : float
        The side of a voxel.
    return_counts, return_inverse : bool
        Whether to return `counts` and `inverse`.

    Returns
    -------
    centroids : array of shape (m, d)
        Exact means, rounded to float32 if `X` is float32 or narrower.
    counts : int64 array of shape (m,), optional
        The number of points in each voxel.
    inverse : int32 array of shape (n,), optional
        Each point's voxel: `labels[inverse]` maps labels of centroids back to the points.

    Examples
    --------
    >>> from iadgpu.pointcloud import downsample_voxels
    >>> X = [[0.25, 0, 0], [3, 0, 0], [0.75, 0, 0]]
    >>> means, counts, inverse = downsample_voxels(X, 1, return_counts=True, return_inverse=True)
    >>> means[:, 0].tolist(), counts.tolist(), inverse.tolist()
    ([0.5, 3.0], [2, 1], [0, 1, 0])
    """
    size = check_number(size, "size", positive=True)
    with ArrayContext(X) as context:
        points = widen_float16(check_rows(context, X))
        voxels = compute_voxels(points, size)
        centroids = context.xp.astype(voxels.centroids, get_result_dtype(X, points), copy=False)
        optional = [voxels.counts] * return_counts + [voxels.inverse] * return_inverse
        results = tuple(map(context.to_output, [centroids, *optional]))
        return results if optional else results[0]


class Voxels(NamedTuple):
    """The occupied voxels, in the order of their first points."""

    centroids: Array  # (m, d) float64
    counts: Array  # (m,) int64
    first_rows: Array  # (m,) int64
    inverse: Array  # (n,) int32


def compute_voxels(X: Array, size: float, name: str = "size") -> Voxels:
    """Group the float32 or float64 `X` into cubes whose corners are at multiples of `size`."""
    xp, ranges = get_namespace(X), compute_column_ranges(X)
    magnitude = float(max(-ranges.low.min(), ranges.high.max()))
    if not magnitude / size < 2**53:
        raise ValueError(f"{name} {size:g} is finer than float64 can tell coordinates apart")
    first_rows, inverse = group_by_voxel(X, np.zeros(X.shape[1]), np.full(X.shape[1], size))
    kernels = _get_serial_kernels(X) if magnitude < 1e290 else None
    if kernels and (result := kernels.average_groups(X, inverse, first_rows.shape[0])):
        return Voxels(result[0], result[1], first_rows, inverse)
    fallback = create_full(X, (first_rows.shape[0], X.shape[1]), 0, xp.float64)
    means, counts = compute_group_means(make_fixed_point_rows(X, None, ranges), inverse, fallback)
    return Voxels(means, xp.astype(counts, xp.int64), first_rows, inverse)


def group_by_voxel(X: Array, origin: np.ndarray, sizes: np.ndarray) -> tuple[Array, Array]:
    """Return the first row of each voxel, increasing, and each row's int32 index among those."""
    xp = get_namespace(X)
    if kernels := _get_serial_kernels(X):
        return kernels.number_keys(_compute_keys(X, origin, sizes), _HASH_MULTIPLIER)
    firsts = _find_first_indices(_compute_keys(X, origin, sizes), _HASH_MULTIPLIER)
    first_rows = xp.nonzero(firsts == xp.arange(X.shape[0], dtype=xp.int32, device=X.device))[0]
    ranks = xp.arange(first_rows.shape[0], dtype=xp.int32, device=X.device)
    return first_rows, take_rows(put_rows(xp.empty_like(firsts), first_rows, ranks), firsts)


def _get_serial_kernels(X: Array) -> Any:
    is_serial = get_processor(X) == "cpu" and X.shape[0] <= _MAX_SERIAL_ROWS
    return get_kernels(X, "grids") if is_serial else None


def _compute_keys(X: Array, origin: np.ndarray, sizes: np.ndarray) -> Array:
    """Return int64 keys (n,) that are equal exactly for the rows of one voxel."""
    xp, (n, d), ranges = get_namespace(X), X.shape, compute_column_ranges(X)
    geometry = asarray_like(X, np.stack([origin, sizes]))
    low, high = (np.floor((bound - origin) / sizes) for bound in (ranges.low, ranges.high))
    if np.log2(high - low + 1).sum() > 62:  # Below that, keys stay distinct when they wrap around.
        cells = xp.floor((as_float64(X) - geometry[0, :]) / geometry[1, :])
        return find_unique_cells(xp.astype(cells, xp.int64))[1]
    widths, keys = asarray_like(X, (high - low + 1).astype(np.int64)), create_empty(X, n, xp.int64)
    run_elements(compute_voxel_keys, n, X, d, geometry, widths, keys, cost=2)
    return keys


def _find_first_indices(keys: Array, multiplier: int) -> Array:
    """Return the int32 index of the first occurrence of each key.

    A hash bucket serves its first key, and the others are hashed again.
    """
    xp, n = get_namespace(keys), keys.shape[0]
    table, firsts = (
        create_full(keys, 1 << n.bit_length() >> 1, n, xp.int64),
        create_empty(keys, n, xp.int32),
    )
    args = keys, multiplier, table.shape[0] - 1, table
    run_elements(insert_keys, n, *args)
    run_elements(match_keys, n, *args, firsts)
    del table, args
    if not (collided := xp.nonzero(firsts < 0)[0]).shape[0]:
        return firsts
    rest = _find_first_indices(take_rows(keys, collided), multiplier * _HASH_MULTIPLIER % 2**63)
    return put_rows(firsts, collided, xp.astype(take_rows(collided, rest), xp.int32))
