"""`iadgpu segment` and `iadgpu demo`."""

import json
import os
from contextlib import nullcontext

import laspy
import numpy as np
import pandas as pd
import pyproj
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score
from typer.testing import CliRunner

from iadgpu import plot
from iadgpu._core import progress
from iadgpu.cli._app import app
from iadgpu.cli._scene import generate_scene
from iadgpu.io._formats.las import laz
from iadgpu.pointcloud import segment_objects
from tests.pointcloud.scenes import compute_elevations, sample_block

ORIGIN = np.array([500_000, 4_900_000, 100])
SCENE, LABELS = sample_block(np.random.default_rng(0), 4000, 50)


def run_command(arguments, exit_code=0):
    result = CliRunner().invoke(app, arguments.split(), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def write_scan(name, crs="EPSG:32610", unit=1.0, point_format=6, **fields):
    scan = laspy.create(point_format=point_format)
    scan.header.offsets, scan.header.scales = ORIGIN / unit, np.full(3, 0.001) / unit
    scan.header.add_crs(pyproj.CRS(crs))
    scan.x, scan.y, scan.z = ((SCENE + ORIGIN) / unit).T
    for field, values in ({"intensity": np.arange(len(SCENE))} | fields).items():
        scan[field] = values
    scan.write(name)
    return laspy.read(name)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_one_command_writes_labels_objects_and_a_picture():
    original = write_scan("scan.laz")
    run_command("segment scan.laz -o out.laz --objects objects.csv --plot scan.png")
    result, table = laspy.read("out.laz"), pd.read_csv("objects.csv")
    for name in original.point_format.dimension_names:
        assert_array_equal(result[name], original[name])
    assert adjusted_rand_score(LABELS, result["ClusterID"]) > 0.99
    assert_allclose(result["HeightAboveGround"], SCENE[:, 2] - compute_elevations(SCENE), atol=0.4)
    assert table["count"].tolist() == [(result["ClusterID"] == i).sum() for i in table["ClusterID"]]
    assert_allclose(table[["length", "width"]], np.full((2, 2), 12.5), atol=0.5)
    assert imread("scan.png").std() > 0


@pytest.mark.parametrize("point_format", [3, 6], ids=["geotiff", "wkt"])
def test_feet_give_the_same_objects(point_format):
    write_scan("metres.las")
    write_scan("feet.las", "EPSG:2992", 0.3048, point_format)
    run_command("segment metres.las feet.las -o {name}-out.las --objects .")
    metres, feet = laspy.read("metres-out.las"), laspy.read("feet-out.las")
    assert_array_equal(feet["ClusterID"], metres["ClusterID"])
    assert_allclose(feet["HeightAboveGround"], metres["HeightAboveGround"], atol=1e-4)
    expected, actual = pd.read_csv("metres.csv"), pd.read_csv("feet.csv")
    assert_allclose(actual["footprint_area"], expected["footprint_area"])
    assert_allclose(actual["centroid_x"] * 0.3048, expected["centroid_x"])


def test_large_laz_files_report_progress(monkeypatch):
    write_scan("scan.laz")
    updates = []

    def record_progress(title, total, unit):
        return nullcontext(lambda amount: updates.append((title, amount, total)))

    monkeypatch.setattr(progress, "track_progress", record_progress)
    monkeypatch.setattr(laz, "CHUNK_SIZE", 100)
    run_command("segment scan.laz -o out.laz")
    assert updates == [(title, len(SCENE), len(SCENE)) for title in ("Reading", "Writing")]


def test_geojson_is_in_longitude_and_latitude():
    write_scan("scan.las")
    run_command("segment scan.las --objects objects.geojson")
    with open("objects.geojson") as file:
        features = json.load(file)["features"]
    assert [feature["properties"]["ClusterID"] for feature in features] == [0, 1]
    ring = features[0]["geometry"]["coordinates"][0]
    assert ring[0] == ring[-1]
    assert_allclose(np.mean(ring, axis=0), [-123, 44.253], atol=1e-3)


@pytest.mark.parametrize("point_format", [3, 6])
def test_classes_are_used_and_change_only_on_request(point_format):
    index = np.arange(len(SCENE))
    classes = np.select([index < 5, (LABELS < 0) & (index % 2 == 0)], [7, 2], 1)
    write_scan("scan.las", point_format=point_format, classification=classes, withheld=index == 5)
    run_command("segment scan.las -o kept.las")
    kept = laspy.read("kept.las")
    assert_array_equal(kept.classification, classes)
    assert_array_equal(kept["ClusterID"] == -2, (classes == 2) | (index == 5))
    assert (kept["ClusterID"][:5] == -1).all()
    assert_array_equal(np.isnan(kept["HeightAboveGround"]), index == 5)
    run_command("segment scan.las --ground detect --classify -o changed.las")
    changed = laspy.read("changed.las")
    assert_array_equal(changed.classification[:6], classes[:6])
    assert_array_equal(changed.classification[6:], np.where(changed["ClusterID"][6:] == -2, 2, 1))
    assert (np.array(changed.classification) == 2).sum() > 1.9 * (classes == 2).sum()
    assert_array_equal(changed.withheld, index == 5)


def test_a_file_of_classified_objects_has_no_ground():
    scan = write_scan("scan.las", classification=np.full(len(SCENE), 6))
    scan.points = scan.points[LABELS >= 0]
    scan.write("roofs.las")
    run_command("segment roofs.las -o out.las")
    assert adjusted_rand_score(LABELS[LABELS >= 0], laspy.read("out.las")["ClusterID"]) == 1


@pytest.mark.parametrize(
    ("X", "options", "expected"),
    [
        (SCENE[:1], "", "0,"),
        (SCENE * [1, 1, 0], "", "0,"),
        (SCENE[LABELS >= 0], "--ground none", "2,"),
        (SCENE[LABELS >= 0], "", "2,"),
        (SCENE[LABELS >= 0] * [1, 1, 0], "--ground lowest", "0,"),
    ],
    ids=["single", "flat", "without-ground", "ground-free-detected", "lowest"],
)
def test_degenerate_scans_give_every_output(X, options, expected):
    np.save("scan.npy", X)
    output = run_command(f"segment scan.npy -o out.npz --objects out.csv --plot out.png {options}")
    assert f"Objects   {expected}" in output
    assert len(np.load("out.npz")["ClusterID"]) == len(X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.las b.las -o out.las", "use {name}"),
        ("a.las b.las -o .", "input file"),
        ("a.las missing.las --objects {name}.csv", "No such file"),
        ("a.las --objects objects.txt", ".csv or .geojson"),
        ("a.las --classify", "needs --output"),
        ("b.las -o out.las", "geographic"),
        ("plane.npy -o out.npz", "x, y and z"),
    ],
)
def test_errors_come_before_any_output(arguments, message):
    write_scan("a.las")
    write_scan("b.las", "EPSG:4326")
    np.save("plane.npy", SCENE[:, :2])
    assert message in run_command(f"segment {arguments}", exit_code=1)
    assert len(os.listdir()) == 3


@pytest.mark.parametrize("view", ["top", "oblique"])
def test_far_points_do_not_set_the_frame(view):
    X = np.vstack([SCENE, [[900, 0, 0], [25, 25, -400], [25, 25, 900]]])
    ax = plot.scan(X, np.append(LABELS, [-2, -1, -1]), view=view, ax=Figure().subplots())
    assert max(np.ptp(ax.get_xlim()), np.ptp(ax.get_ylim())) < 75


def test_the_demo_finds_each_object_of_its_raw_scene():
    X, expected = generate_scene(150_000, 0)
    assert_array_equal(generate_scene(150_000, 0)[0], X)
    actual = segment_objects(X)
    assert actual.max() == expected.max()
    assert adjusted_rand_score(expected, actual) > 0.9
    assert "Points    5,000" in run_command("demo --points 5000 --save-scan scan.laz")
    assert imread("iadgpu-demo.png").std() > 0
    assert len(laspy.read("scan.laz")) == 5000
