"""WaveCluster (Sheikholeslami, Chatterjee and Zhang 1998), on a sparse grid."""

import math
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import OutputArray
from iadgpu._core.arrays import (
    Array,
    as_float64,
    asarray_like,
    create_range,
    get_namespace,
    take_rows,
    to_host,
)
from iadgpu._core.state import State, StateReader
from iadgpu._core.validation import check_integer, check_number
from iadgpu._kernels.structures import MAX, SUM, MetricSpec
from iadgpu._ops.reductions.grid import find_unique_cells
from iadgpu._ops.reductions.sums import sum_by_group
from iadgpu._ops.search.components import find_radius_components
from iadgpu._ops.search.duplicates import find_duplicates
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.search.neighbors import find_k_nearest
from iadgpu._ops.stream import supports_streaming
from iadgpu._ops.validation import compute_column_ranges
from iadgpu.cluster._base import UnweightedClusterer

_MAX_FEATURES = 6  # Each one multiplies the cells that a filter reaches.
_SQUARED_EUCLIDEAN = MetricSpec(SUM, 2.0)
_PROBE_COUNT = 2000
_MIN_CLUSTER_CELLS = 3  # In typical cells. A smaller component is noise next to a dense region.


class SparseGrid(NamedTuple):
    """The cells that are not zero. Cell c is centred at (c + shift)·side from the origin."""

    cells: Array  # (m, d) int64
    values: Array  # (m,) in rows per cell
    cell_size: float
    shift: float


class ResolutionLevel(NamedTuple):
    """The clusters of one resolution, on the host."""

    centers: np.ndarray  # of the dense cells, from the origin, in units of `cell_size`
    labels: np.ndarray
    cell_size: float


