"""Moving many spheres at once, each independently of the rows that the others contain."""

from typing import NamedTuple

import numpy as np

from iadgpu._core.arrays import (
    Array,
    as_float64,
    asarray_like,
    get_namespace,
    is_on_gpu,
    take_rows,
    to_host,
)
from iadgpu._ops.search.balls import compute_radius_means
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.search.neighbors import sum_in_radius
from iadgpu.cluster._clump.state import Sphere, UnassignedRows


class SpherePaths(NamedTuple):
    """The paths of b spheres. Only `points` is on the device."""

    points: Array  # (p, e) float64: every centre that selected rows, embedded; the seeds first
    sphere_indices: np.ndarray  # (p,): the sphere at each point
    ends: np.ndarray  # (b,): the point at which each sphere stopped
    centers: np.ndarray  # (b, d): those points in original units


def follow_paths(
    unassigned: UnassignedRows, index: SearchIndex, sphere: Sphere, seeds: Array
) -> SpherePaths:
    """Move a sphere from each of the rows `seeds` of `unassigned` until it stops. `index` holds
    `unassigned`.

    A sphere stops when its set of rows repeats, or the next would be empty. Sums are exact, so
    a set can only repeat where a mean does.
    """
    xp, count = get_namespace(seeds), seeds.shape[0]
    steps = _get_steps_per_read(seeds)
    centers = unassigned.get_original_rows(seeds)
    points = as_float64(take_rows(unassigned.rows, seeds))
    # For the spheres still moving, by step: the centres, and their indices among all points.
    moving = np.arange(count)
    history, point_indices = np.empty((0, *centers.shape)), np.empty((0, count), np.int64)
    visited: list[Array] = []
    sphere_indices: list[np.ndarray] = []
    ends, final_centers = np.empty(count, np.int64), np.empty(centers.shape)
    offset = 0
    while True:
        means, weights = [centers], []
        for step in range(steps):
            visited.append(points if step == 0 else sphere.embed_rows(centers))
            centers, weight = compute_radius_means(
                visited[-1], index, sphere.limit, unassigned.fixed_point_rows, centers
            )
            means.append(centers)
            weights.append(weight)
        host_values = to_host(xp.concat([*means, *weights], axis=None))
        new_indices = offset + np.arange(steps * len(moving)).reshape(steps, -1)
        offset += new_indices.size
        sphere_indices.append(np.tile(moving, steps))
        point_indices = np.concatenate([point_indices, new_indices])
        history = np.concatenate(
            [history[:-1], host_values[: -new_indices.size].reshape(steps + 1, len(moving), -1)]
        )

        last = _find_convergence_steps(history, host_values[-new_indices.size :].reshape(steps, -1))
        for i in np.flatnonzero(
            (last < 0) & (history[1:-2] == history[-1]).all(axis=2).any(axis=0)
        ):
            path_points = take_rows(xp.concat(visited), asarray_like(seeds, point_indices[:, i]))
            last[i] = _find_cycle_step(history[:, i], path_points, index, sphere)
        finished, unfinished = np.flatnonzero(last >= 0), np.flatnonzero(last < 0)
        ends[moving[finished]] = point_indices[last[finished], finished]
        final_centers[moving[finished]] = history[last[finished], finished]
        if not len(unfinished):
            return SpherePaths(
                xp.concat(visited), np.concatenate(sphere_indices), ends, final_centers
            )
        if len(finished):
            moving, history, point_indices = (
                moving[unfinished],
                history[:, unfinished],
                point_indices[:, unfinished],
            )
            centers = asarray_like(seeds, np.ascontiguousarray(history[-1]))
        points = sphere.embed_rows(centers)


def _get_steps_per_read(like: Array) -> int:
    """Return the steps between device reads. On a GPU a read costs about two steps.

    A converged sphere repeats its last step until the next read.
    """
    return 6 if is_on_gpu(like) else 1


def _find_convergence_steps(history: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the step at which each sphere converged or last contained rows, or -1.

    `history` (t + 1, b, d) has the centres and the last mean, and `weights` the newest steps.
    """
    step_count = len(weights)
    # An empty sphere does not move either.
    is_stationary = (history[-step_count:] == history[-step_count - 1 : -1]).all(axis=2)
    step = is_stationary.argmax(axis=0)
    is_empty = weights[step, np.arange(len(step))] == 0
    last = np.maximum(len(history) - 1 - step_count + step - is_empty, 0)
    return np.where(is_stationary.any(axis=0), last, -1)


def _find_cycle_step(history: np.ndarray, points: Array, index: SearchIndex, sphere: Sphere) -> int:
    """Return the step whose centre selects the first repeated set of rows of a cyclic path."""
    xp = get_namespace(points)
    means = history[1:]
    later, earlier = np.argwhere(np.tril((means[:, None] == means).all(axis=2), -1))[0]
    # Two sets can share a mean. If these do, the repeat comes a step later.
    pair = sphere.build_index(take_rows(points, asarray_like(points, np.array([earlier, later]))))
    differ = to_host(xp.any(sum_in_radius(index, pair, sphere.limit) == 1))
    return int(earlier + 1 if differ else later)
