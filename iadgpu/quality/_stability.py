"""Stability of clusters under reordering and resampling of the rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import get_tags

from iadgpu._core.arrays import to_host_if_array
from iadgpu._core.progress import track_progress
from iadgpu._core.validation import check_fraction, check_integer
from iadgpu._record import Record
from iadgpu._table import count_rows, take_submatrix, take_table_rows
from iadgpu.cluster._base import make_host_generator
from iadgpu.quality._agreement import count_overlaps, match_rate
from iadgpu.quality._partition import check_labels

_TRIALS = ("reordered", "dropped", "sampled", "folds")


@dataclass(frozen=True, repr=False, eq=False)
class Stability(Record):
    """The result of `stability`, with a row for each cluster.

    Attributes
    ----------
    cluster, size : arrays
    reordered, dropped, sampled, folds : float64 arrays
        The cluster's mean Jaccard similarity to its best match in each kind of trial. Above 0.75
        it is stable, and below 0.5 it is not reproduced.
    per_cluster : float64 array
        The mean of those four.
    overall_reordered, overall_dropped, overall_sampled, overall_folds, overall : float
        The mean match rate of each kind of trial, and of all.

    Examples
    --------
    >>> from iadgpu.cluster import KMeans
    >>> from iadgpu.quality import stability
    >>> X = [[100 * (index % 2) + index / 100] for index in range(80)]
    >>> result = stability(KMeans(2), X, random_state=0)
    >>> result.per_cluster
    array([1., 1.])
    """

    cluster: np.ndarray
    size: np.ndarray
    reordered: np.ndarray
    dropped: np.ndarray
    sampled: np.ndarray
    folds: np.ndarray
    per_cluster: np.ndarray
    overall: float
    overall_reordered: float
    overall_dropped: float
    overall_sampled: float
    overall_folds: float


def stability(
    estimator: Any,
    X: Any,
    *,
    labels: Any = None,
    n_repeats: int = 5,
    drop: float = 0.1,
    sample: float = 0.25,
    random_state: Any = None,
) -> Stability:
    """Compare the clusters of `X` with those of refits, each with a new seed, of four kinds.

    The rows are reordered, partly dropped, subsampled, or split into folds. A held-out fold is
    labelled by `predict`, if the estimator has it. A cluster that has no row in any trial of a
    kind scores 0 for that kind.

    Parameters
    ----------
    estimator : clusterer
    X : array or DataFrame of shape (n, d)
    labels : array of shape (n,), optional
        The clusters to evaluate; by default those of a fit to `X`.
    n_repeats : int, default=5
        The number of trials of each kind, and of folds.
    drop, sample : float, default=0.1 and 0.25
        The fractions of rows that are dropped, and that a subsample keeps.
    random_state : int, RandomState, Generator or None

    Returns
    -------
    Stability

    References
    ----------
    C. Hennig, "Cluster-wise assessment of cluster stability", Computational Statistics and Data
    Analysis 52, 2007.

    Examples
    --------
    >>> from iadgpu.cluster import KMeans
    >>> from iadgpu.quality import stability
    >>> X = [[100 * (index % 2) + index / 100] for index in range(80)]
    >>> result = stability(KMeans(2), X, random_state=0)
    >>> round(float(result.overall), 6)
    1.0
    """
    n_repeats, rng = check_integer(n_repeats, "n_repeats", 2), make_host_generator(random_state)
    fractions = 1.0, 1 - check_fraction(drop, "drop"), check_fraction(sample, "sample")
    partition = check_labels(
        clone(estimator).fit_predict(X) if labels is None else labels, count_rows(X)
    )
    sums, counts = np.zeros((2, len(_TRIALS), len(partition.sizes)))
    rates = np.zeros(len(_TRIALS))
    with track_progress("stability", 4 * n_repeats, "fit") as advance:
        for kind, rows, trial_labels in _iter_trials(estimator, X, n_repeats, fractions, rng):
            rates[kind] += match_rate(partition.codes[rows], trial_labels) / n_repeats
            reference, trial = (
                check_labels(partition.codes[rows], min_clusters=0),
                check_labels(trial_labels, min_clusters=0),
            )
            overlaps = count_overlaps(reference, trial).tocoo()
            unions = reference.sizes[overlaps.row] + trial.sizes[overlaps.col] - overlaps.data
            best_jaccard = np.zeros(len(reference.sizes))
            np.maximum.at(best_jaccard, overlaps.row, overlaps.data / unions)
            sums[kind, reference.names] += best_jaccard
            counts[kind, reference.names] += 1
            advance(1)
    reordered, dropped, sampled, folds = scores = sums / np.maximum(counts, 1)
    columns = partition.names, partition.sizes, reordered, dropped, sampled, folds
    return Stability(*columns, scores.mean(axis=0), rates.mean(), *rates)


def _iter_trials(
    estimator: Any, X: Any, n_repeats: int, fractions: tuple[float, ...], rng: np.random.Generator
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield each trial's index in `_TRIALS`, its row indices, and their labels."""
    n, is_pairwise = count_rows(X), get_tags(estimator).input_tags.pairwise
    min_row_count = min(n, 2 * (getattr(estimator, "n_clusters", None) or 1))
    seed_names = [name for name in estimator.get_params() if name.endswith("random_state")]

    def clone_with_new_seed() -> Any:
        return clone(estimator).set_params(**dict.fromkeys(seed_names, int(rng.integers(2**31))))

    def take_subset(rows: np.ndarray, training_rows: np.ndarray) -> Any:
        return take_submatrix(X, rows, training_rows) if is_pairwise else take_table_rows(X, rows)

    for kind, fraction in enumerate(fractions):
        for _ in range(n_repeats):
            rows = rng.permutation(n)[: max(min_row_count, round(fraction * n))]
            rows = np.sort(rows) if kind else rows
            yield (
                kind,
                rows,
                to_host_if_array(clone_with_new_seed().fit_predict(take_subset(rows, rows))),
            )
    folds = rng.permutation(n) % n_repeats
    for fold in range(n_repeats):
        rows, held_out, model = (
            np.flatnonzero(folds != fold),
            np.flatnonzero(folds == fold),
            clone_with_new_seed(),
        )
        trial_labels = model.fit_predict(take_subset(rows, rows))
        if hasattr(model, "predict") and len(held_out):
            rows, trial_labels = held_out, model.predict(take_subset(held_out, rows))
        yield 3, rows, to_host_if_array(trial_labels)
