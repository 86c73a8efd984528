"""LAS and LAZ as found in practice: flags, unusual records, and byte-exact round trips."""

import struct

import laspy
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from iadgpu import io
from iadgpu.io._formats import las as las_module
from tests.io.point_files import create_random_las, patch_file

# The offset to the points, the VLR count, the compression bit and the record size.
AFFECTED_HEADER_BYTES = set(range(96, 107))


def write_labels(source, output):
    cloud = io.read(source)
    io.write(cloud, np.arange(len(cloud)), output)
    return output


def get_point_bytes(las):
    return las.points.array.view("u1").reshape(len(las), -1)


def assert_header_unchanged(source, output):
    before, after = source.read_bytes(), output.read_bytes()
    (header_size,) = struct.unpack_from("<H", before, 94)
    assert {i for i in range(header_size) if before[i] != after[i]} <= AFFECTED_HEADER_BYTES


def write_with_descriptors(path, names_by_record):
    """Write two uint8 extra dimensions, with the values 1 and 2, under the given descriptors."""
    las = laspy.create(point_format=6)
    las.add_extra_dims([laspy.ExtraBytesParams(name, "u1") for name in "ab"])
    las.xyz = np.eye(3)
    las["a"], las["b"] = [1] * 3, [2] * 3
    las.vlrs.clear()
    for names in names_by_record:
        body = b"".join(struct.pack("<2xBB32s156x", 1, 0, name) for name in names)
        las.vlrs.append(laspy.VLR("LASF_Spec", 4, record_data=body))
    las.write(path)


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("point_format", range(11))
def test_header_and_point_bytes_are_unchanged_for_laszip(tmp_path, point_format, suffix):
    source, las = tmp_path / "in.las", create_random_las(point_format)
    las.write(source)
    patch_file(source, 90, "<HH", 0, 0)  # The creation date.
    patch_file(source, 107, "<6I", 200, 1, 2, 3, 4, 5)  # The legacy counts.
    patch_file(source, 179, "<6d", 6, 5, 4, 3, 2, 1)  # The bounding box.
    output = write_labels(source, tmp_path / f"out{suffix}")
    assert_header_unchanged(source, output)
    actual = laspy.read(output, laz_backend=laspy.LazBackend.Laszip)
    assert_array_equal(get_point_bytes(actual)[:, :-4], get_point_bytes(las))
    assert_array_equal(actual["ClusterID"], np.arange(200))
    assert_array_equal(io.read(output).points, get_point_bytes(actual))


@pytest.mark.parametrize("point_format", [0, 9])
def test_chunks_of_several_blocks_form_one_table(tmp_path, monkeypatch, point_format):
    monkeypatch.setattr(las_module, "_BLOCK_SIZE", 50_000)
    monkeypatch.setattr(las_module.laz, "_BATCH_SIZE", 1)
    las = create_random_las(point_format)
    las.points = las.points[np.arange(100_000) % 7]
    las.write(tmp_path / "in.las")
    output = write_labels(tmp_path / "in.las", tmp_path / "out.laz")
    with laspy.open(output, laz_backend=laspy.LazBackend.Laszip) as reader:
        reader.seek(99_990)
        assert_array_equal(reader.read_points(10)["ClusterID"], np.arange(99_990, 100_000))
    assert_array_equal(io.read(output).points[:, :-4], get_point_bytes(las))


@pytest.mark.parametrize("name", ["extrabytes.las", "simple-laszip-compressor-version-1.2r0.laz"])
def test_sample_files_round_trip(shared, tmp_path, name):
    source = shared(f"data/formats/{name}")
    output = write_labels(source, tmp_path / "out.laz")
    assert_header_unchanged(source, output)
    expected, actual = (
        laspy.read(p, laz_backend=laspy.LazBackend.Laszip) for p in (source, output)
    )
    assert_array_equal(get_point_bytes(actual)[:, :-4], get_point_bytes(expected))
    for field, values in io.read(source).fields.items():
        assert_array_equal(values, expected[field])


def test_external_waveforms_are_copied_beside_the_output(tmp_path):
    las = create_random_las(4)
    las.header.global_encoding.waveform_data_packets_external = True
    las.write(source := tmp_path / "in.las")
    (tmp_path / "in.wdp").write_bytes(b"samples")
    write_labels(source, tmp_path / "in.laz")
    write_labels(source, tmp_path / "out.laz")
    assert (tmp_path / "out.wdp").read_bytes() == (tmp_path / "in.wdp").read_bytes() == b"samples"

    (tmp_path / "other.wdp").write_bytes(b"another survey")
    with pytest.raises(io.FileError, match="needs this name"):
        write_labels(source, tmp_path / "other.las")
    assert (tmp_path / "other.wdp").read_bytes() == b"another survey"


