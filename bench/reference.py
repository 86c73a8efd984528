"""Plain float64 arithmetic for NumPy or CuPy. It shares no code with iadgpu."""

from collections.abc import Iterator

import numpy as np

from bench.data import choose_rows

# Sums taken in another order differ in their last bits, so closer candidates count as tied.
TIE = 1e-12


def to_host(x) -> np.ndarray:
    return x if isinstance(x, np.ndarray) else x.get()


def iter_row_blocks(xp, n_rows: int, width: int) -> Iterator[slice]:
    """Yield slices of rows of `width` values: cache-sized on the CPU, and larger on the GPU."""
    step = max(1, (2**21 if xp is np else 2**26) // width)
    return (slice(start, start + step) for start in range(0, n_rows, step))


def sample_rows(xp, n_rows: int, count: int = 128):
    """Return the indices of the rows to check, including the last, which is in a partial tile."""
    return xp.asarray(np.union1d(choose_rows(n_rows, count), [n_rows - 1]))


def compute_distances(xp, A, B, metric: str = "euclidean"):
    """Return the distance matrix between the rows of `A` and of `B`, by subtraction."""
    rdists = xp.zeros((len(A), len(B)))
    for f in range(A.shape[1]):
        difference = A[:, f, None].astype(xp.float64) - B[:, f].astype(xp.float64)
        if metric == "chebyshev":
            xp.maximum(rdists, xp.abs(difference), out=rdists)
        else:
            rdists += xp.abs(difference) if metric == "cityblock" else difference * difference
    return xp.sqrt(rdists) if metric == "euclidean" else rdists


def compute_squared_distances(xp, X, centers, labels):
    """Return each row's squared distance to its centre in `labels`, by subtraction."""
    centers, out = centers.astype(xp.float64), xp.empty(len(X))
    for rows in iter_row_blocks(xp, *X.shape):
        difference = X[rows] - centers[labels[rows]]
        out[rows] = (difference * difference).sum(axis=1)
    return out


def find_nearest(xp, X, centers):
    """Return each row's nearest centre, from a float64 product of centred values."""
    origin = centers.astype(xp.float64).mean(axis=0)
    centers, labels = centers - origin, xp.empty(len(X), dtype=xp.int64)
    half_norms = (centers * centers).sum(axis=1) / 2
    for rows in iter_row_blocks(xp, len(X), max(centers.shape)):
        scores = (X[rows] - origin) @ centers.T
        scores -= half_norms
        labels[rows] = scores.argmax(axis=1)
    return labels


def compute_means(xp, X, labels, k: int):
    """Return the mean (zero if empty) and the size of each of `k` groups."""
    d, labels = X.shape[1], labels.astype(xp.int64)
    sums = xp.zeros(k * d)
    for rows in iter_row_blocks(xp, *X.shape):
        flat_indices = labels[rows, None] * d + xp.arange(d)
        sums += xp.bincount(
            flat_indices.ravel(), X[rows].astype(xp.float64).ravel(), minlength=k * d
        )
    sizes = xp.bincount(labels, minlength=k)
    return sums.reshape(k, d) / xp.maximum(sizes, 1)[:, None], sizes


def find_mismatches(xp, centers, expected):
    """Return the mask of the `centers` that are NaN or differ from `expected` beyond rounding."""
    return ~(xp.abs(centers - expected).max(axis=1) <= 1e-10 * xp.abs(expected).max())


def renumber_labels(labels: np.ndarray) -> np.ndarray:
    """Return the host `labels` renumbered in order of first appearance."""
    _, first_indices, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return first_indices.argsort().argsort()[inverse]
