"""Seeded mutations of point files: reading and writing give a result or `FileError`."""

import re
from contextlib import suppress

import laspy
import numpy as np
import pytest

from iadgpu import io
from tests.io.point_files import create_pcd_points, create_random_las, encode_pcd

MUTATION_COUNT = 150
WORDS = [b"", b"0", b"-1", b"1e999", b"nan", b"9" * 25, b"9" * 5000, b"4294967295", b"_", b"\xff"]
WORDS += [b"list", b"x", b"\n", b"\0", "²".encode(), b"ClusterID", b"list uchar int a"]
PLY_HEADER = (
    "ply\nformat {} 1.0\nelement vertex 2\nproperty float x\nproperty float y\n{}"
    "property uchar z\nelement face 1\nproperty list uchar uchar corners\nend_header\n"
)
PLY_LIST = "property list uchar uchar ids\n"
PLAIN_FILES = {
    **{f"{e}.pcd": encode_pcd(create_pcd_points(), e) for e in ("ascii", "binary")},
    "compressed.pcd": encode_pcd(create_pcd_points(), "binary_compressed"),
    "scans.pts": b"2\n0 1 2 -9 1 2 3\n3.5 4 5 -8 4 5 6\n1\n6 7 8 12 7 8 9\n",
    "export.asc": b"//X,Y,Z,Field\n2\n0,1,2,7\n3.5,4,5,nan\n",
    "sweep.bin": np.arange(24, dtype="<f4").tobytes(),
    "ascii.ply": (PLY_HEADER.format("ascii", PLY_LIST) + "0 1 1 7 2\n3 4 0 5\n2 0 1\n").encode(),
    "binary.ply": PLY_HEADER.format("binary_big_endian", "").encode() + bytes(18) + b"\2\0\1",
    "lists.ply": PLY_HEADER.format("binary_big_endian", PLY_LIST).encode() + bytes(20) + b"\1\0",
}


def write_valid_file(path):
    if path.name in PLAIN_FILES:
        path.write_bytes(PLAIN_FILES[path.name])
    elif path.suffix in (".npy", ".npz"):
        (np.save if path.suffix == ".npy" else np.savez_compressed)(path, np.eye(3))
    else:
        las = create_random_las(int(path.stem), point_count=6)
        las.add_extra_dim(laspy.ExtraBytesParams("height", "i2", "", [1.0], [0.5], no_data=[-99]))
        las.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("user", 1, "", b"body")])
        las.write(path)


def mutate_bytes(data, rng):
    for _ in range(rng.integers(1, 4)):
        start = int(rng.integers(len(data) + 1))
        match rng.integers(4):
            case 0:
                stop, replacement = start + 1, rng.bytes(1)
            case 1:
                stop, replacement = start + 4, [bytes(4), b"\xff" * 4, b"\0\0\0\x70"][start % 3]
            case 2:
                stop, replacement = start + int(rng.integers(30)), b""
            case _:
                word = re.compile(rb"[\w.]+|$").search(data, start)
                (start, stop), replacement = word.span(), WORDS[rng.integers(len(WORDS))]
        data = data[:start] + replacement + data[stop:]
    return data


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", [*PLAIN_FILES, "4.las", "3.laz", "7.laz", "in.npy", "in.npz"])
def test_a_mutated_file_gives_a_result_or_file_error(tmp_path, monkeypatch, name):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    path, rng = tmp_path / name, np.random.default_rng(0)
    output = tmp_path / f"out{path.suffix}".replace(".bin", ".pcd")
    write_valid_file(path)
    data, written_count = path.read_bytes(), 0
    for _ in range(MUTATION_COUNT):
        path.write_bytes(mutate_bytes(data, rng))
        try:
            cloud = io.read(path)
            with suppress(io.FileError):
                cloud.features(rows=cloud.find_valid_rows())
            io.write(cloud, np.arange(len(cloud)), output)
        except io.FileError:
            continue
        assert len(io.read(output)) == len(cloud)
        written_count += 1
    assert 0 < written_count < MUTATION_COUNT
