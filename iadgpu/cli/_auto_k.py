"""`-k auto`, and the summary lines on an automatic preparation, which the report shares."""

from typing import Any

import numpy as np

from iadgpu import config_context, quality
from iadgpu._report.model import MethodOverride, make_segment_model, plan_for_method
from iadgpu._report.segmentation import (
    MIN_ROWS,
    SegmentationPlan,
    find_inlier_indices,
)
from iadgpu._table import is_frame, take_table_rows
from iadgpu.cli._input import SCALINGS, UNSCALED_METRICS, InputSource, SelectedColumns
from iadgpu.cli._methods import Method, make_estimator
from iadgpu.cluster import RobustClusterer
from iadgpu.io._cloud import format_names

Lines = dict[str, str]


def get_segmentation_scale(columns: SelectedColumns, source: InputSource) -> str | None:
    """Return the `TableEncoder` scale of the report: "auto" where `cluster` takes z-scores."""
    return "auto" if source.scale == "auto" and columns.scale else columns.scale


def prefer_weighted_matrix(method: Method, options: dict[str, Any]) -> Method:
    """Return `method` without its default of Gower's distance, which ignores a plan's weights.

    A distance among the `options` is in Gower's units, so it keeps that default.
    """
    has_distance = options.get("eps", "auto") != "auto" or "distance_threshold" in options
    is_replaced = method.tables == "gower" and not has_distance
    return method._replace(tables="encoded") if is_replaced else method


def make_override(method: Method, options: dict[str, Any], seed: int) -> MethodOverride | None:
    """Return the clusterer to use with a plan, or None for k-means without further options."""
    if _is_default_kmeans(method, options):
        return None
    if "metric" in method.options:  # Leiden's default, the cosine, is for embeddings.
        options = {"metric": "euclidean"} | options
    return MethodOverride(
        method.title,
        make_estimator(method, options, seed),
        takes_table=method.tables == "native" or options.get("metric") in ("gower", "hamming"),
        takes_k="n_clusters" in method.options and "distance_threshold" not in options,
        searches_resolution="resolution" in method.options and "resolution" not in options,
    )


def choose_model(
    method: Method, options: dict[str, Any], seed: int, X: Any, encoder: Any, scale: str | None
) -> tuple[RobustClusterer, Any, Lines]:
    """Return the unfitted model for `-k auto`, its columns of the unscaled `X`, and summary lines.

    On a table it is the report's model, with `scale`. On other input it uses `encoder`.
    """
    if is_frame(X) and len(X) >= MIN_ROWS and options.get("metric") not in UNSCALED_METRICS:
        override = make_override(method, options, seed)
        with config_context(progress=False):  # The plan is many short fits.
            plan = plan_for_method(X, scale, override, seed)
            model, X = make_segment_model(X, plan, plan.recommended_k, override, seed)
        return model, X, describe_plan(plan, override)
    inliers = take_table_rows(X, find_inlier_indices(X))
    features = encoder.fit_transform(inliers) if encoder else inliers
    estimator = choose_estimator(method, options, seed, features)
    return RobustClusterer(estimator, transformer=encoder), X, {}


def choose_estimator(method: Method, options: dict[str, Any], seed: int, X: Any) -> Any:
    """Return the unfitted estimator of the scaled rows or distances `X` for `-k auto`.

    It will be fitted to all of `X`, so each remote row is given a cluster in addition.
    """
    if "n_clusters" not in method.options:
        return make_estimator(method, options, seed)
    if method.estimator == "TwoStep":
        return make_estimator(method, options | {"n_clusters": None}, seed)
    restarts = {"n_init": 3} if "n_init" in method.options and "init" not in options else {}
    estimator = make_estimator(method, restarts | options, seed)
    is_default = _is_default_kmeans(method, options)
    choice = quality.choose_k(X, estimator=None if is_default else estimator, random_state=seed)
    if choice.n_outliers:
        return estimator.set_params(n_clusters=choice.best_k + choice.n_outliers)
    return choice.estimator


def _is_default_kmeans(method: Method, options: dict[str, Any]) -> bool:
    return method.estimator == "KMeans" and options.keys() <= {"n_clusters"}


def describe_plan(plan: SegmentationPlan, method: MethodOverride | None) -> Lines:
    """Return the summary lines on the uninformative columns, and on the scaling if it is used."""
    encoder, names = plan.encoder, list(plan.weights)
    scaling = SCALINGS["zscore" if encoder.scale == "auto" else encoder.scale]
    if encoder.scale == "auto" and encoder.log_columns_:
        skewed_names = format_names([names[index] for index in encoder.log_columns_], 40)
        scaling += f", after logarithms of the skewed {skewed_names}"
    columns = zip(encoder.categories_, plan.weights.values(), strict=True)
    if any(categories and weight for categories, weight in columns):
        scaling += "; categories as weighted indicators"
    lines = {} if method and method.takes_table else {"Scaling": scaling}
    if unused := [name for name, weight in plan.weights.items() if not weight]:
        lines["Ignored"] = f"{format_names(unused, 40)} (at most weakly associated with the others)"
    return lines


def describe_outliers(
    model: Any, X: Any, names: list[str], rows: np.ndarray | None
) -> dict[int, str]:
    """Return the out-of-bounds values of each outlier of a `RobustClusterer`, by file row index.

    `X` has the unscaled rows that it was fitted to, whose indices in the file are `rows`.
    """
    if not isinstance(model, RobustClusterer):
        return {}
    names = list(getattr(model, "feature_names_in_", names))
    outliers = take_table_rows(X, model.outlier_indices_)
    records = np.asarray(outliers[names] if is_frame(X) else outliers, object)
    indices = model.outlier_indices_ if rows is None else rows[model.outlier_indices_]
    return {
        index: ", ".join(
            f"{name} = {value:.15g}"
            for name, value, low, high in zip(names, record, *model.bounds_, strict=True)
            if np.isfinite(high) and (value < low or value > high)
        )
        for index, record in zip(indices.tolist(), records, strict=True)
    }


def summarize_outliers(outliers: dict[int, str]) -> Lines:
    """Return the summary line on the result of `describe_outliers`, if it has any."""
    records = [f"record {index + 1} ({values})" for index, values in outliers.items()]
    return (
        {"Outliers": f"{len(records):,}, labelled -1: {format_names(records)}"} if records else {}
    )
