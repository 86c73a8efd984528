"""Metrics in three steps: embed the rows, reduce a pair to an rdist, map that to a distance.

An rdist (reduced distance) is a cheaper monotonic function of the distance, such as its square.
"""

import bisect
import math
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from iadgpu._core.arrays import (
    Array,
    as_float64,
    create_full,
    create_range,
    get_namespace,
    to_host,
    to_host_if_array,
)
from iadgpu._core.sparse import SparseRows
from iadgpu._core.validation import check_choice, check_number
from iadgpu._kernels.epilogue import ARCSINE, FRACTION, LINEAR, POWER, SQRT, Epilogue
from iadgpu._kernels.structures import (
    CAPPED,
    FUNCTION,
    JACCARD,
    MAX,
    RATIO,
    SUM,
    UNEQUAL,
    ZERO_ROW,
    MetricSpec,
)
from iadgpu._ops.metrics import embeddings, functions
from iadgpu._ops.validation import ColumnRanges, compute_column_ranges

# The parameters that each metric takes.
METRICS = {
    "euclidean": ("w",),
    "sqeuclidean": ("w",),
    "cityblock": ("w",),
    "manhattan": ("w",),
    "chebyshev": ("w",),
    "minkowski": ("p", "w"),
    "power": ("p", "r", "w"),
    "mahalanobis": ("VI",),
    "hamming": ("w",),
    "cosine": ("w",),
    "correlation": ("w",),
    "jaccard": ("w",),
    "haversine": (),
    "l1": ("w",),
    "l2": ("w",),
    "seuclidean": ("V",),
    "canberra": (),
    "braycurtis": (),
    "nan_euclidean": (),
}
# The metrics in which a feature that is 0 in both rows has no effect, and needs no work.
SPARSE_METRICS = (
    *("euclidean", "sqeuclidean", "cityblock", "manhattan", "l1", "l2", "chebyshev"),
    *("minkowski", "power", "hamming", "cosine", "jaccard"),
)
GOWER_PARAMETERS = ("w", "asymmetric", "categorical")  # It needs a table: see `distance._gower`.
_UPPER_BOUNDS = {"cosine": 2.0, "correlation": 2.0, "jaccard": 1.0}
_MAX_RDIST_EXPONENT = 900  # Leaves a factor of 2**120 for the sum and the feature weights.


