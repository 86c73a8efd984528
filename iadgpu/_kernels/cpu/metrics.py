"""The reductions of `structures.MetricSpec` on SIMD lanes, used by every CPU loop.

`code` is `MetricSpec.code` and must be a compile-time constant, so that the branches fold away.
`params` holds p and then the feature weights.
"""

import numpy as np

from iadgpu._core.jit import jit_inline
from iadgpu._kernels import structures
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cpu.lanes import (
    cast,
    lane_min,
    load_item,
    maximum,
    minimum,
    splat,
    splat_like,
    where,
)
from iadgpu._kernels.structures import (
    CAPPED,
    JACCARD,
    MAX,
    NON_MISSING,
    SUM,
    UNEQUAL,
    ZERO_ROW,
    MetricSpec,
)

get_reduction = jit_inline(structures.get_reduction)
get_power = jit_inline(structures.get_power)
is_weighted = jit_inline(structures.is_weighted)
has_box_bound = jit_inline(structures.has_box_bound)

_SQUARES, _WEIGHTED_SQUARES = MetricSpec(SUM, 2.0).code, MetricSpec(SUM, 2.0, np.ones(1)).code


def get_metric_params(metric_spec: MetricSpec) -> np.ndarray:
    """Return the `params` array of `metric_spec`: p, followed by any feature weights."""
    return np.array(
        [metric_spec.p] if metric_spec.w is None else [metric_spec.p, *metric_spec.w], np.float64
    )


@jit_inline
def accumulate_rdist(code: int, params: Array, f: int, rdist: Array, delta: Array) -> Array:
    """Return `rdist` updated with feature `f`, in which the rows differ by `delta`."""
    power = get_power(code)
    term = magnitude = delta if power == 2 else abs(delta)
    if get_reduction(code) == UNEQUAL:
        term = cast(magnitude != 0, magnitude)
    elif get_reduction(code) == CAPPED:
        term = maximum(minimum(1.0, magnitude), 0.0)  # NaN passes the first, and not the second.
    elif get_reduction(code) == NON_MISSING:
        term = cast(magnitude == magnitude, magnitude)
    elif power == 0 and get_reduction(code) != MAX:
        term = magnitude ** load_item(params, 0)
    for _ in range(1, power):
        term = term * magnitude
    if is_weighted(code):
        term = term * load_item(params, f + 1)
    if power == 0 and get_reduction(code) == MAX:
        low, high, p = minimum(rdist, term), maximum(rdist, term), load_item(params, 0)
        return high * (where(low < high, low / high, 1) ** p + 1) ** (1 / p)
    return maximum(rdist, term) if get_reduction(code) == MAX else rdist + term


@jit_inline
def finalize_rdist(code: int, rdist: Array, a: Array, b: Array) -> Array:
    """Return the final rdist, given the last columns `a` and `b` of the two rows."""
    if get_reduction(code) == JACCARD:
        denominator = a + b + rdist
        return (rdist + rdist) / where(denominator == 0, 1, denominator)
    if get_reduction(code) == ZERO_ROW:
        return where(a == b, rdist, splat_like(rdist, 2))
    return rdist


@jit_inline
def compute_row_rdist(code: int, params: Array, X: Array, i: int, Y: Array, j: int) -> float:
    """Return the exact rdist between row `i` of `X` and row `j` of `Y`."""
    d = X.shape[1]
    rdist = splat(0.0, 1)
    for f in range(d if has_box_bound(code) else d - 1):
        delta = np.float64(load_item(X, i * d + f)) - np.float64(load_item(Y, j * d + f))
        rdist = accumulate_rdist(code, params, f, rdist, splat(delta, 1))
    return lane_min(
        finalize_rdist(code, rdist, splat_like(rdist, X[i, d - 1]), splat_like(rdist, Y[j, d - 1]))
    )


@jit_inline
def compute_squared_distance(params: Array, X: Array, i: int, Y: Array, j: int) -> float:
    """Return `compute_row_rdist` for weighted or unweighted squares, chosen at run time."""
    if len(params) > 1:
        return compute_row_rdist(_WEIGHTED_SQUARES, params, X, i, Y, j)
    return compute_row_rdist(_SQUARES, params, X, i, Y, j)
