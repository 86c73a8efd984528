"""Geometric linkages on groups that are too far apart to share an origin."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.cluster import hierarchy

from iadgpu.cluster import linkage


def test_ward_heights_of_two_distant_groups():
    X = (np.array([0, 1, 3, 7.0]) + np.array([[0], [1.7e15]])).reshape(-1, 1)
    assert_allclose(linkage(X, "ward")[4:6, 2], 17 / 6**0.5, rtol=1e-14)


@pytest.mark.parametrize("method", ["ward", "centroid", "median"])
@pytest.mark.parametrize("d", [1, 3, 12])
def test_distant_groups_match_scipy(backend, rng, method, d):
    offsets = rng.choice([0, 3e6, -4e11, 9e11, 9e11 + 1e7], (90, 1))
    X = rng.normal(size=(90, d)) * 10 + offsets
    actual, expected = linkage(backend.to_device(X), method), hierarchy.linkage(X, method)
    assert_allclose(hierarchy.cophenet(actual), hierarchy.cophenet(expected), rtol=1e-9)


def test_distant_groups_with_row_and_feature_weights(rng):
    X = rng.normal(size=(40, 2)) + rng.choice([0, 1e13], (40, 1))
    counts = rng.integers(1, 4, 40)
    actual = linkage(X, "ward", sample_weight=counts, w=[4, 1])[:, 2]
    expected = hierarchy.linkage(np.repeat(X * [2, 1], counts, axis=0), "ward")[-39:, 2]
    assert_allclose(actual, expected, rtol=1e-9)
