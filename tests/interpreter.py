"""Runs Triton kernels in Triton's interpreter, directly on the memory of `mock_cupy`.

A GPU runs the programs of a launch in any order, so here they run in a seeded random order.
"""

import functools
from unittest.mock import patch

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from iadgpu._kernels.cuda import launch
from tests import mock_cupy

# Every distinct launch so far: (module, kernel, argument types, constants).
LAUNCHES = set()


def _convert_argument(arg):
    kind, _ = launch.describe_argument(arg, _get_address)
    if kind == "constexpr":
        return None
    dtype = tl.str_to_ty(kind, None)
    if kind.startswith("*"):
        data = np.array([_get_address(arg)], np.uint64)
    else:
        data = np.array([arg], np.int64 if kind == "i64" else np.float64)
    return tl.tensor(interpreter.TensorHandle(data, dtype), dtype)


def _get_address(array):
    return array.host_array.ctypes.data


@functools.cache
def _get_language_modules(function):
    return frozenset(x for x in function.__globals__.values() if x is tl or x is tl.core)


def _skip_repeated_patches():
    """Patch `triton.language` once per launch. Triton does so on every call, which is slow."""
    patch_language, scopes = interpreter._patch_lang, {}

    def patch_once(function):
        if (modules := _get_language_modules(function)) not in scopes:
            scopes[modules] = patch_language(function)
        return scopes[modules]

    return patch.object(interpreter, "_patch_lang", patch_once)


def _run_kernel(kernel, programs, args, constants):
    types = tuple(launch.describe_argument(arg, _get_address) for arg in args)
    LAUNCHES.add((kernel.fn.__module__, kernel.fn.__name__, types, tuple(constants.items())))
    mock_cupy.OPERATIONS.append(kernel.fn.__name__)
    builder = interpreter.interpreter_builder
    grid = programs if isinstance(programs, tuple) else (programs,)
    order = np.random.default_rng(grid[0]).permutation(grid[0]).tolist()
    set_index = builder.set_grid_idx
    shuffled = patch.object(builder, "set_grid_idx", lambda x, y, z: set_index(order[x], y, z))
    with np.errstate(all="ignore"), shuffled, _skip_repeated_patches():
        kernel[grid](*map(_convert_argument, args), **constants)


def _bind_arguments(kernel, programs, args, constants):
    return lambda first=args[0]: _run_kernel(kernel, programs, (first, *args[1:]), constants)


def install(monkeypatch):
    """Send launches to the interpreter, bypassing its copies of torch tensors."""
    executor = interpreter.GridExecutor
    monkeypatch.setattr(launch, "_bind_arguments", _bind_arguments)
    monkeypatch.setattr(executor, "_init_args_hst", lambda self, args, kwargs: (args, kwargs))
    monkeypatch.setattr(executor, "_restore_args_dev", lambda *args: None)
    monkeypatch.setattr(interpreter, "_implicit_cvt", lambda arg: arg)
