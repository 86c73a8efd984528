"""The dendrogram of the last merges of a hierarchy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from iadgpu._core.arrays import to_host_if_array
from iadgpu._core.validation import check_integer, check_n_clusters
from iadgpu.cluster import cut_tree
from iadgpu.cluster._hierarchy.dendrogram import check_linkage_matrix
from iadgpu.plot._style import NOISE, get_axes, get_label_colors, truncate_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def dendrogram(
    Z: Any,
    n_clusters: int | None = None,
    *,
    max_leaves: int = 40,
    labels: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the last merges of a hierarchy, in time linear in the rows.

    Parameters
    ----------
    Z : linkage matrix (n − 1, 4) or fitted hierarchy estimator
    n_clusters : int, optional
        Branches are coloured by the labels of `cut_tree`. The default is the estimator's count.
    max_leaves : int, default=40
        A leaf that contains several rows shows their count in brackets.
    labels : sequence (n,), optional
        The text of each single-row leaf. The default is the row index.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from iadgpu import plot
    >>> ax = plot.dendrogram([[0, 2, 1.0, 2], [1, 3, 4.0, 3]], labels=["a", "b", "c"])
    >>> [tick.get_text() for tick in ax.get_xticklabels()]
    ['b', 'a', 'c']
    """
    from matplotlib.collections import LineCollection

    if hasattr(Z, "linkage_matrix_"):
        Z, n_clusters = Z.linkage_matrix_, n_clusters or Z.n_clusters_
    Z = np.asarray(to_host_if_array(Z), np.float64)
    (children, heights), n = check_linkage_matrix(Z), len(Z) + 1
    min_node = 2 * n - min(n, check_integer(max_leaves, "max_leaves", 2))  # The lowest node drawn.
    if labels is not None and len(labels := list(labels)) != n:
        raise ValueError(f"labels must have {n} entries, got {len(labels)}.")
    leaves, stack = [], [2 * n - 2]
    while stack:
        if (node := stack.pop()) < min_node:
            leaves.append(node)
        else:
            stack += children[node - n, ::-1].tolist()

    k = 1 if n_clusters is None else check_n_clusters(n_clusters, n)
    rows = np.array(leaves)
    while (is_inner := rows >= n).any():
        rows[is_inner] = children[rows[is_inner] - n, 0]
    # The x position, height and cluster of each node.
    points = {
        leaf: (float(x), 0.0, c)
        for x, (leaf, c) in enumerate(zip(leaves, cut_tree(Z, k)[rows], strict=True))
    }
    links, colors = [], []
    for node in range(min_node, 2 * n - 1):
        (a, low, c), (b, high, _) = (points[child] for child in children[node - n])
        points[node] = (a + b) / 2, (top := heights[node - n]), c
        links.append([(a, low), (a, top), (b, top), (b, high)])
        colors.append(get_label_colors(np.array([c]))[0] if node < 2 * n - k else NOISE)

    ax = get_axes(ax)
    ax.add_collection(LineCollection(links, colors=colors))
    names = [
        f"({int(Z[leaf - n, 3]):,})"
        if leaf >= n
        else truncate_text(leaf if labels is None else labels[leaf])
        for leaf in leaves
    ]
    ax.set_xticks(range(len(leaves)), names, rotation=90, fontsize=8, parse_math=False)
    top = heights.max(initial=0) * 1.05 or 1
    ax.set(xlim=(-1, len(leaves)), ylim=(0, top), ylabel="height")
    return ax
