"""Element kernels on a sparse horizontal raster; see `pointcloud/_raster.py` for its arrays.

`samples` (m, 3) holds one point for each occupied cell, and `planes` (m, 4) the coefficients of
z = a + b·x + c·y and the RMS residual of their fit. Both are relative to the raster's origin.
"""

from typing import Any

from iadgpu._kernels.annotations import Array
from iadgpu._kernels.elementwise.language import (
    get_index,
    is_any,
    load,
    merge_sets,
    select,
    sqrt,
    store,
    store_min,
    to_float,
    to_integer,
)


def load_point(points: Array, index: Array) -> Any:
    """Return row `index` of `points` (n, 3) in float64."""
    x, y, z = load(points, 3 * index), load(points, 3 * index + 1), load(points, 3 * index + 2)
    return to_float(x), to_float(y), to_float(z)


def _split_cell(cell: Array, n_columns: Any) -> Any:
    """Return a cell's row and column. The float division is exact here, and much faster."""
    row = to_integer((to_float(cell) + 0.5) / n_columns)
    return row, cell - row * n_columns


def _load_slot(slots: Array, row: Array, column: Array, n_rows: Any, n_columns: Any) -> Any:
    """Return the slot of a cell (0 if it has none), and whether it has one."""
    is_inside = (row >= 0) & (row < n_rows) & (column >= 0) & (column < n_columns)
    slot = to_integer(load(slots, select(is_inside, row * n_columns + column, 0)))
    is_occupied = is_inside & (slot >= 0)
    return select(is_occupied, slot, 0), is_occupied


def _evaluate_plane(planes: Array, slot: Array, x: Array, y: Array) -> Array:
    return load(planes, 4 * slot) + load(planes, 4 * slot + 1) * x + load(planes, 4 * slot + 2) * y


def _locate_point(
    X: Array,
    index: Array,
    x0: Any,
    y0: Any,
    z0: Any,
    scale: Any,
    n_columns: Any,
    slots: Array,
    planes: Array,
) -> Any:
    """Return a point's slot, its subcell among 8 × 8, and its height above the slot's plane."""
    x, y, z = load_point(X, index)
    x, y = x - x0, y - y0
    u, v = to_integer(x * scale * 8.0), to_integer(y * scale * 8.0)
    slot = to_integer(load(slots, (u >> 3) * n_columns + (v >> 3)))
    return slot, 8 * (u & 7) + (v & 7), z - z0 - _evaluate_plane(planes, slot, x, y)


def mark_hashed_cells(
    launch: Any, X: Array, x0: Any, y0: Any, scale: Any, mask: Any, table: Array
) -> None:
    """Set the entry of `table` (mask + 1,) to which the cell of each point hashes."""
    x, y, _ = load_point(X, get_index(launch))
    key = to_integer((x - x0) * scale) * 1640531513 + to_integer((y - y0) * scale)
    store(table, key & mask, key == key)


def reduce_cell_keys(
    launch: Any,
    X: Array,
    x0: Any,
    y0: Any,
    z0: Any,
    scale: Any,
    n_columns: Any,
    z_weight: Any,
    center_weight: Any,
    keys: Array,
) -> None:
    """Lower the key of each point's cell: a rank in the high 32 bits, and the point's index.

    The rank is a weighted sum of the elevation and the squared distance to the cell's centre.
    """
    index = get_index(launch)
    x, y, z = load_point(X, index)
    u, v = (x - x0) * scale, (y - y0) * scale
    row, column = to_integer(u), to_integer(v)
    rank = (z - z0) * z_weight
    if is_any(to_float(index * 0) < center_weight):
        du, dv = u - to_float(row) - 0.5, v - to_float(column) - 0.5
        rank = rank + (du * du + dv * dv) * center_weight
    store_min(keys, row * n_columns + column, (to_integer(rank) << 32) | index)


def average_children(
    launch: Any,
    parent_cells: Array,
    parent_columns: Any,
    slots: Array,
    n_rows: Any,
    n_columns: Any,
    samples: Array,
    mask: Array,
    parent_samples: Array,
    parent_mask: Array,
) -> None:
    """Store the mean of the masked samples of the 2 × 2 cells under each parent cell."""
    index = get_index(launch)
    cell = load(parent_cells, index)
    row, column = _split_cell(cell, parent_columns)
    row, column = 2 * row, 2 * column
    count = to_float(index) * 0.0
    sum_x, sum_y, sum_z = count, count, count
    for child in range(4):
        slot, is_occupied = _load_slot(
            slots, row + child // 2, column + child % 2, n_rows, n_columns
        )
        weight = to_float(is_occupied & load(mask, slot))
        x, y, z = load_point(samples, slot)
        count = count + weight
        sum_x, sum_y, sum_z = sum_x + weight * x, sum_y + weight * y, sum_z + weight * z
    divisor = select(count > 0.0, count, 1.0)
    store(parent_samples, 3 * index, sum_x / divisor)
    store(parent_samples, 3 * index + 1, sum_y / divisor)
    store(parent_samples, 3 * index + 2, sum_z / divisor)
    store(parent_mask, index, count > 0.0)


