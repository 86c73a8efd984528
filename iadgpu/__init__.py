"""Exact, fast clustering of large point clouds on GPU and CPU."""

import importlib
from typing import Any

from iadgpu._core.config import config_context, get_config, set_config
from iadgpu._versions import show_versions

__version__ = "0.1.0"
__all__ = ["config_context", "get_config", "load", "save", "set_config", "show_versions"]

_PACKAGES = (
    "cluster",
    "dask",
    "distance",
    "io",
    "plot",
    "pointcloud",
    "preprocessing",
    "quality",
    "svm",
    "tree",
)


def __getattr__(name: str) -> Any:
    # Numba and scikit-learn take a second to import, so subpackages load on first use.
    if name in _PACKAGES:
        return importlib.import_module(f"iadgpu.{name}")
    if name in ("load", "save"):
        return getattr(importlib.import_module("iadgpu._saving"), name)
    raise AttributeError(f"module 'iadgpu' has no attribute {name!r}")
