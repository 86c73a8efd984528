"""The formulas of `structures.EdgeCost`. `COST` is its `kind`."""

import triton.language as tl

from iadgpu._kernels import structures
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.launch import jit
from iadgpu._kernels.cuda.tiles import ROUNDING_MARGIN

PLAIN_COST = tl.constexpr(structures.PLAIN_COST)
WARD_COST = tl.constexpr(structures.WARD_COST)
REACHABILITY_COST = tl.constexpr(structures.REACHABILITY_COST)


@jit
def load_cost_values(COST: tl.constexpr, values: Array, offsets: Array) -> Array:
    """Return `values` at `offsets`, or 0 for the plain cost, whose `values` are None."""
    if COST == PLAIN_COST:
        return 0.0
    else:
        return tl.load(values + offsets)


@jit
def compute_edge_costs(
    COST: tl.constexpr, rdists: Array, values: Array, other_values: Array
) -> Array:
    """Return the costs of the edges between rows with `values` and with `other_values`."""
    if COST == WARD_COST:
        return rdists / (values + other_values)
    elif COST == REACHABILITY_COST:
        return tl.maximum(rdists, tl.maximum(values, other_values))
    else:
        return rdists


@jit
def bound_rdists(COST: tl.constexpr, costs: Array, values: Array, cheapest_value: Array) -> Array:
    """Return upper bounds on the rdists of edges of at most `costs` from rows with `values`.

    `cheapest_value` is the value at the other end that gives the lowest cost. A bound is negative
    if no edge is that cheap.
    """
    if COST == WARD_COST:
        return costs * (values + cheapest_value) * (1 + ROUNDING_MARGIN)
    elif COST == REACHABILITY_COST:
        return tl.where(tl.maximum(values, cheapest_value) <= costs, costs, -1.0)
    else:
        return costs


@jit
def bound_tile_costs(
    COST: tl.constexpr, min_rdists: Array, values: Array, other_values: Array, scale: Array
) -> Array:
    """Return float32 lower bounds on the costs of a tile, from those on its rdists.

    Both are multiplied by `scale`. `values` belong to the rows and `other_values` to the columns.
    """
    if COST == WARD_COST:
        sums = (values[:, None] + other_values[None, :]).to(tl.float32)
        return min_rdists / (tl.maximum(sums, 1e-10) * (1 + ROUNDING_MARGIN))
    elif COST == REACHABILITY_COST:
        rows = tl.minimum((values * scale).to(tl.float32) * (1 - ROUNDING_MARGIN), 1e36)
        columns = tl.minimum((other_values * scale).to(tl.float32) * (1 - ROUNDING_MARGIN), 1e36)
        return tl.maximum(min_rdists, tl.maximum(rows[:, None], columns[None, :]))
    else:
        return min_rdists
