"""Normals, outliers, voxels and farthest points, against direct float64 definitions."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from iadgpu import config_context
from iadgpu.pointcloud import (
    _voxels,
    downsample_voxels,
    estimate_normals,
    find_outliers,
    sample_farthest_points,
)
from tests.pointcloud.scenes import SURVEY_ORIGIN


def test_normals_and_features_match_eigh(backend, rng):
    X = rng.normal(size=(150, 3)) * [1, 1, 0.2] + SURVEY_ORIGIN
    normals, features = estimate_normals(backend.to_device(X), n_neighbors=9, return_features=True)
    neighborhoods = X[np.argsort(cdist(X, X), axis=1)[:, :9]] - SURVEY_ORIGIN
    values, vectors = np.linalg.eigh([np.cov(points.T, bias=True) for points in neighborhoods])
    assert_allclose(
        backend.to_host(normals), vectors[..., 0] * np.sign(vectors[:, 2:, 0]), atol=1e-10
    )
    (low, middle, high), fractions = values.T, values / values.sum(axis=1, keepdims=True)
    expected = {
        "eigenvalues": values[:, ::-1],
        "linearity": (high - middle) / high,
        "planarity": (middle - low) / high,
        "scattering": low / high,
        "anisotropy": (high - low) / high,
        "verticality": 1 - np.abs(vectors[:, 2, 0]),
        "curvature": fractions[:, 0],
        "omnivariance": np.cbrt(fractions.prod(axis=1)),
        "eigenentropy": -(fractions * np.log(fractions)).sum(axis=1),
    }
    assert features.keys() == expected.keys()
    for name, feature in features.items():
        assert_allclose(backend.to_host(feature), expected[name], atol=1e-10, err_msg=name)


@pytest.mark.parametrize(
    "sides", [(1, 1, 1), (1, 1, 0), (1, 0, 0), (1, 1e-3, 1e-4), (1, 1 + 1e-9, 1), (3, 2, 1)]
)
def test_normals_are_eigenvectors_for_repeated_eigenvalues(rng, sides):
    for rotation in np.eye(3), *np.linalg.qr(rng.normal(size=(10, 3, 3)))[0]:
        X = (np.indices((2, 2, 2)).reshape(3, -1).T * sides) @ rotation
        normals, features = estimate_normals(X, return_features=True)
        expected = np.sort(np.square(sides))[::-1] / 4
        assert_allclose(features["eigenvalues"], np.tile(expected, (8, 1)), atol=1e-14)
        assert_allclose(normals @ np.cov(X.T, bias=True), expected[2] * normals, atol=1e-14)
        assert_allclose(np.linalg.norm(normals, axis=1), 1)


def test_normals_face_the_viewpoint_in_any_block_size(rng):
    X = rng.normal(size=(2000, 3))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    with config_context(memory_limit=200_000):
        assert ((estimate_normals(X, viewpoint=[0, 0, 0]) * X).sum(axis=1) < -0.98).all()


@pytest.mark.parametrize("count", [1, 30])
def test_equal_points_have_an_upward_normal_and_no_outlier(count):
    X = np.tile(SURVEY_ORIGIN, (count, 1))
    normals, features = estimate_normals(X, return_features=True)
    assert_array_equal(normals, [[0, 0, 1]] * count)
    assert not any(feature.any() for feature in features.values())
    assert not find_outliers(X).any()


def test_outliers_match_their_definitions(backend, rng):
    X = rng.standard_t(3, size=(200, 3)).round() + SURVEY_ORIGIN
    distances, points = np.sort(cdist(X, X), axis=1), backend.to_device(X)
    means = distances[:, 1:6].mean(axis=1)
    actual = backend.to_host(find_outliers(points, n_neighbors=5, std_ratio=1))
    assert_array_equal(actual, means > means.mean() + means.std(ddof=1))
    actual = backend.to_host(find_outliers(points, n_neighbors=3, radius=1))
    assert_array_equal(actual, distances[:, 3] > 1)


@pytest.mark.parametrize(("dimension_count", "size"), [(3, 0.05), (3, 0.7), (1, 0.01), (5, 2)])
def test_voxels_match_unique_cells(backend, rng, dimension_count, size):
    X = rng.normal(size=(500, dimension_count))
    results = downsample_voxels(backend.to_device(X), size, return_counts=True, return_inverse=True)
    centroids, counts, inverse = map(backend.to_host, results)
    numbers = {}
    expected = [numbers.setdefault(tuple(cell), len(numbers)) for cell in np.floor(X / size)]
    assert_array_equal(inverse, expected)
    assert_array_equal(counts, np.bincount(expected))
    assert_allclose(centroids, [X[inverse == i].mean(axis=0) for i in range(len(numbers))])


@pytest.mark.parametrize("max_serial_rows", [0, 1000], ids=["parallel", "serial"])
@pytest.mark.parametrize("max_exponent", [0, 20, 100])
def test_voxel_centroids_are_exact(rng, monkeypatch, max_serial_rows, max_exponent):
    monkeypatch.setattr(_voxels, "_MAX_SERIAL_ROWS", max_serial_rows)
    X = rng.normal(size=(200, 3)) * 10.0 ** -rng.integers(max_exponent + 1, size=(200, 3))
    centroids, inverse = downsample_voxels(X, 1, return_inverse=True)
    assert_array_equal(np.floor(centroids)[inverse], np.floor(X))
    expected = [
        [float(sum(map(Fraction, column)) / len(column)) for column in X[inverse == voxel].T]
        for voxel in range(len(np.unique(np.floor(X), axis=0)))
    ]
    assert_array_equal(centroids, expected)


def sample_naively(X, sample_count, start):
    samples, rdist = [start], np.full(len(X), np.inf)
    while len(samples) < sample_count:
        rdist = np.minimum(rdist, ((X - X[samples[-1]]) ** 2).sum(axis=1))
        rdist[samples] = -1
        samples.append(int(rdist.argmax()))
    return samples


@pytest.mark.parametrize(("point_count", "sample_count"), [(1, 1), (33, 33), (2100, 90)])
@pytest.mark.parametrize("decimals", [0, 9], ids=["ties", "distinct"])
def test_farthest_points_match_the_definition(backend, rng, point_count, sample_count, decimals):
    X, start = rng.normal(size=(point_count, 3)).round(decimals) + SURVEY_ORIGIN, point_count // 2
    actual = sample_farthest_points(backend.to_device(X), sample_count, start=start)
    assert backend.to_host(actual).tolist() == sample_naively(X, sample_count, start)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (sample_farthest_points, {"n_samples": 4}, "too few for n_samples=4"),
        (downsample_voxels, {"size": 0}, "size must be"),
        (downsample_voxels, {"size": 1e-300}, "finer than float64"),
        (estimate_normals, {"n_neighbors": 2}, "n_neighbors must be"),
        (estimate_normals, {"viewpoint": [0, 0]}, "viewpoint must be"),
        (find_outliers, {"radius": 1, "std_ratio": 2}, "not both"),
    ],
)
def test_invalid_parameters_are_named(function, options, message):
    with pytest.raises(ValueError, match=message):
        function(np.eye(3), **options)
