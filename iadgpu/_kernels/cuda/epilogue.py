"""The functions of `epilogue.Epilogue` on a block of reduced distances, without libdevice."""

import triton.language as tl

from iadgpu._kernels import epilogue
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.launch import jit

LINEAR = tl.constexpr(epilogue.LINEAR)
SQRT = tl.constexpr(epilogue.SQRT)
EXP = tl.constexpr(epilogue.EXP)
FRACTION = tl.constexpr(epilogue.FRACTION)
POWER = tl.constexpr(epilogue.POWER)
POLYNOMIAL = tl.constexpr(epilogue.POLYNOMIAL)
TANH = tl.constexpr(epilogue.TANH)
ARCSINE = tl.constexpr(epilogue.ARCSINE)


def get_epilogue_args(function: epilogue.Epilogue) -> tuple[float, float, float]:
    """Return the run-time arguments of `apply_epilogue`."""
    return function.kernel_arguments


@jit
def apply_epilogue(
    FUNCTION_CODE: tl.constexpr, rdists: Array, gain: Array, offset: Array, constant: Array
) -> Array:
    """Return the elements for `rdists`. Float32 sqrt and exp use the fast hardware versions."""
    x = rdists * gain.to(rdists.dtype) + offset.to(rdists.dtype)
    y = x
    if FUNCTION_CODE == LINEAR:
        y = tl.minimum(x, constant.to(x.dtype))
    elif FUNCTION_CODE == SQRT:
        y = tl.sqrt(x)
    elif FUNCTION_CODE == EXP and x.dtype == tl.float32:
        y = tl.exp2(x * 1.4426950408889634)  # tl.exp spends three more instructions on subnormals.
    elif FUNCTION_CODE == EXP:
        y = tl.exp(x)
    elif FUNCTION_CODE == FRACTION:
        y = tl.minimum(x.to(tl.float64) / constant, 1)
    elif FUNCTION_CODE == POWER:
        y = tl.exp2(tl.log2(x.to(tl.float64)) * constant)
    elif FUNCTION_CODE == POLYNOMIAL:
        y = tl.full(x.shape, 1, x.dtype)
        for _ in range(constant.to(tl.int32)):
            y *= x
    elif FUNCTION_CODE == TANH:
        y = _tanh(x)
    elif FUNCTION_CODE == ARCSINE:
        y = _arcsine(tl.minimum(x, 1))
    return y


@jit
def _tanh(x: Array) -> Array:
    decay, square = tl.exp(-2 * tl.abs(x)), x * x
    # Near 0 the quotient cancels, and Lambert's continued fraction has converged.
    small_result = x * (945 + square * (105 + square)) / (945 + square * (420 + 15 * square))
    return tl.where(
        tl.abs(x) < 0.125, small_result, tl.where(x < 0, decay - 1, 1 - decay) / (1 + decay)
    )


@jit
def _arcsine(x: Array) -> Array:
    """Return 2·asin √x. Halving the angle brings its tangent under 0.1, for a short series."""
    tangent = tl.sqrt(x) / (1 + tl.sqrt(1 - x))
    for _ in tl.static_range(3):
        tangent = tangent / (1 + tl.sqrt(1 + tangent * tangent))
    series = tl.zeros(x.shape, x.dtype)
    for k in tl.static_range(7):
        series = tl.full((), 1 / (13 - 2 * k), x.dtype) - series * tangent * tangent
    return 32 * tangent * series
