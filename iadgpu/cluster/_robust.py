"""A meta-estimator that excludes gross outliers and numbers clusters by size."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import OutputArray
from iadgpu._core.arrays import Array, take_rows, to_host, to_host_if_array
from iadgpu._core.state import State, StateReader
from iadgpu._estimator import Estimator
from iadgpu._schema_state import export_schema, import_schema
from iadgpu._table import is_frame, take_table_rows
from iadgpu.cluster._base import UnweightedClusterer
from iadgpu.cluster._graph.rock import Rock
from iadgpu.cluster._kmeans.estimator import KMeans
from iadgpu.cluster._outliers import compute_column_bounds, flag_outlier_rows


class RobustClusterer(UnweightedClusterer):
    """Fit a clusterer without the gross outliers, and number its clusters from the largest.

    A row is an outlier if one of its numbers is further from the other values of that column
    than 1.5 times their range. At most min(n / 50, √n) values at each end of a column qualify.
    Outliers influence neither `transformer` nor `estimator`, and get the label -1.

    Parameters
    ----------
    estimator : clusterer, default=KMeans(random_state=0)
        It takes rows, not precomputed distances.
    transformer : transformer, optional
        Applied before `estimator`, such as a `TableEncoder`.

    Attributes
    ----------
    labels_ : int32 array of shape (n,)
        Equal sizes keep the estimator's order, and its noise stays -1.
    outlier_indices_ : int64 NumPy array
    bounds_ : NumPy array of shape (2, d)
        The closed interval of each column's inliers; unbounded for categories.
    estimator_, transformer_ : estimators
        The fitted copies.
    label_map_ : int32 NumPy array
        The label of each cluster of `estimator_`.

    Examples
    --------
    >>> from iadgpu.cluster import KMeans, RobustClusterer
    >>> X = [[value] for value in (0, 1, 2, 3, 20, 21, 22, 23, 24, 9999)]
    >>> RobustClusterer(KMeans(2, random_state=0)).fit_predict(X).tolist()
    [1, 1, 1, 1, 0, 0, 0, 0, 0, -1]
    """

    _fitted_attributes: ClassVar = {
        "labels_": "int[n]",
        "outlier_indices_": "int[outliers]",
        "bounds_": "float[2,d]",
        "label_map_": "int[clusters]<clusters",
        "estimator_": "any",
        "transformer_": "any",
    }

    def __init__(self, estimator: Any = None, *, transformer: Any = None) -> None:
        self.estimator = estimator
        self.transformer = transformer

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster an array or a DataFrame of shape (n, d). `y` is ignored."""
        estimator = KMeans(random_state=0) if self.estimator is None else clone(self.estimator)
        if get_tags(estimator).input_tags.pairwise:
            raise ValueError("estimator must take rows, but its metric is 'precomputed'.")
        with ArrayContext(X) as context:
            rows = self._read_table(context, X, None)
            self.bounds_ = compute_column_bounds(rows, self._schema.categories)
            is_outlier = to_host(flag_outlier_rows(rows, self.bounds_))
            self.outlier_indices_ = np.flatnonzero(is_outlier)
            inliers = self._get_input(X, rows)
            if is_outlier.any():
                inliers = take_table_rows(inliers, np.flatnonzero(~is_outlier))
            self.transformer_ = None if self.transformer is None else clone(self.transformer)
            if self.transformer_ is not None:
                inliers = self.transformer_.fit_transform(inliers)
            self.estimator_ = estimator.fit(inliers)
            # ROCK labels its sample by merging, which its `predict` does not always reproduce.
            is_rock = isinstance(estimator, Rock)
            inlier_labels = to_host_if_array(
                estimator.predict(inliers) if is_rock else estimator.labels_
            )
            cluster_count = getattr(estimator, "n_clusters_", getattr(estimator, "n_clusters", 0))
            sizes = np.bincount(inlier_labels[inlier_labels >= 0], minlength=cluster_count or 0)
            self.label_map_ = np.argsort(np.argsort(-sizes, kind="stable")).astype(np.int32)
            labels = np.full(len(is_outlier), -1, np.int32)
            labels[~is_outlier] = np.append(self.label_map_, -1)[inlier_labels]
            self.labels_ = context.to_output(context.to_device(labels))
        return self

    @available_if(lambda self: self.estimator is None or hasattr(self.estimator, "predict"))
    def predict(self, X: Any) -> OutputArray:
        """Return the int32 label (n,) of each row: -1 if it is outside `bounds_`."""
        with ArrayContext(X) as context:
            xp, rows = context.xp, self._read_with_schema(context, X)
            features = self._get_input(X, rows)
            if self.transformer_ is not None:
                features = self.transformer_.transform(features)
            labels = context.to_device(self.estimator_.predict(features))
            label_map = context.to_device(np.append(np.int32(-1), self.label_map_))
            labels = take_rows(label_map, labels + 1)
            return context.to_output(xp.where(flag_outlier_rows(rows, self.bounds_), -1, labels))

    def _get_input(self, X: Any, rows: Array) -> Any:
        """Return `X` if it has names or categories, and otherwise its validated `rows`."""
        has_categories = any(categories is not None for categories in self._schema.categories)
        return X if has_categories or is_frame(X) else rows

    def _export_state(self) -> State:
        return super()._export_state() | {"schema": export_schema(self._schema)}

    def _import_state(self, state: StateReader) -> None:
        super()._import_state(state)
        self._schema = import_schema(state.read_section("schema"))
        state.require(
            isinstance(self.estimator_, Estimator)
            and isinstance(self.transformer_, Estimator | None),
            "estimator_ and transformer_ must be estimators",
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        first_step = self.estimator if self.transformer is None else self.transformer
        if first_step is not None:
            step_tags = get_tags(first_step).input_tags
            tags.input_tags.allow_nan = step_tags.allow_nan
            tags.input_tags.string = step_tags.string
        return tags
