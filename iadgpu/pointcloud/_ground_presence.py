"""Whether the lowest surface of a cloud is its ground, or only the undersides of its objects."""

import math

import numpy as np

from iadgpu.pointcloud._raster import Level

SAMPLE_COUNT = 1024
_WINDOW_RADIUS = 2  # In cells.
_FULL_COVERAGE, _CANOPY_COVERAGE, _PARTIAL_COVERAGE = 0.92, 0.85, 0.75
# Fractions of the points that are on the surface.
_BARE_FRACTION, _STREET_FRACTION, _CANOPY_FRACTION = 0.8, 0.22, 0.15
_MAIN_COMPONENT_FRACTION = 0.6


def is_ground_surface(
    level: Level,
    point_cells: np.ndarray,
    surface_cells: np.ndarray,
    fraction: float,
    max_object_width: float,
    *,
    is_smooth: bool,
    is_close_range: bool,
) -> bool:
    """Return whether a surface that holds `fraction` of the points is ground.

    A scan of terrain has a return in nearly every cell, and removing its ground leaves gaps. A
    scanner near the ground leaves gaps too, but many of its points are on one smooth surface.

    `level` holds the cloud's occupied cells on the host. `point_cells` and `surface_cells` are
    the cells of a sample of all points and of the surface's. `max_object_width` is in cells.
    """
    if is_close_range and not is_smooth and fraction < _STREET_FRACTION:
        return False  # A single object covers its own extent too.
    is_occupied = (level.slots >= 0).reshape(level.n_rows, level.n_columns)
    coverage = _compute_local_coverage(is_occupied, *np.divmod(surface_cells, level.n_columns))
    is_bare = fraction >= _BARE_FRACTION
    # Returns cluster in crowns, so a forest with few ground points has gaps too.
    min_coverage = _CANOPY_COVERAGE if fraction < _CANOPY_FRACTION else _FULL_COVERAGE
    if coverage >= min_coverage and not is_bare:
        return True
    is_street = is_smooth and (fraction >= _STREET_FRACTION or coverage >= _PARTIAL_COVERAGE)
    min_coverage = _PARTIAL_COVERAGE if is_street and not is_bare else min_coverage
    if _compute_overall_coverage(level) >= min_coverage:
        return True
    return (is_bare or is_street) and _has_main_component(
        is_occupied, *np.divmod(point_cells, level.n_columns), max_object_width
    )


def _compute_local_coverage(
    is_occupied: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> float:
    """Return the occupied fraction of the windows around the cells at `rows` and `columns`."""
    padded = np.pad(is_occupied, _WINDOW_RADIUS, mode="edge")
    steps, stride = np.arange(2 * _WINDOW_RADIUS + 1), padded.shape[1]
    offsets = (steps[:, None] * stride + steps).reshape(-1, 1)
    windows = padded.take(offsets + (rows * stride + columns))
    return np.count_nonzero(windows) / windows.size


def _compute_overall_coverage(level: Level) -> float:
    """Return the occupied area over that of a rectangle with the same second moments."""
    covariance = np.cov(np.divmod(level.cells, level.n_columns), bias=True) + np.eye(2) / 12
    return len(level) / (12 * math.sqrt(np.linalg.det(covariance)))


def _has_main_component(
    is_occupied: np.ndarray, rows: np.ndarray, columns: np.ndarray, max_object_width: float
) -> bool:
    """Return whether a connected component is wider than any object, or spans most of the cells
    at `rows` and `columns`. Bounding boxes decide, since a sweep's rings enclose one another."""
    from scipy import ndimage

    for x, y in ndimage.find_objects(ndimage.label(is_occupied, np.ones((3, 3)))[0]):
        if max(x.stop - x.start, y.stop - y.start) > max_object_width:
            return True
        is_inside = (rows >= x.start) & (rows < x.stop) & (columns >= y.start) & (columns < y.stop)
        if np.count_nonzero(is_inside) > _MAIN_COMPONENT_FRACTION * len(rows):
            return True
    return False
