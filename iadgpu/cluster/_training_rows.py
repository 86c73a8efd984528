"""The rows that an estimator keeps, so that `predict` can search them."""

from dataclasses import dataclass
from typing import Any, Self

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import Array, create_range, get_namespace
from iadgpu._core.sparse import SparseRows, is_sparse, match_format
from iadgpu._core.state import State, StateReader
from iadgpu._ops.metrics.metric import PRECOMPUTED, Metric
from iadgpu._ops.search.index import MatrixIndex, SearchIndex
from iadgpu._ops.validation import check_rows
from iadgpu.distance._inputs import accepts_sparse_rows, read_for_metric
from iadgpu.distance._metric_state import export_metric, import_metric
from iadgpu.distance._observations import MetricData


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """A fitted metric and a copy of the rows (n, d). `rows` is None for given distances."""

    metric: Metric
    rows: Array | None

    @classmethod
    def copy_from(cls, data: MetricData) -> Self:
        """Return the rows of `data`, which no later change to the input affects."""
        rows = data.original_rows
        if isinstance(rows, SparseRows):
            rows = rows.copy()
        elif rows is not None:
            rows = get_namespace(rows).asarray(rows, copy=True)
        return cls(data.metric, rows)

    def read_queries(self, context: ArrayContext, X: Any) -> Array:
        """Return new rows `X`, validated and encoded as the training rows are."""
        allow_sparse = accepts_sparse_rows(self.metric.name)
        return read_for_metric(context, X, self.metric, allow_sparse=allow_sparse)

    def build_data(self, context: ArrayContext) -> MetricData:
        """Return the rows, which must not be None, on the device of `context`."""
        rows = self._to_device(context)
        metric, embedded, _ = self.metric.embed_pair(rows)
        index = SearchIndex(embedded, metric.metric_spec)
        return MetricData(metric, index, None, rows.shape[1], original_rows=rows)

    def build_indexes(
        self, context: ArrayContext, X: Array
    ) -> tuple[Metric, SearchIndex, SearchIndex]:
        """Return the metric, the index of the validated queries `X` and that of the rows."""
        if self.rows is None:
            queries, index = (MatrixIndex(X, create_range(X, count)) for count in X.shape)
            return PRECOMPUTED, queries, index
        rows = self._to_device(context)
        metric, A, B = self.metric.embed_pair(match_format(X, rows), match_format(rows, X))
        return metric, SearchIndex(A, metric.metric_spec), SearchIndex(B, metric.metric_spec)

    def _to_device(self, context: ArrayContext) -> Array:
        if is_sparse(self.rows):
            return check_rows(context, self.rows, allow_sparse=True)
        return context.to_device(self.rows)

    def export_state(self) -> State:
        """Return the keys that `import_state` reads."""
        rows = self.rows.to_matrix(on_host=True) if isinstance(self.rows, SparseRows) else self.rows
        return {"metric": export_metric(self.metric), "training_rows": rows}

    @classmethod
    def import_state(cls, state: StateReader) -> Self:
        """Validate and rebuild the rows, whose count is the size of the dimension "n"."""
        metric = import_metric(state.read_section("metric"))
        if metric.name == "precomputed":
            state.read("training_rows", "any?")
            state.require(state.sizes["n"] == state.sizes["d"], "n_features_in_ must equal n")
            return cls(metric, None)
        rows = state.read("training_rows", "rows[n,d]")
        allow_nan = metric.name in ("gower", "nan_euclidean")
        with ArrayContext(rows, on_host=True) as context:
            return cls(metric, check_rows(context, rows, allow_nan=allow_nan, allow_sparse=True))
