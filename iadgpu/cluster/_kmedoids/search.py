"""Validate the search parameters of a `KMedoids` `model`, and run its method from `pam`."""

import warnings
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from iadgpu._core.arrays import asarray_like, to_host, to_host_if_array
from iadgpu._core.validation import check_choice, check_integer, check_n_clusters
from iadgpu.cluster._kmedoids import pam
from iadgpu.cluster._kmedoids.medoid_set import MedoidSet
from iadgpu.distance._observations import MetricData

if TYPE_CHECKING:
    from iadgpu.cluster._kmedoids.estimator import KMedoids

_MIN_DEDUPLICATION_ROWS = 4000  # With fewer, duplicates are not merged, so that ties match R.


def find_medoids(
    model: "KMedoids", data: MetricData, rows: np.ndarray, k: int, rng: np.random.Generator
) -> tuple[np.ndarray, int]:
    """Return the medoids' positions in `data`, which holds the `rows` of X, and `n_iter_`."""
    n, max_iter = len(data), check_integer(model.max_iter, "max_iter")
    if model.method == "clara":
        return run_clara_samples(
            model,
            n,
            lambda indices: data.take_subset(asarray_like(data.index.rows, indices)),
            lambda medoids: MedoidSet(data, medoids).cost,
            rng,
        )
    can_deduplicate = model.method != "clarans" and isinstance(model.init, str)
    if can_deduplicate and n > _MIN_DEDUPLICATION_ROWS and (duplicates := data.find_duplicates()):
        first_rows = to_host(duplicates.first_rows)
        if len(first_rows) <= k:
            return np.append(first_rows, np.delete(np.arange(n), first_rows))[:k], 1
        positions, n_iter = _run_swap_search(
            model, data.merge_duplicates(duplicates), rows[first_rows], k, rng, max_iter
        )
        return first_rows[positions], n_iter
    return _run_swap_search(model, data, rows, k, rng, max_iter)


def _run_swap_search(
    model: "KMedoids",
    data: MetricData,
    rows: np.ndarray,
    k: int,
    rng: np.random.Generator,
    max_iter: int,
) -> tuple[np.ndarray, int]:
    """Return the medoids' positions and `n_iter_` from PAM, FasterPAM or CLARANS."""
    data, n = pam.precompute_if_faster(data), len(data)
    starts = _iter_initial_medoids(model, data, rows, k, rng)
    if model.method == "clarans":
        limit = max(250, k * (n - k) // 80) if model.maxneighbor is None else model.maxneighbor
        starts = islice(starts, check_integer(model.numlocal, "numlocal"))
        return pam.run_clarans_restarts(data, starts, rng, check_integer(limit, "maxneighbor"))
    best = MedoidSet(data, next(starts))
    if model.method == "pam":
        n_iter = pam.run_pam(best, max_iter)
    else:  # In input order, sorted rows would move one medoid in many small swaps.
        n_iter = pam.run_fasterpam(best, rng.permutation(n), max_iter)
    if n_iter == max_iter:
        message = f"The search used all of max_iter={max_iter}; a swap may still lower inertia_."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    return best.medoids, n_iter


def run_clara_samples(
    model: "KMedoids", n: int, get_sample: Any, compute_cost: Any, rng: np.random.Generator
) -> tuple[np.ndarray, int]:
    """Return the medoids' positions among `n` rows, and the number of samples that CLARA drew."""
    if not (isinstance(model.init, str) and model.init in ("auto", "build")):
        raise ValueError("CLARA starts each sample with BUILD, so init must be 'auto' or 'build'.")
    k, max_iter = check_n_clusters(model.n_clusters, n), check_integer(model.max_iter, "max_iter")
    size = max(1000, 80 + 4 * k) if model.sample_size is None else model.sample_size
    size = min(n, check_integer(size, "sample_size", k))
    count = check_integer(model.n_sampling, "n_sampling") if size < n else 1
    return pam.run_clara(n, get_sample, compute_cost, k, rng, count, size, max_iter), count


def _iter_initial_medoids(
    model: "KMedoids", data: MetricData, rows: np.ndarray, k: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    if not isinstance(model.init, str):
        indices = np.asarray(to_host_if_array(model.init))
        if indices.shape != (k,) or len(np.intersect1d(indices, rows)) < k:
            raise ValueError(f"init must be {k} distinct indices of rows of positive weight.")
        yield np.searchsorted(rows, indices)
    elif check_choice(model.init, "init", ("auto", "random", "build")) == "build" or (
        model.init == "auto" and model.method == "pam"
    ):
        yield pam.run_build(data, k)
    while True:
        yield rng.choice(len(data), k, replace=False)
