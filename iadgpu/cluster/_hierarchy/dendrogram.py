"""Reading a linkage matrix: flat clusters, the merge schedule and the coefficients."""

from typing import Any

import numpy as np

from iadgpu._core.arrays import Array, to_host_if_array
from iadgpu._core.jit import jit_compile
from iadgpu._core.validation import check_n_clusters, check_number

_SCHEDULE_DTYPE = [
    ("stage", np.int64),
    ("first", np.int64),
    ("second", np.int64),
    ("height", np.float64),
    ("size", np.int64),
    ("first_stage", np.int64),
    ("second_stage", np.int64),
    ("next_stage", np.int64),
]


def cut_tree(Z: Any, n_clusters: int | None = None, *, height: float | None = None) -> np.ndarray:
    """Cut a hierarchy into flat clusters, by either `n_clusters` or `height`.

    Parameters
    ----------
    Z : array (n − 1, 4)
        From `linkage`, `diana` or SciPy.
    n_clusters : int
        Undo the last n_clusters − 1 merges. This gives exactly n_clusters clusters, whatever ties
        or inversions the heights have.
    height : float
        Keep the clusters in which no merge is above it, as `fcluster(Z, height, "distance")`.

    Returns
    -------
    labels : NumPy int32 array (n,)
        Clusters are numbered in order of their lowest row index.

    Examples
    --------
    >>> from iadgpu.cluster import cut_tree, linkage
    >>> cut_tree(linkage([[0], [1], [10], [12]]), height=1.5).tolist()
    [0, 0, 1, 2]
    """
    if (n_clusters is None) == (height is None):
        raise ValueError("Pass exactly one of n_clusters and height.")
    children, heights = check_linkage_matrix(Z)
    n = len(heights) + 1
    if height is None:
        is_kept = np.arange(n - 1) < n - check_n_clusters(n_clusters, n)
    else:
        is_kept = heights <= check_number(height, "height", finite=False)
    labels = np.empty(n, np.int32)
    _label_leaves(children, is_kept, np.arange(2 * n - 1), np.full(2 * n - 1, -1, np.int32), labels)
    return labels


@jit_compile
def _label_leaves(
    children: Array, is_kept: Array, roots: Array, root_labels: Array, labels: Array
) -> None:
    n, count = len(labels), 0
    for step in range(n - 1):
        for child in children[step]:
            is_kept[step] &= child < n or is_kept[child - n]
    for step in range(n - 2, -1, -1):
        if is_kept[step]:
            roots[children[step, 0]] = roots[children[step, 1]] = roots[n + step]
    for row in range(n):
        if root_labels[roots[row]] < 0:
            root_labels[roots[row]], count = count, count + 1
        labels[row] = root_labels[roots[row]]


def merge_schedule(Z: Any) -> np.ndarray:
    """Return the merges of a hierarchy as a record array, which `pandas.DataFrame` accepts.

    Parameters
    ----------
    Z : array (n − 1, 4)
        A linkage matrix from `linkage`, `diana` or SciPy.

    Returns
    -------
    schedule : NumPy record array (n − 1,)
        At each `stage`, clusters `first` and `second`, each identified by its lowest row index,
        merge at `height` into one of `size` rows. They were formed at `first_stage` and
        `second_stage`, and the result merges again at `next_stage`. Stages start at 0, and -1
        means none.

    Examples
    --------
    >>> from iadgpu.cluster import linkage, merge_schedule
    >>> schedule = merge_schedule(linkage([[0], [1], [10], [12]]))
    >>> schedule["second"].tolist(), schedule["next_stage"].tolist()
    ([1, 3, 2], [2, 2, -1])
    """
    children, heights = check_linkage_matrix(Z)
    n = len(heights) + 1
    lowest_rows, sizes = np.arange(2 * n - 1), np.ones(2 * n - 1, np.int64)
    _describe_merges(children, lowest_rows, sizes)
    children = np.take_along_axis(children, lowest_rows[children].argsort(axis=1), axis=1)
    stages, next_stages = np.arange(n - 1), np.full(2 * n - 1, -1)
    next_stages[children] = stages[:, None]
    child_stages = np.maximum(children - n, -1)
    columns = [
        stages,
        *lowest_rows[children].T,
        heights,
        sizes[n:],
        *child_stages.T,
        next_stages[n:],
    ]
    return np.rec.fromarrays(columns, dtype=_SCHEDULE_DTYPE)


@jit_compile
def _describe_merges(children: Array, lowest_rows: Array, sizes: Array) -> None:
    for step, (a, b) in enumerate(children):
        lowest_rows[len(children) + 1 + step] = min(lowest_rows[a], lowest_rows[b])
        sizes[len(children) + 1 + step] = sizes[a] + sizes[b]


def agglomerative_coefficient(Z: Any) -> float:
    """Return the mean over rows of 1 − (height of the row's first merge) / (maximum height).

    It approaches 1 for compact, well separated clusters, but also grows with n.

    Parameters
    ----------
    Z : array (n − 1, 4)
        A linkage matrix from `linkage` or SciPy.

    Returns
    -------
    coefficient : float
        In [0, 1], and 0 if all heights are 0.

    References
    ----------
    Kaufman and Rousseeuw (1990), "Finding Groups in Data", chapter 5.

    Examples
    --------
    >>> from iadgpu.cluster import agglomerative_coefficient, linkage
    >>> agglomerative_coefficient(linkage([[0], [1], [9], [10]]))
    0.875
    """
    children, heights = check_linkage_matrix(Z)
    if not heights.any():
        return 0.0
    leaf_counts = np.count_nonzero(children <= len(heights), axis=1)
    return float(1 - (leaf_counts * (heights / heights.max())).sum() / leaf_counts.sum())


def divisive_coefficient(Z: Any) -> float:
    """Return the mean over rows of 1 − (diameter of the row's last cluster) / (overall diameter).

    Parameters
    ----------
    Z : array (n − 1, 4)
        A linkage matrix from `diana`.

    Returns
    -------
    coefficient : float
        In [0, 1], and 0 if all rows are equal.

    References
    ----------
    Kaufman and Rousseeuw (1990), "Finding Groups in Data", chapter 6.

    Examples
    --------
    >>> from iadgpu.cluster import diana, divisive_coefficient
    >>> divisive_coefficient(diana([[0], [1], [7], [8]]))
    0.875
    """
    return agglomerative_coefficient(Z)


def check_linkage_matrix(Z: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the children (n − 1, 2) and heights of `Z`, or raise ValueError if it is invalid.

    Compiled loops index with the children without bounds checks.
    """
    Z = np.asarray(to_host_if_array(Z), dtype=np.float64)
    if Z.ndim != 2 or Z.shape[1] != 4 or not np.isfinite(Z).all():
        raise ValueError(f"Z must be a finite linkage matrix (n − 1, 4); its shape is {Z.shape}.")
    children, cluster_ids = Z[:, :2].astype(np.int64, order="C"), len(Z) + 1 + np.arange(len(Z))
    is_formed = (children == Z[:, :2]) & (children >= 0) & (children < cluster_ids[:, None])
    if not is_formed.all() or np.bincount(children.ravel(), minlength=1).max() > 1:
        is_first_use = np.zeros(children.size, bool)
        is_first_use[np.unique(children, return_index=True)[1]] = True
        row, column = np.argwhere(~(is_formed & is_first_use.reshape(-1, 2)))[0]
        raise ValueError(
            f"Invalid linkage matrix: Z[{row}] references cluster {Z[row, column]:.15g}, which is "
            "already merged or not yet formed."
        )
    return children, Z[:, 2]
