"""Validation of labels, and the measure that depends only on cluster sizes."""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from iadgpu._core.arrays import to_host_if_array
from iadgpu._table import encode_column, find_categories


class LabelPartition(NamedTuple):
    """Labels encoded as consecutive cluster codes, on the host."""

    names: np.ndarray  # (k,) the sorted labels
    codes: np.ndarray  # (n,) int32: each row's index into `names`, or -1 for noise
    sizes: np.ndarray  # (k,)

    @property
    def rows(self) -> np.ndarray:
        """The indices of the rows that are not noise."""
        return np.flatnonzero(self.codes >= 0)

    @property
    def by_cluster(self) -> np.ndarray:
        """The indices of the rows that are not noise, stably sorted by cluster."""
        return np.argsort(self.codes, kind="stable")[len(self.codes) - self.sizes.sum() :]

    @property
    def edges(self) -> np.ndarray:
        """The offsets (k + 1,) of the clusters in `by_cluster`."""
        return np.append(0, np.cumsum(self.sizes))


def check_labels(
    labels: Any, n_rows: int | None = None, *, min_clusters: int = 1
) -> LabelPartition:
    """Encode `labels`. Raise ValueError if they have fewer than `min_clusters` clusters."""
    labels = np.asarray(to_host_if_array(labels))
    if labels.ndim != 1 or not len(labels) or n_rows not in (None, len(labels)):
        expected = "1-D and not empty" if n_rows is None else f"one for each of {n_rows} rows"
        raise ValueError(f"labels must be {expected}, but their shape is {labels.shape}.")
    if labels.dtype.kind == "O":
        names = np.array(find_categories(labels.tolist(), "labels"), object)
        codes = encode_column(labels, names.tolist())
    elif labels.dtype.kind in "iu" and labels.max() < 4 * len(labels):  # This avoids a sort.
        shifted = np.maximum(labels.astype(np.int64), -1) + 1
        is_used = np.bincount(shifted) > 0
        is_used[0] = False
        names, codes = np.flatnonzero(is_used) - 1, (np.cumsum(is_used) - 1)[shifted]
    else:
        names, codes = np.unique(labels, return_inverse=True)
        n_noise = np.count_nonzero(names < 0) if labels.dtype.kind == "i" else 0
        names, codes = (
            names[n_noise:],
            np.where(labels == labels, np.maximum(codes - n_noise, -1), np.nan),
        )
    if np.isnan(codes).any():
        raise ValueError(f"labels have a missing value at row {np.isnan(codes).argmax()}.")
    if len(names) < min_clusters:
        raise ValueError(
            f"labels must have at least {min_clusters} cluster(s) besides noise, got {len(names)}."
        )
    codes = codes.astype(np.int32)
    return LabelPartition(names, codes, np.bincount(codes + 1, minlength=1)[1:])


def check_exponent(m: Any) -> float:
    """Return the exponent `m` as a float, which may be infinite."""
    if isinstance(m, bool) or not isinstance(m, Real) or math.isnan(m):
        raise ValueError(f"m must be a number, got {m!r}.")
    return float(m)


def concentration(labels: Any, m: float = 1) -> float:
    """Return the power mean, over rows, of the fraction of all rows that is in a row's cluster.

    Parameters
    ----------
    labels : array of shape (n,)
        Of any type. A negative integer marks noise, whose rows are excluded.
    m : float, default=1
        The exponent. The result is 1/k at −1, the geometric mean at 0, the largest fraction at
        inf and the smallest at −inf.

    Returns
    -------
    float

    Examples
    --------
    >>> from iadgpu.quality import concentration
    >>> round(concentration([0, 0, 0, 1]), 6)
    0.625
    """
    m, sizes = check_exponent(m), check_labels(labels).sizes
    fractions = sizes / sizes.sum()
    if math.isinf(m):
        return float(fractions.max() if m > 0 else fractions.min())
    return math.exp(
        logsumexp(m * np.log(fractions), b=fractions) / m if m else fractions @ np.log(fractions)
    )
