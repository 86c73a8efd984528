"""A segmented scan from above or obliquely."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.ticker import MaxNLocator

from iadgpu._core.array_types import InputArray
from iadgpu._core.arrays import to_host_if_array
from iadgpu._core.validation import check_choice
from iadgpu.plot import _views
from iadgpu.plot._clusters import to_host_matrix
from iadgpu.plot._raster import rasterize
from iadgpu.plot._style import get_axes, get_label_colors

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GROUND_COLOR, _NOISE_COLOR = (0.90, 0.88, 0.83), (0.62, 0.62, 0.62)
_MAX_POINTS = 4_000_000  # Several for each pixel.
_MIN_PIXELS, _MAX_PIXELS = 400, 1200  # Along the image's longer side.


def scan(
    X: InputArray, labels: InputArray, *, view: str = "oblique", ax: Axes | None = None
) -> Axes:
    """Draw the objects of a scan in colour on muted ground, framed without the farthest points.

    Parameters
    ----------
    X : array (n, 3), on any device
        Metres, with z up.
    labels : integer array (n,)
        As from `segment_objects`: -2 is ground, and -1 noise.
    view : {"oblique", "top"}
        From above the south-west, or a map with a scale bar.
    ax : matplotlib Axes, optional

    Examples
    --------
    >>> from iadgpu.plot import scan
    >>> from matplotlib.figure import Figure
    >>> scan([[0, 0, 0], [1, 1, 2]], [-2, 0], view="top", ax=Figure().subplots()).get_title()
    'Top view'
    """
    check_choice(view, "view", ("oblique", "top"))
    X, labels = to_host_matrix(X, "X"), np.asarray(to_host_if_array(labels))
    if X.shape[1] != 3 or labels.shape != (len(X),) or labels.dtype.kind not in "iu":
        raise ValueError(
            f"X must be (n, 3) and labels n integers, got {X.shape}, {labels.dtype} {labels.shape}."
        )
    if len(X) > _MAX_POINTS:
        rows = np.sort(np.random.default_rng(0).integers(len(X), size=_MAX_POINTS))
        X, labels = X[rows], labels[rows]
    is_framed = _find_framed_points(X, labels)
    X, labels = X[is_framed], labels[is_framed]
    origin = X.min(axis=0).astype(np.float64)
    camera = _views.View(origin, np.eye(3)) if view == "top" else _views.make_oblique_view(origin)
    positions = camera(X)
    low, high = positions[:2].min(axis=1), positions[:2].max(axis=1)
    margin = 0.01 * (high - low).max() or 0.5
    low, high = low - margin, high + margin
    pixels = np.clip(2.5 * len(X) ** 0.5, _MIN_PIXELS, _MAX_PIXELS)
    shape = np.ceil(pixels * (high - low) / (high - low).max()).astype(int)
    ax = get_axes(ax)
    image = rasterize(positions, labels, low, high, shape, _get_scan_colors)
    ax.imshow(image, extent=(low[0], high[0], low[1], high[1]), origin="lower")
    ax.set_axis_off()
    ax.set_title(f"{view.capitalize()} view", color="0.35", fontsize="medium")
    if view == "top":
        _draw_scale_bar(ax, low[0] + margin, high[0] - low[0])
    return ax


def _get_scan_colors(labels: np.ndarray) -> np.ndarray:
    colors = get_label_colors(labels)
    colors[labels < 0] = _NOISE_COLOR
    colors[labels == -2] = _GROUND_COLOR
    return colors


def _find_framed_points(X: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a mask of the points in a box around nearly all object points, with a margin."""
    subjects = X[labels >= 0] if (labels >= 0).any() else X
    low, high = np.quantile(subjects[:, :2], [0.02, 0.98], axis=0, method="nearest")
    margin = 0.15 * max((high - low).max(), np.ptp(subjects[:, 2]).clip(max=30))
    is_framed = ((X[:, :2] >= low - margin) & (X[:, :2] <= high + margin)).all(axis=1)
    if (elevations := X[is_framed & (labels != -1), 2]).size:  # Noise must not set the height.
        is_framed &= (X[:, 2] >= elevations.min()) & (X[:, 2] <= elevations.max() + margin / 4)
    return is_framed if is_framed.any() else ~is_framed


def _draw_scale_bar(ax: Axes, left: float, width: float) -> None:
    length = MaxNLocator(8, steps=[1, 2, 5, 10]).tick_values(0, width)[1]
    transform = ax.get_xaxis_transform()
    ax.plot([left, left + length], [-0.02] * 2, color="0.35", transform=transform, clip_on=False)
    label = f"  {length:g} m"
    ax.text(left + length, -0.02, label, color="0.35", va="center", transform=transform)
