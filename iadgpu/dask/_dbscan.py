"""DBSCAN on a Dask array: each spatial box is clustered, then clusters merge across boxes."""

from typing import Any, NamedTuple, Self

import dask
import dask.array as da
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from iadgpu import cluster
from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import Array, asarray_like, create_full, put_rows, take_rows, to_host
from iadgpu._core.validation import check_integer, check_number
from iadgpu._kernels.structures import INT64_MAX, MetricSpec
from iadgpu._ops.reductions.groups import compute_group_min
from iadgpu._ops.reductions.sums import get_weight_unit, sum_by_group
from iadgpu._ops.search.index import SearchIndex
from iadgpu.cluster._density.dbscan import run_dbscan
from iadgpu.dask._blocks import DistributedMixin, DistributedRows
from iadgpu.dask._halos import Box, BoxRows, SpatialPartition
from iadgpu.distance._inputs import merge_minkowski_power


class DBSCAN(DistributedMixin, cluster.DBSCAN):
    """DBSCAN for a Dask array, with the labels of `iadgpu.cluster.DBSCAN`.

    Space is partitioned into as many boxes as `X` has blocks. A task holds one box and the rows
    within 2·eps of it, so this is efficient for few features and an `eps` much smaller than a box.

    Parameters
    ----------
    eps, min_samples, metric, metric_params, min_cluster_size
        As for `iadgpu.cluster.DBSCAN`. `eps` must be a number, and `metric` a function of
        coordinate differences: not hamming, jaccard or gower.

    Attributes
    ----------
    labels_, core_sample_indices_ : Dask arrays
    n_clusters_ : int

    Examples
    --------
    >>> import dask.array as da
    >>> from iadgpu.dask import DBSCAN
    >>> X = da.from_array([[0.0], [0.5], [9.0], [5.0], [5.5]], chunks=(3, 1))
    >>> DBSCAN(1.0, min_samples=2).fit(X).labels_.compute().tolist()
    [0, 0, -1, 1, 1]
    """

    def _accepts_sparse(self) -> bool:
        return False

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster `X` (n, d), whose rows count `sample_weight` (n,) times. `y` is ignored."""
        eps, rows = check_number(self.eps, "eps", finite=False), DistributedRows(X, sample_weight)
        min_samples = check_integer(self.min_samples, "min_samples")
        min_size = check_integer(self.min_cluster_size, "min_cluster_size")
        partition = SpatialPartition(
            rows, self.metric, merge_minkowski_power(self.metric, self.metric_params, self.p), eps
        )
        unit = get_weight_unit(min(partition.max_weight, min_samples), rows.shape[0])
        criterion = _DensityCriterion(
            partition.metric.metric_spec, partition.limit, partition.halo_width, min_samples, unit
        )
        delayed_criterion, pairs = (
            dask.delayed(criterion, traverse=False),
            zip(partition.build_box_rows(2), partition.boxes, strict=True),
        )
        box_results = dask.persist(
            *(
                rows.create_task(_cluster_box, box_rows, box, delayed_criterion)
                for box_rows, box in pairs
            )
        )
        global_labels = _merge_box_clusters(
            dask.compute(*(box_clusters.summary for box_clusters in box_results)), min_size
        )
        labels = [
            rows.create_task(_relabel_box, box_clusters, box_labels)
            for box_clusters, box_labels in zip(box_results, global_labels, strict=True)
        ]
        is_core = partition.assemble_array(
            [(box_clusters.indices, box_clusters.is_core) for box_clusters in box_results], bool
        )
        # Persist both on the workers, so that the boxes can be released.
        is_core, all_labels = dask.persist(is_core, partition.assemble_array(labels, np.int32))
        self.n_features_in_, self.eps_ = rows.shape[1], eps
        self.n_clusters_ = max(int(box_labels.max(initial=-1)) for box_labels in global_labels) + 1
        self.core_sample_indices_ = da.flatnonzero(is_core)
        self.labels_ = all_labels
        return self


class _DensityCriterion(NamedTuple):
    metric_spec: MetricSpec
    limit: float
    halo_width: np.ndarray
    min_samples: int
    unit: float  # quantization step of the weights, which must be equal in all boxes


class _ClusterSummary(NamedTuple):
    """Host arrays that describe a box's clusters for the merge across boxes."""

    min_core_indices: np.ndarray  # minimum core row index of each cluster
    sizes: np.ndarray  # weight of each cluster's rows that the box owns
    shared_rows: np.ndarray  # indices of the core rows that may lie in another box's halo
    clusters: np.ndarray  # cluster of each of those rows


