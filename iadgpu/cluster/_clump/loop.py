"""Sequential clump search as one compiled loop over a BVH, which returns to Python to resume."""

import functools
from typing import Any, NamedTuple

import numpy as np

from iadgpu._core.arrays import Array
from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._kernels.cpu.helpers.traversal import (
    advance_traversal,
    compute_box_rdists,
    compute_leaf_rdists,
    start_traversal,
)
from iadgpu._kernels.cpu.lanes import (
    bits_to_mask,
    count_bits,
    find_lowest_bit,
    lane_min,
    load,
    load_item,
    mask_to_bits,
    splat,
    store,
    where,
)
from iadgpu._kernels.cpu.sums import add_row, write_group_mean
from iadgpu._kernels.cpu.tree import get_box_offset
from iadgpu._kernels.structures import BVH, LEAF_SIZE, FixedPoint

ASSIGNED_KEY = np.iinfo(
    np.int64
).max  # The key of an assigned row, and of a node with only assigned rows.

# Why the loop returned.
PAUSED = 0  # Its budget is spent, or few enough rows are left.
NEEDS_POINT = 1  # The centre at STEP must be embedded, or the path is full.
NEEDS_COUNTS = 2  # The clump is so large that all cores should lower the counts around it.

# Indices into `ClumpLoopState.counters`.
PHASE, STEP, EARLIER, SPHERE_LEAF_COUNT, NEAR_COUNT, MEMBER_COUNT, CLUMP_COUNT, REMAINING_COUNT = (
    range(8)
)

# Phases: choosing a seed; moving; checking whether a repeated mean is a repeated set; and
# returning to the centre at which the sphere stopped.
_START, _MOVE, _COMPARE, _RETURN = range(4)

# Rows × leaves × features above which `sum_in_radius` is faster, despite its 0.3 ms of overhead.
_MAX_SERIAL_WORK = 1 << 19


class ClumpLoopState(NamedTuple):
    """The state that persists between calls. Rows are indexed by their position in the tree."""

    counters: Array  # int64
    keys: Array  # (leaves·32,) int64
    ties: Array  # (leaves·32,) int64: id·2³² + position
    node_keys: Array  # by slot: the minimum key under a node
    node_ties: Array  # by slot: the minimum tie among the rows with that key
    unassigned_masks: Array  # (leaves,): a mask of the unassigned rows
    sphere_masks: Array  # (leaves,): a mask of the rows in the sphere
    sphere_leaves: Array  # in order, the SPHERE_LEAF_COUNT leaves with rows in the sphere
    near_leaves: Array  # in order, the NEAR_COUNT leaves of the last search
    members: Array  # the MEMBER_COUNT rows of the last clump
    packed: Array  # (b, e, 32) float64: those rows as leaves, if they fit
    box: Array  # (e, 32) float64: the query, with its low corner in lane 0 and high in lane 1
    high: Array  # `box` from lane 1 on
    sums: Array  # fixed-point sums of the rows in the sphere
    path: Array  # (steps, d) float64: the centres
    points: Array  # (steps, e) float64: the centres embedded; `path` itself if that is a no-op
    labels: Array  # (n,) int64
    centers: Array  # (n, d) float64, of which CLUMP_COUNT are in use


@jit_inline
def _find_min_key(keys: Array, ties: Array, group: int) -> tuple[int, int]:
    lanes = load(keys, group * LEAF_SIZE, LEAF_SIZE)
    key = lane_min(lanes)
    return key, lane_min(
        where(lanes == key, load(ties, group * LEAF_SIZE, LEAF_SIZE), ASSIGNED_KEY)
    )


@jit_inline
def _update_ranks(state: ClumpLoopState, first_leaf: int) -> None:
    """Recompute the minimum key of the `near_leaves` and of their ancestors."""
    count = state.counters[NEAR_COUNT]
    for i in range(count):
        slot = first_leaf + state.near_leaves[i]
        state.node_keys[slot], state.node_ties[slot] = _find_min_key(
            state.keys, state.ties, state.near_leaves[i]
        )
        if i + 1 < count and state.near_leaves[i + 1] >> 5 == state.near_leaves[i] >> 5:
            continue
        while slot >= LEAF_SIZE:
            slot = (slot >> 5) - 1
            state.node_keys[slot], state.node_ties[slot] = _find_min_key(
                state.node_keys, state.node_ties, slot + 1
            )
    state.counters[NEAR_COUNT] = 0


@jit_inline
def _find_leaves(code: int, params: Array, limit: float, tree: BVH, state: ClumpLoopState) -> int:
    """List in `state.near_leaves` the leaves with unassigned rows near the box. Return their
    count."""
    zero, cursor, descend, count = splat(0.0, LEAF_SIZE), start_traversal(tree), True, 0
    while True:
        cursor = advance_traversal(
            code, params, zero, tree, state.box, state.high, 0, limit, cursor, descend
        )
        slot, node, span, _ = cursor
        if slot < 0:
            return count
        descend = load_item(state.node_keys, slot) != ASSIGNED_KEY
        if descend and span == LEAF_SIZE:
            state.near_leaves[count] = node
            count, descend = count + 1, False


