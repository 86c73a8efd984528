"""DBSCAN and hierarchies in the command, and its steps for surveys."""

import os

import laspy
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from iadgpu.cluster import DBSCAN, AgglomerativeClustering, Diana, merge_schedule
from iadgpu.pointcloud._voxels import compute_voxels
from tests.cli.runner import DEVICES, parse_summary, run_cli

pytestmark = pytest.mark.usefixtures("blobs")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("options", "model"),
    [
        ("dbscan --eps 1.2 --min-samples 3", DBSCAN(1.2, min_samples=3)),
        ("dbscan --eps auto --min-cluster-size 15", DBSCAN("auto", min_cluster_size=15)),
        ("agglomerative -k 5", AgglomerativeClustering(5)),
        (
            "agglomerative --linkage single --metric cityblock --distance-threshold 1.5",
            AgglomerativeClustering(
                None, linkage="single", metric="cityblock", distance_threshold=1.5
            ),
        ),
        (
            "agglomerative -k 9 --linkage flexible --beta -0.9",
            AgglomerativeClustering(9, linkage="flexible", beta=-0.9),
        ),
        (
            "agglomerative -k 9 --linkage flexible --coefficients 0.5,0.5,0,0.5",
            AgglomerativeClustering(9, linkage="complete"),
        ),
        (
            "agglomerative -k 9 --linkage kolmogorov --tau -inf",
            AgglomerativeClustering(9, linkage="single"),
        ),
        ("diana -k 6", Diana(6)),
    ],
)
def test_methods(blobs, options, model, device):
    run_cli("cluster", "blobs.npz", "-m", *options.split(), "--device", device, "-o", "labels.npy")
    assert_array_equal(np.load("labels.npy"), model.fit_predict(blobs))


def test_precomputed(blobs):
    np.save("D.npy", cdist(blobs, blobs))
    run_cli(
        "cluster", "D.npy", "-m", "diana", "-k", 3, "--metric", "precomputed", "-o", "labels.npy"
    )
    assert_array_equal(np.load("labels.npy"), np.load("blobs.npz")["y"])


@pytest.mark.parametrize("choice", [["--classes", "0-1,3"], ["--skip-classes", "2"]])
def test_classes_and_objects_of_a_survey(shared, choice):
    source = shared("data/formats/simple.laz")
    options = [
        "-m",
        "dbscan",
        "--eps",
        "130",
        "-o",
        "out.laz",
        "--objects",
        "objects.csv",
        "--plot",
        "objects.png",
    ]
    lines = parse_summary(run_cli("cluster", source, *options, *choice))
    given, result = laspy.read(source), laspy.read("out.laz")
    is_ground, labels = np.asarray(given.classification) == 2, np.asarray(result["ClusterID"])
    assert_array_equal(result.classification, given.classification)
    assert_array_equal(labels == -2, is_ground)
    assert_array_equal(labels[~is_ground], DBSCAN(130).fit_predict(given.xyz[~is_ground]))
    assert lines["Chosen"].startswith(f"{np.count_nonzero(~is_ground):,};")
    assert -1 in labels

    groups = pd.DataFrame(given.xyz, columns=list("xyz"))[labels >= 0].groupby(labels[labels >= 0])
    table = pd.read_csv("objects.csv", index_col="ClusterID")
    assert len(table) > 5
    assert table["count"].to_dict() == groups.size().to_dict()
    assert_allclose(table.filter(like="centroid_"), groups.mean(), rtol=1e-14)
    assert_allclose(table.filter(like="min_"), groups.min(), rtol=1e-15)
    assert_allclose(table.filter(like="max_"), groups.max(), rtol=1e-15)


def test_no_objects():
    run_cli("cluster", "blobs.npz", "-m", "dbscan", "--eps", 0, "--objects", "objects.csv")
    assert pd.read_csv("objects.csv").shape == (0, 11)


def test_voxels_count_their_points_and_label_them_all(shared):
    source = shared("data/clouds/kitti_000000.npz")
    options = [
        "-m",
        "dbscan",
        "--eps",
        "0.5",
        "--min-samples",
        "20",
        "--voxel",
        "0.2",
        "-o",
        "labels.npy",
    ]
    lines = parse_summary(run_cli("cluster", source, *options))
    points = pd.DataFrame(np.load(source)["X"].astype(float))
    cells = points.groupby([np.floor(points[f] / 0.2) for f in range(3)], sort=False)
    expected = DBSCAN(0.5, min_samples=20).fit_predict(cells.mean(), sample_weight=cells.size())
    assert_array_equal(np.load("labels.npy"), expected[cells.ngroup()])
    assert lines["Voxels"] == f"{cells.ngroups:,} of size 0.2"


def test_voxel_grid_too_large_for_int64_keys(rng):
    X = rng.integers(-(10**12), 10**12, (50, 4)).repeat(2, axis=0) + rng.random((100, 4)) / 2
    assert_array_equal(compute_voxels(X, 1.0).inverse, np.arange(100) // 2)


@pytest.mark.parametrize("method", ["agglomerative", "diana"])
def test_the_schedule_names_rows_of_the_input(blobs, method):
    options = [
        "--classes",
        "1,2",
        "--class-field",
        "y",
        "--voxel",
        "1e-6",
        "--schedule",
        "merges.csv",
    ]
    run_cli("cluster", "blobs.npz", "-m", method, *options)
    model = (Diana if method == "diana" else AgglomerativeClustering)().fit(blobs[30:])
    expected = pd.DataFrame(merge_schedule(model.linkage_matrix_))
    expected[["first", "second"]] += 30
    pd.testing.assert_frame_equal(pd.read_csv("merges.csv"), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-m dbscan", "needs --eps"),
        ("-m dbscan --eps wide", "--eps takes"),
        ("-m diana -k 2 --distance-threshold 1", "not both"),
        ("-m diana --linkage ward", "--linkage is for --method agglomerative"),
        ("-m agglomerative --metric cosine", "needs Euclidean"),
        ("-m agglomerative --linkage flexible --coefficients a", "--coefficients takes"),
        ("--schedule s.csv", "--schedule is for"),
        ("--objects objects.xlsx", "must end in .csv"),
        ("-m diana --objects t.csv --schedule t.csv", "name the same file"),
        ("--classes 2", "no field 'classification'; --class-field takes X, y"),
        ("--classes 7 --class-field y", "y holds 0, 1, 2"),
        ("--classes 1 --class-field X", "one class code"),
        ("--classes ground", "codes and ranges"),
        ("--class-field y", "needs --classes"),
        ("--voxel 0", "above 0"),
        ("--voxel 1e-300", "finer than"),
        ("-m diana --metric precomputed --voxel 1", "need points"),
    ],
)
def test_invalid_options(options, message):
    result = run_cli("cluster", "blobs.npz", *options.split(), "-o", "out.npy", status=1)
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert os.listdir() == ["blobs.npz"]
