"""Conversions between NumPy or CuPy arrays and those of torch, JAX and cuDF.

None of these libraries is imported here: an object of one implies that it is loaded.
"""

import sys
from collections.abc import Callable
from typing import Any

import array_api_compat as compat
import numpy as np

from iadgpu._core.cuda import require_cupy


def is_cudf(x: Any) -> bool:
    """Return whether `x` is a cuDF DataFrame or Series."""
    cudf = sys.modules.get("cudf")
    return cudf is not None and isinstance(x, (cudf.DataFrame, cudf.Series))


def is_convertible(x: Any) -> bool:
    """Return whether `x` belongs to torch, JAX or cuDF."""
    return compat.is_torch_array(x) or compat.is_jax_array(x) or is_cudf(x)


def widen_bfloat16(x: Any) -> Any:
    """Return a bfloat16 array of any library as float32, which is exact; any other unchanged."""
    if compat.is_torch_array(x):
        return x.float() if x.dtype == sys.modules["torch"].bfloat16 else x
    # NumPy, CuPy and JAX share the type of ml_dtypes.
    is_bfloat16 = isinstance(x.dtype, np.dtype) and x.dtype.type.__name__ == "bfloat16"
    return x.astype(np.float32) if is_bfloat16 else x


def get_gpu_index(x: Any) -> int | None:
    """Return the ordinal of the CUDA device that holds `x`, or None if there is none."""
    if compat.is_cupy_array(x):
        return x.device.id
    if compat.is_torch_array(x):
        return x.device.index if x.is_cuda else None
    if compat.is_jax_array(x):
        device = _get_jax_device(x)
        return device.local_hardware_id if device.platform == "gpu" else None
    return require_cupy().cuda.Device().id if is_cudf(x) else None


def convert_to_cupy(x: Any) -> Any:
    """Return the GPU tensor, JAX array or numeric cuDF object `x` as a CuPy array.

    It is a view where the type and layout allow. cuDF's nulls become NaN.
    """
    if is_cudf(x):
        return x.astype(np.result_type(np.float32, *_get_dtypes(x))).to_cupy(na_value=np.nan)
    if compat.is_torch_array(x):
        x = x.detach()
    elif len(x.devices()) > 1:  # DLPack cannot describe a sharded array.
        x = sys.modules["jax"].device_put(x, _get_jax_device(x))
    return require_cupy().from_dlpack(widen_bfloat16(x))


def is_numeric_cudf(x: Any) -> bool:
    """Return whether every column of the cuDF DataFrame or Series `x` is boolean or numeric."""
    return all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in _get_dtypes(x))


def get_output_converter(x: Any) -> Callable[[Any], Any] | None:
    """Return the function that gives a result the array type of `x`, if that is torch or JAX."""
    if compat.is_torch_array(x):
        return sys.modules["torch"].from_dlpack
    if compat.is_jax_array(x):
        device = _get_jax_device(x)
        return lambda result: _convert_to_jax(result, device)
    return None


def _convert_to_jax(x: Any, device: Any) -> Any:
    jax = sys.modules["jax"]
    with jax.enable_x64(True):  # By default JAX would round float64 centres to float32.
        if not compat.is_cupy_array(x) or not x.size:
            return jax.device_put(x if isinstance(x, np.ndarray) else x.get(), device)
        is_importable = x.flags.c_contiguous and x.data.ptr % 256 == 0  # XLA's requirements.
        return jax.dlpack.from_dlpack(x if is_importable else x.copy())


def _get_jax_device(x: Any) -> Any:
    return min(x.devices(), key=lambda device: device.id)


def _get_dtypes(x: Any) -> list[Any]:
    return list(x.dtypes) if x.ndim == 2 else [x.dtype]
