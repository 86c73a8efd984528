"""The demo's scene: a raw scan of a village on a hillside, with vegetation and noise."""

from pathlib import Path

import numpy as np

from iadgpu.io._atomic import open_atomic

_ORIGIN, _EPSG_CODE = np.array([500_000.0, 5_200_000.0, 400.0]), 32633  # UTM zone 33N.
_PLOT_SIZE, _PLOT_COUNTS = 20.0, (7, 5)
_GROUND_FRACTION, _NOISE_FRACTION = 0.45, 0.0005


def generate_scene(point_count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return points (n, 3) in survey coordinates and random order, and their true labels.

    Each plot has a house or a tree, and some have a car or a shrub. Ground is -2 and noise -1.
    """
    rng = np.random.default_rng(seed)
    centers = (np.indices(_PLOT_COUNTS).reshape(2, -1).T + 0.5) * _PLOT_SIZE
    shapes = [
        (_sample_house, _sample_oak, _sample_house, _sample_fir)[i]
        for i in rng.integers(4, size=len(centers))
    ]
    shapes[len(centers) // 2] = _sample_church
    corners = rng.permutation(centers[(centers > _PLOT_SIZE).all(axis=1)] - _PLOT_SIZE / 2)
    shapes += [_sample_car, _sample_shrub] * (len(corners) // 2)
    weights = np.repeat([1.0, 0.12], [len(centers), len(corners)])
    centers = np.vstack([centers, corners]) + rng.uniform(-1, 1, (len(shapes), 2))
    extent = np.multiply(_PLOT_COUNTS, _PLOT_SIZE)

    ground_count, noise_count = (int(f * point_count) for f in (_GROUND_FRACTION, _NOISE_FRACTION))
    counts = rng.multinomial(point_count - ground_count - noise_count, weights / weights.sum())
    ground, parts = rng.uniform(0, extent, (2 * ground_count, 2)), []
    for center, shape, count in zip(centers, shapes, counts, strict=True):
        angle = rng.integers(2) * np.pi / 2 + rng.normal(scale=0.1)
        cos, sin = np.cos(angle), np.sin(angle)
        pose = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) * rng.uniform(0.85, 1)
        points = shape(rng, count) @ pose + [*center, _compute_elevation(center)]
        points[:, 2] = np.maximum(points[:, 2], _compute_elevation(points[:, :2]))
        parts.append(points)
        if shape in (_sample_house, _sample_church):  # A roof hides the ground under it.
            local = (ground - center) @ np.linalg.inv(pose[:2, :2])
            half_sides = [6, 4] if shape is _sample_house else [4, 3.4]
            ground = ground[(np.abs(local) > half_sides).any(axis=1)]
    # Birds above the ground, and multipath returns below it.
    noise = rng.uniform([0, 0, -8], [*extent, 30], (noise_count, 3))
    surface = np.vstack([np.pad(ground[:ground_count], ((0, 0), (0, 1))), noise])
    surface[:, 2] += _compute_elevation(surface[:, :2])
    X = np.vstack([surface, *parts]) + rng.normal(scale=0.02, size=(point_count, 3)) + _ORIGIN
    labels = np.repeat(np.arange(-2, len(shapes)), [ground_count, noise_count, *counts])
    order = rng.permutation(point_count)
    return X[order], labels[order]


def write_scene(path: Path, X: np.ndarray) -> None:
    """Write the points of `generate_scene` as an unclassified LAS or LAZ file with a CRS."""
    import laspy
    import pyproj

    scan = laspy.create(point_format=6, file_version="1.4")
    scan.header.offsets, scan.header.scales = _ORIGIN, np.full(3, 0.001)
    scan.header.add_crs(pyproj.CRS.from_epsg(_EPSG_CODE))
    scan.x, scan.y, scan.z = X.T
    with open_atomic(path) as stream:
        scan.write(stream, do_compress=path.suffix.lower() == ".laz")


def _compute_elevation(positions: np.ndarray) -> np.ndarray:
    x, y = positions.T
    return 0.04 * x + 0.12 * y + 2.2 * np.sin(x / 19) * np.cos(y / 23)


def _sample_car(rng: np.random.Generator, n: int) -> np.ndarray:
    x, y = rng.uniform(-1, 1, (2, n))
    is_side = rng.random(n) < 0.5
    top = 0.95 + 0.6 * np.clip(2.6 - 4 * np.abs(x + 0.1), 0, 1)
    z = np.where(is_side, rng.uniform(0.3, top), top)
    return np.column_stack([2.3 * x, 0.95 * np.where(is_side, np.sign(y), y), z])


def _sample_shrub(rng: np.random.Generator, n: int) -> np.ndarray:
    height = rng.random(n)
    return _revolve_profile(rng, np.sqrt(1 - height**2), height) * rng.normal(1.7, 0.15, (n, 1)) + [
        0,
        0,
        0.3,
    ]


def _sample_house(rng: np.random.Generator, n: int) -> np.ndarray:
    length, width, eaves, ridge = 6.0, 4.0, 4.0, 7.5  # The first two are measured from the middle.
    x, y = rng.uniform(-1, 1, (2, n))
    surface = rng.choice(3, n, p=[0.25, 0.2, 0.55])  # Side wall, gable wall, roof.
    x, y = np.where(surface == 1, np.sign(x), x), np.where(surface == 0, np.sign(y), y)
    top = ridge - (ridge - eaves) * np.abs(y)
    z = np.where(surface == 2, top, top * rng.random(n))
    along = np.where(surface == 0, 1.5 * x, y)
    window = (surface < 2) & (np.abs(along % 1 - 0.5) < 0.18) & (np.abs(z - 2.2) < 0.8)
    inset = np.where(window, 0.97, 1)
    z = np.where(surface == 2, z, z - 1.5 * (1 - z / top))  # Walls extend down to a sloping site.
    return np.column_stack([x * length * inset, y * width * inset, z])


def _revolve_profile(rng: np.random.Generator, radius: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Points at the given distances from an upright axis."""
    angle = rng.uniform(0, 2 * np.pi, len(z))
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle), z])


def _add_trunk(rng: np.random.Generator, crown: np.ndarray) -> np.ndarray:
    n = len(crown) // 15
    trunk = _revolve_profile(rng, np.full(n, 0.5), rng.uniform(0, 8, n))
    return np.concatenate([trunk, crown[n:]])


def _sample_oak(rng: np.random.Generator, n: int) -> np.ndarray:
    boughs = np.array([0, 0, 9]) + rng.uniform(-1, 1, (14, 3)) * [2.4, 2.4, 1.6]
    height = rng.uniform(-1, 1, n)
    leaves = _revolve_profile(rng, np.sqrt(1 - height**2), height) * rng.normal(2.2, 0.1, (n, 1))
    return _add_trunk(rng, leaves + boughs[rng.integers(len(boughs), size=n)])


def _sample_fir(rng: np.random.Generator, n: int) -> np.ndarray:
    down = np.sqrt(rng.random(n))
    radius = 4.2 * down * (0.6 + 0.4 * (4 * down % 1))
    radius *= np.minimum(1, rng.uniform(0, 3, n))  # A third of the points are on inner branches.
    return _add_trunk(rng, _revolve_profile(rng, radius, 14 - 10.5 * down))


def _sample_church(rng: np.random.Generator, n: int) -> np.ndarray:
    z = rng.uniform(0, 14, n // 2)
    tower = _revolve_profile(rng, np.where(z < 9.5, 1.9, (14 - z) / 2), z)
    return np.concatenate([tower - [3.5, 0, 0], _sample_house(rng, n - len(z)) * 0.85 + [1, 0, 0]])
