"""The ground filter: openings select seed cells, which grow along locally fitted planes."""

import math
from typing import NamedTuple

import numpy as np

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import InputArray, OutputArray
from iadgpu._core.arrays import (
    Array,
    as_float64,
    create_empty,
    create_full,
    get_namespace,
    put_rows,
    take_rows,
    to_host,
)
from iadgpu._core.validation import check_number
from iadgpu._kernels.elementwise import raster as kernels
from iadgpu._kernels.elementwise.language import run_elements
from iadgpu._ops.reductions.groups import compute_group_min, find_roots
from iadgpu.pointcloud._ground_presence import SAMPLE_COUNT, is_ground_surface
from iadgpu.pointcloud._input import check_scan
from iadgpu.pointcloud._opening import compute_required_slopes
from iadgpu.pointcloud._raster import (
    Level,
    Pyramid,
    RasterGrid,
    count_members,
    create_int32_range,
    estimate_spacing,
    get_length_scale,
    map_tiles,
)

MAX_OBJECT_SIZE = 80.0


class _Parameters(NamedTuple):
    """Lengths are in metres unless noted. docs/point-clouds.md names the scans that chose them."""

    min_cell_size: float = 0.6
    # Low outliers: a cell is supported by those at most this far (or one spacing) above it,
    # plus a slope.
    pit_depth: float = 0.6
    pit_slope: float = 0.3
    min_support: float = 0.1  # The fraction of the cells around it.
    seed_pit_depth: float = 0.4
    min_seed_support: float = 0.15
    # Openings. The slope that they allow rises with the slope of the terrain.
    opening_tolerance: float = 0.02
    opening_spacings: float = 0.026
    max_pooled_size: float = 0.7
    max_run: float = 15.0
    flat_slope: float = 0.1
    slope_gain: float = 0.8
    max_terrain_slope: float = 0.3
    terrain_cell_size: float = 4.0
    second_radius: float = 7.5
    second_slope: float = 0.15
    second_slope_gain: float = 0.5
    # Smooth segments are all ground above one fraction of seeds, and all object below the other.
    smooth_slope: float = 0.17
    accept_fraction: float = 0.8
    reject_fraction: float = 0.21
    max_restored_slope: float = 0.7  # A bridge needs a steeper one, since both its sides drop.
    # Planes, with `falloff` and `ridge` in cells.
    ridge: float = 0.12
    growth_falloff: float = 0.75
    surface_falloff: float = 0.5
    sample_weight: float = 0.4  # How far a ground cell's plane moves towards its own sample.
    # Tolerances above a plane: a constant, and factors of spacing, slope × spacing and roughness.
    max_spacing: float = 1.2  # A larger spacing adds no tolerance on level ground.
    steepness: float = 0.7  # The fraction of the slope term that is quadratic.
    growth_constant: float = 0.02
    growth_spacings: float = 0.32
    growth_slope: float = 0.7
    growth_roughness: float = 0.98
    point_constant: float = 0.01
    point_spacings: float = 0.27
    point_slope: float = 0.7
    point_roughness: float = 1.0
    min_tolerance: float = 0.1  # For points. It covers the range noise of a scanner.
    max_roughness: float = 0.32  # In spacings.
    depth: float = 2.0  # Below a plane, in spacings.
    # In dense scans, a point directly under a low object point is the base of a wall.
    wall_height: float = 0.17
    max_dense_spacing: float = 0.5
    growth_rounds: int = 3
    # Later rounds cross plateaus. They need a wide front, and do not enter bridges.
    late_rounds: int = 27
    min_late_cells: int = 16
    # A cloud has ground if tiles with this fraction of its points do.
    min_tile_fraction: float = 0.1
    max_street_roughness: float = 0.03


_PARAMETERS = _Parameters()
_SUPPORT_RADIUS, _PLANE_RADIUS = 3, 2  # In cells.


