"""High-dimensional neighbour searches: float16 products prune pairs, float64 decides the rest."""

import triton.language as tl

from iadgpu._kernels import structures
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cuda.forest import find_root, union_sets
from iadgpu._kernels.cuda.helpers.edge_costs import (
    bound_tile_costs,
    compute_edge_costs,
    load_cost_values,
)
from iadgpu._kernels.cuda.helpers.heap import (
    any_lane,
    clear_heaps,
    is_better_pair,
    load_pair,
    replace_top,
    sort_heaps,
)
from iadgpu._kernels.cuda.helpers.lists import get_list_length, load_entries
from iadgpu._kernels.cuda.launch import count_blocks, jit, launch_kernel
from iadgpu._kernels.cuda.metrics import compute_row_rdists, get_metric_params
from iadgpu._kernels.cuda.rows import INF
from iadgpu._kernels.cuda.tiles import (
    FAR,
    ROUNDING_MARGIN,
    compute_min_rdists,
    get_product_constants,
    load_first_step,
    pack_keys,
)
from iadgpu._kernels.structures import PLAIN_EDGE_COST, EdgeCost, MetricSpec, QuantizedRows, RowList
from iadgpu._kernels.tuning import CUDA

ADD = tl.constexpr(structures.ADD)
NEAREST = tl.constexpr(structures.NEAREST)
NEAREST_OTHER = tl.constexpr(structures.NEAREST_OTHER)
UNION = tl.constexpr(structures.UNION)
INT64_MAX = tl.constexpr(structures.INT64_MAX)


@jit
def _bound_above(scaled: Array) -> Array:
    """Return `scaled` rounded up to float32, and capped below the padding's lower bound."""
    return tl.minimum(scaled.to(tl.float32) * (1 + ROUNDING_MARGIN), 1e37)


@jit
def _may_be_disjoint(parent: Array, rows: Array, columns: Array) -> Array:
    """Return False only for pairs in one set. Grandparents are nearly always the roots."""
    row_roots = tl.load(parent + tl.load(parent + rows, volatile=True), volatile=True)
    column_roots = tl.load(parent + tl.load(parent + columns, volatile=True), volatile=True)
    return row_roots[:, None] != column_roots[None, :]


