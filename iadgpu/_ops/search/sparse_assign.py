"""The nearest dense centre of each sparse row."""

from functools import cached_property

import numpy as np

from iadgpu._core.arrays import Array, get_namespace
from iadgpu._core.sparse import SparseRows, to_sparse
from iadgpu._kernels import get_sparse_kernels
from iadgpu._kernels.structures import SUM, MetricSpec
from iadgpu._ops.search.assign import CenterAssignment
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.search.neighbors import find_k_nearest


class SparseAssignment(CenterAssignment):
    """`CenterAssignment` for `SparseRows` under a Euclidean rdist. It keeps no bounds."""

    def update_centers(self, centers: Array, shifts: np.ndarray | None = None) -> None:
        self.centers, rows, metric_spec = (
            centers,
            to_sparse(self.index.rows),
            self.index.metric_spec,
        )
        labels = get_namespace(centers).empty_like(self.permuted_labels)
        if kernels := get_sparse_kernels(rows):
            kernels.find_nearest_center(rows, self._row_norms, centers, metric_spec, labels)
            if len(tied := np.flatnonzero(labels < 0)):
                center_index = SearchIndex(to_sparse(centers), metric_spec)
                labels[tied] = find_k_nearest(self.index.take_subset(tied), center_index, 1)[0][
                    :, 0
                ]
        else:
            for block, dense in rows.iter_dense_blocks():
                assignment = CenterAssignment(SearchIndex(dense, metric_spec), is_single_use=True)
                assignment.update_centers(centers)
                labels[block] = assignment.get_labels()
        self.permuted_labels = labels

    @cached_property
    def _row_norms(self) -> Array:
        rows = to_sparse(self.index.rows)
        return get_sparse_kernels(rows).compute_norms(rows, self.index.metric_spec)


def create_assignment(index: SearchIndex, *, is_single_use: bool = False) -> CenterAssignment:
    """Return the `CenterAssignment` for the format of `index.rows`."""
    assignment_type = SparseAssignment if isinstance(index.rows, SparseRows) else CenterAssignment
    return assignment_type(index, is_single_use=is_single_use)


def find_nearest_sparse(X: Array, centers: Array) -> Array:
    """Return the int32 index (n,) of each row's nearest float64 centre, by Euclidean distance."""
    assignment = SparseAssignment(SearchIndex(X, MetricSpec(SUM, 2.0)))
    assignment.update_centers(centers)
    return assignment.get_labels()
