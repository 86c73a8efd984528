"""A benchmark case, and the input that its job receives."""

import importlib
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from bench.data import Blobs, Classes, Noise, Real

OURS = "iadgpu"


@dataclass(frozen=True)
class Case:
    """One job on one input, with its peers and targets.

    Attributes
    ----------
    job
        The name of a module in `bench.jobs`, whose functions take `params` as keywords.
    peers, others
        The fastest of `peers` sets the ratio. `others` are timed and shown only.
    speedup, seconds
        Targets: the minimum ratio, and the maximum time.
    also
        A target (factor, peer): at least that ratio to this one peer too.
    within
        A target (factor, case name): at most that many times our time on the other case.
    inertia
        A target (factor, peer): at most that many times the peer's inertia.
    scaling
        A target: the minimum speed-up on 16 cores that `bench.jobs.scaling` projects.
    h200
        (peer, seconds) on an H200, which is used if that peer did not run.
    """

    name: str
    job: str
    data: Blobs | Classes | Noise | Real | None
    params: dict[str, Any] = field(default_factory=dict)
    peers: tuple[str, ...] = ()
    others: tuple[str, ...] = ()
    speedup: float | None = None
    seconds: float | None = None
    also: tuple[float, str] | None = None
    within: tuple[float, str] | None = None
    inertia: tuple[float, str] | None = None
    scaling: float | None = None
    h200: tuple[str, float] | None = None

    @property
    def module(self) -> ModuleType:
        return importlib.import_module(f"bench.jobs.{self.job}")

    @property
    def title(self) -> str:
        """The job and its input. A recorded result applies only while this is unchanged."""
        return self.module.format_title(**self.params) + (f", {self.data}" if self.data else "")


@dataclass(frozen=True)
class Problem:
    """The input `X`, its namespace, and the `loop_timeout` in seconds for peers that are Python
    loops.
    """

    X: Any
    xp: Any
    loop_timeout: float = float("inf")
    y: Any = None  # host labels, for a job that learns from them


class WrongAnswer(Exception):
    """Our answer differs from the reference."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise WrongAnswer(message)
