"""`iadgpu cluster`: check what can be checked, then cluster, write and report."""

import os
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from iadgpu import io
from iadgpu.cli import _auto_k, _plot, _summary, _survey
from iadgpu.cli._context import RunSettings, time_call
from iadgpu.cli._geography import project_coordinates
from iadgpu.cli._input import (
    InputSource,
    SelectedColumns,
    choose_columns,
    describe_missing,
    plan_preprocessing,
)
from iadgpu.cli._methods import Method, make_estimator
from iadgpu.io._atomic import check_destination, open_atomic
from iadgpu.io._cloud import format_names
from iadgpu.io._table.csv_writer import check_table, write_table
from iadgpu.pointcloud._voxels import Voxels, compute_voxels


class ClusterJob(NamedTuple):
    """The method, its options and the settings of one clustering."""

    method: Method
    options: dict[str, Any]
    run: RunSettings
    plot: Path | None


class RowOptions(NamedTuple):
    """The options that change which rows are clustered."""

    classes: _survey.ClassFilter | None
    voxel: float | None
    transpose: bool


class OutputPaths(NamedTuple):
    """The output paths, named as their options."""

    output: Path | None
    objects: Path | None
    schedule: Path | None


def cluster_file(
    job: ClusterJob, source: InputSource, selection: RowOptions, outputs: OutputPaths
) -> None:
    """Cluster the rows of a file. All input and output paths are validated before the fit."""
    _check_outputs(job, source.file, outputs)
    if any([selection.classes, selection.voxel, outputs.objects]) and (
        job.options.get("metric") == "precomputed" or selection.transpose
    ):
        conflict = "--transpose" if selection.transpose else "precomputed distances"
        raise ValueError(f"--classes, --voxel and --objects need points, not {conflict}")
    columns = choose_columns(cloud := source.read(), source, metric=job.options.get("metric"))
    if selection.transpose:
        return _cluster_columns(job, source, columns, outputs)
    if outputs.output:
        io.check_output(cloud, outputs.output)
    if job.options.get("n_clusters") == "auto":
        job = job._replace(method=_auto_k.prefer_weighted_matrix(job.method, job.options))
    encoder, options, lines = plan_preprocessing(columns, source, job.method, job.options)
    lines, data, rows = columns.lines | lines, columns.data, columns.rows
    if selection.classes:
        valid = np.arange(len(cloud)) if rows is None else rows
        is_chosen = np.isin(
            valid, _survey.select_class_rows(cloud, selection.classes), kind="table"
        )
        if not is_chosen.any():
            raise ValueError("every point of the chosen classes is withheld or lacks a value")
        data, rows = getattr(data, "iloc", data)[is_chosen], valid[is_chosen]
        excluded_count = len(cloud) - len(rows)
        lines["Chosen"] = (
            f"{len(rows):,}; the other {excluded_count:,} get the label {_survey.EXCLUDED_LABEL}"
        )
    X = project_coordinates(data, columns.projection)
    model = voxels = None
    has_rows = selection.voxel is None and options.get("metric") != "precomputed"
    if options.get("n_clusters") == "auto" and has_rows:
        scale = _auto_k.get_segmentation_scale(columns, source)
        model, X, plan_lines = _auto_k.choose_model(
            job.method, options, job.run.seed, X, encoder, scale
        )
        lines |= plan_lines
    elif encoder:
        X = encoder.fit_transform(X)
    if selection.voxel is not None:
        if columns.text_names or (columns.missing_counts and not encoder):
            raise ValueError("--voxel needs numeric columns without missing values")
        voxels = compute_voxels(_survey.to_float_rows(np.asarray(X)), selection.voxel, "--voxel")
        lines["Voxels"] = f"{len(voxels.counts):,} of size {selection.voxel:g}"
    model, labels = _fit_and_label(job._replace(options=options), lines, X, voxels, model)
    outliers = _auto_k.describe_outliers(model, X, columns.names, rows)
    job.run.print_summary(**_auto_k.summarize_outliers(outliers))
    model = getattr(model, "estimator_", model)

    all_labels = _survey.scatter_rows(labels, rows, len(cloud))
    write_result(job.run, cloud, all_labels, outputs.output, io.LABEL)
    if outputs.objects:
        points, names = _encode_matrix(data, columns, None)
        write_table(outputs.objects, _survey.compute_object_table(points, labels, names))
        job.run.print_summary(Objects=str(outputs.objects))
    if outputs.schedule:
        rows = np.setdiff1d(np.arange(len(cloud)) if rows is None else rows, list(outliers))
        _write_schedule(job, model, rows[voxels.first_rows] if voxels else rows, outputs.schedule)
    if job.plot:
        is_untransformed = not (
            encoder or columns.text_names or columns.missing_counts or columns.projection
        )
        points, names = _encode_matrix(
            data, columns, columns.scale if len(columns.names) > 2 else None
        )
        is_untransformed &= not columns.scale
        _save_plot(
            job,
            points,
            getattr(model, "cluster_centers_", None) if is_untransformed else None,
            labels,
            names,
        )


def write_result(
    run: RunSettings, cloud: io.Cloud, values: np.ndarray, path: Path | None, name: str
) -> None:
    """Write the input with column `name` added if there is a `path`, and print the outcome."""
    if path is None:
        return run.print_summary(Output="none; -o FILE saves the labels")
    io.write(cloud, values, path, name)
    name = name if path.suffix.lower() not in (".las", ".laz", ".ply") else io.LABEL
    content = "the labels" if path.suffix.lower() == ".npy" else f"the input with {name}"
    run.print_summary(Output=f"{path} ({content})")


