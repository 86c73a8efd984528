"""Rows with their search structures (BVH, uniform grid, quantized copy), each built on demand."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from iadgpu._core.arrays import (
    Array,
    as_float64,
    create_range,
    get_namespace,
    take_rows,
)
from iadgpu._core.memory import get_row_slices
from iadgpu._core.sparse import to_sparse
from iadgpu._kernels import get_kernels
from iadgpu._kernels.epilogue import LINEAR, Epilogue
from iadgpu._kernels.structures import BVH, MAX, MetricSpec, Normalization, QuantizedRows
from iadgpu._ops.matrices.normalization import make_normalization
from iadgpu._ops.matrices.sparse import SparseColumns, create_pairwise_columns
from iadgpu._ops.search.bvh import build_tree, compute_spatial_order, restrict_order
from iadgpu._ops.search.uniform_grid import build_grid, is_grid_supported
from iadgpu._ops.validation import ColumnRanges, compute_column_ranges


class SearchIndex:
    """Embedded `rows` (n, d) and their `metric_spec`: the queries or the data of a search.

    `in_order` skips the spatial sort. Pass it when the rows are a subsequence of a
    `compute_spatial_order`, or too few for sorting to be faster. It affects speed only.
    """

    def __init__(self, rows: Array, metric_spec: MetricSpec, *, in_order: bool = False) -> None:
        self.rows = rows
        self.metric_spec = metric_spec
        self._in_order = in_order
        self._superset_ranges: ColumnRanges | None = None  # If known, they save a pass.
        self._quantized: QuantizedRows | None = None
        self._grids: dict[float, Any] = {}

    def __len__(self) -> int:
        return self.rows.shape[0]

    def get_kernels(self, module_name: str) -> Any:
        """Return the kernel module for these rows, or None for the portable implementation."""
        return get_kernels(self.rows, module_name) if self.metric_spec.has_kernel else None

    def iter_rdist_blocks(self, data: "SearchIndex") -> Iterator[tuple[slice, Array]]:
        """Yield slices of these rows, with their exact reduced distances to all rows of `data`."""
        float64 = get_namespace(self.rows).float64
        columns = create_pairwise_columns(
            data.rows, self.metric_spec, Epilogue(LINEAR), float64, direct=True
        )
        for block in get_row_slices(self.rows, len(self), 32 * len(data)):
            yield block, columns.compute_matrix(self.rows[block, :])

    def take_subset(self, row_indices: Array) -> "SearchIndex":
        """Return the index of the increasing `row_indices`. A large subset reuses the row order."""
        if row_indices.shape[0] == len(self):
            return self
        subset = SearchIndex(
            take_rows(self.rows, row_indices), self.metric_spec, in_order=self._in_order
        )
        subset._superset_ranges = self.__dict__.get("ranges")
        if "normalization" in self.__dict__ and 4 * len(subset) > len(self):
            subset.normalization = self.normalization
        if "tree" in self.__dict__ and 4 * len(subset) > len(self):
            order = restrict_order(self.tree.order, row_indices)
            subset.tree = build_tree(subset.rows, order)
        return subset

    @cached_property
    def sparse_columns(self) -> SparseColumns:
        """The inverted index of sparse rows, which gives rdists within 1e-10 relative."""
        float64 = get_namespace(self.rows).float64
        return SparseColumns(to_sparse(self.rows), self.metric_spec, Epilogue(LINEAR), float64)

    @cached_property
    def ranges(self) -> ColumnRanges:
        """The range of each column."""
        return compute_column_ranges(self.rows)

    @cached_property
    def tree(self) -> BVH:
        """The bounding volume hierarchy over the rows."""
        if self._in_order:
            return build_tree(self.rows, create_range(self.rows, len(self)))
        return build_tree(self.rows, compute_spatial_order(self.rows, self.ranges))

    @cached_property
    def min_row_indices(self) -> Array:
        """The lowest row index under each node of `tree`, with which searches prune ties."""
        return build_tree(create_range(self.rows, len(self))[:, None], self.tree.order).low

    @cached_property
    def normalization(self) -> Normalization:
        """The origin and scale with which `quantize_rows` represents these rows best."""
        return make_normalization(self.rows, self.metric_spec)

    def get_grid(self, limit: float) -> Any:
        """Return the uniform grid for rdist ≤ `limit`, or None if the BVH must be used instead."""
        if limit not in self._grids and is_grid_supported(self.rows, self.metric_spec):
            self._grids = {
                limit: build_grid(self.rows, self._superset_ranges or self.ranges, limit)
            }
        return self._grids.get(limit)

    def drop_grid(self) -> None:
        """Free the memory of the grid."""
        self._grids = {}

    def quantize_rows(self, normalization: Normalization) -> QuantizedRows:
        """Return the rows in low precision for a tile search. The last result is cached."""
        if self._quantized is None or self._quantized.normalization is not normalization:
            self._quantized = get_kernels(self.rows, "tiles").quantize_rows(
                self.rows, normalization
            )
        return self._quantized


class MatrixIndex(SearchIndex):
    """A `SearchIndex` on a precomputed distance matrix, whose distances are also its rdists.

    `rows` holds indices (n,): of the rows of `matrix` as queries, and of its columns as data.
    """

    def __init__(self, matrix: Array, row_indices: Array) -> None:
        super().__init__(row_indices, MetricSpec(MAX))
        self.matrix = matrix

    def get_kernels(self, module_name: str) -> None:
        return None

    def iter_rdist_blocks(self, data: SearchIndex) -> Iterator[tuple[slice, Array]]:
        xp, D, (n, m) = get_namespace(self.matrix), self.matrix, self.matrix.shape
        is_sparse = 8 * len(data) < m  # Otherwise copying whole rows first is faster.
        for block in get_row_slices(self.rows, len(self), 32 * (len(data) if is_sparse else m)):
            if is_sparse:
                distances = D[self.rows[block, None], data.rows[None, :]]
            else:
                distances = D[block, :] if len(self) == n else take_rows(D, self.rows[block])
                distances = distances if len(data) == m else xp.take(distances, data.rows, axis=1)
            yield block, as_float64(distances)

    def take_subset(self, row_indices: Array) -> SearchIndex:
        return MatrixIndex(self.matrix, take_rows(self.rows, row_indices))
