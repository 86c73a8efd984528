"""Small scenes with known ground and objects."""

import numpy as np

SURVEY_ORIGIN = np.array([512_345.0, 6_212_345.0, 830.0])


def compute_elevations(positions):
    """Return the elevation of a rolling hillside at each x and y."""
    return 0.15 * positions[:, 0] + np.sin(positions[:, 1] / 9)


def sample_hillside(rng, point_count, side):
    """Return points on a square of the hillside, with 2 cm of noise."""
    positions = rng.uniform(0, side, (point_count, 2))
    elevations = compute_elevations(positions) + rng.normal(scale=0.02, size=point_count)
    return np.column_stack([positions, elevations])


def sample_block(rng, point_count, side):
    """Return an airborne scan of two roofs on the hillside, and its labels."""
    X, labels = sample_hillside(rng, point_count, side), np.full(point_count, -2)
    for label, center in enumerate(np.array([[0.3, 0.3], [0.7, 0.65]]) * side):
        is_roof = (np.abs(X[:, :2] - center) < side / 8).all(axis=1)
        X[is_roof, 2], labels[is_roof] = compute_elevations(center[None]) + 8, label
    return X, labels
