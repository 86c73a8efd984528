"""Heights above a surface fitted to the ground points."""

import functools

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import InputArray, OutputArray
from iadgpu._core.arrays import Array, as_float64, create_empty, get_namespace, take_rows, to_host
from iadgpu._kernels.elementwise.language import run_elements
from iadgpu._kernels.elementwise.raster import compute_point_heights
from iadgpu._kernels.structures import INT64_MAX
from iadgpu._ops.search.neighbors import find_k_nearest
from iadgpu._ops.validation import get_result_dtype
from iadgpu.pointcloud._ground import MAX_OBJECT_SIZE, classify_ground, get_cell_size
from iadgpu.pointcloud._input import check_point_values, check_scan
from iadgpu.pointcloud._neighbors import create_index
from iadgpu.pointcloud._raster import Pyramid, RasterGrid, estimate_spacing, map_tiles


def compute_heights(X: InputArray, *, ground: InputArray | None = None) -> OutputArray:
    """Return each point's height above the ground, in metres.

    The ground is a plane in each cell of a raster, fitted to the ground points around it. Under
    buildings and other gaps it continues the surrounding slope. Memory is linear in n.

    Parameters
    ----------
    X : array of shape (n, 3)
        Metres, with z up.
    ground : bool array of shape (n,), optional
        The ground points, at least one. By default `find_ground(X)`.

    Returns
    -------
    array of shape (n,)
        Float32 if `X` is float32 or narrower, and otherwise float64. Negative below the ground.

    Examples
    --------
    >>> from iadgpu.pointcloud import compute_heights
    >>> hillside = [[x, y, 0.2 * x] for x in range(20) for y in range(20)]
    >>> round(float(compute_heights([*hillside, [10, 10, 7]])[-1]), 1)
    5.0
    """
    with ArrayContext(X) as context:
        points = check_scan(context, X)
        spacing = estimate_spacing(points)
        if ground is None:
            ground = classify_ground(points, spacing)
            if not to_host(context.xp.any(ground)):
                raise ValueError(
                    "X has no ground to measure from. To measure from its lowest surface, "
                    "pass ground=find_ground(X, assume_ground=True)."
                )
        ground = check_point_values(context, ground, "ground", points.shape[0], "bool")
        if not to_host(context.xp.any(ground)):
            raise ValueError("ground has no True element, so there is no surface to measure from.")
        heights = measure_heights(points, ground, spacing)
        return context.to_output(
            context.xp.astype(heights, get_result_dtype(X, points), copy=False)
        )


def measure_heights(X: Array, ground: Array, spacing: float) -> Array:
    """Return the float64 heights of validated points above the `ground` points, at least one."""
    xp, size = get_namespace(X), get_cell_size(X, spacing)

    @functools.cache
    def index_ground() -> tuple:
        points = take_rows(X, xp.nonzero(ground)[0])
        return create_index(_project_points(points)), as_float64(points[:, 2])

    def measure_tile(tile: Array, is_ground: Array) -> Array:
        if (rows := xp.nonzero(is_ground)[0]).shape[0]:
            return _measure_above_surface(tile, take_rows(tile, rows), size)
        index, elevations = index_ground()
        nearest = find_k_nearest(create_index(_project_points(tile)), index, 1)[0][:, 0]
        return as_float64(tile[:, 2]) - take_rows(elevations, nearest)

    return map_tiles(measure_tile, "Heights", size, MAX_OBJECT_SIZE, X, ground)


def _project_points(X: Array) -> Array:
    return get_namespace(X).stack([X[:, 0], X[:, 1]], axis=1)


def _measure_above_surface(X: Array, ground_points: Array, size: float) -> Array:
    grid = RasterGrid(X, size)
    level = grid.find_level(grid.compute_keys(X, 0.0, 0.0))
    # The ground point nearest to a cell's centre is an unbiased sample, unlike the lowest.
    keys = take_rows(grid.compute_keys(ground_points, 0.0, 2.0**30), level.cells)
    samples, mask = grid.take_samples(ground_points, keys), keys != INT64_MAX
    pyramid = Pyramid(level, size)
    planes = pyramid.fit_planes(
        samples, mask, pyramid.fit_coarse_planes(samples, mask), falloff=2.0
    )
    heights = create_empty(X, X.shape[0], samples.dtype)
    args = *grid.get_geometry(), level.slots, planes, heights
    run_elements(compute_point_heights, X.shape[0], X, *args, cost=3)
    return heights
