"""HDBSCAN's condensed tree."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from iadgpu._core.validation import check_integer
from iadgpu.plot._style import get_axes, get_label_colors

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STEP_COUNT = 100  # Of the outline of one cluster.


def condensed_tree(model: Any, *, max_clusters: int = 60, ax: Axes | None = None) -> Axes:
    """Draw the clusters of a fitted `HDBSCAN` as bars that narrow as the distance falls.

    A bar is as wide as the weight that is in its cluster at that distance. Selected clusters and
    their descendants have the colour of their label, and the others are grey.

    Parameters
    ----------
    model : HDBSCAN
    max_clusters : int, default=60
        Only the largest clusters of the tree are drawn, so the figure stays small.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import numpy as np
    >>> from iadgpu import plot
    >>> from iadgpu.cluster import HDBSCAN
    >>> X = np.random.default_rng(0).normal(size=(300, 2)) + 9 * (np.arange(300) % 3)[:, None]
    >>> plot.condensed_tree(HDBSCAN(20).fit(X)).get_ylabel()
    'mutual reachability distance'
    """
    records = model.condensed_tree_
    root = records.parent.min()
    with np.errstate(divide="ignore"):
        heights = 1 / records.lambda_val
    drawable = heights[np.isfinite(heights) & (heights > 0)]
    low, high = (drawable.min() / 1.2, drawable.max() * 1.2) if len(drawable) else (0.1, 1.0)
    heights = heights.clip(low, high)
    # A parent precedes its children and is no smaller, so the largest clusters form a tree.
    clusters = np.flatnonzero(records.child > root)
    clusters = clusters[np.argsort(-records.child_size[clusters], kind="stable")]
    clusters = clusters[: check_integer(max_clusters, "max_clusters") - 1]
    order = np.argsort(records.parent, kind="stable")
    sorted_parents = records.parent[order]

    ax = get_axes(ax)
    total = records.child_size[records.parent == root].sum()
    pending = [(root, 0.0, high, 0 if _is_root_selected(records, root) else -1)]
    while pending:
        cluster, center, birth, label = pending.pop()
        entries = order[slice(*np.searchsorted(sorted_parents, [cluster, cluster + 1]))]
        entries = entries[np.argsort(-heights[entries], kind="stable")]
        weights = np.cumsum(records.child_size[entries][::-1])[::-1]
        steps = np.geomspace(birth, heights[entries[-1]], _STEP_COUNT)
        widths = weights[np.searchsorted(-heights[entries], -steps).clip(max=len(entries) - 1)]
        color = get_label_colors(np.array([label]))[0]
        ax.fill_betweenx(
            steps, center - widths / 2, center + widths / 2, color=color, linewidth=0.6
        )
        children = clusters[records.parent[clusters] == cluster]
        # Each child gets a span as wide as itself, and a part of what the other rows left free.
        spans = records.child_size[children]
        spans = spans * weights[0] / (spans.sum() or 1)
        centers = center - weights[0] / 2 + np.cumsum(spans) - spans / 2
        if len(children):
            ax.hlines(steps[-1], centers.min(), centers.max(), color="0.3", linewidth=0.6)
        pending += zip(
            records.child[children],
            centers,
            heights[children],
            records.label[children],
            strict=True,
        )
    ax.set(xlim=(-0.52 * total, 0.52 * total), xticks=[], yscale="log", ylim=(low, high))
    ax.set(xlabel=f"weight ({total:,.0f} in all)", ylabel="mutual reachability distance")
    return ax


def _is_root_selected(records: Any, root: int) -> bool:
    """Return whether the root is the only flat cluster, which then includes its direct children."""
    labels = records.label[(records.parent == root) & (records.child > root)]
    return bool((labels == 0).all() and (records.label == 0).any())
