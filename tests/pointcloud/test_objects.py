"""`segment_objects` and `describe_objects`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import ConvexHull
from sklearn.metrics import adjusted_rand_score

from bench import scans
from iadgpu import config_context
from iadgpu.pointcloud import describe_objects, segment_objects
from tests.pointcloud.scenes import SURVEY_ORIGIN, sample_block, sample_hillside


def test_objects_are_numbered_by_first_point(fast_backend, rng):
    X, expected = sample_block(rng, 5000, 50)
    actual = fast_backend.to_host(segment_objects(fast_backend.to_device(X + SURVEY_ORIGIN)))
    assert actual.dtype == np.int32
    assert adjusted_rand_score(expected, actual) > 0.99
    assert (actual.max(), actual[actual >= 0][0]) == (1, 0)


def test_labels_do_not_depend_on_blocks_or_threads(rng):
    X = rng.uniform(0, 40, (3000, 3))
    options = {"ground": np.zeros(len(X), bool), "min_points": 2, "radius": 1.5}
    expected = segment_objects(X, **options)
    with config_context(memory_limit=200_000, threads=1):
        assert_array_equal(segment_objects(X, **options), expected)
    assert expected.max() > 20


def test_the_gap_that_connects_follows_the_spacing(rng):
    """The two dense walls are nearer to each other than the points of the sparse one are."""
    wall = np.argwhere(np.ones((1, 20, 20))) + rng.uniform(-0.1, 0.1, (400, 3))
    X = np.vstack([wall * 0.1, wall * 0.1 + [0.7, 0, 0], wall * 0.9 + [40, 0, 0]])
    assert_array_equal(segment_objects(X, ground=np.zeros(1200, bool)), np.repeat([0, 1, 2], 400))


def test_a_sparse_ground_class_does_not_connect_objects(rng):
    X, expected = sample_block(rng, 8000, 50)
    ground = (expected < 0) & (rng.random(len(X)) < 0.2)
    actual = segment_objects(X, ground=ground)
    assert_array_equal(actual == -2, ground)
    assert_array_equal(actual >= 0, expected >= 0)


def test_touching_crowns_are_separated(fast_backend, rng):
    X = sample_hillside(rng, 8000, 24)
    distances = np.linalg.norm(X[:, None, :2] - [[8, 12], [12, 11], [16, 13]], axis=2)
    crowns = [15, 17, 14] - 3 * distances
    is_crown = (distances.min(axis=1) < 3) & (rng.random(len(X)) < 0.8)
    X[is_crown, 2] += crowns.max(axis=1)[is_crown]
    assert segment_objects(X).max() == 0
    actual = fast_backend.to_host(segment_objects(fast_backend.to_device(X), objects="trees"))
    assert actual.max() == 2
    assert adjusted_rand_score(crowns.argmax(axis=1)[is_crown], actual[is_crown]) > 0.7


@pytest.mark.parametrize("objects", ["any", "trees"])
def test_degenerate_clouds_have_no_objects(rng, objects):
    flat = rng.uniform(0, 50, (2000, 3)) * [1, 1, 0]
    assert (segment_objects(flat, objects=objects) == -2).all()
    assert segment_objects([[1, 2, 3]], objects=objects).tolist() == [-2]
    assert segment_objects([[1, 2, 3]], objects=objects, ground=[False]).tolist() == [-1]
    assert describe_objects(flat, np.full(2000, -2)).to_frame().shape == (0, 19)


@pytest.mark.parametrize("options", [{"objects": "cars"}, {"min_points": 0}, {"radius": 0}])
def test_invalid_parameters_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        segment_objects(np.eye(3), **options)


def test_solid_objects_without_ground_stay_whole(rng):
    expected = np.repeat(np.arange(4), 1500)
    X = rng.uniform(0, 6, (6000, 3)) + 20 * np.argwhere(np.ones((2, 2, 1)))[expected]
    actual = segment_objects(X)
    assert (actual >= 0).mean() > 0.8
    assert_array_equal(actual[actual >= 0], expected[actual >= 0])


def test_sweeps_meet_the_target(shared):
    loaded = map(scans.load_scan, scans.SWEEPS)
    ious = [scans.compute_best_ious(segment_objects(s["X"]), s["instance"]) for s in loaded]
    assert (np.concatenate(ious) > 0.5).sum() >= 31


def test_the_forest_meets_the_target(shared):
    scan = scans.load_scan(scans.FOREST)
    labels = segment_objects(scan["X"], objects="trees")
    assert scans.compute_tree_f1(scan["X"], labels, scan["trees"]) >= 0.74


def test_measures_match_their_definitions(backend, rng):
    labels = rng.choice([-1, 0, 3, 10**12], 400)
    X = rng.normal(size=(400, 3)) @ rng.normal(size=(3, 3)) + SURVEY_ORIGIN
    heights = rng.normal(size=400)
    table = describe_objects(
        *map(backend.to_device, (X, labels)), heights=backend.to_device(heights)
    )
    assert table.label.tolist() == [0, 3, 10**12]
    for row, hull in zip(table.to_frame().to_dict("records"), table.footprints, strict=True):
        is_member = labels == row["label"]
        points = X[is_member] - SURVEY_ORIGIN
        centroid = [row[f"centroid_{axis}"] for axis in "xyz"] - SURVEY_ORIGIN
        assert_allclose(centroid, points.mean(axis=0), atol=1e-8)
        assert row["count"] == len(points)
        assert (row["base_height"], row["height"]) == (
            min(heights[is_member]),
            max(heights[is_member]),
        )
        expected_hull = ConvexHull(points[:, :2])
        assert len(hull) == len(expected_hull.vertices)
        assert row["footprint_area"] == pytest.approx(expected_hull.volume)
        angles = np.radians([row["angle"], *np.arange(0, 180, 0.1)])
        rotated = (points[:, 0] + 1j * points[:, 1])[:, None] * np.exp(-1j * angles)
        lengths, widths = np.ptp(rotated.real, axis=0), np.ptp(rotated.imag, axis=0)
        assert (row["length"], row["width"]) == pytest.approx((lengths[0], widths[0]))
        assert (lengths * widths).argmin() == 0
        center = row["box_x"] - SURVEY_ORIGIN[0] + 1j * (row["box_y"] - SURVEY_ORIGIN[1])
        offsets = rotated[:, 0] - center * np.exp(-1j * angles[0])
        assert (offsets.real.max(), offsets.imag.max()) == pytest.approx(
            (lengths[0] / 2, widths[0] / 2)
        )
        low, middle, high = np.linalg.eigvalsh(np.cov(points.T))
        assert row["planarity"] == pytest.approx((middle - low) / high)


def test_points_and_lines_have_degenerate_footprints():
    X = [[5, 5, 1], [0, 0, 0], [0, 2, 0], [0, 1, 4], [7, 7, 0], [7, 7, 3]]
    table = describe_objects(X, [0, 1, 1, 1, 2, 2])
    assert [len(hull) for hull in table.footprints] == [1, 2, 1]
    assert (table.length.tolist(), table.height.tolist()) == ([0, 2, 0], [0, 4, 3])
    assert table.angle[1] == 90
    assert not table.footprint_area.any()
