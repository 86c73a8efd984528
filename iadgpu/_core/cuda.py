"""CUDA start-up checks and compiler settings. Importing this module does not start CUDA."""

import functools
import os
import tempfile
from importlib.util import find_spec
from types import ModuleType

from iadgpu._core.directories import create_writable_directory

INSTALL_HINT = "install iadgpu's cuda12 or cuda13 extra"


@functools.cache
def find_cuda_problem() -> str | None:
    """Return why CuPy cannot run a kernel, with the fix, in one line; None if it can.

    Every GPU call depends on this check, so it loads neither Triton, cuBLAS nor cuSOLVER.
    """
    # CuPy reports a missing driver or library through many exception types.
    try:
        configure_cupy()
        import cupy
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            return f"CuPy is not installed; {INSTALL_HINT}"
        return f"CuPy does not import ({format_error(error)}); reinstall it for your CUDA version"
    try:
        cupy.cuda.runtime.getDeviceCount()
    except Exception as error:
        return (
            f"CuPy finds no GPU ({format_error(error)}); install or update the NVIDIA driver "
            "(525 or later for the cuda12 extra, 580 or later for cuda13)"
        )
    try:
        cupy.arange(2).sum().item()
    except Exception as error:
        hint = get_fix_hint(error, f"{INSTALL_HINT}, which includes NVRTC")
        return f"CuPy cannot run a kernel ({format_error(error)}); {hint}"
    return None


@functools.cache
def find_library_problem() -> str | None:
    """Return why cuBLAS or cuSOLVER fails, with the fix; None if both compute correctly."""
    cupy = require_cupy()
    checks = {
        "cuBLAS": ("a matrix product", lambda A: A @ A, [[20, 18], [18, 29]]),
        "cuSOLVER": ("a Cholesky factorisation", cupy.linalg.cholesky, [[2, 0], [1, 2]]),
    }
    for library, (operation, compute, expected) in checks.items():
        try:
            actual = compute(cupy.asarray([[4.0, 2.0], [2.0, 5.0]])).get()
            if not abs(actual - expected).max() < 1e-9:
                raise ArithmeticError(f"expected {expected}, got {actual.tolist()}")
        except Exception as error:
            hint = get_fix_hint(error, f"{INSTALL_HINT}, which includes {library}")
            return f"{library} cannot run {operation} ({format_error(error)}); {hint}"
    return None


def format_error(error: Exception) -> str:
    """Return the message of `error` on one line of at most 200 characters."""
    return " ".join(str(error).split())[:200] or type(error).__name__


def get_fix_hint(error: Exception, default: str) -> str:
    """Return `default`, unless `error` shows that GPU memory is exhausted."""
    is_out_of_memory = "out of memory" in str(error).lower() or "ALLOC_FAILED" in str(error)
    return "free some GPU memory" if is_out_of_memory else default


def require_cupy() -> ModuleType:
    """Return the `cupy` module, or raise a RuntimeError that names the fix."""
    if problem := find_cuda_problem():
        raise RuntimeError(f"CUDA is not usable: {problem}.")
    import cupy

    return cupy


def get_gpu_name() -> str:
    """Return the name of the current GPU."""
    cuda = require_cupy().cuda
    return cuda.runtime.getDeviceProperties(cuda.Device().id)["name"].decode()


def configure_cupy() -> None:
    """Redirect CuPy's kernel cache if it is not writable: `import cupy` creates the directory."""
    directory = os.getenv("CUPY_CACHE_DIR", os.path.expanduser("~/.cupy/kernel_cache"))
    if find_spec("cupy") and not create_writable_directory(directory):
        os.environ["CUPY_CACHE_DIR"] = _get_temporary_directory().name
        # An imported CuPy keeps its directory, but reads this variable at each compilation.
        os.environ["CUPY_CACHE_IN_MEMORY"] = "1"


def configure_triton(driver_version: int) -> None:
    """Give Triton a writable cache and an assembler for `driver_version` (12080 is CUDA 12.8)."""
    from triton import knobs

    if not create_writable_directory(knobs.cache.dir):
        knobs.cache.dir = _get_temporary_directory().name
    # From 3.7, Triton's second assembler is CUDA 13's, whose cubins a CUDA 12 driver cannot load.
    if driver_version < 13000 and not knobs.nvidia.ptxas_blackwell.version.startswith("12."):
        knobs.nvidia.ptxas_blackwell = knobs.nvidia.ptxas.path


@functools.cache
def _get_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    """Return a directory that is private to this user and is deleted when the process exits."""
    return tempfile.TemporaryDirectory(prefix="iadgpu-", ignore_cleanup_errors=True)
