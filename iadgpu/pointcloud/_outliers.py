"""Isolated points, by the distances to their neighbours or by the number within a radius."""

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import InputArray, OutputArray
from iadgpu._core.arrays import Array, create_empty, get_namespace, put_rows
from iadgpu._core.validation import check_integer, check_number
from iadgpu._ops.metrics.metric import make_metric
from iadgpu._ops.search.neighbors import sum_in_radius
from iadgpu.pointcloud._input import check_points
from iadgpu.pointcloud._neighbors import create_index, iter_neighbors


def find_outliers(
    X: InputArray,
    *,
    n_neighbors: int | None = None,
    std_ratio: float | None = None,
    radius: float | None = None,
) -> OutputArray:
    """Return a mask of the isolated points.

    The statistical test, the default, computes each point's mean distance to its `n_neighbors`
    nearest other points. An outlier's exceeds the mean of those by more than `std_ratio` sample
    standard deviations. With `radius`, an outlier has fewer than `n_neighbors` other points in
    that closed ball. Memory is linear in n.

    Parameters
    ----------
    X : array of shape (n, 3)
    n_neighbors : int, optional
        By default 20 for the statistical test, which uses at most n − 1, and 2 with `radius`.
    std_ratio : float, optional
        By default 2. It cannot be combined with `radius`.
    radius : float, optional
        Selects the radius test.

    Returns
    -------
    bool array of shape (n,)
        True for an outlier.

    Examples
    --------
    >>> from iadgpu.pointcloud import find_outliers
    >>> X = [[x, y, 0] for x in range(9) for y in range(9)] + [[4, 4, 30]]
    >>> find_outliers(X).nonzero()[0].tolist(), find_outliers(X, radius=1).nonzero()[0].tolist()
    ([81], [81])
    """
    if n_neighbors is None:
        n_neighbors = 20 if radius is None else 2
    n_neighbors = check_integer(n_neighbors, "n_neighbors")
    if radius is not None and std_ratio is not None:
        raise ValueError("Pass std_ratio for the statistical test or radius, not both.")
    std_ratio = check_number(2.0 if std_ratio is None else std_ratio, "std_ratio")
    with ArrayContext(X) as context:
        X = check_points(context, X)
        if radius is None:
            return context.to_output(_find_statistical_outliers(X, n_neighbors, std_ratio))
        limit = make_metric("euclidean", None, X).radius_to_rdist(check_number(radius, "radius"))
        index = create_index(X)
        counts = sum_in_radius(index, index, limit, None, n_neighbors + 1)
        return context.to_output(counts <= n_neighbors)


def _find_statistical_outliers(X: Array, n_neighbors: int, std_ratio: float) -> Array:
    xp, n = get_namespace(X), X.shape[0]
    sums = create_empty(X, n, xp.float64)
    for rows, _, rdist in iter_neighbors(create_index(X), min(n_neighbors + 1, n), "Outliers"):
        sums = put_rows(sums, rows, xp.sum(xp.sqrt(rdist), axis=1))
    sums = sums - xp.min(sums)  # Equal sums then have a mean of exactly 0.
    return sums > xp.mean(sums) + std_ratio * xp.std(sums, correction=min(1, n - 1))