@pytest.mark.parametrize("point_format", [1, 6])
def test_withheld_and_no_data_points_are_invalid(tmp_path, monkeypatch, point_format):
    monkeypatch.setattr(las_module, "_BLOCK_SIZE", 2)
    las = laspy.create(point_format=point_format)
    las.add_extra_dims(
        [
            laspy.ExtraBytesParams("height", "i2", "", [1.0], [0.5], no_data=[-99]),
            laspy.ExtraBytesParams("width", "u1", no_data=[255]),
            laspy.ExtraBytesParams("range", "f4", no_data=[-9999.9]),
        ]
    )
    las.xyz, las.withheld = np.arange(12).reshape(4, 3), [0, 1, 0, 0]
    las.points.array["height"], las["width"] = [-99, 2, 4, 6], [1, 2, 3, 255]
    las["range"] = [1, 2, -9999.9, 4]
    las.write(tmp_path / "in.las")
    cloud = io.read(write_labels(tmp_path / "in.las", tmp_path / "out.las"))
    assert_array_equal(cloud.fields["height"], [np.nan, 2, 3, 4])
    assert_array_equal(cloud.fields["width"], [1, 2, 3, np.nan])
    assert_array_equal(cloud.fields["range"], [1, 2, np.nan, 4])
    assert cloud.find_valid_rows().tolist() == [True, False, True, True]
    is_valid = cloud.find_valid_rows(["x", "height"])
    assert_array_equal(cloud.features(["x", "height"], rows=is_valid)[0], [[6, 3], [9, 4]])


@pytest.mark.parametrize(
    ("names_by_record", "expected_names"),
    [
        ([[b"a"], [b"b"]], ["a", "b"]),
        ([[b"a", b"b"], [b"a", b"b"]], ["a", "b"]),
        ([[b"a"], [b"a", b"b"]], ["a", "b"]),
        ([[b"intensity", b"x"]], ["intensity_", "x_"]),
        ([[b"H\xf6he", b"H\xf6he"]], ["Höhe", "Höhe_"]),
    ],
)
def test_unusual_extra_bytes_records(tmp_path, names_by_record, expected_names):
    write_with_descriptors(source := tmp_path / "in.las", names_by_record)
    output = write_labels(source, tmp_path / "out.laz")
    for path in source, output:
        cloud = io.read(path)
        assert [cloud.fields[name].tolist() for name in expected_names] == [[1] * 3, [2] * 3]
        assert_array_equal(cloud.features()[0], np.eye(3))
    assert cloud.fields["ClusterID"].tolist() == [0, 1, 2]
    assert all(name + b"\0" in output.read_bytes() for name in names_by_record[-1])


@pytest.mark.parametrize("point_format", [3, 6])
def test_a_damaged_chunk_count_is_rejected(tmp_path, point_format):
    create_random_las(point_format).write(path := tmp_path / "in.laz")
    data = path.read_bytes()
    (table_offset,) = struct.unpack_from("<q", data, struct.unpack_from("<I", data, 96)[0])
    patch_file(path, table_offset + 4, "<I", 0xF0000000)
    with pytest.raises(io.FileError, match="4,026,531,840 LAZ chunks"):
        io.read(path)


def test_a_chunk_table_offset_at_the_end_of_the_file(tmp_path):
    (las := create_random_las(1)).write(path := tmp_path / "in.laz")
    data = path.read_bytes()
    (start,) = struct.unpack_from("<I", data, 96)
    path.write_bytes(data[:start] + b"\xff" * 8 + data[start + 8 :] + data[start : start + 8])
    assert_array_equal(io.read(path).points, get_point_bytes(las))


@pytest.mark.parametrize(
    ("name", "point_count", "message"),
    [
        ("in.las", 150, "holds 200 points, but declares 150"),
        ("in.laz", 60_000, "chunks do not hold"),
        ("in.laz", 2**40, "past the limit"),
    ],
)
def test_a_wrong_point_count_is_rejected(tmp_path, name, point_count, message):
    create_random_las(6).write(tmp_path / name)
    patch_file(tmp_path / name, 247, "<Q", point_count)
    with pytest.raises(io.FileError, match=message):
        io.read(tmp_path / name)
