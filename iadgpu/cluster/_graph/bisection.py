"""Multilevel minimum bisection of a graph (Karypis and Kumar 1998).

Heavy-edge matching coarsens the graph, greedy growing bisects the coarsest level, and the method of
Fiduccia and Mattheyses (1982) refines the cut at every level. All arithmetic is in integers, so a
seed gives the same result on every platform.
"""

from typing import NamedTuple

import numpy as np

from iadgpu._core.arrays import Array
from iadgpu._core.jit import jit_compile, jit_inline

_COARSEST_VERTEX_COUNT = 32
_GROWTH_COUNT = 4  # Initial bisections of the coarsest graph, from different vertices.
_MAX_PASSES = 8


class CoarseningLevel(NamedTuple):
    """A symmetric graph without loops, in CSR form. Every array is int64."""

    indptr: np.ndarray
    indices: np.ndarray
    edge_weights: np.ndarray
    vertex_weights: np.ndarray


def bisect_graph(graph: CoarseningLevel, seed: int, trial_count: int) -> np.ndarray:
    """Return each vertex's side (bool) in the lightest cut of `trial_count` independent trials.

    Each side has at least a quarter of the vertex weight, where the weights allow it.
    """
    rng, vertex_count = np.random.default_rng(seed), len(graph.vertex_weights)
    total_weight = int(graph.vertex_weights.sum())
    # The heap takes each vertex at most twice by itself, and once for each move of a neighbour.
    heap = np.empty(2 * vertex_count + len(graph.indices) + 1, np.int64)
    scratch = np.empty((4, vertex_count), np.int64)
    trials = (_run_trial(graph, total_weight, rng, heap, scratch) for _ in range(trial_count))
    return min(trials, key=lambda trial: trial[0])[1]


def _run_trial(
    graph: CoarseningLevel, total_weight: int, rng: np.random.Generator, *buffers: np.ndarray
) -> tuple[tuple[int, int], np.ndarray]:
    """Return the score that `_refine_cut` gives a bisection, and its sides."""
    count, min_weight = len(graph.vertex_weights), (total_weight + 3) // 4
    order = rng.permutation(count)
    if count > _COARSEST_VERTEX_COUNT:
        coarse, parents = _coarsen_graph(graph, order, total_weight)
        if len(coarse.vertex_weights) < 0.9 * count:
            sides = _run_trial(coarse, total_weight, rng, *buffers)[1][parents]
            return _refine_cut(*graph, sides, 0, min_weight, *buffers), sides
    # A side grows from one vertex to nearly half the weight, and is then refined.
    candidates, grown_weight = (
        order[:_GROWTH_COUNT, None] == np.arange(count),
        total_weight * 9 // 20,
    )
    scores = [_refine_cut(*graph, s, grown_weight, min_weight, *buffers) for s in candidates]
    return min(scores), candidates[scores.index(min(scores))]


