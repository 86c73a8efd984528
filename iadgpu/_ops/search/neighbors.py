"""Reductions over the neighbours of each query, without storing neighbour lists.

A query's ball contains the rows whose exact reduced distance (rdist) is at most `limit`; see
`Metric.radius_to_rdist`.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

from iadgpu._core.arrays import (
    Array,
    as_float64,
    create_empty,
    create_full,
    create_range,
    get_namespace,
    is_on_gpu,
    take_rows,
    to_host,
)
from iadgpu._core.memory import get_block_row_count
from iadgpu._kernels.structures import (
    ADD,
    BVH,
    INT64_MAX,
    INVALID_INDEX,
    LEAF_SIZE,
    MIN_VALUE,
    NEAREST,
    MetricSpec,
    QuantizedRows,
    RadiusBounds,
    RowList,
)
from iadgpu._kernels.tuning import get_tuning
from iadgpu._ops.reductions.groups import compute_group_min
from iadgpu._ops.reductions.top_k import find_smallest_per_row
from iadgpu._ops.search.bvh import build_tree
from iadgpu._ops.search.duplicates import DuplicateGroups, find_duplicates
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.search.shortlist import iter_search_blocks

_STRIP_UNIT = 2048  # A multiple of every tile's width.


def get_tile_kernels(index: SearchIndex) -> Any:
    """Return the kernels that search `index` by matrix products, or None if those do not apply."""
    max_features = get_tuning(index.rows).max_tree_features
    is_high_dimensional = index.metric_spec.is_euclidean and index.rows.shape[1] > max_features
    return index.get_kernels("tile_search") if is_high_dimensional else None


def find_search_duplicates(queries: SearchIndex, data: SearchIndex) -> DuplicateGroups | None:
    """Return the duplicate groups of `data` if they remove a quarter of a large tile search.

    A tile search compares all pairs, including those within a group.
    """
    min_rows = get_tuning(data.rows).min_deduplication_rows
    if len(queries) <= min_rows or len(queries) * len(data) <= min_rows**2:
        return None
    duplicates = find_duplicates(data)
    return (
        duplicates if duplicates and 4 * duplicates.first_rows.shape[0] <= 3 * len(data) else None
    )


def sum_in_radius(
    queries: SearchIndex,
    data: SearchIndex,
    limit: float,
    weights: Array | None = None,
    max_count: int = INT64_MAX,
) -> Array:
    """Return the int64 sum of `weights` (None: 1 each) of the `data` in each query's ball.

    `weights` are int64. A query terminates once its sum reaches `max_count`, which is then its
    result.
    """
    xp = get_namespace(data.rows)
    out = create_full(data.rows, len(queries), 0, xp.int64)
    if tile_kernels := get_tile_kernels(data):
        if duplicates := find_search_duplicates(queries, data):
            unique_rows = data.take_subset(duplicates.first_rows)
            if queries is not data:
                return sum_in_radius(
                    queries, unique_rows, limit, duplicates.sum_by_group(weights), max_count
                )
            sums = sum_in_radius(
                unique_rows, unique_rows, limit, duplicates.sum_by_group(weights), max_count
            )
            return take_rows(sums, duplicates.group_indices)
        quantized_queries, quantized_data = _quantize_pair(queries, data)
        n_strips = get_tuning(out).count_strips if max_count < INT64_MAX else 1
        step = _STRIP_UNIT * (1 + len(data) // (_STRIP_UNIT * n_strips))
        for start in range(0, len(data), step):
            strip = _slice_quantized_rows(quantized_data, start, step)
            values = None if weights is None else weights[start:]
            row_list = RowList.from_mask(out < max_count) if start else None
            tile_kernels.search_tiles(
                ADD,
                quantized_queries,
                strip,
                data.metric_spec,
                out,
                limit=limit,
                values=values,
                row_list=row_list,
            )
    elif queries is data and (grid := data.get_grid(limit)):
        values = None if weights is None else take_rows(weights, grid.order)
        data.get_kernels("grid").sum_neighbors(
            grid, make_radius_bounds(data, data, limit), values, max_count, out
        )
        data.drop_grid()
        return out
    elif kernels := data.get_kernels("radius"):
        prefix_sums = None
        if weights is not None:
            prefix_sums = xp.cumulative_sum(
                take_rows(weights, data.tree.order), include_initial=True
            )
        trees, radius_bounds = (queries.tree, data.tree), make_radius_bounds(queries, data, limit)
        kernels.reduce_in_radius(
            ADD, *trees, data.metric_spec, radius_bounds, prefix_sums, None, out, max_count
        )
        return out
    elif weights is None:
        out = _reduce_by_blocks(
            queries, data, limit, lambda t: xp.count_nonzero(t <= limit, axis=1)
        )
    else:
        out = _reduce_by_blocks(
            queries, data, limit, lambda t: xp.sum(xp.where(t <= limit, weights, 0), axis=1)
        )
    return xp.minimum(out, max_count)


def sum_weights_in_radius(
    queries: SearchIndex, data: SearchIndex, limit: float, weights: Array | None
) -> Array:
    """Return `sum_in_radius` for float64 `weights`. The sums do not depend on the row order."""
    if weights is None:
        return sum_in_radius(queries, data, limit)
    parts = [
        as_float64(sum_in_radius(queries, data, limit, limb)) * unit
        for limb, unit in _split_limbs(weights)
    ]
    return sum(reversed(parts), create_full(weights, len(queries), 0, weights.dtype))


def _split_limbs(weights: Array) -> Iterator[tuple[Array, float]]:
    """Yield `(limb, unit)` with Σ limb·unit = `weights`. No sum of an int64 limb overflows."""
    xp, bits = get_namespace(weights), 62 - weights.shape[0].bit_length()
    while (max_weight := float(to_host(xp.max(weights)))) > 0:
        unit = math.ldexp(1.0, max(math.frexp(max_weight)[1] - bits, -1074))
        limb = xp.floor(weights / unit)
        yield xp.astype(limb, xp.int64), unit
        weights = weights - limb * unit


def find_min_in_radius(
    queries: SearchIndex, data: SearchIndex, limit: float, values: Array, initial_values: Array
) -> Array:
    """Return the minimum of each query's initial value and the `values` of `data` in its ball.

    All are int64. Low `initial_values` save work, since rows with higher values are pruned.
    """
    xp = get_namespace(data.rows)
    out = xp.asarray(initial_values, copy=True)
    if tile_kernels := get_tile_kernels(data):
        if duplicates := find_search_duplicates(queries, data):
            min_values = compute_group_min(
                values, duplicates.group_indices, duplicates.first_rows.shape[0], INT64_MAX
            )
            return find_min_in_radius(
                queries, data.take_subset(duplicates.first_rows), limit, min_values, initial_values
            )
        tile_kernels.search_tiles(
            MIN_VALUE,
            *_quantize_pair(queries, data),
            data.metric_spec,
            out,
            limit=limit,
            values=values,
        )
    elif kernels := data.get_kernels("radius"):
        value_tree = build_tree(values[:, None], data.tree.order)
        radius_bounds = make_radius_bounds(queries, data, limit)
        kernels.reduce_in_radius(
            MIN_VALUE,
            queries.tree,
            data.tree,
            data.metric_spec,
            radius_bounds,
            value_tree.points,
            value_tree.low,
            out,
        )
    else:
        results = _reduce_by_blocks(
            queries, data, limit, lambda t: xp.min(xp.where(t <= limit, values, INT64_MAX), axis=1)
        )
        return xp.minimum(initial_values, results)
    return out


def find_k_nearest(queries: SearchIndex, data: SearchIndex, k: int) -> tuple[Array, Array]:
    """Return int64 indices and exact rdists (n, k) of the `k` ≤ len(data) nearest rows, sorted.

    Ties take the lowest index.
    """
    xp = get_namespace(data.rows)
    if not (kernels := data.get_kernels("nearest")):
        blocks = iter_search_blocks(queries, data, k=k)
        results = (find_smallest_per_row(block, k) for _, block in blocks)
        block_indices, block_rdists = zip(*results, strict=True)
        return xp.concat(block_indices), xp.concat(block_rdists)
    if get_tile_kernels(data) and (deduplicated := _search_duplicate_groups(queries, data, k)):
        return deduplicated
    indices = create_empty(data.rows, (len(queries), k), xp.int64)
    rdists = create_empty(data.rows, (len(queries), k), xp.float64)
    if tile_kernels := get_tile_kernels(data):
        tile_kernels.search_tiles(
            NEAREST, *_quantize_pair(queries, data), data.metric_spec, indices, rdists=rdists
        )
    else:
        kernels.find_k_nearest(*_get_search_trees(queries, data), indices, rdists)
    return indices, rdists


def iter_own_neighbors(index: SearchIndex, k: int) -> Iterator[tuple[Array, Array, Array]]:
    """Yield `find_k_nearest(index, index, k)` in blocks: row indices (b,) and their two results."""
    X, n, xp = index.rows, len(index), get_namespace(index.rows)
    # Blocks follow the tree's order, so that each is compact in space.
    order = index.tree.order if index.get_kernels("nearest") else create_range(X, n)
    step = LEAF_SIZE * (1 + get_block_row_count(X, 8 * k) // LEAF_SIZE)
    for start in range(0, n, step):
        rows = xp.asarray(order[start : min(start + step, n)], copy=True)
        queries = SearchIndex(take_rows(X, rows), index.metric_spec, in_order=True)
        if has_cpu_tree_search(index):
            first_leaf = start // LEAF_SIZE
            yield rows, *search_cpu_tree(queries, index, k, xp.float64, first_leaf=first_leaf)
        else:
            yield rows, *find_k_nearest(queries, index, k)


def has_cpu_tree_search(data: SearchIndex) -> bool:
    """Return whether `find_k_nearest` searches `data` with the CPU's tree kernel."""
    has_kernel = bool(data.get_kernels("nearest")) and not is_on_gpu(data.rows)
    return has_kernel and not get_tile_kernels(data)


