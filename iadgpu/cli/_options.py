"""Groups of options that several commands share, and the parsing of their values."""

import csv
import inspect
import json
import re
from collections.abc import Callable
from enum import StrEnum
from typing import Annotated, Any

from typer import BadParameter, Option

DeviceName = StrEnum("DeviceName", ["auto", "cpu", "cuda"])
ScaleName = StrEnum("ScaleName", ["auto", "zscore", "range", "log", "rank", "robust", "none"])


def _text_option(help: str, metavar: str | None = None) -> Any:
    return Annotated[str | None, Option(help=help, metavar=metavar)]


def _integer_option(help: str, minimum: int = 1) -> Any:
    return Annotated[int | None, Option(help=help, min=minimum, metavar="N")]


def _float_option(help: str) -> Any:
    return Annotated[float | None, Option(help=help, metavar="X")]


def _repeated_option(flag: str, help: str, metavar: str) -> Any:
    return Annotated[list[str] | None, Option(flag, help=f"{help} Repeatable.", metavar=metavar)]


# Each option's annotation, and its default if that is not None.
OptionGroup = dict[str, Any]

CLUSTER_OPTIONS: OptionGroup = {
    "n_clusters": Annotated[
        str | None,
        Option(
            "-k",
            "--n-clusters",
            metavar="K|auto",
            help="The number of clusters. auto, for any method, prepares a table as the report "
            "does and searches up to 200. [default: the method's own]",
        ),
    ],
    "init": _text_option("kmeans, kmedians: k-means++ (default), random, first or farthest."),
    "n_init": _integer_option("kmeans, kmedians: starts, of which the best is kept."),
    "max_iter": _integer_option("kmeans, kmedians, medoids: maximum iterations per start."),
    "tol": _float_option("kmeans, kmedians: stop when the centres move less than this."),
    "algorithm": _text_option("kmeans: lloyd (default), macqueen, online or hartigan-wong."),
    "radius": _text_option("clump: the spheres' radius, in the units of the columns.", "R|auto"),
    "start": _text_option("clump: densest (default), first or random row to start from."),
    "eps": _text_option("dbscan: the radius of a neighbourhood.", "E|auto"),
    "min_samples": _integer_option(
        "dbscan, hdbscan: points near a core point. [default: 5, or for hdbscan a given "
        "--min-cluster-size]"
    ),
    "min_cluster_size": _integer_option(
        "Smaller groups are not clusters; for dbscan and hdbscan they are noise. hdbscan chooses "
        "it from the data by default."
    ),
    "assign_noise": Annotated[
        bool | None, Option("--assign-noise", help="hdbscan: noise joins the nearest cluster.")
    ],
    "resolution": _float_option("leiden: higher values give more clusters. [default: 3]"),
    "linkage": _text_option(
        "agglomerative: ward (default), single, complete, average, weighted, centroid, median, "
        "flexible or kolmogorov."
    ),
    "distance_threshold": _float_option(
        "agglomerative, diana: cut below this height instead of at -k."
    ),
    "beta": _float_option("The flexible linkage's β. [default: -0.25]"),
    "coefficients": _text_option("All four of its coefficients instead.", "AI,AJ,B,G"),
    "tau": _float_option("The kolmogorov linkage's exponent."),
    "sample_size": _integer_option("clara, cure, rock: the rows of a sample."),
    "threshold": _float_option(
        "birch: a subcluster's radius. wavecluster: a dense cell's fraction."
    ),
    "shrink": _float_option("cure: how far representatives move to the mean. [default: 0.7]"),
    "theta": _float_option("rock: the similarity of neighbours. [default: from the data]"),
    "n_neighbors": _integer_option("chameleon, leiden: each row's neighbours in the graph."),
    "cell_size": _float_option("wavecluster: the side of a cell. [default: from the data]"),
    "level": _integer_option("wavecluster: each level doubles the cells' side. [default: 1]"),
    "noise": Annotated[bool | None, Option("--noise", help="wavecluster: sparse cells get -1.")],
    "metric": _text_option(
        "The distance. [default: euclidean; cosine for leiden; gower for mixed tables if allowed]"
    ),
    "metric_params": _repeated_option("--metric-param", "Such as p=3 or w=1,1,4.", "NAME=VALUE"),
    "params": _repeated_option("--param", "Any other parameter of the estimator.", "NAME=VALUE"),
}
SUPERVISED_OPTIONS: OptionGroup = {
    "C": Annotated[float | None, Option("-C", help="svm: the penalty for errors. [default: 1]")],
    "kernel": _text_option("svm: rbf (default), linear, poly or sigmoid."),
    "gamma": _float_option("svm: the kernel's coefficient. [default: from the data]"),
    "max_depth": _integer_option("Trees: the maximum depth."),
    "cp": _text_option(
        "cart: rpart's complexity, 0 for no pruning, or cv to cross-validate. [default: cv]",
        "X|cv",
    ),
}
READ_OPTIONS: OptionGroup = {
    "array": _text_option("The array of an .npz file that holds the points. [default: X]"),
    "sheet": _text_option("The sheet of a workbook. [default: the largest]"),
    "encoding": _text_option("A text file's encoding, such as cp1251. [default: detected]"),
    "delimiter": _text_option("The character between cells, or tab. [default: detected]"),
    "decimal": _text_option("The decimal mark. [default: detected]", ".|,"),
    "header": _integer_option("The header's line from 1, or 0 for none. [default: detected]", 0),
    "skip_lines": _text_option("Lines that are not records, such as units: 2,40-42.", "LIST"),
    "keep_lines": _text_option(
        "Lines that are records, though they look like totals or notes.", "LIST"
    ),
    "quote": _text_option(
        'none reads quotes as text; " accepts any quoted lines as one cell.', '"|none'
    ),
    "exact_case": Annotated[
        bool | None, Option("--exact-case", help="Keep categories such as north and North apart.")
    ],
    "missing": _repeated_option(
        "--missing", "An additional missing-value marker, such as -999.", "TEXT"
    ),
}
COLUMN_OPTIONS: OptionGroup = {
    "columns": _text_option(
        "Names, indices from 0 or ranges: x,y,intensity or 0-2. [default: the coordinates, or a "
        "table's columns but for identifiers, constants, dates and free text]",
        "LIST",
    ),
    "exclude": _text_option("Columns to leave out.", "LIST"),
    "categorical": _text_option("Numeric columns to treat as categorical.", "LIST"),
    "numeric": _text_option("Columns that are numbers, even if written like 0900.", "LIST"),
    "scale": (
        Annotated[ScaleName, Option(help="auto standardises a table, but not coordinates.")],
        ScaleName.auto,
    ),
}
RUN_OPTIONS: OptionGroup = {
    "device": (
        Annotated[DeviceName, Option(help="auto takes the GPU if it works, else the CPU.")],
        DeviceName.auto,
    ),
    "threads": _integer_option("CPU threads. [default: all]"),
    "memory_limit": _text_option("Working memory, such as 2GB. Larger input is streamed.", "SIZE"),
    "seed": (
        Annotated[
            int, Option(min=0, max=2**32 - 1, metavar="N", help="Seeds every random choice.")
        ],
        0,
    ),
    "quiet": (
        Annotated[bool, Option("--quiet", "-q", help="No progress bar and no summary.")],
        False,
    ),
}


