"""Limits on decompressed size, and termination signals during output."""

import gzip
import signal
import subprocess
import sys
import tracemalloc
import zipfile
from io import BytesIO

import numpy as np
import pytest

from iadgpu import io
from iadgpu.io import _limits


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr(_limits, "ALWAYS_ALLOWED_BYTES", 1 << 16)


@pytest.mark.usefixtures("small_limit")
@pytest.mark.parametrize("name", ["in.npz", "in.csv.gz"])
def test_input_past_the_limit_is_rejected_without_being_held(tmp_path, name):
    np.savez_compressed(tmp_path / "in.npz", X=np.eye(3), unused=np.zeros(1 << 20))
    (tmp_path / "in.csv.gz").write_bytes(gzip.compress(b"0,0\n" * (1 << 21)))
    with pytest.raises(io.FileError, match="past the limit"):
        io.read(tmp_path / name)
    tracemalloc.start()  # After the first call has imported the reader.
    try:
        with pytest.raises(io.FileError):
            io.read(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.usefixtures("small_limit")
def test_large_input_with_an_ordinary_ratio_is_read(tmp_path, rng):
    X = rng.integers(100, size=(10_000, 3))
    np.savez_compressed(tmp_path / "in.npz", X=X)
    np.savetxt(tmp_path / "in.xyz.gz", X, "%d")
    for name in "in.npz", "in.xyz.gz":
        assert np.array_equal(io.read(tmp_path / name).features()[0], X)


@pytest.mark.parametrize("shape", [(10**12, 3), (10**12, 0)])
@pytest.mark.parametrize("name", ["in.npy", "in.npz"])
def test_a_declared_shape_does_not_size_an_allocation(tmp_path, name, shape):
    buffer = BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer, header)
    (tmp_path / "in.npy").write_bytes(buffer.getvalue())
    with zipfile.ZipFile(tmp_path / "in.npz", "w") as archive:
        archive.writestr("X.npy", buffer.getvalue())
    with pytest.raises(io.FileError, match="shape"):
        io.read(tmp_path / name)


SIGNAL_PROGRAM = """
import signal, sys
from pathlib import Path
from iadgpu.io._atomic import open_atomic

signal_number = getattr(signal, sys.argv[2])
signal.signal(signal_number, getattr(signal, sys.argv[3]))
with open_atomic(Path(sys.argv[1])) as stream:
    stream.write(b"new")
    signal.raise_signal(signal_number)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.parametrize(
    ("name", "disposition"), [("SIGTERM", "SIG_DFL"), ("SIGHUP", "SIG_DFL"), ("SIGHUP", "SIG_IGN")]
)
def test_a_signal_during_output_leaves_no_temporary_file(tmp_path, name, disposition):
    (path := tmp_path / "out.npy").write_bytes(b"old")
    command = [sys.executable, "-c", SIGNAL_PROGRAM, path, name, disposition]
    status = subprocess.run(command, timeout=120).returncode
    expected = (0, b"new") if disposition == "SIG_IGN" else (-getattr(signal, name), b"old")
    assert (status, path.read_bytes()) == expected
    assert list(tmp_path.iterdir()) == [path]
