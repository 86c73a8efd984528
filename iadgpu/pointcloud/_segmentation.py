"""Labels for the objects that stand on the ground."""

import numpy as np

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import InputArray, OutputArray
from iadgpu._core.arrays import (
    Array,
    as_float64,
    asarray_like,
    create_full,
    get_namespace,
    put_rows,
    take_rows,
    to_host,
)
from iadgpu._core.memory import get_row_slices
from iadgpu._core.validation import check_choice, check_integer, check_number
from iadgpu._kernels.elementwise.language import run_elements
from iadgpu._kernels.elementwise.points import link_mutual_neighbors
from iadgpu._kernels.structures import INT64_MAX
from iadgpu._ops.reductions.groups import compute_group_min, find_roots
from iadgpu._ops.search.neighbors import find_k_nearest, find_min_in_radius
from iadgpu._ops.validation import compute_column_ranges
from iadgpu.pointcloud._ground import classify_ground
from iadgpu.pointcloud._heights import measure_heights
from iadgpu.pointcloud._input import check_point_values, check_scan
from iadgpu.pointcloud._neighbors import create_index, iter_neighbors
from iadgpu.pointcloud._raster import (
    GRID_PHASE,
    count_members,
    create_int32_range,
    estimate_spacing,
    get_length_scale,
)
from iadgpu.pointcloud._voxels import group_by_voxel

GROUND, NOISE = -2, -1

# Lengths are in metres.
_VOXEL_SIZE = 0.15  # It bounds the density, and so the smallest gap that separates objects.
_VERTICAL_WEIGHT = 0.5  # Scan lines and foliage leave larger gaps vertically than horizontally.
_NEIGHBOR_COUNT = 12
_MAX_GAP, _MAX_GAP_SPACINGS = 1.5, 3.0
_CANOPY_CELL_SIZE = 0.25
_TOP_RADIUS, _TOP_RADIUS_SPACINGS = 1.2, 2.5
_MIN_TREE_HEIGHT = 2.0
# Grass, and the ground returns that a survey left unclassified, would connect all objects.
_CLEARANCE, _CLEARANCE_SPACINGS = 0.25, 0.3


def segment_objects(
    X: InputArray,
    *,
    objects: str = "any",
    ground: InputArray | None = None,
    min_points: int = 10,
    radius: float | None = None,
) -> OutputArray:
    """Label the ground of a scan and each object on it.

    Two points are connected if each is among the other's nearest neighbours, so the distance that
    connects follows the local spacing, and near and far objects both stay whole. Objects are
    numbered in the order of their first points. Memory is linear in n.

    Parameters
    ----------
    X : array of shape (n, 3)
        Metres, with z up.
    objects : {"any", "trees"}
        "trees" separates touching crowns: each point at least 2 m above the ground belongs to the
        top that is reached by ascending the canopy, and lower points are noise.
    ground : bool array of shape (n,), optional
        The ground points; all False if there are none. By default `find_ground(X)`.
        It may be sparse: other points within 0.25 m of its surface connect nothing. They join an
        object directly above them, or are noise.
    min_points : int
        Smaller objects are noise.
    radius : float, optional
        For "any", the largest gap within an object; by default 1.5 m or 3 point spacings. For
        "trees", the smallest distance between tops; by default 1.2 m or 2.5 point spacings.

    Returns
    -------
    int32 array of shape (n,)
        -2 for ground, -1 for noise, and from 0 for objects.

    Examples
    --------
    >>> from iadgpu.pointcloud import segment_objects
    >>> ground = [[x, y, 0.1 * x] for x in range(30) for y in range(30)]
    >>> poles = [[x, 15, 0.1 * x + z / 4] for x in (5, 20) for z in range(4, 24)]
    >>> labels = segment_objects(ground + poles)
    >>> [int((labels == label).sum()) for label in (-2, 0, 1)]
    [900, 20, 20]
    """
    check_choice(objects, "objects", ("any", "trees"))
    min_points = check_integer(min_points, "min_points")
    radius = None if radius is None else check_number(radius, "radius", positive=True)
    with ArrayContext(X) as context:
        X, xp = check_scan(context, X), context.xp
        spacing = estimate_spacing(X)
        if ground is None:
            ground = classify_ground(X, spacing)
        ground = check_point_values(context, ground, "ground", X.shape[0], "bool")
        clearance = max(_CLEARANCE * get_length_scale(X), _CLEARANCE_SPACINGS * spacing)
        is_high = ~ground
        if to_host(xp.any(ground)):
            min_height = _MIN_TREE_HEIGHT if objects == "trees" else clearance
            is_high &= measure_heights(X, ground, spacing) >= min_height
        labels = create_full(X, X.shape[0], NOISE, xp.int32)
        if (rows := xp.nonzero(is_high)[0]).shape[0]:
            if objects == "trees":
                labels = put_rows(labels, rows, _find_crowns(X, rows, spacing, radius))
            else:
                low_rows = xp.nonzero(~(is_high | ground))[0]
                high, low = _find_components(X, rows, low_rows, spacing, radius, clearance)
                labels = put_rows(put_rows(labels, rows, high), low_rows, low)
        del rows
        return context.to_output(xp.where(ground, GROUND, _number_objects(labels, min_points)))


