"""A report of what is installed and which back ends work."""

import platform

_PACKAGES = ("iadgpu", "numpy", "scipy", "scikit-learn", "numba", "array-api-compat", "triton")


def show_versions() -> None:
    """Print the versions of iadgpu and its dependencies, and the state of each back end.

    Examples
    --------
    >>> import iadgpu
    >>> iadgpu.show_versions()  # doctest: +ELLIPSIS
    python...
    iadgpu...
    cuda...
    """
    from importlib import metadata

    from iadgpu._core import cuda
    from iadgpu._core.threads import get_thread_count
    from iadgpu._kernels.diagnostics import find_gpu_problems

    lines = {"python": f"{platform.python_version()} on {platform.system()} {platform.machine()}"}
    for package in _PACKAGES:
        try:
            lines[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            lines[package] = "not installed"
    lines["cpu"] = f"Numba kernels on {get_thread_count()} threads"
    problems = find_gpu_problems()
    if not cuda.find_cuda_problem():
        cupy = cuda.require_cupy()
        major, minor = divmod(cupy.cuda.runtime.driverGetVersion() // 10, 100)
        lines["gpu"] = f"{cuda.get_gpu_name()}, driver for CUDA {major}.{minor}"
        lines["cupy"] = cupy.__version__
    lines["cuda"] = (
        "not usable: " + f"\n{'':<17}".join(problems)
        if problems
        else "Triton kernels, cuBLAS and cuSOLVER work"
    )
    for name, value in lines.items():
        print(f"{name:<17}{value}")