def fit_planes(
    launch: Any,
    cells: Array,
    slots: Array,
    n_rows: Any,
    n_columns: Any,
    size: Any,
    samples: Array,
    mask: Array,
    parents: Array,
    parent_planes: Array,
    radius: Any,
    falloff: Any,
    ridge: Any,
    centers_on_sample: Any,
    queried: Array,
    planes: Array,
) -> None:
    """Fit a plane for each of the slots `queried` to the masked samples within `radius` cells,
    as a correction to the plane of its parent.

    A sample at distance d has weight 1 / (1 + falloff·d²)², and `ridge` is added to the variance
    of x and y. d is measured from the cell's centre, or if `centers_on_sample` is 1 its sample.
    """
    index = get_index(launch)
    own_slot = load(queried, index)
    cell, parent = load(cells, own_slot), load(parents, own_slot)
    row, column = _split_cell(cell, n_columns)
    own_x, own_y, own_z = load_point(samples, own_slot)
    is_on_sample = index * 0 + centers_on_sample > 0
    center_x = select(is_on_sample, own_x, (to_float(row) + 0.5) * size)
    center_y = select(is_on_sample, own_y, (to_float(column) + 0.5) * size)
    prior_z = _evaluate_plane(parent_planes, parent, center_x, center_y)
    prior_b, prior_c = load(parent_planes, 4 * parent + 1), load(parent_planes, 4 * parent + 2)
    sx = own_z * 0.0
    sy, sz, sxx, sxy, syy, sxz, syz, szz = sx, sx, sx, sx, sx, sx, sx, sx
    total = sx + 0.0009765625  # The weight of the parent's plane.
    for row_step in range(-radius, radius + 1):
        for column_step in range(-radius, radius + 1):
            slot, is_used = _load_slot(
                slots, row + row_step, column + column_step, n_rows, n_columns
            )
            is_used = is_used & load(mask, slot)
            if is_any(is_used):
                x, y, z = load_point(samples, slot)
                x, y = x - center_x, y - center_y
                z = z - prior_z - prior_b * x - prior_c * y
                divisor = 1.0 + (x * x + y * y) * falloff
                w = to_float(is_used) / (divisor * divisor)
                wx, wy, wz = w * x, w * y, w * z
                total, sx, sy, sz = total + w, sx + wx, sy + wy, sz + wz
                sxx, sxy, syy = sxx + wx * x, sxy + wx * y, syy + wy * y
                sxz, syz, szz = sxz + wx * z, syz + wy * z, szz + wz * z
    inverse = 1.0 / total
    sx, sy, sz = sx * inverse, sy * inverse, sz * inverse
    sxx, syy = sxx * inverse - sx * sx + ridge, syy * inverse - sy * sy + ridge
    sxy, sxz, syz = sxy * inverse - sx * sy, sxz * inverse - sx * sz, syz * inverse - sy * sz
    determinant = sxx * syy - sxy * sxy
    b, c = (syy * sxz - sxy * syz) / determinant, (sxx * syz - sxy * sxz) / determinant
    variance = szz * inverse - sz * sz - b * sxz - c * syz
    center_z = prior_z + sz - b * sx - c * sy
    b, c = b + prior_b, c + prior_c
    store(planes, 4 * index, center_z - b * center_x - c * center_y)
    store(planes, 4 * index + 1, b)
    store(planes, 4 * index + 2, c)
    store(planes, 4 * index + 3, sqrt(select(variance > 0.0, variance, 0.0)))


def mark_windows(
    launch: Any,
    cells: Array,
    slots: Array,
    n_rows: Any,
    n_columns: Any,
    queried: Array,
    radius: Any,
    is_marked: Array,
) -> None:
    """Set `is_marked` for the cells within `radius` cells of each of the slots `queried`."""
    own_slot = load(queried, get_index(launch))
    cell = load(cells, own_slot)
    row, column = _split_cell(cell, n_columns)
    for row_step in range(-radius, radius + 1):
        for column_step in range(-radius, radius + 1):
            slot, is_used = _load_slot(
                slots, row + row_step, column + column_step, n_rows, n_columns
            )
            store(is_marked, select(is_used, slot, own_slot), slot == slot)