def _coarsen_graph(
    graph: CoarseningLevel, order: np.ndarray, total_weight: int
) -> tuple[CoarseningLevel, np.ndarray]:
    """Return the graph of matched pairs, and the index in it of each vertex of `graph`."""
    vertex_count = len(order)
    indptr, weights, parents, partners, slots = np.empty((5, vertex_count + 1), np.int64)
    indices, edge_weights = np.empty((2, len(graph.indices)), np.int64)
    max_weight = max(2, 3 * total_weight // _COARSEST_VERTEX_COUNT)
    count = _contract_matching(
        *graph, order, max_weight, partners, slots, parents, indptr, indices, edge_weights, weights
    )
    edges = slice(indptr[count])
    coarse = CoarseningLevel(
        indptr[: count + 1], indices[edges], edge_weights[edges], weights[:count]
    )
    return coarse, parents[:vertex_count]


@jit_compile
def _contract_matching(
    indptr: Array,
    indices: Array,
    edge_weights: Array,
    vertex_weights: Array,
    order: Array,
    max_weight: int,
    partners: Array,
    slots: Array,
    parents: Array,
    coarse_indptr: Array,
    coarse_indices: Array,
    coarse_edge_weights: Array,
    coarse_vertex_weights: Array,
) -> int:
    """Pair each vertex, in `order`, along its heaviest free edge. Return the number of pairs."""
    vertex_count = len(order)
    for vertex in range(vertex_count):
        partners[vertex] = slots[vertex] = -1
    for vertex in order:
        if partners[vertex] < 0:
            best, best_weight = vertex, 0
            for edge in range(indptr[vertex], indptr[vertex + 1]):
                other = indices[edge]
                is_free = partners[other] < 0 and edge_weights[edge] > best_weight
                if is_free and vertex_weights[vertex] + vertex_weights[other] <= max_weight:
                    best, best_weight = other, edge_weights[edge]
            partners[vertex], partners[best] = best, vertex
    count = 0
    for vertex in range(vertex_count):
        if partners[vertex] >= vertex:
            parents[vertex] = parents[partners[vertex]] = count
            count += 1
    coarse_indptr[0] = edge_count = 0
    for vertex in range(vertex_count):
        if partners[vertex] < vertex:
            continue
        parent, first_edge = parents[vertex], edge_count
        coarse_vertex_weights[parent] = 0
        for index in range(1 + (partners[vertex] != vertex)):
            member = partners[vertex] if index else vertex
            coarse_vertex_weights[parent] += vertex_weights[member]
            for edge in range(indptr[member], indptr[member + 1]):
                other = parents[indices[edge]]
                if slots[other] >= first_edge:
                    coarse_edge_weights[slots[other]] += edge_weights[edge]
                elif other != parent:
                    slots[other], coarse_indices[edge_count] = edge_count, other
                    coarse_edge_weights[edge_count] = edge_weights[edge]
                    edge_count += 1
        coarse_indptr[parent + 1] = edge_count
    return count


@jit_inline
def _push_key(heap: Array, size: int, key: int) -> int:
    index = size
    while index and heap[(index - 1) >> 1] < key:
        heap[index] = heap[(index - 1) >> 1]
        index = (index - 1) >> 1
    heap[index] = key
    return size + 1


@jit_inline
def _pop_key(heap: Array, size: int) -> int:
    """Remove and return the maximum of `heap[:size]`."""
    top, key, index = heap[0], heap[size - 1], 0
    while 2 * index + 2 < size:
        child = 2 * index + 1
        if child + 2 < size and heap[child + 1] > heap[child]:
            child += 1
        if heap[child] <= key:
            break
        heap[index], index = heap[child], child
    heap[index] = key
    return top


@jit_compile
def _refine_cut(
    indptr: Array,
    indices: Array,
    edge_weights: Array,
    vertex_weights: Array,
    sides: Array,
    initial_weight: int,
    min_weight: int,
    heap: Array,
    scratch: Array,
) -> tuple[int, int]:
    """Improve `sides` in place. Return the lighter side's deficit of weight, and the cut's weight.

    A pass moves boundary vertices by decreasing gain, then undoes the moves after its best state.
    A side needs `min_weight`, or in the first pass `initial_weight` if that is larger.
    """
    gains, degrees, moved_in_pass, moves = scratch[0], scratch[1], scratch[2], scratch[3]
    count = len(sides)
    cut = total_weight = side_weight = deficit = 0
    for vertex in range(count):
        degree = external = 0
        for edge in range(indptr[vertex], indptr[vertex + 1]):
            degree += edge_weights[edge]
            external += edge_weights[edge] * (sides[indices[edge]] != sides[vertex])
        gains[vertex], degrees[vertex], moved_in_pass[vertex] = 2 * external - degree, degree, -1
        cut += external * sides[vertex]
        total_weight += vertex_weights[vertex]
        side_weight += vertex_weights[vertex] * sides[vertex]

    max_idle_moves = min(max(count // 50, 8), 200)
    for pass_index in range(_MAX_PASSES):
        required = min_weight if pass_index else max(min_weight, initial_weight)
        heap_size = move_count = best_move_count = next_vertex = 0
        for vertex in range(count):  # A key encodes the gain and the vertex.
            if gains[vertex] > -degrees[vertex]:
                heap_size = _push_key(heap, heap_size, gains[vertex] * count + vertex)
        deficit = max(0, required - min(side_weight, total_weight - side_weight))
        best_deficit, best_cut, is_undoing = deficit, cut, False
        while not is_undoing or move_count > best_move_count:
            if is_undoing:
                move_count -= 1
                vertex = moves[move_count]
            elif heap_size and move_count - best_move_count < max_idle_moves:
                gain, vertex = divmod(_pop_key(heap, heap_size), count)
                heap_size -= 1
                if gain != gains[vertex] or moved_in_pass[vertex] == pass_index:
                    continue
            elif deficit and next_vertex < count:  # The light side has run out of neighbours.
                heap_size = _push_key(heap, 0, gains[next_vertex] * count + next_vertex)
                next_vertex += 1
                continue
            else:
                is_undoing = True
                continue
            new_weight = side_weight + vertex_weights[vertex] * (1 - 2 * sides[vertex])
            new_deficit = max(0, required - min(new_weight, total_weight - new_weight))
            if not is_undoing and new_deficit > deficit:
                continue
            side_weight, deficit, cut = new_weight, new_deficit, cut - gains[vertex]
            side = not sides[vertex]
            sides[vertex], gains[vertex] = side, -gains[vertex]
            for edge in range(indptr[vertex], indptr[vertex + 1]):
                other = indices[edge]
                gains[other] += edge_weights[edge] * (2 - 4 * (sides[other] == side))
                is_boundary = gains[other] > -degrees[other]
                if is_boundary and not is_undoing and moved_in_pass[other] != pass_index:
                    heap_size = _push_key(heap, heap_size, gains[other] * count + other)
            if not is_undoing:
                moved_in_pass[vertex], moves[move_count] = pass_index, vertex
                move_count += 1
                if deficit < best_deficit or (deficit == best_deficit and cut < best_cut):
                    best_deficit, best_cut, best_move_count = deficit, cut, move_count
        if not best_move_count and required == min_weight:
            break
    return deficit, cut