@jit_inline
def _set_inside(
    X: Array, weights: Array, fixed: FixedPoint, state: ClumpLoopState, leaf: int, mask: int
) -> int:
    """Set the leaf's rows in the sphere to `mask`, update the sums, and count the changes."""
    changes = flips = state.sphere_masks[leaf] ^ mask
    state.sphere_masks[leaf] = mask
    while flips:
        lane = find_lowest_bit(flips)
        flips &= flips - 1
        add_row(
            X, weights, fixed, leaf * LEAF_SIZE + lane, (mask >> lane & 1) * 2 - 1, state.sums, 0
        )
    return count_bits(changes)


@jit_inline
def _find_earlier_step(path: Array, step: int) -> int:
    """The last step before `step` with the same centre, or -1."""
    for earlier in range(step - 1, -1, -1):
        f = 0
        while f < path.shape[1] and path[earlier, f] == path[step, f]:
            f += 1
        if f == path.shape[1]:
            return earlier
    return -1


@jit_inline
def _form_clump(rows: Array, state: ClumpLoopState) -> int:
    """Assign the rows in the sphere to a new clump, and return their count.

    They are listed in `members` and `packed`, and `box` and `near_leaves` are set to their bounds
    and leaves.
    """
    counters, count = state.counters, 0
    for f in range(state.path.shape[1]):
        state.centers[counters[CLUMP_COUNT], f] = state.path[counters[STEP], f]
    for i in range(state.sums.size):
        store(state.sums, i, splat(0, 1))
    for i in range(counters[SPHERE_LEAF_COUNT]):
        leaf = state.near_leaves[i] = state.sphere_leaves[i]
        mask, state.sphere_masks[leaf] = state.sphere_masks[leaf], 0
        state.unassigned_masks[leaf] ^= mask
        while mask:
            row = leaf * LEAF_SIZE + find_lowest_bit(mask)
            mask &= mask - 1
            state.keys[row], state.labels[row], state.members[count] = (
                ASSIGNED_KEY,
                counters[CLUMP_COUNT],
                row,
            )
            for f in range(rows.shape[1]):
                x = rows[row, f]
                if count == 0 or x < state.box[f, 0]:
                    state.box[f, 0] = x
                if count == 0 or x > state.box[f, 1]:
                    state.box[f, 1] = x
                if count < len(state.packed) * LEAF_SIZE:
                    state.packed[count >> 5, f, count & 31] = x
            count += 1
    counters[PHASE], counters[NEAR_COUNT], counters[SPHERE_LEAF_COUNT], counters[MEMBER_COUNT] = (
        _START,
        counters[SPHERE_LEAF_COUNT],
        0,
        count,
    )
    counters[CLUMP_COUNT] += 1
    counters[REMAINING_COUNT] -= count
    return count


@jit_inline
def _lower_counts(
    code: int,
    params: Array,
    limit: float,
    tree: BVH,
    first_leaf: int,
    weights: Array,
    state: ClumpLoopState,
) -> None:
    """Subtract the packed rows from the neighbour counts of the `near_leaves`."""
    zero, e, count = splat(0.0, LEAF_SIZE), state.packed.shape[1], state.counters[MEMBER_COUNT]
    for i in range(state.counters[NEAR_COUNT]):
        leaf = state.near_leaves[i]
        offset, decrements = get_box_offset(first_leaf + leaf, e), splat(0, LEAF_SIZE)
        for b in range((count + 31) >> 5 if state.unassigned_masks[leaf] else 0):
            box_rdists = compute_box_rdists(
                code, params, zero, state.packed, state.packed, b, tree.low, tree.high, offset
            )[0]
            lanes = mask_to_bits(box_rdists <= limit) & (
                (1 << min(count - b * LEAF_SIZE, LEAF_SIZE)) - 1
            )
            while lanes:
                lane = find_lowest_bit(lanes)
                lanes &= lanes - 1
                query = b * e * LEAF_SIZE + lane
                rdists = compute_leaf_rdists(
                    code, params, zero, tree.points, leaf, state.packed, query
                )
                weight = (
                    load_item(weights, load_item(state.members, b * LEAF_SIZE + lane))
                    if len(weights)
                    else 1
                )
                decrements = where(rdists <= limit, decrements + weight, decrements)
        keys = load(state.keys, leaf * LEAF_SIZE, LEAF_SIZE)
        store(
            state.keys,
            leaf * LEAF_SIZE,
            where(bits_to_mask(state.unassigned_masks[leaf], LEAF_SIZE), keys + decrements, keys),
        )


