"""Charts of measures: the choice of k, silhouettes and eigenvalues."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from iadgpu._core.arrays import to_host_if_array
from iadgpu.plot._style import get_axes, get_label_colors
from iadgpu.quality import silhouette_samples
from iadgpu.quality._partition import check_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_BARS = 2000  # More silhouette bars would be thinner than a pixel.
_MAX_TICKS = 30


def choose_k(choice: Any, *, ax: Axes | None = None) -> Axes:
    """Draw each quality measure against k, with a large marker at its best k.

    Parameters
    ----------
    choice : result of `iadgpu.quality.choose_k`
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import numpy as np
    >>> from iadgpu import plot, quality
    >>> X = np.random.default_rng(0).normal(size=(60, 2)) + np.repeat([0, 9, 18], 20)[:, None]
    >>> plot.choose_k(quality.choose_k(X, 5, random_state=0)).get_legend_handles_labels()[1][-1]
    'recommended: 3'
    """
    ax = get_axes(ax)
    ratios = choice.calinski_harabasz
    top = ratios[np.isfinite(ratios)].max(initial=0) or 1
    for name, values, best_k in [
        ("silhouette (higher is better)", choice.silhouette, choice.by_silhouette),
        (
            "Calinski-Harabasz, of its peak",
            np.minimum(ratios / top, 1),
            choice.by_calinski_harabasz,
        ),
        ("scatter + penalty (lower is better)", choice.criterion, choice.by_criterion),
    ]:
        (line,) = ax.plot(choice.k, values, "o-", ms=3, label=name)
        ax.plot(best_k, values[choice.k == best_k], "o", ms=9, color=line.get_color())
    ax.axvline(choice.best_k, color="0.3", linestyle=":", label=f"recommended: {choice.best_k}")
    ax.locator_params(axis="x", integer=True)
    ax.set_xlabel("clusters")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax


def silhouette(
    X: Any, labels: Any, metric: str = "euclidean", *, ax: Axes | None = None, **params: Any
) -> Axes:
    """Draw each cluster's silhouette widths in decreasing order, and their mean.

    Parameters
    ----------
    X : array (n, d) or (n,)
        The rows, as for `iadgpu.quality.silhouette`, or the result of `silhouette_samples`, which
        avoids recomputing n² distances.
    labels : array (n,)
        Noise is omitted.
    metric : str, default="euclidean"
    ax : matplotlib Axes, optional
    **params
        Parameters of `metric`.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from iadgpu import plot
    >>> plot.silhouette([0.9, 0.7, 0.5, 0.3], [0, 0, 1, 1]).get_legend_handles_labels()[1]
    ['mean 0.600']
    """
    from matplotlib.collections import PolyCollection

    is_widths = np.ndim(X) == 1 and metric != "precomputed"
    widths = np.asarray(
        to_host_if_array(X if is_widths else silhouette_samples(X, labels, metric, **params))
    )
    ax, partition = get_axes(ax), check_labels(labels, len(widths))
    ordered, edges, n = widths[partition.by_cluster], partition.edges, partition.sizes.sum()
    for start, stop in pairwise(edges):
        ordered[start:stop][::-1].sort()
    # The bar count is bounded, whatever the number of clusters.
    step = n / min(n, _MAX_BARS)
    rows = ((np.arange(min(n, _MAX_BARS)) + 0.5) * step).astype(np.int64)
    indices = (
        partition.names if partition.names.dtype.kind == "i" else np.arange(len(partition.names))
    )
    colors = get_label_colors(indices[np.searchsorted(edges, rows, "right") - 1])
    tops = np.arange(len(rows)) * step
    corners = np.stack(
        [np.outer(ordered[rows], [0, 1, 1, 0]), tops[:, None] + [0, 0, step, step]], 2
    )
    ax.add_collection(PolyCollection(list(corners), facecolors=colors, antialiaseds=False))
    ax.axvline(mean := ordered.mean(), color="0.2", linestyle=":", label=f"mean {mean:.3f}")
    labelled_clusters = np.flatnonzero(partition.sizes >= n / _MAX_TICKS)
    ticks = edges[labelled_clusters] + partition.sizes[labelled_clusters] / 2
    ax.set_yticks(ticks, list(map(str, partition.names[labelled_clusters])), parse_math=False)
    ax.set(
        xlim=(min(0, ordered.min()) - 0.02, 1),
        ylim=(n, 0),
        xlabel="silhouette width",
        ylabel="cluster",
    )
    ax.legend(loc="lower right", frameon=False)
    return ax


def scree(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the eigenvalues of a factor analysis, and mark the retained ones.

    Parameters
    ----------
    model : fitted `PrincipalFactors`
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import numpy as np
    >>> from iadgpu import plot, preprocessing
    >>> X = np.random.default_rng(0).normal(size=(50, 4))
    >>> plot.scree(preprocessing.PrincipalFactors(2).fit(X)).get_ylabel()
    'eigenvalue'
    """
    ax, values = get_axes(ax), model.eigenvalues_
    indices, k = np.arange(1, len(values) + 1), model.n_factors_
    ax.plot(indices, values, ".-", color="0.5")
    ax.plot(
        indices[:k],
        values[:k],
        "o",
        label=f"{k} kept: {values[:k].sum() / values.sum():.0%} of the variance",
    )
    ax.axhline(1, color="0.3", linestyle=":", label="one feature's variance")
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="component", ylabel="eigenvalue", ylim=(0, None))
    ax.legend(frameon=False)
    return ax
