"""`iadgpu train` and `iadgpu predict`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import r2_score
from sklearn.pipeline import Pipeline

from iadgpu import io
from iadgpu._saving import read_model, write_model
from iadgpu.cli import _auto_k, _summary, _survey
from iadgpu.cli._categories import match_categories, read_classes, read_literals
from iadgpu.cli._commands.cluster import write_result
from iadgpu.cli._context import RunSettings, time_call
from iadgpu.cli._geography import Projection, project_coordinates
from iadgpu.cli._input import InputSource, choose_columns, plan_preprocessing
from iadgpu.cli._methods import Method, make_estimator
from iadgpu.io._atomic import check_destination
from iadgpu.io._cloud import PREDICTION, format_names, is_numeric, is_present
from iadgpu.io._registry import takes_any_column
from iadgpu.io._table.selection import PROBABILITY_PREFIX, SCORE_PREFIX, TableCloud


def train_file(
    run: RunSettings,
    source: InputSource,
    method: Method,
    options: dict[str, Any],
    target: str | None,
    path: Path,
) -> None:
    """Fit a model to a file. With an encoder, what is saved is a `Pipeline`."""
    check_destination(path, source=source.file)
    if is_auto := options.get("n_clusters") == "auto":
        method = _auto_k.prefer_weighted_matrix(method, options)
    # The report merges spellings of a category, and `-k auto` must give its segments.
    cloud, y, target_names = source.read() if is_auto else source.read(exact_case=True), None, []
    if target is not None:
        if len(target_names := list(cloud.select([target]))) > 1:
            raise ValueError(f"--target takes one column, but {target} has {len(target_names)}")
        target = target_names[0]
    columns = choose_columns(cloud, source, target_names, options.get("metric"))
    encoder, options, lines = plan_preprocessing(columns, source, method, options)
    if "cp" in method.options and "ccp_alpha" not in options:
        options = {"cp": "cv"} | options
    estimator = make_estimator(method, options, run.seed)
    X = project_coordinates(columns.data, columns.projection)
    if target is not None:
        has_target, y = _read_target(cloud, source, target, estimator)
        if columns.rows is not None:
            y, has_target = (
                y[np.isin(np.flatnonzero(has_target), columns.rows)],
                has_target[columns.rows],
            )
        X, lines["Target"] = getattr(X, "iloc", X)[has_target], target
        if len(y) < len(has_target):
            lines["Target"] += f"; {len(has_target) - len(y):,} row(s) without it are left out"
    model = Pipeline([("encoder", encoder), ("model", estimator)]) if encoder else estimator
    if is_auto and options.get("metric") == "precomputed":
        model = estimator = _auto_k.choose_estimator(method, options, run.seed, X)
    elif is_auto:
        scale = _auto_k.get_segmentation_scale(columns, source)
        model, X, plan_lines = _auto_k.choose_model(method, options, run.seed, X, encoder, scale)
        estimator, lines = model, lines | plan_lines
    run.print_summary(**columns.lines, **lines, Device=run.device)
    seconds = time_call(lambda: model.fit(X, y))
    run.print_summary(Method=_summary.format_method(method, estimator), Time=seconds)
    if "cv" in (options.get("cp"), options.get("ccp_alpha")):
        run.print_summary(Pruning=f"by cross-validation, to {estimator.get_n_leaves():,} leaves")
    if y is None:
        outliers = _auto_k.describe_outliers(model, X, columns.names, columns.rows)
        run.print_summary(
            **_summary.summarize_clusters(estimator.labels_), **_auto_k.summarize_outliers(outliers)
        )
    else:
        run.print_summary(
            Score=f"{_format_score(estimator, y, model.predict(X))} on the rows that it learnt from"
        )
    save_model(model, path, columns.names, target, columns.projection)
    run.print_summary(Output=f"{path} (the model)")


def save_model(
    model: Any, path: Path, names: list[str], target: str | None, projection: Projection | None
) -> None:
    """Save `model` with the notes that `predict` needs, after emptying its training labels."""
    last_step = model[-1] if isinstance(model, Pipeline) else model
    for estimator in last_step, getattr(last_step, "estimator_", last_step):
        # Labels make the file grow with the input. Keep them only where `predict` needs them.
        if hasattr(estimator, "labels_") and not hasattr(estimator, "_training_rows"):
            estimator.labels_ = estimator.labels_[:0]
    if not projection:  # An automatic model may omit uninformative columns.
        names = list(getattr(model, "feature_names_in_", names))
    notes: dict[str, Any] = {"columns": names, "target": target}
    write_model(model, path, notes | ({"projection": projection} if projection else {}))


def _read_target(
    cloud: io.Cloud, source: InputSource, name: str, estimator: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask of the rows that have a target, and their targets."""
    if not is_regressor(estimator):
        is_categorical = name in source.read_options.get("categorical", ())
        return read_classes(cloud, name, source.read_options.get("missing", ()), is_categorical)
    if not is_numeric(values := cloud.frame([name])[name].to_numpy()):
        raise ValueError(f"regression needs numbers, but {name} holds text; see --numeric")
    return is_present(values), values[is_present(values)]


