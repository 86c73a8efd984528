"""Model files that are damaged, newer or oversized are rejected with an error that says why."""

import json
import shutil
import tracemalloc
import zipfile

import numpy as np
import pytest
from numpy.lib.format import write_array_header_1_0
from numpy.testing import assert_array_equal

import iadgpu
from iadgpu._saving import archive
from tests.saving.cases import FIXTURE_DIRECTORY, X


def write_edited_fixture(directory, name, edit, version=2):
    """Return the path of a copy of a fixture after `edit(header, arrays)`."""
    arrays = dict(np.load(FIXTURE_DIRECTORY / str(version) / f"{name}.npz"))
    header = json.loads(arrays.pop("header").tobytes())
    edit(header, arrays)
    header_bytes = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(path := directory / "edited.npz", header=header_bytes, **arrays)
    return path


def get_record(header):
    return header["model"]["$estimator"]


def append_zeros(path, name, byte_count, declared_count=None):
    """Append a deflated array of `byte_count` zeros, without holding it in memory."""
    header = {"descr": "|u1", "fortran_order": False, "shape": (declared_count or byte_count,)}
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as file,
        file.open(f"{name}.npy", "w") as stream,
    ):
        write_array_header_1_0(stream, header)
        for _ in range(byte_count // 10**6):
            stream.write(bytes(10**6))


@pytest.fixture
def get_peak_bytes():
    iadgpu.load(FIXTURE_DIRECTORY / "2" / "kmeans.npz")  # Excludes the imports.
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


@pytest.mark.parametrize("version", [1, 2])
def test_truncated_and_foreign_files_are_rejected(tmp_path, version):
    content, path = (FIXTURE_DIRECTORY / str(version) / "kmeans.npz").read_bytes(), tmp_path / "m"
    for data in b"", content[:-30], content.replace(b"KMeans", b"KMeanz"), b"a,b\n1,2":
        path.write_bytes(data)
        with pytest.raises(ValueError, match="damaged"):
            iadgpu.load(path)
    np.savez(tmp_path / "points.npz", X=X)
    with pytest.raises(ValueError, match="no header"):
        iadgpu.load(tmp_path / "points.npz")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda header: header.update(format=99), "format 99.*upgrade"),
        (lambda header: header.update(model=[1]), "not an estimator"),
        (lambda header: get_record(header).update({"class": "Popen"}), "Popen.*upgrade"),
        (lambda header: get_record(header)["parameters"].update(new=1), "parameter 'new'.*upgrade"),
        (lambda header: get_record(header)["state"]["metric"].update(new=1), "key 'new'.*upgrade"),
        (lambda header: get_record(header)["state"]["metric"].pop("origin"), "origin is missing"),
        (lambda header: get_record(header).update(user_attributes={"predict": 1}), "predict"),
    ],
)
def test_unknown_and_missing_keys_are_named(tmp_path, edit, message):
    with pytest.raises(ValueError, match=message):
        iadgpu.load(write_edited_fixture(tmp_path, "kmeans", lambda header, _: edit(header)))


def test_missing_parameter_takes_its_default(tmp_path):
    path = write_edited_fixture(
        tmp_path, "kmeans", lambda header, _: get_record(header)["parameters"].pop("n_clusters")
    )
    model, original = iadgpu.load(path), iadgpu.load(FIXTURE_DIRECTORY / "2" / "kmeans.npz")
    assert (model.n_clusters, original.n_clusters) == (8, 3)
    assert_array_equal(model.predict(X), original.predict(X))


def test_migration_keeps_user_attributes(tmp_path):
    def add_user_attributes(header, _):
        header["model"]["object"][1].update(owner="sales", revision_=3)

    model = iadgpu.load(write_edited_fixture(tmp_path, "kmeans", add_user_attributes, version=1))
    assert (model.owner, model.revision_) == ("sales", 3)


