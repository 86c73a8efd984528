"""The function that maps a reduced distance to a matrix element, and matrix kernel arguments."""

import math
from typing import NamedTuple

from iadgpu._core.arrays import get_namespace
from iadgpu._kernels.annotations import Array

# Function codes. The functions are applied to x = gain·rdist + offset.
LINEAR = 0  # min(x, ceiling)
SQRT = 1  # √x
EXP = 2  # exp x, for x ≤ 0
FRACTION = 3  # min(x / constant, 1)
POWER = 4  # x ** constant, for x ≥ 0
POLYNOMIAL = 5  # x ** constant, for an integer constant
TANH = 6
ARCSINE = 7  # 2·asin √x, the angle over a chord of 2·√x

DOT = -1  # Replaces `MetricSpec.code` where the reduction is a dot product.

# A float32 sum is restarted after this many features, which bounds its rounding error.
FLOAT32_SUM_LENGTH = 64


class Epilogue(NamedTuple):
    """An elementwise function of gain·rdist + offset. Calling it is the reference for kernels."""

    function_code: int
    gain: float = 1.0
    offset: float = 0.0
    constant: float = 1.0
    ceiling: float = 0.0  # If positive, a metric's upper bound, which rounding could exceed.

    @property
    def kernel_arguments(self) -> tuple[float, float, float]:
        """The gain, the offset, and the function's parameter: `ceiling` or `constant`."""
        parameter = (self.ceiling or math.inf) if self.function_code == LINEAR else self.constant
        return float(self.gain), float(self.offset), float(parameter)

    def __call__(self, rdists: Array) -> Array:
        xp = get_namespace(rdists)
        x = rdists if self.gain == 1 else rdists * self.gain
        x = x if self.offset == 0 else x + self.offset
        if self.function_code == FRACTION:
            return xp.where(x < self.constant, x / self.constant, 1.0)
        if self.function_code == LINEAR:
            return xp.where(x < self.ceiling, x, self.ceiling) if self.ceiling else x
        if self.function_code in (POWER, POLYNOMIAL):
            return x**self.constant
        if self.function_code == ARCSINE:
            return 2 * xp.asin(xp.sqrt(xp.where(x < 1, x, 1.0)))
        return {SQRT: xp.sqrt, EXP: xp.exp, TANH: xp.tanh}[self.function_code](x)


class CenteredRows(NamedTuple):
    """Batches of normalized rows, for squared distances of the form |a|² + |b|² − 2·a·b."""

    rows: Array  # (b, n, d), the original rows
    values: Array  # (b, n, d), normalized, in the dtype of the result
    squared_norms: Array  # (b, n); infinite for a row whose products could overflow


class RecomputeThreshold(NamedTuple):
    """A pair is recomputed by subtraction unless rdist > relative·(|a|² + |b|²) + absolute."""

    relative: float
    absolute: float
