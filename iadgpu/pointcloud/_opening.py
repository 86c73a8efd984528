"""Progressive morphological opening of a sparse raster (Pingel, Clarke and McBride 2013)."""

import functools
import math

import numpy as np

from iadgpu._core.arrays import Array, as_float64, create_full, get_namespace, put_rows, take_rows
from iadgpu._kernels import get_kernels, get_processor
from iadgpu.pointcloud._raster import Level

_RADIUS_GROWTH = 1.4
_DIAGONAL_FRACTION = 1 - math.sqrt(0.5)  # Of the radius, for a regular octagon.


def compute_required_slopes(
    level: Level,
    elevations: Array,
    mask: Array,
    size: float,
    max_radius: float,
    tolerance: float,
    max_run: float,
) -> Array:
    """Return the terrain slope that each masked cell would need to be ground; infinity for others.

    Openings with growing octagons remove ever wider objects. The slope is the largest drop of the
    cell between consecutive openings, less `tolerance`, over the radius or `max_run` if less.
    Octagons are centred on masked cells only, so none can hide in a shadow or outside the scan.
    """
    xp = get_namespace(elevations)
    slots = xp.nonzero(mask)[0]
    cells = take_rows(level.cells, slots)
    rows = cells // level.n_columns
    original = previous = xp.astype(take_rows(elevations, slots), xp.float32)
    slopes, radius = xp.zeros_like(original), 1
    while radius * size <= max_radius or radius == 1:
        # Rows are `radius` empty cells apart, so that a flat shift never reaches the next one.
        window = cells + rows * radius, level.n_rows, level.n_columns + radius, radius
        opened = -_erode_cells(-_erode_cells(original, *window), *window)
        drops = previous - opened - tolerance
        slopes = xp.maximum(slopes, drops * (1 / min(radius * size, max_run)))
        previous, radius = opened, max(radius + 1, int(radius * _RADIUS_GROWTH))
    return put_rows(create_full(mask, len(level), math.inf, xp.float64), slots, as_float64(slopes))


def _erode_cells(values: Array, cells: Array, n_rows: int, stride: int, radius: int) -> Array:
    """Return the minimum of `values` in the octagon around each of the flat indices `cells`."""
    xp, (margin, offsets) = get_namespace(values), _decompose_octagon(stride, radius)
    length = n_rows * stride + 2 * margin
    if get_processor(values) == "cpu":
        return get_kernels(values, "grids").erode_cells(values, cells, length, margin, offsets)
    raster = put_rows(create_full(values, length, math.inf, values.dtype), cells + margin, values)
    for offset in offsets.tolist():
        raster = xp.minimum(raster[:-offset], raster[offset:])
    return take_rows(raster, cells)


@functools.lru_cache(maxsize=64)
def _decompose_octagon(stride: int, radius: int) -> tuple[int, np.ndarray]:
    """Return the flat offset of an octagon's centre, and the shifts whose subsets sum to it."""
    diagonal = int(radius * _DIAGONAL_FRACTION + 0.3)
    axial, offsets = radius - 2 * diagonal, []
    # An octagon is the Minkowski sum of four lines, and each shift doubles a line's length.
    for step, half in (1, axial), (stride, axial), (stride + 1, diagonal), (stride - 1, diagonal):
        length = 1
        while (shift := min(length, 2 * half + 1 - length)) > 0:
            offsets.append(shift * step)
            length += shift
    return radius * stride + axial, np.array(offsets, np.int64)
