"""Each row's change in cost if a candidate replaces a medoid."""

from iadgpu._core.jit import jit_compile
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cpu.lanes import load, load_item, maximum, minimum, store


@jit_compile
def accumulate_swap_costs(
    D: Array, slots: Array, near: Array, second: Array, weights: Array, out: Array
) -> None:
    """Add the rows of `D` (n, b) to `out` (k + 1, b); see `_ops.medoid_swaps`."""
    n, b = D.shape
    shared_offset = (len(out) - 1) * b
    for i in range(n):
        slot_offset = load_item(slots, i) * b
        nearest_distance = load_item(near, i)
        max_loss = second[i] - near[i]
        w = weights[i]
        for j in range(0, b - 3, 4):
            delta = load(D, i * b + j, 4) - nearest_distance
            store(out, shared_offset + j, load(out, shared_offset + j, 4) + minimum(delta, 0.0) * w)
            store(
                out,
                slot_offset + j,
                load(out, slot_offset + j, 4) + minimum(maximum(delta, 0.0), max_loss) * w,
            )
        for j in range(b - b % 4, b):
            out[-1, j] += min(D[i, j] - nearest_distance, 0.0) * w
            out[slots[i], j] += min(max(D[i, j] - nearest_distance, 0.0), max_loss) * w
