"""Clump search on validated rows, at one radius or many: preparation and choice of engine."""

from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import (
    Array,
    asarray_like,
    create_full,
    create_range,
    get_namespace,
    take_rows,
    to_host,
)
from iadgpu._core.validation import check_choice
from iadgpu._kernels import get_processor
from iadgpu._kernels.tuning import CPU, get_tuning
from iadgpu._ops.metrics.metric import Metric, make_metric
from iadgpu._ops.reductions.groups import compute_ranks
from iadgpu._ops.reductions.sums import make_fixed_point_rows, quantize_weights
from iadgpu._ops.search.bvh import compute_spatial_order
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.search.neighbors import find_k_nearest, find_min_in_radius, sum_in_radius
from iadgpu._ops.validation import check_rows, check_weights
from iadgpu.cluster._base import make_host_generator
from iadgpu.cluster._clump.host import form_clumps_sequentially
from iadgpu.cluster._clump.rounds import ClumpRounds
from iadgpu.cluster._clump.state import Clumps, Sphere, UnassignedRows, make_sphere
from iadgpu.cluster._clump.weights import reduce_to_counts
from iadgpu.distance._gower import make_gower_for_means
from iadgpu.distance._inputs import check_pair, fit_metric

STARTS = ("densest", "first", "random")


class ClumpSolver:
    """Runs clump search at any radius, on the rows of positive weight, sorted spatially once.

    Attributes
    ----------
    metric : Metric
    indicator_encoder : IndicatorEncoder or None
        Under Gower's distance, the one-hot encoder of the table.
    n_features : int
    fixed_point_rows : FixedPointRows
        The rows of positive weight and their weights, in spatial order.
    ids : int64 array
        Their indices in X.
    quantized_weights : int64 array or None
        Their weights for neighbour counts.
    one_row : float
        The quantized weight of one observation: that of weight 1, or the minimum if it is lower.
    """

    def __init__(
        self,
        context: ArrayContext,
        X: Any,
        *,
        sample_weight: Any,
        start: str,
        metric: str,
        metric_params: Mapping[str, Any] | None,
        random_state: Any,
    ) -> None:
        xp = context.xp
        self._by_density = check_choice(start, "start", STARTS) == "densest"
        self.indicator_encoder = fitted_metric = None
        if metric == "gower":
            table = check_pair(context, X, None, metric, metric_params)
            weights = check_weights(context, sample_weight, table.X.shape[0])
            fitted_metric = fit_metric(table, metric, metric_params, weights)
            self.indicator_encoder, fitted_metric = make_gower_for_means(
                fitted_metric, metric_params or {}
            )
            X = self.indicator_encoder(table.X)
        else:
            X = check_rows(context, X)
            weights = check_weights(context, sample_weight, X.shape[0])
        self.n_features = (
            len(self.indicator_encoder.counts) if self.indicator_encoder else X.shape[1]
        )
        self._X, self._from_host = X, context.from_host
        self._zero_weight_rows = kept = None
        if weights is not None and to_host(xp.any(weights == 0)):
            self._zero_weight_rows, kept = xp.nonzero(weights == 0)[0], xp.nonzero(weights)[0]
            X, weights = take_rows(X, kept), take_rows(weights, kept)
        if weights is not None:
            weights = reduce_to_counts(weights)
        self.metric = fitted_metric or make_metric(metric, metric_params, X, weights=weights)
        order = compute_spatial_order(self.metric.embed_rows(X))
        self.ids = order if kept is None else take_rows(kept, order)
        self.fixed_point_rows = make_fixed_point_rows(X, weights).take_subset(order)
        self.quantized_weights, self.one_row = None, 1.0
        if self.fixed_point_rows.weights is not None:
            self.quantized_weights, unit = quantize_weights(self.fixed_point_rows.weights)
            self.one_row = min(1 / unit, float(to_host(xp.min(self.quantized_weights))))
        self._priority = self.ids
        if start == "random":
            permutation = make_host_generator(random_state).permutation(X.shape[0])
            self._priority = take_rows(asarray_like(X, permutation), order)

    def find_clumps(self, radius: float, report: Callable[[int], object]) -> tuple[Array, Array]:
        """Return int32 labels (n,) and float64 centres (k, d). `report` receives row counts as
        progress.
        """
        clumps = Clumps(self.ids, report)
        sphere, rows = make_sphere(self.metric, radius, self.fixed_point_rows.rows)
        rounds = ClumpRounds(sphere, clumps)
        unassigned: UnassignedRows | None = self._create_unassigned_rows(sphere, rows)
        sizes: deque[int] = deque(maxlen=5)
        while unassigned is not None:
            sizes.append(unassigned.size)
            if self._should_use_host(
                unassigned, (sizes[0] - unassigned.size) / 4 if len(sizes) == 5 else None
            ):
                form_clumps_sequentially(unassigned, sphere, clumps)
                break
            unassigned = rounds.form_clumps(unassigned)
        centers = clumps.get_centers()
        if self._zero_weight_rows is not None:
            zero_weight_X = take_rows(self._X, self._zero_weight_rows)
            clumps.set_labels(
                self._zero_weight_rows,
                assign_to_spheres(zero_weight_X, centers, self.metric, radius),
            )
        return clumps.get_labels(), centers

    def _create_unassigned_rows(self, sphere: Sphere, rows: Array) -> UnassignedRows:
        keys = self._priority
        if self._by_density:
            index = sphere.build_index(rows)
            keys = -sum_in_radius(index, index, sphere.limit, self.quantized_weights)
        return UnassignedRows(
            self.ids, rows, self.fixed_point_rows, self.quantized_weights, keys, self._by_density
        )

    def _should_use_host(self, unassigned: UnassignedRows, rows_per_round: float | None) -> bool:
        """Return whether to finish sequentially on the host, given the recent `rows_per_round`."""
        if not self._from_host and 8 * unassigned.size > self._X.shape[0]:
            return False  # Input on a device stays there, except for the last eighth.
        feature_count, tuning = unassigned.rows.shape[1], get_tuning(unassigned.rows)
        if (
            feature_count > CPU.max_tree_features
            and unassigned.size * feature_count > tuning.max_host_clump_elements
        ):
            return False
        is_slow = rows_per_round is not None and rows_per_round < tuning.min_clump_round_rows
        return (
            is_slow
            or unassigned.size < tuning.min_clump_round_rows
            or get_processor(unassigned.rows) == "cpu"
        )


def assign_to_spheres(X: Array, centers: Array, metric: Metric, radius: float) -> Array:
    """Return the int64 index of the first sphere that contains each row, or else of the nearest."""
    xp, count = get_namespace(X), centers.shape[0]
    metric, rows, points = metric.embed_pair(X, centers)
    spheres = SearchIndex(points, metric.metric_spec)
    fallback = create_full(X, X.shape[0], count, xp.int64)
    limit = metric.radius_to_rdist(radius)
    labels = find_min_in_radius(
        SearchIndex(rows, metric.metric_spec), spheres, limit, create_range(X, count), fallback
    )
    is_outside = labels == count
    outside = xp.nonzero(is_outside)[0]
    if not outside.shape[0]:
        return labels
    nearest = find_k_nearest(SearchIndex(take_rows(rows, outside), metric.metric_spec), spheres, 1)[
        0
    ][:, 0]
    positions = xp.maximum(compute_ranks(is_outside), 0)
    return xp.where(is_outside, take_rows(nearest, positions), labels)
