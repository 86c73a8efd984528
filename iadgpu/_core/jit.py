"""Numba compilation with a disk cache that cannot go stale."""

import functools
import gc
import hashlib
import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import types
from numba.core.caching import FunctionCache

from iadgpu._core.directories import create_writable_directory

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_IMPORT = re.compile(r"^from (iadgpu[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_lock = threading.Lock()


@functools.cache
def _read_module(name: str) -> tuple[bytes, list[str]]:
    """Return the source of module `name` (empty if there is none) and the names that it imports."""
    path = Path(__file__).parents[2].joinpath(*name.split(".")).with_suffix(".py")
    source = path.read_bytes() if path.is_file() else b""
    imports = []
    for module, members in _IMPORT.findall(source.decode()):
        imports += [module, *(f"{module}.{member}" for member in re.findall(r"\w+", members))]
    return source, imports


def hash_sources(module: str) -> str:
    """Hash `module`, its imports and, recursively, the imports of those that hold compiled code."""
    sources, pending = {}, [module]
    while pending:
        if (name := pending.pop()) not in sources:
            sources[name], imports = _read_module(name)
            if __name__ in imports or name.startswith("iadgpu._kernels"):
                pending += imports
    return hashlib.sha256(b"".join(sources[name] for name in sorted(sources))).hexdigest()[:16]


@functools.cache
def _get_cache_directory(module: str) -> str | None:
    """Return a directory keyed on the sources of `module`, or None if it is not writable.

    Numba checks only a function's own file, so it would miss a change to an inlined helper.
    """
    root = os.getenv("NUMBA_CACHE_DIR") or os.getenv("XDG_CACHE_HOME") or "~/.cache"
    directory = Path(os.path.expanduser(root), "iadgpu", hash_sources(module))
    return str(directory) if create_writable_directory(directory) else None


class _RecoveringCache(FunctionCache):
    """A cache in which a corrupt file is a miss and is rewritten, and a full disk is no error."""

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            result = super().load_overload(signature, target_context)
        except Exception:  # Unpickling corrupt data can raise almost any class.
            return None
        # Processes that save two signatures at once can choose the same data file for both.
        return result if result and result.signature.args == tuple(signature) else None

    def save_overload(self, signature: Any, data: Any) -> None:
        with suppress(OSError):
            try:
                super().save_overload(signature, data)
            except OSError:
                raise
            except Exception:  # Saving reads the index first.
                self.flush()
                super().save_overload(signature, data)


def jit_compile(function: Callable[..., Any], *, allocates: bool = False) -> Any:
    """Compile an entry point: no GIL, no FMA contraction, cached on disk.

    Closure constants specialise it; they must be numbers or types, not functions. Unless it
    `allocates`, it is compiled without reference counting, which would stall inner loops.
    """
    return _compile_cached(function, _nrt=allocates)


def jit_inline(function: Callable[..., Any]) -> Any:
    """Compile a helper into its callers, where constant arguments fold away.

    It is cached on disk too, because helpers take nearly half of a kernel's compile time and
    most have several callers.
    """
    return _compile_cached(function, forceinline=True, no_cpython_wrapper=True, _nrt=False)


def _compile_cached(function: Callable[..., Any], **options: Any) -> Any:
    constants = [cell.cell_contents for cell in function.__closure__ or ()]
    # A symbol is the name, the argument types and a counter of the compiling process. Two cached
    # lambdas of one module could therefore share a symbol, and one would be called for the other.
    if function.__name__ == "<lambda>":
        constants.append(function.__code__.co_firstlineno)
    # A cache index per specialisation, so that processes compiling at once do not share one.
    function.__qualname__ += "".join(f"_{getattr(c, '__name__', c)}" for c in constants)
    dispatcher = numba.njit(**_OPTIONS, **options)(function)
    if dispatcher is function:  # NUMBA_DISABLE_JIT is set.
        return function
    _reduce_compile_time(dispatcher)
    if (directory := _get_cache_directory(function.__module__)) is not None:
        with _lock:
            config: Any = numba.config
            previous, config.CACHE_DIR = config.CACHE_DIR, directory
            try:
                dispatcher._cache = _RecoveringCache(function)  # Numba has no public hook.
            finally:
                config.CACHE_DIR = previous
    return dispatcher


def _reduce_compile_time(dispatcher: Any) -> None:
    """Share one specialisation among all constant arguments, and pause the garbage collector.

    Numba would compile a callee again for each literal, such as a metric's code, although LLVM
    folds it after inlining. Collections of its millions of objects take a tenth of the rest.
    """
    get_call_template, compile_signature = dispatcher.get_call_template, dispatcher.compile

    def compile_without_collection(signature: Any) -> Any:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return compile_signature(signature)
        finally:
            if was_enabled:
                gc.enable()

    dispatcher.compile = compile_without_collection
    dispatcher.get_call_template = lambda args, keywords: get_call_template(
        tuple(map(types.unliteral, args)), keywords
    )
