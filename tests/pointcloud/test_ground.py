"""`find_ground` and `compute_heights`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from bench import scans
from iadgpu.cli._scene import generate_scene
from iadgpu.pointcloud import _raster, compute_heights, find_ground, segment_objects
from iadgpu.pointcloud._opening import _erode_cells
from tests.pointcloud.scenes import (
    SURVEY_ORIGIN,
    compute_elevations,
    sample_block,
    sample_hillside,
)


@pytest.mark.parametrize(("point_count", "side"), [(30_000, 30), (10_000, 100), (4000, 200)])
def test_ground_is_found_at_any_spacing(fast_backend, rng, point_count, side):
    X, labels = sample_block(rng, point_count, side)
    actual = fast_backend.to_host(find_ground(fast_backend.to_device(X + SURVEY_ORIGIN)))
    assert not actual[labels >= 0].any()
    assert actual[labels < 0].mean() > 0.99


@pytest.mark.parametrize("fraction", [0.001, 0.01])
def test_low_outliers_are_not_ground_and_remove_none(rng, fraction):
    X = sample_hillside(rng, 40_000, 80)
    is_outlier = rng.random(len(X)) < fraction
    X[is_outlier, 2] -= rng.uniform(2, 20, is_outlier.sum())
    actual = find_ground(X)
    assert actual[is_outlier].mean() < 0.02
    assert actual[~is_outlier].mean() > 0.99


def test_shallow_low_outliers_leave_the_ground_around_them(rng):
    X = sample_hillside(rng, 25_000, 20)
    outliers = sample_hillside(rng, 8, 20) - [0, 0, 0.4]
    assert find_ground(np.vstack([X, outliers]))[: len(X)].mean() > 0.999


def test_a_cliff_keeps_its_upper_edge(rng):
    X = sample_hillside(rng, 10_000, 100)
    X[X[:, 1] > 50, 2] += 12
    assert find_ground(X).mean() > 0.98


@pytest.mark.parametrize(("half_width", "slope"), [(10, 0.6), (15, 1.0)])
def test_a_bridge_is_not_ground_and_the_plateaus_at_its_ends_are(rng, half_width, slope):
    X = rng.uniform(0, 100, (20_000, 3))
    X[:, 2] = np.clip(slope * (np.abs(X[:, 0] - 50) - half_width), 0, 7)
    is_bridge = (np.abs(X[:, 1] - 50) < 4) & (X[:, 2] < 7)
    is_span = is_bridge & (np.abs(X[:, 0] - 50) < 8)
    X[is_bridge, 2] = 7
    actual = find_ground(X)
    assert not actual[is_span].any()
    assert actual[~is_bridge].mean() > 0.97


def test_max_object_size_removes_a_wider_roof(rng):
    X = sample_hillside(rng, 20_000, 300) * [1, 1, 0]
    is_roof = (np.abs(X[:, :2] - 150) < 60).all(axis=1)
    X[is_roof, 2] = 10
    assert_array_equal(find_ground(X, max_object_size=200), ~is_roof)


def test_tiles_give_the_untiled_result(rng, monkeypatch):
    X = np.vstack(
        [sample_block(rng, 3000, 60)[0] * [1, 1, 1] + [0, 18 * np.pi * i, 0] for i in range(8)]
    )
    expected = find_ground(X)
    heights = compute_heights(X, ground=expected)
    monkeypatch.setattr(_raster, "MAX_TILE_CELLS", 1 << 14)
    assert (find_ground(X) != expected).mean() < 0.005
    assert np.quantile(np.abs(compute_heights(X, ground=expected) - heights), 0.99) < 0.3


def test_a_remote_point_needs_no_raster_of_the_whole_extent(rng):
    X, labels = sample_block(rng, 3000, 50)
    X = np.vstack([X + SURVEY_ORIGIN, np.zeros(3)])
    assert (find_ground(X)[:-1] == (labels < 0)).mean() > 0.99
    height = compute_heights(X, ground=np.append(labels < 0, False))[-1]
    assert height == pytest.approx(-SURVEY_ORIGIN[2], abs=2)


@pytest.mark.parametrize("radius", [1, 2, 5])
def test_erosion_matches_scipy(backend, rng, radius):
    raster = np.where(rng.random((13, 9)) < 0.7, rng.random((13, 9)), np.inf)
    rows, columns = np.nonzero(np.isfinite(raster))
    du, dv = np.abs(np.mgrid[-radius : radius + 1, -radius : radius + 1])
    footprint = du + dv <= {1: 2, 2: 4, 5: 8}[radius]
    expected = ndimage.minimum_filter(raster, footprint=footprint, mode="constant", cval=np.inf)
    cells = rows * (9 + radius) + columns
    actual = _erode_cells(
        *map(backend.to_device, (raster[rows, columns], cells)), 13, 9 + radius, radius
    )
    assert_array_equal(backend.to_host(actual), expected[rows, columns])


def test_heights_follow_the_terrain_under_roofs(fast_backend, rng):
    X, labels = sample_block(rng, 10_000, 50)
    points, ground = map(fast_backend.to_device, (X + SURVEY_ORIGIN, labels < 0))
    errors = (
        fast_backend.to_host(compute_heights(points, ground=ground))
        - X[:, 2]
        + compute_elevations(X)
    )
    assert np.abs(errors[labels < 0]).max() < 0.1
    assert np.abs(errors).max() < 0.35


@pytest.mark.parametrize(
    "X",
    [[[1, 2, 3]], [[1, 2, 3]] * 5, [[x, 0, 7] for x in range(50)]],
    ids=["one", "equal", "line"],
)
def test_degenerate_clouds_are_ground_at_height_zero(X):
    assert find_ground(X).all()
    assert_allclose(compute_heights(X), 0, atol=1e-9)


@pytest.mark.parametrize(
    ("X", "ground", "message"),
    [
        (np.empty((0, 3)), None, "0 sample"),
        (np.ones((4, 2)), None, "3 columns"),
        ([[0, 0, np.nan]], None, "NaN at row 0, column 2"),
        ([[0, 0, 0], [0, 0, -3e38]], None, "no-data"),
        (np.ones((2, 3)), [False, False], "no True element"),
        (np.ones((2, 3)), [2, 1], "ground must have shape"),
    ],
)
def test_invalid_input_is_rejected(X, ground, message):
    with pytest.raises(ValueError, match=message):
        compute_heights(X, ground=ground)


def test_a_scene_without_ground_keeps_its_objects_whole(fast_backend):
    X, labels = generate_scene(20_000, 1)
    X = X[labels >= 0]
    points = fast_backend.to_device(X)
    assert not fast_backend.to_host(find_ground(points)).any()
    expected = segment_objects(X, ground=np.zeros(len(X), bool))
    assert_array_equal(fast_backend.to_host(segment_objects(points)), expected)


def test_separate_roofs_are_ground_only_if_that_is_assumed(rng):
    X, labels = sample_block(rng, 10_000, 100)
    roofs = X[labels >= 0]
    assert not find_ground(roofs).any()
    assert find_ground(roofs, assume_ground=True).all()
    with pytest.raises(ValueError, match=r"X has no ground.*assume_ground=True"):
        compute_heights(roofs)


def test_a_single_object_has_no_ground(rng):
    X = rng.normal(size=(5000, 3))
    assert not find_ground(X / np.linalg.norm(X, axis=1, keepdims=True)).any()


def test_a_corridor_and_the_rings_of_a_sweep_are_ground(rng):
    X = sample_hillside(rng, 40_000, 200)
    assert find_ground(X[np.abs(X[:, 0] - X[:, 1]) < 4]).mean() > 0.99
    radii = 1.8 / np.tan(np.radians(np.arange(1, 16, 2)))
    rings = np.outer(radii, np.exp(1j * np.linspace(0, 2 * np.pi, 900))).ravel()
    assert find_ground(np.column_stack([rings.real, rings.imag, 0 * rings.real])).all()


@pytest.mark.parametrize("name", scans.AIRBORNE + scans.SWEEPS)
def test_a_scan_whose_ground_was_removed_has_none(shared, name):
    scan = scans.load_scan(name)
    is_ground = np.isin(scan["y"], scans.SWEEP_GROUND_CLASSES if name in scans.SWEEPS else 1)
    assert not find_ground(scan["X"][~is_ground]).any()


def test_a_forest_with_few_ground_returns_has_ground(shared, rng):
    scan = scans.load_scan(scans.FOREST)
    heights = compute_heights(scan["X"], ground=scan["y"] == 2)
    is_kept = rng.random(len(heights)) < np.where(heights > 1, 0.25, 0.025)
    assert find_ground(scan["X"][is_kept])[scan["y"][is_kept] == 2].mean() > 0.8


def test_airborne_scans_meet_the_target(shared):
    loaded = map(scans.load_scan, scans.AIRBORNE)
    assert np.mean([(find_ground(scan["X"]) != scan["y"]).mean() for scan in loaded]) <= 0.036


def test_sweeps_meet_the_target(shared):
    loaded = map(scans.load_scan, scans.SWEEPS)
    assert np.mean([scans.compute_sweep_f1(find_ground(s["X"]), s["y"]) for s in loaded]) >= 0.975
