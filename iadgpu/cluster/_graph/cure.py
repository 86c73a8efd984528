"""CURE (Guha, Rastogi and Shim 1998): clusters as a few scattered points, shrunk to the mean."""

from itertools import islice
from typing import Any, ClassVar, Self

import numpy as np

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import OutputArray
from iadgpu._core.arrays import Array, take_host_rows, take_rows
from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._core.progress import track_progress
from iadgpu._core.validation import check_fraction, check_integer, check_n_clusters
from iadgpu._kernels.cpu.lanes import lane_sum, load, splat
from iadgpu._ops.reductions.scatter_matrix import choose_origin
from iadgpu._ops.search.assign import find_nearest_centers
from iadgpu._ops.stream import supports_streaming
from iadgpu.cluster._base import (
    UnweightedClusterer,
    draw_sample,
    make_host_generator,
    warn_empty_clusters,
)
from iadgpu.cluster._graph.greedy_merges import (
    cut_ignoring_outliers,
    find_merged_slots,
    get_min_cluster_size,
    iter_closest_pairs,
)

_REDUCTION = 3  # A partition is merged down to a third of its rows, as in the paper.


class Cure(UnweightedClusterer):
    """CURE: hierarchical clustering of a sample, for clusters of unequal size and shape.

    A cluster is represented by well-scattered rows, shrunk towards its mean. The two clusters
    with the closest representatives merge. Every row then takes the label of its nearest
    representative. Ties take the lowest index. Memory is linear in the input.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    n_representatives : int, default=10
        The maximum number of representatives of a cluster.
    shrink : float, default=0.7
        From 0, which is like single linkage, to 1, which is centroid linkage.
    sample_size : int, optional
        By default max(4000, 20·k). Time grows with its square.
    n_partitions : int, default=1
        Random partitions of the sample that are first merged to a third each, which saves time.
    outlier_share : float, default=0.02
        The maximum fraction of the sample that is dropped at that point: clusters of one or two
        rows, the most isolated first.
    min_cluster_size : int, optional
        In rows of `X`. Smaller groups do not count as clusters, and their rows join the nearest
        representative. By default a twentieth of n/k.
    random_state : int, RandomState, Generator or None
        Seeds the sample and its partitions.

    Attributes
    ----------
    labels_ : (n,) int32
        Always equal to `predict(X)`.
    representatives_ : (m, d) float64
        The shrunk representatives of all clusters.
    representative_labels_ : (m,) int32
        The cluster of each representative.

    References
    ----------
    Guha, Rastogi and Shim (1998), "CURE: an efficient clustering algorithm for large databases".

    Examples
    --------
    >>> from iadgpu.cluster import Cure
    >>> Cure(2, random_state=0).fit_predict([[0], [1], [2], [10], [11], [12]]).tolist()
    [0, 0, 0, 1, 1, 1]
    """

    _fitted_attributes: ClassVar = {
        "representatives_": "finite[k,d]",
        "representative_labels_": "int[k]<k",
        "labels_": "int[n]<k",
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        n_representatives: int = 10,
        shrink: float = 0.7,
        sample_size: int | None = None,
        n_partitions: int = 1,
        outlier_share: float = 0.02,
        min_cluster_size: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_representatives = n_representatives
        self.shrink = shrink
        self.sample_size = sample_size
        self.n_partitions = n_partitions
        self.outlier_share = outlier_share
        self.min_cluster_size = min_cluster_size
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster `X` (n, d). `y` is ignored."""
        representative_count = check_integer(self.n_representatives, "n_representatives")
        n_parts = check_integer(self.n_partitions, "n_partitions")
        shrink, rng = check_fraction(self.shrink, "shrink"), make_host_generator(self.random_state)
        outlier_fraction = check_fraction(self.outlier_share, "outlier_share")
        with ArrayContext(X) as context:
            X = self._check_rows(context, X, reset=True)
            k = check_n_clusters(self.n_clusters, X.shape[0])
            sample = take_host_rows(X, draw_sample(rng, X.shape[0], self.sample_size, k))
            min_size = get_min_cluster_size(self.min_cluster_size, X.shape[0], len(sample), k)
            clusters = _CureClusters(sample, representative_count, shrink)
            partitions = rng.permutation(len(sample)) % n_parts
            points, point_labels = run_cure(
                clusters, partitions, k, int(outlier_fraction * len(sample)), min_size
            )
            self.representatives_ = context.to_output(context.to_device(points))
            self.representative_labels_ = context.to_output(context.to_device(point_labels))
            labels = self._predict_labels(context, X)
            warn_empty_clusters(labels, k)
            self.labels_ = context.to_output(labels)
        return self

    @supports_streaming
    def predict(self, X: Any) -> OutputArray:
        """Return the int32 label (n,) of each row's nearest representative."""
        with ArrayContext(X) as context:
            return context.to_output(
                self._predict_labels(context, self._check_rows(context, X, reset=False))
            )

    def _predict_labels(self, context: ArrayContext, X: Array) -> Array:
        nearest = find_nearest_centers(X, context.to_device(self.representatives_))
        return take_rows(context.to_device(self.representative_labels_), nearest)


class _CureClusters:
    """Clusters in slots, initially one per sample row. Rows are centred and padded for SIMD."""

    def __init__(self, sample: np.ndarray, representative_count: int, shrink: float) -> None:
        (n, self.d), self.shrink = sample.shape, shrink
        self.origin = choose_origin(sample)
        self.rows = np.pad(sample - self.origin, [(0, 0), (0, -self.d % 4)])
        self.means, self.shrunk_points = self.rows.copy(), self.rows.copy()
        self.sizes, self.radii = np.ones(n), np.zeros(n)
        # row indices, or -1
        self.representative_rows = np.full((n, min(representative_count, n)), -1)
        self.representative_rows[:, 0] = np.arange(n)

    def compute_costs(self, slot: int, is_active: np.ndarray) -> np.ndarray:
        out = np.empty(len(is_active))
        _compute_cluster_rdists(
            slot,
            is_active,
            self.means,
            self.radii,
            self.representative_rows,
            self.shrunk_points,
            out,
        )
        return out

    def merge_pair(self, low: int, high: int) -> None:
        self.sizes[low] += self.sizes[high]
        self.means[low] += (self.means[high] - self.means[low]) * (
            self.sizes[high] / self.sizes[low]
        )
        candidates = np.sort(self.representative_rows[[low, high]], axis=None)
        candidates, chosen = candidates[candidates >= 0], self.representative_rows[low]
        _select_representatives(
            self.rows, self.means, low, candidates, np.empty(len(candidates)), chosen
        )
        chosen = chosen[chosen >= 0]
        offsets = (self.rows[chosen] - self.means[low]) * (1 - self.shrink)
        self.shrunk_points[chosen] = self.means[low] + offsets
        self.radii[low] = np.sqrt(offsets[0] @ offsets[0])


def run_cure(
    clusters: _CureClusters, partitions: np.ndarray, k: int, n_outliers: int, min_size: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the representatives of `k` clusters, and their labels.

    Up to `n_outliers` rows are dropped after each of the `partitions` is merged separately.
    Clusters of fewer than `min_size` rows do not count towards `k`.
    """
    n, merges = len(partitions), list[tuple[int, int]]()
    representative_rows = clusters.representative_rows.copy()
    history: list[np.ndarray] = []

    def merge_down(is_active: np.ndarray, target: int) -> np.ndarray:
        pairs = iter_closest_pairs(is_active, lambda slot: clusters.compute_costs(slot, is_active))
        for low, high, _ in islice(pairs, max(0, int(is_active.sum()) - target)):
            clusters.merge_pair(low, high)
            merges.append((low, high))
            history.append(clusters.representative_rows[low].copy())
            advance(1)
        return is_active

    with track_progress("CURE", n, "merge") as advance:
        is_active = np.zeros(n, bool)
        for part in np.unique(partitions):
            is_active |= merge_down(
                partitions == part, max(k, int((partitions == part).sum()) // _REDUCTION)
            )
        outliers = np.flatnonzero(is_active & (clusters.sizes <= 2))
        outliers = outliers[
            np.argsort(
                [-clusters.compute_costs(s, is_active).min() for s in outliers.tolist()],
                kind="stable",
            )
        ]
        outliers = outliers[np.cumsum(clusters.sizes[outliers]) <= n_outliers][
            : is_active.sum() - k
        ]
        is_active[outliers] = False
        is_kept = is_active[find_merged_slots(merges, n)]
        merge_down(is_active, 1)
    labels, steps = cut_ignoring_outliers(merges, is_kept.astype(np.float64), k, min_size)
    for (low, _), chosen in zip(merges[:steps], history, strict=False):
        representative_rows[low] = chosen
    points = []
    for members in (np.flatnonzero(labels == c) for c in range(labels.max() + 1)):
        chosen, mean = representative_rows[members[0]], clusters.rows[members].mean(axis=0)
        points.append(mean + (clusters.rows[chosen[chosen >= 0]] - mean) * (1 - clusters.shrink))
    point_labels = np.repeat(np.arange(len(points), dtype=np.int32), [len(p) for p in points])
    return np.concatenate(points)[:, : clusters.d] + clusters.origin, point_labels


@jit_inline
def _compute_squared_distance(A: Array, i: int, B: Array, j: int) -> float:
    d, narrow_sum, wide_sum = A.shape[1], splat(0.0, 4), splat(0.0, 16)
    for f in range(0, d - 15, 16):  # Four independent sums hide the latency of addition.
        differences = load(A, i * d + f, 16) - load(B, j * d + f, 16)
        wide_sum = wide_sum + differences * differences
    for f in range(d - d % 16, d, 4):
        difference = load(A, i * d + f, 4) - load(B, j * d + f, 4)
        narrow_sum = narrow_sum + difference * difference
    return lane_sum(narrow_sum) + (lane_sum(wide_sum) if d > 15 else 0.0)


@jit_compile
def _compute_cluster_rdists(
    slot: int,
    is_active: Array,
    means: Array,
    radii: Array,
    representative_rows: Array,
    shrunk_points: Array,
    out: Array,
) -> None:
    """Write to `out` the minimum squared distance between `slot` and each other cluster.

    It is inf where bounding spheres prove that the cluster is not the nearest.
    """
    min_distance = np.inf
    for other in range(len(out)):
        out[other] = np.inf
        if other == slot or not is_active[other]:
            continue
        bound = (min_distance + radii[slot] + radii[other]) * (1 + 1e-9)
        if _compute_squared_distance(means, slot, means, other) > bound * bound:
            continue
        for j in representative_rows[other]:
            for i in representative_rows[slot]:
                if i < 0 or j < 0:
                    break
                out[other] = min(
                    out[other], _compute_squared_distance(shrunk_points, i, shrunk_points, j)
                )
        min_distance = min(min_distance, np.sqrt(out[other]))


@jit_compile
def _select_representatives(
    rows: Array, means: Array, slot: int, candidates: Array, min_rdists: Array, chosen: Array
) -> None:
    """Fill `chosen` by farthest-point sampling of `candidates`, starting from the mean."""
    for i in range(len(candidates)):
        min_rdists[i] = _compute_squared_distance(rows, candidates[i], means, slot)
    for count in range(min(len(candidates), len(chosen))):
        best = 0
        for i in range(len(candidates)):
            best = (
                i
                if min_rdists[i] > min_rdists[best] * (1 + 1e-12) or min_rdists[best] < 0
                else best
            )
        chosen[count], min_rdists[best] = candidates[best], -1
        for i in range(len(candidates)):
            rdist = _compute_squared_distance(rows, candidates[i], rows, candidates[best])
            min_rdists[i] = min(min_rdists[i], rdist) if count or min_rdists[i] < 0 else rdist
