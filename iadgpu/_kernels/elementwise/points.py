"""Element kernels on points: voxels, neighbourhoods, farthest points and footprints."""

from typing import Any

from iadgpu._kernels.annotations import Array
from iadgpu._kernels.elementwise.language import (
    floor,
    get_index,
    load,
    merge_sets,
    select,
    sqrt,
    store,
    store_min,
    to_float,
    to_integer,
)
from iadgpu._kernels.elementwise.raster import load_point


def compute_voxel_keys(
    launch: Any, X: Array, d: Any, geometry: Array, widths: Array, keys: Array
) -> None:
    """Store each row's voxel as one number, whose digit for an axis has one of `widths` values.

    `geometry` (2, d) holds the grid's origin and the voxel's size along each axis.
    """
    index = get_index(launch)
    key = index * 0
    for axis in range(d):
        column = index * 0 + axis
        offset = to_float(load(X, index * d + axis)) - load(geometry, column)
        key = key * load(widths, column) + to_integer(floor(offset / load(geometry, column + d)))
    store(keys, index, key)


def _hash_key(key: Array, multiplier: Any, mask: Any) -> Array:
    return (((key ^ (key >> 32)) * multiplier) >> 32) & mask


def insert_keys(launch: Any, keys: Array, multiplier: Any, mask: Any, table: Array) -> None:
    """Lower the bucket of each key in `table` (mask + 1,) to the key's index."""
    index = get_index(launch)
    store_min(table, _hash_key(load(keys, index), multiplier, mask), index)


def match_keys(
    launch: Any, keys: Array, multiplier: Any, mask: Any, table: Array, out: Array
) -> None:
    """Store the index in each key's bucket if the key there is equal, and otherwise -1."""
    index = get_index(launch)
    key = load(keys, index)
    first = load(table, _hash_key(key, multiplier, mask))
    store(out, index, select(load(keys, first) == key, first, -1))


def link_mutual_neighbors(
    launch: Any, rows: Array, k: Any, neighbors: Array, rdist: Array, limits: Array, parent: Array
) -> None:
    """Unite each of `rows` with the `neighbors` whose `rdist` is below the `limits` of both."""
    index = get_index(launch)
    row = load(rows, index)
    limit = load(limits, row)
    for rank in range(1, k):
        other, distance = load(neighbors, index * k + rank), load(rdist, index * k + rank)
        is_mutual = (distance < limit) & (distance < load(limits, other))
        merge_sets(parent, row, select(is_mutual, other, row))


def _rotate_pair(p: Array, q: Array, cos: Array, sin: Array) -> Any:
    return cos * p - sin * q, sin * p + cos * q


def _find_rotation(app: Array, aqq: Array, apq: Array) -> Any:
    """Return the cosine and sine of the Jacobi rotation that zeroes `apq`, and the new diagonal."""
    half = (aqq - app) * 0.5
    root = sqrt(half * half + apq * apq)
    divisor = half + select(half < 0.0, -root, root)
    tan = apq / select(root > 0.0, divisor, 1.0)
    cos = 1.0 / sqrt(1.0 + tan * tan)
    return cos, tan * cos, app - tan * apq, aqq + tan * apq


def _multiply_symmetric(
    xx: Array, yy: Array, zz: Array, xy: Array, xz: Array, yz: Array, x: Array, y: Array, z: Array
) -> Any:
    return xx * x + xy * y + xz * z, xy * x + yy * y + yz * z, xz * x + yz * y + zz * z


