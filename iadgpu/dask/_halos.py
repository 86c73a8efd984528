"""Spatial partitioning of rows into boxes, each with a halo of nearby rows."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import (
    Array,
    as_float64,
    asarray_like,
    create_empty,
    get_namespace,
    put_rows,
    take_rows,
    to_host,
)
from iadgpu._core.validation import check_choice, check_number
from iadgpu._kernels.structures import MAX
from iadgpu._ops.metrics.functions import FUNCTIONS
from iadgpu._ops.metrics.metric import METRICS, Metric, find_zero_rows, make_metric
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.search.neighbors import sum_weights_in_radius
from iadgpu.dask._blocks import DistributedRows, check_block

_SPATIAL_METRICS = [
    name for name in METRICS if name not in ("hamming", "jaccard", "seuclidean", *FUNCTIONS)
]
_SAMPLES_PER_BOX = 256  # Sampled rows, which determine the boundaries.


class Box(NamedTuple):
    """An axis-aligned box, which owns the embedded rows with low ≤ x < high."""

    low: np.ndarray
    high: np.ndarray

    def contains_rows(self, rows: Array, margin: Any = 0.0) -> Array:
        """Return the mask of `rows` inside the box grown by `margin`, which may be negative."""
        xp, is_inside = get_namespace(rows), rows[:, 0] == rows[:, 0]
        bounded_features = np.flatnonzero(np.isfinite(self.low) | np.isfinite(self.high))
        margin = np.broadcast_to(margin, self.low.shape)
        for f in bounded_features.tolist():
            values = xp.astype(rows[:, f], xp.float64)
            is_inside &= (values >= float(self.low[f] - margin[f])) & (
                values < float(self.high[f] + margin[f])
            )
        return is_inside


class BoxRows(NamedTuple):
    """The embedded rows of a box and its halo, sorted by their global indices."""

    indices: Array
    rows: Array
    weights: Array | None

    def map_arrays(self, transfer: Callable[[Array], Array]) -> "BoxRows":
        """Return a copy with `transfer` applied to each array."""
        weights = None if self.weights is None else transfer(self.weights)
        return BoxRows(transfer(self.indices), transfer(self.rows), weights)


class SpatialPartition:
    """A partition of space into one box per block of `rows`.

    `halo_width` is the maximum difference, per feature, between rows within `radius`.
    """

    def __init__(
        self, rows: DistributedRows, metric: str, params: Mapping[str, Any] | None, radius: float
    ) -> None:
        check_choice(metric, "metric", _SPATIAL_METRICS)
        if metric == "mahalanobis" and (params or {}).get("VI") is None:
            raise ValueError("On a Dask array, the mahalanobis metric needs VI.")
        self.rows, self.metric = rows, make_metric(metric, params, rows.compute_first_row())
        self.metric = self.metric.with_range(radius or 5e-324, radius)
        self._delayed_metric = dask.delayed(self.metric, traverse=False)
        metric_spec, self.limit = self.metric.metric_spec, self.metric.radius_to_rdist(radius)
        step = max(1, rows.shape[0] // (_SAMPLES_PER_BOX * len(rows.blocks)))
        measurements = dask.compute(
            *(
                rows.create_task(
                    _measure_block, b.rows, b.weights, b.start, self._delayed_metric, step
                )
                for b in rows.blocks
            )
        )
        sample, self.max_weight = (
            np.concatenate([s for s, _ in measurements]),
            max(w for _, w in measurements),
        )
        if not self.max_weight:
            raise ValueError("sample_weight must contain at least one non-zero weight.")
        w = np.ones(sample.shape[1]) if metric_spec.w is None else metric_spec.w
        power = 1 if metric_spec.reduction == MAX else 1 / metric_spec.p
        with np.errstate(all="ignore"):
            # The margins cover rounding and underflow in reduced distances and box boundaries.
            halo_width = np.where(w > 0, ((self.limit + 1e-300) / w) ** power * (1 + 1e-9), np.inf)
            self.halo_width = np.minimum(
                halo_width + 4 * np.spacing(np.abs(sample).max(axis=0)), 1e300
            )
        unbounded_box = Box(*np.full((2, len(w)), [[-np.inf], [np.inf]]))
        self.boxes = _split_into_boxes(sample, unbounded_box, len(rows.blocks), w**power)

    def build_box_rows(self, depth: int) -> list[Any]:
        """Return a delayed `BoxRows` per box, with a halo of `depth` times `halo_width`."""
        boxes, task, count = (
            dask.delayed(self.boxes, traverse=False),
            self.rows.create_task,
            len(self.boxes),
        )
        distributed = [
            task(
                _distribute_rows,
                b.rows,
                b.weights,
                b.start,
                self._delayed_metric,
                boxes,
                depth * self.halo_width,
                nout=count,
            )
            for b in self.rows.blocks
        ]
        return [
            task(_concatenate_box_rows, [parts[i] for parts in distributed]) for i in range(count)
        ]

    def assemble_array(self, results: list[Any], dtype: Any) -> da.Array:
        """Gather each box's delayed `(indices, values)` into a Dask array in row order."""
        blocks, task = self.rows.blocks, self.rows.create_task
        edges = np.array([0, *(block.stop for block in blocks)])
        split = [task(_split_by_block, result, edges, nout=len(blocks)) for result in results]
        parts = [
            task(_scatter_values, [s[i] for s in split], b.start) for i, b in enumerate(blocks)
        ]
        return self.rows.assemble_array(parts, np.empty(0, dtype))


