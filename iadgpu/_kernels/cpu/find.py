"""The index of a value that a vectorised minimum or maximum has selected."""

from iadgpu._core.jit import jit_inline
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cpu.lanes import find_lowest_bit, load, mask_to_bits


@jit_inline
def find_index(values: Array, count: int, value: float) -> int:
    """Return the first index below `count` that holds `value`, or 0. It reads vectors of 8."""
    for start in range(0, count, 8):
        hits = mask_to_bits(load(values, start, 8) == value)
        if hits:
            return start + find_lowest_bit(hits)
    return 0