def _find_isolated_eigenvector(
    xx: Array, yy: Array, zz: Array, xy: Array, xz: Array, yz: Array
) -> Any:
    """Return the unit eigenvector of the eigenvalue farthest from the others, which is always
    well conditioned, for a symmetric matrix of trace 1 or 0. It is z if all three are equal."""
    mean = (xx + yy + zz) / 3.0
    xx, yy, zz = xx - mean, yy - mean, zz - mean
    norm = sqrt((xx * xx + yy * yy + zz * zz + 2.0 * (xy * xy + xz * xz + yz * yz)) / 6.0)
    scale = to_float(norm > 2.0**-50) / select(norm > 0.0, norm, 1.0)
    xx, yy, zz, xy, xz, yz = xx * scale, yy * scale, zz * scale, xy * scale, xz * scale, yz * scale
    # The eigenvalues now solve t³ - 3t = determinant. The isolated one has √3 ≤ |t| ≤ 2.
    determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    magnitude = select(determinant < 0.0, -determinant, determinant)
    root = 1.734375 + 0.13671875 * magnitude
    for _step in range(2):  # Halley's method, from an error below 0.01.
        value, slope = root * (root * root - 3.0) - magnitude, 3.0 * (root * root - 1.0)
        root = root - value * slope / (slope * slope - 3.0 * root * value)
    root = select(determinant < 0.0, -root, root)
    xx, yy, zz = xx - root, yy - root, zz - root
    # Every column of the adjugate is a multiple of the eigenvector. The largest is the most exact.
    cxx, cyy, czz = yy * zz - yz * yz, xx * zz - xz * xz, xx * yy - xy * xy
    cxy, cxz, cyz = xz * yz - xy * zz, xy * yz - xz * yy, xy * xz - xx * yz
    is_z, is_y = (czz >= cxx) & (czz >= cyy), cyy >= cxx
    x = select(is_z, cxz, select(is_y, cxy, cxx))
    y = select(is_z, cyz, select(is_y, cyy, cxy))
    z = select(is_z, czz, select(is_y, cyz, cxz))
    length = sqrt(x * x + y * y + z * z)
    return x / length, y / length, z / length


def fit_normals(
    launch: Any,
    X: Array,
    rows: Array,
    k: Any,
    neighbors: Array,
    normals: Array,
    eigenvalues: Array,
) -> None:
    """For each of `rows`, store the eigenvalues of its neighbours' covariance in decreasing order,
    and the eigenvector of the smallest, with z ≥ 0."""
    index = get_index(launch)
    row = load(rows, index)
    x0, y0, z0 = load_point(X, row)
    zero = to_float(index) * 0.0
    sx, sy, sz, xx, xy, xz, yy, yz, zz = zero, zero, zero, zero, zero, zero, zero, zero, zero
    for rank in range(k):
        x, y, z = load_point(X, load(neighbors, index * k + rank))
        x, y, z = x - x0, y - y0, z - z0
        sx, sy, sz = sx + x, sy + y, sz + z
        xx, xy, xz, yy, yz, zz = (
            xx + x * x,
            xy + x * y,
            xz + x * z,
            yy + y * y,
            yz + y * z,
            zz + z * z,
        )
    inverse_count = 1.0 / (zero + k)
    mx, my, mz = sx * inverse_count, sy * inverse_count, sz * inverse_count
    xx, yy, zz = xx - sx * mx, yy - sy * my, zz - sz * mz
    trace = select(xx + yy + zz > 0.0, xx + yy + zz, 1.0)
    scale = 1.0 / trace
    xx, yy, zz = xx * scale, yy * scale, zz * scale
    xy, xz, yz = (xy - sx * my) * scale, (xz - sx * mz) * scale, (yz - sy * mz) * scale
    # c is an eigenvector, and one rotation in the plane normal to it gives the others, a and b.
    cx, cy, cz = _find_isolated_eigenvector(xx, yy, zz, xy, xz, yz)
    is_level = cx * cx > cz * cz
    ax, ay, az = select(is_level, -cy, 0.0), select(is_level, cx, -cz), select(is_level, 0.0, cy)
    scale = 1.0 / sqrt(ax * ax + ay * ay + az * az)
    ax, ay, az = ax * scale, ay * scale, az * scale
    bx, by, bz = cy * az - cz * ay, cz * ax - cx * az, cx * ay - cy * ax
    px, py, pz = _multiply_symmetric(xx, yy, zz, xy, xz, yz, ax, ay, az)
    aa, ab = px * ax + py * ay + pz * az, px * bx + py * by + pz * bz
    px, py, pz = _multiply_symmetric(xx, yy, zz, xy, xz, yz, bx, by, bz)
    bb = px * bx + py * by + pz * bz
    px, py, pz = _multiply_symmetric(xx, yy, zz, xy, xz, yz, cx, cy, cz)
    zz = px * cx + py * cy + pz * cz
    cos, sin, xx, yy = _find_rotation(aa, bb, ab)
    ax, bx = _rotate_pair(ax, bx, cos, sin)
    ay, by = _rotate_pair(ay, by, cos, sin)
    az, bz = _rotate_pair(az, bz, cos, sin)
    is_b = yy <= xx
    low, high = select(is_b, yy, xx), select(is_b, xx, yy)
    is_c = zz <= low
    nx = select(is_c, cx, select(is_b, bx, ax))
    ny = select(is_c, cy, select(is_b, by, ay))
    nz = select(is_c, cz, select(is_b, bz, az))
    sign = select(nz < 0.0, zero - 1.0, 1.0)
    store(normals, 3 * row, nx * sign + 0.0)  # The sum turns -0 into 0.
    store(normals, 3 * row + 1, ny * sign + 0.0)
    store(normals, 3 * row + 2, nz * sign + 0.0)
    smallest, middle = select(is_c, zz, low), select(is_c, low, select(zz < high, zz, high))
    scale = trace * inverse_count
    store(eigenvalues, 3 * row, select(zz < high, high, zz) * scale)
    store(eigenvalues, 3 * row + 1, select(middle > 0.0, middle, 0.0) * scale)
    store(eigenvalues, 3 * row + 2, select(smallest > 0.0, smallest, 0.0) * scale)


