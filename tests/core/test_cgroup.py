"""A container's memory limit, on a mock cgroup file system."""

import math

import numpy as np
import pytest

from iadgpu._core import cgroup
from iadgpu._core.memory import get_block_row_count, has_available_memory
from iadgpu.distance import pairwise_distances

MIB = 2**20
V2_FILES = {
    "membership": "0::/pod/container",
    "pod/container/memory.max": "max",
    "pod/memory.max": 48 * MIB,
    "pod/memory.current": 40 * MIB,
    "pod/memory.stat": f"anon {30 * MIB}\ninactive_file {6 * MIB}\nactive_file {4 * MIB}",
}
V1_FILES = {
    "membership": "5:cpu,cpuacct:/docker/id\n4:memory:/docker/id\n0::/",
    "memory/memory.limit_in_bytes": 48 * MIB,
    "memory/memory.usage_in_bytes": 40 * MIB,
    "memory/memory.stat": f"inactive_file 1\ntotal_inactive_file {10 * MIB}",
}


@pytest.fixture
def mount_files(tmp_path, monkeypatch):
    def mount(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    monkeypatch.setattr(cgroup, "_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(cgroup, "_MOUNT_POINT", tmp_path)
    monkeypatch.setattr(cgroup, "_find_limited_groups", cgroup._find_limited_groups.__wrapped__)
    return mount


@pytest.mark.parametrize("files", [V1_FILES, V2_FILES], ids=["v1", "v2"])
def test_the_limit_bounds_blocks_and_matrices(mount_files, files):
    mount_files(files)
    X = np.zeros((2000, 1))
    assert has_available_memory(X, 18 * MIB)
    assert not has_available_memory(X, 18 * MIB + 1)
    assert get_block_row_count(X, 1) == 12 * MIB
    with pytest.raises(MemoryError, match="32,000,000 bytes"):
        pairwise_distances(X)


@pytest.mark.parametrize("files", [{}, V1_FILES | {"memory/memory.limit_in_bytes": 2**63 - 4096}])
def test_no_limit(mount_files, files):
    mount_files(files)
    assert cgroup.get_memory_limit() == cgroup.read_available_memory() == math.inf
