"""The single-linkage hierarchy of a spanning tree, in array operations.

A union-find pass over the sorted edges is sequential. Here each round contracts the shortest edge
of every vertex, which at least halves the tree (Sao, Prokopenko and Lebrun-Grandié, 2024). A
contracted edge adds one vertex to a cluster, so such edges form chains in the hierarchy: those of
a vertex that are shorter than its shortest remaining edge, in order of length.
"""

from typing import NamedTuple

from iadgpu._core.arrays import (
    Array,
    create_empty,
    create_full,
    create_range,
    get_namespace,
    put_rows,
    take_rows,
)
from iadgpu._core.parallel import find_indices, map_elements, sort_values
from iadgpu._ops.reductions.groups import compute_group_min, compute_ranks, find_roots


class MergeTree(NamedTuple):
    """Node i is the merge along edge i. Node 0 is the root, and a parent precedes its children."""

    row_parents: Array  # (n,) int32: the first merge of each row
    parents: Array  # (n − 1,) int32; that of the root is 0
    sizes: Array  # (n − 1,) int64: the sum of the weights under each node


def build_merge_tree(first: Array, second: Array, weights: Array) -> MergeTree:
    """Return the hierarchy of n ≥ 2 rows with the int64 `weights` (n,).

    The int32 `first` and `second` (n − 1,) are the rows of each edge, from the longest edge to
    the shortest.
    """
    xp, edge_count = get_namespace(first), first.shape[0]
    edges = create_int32_range(first, edge_count)
    parents, sizes = xp.empty_like(edges), create_empty(edges, edge_count, xp.int64)
    row_parents = shortest = _find_shortest_edges(first, second, edge_count + 1)
    # Contracted edges that are in no chain yet, and the vertex that contains each.
    pending_edges = pending_vertices = edges[:0]
    while edges.shape[0]:
        components, sources, added_weights = _contract_edges(first, second, shortest, weights)
        contracted = take_rows(edges, take_rows(shortest, sources))
        sizes = put_rows(sizes, contracted, added_weights)
        pending_edges = xp.concat([pending_edges, contracted])
        pending_vertices = take_rows(components, xp.concat([pending_vertices, sources]))
        del sources, contracted, added_weights

        first, second = take_rows(components, first), take_rows(components, second)
        kept = find_indices(xp.not_equal, first, second)
        first, second, edges = (take_rows(x, kept) for x in (first, second, edges))
        if edges.shape[0]:
            shortest = _find_shortest_edges(first, second, edges.shape[0] + 1)
            next_merges = take_rows(edges, shortest)
        else:
            next_merges = create_full(edges, 1, -1, xp.int32)

        keys, kept = _select_chained_edges(pending_edges, pending_vertices, next_merges)
        pending_edges, pending_vertices = (
            take_rows(x, kept) for x in (pending_edges, pending_vertices)
        )
        parents, sizes, weights = _link_chains(keys, next_merges, parents, sizes)
    return MergeTree(row_parents, parents, sizes)


def create_int32_range(like: Array, stop: int) -> Array:
    """Return 0, 1, ..., `stop` − 1 as int32, on the device of `like`."""
    xp = get_namespace(like)
    return xp.arange(stop, dtype=xp.int32, device=like.device)


def _find_shortest_edges(first: Array, second: Array, vertex_count: int) -> Array:
    """Return the greatest index of an edge at each vertex."""
    xp, last = get_namespace(first), first.shape[0] - 1
    reversed_edges = map_elements(lambda edges: last - edges, create_int32_range(first, last + 1))
    minimums = (compute_group_min(reversed_edges, x, vertex_count, last) for x in (first, second))
    return map_elements(lambda a, b: last - xp.minimum(a, b), *minimums)


def _select_chained_edges(edges: Array, vertices: Array, next_merges: Array) -> tuple[Array, Array]:
    """Return the sorted keys of the `edges` below their vertex's next merge, and the positions of
    the others."""
    xp = get_namespace(edges)
    is_chained = map_elements(lambda e, v: e > take_rows(next_merges, v), edges, vertices)

    def compute_keys(positions: Array) -> Array:
        high, low = (xp.astype(take_rows(x, positions), xp.int64) for x in (vertices, edges))
        return high << 32 | low

    keys = map_elements(compute_keys, find_indices(lambda mask: mask, is_chained))
    return sort_values(keys), find_indices(xp.logical_not, is_chained)


def _contract_edges(
    first: Array, second: Array, shortest: Array, weights: Array
) -> tuple[Array, Array, Array]:
    """Return `(components, sources, added_weights)` for the `shortest` edge of each vertex.

    `components` is the new index of each vertex. `sources` has one vertex per contracted edge, and
    `added_weights` the weight that this edge adds to its chain.
    """
    xp, vertices = get_namespace(first), create_int32_range(first, shortest.shape[0])
    ends = map_elements(xp.bitwise_xor, first, second)
    neighbors = map_elements(lambda e, v: take_rows(ends, e) ^ v, shortest, vertices)
    is_mutual = map_elements(lambda u, v: take_rows(neighbors, u) == v, neighbors, vertices)
    is_root = map_elements(lambda mask, u, v: mask & (v < u), is_mutual, neighbors, vertices)
    roots, ranks = (
        find_roots(map_elements(xp.where, is_root, vertices, neighbors)),
        compute_ranks(is_root),
    )
    components = map_elements(lambda v: xp.astype(take_rows(ranks, v), xp.int32), roots)
    sources = take_rows(vertices, find_indices(xp.logical_not, is_root))

    def compute_added_weights(v: Array) -> Array:
        other_weights = take_rows(weights, take_rows(neighbors, v))
        return take_rows(weights, v) + xp.where(take_rows(is_mutual, v), other_weights, 0)

    return components, sources, map_elements(compute_added_weights, sources)


def _link_chains(
    keys: Array, next_merges: Array, parents: Array, sizes: Array
) -> tuple[Array, Array, Array]:
    """Return `parents` and `sizes` with the nodes of `keys` set, and the weight of each chain.

    `keys` are the sorted values of vertex·2³² + node. The first node of a vertex is a child of its
    entry in `next_merges`. On entry, `sizes` holds the weight that each node adds.
    """
    xp, nodes = get_namespace(keys), map_elements(lambda x: x & 0xFFFFFFFF, keys)
    vertices = create_range(keys, next_merges.shape[0] + 1)
    starts = map_elements(lambda v: xp.searchsorted(keys, v << 32), vertices)
    previous = xp.roll(xp.astype(nodes, xp.int32), 1)
    parents = put_rows(parents, nodes, put_rows(previous, starts[:-1], xp.maximum(next_merges, 0)))
    running = xp.cumulative_sum(take_rows(sizes, nodes), include_initial=True)
    offsets = take_rows(running, starts)
    totals = map_elements(
        lambda x, sums: take_rows(offsets[1:], x >> 32) - sums, keys, running[:-1]
    )
    sizes = put_rows(sizes, nodes, totals)
    return parents, sizes, offsets[1:] - offsets[:-1]
