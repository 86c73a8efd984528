"""LAS and LAZ output, read back by laspy and compared byte for byte where it can be."""

import struct
from io import BytesIO

import laspy
import numpy as np
import pytest
from laspy.vlrs.vlrlist import VLRList
from numpy.testing import assert_array_equal

from iadgpu import io
from iadgpu.io._formats import las as las_module

LABELS = np.array([-1, 300, 70000, 0, 1], np.int32)


def create_survey(version="1.4", point_format=6, extra=()):
    las = laspy.create(point_format=point_format, file_version=version)
    las.header.offsets, las.header.scales = [5e5, 6.2e6, 0], [0.001] * 3
    las.add_extra_dims(list(extra))
    las.x, las.y, las.z = (np.arange(5) * 0.001 + offset for offset in las.header.offsets)
    las.classification = np.arange(5)
    return las


def relabel_file(source, name="out.las"):
    io.write(io.read(source), LABELS, source.with_name(name))
    result = laspy.read(source.with_name(name))
    assert_array_equal(result["ClusterID"], LABELS, strict=True)
    return result


def get_record_payloads(records):
    return [(r.user_id, r.record_id, r.record_data_bytes()) for r in records or ()]


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("name", ["simple.laz", "extrabytes.las", "1_4_w_evlr.laz"])
def test_all_fields_and_records_are_preserved(shared, tmp_path, monkeypatch, name, suffix):
    monkeypatch.setattr(las_module, "_BLOCK_SIZE", 300 if suffix == ".las" else 50_000)
    source, output = shared(f"data/formats/{name}"), tmp_path / f"out{suffix}"
    before = laspy.read(source)
    io.write(io.read(source), np.arange(len(before)), output)
    after = laspy.read(output)

    assert after.header.are_points_compressed == (suffix == ".laz")
    assert_array_equal(after["ClusterID"], np.arange(len(before)))
    for field in before.points.array.dtype.names:
        assert_array_equal(after.points.array[field], before.points.array[field], strict=True)
    for field in ("version", "uuid", "system_identifier", "scales", "offsets", "point_count"):
        assert_array_equal(getattr(after.header, field), getattr(before.header, field))
    assert after.header.global_encoding.value == before.header.global_encoding.value
    assert get_record_payloads(after.evlrs) == get_record_payloads(before.evlrs)
    for old, new in zip(
        get_record_payloads(before.vlrs), get_record_payloads(after.vlrs), strict=False
    ):
        assert new[:2] == old[:2]
        assert new[2].startswith(old[2])
    assert len(after.vlrs) == len(before.vlrs) + (name != "extrabytes.las")


@pytest.mark.parametrize("name", ["out.las", "out.laz"])
@pytest.mark.parametrize("point_format", range(11))
def test_every_point_format(tmp_path, point_format, name):
    create_survey(point_format=point_format).write(tmp_path / "in.las")
    result = relabel_file(tmp_path / "in.las", name)
    assert_array_equal(result.xyz, create_survey().xyz)
    assert_array_equal(result.classification, np.arange(5))


def test_another_programs_labels_are_replaced_and_descriptions_kept(tmp_path):
    height = laspy.ExtraBytesParams("height", "i2", "above ground", [1.0], [0.5], no_data=[-99])
    las = create_survey(extra=[laspy.ExtraBytesParams("ClusterID", "u8"), height])
    las["ClusterID"], las["height"] = np.full(5, 9), np.arange(5.0)
    las.write(tmp_path / "in.las")
    assert_array_equal(io.read(tmp_path / "in.las").features(["height"])[0][:, 0], range(5))

    result = relabel_file(tmp_path / "in.las")
    assert list(result.point_format.extra_dimension_names) == ["height", "ClusterID"]
    assert_array_equal(result["height"], range(5))
    assert result.vlrs[0].extra_bytes_structs[0].no_data == [-99]


