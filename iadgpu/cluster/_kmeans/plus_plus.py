"""Greedy k-means++ (Arthur and Vassilvitskii 2007), many centres a round."""

import math
from functools import partial
from typing import Any

import numpy as np

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import OutputArray
from iadgpu._core.arrays import (
    Array,
    as_float64,
    asarray_like,
    create_range,
    get_namespace,
    take_rows,
    to_host,
)
from iadgpu._core.jit import jit_compile
from iadgpu._core.memory import get_row_slices
from iadgpu._core.validation import check_integer, check_n_clusters
from iadgpu._kernels.structures import SUM, MetricSpec
from iadgpu._ops.matrices.pairwise import compute_pairwise
from iadgpu._ops.metrics.metric import Metric
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.search.sparse_assign import create_assignment
from iadgpu._ops.validation import check_rows, check_weights
from iadgpu.cluster._base import make_host_generator
from iadgpu.cluster._kmeans.seeding import (
    InMemorySeedSource,
    SeedSource,
    choose_seeds,
    draw_weighted_rows,
    seed_in_rounds,
    seed_random,
    take_centers,
)

_MIN_SAMPLE_SIZE = 2048
# Above the rounding of a float64 distance matrix, which differs between back ends.
_TIE_TOLERANCE = 1e-9


def kmeans_plusplus(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    x_squared_norms: Any = None,
    random_state: Any = None,
    n_local_trials: int | None = None,
) -> tuple[OutputArray, OutputArray]:
    """Choose initial centres by greedy k-means++, in memory linear in the input.

    A given `random_state` selects the same rows on every back end.

    Parameters
    ----------
    X : array or sparse matrix (n, d)
    n_clusters : int
        The number of centres.
    sample_weight : array (n,), optional
        A row of weight 0 is never chosen.
    x_squared_norms : array (n,), optional
        scikit-learn's hint. Only its length is checked.
    random_state : int, RandomState, Generator or None
    n_local_trials : int, optional
        The candidates compared for each centre; 1 is plain k-means++. By default 2 + ln k, and one
        more above 2,048 rows.

    Returns
    -------
    centers : float64 array (n_clusters, d)
    indices : int64 array (n_clusters,)
        The centres' row indices in `X`. They repeat only if `X` has too few distinct rows.

    References
    ----------
    Arthur and Vassilvitskii (2007), "k-means++: the advantages of careful seeding".

    Examples
    --------
    >>> from iadgpu.cluster import kmeans_plusplus
    >>> centers, indices = kmeans_plusplus([[0], [0], [9], [9]], 2, random_state=0)
    >>> sorted(centers.tolist())
    [[0.0], [9.0]]
    """
    with ArrayContext(X) as context:
        X = check_rows(context, X, allow_sparse=True)
        if x_squared_norms is not None and x_squared_norms.shape[0] != X.shape[0]:
            raise ValueError(
                f"The length of x_squared_norms {x_squared_norms.shape[0]} should be equal to the "
                f"length of n_samples {X.shape[0]}."
            )
        if n_local_trials is not None:
            check_integer(n_local_trials, "n_local_trials")
        k = check_n_clusters(n_clusters, X.shape[0])
        weights = check_weights(context, sample_weight, X.shape[0])
        seed_source = InMemorySeedSource(create_assignment(SearchIndex(X, MetricSpec(SUM, 2.0))))
        seeds = np.resize(
            choose_seeds(
                partial(seed_plus_plus, trial_count=n_local_trials),
                seed_source,
                weights,
                k,
                make_host_generator(random_state),
            ),
            k,
        )
        return context.to_output(take_centers(X, seeds)), context.to_output(asarray_like(X, seeds))


