"""The memory limit of this process's Linux control group, which psutil does not report."""

import functools
import math
from pathlib import Path
from typing import NamedTuple

_MEMBERSHIP_FILE, _MOUNT_POINT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_UNLIMITED_V1 = 2**62  # Version 1 reports no limit as 2⁶³ rounded down to a page.


class _Group(NamedTuple):
    limit: int
    usage_file: Path
    cache_keys: tuple[str, ...]  # The entries of memory.stat that the kernel can reclaim.


@functools.cache
def _find_limited_groups() -> list[_Group]:
    """Return this process's group and its ancestors, of either version, that have a limit."""
    groups = []
    for line in _read_text(_MEMBERSHIP_FILE).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers:
            root, prefix, files = _MOUNT_POINT, "", ("memory.max", "memory.current")
        elif "memory" in controllers.split(","):
            root, prefix = _MOUNT_POINT / "memory", "total_"
            files = "memory.limit_in_bytes", "memory.usage_in_bytes"
        else:
            continue
        # A container may mount its own group as the root, so missing directories are skipped.
        relative = Path(name.lstrip("/"))
        for directory in (root / part for part in (relative, *relative.parents)):
            limit = _read_text(directory / files[0])
            if limit.isdigit() and int(limit) < _UNLIMITED_V1:
                keys = f"{prefix}inactive_file", f"{prefix}active_file"
                groups.append(_Group(int(limit), directory / files[1], keys))
    return groups


def get_memory_limit() -> float:
    """Return the limit in bytes when it was first read; infinity if there is none."""
    return min((group.limit for group in _find_limited_groups()), default=math.inf)


def read_available_memory() -> float:
    """Return the bytes left under the limit, with the page cache counted as free."""
    available_bytes = math.inf
    for limit, usage_file, cache_keys in _find_limited_groups():
        entries = map(str.split, _read_text(usage_file.with_name("memory.stat")).splitlines())
        cached_bytes = sum(int(entry[1]) for entry in entries if entry[0] in cache_keys)
        used_bytes = max(0, int(_read_text(usage_file) or 0) - cached_bytes)
        available_bytes = min(available_bytes, max(0, limit - used_bytes))
    return available_bytes


def _read_text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
