"""Projections of points of any dimension onto the image plane."""

from typing import NamedTuple

import numpy as np

from iadgpu._core.memory import get_row_slices

_AZIMUTH, _ELEVATION = np.radians(30), np.radians(35)
_SAMPLE_VALUES = 2_000_000  # For the principal directions only; every point is drawn.


class View(NamedTuple):
    """An affine map to (right, up), and for 3-D points also to nearness to the viewer."""

    origin: np.ndarray
    basis: np.ndarray

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """Return the projected rows of `X` as float64 columns (2 or 3, n)."""
        projected = np.empty((len(self.basis), len(X)))
        for rows in get_row_slices(X, len(X), 8 * X.shape[1]):
            projected[:, rows] = self.basis @ (X[rows] - self.origin).T
        return projected


def make_plane_view(d: int) -> View:
    """Return the identity view of `d` ≤ 2 columns. A missing second column is 0."""
    return View(np.zeros(d), np.eye(2, d))


def make_oblique_view(origin: np.ndarray) -> View:
    """Return an orthographic view from above the south-west, with the third column up."""
    right = np.array([np.cos(_AZIMUTH), -np.sin(_AZIMUTH), 0])
    forward = np.array([np.sin(_AZIMUTH), np.cos(_AZIMUTH), 0])
    up = forward * np.sin(_ELEVATION) + [0, 0, np.cos(_ELEVATION)]
    return View(origin, np.stack([right, up, np.cross(right, up)]))


def make_principal_view(X: np.ndarray) -> View:
    """Return the projection onto the first two principal components of `X`."""
    from sklearn.utils.extmath import randomized_svd

    size = min(len(X), max(1000, _SAMPLE_VALUES // X.shape[1]))
    sample = X[np.random.default_rng(0).choice(len(X), size, replace=False)].astype(np.float64)
    mean = sample.mean(axis=0)
    directions = randomized_svd(sample - mean, 2, random_state=0)[2]
    return View(mean, np.pad(directions, ((0, 2 - len(directions)), (0, 0))))
