"""Connected components of the graph that joins rows within a radius. No edge is stored."""

from iadgpu._core.arrays import Array, create_range, get_namespace, put_rows, take_rows
from iadgpu._kernels.structures import INVALID_INDEX, LEAF_SIZE, UNION
from iadgpu._ops.reductions.groups import compute_group_min, find_roots
from iadgpu._ops.search.bvh import build_tree
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.search.neighbors import (
    find_search_duplicates,
    get_tile_kernels,
    make_radius_bounds,
)
from iadgpu._ops.search.shortlist import iter_search_blocks


def find_radius_components(index: SearchIndex, limit: float) -> Array:
    """Return the lowest row index in each row's component. An edge has rdist ≤ `limit`."""
    if get_tile_kernels(index):
        return _find_by_tiles(index, limit)
    if grid := index.get_grid(limit):
        components = index.get_kernels("grid").find_components(
            grid, make_radius_bounds(index, index, limit)
        )
        return _find_lowest_rows(components, grid.order)
    if index.get_kernels("components"):
        return _find_by_tree(index, limit)
    return _find_by_blocks(index, limit)


def _find_by_blocks(index: SearchIndex, limit: float) -> Array:
    xp, n = get_namespace(index.rows), len(index)
    min_rows = create_range(index.rows, n)
    for block, rdists in iter_search_blocks(index, index, limit=limit):
        is_edge = (rdists <= limit) & (min_rows[block, None] != min_rows)
        edges = xp.nonzero(xp.reshape(is_edge, (-1,)))[0]
        a, b = take_rows(min_rows[block], edges // n), take_rows(min_rows, edges % n)
        while a.shape[0]:  # Link each root to the lowest root that it has an edge to.
            new_parents = compute_group_min(xp.minimum(a, b), xp.maximum(a, b), n, INVALID_INDEX)
            min_rows = find_roots(xp.minimum(new_parents, min_rows))
            a, b = take_rows(min_rows, a), take_rows(min_rows, b)
            unmerged = xp.nonzero(a != b)[0]
            a, b = take_rows(a, unmerged), take_rows(b, unmerged)
    return min_rows


def _create_forest(index: SearchIndex) -> Array:
    xp = get_namespace(index.rows)
    return xp.arange(len(index) + -len(index) % LEAF_SIZE, dtype=xp.int32)


def _find_by_tree(index: SearchIndex, limit: float) -> Array:
    n, tree = len(index), index.tree
    union_neighbors, parent = index.get_kernels("components").union_neighbors, _create_forest(index)
    radius_bounds = make_radius_bounds(index, index, limit)
    # Linking rows adjacent on the curve connects most of a dense region, which the traversal then
    # skips.
    union_neighbors(tree, index.metric_spec, radius_bounds, parent, None)
    parent = find_roots(parent)
    union_neighbors(
        tree,
        index.metric_spec,
        radius_bounds,
        parent,
        build_tree(parent[:n, None], create_range(parent, n)),
    )
    return _find_lowest_rows(find_roots(parent[:n]), tree.order)


def _find_lowest_rows(components: Array, order: Array) -> Array:
    """Return the lowest row of each row's component, given that of each row `order[i]`."""
    xp = get_namespace(components)
    min_rows = take_rows(
        compute_group_min(order, components, components.shape[0], INVALID_INDEX), components
    )
    return put_rows(xp.empty_like(min_rows), order, min_rows)


def _find_by_tiles(index: SearchIndex, limit: float) -> Array:
    xp = get_namespace(index.rows)
    if duplicates := find_search_duplicates(index, index):
        min_rows = take_rows(
            duplicates.first_rows, _find_by_tiles(index.take_subset(duplicates.first_rows), limit)
        )
        return take_rows(min_rows, duplicates.group_indices)
    rows, parent = index.quantize_rows(index.normalization), _create_forest(index)
    get_tile_kernels(index).search_tiles(UNION, rows, rows, index.metric_spec, parent, limit=limit)
    return xp.astype(find_roots(parent[: len(index)]), xp.int64)
