"""The convex hull of each object seen from above, and its minimum-area rectangle."""

from typing import NamedTuple

import numpy as np

from iadgpu._core.arrays import (
    Array,
    as_float64,
    create_empty,
    create_full,
    get_namespace,
    take_rows,
    to_host,
)
from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._kernels.elementwise.language import run_elements
from iadgpu._kernels.elementwise.points import mark_hull_candidates, reduce_extremes
from iadgpu._kernels.structures import INT64_MAX


class Footprints(NamedTuple):
    """Host hulls. Object i has `vertices[offsets[i] : offsets[i + 1]]`, counter-clockwise."""

    vertices: np.ndarray  # (v, 2)
    offsets: np.ndarray  # (k + 1,)
    areas: np.ndarray  # (k,)
    boxes: np.ndarray  # (k, 5): centre x and y, length, width, and the length's angle in radians


def compute_footprints(X: Array, groups: Array, centroids: Array, extent: float) -> Footprints:
    """Return the footprints of k non-empty `groups`, of which none is wider than `extent`.

    Only the points outside an inscribed octagon can be vertices, so only those go to the host.
    """
    xp, n, count = get_namespace(X), X.shape[0], centroids.shape[0]
    keys = create_full(X, 8 * count, INT64_MAX, xp.int64)
    run_elements(reduce_extremes, n, X, groups, centroids, 2**29 / max(extent, 1e-9), keys, cost=3)
    corners, is_candidate = take_rows(X, keys & 0xFFFFFFFF), create_empty(X, n, xp.bool)
    run_elements(mark_hull_candidates, n, X, groups, corners, is_candidate, cost=4)
    rows = xp.nonzero(is_candidate)[0]
    points, members = (
        to_host(as_float64(take_rows(X, rows)))[:, :2],
        to_host(take_rows(groups, rows)),
    )
    points = np.ascontiguousarray(points[np.lexsort((points[:, 1], points[:, 0], members))])
    edges = np.cumulative_sum(np.bincount(members, minlength=count), include_initial=True)
    result = Footprints(
        np.empty((2 * len(points), 2)), np.zeros_like(edges), np.empty(count), np.empty((count, 5))
    )
    _fill_footprints(points, edges, *result)
    return result._replace(vertices=result.vertices[: result.offsets[-1]].copy())


@jit_inline
def _build_hull(points: Array, hull: Array) -> int:
    """Andrew's monotone chain on lexicographically sorted `points`. Return the vertex count."""
    n, size, base = len(points), 0, 0
    for step in range(2 * n - 1):
        index = min(step, 2 * n - 2 - step)  # The lower chain, then the upper one backwards.
        base = size - 1 if step == n else base
        x, y = points[index, 0], points[index, 1]
        while size >= base + 2:
            x0, y0 = hull[size - 2, 0], hull[size - 2, 1]
            if (hull[size - 1, 0] - x0) * (y - y0) > (hull[size - 1, 1] - y0) * (x - x0):
                break
            size -= 1
        hull[size, 0], hull[size, 1] = x, y
        size += 1
    is_point = points[0, 0] == points[n - 1, 0] and points[0, 1] == points[n - 1, 1]
    return 1 if is_point else size - 1


@jit_inline
def _fit_box(hull: Array, box: Array) -> None:
    """Fill `box` with the smallest rectangle, which has a side on an edge of the `hull`."""
    box[0], box[1], box[2], box[3], box[4] = hull[0, 0], hull[0, 1], 0.0, 0.0, 0.0
    best = np.inf
    for edge in range(len(hull)):
        x0, y0 = hull[edge - 1, 0], hull[edge - 1, 1]
        dx, dy = hull[edge, 0] - x0, hull[edge, 1] - y0
        if dx == 0 and dy == 0:
            continue
        cos, sin = dx / np.hypot(dx, dy), dy / np.hypot(dx, dy)
        low = high = depth = 0.0
        for vertex in range(len(hull)):
            x, y = hull[vertex, 0] - x0, hull[vertex, 1] - y0
            low, high = min(low, x * cos + y * sin), max(high, x * cos + y * sin)
            depth = max(depth, y * cos - x * sin)
        if (high - low) * depth < best:
            best, middle = (high - low) * depth, (low + high) / 2
            box[0], box[1] = (
                x0 + middle * cos - depth / 2 * sin,
                y0 + middle * sin + depth / 2 * cos,
            )
            box[2], box[3] = max(high - low, depth), min(high - low, depth)
            box[4] = np.arctan2(sin, cos) if high - low >= depth else np.arctan2(cos, -sin)


@jit_compile
def _fill_footprints(
    points: Array, edges: Array, vertices: Array, offsets: Array, areas: Array, boxes: Array
) -> None:
    for group in range(len(areas)):
        start = offsets[group]
        offsets[group + 1] = start + _build_hull(
            points[edges[group] : edges[group + 1]], vertices[start:]
        )
        hull, area = vertices[start : offsets[group + 1]], 0.0
        for i in range(2, len(hull)):
            x, y = hull[i - 1, 0] - hull[0, 0], hull[i - 1, 1] - hull[0, 1]
            area += x * (hull[i, 1] - hull[0, 1]) - y * (hull[i, 0] - hull[0, 0])
        areas[group] = area / 2
        _fit_box(hull, boxes[group])
