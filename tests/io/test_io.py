"""Behaviour common to all formats: reading, columns, errors, conversions and atomic output."""

import json
import os
import pickle
import stat

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from iadgpu import io
from iadgpu.io._atomic import open_atomic

SAMPLES = [
    "simple.las",
    "simple.laz",
    "extrabytes.las",
    "1_4_w_evlr.las",
    "1_4_w_evlr.laz",
    "bunny_res4_ascii.ply",
    "bunny_res4_binary.ply",
    "simple_binary.ply",
]


def make_large_labels(n):
    return np.resize([-1, 300, 70000], n)


def assert_same_fields(result, original):
    assert list(result.fields) == [*(f for f in original.fields if f != io.LABEL), io.LABEL]
    for name in original.fields.keys() - {io.LABEL}:
        assert result.fields[name].dtype == original.fields[name].dtype
        assert_array_equal(result.fields[name], original.fields[name])


@pytest.fixture
def archive(tmp_path, rng):
    path = tmp_path / "in.npz"
    np.savez_compressed(path, X=rng.random((20, 3), "f4"), y=np.arange(20), origin=[5e5, 6e6, 0])
    return path


@pytest.mark.parametrize("name", SAMPLES)
def test_coordinates_equal_the_reference(shared, name):
    expected = json.loads(shared("data/formats/expected.json").read_text())[name]
    X, columns = io.read(shared(f"data/formats/{name}")).features()
    assert columns == ["x", "y", "z"]
    assert len(X) == expected["n"]
    assert_array_equal([X[0], X[-1]], [expected["first"], expected["last"]])
    assert_array_equal([X.min(0), X.max(0)], [expected["min"], expected["max"]])
    assert_allclose(X.mean(0, dtype=np.float64), expected["mean"], rtol=1e-12)


@pytest.mark.parametrize("name", SAMPLES)
def test_labels_are_added_then_replaced(shared, tmp_path, name):
    original = io.read(shared(f"data/formats/{name}"))
    first, second, direct = (tmp_path / f"{i}{name}" for i in range(3))
    labels = make_large_labels(len(original))
    io.write(original, np.arange(len(original)), first)
    io.write(io.read(first), labels, second)
    io.write(original, labels, direct)

    result = io.read(second)
    assert_same_fields(result, original)
    assert result.fields[io.LABEL].dtype == np.int32
    assert_array_equal(result.fields[io.LABEL], labels)
    assert result.features()[1] == ["x", "y", "z"]
    assert second.read_bytes() == direct.read_bytes()


@pytest.mark.parametrize("name", [*SAMPLES, "made.npy", "made.npz"])
def test_truncation_at_any_byte_is_reported(shared, archive, tmp_path, name):
    np.save(tmp_path / "made.npy", np.ones((30, 3)))
    archive.rename(tmp_path / "made.npz")
    data = (tmp_path / name if "made" in name else shared(f"data/formats/{name}")).read_bytes()
    cut = tmp_path / f"cut-{name}"
    for size in {1, 2, 7, 50, 100, *np.linspace(120, len(data) - 6, 25, dtype=int)}:
        cut.write_bytes(data[:size])
        with pytest.raises(io.FileError, match=": truncated"):
            io.read(cut)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".las", ".laz", ".ply"])
def test_missing_empty_and_foreign_files(tmp_path, suffix):
    path = tmp_path / f"in{suffix}"
    with pytest.raises(io.FileError, match="No such file"):
        io.read(path)
    path.touch()
    with pytest.raises(io.FileError, match="is empty"):
        io.read(path)
    path.write_bytes(pickle.dumps([1, 2, 3]))
    with pytest.raises(io.FileError, match=f"not a {suffix} file"):
        io.read(path)


def test_a_misnamed_file_is_recognised(archive):
    with pytest.raises(io.FileError, match=r"starts like a \.npz or \.xlsx file"):
        io.read(archive.rename(archive.with_suffix(".ply")))


@pytest.mark.parametrize(("save", "name"), [(np.save, "in.npy"), (np.savez, "in.npz")])
@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([{}, {}]), "pickled"),
        (np.zeros((0, 3)), "no points"),
        (np.zeros((3, 0)), "no column"),
        (np.zeros((2, 2, 2)), r"shape \(2, 2, 2\)"),
        (np.float64(1), r"shape \(\)"),
        (np.zeros((2, 2), complex), "complex128"),
        (np.array([["a"]]), "not real numbers"),
        (np.array([[0, 0], [0, np.nan], [np.inf, 0]]), r"row 1, column \w+\[1\] is NaN; 2 of 3"),
        (np.array([[0, -np.inf]]), "infinite"),
    ],
)
def test_arrays_that_cannot_be_clustered(tmp_path, save, name, array, cause):
    save(tmp_path / name, array)
    with pytest.raises(io.FileError, match=cause):
        io.read(tmp_path / name).features()


def test_an_ambiguous_archive_names_the_option(tmp_path):
    path = tmp_path / "in.npz"
    np.savez(path, points=np.zeros((4, 3)), normals=np.ones((4, 3)), ids=np.arange(4))
    with pytest.raises(io.FileError, match=r"points, normals.*--array"):
        io.read(path)
    with pytest.raises(io.FileError, match="no array 'p'"):
        io.read(path, array="p")
    assert_array_equal(io.read(path, array="normals").features()[0], np.ones((4, 3)))


