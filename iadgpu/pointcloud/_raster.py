"""Sparse horizontal rasters, the tiles that bound their size, and surfaces fitted on them."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from iadgpu._core.arrays import (
    Array,
    as_float64,
    asarray_like,
    create_empty,
    create_full,
    create_range,
    get_namespace,
    put_rows,
    take_rows,
    to_host,
)
from iadgpu._core.progress import track_progress
from iadgpu._kernels import get_processor
from iadgpu._kernels.elementwise import raster as kernels
from iadgpu._kernels.elementwise.language import run_elements
from iadgpu._kernels.structures import INT64_MAX
from iadgpu._ops.validation import compute_column_ranges

# The fraction of a cell by which a grid starts before the first point. It is irrational, so that
# quantized coordinates never lie on a cell boundary, where rounding would decide.
GRID_PHASE = 1 / math.pi
MAX_TILE_CELLS = 1 << 22
_MIN_TILE_CELLS = 1 << 20
_MAX_CELLS_PER_POINT = 16


def get_length_scale(X: Array) -> float:
    """Return the factor for default lengths: 1, or less for a scene narrower than 10 m."""
    ranges = compute_column_ranges(X)
    return min(1.0, max(float((ranges.high - ranges.low).max()), 1e-3) / 10)


def estimate_spacing(X: Array) -> float:
    """Return the mean horizontal distance between points: √(occupied area / n), in metres."""
    xp, n, ranges = get_namespace(X), X.shape[0], compute_column_ranges(X)
    extent = float((ranges.high - ranges.low)[:2].max())
    size = min(4.0, max(extent / 16, 1e-3))
    while True:
        table = create_full(X, 2 << n.bit_length(), False, xp.bool)
        x0, y0 = (ranges.low[:2] - GRID_PHASE * size).tolist()
        run_elements(kernels.mark_hashed_cells, n, X, x0, y0, 1 / size, table.shape[0] - 1, table)
        cell_count = int(to_host(xp.count_nonzero(table)))
        if 2 * cell_count <= n or size > extent:  # Otherwise cells are too small to cover the area.
            return size * math.sqrt(cell_count / n)
        size *= 2


class Level(NamedTuple):
    """The occupied cells of a raster. A cell's slot is its index in `cells`."""

    cells: Array  # (m,) int64, increasing: row · n_columns + column
    slots: Array  # (n_rows · n_columns,) int32; -1 where the cell is empty
    n_rows: int
    n_columns: int

    @classmethod
    def from_mask(cls, is_occupied: Array, n_rows: int, n_columns: int) -> "Level":
        """Return the level whose cells are those set in the flat mask `is_occupied`."""
        xp = get_namespace(is_occupied)
        cells = xp.nonzero(is_occupied)[0]
        indices = create_int32_range(cells, cells.shape[0])
        slots = put_rows(create_full(cells, n_rows * n_columns, -1, xp.int32), cells, indices)
        return cls(cells, slots, n_rows, n_columns)

    def __len__(self) -> int:
        return self.cells.shape[0]


class RasterGrid:
    """Square cells of side `size` that cover the points `X`. Rows follow x, and columns y."""

    def __init__(self, X: Array, size: float) -> None:
        ranges = compute_column_ranges(X)
        self.size = size
        self.origin = ranges.low - np.array([GRID_PHASE, GRID_PHASE, 0]) * size
        self.extent = ranges.high - self.origin
        self.n_rows, self.n_columns = (int(x * (1 / size)) + 1 for x in self.extent[:2])

    def get_geometry(self) -> tuple:
        """Return the kernel arguments `x0, y0, z0, scale, n_columns`."""
        return *self.origin.tolist(), 1 / self.size, self.n_columns

    def compute_keys(self, X: Array, z_weight: float, center_weight: float) -> Array:
        """Return each cell's minimum key, or `INT64_MAX` if it is empty; see `reduce_cell_keys`."""
        keys = create_full(X, self.n_rows * self.n_columns, INT64_MAX, get_namespace(X).int64)
        weights = z_weight, center_weight
        run_elements(
            kernels.reduce_cell_keys, X.shape[0], X, *self.get_geometry(), *weights, keys, cost=4
        )
        return keys

    def find_level(self, keys: Array) -> Level:
        """Return the cells that have a key."""
        return Level.from_mask(keys != INT64_MAX, self.n_rows, self.n_columns)

    def take_samples(self, X: Array, keys: Array) -> Array:
        """Return the points that `keys` index, relative to the origin; point 0 for no key."""
        indices = get_namespace(X).where(keys == INT64_MAX, 0, keys & 0xFFFFFFFF)
        return as_float64(take_rows(X, indices)) - asarray_like(X, self.origin)


