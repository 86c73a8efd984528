"""Partition measures over a range of cluster counts, and the recommended count."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import to_host
from iadgpu._core.config import config_context
from iadgpu._core.progress import track_progress
from iadgpu._core.validation import check_integer, check_number
from iadgpu._record import Record
from iadgpu._table import count_rows, read_table, take_submatrix, take_table_rows
from iadgpu.cluster._base import make_host_generator
from iadgpu.cluster._outliers import flag_remote_rows
from iadgpu.cluster._selection import find_distinct_indices, score_separation
from iadgpu.distance._observations import validate_metric_data
from iadgpu.quality._candidate_fits import make_estimator_fitter, make_kmeans_fitter
from iadgpu.quality._moments import compute_f_ratio
from iadgpu.quality._pairs import mean_scatter, silhouette, within_pairwise
from iadgpu.quality._partition import concentration

_DEFAULT_K_MAX, _MIN_ROWS_PER_CLUSTER = 200, 5
_MAX_SMALL_K, _MAX_EXHAUSTIVE_K = 10, 30
_GRID_RATIO = 1.3
_DEFAULT_SAMPLE_SIZE = 4000
_MIN_DISTINCT_ROWS = 30  # With fewer, the duplicates themselves may be the clusters.
# Without cluster structure, the silhouette rises slowly as clusters shrink. A large k must
# therefore exceed the silhouette of some larger k, or that of every small k, by these margins.
_PEAK_MARGIN, _SMALL_K_MARGIN = 0.05, 0.15
_CLOSE_MARGIN = 0.02  # The silhouette slightly favours joining neighbouring clusters.
# In many dimensions it hardly rises without structure, and overlapping clusters give no peak.
_MIN_HIGH_DIMENSION, _MIN_GAIN, _MIN_RELATIVE_GAIN, _PLATEAU_FRACTION = 32, 0.02, 0.2, 0.7


@dataclass(frozen=True, repr=False, eq=False)
class ChoiceOfK(Record):
    """The result of `choose_k`, with a row for each evaluated number of clusters.

    Attributes
    ----------
    k : int64 array, increasing
    within_variance, silhouette, calinski_harabasz, mean_scatter, concentration : float64 arrays
        The measures of these names.
    criterion : float64 array
        The penalised mean scatter; lower is better.
    by_silhouette, by_calinski_harabasz, by_criterion : int
        The optimum of each measure.
    best_k : int
        The recommended number of clusters.
    labels : int32 array of shape (n,)
        The partition at `best_k`, with -1 for outliers.
    estimator : estimator
        Unfitted. On the rows that are not outliers, it reproduces `labels`.
    outlier_indices : int64 array
        The rows that were excluded.
    n_outliers : int

    Examples
    --------
    >>> from iadgpu.quality import choose_k
    >>> choice = choose_k([[0], [1], [10], [11], [20], [21]], 4, random_state=0)
    >>> choice.k.tolist(), choice.best_k
    ([2, 3, 4], 3)
    """

    _non_column_fields = ("labels", "estimator", "outlier_indices")
    k: np.ndarray
    within_variance: np.ndarray
    silhouette: np.ndarray
    calinski_harabasz: np.ndarray
    mean_scatter: np.ndarray
    concentration: np.ndarray
    criterion: np.ndarray
    by_silhouette: int
    by_calinski_harabasz: int
    by_criterion: int
    best_k: int
    labels: np.ndarray
    estimator: Any
    outlier_indices: np.ndarray
    n_outliers: int


class _Measures(NamedTuple):
    """The columns of `ChoiceOfK` for one k, and its `score_separation`."""

    within_variance: float
    silhouette: float
    calinski_harabasz: float
    mean_scatter: float
    concentration: float
    criterion: float
    separation: float


def choose_k(
    X: Any,
    k_max: int | None = None,
    *,
    candidates: Iterable[int] | None = None,
    estimator: Any = None,
    m: float = 2,
    penalty: float | None = None,
    sample_size: int | str | None = "auto",
    random_state: Any = None,
) -> ChoiceOfK:
    """Cluster `X` into several numbers of groups, and recommend one of them.

    Every k up to 10 is evaluated, then a geometric grid up to `k_max`, and then the best grid
    points are refined by bisection. Rows remote from all others are excluded first, and the
    silhouette counts duplicates once. The recommendation does not imply that clusters exist.

    `best_k` maximises the silhouette s, the smallest k on ties. If some partitions have
    s ≥ 0.55, it maximises (s − 0.5)·(H + 0.3) among them, where H is the entropy of the cluster
    sizes, which selects the finest level of nested clusters. Otherwise a larger k up to 10 is
    preferred if its s is a local maximum, within 0.02 of the highest and 0.02 above the next.
    A k above 10 needs an s that exceeds that of a larger k by 0.05, or that of every k up to 10
    by 0.15.

    Overlapping clusters in 32 or more columns, such as topics of embeddings, give no such peak.
    There, if those rules give k ≤ 10 but a k above 10 has an s that is higher by a fifth and by
    0.02, `best_k` is the smallest k that has 70% of the greatest gain.

    Parameters
    ----------
    X : array or DataFrame of shape (n, d)
        Or distances (n, n), if the metric of `estimator` is "precomputed".
    k_max : int, optional
        Up to 30, every k from 2 is evaluated. By default a fifth of the distinct sampled rows,
        but from 10 to 200.
    candidates : iterable of int, optional
        The numbers of clusters to evaluate, instead of a search up to `k_max`.
    estimator : estimator with `n_clusters`, optional
        Its metric is that of the measures, and a hierarchy is built once. By default k-means,
        started from a Ward hierarchy of many centres, and up to k = 10 also from 10 seeds.
    m : float, default=2
        The exponent of `mean_scatter` and `concentration`.
    penalty : float, optional
        λ in `criterion` = mean_scatter(k) / mean_scatter(1) + λ / concentration(k). By default
        the reciprocal of the largest k.
    sample_size : int, "auto" or None, default="auto"
        The rows of the silhouette, whose time is quadratic. "auto" is 4,000, and None is all.
    random_state : int, RandomState, Generator or None

    Returns
    -------
    ChoiceOfK

    Examples
    --------
    >>> import numpy as np
    >>> from iadgpu.quality import choose_k
    >>> X = np.random.default_rng(0).normal(size=(300, 12)) + 20 * np.eye(12)[np.arange(300) % 12]
    >>> X[7, 0] = 9999
    >>> choice = choose_k(X, random_state=0)
    >>> choice.best_k, choice.outlier_indices.tolist()
    (12, [7])
    >>> choose_k(X, candidates=[6, 12, 24], random_state=0).best_k
    12
    """
    rng, row_count = make_host_generator(random_state), count_rows(X)
    if row_count < 3:
        raise ValueError(f"choose_k needs at least 3 rows, got {row_count}.")
    if k_max is not None and candidates is not None:
        raise ValueError("Pass either k_max or candidates, not both.")
    if isinstance(sample_size, str) and sample_size == "auto":
        sample_size = _DEFAULT_SAMPLE_SIZE
    sample_size = row_count if sample_size is None else check_integer(sample_size, "sample_size", 3)
    metric, params = _get_metric(estimator, X), getattr(estimator, "metric_params", None) or {}

    def take_subset(X: Any, indices: np.ndarray) -> Any:
        if len(indices) == count_rows(X):
            return X
        is_matrix = metric == "precomputed"
        return take_submatrix(X, indices, indices) if is_matrix else take_table_rows(X, indices)

    with ArrayContext(X) as context:
        data = validate_metric_data(context, X, metric, params)
        is_high_dimensional = metric != "precomputed" and np.shape(X)[1] >= _MIN_HIGH_DIMENSION
        is_outlier = to_host(flag_remote_rows(data))
        inliers = np.flatnonzero(~is_outlier)
        sampled = np.sort(rng.permutation(len(inliers))[:sample_size])
        sample_index = data.index.take_subset(context.to_device(inliers[sampled]))
        distinct = sampled[to_host(find_distinct_indices(sample_index))]
    sampled = distinct if len(distinct) >= _MIN_DISTINCT_ROWS else sampled
    X = take_subset(X, inliers)
    sample = take_subset(X, sampled)
    grid = _make_grid(k_max, candidates, len(inliers), len(distinct))
    scatter_penalty = 1 / grid[-1] if penalty is None else check_number(penalty, "penalty")
    seed = int(rng.integers(2**31))
    if estimator is None:
        fit_labels = make_kmeans_fitter(X, grid[-1], seed)
    else:
        fit_labels = make_estimator_fitter(X, estimator, seed)

    def measure_scatter(labels: np.ndarray) -> tuple[float, float]:
        within = within_pairwise(X, labels, metric, normalize=True, **params)
        if m == 2:
            return within, math.sqrt(2 * within / np.count_nonzero(labels >= 0))
        return within, mean_scatter(X, labels, m, metric, **params)

    total_variance, total_scatter = measure_scatter(np.zeros(len(inliers), np.int32))
    estimators, measures = {}, dict[int, _Measures]()

    def evaluate_k(k: int) -> None:
        with config_context(progress=False):
            estimators[k], labels = fit_labels(k)
            (within, scatter), fraction = measure_scatter(labels), concentration(labels, m)
            sizes = np.bincount(labels[sampled] + 1)[1:]
            has_clusters = np.count_nonzero(sizes) > 1
            width = silhouette(sample, labels[sampled], metric, **params) if has_clusters else 0.0
        ratio = float(compute_f_ratio(total_variance - within, within, k, len(inliers)))
        criterion = (scatter / total_scatter if total_scatter else 1) + scatter_penalty / fraction
        separation = score_separation(width, sizes)
        measures[k] = _Measures(within, width, ratio, scatter, fraction, criterion, separation)

    with track_progress("choosing k", len(grid), "fit") as advance:
        for k in grid:
            evaluate_k(k)
            advance(1)
        if candidates is None:
            _refine_peak(measures, evaluate_k)
    best_k, counts = _select_best_k(measures), np.array(sorted(measures))
    if is_high_dimensional and best_k <= _MAX_SMALL_K and not measures[best_k].separation:
        best_k = _select_plateau_k(measures, best_k)
    table: Any = _Measures(*np.array([measures[k] for k in counts.tolist()]).T)
    labels = np.full(row_count, -1, np.int32)
    with config_context(progress=False):
        labels[inliers] = fit_labels(best_k)[1]
    return ChoiceOfK(
        counts,
        **{name: getattr(table, name) for name in _Measures._fields[:-1]},
        by_silhouette=int(counts[np.argmax(table.silhouette)]),
        by_calinski_harabasz=int(counts[np.argmax(table.calinski_harabasz)]),
        by_criterion=int(counts[np.argmin(table.criterion)]),
        best_k=best_k,
        labels=labels,
        estimator=estimators[best_k],
        outlier_indices=np.flatnonzero(is_outlier),
        n_outliers=row_count - len(inliers),
    )


def _get_metric(estimator: Any, X: Any) -> str:
    """Return the estimator's metric. Without one, a table with categories takes Gower's."""
    if estimator is None or hasattr(estimator, "metric"):
        return getattr(estimator, "metric", "euclidean")
    with ArrayContext(X) as context:
        rows, schema = read_table(context, X)
        has_missing = to_host(context.xp.any(context.xp.isnan(rows)))
    return "gower" if has_missing or any(schema.categories) else "euclidean"


def _make_grid(
    k_max: int | None, candidates: Iterable[int] | None, row_count: int, distinct_count: int
) -> list[int]:
    """Return the increasing cluster counts of the coarse search."""
    if candidates is not None:
        grid = sorted({check_integer(k, "each of candidates", 2) for k in candidates})
        if not grid or grid[-1] >= row_count:
            raise ValueError(f"candidates must be one or more k below {row_count}, got {grid}.")
        return grid
    if k_max is None:
        k_max = min(_DEFAULT_K_MAX, distinct_count // _MIN_ROWS_PER_CLUSTER)
        k_max = max(2, k_max, min(_MAX_SMALL_K, distinct_count))
    elif check_integer(k_max, "k_max", 2) <= _MAX_EXHAUSTIVE_K:
        return list(range(2, min(k_max, row_count - 1) + 1))
    k_max = min(k_max, row_count - 1)
    step_count = max(0, math.ceil(math.log(k_max / _MAX_SMALL_K, _GRID_RATIO)))
    large_counts = np.geomspace(k_max, _MAX_SMALL_K, step_count, endpoint=False).round()
    return sorted({*range(2, min(k_max, _MAX_SMALL_K) + 1), *map(int, large_counts)})


def _find_top_k(measures: dict[int, _Measures], counts: Iterable[int]) -> int:
    return max(sorted(counts), key=lambda k: (measures[k].separation, measures[k].silhouette))


def _refine_peak(measures: dict[int, _Measures], evaluate_k: Callable[[int], None]) -> None:
    """Bisect on both sides of the best k from 10 on, until its neighbours are evaluated."""
    while max(measures) > _MAX_SMALL_K:
        peak = _find_top_k(measures, (k for k in measures if k >= _MAX_SMALL_K))
        below = max(k for k in measures if k < peak)
        above = min((k for k in measures if k > peak), default=peak)
        if not (midpoints := {(below + peak) // 2, (peak + above) // 2} - measures.keys()):
            return
        for k in sorted(midpoints):
            evaluate_k(k)


def _select_best_k(measures: dict[int, _Measures]) -> int:
    widths = {k: row.silhouette for k, row in measures.items()}
    small_k_width = max((widths[k] for k in widths if k <= _MAX_SMALL_K), default=-math.inf)

    def is_eligible(k: int) -> bool:
        return (
            k <= _MAX_SMALL_K
            or widths[k] >= small_k_width + _SMALL_K_MARGIN
            or any(widths[k] >= widths[larger] + _PEAK_MARGIN for larger in widths if larger > k)
        )

    def is_close_peak(k: int) -> bool:
        return (
            best_k < k <= _MAX_SMALL_K
            and widths[k] >= widths[best_k] - _CLOSE_MARGIN
            and widths[k] > widths.get(k - 1, math.inf)
            and widths[k] >= widths.get(k + 1, math.inf) + _CLOSE_MARGIN
        )

    best_k = _find_top_k(measures, filter(is_eligible, measures))
    if measures[best_k].separation:
        return best_k
    return max(filter(is_close_peak, widths), default=best_k)


def _select_plateau_k(measures: dict[int, _Measures], small_k: int) -> int:
    """Return the k at which the silhouette levels off, or `small_k` if it hardly rises."""
    widths = {k: row.silhouette for k, row in measures.items() if k > _MAX_SMALL_K}
    baseline = measures[small_k].silhouette
    gain = max(widths.values(), default=baseline) - baseline
    if gain < max(_MIN_RELATIVE_GAIN * baseline, _MIN_GAIN):
        return small_k
    return min(k for k, width in widths.items() if width >= baseline + _PLATEAU_FRACTION * gain)
