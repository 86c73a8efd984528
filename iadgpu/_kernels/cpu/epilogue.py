"""The functions of `epilogue.Epilogue`, applied to a strip of reduced distances."""

import math

import numpy as np

from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cpu.lanes import (
    HAS_WIDE_REGISTERS,
    cast,
    lane_sqrt,
    load,
    load_item,
    maximum,
    minimum,
    multiply_add,
    power_of_two,
    splat,
    splat_like,
    store,
)
from iadgpu._kernels.epilogue import EXP, FRACTION, LINEAR, POLYNOMIAL, POWER, SQRT, TANH

_EXP_WIDTH = 32 if HAS_WIDE_REGISTERS else 16
_TAYLOR = tuple(1 / math.factorial(k) for k in range(12, -1, -1))


@jit_compile
def apply_epilogue(
    epilogue: tuple, rdists: Array, start: int, count: int, out: Array, out_offset: int
) -> None:
    """Map `count` values from flat offset `start` of `rdists` into `out` at `out_offset`.

    `rdists` is overwritten, up to the next multiple of eight. The function is selected at run time,
    once per strip, so that it does not multiply the number of loops to compile.
    """
    function_code, gain, offset, constant = epilogue
    stop = start + count
    # The series of `_exp` is one long chain of dependent operations, so it takes wider vectors.
    wide_count = count - count % _EXP_WIDTH if function_code == EXP else 0
    for j in range(0, wide_count, _EXP_WIDTH):
        store(out, out_offset + j, _exp(load(rdists, start + j, _EXP_WIDTH) * gain + offset))
    if function_code in (LINEAR, SQRT, FRACTION, POLYNOMIAL, EXP):
        for j in range(start + wide_count, stop, 8):
            x = y = load(rdists, j, 8) * gain + offset
            if function_code == LINEAR:
                y = minimum(x, constant)
            elif function_code == SQRT:
                y = lane_sqrt(x)
            elif function_code == FRACTION:
                y = minimum(x / constant, 1.0)
            elif function_code == EXP:
                y = _exp(x)
            elif function_code == POLYNOMIAL:
                y = splat_like(x, 1)
                for _ in range(int(constant)):
                    y = y * x
            if j + 8 <= stop:
                store(out, out_offset + j - start, y)
            else:
                store(rdists, j, y)
        for j in range(stop - count % 8, stop):
            store(out, out_offset + j - start, load(rdists, j, 1))
        return
    for j in range(count):
        value = load_item(rdists, start + j) * gain + offset
        if function_code == POWER:
            value = value**constant
        elif function_code == TANH:
            value = math.tanh(value)
        else:
            value = 2 * math.asin(math.sqrt(min(value, 1.0)))
        store(out, out_offset + j, splat(value, 1))


@jit_inline
def _exp(x: Array) -> Array:
    """Return exp(x) for x ≤ 0, within 4e-16 absolute. LLVM would call libm once per lane."""
    x64 = maximum(cast(x, np.float64), -709.0)
    # Adding 1.5·2**52 rounds to an integer. At −709 that is −1023, whose power is 0.
    exponent = x64 * (1 / math.log(2)) + 1.5 * 2.0**52 - 1.5 * 2.0**52
    remainder, series = x64 - exponent * math.log(2), splat_like(x64, 0)
    for coefficient in _TAYLOR:
        series = multiply_add(series, remainder, splat_like(x64, coefficient))
    return cast(series * power_of_two(exponent), x)