class WaveCluster(UnweightedClusterer):
    """Count rows in square cells, smooth the counts by a wavelet, and join the dense cells.

    The number of clusters follows from the data. Each level of the transform doubles the cells'
    side. Cells that touch, by a face or a corner, are connected. It supports up to 6 features. Only
    occupied cells are stored, so memory is linear in n.

    Parameters
    ----------
    cell_size : float, optional
        The side of the cells that rows are counted in. By default a typical cell of the first
        level holds max(3, ∛n / 2) rows.
    level : int, default=1
        The resolution of `labels_`. `predict` gives the others.
    n_levels : int, default=3
        How many resolutions to keep; at least `level`.
    wavelet : str, default="bior2.2"
        A discrete wavelet of PyWavelets. The default is the paper's CDF(2, 2).
    threshold : float, default=0.5
        A cell is dense from this fraction of the density at the median row. A smoothed edge lies
        where the density has halved.
    min_cluster_size : int, optional
        Components that hold fewer rows are not clusters. By default 3 typical cells' worth,
        but at most a quarter of the largest.
    noise : bool, default=False
        Whether rows outside the clusters' cells get -1, instead of the nearest cluster.

    Attributes
    ----------
    labels_ : (n,) int32
        Clusters are numbered from the largest. Always equal to `predict(X)`.
    n_clusters_ : int
    n_clusters_by_level_ : list of int
    cell_size_ : float

    References
    ----------
    Sheikholeslami, Chatterjee and Zhang (1998), "WaveCluster: a multi-resolution clustering
    approach for very large spatial databases".

    Examples
    --------
    >>> from iadgpu.cluster import WaveCluster
    >>> WaveCluster().fit([[value] for value in (*range(30), *range(100, 120))]).n_clusters_
    2
    """

    _fitted_attributes: ClassVar = {
        "labels_": "int[n]",
        "n_clusters_": "int",
        "n_clusters_by_level_": "list",
        "cell_size_": "float",
    }

    def __init__(
        self,
        cell_size: float | None = None,
        *,
        level: int = 1,
        n_levels: int = 3,
        wavelet: str = "bior2.2",
        threshold: float = 0.5,
        min_cluster_size: int | None = None,
        noise: bool = False,
    ) -> None:
        self.cell_size = cell_size
        self.level = level
        self.n_levels = n_levels
        self.wavelet = wavelet
        self.threshold = threshold
        self.min_cluster_size = min_cluster_size
        self.noise = noise

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster `X` (n, d). `y` is ignored."""
        level, taps = check_integer(self.level, "level"), get_low_pass_filter(self.wavelet)
        n_levels = max(level, check_integer(self.n_levels, "n_levels"))
        threshold = check_number(self.threshold, "threshold", positive=True)
        cell_size, min_size = self.cell_size, self.min_cluster_size
        cell_size = (
            None if cell_size is None else check_number(cell_size, "cell_size", positive=True)
        )
        min_size = None if min_size is None else check_integer(min_size, "min_cluster_size")
        with ArrayContext(X) as context:
            X = self._check_rows(context, X, reset=True)
            if X.shape[1] > _MAX_FEATURES:
                raise ValueError(
                    f"WaveCluster takes up to {_MAX_FEATURES} features, but X has {X.shape[1]}. "
                    "Reduce them with PrincipalFactors, or use DBSCAN."
                )
            duplicates = find_duplicates(SearchIndex(X, _SQUARED_EUCLIDEAN))
            distinct = X if duplicates is None else take_rows(X, duplicates.first_rows)
            self.cell_size_ = cell_size or _estimate_cell_size(distinct) / 2
            ranges = compute_column_ranges(X)
            if (ranges.high - ranges.low).max() / self.cell_size_ >= 2**52:
                raise ValueError(
                    f"X spans over 2**52 cells of side {self.cell_size_:g}. Remove far outliers, "
                    "such as no-data markers, or raise cell_size."
                )
            self._origin, self._levels = ranges.low, []
            offsets = as_float64(distinct) - asarray_like(X, ranges.low)
            multiplicities = context.xp.ones_like(offsets[:, 0])
            if duplicates is not None:
                multiplicities = as_float64(duplicates.sum_by_group(None))
            counts = capped = _count_rows_per_cell(offsets, multiplicities, self.cell_size_)
            if duplicates is not None:
                capped = _count_rows_per_cell(
                    offsets, _cap_multiplicities(multiplicities), self.cell_size_
                )
            grid = capped
            for _ in range(n_levels):
                grid = apply_wavelet_step(grid, taps)
                self._levels.append(_find_components(grid, counts, capped, threshold, min_size))
            self.n_clusters_by_level_ = [int(result.labels.max()) + 1 for result in self._levels]
            self.n_clusters_ = self.n_clusters_by_level_[level - 1]
            self.labels_ = context.to_output(self._predict_labels(X, level))
        return self

    @supports_streaming
    def predict(self, X: Any, level: int | None = None) -> OutputArray:
        """Return the int32 label (n,) of each row's nearest dense cell, at resolution `level`."""
        with ArrayContext(X) as context:
            X = self._check_rows(context, X, reset=False)
            level = check_integer(self.level if level is None else level, "level")
            if level > len(self._levels):
                raise ValueError(
                    f"level must be at most n_levels={len(self._levels)}, got {level}."
                )
            return context.to_output(self._predict_labels(X, level))

    def _export_state(self) -> State:
        levels = [
            {"centers": level.centers, "labels": level.labels, "cell_size": level.cell_size}
            for level in self._levels
        ]
        return super()._export_state() | {"origin": self._origin, "levels": levels}

    def _import_state(self, state: StateReader) -> None:
        super()._import_state(state)
        self._origin, self._levels = state.read("origin", "finite[d]"), []
        for level in state.read_sections("levels"):
            centers, labels = level.read("centers", "finite[k,d]"), level.read("labels", "int[k]<k")
            cell_size = level.read("cell_size", "float")
            level.require(cell_size > 0, "cell_size must be positive")
            self._levels.append(ResolutionLevel(centers, labels, cell_size))

    def _predict_labels(self, X: Array, level: int) -> Array:
        xp, (host_centers, labels, cell_size) = get_namespace(X), self._levels[level - 1]
        centers = asarray_like(X, host_centers)
        rows = (as_float64(X) - asarray_like(X, self._origin)) / cell_size
        queries = SearchIndex(rows, _SQUARED_EUCLIDEAN)
        index = SearchIndex(centers, _SQUARED_EUCLIDEAN)
        nearest = find_k_nearest(queries, index, 1)[0][:, 0]
        result = take_rows(asarray_like(X, labels), nearest)
        if not self.noise:
            return result
        return xp.where(
            xp.max(xp.abs(rows - take_rows(centers, nearest)), axis=1) <= 0.5, result, -1
        )


def get_low_pass_filter(wavelet: Any) -> np.ndarray:
    """Return the wavelet's scaling filter, unpadded and summing to 2 to conserve row counts."""
    import pywt

    if wavelet not in pywt.wavelist(kind="discrete"):
        raise ValueError(f"wavelet must be in pywt.wavelist(kind='discrete'), got {wavelet!r}.")
    taps = np.trim_zeros(np.array(pywt.Wavelet(wavelet).dec_lo))
    return np.round(taps * (2 / taps.sum()), 14)


def _get_rows_per_cell(row_count: int) -> int:
    """Return the rows of a typical cell. Their growth keeps chance gaps rare among more cells."""
    return max(3, round(row_count ** (1 / 3) / 2))


