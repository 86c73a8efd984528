"""Measures that follow from each cluster's mean and scatter. They take time linear in n."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import fdtrc

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import Array, create_full, get_namespace, take_rows, to_host
from iadgpu._core.linalg import sum_arrays
from iadgpu._core.memory import get_row_slices
from iadgpu._ops.metrics.metric import make_metric
from iadgpu._ops.metrics.rdist import compute_paired_rdists
from iadgpu._ops.reductions.groups import compute_group_min
from iadgpu._ops.reductions.scatter_matrix import compute_scatter_matrix
from iadgpu._ops.reductions.sums import compute_group_means, make_fixed_point_rows, sum_by_group
from iadgpu._ops.validation import check_rows
from iadgpu._record import Record
from iadgpu._table import get_column_names
from iadgpu.quality._partition import LabelPartition, check_labels


class GroupedRows(NamedTuple):
    """The rows that are not noise, with their cluster codes and the cluster means."""

    X: Array
    codes: Array
    means: Array  # (k, d) float64
    partition: LabelPartition

    @property
    def overall_mean(self) -> np.ndarray:
        """The mean (d,) of `X`, on the host."""
        means = to_host(self.means)
        return means[0] + self.partition.sizes @ (means - means[0]) / self.X.shape[0]

    def compute_sums_of_squares(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each feature's sums of squares between and within the clusters."""
        X, xp = self.X, get_namespace(self.X)
        blocks = get_row_slices(X, X.shape[0], 128 * X.shape[1])
        within = sum_arrays(
            xp.sum((X[b, :] - take_rows(self.means, self.codes[b])) ** 2, axis=0) for b in blocks
        )
        between = self.partition.sizes @ (to_host(self.means) - self.overall_mean) ** 2
        return between, to_host(within)


def group_rows(context: ArrayContext, X: Any, labels: Any, *, min_clusters: int = 1) -> GroupedRows:
    """Validate `X` and `labels`, drop the noise rows, and compute the cluster means."""
    X = check_rows(context, X)
    partition = check_labels(labels, X.shape[0], min_clusters=min_clusters)
    codes = context.to_device(partition.codes[partition.codes >= 0])
    X = X if codes.shape[0] == X.shape[0] else take_rows(X, context.to_device(partition.rows))
    fallback = create_full(X, (len(partition.names), X.shape[1]), 0, context.xp.float64)
    return GroupedRows(
        X, codes, compute_group_means(make_fixed_point_rows(X), codes, fallback)[0], partition
    )


def _compute_distances(data: GroupedRows, metric: str, params: dict[str, Any]) -> Array:
    fitted_metric, rows, means = make_metric(metric, params, data.X).embed_pair(data.X, data.means)
    return fitted_metric.rdist_to_distance(
        compute_paired_rdists(rows, means, fitted_metric.metric_spec, data.codes)
    )


@dataclass(frozen=True, repr=False, eq=False)
class ClusterSummary(Record):
    """The result of `cluster_summary`, with a row for each cluster.

    Its table has a column for the mean of each feature, and a last row for all clusters.

    Attributes
    ----------
    cluster, size : arrays of shape (k,)
    radius : float64 array of shape (k,)
        The maximum distance to the centre.
    variance, rmsd : float64 arrays of shape (k,)
        The mean squared distance to the centre, and its square root.
    center : float64 array of shape (k, d)
    overall_mean : float64 array of shape (d,)
    features : list of str
    n_noise : int

    Examples
    --------
    >>> from iadgpu.quality import cluster_summary
    >>> cluster_summary([[0], [2], [10], [14]], [0, 0, 1, 1]).columns()["mean x0"].tolist()
    [1.0, 12.0, 6.5]
    """

    _non_column_fields = ("features", "overall_mean")
    cluster: np.ndarray
    size: np.ndarray
    radius: np.ndarray
    variance: np.ndarray
    rmsd: np.ndarray
    center: np.ndarray
    overall_mean: np.ndarray
    features: list[str]
    n_noise: int

    def columns(self) -> dict[str, Any]:
        total_row = {"cluster": "all", "size": self.size.sum()}
        table = {k: [*v.tolist(), total_row.get(k, "")] for k, v in super().columns().items()}
        means = np.vstack([self.center, self.overall_mean]).T
        return table | {f"mean {name}": m for name, m in zip(self.features, means, strict=True)}


def cluster_summary(
    X: Any, labels: Any, metric: str = "euclidean", **params: Any
) -> ClusterSummary:
    """Return each cluster's size, mean and dispersion, which is 0 for a single row.

    Parameters
    ----------
    X : array or DataFrame of shape (n, d)
    labels : array of shape (n,)
        Of any type. A negative integer marks noise, whose rows are excluded.
    metric : str, default="euclidean"
        A metric of `iadgpu.distance`.
    **params
        The parameters of the metric.

    Returns
    -------
    ClusterSummary

    Examples
    --------
    >>> from iadgpu.quality import cluster_summary
    >>> cluster_summary([[0], [2], [10], [14]], [0, 0, 1, 1]).radius
    array([1., 2.])
    """
    with ArrayContext(X) as context:
        data = group_rows(context, X, labels)
        (names, codes, sizes), distances = data.partition, _compute_distances(data, metric, params)
        radii = -to_host(compute_group_min(-distances, data.codes, len(sizes), 0.0)) + 0.0
        variances = sum_by_group(distances**2, data.codes, len(sizes)) / sizes
        means = to_host(data.means), data.overall_mean, get_column_names(X, data.X.shape[1])
        n_noise = len(codes) - int(sizes.sum())
        return ClusterSummary(names, sizes, radii, variances, np.sqrt(variances), *means, n_noise)


