"""Search for each row's nearest row of another group, for Borůvka's and Ward's algorithms."""

from typing import NamedTuple

from iadgpu._core.arrays import (
    Array,
    create_empty,
    create_full,
    create_range,
    get_namespace,
    take_rows,
)
from iadgpu._core.parallel import map_elements
from iadgpu._kernels.structures import (
    NEAREST_OTHER,
    PLAIN_COST,
    PLAIN_EDGE_COST,
    REACHABILITY_COST,
    ROUNDING_MARGIN,
    WARD_COST,
    CostTree,
    EdgeCost,
    RowList,
)
from iadgpu._ops.reductions.groups import compute_group_min
from iadgpu._ops.search.bvh import build_tree
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.search.neighbors import get_tile_kernels


class NearestPartners(NamedTuple):
    """Each row's nearest row of another group. Ties take the lowest index.

    A row that is its own partner has none yet, and its cost is only a lower bound.
    """

    partners: Array  # (n,) int32
    costs: Array  # (n,) float64

    @classmethod
    def create_unset(cls, index: SearchIndex) -> "NearestPartners":
        """Return the initial state, in which no row has a partner."""
        xp, n = get_namespace(index.rows), len(index)
        return cls(
            map_elements(lambda rows: xp.astype(rows, xp.int32), create_range(index.rows, n)),
            create_full(index.rows, n, 0, xp.float64),
        )


def find_nearest_other_group(
    index: SearchIndex,
    groups: Array,
    previous: NearestPartners,
    query_mask: Array,
    bounds: Array,
    edge_cost: EdgeCost = PLAIN_EDGE_COST,
    cost_tree: CostTree | None = None,
) -> tuple[NearestPartners, Array]:
    """Search the rows in `query_mask` (n,); return the updated `previous` and `bounds`.

    `groups` (n,) int32 index the float64 `bounds`, which are lowered to the costs found. A row is
    guaranteed to find its partner only if that costs no more than its group's final bound; a row
    whose previous cost is higher may be skipped. `previous` and `bounds` may be overwritten.
    Repeated searches pass the `cost_tree` of `build_cost_tree`.
    """
    xp, kernels = get_namespace(index.rows), index.get_kernels("nearest_group")
    if cost_tree := cost_tree or build_cost_tree(index, edge_cost):
        tree, group_tree = index.tree, build_tree(groups[:, None], index.tree.order)
        search = tree, index.metric_spec, index.min_row_indices, group_tree, cost_tree
        kernels.find_nearest_other(*search, query_mask, bounds, *previous)
        return previous, bounds
    row_bounds = take_rows(bounds, groups)
    query_mask = query_mask & (previous.costs <= row_bounds)
    if kernels:
        result = _search_by_tiles(index, groups, edge_cost, query_mask, row_bounds)
    else:
        result = _search_by_blocks(index, groups, edge_cost)
    unset = NearestPartners.create_unset(index).partners
    partners = xp.where(result.costs <= row_bounds, result.partners, unset)
    costs = xp.minimum(result.costs, row_bounds)
    new_bounds = xp.where(query_mask, costs, row_bounds)
    new_bounds = compute_group_min(new_bounds, groups, bounds.shape[0], xp.inf)
    partners = xp.where(query_mask, partners, previous.partners)
    costs = xp.where(query_mask, costs, previous.costs)
    return NearestPartners(partners, costs), xp.minimum(bounds, new_bounds)


def find_nearest_others(
    index: SearchIndex,
    edge_cost: EdgeCost = PLAIN_EDGE_COST,
    previous: NearestPartners | None = None,
) -> NearestPartners:
    """Return each row's nearest other row, which must exist. Partners in `previous` are kept."""
    xp, unset = get_namespace(index.rows), NearestPartners.create_unset(index)
    rows = map_elements(lambda rows: xp.asarray(rows, copy=True), unset.partners)
    previous, bounds = previous or unset, create_full(rows, len(index), xp.inf, xp.float64)
    query_mask = map_elements(xp.equal, previous.partners, rows)
    return find_nearest_other_group(index, rows, previous, query_mask, bounds, edge_cost)[0]


def build_cost_tree(index: SearchIndex, edge_cost: EdgeCost) -> CostTree | None:
    """Return `edge_cost` in the order of the BVH of `index`, or None if searches use no BVH."""
    if not index.get_kernels("nearest_group") or get_tile_kernels(index):
        return None
    kind, values = edge_cost
    if kind == PLAIN_COST:
        return CostTree(kind)
    tree = build_tree(values[:, None], index.tree.order)
    nodes, root = (tree.high, values.max()) if kind == WARD_COST else (tree.low, values.min())
    return CostTree(kind, tree.points.ravel(), nodes.ravel(), root[None])


def _search_by_tiles(
    index: SearchIndex, groups: Array, edge_cost: EdgeCost, query_mask: Array, row_bounds: Array
) -> NearestPartners:
    xp, shape, normalization = get_namespace(groups), (len(index), 1), index.normalization
    rows = index.quantize_rows(normalization)
    upper = xp.sqrt(row_bounds) * (normalization.scale * (1 + ROUNDING_MARGIN)) + 1e-15
    partners = create_empty(groups, shape, xp.int32)
    costs = create_full(groups, shape, xp.inf, xp.float64)
    get_tile_kernels(index).search_tiles(
        NEAREST_OTHER,
        rows,
        rows,
        index.metric_spec,
        partners,
        rdists=costs,
        values=groups,
        row_list=RowList.from_mask(query_mask),
        upper=xp.astype(xp.minimum(upper, 1e19), xp.float32),
        edge_cost=edge_cost,
    )
    return NearestPartners(partners[:, 0], costs[:, 0])


def _search_by_blocks(index: SearchIndex, groups: Array, edge_cost: EdgeCost) -> NearestPartners:
    xp, (kind, values), partners, min_costs = get_namespace(groups), edge_cost, [], []
    for block, costs in index.iter_rdist_blocks(index):
        if kind == WARD_COST:
            costs = costs / (values[block, None] + values)
        elif kind == REACHABILITY_COST:
            costs = xp.maximum(costs, xp.maximum(values[block, None], values))
        costs = xp.where(groups[block, None] == groups, xp.inf, costs)
        partners.append(xp.astype(xp.argmin(costs, axis=1), xp.int32))
        min_costs.append(xp.min(costs, axis=1))
    return NearestPartners(xp.concat(partners), xp.concat(min_costs))
