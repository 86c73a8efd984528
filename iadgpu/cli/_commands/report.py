"""`iadgpu report`."""

import os
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

from iadgpu import config_context, io
from iadgpu._report.analysis import analyze_table
from iadgpu._report.page import render_page
from iadgpu.cli import _auto_k, _summary, _survey
from iadgpu.cli._commands.models import save_model
from iadgpu.cli._context import RunSettings
from iadgpu.cli._geography import project_coordinates
from iadgpu.cli._input import (
    UNSCALED_METRICS,
    InputSource,
    SelectedColumns,
    choose_columns,
    plan_preprocessing,
)
from iadgpu.cli._methods import Method
from iadgpu.io._atomic import check_destination, open_atomic
from iadgpu.io._cloud import is_numeric
from iadgpu.io._table.selection import TableCloud

_MAX_COLUMNS = 300  # The page has a line for each, in several tables.


class ReportPaths(NamedTuple):
    """The output paths, named as their options."""

    output: Path
    labels: Path | None
    model: Path | None


def report_file(
    run: RunSettings,
    source: InputSource,
    method: Method,
    options: dict[str, Any],
    paths: ReportPaths,
) -> None:
    """Analyse a file, and write the page and the requested labels and model."""
    _check_arguments(source, method, options, paths)
    columns = choose_columns(cloud := source.read(), source)
    if len(columns.names) > _MAX_COLUMNS:
        raise ValueError(
            f"a report takes {_MAX_COLUMNS} columns, not {len(columns.names):,}; use --columns"
        )
    if paths.labels:
        io.check_output(cloud, paths.labels)
    k = None if options.get("n_clusters") == "auto" else options.get("n_clusters")
    method = _auto_k.prefer_weighted_matrix(method, options)
    _, options, preparation = plan_preprocessing(columns, source, method, options)
    override = _auto_k.make_override(method, options, run.seed)
    run.print_summary(**columns.lines, Device=run.device)

    with config_context(progress=False):  # The analysis is many short fits.
        table = cloud.frame(columns.names, rows=columns.rows)
        table = project_coordinates(table, columns.projection)
        analysis = analyze_table(
            table,
            _read_excluded_columns(cloud, columns),
            scale=_auto_k.get_segmentation_scale(columns, source),
            k=k,
            method=override,
            seed=run.seed,
        )
        preparation |= _auto_k.describe_plan(analysis.plan, override)
        outliers = _auto_k.describe_outliers(analysis.model, table, columns.names, columns.rows)
        page = render_page(
            analysis,
            source.file.name,
            columns.lines | preparation | {"Input": source.file.name},
            {_name_record(cloud, index): values for index, values in outliers.items()},
        )
    with open_atomic(paths.output) as stream:
        stream.write(page.encode())
    run.print_summary(
        **preparation,
        **_auto_k.summarize_outliers(outliers),
        Method=analysis.method,
        **_summary.summarize_clusters(analysis.model.labels_),
        Verdict=analysis.structure.verdict,
        Output=str(paths.output),
    )
    if paths.labels:
        labels = _survey.scatter_rows(analysis.model.labels_, columns.rows, len(cloud))
        io.write(cloud, labels, paths.labels)
        run.print_summary(Labels=str(paths.labels))
    if paths.model:
        save_model(analysis.model, paths.model, columns.names, None, columns.projection)
        run.print_summary(Model=str(paths.model))


def _check_arguments(
    source: InputSource, method: Method, options: dict[str, Any], paths: ReportPaths
) -> None:
    if paths.output.suffix.lower() not in (".html", ".htm"):
        raise io.FileError(paths.output, "a report's name must end in .html")
    if paths.model and not method.predicts:
        raise ValueError(f"--model needs a method that predicts, but {method.title} does not")
    if (metric := options.get("metric")) in UNSCALED_METRICS:
        raise ValueError(f"a report cannot use --metric {metric}; use iadgpu cluster")
    given = {name: path for name, path in paths._asdict().items() if path}
    for path in given.values():
        check_destination(path, source=source.file)
    for (first, path), (second, other) in combinations(given.items(), 2):
        if os.path.realpath(path) == os.path.realpath(other):
            raise io.FileError(path, f"--{first} and --{second} name the same file")


def _read_excluded_columns(cloud: io.Cloud, columns: SelectedColumns) -> Any:
    """Return the DataFrame of the usable columns that are not clustered, or None."""
    names = [
        name
        for name, values in cloud.fields.items()
        if name not in (*columns.names, *cloud.faults)
        and values.ndim == 1
        and cloud.left_out.get(name, "not a coordinate") == "not a coordinate"
        and (is_numeric(values) or values.dtype.hasobject)
    ]
    return cloud.frame(names, rows=columns.rows) if names else None


def _name_record(cloud: io.Cloud, index: int) -> str:
    """Return the number of a record from 1, with its identifier if the table has one."""
    for name, reason in cloud.left_out.items():
        if reason == "an identifier" and isinstance(cloud, TableCloud):
            return f"{index + 1} ({name} {cloud.read_text(name)[index]})"
    return str(index + 1)