def within_variance(X: Any, labels: Any, metric: str = "euclidean", **params: Any) -> float:
    """Return the sum of the squared distances of the rows to their clusters' means.

    Parameters
    ----------
    X : array or DataFrame of shape (n, d)
    labels : array of shape (n,)
        Of any type. A negative integer marks noise, whose rows are excluded.
    metric : str, default="euclidean"
        A metric of `iadgpu.distance`.
    **params
        The parameters of the metric.

    Returns
    -------
    float

    Examples
    --------
    >>> from iadgpu.quality import within_variance
    >>> within_variance([[0], [2], [10], [14]], [0, 0, 1, 1])
    10.0
    """
    with ArrayContext(X) as context:
        distances = _compute_distances(group_rows(context, X, labels), metric, params)
        return float(to_host(context.xp.sum(distances**2)))


def generalized_variance(X: Any, labels: Any) -> float:
    """Return Σ (n_l / n)·det A_l over the clusters, of size n_l and sample covariance A_l.

    A singular covariance, such as that of d rows or fewer, contributes 0.

    Parameters
    ----------
    X : array or DataFrame of shape (n, d)
    labels : array of shape (n,)
        Of any type. A negative integer marks noise, whose rows are excluded.

    Returns
    -------
    float

    Examples
    --------
    >>> from iadgpu.quality import generalized_variance
    >>> round(generalized_variance([[0], [2], [10], [14]], [0, 0, 1, 1]), 6)
    5.0
    """
    with ArrayContext(X) as context:
        data = group_rows(context, X, labels)
        order, total = context.xp.argsort(data.codes, stable=True), 0.0
        edges, means = data.partition.edges.tolist(), to_host(data.means)
        for code in np.flatnonzero(data.partition.sizes > means.shape[1]).tolist():
            size = edges[code + 1] - edges[code]
            members = take_rows(data.X, order[edges[code] : edges[code + 1]])
            A = compute_scatter_matrix(members, means[code])[:-1, :-1] / (size - 1)
            if (deviations := np.sqrt(np.diag(A))).all():
                eigenvalues = np.linalg.eigvalsh(A / deviations / deviations[:, None])
                if eigenvalues[0] > 1e-13 * eigenvalues[-1]:
                    total += size * np.exp(np.log(eigenvalues * deviations**2).sum())
        return float(total / data.X.shape[0])


def compute_f_ratio(between: Any, within: Any, k: int, n: int) -> Any:
    """Return F for `k` clusters of `n` rows: 0 if `between` is 0, else inf if `within` is 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = np.where(within > 0, np.divide(between * (n - k), within * (k - 1)), np.inf)
    return np.where(between > 0, ratio, 0.0)


def calinski_harabasz(X: Any, labels: Any) -> float:
    """Return the ratio of the variance between clusters to that within them.

    Parameters
    ----------
    X : array or DataFrame of shape (n, d)
    labels : array of shape (n,)
        Of any type. A negative integer marks noise, whose rows are excluded.

    Returns
    -------
    float
        0 if the cluster means are equal, and otherwise inf if no cluster has any variance.

    Examples
    --------
    >>> from iadgpu.quality import calinski_harabasz
    >>> round(calinski_harabasz([[0], [2], [10], [14]], [0, 0, 1, 1]), 6)
    24.2
    """
    with ArrayContext(X) as context:
        data = group_rows(context, X, labels, min_clusters=2)
        between, within = (sums.sum() for sums in data.compute_sums_of_squares())
        return float(compute_f_ratio(between, within, len(data.partition.names), data.X.shape[0]))


@dataclass(frozen=True, repr=False, eq=False)
class Anova(Record):
    """The result of `anova`, with a row for each feature.

    Attributes
    ----------
    feature : str array
    statistic, pvalue : float64 arrays
        F and its p-value.
    eta_squared : float64 array
        The fraction of the feature's variance that is between clusters.
    ss_between, ss_within : float64 arrays
        The sums of squares.
    df_between, df_within : int

    Examples
    --------
    >>> from iadgpu.quality import anova
    >>> anova([[0], [2], [10], [14]], [0, 0, 1, 1]).ss_between
    array([121.])
    """

    feature: np.ndarray
    statistic: np.ndarray  # F
    pvalue: np.ndarray
    eta_squared: np.ndarray
    ss_between: np.ndarray
    ss_within: np.ndarray
    df_between: int
    df_within: int


def anova(X: Any, labels: Any) -> Anova:
    """Return the one-way analysis of variance of each feature.

    For the features that were clustered, it is descriptive and not a test. A constant feature has
    F = 0, and one that varies only between clusters has F = inf. If every cluster is one row,
    p is 1.

    Parameters
    ----------
    X : array or DataFrame of shape (n, d)
    labels : array of shape (n,)
        Of any type. A negative integer marks noise, whose rows are excluded.

    Returns
    -------
    Anova

    Examples
    --------
    >>> from iadgpu.quality import anova
    >>> anova([[0], [2], [10], [14]], [0, 0, 1, 1]).statistic
    array([24.2])
    """
    with ArrayContext(X) as context:
        data = group_rows(context, X, labels, min_clusters=2)
        (between, within), (n, d), k = (
            data.compute_sums_of_squares(),
            data.X.shape,
            len(data.partition.names),
        )
    F, eta = (
        compute_f_ratio(between, within, k, n),
        between / np.where(between > 0, between + within, 1),
    )
    p = fdtrc(k - 1, n - k, F) if n > k else np.ones(d)
    return Anova(np.array(get_column_names(X, d)), F, p, eta, between, within, k - 1, n - k)
