"""Sequential minimal optimisation with second-order pair selection (Fan, Chen and Lin 2005).

It initialises the active set method: its steps are much cheaper, and it moves most multipliers to
their final bounds.
"""

import numpy as np

from iadgpu._core.arrays import Array
from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._kernels.cpu.find import find_index
from iadgpu._kernels.cpu.lanes import (
    lane_max,
    lane_min,
    load,
    load_item,
    maximum,
    minimum,
    splat,
    store,
    where,
)
from iadgpu.svm._dual import DualState, get_max_step, move_multiplier

WIDTH = 16  # A block's size must be a multiple of this.


@jit_inline
def _update_bound_masks(dual: DualState, i: int, up: Array, down: Array) -> None:
    up[i] = 0 if dual.beta[i] < dual.high[i] else -np.inf
    down[i] = 0 if dual.beta[i] > dual.low[i] else np.inf


@jit_compile
def _run_steps(
    K: Array, dual: DualState, target_violation: float, max_steps: int, work: Array
) -> int:
    n, negative_gradient, diagonal, up, down, scores = (
        len(K),
        dual.negative_gradient,
        work[0],
        work[1],
        work[2],
        work[3],
    )
    min_curvature = 1e-300
    for i in range(n):
        _update_bound_masks(dual, i, up, down)
        diagonal[i], min_curvature = K[i, i], max(min_curvature, 1e-14 * abs(K[i, i]))
    i, j, step_size = 0, 0, 0.0
    for step in range(max_steps + 1):
        max_ups, min_downs = splat(-np.inf, WIDTH), splat(np.inf, WIDTH)
        for offset in range(0, n, WIDTH):
            change = (load(K, i * n + offset, WIDTH) - load(K, j * n + offset, WIDTH)) * step_size
            gradients = load(negative_gradient, offset, WIDTH) - change
            up_gradients = gradients + load(up, offset, WIDTH)
            store(negative_gradient, offset, gradients)
            store(scores, offset, up_gradients)
            max_ups, min_downs = (
                maximum(max_ups, up_gradients),
                minimum(min_downs, gradients + load(down, offset, WIDTH)),
            )
        max_up = lane_max(max_ups)
        if step == max_steps or not max_up - lane_min(min_downs) > target_violation:
            return step

        i, best = find_index(scores, n, max_up), splat(0.0, WIDTH)
        for offset in range(0, n, WIDTH):
            violations = max_up - (
                load(negative_gradient, offset, WIDTH) + load(down, offset, WIDTH)
            )
            curvatures = (
                load(diagonal, offset, WIDTH)
                + load_item(diagonal, i)
                - load(K, i * n + offset, WIDTH) * 2
            )
            gains = where(
                violations > 0, violations * violations / maximum(curvatures, min_curvature), -1.0
            )
            store(scores, offset, gains)
            best = maximum(best, gains)
        j = find_index(scores, n, lane_max(best))
        step_size = (max_up - negative_gradient[j]) / max(
            diagonal[i] + diagonal[j] - 2 * K[i, j], min_curvature
        )
        step_size = min(step_size, get_max_step(dual, i, 1.0), get_max_step(dual, j, -1.0))
        move_multiplier(dual, i, step_size)
        move_multiplier(dual, j, -step_size)
        _update_bound_masks(dual, i, up, down)
        _update_bound_masks(dual, j, up, down)
    return max_steps


def run_smo(K: np.ndarray, dual: DualState, target_violation: float, max_steps: int) -> int:
    """Reduce the violation of `dual` to `target_violation` in place. Return the step count."""
    return _run_steps(K, dual, target_violation, max_steps, np.empty((4, len(K))))
