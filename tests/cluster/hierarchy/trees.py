"""Linkage names and assertions for the hierarchy tests."""

from numpy.testing import assert_allclose, assert_array_equal

SCIPY_METHODS = ["single", "complete", "average", "weighted", "centroid", "median", "ward"]
LINEAR_MEMORY_METHODS = ["single", "centroid", "median", "ward"]


def assert_same_tree(Z, expected, rtol=1e-11):
    assert_array_equal(Z[:, [0, 1, 3]], expected[:, [0, 1, 3]])
    assert_allclose(Z[:, 2], expected[:, 2], rtol=rtol)
