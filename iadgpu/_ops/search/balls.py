"""Weighted means of the rows within a radius of each of several centres."""

from iadgpu._core.arrays import Array, create_range, get_namespace, take_rows
from iadgpu._core.memory import get_row_slices
from iadgpu._kernels import get_kernels, get_processor
from iadgpu._kernels.tuning import get_tuning
from iadgpu._ops.reductions.sums import FixedPointRows, compute_means, sum_groups_fixed_point
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.search.neighbors import sum_in_radius

_MASK_BITS = 62


def compute_radius_means(
    centers: Array, data: SearchIndex, limit: float, fixed_rows: FixedPointRows, fallback: Array
) -> tuple[Array, Array]:
    """Return means (b, d) and total weights (b,) of `fixed_rows` around each of `centers`.

    A row of `data` is included if its reduced distance to the centre is at most `limit`. `centers`
    are embedded, in float64. Row i of `fixed_rows` corresponds to row i of `data`, and need not be
    embedded. An empty ball has weight 0 and keeps its row of the float64 `fallback`.
    """
    supports_traversal = (
        data.rows.shape[1] <= get_tuning(centers).max_tree_features
        and data.metric_spec.has_box_bound
    )
    # The CPU has no such kernel: its callers search low-dimensional data one ball at a time.
    if supports_traversal and get_processor(centers) == "cuda" and not fixed_rows.fixed.is_extended:
        sums = fixed_rows.create_zero_sums(centers.shape[0])
        get_kernels(centers, "balls").add_ball_sums(
            centers, data.tree, data.metric_spec, limit, *fixed_rows, sums
        )
    else:
        starts = range(0, centers.shape[0], _MASK_BITS)
        batches = [centers[i : min(i + _MASK_BITS, centers.shape[0]), :] for i in starts]
        sums = get_namespace(centers).concat(
            [_sum_by_masks(c, data, limit, fixed_rows) for c in batches]
        )
    return compute_means(sums, fixed_rows.fixed, fallback)


def _sum_by_masks(
    centers: Array, data: SearchIndex, limit: float, fixed_rows: FixedPointRows
) -> Array:
    """Return fixed-point sums for up to 62 balls, with one radius search.

    Centre i has weight 2**i, so a row's sum is the bit mask of the balls that contain it.
    """
    xp = get_namespace(centers)
    bits = 1 << create_range(centers, centers.shape[0])
    masks = sum_in_radius(data, SearchIndex(centers, data.metric_spec, in_order=True), limit, bits)
    member_rows = xp.nonzero(masks)[0]
    sums = fixed_rows.create_zero_sums(centers.shape[0])
    for block in get_row_slices(member_rows, member_rows.shape[0], 32 * _MASK_BITS):
        rows, balls = xp.nonzero(take_rows(masks, member_rows[block])[:, None] & bits)
        balls = xp.astype(balls, xp.int32)
        sums = sums + sum_groups_fixed_point(
            fixed_rows, balls, centers.shape[0], take_rows(member_rows[block], rows)
        )
    return sums
