"""The start-up checks name what fails, and the compilers' settings suit the machine."""

import os
import subprocess
import sys
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from iadgpu import _kernels, get_config, show_versions
from iadgpu._core import cuda
from iadgpu._core.linalg import solve_positive_definite
from iadgpu._kernels import diagnostics
from iadgpu._kernels.diagnostics import find_triton_problem
from iadgpu.cli._context import start_run
from iadgpu.distance import pairwise_distances
from tests.core.gpu import needs_gpu


@pytest.fixture
def checked(cupy, monkeypatch):
    """CuPy or its mock, with the real checks and no cached results."""
    monkeypatch.setattr(diagnostics, "find_triton_problem", find_triton_problem.__wrapped__)
    monkeypatch.setattr(cuda, "find_library_problem", cuda.find_library_problem.__wrapped__)
    monkeypatch.setattr(cuda, "get_gpu_name", lambda: "Test GPU")
    _kernels._warn_once.cache_clear()
    return cupy


@pytest.fixture
def unwritable_home(tmp_path):
    """An environment whose home directory is below a file, so that not even root can create it."""
    (tmp_path / "file").touch()
    prefixes = "TRITON_", "CUPY_CACHE", "XDG_", "NUMBA_CACHE"
    environment = {k: v for k, v in os.environ.items() if not k.startswith(prefixes)}
    return environment | {"HOME": str(tmp_path / "file" / "home")}


def run_python(code, environment):
    command = [sys.executable, "-c", code]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout


def select_device(device):
    options = {"device": device, "quiet": True, "threads": 1, "memory_limit": None, "seed": 0}
    with start_run(options) as run:
        return get_config()["device"], run.device


def raise_load_error(*args, **options):
    raise RuntimeError("the library\ncannot be loaded")


def test_a_working_gpu_is_selected(checked, capsys):
    assert diagnostics.find_gpu_problems() == []
    assert select_device("auto") == ("cuda", "GPU, Test GPU")
    show_versions()
    assert "Triton kernels, cuBLAS and cuSOLVER work" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("target", "value", "expected"),
    [
        (
            "iadgpu._kernels.cuda.launch._bind_arguments",
            raise_load_error,
            "Triton cannot run a kernel (the",
        ),
        (
            "iadgpu._kernels.cuda.launch._bind_arguments",
            lambda *args: lambda: None,
            "got [0.0, 0.0]",
        ),
        ("cupy.linalg.cholesky", raise_load_error, "cuSOLVER cannot run a Cholesky factorisation"),
        ("cupy.linalg.cholesky", lambda A: A, "expected [[2, 0], [1, 2]]"),
    ],
)
def test_a_failure_is_named_and_auto_selects_the_cpu(
    checked, monkeypatch, capsys, target, value, expected
):
    monkeypatch.setattr(target, value)
    device, description = select_device("auto")
    show_versions()
    assert device == "cpu"
    for text in description, capsys.readouterr().out:
        assert expected in text
        assert cuda.INSTALL_HINT in text


def test_a_cublas_failure_is_named(mock, monkeypatch):
    monkeypatch.setattr(mock.ndarray, "__matmul__", raise_load_error)
    expected = "cuBLAS cannot run a matrix product (the library cannot be loaded); install"
    assert cuda.find_library_problem.__wrapped__().startswith(expected)


def test_gpu_input_warns_once_without_triton(checked, monkeypatch, rng):
    monkeypatch.setitem(sys.modules, "triton", None)
    X = rng.normal(size=(9, 3))
    with pytest.warns(RuntimeWarning, match="quadratic time: Triton is not installed") as record:
        actual = pairwise_distances(checked.asarray(X))
    assert len(record) == 1
    assert_allclose(actual.get(), cdist(X, X))
    assert select_device("auto")[0] == "cpu"


def test_gpu_input_does_not_start_the_libraries(cupy, monkeypatch, rng):
    monkeypatch.setattr(cuda, "find_library_problem", raise_load_error)
    X = rng.normal(size=(9, 3))
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        assert_allclose(pairwise_distances(cupy.asarray(X)).get(), cdist(X, X))


def test_a_failed_cholesky_factorisation_is_reported(cupy):
    A, B = np.array([[2.0, 1.0], [1.0, 2.0]]), np.eye(2)
    assert_allclose(solve_positive_definite(cupy.asarray(A), cupy.asarray(B)), np.linalg.inv(A))
    assert solve_positive_definite(cupy.asarray(3 - A), cupy.asarray(B)) is None


def test_triton_compiles_for_a_cuda_12_driver_without_a_home_directory(unwritable_home):
    pytest.importorskip("triton")
    code = """
from iadgpu._core.cuda import configure_triton
configure_triton(12040)
from iadgpu._kernels.cuda import combine, launch
types = [(name, False) for name in ("*fp64", "i64", "*i64", "i64", "*fp64", "*fp64")]
for capability in 90, 120:
    binary = launch.compile_for(combine._combine_kernel, types, {}, capability)
    assert ".version 8." in binary.asm["ptx"]  # CUDA 13 has PTX 9.
    assert b"release 13." not in binary.asm["cubin"]
"""
    run_python(code, unwritable_home)


def test_an_unwritable_kernel_cache_is_redirected(monkeypatch, tmp_path, unwritable_home):
    monkeypatch.setattr(cuda, "find_spec", lambda name: True)
    monkeypatch.setattr(os, "environ", unwritable_home | {"CUPY_CACHE_DIR": str(tmp_path / "new")})
    cuda.configure_cupy()
    assert os.environ.pop("CUPY_CACHE_DIR") == str(tmp_path / "new")
    assert "CUPY_CACHE_IN_MEMORY" not in os.environ
    cuda.configure_cupy()
    assert os.access(os.environ["CUPY_CACHE_DIR"], os.W_OK)
    assert os.environ["CUPY_CACHE_IN_MEMORY"] == "1"


@needs_gpu
def test_cupy_and_triton_run_without_a_home_directory(unwritable_home):
    output = run_python("import iadgpu; iadgpu.show_versions()", unwritable_home)
    assert "Triton kernels, cuBLAS and cuSOLVER work" in output
