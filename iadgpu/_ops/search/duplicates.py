"""Groups of duplicate rows, for methods that would otherwise compare every pair in a group."""

from typing import NamedTuple

import numpy as np

from iadgpu._core.arrays import (
    Array,
    asarray_like,
    create_full,
    create_range,
    get_namespace,
    put_rows,
    take_rows,
    to_host,
)
from iadgpu._core.parallel import map_elements, sort_values
from iadgpu._core.sparse import SparseRows
from iadgpu._kernels.structures import SUM, MetricSpec
from iadgpu._ops.metrics.rdist import compute_paired_rdists
from iadgpu._ops.reductions.groups import compute_ranks, sum_integer_groups
from iadgpu._ops.search.index import SearchIndex


class DuplicateGroups(NamedTuple):
    """Groups of rows at distance 0, indexed in the order of their first rows. Both are int64."""

    first_rows: Array  # the lowest row of each duplicate group
    group_indices: Array  # (n,)

    def get_members(self) -> tuple[Array, Array]:
        """Return the row indices sorted by group and then by index, and the groups' offsets."""
        xp = get_namespace(self.first_rows)
        order = xp.argsort(self.group_indices, stable=True)
        group_range = create_range(order, self.first_rows.shape[0] + 1)
        return order, xp.searchsorted(take_rows(self.group_indices, order), group_range)

    def sum_by_group(self, weights: Array | None) -> Array:
        """Return the sum of the int64 `weights` (None: 1 each) in each group."""
        return sum_integer_groups(weights, *self.get_members())


def find_duplicates(index: SearchIndex) -> DuplicateGroups | None:
    """Return the groups of duplicate rows in `index`, or None if all rows are distinct.

    Rows are sorted by their distance from an arbitrary point. In the unlikely case that another row
    ties with a group and precedes it, the group is missed, so use this only to save work.
    """
    if (
        isinstance(index.rows, SparseRows) or not index.metric_spec.has_kernel
    ):  # With missing values, rows at distance 0 need not be equal.
        return None
    X, xp, normalization = index.rows, get_namespace(index.rows), index.normalization
    offsets = np.random.default_rng(0).normal(size=(1, X.shape[1])) / normalization.scale
    squared_spec = index.metric_spec if index.metric_spec.is_euclidean else MetricSpec(SUM, 2.0)
    anchor = normalization.origin + asarray_like(X, offsets)
    keys = compute_paired_rdists(X, anchor, squared_spec, create_full(X, len(index), 0, xp.int32))
    sorted_keys = sort_values(map_elements(lambda keys: xp.asarray(keys, copy=True), keys))
    is_new = sorted_keys[1:] != sorted_keys[:-1]
    if to_host(xp.all(is_new)):
        return None
    is_new = xp.concat([create_full(X, 1, True, xp.bool), is_new])
    order, row_indices = xp.argsort(keys, stable=True), create_range(X, len(index))
    min_rows = put_rows(
        xp.empty_like(order), order, take_rows(order[is_new], compute_ranks(is_new))
    )
    # Squares that underflow would merge rows that a non-Euclidean metric distinguishes.
    check_spec = squared_spec if index.metric_spec.is_euclidean else MetricSpec(SUM, 1.0)
    min_rows = xp.where(
        compute_paired_rdists(X, X, check_spec, xp.astype(min_rows, xp.int32)) == 0,
        min_rows,
        row_indices,
    )
    first_rows = xp.nonzero(is_first := min_rows == row_indices)[0]
    return (
        DuplicateGroups(first_rows, take_rows(compute_ranks(is_first), min_rows))
        if first_rows.shape[0] < len(index)
        else None
    )
