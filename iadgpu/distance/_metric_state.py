"""A fitted `Metric` as saved state: its name and parameters, without kernel codes."""

import math
from dataclasses import replace

import numpy as np

from iadgpu._core.state import State, StateReader
from iadgpu._kernels.structures import CAPPED, MAX, RATIO, SUM, ZERO_ROW, MetricSpec
from iadgpu._ops.metrics.embeddings import UnitVectorEmbedding, WhiteningEmbedding
from iadgpu._ops.metrics.metric import PRECOMPUTED, Metric, check_feature_weights, make_metric
from iadgpu._schema_state import export_schema, import_schema
from iadgpu.distance._gower import RangeEmbedding, ScaleEmbedding


def export_metric(metric: Metric) -> State:
    """Return the state from which `import_metric` rebuilds `metric`."""
    if metric.name == "callable":
        raise TypeError("A callable metric cannot be saved, since a model file holds only data.")
    metric = metric.original or metric  # `embed_pair` chooses the formula for each input's range.
    metric_spec, embedding = metric.metric_spec, metric.embedding
    state: State = {"name": metric.name, "w": metric_spec.w}
    if metric.name in ("minkowski", "power"):
        state["p"] = math.inf if metric_spec.reduction == MAX else metric_spec.p
    if metric.name == "power":
        state["r"] = metric.root
    if metric.schema is not None:
        state["schema"] = export_schema(metric.schema)
    match embedding:
        case UnitVectorEmbedding():
            state |= {"w": embedding.w, "has_zero_rows": metric_spec.reduction == ZERO_ROW}
        case WhiteningEmbedding():
            state |= {"origin": embedding.origin, "whitening_matrix": embedding.matrix}
        case RangeEmbedding():
            state |= {
                "minimums": embedding.minimums,
                "ranges": embedding.ranges,
                "absent_values": embedding.absent_values,
                "has_missing_values": metric_spec.reduction == RATIO,
            }
        case ScaleEmbedding():
            state |= {"indicator_ranges": embedding.ranges, "weight_sum": metric.divisor}
    return state


def import_metric(state: StateReader, dimension: str = "d") -> Metric:
    """Validate and rebuild a metric on rows whose length is the size of `dimension`."""
    name, feature_count = state.read("name", "str"), state.sizes[dimension]
    w = check_feature_weights(state.read("w", f"finite[{dimension}]?"), feature_count)
    if name == "precomputed":
        return PRECOMPUTED
    if name == "gower":
        return _import_gower(state, w, dimension)
    if name == "mahalanobis":
        origin = state.read("origin", f"finite[{dimension}]")
        matrix = state.read("whitening_matrix", f"finite[{dimension},rank]")
        state.require(matrix.size, "whitening_matrix is empty")
        metric = Metric(
            name, MetricSpec(SUM, 2.0), root=2, embedding=WhiteningEmbedding(origin, matrix)
        )
    else:
        params = {"w": w, "p": state.read("p", "float?"), "r": state.read("r", "float?")}
        metric = make_metric(name, params, np.empty((0, feature_count)))
    if metric.is_angular and state.read("has_zero_rows", "bool"):
        metric = metric.with_zero_rows()
    if "schema" in state:
        metric = replace(metric, schema=import_schema(state.read_section("schema")))
    return metric


def _import_gower(state: StateReader, w: np.ndarray | None, dimension: str) -> Metric:
    schema = import_schema(state.read_section("schema"))
    if "indicator_ranges" in state:  # See `make_gower_for_means`.
        scaling = ScaleEmbedding(state.read("indicator_ranges", f"float[{dimension}]"))
        weight_sum = state.read("weight_sum", "float")
        state.require(weight_sum > 0, "weight_sum must be positive")
        return Metric("gower", MetricSpec(SUM, 1.0, w), 1.0, weight_sum, scaling, schema)
    keys = "minimums", "ranges", "absent_values"
    embedding = RangeEmbedding(*(state.read(key, f"float[{dimension}]") for key in keys))
    if state.read("has_missing_values", "bool"):
        return Metric("gower", MetricSpec(RATIO, 1.0, w), 1.0, 1, embedding, schema)
    weight_sum = state.sizes[dimension] if w is None else float(w.sum())
    return Metric("gower", MetricSpec(CAPPED, 1.0, w), 1.0, weight_sum, embedding, schema)