def find_ground(
    X: InputArray, *, max_object_size: float = MAX_OBJECT_SIZE, assume_ground: bool = False
) -> OutputArray:
    """Return a mask of the ground points of an airborne, terrestrial or vehicle-mounted scan.

    The cell size and the tolerances follow the point spacing and the terrain's slope and
    roughness. Low outliers are not ground. The mask is all False for separate objects, and
    for a scan in which removing the ground left gaps. Time and memory are linear in n.

    Parameters
    ----------
    X : array of shape (n, 3)
        Metres, with z up. Survey coordinates need no shift.
    max_object_size : float
        The width of the widest roof, in metres. Wider ones may be taken for ground.
    assume_ground : bool
        Whether to return the lowest surface without testing that the cloud has ground.

    Returns
    -------
    bool array of shape (n,)

    References
    ----------
    T. Pingel, K. Clarke and W. McBride (2013), An improved simple morphological filter for the
    terrain classification of airborne LIDAR data. H. Hu et al. (2014), An adaptive surface filter
    for airborne laser scanning point clouds by means of regularization and bending energy.

    Examples
    --------
    >>> from iadgpu.pointcloud import find_ground
    >>> hillside = [[x, y, 0.2 * x] for x in range(30) for y in range(30)]
    >>> is_ground = find_ground([*hillside, [10, 10, 7], [20, 20, -9]])
    >>> int(is_ground.sum()), is_ground[-2:].tolist()
    (900, [False, False])
    """
    max_object_size = check_number(max_object_size, "max_object_size", positive=True)
    if max_object_size > 1000:
        raise ValueError(f"max_object_size must be at most 1000 m, got {max_object_size:g}.")
    with ArrayContext(X) as context:
        X = check_scan(context, X)
        return context.to_output(
            classify_ground(X, estimate_spacing(X), max_object_size, assume_ground)
        )


def get_cell_size(X: Array, spacing: float) -> float:
    """Return the side of the cells in which the ground of `X` is a plane."""
    return max(_PARAMETERS.min_cell_size * get_length_scale(X), spacing)


def classify_ground(
    X: Array, spacing: float, max_object_size: float = MAX_OBJECT_SIZE, assume_ground: bool = False
) -> Array:
    """Return the ground mask of validated points with the given mean `spacing`."""
    size, scale = get_cell_size(X, spacing), get_length_scale(X)
    halo = max(max_object_size * scale, 8 * size)
    missing_count = 0.0 if assume_ground else _PARAMETERS.min_tile_fraction * X.shape[0]

    def classify_tile(tile: Array) -> Array:
        nonlocal missing_count
        cells = _GroundCells(tile, size, spacing, scale)
        surface = cells.classify_points(tile, cells.find_seeds(max_object_size * scale / 2))
        if missing_count > 0 and cells.is_ground(surface, max_object_size * scale):
            missing_count -= tile.shape[0]
        return surface.mask

    mask = map_tiles(classify_tile, "Ground", size, halo, X)
    return get_namespace(X).zeros_like(mask) if missing_count > 0 else mask


class _Surface(NamedTuple):
    """The lowest surface of a tile of n points in m cells."""

    mask: Array  # (n,) the points on it
    subcells: Array  # (n,) int32; see `kernels.classify_points`
    roughness: Array  # (m,) the RMS residual of each cell's plane


