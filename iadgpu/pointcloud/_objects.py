"""A table of the objects' positions, sizes and shapes."""

from dataclasses import dataclass, fields
from typing import ClassVar

import numpy as np

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import InputArray
from iadgpu._core.arrays import (
    Array,
    as_float64,
    create_full,
    get_namespace,
    take_rows,
    to_host,
)
from iadgpu._ops.reductions.groups import compute_group_min, compute_ranks
from iadgpu._ops.reductions.sums import compute_group_means, make_fixed_point_rows
from iadgpu._ops.validation import compute_column_ranges
from iadgpu._record import Record
from iadgpu.pointcloud._footprints import compute_footprints
from iadgpu.pointcloud._heights import measure_heights
from iadgpu.pointcloud._input import check_point_values, check_scan
from iadgpu.pointcloud._normals import compute_shape_features
from iadgpu.pointcloud._raster import count_members, estimate_spacing
from iadgpu.pointcloud._segmentation import GROUND

_BLOCK_ROWS = 1 << 22  # Constant, so that covariances are equal on every back end.


@dataclass(frozen=True, repr=False, eq=False)
class ObjectTable(Record):
    """One row for each object, as NumPy arrays of shape (k,). Lengths are in the units of `X`.

    Attributes
    ----------
    label, count
        The object's label, increasing, and its number of points.
    centroid_x, centroid_y, centroid_z, min_z, max_z
        The mean of its points, and their range of elevations.
    height, base_height
        The largest and smallest height of its points above the ground. Without ground they are
        measured from `min_z`.
    box_x, box_y, length, width, angle
        The smallest rectangle around it, seen from above: the centre, the longer and shorter
        side, and the direction of the longer in degrees from x towards y, in [0, 180).
    footprint_area
        The area of its convex hull, seen from above.
    linearity, planarity, scattering, verticality
        The features of `estimate_normals`, for the covariance of all its points.
    footprints : tuple of arrays of shape (v, 2)
        The vertices of each hull, counter-clockwise. It is not a column.

    Examples
    --------
    >>> from iadgpu.pointcloud import describe_objects
    >>> describe_objects([[0, 0, 0], [3, 4, 1]], [7, 7]).to_frame()[["label", "length"]]
       label  length
    0      7     5.0
    """

    _non_column_fields: ClassVar[tuple[str, ...]] = ("footprints",)

    label: np.ndarray
    count: np.ndarray
    centroid_x: np.ndarray
    centroid_y: np.ndarray
    centroid_z: np.ndarray
    min_z: np.ndarray
    max_z: np.ndarray
    height: np.ndarray
    base_height: np.ndarray
    box_x: np.ndarray
    box_y: np.ndarray
    length: np.ndarray
    width: np.ndarray
    angle: np.ndarray
    footprint_area: np.ndarray
    linearity: np.ndarray
    planarity: np.ndarray
    scattering: np.ndarray
    verticality: np.ndarray
    footprints: tuple[np.ndarray, ...]


def describe_objects(
    X: InputArray, labels: InputArray, *, heights: InputArray | None = None
) -> ObjectTable:
    """Measure each object of a segmented scan. Memory is linear in n.

    Parameters
    ----------
    X : array of shape (n, 3)
        Metres, with z up.
    labels : integer array of shape (n,)
        As from `segment_objects`: -2 is ground, and other negative labels are ignored.
    heights : float array of shape (n,), optional
        Heights above the ground. By default `compute_heights(X, ground=labels == -2)`.

    Returns
    -------
    ObjectTable

    Examples
    --------
    >>> from iadgpu.pointcloud import describe_objects
    >>> ground = [[x, y, 100] for x in range(10) for y in range(10)]
    >>> roof = [[x, y, 103] for x in (2, 6) for y in (4, 6)]
    >>> table = describe_objects(ground + roof, [-2] * 100 + [0] * 4)
    >>> table.height.tolist(), table.length.tolist(), table.footprint_area.tolist()
    ([3.0], [4.0], [8.0])
    """
    with ArrayContext(X) as context:
        X, xp = check_scan(context, X), context.xp
        labels = check_point_values(context, labels, "labels", X.shape[0], "integral")
        labels = labels if labels.dtype == xp.int32 else xp.astype(labels, xp.int64)
        if heights is not None:
            heights = check_point_values(context, heights, "heights", X.shape[0], "real floating")
        if not (rows := xp.nonzero(labels >= 0)[0]).shape[0]:
            empty = {field.name: np.empty(0) for field in fields(ObjectTable)[2:-1]}
            return ObjectTable(np.empty(0, np.int64), np.empty(0, np.int64), **empty, footprints=())
        if heights is None and to_host(xp.any(labels == GROUND)):
            heights = measure_heights(X, labels == GROUND, estimate_spacing(X))
        heights = None if heights is None else take_rows(heights, rows)
        X, labels = take_rows(X, rows), take_rows(labels, rows)
        del rows
        return _measure_objects(X, *_compact_labels(labels), heights)


