"""Euclidean radius searches on a uniform grid in up to three dimensions, one query per thread.

Cells are numbered with feature 0 varying fastest, so the cells of one grid line that a ball
intersects hold one contiguous run of sorted rows. A ball spans at most five cells per axis.
"""

from typing import NamedTuple

import numpy as np
import triton.language as tl

from iadgpu._core.arrays import create_empty, create_full, get_namespace, to_host
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.forest import find_roots, union_sets
from iadgpu._kernels.cuda.helpers.heap import INVALID_INDEX, any_lane, is_better_pair
from iadgpu._kernels.cuda.launch import count_blocks, jit, launch_kernel
from iadgpu._kernels.cuda.rows import as_contiguous
from iadgpu._kernels.structures import INT64_MAX, LEAF_SIZE, RadiusBounds


class UniformGrid(NamedTuple):
    """Rows sorted by cell. The rows of one cell are all within the radius of each other."""

    geometry: Array  # float64: the origin (3,), the cells per axis (3,), and 1 / cell side
    starts: Array  # (cells + 1,) int32: the position of each cell's first row
    points: Array  # (d, n)
    order: Array  # (n,) int32: the original index of each position
    cell_ends: Array  # (n,) int32: the position after the last row of each position's cell


@jit
def _load_point(first: Array, stride: Array, mask: Array, D: tl.constexpr) -> Array:
    """Load the coordinates at pointers `first` as a tuple. Absent axes repeat axis 0."""
    x = tl.load(first, mask, 0)
    y = tl.load(first + stride, mask, 0) if D > 1 else x
    z = tl.load(first + 2 * stride, mask, 0) if D > 2 else x
    return x, y, z


@jit
def _locate_on_axis(geometry: Array, point: Array, AXIS: tl.constexpr, D: tl.constexpr) -> Array:
    """Return the cell index on `AXIS`, the float32 offset within that cell, and the cell count."""
    size = tl.load(geometry + 3 + AXIS)
    scaled = (point[AXIS].to(tl.float64) - tl.load(geometry + AXIS)) * tl.load(geometry + 6)
    # A query far outside the grid must not overflow int32.
    scaled = tl.minimum(tl.maximum(scaled, -4.0), size + 4) * (AXIS < D)
    cell = tl.floor(scaled)
    return cell.to(tl.int32), (scaled - cell).to(tl.float32), size.to(tl.int32)


@jit
def _locate_point(geometry: Array, point: Array, D: tl.constexpr) -> Array:
    x, y = _locate_on_axis(geometry, point, 0, D), _locate_on_axis(geometry, point, 1, D)
    return x, y, _locate_on_axis(geometry, point, 2, D)


@jit
def _get_cell_index(location: Array) -> Array:
    x, y, z = location
    return x[0] + x[2] * (y[0] + y[2] * z[0])


