"""Clump search on a GPU, one clump per iteration of three kernels, with paths computed ahead.

Every region of the rows moves a sphere from its own densest unassigned row, and restarts it when
that seed changes or a new clump may have removed a row from a ball on its path. A converged sphere
is therefore the one that the definition gives for its seed and the current rows. It forms a clump
when its seed is the densest of all. By then it has usually converged, so few iterations stall.
"""

import numpy as np

from iadgpu._core.arrays import asarray_like, get_namespace, take_rows, to_host
from iadgpu._kernels import get_kernels, get_processor
from iadgpu._kernels.tuning import CUDA
from iadgpu._ops.search.neighbors import make_radius_bounds
from iadgpu.cluster._clump.state import Clumps, Sphere, UnassignedRows

# Smaller sets are finished whatever their counts, since starting another engine would take longer.
MIN_COMPACTED_ROWS = 2048
MAX_ITERATIONS = 1 << 14  # Between compactions.
MAX_STALLED_ITERATIONS = 1024  # Rounding can make a sphere cycle or lose all its rows.


class ClumpPipelineRunner:
    """Forms clumps of moderate size from unweighted Euclidean rows, densest seed first."""

    def __init__(self, sphere: Sphere, clumps: Clumps) -> None:
        self._sphere = sphere
        self._clumps = clumps
        self._is_enabled = (
            sphere.metric.metric_spec.is_euclidean and sphere.metric.embedding is None
        )

    def should_use(self, unassigned: UnassignedRows) -> bool:
        """Return whether the pipeline supports `unassigned`, and is faster on it than rounds."""
        is_supported = (
            self._is_enabled
            and get_processor(unassigned.rows) == "cuda"
            and unassigned.by_density
            and unassigned.weights is None
            and unassigned.rows.shape[1] <= CUDA.max_pipeline_features
            and not unassigned.fixed_point_rows.fixed.is_extended
        )
        if not is_supported:
            return False
        best_count = -int(to_host(get_namespace(unassigned.keys).min(unassigned.keys)))
        self._is_enabled = best_count >= _get_min_count(unassigned)  # Counts never rise.
        return self._is_enabled and best_count <= CUDA.max_pipeline_count

    def form_clumps(self, unassigned: UnassignedRows) -> UnassignedRows | None:
        """Form clumps until the rows should be compacted. Return the remaining rows, if any."""
        xp, index = get_namespace(unassigned.ids), self._sphere.build_index(unassigned.rows)
        radius_bounds = make_radius_bounds(index, index, self._sphere.limit)
        state = get_kernels(unassigned.rows, "clumps").ClumpPipeline(
            unassigned.rows, unassigned.fixed_point_rows.fixed, index.tree, index.metric_spec,
            radius_bounds, unassigned.keys, unassigned.ids, MAX_ITERATIONS,
        )  # fmt: skip
        min_rows = unassigned.size // 2 if unassigned.size >= MIN_COMPACTED_ROWS else 0
        # Iterations per synchronisation.
        batch_size = min(max(unassigned.size // 1024, 8), 64)
        sizes = np.zeros(1, np.int64)  # The rows assigned per iteration.
        while (
            unassigned.size - sizes.sum() > min_rows and len(sizes) + batch_size <= MAX_ITERATIONS
        ):
            for iteration in range(len(sizes), len(sizes) + batch_size):
                state.run_iteration(iteration)
            best_counts, new_sizes = state.read_counters(len(sizes), len(sizes) + batch_size)
            self._clumps.report(int(new_sizes.sum()))
            sizes = np.append(sizes, new_sizes)
            if len(sizes) > MAX_STALLED_ITERATIONS and not sizes[-MAX_STALLED_ITERATIONS:].any():
                self._is_enabled = False
            if not self._is_enabled or best_counts[-1] < _get_min_count(unassigned):
                break

        if not sizes.any():
            self._is_enabled = False
            return unassigned
        assigned = xp.nonzero(state.labels)[0]
        labels = take_rows(
            asarray_like(assigned, np.cumsum(sizes > 0) - 1), take_rows(state.labels, assigned)
        )
        centers = take_rows(state.clump_centers, asarray_like(assigned, np.flatnonzero(sizes)))
        self._clumps.add_clumps(take_rows(unassigned.ids, assigned), labels, centers)
        if assigned.shape[0] == unassigned.size:
            return None
        keys, remaining = state.get_keys(), xp.nonzero(state.labels == 0)[0]
        del state, index, assigned, labels  # They would raise the peak memory.
        return unassigned._replace(keys=keys).take_subset(remaining)


def _get_min_count(unassigned: UnassignedRows) -> int:
    """Return the minimum neighbour count of a seed for which the pipeline is used."""
    return CUDA.min_pipeline_count if unassigned.size >= MIN_COMPACTED_ROWS else 2
