"""Axes and colours that the plots share."""

import numpy as np

try:
    from matplotlib.axes import Axes
    from matplotlib.colors import hsv_to_rgb, to_rgba_array
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "Plots need matplotlib: pip install 'iadgpu[plot]'", name=error.name
    ) from error

NOISE = (0.7, 0.7, 0.7)
# matplotlib's usual cycle without its grey, then enough to fill a legend.
_NAMES = [f"tab:{name}" for name in ("blue", "orange", "green", "red", "purple", "brown", "pink")]
_NAMES += ["tab:olive", "tab:cyan", "navy", "gold", "springgreen"]
_FIRST_COLORS = to_rgba_array(_NAMES)[:, :3]


def get_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the axes of a new figure if it is None."""
    if ax is not None:
        return ax
    from matplotlib import pyplot  # Selects a GUI back end, which a given `ax` does not need.

    return pyplot.subplots(figsize=(9, 6), layout="constrained")[1]


def truncate_text(value: object, max_length: int = 28) -> str:
    """Format `value` as one line of at most `max_length` characters."""
    text = " ".join(str(value).split())
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def get_label_colors(labels: np.ndarray) -> np.ndarray:
    """Return an RGB colour (n, 3) per label, the same in every plot. Only noise is grey."""
    # Irrational steps never repeat a colour, and keep consecutive labels far apart.
    steps = labels[:, None] * np.array([(5**0.5 - 1) / 2, 2**0.5, 3**0.5]) % 1
    colors = hsv_to_rgb([0, 0.4, 0.65] + steps * [1, 0.5, 0.33])
    first = (labels >= 0) & (labels < len(_FIRST_COLORS))
    colors[first] = _FIRST_COLORS[labels[first]]
    colors[labels < 0] = NOISE
    return colors