class _GroundCells:
    """The lowest point of each occupied cell of a tile, and the steps that classify them."""

    def __init__(self, X: Array, size: float, spacing: float, scale: float) -> None:
        self.xp, self.spacing, self.scale = get_namespace(X), spacing, scale
        self.grid = RasterGrid(X, size)
        keys = self.grid.compute_keys(
            X, 2**30 / max(float(self.grid.extent[2]), 2**17 * scale), 0.0
        )
        self.level: Level = self.grid.find_level(keys)
        self.samples = self.grid.take_samples(X, take_rows(keys, self.level.cells))
        self.pyramid = Pyramid(self.level, size)

    def find_seeds(self, max_radius: float) -> Array:
        """Return a mask of the cells that are ground with high confidence."""
        xp, p, size = self.xp, _PARAMETERS, self.grid.size
        everything = create_full(self.samples, len(self.level), True, xp.bool)
        is_valid = self._remove_pits(everything, p.pit_depth, p.min_support)
        required = self._open_cells(is_valid, max_radius)
        depth = round(math.log2(p.terrain_cell_size * self.scale / size))
        depth = min(max(depth, 1), len(self.pyramid.levels) - 1)
        planes = self.pyramid.fit_coarse_planes(self.samples, required < p.flat_slope, depth)
        terrain = take_rows(_compute_slopes(planes), self.pyramid.get_ancestors(depth))
        allowed = p.flat_slope + p.slope_gain * xp.minimum(terrain, p.max_terrain_slope)
        seeds, self.is_restorable = required < allowed, required < p.max_restored_slope
        # A low roof that higher ones sheltered stands alone once they are removed.
        required = self._open_cells(seeds, min(p.second_radius * self.scale, max_radius))
        seeds = (seeds | self.is_restorable) & self._vote_by_segment(
            required < p.second_slope + p.second_slope_gain * terrain
        )
        return self._remove_pits(seeds, p.seed_pit_depth, p.min_seed_support)

    def classify_points(self, X: Array, is_ground: Array) -> _Surface:
        """Grow the seed cells `is_ground`, and find the points near their surface."""
        xp, p, n, spacing = self.xp, _PARAMETERS, X.shape[0], self.spacing
        prior = self.pyramid.fit_coarse_planes(self.samples, is_ground)
        is_ground = self._grow_seeds(is_ground, prior)
        planes, residuals = self._fit_surface(is_ground, prior, p.surface_falloff, None)
        planes[:, 0] += p.sample_weight * xp.where(is_ground, residuals, 0.0)
        if is_dense := spacing < p.max_dense_spacing:
            # On a slope, lower cells support a shallow low outlier. Refit around it without it.
            is_pit = is_ground & (residuals < -max(spacing, p.min_tolerance * self.scale))
            if (pits := xp.nonzero(is_pit)[0]).shape[0]:
                queried = xp.nonzero(self._mark_windows(pits))[0]
                refitted, _ = self._fit_surface(
                    is_ground & ~is_pit, prior, p.surface_falloff, queried
                )
                planes = put_rows(planes, queried, refitted)
        factors = p.point_constant, p.point_spacings, p.point_slope, p.point_roughness
        tolerances = self._compute_tolerances(planes, *factors)
        roughness = xp.asarray(planes[:, 3], copy=True)
        planes[:, 3] = xp.maximum(tolerances, p.min_tolerance * self.scale)
        mask, subcells = create_empty(X, n, xp.bool), create_empty(X, n, xp.int32)
        is_wall = create_full(X, 64 * len(self.level) * is_dense + 1, False, xp.bool)
        limits = p.depth * spacing, p.wall_height * self.scale * is_dense
        args = *self.grid.get_geometry(), self.level.slots, planes, *limits, mask, subcells, is_wall
        run_elements(kernels.classify_points, n, X, *args, cost=4)
        mask = mask & ~take_rows(is_wall, subcells) if is_dense else mask
        return _Surface(mask, subcells, roughness)

    def is_ground(self, surface: _Surface, max_object_size: float) -> bool:
        """Return whether `surface` is ground; see `is_ground_surface`."""
        xp, level = self.xp, self.pyramid.levels[1]
        mask, subcells = surface.mask, surface.subcells
        if not (count := int(to_host(xp.count_nonzero(mask)))):
            return False

        def get_slots(sample: Array) -> Array:
            return xp.astype(sample - 1, xp.int64) >> 6

        def get_parent_cells(slots: Array) -> np.ndarray:
            return to_host(take_rows(level.cells, take_rows(self.pyramid.parents[0], slots)))

        step = 1 + count // SAMPLE_COUNT
        step = step if to_host(xp.any(mask[::step])) else 1
        slots = get_slots(subcells[::step][mask[::step]])
        roughness = np.median(to_host(take_rows(surface.roughness, slots)))
        return is_ground_surface(
            Level(to_host(level.cells), to_host(level.slots), level.n_rows, level.n_columns),
            get_parent_cells(get_slots(subcells[:: 1 + mask.shape[0] // SAMPLE_COUNT])),
            get_parent_cells(slots),
            count / mask.shape[0],
            max_object_size / (2 * self.grid.size),
            is_smooth=bool(roughness <= _PARAMETERS.max_street_roughness * self.scale),
            is_close_range=self.scale < 1,
        )

    def _grow_seeds(self, is_ground: Array, prior: Array) -> Array:
        """Add the cells whose sample is near the plane through the ground around it."""
        xp, p, is_changed = self.xp, _PARAMETERS, ~is_ground
        factors = p.growth_constant, p.growth_spacings, p.growth_slope, p.growth_roughness
        for round_index in range(p.growth_rounds + p.late_rounds):
            if round_index >= p.growth_rounds:
                is_changed = is_changed & self.is_restorable
            queried = xp.nonzero(is_changed & ~is_ground)[0]
            planes, residuals = self._fit_surface(is_ground, prior, p.growth_falloff, queried)
            is_near = residuals < self._compute_tolerances(planes, *factors)
            added = queried[is_near & (residuals > -p.depth * self.spacing)]
            if not added.shape[0]:
                break
            is_ground = put_rows(is_ground, added, added >= 0)
            if round_index + 1 >= p.growth_rounds and added.shape[0] < p.min_late_cells:
                break
            is_changed = self._mark_windows(added)
        return is_ground

    def _mark_windows(self, slots: Array) -> Array:
        """Return a mask of the cells whose planes depend on the samples of `slots`."""
        mask = create_full(slots, len(self.level), False, self.xp.bool)
        args = *self.level, slots, _PLANE_RADIUS, mask
        run_elements(kernels.mark_windows, slots.shape[0], *args, cost=16)
        return mask

    def _remove_pits(self, mask: Array, depth: float, min_support: float) -> Array:
        result = self.xp.empty_like(mask)
        depth = min(depth * self.scale, self.spacing)
        limits = _SUPPORT_RADIUS, depth, _PARAMETERS.pit_slope, min_support
        args = *self.level, self.samples, mask, *limits, result
        run_elements(kernels.mark_supported, len(self.level), *args, cost=48)
        return result

    def _open_cells(self, mask: Array, max_radius: float) -> Array:
        p, size = _PARAMETERS, self.grid.size
        tolerance = p.opening_tolerance * self.scale + p.opening_spacings * self.spacing
        limits = max_radius, tolerance, max(p.max_run * self.scale, 2 * size)
        z = self.samples[:, 2]
        if size > p.max_pooled_size * self.scale:
            return compute_required_slopes(self.level, z, mask, size, *limits)
        # Openings need no detail below a metre, so they run on the minima of 2 × 2 cells.
        level, parents, xp = self.pyramid.levels[1], self.pyramid.parents[0], self.xp
        minima = compute_group_min(xp.where(mask, z, math.inf), parents, len(level), math.inf)
        slopes = compute_required_slopes(level, minima, minima < math.inf, 2 * size, *limits)
        own_slopes = (z - take_rows(minima, parents) - tolerance) * (0.5 / size)
        return xp.where(mask, xp.maximum(take_rows(slopes, parents), own_slopes), math.inf)

    def _vote_by_segment(self, seeds: Array) -> Array:
        """Restore terrace and cliff edges, which openings cut, and drop false seeds on roofs."""
        xp, p, count = self.xp, _PARAMETERS, len(self.level)
        parent = create_int32_range(seeds, count)
        args = *self.level, self.samples, p.smooth_slope, parent
        run_elements(kernels.link_smooth_cells, count, *args, cost=8)
        segments = find_roots(parent)
        counts = count_members(2 * segments + xp.astype(seeds, xp.int32), 2 * count)
        counts = take_rows(as_float64(xp.reshape(counts, (count, 2))), segments)
        fractions = counts[:, 1] / (counts[:, 0] + counts[:, 1])
        return (fractions > p.accept_fraction) | (seeds & (fractions >= p.reject_fraction))

    def _fit_surface(
        self, mask: Array, prior: Array, falloff: float, queried: Array | None
    ) -> tuple[Array, Array]:
        """Return the planes through the masked samples, and each sample's height above its own."""
        planes = self.pyramid.fit_planes(
            self.samples,
            mask,
            prior,
            radius=_PLANE_RADIUS,
            falloff=falloff,
            ridge=_PARAMETERS.ridge,
            queried=queried,
        )
        samples = self.samples if queried is None else take_rows(self.samples, queried)
        x, y, z = (samples[:, axis] for axis in range(3))
        return planes, z - (planes[:, 0] + planes[:, 1] * x + planes[:, 2] * y)

    def _compute_tolerances(
        self, planes: Array, constant: float, spacings: float, slope: float, roughness: float
    ) -> Array:
        residuals = self.xp.minimum(planes[:, 3], _PARAMETERS.max_roughness * self.spacing)
        base = constant * self.scale + spacings * min(self.spacing, _PARAMETERS.max_spacing)
        slopes = _compute_slopes(planes)
        # The factor grows with the slope, since cliffs need more tolerance than wooded hillsides.
        slopes = slopes * (
            1 - _PARAMETERS.steepness + _PARAMETERS.steepness * self.xp.minimum(slopes, 1.5)
        )
        return base + slope * self.spacing * slopes + roughness * residuals


def _compute_slopes(planes: Array) -> Array:
    return get_namespace(planes).sqrt(planes[:, 1] * planes[:, 1] + planes[:, 2] * planes[:, 2])