@dataclass(frozen=True, eq=False)
class Metric:
    """A fitted metric. It stores only host data, so it works on any back end.

    The distance is (rdist / divisor) ** (1 / root), or for haversine the arc over that chord.
    """

    name: str
    metric_spec: MetricSpec
    root: float = 1.0
    divisor: float = 1.0
    embedding: Callable[[Array], Array] | None = None
    schema: Any = None  # the category codes of the table that it was fitted to
    original: Self | None = None  # the metric that `with_range` replaced by this one

    def embed_rows(self, X: Array, *, first_zero_row_id: int = 1) -> Array:
        """Return the rows that `metric_spec` reduces: `X` itself for the Minkowski family.

        After `with_zero_rows`, an added column gives zero rows ids from `first_zero_row_id`. Rows
        with different ids are at distance 1, so give each array a disjoint positive range.
        """
        rows = X if self.embedding is None else self.embedding(X)
        if self.metric_spec.reduction != ZERO_ROW:
            return rows
        xp = get_namespace(X)
        zero_row_ids = xp.where(
            find_zero_rows(rows), as_float64(create_range(X, X.shape[0]) + first_zero_row_id), 0.0
        )
        if isinstance(rows, SparseRows):
            return rows.append_column(zero_row_ids)
        return xp.concat([rows, zero_row_ids[:, None]], axis=1)

    @property
    def is_angular(self) -> bool:
        """Whether rows are embedded as directions, which a zero row does not have."""
        return self.name in ("cosine", "correlation")

    def with_zero_rows(self) -> Self:
        """Return this angular metric with a slower reduction that also supports zero rows."""
        return replace(self, metric_spec=MetricSpec(ZERO_ROW, 2.0))

    def with_range(self, min_difference: float, max_difference: float) -> Self:
        """Return this metric, with a slower reduction if |δ|^p could overflow or underflow."""
        metric_spec = self.metric_spec
        if metric_spec.reduction != SUM or metric_spec.p <= 2:
            return self
        max_exponent = _MAX_RDIST_EXPONENT / metric_spec.p
        if min_difference >= 2**-max_exponent and max_difference <= 2**max_exponent:
            return self
        w = None if metric_spec.w is None else metric_spec.w ** (1 / metric_spec.p)
        norm_spec = MetricSpec(MAX, metric_spec.p, w)
        return replace(self, metric_spec=norm_spec, root=self.root / metric_spec.p, original=self)

    def with_range_of(self, *data: Array) -> Self:
        """Return `with_range` for the range of the differences between the rows of `data`."""
        if self.metric_spec.reduction != SUM or self.metric_spec.p <= 2 or not data[0].shape[0]:
            return self
        ranges = ColumnRanges.merge_parts(map(compute_column_ranges, data))
        # Unequal floats differ by at least this fraction of the smaller magnitude.
        eps = min(float(get_namespace(rows).finfo(rows.dtype).eps) for rows in data) / 2
        return self.with_range(ranges.min_magnitude.min() * eps, (ranges.high - ranges.low).max())

    def embed_pair(self, X: Array, Y: Array | None = None) -> tuple[Self, Array, Array]:
        """Return the metric to use between `X` and `Y` (None: `X` itself), and both embedded."""
        A = self.embed_rows(X)
        B = A if Y is None else self.embed_rows(Y, first_zero_row_id=X.shape[0] + 1)
        if self.is_angular and self.metric_spec.reduction != ZERO_ROW:
            xp = get_namespace(X)
            if to_host(xp.any(find_zero_rows(A)) | xp.any(find_zero_rows(B))):
                return self.with_zero_rows().embed_pair(X, Y)
        if self.metric_spec.reduction == CAPPED:
            xp = get_namespace(X)
            if not to_host(xp.all(xp.isfinite(A)) & xp.all(xp.isfinite(B))):
                return (
                    replace(
                        self, metric_spec=self.metric_spec._replace(reduction=RATIO), divisor=1
                    ),
                    A,
                    B,
                )
        return self.with_range_of(*([A] if B is A else [A, B])), A, B

    @property
    def rdist_to_distance(self) -> Epilogue:
        """The function that maps reduced distances to distances."""
        if self.name in ("hamming", "gower"):
            return Epilogue(FRACTION, constant=float(self.divisor))
        function_code = (
            ARCSINE if self.name == "haversine" else {1.0: LINEAR, 2.0: SQRT}.get(self.root, POWER)
        )
        # The other divisors are powers of two, so multiplying rounds no differently.
        ceiling = _UPPER_BOUNDS.get(self.name, 0.0)
        return Epilogue(
            function_code, gain=1 / self.divisor, constant=1 / self.root, ceiling=ceiling
        )

    def radius_to_rdist(self, radius: float) -> float:
        """Return the largest float64 rdist whose distance is at most `radius`."""
        epilogue = self.rdist_to_distance

        def as_float(bits: int) -> float:
            return struct.unpack("d", struct.pack("q", bits))[0]

        def is_outside(bits: int) -> bool:
            return bool(epilogue(np.float64(as_float(bits))) > radius)

        # Floats that are not negative are ordered as their bit patterns are.
        with np.errstate(over="ignore", under="ignore"):
            return as_float(bisect.bisect_left(range(0x7FF << 52), True, key=is_outside) - 1)


PRECOMPUTED = Metric("precomputed", MetricSpec(MAX))  # Its rdists are the distances.


def find_zero_rows(rows: Array) -> Array:
    """Return a boolean mask (n,) of the embedded `rows` that are all zero."""
    if isinstance(rows, SparseRows):
        return rows.reduce_rows(get_namespace(rows).abs(rows.values), "max") == 0
    return ~get_namespace(rows).any(rows != 0, axis=1)


