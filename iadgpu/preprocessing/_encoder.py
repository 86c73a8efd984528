"""Encoding of a table with numbers, categories and missing values as a numeric matrix."""

from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import ndtri
from sklearn.base import OneToOneFeatureMixin

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import OutputArray
from iadgpu._core.arrays import Array, as_float64, to_host
from iadgpu._core.memory import check_available_memory
from iadgpu._core.state import State, StateReader
from iadgpu._core.validation import check_choice
from iadgpu._ops.reductions.moments import compute_moments, merge_moments
from iadgpu._ops.rowwise import map_rows_float64
from iadgpu._ops.stream import map_rows, supports_streaming
from iadgpu._ops.validation import check_rows, get_result_dtype
from iadgpu._schema_state import export_schema, import_schema
from iadgpu._table import encode_one_hot
from iadgpu.preprocessing._base import Transformer
from iadgpu.preprocessing._column_maps import LogMap, RankMap, fit_column_map
from iadgpu.preprocessing._standardizer import compute_scaling

_MAPPED_SCALES = ("log", "rank", "auto")
_SCALES = ("zscore", "range", "robust", *_MAPPED_SCALES)
_NORMAL_IQR = 2 * float(ndtri(0.75))


class TableEncoder(Transformer):
    """Scale numeric columns, impute their missing values, and one-hot encode categories.

    A missing number takes its column's mean, after any logarithm or ranking. A missing or unseen
    category sets no indicator. With z-scores, the expected squared difference of two rows is 2
    in a numeric column, as it is in a column whose categories differ.

    Parameters
    ----------
    scale : {"zscore", "range", "robust", "log", "rank", "auto"} or None, default="zscore"
        "range" maps to [0, 1]. "robust" subtracts the median and divides by the interquartile
        range over 1.349, or by the standard deviation if that range is 0. "log" and "rank" are
        z-scores of logarithms and of mean ranks. "auto" is "log" for each column whose skewness
        exceeds 0.75 and is reduced by it, and "zscore" for the others.
    categorical_features : names, indices or a mask, optional
        Numeric columns that hold categories. Text, boolean and categorical columns always do.
    weights : array of shape (d,), optional
        A non-negative factor for the output of each input column.

    Attributes
    ----------
    mean_, offset_, scale_ : NumPy arrays of shape (d,)
        After any logarithm or ranking; 0, 0 and 1 for a categorical column.
    categories_ : list
        The categories of each input column, or None.
    log_columns_ : list of int
        The input columns whose logarithm is taken.

    Examples
    --------
    >>> from iadgpu.preprocessing import TableEncoder
    >>> TableEncoder("range").fit_transform([[1, "a"], [None, "b"], [3, "a"]]).tolist()
    [[0.0, 1.0, 0.0], [0.5, 0.0, 1.0], [1.0, 1.0, 0.0]]
    >>> TableEncoder("log").fit_transform([[1], [2], [4]]).round(6).ravel() + 0
    array([-1.,  0.,  1.])
    """

    _fitted_marker = "scale_"
    _fitted_attributes: ClassVar = {
        "mean_": "finite[d]",
        "offset_": "finite[d]",
        "scale_": "finite[d]",
        "categories_": "derived",
    }

    def __init__(
        self, scale: str | None = "zscore", *, categorical_features: Any = None, weights: Any = None
    ) -> None:
        self.scale = scale
        self.categorical_features = categorical_features
        self.weights = weights

    def fit(self, X: Any, y: Any = None) -> Self:
        """Measure the columns of an array or a DataFrame of shape (n, d). `y` is ignored."""
        method = self.scale and check_choice(self.scale, "scale", _SCALES)
        with ArrayContext(X) as context:
            if is_streamed := context.must_stream(X) and self.categorical_features is None:
                self._read_table(context, np.nan_to_num(X[:1]), None)
                blocks = map_rows(
                    context, X, lambda x: compute_moments(check_rows(context, x, allow_nan=True))
                )
            else:
                X = self._read_table(context, X, self.categorical_features)
                blocks = [compute_moments(X)]
            self._check_weights()
            moments, self.categories_ = merge_moments(blocks), self._schema.categories
            is_numeric = np.array([categories is None for categories in self.categories_])
            offset, scale = compute_scaling(moments, method, 1) if method else (0.0, 1.0)
            mean, offset = (
                np.where(is_numeric, moments.mean, 0.0),
                np.where(is_numeric, offset, 0.0),
            )
            scale = np.where(is_numeric, scale, 1.0)
            self._column_maps: dict[int, LogMap | RankMap] = {}
            needs_columns = method in ("robust", *_MAPPED_SCALES)
            for index in np.flatnonzero(is_numeric & needs_columns).tolist():
                values = (
                    np.asarray(X[:, index], np.float64)
                    if is_streamed
                    else to_host(as_float64(X[:, index]))
                )
                if not len(values := values[~np.isnan(values)]):
                    continue
                if method == "robust":
                    lower, offset[index], upper = np.quantile(values, [0.25, 0.5, 0.75])
                    scale[index] = (upper - lower) / _NORMAL_IQR or scale[index]
                elif column_map := fit_column_map(values, str(method)):
                    self._column_maps[index], values = column_map, to_host(column_map.apply(values))
                    mean[index] = offset[index] = values.mean()
                    scale[index] = values.std(ddof=1) or 1.0
        self.mean_, self.offset_, self.scale_ = mean, offset, scale
        return self

    @supports_streaming
    def transform(self, X: Any) -> OutputArray:
        """Return the encoded matrix, with each categorical column replaced by its indicators."""
        with ArrayContext(X) as context:
            xp, rows = context.xp, self._read_with_schema(context, X)
            counts = [len(categories or ()) for categories in self.categories_]
            fill_values = context.to_device(np.where(counts, -1.0, self.mean_))
            offset, scale = context.to_device(self.offset_), context.to_device(self.scale_)
            weights = context.to_device(np.repeat(self._check_weights(), np.maximum(counts, 1)))

            def encode_block(block: Array) -> Array:
                for index, column_map in self._column_maps.items():
                    block[:, index] = column_map.apply(block[:, index])
                block = (xp.where(xp.isnan(block), fill_values, block) - offset) / scale
                block = encode_one_hot(block, counts) if any(counts) else block
                return block if self.weights is None else block * weights

            width = weights.shape[0]
            byte_count = 8 * rows.shape[0] * width
            check_available_memory(rows, byte_count, "The encoded table", "Drop columns.")
            dtype = get_result_dtype(X, rows)
            return context.to_output(map_rows_float64(rows, width, dtype, encode_block))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the output columns, with `name=category` for an indicator."""
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        groups = [
            [f"{name}={category}" for category in categories] if categories else [name]
            for name, categories in zip(names, self.categories_, strict=True)
        ]
        return np.array([name for group in groups for name in group], object)

    @property
    def log_columns_(self) -> list[int]:
        """The indices of the input columns whose logarithm is taken."""
        self._check_fitted()
        return [index for index, entry in self._column_maps.items() if isinstance(entry, LogMap)]

    def _check_weights(self) -> np.ndarray:
        count = self.n_features_in_
        weights = np.ones(count) if self.weights is None else np.asarray(self.weights, np.float64)
        if weights.shape != (count,) or not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError(f"weights must be {count} finite numbers >= 0, got {self.weights!r}.")
        return weights

    def _export_state(self) -> State:
        state = super()._export_state() | {"schema": export_schema(self._schema)}
        if self._column_maps:
            state["column_maps"] = [
                {"column": index, **column_map._asdict()}
                for index, column_map in self._column_maps.items()
            ]
        return state

    def _import_state(self, state: StateReader) -> None:
        super()._import_state(state)
        self._schema = import_schema(state.read_section("schema"))
        self.categories_, self._column_maps = self._schema.categories, {}
        for entry in state.read_sections("column_maps") if "column_maps" in state else ():
            index = entry.read("column", "int")
            entry.require(0 <= index < self.n_features_in_, "column must index a feature")
            if "knots" in entry:
                knots, ranks = entry.read("knots", "finite[m]"), entry.read("ranks", "finite[m]")
                entry.require(len(knots) > 1 and (np.diff(knots) > 0).all(), "knots must increase")
                self._column_maps[index] = RankMap(knots, ranks)
            else:
                log_map = LogMap(*(entry.read(key, "float") for key in LogMap._fields))
                entry.require(log_map.shifted_minimum > 0, "shifted_minimum must be positive")
                self._column_maps[index] = log_map

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags
