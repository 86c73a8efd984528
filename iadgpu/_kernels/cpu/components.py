"""Union-find over the rows of a BVH that are within a radius, indexed by position in the BVH."""

import functools
from typing import Any

import numpy as np

from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._core.threads import run_parallel
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cpu.forest import find_root, union_sets
from iadgpu._kernels.cpu.helpers.traversal import (
    advance_traversal,
    classify_node,
    find_leaf_hits,
    get_packet_grain,
    start_traversal,
)
from iadgpu._kernels.cpu.lanes import (
    find_lowest_bit,
    load,
    load_item,
    mask_to_bits,
    splat,
    store,
    where,
)
from iadgpu._kernels.cpu.metrics import get_metric_params
from iadgpu._kernels.cpu.tree import get_box_offset, get_prefix_mask
from iadgpu._kernels.structures import BVH, LEAF_SIZE, MetricSpec, RadiusBounds, get_first_group


@jit_inline
def _union_rows(parent: Array, query_roots: Array, root: int, hits: int, begin: int) -> None:
    """Merge the set `root` with the `hits` of the leaf at `begin`, and update `query_roots`."""
    leaf_parents = load(parent, begin, LEAF_SIZE)
    hits &= mask_to_bits(leaf_parents != root)
    while hits:
        other = load_item(parent, begin + find_lowest_bit(hits))
        hits &= mask_to_bits(leaf_parents != other) & (hits - 1)
        other_root = find_root(parent, other)
        if other_root != root:
            roots, new_root = load(query_roots, 0, LEAF_SIZE), union_sets(parent, root, other_root)
            store(query_roots, 0, where((roots == root) | (roots == other_root), new_root, roots))
            root = new_root


@functools.cache
def _build_kernel(code: int, work_dtype: type) -> Any:
    @jit_compile
    def union_range(
        start: int,
        stop: int,
        params: Array,
        tree: BVH,
        first_group: int,
        radius_bounds: RadiusBounds,
        parent: Array,
        min_roots: Array,
        max_roots: Array,
        query_roots: Array,
    ) -> None:
        zero, points, n = splat(work_dtype(0), LEAF_SIZE), tree.points, len(tree.order)
        d, is_local = points.shape[1], len(min_roots) == 0
        for packet in range(start, stop):
            for q in range(LEAF_SIZE):
                query_roots[q] = find_root(parent, packet * LEAF_SIZE + q)
            packet_box = get_box_offset(first_group * LEAF_SIZE + packet, d)
            cursor = start_traversal(tree)
            descend = True
            node, span = packet + 1, LEAF_SIZE
            while True:
                active, is_one_set = get_prefix_mask(n - packet * LEAF_SIZE), False
                if is_local:
                    node -= 1
                    slot = first_group * LEAF_SIZE + node
                    if node < max(packet - 1, 0):
                        break
                else:
                    low, high, outer = tree.low, tree.high, radius_bounds.outer
                    cursor = advance_traversal(
                        code, params, zero, tree, low, high, packet_box, outer, cursor, descend
                    )
                    slot, node, span, _ = cursor
                    # The local pass covered the previous leaf; later leaves find this one.
                    if slot < 0 or node * span >= (packet - 1) * LEAF_SIZE:
                        break
                    is_one_set = load_item(min_roots, slot) == load_item(max_roots, slot)
                    descend = False
                if is_one_set:
                    active &= mask_to_bits(
                        load(query_roots, 0, LEAF_SIZE)
                        != find_root(parent, load_item(min_roots, slot))
                    )
                    if not active:
                        continue
                contained, pending = classify_node(
                    code, params, zero, points, packet, tree, slot, radius_bounds
                )
                pending = (contained | pending) & active
                descend = pending != 0 and span > LEAF_SIZE
                while pending and span == LEAF_SIZE:
                    q = find_lowest_bit(pending)
                    pending &= pending - 1
                    hits = get_prefix_mask(n - node * LEAF_SIZE)
                    if not (contained >> q) & 1:
                        query = packet * d * LEAF_SIZE + q
                        hits &= find_leaf_hits(
                            code, params, zero, points, node, points, query, radius_bounds
                        )
                    _union_rows(
                        parent, query_roots, load_item(query_roots, q), hits, node * LEAF_SIZE
                    )
                    if is_one_set and hits:
                        pending &= mask_to_bits(
                            load(query_roots, 0, LEAF_SIZE) != load_item(query_roots, q)
                        )

    return union_range


def union_neighbors(
    tree: BVH,
    metric_spec: MetricSpec,
    radius_bounds: RadiusBounds,
    parent: Array,
    root_tree: BVH | None,
) -> None:
    """Merge the sets of rows within the radius in `parent`, which is padded to full leaves.

    Without `root_tree`, each leaf is compared with itself and the previous leaf. With a BVH of the
    resulting roots, it is compared with all earlier leaves, except nodes entirely in its own set.
    """
    kernel = _build_kernel(metric_spec.code, np.float32 if radius_bounds.is_float32 else np.float64)
    ranges = (
        (parent[:0],) * 2 if root_tree is None else (root_tree.low.ravel(), root_tree.high.ravel())
    )
    args = (
        get_metric_params(metric_spec),
        tree,
        get_first_group(tree.span, LEAF_SIZE),
        radius_bounds,
        parent,
        *ranges,
    )

    def process_range(start: int, stop: int) -> None:
        kernel(start, stop, *args, np.empty(LEAF_SIZE, np.int32))

    run_parallel(process_range, len(tree.points), get_packet_grain(tree, len(tree.points)))
