"""Plots of fitted models: the nodes of a tree, and decision regions in the plane."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from iadgpu._core.arrays import to_host_if_array
from iadgpu._core.validation import check_integer
from iadgpu.plot._clusters import clusters, to_host_matrix
from iadgpu.plot._style import get_axes, get_label_colors, truncate_text
from iadgpu.tree._export import TreeFormatter

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def tree(
    model: Any,
    *,
    max_leaves: int = 12,
    feature_names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a fitted tree as an outline with one line per node, so that long conditions fit.

    Parameters
    ----------
    model : fitted tree estimator
    max_leaves : int, default=12
        Nodes are expanded in order of weight up to this many leaves; the others end in "...".
        A leaf shows its prediction and (weight/misclassified weight).
    feature_names : sequence of str, optional
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from iadgpu import plot, tree
    >>> model = tree.CARTClassifier().fit([[1.0], [2.0], [8.0]], ["a", "a", "b"])
    >>> [text.get_text() for text in plot.tree(model, feature_names=["size"]).texts]
    ['all rows', 'size <= 5: a (2)', 'size > 5: b (1)']
    """
    from matplotlib.colors import to_hex

    formatter, ax = TreeFormatter(model, feature_names), get_axes(ax)
    counts, weights = formatter.tree.n_children, formatter.tree.weight
    expanded, heap, remaining_leaves = (
        set(),
        [(0.0, 0)],
        check_integer(max_leaves, "max_leaves", 2) - 1,
    )
    while heap:
        node = heapq.heappop(heap)[1]
        if counts[node] and (counts[node] - 1 <= remaining_leaves or not node):
            expanded.add(node)
            remaining_leaves -= counts[node] - 1
            for child, *_ in formatter.iter_branches(node):
                heapq.heappush(heap, (-weights[child], child))

    # Each entry is a node, its text, its depth, and its parent's line.
    line_index, max_depth, stack = 0, 0, [(0, "all rows", 0, 0)]
    while stack:
        node, text, depth, parent_line = stack.pop()
        box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": "none"}
        if node in expanded:
            children = [
                (c, formatter.format_condition(f, test), depth + 1, line_index)
                for c, f, test in formatter.iter_branches(node)
            ]
            stack += children[::-1]
        else:
            suffix = " ..." * bool(counts[node])
            text = f"{truncate_text(text, 60)}: {formatter.format_leaf(node)}{suffix}"
            box["facecolor"] = to_hex(
                0.7 + 0.3 * get_label_colors(formatter.tree.value[node].argmax(keepdims=True))[0]
            )
        if depth:
            ax.plot(
                [depth - 0.7, depth - 0.7, depth],
                [parent_line, line_index, line_index],
                color="0.6",
                lw=1,
            )
        ax.text(
            depth,
            line_index,
            truncate_text(text, 90),
            va="center",
            bbox=box,
            fontsize=9,
            parse_math=False,
        )
        line_index, max_depth = line_index + 1, max(max_depth, depth)
    ax.set(xlim=(-0.2, max(20, 3 * max_depth)), ylim=(line_index - 0.3, -0.7))
    ax.set_axis_off()
    return ax


def decision_boundary(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    resolution: int = 400,
    feature_names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Shade the predictions of `model` over the plane, and draw the rows of `X`.

    Parameters
    ----------
    model : fitted classifier or clusterer with `predict`
        The margins of a two-class SVM are drawn too.
    X : array (n, 2)
    y : array (n,), optional
        The colours of the rows. The default is their predictions.
    resolution : int, default=400
        Grid points along each axis.
    feature_names : 2 strings, optional
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from iadgpu import plot, tree
    >>> X, y = [[0.0, 0.0], [1.0, 2.0], [4.0, 1.0]], ["a", "a", "b"]
    >>> ax = plot.decision_boundary(tree.CARTClassifier().fit(X, y), X, y)
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['a', 'b']
    """
    from matplotlib.patches import Patch

    rows = to_host_matrix(X, "X")
    if rows.shape[1] != 2:
        raise ValueError(f"decision_boundary needs 2 features, but X has {rows.shape[1]}.")
    low, high = rows.min(axis=0).astype(np.float64), rows.max(axis=0).astype(np.float64)
    margin, side = (
        np.where(high > low, (high - low) / 20, 1),
        check_integer(resolution, "resolution", 2),
    )
    xs, ys = np.linspace(low - margin, high + margin, side).T
    grid = np.stack(np.meshgrid(xs, ys), axis=2).reshape(-1, 2)
    if hasattr(X, "columns"):
        feature_names = list(X.columns) if feature_names is None else feature_names
        grid = type(X)(dict(zip(X.columns, grid.T, strict=True)))
    regions, y = (
        to_host_if_array(model.predict(grid)),
        np.asarray(to_host_if_array(model.predict(X) if y is None else y)),
    )
    classes = getattr(model, "classes_", None)
    if classes is not None:
        classes = np.union1d(classes, y)
        regions, y = np.searchsorted(classes, regions), np.searchsorted(classes, y)
    ax = clusters(rows, y, feature_names=feature_names, ax=ax)
    shades = 0.78 + 0.22 * get_label_colors(regions).reshape(side, side, 3)
    extent = xs[0], xs[-1], ys[0], ys[-1]
    ax.imshow(shades, extent=extent, origin="lower", aspect=ax.get_aspect(), zorder=-1)
    if classes is not None:
        ax.set_title("")
        colors = get_label_colors(np.arange(min(len(classes), 12)))
        handles = [
            Patch(color=c, label=truncate_text(name))
            for c, name in zip(colors, classes, strict=False)
        ]
        for entry in ax.legend(
            handles=handles, loc="upper left", bbox_to_anchor=(1, 1)
        ).get_texts():
            entry.set_parse_math(False)
        if len(classes) == 2 and hasattr(model, "support_"):
            values = np.reshape(to_host_if_array(model.decision_function(grid)), (side, side))
            ax.contour(
                xs, ys, values, [-1, 0, 1], colors="0.2", linestyles=[":", "-", ":"], linewidths=1
            )
    return ax
