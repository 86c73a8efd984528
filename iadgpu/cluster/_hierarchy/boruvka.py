"""Single linkage from the minimum spanning tree, which Borůvka's rounds find in linear memory.

Edges are ordered by cost, then by lower row, then by higher row, so the tree is unique.
"""

from collections.abc import Iterator

from iadgpu._core.arrays import (
    Array,
    create_empty,
    create_full,
    create_range,
    get_namespace,
    take_rows,
)
from iadgpu._core.parallel import find_indices, map_elements
from iadgpu._kernels.elementwise.language import run_elements
from iadgpu._kernels.elementwise.merges import link_groups, reduce_edge_keys, reduce_known_costs
from iadgpu._kernels.structures import (
    INT64_MAX,
    INVALID_INDEX,
    PLAIN_EDGE_COST,
    REACHABILITY_COST,
    EdgeCost,
)
from iadgpu._ops.reductions.groups import compute_ranks, find_roots
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.search.nearest_group import (
    NearestPartners,
    build_cost_tree,
    find_nearest_other_group,
)
from iadgpu.cluster._hierarchy.merges import MergeHistory


def build_spanning_tree(index: SearchIndex, rows: Array, merges: MergeHistory) -> None:
    """Add the minimum spanning tree's edges to `merges`, at their reduced distances.

    `rows` maps positions in `index` to the row indices that are recorded.
    """
    for first, second, rdists in iter_spanning_edges(index):
        merges.add_merges(take_rows(rows, first), take_rows(rows, second), rdists)


def iter_spanning_edges(
    index: SearchIndex, edge_cost: EdgeCost = PLAIN_EDGE_COST, candidates: Array | None = None
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield the edges of each round, on the device: their two int64 rows and their cost.

    `candidates` (k, n) int32 save searches under mutual reachability. Column i has the lowest rows
    whose edge with row i costs exactly the value of row i, padded with i.
    """
    xp, group_count = get_namespace(index.rows), len(index)
    nearest = NearestPartners.create_unset(index)
    if edge_cost.kind == REACHABILITY_COST:  # No edge costs less than the value of its row.
        nearest = nearest._replace(costs=xp.asarray(edge_cost.values, copy=True))
    groups = xp.asarray(nearest.partners, copy=True)
    cost_tree = build_cost_tree(index, edge_cost)
    while group_count > 1:
        if candidates is not None:
            nearest = nearest._replace(partners=_choose_partners(candidates, groups, nearest))
        is_stale = create_empty(groups, len(index), xp.bool)
        bounds = create_full(groups, group_count, xp.inf, xp.float64)
        run_elements(reduce_known_costs, len(index), groups, *nearest, is_stale, bounds)
        nearest, bounds = find_nearest_other_group(
            index, groups, nearest, is_stale, bounds, edge_cost, cost_tree
        )
        keys = create_full(groups, group_count, INT64_MAX, xp.int64)
        run_elements(reduce_edge_keys, len(index), groups, *nearest, bounds, keys)
        new_groups, linked = _merge_groups(groups, keys)
        keys = take_rows(keys, linked)
        yield keys >> 32, keys & 0xFFFFFFFF, take_rows(bounds, linked)
        groups, group_count = take_rows(new_groups, groups), group_count - linked.shape[0]


def _choose_partners(candidates: Array, groups: Array, nearest: NearestPartners) -> Array:
    """Return each row's lowest candidate in another group, or else its known partner."""
    xp = get_namespace(groups)
    candidate_groups = take_rows(groups, xp.reshape(candidates, (-1,)))
    is_foreign = xp.reshape(candidate_groups, candidates.shape) != groups
    partners = xp.min(xp.where(is_foreign, candidates, INVALID_INDEX), axis=0)
    return xp.where(partners == INVALID_INDEX, nearest.partners, partners)


def _merge_groups(groups: Array, keys: Array) -> tuple[Array, Array]:
    """Merge each group along the edge with its key. Return each group's new int32 index, and one
    group for each distinct edge."""
    xp, parents = get_namespace(keys), create_empty(groups, keys.shape[0], groups.dtype)
    run_elements(link_groups, keys.shape[0], groups, keys, parents, cost=2)
    is_root = map_elements(xp.equal, parents, create_range(keys, keys.shape[0]))
    ranks = compute_ranks(is_root)
    new_groups = map_elements(
        lambda i: xp.astype(take_rows(ranks, i), xp.int32), find_roots(parents)
    )
    return new_groups, find_indices(xp.logical_not, is_root)