def mark_supported(
    launch: Any,
    cells: Array,
    slots: Array,
    n_rows: Any,
    n_columns: Any,
    samples: Array,
    mask: Array,
    radius: Any,
    depth: Any,
    slope: Any,
    fraction: Any,
    out: Array,
) -> None:
    """Mark the masked cells that are no low outliers.

    Of the other masked samples within `radius` cells, more than `fraction` must be at most
    `depth` + `slope`·distance higher. A cell with fewer than 4 such neighbours passes.
    """
    index = get_index(launch)
    cell, is_queried = load(cells, index), load(mask, index)
    row, column = _split_cell(cell, n_columns)
    own_x, own_y, own_z = load_point(samples, index)
    total, support, width = index * 0, index * 0, 2 * radius + 1
    for step in range(width):  # From the cell's own row, which usually decides.
        if is_any(is_queried & (to_float(support) <= fraction * (width * width))):
            other_row = row + (1 - 2 * (step & 1)) * ((step + 1) >> 1)
            for column_step in range(-radius, radius + 1):
                slot, is_used = _load_slot(
                    slots, other_row, column + column_step, n_rows, n_columns
                )
                is_used = is_used & load(mask, slot) & (slot != index)
                if is_any(is_used):
                    x, y, z = load_point(samples, slot)
                    x, y, excess = x - own_x, y - own_y, z - own_z - depth
                    is_low = (excess < 0.0) | (excess * excess < slope * slope * (x * x + y * y))
                    total = total + to_integer(is_used)
                    support = support + to_integer(is_used & is_low)
    store(out, index, is_queried & ((to_float(support) > fraction * to_float(total)) | (total < 4)))


def link_smooth_cells(
    launch: Any,
    cells: Array,
    slots: Array,
    n_rows: Any,
    n_columns: Any,
    samples: Array,
    slope: Any,
    parent: Array,
) -> None:
    """Unite adjacent cells if the line between their samples is less steep than `slope`."""
    index = get_index(launch)
    cell = load(cells, index)
    row, column = _split_cell(cell, n_columns)
    own_x, own_y, own_z = load_point(samples, index)
    for step in range(4):  # The neighbours that precede the cell.
        slot, is_used = _load_slot(
            slots, row + step // 3 - 1, column + step % 3 - 1, n_rows, n_columns
        )
        x, y, z = load_point(samples, slot)
        x, y, z = x - own_x, y - own_y, z - own_z
        is_smooth = is_used & (z * z < slope * slope * (x * x + y * y))
        merge_sets(parent, index, select(is_smooth, slot, index))


def compute_point_heights(
    launch: Any,
    X: Array,
    x0: Any,
    y0: Any,
    z0: Any,
    scale: Any,
    n_columns: Any,
    slots: Array,
    planes: Array,
    heights: Array,
) -> None:
    """Store the height of each point above the plane of its cell."""
    index = get_index(launch)
    _, _, height = _locate_point(X, index, x0, y0, z0, scale, n_columns, slots, planes)
    store(heights, index, height)


def classify_points(
    launch: Any,
    X: Array,
    x0: Any,
    y0: Any,
    z0: Any,
    scale: Any,
    n_columns: Any,
    slots: Array,
    planes: Array,
    depth: Any,
    wall_height: Any,
    is_ground: Array,
    subcells: Array,
    is_wall: Array,
) -> None:
    """Test each point against the plane of its cell, whose fourth entry is now a tolerance.

    Also store its subcell, 1 + 64·slot + (0 to 63), and set `is_wall` there if the point is above
    the tolerance by less than `wall_height`. Entry 0 takes the stores of all other points.
    """
    index = get_index(launch)
    slot, subcell, height = _locate_point(X, index, x0, y0, z0, scale, n_columns, slots, planes)
    tolerance = load(planes, 4 * slot + 3)
    store(is_ground, index, (height < tolerance) & (height + depth > -2.0 * tolerance))
    subcell = 1 + 64 * slot + subcell
    store(subcells, index, subcell)
    is_low_object = (height >= tolerance) & (height < tolerance + wall_height)
    if is_any(is_low_object):
        store(is_wall, select(is_low_object, subcell, 0), index == index)
