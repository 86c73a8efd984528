"""PCD, PTS, CloudCompare's text export and KITTI .bin."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from iadgpu import io
from tests.io.point_files import create_pcd_points, encode_pcd

PCD_ENCODINGS = ["ascii", "binary", "binary_compressed"]


def write_file(path, data):
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("encoding", PCD_ENCODINGS)
def test_pcd_round_trip_keeps_fields_header_and_encoding(tmp_path, encoding):
    points = create_pcd_points()
    cloud = io.read(write_file(tmp_path / "in.pcd", encode_pcd(points, encoding)))
    assert cloud.find_valid_rows().tolist() == [True, True, True, True, False, True]
    io.write(cloud, {"ClusterID": [7] * 6, "IsGround": points["x"] < 1}, tmp_path / "first.pcd")
    io.write(io.read(tmp_path / "first.pcd"), np.arange(6) - 2, tmp_path / "second.pcd")

    actual = io.read(tmp_path / "second.pcd").fields
    assert list(actual) == [*points.dtype.names, "IsGround", "ClusterID"]
    for name in points.dtype.names:
        assert_array_equal(cloud.fields[name], points[name], strict=True)
        assert_array_equal(actual[name], points[name], strict=True)
    assert_array_equal(actual["IsGround"], np.uint8([1, 1, 1, 0, 0, 0]), strict=True)
    assert_array_equal(actual["ClusterID"], np.arange(-2, 4, dtype="i4"), strict=True)
    expected = f"WIDTH 3\nHEIGHT 2\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS 6\nDATA {encoding}\n"
    assert expected.encode() in (tmp_path / "second.pcd").read_bytes()


@pytest.mark.parametrize("encoding", PCD_ENCODINGS)
def test_truncated_pcd_is_rejected(tmp_path, encoding):
    data = encode_pcd(create_pcd_points(), encoding)
    for size in range(1, len(data) - 120, 17):
        with pytest.raises(io.FileError, match="truncated"):
            io.read(write_file(tmp_path / "in.pcd", data[:size]))


def test_pcd_padding_is_kept_and_is_no_field(tmp_path):
    header = b"FIELDS x _ y z _\nSIZE 4 1 4 4 1\nTYPE F U F F U\nCOUNT 1 4 1 1 4\nPOINTS 1\n"
    body = b"DATA binary\n" + np.float32([1, 9, 2, 3, 9]).tobytes()
    cloud = io.read(write_file(tmp_path / "in.pcd", header + body))
    assert {name: values.item() for name, values in cloud.fields.items()} == {
        "x": 1,
        "y": 2,
        "z": 3,
    }
    io.write(cloud, [5], tmp_path / "out.pcd")
    assert (tmp_path / "out.pcd").read_bytes().endswith(body + b"\5\0\0\0")


def test_a_conversion_that_would_lose_the_viewpoint_is_rejected(tmp_path):
    data = encode_pcd(create_pcd_points(), "binary").replace(b"VIEWPOINT 0", b"VIEWPOINT 0.05")
    with pytest.raises(io.FileError, match="viewpoint"):
        io.check_output(io.read(write_file(tmp_path / "in.pcd", data)), tmp_path / "out.npz")


def test_pts_with_several_scans(tmp_path):
    data = b"2\r\n0 1 2 -900 1 2 3\r\n3.50 4 5 -800 4 5 6\r\n1\r\n6 7 8 12 7 8 9\r\n"
    cloud = io.read(write_file(tmp_path / "in.pts", data))
    assert list(cloud.fields) == ["x", "y", "z", "intensity", "red", "green", "blue"]
    assert_array_equal(cloud.features()[0], [[0, 1, 2], [3.5, 4, 5], [6, 7, 8]])
    io.write(cloud, [0, -1, 1], tmp_path / "out.pts")
    expected = b"2\r\n0 1 2 -900 1 2 3 0\r\n3.50 4 5 -800 4 5 6 -1\r\n1\r\n6 7 8 12 7 8 9 1\r\n"
    assert (tmp_path / "out.pts").read_bytes() == expected


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"3\n0 1 2\n3 4 5\n", "truncated: it holds 2 of 3"),
        (b"1\n0 1 2\n3 4 5\n", "more points than"),
        (b"2\n0 1 2\n3 4\n", "point 1 is not 3 numbers"),
        (b"//X Y Z Scalar field\n0 1 2 3\n", "4 columns once"),
    ],
)
def test_damaged_pts_is_rejected(tmp_path, data, message):
    with pytest.raises(io.FileError, match=message):
        io.read(write_file(tmp_path / "in.pts", data))


@pytest.mark.parametrize("suffix", [".txt", ".asc", ".xyz", ".pts", ".csv"])
@pytest.mark.parametrize("count_line", ["", "3\n"])
@pytest.mark.parametrize("separator", [" ", ",", ";", "\t"])
def test_cloudcompare_export(tmp_path, suffix, count_line, separator):
    if suffix == ".csv" and separator in " \t":
        separator = ","
    points = "0.50 1.0 2.0 255 nan\n3.0 4.0 5.0 0 0.25\nnan nan nan 9 1.5\n"
    text = f"//X Y Z R Field\n{count_line}{points}"
    cloud = io.read(write_file(tmp_path / f"in{suffix}", text.replace(" ", separator).encode()))
    is_valid = cloud.find_valid_rows()
    assert is_valid.tolist() == [True, True, False]
    X, names = cloud.features(rows=is_valid)
    assert (X.tolist(), names) == ([[0.5, 1, 2], [3, 4, 5]], ["X", "Y", "Z"])

    io.write(cloud, [5, 5, 5], tmp_path / f"first{suffix}")
    io.write(io.read(tmp_path / f"first{suffix}"), [0, 1, -2], tmp_path / f"second{suffix}")
    expected = text.replace("Field", "Field ClusterID").replace("nan\n", "nan 0\n")
    expected = expected.replace("0.25", "0.25 1").replace("1.5", "1.5 -2")
    assert (tmp_path / f"second{suffix}").read_text() == expected.replace(" ", separator)


@pytest.mark.parametrize(("name", "width"), [("000000.bin", 4), ("sweep.pcd.bin", 5)])
@pytest.mark.parametrize("suffix", [".pcd", ".ply", ".npz"])
def test_sweep_is_read_and_converted(tmp_path, rng, name, width, suffix):
    table = np.c_[rng.normal(size=(20, 3)) * 30, rng.random((20, width - 3))].astype("<f4")
    cloud = io.read(write_file(tmp_path / name, table.tobytes()))
    io.write(cloud, np.arange(20), tmp_path / f"out{suffix}")
    actual = io.read(tmp_path / f"out{suffix}")
    assert_array_equal(actual.features()[0], table[:, :3], strict=True)
    assert_array_equal(actual.fields["intensity"], table[:, 3])
    with pytest.raises(io.FileError, match="no field for results"):
        io.check_output(cloud, tmp_path / "out.bin")


@pytest.mark.parametrize(("width", "dtype"), [(3, "f4"), (5, "f4"), (6, "f4"), (4, "f8")])
def test_another_binary_layout_is_not_read_as_kitti(tmp_path, rng, width, dtype):
    table = np.c_[rng.normal(size=(40, 3)) * 30, rng.random((40, width - 3))].astype(dtype)
    with pytest.raises(io.FileError, match="not float32 records"):
        io.read(write_file(tmp_path / "in.bin", table.tobytes()))


def test_an_array_row_is_invalid_only_if_all_its_values_are_nan(tmp_path):
    np.save(tmp_path / "in.npy", [[0, 1], [np.nan, np.nan], [np.nan, 2]])
    cloud = io.read(tmp_path / "in.npy")
    assert cloud.find_valid_rows().tolist() == [True, False, True]
    with pytest.raises(io.FileError, match=r"row 2, column X\[0\] is NaN"):
        cloud.features(rows=cloud.find_valid_rows())