def _cap_multiplicities(multiplicities: Array) -> Array:
    """Limit the weight of exceptionally large duplicate groups, but keep their cells dense.

    Such a group would raise the density threshold above every cluster, and the wavelet's negative
    coefficients would erase the cells around it.
    """
    xp, count = get_namespace(multiplicities), multiplicities.shape[0]
    common = float(to_host(xp.sort(multiplicities)[int(0.95 * (count - 1))]))
    return xp.minimum(multiplicities, 3.0 * _get_rows_per_cell(count) * common)


def _estimate_cell_size(X: Array) -> float:
    """Return the side of a cell with the volume of the median neighbourhood of distinct `X`."""
    d, index = X.shape[1], SearchIndex(X, _SQUARED_EUCLIDEAN)
    if (n := len(index)) == 1:
        return 1.0
    count = min(n - 1, _get_rows_per_cell(n))
    probes = index.take_subset(create_range(X, n)[:: 1 + n // _PROBE_COUNT])
    radius = math.sqrt(np.median(to_host(find_k_nearest(probes, index, count + 1)[1][:, -1])))
    return radius * math.sqrt(math.pi) / math.gamma(d / 2 + 1) ** (1 / d) or 1.0


def _sum_by_cell(cells: Array, values: Array) -> tuple[Array, Array]:
    unique_indices, groups = find_unique_cells(cells)
    return take_rows(cells, unique_indices), asarray_like(
        values, sum_by_group(values, groups, unique_indices.shape[0])
    )


def _count_rows_per_cell(offsets: Array, weights: Array, cell_size: float) -> SparseGrid:
    xp = get_namespace(offsets)
    cells = xp.astype(xp.floor(offsets / cell_size), xp.int64)
    return SparseGrid(*_sum_by_cell(cells, weights), cell_size, 0.5)


def apply_wavelet_step(grid: SparseGrid, taps: np.ndarray) -> SparseGrid:
    """Return the next level's approximation: filter each axis and keep every other cell."""
    cells, values, xp = grid.cells, grid.values, get_namespace(grid.cells)
    for axis in range(cells.shape[1]):
        along, moved, contributions = create_range(cells, cells.shape[1]) == axis, [], []
        for parity in (0, 1):
            indices = xp.nonzero(cells[:, axis] % 2 == parity)[0]
            parity_cells, parity_values = take_rows(cells, indices), take_rows(values, indices)
            for t in range(1 - parity, len(taps), 2):  # Cell c takes taps[t] of cell 2c + 1 − t.
                moved.append(xp.where(along, (parity_cells + (t - 1)) >> 1, parity_cells))
                contributions.append(parity_values * float(taps[t]))
        cells, values = _sum_by_cell(xp.concat(moved), xp.concat(contributions))
    lag = float(taps @ np.arange(len(taps))) / 2
    return SparseGrid(cells, values, 2 * grid.cell_size, (grid.shift + 1 - lag) / 2)


def _find_components(
    grid: SparseGrid, counts: SparseGrid, capped: SparseGrid, threshold: float, min_size: int | None
) -> ResolutionLevel:
    """Return the connected dense cells of `grid`.

    `counts` and `capped` have the same fine cells, with the true and the capped multiplicities.
    A fine cell belongs to the cell of `grid` that contains its centre.
    """
    xp, m = get_namespace(grid.cells), grid.cells.shape[0]
    coordinates = (
        (as_float64(counts.cells) + 0.5) * (counts.cell_size / grid.cell_size) - grid.shift + 0.5
    )
    unique_indices, cell_indices = find_unique_cells(
        xp.concat([grid.cells, xp.astype(xp.floor(coordinates), xp.int64)])
    )
    rows, weights = (
        sum_by_group(fine.values, cell_indices[m:], unique_indices.shape[0])[
            to_host(cell_indices[:m])
        ]
        for fine in (counts, capped)
    )
    values = to_host(grid.values)
    typical = np.quantile(values[rows > 0], 0.5, weights=weights[rows > 0], method="inverted_cdf")
    dense = np.flatnonzero(values >= min(threshold * typical, values.max()) * (1 - 1e-12))
    cells = as_float64(take_rows(grid.cells, asarray_like(coordinates, dense)))
    roots = to_host(find_radius_components(SearchIndex(cells, MetricSpec(MAX)), 1.0))
    sizes = np.bincount(roots, rows[dense])
    min_size = min(min_size or min(_MIN_CLUSTER_CELLS * typical, sizes.max() / 4), sizes.max())
    labels_by_size = np.argsort(np.argsort(-sizes, kind="stable")).astype(np.int32)
    is_kept = sizes[roots] >= min_size
    return ResolutionLevel(
        to_host(cells)[is_kept] + grid.shift, labels_by_size[roots[is_kept]], grid.cell_size
    )
