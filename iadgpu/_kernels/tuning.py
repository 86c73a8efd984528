"""Tile sizes and the thresholds that choose between implementations: one table per processor.

No value changes a result. The CPU values were measured on two EPYC or Xeon cores. The GPU values
are estimates, for which `python -m bench tune` times candidates.
"""

from typing import Any, NamedTuple

from iadgpu._core.arrays import is_on_gpu
from iadgpu._kernels.annotations import Array


class Tile(NamedTuple):
    """The shape of one Triton program's output tile, and its compiler options."""

    rows: int
    columns: int
    num_warps: int
    num_stages: int
    maxnreg: int | None = None

    def get_constants(self) -> dict[str, Any]:
        """Return the tile as keyword arguments of `launch`, for a grid-stride kernel."""
        options = dict(zip(self._fields[2:], self[2:], strict=True))
        shape = {"ROWS": self.rows, "COLUMNS": self.columns}
        return {**shape, **options, "shrinkable": ("COLUMNS", "ROWS")}


class Tuning:
    """Thresholds for every processor. Work is counted as pairs of rows times features."""

    # Nearest centres.
    max_filter_features: int = 6  # Above this, matrix products are faster than box pruning.
    min_filter_rows: int = 100_000  # With four features, a scan of fewer rows is faster on a CPU.
    max_scan_elements: int = 1 << 14  # Centres times features. Above, int16 products are faster.
    max_scan_features: int = 32  # With more, that limit falls in proportion.
    balanced_scan_factor: int = 8  # Raises the limit if no column dominates the distances.
    max_single_scan_centers: int = 512  # Above this, the BVH is faster even for one assignment.
    max_filter_centers: int = 4096  # More centres get a tree of their own.
    max_moved_fraction: float = 0.75  # Above this, comparing the moved centres first is slower.
    max_compiled_loop_work: int = 1 << 25  # Above this, an index outweighs Python's overhead.
    min_compiled_task_work: int = 1 << 20  # Below this, sharing an iteration saves no time.

    # Neighbour searches.
    max_tree_features: int = 10  # Above this, Euclidean searches use matrix products.
    max_unindexed_work: int = 1 << 20  # Up to this, sorting takes longer than comparing all pairs.
    min_deduplication_rows: int = 4096  # Below this, equal rows are compared like any others.
    min_shortlist_neighbors: int = 2  # Outside this range of k, a CPU search uses only heaps.
    max_shortlist_neighbors: int = 512
    min_shortlist_rows: int = 512  # So it does for fewer queries; 8 times as many if not Euclidean.
    min_candidate_features: int = 5  # Below this, HDBSCAN searches faster than it reuses lists.
    count_strips: int = 16  # Passes between which queries that reached `max_count` are dropped.

    # Distance and Gram matrices.
    min_float32_work: int = 1 << 21  # Below this, the ranges that allow float32 are not read.
    min_product_work: int = 1 << 28  # Below this, centring and sampling take longer than they save.
    min_product_rows: int = 1024  # On each side.
    min_downcast_rows: int = 256  # The same, for a float32 matrix of float64 rows.
    min_product_features: int = 24
    max_near_fraction: float = 1 / 64  # Recomputing a near pair costs about 20 direct pairs.

    # Sequential loops on the host take over from parallel rounds.
    max_host_clusters: int = 2048  # Matrix linkage: clusters that the host merges in 12 rounds.
    min_linkage_round_work: int = 200_000  # Pairs times clusters that it merges in one round.
    max_host_clump_elements: int = 1 << 19  # Clump search: elements that it scans in one step.
    min_clump_round_rows: int = 2000  # Rows that it assigns in the time of one round.


class CudaTuning(Tuning):
    """The same for a GPU, with the launch shapes of its kernels."""

    min_product_work: int = 1 << 32
    resident_programs: int = 2048  # Enough programs for a grid-stride loop to fill any GPU.

    # The uniform grid for Euclidean radius searches in up to three dimensions.
    min_grid_rows: int = 4096
    max_grid_cells_per_row: int = 16
    max_grid_cell_rows: int = 4096  # Above this, the BVH is used: it counts by node.

    max_register_neighbors: int = 32  # Longer neighbour lists are heaps in global memory.
    filter_centers: int = 256  # Centres that a program tests against its box at once.
    filter_warps: int = 8

    # The clump pipeline.
    max_pipeline_features: int = 6  # Above this, the bounding boxes of nodes prune too little.
    max_pipeline_count: int = 1 << 15  # Above this, the tree lowers counts faster than all pairs.
    min_pipeline_count: int = 16  # Other engines form a smaller clump faster than one iteration.
    clump_warps: int = 8  # Per 1,024 rows of the clump pipeline's scan.

    # Decision trees.
    split_tile_cases: int = 512  # Entries of a sorted column that one program scores.
    partition_tile_cases: int = 1024  # Entries that one program moves to the next tree level.

    # Float16 products. "Shallow" rows have up to 128 features and stay in shared memory.
    shallow_assign_tile: Tile = Tile(128, 64, 4, 3)
    deep_assign_tile: Tile = Tile(256, 128, 8, 3)
    recheck_tile: Tile = Tile(64, 128, 4, 3)
    search_tile: Tile = Tile(64, 64, 4, 2)

    # Matrices by subtraction: threads down and across a tile.
    direct_threads: tuple[int, int] = (8, 16)
    few_column_threads: tuple[int, int] = (8, 4)
    direct_unroll: int = 4  # Features whose loads are in flight together.
    band_tiles: int = 8  # Rows of tiles that run together, and share their columns in the cache.

    # Matrices by products. Programs share a multiprocessor: one multiplies as another stores.
    shallow_product_tile: Tile = Tile(64, 128, 4, 1)  # float32, up to 64 features
    deep_product_tile: Tile = Tile(128, 64, 8, 2, 128)  # float32, with a second accumulator
    # With 64 rows, Triton 3.6 selects an sm_100 instruction that has no float64 form.
    float64_product_tile: Tile = Tile(32, 64, 4, 2)


CPU, CUDA = Tuning(), CudaTuning()


def get_tuning(x: Array) -> Tuning:
    """Return the table of the processor that holds `x`."""
    return CUDA if is_on_gpu(x) else CPU