def _find_components(
    X: Array, rows: Array, low_rows: Array, spacing: float, radius: float | None, clearance: float
) -> tuple[Array, Array]:
    """Return the component of each of `rows` in the mutual neighbour graph, and for each of
    `low_rows` that of the nearest of them, or -1 if that is far."""
    xp, scale = get_namespace(X), get_length_scale(X)
    radius = radius or max(_MAX_GAP * scale, _MAX_GAP_SPACINGS * spacing)
    weights = np.array([1, 1, _VERTICAL_WEIGHT])
    sizes = min(_VOXEL_SIZE * scale, radius / 4) / weights
    origin = compute_column_ranges(X).low - GRID_PHASE * sizes
    points = take_rows(X, rows)
    first_rows, inverse = group_by_voxel(points, origin, sizes)
    points = take_rows(points, first_rows)
    del first_rows
    points *= asarray_like(X, weights, X.dtype)
    count = points.shape[0]
    k = min(_NEIGHBOR_COUNT + 1, count)
    # A pair is linked in the block of its later point, when both limits are known.
    limits, parent = create_full(X, count, 0, xp.float64), create_int32_range(X, count)
    index = create_index(points)
    for block, neighbors, rdist in iter_neighbors(index, k, "Objects"):
        farthest = rdist[:, -1] + (0.0 if k > _NEIGHBOR_COUNT else np.inf)
        limits = put_rows(limits, block, xp.minimum(farthest, radius * radius))
        args = block, k, neighbors, rdist, limits, parent
        run_elements(link_mutual_neighbors, block.shape[0], *args, cost=16)
    components = find_roots(parent)
    del limits, parent
    low_components = create_full(X, low_rows.shape[0], NOISE, xp.int32)
    for low_block in get_row_slices(X, low_rows.shape[0], 64):
        queries = take_rows(X, low_rows[low_block]) * asarray_like(X, weights, X.dtype)
        nearest, rdist = find_k_nearest(create_index(queries), index, 1)
        is_near = rdist[:, 0] <= clearance * clearance
        low_components[low_block] = xp.where(is_near, take_rows(components, nearest[:, 0]), NOISE)
    return take_rows(components, inverse), low_components


def _find_crowns(X: Array, rows: Array, spacing: float, radius: float | None) -> Array:
    """Return the crown of each of `rows`: the canopy cell of its top."""
    xp, ranges = get_namespace(X), compute_column_ranges(X)
    radius = radius or max(_TOP_RADIUS, _TOP_RADIUS_SPACINGS * spacing)
    sizes = np.array([_CANOPY_CELL_SIZE, _CANOPY_CELL_SIZE, 1 + 2 * np.ptp(ranges[:2], axis=0)[2]])
    first_rows, cells = group_by_voxel(take_rows(X, rows), ranges.low - GRID_PHASE * sizes, sizes)
    count = first_rows.shape[0]
    # A key holds the depth under the highest point, and below it an index.
    depths = float(ranges.high[2]) - as_float64(take_rows(X[:, 2], rows))
    keys = xp.astype(depths * min(8191.0, 2**31 / sizes[2]), xp.int64) << 32 | rows
    keys = compute_group_min(keys, cells, count, INT64_MAX)
    del first_rows, depths
    tops = keys & 0xFFFFFFFF
    canopy = take_rows(X, tops)
    index = create_index(xp.stack([canopy[:, 0], canopy[:, 1]], axis=1))
    keys = keys - tops + xp.astype(create_int32_range(X, count), xp.int64)
    highest = find_min_in_radius(index, index, radius * radius, keys, keys) & 0xFFFFFFFF
    del index, canopy, keys
    return take_rows(find_roots(xp.astype(highest, xp.int32)), cells)


def _number_objects(groups: Array, min_points: int) -> Array:
    """Number the `groups` of at least `min_points` by first point. Group -1 is noise."""
    xp, n = get_namespace(groups), groups.shape[0]
    groups = groups + 1
    count = int(to_host(xp.max(groups))) + 1
    is_large = count_members(groups, count) >= min_points
    is_large[0] = False
    objects = xp.nonzero(is_large)[0]
    firsts = take_rows(compute_group_min(create_int32_range(groups, n), groups, count, n), objects)
    numbers = create_full(groups, count, NOISE, xp.int32)
    order = take_rows(objects, xp.argsort(firsts))
    return take_rows(put_rows(numbers, order, create_int32_range(groups, order.shape[0])), groups)
