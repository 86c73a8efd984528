"""Points coloured by cluster."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from iadgpu._core.array_types import InputArray
from iadgpu._core.arrays import to_host_if_array
from iadgpu.plot import _views
from iadgpu.plot._raster import rasterize
from iadgpu.plot._style import get_axes, get_label_colors

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_IMAGE_SIZE = 1200  # Along the image's longer side.
_MAX_LEGEND_ENTRIES = 12
_MAX_ASPECT_RATIO = 8  # Above this ratio, the axes are scaled independently.


def clusters(
    X: InputArray,
    labels: InputArray,
    *,
    centers: InputArray | None = None,
    feature_names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw every row of `X` in the colour of its cluster, as one image.

    One column is drawn against the row index, two as a map, three as a shaded view from above,
    and more on their first two principal components. Time and memory are linear in the rows.

    Parameters
    ----------
    X : array (n, d) or (n,), on any device
    labels : integer array (n,)
        Negative labels are noise, drawn grey.
    centers : array (k, d), optional
        Marked with crosses, which shrink as k grows.
    feature_names : d strings, optional
        For the axis labels.
    ax : matplotlib Axes, optional
        Ordinary 2-D axes, for 3-D points too.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from iadgpu import plot
    >>> plot.clusters([[0, 0], [1, 0], [5, 4]], [0, 0, 1]).get_title()
    '3 points in 2 clusters'
    """
    X, labels = to_host_matrix(X, "X"), np.asarray(to_host_if_array(labels))
    n, d = X.shape
    if labels.shape != (n,) or labels.dtype.kind not in "iu":
        raise ValueError(f"labels must be {n} integers, got {labels.dtype} {labels.shape}.")
    if centers is not None and (centers := to_host_matrix(centers, "centers")).shape[1] != d:
        raise ValueError(f"centers must have {d} columns, got {centers.shape[1]}.")
    names = [f"column {j}" for j in range(d)] if feature_names is None else list(feature_names)
    if len(names) != d:
        raise ValueError(f"feature_names must have {d} entries, got {len(names)}.")

    ax = get_axes(ax)
    if d == 3:
        view = _draw_bounding_box(ax, X, names)
    else:
        view = _views.make_plane_view(d) if d < 3 else _views.make_principal_view(X)
        titles = [*names, "row"] if d < 3 else ["principal component 1", "principal component 2"]
        ax.set_xlabel(titles[0], parse_math=False)
        ax.set_ylabel(titles[1], parse_math=False)
        # Survey coordinates read best in full, not as an offset and a power of ten.
        ax.ticklabel_format(useOffset=False, scilimits=(-5, 10))
        ax.locator_params(nbins=6)
    projected = view(X)
    if d == 1:
        projected[1] = np.arange(n)
    _draw_points(ax, projected, labels, same_units=d > 1)
    if centers is not None:
        _draw_centers(ax, view(centers), y_offset=n / 2 if d == 1 else 0)
    _draw_legend(ax, labels)
    return ax


def to_host_matrix(x: InputArray, name: str) -> np.ndarray:
    """Return `x` as a 2-D NumPy array. Raise ValueError unless it has finite numbers."""
    x = np.asarray(to_host_if_array(x))
    if x.ndim not in (1, 2) or x.size == 0 or x.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be a matrix of numbers, got {x.dtype} {x.shape}.")
    if not np.isfinite([x.min(), x.max()]).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return x.reshape(len(x), -1)


def _draw_points(ax: Axes, projected: np.ndarray, labels: np.ndarray, *, same_units: bool) -> None:
    low, high = projected[:2].min(axis=1), projected[:2].max(axis=1)
    span = high - low
    has_equal_scales = len(projected) == 3 or (
        same_units and span.max() <= _MAX_ASPECT_RATIO * span.min()
    )
    margin = 0.02 * (np.full(2, span.max()) if has_equal_scales else span)
    margin = np.where(margin > 0, margin, 0.5) + 4 * np.spacing(np.abs(high))
    low, high = low - margin, high + margin
    proportions = high - low if has_equal_scales else np.array([3, 2])
    shape = np.ceil(_IMAGE_SIZE * (proportions / proportions.max())).astype(int)
    ax.imshow(
        rasterize(projected, labels, low, high, shape),
        extent=(low[0], high[0], low[1], high[1]),
        origin="lower",
        aspect="equal" if has_equal_scales else "auto",
        zorder=1,
    )
    if len(projected) == 3:  # imshow crops to the image, which would cut off the frame.
        ax.autoscale()


def _draw_bounding_box(ax: Axes, X: np.ndarray, names: list[str]) -> _views.View:
    """Draw the base and one vertical edge of the bounding box, labelled with their ranges."""
    low = np.array([column.min() for column in X.T], np.float64)
    high = np.array([column.max() for column in X.T], np.float64)
    view = _views.make_oblique_view(low)
    corners = np.array([[0, 1, 1], [0, 1, 0], [0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]])
    path = view(np.where(corners, high, low))[:2].T
    ax.plot(*path.T, color="0.75", linewidth=0.8, zorder=0)
    for j, start in enumerate((2, 1, 0)):
        if high[j] == low[j]:
            continue
        edge_direction = view.basis[:2, j] * (-1 if j == 1 else 1)
        outward_normal = (
            np.array([edge_direction[1], -edge_direction[0]])
            / np.hypot(*edge_direction)
            * (-1 if j == 2 else 1)
        )
        ax.annotate(
            f"{names[j]}: {_format_range(low[j], high[j])}",
            path[start : start + 2].mean(axis=0),
            xytext=10 * outward_normal,
            textcoords="offset points",
            rotation=np.degrees(np.arctan2(edge_direction[1], edge_direction[0])),
            ha="center",
            va="center",
            color="0.35",
            fontsize="small",
            parse_math=False,
        )
    ax.set_axis_off()
    return view


def _format_range(low: float, high: float) -> str:
    """Format "low to high" with enough digits to distinguish them at any magnitude."""
    digits = 3 + int(np.log10(max(1, abs(high) / (high - low))))
    return " to ".join(f"{float(f'{end:.{digits}g}'):.15g}" for end in (low, high))


def _draw_centers(ax: Axes, projected: np.ndarray, *, y_offset: float) -> None:
    # The total marker area is bounded, so that thousands of centres do not hide the points.
    area = min(60, 3000 / projected.shape[1])
    edge = np.sqrt(area) / 10
    ax.scatter(
        projected[0],
        projected[1] + y_offset,
        area,
        "k",
        marker="X",
        edgecolors="w",
        linewidths=edge,
        zorder=2,
    )


def _draw_legend(ax: Axes, labels: np.ndarray) -> None:
    present = np.unique(np.maximum(labels, -1) if labels.dtype.kind == "i" else labels)
    count = len(present[present >= 0])
    ax.set_title(f"{len(labels):,} points in {count:,} cluster{'s' * (count != 1)}")
    if len(present) <= _MAX_LEGEND_ENTRIES:
        handles = [
            ax.plot([], [], "o", color=color, label="noise" if label < 0 else str(label))[0]
            for label, color in zip(present, get_label_colors(present), strict=True)
        ]
        ax.legend(handles=handles, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