def test_an_archive_keeps_every_array(archive, tmp_path):
    io.write(io.read(archive), np.zeros(20, int), tmp_path / "1.npz")
    rerun = io.read(tmp_path / "1.npz")
    assert rerun.features()[1] == ["X[0]", "X[1]", "X[2]"]
    io.write(rerun, make_large_labels(20), tmp_path / "2.npz")
    with np.load(archive) as before, np.load(tmp_path / "2.npz") as after:
        assert after.files == [*before.files, "ClusterID"]
        assert_array_equal(after["ClusterID"], make_large_labels(20).astype("i4"), strict=True)
        for name in before.files:
            assert_array_equal(after[name], before[name], strict=True)


def test_npy_output_contains_only_the_labels(archive, tmp_path, backend):
    io.write(io.read(archive), backend.to_device(make_large_labels(20)), tmp_path / "out.npy")
    assert_array_equal(
        np.load(tmp_path / "out.npy"), make_large_labels(20).astype("i4"), strict=True
    )


@pytest.mark.parametrize("labels", [np.zeros(19, int), np.zeros(20), np.full(20, 2**31)])
def test_invalid_labels_are_rejected(archive, tmp_path, labels):
    with pytest.raises(ValueError, match="labels must"):
        io.write(io.read(archive), labels, tmp_path / "out.npy")


def test_columns_by_name_index_and_range(archive):
    cloud = io.read(archive)
    assert np.shares_memory(cloud.features()[0], cloud.fields["X"])
    X, names = cloud.features(["X[2]", "0-1", "y"])
    assert names == ["X[2]", "X[0]", "X[1]", "y"]
    assert_array_equal(X, np.c_[cloud.fields["X"][:, [2, 0, 1]], np.arange(20)], strict=True)
    assert cloud.features([3])[1] == ["y"]
    for selector in ("z", "4", "2-1", "-1", "origin", ""):
        with pytest.raises(io.FileError, match="choose among X, y, or indices 0 to 3"):
            cloud.features([selector])
    with pytest.raises(io.FileError, match="twice"):
        cloud.features(["X", 1])


@pytest.mark.parametrize(
    ("names", "default"),
    [(["t", "x", "y", "z"], ["x", "y", "z"]), (["a", "b", "ClusterID"], ["a", "b"])],
)
def test_default_columns_of_a_record_array(tmp_path, names, default):
    np.save(tmp_path / "in.npy", np.zeros(4, [(name, "f4") for name in names]))
    assert io.read(tmp_path / "in.npy").features()[1] == default


@pytest.mark.parametrize("suffix", [".npz", ".ply"])
def test_conversion_keeps_every_value(shared, tmp_path, suffix):
    original = io.read(shared("data/formats/extrabytes.las"))
    io.write(original, make_large_labels(len(original)), tmp_path / f"out{suffix}")
    result = io.read(tmp_path / f"out{suffix}")
    n_columns = sum(len(original.columns(field)) for field in original.fields)
    expected = np.c_[original.features(range(n_columns))[0], make_large_labels(len(original))]
    assert_array_equal(result.features(range(n_columns + 1))[0], expected)
    assert_array_equal(result.features()[0], original.features()[0])


def test_a_target_named_y_does_not_replace_the_coordinate(tmp_path):
    np.savez(tmp_path / "in.npz", X=np.eye(3), y=[7, 8, 9])
    io.write(io.read(tmp_path / "in.npz"), [0, 1, 2], tmp_path / "out.ply")
    fields = io.read(tmp_path / "out.ply").fields
    assert_array_equal([fields["y"], fields["y_"]], [[0, 1, 0], [7, 8, 9]])


@pytest.mark.parametrize(
    ("name", "suffix", "lost"),
    [
        ("formats/1_4_w_evlr.laz", ".ply", "CRS"),
        ("formats/1_4_w_evlr.laz", ".npz", "CRS"),
        ("formats/bunny_res4_ascii.ply", ".npz", "face elements"),
        ("formats/simple_binary.ply", ".las", "exact coordinates"),
        ("clouds/lone_star.npz", ".ply", "array origin"),
        ("benchmarks/iris.npz", ".ply", "3 coordinates"),
        ("benchmarks/iris.npz", ".doc", "unknown format"),
    ],
)
def test_lossy_conversions_are_rejected(shared, tmp_path, name, suffix, lost):
    with pytest.raises(io.FileError, match=lost):
        io.check_output(io.read(shared(f"data/{name}")), tmp_path / f"out{suffix}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_the_input_is_never_overwritten(archive, tmp_path, link):
    before, output = archive.read_bytes(), tmp_path / "other.npy" if link else archive
    if link:
        link(archive, output)
    with pytest.raises(io.FileError, match="is the input"):
        io.write(io.read(archive), np.zeros(20, int), output)
    assert archive.read_bytes() == before


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.npy"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), open_atomic(path) as stream:  # noqa: PT012
        stream.write(b"half")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"


def test_output_gets_ordinary_permissions_and_follows_links(archive, tmp_path):
    plain, output, link = tmp_path / "plain", tmp_path / "out.npy", tmp_path / "link.npy"
    plain.touch()
    io.write(io.read(archive), np.zeros(20, int), output)
    assert output.stat().st_mode == plain.stat().st_mode

    output.chmod(0o640)
    link.symlink_to(output)
    io.write(io.read(archive), np.ones(20, int), link)
    assert link.is_symlink()
    assert stat.S_IMODE(output.stat().st_mode) == 0o640
    assert np.load(output).all()
