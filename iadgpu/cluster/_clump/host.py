"""Clump search one sphere at a time, on the host: the driver of the compiled loop."""

import numpy as np

from iadgpu._core.arrays import Array, to_host
from iadgpu._kernels.cpu.metrics import get_metric_params
from iadgpu._kernels.structures import BVH, LEAF_SIZE, get_first_group
from iadgpu._ops.reductions.sums import FixedPointRows
from iadgpu.cluster._clump import loop as loop
from iadgpu.cluster._clump.state import Clumps, Sphere, UnassignedRows

_BUDGET = 1 << 23  # Leaves × features per call of the compiled loop: under 0.1 s.
_PACKED_ROWS = 1024
_FIRST_STEPS = 64
_COMPACTED_FROM = 4096  # A smaller tree is not worth rebuilding.


def form_clumps_sequentially(unassigned: UnassignedRows, sphere: Sphere, clumps: Clumps) -> None:
    """Assign every row of `unassigned` to a clump, on the host."""
    unassigned = _copy_pool_to_host(unassigned)
    while unassigned.size:
        # A leaf costs as much with one row as with 32, so the rows are compacted periodically.
        min_rows = unassigned.size // 2 if unassigned.size >= _COMPACTED_FROM else 0
        unassigned = _form_clumps_until(min_rows, unassigned, sphere, clumps)


def _copy_pool_to_host(unassigned: UnassignedRows) -> UnassignedRows:
    def copy_to_host(x: Array) -> Array:
        x = to_host(x)
        # Numba has no float16, and would compile again for a read-only array.
        return np.require(x, np.float32 if x.dtype == np.float16 else x.dtype, ["C", "W"])

    X, weights, fixed = unassigned.fixed_point_rows
    fixed = fixed._replace(scales=copy_to_host(fixed.scales))
    fixed_point_rows = FixedPointRows(
        copy_to_host(X), None if weights is None else copy_to_host(weights), fixed
    )
    rows = fixed_point_rows.rows if unassigned.rows is X else copy_to_host(unassigned.rows)
    quantized_weights = None if unassigned.weights is None else copy_to_host(unassigned.weights)
    return UnassignedRows(
        copy_to_host(unassigned.ids),
        rows,
        fixed_point_rows,
        quantized_weights,
        copy_to_host(unassigned.keys),
        unassigned.by_density,
    )


def _form_clumps_until(
    min_rows: int, unassigned: UnassignedRows, sphere: Sphere, clumps: Clumps
) -> UnassignedRows:
    """Form clumps until at most `min_rows` rows remain, and return those."""
    metric_spec, has_embedding = sphere.metric.metric_spec, sphere.metric.embedding is not None
    tree = sphere.build_index(unassigned.rows).tree
    state = _create_state(unassigned, tree, has_embedding)
    counters, remaining = state.counters, unassigned.size
    X, weights, fixed = unassigned.fixed_point_rows
    run_loop = loop.build_clump_loop(metric_spec.code)
    arguments = (
        get_metric_params(metric_spec),
        sphere.limit,
        tree,
        get_first_group(tree.span, LEAF_SIZE) * LEAF_SIZE,
        unassigned.rows,
        X,
        np.empty(0) if weights is None else weights,
        fixed,
        np.empty(0, np.int64) if unassigned.weights is None else unassigned.weights,
        unassigned.by_density,
        has_embedding,
    )
    while remaining > min_rows:
        status = run_loop(*arguments, state, min_rows, max(1, _BUDGET // unassigned.rows.shape[1]))
        if status == loop.NEEDS_POINT:
            state = _prepare_step(state, sphere)
        elif status == loop.NEEDS_COUNTS:
            _lower_counts(state, unassigned, sphere)
        clumps.report(remaining - int(counters[loop.REMAINING_COUNT]))
        remaining = int(counters[loop.REMAINING_COUNT])

    keys, labels = state.keys[: unassigned.size], state.labels
    centers = state.centers[: counters[loop.CLUMP_COUNT]].copy()
    del state, tree, arguments  # With the next subset, they would exceed the memory budget.
    assigned = np.flatnonzero(keys == loop.ASSIGNED_KEY)
    clumps.add_clumps(unassigned.ids[assigned], labels[assigned], centers)
    return unassigned._replace(keys=keys).take_subset(np.flatnonzero(keys != loop.ASSIGNED_KEY))


def _create_state(
    unassigned: UnassignedRows, tree: BVH, has_embedding: bool
) -> loop.ClumpLoopState:
    n, d = unassigned.fixed_point_rows.rows.shape
    leaves, e, _ = tree.points.shape
    keys, ties = np.full((2, leaves * LEAF_SIZE), loop.ASSIGNED_KEY)
    keys[:n], ties[:n] = unassigned.keys, unassigned.ids << 32 | np.arange(n)
    node_keys, node_ties = np.full((2, len(tree.low) * LEAF_SIZE), loop.ASSIGNED_KEY)
    alive = np.full(leaves, 2**LEAF_SIZE - 1)
    alive[-1] >>= leaves * LEAF_SIZE - n
    counters = np.zeros(loop.REMAINING_COUNT + 1, np.int64)
    counters[loop.NEAR_COUNT], counters[loop.REMAINING_COUNT] = leaves, n  # No leaf is ranked yet.
    box, path = np.zeros(e * LEAF_SIZE + 1), np.zeros((_FIRST_STEPS, d))
    return loop.ClumpLoopState(
        counters=counters,
        keys=keys,
        ties=ties,
        node_keys=node_keys,
        node_ties=node_ties,
        unassigned_masks=alive,
        sphere_masks=np.zeros(leaves, np.int64),
        sphere_leaves=np.empty(leaves, np.int64),
        near_leaves=np.arange(leaves),
        members=np.empty(n, np.int64),
        packed=np.zeros((min(leaves, _PACKED_ROWS // LEAF_SIZE), e, LEAF_SIZE)),
        box=box[:-1].reshape(e, LEAF_SIZE),
        high=box[1:].reshape(e, LEAF_SIZE),
        sums=unassigned.fixed_point_rows.create_zero_sums(1),
        path=path,
        points=np.zeros((_FIRST_STEPS, e)) if has_embedding else path,
        labels=np.empty(n, np.int64),
        centers=np.empty((n, d)),
    )


def _prepare_step(state: loop.ClumpLoopState, sphere: Sphere) -> loop.ClumpLoopState:
    """Embed the newest centre, and grow the path buffers if they are full."""
    step, path, points = state.counters[loop.STEP], state.path, state.points
    points[step] = sphere.embed_rows(path[step : step + 1])[0]
    if step + 1 < len(path):
        return state
    extended = np.tile(path, (2, 1))
    return state._replace(
        path=extended, points=extended if points is path else np.tile(points, (2, 1))
    )


def _lower_counts(state: loop.ClumpLoopState, unassigned: UnassignedRows, sphere: Sphere) -> None:
    near = (
        state.near_leaves[: state.counters[loop.NEAR_COUNT], None] * LEAF_SIZE
        + np.arange(LEAF_SIZE)
    ).ravel()
    near = near[state.keys[near] != loop.ASSIGNED_KEY]
    if len(near):
        queries = sphere.build_index(np.take(unassigned.rows, near, axis=0))
        state.keys[near] += unassigned.sum_contributions(
            sphere, queries, state.members[: state.counters[loop.MEMBER_COUNT]]
        )