class _BoxClusters(NamedTuple):
    """The clustering of the rows that a box owns."""

    indices: Array
    labels: Array
    is_core: Array
    summary: _ClusterSummary


def _cluster_box(box_rows: BoxRows, box: Box, criterion: _DensityCriterion) -> _BoxClusters:
    """Run DBSCAN on a box and its halo, and return the results for the rows that it owns.

    A row within `halo_width` of the box has all its neighbours here. A row farther out may be
    missed as a core row, but is never wrongly marked as one, so every link is valid. A cluster with
    no core row within `halo_width` belongs to another box and is dropped.
    """
    with ArrayContext(box_rows.rows) as context:
        xp, (indices, rows, weights) = context.xp, box_rows.map_arrays(context.to_device)
        labels, core = create_full(indices, 0, 0, xp.int32), indices[:0]
        if indices.shape[0]:
            index = SearchIndex(rows, criterion.metric_spec)
            labels, core = run_dbscan(
                index, criterion.limit, criterion.min_samples, weights, criterion.unit
            )
        core = core[box.contains_rows(take_rows(rows, core), criterion.halo_width)]
        owned_positions, core_indices, clusters = (
            xp.nonzero(box.contains_rows(rows))[0],
            take_rows(indices, core),
            take_rows(labels, core),
        )
        count = int(to_host(xp.max(clusters))) + 1 if core.shape[0] else 0
        is_shared = ~box.contains_rows(take_rows(rows, core), -criterion.halo_width)
        is_core = put_rows(
            create_full(indices, indices.shape[0], False, xp.bool), core, core == core
        )
        owned_weights = (
            create_full(indices, owned_positions.shape[0], 1, xp.float64)
            if weights is None
            else take_rows(weights, owned_positions)
        )
        borders = _ClusterSummary(
            to_host(compute_group_min(core_indices, clusters, count, INT64_MAX))
            if count
            else np.empty(0, np.int64),
            sum_by_group(owned_weights, take_rows(labels, owned_positions) + 1, count + 1)[1:],
            to_host(core_indices[is_shared]),
            to_host(clusters[is_shared]),
        )
        owned = (
            context.to_output(take_rows(x, owned_positions)) for x in (indices, labels, is_core)
        )
        return _BoxClusters(next(owned), next(owned), next(owned), borders)


def _merge_box_clusters(boxes: tuple[_ClusterSummary, ...], min_size: int) -> list[np.ndarray]:
    """Return the global label of each box's clusters, merging those that share a core row."""
    starts = np.cumsum([0, *(len(box.min_core_indices) for box in boxes)])
    min_core_indices, sizes, shared_rows, _ = map(np.concatenate, zip(*boxes, strict=True))
    nodes = np.concatenate(
        [box.clusters + start for box, start in zip(boxes, starts, strict=False)]
    )
    order = np.argsort(shared_rows)
    same = np.flatnonzero(np.diff(shared_rows[order]) == 0)
    ends = nodes[order[same]], nodes[order[same + 1]]
    links = sparse.coo_array(
        (np.ones(len(same)), ends), (len(min_core_indices), len(min_core_indices))
    )
    count, groups = connected_components(links, directed=False)
    first_core_indices = compute_group_min(min_core_indices, groups, count, INT64_MAX)
    is_large = (np.bincount(groups, sizes, count) >= min_size) | (min_size == 1)
    kept = np.flatnonzero(is_large & (first_core_indices < INT64_MAX))
    global_labels = np.full(count, -1, np.int32)
    global_labels[kept[np.argsort(first_core_indices[kept])]] = np.arange(len(kept))
    return np.split(global_labels[groups], starts[1:-1])


def _relabel_box(box_clusters: _BoxClusters, global_labels: np.ndarray) -> tuple[Array, Array]:
    return box_clusters.indices, take_rows(
        asarray_like(box_clusters.labels, np.append(np.int32(-1), global_labels)),
        box_clusters.labels + 1,
    )
