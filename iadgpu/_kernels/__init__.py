"""The innermost loops: `cpu` in Numba and `cuda` in Triton, with matching modules and functions.

`tools/mypy_kernels.py` gives mypy the types of the modules that these functions return.
"""

import functools
import importlib
import warnings
from typing import Any

import numpy as np

from iadgpu._core.arrays import RowContainer, is_on_gpu
from iadgpu._kernels import diagnostics
from iadgpu._kernels.annotations import Array


def get_processor(x: Array) -> str | None:
    """Return which kernels run on `x`: "cpu", "cuda", or None for the portable implementation."""
    if isinstance(x, np.ndarray):
        return "cpu"
    if isinstance(x, RowContainer) or not is_on_gpu(x):
        return None
    if problem := diagnostics.find_triton_problem():
        _warn_once(problem)
        return None
    return "cuda"


@functools.cache
def _warn_once(problem: str) -> None:
    message = f"The GPU runs the portable implementation, which takes quadratic time: {problem}."
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def get_kernels(x: Array, module_name: str) -> Any:
    """Return the kernel module `module_name` for `x`, or None for the portable implementation."""
    processor = get_processor(x)
    return _import_kernels(processor, module_name) if processor else None


def get_sparse_kernels(rows: RowContainer) -> Any:
    """Return the kernels for sparse `rows`, or None if they are processed in dense blocks."""
    return _import_kernels("cpu", "sparse") if isinstance(rows.values, np.ndarray) else None


@functools.cache
def _import_kernels(processor: str, module_name: str) -> Any:
    return importlib.import_module(f"{__name__}.{processor}.{module_name}")
