"""The reductions of `structures.MetricSpec` on blocks, used by every GPU loop.

`CODE` is `MetricSpec.code`, and `params` points to p and then the feature weights.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import triton
import triton.language as tl

from iadgpu._core.arrays import asarray_like
from iadgpu._kernels import structures
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.launch import jit

MAX = tl.constexpr(structures.MAX)
UNEQUAL = tl.constexpr(structures.UNEQUAL)
CAPPED = tl.constexpr(structures.CAPPED)
NON_MISSING = tl.constexpr(structures.NON_MISSING)
JACCARD = tl.constexpr(structures.JACCARD)
ZERO_ROW = tl.constexpr(structures.ZERO_ROW)

get_reduction = triton.constexpr_function(structures.get_reduction)
get_power = triton.constexpr_function(structures.get_power)
is_weighted = triton.constexpr_function(structures.is_weighted)
has_box_bound = triton.constexpr_function(structures.has_box_bound)


def get_metric_params(like: Array, metric_spec: structures.MetricSpec) -> Array | None:
    """Return `params` for `metric_spec` on the device of `like`, or None if none are read."""
    if metric_spec.w is None:
        return None if metric_spec.power else asarray_like(like, [metric_spec.p])
    return asarray_like(like, [metric_spec.p, *metric_spec.w])


def jit_shared(function: Callable[..., Any]) -> Any:
    """Return an `arithmetic` function compiled by Triton, which needs `tl` among its globals."""
    return jit(FunctionType(function.__code__, {"tl": tl, "__name__": function.__module__}))


@jit
def compute_feature_term(CODE: tl.constexpr, params: Array, f: Array, delta: Array) -> Array:
    """Return the term of feature `f` (a scalar or a block) for the difference `delta`."""
    POWER: tl.constexpr = get_power(CODE)
    magnitude = delta
    if POWER != 2:
        magnitude = tl.abs(delta)
    value = magnitude
    if get_reduction(CODE) == UNEQUAL:
        value = (magnitude != 0).to(magnitude.dtype)
    elif get_reduction(CODE) == CAPPED:
        value = tl.where(magnitude < 1, magnitude, (magnitude == magnitude).to(magnitude.dtype))
    elif get_reduction(CODE) == NON_MISSING:
        value = (magnitude == magnitude).to(magnitude.dtype)
    elif POWER == 0 and get_reduction(CODE) != MAX:
        value = tl.exp2(tl.log2(magnitude) * tl.load(params).to(magnitude.dtype))
    else:
        for _ in tl.static_range(1, POWER):
            value = value * magnitude
    if is_weighted(CODE):
        value = value * tl.load(params + 1 + f).to(magnitude.dtype)
    return value


@jit
def accumulate_rdist(
    CODE: tl.constexpr, params: Array, f: Array, rdist: Array, delta: Array
) -> Array:
    """Return `rdist` updated with feature `f`, in which the rows differ by `delta`."""
    if get_reduction(CODE) == MAX and get_power(CODE) == 0:
        value = compute_feature_term(CODE, params, f, delta)
        low, high = tl.minimum(rdist, value), tl.maximum(rdist, value)
        p = tl.load(params).to(high.dtype)
        fraction = tl.where(low < high, low / high, 1)
        return high * tl.exp2(tl.log2(1 + tl.exp2(tl.log2(fraction) * p)) / p)
    elif get_reduction(CODE) == MAX:
        return tl.maximum(rdist, compute_feature_term(CODE, params, f, delta))
    else:
        return rdist + compute_feature_term(CODE, params, f, delta)


@jit
def finalize_rdist(CODE: tl.constexpr, rdist: Array, a: Array, b: Array) -> Array:
    """Return the final rdist, given the last columns `a` and `b` of the two rows."""
    if get_reduction(CODE) == JACCARD:
        denominator = a + b + rdist
        rdist = (rdist + rdist) / tl.where(denominator == 0, 1, denominator)
    elif get_reduction(CODE) == ZERO_ROW:
        rdist = tl.where(a == b, rdist, 2)
    return rdist


@jit
def compute_row_rdists(
    CODE: tl.constexpr, params: Array, a: Array, b: Array, mask: Array, D: tl.constexpr
) -> Array:
    """Return exact rdists between the rows at the pointers `a` and `b`, one pair per lane."""
    N_REDUCED: tl.constexpr = D if has_box_bound(CODE) else D - 1
    rdist = tl.zeros(mask.shape, tl.float64)
    for f in tl.range(0, N_REDUCED, loop_unroll_factor=8):
        x = tl.load(a + f, mask, 0).to(tl.float64)
        rdist = accumulate_rdist(CODE, params, f, rdist, x - tl.load(b + f, mask, 0).to(tl.float64))
    if N_REDUCED < D:
        last = tl.load(a + N_REDUCED, mask, 0).to(tl.float64)
        rdist = finalize_rdist(CODE, rdist, last, tl.load(b + N_REDUCED, mask, 0).to(tl.float64))
    return rdist