@jit
def _search_kernel(
    params: Array,
    X: Array,
    values: Array,
    norm_bounds: Array,
    error_bounds: Array,
    row_list: Array,
    length: Array,
    n: Array,
    Y: Array,
    data: Array,
    data_norm_bounds: Array,
    data_error_bounds: Array,
    m: Array,
    strips: Array,
    squared_scale: Array,
    limit: Array,
    weights: Array,
    upper: Array,
    cost_values: Array,
    out: Array,
    rdists: Array,
    k: Array,
    REDUCTION: tl.constexpr,
    COST: tl.constexpr,
    CODE: tl.constexpr,
    D: tl.constexpr,
    WIDTH: tl.constexpr,
    STEP: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    KEEPS_BEST: tl.constexpr = (REDUCTION == NEAREST) | (REDUCTION == NEAREST_OTHER)
    count, n_columns, split = get_list_length(length, n), m.to(tl.int32), strips.to(tl.int32)
    for start in range(tl.program_id(0) // split * ROWS, count, tl.num_programs(0) // split * ROWS):
        rows, mask = load_entries(row_list, start, count, ROWS)
        row_pointers, row_norm_bounds = values + rows * WIDTH, tl.load(norm_bounds + rows)
        head = load_first_step(row_pointers, STEP)
        row_values = load_cost_values(COST, cost_values, rows)
        if KEEPS_BEST:
            heap_indices, heap_rdists = out + rows * k, rdists + rows * k
            clear_heaps(heap_indices, heap_rdists, k, mask)
            max_distance = (
                tl.full((ROWS,), INF, tl.float32) if upper is None else tl.load(upper + rows)
            )
            bound = tl.where(mask, _bound_above(max_distance * max_distance), -INF)
        else:
            results = tl.full((ROWS,), 0 if REDUCTION == ADD else INT64_MAX, tl.int64)
            bound = tl.where(mask, _bound_above(limit * squared_scale), -INF)
            row_error_bounds = tl.load(error_bounds + rows)
            inner = tl.minimum((limit * squared_scale).to(tl.float32) * (1 - ROUNDING_MARGIN), 1e37)

        # For UNION, visit each pair only once.
        end = tl.minimum(start + ROWS, n_columns) if REDUCTION == UNION else n_columns
        for offset in range(tl.program_id(0) % split * COLUMNS, end, split * COLUMNS):
            columns, column_mask = load_entries(None, offset, n_columns, COLUMNS)
            lower_bounds = compute_min_rdists(
                head,
                row_pointers,
                row_norm_bounds,
                data,
                data_norm_bounds,
                offset,
                WIDTH,
                STEP,
                COLUMNS,
            )
            column_values = load_cost_values(COST, cost_values, columns)
            lower_bounds = bound_tile_costs(
                COST, lower_bounds, row_values, column_values, squared_scale
            )
            is_candidate = lower_bounds <= bound[:, None]
            if REDUCTION == NEAREST_OTHER:
                groups = tl.load(weights + columns)[None, :]
                is_candidate &= column_mask[None, :] & (tl.load(weights + rows)[:, None] != groups)
            elif REDUCTION == UNION:
                is_candidate &= _may_be_disjoint(out, rows, columns)
            elif REDUCTION != NEAREST:
                is_certain = (
                    lower_bounds
                    + row_error_bounds[:, None]
                    + tl.load(data_error_bounds + columns)[None, :]
                    < inner
                )
                is_candidate &= ~is_certain
                if weights is None:
                    results += tl.sum(is_certain.to(tl.int32), 1)
                elif REDUCTION == ADD:
                    results += tl.sum(
                        tl.where(is_certain, tl.load(weights + columns)[None, :], 0), 1
                    )
                else:
                    hit_values = tl.where(
                        is_certain, tl.load(weights + columns)[None, :], INT64_MAX
                    )
                    results = tl.minimum(results, tl.min(hit_values, 1))
            # Each round recomputes every row's undecided pair with the lowest bound.
            keys = tl.where(is_candidate, pack_keys(lower_bounds), FAR)
            key = tl.min(keys, 1)
            while any_lane(key < FAR):
                active, j = key < FAR, (offset + (key & (COLUMNS - 1))).to(tl.int64)
                exact = compute_row_rdists(CODE, params, X + rows * D, Y + j * D, active, D)
                keys = tl.where(keys == key[:, None], FAR, keys)
                if KEEPS_BEST:
                    other_values = load_cost_values(COST, cost_values, tl.where(active, j, 0))
                    exact = compute_edge_costs(COST, exact, row_values, other_values)
                    worst, worst_index = load_pair(heap_indices, heap_rdists, 0, active)
                    better = is_better_pair(exact, j, worst, worst_index)
                    replace_top(heap_indices, heap_rdists, k, exact, j.to(tl.int32), better)
                    bound = tl.minimum(
                        bound, _bound_above(tl.load(heap_rdists, mask, 0) * squared_scale)
                    )
                    beyond = (keys & -COLUMNS) > bound.to(tl.int32, bitcast=True)[:, None]
                    keys = tl.where(beyond, FAR, keys)
                elif REDUCTION == UNION:
                    row_ids = rows.to(tl.int32)
                    union_sets(
                        out, row_ids, tl.where(active & (exact <= limit), j.to(tl.int32), row_ids)
                    )
                    roots = find_root(out, columns.to(tl.int32))
                    keys = tl.where(find_root(out, row_ids)[:, None] == roots[None, :], FAR, keys)
                else:
                    hit = active & (exact <= limit)
                    if weights is None:
                        results += hit.to(tl.int64)
                    elif REDUCTION == ADD:
                        results += tl.load(weights + j, hit, 0)
                    else:
                        results = tl.minimum(results, tl.load(weights + j, hit, INT64_MAX))
                key = tl.min(keys, 1)

        if KEEPS_BEST:
            sort_heaps(heap_indices, heap_rdists, k, mask)
        elif REDUCTION == ADD:
            tl.atomic_add(out + rows, results, mask, "relaxed")
        elif REDUCTION != UNION:
            tl.atomic_min(out + rows, results, mask, "relaxed")


def search_tiles(
    reduction: int,
    queries: QuantizedRows,
    data: QuantizedRows,
    metric_spec: MetricSpec,
    out: Array,
    *,
    limit: float = 0.0,
    values: Array | None = None,
    rdists: Array | None = None,
    row_list: RowList | None = None,
    upper: Array | None = None,
    edge_cost: EdgeCost = PLAIN_EDGE_COST,
) -> None:
    """Reduce over the rows of `data` for each query, or for those in `row_list`.

    ADD and MIN_VALUE reduce the `values` (None: ones) of the rows with rdist ≤ `limit` into `out`
    (n,). NEAREST fills `out` and `rdists` (n, k); `upper` may bound each k-th distance, in
    normalized units. NEAREST_OTHER is NEAREST with k = 1 under `edge_cost`, among the rows whose
    `values` differ. UNION merges rows within `limit` in the union-find forest `out`, which is
    padded to full leaves. For these last two, `queries` must be `data`.
    """
    (n, d), m, width = queries.rows.shape, len(data.rows), data.values.shape[1]
    tile, resident = CUDA.search_tile, CUDA.resident_programs
    programs = min(
        count_blocks(n if row_list is None else len(row_list.indices), tile.rows), 2 * resident
    )
    if not programs:
        return
    # With few queries, programs split the data too, unless they keep heaps.
    strips = (
        1
        if rdists is not None
        else min(count_blocks(m, tile.columns), count_blocks(resident, programs))
    )
    query_args = (
        queries.rows,
        queries.values,
        queries.norm_lower_bounds,
        queries.error_bounds,
        *(row_list or (None, None)),
        n,
    )
    data_args = (
        data.rows,
        data.values,
        data.norm_lower_bounds,
        data.error_bounds,
        m,
        strips,
        data.normalization.scale**2,
    )
    results = limit, values, upper, edge_cost.values, out, rdists, out.size // n
    args = get_metric_params(out, metric_spec), *query_args, *data_args, *results
    constants = {"COST": edge_cost.kind, "CODE": metric_spec.code, "D": d, **tile.get_constants()}
    launch_kernel(
        _search_kernel,
        programs * strips,
        *args,
        REDUCTION=reduction,
        **constants,
        **get_product_constants(width),
    )
