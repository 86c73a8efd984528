"""One-vs-one training: solves every pair of classes, sharing the within-class Gram blocks."""

import math
from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np

from iadgpu._core.arrays import Array, to_host, to_writable_host
from iadgpu._core.config import config_context
from iadgpu._core.progress import track_progress
from iadgpu._core.sparse import concat_rows
from iadgpu._core.threads import run_parallel
from iadgpu.svm._grams import Gram, Kernel, StoredGram, check_finite_gram, make_row_cache
from iadgpu.svm._smo import WIDTH
from iadgpu.svm._solver import Solution, Solver

_MAX_STORED_ROWS = 2048  # The Gram matrix of a pair with at most this many rows is stored.
_HIGH_DIMENSIONAL_FEATURES = 128


def solve_pairs(
    kernel: Kernel,
    rows: Array,
    sizes: np.ndarray,
    costs: np.ndarray,
    get_initial_beta: Callable[[int, int, np.ndarray], np.ndarray],
    make_solver: Callable[..., Solver],
    n_bytes: float,
) -> list[Solution]:
    """Return the solutions for the class pairs (0, 1), (0, 2), ...; the first class is positive.

    `rows` and their bounds `costs` are sorted into classes of the given `sizes`.
    `get_initial_beta(a, b, costs)` returns a pair's initial β. All caches together use at most
    `n_bytes`.
    """
    ends, pairs = np.cumsum(sizes), list(combinations(range(len(sizes)), 2))
    class_slices = [slice(int(end - size), int(end)) for size, end in zip(sizes, ends, strict=True)]
    class_rows = [rows[class_slice, ...] for class_slice in class_slices]
    # Working sets overlap, so with many features storing the matrix is cheaper than recomputing.
    is_high_dimensional = (
        rows.ndim == 2 and rows.shape[1] >= _HIGH_DIMENSIONAL_FEATURES and kernel.should_cache
    )
    max_stored_rows = max(
        _MAX_STORED_ROWS,
        min(4 * _MAX_STORED_ROWS, math.sqrt(n_bytes / 64)) if is_high_dimensional else 0,
    )
    is_small = [sizes[a] + sizes[b] <= max_stored_rows for a, b in pairs]
    solutions: list[Any] = [None] * len(pairs)

    def solve_pair(pair_index: int, gram: Any) -> None:
        a, b = pairs[pair_index]
        signs = np.repeat([1.0, -1.0], sizes[[a, b]])
        bounds = np.r_[costs[class_slices[a]], costs[class_slices[b]]]
        solutions[pair_index] = make_solver(gram, signs).solve_dual(
            bounds, get_initial_beta(a, b, bounds)
        )
        advance(1)

    with track_progress("SVM", len(pairs), "pair") as advance:
        small = [pair_index for pair_index, flag in enumerate(is_small) if flag]
        _solve_stored(
            kernel,
            class_rows,
            {pair_index: pairs[pair_index] for pair_index in small},
            solve_pair,
            n_bytes,
        )
        # A within-class cache serves all pairs of that class. Together they get half of the memory.
        cache_bytes = n_bytes / 2 * sizes**2.0 / np.sum(sizes**2.0)
        class_caches: dict[int, Any] = {}
        is_shared = len(sizes) > 2 and kernel.should_cache
        for pair_index, (a, b) in enumerate(pairs):
            if not is_small[pair_index]:
                for c in {a, b} - class_caches.keys() if is_shared else ():
                    class_caches[c] = make_row_cache(
                        kernel, class_rows[c], class_rows[c], cache_bytes[c]
                    )
                pair_rows = concat_rows([class_rows[a], class_rows[b]]) if len(pairs) > 1 else rows
                caches = (class_caches[a], class_caches[b]) if is_shared else None
                solve_pair(
                    pair_index,
                    Gram(kernel, pair_rows, n_bytes / (4 if caches else 2), sizes[a], caches),
                )
    return solutions


def _solve_stored(
    kernel: Kernel,
    class_rows: list[Array],
    pairs: dict[int, tuple[int, int]],
    solve_pair: Callable[[int, StoredGram], None],
    n_bytes: float,
) -> None:
    """Solve small `pairs` on stored Gram matrices, one pair per thread."""
    classes = sorted({c for pair in pairs.values() for c in pair})
    if len(class_rows) == 2 and pairs:  # A single pair cannot share within-class blocks.
        n = class_rows[0].shape[0] + class_rows[1].shape[0]
        rows = concat_rows([*class_rows, *[class_rows[0][:1, ...]] * (-n % WIDTH)])
        K = to_writable_host(kernel.columns(rows).compute_matrix(rows))
        K = K if kernel.is_bounded else check_finite_gram(K)
        K[n:] = K[:, n:] = 0
        return solve_pair(0, StoredGram(K, n, max(n_bytes / 2, 3 * K.nbytes)))
    columns = {c: kernel.columns(class_rows[c]) for c in classes}

    def get_block(a: int, b: int) -> np.ndarray:
        return (
            class_blocks[a]
            if a == b and a in class_blocks
            else check_finite_gram(to_host(columns[b].compute_matrix(class_rows[a])))
        )

    class_blocks: dict[int, np.ndarray] = {}
    if 16 * sum(class_rows[c].shape[0] ** 2 for c in classes) <= n_bytes:
        class_blocks = {c: get_block(c, c) for c in classes}
    pair_indices = list(pairs)

    def solve_range(first: int, stop: int) -> None:
        for pair_index in pair_indices[first:stop]:
            a, b = pairs[pair_index]
            m, n = class_rows[a].shape[0], class_rows[a].shape[0] + class_rows[b].shape[0]
            K, cross_block = np.empty((n + -n % WIDTH,) * 2), get_block(a, b)
            K[:m, :m] = get_block(a, a)
            K[:m, m:n] = cross_block
            K[m:n, :m] = cross_block.T
            K[m:n, m:n] = get_block(b, b)
            K[n:] = K[:, n:] = 0
            solve_pair(pair_index, StoredGram(K, n, max(n_bytes / 2, 3 * K.nbytes)))

    # A device's current stream, and a user's kernel, belong to the calling thread.
    if (
        len(pair_indices) < 2
        or not kernel.is_threadsafe
        or not isinstance(class_rows[0], np.ndarray)
    ):
        solve_range(0, len(pair_indices))
    else:
        run_parallel(config_context(threads=1)(solve_range), len(pair_indices), 1)