@pytest.mark.parametrize(
    ("name", "key_path", "value", "message"),
    [
        ("kmeans", "cluster_centers_", np.zeros((3, 1)), r"shape \(3, 1\), not \(3, 2\)"),
        ("kmeans", "cluster_centers_", np.zeros((3, 2), np.float32), "dtype"),
        ("kmeans", "cluster_centers_", np.zeros((0, 2)), "empty"),
        ("kmeans", "labels_", 3, "labels_ has an index outside"),
        ("kmeans-cosine", "cluster_centers_", np.nan, "finite"),
        ("kmeans-cosine", "metric.w", np.ones(3), "w has shape"),
        ("kmedoids-precomputed", "medoid_indices_", 48, "medoid_indices_"),
        ("clump", "cluster_centers_", np.zeros((50, 3)), "haversine"),
        ("cart", "tree.features", 3, "features has an index outside"),
        ("cart", "tree.child_counts", 0, "child_counts"),
        ("cart", "tree.default_branches", 2, "branch"),
        ("cart", "tree.category_branches", 2, "branch"),
        ("cart", "tree.thresholds", np.zeros((1, 1)), "thresholds has shape"),
        ("id3", "tree.thresholds", np.nan, "branch"),
        ("birch", "cf_tree.entry_counts", 4, "entry_counts"),
        ("birch", "cf_tree.entry_children", 0, "exactly one entry"),
        ("twostep", "category_counts", 1, "category_counts"),
        ("rock", "item_columns", 3, "item_columns"),
        ("svc-linear", "n_support_", 99, "n_support_"),
        ("svc-precomputed", "support_", 48, "support_"),
        ("diana", "linkage_matrix_", 90, "linkage matrix"),
    ],
)
def test_shapes_and_indices_are_validated(tmp_path, name, key_path, value, message):
    def corrupt_state(header, arrays):
        """Replace the array by `value`, or fill it with a scalar `value`."""
        reference = get_record(header)["state"]
        for key in key_path.split("."):
            reference = reference[key]
        array_name = reference["$array"]
        arrays[array_name] = value if np.ndim(value) else np.full_like(arrays[array_name], value)

    with pytest.raises(ValueError, match=f"damaged.*{message}"):
        iadgpu.load(write_edited_fixture(tmp_path, name, corrupt_state))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["birch", "cart", "clump-gower", "svc", "wavecluster", "twostep"])
def test_random_header_edits_load_or_raise_file_error(tmp_path, name, version):
    rng, rejected_count = np.random.default_rng(0), 0
    replacements = [None, -1, 0, 2.5, "x", [], {}, [[1]], {"$array": "a0"}, {"array": "a1"}]

    def list_slots(node):
        keys = node if isinstance(node, dict) else range(len(node)) if type(node) is list else ()
        return [slot for key in keys for slot in [(node, key), *list_slots(node[key])]]

    def replace_one_value(header, _):
        slots = list_slots(header)
        node, key = slots[rng.integers(len(slots))]
        node[key] = replacements[rng.integers(len(replacements))]

    for _ in range(25):
        try:
            iadgpu.load(write_edited_fixture(tmp_path, name, replace_one_value, version))
        except iadgpu.io.FileError:
            rejected_count += 1
    assert rejected_count


def test_oversized_member_is_never_decompressed(tmp_path, get_peak_bytes):
    path = shutil.copy(FIXTURE_DIRECTORY / "1" / "kmeans.npz", tmp_path / "unused.npz")
    append_zeros(path, "unused", 800 * 10**6)
    assert iadgpu.load(path).n_clusters == 3
    with zipfile.ZipFile(path) as file, pytest.raises(ValueError, match="plus 256 MiB"):
        archive.ArrayStore(file, path).get_array("unused")
    assert get_peak_bytes() < 10**7


def test_limit_applies_to_the_sum_of_the_members(tmp_path, monkeypatch):
    def reference_members(header, _):
        get_record(header)["user_attributes"] = {key: {"$array": key} for key in "xy"}

    path = write_edited_fixture(tmp_path, "kmeans", reference_members)
    for key in "xy":
        append_zeros(path, key, 10**6)
    assert iadgpu.load(path).y.shape == (10**6,)
    monkeypatch.setattr(archive, "MAX_EXPANSION_BYTES", 1_500_000)
    with pytest.raises(ValueError, match=r"y\.npy brings the decompressed size"):
        iadgpu.load(path)


@pytest.mark.parametrize(
    ("byte_count", "declared_count", "message"),
    [(20 * 10**6, None, "plus 16 MiB"), (0, 10**12, "too short for its shape")],
)
def test_oversized_header_is_rejected(
    tmp_path, get_peak_bytes, byte_count, declared_count, message
):
    append_zeros(path := tmp_path / "m.npz", "header", byte_count, declared_count)
    with pytest.raises(ValueError, match=message):
        iadgpu.load(path)
    assert get_peak_bytes() < 10**7
