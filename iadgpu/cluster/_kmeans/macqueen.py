"""MacQueen's k-means (1967), which moves a centre after every row, in two forms."""

import numpy as np

from iadgpu._core.arrays import Array
from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._kernels.cpu.lanes import minimum, splat, store
from iadgpu.cluster._kmeans.sequential import (
    WIDTH,
    SequentialClusters,
    SequentialRun,
    add_row,
    can_leave,
    compute_rdist_lanes,
    find_min_index,
    transfer_row,
)


def run_macqueen(run: SequentialRun, centers: Array, max_iter: int) -> int:
    """Assign all rows, then pass over them in order, moving each to its nearest centre."""
    clusters = run.start_from_nearest(centers)
    return run.run_passes(
        lambda: sum(_move_rows(clusters, *rows) for rows in run.iter_chunks()) > 0, max_iter
    )


def run_online(run: SequentialRun, centers: Array, seeds: np.ndarray | None, max_iter: int) -> int:
    """Assign each row in turn to its nearest centre and update that centre, in repeated passes.

    The rows `seeds` are the first centres, so the first pass skips them; centres that are not
    rows start with weight 1. Later passes continue from the centres and their weights.
    """
    clusters = run.start_from_centers(centers)
    clusters.masses[: centers.shape[0]] = 1
    skip = np.zeros(len(clusters.rows), np.bool_)
    if seeds is not None:
        clusters.masses[: len(seeds)] = clusters.weights[seeds]
        clusters.labels[seeds] = np.arange(len(seeds))
        skip[seeds] = True

    def run_pass() -> bool:
        change_count = sum(_add_rows(clusters, skip, *rows) for rows in run.iter_chunks())
        skip[:] = False
        return change_count > 0

    return run.run_passes(run_pass, max_iter, means=False)


@jit_inline
def _find_nearest_center(clusters: SequentialClusters, i: int) -> int:
    min_lanes = splat(np.inf, WIDTH)
    for first in range(0, len(clusters.costs), WIDTH):
        rdists = compute_rdist_lanes(clusters, i, first)
        store(clusters.costs, first, rdists)
        min_lanes = minimum(rdists, min_lanes)
    return find_min_index(clusters.costs, min_lanes)


@jit_compile
def _move_rows(clusters: SequentialClusters, start: int, stop: int) -> int:
    change_count = 0
    for i in range(start, stop):
        if can_leave(clusters, i):
            nearest = _find_nearest_center(clusters, i)
            if nearest != clusters.labels[i]:
                transfer_row(clusters, i, nearest)
                change_count += 1
    return change_count


@jit_compile
def _add_rows(clusters: SequentialClusters, skip: Array, start: int, stop: int) -> int:
    change_count = 0
    for i in range(start, stop):
        if clusters.weights[i] > 0 and not skip[i]:
            nearest = _find_nearest_center(clusters, i)
            add_row(clusters, i, nearest, clusters.weights[i])
            change_count += nearest != clusters.labels[i]
            clusters.labels[i] = nearest
    return change_count