def lower_distances(launch: Any, X: Array, selected: Array, previous: Array, out: Array) -> None:
    """Store the minimum of `previous` and the squared distance to row `selected[0]`, or -1 for
    that row itself."""
    index = get_index(launch)
    row = load(selected, index * 0)
    x, y, z = load_point(X, index)
    x0, y0, z0 = load_point(X, row)
    rdist = (x - x0) * (x - x0) + (y - y0) * (y - y0) + (z - z0) * (z - z0)
    old = load(previous, index)
    store(out, index, select(index == row, -1.0, select(rdist < old, rdist, old)))


def reduce_extremes(
    launch: Any, X: Array, groups: Array, centroids: Array, scale: Any, keys: Array
) -> None:
    """Find a nearly extreme point of each group in 8 counter-clockwise horizontal directions.

    Its index is in the low 32 bits of `keys` (groups, 8). `scale` times an offset must fit in 30.
    """
    index = get_index(launch)
    group = to_integer(load(groups, index))
    x, y, _ = load_point(X, index)
    x0, y0, _ = load_point(centroids, group)
    u, v = to_integer((x - x0) * scale), to_integer((y - y0) * scale)
    for quadrant in range(4):
        store_min(keys, 8 * group + 2 * quadrant, (u << 32) | index)
        store_min(keys, 8 * group + 2 * quadrant + 1, ((u + v) << 32) | index)
        u, v = v, -u


def mark_hull_candidates(launch: Any, X: Array, groups: Array, corners: Array, out: Array) -> None:
    """Mark the points that are not strictly inside the octagon of their group's `corners`."""
    index = get_index(launch)
    group = to_integer(load(groups, index))
    x, y, _ = load_point(X, index)
    ax, ay, _ = load_point(corners, 8 * group + 7)
    is_outside, has_no_edge = index != index, index == index
    for corner in range(8):
        bx, by, _ = load_point(corners, 8 * group + corner)
        is_edge = (ax != bx) | (ay != by)
        is_outside = is_outside | (is_edge & ((bx - ax) * (y - ay) <= (by - ay) * (x - ax)))
        has_no_edge = has_no_edge & ~is_edge
        ax, ay = bx, by
    store(out, index, is_outside | has_no_edge)
