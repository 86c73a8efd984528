"""The base classes of the clustering estimators, and their shared helpers."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import OutputArray
from iadgpu._core.arrays import Array, get_namespace, to_host
from iadgpu._core.validation import check_integer
from iadgpu._estimator import Estimator
from iadgpu._estimator import make_host_generator as make_host_generator
from iadgpu._ops.metrics.metric import Metric
from iadgpu.distance._inputs import merge_minkowski_power, read_for_metric
from iadgpu.distance._observations import MetricData, validate_metric_data


def draw_sample(rng: np.random.Generator, n: int, sample_size: Any, k: int) -> np.ndarray:
    """Return increasing indices of `sample_size` of `n` rows; by default max(4000, 20·k)."""
    size = (
        max(4000, 20 * k) if sample_size is None else check_integer(sample_size, "sample_size", k)
    )
    return np.arange(n) if size >= n else np.sort(rng.choice(n, size, replace=False))


def warn_empty_clusters(labels: Array, k: int) -> None:
    """Warn the caller of `fit` if fewer than `k` clusters have rows."""
    # A sample nearly always contains every cluster, and avoids sorting all labels.
    sample = to_host(labels[:: max(1, labels.shape[0] // (32 * k))])
    if np.bincount(sample, minlength=k).all():
        return
    cluster_count = get_namespace(labels).unique_values(labels).shape[0]
    if cluster_count < k:
        warnings.warn(
            f"Number of distinct clusters ({cluster_count}) found smaller than n_clusters ({k}). "
            "X may have fewer distinct rows than that.",
            ConvergenceWarning,
            stacklevel=3,
        )


class Clusterer(ClusterMixin, Estimator):
    """A scikit-learn clusterer whose `fit` takes `sample_weight` and arrays of any back end."""

    _fitted_marker = "labels_"
    labels_: OutputArray
    _metric: Metric  # of a method that predicts

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> OutputArray:
        """Fit to `X` (n, d) and return its int32 labels (n,). `y` is ignored."""
        return self.fit(X, y, sample_weight=sample_weight).labels_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = getattr(self, "metric", None) == "precomputed"
        tags.input_tags.allow_nan |= getattr(self, "metric", None) == "nan_euclidean"
        return tags

    def _read_for_metric(self, context: ArrayContext, X: Any) -> Array:
        """Validate new rows `X` and encode them for the fitted metric."""
        return self._read_input(X, lambda X: read_for_metric(context, X, self._metric), reset=False)

    def _validate_metric_data(
        self, context: ArrayContext, X: Any, sample_weight: Any
    ) -> MetricData:
        """Validate training data `X` under `self.metric`, and record its features."""
        self._check_feature_names(X, reset=True)
        params = merge_minkowski_power(self.metric, self.metric_params, getattr(self, "p", None))
        data = validate_metric_data(
            context,
            X,
            self.metric,
            params,
            sample_weight,
            allow_sparse=self._accepts_sparse(),
        )
        self._check_feature_count(data.n_features, reset=True)
        return data


class UnweightedClusterer(Clusterer):
    """A clusterer whose `fit` does not take `sample_weight`."""

    def fit_predict(self, X: Any, y: Any = None) -> OutputArray:  # type: ignore[override]
        """Fit to `X` (n, d) and return its int32 labels (n,). `y` is ignored."""
        return self.fit(X).labels_
