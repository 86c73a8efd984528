"""Functions that help to choose DBSCAN's radius."""

from typing import Any

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import OutputArray
from iadgpu.cluster._density.dbscan import choose_eps
from iadgpu.cluster._density.eps_search import compute_kth_distances
from iadgpu.distance._observations import validate_metric_data


def k_distances(
    X: Any, min_samples: int = 5, metric: str = "euclidean", **params: Any
) -> OutputArray:
    """Return the minimum `eps` that makes each row a core row of DBSCAN.

    Parameters
    ----------
    X : array of shape (n, d), or distances
    min_samples : int, default=5
    metric : str, default="euclidean"
        As for `DBSCAN`.
    **params
        The parameters of the metric.

    Returns
    -------
    float64 array of shape (n,)
        The distance to the `min_samples`-th nearest row, counting the row itself.

    Examples
    --------
    >>> from iadgpu.cluster import k_distances
    >>> k_distances([[0], [1], [5]], min_samples=2).tolist()
    [1.0, 1.0, 4.0]
    """
    with ArrayContext(X) as context:
        return context.to_output(
            compute_kth_distances(validate_metric_data(context, X, metric, params), min_samples)
        )


def suggest_eps(X: Any, min_samples: int = 5, metric: str = "euclidean", **params: Any) -> float:
    """Return a radius for DBSCAN: the one of minimum cost among about 20 trial fits.

    The cost is f + 4·c + √(Σ s²), measured on the distinct rows. f is the fraction of noise and of
    rows whose neighbourhood radius is over 5 times their cluster's usual one. c is the fraction of
    the edges to each row's 10 nearest neighbours that are short and join two clusters. s is a
    cluster's fraction of the rows, where clusters that lie mostly in the same cluster of
    `HDBSCAN("auto")` count as one. Clusters are thus split where the density falls, but not at a
    chance gap in a uniform region. Above 10,000 distinct rows, or if HDBSCAN finds no cluster, the
    cost is f + 16·c + 0.6·√(Σ s²) on at most 10,000, f is the noise alone, and each cluster counts.

    Parameters
    ----------
    X : array of shape (n, d), or distances
    min_samples : int, default=5
    metric : str, default="euclidean"
        As for `DBSCAN`.
    **params
        The parameters of the metric.

    Returns
    -------
    float
        With fewer than 9 distinct rows, the knee of the sorted `k_distances`.

    Examples
    --------
    >>> from iadgpu.cluster import suggest_eps
    >>> X = [[value] for value in (*range(20), *range(100, 120))]
    >>> 1 <= suggest_eps(X) < 81
    True
    """
    with ArrayContext(X) as context:
        return choose_eps(validate_metric_data(context, X, metric, params), min_samples)
