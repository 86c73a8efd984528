"""Clump search over a range of radii, to find the partitions that do not depend on the radius."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import Array, asarray_like, get_namespace, take_rows, to_host
from iadgpu._core.progress import track_progress
from iadgpu._ops.reductions.groups import sum_integer_groups
from iadgpu.cluster._clump.scales import DistanceScales, measure_scales
from iadgpu.cluster._clump.search import ClumpSolver
from iadgpu.cluster._clump.separation import score_clumps
from iadgpu.cluster._clump.state import make_sphere
from iadgpu.cluster._outliers import flag_remote_rows
from iadgpu.cluster._selection import find_distinct_indices
from iadgpu.distance._observations import MetricData

_STEPS = 40


class StableRun(NamedTuple):
    """Two or more consecutive radii that give the same clusters."""

    low: float
    high: float
    n_radii: int
    n_clusters: int


@dataclass(frozen=True, eq=False)
class RadiusSweep:
    """The result of `radius_sweep`. The arrays are on the host, with an entry for each radius.

    Attributes
    ----------
    radii : float64, increasing
    n_clusters : int64
    agreement : float64
        The adjusted Rand index with the previous radius: exactly 1 only for the same clusters,
        and NaN for the first radius.
    stable_runs : tuple of StableRun
        In order of radius, trivial ones included.
    best_radius : float
        One of `radii`; see `radius_sweep`.
    separation : float64
        The score that `best_radius` maximises; 0 where the silhouette is below 0.55.
    outlier_indices : int64
        The rows that are remote from all others. They do not affect `best_radius`.

    Examples
    --------
    >>> from iadgpu.cluster import radius_sweep
    >>> sweep = radius_sweep([[0], [1], [2], [20], [21], [22]], [0.1, 3, 4, 5, 50])
    >>> sweep.stable_runs
    (StableRun(low=3.0, high=5.0, n_radii=3, n_clusters=2),)
    """

    radii: np.ndarray
    n_clusters: np.ndarray
    agreement: np.ndarray
    stable_runs: tuple[StableRun, ...]
    best_radius: float
    separation: np.ndarray
    outlier_indices: np.ndarray


def radius_sweep(
    X: Any,
    radii: Any = None,
    *,
    start: str = "densest",
    metric: str = "euclidean",
    metric_params: Mapping[str, Any] | None = None,
    sample_weight: Any = None,
    random_state: Any = None,
) -> RadiusSweep:
    """Run `ClumpSearch` at each of several radii, and select the best. Memory is linear in n.

    If some partitions have a silhouette s ≥ 0.55, the best maximises (s − 0.5)·(H + 0.3), where H
    is the entropy of the cluster sizes. Otherwise it is that of the longest stable run with more
    than one cluster and at most half as many as there are distinct rows; or, without such a run,
    the one that agrees most with its neighbours, among those with at most √n clusters if any.
    The best radius is the middle of its stable run. Ties take the smaller radius.

    Parameters
    ----------
    X : array of shape (n, d)
    radii : array of float, optional
        They are sorted, and repeats are dropped. By default the minimum distance between distinct
        rows, and 40 in geometric progression from the median nearest-neighbour distance to the
        maximum distance between rows that are not outliers. If `X` has duplicates, half the
        minimum distance comes first.
    start, metric, metric_params, sample_weight, random_state
        As for `ClumpSearch` and its `fit`. A random order is drawn once, for all radii.

    Returns
    -------
    RadiusSweep

    Examples
    --------
    >>> from iadgpu.cluster import radius_sweep
    >>> sweep = radius_sweep([[0], [1], [2], [20], [21], [22]], [0.1, 3, 4, 5, 50])
    >>> sweep.n_clusters.tolist(), sweep.best_radius
    ([6, 2, 2, 2, 1], 4.0)
    """
    with ArrayContext(X) as context:
        radii = None if radii is None else _check_radii(context, radii)
        solver = ClumpSolver(
            context,
            X,
            sample_weight=sample_weight,
            start=start,
            metric=metric,
            metric_params=metric_params,
            random_state=random_state,
        )
        return sweep_radii(solver, radii)


def _check_radii(context: ArrayContext, radii: Any) -> np.ndarray:
    radii = to_host(context.to_device(radii, "radii"))
    if radii.ndim != 1 or not radii.size:
        raise ValueError(f"radii must be 1-D and not empty, but its shape is {radii.shape}.")
    if radii.dtype.kind == "c" or not (np.isfinite(radii) & (radii >= 0)).all():
        raise ValueError("radii must be finite numbers >= 0.")
    return np.unique(radii.astype(np.float64))


def sweep_radii(solver: ClumpSolver, radii: np.ndarray | None = None) -> RadiusSweep:
    """Run `radius_sweep` on the validated rows of `solver`."""
    X, xp = solver.fixed_point_rows.rows, get_namespace(solver.ids)
    sphere, embedded = make_sphere(solver.metric, 0.0, X)
    index = sphere.build_index(embedded)
    is_outlier = flag_remote_rows(MetricData(sphere.metric, index, None, X.shape[1]))
    outlier_indices = np.sort(to_host(solver.ids[is_outlier]))
    distinct = find_distinct_indices(index)
    has_duplicates = distinct.shape[0] < X.shape[0]
    distinct = distinct[~take_rows(is_outlier, distinct)]
    if radii is None:
        scales = measure_scales(take_rows(embedded, distinct), sphere)
        radii = _choose_default_radii(scales, has_duplicates)
    distinct_rows, distinct_indices = take_rows(X, distinct), take_rows(solver.ids, distinct)
    del index, embedded

    n_clusters, inlier_cluster_counts = np.zeros((2, len(radii)), np.int64)
    agreement, separation, previous = np.full(len(radii), np.nan), np.zeros(len(radii)), None
    with track_progress("radius sweep", len(radii) * X.shape[0], "row") as report:
        for step, radius in enumerate(radii.tolist()):
            labels, centers = solver.find_clumps(radius, report)
            n_clusters[step] = centers.shape[0]
            separation[step], inlier_cluster_counts[step] = score_clumps(
                distinct_rows, take_rows(labels, distinct_indices), centers, solver.metric
            )
            labels = xp.astype(take_rows(labels, solver.ids), xp.int64)
            if previous is not None:
                agreement[step] = _compute_agreement(previous, labels, solver)
            previous = labels

    edges = [*np.flatnonzero(agreement != 1).tolist(), len(radii)]
    runs = [range(start, stop) for start, stop in itertools.pairwise(edges) if stop - start > 1]
    stable_runs = tuple(
        StableRun(float(radii[run[0]]), float(radii[run[-1]]), len(run), int(n_clusters[run[0]]))
        for run in runs
    )
    if separation.any():
        best = int(separation.argmax())
        best = next((run[(len(run) - 1) // 2] for run in runs if best in run), best)
    else:
        best = _select_stable_radius(inlier_cluster_counts, agreement, runs, distinct.shape[0])
    best_radius = float(radii[best])
    return RadiusSweep(
        radii, n_clusters, agreement, stable_runs, best_radius, separation, outlier_indices
    )


def _choose_default_radii(scales: DistanceScales, has_duplicates: bool) -> np.ndarray:
    # Below the typical distance most rows are singletons, and the minimum can be far below it.
    radii = list(scales)
    if 0 < scales.typical < scales.maximum < np.inf:
        radii += np.geomspace(scales.typical, scales.maximum, _STEPS).tolist()
    if has_duplicates:  # Duplicate groups may be the clumps; the minimum distance joins two.
        radii.append(scales.minimum / 2)
    return np.unique([radius for radius in radii if radius < np.inf] or [0.0])


def _select_stable_radius(
    n_clusters: np.ndarray, agreement: np.ndarray, runs: list[range], n_distinct: int
) -> int:
    """Return the index of the most stable radius whose partition is not trivial."""
    is_nontrivial = (n_clusters > 1) & (2 * n_clusters <= n_distinct)
    if not is_nontrivial.any():  # With few distinct rows, accept any split.
        is_nontrivial = n_clusters > 1
    if runs := [run for run in runs if is_nontrivial[run[0]]]:
        longest = max(runs, key=len)
        return longest[(len(longest) - 1) // 2]
    # Small spheres agree with their neighbours merely because most of them hold a row or two.
    if (is_coarse := is_nontrivial & (n_clusters**2 <= n_distinct)).any():
        is_nontrivial = is_coarse
    neighbor_agreement = np.nan_to_num(agreement) + np.append(agreement[1:], 0)
    return int(np.argmax(np.where(is_nontrivial, neighbor_agreement, -np.inf)))


def _compute_agreement(a: Array, b: Array, solver: ClumpSolver) -> float:
    """Return the adjusted Rand index of two int64 labellings. Weights count as repetitions."""
    first, second, both = (_compute_group_sizes(keys, solver) for keys in (a, b, a << 31 | b))
    if len(first) == len(second) == len(both):
        return 1.0
    in_first, in_second, in_both, in_all = (
        float(np.sum(sizes * (sizes - solver.one_row)))
        for sizes in (first, second, both, first.sum())
    )
    expected = in_first * in_second / in_all
    max_excess = (in_first + in_second) / 2 - expected
    index = (in_both - expected) / max_excess if max_excess > 0 else 1.0
    return min(index, np.nextafter(1.0, 0.0))


def _compute_group_sizes(keys: Array, solver: ClumpSolver) -> np.ndarray:
    """Return the sum of the quantized weights of the rows with each key, on the host."""
    xp = get_namespace(keys)
    order = None if solver.quantized_weights is None else xp.argsort(keys, stable=False)
    keys = xp.sort(keys, stable=False) if order is None else take_rows(keys, order)
    ends = xp.nonzero(keys[1:] != keys[:-1])[0] + 1
    first, last = (asarray_like(keys, [index], xp.int64) for index in (0, keys.shape[0]))
    sizes = sum_integer_groups(solver.quantized_weights, order, xp.concat([first, ends, last]))
    return to_host(sizes).astype(np.float64)
