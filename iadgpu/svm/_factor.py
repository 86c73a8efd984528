"""The Cholesky factor of the free multipliers, updated as rows enter and leave the free set.

The first member is a reference that eliminates the constraint Σβ = 0. Column c of `R` holds the
coordinates of φ(member c + 1) − φ(reference), so RᵀR is the reduced Hessian. Only directions of
positive curvature are added, so it is positive definite without a ridge, for any kernel.
"""

from typing import NamedTuple

import numpy as np

from iadgpu._core.arrays import Array
from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._kernels.cpu.lanes import lane_sum, load, load_item, splat, store


class CholeskyFactor(NamedTuple):
    """The factor and its member rows. The caller tracks the member count."""

    R: Array  # upper triangular, with a column for each member but the reference
    members: Array  # int64 rows of the block
    is_member: Array  # bool, by row


def create_factor(n_rows: int, capacity: int) -> CholeskyFactor:
    """Allocate a factor for up to `capacity` members of a block of `n_rows` rows."""
    R = np.empty((capacity, capacity | 8))  # Strides of a power of two collide in the cache.
    return CholeskyFactor(R, np.empty(capacity + 1, np.int64), np.zeros(n_rows, bool))


@jit_inline
def add_scaled(out: Array, start: int, stop: int, source: Array, offset: int, scale: float) -> None:
    """out[start:stop] += scale * source.flat[offset + start : offset + stop]."""
    vector_boundary = stop - (stop - start) % 8
    for j in range(start, vector_boundary, 8):
        store(out, j, load(out, j, 8) + load(source, offset + j, 8) * scale)
    for j in range(vector_boundary, stop):
        out[j] += load_item(source, offset + j) * scale


@jit_compile
def solve_forward(R: Array, size: int, x: Array) -> None:
    """x ← R⁻ᵀx."""
    for i in range(size):
        x[i] /= R[i, i]
        add_scaled(x, i + 1, size, R, i * R.shape[1], -x[i])


@jit_compile
def solve_backward(R: Array, size: int, x: Array, out: Array) -> None:
    """out ← R⁻¹x."""
    for i in range(size - 1, -1, -1):
        vector_boundary, sums, remainder = i + 1 + (size - i - 1) % 8, splat(0.0, 8), x[i]
        for j in range(vector_boundary, size, 8):
            sums = sums + load(R, i * R.shape[1] + j, 8) * load(out, j, 8)
        for j in range(i + 1, vector_boundary):
            remainder -= R[i, j] * out[j]
        out[i] = (remainder - lane_sum(sums)) / R[i, i]


@jit_inline
def compute_new_column(K: Array, factor: CholeskyFactor, count: int, row: int, out: Array) -> None:
    """Write to `out` the column that `row` would add to R, without its diagonal element."""
    reference = factor.members[0]
    offset = K[reference, reference] - K[row, reference]
    for c in range(count - 1):
        member = factor.members[c + 1]
        out[c] = (K[row, member] - K[reference, member]) + offset
    solve_forward(factor.R, count - 1, out)


@jit_inline
def append_member(
    factor: CholeskyFactor, count: int, row: int, column: Array, curvature: float
) -> int:
    """Append `row`, with its `compute_new_column`, and return the new count."""
    for c in range(count - 1):
        factor.R[c, count - 1] = column[c]
    if count:
        factor.R[count - 1, count - 1] = np.sqrt(curvature)
    factor.members[count], factor.is_member[row] = row, True
    return count + 1


@jit_compile
def remove_member(factor: CholeskyFactor, count: int, position: int) -> int:
    """Remove the member at `position` by Givens rotations, and return the new count."""
    R, members, size, width = factor.R, factor.members, count - 1, factor.R.shape[1]
    factor.is_member[members[position]] = False
    for c in range(position, count - 1):
        members[c] = members[c + 1]
    if position == 0:  # The next member becomes the reference. It has only one coordinate.
        for c in range(1, size):
            R[0, c] -= R[0, 0]
    removed_column = max(position - 1, 0)
    for r in range(size):
        for c in range(r * width + max(removed_column, r - 1), r * width + size - 1):
            store(R, c, load(R, c + 1, 1))
    for r in range(removed_column, size - 1):
        length = np.sqrt(R[r, r] ** 2 + R[r + 1, r] ** 2)
        cos, sin, upper, lower = R[r, r] / length, R[r + 1, r] / length, R[r, r:], R[r + 1, r:]
        for c in range(size - 1 - r):
            upper[c], lower[c] = cos * upper[c] + sin * lower[c], cos * lower[c] - sin * upper[c]
    return count - 1
