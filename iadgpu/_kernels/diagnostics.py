"""Checks that the tuned GPU kernels run on this machine."""

import functools
import sys

from iadgpu._core import cuda


@functools.cache
def find_triton_problem() -> str | None:
    """Configure Triton and launch a kernel. Return the failure and its fix, or None."""
    cupy = cuda.require_cupy()
    try:
        cuda.configure_triton(cupy.cuda.runtime.driverGetVersion())
        from iadgpu._kernels.cuda.combine import combine_rows

        A, out = cupy.asarray([[1.0, 2.0], [3.0, 4.0]]), cupy.zeros(2, dtype=cupy.float64)
        combine_rows(A, cupy.asarray([1, 0]), cupy.asarray([10.0, 1.0]), out)
        if (actual := out.get().tolist()) != [31.0, 42.0]:
            raise ArithmeticError(f"expected [31.0, 42.0], got {actual}")
    except MemoryError:
        raise  # It is transient, so it must not be cached as a reason to disable the kernels.
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "triton":
            hint = cuda.INSTALL_HINT if sys.platform == "linux" else "it needs Linux or WSL 2"
            return f"Triton is not installed; {hint}"
        hint = cuda.get_fix_hint(
            error, f"{cuda.INSTALL_HINT} for a supported Triton, and update the NVIDIA driver"
        )
        return f"Triton cannot run a kernel ({cuda.format_error(error)}); {hint}"
    return None


def find_gpu_problems() -> list[str]:
    """Run the CuPy, Triton, cuBLAS and cuSOLVER checks, and return each failure with its fix."""
    if problem := cuda.find_cuda_problem():
        return [problem]
    return [problem for problem in (find_triton_problem(), cuda.find_library_problem()) if problem]
