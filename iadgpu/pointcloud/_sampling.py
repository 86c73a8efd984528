"""Exact farthest-point sampling."""

import numpy as np

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import InputArray, OutputArray
from iadgpu._core.arrays import Array, create_full, get_namespace
from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._core.validation import check_integer
from iadgpu._kernels.cpu.lanes import (
    cast,
    find_lowest_bit,
    lane_max,
    lane_min,
    load,
    mask_to_bits,
    maximum,
    minimum,
    splat,
    store,
    where,
)
from iadgpu._kernels.elementwise.language import run_elements
from iadgpu._kernels.elementwise.points import lower_distances
from iadgpu._kernels.structures import BVH, LEAF_SIZE, get_first_group
from iadgpu.pointcloud._input import check_points
from iadgpu.pointcloud._neighbors import create_index

_SAMPLES_PER_CALL = 4096  # Ctrl-C is handled between calls.


def sample_farthest_points(X: InputArray, n_samples: int, *, start: int = 0) -> OutputArray:
    """Return the indices of points chosen in turn, each the farthest from all earlier ones.

    Distances are compared in float64, and ties take the lowest index. No index is repeated, and
    every prefix of the result is itself a farthest-point sample. Memory is linear in n.

    Parameters
    ----------
    X : array of shape (n, 3)
    n_samples : int
        From 1 to n.
    start : int
        The index of the first sample.

    Returns
    -------
    int64 array of shape (n_samples,)

    Examples
    --------
    >>> from iadgpu.pointcloud import sample_farthest_points
    >>> sample_farthest_points([[0, 0, 0], [1, 0, 0], [4, 0, 0], [9, 0, 0]], 3).tolist()
    [0, 3, 2]
    """
    n_samples, start = check_integer(n_samples, "n_samples"), check_integer(start, "start", 0)
    with ArrayContext(X) as context:
        X = check_points(context, X)
        if n_samples > X.shape[0] or start >= X.shape[0]:
            raise ValueError(
                f"X has {X.shape[0]:,} points, too few for n_samples={n_samples} and start={start}."
            )
        sample = _sample_with_tree if isinstance(X, np.ndarray) else _sample_with_passes
        return context.to_output(sample(X, n_samples, start))


def _sample_with_passes(X: Array, n_samples: int, start: int) -> Array:
    """One pass over all points for each sample, without reading the device."""
    xp, n = get_namespace(X), X.shape[0]
    previous, rdist = (create_full(X, n, np.inf, xp.float64) for _ in range(2))
    samples = create_full(X, n_samples, start, xp.int64)
    selected = create_full(X, 1, start, xp.int64)
    for step in range(1, n_samples):
        run_elements(lower_distances, n, X, selected, previous, rdist)
        samples[step : step + 1] = selected = xp.reshape(xp.argmax(rdist), (1,))
        previous, rdist = rdist, previous
    return samples


def _sample_with_tree(X: np.ndarray, n_samples: int, start: int) -> np.ndarray:
    """Update only the leaves whose box is nearer to a new sample than their farthest point is."""
    tree = create_index(X).tree
    # For points, leaves and groups of leaves: the largest rdist, and the lowest row that has it.
    levels, count = [], len(X)
    for _ in range(3):
        block_count = -(-count // LEAF_SIZE)
        levels.append(np.full((2, block_count * LEAF_SIZE), -1.0))
        levels[-1][0, :count], count = np.inf, block_count
    levels[0][1, : len(X)] = tree.order
    firsts = [get_first_group(tree.span, span) for span in (LEAF_SIZE, LEAF_SIZE**2)]
    args = X, tree, *firsts, *levels
    samples = np.full(n_samples, start, np.int64)
    for begin in range(0, n_samples - 1, _SAMPLES_PER_CALL):
        _extend_samples(*args, samples[begin : begin + _SAMPLES_PER_CALL + 1])
    return samples


@jit_inline
def _find_farthest(level: Array, block: int) -> tuple[float, float]:
    """Return the largest rdist among the 32 nodes of a block, and the lowest row that has it."""
    rdists = load(level, block * LEAF_SIZE, LEAF_SIZE)
    rows, largest = load(level, level.shape[1] + block * LEAF_SIZE, LEAF_SIZE), lane_max(rdists)
    return largest, lane_min(where(rdists >= largest, rows, np.inf))


@jit_inline
def _find_affected(
    X: Array, row: int, tree: BVH, first_group: int, level: Array, block: int
) -> int:
    """Return a bit for each node of a block in which the sample `row` may lower an rdist."""
    near = zero = splat(0.0, LEAF_SIZE)
    for axis in range(3):
        offset, x = ((first_group + block) * 3 + axis) * LEAF_SIZE, np.float64(X[row, axis])
        low, high = load(tree.low, offset, LEAF_SIZE), load(tree.high, offset, LEAF_SIZE)
        gap = maximum(maximum(cast(low, zero) - x, x - cast(high, zero)), zero)
        near = near + gap * gap
    return mask_to_bits(near <= load(level, block * LEAF_SIZE, LEAF_SIZE))


@jit_inline
def _update_leaf(X: Array, row: int, tree: BVH, by_point: Array, leaf: int) -> None:
    rdists = splat(0.0, LEAF_SIZE)
    for axis in range(3):
        coordinates = load(tree.points, (leaf * 3 + axis) * LEAF_SIZE, LEAF_SIZE)
        offsets = cast(coordinates, rdists) - np.float64(X[row, axis])
        rdists = rdists + offsets * offsets
    rdists = minimum(rdists, load(by_point, leaf * LEAF_SIZE, LEAF_SIZE))
    rows = load(by_point, by_point.shape[1] + leaf * LEAF_SIZE, LEAF_SIZE)
    store(by_point, leaf * LEAF_SIZE, where(rows != np.float64(row), rdists, -1.0))


@jit_compile
def _extend_samples(
    X: Array,
    tree: BVH,
    first_leaf_group: int,
    first_parent_group: int,
    by_point: Array,
    by_leaf: Array,
    by_group: Array,
    samples: Array,
) -> None:
    """Fill `samples[1:]`."""
    for step in range(1, len(samples)):
        row, best_rdist, best_row = samples[step - 1], -1.0, np.inf
        for block in range(by_group.shape[1] // LEAF_SIZE):
            groups = _find_affected(X, row, tree, first_parent_group, by_group, block)
            while groups:
                group, groups = block * LEAF_SIZE + find_lowest_bit(groups), groups & (groups - 1)
                leaves = _find_affected(X, row, tree, first_leaf_group, by_leaf, group)
                while leaves:
                    leaf, leaves = (
                        group * LEAF_SIZE + find_lowest_bit(leaves),
                        leaves & (leaves - 1),
                    )
                    _update_leaf(X, row, tree, by_point, leaf)
                    by_leaf[0, leaf], by_leaf[1, leaf] = _find_farthest(by_point, leaf)
                by_group[0, group], by_group[1, group] = _find_farthest(by_leaf, group)
            rdist, candidate = _find_farthest(by_group, block)
            if rdist > best_rdist or (rdist == best_rdist and candidate < best_row):
                best_rdist, best_row = rdist, candidate
        samples[step] = best_row
