"""The picture that --plot writes. It needs no display."""

from pathlib import Path
from typing import Any

import numpy as np

from iadgpu.io import FileError
from iadgpu.io._atomic import check_destination, open_atomic

_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".svg", ".pdf")


def check_path(path: Path, source: Path | None) -> None:
    """Raise `FileError` if the picture could not be saved."""
    check_destination(path, source=source)
    if path.suffix.lower() not in _SUFFIXES:
        raise FileError(path, f"a picture's name must end in one of {', '.join(_SUFFIXES)}")


def save_clusters(
    path: Path, X: np.ndarray, labels: np.ndarray, centers: Any, names: list[str], method: str
) -> None:
    """Draw the clusters, and their centres unless those are None."""
    from matplotlib.figure import Figure

    from iadgpu import plot

    figure = Figure(figsize=(10, 7), dpi=150, layout="constrained")
    ax = figure.add_subplot()
    plot.clusters(X, labels, centers=centers, feature_names=names, ax=ax)
    ax.set_title(f"{ax.get_title()}, by {method}")
    _write_figure(path, figure)


def save_scan(path: Path, X: np.ndarray, labels: np.ndarray) -> None:
    """Draw a segmented scan from above and obliquely."""
    from matplotlib.figure import Figure

    from iadgpu import plot

    figure = Figure(figsize=(14, 5.2), dpi=130, layout="constrained")
    for view, ax in zip(
        ("top", "oblique"), figure.subplots(1, 2, width_ratios=(2, 3)), strict=True
    ):
        plot.scan(X, labels, view=view, ax=ax)
    count = max(int(labels.max()) + 1, 0)
    figure.suptitle(f"{count:,} object{'s' * (count != 1)} in {len(X):,} points")
    _write_figure(path, figure)


def _write_figure(path: Path, figure: Any) -> None:
    with open_atomic(path) as stream:
        figure.savefig(stream, format=path.suffix[1:].lower(), bbox_inches="tight")