class Pyramid:
    """A raster and its coarser levels, each with cells of twice the side, down to one cell.

    A surface is one plane per cell. Each level corrects the planes of the next coarser one, so
    holes of any size are filled with the slope of their surroundings.
    """

    def __init__(self, level: Level, size: float) -> None:
        xp = get_namespace(level.cells)
        self.size, self.levels = size, [level]
        self.parents: list[Array] = []
        while len(level) > 1 or not self.parents:
            n_rows, n_columns = (level.n_rows + 1) // 2, (level.n_columns + 1) // 2
            rows = level.cells // level.n_columns
            cells = (rows >> 1) * n_columns + ((level.cells - rows * level.n_columns) >> 1)
            is_occupied = create_full(cells, n_rows * n_columns, False, xp.bool)
            level = Level.from_mask(put_rows(is_occupied, cells, cells >= 0), n_rows, n_columns)
            self.parents.append(xp.astype(take_rows(level.slots, cells), xp.int64))
            self.levels.append(level)

    def fit_coarse_planes(self, samples: Array, mask: Array, depth: int = 1) -> Array:
        """Return the planes of level `depth` ≥ 1 through the `samples` of level 0 in `mask`."""
        xp, inputs = get_namespace(samples), [(samples, mask)]
        for level, parent in zip(self.levels, self.levels[1:], strict=False):
            count = len(parent)
            out = create_empty(mask, (count, 3), xp.float64), create_empty(mask, count, xp.bool)
            args = parent.cells, parent.n_columns, *level[1:], *inputs[-1], *out
            run_elements(kernels.average_children, count, *args, cost=4)
            inputs.append(out)
        planes = inputs[-1][0][:, 2:] * asarray_like(mask, [1.0, 0.0, 0.0, 0.0], xp.float64)
        for index in range(len(self.levels) - 2, depth - 1, -1):
            planes = self.fit_planes(*inputs[index], planes, depth=index)
        return planes

    def fit_planes(
        self,
        samples: Array,
        mask: Array,
        parent_planes: Array,
        *,
        depth: int = 0,
        radius: int = 1,
        falloff: float = 1.0,
        ridge: float = 0.02,
        queried: Array | None = None,
    ) -> Array:
        """Return the planes (m, 4) of level `depth`. `falloff` and `ridge` are in cells.

        With the slots `queried`, return only their planes, fitted around their own samples.
        """
        level, size = self.levels[depth], self.size * 2**depth
        options = radius, falloff / size**2, ridge * size**2, int(queried is not None)
        queried = create_range(samples, len(level)) if queried is None else queried
        planes = create_empty(samples, (queried.shape[0], 4), samples.dtype)
        args = *level, size, samples, mask, self.parents[depth], parent_planes, *options, queried
        run_elements(kernels.fit_planes, queried.shape[0], *args, planes, cost=32 * radius)
        return planes

    def get_ancestors(self, depth: int) -> Array:
        """Return the slot at level `depth` ≥ 1 of each cell of level 0."""
        slots = self.parents[0]
        for parents in self.parents[1:depth]:
            slots = take_rows(parents, slots)
        return slots


def map_tiles(
    function: Callable[..., Array], title: str, size: float, halo: float, X: Array, *values: Array
) -> Array:
    """Return `function(X, *values)` (n,), computed on tiles whose rasters fit in linear memory.

    Each tile includes the points within `halo` of it, whose results are discarded.
    """
    result: Any = None
    everywhere = np.array([[-np.inf, -np.inf], [np.inf, np.inf]])
    with track_progress(title, X.shape[0], "points") as advance:
        for rows, bounds in _split_tiles(X, None, everywhere, size, halo):
            if rows is None:
                return function(X, *values)
            tile = take_rows(X, rows)
            part = function(tile, *(take_rows(array, rows) for array in values))
            core = get_namespace(X).nonzero(_is_within(tile, bounds))[0]
            result = create_empty(X, X.shape[0], part.dtype) if result is None else result
            result = put_rows(result, take_rows(rows, core), take_rows(part, core))
            advance(core.shape[0])
    return result


def _is_within(X: Array, bounds: np.ndarray) -> Array:
    (x_min, y_min), (x_max, y_max) = bounds.tolist()
    x, y = as_float64(X[:, 0]), as_float64(X[:, 1])
    return (x >= x_min) & (x < x_max) & (y >= y_min) & (y < y_max)


def _split_tiles(
    X: Array, rows: Array | None, bounds: np.ndarray, size: float, halo: float
) -> Iterator[tuple[Array | None, np.ndarray]]:
    """Yield the `rows` (None: all) of each tile with its halo, and the `bounds` (2, 2) it owns."""
    xp, tile = get_namespace(X), X if rows is None else take_rows(X, rows)
    ranges = compute_column_ranges(tile)
    low, high = np.maximum(ranges.low[:2], bounds[0]), np.minimum(ranges.high[:2], bounds[1])
    if (low > high).any():
        return
    cell_count = np.prod((ranges.high - ranges.low)[:2] / size + halo / size)
    max_cells = min(max(_MIN_TILE_CELLS, _MAX_CELLS_PER_POINT * tile.shape[0]), MAX_TILE_CELLS)
    axis = int(np.argmax(high - low))
    if cell_count <= max_cells or high[axis] - low[axis] <= 2 * halo:
        del tile
        yield rows, bounds
        return
    middle, coordinates = float(low[axis] + high[axis]) / 2, as_float64(tile[:, axis])
    masks = coordinates < middle + halo, coordinates >= middle - halo
    del tile, coordinates
    for side, mask in enumerate(masks):
        half = bounds.copy()
        half[1 - side, axis] = middle
        if (inside := xp.nonzero(mask)[0]).shape[0]:
            inside = inside if rows is None else take_rows(rows, inside)
            yield from _split_tiles(X, inside, half, size, halo)


def create_int32_range(like: Array, count: int) -> Array:
    """Return 0 to `count` - 1 as int32, which is also a union-find of singletons."""
    xp = get_namespace(like)
    return xp.arange(count, dtype=xp.int32, device=like.device)


def count_members(groups: Array, count: int) -> Array:
    """Return the int64 size of each of `count` groups, on the device of `groups`."""
    if get_processor(groups) and groups.shape[0]:
        return get_namespace(groups).bincount(groups, minlength=count)
    return asarray_like(groups, np.bincount(to_host(groups), minlength=count))
