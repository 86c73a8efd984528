"""Element kernels give NumPy's results on every other back end."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from iadgpu import pointcloud
from iadgpu.pointcloud import _ground
from tests.pointcloud.scenes import sample_block


@pytest.fixture
def scene(any_backend, rng, monkeypatch):
    if any_backend.name == "numpy":
        pytest.skip("NumPy is the reference")
    if any_backend.name == "interpreter":  # Its time grows with the number of programs.
        from iadgpu._kernels.cuda import elementwise

        monkeypatch.setattr(elementwise, "_BLOCK", type(elementwise._BLOCK)(256))
    if any_backend.name != "cupy":  # Each array operation of a window is slow.
        monkeypatch.setattr(_ground, "_SUPPORT_RADIUS", 1)
        monkeypatch.setattr(_ground, "_PLANE_RADIUS", 1)
        monkeypatch.setattr(
            _ground, "_PARAMETERS", _ground._PARAMETERS._replace(growth_rounds=1, late_rounds=0)
        )
    return sample_block(rng, 250, 5)[0]


def test_objects_and_their_measures_are_equal(any_backend, scene):
    expected = pointcloud.segment_objects(scene)
    points = any_backend.to_device(scene)
    actual = pointcloud.segment_objects(points)
    assert_array_equal(any_backend.to_host(actual), expected)
    assert expected.max() >= 0
    expected_table = pointcloud.describe_objects(scene, expected).to_frame()
    assert_array_equal(pointcloud.describe_objects(points, actual).to_frame(), expected_table)


def test_crowns_normals_and_samples_are_equal(any_backend, scene):
    X, options = scene[:30], {"objects": "trees", "ground": np.zeros(30, bool), "min_points": 1}
    for compute in (
        lambda points: pointcloud.segment_objects(points, **options),
        lambda points: pointcloud.estimate_normals(points, n_neighbors=4),
        lambda points: pointcloud.sample_farthest_points(points, 4),
    ):
        assert_allclose(
            any_backend.to_host(compute(any_backend.to_device(X))), compute(X), atol=1e-14
        )
