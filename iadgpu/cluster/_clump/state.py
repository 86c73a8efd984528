"""The state shared by the implementations of clump search: sphere, unassigned rows and clumps."""

from collections.abc import Callable
from typing import NamedTuple

from iadgpu._core.arrays import Array, as_float64, asarray_like, get_namespace, take_rows, to_host
from iadgpu._ops.metrics.metric import Metric, find_zero_rows
from iadgpu._ops.reductions.sums import FixedPointRows
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.search.neighbors import sum_in_radius

# Above every row index, so that a zero centre is distinct from each zero row.
_FIRST_CENTER_ZERO_ROW_ID = 1 << 40


class Sphere(NamedTuple):
    """A closed ball under `metric`: the rows at a reduced distance of at most `limit`."""

    metric: Metric
    limit: float

    def embed_rows(self, centers: Array) -> Array:
        """Return float64 `centers` (b, d), given in original units, as embedded query points."""
        return self.metric.embed_rows(centers, first_zero_row_id=_FIRST_CENTER_ZERO_ROW_ID)

    def build_index(self, rows: Array) -> SearchIndex:
        """Return an index of embedded `rows` without sorting: they are few, or in spatial order."""
        return SearchIndex(rows, self.metric.metric_spec, in_order=True)


def make_sphere(metric: Metric, radius: float, X: Array) -> tuple[Sphere, Array]:
    """Return the sphere of `radius` for searching `X`, and `X` embedded under its metric."""
    rows = metric.embed_rows(X)
    # A smaller sphere lies within a half-space, where no mean of its rows can be zero.
    if metric.is_angular and (radius >= 1 or to_host(get_namespace(X).any(find_zero_rows(rows)))):
        metric = metric.with_zero_rows()
        rows = metric.embed_rows(X)
    return Sphere(metric, metric.radius_to_rdist(radius)), rows


class UnassignedRows(NamedTuple):
    """The rows in no clump yet, in spatial order. The next seed has the minimum (key, id)."""

    ids: Array  # (n,) int64: the row indices in X
    rows: Array  # embedded
    fixed_point_rows: FixedPointRows  # in original units
    weights: Array | None  # (n,) int64: each row's contribution to a neighbour count
    keys: Array  # (n,) int64
    by_density: bool  # If true, keys are the negated neighbour counts; otherwise constant.

    @property
    def size(self) -> int:
        """The number of rows."""
        return self.ids.shape[0]

    def take_subset(self, positions: Array) -> "UnassignedRows":
        """Return the rows at the increasing `positions`."""
        fixed_point_rows = self.fixed_point_rows.take_subset(positions)
        rows = (
            fixed_point_rows.rows
            if self.rows is self.fixed_point_rows.rows
            else take_rows(self.rows, positions)
        )
        ids, keys = take_rows(self.ids, positions), take_rows(self.keys, positions)
        return UnassignedRows(
            ids, rows, fixed_point_rows, self.get_weights(positions), keys, self.by_density
        )

    def get_weights(self, positions: Array) -> Array | None:
        """Return the weights at `positions`, or None if every row counts once."""
        return None if self.weights is None else take_rows(self.weights, positions)

    def get_original_rows(self, positions: Array) -> Array:
        """Return the rows at `positions` in original units, as float64."""
        return as_float64(take_rows(self.fixed_point_rows.rows, positions))

    def sum_contributions(self, sphere: Sphere, queries: SearchIndex, positions: Array) -> Array:
        """Return the contribution of the rows at `positions` to each query's neighbour count."""
        data = sphere.build_index(take_rows(self.rows, positions))
        return sum_in_radius(queries, data, sphere.limit, self.get_weights(positions))


class Clumps:
    """The clumps in order of formation, stored on the device of `like`.

    `report` is the progress callback, which receives each count of newly assigned rows.
    """

    def __init__(self, like: Array, report: Callable[[int], object]) -> None:
        self.report = report
        self._like = like
        self._count = 0
        self._entries: list[Array] = []
        self._centers: list[Array] = []

    def add_clumps(self, ids: Array, clump_indices: Array, centers: Array) -> None:
        """Append a clump at each of `centers`. Row `ids[i]` is in clump `clump_indices[i]`."""
        self.set_labels(ids, clump_indices + self._count)
        self._centers.append(asarray_like(self._like, centers))
        self._count += centers.shape[0]

    def set_labels(self, ids: Array, labels: Array) -> None:
        """Record the int64 `labels` of the rows `ids`."""
        # The Array API cannot scatter, but sorting these puts the labels in the order of the rows.
        self._entries.append(asarray_like(self._like, ids << 31 | labels))

    def get_labels(self) -> Array:
        """Return the int32 label of every row."""
        xp = get_namespace(self._like)
        entries = xp.sort(xp.concat(self._entries), stable=False)
        return xp.astype(entries & (2**31 - 1), xp.int32)

    def get_centers(self) -> Array:
        """Return the float64 centres (k, d)."""
        return get_namespace(self._like).concat(self._centers)