def add_options(*groups: OptionGroup) -> Callable[[Any], Any]:
    """Give a command the options of `groups`, which it receives as `**values`."""

    def decorate(command: Any) -> Any:
        *parameters, _ = inspect.signature(command).parameters.values()
        for name, entry in (pair for group in groups for pair in group.items()):
            annotation, default = entry if isinstance(entry, tuple) else (entry, None)
            keyword = inspect.Parameter.KEYWORD_ONLY
            parameters.append(
                inspect.Parameter(name, keyword, default=default, annotation=annotation)
            )
            command.__annotations__[name] = annotation
        command.__signature__ = inspect.Signature(parameters)
        return command

    return decorate


def parse_values(values: dict[str, Any]) -> dict[str, Any]:
    """Return the option `values` with their text parsed into numbers, lists and dicts."""
    parsers: dict[str, Callable[[Any], Any]] = {
        "n_clusters": _parse_cluster_count,
        "radius": lambda text: _parse_number_or_keyword(text, "--radius", "auto"),
        "eps": lambda text: _parse_number_or_keyword(text, "--eps", "auto"),
        "cp": lambda text: _parse_number_or_keyword(text, "--cp", "cv"),
        "coefficients": _parse_coefficients,
        "metric_params": lambda texts: dict(map(_parse_metric_param, texts)) or None,
        "params": lambda texts: dict(map(_parse_param, texts)),
        "delimiter": lambda text: "\t" if text in ("tab", "\\t") else text,
        "memory_limit": _parse_size,
        **dict.fromkeys(["columns", "exclude", "categorical", "numeric"], _parse_names),
        "skip_lines": lambda text: _parse_lines(text, "--skip-lines"),
        "keep_lines": lambda text: _parse_lines(text, "--keep-lines"),
    }
    return {k: v if v is None or k not in parsers else parsers[k](v) for k, v in values.items()}


