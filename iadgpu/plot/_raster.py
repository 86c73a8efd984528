"""Rasterisation of points in linear time, without a matplotlib artist per point."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from iadgpu._core.memory import get_row_slices
from iadgpu.plot._style import get_label_colors

_LEVELS = (1 << 16) - 1
_ROW_BITS = 36  # With the level, under the 53 bits that ndimage's filters keep exact.


def rasterize(
    projected: np.ndarray,
    labels: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    shape: np.ndarray,
    get_colors: Callable[[np.ndarray], np.ndarray] = get_label_colors,
) -> np.ndarray:
    """An RGBA image, bottom row first, of the rectangle `low` to `high` in `shape` (w, h) pixels.

    `projected` is (2, n), or (3, n) with each point's nearness. A pixel shows its nearest point; in
    a plane it shows a random one, so that overlapping clusters mix in proportion, and noise last.
    """
    width, height = shape
    scale = shape / (high - low)
    is_3d = len(projected) == 3
    if is_3d:
        farthest, depth = projected[2].min(), np.ptp(projected[2]) or 1.0
    rng = np.random.default_rng(0)
    keys = np.full(height * width, -1)
    for rows in get_row_slices(projected, len(labels), 64):
        x, y = ((projected[:2, rows] - low[:, None]) * scale[:, None]).astype(np.int64)
        if is_3d:
            level = ((projected[2, rows] - farthest) * (_LEVELS / depth)).astype(np.int64)
        else:
            level = rng.integers(1, _LEVELS, len(x)) * (labels[rows] >= 0)
        pixel = y.clip(0, height - 1) * width + x.clip(0, width - 1)
        np.maximum.at(keys, pixel, level << _ROW_BITS | np.arange(rows.start, rows.stop))

    keys = _grow_dots(keys.reshape(height, width), len(labels))
    is_drawn = keys >= 0
    visible_rows = keys[is_drawn] & ((1 << _ROW_BITS) - 1)
    image = np.ones((height, width, 4))
    image[is_drawn, :3] = get_colors(labels[visible_rows])
    image[..., 3] = is_drawn
    if is_3d:
        nearness = np.zeros(keys.shape)
        nearness[is_drawn] = projected[2, visible_rows] * scale[0]
        image[is_drawn, :3] *= _compute_shading(nearness, is_drawn)[is_drawn, None]
    return image


def _grow_dots(keys: np.ndarray, n_points: int) -> np.ndarray:
    """Dilate each point to a disc, whose radius decreases with `n_points`."""
    radius = np.clip(0.25 * np.sqrt(keys.size / n_points), 1, 5)
    offsets = np.arange(-int(radius), int(radius) + 1)
    return ndimage.maximum_filter(keys, footprint=np.hypot(offsets[:, None], offsets) <= radius)


def _compute_shading(nearness: np.ndarray, is_drawn: np.ndarray) -> np.ndarray:
    """Return eye-dome shading: a pixel is darker if its neighbours are nearer the viewer."""
    padded = np.pad(np.where(is_drawn, nearness, -np.inf), 2, constant_values=-np.inf)
    neighbours = padded[4:, 2:-2], padded[:-4, 2:-2], padded[2:-2, 4:], padded[2:-2, :-4]
    occlusion = np.maximum(np.stack(neighbours) - nearness, 0).sum(axis=0)
    return 0.45 + 0.55 / (1 + occlusion / 12)