def _cluster_columns(
    job: ClusterJob, source: InputSource, columns: SelectedColumns, outputs: OutputPaths
) -> None:
    """Cluster the columns. Unit-length z-scores with correlation r are √(2·(1 − r)) apart."""
    output = outputs.output
    if output and output.suffix.lower() != ".npy":
        check_table(output, source.file)
    if columns.text_names and (source.columns or columns.text_names == columns.names):
        raise ValueError(
            f"--transpose needs numbers, but {format_names(columns.text_names)} hold(s) text"
        )
    lines, data = dict(columns.lines), columns.data
    if columns.text_names:
        data = data.drop(columns=columns.text_names)
        lines["Omitted"] = ", ".join(
            [
                *filter(None, [lines.get("Omitted")]),
                *(f"{name} (not numbers)" for name in columns.text_names),
            ]
        )
    scale = "zscore" if source.scale == "auto" else columns.scale
    X, names = _encode_matrix(
        data,
        columns._replace(names=[n for n in columns.names if n not in columns.text_names]),
        scale,
    )
    lines["Scaling"] = (
        "z-scores of unit length: distances are √(2·(1 − r))"
        if scale == "zscore"
        else scale or "none"
    )
    if columns.missing_counts:
        lines["Missing"] = f"{describe_missing(columns)}: numbers take their column's mean"
    model, labels = _fit_and_label(
        job, lines, X := X.T / (max(len(X) - 1, 1) ** 0.5 if scale == "zscore" else 1), None
    )
    members = {
        f"#{c}": format_names(np.array(names)[labels == c].tolist(), 40)
        for c in np.unique(labels)[:40]
    }
    job.run.print_summary(**members)
    if output and output.suffix.lower() == ".npy":
        with open_atomic(output) as stream:
            np.save(stream, labels)
    elif output:
        write_table(output, {"column": np.array(names), io.LABEL: labels})
    job.run.print_summary(Output=str(output or "none; -o FILE.csv saves the labels"))
    if outputs.schedule:
        _write_schedule(job, model, np.array(names), outputs.schedule)
    _save_plot(job, X, None, labels, [f"row {i}" for i in range(X.shape[1])])


def _encode_matrix(
    data: Any, columns: SelectedColumns, scale: str | None
) -> tuple[np.ndarray, list[str]]:
    from iadgpu.preprocessing import TableEncoder

    if not (scale or columns.text_names or columns.missing_counts):
        return np.asarray(data), columns.names
    encoder = TableEncoder(scale)
    return encoder.fit_transform(data), encoder.get_feature_names_out(columns.names).tolist()


def _check_outputs(job: ClusterJob, file: Path, outputs: OutputPaths) -> None:
    if outputs.schedule and not job.method.is_hierarchy:
        raise ValueError("--schedule is for --method agglomerative or diana")
    paths = {name: path for name, path in (outputs._asdict() | {"plot": job.plot}).items() if path}
    for (first, path), (second, other) in combinations(paths.items(), 2):
        if os.path.realpath(path) == os.path.realpath(other):
            raise io.FileError(path, f"--{first} and --{second} name the same file")
    if outputs.output:
        check_destination(outputs.output, source=file)
    for table in filter(None, [outputs.objects, outputs.schedule]):
        check_table(table, file)
    if job.plot:
        _plot.check_path(job.plot, file)


def _fit_and_label(
    job: ClusterJob, lines: dict[str, str], X: Any, voxels: Voxels | None, model: Any = None
) -> tuple[Any, np.ndarray]:
    """Fit `model`, by default the job's, and print its summary. Return it and the labels of `X`."""
    X = voxels.centroids if voxels else X
    if model is None:
        is_auto = job.options.get("n_clusters") == "auto"
        arguments = job.method, job.options, job.run.seed
        model = _auto_k.choose_estimator(*arguments, X) if is_auto else make_estimator(*arguments)
    weights = {"sample_weight": voxels.counts} if voxels and job.method.takes_weights else {}
    job.run.print_summary(**lines, Device=job.run.device)
    seconds = time_call(lambda: model.fit(X, **weights))
    labels = model.labels_[voxels.inverse] if voxels else model.labels_
    job.run.print_summary(
        Method=_summary.format_method(job.method, model),
        Time=seconds,
        **_summary.summarize_clusters(labels),
    )
    return model, labels


def _write_schedule(job: ClusterJob, model: Any, names: np.ndarray, path: Path) -> None:
    """Write the merge schedule, identifying each cluster by the entry of `names` for its first
    row.
    """
    from iadgpu.cluster import merge_schedule

    table = merge_schedule(model.linkage_matrix_)
    columns = {name: table[name] for name in table.dtype.names or ()}
    write_table(path, columns | {side: names[table[side]] for side in ("first", "second")})
    job.run.print_summary(Schedule=str(path))


def _save_plot(
    job: ClusterJob, X: np.ndarray, centers: Any, labels: np.ndarray, names: list[str]
) -> None:
    if job.plot:
        _plot.save_clusters(job.plot, X, labels, centers, names, job.method.title)
        job.run.print_summary(Picture=str(job.plot))