@functools.cache
def build_clump_loop(code: int) -> Any:
    """Return the loop for a `MetricSpec.code`, which forms clumps until `min_rows` rows remain.

    `rows` are the embedded rows of the tree. `X` and `weights` give the means, and
    `quantized_weights` the neighbour counts; either weights may be empty. `budget` is in leaves
    visited. The loop returns PAUSED, NEEDS_POINT or NEEDS_COUNTS.
    """

    @jit_compile
    def run_loop(
        params: Array,
        limit: float,
        tree: BVH,
        first_leaf: int,
        rows: Array,
        X: Array,
        weights: Array,
        fixed: FixedPoint,
        quantized_weights: Array,
        by_density: bool,
        has_embedding: bool,
        state: ClumpLoopState,
        min_rows: int,
        budget: int,
    ) -> int:
        counters, zero = state.counters, splat(0.0, LEAF_SIZE)
        while budget > 0:
            if counters[PHASE] == _START:
                if counters[REMAINING_COUNT] <= min_rows:
                    break
                _update_ranks(state, first_leaf)
                seed = _find_min_key(state.node_keys, state.node_ties, 0)[1] & (2**32 - 1)
                for f in range(X.shape[1]):
                    state.path[0, f] = X[seed, f]
                for f in range(rows.shape[1]):
                    state.points[0, f] = rows[seed, f]
                counters[PHASE], counters[STEP] = _MOVE, 0
                if by_density and state.keys[seed] == -(
                    quantized_weights[seed] if len(quantized_weights) else 1
                ):
                    # A row with no neighbour needs no search, and is in no other row's count.
                    (
                        counters[SPHERE_LEAF_COUNT],
                        state.sphere_leaves[0],
                        state.sphere_masks[seed >> 5],
                    ) = (
                        1,
                        seed >> 5,
                        1 << (seed & 31),
                    )
                    budget -= 8 * _form_clump(rows, state)
                    continue

            # Move the sphere to a centre, merging its previous and new leaf lists.
            phase, step, earlier = counters[PHASE], counters[STEP], counters[EARLIER]
            for f in range(rows.shape[1]):
                state.box[f, 0] = state.box[f, 1] = state.points[
                    earlier if phase == _COMPARE else step, f
                ]
            leaf_count = _find_leaves(code, params, limit, tree, state)
            budget -= leaf_count + 8
            changes, old, new, kept = 0, 0, 0, 0
            while old < counters[SPHERE_LEAF_COUNT] or new < leaf_count:
                if new == leaf_count or (
                    old < counters[SPHERE_LEAF_COUNT]
                    and state.sphere_leaves[old] < state.near_leaves[new]
                ):
                    leaf, mask = state.sphere_leaves[old], 0
                else:
                    leaf, new = state.near_leaves[new], new + 1
                    rdists = compute_leaf_rdists(
                        code, params, zero, tree.points, leaf, state.box, 0
                    )
                    mask = mask_to_bits(rdists <= limit) & state.unassigned_masks[leaf]
                if old < counters[SPHERE_LEAF_COUNT] and state.sphere_leaves[old] == leaf:
                    old += 1
                if mask:
                    state.near_leaves[kept], kept = leaf, kept + 1
                changes += _set_inside(X, weights, fixed, state, leaf, mask)
            for i in range(kept):
                state.sphere_leaves[i] = state.near_leaves[i]
            counters[SPHERE_LEAF_COUNT] = kept

            if phase == _MOVE:
                if write_group_mean(state.sums, fixed, 0, state.path, step + 1) == 0:
                    counters[PHASE], counters[STEP] = _RETURN, max(step - 1, 0)
                    continue
                repeat_step = _find_earlier_step(state.path, step + 1)
                if repeat_step <= 0 and repeat_step != step:
                    counters[STEP] = step + 1
                    if has_embedding or step + 2 == len(state.path):
                        return NEEDS_POINT
                    continue
                if repeat_step != step:
                    counters[PHASE], counters[EARLIER] = _COMPARE, repeat_step - 1
                    continue
            elif phase == _COMPARE and changes:
                # Two sets share a mean, so the repeat comes a step later.
                counters[PHASE], counters[STEP] = _RETURN, earlier + 1
                continue

            count = _form_clump(rows, state)
            if by_density:
                counters[NEAR_COUNT] = _find_leaves(code, params, limit, tree, state)
                work = count * counters[NEAR_COUNT]
                if work * rows.shape[1] > _MAX_SERIAL_WORK or count > len(state.packed) * LEAF_SIZE:
                    return NEEDS_COUNTS
                _lower_counts(code, params, limit, tree, first_leaf, quantized_weights, state)
                budget -= work
        return PAUSED

    return run_loop