def seed_plus_plus(
    seed_source: SeedSource, weights: Array | None, k: int, rng: Any, trial_count: int | None = None
) -> np.ndarray:
    """Return `k` row indices, each the best of 2 + ln k rows drawn in proportion to w·min_rdist.

    `min_rdist` is a row's reduced distance to its nearest seed. A round draws candidates for many
    seeds at once, and rejection sampling on the decrease of `min_rdist` since the draw keeps the
    distribution exact. Only the gains that rank the trials are estimated, on a sample drawn like
    the candidates, or on all rows if they are few.
    """
    n, d = seed_source.shape
    # Ranking on 16 sample rows per centre costs about 1% of inertia after Lloyd on overlapping
    # blobs. One more trial, and a larger sample in low dimensions, recover over half of that.
    samples_per_seed = 32 if d <= 16 else 16
    trial_count = trial_count or 2 + int(math.log(k)) + (n > _MIN_SAMPLE_SIZE)
    candidates_per_seed = 2.0 * trial_count  # Updated after each round.
    if weights is not None:
        weights = weights / get_namespace(weights).max(
            weights
        )  # So that w·min_rdist cannot overflow.

    def choose_next_seeds(min_rdists: Array, seed_count: int) -> np.ndarray:
        nonlocal candidates_per_seed
        xp, masses = (
            get_namespace(min_rdists),
            min_rdists if weights is None else min_rdists * weights,
        )
        max_count = int(1.25 * candidates_per_seed * (k - seed_count)) + 4 * trial_count
        n_candidates = min(max_count, 2 * trial_count * max(seed_count, 6))
        sample_size = max(samples_per_seed * min(k, 3 * seed_count), _MIN_SAMPLE_SIZE, n_candidates)
        if sampled := sample_size < n:
            sample_rows = draw_weighted_rows(masses, rng.random(sample_size))
            candidates = create_range(min_rdists, n_candidates)
        else:
            sample_rows = create_range(min_rdists, n)
            candidates = draw_weighted_rows(masses, rng.random(n_candidates))
        min_rdists, masses = take_rows(min_rdists, sample_rows), take_rows(masses, sample_rows)
        flat_indices, rdists = _find_closer_pairs(
            seed_source.take_rows(sample_rows), candidates, min_rdists, seed_source.metric_spec
        )
        table = to_host(
            xp.concat([min_rdists, masses, as_float64(xp.concat([sample_rows, candidates]))])
        )
        min_rdists, masses, sample_rows = table[:-n_candidates].reshape(3, -1)
        if not masses.any():
            return np.empty(0, np.int64)
        # Each sampled row represents an equal fraction of the total mass.
        gain_weights = (1.0 if sampled else masses) / np.where(
            min_rdists > 0, min_rdists, np.inf
        ).clip(1e-300)
        candidates = table[-n_candidates:].astype(np.int64)
        starts = np.searchsorted(flat_indices, np.arange(n_candidates + 1) * len(min_rdists))
        thresholds = rng.random(n_candidates) * min_rdists[candidates]
        chosen = np.empty(k - seed_count, np.int64)
        count = _choose_greedily(
            candidates,
            thresholds,
            starts,
            flat_indices,
            rdists,
            min_rdists.copy(),
            gain_weights,
            trial_count,
            chosen,
        )
        candidates_per_seed = n_candidates / max(count, 1)
        return sample_rows[chosen[:count]].astype(np.int64)

    return seed_in_rounds(
        seed_source, seed_random(seed_source, weights, 1, rng), k, choose_next_seeds
    )


def _find_closer_pairs(
    sample_rows: Array, candidates: Array, min_rdists: Array, metric_spec: MetricSpec
) -> tuple[np.ndarray, np.ndarray]:
    """Find the entries of the candidates × sample matrix below the sample row's `min_rdists`.

    Returns their increasing flat indices and reduced distances, on the host. With m seeds chosen,
    about one entry in m qualifies.
    """
    xp, width = get_namespace(sample_rows), sample_rows.shape[0]
    metric, flat_indices, rdists = Metric("sqeuclidean", metric_spec), [], []
    for block in get_row_slices(sample_rows, candidates.shape[0], 9 * width):
        matrix = compute_pairwise(
            take_rows(sample_rows, candidates[block]), sample_rows, metric, xp.float64
        )
        closer = xp.nonzero(xp.reshape(matrix < min_rdists, (-1,)))[0]
        rdists.append(take_rows(xp.reshape(matrix, (-1,)), closer))
        flat_indices.append(closer + block.start * width if block.start else closer)
    if isinstance(min_rdists, np.ndarray) and len(flat_indices) == 1:
        return flat_indices[0], to_host(rdists[0])
    stacked = to_host(xp.stack([as_float64(xp.concat(flat_indices)), xp.concat(rdists)]))
    return stacked[0].astype(np.int64), stacked[1].copy()


@jit_compile
def _choose_greedily(
    candidates: Array,
    thresholds: Array,
    starts: Array,
    flat_indices: Array,
    rdists: Array,
    min_rdists: Array,
    gain_weights: Array,
    trial_count: int,
    chosen: Array,
) -> int:
    """Fill `chosen` with sample indices until the candidates are exhausted. Return the count."""
    count, tried, best, best_gain = 0, 0, 0, 0.0
    for c in range(len(candidates)):
        if min_rdists[candidates[c]] <= thresholds[c]:
            continue
        gain = 0.0
        for e in range(starts[c], starts[c + 1]):
            sample = flat_indices[e] - c * len(min_rdists)
            gain += gain_weights[sample] * max(min_rdists[sample] - rdists[e], 0.0)
        if tried == 0 or gain > best_gain * (1 + _TIE_TOLERANCE):
            best, best_gain = c, gain
        tried += 1
        if tried == trial_count:
            for e in range(starts[best], starts[best + 1]):
                sample = flat_indices[e] - best * len(min_rdists)
                min_rdists[sample] = min(min_rdists[sample], rdists[e])
            chosen[count] = candidates[best]
            count, tried = count + 1, 0
            if count == len(chosen):
                break
    return count