def _compact_labels(labels: Array) -> tuple[Array, Array]:
    """Return the distinct `labels`, increasing, and the int32 index of each label among them."""
    xp = get_namespace(labels)
    if (count := int(to_host(xp.max(labels))) + 1) > labels.shape[0]:
        distinct = xp.sort(xp.unique_values(labels))
        return distinct, xp.astype(xp.searchsorted(distinct, labels), xp.int32)
    is_used = count_members(labels, count) > 0
    return xp.nonzero(is_used)[0], take_rows(xp.astype(compute_ranks(is_used), xp.int32), labels)


def _measure_objects(X: Array, labels: Array, groups: Array, heights: Array | None) -> ObjectTable:
    xp, count, ranges = get_namespace(X), labels.shape[0], compute_column_ranges(X)
    zeros = create_full(X, (count, 3), 0, xp.float64)
    centroids, counts = compute_group_means(make_fixed_point_rows(X, None, ranges), groups, zeros)
    counts = to_host(counts)
    min_z, max_z = _compute_group_ranges(X[:, 2], groups, count)
    if heights is None:
        base_height, height = np.zeros(count), max_z - min_z
    else:
        base_height, height = _compute_group_ranges(heights, groups, count)
    hulls = compute_footprints(X, groups, centroids, float((ranges.high - ranges.low).max()))
    eigenvalues, vectors = np.linalg.eigh(_sum_scatter(X, groups, centroids))
    features = compute_shape_features(eigenvalues[:, ::-1].clip(0), vectors[:, :, 0])
    columns: list = [
        to_host(labels).astype(np.int64),
        counts.astype(np.int64),
        *to_host(centroids).T,
        *(min_z, max_z, height, base_height),
        *hulls.boxes[:, :4].T,
        np.degrees(hulls.boxes[:, 4]) % 180 % 180,  # A tiny negative angle first rounds to 180.
        hulls.areas,
        *(features[name] for name in ("linearity", "planarity", "scattering", "verticality")),
        tuple(np.split(hulls.vertices, hulls.offsets[1:-1])),
    ]
    return ObjectTable(*columns)


def _compute_group_ranges(
    values: Array, groups: Array, count: int
) -> tuple[np.ndarray, np.ndarray]:
    values = get_namespace(values).astype(values, get_namespace(values).float64)
    low = to_host(compute_group_min(values, groups, count, np.inf))
    values *= -1
    return low, -to_host(compute_group_min(values, groups, count, np.inf))


def _sum_scatter(X: Array, groups: Array, centroids: Array) -> np.ndarray:
    """Return the lower triangles of the groups' scatter matrices (k, 3, 3), on the host."""
    xp, count, n = get_namespace(X), centroids.shape[0], X.shape[0]
    rows, columns = np.tril_indices(3)
    scatter, zeros = np.zeros((count, 3, 3)), create_full(X, (count, 6), 0, xp.float64)
    for start in range(0, n, _BLOCK_ROWS):
        block = slice(start, min(start + _BLOCK_ROWS, n))
        offsets = as_float64(X[block, :]) - take_rows(centroids, groups[block])
        pairs = zip(rows.tolist(), columns.tolist(), strict=True)
        products = xp.stack([offsets[:, i] * offsets[:, j] for i, j in pairs], axis=1)
        means, sizes = compute_group_means(make_fixed_point_rows(products), groups[block], zeros)
        scatter[:, rows, columns] += to_host(means * sizes[:, None])
    return scatter
