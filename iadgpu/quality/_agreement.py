"""Agreement between partitions of the same rows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

from iadgpu._core.arrays import to_host_if_array
from iadgpu._record import Record
from iadgpu.quality._partition import LabelPartition, check_labels


def count_overlaps(first: LabelPartition, second: LabelPartition) -> sparse.csr_array:
    """Return the sparse contingency table of the clusters of `first` and `second`."""
    is_clustered = (first.codes >= 0) & (second.codes >= 0)
    coordinates, shape = (
        (first.codes[is_clustered], second.codes[is_clustered]),
        (len(first.sizes), len(second.sizes)),
    )
    return sparse.csr_array((np.ones(is_clustered.sum()), coordinates), shape)


def match_rate(truth: Any, labels: Any) -> float:
    """Return the fraction of rows that agree under the best one-to-one matching of clusters.

    Parameters
    ----------
    truth, labels : arrays of shape (n,)
        Noise matches only noise, and an unmatched cluster matches nothing.

    Returns
    -------
    float

    Examples
    --------
    >>> from iadgpu.quality import match_rate
    >>> match_rate(["a", "a", "b", "b"], [1, 1, 0, 1])
    0.75
    """
    first = check_labels(truth, min_clusters=0)
    second = check_labels(labels, len(first.codes), min_clusters=0)
    match_count, overlaps = (
        np.count_nonzero((first.codes < 0) & (second.codes < 0)),
        count_overlaps(first, second),
    )
    if overlaps.nnz:
        # Each cluster gets a dummy column of weight 0, so that a full matching exists. SciPy
        # treats a stored zero as a missing edge, so every weight is raised by 1.
        overlaps.data += 1
        graph = sparse.hstack([overlaps, sparse.eye_array(overlaps.shape[0])], format="csr")
        rows, columns = min_weight_full_bipartite_matching(graph, maximize=True)
        match_count += (graph[rows, columns] - 1).sum()
    return float(match_count / len(first.codes))


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Record):
    """The result of `compare`, with a row for each pair of estimators.

    Attributes
    ----------
    first, second : str arrays
        The names of the two estimators.
    match_rate : float64 array
    adjusted_rand : float64 array
        0 for chance agreement. Noise counts as one cluster.
    labels : dict
        The labels of each estimator, on the host.

    Examples
    --------
    >>> from iadgpu.cluster import AgglomerativeClustering, KMeans
    >>> from iadgpu.quality import compare
    >>> result = compare([KMeans(2), AgglomerativeClustering(2)], [[0], [1], [8], [9]])
    >>> result.first.tolist(), result.match_rate.tolist()
    (['KMeans'], [1.0])
    """

    _non_column_fields = ("labels",)
    first: np.ndarray
    second: np.ndarray
    match_rate: np.ndarray
    adjusted_rand: np.ndarray
    labels: dict[str, np.ndarray]


def compare(estimators: Mapping[str, Any] | Iterable[Any], X: Any) -> Comparison:
    """Fit a copy of each estimator, and measure the agreement of each pair.

    Parameters
    ----------
    estimators : iterable of clusterers, or mapping of str to clusterer
        At least two.
    X : array or DataFrame of shape (n, d)

    Returns
    -------
    Comparison

    Examples
    --------
    >>> from iadgpu.cluster import AgglomerativeClustering, KMeans
    >>> from iadgpu.quality import compare
    >>> result = compare([KMeans(2), AgglomerativeClustering(2)], [[0], [1], [8], [9]])
    >>> result.adjusted_rand
    array([1.])
    """
    if not isinstance(estimators, Mapping):
        unnamed = list(estimators)
        names = [type(estimator).__name__ for estimator in unnamed]
        names = [
            f"{name} {index}" if names.count(name) > 1 else name for index, name in enumerate(names)
        ]
        estimators = dict(zip(names, unnamed, strict=True))
    if len(estimators) < 2:
        raise ValueError(f"compare needs at least 2 estimators, got {len(estimators)}.")
    return compare_labels(
        {
            name: to_host_if_array(clone(estimator).fit_predict(X))
            for name, estimator in estimators.items()
        }
    )


def compare_labels(labels: dict[str, np.ndarray]) -> Comparison:
    """Return the `Comparison` of the named host arrays in `labels`."""
    pairs = list(combinations(labels, 2))
    first, second = map(np.array, zip(*pairs, strict=True))
    rates, indices = (
        np.array([measure(labels[a], labels[b]) for a, b in pairs])
        for measure in (match_rate, adjusted_rand_score)
    )
    return Comparison(first, second, rates, indices, labels)
