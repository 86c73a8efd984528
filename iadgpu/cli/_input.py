"""From a file to an estimator's input: column selection, scaling and missing values."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from iadgpu import io
from iadgpu._core.memory import has_available_memory, is_memory_mapped
from iadgpu.cli._geography import Projection, describe_projection, find_projection
from iadgpu.cli._methods import Method
from iadgpu.cli._survey import describe_invalid_rows, find_valid_indices
from iadgpu.io._cloud import LARGE_BYTES, ReadOptions, format_names, is_numeric, is_present
from iadgpu.io._registry import is_table
from iadgpu.io._table.selection import TableCloud

SCALINGS = {
    "zscore": "z-scores",
    "range": "from 0 to 1",
    "log": "z-scores of logarithms",
    "rank": "z-scores of ranks",
    "robust": "by median and interquartile range",
    None: "none",
}
# Scaling, and missing cells.
GOWER_SUMMARY = "by range, in Gower's distance", "skipped pair by pair"

_TABLE_METRICS = ("gower", "hamming")
UNSCALED_METRICS = ("haversine", "jaccard", "precomputed")


class InputSource(NamedTuple):
    """An input file, with the options for reading it and selecting its columns."""

    file: Path
    read_options: dict[str, Any]
    columns: list[str] | None
    exclude: list[str]
    scale: str

    @classmethod
    def from_options(cls, file: Path, values: dict[str, Any]) -> Self:
        read_options = {
            name: values[name] for name in ReadOptions._fields if values.get(name) is not None
        }
        column_options = (
            values.get("columns"),
            values.get("exclude") or [],
            values.get("scale", "auto"),
        )
        return cls(file, read_options, *column_options)

    def read(self, **table_options: Any) -> io.Cloud:
        """Read the file. `table_options` are added to the user's if it is a table."""
        return io.read(
            self.file, **self.read_options | (table_options if is_table(self.file) else {})
        )


class SelectedColumns(NamedTuple):
    """The selected columns, unscaled: a matrix, or a DataFrame for a table."""

    data: Any
    names: list[str]
    text_names: list[str]  # the categorical columns
    missing_counts: dict[str, int]  # the missing-value count of each column that has any
    scale: str | None  # the scaling to use with a distance-based method
    lines: dict[str, str]  # summary lines, by heading
    projection: Projection | None = None  # to apply to `data` before anything else
    rows: np.ndarray | None = None  # the indices in the file of the rows of `data`; None for all


def choose_columns(
    cloud: io.Cloud,
    source: InputSource,
    target_names: Sequence[str] = (),
    metric: str | None = None,
) -> SelectedColumns:
    """Return the columns that `source` selects, except the target columns `target_names`."""
    excluded = list(cloud.select(source.exclude)) if source.exclude else []
    removed, requested, omitted = {*excluded, *target_names}, source.columns, {}
    if requested is None and isinstance(cloud, TableCloud):
        omitted = cloud.find_omitted(removed, is_supervised=bool(target_names))
        declared = {
            *source.read_options.get("categorical", ()),
            *source.read_options.get("numeric", ()),
        }
        requested = [name for name in cloud.fields if name not in omitted or name in declared]
    table = {k: v for k, v in cloud.select(requested).items() if k not in removed}
    if not table:
        raise io.FileError(cloud.path, "--exclude and --target leave no column; use --columns")
    names, text_names = (
        list(table),
        [name for name, values in table.items() if not is_numeric(values)],
    )
    if (rows := find_valid_indices(cloud, names)) is not None and is_table(source.file):
        table = {name: values[rows] for name, values in table.items()}
    # Any other NaN among points is an error, which `features` reports.
    checked_columns = table if is_table(source.file) else {}
    missing_counts = {
        name: count for name, values in checked_columns.items() if (count := _count_missing(values))
    }
    is_large = len(cloud) * len(names) * 4 > LARGE_BYTES
    if is_table(source.file) and (text_names or missing_counts or not is_large):
        data, type_summary = (
            cloud.frame(names, rows=rows),
            f"{len(names) - len(text_names)} of numbers, {len(text_names)} of categories",
        )
    else:
        data = cloud.features(names, rows=rows)[0]
        if is_memory_mapped(data) and has_available_memory(data, 3 * data.nbytes + 96 * len(data)):
            data = np.array(data)  # Several times faster than streaming it.
        type_summary = f"{len(names)} of {data.dtype.name}"
    lines = {"Input": str(source.file)} | ({"Read": "; ".join(cloud.notes)} if cloud.notes else {})
    lines |= {
        "Rows": f"{len(cloud):,}",
        **describe_invalid_rows(cloud, rows),
        "Columns": f"{format_names(names, 40 if hasattr(data, 'columns') else 8)} ({type_summary})",
    }
    omitted |= dict.fromkeys(excluded, "excluded")
    if reasons := [
        f"{k} ({reason})"
        for k, reason in omitted.items()
        if k not in table and k not in target_names
    ]:
        lines["Omitted"] = format_names(reasons, 40)
    projection = None
    if is_table(source.file) and (source.scale == "auto" or metric == "haversine"):
        projection = None if metric in _TABLE_METRICS else find_projection(table, metric)
    if projection:
        lines["Units"] = describe_projection(projection)
    scales = {"auto": None if projection or cloud.share_units(names) else "zscore", "none": None}
    scale = scales.get(source.scale, str(source.scale))
    return SelectedColumns(data, names, text_names, missing_counts, scale, lines, projection, rows)


def _count_missing(values: np.ndarray) -> int:
    return len(values) - int(np.count_nonzero(is_present(values)))


class PreprocessingPlan(NamedTuple):
    """The preprocessing and estimator options for a set of columns."""

    encoder: Any  # an unfitted TableEncoder, or None for no preprocessing
    options: dict[str, Any]
    lines: dict[str, str]


def plan_preprocessing(
    columns: SelectedColumns, source: InputSource, method: Method, options: dict[str, Any]
) -> PreprocessingPlan:
    """Return the preprocessing of `columns`. Categories are encoded unless `method` accepts
    them.
    """
    from iadgpu.preprocessing import TableEncoder

    if method.tables == "gower" and columns.text_names:
        options = {"metric": "gower"} | options
    metric, scale, encoder = options.get("metric"), columns.scale, None
    if method.tables == "native" or metric in _TABLE_METRICS:
        if source.scale not in ("auto", "none"):
            raise ValueError(f"--scale has no effect on {metric or method.title}")
        by_method = "not needed", f"handled by {method.title}"
        scaling, imputation = GOWER_SUMMARY if metric == "gower" else by_method
    else:
        scale = None if source.scale == "auto" and metric in UNSCALED_METRICS else scale
        if scale or columns.text_names or columns.missing_counts:
            encoder = TableEncoder(scale)
        scaling = SCALINGS[scale]
        scaling += "; categories as indicators" * bool(columns.text_names)
        scaling += "; radii and distances are in these units" * bool(scale and method.required)
        imputation = "numbers take their column's mean, and categories no indicator"
    lines = {"Scaling": scaling} if is_table(source.file) or scale else {}
    if columns.missing_counts:
        lines["Missing"] = f"{describe_missing(columns)}: {imputation}"
    return PreprocessingPlan(encoder, options, lines)


def describe_missing(columns: SelectedColumns) -> str:
    """Return the number of missing values and the names of their columns, as text."""
    counts = columns.missing_counts
    return f"{sum(counts.values()):,} cell(s), in {format_names(counts)}"
