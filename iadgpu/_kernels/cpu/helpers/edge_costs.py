"""The formulas of `structures.EdgeCost` on lanes. `kind` must be a compile-time constant."""

from iadgpu._core.jit import jit_inline
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cpu.lanes import maximum
from iadgpu._kernels.structures import REACHABILITY_COST, ROUNDING_MARGIN, WARD_COST


@jit_inline
def compute_edge_costs(kind: int, rdists: Array, values: Array, other_value: float) -> Array:
    """Return the costs of the edges from rows with `values` to one with `other_value`."""
    if kind == WARD_COST:
        return rdists / (values + other_value)
    if kind == REACHABILITY_COST:
        return maximum(rdists, maximum(values, other_value))
    return rdists


@jit_inline
def bound_rdists(kind: int, costs: Array, values: Array, cheapest_value: float) -> Array:
    """Return upper bounds on the rdists of edges of at most `costs` from rows with `values`.

    `cheapest_value` is the value at the other end that gives the lowest cost.
    """
    if kind == WARD_COST:
        return costs * (values + cheapest_value) * (1 + ROUNDING_MARGIN)
    return costs
