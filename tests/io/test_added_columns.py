"""`io.write` with several typed columns, in every format."""

import laspy
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from iadgpu import io

POINTS = np.array([[0.5, 1, 2], [3, 4.25, 5], [6, 7, 8.75], [9, 10, 11]])
NORMALS = np.float32([[0, 0, 1], [0, 0.5, -0.75], [1, 0, 0], [0.25, 0, 0.5]])
COLUMNS = {
    "ClusterID": np.array([-2, 0, 70000, -1]),
    "Height": np.array([0.1, 2.5, -1e-7, 31.0]),
    "Normal": NORMALS,
    "Count": np.uint8([1, 200, 3, 4]),
}
PLY_HEADER = "ply\nformat ascii 1.0\nelement vertex 4\n{}end_header\n".format(
    "".join(f"property double {axis}\n" for axis in "xyz")
)


def read_source(directory, suffix):
    path = directory / f"source{suffix}"
    lines = "".join("{} {} {}\n".format(*point) for point in POINTS)
    if suffix == ".las":
        las = laspy.create(point_format=6)
        las.xyz = POINTS
        las.write(path)
    elif suffix == ".ply":
        path.write_text(PLY_HEADER + lines)
    else:
        path.write_text(("x y z\n" + lines).replace(" ", ","))
    return io.read(path)


@pytest.mark.parametrize(
    ("source", "suffix"),
    [(".las", ".las"), (".las", ".laz"), (".ply", ".ply")]
    + [(".csv", s) for s in (".csv", ".tsv", ".ply", ".npz", ".parquet", ".xlsx")],
)
def test_columns_are_added_and_then_replaced_by_name(tmp_path, source, suffix):
    first, second = tmp_path / f"first{suffix}", tmp_path / f"second{suffix}"
    io.write(read_source(tmp_path, source), COLUMNS, first)
    update = {"Count": np.int16([-5, 6, 7, 8]), "Probability": NORMALS[:, 2], "ClusterID": [1] * 4}
    io.write(io.read(first), update, second)

    initial = {name: COLUMNS[name] for name in ("ClusterID", "Height", "Count")}
    initial |= {f"Normal_{j}": NORMALS[:, j] for j in range(3)}
    for path, expected in (first, initial), (second, initial | update):
        cloud = io.read(path)
        assert_array_equal(cloud.features()[0][:, :3], POINTS)
        for name, values in expected.items():
            assert_array_equal(cloud.fields[name], values)
    assert len(io.read(second).fields) == len(io.read(first).fields) + 1


def test_las_columns_keep_their_dtypes(tmp_path):
    columns = COLUMNS | {"IsGround": POINTS[:, 2] < 6, "Half": np.float16([1, 2, 3, 4])}
    io.write(read_source(tmp_path, ".las"), columns, tmp_path / "out.laz")
    las = laspy.read(tmp_path / "out.laz")
    actual = [las[name].dtype.str[1:] for name in las.point_format.extra_dimension_names]
    assert actual == ["i4", "f8", "f4", "f4", "f4", "u1", "u1", "f4"]


def test_npy_gets_a_structured_array_of_the_added_columns(tmp_path):
    io.write(read_source(tmp_path, ".ply"), COLUMNS, tmp_path / "out.npy")
    actual = np.load(tmp_path / "out.npy")
    assert actual.dtype.names == ("ClusterID", "Height", *(f"Normal_{j}" for j in "012"), "Count")
    assert_array_equal(actual["Height"], COLUMNS["Height"])


@pytest.mark.parametrize(
    ("suffix", "columns", "message"),
    [
        (".las", {}, "at least one column"),
        (".las", {"Height": [1.0]}, "Height must be 4 numbers"),
        (".las", {"Kind": list("abcd")}, "stores only numbers"),
        (".las", {"Intensity": [1, 2, 3, 4]}, "standard LAS dimensions"),
        (".las", {"n" * 33: [1, 2, 3, 4]}, "at most 32 bytes"),
        (".las", {"Normal": NORMALS, "Normal_0": [1, 2, 3, 4]}, "given twice"),
        (".ply", {"two words": [1, 2, 3, 4]}, "whitespace"),
        (".ply", {"Key": [2**60 + 1] * 4}, "no PLY type"),
    ],
)
def test_invalid_columns_are_rejected(tmp_path, suffix, columns, message):
    with pytest.raises(ValueError, match=message):
        io.write(read_source(tmp_path, suffix), columns, tmp_path / f"out{suffix}")
    assert [path.name for path in tmp_path.iterdir()] == [f"source{suffix}"]