def make_metric(
    name: Any, params: Mapping[str, Any] | None, *data: Array, weights: Array | None = None
) -> Metric:
    """Return the metric `name`, with `params` validated against the arrays (n, d) in `data`.

    Mahalanobis without `VI` estimates the covariance from all of `data`, with row `weights`.
    """
    if isinstance(data[0], SparseRows) and name not in SPARSE_METRICS:
        raise TypeError(
            f"metric={name!r} needs dense data; sparse data takes {', '.join(SPARSE_METRICS)}."
        )
    if callable(name):
        function = functions.CallableMetric(name, dict(params or {}))
        return Metric("callable", MetricSpec(FUNCTION, function=function))
    check_choice(name, "metric", METRICS)
    params = check_parameters(name, params)
    d = data[0].shape[1]
    w = check_feature_weights(params.get("w"), d)
    squared_spec = MetricSpec(SUM, 2.0)
    match name:
        case "euclidean" | "sqeuclidean":
            return Metric(name, MetricSpec(SUM, 2.0, w), root=2 if name == "euclidean" else 1)
        case "l2":
            return Metric("euclidean", MetricSpec(SUM, 2.0, w), root=2)
        case "seuclidean":
            w = _compute_inverse_variances(params.get("V"), data, weights)
            return Metric("euclidean", MetricSpec(SUM, 2.0, w), root=2)
        case "canberra" | "braycurtis" | "nan_euclidean":
            return Metric(name, MetricSpec(FUNCTION, function=functions.FUNCTIONS[name]))
        case "cityblock" | "manhattan" | "l1":
            return Metric("cityblock", MetricSpec(SUM, 1.0, w))
        case "minkowski" | "power" | "chebyshev":
            p = math.inf if name == "chebyshev" else params.get("p", 2)
            p = check_number(p, "p", positive=True, finite=name == "power")
            if p == math.inf:  # In the limit only whether a weight is zero matters.
                return Metric(name, MetricSpec(MAX, 1.0, None if w is None else np.sign(w)))
            r = check_number(params.get("r", p), "r", positive=True)
            return Metric(name, MetricSpec(SUM, p, w), root=r).with_range_of(*data)
        case "hamming":
            return Metric(name, MetricSpec(UNEQUAL, 1.0, w), divisor=d if w is None else w.sum())
        case "jaccard":
            return Metric(
                name, MetricSpec(JACCARD, 1.0, w), embedding=embeddings.PresenceEmbedding(w)
            )
        case "cosine" | "correlation":
            directions = embeddings.UnitVectorEmbedding(w, is_centered=name == "correlation")
            return Metric(name, squared_spec, divisor=2, embedding=directions)
        case "haversine":
            if d != 2:
                raise ValueError(f"haversine needs 2 columns (latitude, longitude), got {d}.")
            return Metric(
                name, squared_spec, root=2, divisor=4, embedding=embeddings.embed_on_sphere
            )
    if "VI" in params:
        whitening = embeddings.WhiteningEmbedding.from_precision(
            _to_host_floats(params["VI"]), data[0]
        )
    else:
        xp = get_namespace(data[0])
        X = xp.astype(data[0] if len(data) == 1 else xp.concat(data), xp.float64, copy=True)
        if weights is not None:  # A remote row of weight 0 must not become the origin.
            X, weights = X[weights > 0], weights[weights > 0]
        ones = create_full(X, X.shape[0], 1, X.dtype)
        whitening = embeddings.WhiteningEmbedding.from_data(X, ones if weights is None else weights)
    return Metric(name, squared_spec, root=2, embedding=whitening)


def _compute_inverse_variances(
    V: Any, data: tuple[Array, ...], weights: Array | None
) -> np.ndarray | None:
    """Return 1/V, or that of the sample variances of `data`. A constant column gets weight 0."""
    xp, d = get_namespace(data[0]), data[0].shape[1]
    if V is not None:
        V = _to_host_floats(V)
        if V.shape != (d,) or not (np.isfinite(V) & (V > 1e-300)).all():
            raise ValueError(f"V must hold a finite positive variance for each of {d} features.")
        return 1 / V
    X = xp.concat([as_float64(rows) for rows in data])
    weights = create_full(X, X.shape[0], 1, X.dtype) if weights is None else weights
    X, weights = X[weights > 0], weights[weights > 0][:, None]
    weight_sum, X = float(to_host(xp.sum(weights))), X - X[0, :]  # Constant columns become 0.
    X = X - xp.sum(X * weights, axis=0) / weight_sum
    V = to_host(xp.sum(X * X * weights, axis=0)) / (weight_sum - (weight_sum > 1 + 1e-9))
    return 1 / np.where(V > 1e-300, V, np.inf) if V.max() > 1e-300 else None


def check_parameters(name: str, params: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the `params` that are not None. Raise ValueError for one that `name` does not take."""
    valid_names = GOWER_PARAMETERS if name == "gower" else METRICS[name]
    params = {key: value for key, value in (params or {}).items() if value is not None}
    if unknown := sorted(set(params) - set(valid_names)):
        valid_text = ", ".join(valid_names) or "none"
        raise ValueError(f"Metric {name!r} has no parameter {unknown[0]!r}; it takes {valid_text}.")
    return params


def _to_host_floats(values: Any) -> np.ndarray:
    return np.array(to_host_if_array(values), dtype=np.float64)


def check_feature_weights(w: Any, d: int) -> np.ndarray | None:
    """Return the feature weights `w` as a validated host array (d,), or None."""
    if w is None:
        return None
    w = _to_host_floats(w)
    if w.shape != (d,):
        raise ValueError(f"w must hold one weight for each of {d} features, got shape {w.shape}.")
    if not (np.isfinite(w).all() and w.min() >= 0 and w.max() > 0):
        raise ValueError("w must be finite, not negative and not all zero.")
    return w