def _format_score(estimator: Any, expected: np.ndarray, predicted: np.ndarray) -> str:
    if is_regressor(estimator):
        return f"R² {r2_score(expected, predicted):.4f}"
    return f"accuracy {np.mean(expected == predicted):.2%}"


def _format_recalls(expected: np.ndarray, predicted: np.ndarray) -> str:
    """Return the recall and the size of each class that occurs in `expected`."""
    sizes = Counter(expected.tolist())
    correct_counts = Counter(expected[expected == predicted].tolist())
    recalls = [
        f"{name} {correct_counts[name] / sizes[name]:.2%} of {sizes[name]:,}"
        for name in sorted(sizes, key=lambda name: (isinstance(name, str), name))
    ]
    return format_names(recalls, 100)


def _prepare_scores(estimator: Any, kind: str) -> tuple[str, list[str]]:
    """Return the method that computes `kind`, "scores" or "probabilities", and its column names."""
    name = type(estimator).__name__
    if not is_classifier(estimator):
        raise ValueError(f"--{kind} needs a classifier, but the model is a {name}")
    if hasattr(estimator, "predict_proba"):
        return "predict_proba", [f"{PROBABILITY_PREFIX}{label}" for label in estimator.classes_]
    if kind == "probabilities":
        raise ValueError(f"an {name} has no probabilities; --scores writes its decision values")
    estimator.set_params(decision_function_shape="ovr")
    classes = estimator.classes_[1:] if len(estimator.classes_) == 2 else estimator.classes_
    return "decision_function", [f"{SCORE_PREFIX}{label}" for label in classes]


