"""k-means on a Dask array, seeded by k-means|| (Bahmani and others 2012)."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import dask
import numpy as np
from dask.sizeof import sizeof

from iadgpu import cluster
from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import OutputArray
from iadgpu._core.arrays import asarray_like, create_full, get_namespace, take_rows, to_host
from iadgpu._core.validation import check_choice
from iadgpu._ops.metrics.metric import Metric
from iadgpu._ops.reductions.sums import sum_by_group
from iadgpu._ops.reductions.top_k import find_smallest
from iadgpu._ops.search.assign import CenterAssignment
from iadgpu.cluster._kmeans.base import InitialCenters
from iadgpu.cluster._kmeans.partitioned import RowPartition
from iadgpu.dask._blocks import DistributedMixin, DistributedRows, check_block, predict

_SEEDINGS = ("k-means||", "k-means++", "random", "first")
_ROUNDS = 5  # Each samples k candidates; the paper finds no gain from more rounds.
_FAN_IN = 16  # Partial sums per task in the reduction tree.


class KMeans(DistributedMixin, cluster.KMeans):
    """Lloyd's k-means on a Dask array, under the Euclidean or the cosine metric.

    In each iteration every block returns exact sums and caches its distance bounds. From the same
    centres the result equals that of `iadgpu.cluster.KMeans`, for any chunks and even if workers
    are lost.

    Parameters
    ----------
    init : "k-means||", "random", "first" or array (k, d), default="k-means||"
        "k-means++" is an alias of "k-means||".
    n_clusters, n_init, max_iter, tol, metric, metric_params, random_state
        As for `iadgpu.cluster.KMeans`.

    Attributes
    ----------
    labels_ : lazy Dask array (n,)
    cluster_centers_ : NumPy array (k, d)
    inertia_ : float
    n_iter_ : int

    Examples
    --------
    >>> import dask.array as da
    >>> from iadgpu.dask import KMeans
    >>> X = da.from_array([[0.0], [9.0], [1.0], [10.0]], chunks=(2, 1))
    >>> KMeans(2, init="first").fit(X).cluster_centers_.tolist()
    [[0.5], [9.5]]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means||",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        metric: str = "euclidean",
        metric_params: Mapping[str, Any] | None = None,
        random_state: Any = None,
    ) -> None:
        options = {"metric": metric, "metric_params": metric_params, "random_state": random_state}
        super().__init__(
            n_clusters, init=init, n_init=n_init, max_iter=max_iter, tol=tol, **options
        )

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster `X` (n, d), whose rows count `sample_weight` (n,) times. `y` is ignored."""
        check_choice(self.metric, "metric", ("euclidean", "cosine"))
        if callable(self.init):
            raise ValueError("init cannot be a function, since no process has all the rows.")
        rows = DistributedRows(X, sample_weight)
        first_row = rows.compute_first_row()
        with ArrayContext(first_row, on_host=True) as host:
            metric = self._make_metric(self._check_rows(host, first_row, reset=True), None)
            self._check_feature_names(rows.header, reset=True)
            partitions = _DaskPartitions(rows, metric)

            def initialize_centers(k: int, rng: np.random.Generator) -> InitialCenters:
                if isinstance(self.init, str):
                    return InitialCenters(
                        _choose_seeds(partitions, metric, self.init, k, rng), None
                    )
                return self._initialize_centers(host, first_row, metric, None, None, k, rng)

            self._fit_partitions(partitions, metric, initialize_centers)
        self.labels_ = np.empty(0, np.int32)
        self.labels_ = predict(self, rows.X if rows.frame is None else rows.frame)
        return self

    def predict(self, X: Any) -> OutputArray:
        """Return the index of each row's nearest centre; lazy for a Dask array."""
        return predict(self, X) if dask.is_dask_collection(X) else super().predict(X)

    def transform(self, X: Any) -> OutputArray:
        """Return the distances (n, k) to the centres; lazy for a Dask array."""
        is_lazy = dask.is_dask_collection(X)
        return predict(self, X, method="transform") if is_lazy else super().transform(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the negative inertia of `X` under the fitted centres. `y` is ignored."""
        rows = DistributedRows(X, sample_weight)
        self._check_feature_names(rows.header, reset=False)
        self._check_feature_count(rows.shape[1], reset=False)
        centers = self._metric.embed_rows(self.cluster_centers_)
        return -_DaskPartitions(rows, self._metric).sum_partitions(
            RowPartition.compute_inertia, centers
        )

    def plain(self, *, labels: bool = True) -> Any:
        model = super().plain(labels=labels)
        is_parallel = isinstance(self.init, str) and self.init == "k-means||"
        return model.set_params(init="k-means++") if is_parallel else model

    def _count_starts(self) -> int:
        if isinstance(self.init, str):
            check_choice(self.init, "init", _SEEDINGS)
        return cluster.KMeans._count_starts(self.plain(labels=False))


class _WorkerBlock:
    """A block on a worker. Its cached state is not pickled, and is rebuilt on demand."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments
        self._part: RowPartition | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _WorkerBlock, self.arguments

    def __sizeof__(self) -> int:
        return 2 * sizeof(self.arguments[0])

    def call_method(self, method: Callable[..., Any], *args: Any) -> Any:
        block, weights, metric, start = self.arguments
        with ArrayContext(block) as context:
            self._part = self._part or _SeedingPartition(
                *check_block(context, block, weights, start), metric, start
            )
            return method(self._part, *args)


class _DaskPartitions:
    """`RowPartitions` that stay on the workers."""

    def __init__(self, rows: DistributedRows, metric: Metric) -> None:
        self._rows, self.shape = rows, rows.shape
        delayed_metric = dask.delayed(metric, traverse=False)
        worker_blocks = [
            rows.create_task(_WorkerBlock, b.rows, b.weights, delayed_metric, b.start)
            for b in rows.blocks
        ]
        self._worker_blocks = dask.persist(*worker_blocks)

    def map_partitions(self, method: Callable[..., Any], *args: Any) -> tuple[Any, ...]:
        return dask.compute(*self._create_tasks(method, args), optimize_graph=False)

    def sum_partitions(self, method: Callable[..., Any], *args: Any) -> Any:
        tasks = self._create_tasks(method, args)
        while len(tasks) > _FAN_IN:
            tasks = [
                dask.delayed(sum)(tasks[i : i + _FAN_IN]) for i in range(0, len(tasks), _FAN_IN)
            ]
        return sum(dask.compute(*tasks, optimize_graph=False))

    def _create_tasks(self, method: Callable[..., Any], args: tuple[Any, ...]) -> list[Any]:
        call = _OpaqueCall(method, args)
        return [
            self._rows.create_task(call, worker_blocks) for worker_blocks in self._worker_blocks
        ]


class _OpaqueCall:
    """A method and its arguments, wrapped so that Dask does not search them for tasks."""

    def __init__(self, method: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self.method, self.args, self.__name__ = method, args, method.__name__

    def __call__(self, worker_block: _WorkerBlock) -> Any:
        return worker_block.call_method(self.method, *self.args)


class _SeedingPartition(RowPartition):
    """A partition that caches each row's nearest seeding candidate."""

    _cached_candidates = np.empty((0, 0))
    _cached_nearest: Any = None

    def sample_candidates(self, candidates: np.ndarray, count: int, seed: int | None) -> np.ndarray:
        """Sample `count` rows with probability proportional to weight × rdist to `candidates`.

        Returns their sampling keys followed by their values; the smallest keys win globally. A
        row's random key depends only on `seed` and its index. If `seed` is None, the key is the
        index.
        """
        xp, n = get_namespace(self.rows), self.rows.shape[0]
        rates = (
            self._find_nearest_candidates(candidates)[1]
            if len(candidates)
            else create_full(self.rows, n, 1, xp.float64)
        )
        factors = [rates] if self.effective_weights is None else [rates, self.effective_weights]
        is_eligible = (factors[0] > 0) & (factors[-1] > 0)
        if seed is None:
            keys = asarray_like(rates, np.arange(self.start, self.start + n, dtype=np.float64))
        else:
            uniform = np.random.Generator(np.random.PCG64(seed).advance(self.start)).random(n)
            keys = xp.log(1e-300 - xp.log(1 - asarray_like(rates, uniform)))
            for factor in factors:  # In logarithms, because weight × rdist can underflow.
                keys = keys - xp.log(xp.where(is_eligible, factor, 1.0))
        indices = find_smallest(keys := xp.where(is_eligible, keys, xp.inf), count)
        table = np.column_stack([to_host(take_rows(x, indices)) for x in (keys, self.rows)])
        return table[np.isfinite(table[:, 0])]

    def sum_candidate_weights(self, candidates: np.ndarray) -> np.ndarray:
        """Return the total weight of the rows that are nearest to each candidate."""
        nearest, rdists = self._find_nearest_candidates(candidates)
        weights = (
            get_namespace(rdists).ones_like(rdists)
            if self.effective_weights is None
            else self.effective_weights
        )
        self._cached_candidates, self._cached_nearest = _SeedingPartition._cached_candidates, None
        return sum_by_group(weights, nearest, len(candidates))

    def _find_nearest_candidates(self, candidates: np.ndarray) -> Any:
        xp, assignment = get_namespace(self.rows), CenterAssignment(self.embedded.assignment.index)
        cached_count = (
            len(self._cached_candidates)
            if np.array_equal(self._cached_candidates, candidates[: len(self._cached_candidates)])
            else 0
        )
        if cached_count < len(candidates):
            assignment.update_centers(asarray_like(self.rows, candidates[cached_count:].copy()))
            nearest, rdists = (
                (labels := assignment.get_labels()) + cached_count,
                assignment.compute_rdists(labels),
            )
            if cached_count:
                previous_nearest, previous_rdists = self._cached_nearest
                nearest, rdists = (
                    xp.where(rdists < previous_rdists, nearest, previous_nearest),
                    xp.minimum(rdists, previous_rdists),
                )
            self._cached_candidates, self._cached_nearest = candidates, (nearest, rdists)
        return self._cached_nearest


def _choose_seeds(
    partitions: _DaskPartitions, metric: Metric, init: str, k: int, rng: np.random.Generator
) -> np.ndarray:
    """Return `k` embedded initial centres, which do not depend on the chunks."""
    candidates = np.empty((0, partitions.shape[1]))
    counts = [k] if init in ("random", "first") else [1, *[max(k, 16)] * _ROUNDS]
    for count in counts:
        seed = None if init == "first" else int(rng.integers(2**63))
        table = np.concatenate(
            partitions.map_partitions(_SeedingPartition.sample_candidates, candidates, count, seed)
        )
        sampled = table[np.argsort(table[:, 0], kind="stable")[:count], 1:]
        candidates = np.concatenate([candidates, sampled])
    if len(counts) > 1:
        weights = partitions.sum_partitions(_SeedingPartition.sum_candidate_weights, candidates)
        candidates, weights = candidates[weights > 0], weights[weights > 0]
    if len(candidates) <= k:
        return candidates[np.arange(k) % len(candidates)]
    # The candidates are embedded already, so a cosine metric has used its weights.
    model = cluster.KMeans(
        k, metric=metric.name, metric_params={"w": metric.metric_spec.w}, n_init=3
    )
    return (
        model.set_params(random_state=rng).fit(candidates, sample_weight=weights).cluster_centers_
    )
