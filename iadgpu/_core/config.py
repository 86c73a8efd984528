"""Settings: process-wide defaults, overridden per thread or task by `config_context`."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral, Real
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

_defaults: dict[str, Any] = {
    "device": None,
    "memory_limit": None,
    "threads": None,
    "progress": False,
}
_overrides: ContextVar[dict[str, Any] | None] = ContextVar("iadgpu_config", default=None)

_RULES = {
    "device": ("None, 'cpu' or 'cuda'", lambda v: v in (None, "cpu", "cuda")),
    "memory_limit": (
        "None or a positive number of bytes",
        lambda v: v is None or (isinstance(v, Real) and float(v) > 0),
    ),
    "threads": (
        "None or a positive integer",
        lambda v: v is None or (isinstance(v, Integral) and int(v) > 0),
    ),
    "progress": ("True or False", lambda v: isinstance(v, bool)),
}


def _check_settings(settings: dict[str, Any]) -> dict[str, Any]:
    for name, value in settings.items():
        if name not in _RULES:
            raise TypeError(f"Unknown setting {name!r}; the settings are {', '.join(_RULES)}.")
        expected, is_valid = _RULES[name]
        if not is_valid(value):
            raise ValueError(f"{name} must be {expected}, got {value!r}.")
    return settings


def get_config() -> dict[str, Any]:
    """Return the current settings.

    Returns
    -------
    dict
        A copy of the settings of `set_config`, with any `config_context` overrides applied.

    Examples
    --------
    >>> import iadgpu
    >>> iadgpu.get_config()["progress"]
    False
    """
    return _defaults | (_overrides.get() or {})


def set_config(**settings: Any) -> None:
    """Change settings for the whole process.

    Parameters
    ----------
    device : None, "cpu" or "cuda"
        Where host input is computed. With "cuda" it is copied to the GPU and results come back
        to the host. Arrays that are already on a GPU are always computed there.
    memory_limit : None or number of bytes
        Bounds the size of working blocks, and of any matrix that is asked for.
    threads : None or int
        CPU threads; None uses every core that the process may run on.
    progress : bool
        Whether long calls draw a progress bar on standard error.

    Examples
    --------
    >>> import iadgpu
    >>> iadgpu.set_config(threads=2)
    >>> iadgpu.get_config()["threads"]
    2
    >>> iadgpu.set_config(threads=None)
    """
    _defaults.update(_check_settings(settings))


@contextmanager
def config_context(**settings: Any) -> Iterator[None]:
    """Override settings inside a `with` block, in the current thread or task only.

    Parameters
    ----------
    **settings
        Any of the settings of `set_config`.

    Examples
    --------
    >>> import iadgpu
    >>> with iadgpu.config_context(memory_limit=2**30):
    ...     iadgpu.get_config()["memory_limit"]
    1073741824
    >>> iadgpu.get_config()["memory_limit"] is None
    True
    """
    token = _overrides.set((_overrides.get() or {}) | _check_settings(settings))
    try:
        yield
    finally:
        _overrides.reset(token)


def _get_call_settings(n_jobs: Any, verbose: Any) -> dict[str, Any]:
    """Translate scikit-learn's parameters. As in joblib, n_jobs=-2 is all cores but one."""
    settings: dict[str, Any] = {"progress": True} if verbose else {}
    if n_jobs is None:
        return settings
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a non-zero integer, got {n_jobs!r}.")
    count = int(n_jobs)
    from joblib import cpu_count  # It imports NumPy, which `import iadgpu` must not.

    return settings | {"threads": count if count > 0 else max(1, cpu_count() + 1 + count)}


def applies_n_jobs(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate `function` so that `n_jobs` and `verbose` override settings during the call.

    The keyword `n_jobs`, or the attributes `n_jobs` and `verbose` of a method's estimator, override
    `threads` and `progress`.
    """
    is_method = "self" in inspect.signature(function).parameters

    @functools.wraps(function)
    def wrapper(*args: P.args, **keywords: P.kwargs) -> R:
        options = vars(args[0]) if is_method else keywords
        if not (settings := _get_call_settings(options.get("n_jobs"), options.get("verbose"))):
            return function(*args, **keywords)
        with config_context(**settings):
            return function(*args, **keywords)

    return wrapper
