"""The lines of the summary."""

import re
from typing import Any

import numpy as np
import typer

from iadgpu.cli._methods import Method

_MAX_LISTED_CLUSTERS = 5
# Control characters from a file must not reach the terminal.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def print_lines(lines: dict[str, str]) -> None:
    """Print headings and their text in two columns."""
    for heading, text in lines.items():
        typer.echo(f"{heading:<9} {_UNPRINTABLE.sub(' ', text)}")


def format_method(method: Method, model: Any) -> str:
    """Return the method's title and the fitted attributes that describe the fit."""
    model = getattr(model, "estimator_", model)
    values = {name.rstrip("_"): getattr(model, name) for name in method.results}
    figures = (f"{k} {v}" if isinstance(v, str) else f"{k} {v:.6g}" for k, v in values.items())
    return ", ".join([method.title, *figures])


def summarize_clusters(labels: np.ndarray) -> dict[str, str]:
    """Return the summary lines with the cluster count and the largest clusters' sizes."""
    sizes = np.bincount(labels[labels >= 0])
    count, noise = np.count_nonzero(sizes), len(labels) - sizes.sum()
    largest = np.argsort(-sizes, kind="stable")[: min(count, _MAX_LISTED_CLUSTERS)]
    return {
        "Clusters": f"{count:,}" + (f", and {noise:,} rows of noise" if noise else ""),
        "Largest": ", ".join(f"{sizes[label]:,} (#{label})" for label in largest) or "none",
    }
