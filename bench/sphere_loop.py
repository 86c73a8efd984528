"""Clump search one sphere at a time: the peer, since no library offers the method."""

import math
import time
from functools import cache

import numpy as np

from bench.jobs.counts import count_own_neighbors, count_tree_neighbors


def search_clumps(problem, radius, index_type):
    """Return labels and centres. Rows that are unassigned at `problem.loop_timeout` get -1."""
    xp, deadline = problem.xp, time.perf_counter() + problem.loop_timeout
    X = problem.X.astype(xp.float64)
    index = index_type(xp, X, radius)
    counts = index.count_neighbors()
    labels = xp.full(len(X), -1, dtype=xp.int32)
    centers, unassigned_count = [], len(X)
    while unassigned_count:
        center = X[counts.argmax()]
        # A Euclidean sphere cannot cycle, so a repeated centre means convergence.
        while True:
            members = index.find_unassigned_within(center, radius, labels)
            points = X[members]
            previous, center = center, points.mean(axis=0)
            if (center == previous).all():
                break
        labels[members], counts[members] = len(centers), 0
        centers.append(center)
        unassigned_count -= len(members)

        near = index.find_unassigned_within(center, 2.000001 * radius, labels)
        if len(near):
            counts[near] -= index.count_among(points, X[near])
        if time.perf_counter() > deadline:
            break
    return labels, xp.stack(centers)


class TreeIndex:
    """Spheres and counts from SciPy's k-d tree."""

    def __init__(self, xp, X, radius):
        from scipy.spatial import cKDTree

        self._build = lambda points: cKDTree(points, balanced_tree=False)
        self._tree, self._radius = self._build(X), radius

    def count_neighbors(self):
        return count_own_neighbors(self._tree, self._radius)

    def find_unassigned_within(self, center, radius, labels):
        rows = np.array(self._tree.query_ball_point(center, radius), dtype=np.intp)
        return rows[labels[rows] < 0]

    def count_among(self, points, queries):
        return count_tree_neighbors(self._build(points), queries, self._radius)


class DeviceIndex:
    """Sphere queries by one fused pass over 3-D rows. CuPy has no tree, so iadgpu does the
    counts.
    """

    def __init__(self, xp, X, radius):
        if X.shape[1] != 3:
            raise ValueError("The CuPy loop takes three columns.")
        self._xp, self._X, self._radius = xp, X, radius
        self._columns = [X[:, f].copy() for f in range(3)]

    def count_neighbors(self):
        return self.count_among(self._X, self._X)

    def find_unassigned_within(self, center, radius, labels):
        inside = _build_fused_kernel(self._xp)(
            *self._columns, *center, labels, _to_squared_radius(radius)
        )
        return self._xp.flatnonzero(inside)

    def count_among(self, points, queries):
        from iadgpu.distance import radius_counts

        return radius_counts(queries, self._radius, points)


def _to_squared_radius(radius):
    """The largest float64 whose root is at most `radius`."""
    square = radius * radius
    while math.sqrt(above := math.nextafter(square, math.inf)) <= radius:
        square = above
    return square


@cache
def _build_fused_kernel(cupy):
    @cupy.fuse()
    def is_unassigned_inside(x, y, z, a, b, c, labels, limit):
        return ((x - a) * (x - a) + (y - b) * (y - b) + (z - c) * (z - c) <= limit) & (labels < 0)

    return is_unassigned_inside