def search_cpu_tree(
    queries: SearchIndex, data: SearchIndex, k: int, dtype: Any, **options: Any
) -> tuple[Array, Array]:
    """`find_k_nearest` where `has_cpu_tree_search`, with the `options` of `cpu/nearest.py`."""
    shape, xp = (len(queries), k), get_namespace(data.rows)
    out = create_empty(data.rows, shape, xp.int64), create_empty(data.rows, shape, dtype)
    data.get_kernels("nearest").find_k_nearest(*_get_search_trees(queries, data), *out, **options)
    return out


def _get_search_trees(
    queries: SearchIndex, data: SearchIndex
) -> tuple[BVH, BVH, MetricSpec, Array]:
    """Return the leading arguments of the kernels' `find_k_nearest`."""
    work, is_self = len(queries) * data.rows.size, queries is data
    if len(data) <= 4 * LEAF_SIZE and work <= get_tuning(data.rows).max_unindexed_work:
        data = SearchIndex(data.rows, data.metric_spec, in_order=True)
        queries = data if is_self else SearchIndex(queries.rows, data.metric_spec, in_order=True)
    return queries.tree, data.tree, data.metric_spec, data.min_row_indices


def find_nearest_within(
    queries: SearchIndex, data: SearchIndex, limit: float
) -> tuple[Array, Array]:
    """Return the int64 index of each query's nearest row in its ball, and whether it has one.

    Ties take the lowest index. For an empty ball, the index is that of an arbitrary row.
    """
    xp = get_namespace(data.rows)
    if grid := data.get_grid(limit):
        indices = create_empty(data.rows, len(queries), xp.int64)
        data.get_kernels("grid").find_nearest(grid, queries.rows, limit, indices)
        return xp.maximum(indices, 0), indices >= 0
    if has_cpu_tree_search(data):  # It can start with the radius as its bound.
        indices = search_cpu_tree(queries, data, 1, xp.float64, max_rdist=limit)[0][:, 0]
        return indices * (indices != INVALID_INDEX), indices != INVALID_INDEX
    indices, rdist = find_k_nearest(queries, data, 1)
    return indices[:, 0], rdist[:, 0] <= limit