def predict_file(
    run: RunSettings, path: Path, source: InputSource, output: Path | None, score_kind: str | None
) -> None:
    """Apply a saved model. If the file has the target's column too, the model is scored.

    With a `score_kind` of "scores" or "probabilities", the output has a column for each class.
    """
    model, notes = read_model(path)
    first_step, last_step = (model[0], model[-1]) if isinstance(model, Pipeline) else (model, model)
    if not hasattr(last_step, "predict"):
        raise io.FileError(path, f"a {type(last_step).__name__} does not predict")
    names = notes.get("columns") or list(getattr(first_step, "feature_names_in_", [])) or None
    metric = getattr(first_step, "_metric", None)
    schema = getattr(first_step, "_schema", None) or (metric and metric.schema)
    levels = (
        {n: c for n, c in zip(names, schema.categories, strict=True) if c}
        if names and schema
        else {}
    )
    cloud = source.read(exact_case=True)
    present = {column for field in cloud.fields for column in cloud.columns(field)}
    if absent := [name for name in names or () if name not in present]:
        raise io.FileError(source.file, f"the model needs the column(s) {format_names(absent, 40)}")
    # The model, not the appearance of these rows, determines which columns are numeric.
    if isinstance(cloud, TableCloud):
        fields = [name for name in names or () if name in cloud.fields]
        numeric = [n for n in fields if n not in levels and not is_numeric(cloud.fields[n])]
        if numeric:
            cloud = source.read(exact_case=True, numeric=numeric)
    is_supervised = is_classifier(last_step) or is_regressor(last_step)
    column_name = PREDICTION if is_supervised else io.LABEL
    score_method, score_names = _prepare_scores(last_step, score_kind) if score_kind else ("", [])
    if output:
        check_destination(output, source=path)
        if score_names:
            io.check_output(cloud, output, dict.fromkeys(score_names, np.float64))
        io.check_output(cloud, output, column_name)
        has_integer_output = not is_supervised or (
            is_classifier(last_step) and last_step.classes_.dtype.kind in "iu"
        )
        if not (has_integer_output or takes_any_column(output)):
            raise io.FileError(output, "this format stores only integers; write .npz or a table")

    lines = {
        "Model": f"{path} ({type(last_step).__name__})",
        "Input": str(source.file),
        "Rows": f"{len(cloud):,}",
    }
    rows = _survey.find_valid_indices(cloud, names)
    lines |= _survey.describe_invalid_rows(cloud, rows)
    missing = source.read_options.get("missing", ())
    if hasattr(first_step, "feature_names_in_"):
        X, unseen = _build_frame(cloud, names or [], levels, missing)
        X = project_coordinates(X if rows is None else X.iloc[rows], notes.get("projection"))
        if unseen:
            lines["Unseen"] = f"categories not seen in training: {format_names(unseen)}"
    else:
        X = cloud.features(names, rows=rows)[0]
    run.print_summary(**lines, Device=run.device)
    predicted = model.predict(X)
    if not is_supervised:
        run.print_summary(**_summary.summarize_clusters(predicted))
    elif (target := notes.get("target")) in cloud.fields:
        expected = cloud.fields[target]
        has_target = is_present(expected)
        if is_classifier(last_step):
            cells = read_literals(cloud, target, missing)
            expected, unseen = match_categories(cells, last_step.classes_.tolist())
            has_target |= np.array([c is not None and c not in unseen for c in expected.tolist()])
        if rows is not None:
            expected, has_target = expected[rows], has_target[rows]
        if has_target.any() and (is_classifier(last_step) or is_numeric(expected)):
            score = _format_score(last_step, expected[has_target], predicted[has_target])
            run.print_summary(Score=f"{score} against {target}")
            if is_classifier(last_step):
                run.print_summary(
                    Recall=_format_recalls(expected[has_target], predicted[has_target])
                )
    predicted = _survey.scatter_rows(predicted, rows, len(cloud))
    if not (output and score_names):
        return write_result(run, cloud, predicted, output, column_name)
    added = {column_name if takes_any_column(output) else io.LABEL: predicted}
    scores = getattr(model, score_method)(X).reshape(-1, len(score_names))
    for name, values in zip(score_names, scores.T, strict=True):
        added[name] = _survey.scatter_rows(values, rows, len(cloud))
    io.write(cloud, added, output)
    run.print_summary(Output=f"{output} (with {format_names(added)})")


def _build_frame(
    cloud: io.Cloud, names: list[str], levels: dict[str, list[Any]], missing: Sequence[str]
) -> tuple[Any, list[str]]:
    """Return the columns `names` with categories as `levels` spells them, and the unseen ones."""
    import pandas

    numeric = [name for name in names if name not in levels]
    columns, unseen = dict(cloud.frame(numeric).items()) if numeric else {}, []
    for name, categories in levels.items():
        cells, unmatched = match_categories(read_literals(cloud, name, missing), categories)
        columns[name] = pandas.Series(cells, dtype=object)
        unseen += [f"{name}={cell}" for cell in unmatched]
    return pandas.DataFrame({name: columns[name] for name in names}), unseen
