"""Gower's distance (1971) on tables of numbers and categories with missing values."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import Array, as_float64, asarray_like, get_namespace, to_host
from iadgpu._kernels.structures import CAPPED, SUM, MetricSpec
from iadgpu._ops.metrics.metric import Metric, check_feature_weights, check_parameters
from iadgpu._table import Schema, apply_schema, encode_one_hot, get_column_indices, read_table


@dataclass(frozen=True, eq=False)
class RangeEmbedding:
    """Scales numeric and ordinal columns to [0, 1], and keeps category codes.

    A missing value stays NaN and the absent level of an asymmetric column becomes inf, so the
    difference of two values is NaN exactly where the pair must skip the column.
    """

    minimums: np.ndarray  # (d,)
    ranges: np.ndarray  # (d,)
    absent_values: np.ndarray  # (d,): the absent value, or NaN in a symmetric column

    def __call__(self, X: Array) -> Array:
        xp, X = get_namespace(X), as_float64(X)
        scaled = (X - asarray_like(X, self.minimums)) / asarray_like(X, self.ranges)
        return xp.where(asarray_like(X, self.absent_values) == X, xp.inf, scaled)


def read_gower(
    context: ArrayContext, tables: list[Any], params: Mapping[str, Any]
) -> tuple[list[Array], Schema]:
    """Return one or two `tables` as matrices with common category codes, and their schema."""
    check_parameters("gower", params)
    X, schema = read_table(context, tables[0], params.get("categorical"), "categorical")
    if len(tables) == 1:
        return [X], schema
    categorical_indices = get_column_indices(params.get("categorical"), schema.names, "categorical")
    y_schema = read_table(context, tables[1], categorical_indices, "categorical")[1]
    if len(y_schema.names) != len(schema.names):
        raise ValueError(f"X has {len(schema.names)} features, but Y has {len(y_schema.names)}.")
    if all(hasattr(table, "columns") for table in tables) and y_schema.names != schema.names:
        raise ValueError(f"X has the columns {schema.names}, but Y has {y_schema.names}.")
    merged_categories = [
        list(dict.fromkeys(x_categories + (y_categories or [])))
        if x_categories
        else y_categories
        if x_categories == []
        else None
        for x_categories, y_categories in zip(schema.categories, y_schema.categories, strict=True)
    ]
    schema = schema._replace(categories=merged_categories)
    return [apply_schema(context, table, schema) for table in tables], schema


def make_gower_metric(schema: Schema, params: Mapping[str, Any], *data: Array) -> Metric:
    """Return the Gower metric fitted to the column ranges of `data`, from `read_gower`."""
    xp, d = get_namespace(data[0]), len(schema.names)
    X = xp.concat([as_float64(rows) for rows in data])
    low = to_host(xp.min(xp.where(xp.isnan(X), xp.inf, X), axis=0)).copy()
    span = to_host(xp.max(xp.where(xp.isnan(X), -xp.inf, X), axis=0)) - low
    is_unscaled = ~(span > 0) | _is_nominal(schema, params)
    low[is_unscaled], span[is_unscaled] = 0, 1
    absent_values = np.full(d, np.nan)
    for j in get_column_indices(params.get("asymmetric"), schema.names, "asymmetric"):
        absent_values[j] = _get_absent_value(X[:, j], schema.categories[j], schema.names[j])
    w = check_feature_weights(params.get("w"), d)
    divisor = d if w is None else float(w.sum())
    embedding = RangeEmbedding(low, span, absent_values)
    return Metric("gower", MetricSpec(CAPPED, 1.0, w), 1.0, divisor, embedding, schema)


def _is_nominal(schema: Schema, params: Mapping[str, Any]) -> np.ndarray:
    is_nominal = np.array([categories is not None for categories in schema.categories])
    is_nominal[list(schema.ordinal_columns)] = False
    is_nominal[get_column_indices(params.get("categorical"), schema.names, "categorical")] = True
    return is_nominal


def _get_absent_value(values: Array, categories: list[Any] | None, name: str) -> float:
    xp = get_namespace(values)
    if categories is None:
        if to_host(xp.all((values == 0) | (values == 1) | xp.isnan(values))):
            return 0
    elif set(categories) <= {False, True}:
        return categories.index(False) if False in categories else np.nan
    elif len(categories) <= 2:
        return 0
    raise ValueError(f"asymmetric names column {name}, which is not binary: 0 and 1, or 2 levels.")


@dataclass(frozen=True, eq=False)
class IndicatorEncoder:
    """One-hot encodes a table without missing values, so that its rows can be averaged.

    Gower's distance is then a weighted Manhattan distance. In each nominal column, a row's distance
    to a mean equals its average distance to the rows of that mean.
    """

    schema: Schema
    counts: list[int]  # the number of categories of each nominal column, otherwise 0

    def __call__(self, X: Array) -> Array:
        xp = get_namespace(X)
        if to_host(xp.any(xp.isnan(X))):
            row, column = np.argwhere(to_host(xp.isnan(X)))[0]
            raise ValueError(
                f"X has a missing value at row {row}, column {self.schema.names[column]}. Means "
                "need complete rows; DBSCAN and KMedoids accept missing values."
            )
        return encode_one_hot(X, self.counts)


@dataclass(frozen=True, eq=False)
class ScaleEmbedding:
    """Divides each column by its range."""

    ranges: np.ndarray

    def __call__(self, X: Array) -> Array:
        return as_float64(X) / asarray_like(X, self.ranges)


def make_gower_for_means(
    metric: Metric, params: Mapping[str, Any]
) -> tuple[IndicatorEncoder, Metric]:
    """Return the one-hot encoder and the metric on its output, for methods that compute means."""
    schema, range_embedding = metric.schema, metric.embedding
    assert isinstance(range_embedding, RangeEmbedding)
    if params.get("asymmetric") is not None:
        raise ValueError(
            "asymmetric is not supported by methods that compute means; use DBSCAN or KMedoids."
        )
    is_nominal = _is_nominal(schema, params)
    counts = [len(c or ()) * bool(n) for c, n in zip(schema.categories, is_nominal, strict=True)]
    widths = np.maximum(counts, 1)
    w = np.where(is_nominal, 0.5, 1.0) * (
        1.0 if metric.metric_spec.w is None else metric.metric_spec.w
    )
    metric_spec = MetricSpec(SUM, 1.0, np.repeat(w, widths))
    ranges = np.repeat(range_embedding.ranges, widths)
    return IndicatorEncoder(schema, counts), replace(
        metric, metric_spec=metric_spec, embedding=ScaleEmbedding(ranges)
    )
