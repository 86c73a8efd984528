"""Element kernels for the merges between two searches: Borůvka's rounds, and Ward's.

A row's `partners` and `costs` entries are those of `nearest_group.NearestPartners`. The key of an
edge is its lower row times 2³² plus its higher row.
"""

from typing import Any

from iadgpu._kernels.annotations import Array
from iadgpu._kernels.elementwise.language import (
    get_index,
    is_any,
    load,
    select,
    store,
    store_min,
    to_integer,
)


def reduce_known_costs(
    launch: Any, groups: Array, partners: Array, costs: Array, is_stale: Array, bounds: Array
) -> None:
    """Mark the rows whose partner is in their own group; the others lower their group's bound.

    A partner that is still in another group is still the nearest.
    """
    row = get_index(launch)
    group = load(groups, row)
    is_internal = load(groups, load(partners, row)) == group
    store(is_stale, row, is_internal)
    store_min(bounds, group, select(is_internal, float("inf"), load(costs, row)))


def reduce_edge_keys(
    launch: Any, groups: Array, partners: Array, costs: Array, bounds: Array, keys: Array
) -> None:
    """Lower each group's key to that of each of its edges that costs exactly its bound."""
    row = get_index(launch)
    group, partner = load(groups, row), to_integer(load(partners, row))
    is_shortest = (load(costs, row) == load(bounds, group)) & (partner != row)
    if is_any(is_shortest):
        key = select(row < partner, (row << 32) + partner, (partner << 32) + row)
        store_min(keys, group, select(is_shortest, key, 9223372036854775807))


def link_groups(launch: Any, groups: Array, keys: Array, parents: Array) -> None:
    """Set each group's parent to the group at the other end of the edge with its key.

    Of two groups that chose the same edge, the lower is a root.
    """
    group = get_index(launch)
    key = load(keys, group)
    other = to_integer(load(groups, key >> 32) ^ load(groups, key - (key >> 32 << 32))) ^ group
    store(parents, group, select((load(keys, other) == key) & (group < other), group, other))


def mark_survivors(launch: Any, partners: Array, is_kept: Array) -> None:
    """Mark every row but the higher of each two that are each other's partners."""
    row = get_index(launch)
    partner = load(partners, row)
    store(is_kept, row, (load(partners, partner) != row) | (row < partner))


def renumber_partners(
    launch: Any, kept: Array, new_indices: Array, partners: Array, out: Array
) -> None:
    """Store each `kept` row's partner by its new index, or the row itself if that has merged."""
    index = get_index(launch)
    partner = load(partners, load(kept, index))
    has_merged = load(partners, load(partners, partner)) == partner
    store(out, index, select(has_merged, index, load(new_indices, partner)))