def _search_duplicate_groups(
    queries: SearchIndex, data: SearchIndex, k: int
) -> tuple[Array, Array] | None:
    """Search only the first `k` rows of each duplicate group. Return None if that saves little."""
    if not (duplicates := find_search_duplicates(queries, data)):
        return None
    xp, (order, offsets) = get_namespace(data.rows), duplicates.get_members()
    kept_rows = xp.sort(
        order[
            create_range(order, len(data))
            - take_rows(offsets, take_rows(duplicates.group_indices, order))
            < k
        ]
    )
    if 4 * kept_rows.shape[0] > 3 * len(data):
        return None
    indices, rdists = find_k_nearest(queries, data.take_subset(kept_rows), k)
    return xp.reshape(take_rows(kept_rows, xp.reshape(indices, (-1,))), indices.shape), rdists


def make_radius_bounds(queries: SearchIndex, data: SearchIndex, limit: float) -> RadiusBounds:
    """Return `limit` with the interval around it in which a float32 rdist is inconclusive."""
    xp, error = get_namespace(data.rows), data.metric_spec.get_float32_error(data.rows.shape[1])
    is_float64 = xp.float64 in (queries.rows.dtype, data.rows.dtype)
    if is_float64 or error >= 1 or not 1e-30 < limit < 1e30:
        return RadiusBounds(limit, limit, limit, is_float32=False)
    return RadiusBounds(limit, limit * (1 - error), limit * (1 + error), is_float32=True)


def _quantize_pair(queries: SearchIndex, data: SearchIndex) -> tuple[QuantizedRows, QuantizedRows]:
    normalization = max(data, queries, key=len).normalization
    return queries.quantize_rows(normalization), data.quantize_rows(normalization)


def _slice_quantized_rows(data: QuantizedRows, start: int, count: int) -> QuantizedRows:
    rest = (None if x is None else x[start : start + count] for x in data[2:])
    return QuantizedRows(data.rows[start : start + count], data.normalization, *rest)


def _reduce_by_blocks(
    queries: SearchIndex, data: SearchIndex, limit: float, reduce: Callable[[Array], Array]
) -> Array:
    return get_namespace(data.rows).concat(
        [reduce(block) for _, block in iter_search_blocks(queries, data, limit=limit)]
    )