def _parse_cluster_count(text: str) -> int | str:
    if text == "auto":
        return text
    if not re.fullmatch(r"\+?0*[1-9][0-9]{0,17}", text):
        raise BadParameter(f"{text!r} is neither auto nor an integer >= 1", param_hint="'-k'")
    return int(text)


def _parse_names(text: str) -> list[str]:
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True), [])]


def _parse_lines(text: str, flag: str) -> list[range]:
    return [range(first, last + 1) for first, last in parse_ranges(text, flag) or ()]


def _parse_size(text: str) -> float:
    if not (size := re.fullmatch(r"(\d+\.?\d*) ?([KMGT]?)(I?)B?", text.upper())):
        raise ValueError(f"--memory-limit takes a size such as 500MB or 2GiB, got {text!r}")
    return float(size[1]) * (1024 if size[3] else 1000) ** " KMGT".index(size[2] or " ")


def _parse_number_or_keyword(text: str, flag: str, keyword: str) -> float | str:
    try:
        return text if text == keyword else float(text)
    except ValueError:
        raise ValueError(f"{flag} takes a number or {keyword}, got {text!r}") from None


def _parse_param(text: str) -> tuple[str, Any]:
    """Parse NAME=VALUE, where VALUE is JSON or otherwise a string."""
    name, _, value = text.partition("=")
    try:
        return name, json.loads(
            {"True": "true", "False": "false", "None": "null"}.get(value, value)
        )
    except ValueError:
        return name, value


def _parse_coefficients(text: str) -> list[float]:
    try:
        return [float(cell) for cell in text.split(",")]
    except ValueError:
        raise ValueError(f"--coefficients takes four numbers with commas, got {text!r}") from None


def parse_ranges(text: str | None, flag: str) -> list[tuple[int, int]] | None:
    """Parse comma-separated integers and inclusive ranges into (first, last) pairs."""
    if text is None:
        return None
    result = []
    for part in text.split(","):
        span = re.fullmatch(r"(-?[0-9]+)(?:-([0-9]+))?", part.strip())
        if not span or int(span[1]) > int(span[2] or span[1]):
            raise ValueError(f"{flag} takes codes and ranges, as in 1,3-5; got {text!r}")
        result.append((int(span[1]), int(span[2] or span[1])))
    return result


def _parse_metric_param(text: str) -> tuple[str, Any]:
    """NAME=VALUE, where commas make VALUE a vector and semicolons make it a matrix."""
    name, _, value = text.partition("=")
    try:
        rows = [[float(cell) for cell in row.split(",")] for row in value.split(";")]
    except ValueError:
        raise ValueError(f"--metric-param takes NAME=NUMBERS, as in p=3, got {text!r}") from None
    return name, rows if ";" in value else rows[0] if "," in value else rows[0][0]