@jit
def _find_run(starts: Array, location: Array, line: Array, mask: Array, D: tl.constexpr) -> Array:
    """Return the range of positions that a ball can reach on grid line `line` of 5**(D - 1).

    The base-5 digits of `line`, minus 2, are its offsets from the ball's cell on axes 1 and 2.
    """
    x, y, z = location
    dy, dz = (line % 5 - 2) * (D > 1), (line // 5 - 2) * (D > 2)
    gap_y = tl.maximum(tl.maximum(dy - y[1], y[1] - (dy + 1)), 0.0)
    gap_z = tl.maximum(tl.maximum(dz - z[1], z[1] - (dz + 1)), 0.0)
    # In cells, the squared radius is D. The excess covers the cells' margin and all rounding.
    remainder = D * 1.001 - gap_y * gap_y - gap_z * gap_z
    half_width = tl.sqrt(tl.maximum(remainder, 0.0))
    low = tl.maximum(x[0] + tl.floor(x[1] - half_width).to(tl.int32), 0)
    high = tl.minimum(x[0] + tl.floor(x[1] + half_width).to(tl.int32), x[2] - 1)
    row, layer = y[0] + dy, z[0] + dz
    mask &= (remainder > 0) & (low <= high)
    mask &= (row >= 0) & (row < y[2]) & (layer >= 0) & (layer < z[2])
    first = x[2] * (row + y[2] * layer)
    return tl.load(starts + (first + low), mask, 0), tl.load(starts + (first + high + 1), mask, 0)


@jit
def _compute_rdist(a: Array, b: Array, WORK: tl.constexpr, D: tl.constexpr) -> Array:
    rdist = tl.zeros(a[0].shape, WORK)
    for axis in tl.static_range(D):
        difference = a[axis].to(WORK) - b[axis].to(WORK)
        rdist += difference * difference
    return rdist


@jit
def _is_within(
    a: Array, b: Array, mask: Array, radius: Array, IS_FLOAT32: tl.constexpr, D: tl.constexpr
) -> Array:
    """Decide exactly. `radius` holds the `limit`, `inner` and `outer` of a `RadiusBounds`."""
    if IS_FLOAT32:
        estimate = _compute_rdist(a, b, tl.float32, D)
        mask &= estimate <= radius[2].to(tl.float32)
        if any_lane(mask & (estimate > radius[1].to(tl.float32))):
            mask &= _compute_rdist(a, b, tl.float64, D) <= radius[0]
    else:
        mask &= _compute_rdist(a, b, tl.float64, D) <= radius[0]
    return mask


@jit
def _count_cell_rows(
    X: Array, n: Array, geometry: Array, counts: Array, ranks: Array, max_rows: Array,
    is_overfull: Array, D: tl.constexpr,
) -> None:  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * 128 + tl.arange(0, 128)
    mask = rows < n
    cell = _get_cell_index(_locate_point(geometry, _load_point(X + rows * D, 1, mask, D), D))
    rank = tl.atomic_add(counts + 1 + cell, 1, mask, "relaxed")
    tl.store(ranks + rows, rank, mask)
    tl.store(is_overfull + rank * 0, 1, mask & (rank == max_rows))


@jit
def _sort_by_cell(
    X: Array, n: Array, geometry: Array, starts: Array, ranks: Array, order: Array, D: tl.constexpr
) -> None:
    rows = tl.program_id(0).to(tl.int64) * 128 + tl.arange(0, 128)
    mask = rows < n
    cell = _get_cell_index(_locate_point(geometry, _load_point(X + rows * D, 1, mask, D), D))
    tl.store(order + tl.load(starts + cell, mask, 0) + tl.load(ranks + rows, mask, 0), rows, mask)


@jit
def _gather_points(
    X: Array, n: Array, geometry: Array, starts: Array, points: Array, order: Array,
    cell_ends: Array, D: tl.constexpr,
) -> None:  # fmt: skip
    positions = tl.program_id(0) * 128 + tl.arange(0, 128)
    mask = positions < n
    point = _load_point(X + tl.load(order + positions, mask, 0).to(tl.int64) * D, 1, mask, D)
    for axis in tl.static_range(D):
        tl.store(points + axis * n + positions, point[axis], mask)
    cell = _get_cell_index(_locate_point(geometry, point, D))
    tl.store(cell_ends + positions, tl.load(starts + cell + 1, mask, 0), mask)


def build_grid(X: Array, geometry: Array, n_cells: int, max_cell_rows: int) -> UniformGrid | None:
    """Counting-sort `X` by cell, or return None if a cell has over `max_cell_rows` rows.

    The order within a cell varies between runs, and no result depends on it.
    """
    (n, d), X, programs = X.shape, as_contiguous(X), count_blocks(len(X), 128)
    counts, ranks = create_full(X, n_cells + 2, 0, np.int32), create_empty(X, n, np.int32)
    starts, is_overfull = counts[:-1], counts[-1:]
    launch_kernel(
        _count_cell_rows, programs, X, n, geometry, starts, ranks, max_cell_rows, is_overfull, D=d
    )
    if to_host(is_overfull)[0]:
        return None
    get_namespace(X).cumsum(starts, dtype=np.int32, out=starts)
    points = create_empty(X, (d, n), np.result_type(X.dtype, np.float32))
    grid = UniformGrid(geometry, starts, points, create_empty(X, n, np.int32), cell_ends=ranks)
    launch_kernel(_sort_by_cell, programs, X, n, geometry, starts, ranks, grid.order, D=d)
    launch_kernel(_gather_points, programs, X, n, *grid, D=d)
    return grid


@jit
def _sum_neighbors(
    geometry: Array, starts: Array, points: Array, order: Array, cell_ends: Array, n: Array,
    limit: Array, inner: Array, outer: Array, weights: Array, max_count: Array, out: Array,
    IS_FLOAT32: tl.constexpr, D: tl.constexpr,
) -> None:  # fmt: skip
    LINES: tl.constexpr = 5 ** (D - 1)
    positions = tl.program_id(0) * 32 + tl.arange(0, 32)
    mask = positions < n
    query = _load_point(points + positions, n, mask, D)
    location = _locate_point(geometry, query, D)
    result = tl.zeros((32,), tl.int32 if weights is None else tl.int64)
    is_pending = mask
    if max_count is not None and weights is None:
        first = tl.load(starts + _get_cell_index(location), mask, 0)
        size = tl.load(cell_ends + positions, mask, 0) - first
        is_pending &= size < max_count
        result = tl.where(is_pending, 0, size)
    step = 0
    while (step < LINES) & any_lane(is_pending):
        # From the middle line outwards, which reaches `max_count` soonest.
        line = LINES // 2 + (step + 1) // 2 * (1 - step % 2 * 2)
        start, end = _find_run(starts, location, line, is_pending, D)
        for offset in tl.range(0, tl.max(end - start), loop_unroll_factor=2):
            other = start + offset
            point = _load_point(points + other, n, other < end, D)
            is_hit = _is_within(query, point, other < end, (limit, inner, outer), IS_FLOAT32, D)
            result += (
                is_hit.to(tl.int32) if weights is None else tl.load(weights + other, is_hit, 0)
            )
        if max_count is not None:
            is_pending &= result < max_count
        step += 1
    if max_count is not None:
        result = tl.minimum(result, max_count)
    tl.store(out + tl.load(order + positions, mask, 0), result, mask)


def sum_neighbors(
    grid: UniformGrid,
    radius_bounds: RadiusBounds,
    weights: Array | None,
    max_count: int,
    out: Array,
) -> None:
    """Set `out` (n,) to the sum, capped at `max_count`, of the int64 `weights` in each row's ball.

    `weights` are in grid order (None counts the rows), and `out` is in the original order.
    """
    (d, n), cap = grid.points.shape, max_count if max_count < INT64_MAX else None
    args = *grid, n, *radius_bounds[:3], weights, cap, out
    launch_kernel(
        _sum_neighbors,
        count_blocks(n, 32),
        *args,
        IS_FLOAT32=radius_bounds.is_float32,
        D=d,
        num_warps=1,
        num_stages=1,
    )


@jit
def _link_cells(
    geometry: Array, starts: Array, points: Array, cell_ends: Array, n: Array, limit: Array,
    inner: Array, outer: Array, known_roots: Array, parent: Array, IS_FLOAT32: tl.constexpr,
    D: tl.constexpr,
) -> None:  # fmt: skip
    """Compare each row with the rows of earlier cells. A cell's last row represents it.

    Without `known_roots`, initialise `parent`, linking each cell to the first one found in reach.
    With the roots of that forest, merge all pairs in reach whose roots differ.
    """
    positions = tl.program_id(0) * 32 + tl.arange(0, 32)
    mask = positions < n
    query = _load_point(points + positions, n, mask, D)
    location = _locate_point(geometry, query, D)
    if known_roots is None:
        root = tl.where(mask, tl.load(cell_ends + positions, mask, 0) - 1, positions)
        mask &= root == positions
    else:
        root = tl.load(known_roots + positions)
    target = root
    for line in range(5 ** (D - 1) // 2 + 1):
        other, end = _find_run(starts, location, line, mask, D)
        end = tl.minimum(end, positions)
        while any_lane(other < end):
            is_active = other < end
            next_cell = tl.load(cell_ends + other, is_active, 0)
            other_root = (
                next_cell - 1 if known_roots is None else tl.load(known_roots + other, is_active, 0)
            )
            is_new = is_active & (other_root != root) & (other_root != target)
            point = _load_point(points + other, n, is_new, D)
            is_hit = _is_within(query, point, is_new, (limit, inner, outer), IS_FLOAT32, D)
            if known_roots is None:
                mask, end = mask & ~is_hit, tl.where(is_hit, 0, end)
            elif any_lane(is_hit & (target != root)):
                # Unions wait until some lane needs a second one, so lanes share their latency.
                union_sets(parent, root, target)
                target = root
            target = tl.where(is_hit, other_root, target)
            other = tl.where(is_active, tl.where(is_new & ~is_hit, other + 1, next_cell), other)
    if known_roots is None:
        tl.store(parent + positions, target)
    elif any_lane(target != root):
        union_sets(parent, root, target)


def find_components(grid: UniformGrid, radius_bounds: RadiusBounds) -> Array:
    """Return, for each position (n,) an int32 position that identifies its connected component."""
    d, n = grid.points.shape
    parent, known_roots = create_empty(
        grid.order, (2, LEAF_SIZE * count_blocks(n, LEAF_SIZE)), np.int32
    )
    args = grid.geometry, grid.starts, grid.points, grid.cell_ends, n, *radius_bounds[:3]
    options = {"IS_FLOAT32": radius_bounds.is_float32, "D": d, "num_warps": 1, "num_stages": 1}
    for snapshot in None, known_roots:
        launch_kernel(_link_cells, count_blocks(n, LEAF_SIZE), *args, snapshot, parent, **options)
        find_roots(parent, known_roots)
    return known_roots[:n]


@jit
def _find_nearest(
    geometry: Array, starts: Array, points: Array, order: Array, n: Array, queries: Array,
    n_queries: Array, limit: Array, out: Array, D: tl.constexpr,
) -> None:  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * 32 + tl.arange(0, 32)
    mask = rows < n_queries
    query = _load_point(queries + rows * D, 1, mask, D)
    location = _locate_point(geometry, query, D)
    best, best_index = tl.zeros((32,), tl.float64) + limit, tl.full((32,), INVALID_INDEX, tl.int32)
    for line in range(5 ** (D - 1)):
        start, end = _find_run(starts, location, line, mask, D)
        for offset in range(tl.max(end - start)):
            other = start + offset
            point = _load_point(points + other, n, other < end, D)
            rdist = _compute_rdist(query, point, tl.float64, D)
            index = tl.load(order + other, other < end, 0)
            is_better = (other < end) & is_better_pair(rdist, index, best, best_index)
            best = tl.where(is_better, rdist, best)
            best_index = tl.where(is_better, index, best_index)
    tl.store(out + rows, tl.where(best_index == INVALID_INDEX, -1, best_index), mask)


def find_nearest(grid: UniformGrid, queries: Array, limit: float, out: Array) -> None:
    """Set `out` to the index of each query's nearest row within `limit`, or to -1."""
    d, n = grid.points.shape
    args = *grid[:4], n, as_contiguous(queries), len(queries), limit, out
    launch_kernel(
        _find_nearest, count_blocks(len(queries), 32), *args, D=d, num_warps=1, num_stages=1
    )
