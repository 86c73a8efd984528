"""Point files through the command: points that are not measurements, and absent classes."""

import laspy
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from iadgpu import io
from tests.cli.runner import run_cli
from tests.io.point_files import create_pcd_points, encode_pcd

# Point 4 has no return.
POINTS = np.column_stack([create_pcd_points()[axis] for axis in "xyz"])
LINES = "".join("{} {} {}\n".format(*point) for point in POINTS)
PLY_PROPERTIES = "".join(f"property float {axis}\n" for axis in "xyz")
PLY_HEADER = f"ply\nformat ascii 1.0\nelement vertex 6\n{PLY_PROPERTIES}end_header\n"
FILES = {
    "in.pcd": encode_pcd(create_pcd_points(), "binary_compressed"),
    "in.pts": f"6\n{LINES}".encode(),
    "in.txt": f"//X Y Z\n6\n{LINES}".encode(),
    "in.xyz": LINES.encode(),
    "in.ply": (PLY_HEADER + LINES).encode(),
    "in.bin": np.c_[POINTS, np.ones(6)].astype("<f4").tobytes(),
}
KMEANS = "-m", "kmeans", "-k", 2


def assert_partition(labels, expected):
    assert_array_equal(np.where(labels < 0, labels, labels != labels[0]), expected)


@pytest.fixture
def scan(tmp_path):
    """Point 4 is withheld and remote, and point 1 has no height."""
    las = laspy.create(point_format=6)
    las.add_extra_dim(laspy.ExtraBytesParams("height", "i2", no_data=[-9999]))
    las.xyz, las.withheld = np.nan_to_num(POINTS, nan=1e5), np.arange(6) == 4
    las["height"], las.classification = [1, -9999, 1, 1, 1, 1], [1, 1, 5, 3, 3, 3]
    las.write(tmp_path / "in.laz")
    return tmp_path / "in.laz"


@pytest.mark.parametrize("name", FILES)
def test_a_point_without_a_return_keeps_its_row(tmp_path, name):
    (path := tmp_path / name).write_bytes(FILES[name])
    output = tmp_path / f"out{path.suffix}".replace(".bin", ".pcd")
    assert "1 point(s)" in run_cli("cluster", path, *KMEANS, "-o", output).stdout
    assert_partition([*io.read(output).fields.values()][-1], [0, 0, 0, 1, -2, 1])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], [0, 0, 0, 1, -2, 1]),
        (["--columns", "x,y,height"], [0, -2, 0, 1, -2, 1]),
        (["--columns", "x,height", "--skip-classes", "5"], [0, -2, -2, 1, -2, 1]),
    ],
)
def test_withheld_and_no_data_points_get_minus_two(scan, options, expected):
    run_cli("cluster", scan, *KMEANS, *options, "-o", output := scan.with_name("out.laz"))
    assert_partition(laspy.read(output)["ClusterID"], expected)


def test_train_and_predict_skip_withheld_points(scan):
    model, output = scan.with_name("model.npz"), scan.with_name("out.npy")
    run_cli("train", scan, *KMEANS, "-o", model)
    run_cli("predict", model, scan, "-o", output)
    assert_partition(np.load(output), [0, 0, 0, 1, -2, 1])
    run_cli("train", scan, "-m", "cart", "--target", "classification", "-o", model)
    run_cli("predict", model, scan, "-o", output)
    assert (np.load(output) == -2).tolist() == [False] * 4 + [True, False]


def test_an_absent_class_gets_a_warning(scan):
    result = run_cli("cluster", scan, *KMEANS, "--skip-classes", "2,5")
    assert "warning: no point is in class 2; classification holds 1, 3, 5" in result.stderr
    assert "warning" not in run_cli("cluster", scan, *KMEANS, "--skip-classes", "2-5").stderr


def test_a_file_without_valid_points_is_rejected(tmp_path):
    (path := tmp_path / "in.pts").write_text("1\nnan nan nan\n")
    assert "every point is withheld or lacks" in run_cli("cluster", path, status=1).stderr
