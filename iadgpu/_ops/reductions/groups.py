"""Group minima, integer group sums, ranks, and the roots of a forest."""

import numpy as np

from iadgpu._core.arrays import Array, asarray_like, create_full, get_namespace, take_rows, to_host
from iadgpu._core.parallel import compute_prefix_counts, map_elements
from iadgpu._kernels import get_kernels


def compute_group_min(values: Array, groups: Array, n_groups: int, initial: float) -> Array:
    """Return the minimum (n_groups,) of `initial` and the `values` in each group."""
    minima = create_full(values, n_groups, initial, values.dtype)
    if kernels := get_kernels(values, "forest"):
        kernels.reduce_group_min(minima, groups, values)
        return minima
    host_minima = to_host(minima).copy()  # The Array API has no scatter.
    np.minimum.at(host_minima, to_host(groups), to_host(values))
    return asarray_like(values, host_minima)


def find_roots(parent: Array) -> Array:
    """Return the root of each node of the forest `parent` (n,). A root is its own parent."""
    xp = get_namespace(parent)
    if kernels := get_kernels(parent, "forest"):
        out = xp.empty_like(parent)
        kernels.find_roots(map_elements(lambda x: xp.asarray(x, copy=True), parent), out)
        return out
    while to_host(xp.any((grandparent := take_rows(parent, parent)) != parent)):
        parent = grandparent
    return parent


def compute_ranks(mask: Array) -> Array:
    """Return, at each true entry of `mask`, the int64 number of true entries before it."""
    return compute_prefix_counts(mask, -1)


def sum_integer_groups(weights: Array | None, order: Array | None, offsets: Array) -> Array:
    """Return the exact sum of the int64 `weights` (None: 1 each) in each group.

    Group i holds the rows `order[offsets[i] : offsets[i + 1]]`. Only `weights` need `order`.
    """
    if weights is not None:
        assert order is not None
        prefix_sums = get_namespace(offsets).cumulative_sum(
            take_rows(weights, order), include_initial=True
        )
        offsets = take_rows(prefix_sums, offsets)
    return offsets[1:] - offsets[:-1]