def _measure_block(
    block: Array, weights: Array | None, start: int, metric: Metric, step: int
) -> tuple[np.ndarray, float]:
    with ArrayContext(block) as context:
        rows, weights = check_block(context, block, weights, start)
        rows = metric.embed_rows(rows)
        if metric.is_angular and to_host(context.xp.any(find_zero_rows(rows))):
            raise ValueError(
                f"X has a row with no direction, for which {metric.name} is undefined."
            )
        max_weight = 1.0 if weights is None else float(to_host(context.xp.max(weights)))
        return to_host(as_float64(rows[::step, :])).copy(), max_weight


def _split_into_boxes(sample: np.ndarray, box: Box, count: int, scales: np.ndarray) -> list[Box]:
    """Split `box` recursively on its widest feature into `count` equal fractions of `sample`."""
    if count == 1 or len(sample) < 2:
        return [box]
    f = int((sample.std(axis=0) * scales).argmax())
    boundary = np.sort(sample[:, f])[len(sample) * (count // 2) // count]
    is_split_feature, is_low = np.arange(len(scales)) == f, sample[:, f] < boundary
    low, high = (
        Box(box.low, np.where(is_split_feature, boundary, box.high)),
        Box(np.where(is_split_feature, boundary, box.low), box.high),
    )
    return _split_into_boxes(sample[is_low], low, count // 2, scales) + _split_into_boxes(
        sample[~is_low], high, count - count // 2, scales
    )


def _distribute_rows(
    block: Array,
    weights: Array | None,
    start: int,
    metric: Metric,
    boxes: list[Box],
    margin: np.ndarray,
) -> list[BoxRows]:
    with ArrayContext(block) as context:
        rows, weights = check_block(context, block, weights, start)
        rows, pieces = metric.embed_rows(rows), []
        for box in boxes:
            indices = context.xp.nonzero(box.contains_rows(rows, margin))[0]
            parts = (
                indices + start,
                take_rows(rows, indices),
                None if weights is None else take_rows(weights, indices),
            )
            pieces.append(BoxRows(*parts).map_arrays(context.to_output))
        return pieces


def _concatenate_box_rows(pieces: list[BoxRows]) -> BoxRows:
    xp = get_namespace(pieces[0].indices)
    return BoxRows._make(
        None if parts[0] is None else xp.concat(parts) for parts in zip(*pieces, strict=True)
    )


def _split_by_block(result: tuple[Array, Array], edges: np.ndarray) -> list[tuple[Array, Array]]:
    indices, values = result
    offsets = to_host(
        get_namespace(indices).searchsorted(indices, asarray_like(indices, edges))
    ).tolist()
    return [(indices[a:b], values[a:b]) for a, b in pairwise(offsets)]


def _scatter_values(parts: list[tuple[Array, Array]], start: int) -> Array:
    xp = get_namespace(parts[0][0])
    indices, values = (xp.concat(arrays) for arrays in zip(*parts, strict=True))
    return put_rows(xp.empty_like(values), indices - start, values)


def radius_counts(
    X: Any, radius: float, *, metric: str = "euclidean", sample_weight: Any = None, **params: Any
) -> da.Array:
    """Count the rows of a Dask array within `radius` of each row, itself included.

    Parameters
    ----------
    X : Dask array (n, d)
    radius : float
    metric : str, default="euclidean"
        A function of coordinate differences: not hamming, jaccard or gower.
    sample_weight : array (n,), optional
        If given, weights are summed instead.
    **params
        Parameters of `metric`.

    Returns
    -------
    Dask array (n,)
        It is lazy, and equals `iadgpu.distance.radius_counts`.

    Examples
    --------
    >>> import dask.array as da
    >>> from iadgpu.dask import radius_counts
    >>> radius_counts(da.from_array([[0.0], [1.0], [5.0]], (2, 1)), 1.0).compute().tolist()
    [2, 2, 1]
    """
    rows = DistributedRows(X, sample_weight)
    partition = SpatialPartition(rows, metric, params, check_number(radius, "radius", finite=False))
    search_parameters = dask.delayed(
        (partition.metric.metric_spec, partition.limit), traverse=False
    )
    results = [
        rows.create_task(_count_neighbors, p, box, search_parameters)
        for p, box in zip(partition.build_box_rows(1), partition.boxes, strict=True)
    ]
    return partition.assemble_array(results, np.int64 if sample_weight is None else np.float64)


def _count_neighbors(
    box_rows: BoxRows, box: Box, search_parameters: tuple[Any, float]
) -> tuple[Array, Array]:
    with ArrayContext(box_rows.rows) as context:
        indices, rows, weights = box_rows.map_arrays(context.to_device)
        owned_positions = context.xp.nonzero(box.contains_rows(rows))[0]
        sums = create_empty(
            owned_positions, 0, context.xp.int64 if weights is None else context.xp.float64
        )
        if owned_positions.shape[0]:
            index = SearchIndex(rows, search_parameters[0])
            sums = sum_weights_in_radius(
                index.take_subset(owned_positions), index, search_parameters[1], weights
            )
        return context.to_output(take_rows(indices, owned_positions)), context.to_output(sums)
