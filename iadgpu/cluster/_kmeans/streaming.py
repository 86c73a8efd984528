"""A host matrix streamed in blocks, as the partitions of k-means and the source of its seeds."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import Array, as_float64, to_host
from iadgpu._ops.metrics.metric import Metric
from iadgpu._ops.stream import gather_block_results, map_blocks
from iadgpu._ops.validation import check_rows
from iadgpu.cluster._kmeans.partitioned import RowPartition
from iadgpu.cluster._kmeans.seeding import compute_min_rdists


class StreamedPartitions:
    """`RowPartitions` and a `SeedSource`, in which each call is one pass over `X`.

    Only seeding stores a value per row.
    """

    def __init__(
        self, context: ArrayContext, X: np.ndarray, weights: np.ndarray | None, metric: Metric
    ) -> None:
        self._context, self._X, self._weights, self._metric = context, X, weights, metric
        self.shape, self.metric_spec = X.shape, metric.metric_spec

    def map_partitions(self, method: Callable[..., Any], *args: Any) -> Iterator[Any]:
        return map_blocks(
            self._context, self._X, lambda *block: method(self._make_partition(*block), *args)
        )

    def sum_partitions(self, method: Callable[..., Any], *args: Any) -> Any:
        return sum(self.map_partitions(method, *args))

    def predict_labels(self, centers: np.ndarray) -> np.ndarray:
        """Return the index of each row's nearest centre. `centers` are in the units of X."""

        def assign_block(rows: slice, block: Array) -> Array:
            (embedded := self._make_partition(rows, block).embedded).assign(
                self._context.to_device(centers)
            )
            return embedded.get_labels()

        return gather_block_results(self._context, self._X, assign_block)

    @cached_property
    def effective_weights(self) -> np.ndarray | None:
        """The weights (n,), with 0 for zero rows under the cosine metric; None if all are 1."""
        if not self._metric.is_angular:
            return self._weights
        block_weights = list(
            self.map_partitions(
                lambda partition: (
                    partition.start,
                    None
                    if partition.effective_weights is None
                    else to_host(partition.effective_weights),
                )
            )
        )
        if all(partition is None for _, partition in block_weights):
            return None
        effective_weights = np.ones(len(self._X))
        for start, partition in block_weights:
            if partition is not None:
                effective_weights[start : start + len(partition)] = partition
        return effective_weights

    def take_rows(self, row_indices: np.ndarray) -> np.ndarray:
        with ArrayContext(self._X, on_host=True) as host:
            return to_host(self._metric.embed_rows(check_rows(host, self._X[row_indices])))

    def compute_min_rdists(self, seeds: np.ndarray, previous: np.ndarray | None) -> np.ndarray:
        centers = self._context.to_device(as_float64(self.take_rows(seeds)))
        min_rdists = np.full(len(self._X), np.inf) if previous is None else previous

        def update_block(partition: RowPartition) -> None:
            block_rdists = min_rdists[partition.start : partition.start + partition.rows.shape[0]]
            np.minimum(
                block_rdists,
                to_host(compute_min_rdists(partition.embedded.assignment, centers)),
                out=block_rdists,
            )

        list(self.map_partitions(update_block))
        return min_rdists

    def _make_partition(self, rows: slice, block: Array) -> RowPartition:
        weights = None if self._weights is None else self._context.to_device(self._weights[rows])
        return RowPartition(
            check_rows(self._context, block), weights, self._metric, rows.start, is_single_use=True
        )
