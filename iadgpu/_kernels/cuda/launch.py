"""Compiling with Triton and launching through CuPy.

Triton's own launcher needs torch in 3.6, and in 3.9 does not follow CuPy's stream.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from iadgpu._core.cuda import require_cupy

_TYPES = {"e": "fp16", "f": "fp32", "d": "fp64", "i": "i32", "l": "i64", "q": "i64", "?": "u8"}
_NULL = np.int64(0)
# As `maxnreg`, this keeps ptxas from spilling a few registers to fit another warp.
MAX_REGISTERS = 255
_INTEGERS = int, np.integer


def jit(function: Any) -> Any:
    """Triton's decorator, for functions whose parameters are annotated `Array` or `Any`."""
    # Triton looks up the names in parameter annotations, and accepts only its own types.
    for name in ("Array", "Any"):
        function.__globals__[name] = tl.tensor
    return triton.jit(function)


def launch_kernel(
    kernel: Any, programs: int | tuple[int, int], *args: Any, **constants: Any
) -> None:
    """Queue `programs` instances of `kernel`, or a 2-D grid of them, on the current stream.

    `args` fill the leading parameters: a C-ordered array is a pointer, an int is int64, a float
    is float64, and None is a compile-time None. `constants` fill the `tl.constexpr` parameters
    and may set `num_warps`, `num_stages`, `maxnreg` and `enable_fp_fusion`. Fusion is off by
    default, since exact rdists must round as they do on the CPU. `shrinkable` names the constants
    that `compile_to_fit` may halve without changing `programs`.
    """
    if programs:
        _bind_arguments(kernel, programs, args, constants)()


def bind_kernel(kernel: Any, programs: int, *args: Any, **constants: Any) -> Callable[[int], None]:
    """Prepare a launch that is repeated with only its first parameter, an int, changing.

    `args` fill the parameters after that one; see `launch_kernel`.
    """
    return _bind_arguments(kernel, programs, (0, *args), constants)


def describe_argument(arg: Any, address: Callable[[Any], int]) -> tuple[str, bool]:
    """Return an argument's Triton type, and whether it is known to be a multiple of 16."""
    if arg is None:
        return "constexpr", False
    if isinstance(arg, _INTEGERS):
        return "i64", False
    if isinstance(arg, float):
        return "fp64", False
    if not arg.flags.c_contiguous:
        raise ValueError("Kernels take C-ordered arrays.")
    return "*" + _TYPES[arg.dtype.char], address(arg) % 16 == 0


def compile_for(kernel: Any, types: tuple, constants: dict[str, Any], capability: int) -> Any:
    """Compile for a compute capability such as 90. This needs no driver."""
    constants = dict(constants)
    defaults = {"num_warps": 4, "num_stages": 2, "maxnreg": None, "enable_fp_fusion": False}
    options = {name: constants.pop(name, value) for name, value in defaults.items()}
    signature = dict.fromkeys(kernel.arg_names, "constexpr")
    hints = {}
    for i, (name, (kind, aligned)) in enumerate(zip(kernel.arg_names, types, strict=False)):
        signature[name] = kind
        if kind == "constexpr":
            constants[name] = None
        if aligned:
            hints[(i,)] = [["tt.divisibility", 16]]
    source = ASTSource(kernel, signature, constants, hints)
    return triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)


def compile_to_fit(
    kernel: Any, types: tuple, constants: dict[str, Any], capability: int, max_shared: int
) -> Any:
    """Compile the kernel, reduced until it needs at most `max_shared` bytes of shared memory.

    Tiles are tuned on data-centre GPUs, and others have under a third of their shared memory.
    Pipeline stages are removed first. Then the largest of the `shrinkable` constants is halved.
    """
    constants = {"num_stages": 2, **constants}
    shrinkable = constants.pop("shrinkable", ())
    if capability < 80:  # Triton multiplies without tensor cores there, and large tiles spill.
        constants |= {name: min(constants[name], 32) for name in shrinkable}
    while (
        binary := compile_for(kernel, types, constants, capability)
    ).metadata.shared > max_shared:
        largest = max(shrinkable, key=constants.__getitem__, default=None)
        if constants["num_stages"] > 1 and capability >= 80:  # Earlier GPUs have no pipelining.
            constants["num_stages"] -= 1
        elif largest and constants[largest] > 16:
            constants[largest] //= 2
        else:
            raise RuntimeError(
                f"Kernel {kernel.__name__} needs {binary.metadata.shared:,} bytes of shared "
                f"memory, but this GPU has {max_shared:,}."
            )
    return binary


@functools.cache
def _load_kernel(name: tuple[str, str], types: tuple, constants: tuple, ordinal: int) -> tuple:
    cuda = require_cupy().cuda
    device = cuda.Device(ordinal)
    limits = int(device.compute_capability), device.attributes["MaxSharedMemoryPerBlockOptin"]
    binary = compile_to_fit(_kernels[name], types, dict(constants), *limits)
    module = cuda.function.Module()
    module.load(binary.asm["cubin"])
    function = module.get_function(binary.metadata.name)
    limit = cuda.driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    cuda.driver.funcSetAttribute(function.ptr, limit, binary.metadata.shared)
    return function, (32 * binary.metadata.num_warps,), binary.metadata.shared, module


_kernels: dict[tuple[str, str], Any] = {}  # By name, since hashing a Triton function takes a lock.


def _get_address(array: Any) -> int:
    return array.data.ptr


def _bind_arguments(
    kernel: Any, programs: int | tuple[int, int], args: tuple, constants: dict[str, Any]
) -> Callable[..., None]:
    name = kernel.__module__, kernel.__name__
    _kernels[name] = kernel
    types = tuple([describe_argument(arg, _get_address) for arg in args])
    ordinal = require_cupy().cuda.runtime.getDevice()
    function, threads, shared, _ = _load_kernel(name, types, tuple(constants.items()), ordinal)
    # CuPy would pass a narrow integer at its own width. Triton appends two scratch pointers.
    values = [int(arg) if isinstance(arg, _INTEGERS) else arg for arg in args if arg is not None]
    first, *rest = *values, _NULL, _NULL
    grid = programs if isinstance(programs, tuple) else (programs,)
    return lambda first=first: function(grid, threads, (first, *rest), shared)


def count_blocks(count: int, size: int) -> int:
    """Return the number of blocks of `size` that cover `count`."""
    return -(-count // size)


def next_power_of_two(count: int) -> int:
    """Return the smallest power of two that is at least `count`."""
    return 1 << (count - 1).bit_length()