@pytest.mark.parametrize("size", [1, 8, 23])
def test_undescribed_extra_bytes_stay_in_place(tmp_path, rng, size):
    las = create_survey(extra=[laspy.ExtraBytesParams(f"b{i}", "u1") for i in range(size)])
    for i in range(size):
        las[f"b{i}"] = rng.integers(256, size=5)
    las.vlrs.clear()
    las.write(tmp_path / "in.las")
    after = relabel_file(tmp_path / "in.las").points.array.view("u1").reshape(5, -1)
    assert_array_equal(after[:, :-4], las.points.array.view("u1").reshape(5, -1))


def test_version_1_0_and_text_that_is_not_ascii(tmp_path):
    path = tmp_path / "in.las"
    create_survey("1.1", 1).write(path)
    data = bytearray(path.read_bytes())
    data[25], data[26:32] = 0, b"H\xf6he\0\0"
    path.write_bytes(data)
    assert relabel_file(path).header.system_identifier == b"H\xf6he"


def test_a_point_format_too_new_for_its_version_is_kept(tmp_path):
    path = tmp_path / "in.las"
    create_survey("1.2", 3).write(path)
    data = bytearray(path.read_bytes())
    data[25] = 1
    path.write_bytes(data)
    header = relabel_file(path).header
    assert (str(header.version), header.point_format.id) == ("1.1", 3)


@pytest.mark.parametrize("version", ["1.3", "1.4"])
def test_waveforms_move_with_their_pointer(tmp_path, version):
    path = tmp_path / "in.las"
    las = create_survey(version, 4)
    las.header.global_encoding.waveform_data_packets_internal = True
    las.write(path)
    data = bytearray(path.read_bytes())
    struct.pack_into("<Q", data, 227, len(data))
    if version == "1.4":
        struct.pack_into("<QI", data, 235, len(data), 1)
    record = struct.pack("<2x16sHQ32s", b"LASF_Spec", 65535, 6, b"d" * 32) + b"echoes"
    path.write_bytes(data + record)

    start = relabel_file(path).header.start_of_waveform_data_packet_record
    assert (tmp_path / "out.las").read_bytes()[start:] == record


def test_a_copc_index_is_dropped_because_its_offsets_go_stale(tmp_path):
    las = create_survey()
    las.vlrs.append(laspy.VLR("copc", 1, record_data=bytes(160)))
    las.evlrs = VLRList([laspy.VLR("copc", 1000, "", bytes(32)), laspy.VLR("mine", 1, "", b"x")])
    las.write(tmp_path / "in.laz")
    result = relabel_file(tmp_path / "in.laz", "out.laz")
    assert [r.user_id for r in [*result.vlrs, *result.evlrs]] == ["LASF_Spec", "mine"]


def test_ctrl_c_reaches_the_caller_through_the_compressor(tmp_path):
    class Interrupted(BytesIO):
        def write(self, data):
            if self.tell() + len(data) > 20_000:
                raise KeyboardInterrupt
            return super().write(data)

    las = create_survey()
    las.points = las.points[np.arange(20_000) % 5]
    las.write(tmp_path / "in.las")
    labels = np.random.default_rng(0).integers(2**31, size=20_000, dtype="i4")
    schema = {io.LABEL: labels.dtype}
    encode = las_module.create_encoder(io.read(tmp_path / "in.las"), tmp_path / "out.laz", schema)
    with pytest.raises(KeyboardInterrupt):
        encode(Interrupted(), {io.LABEL: labels})


def test_truncation_between_points_is_detected(tmp_path):
    path, las = tmp_path / "in.las", create_survey()
    las.write(path)
    path.write_bytes(path.read_bytes()[: -2 * las.point_format.size])
    with pytest.raises(io.FileError, match="truncated: it holds 3 of 5 points"):
        io.read(path)


@pytest.mark.parametrize("name", ["in.las", "in.laz"])
def test_a_file_without_points(tmp_path, name):
    laspy.create().write(tmp_path / name)
    with pytest.raises(io.FileError, match="no points"):
        io.read(tmp_path / name)
