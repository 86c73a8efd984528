"""The clump search estimator."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import OutputArray
from iadgpu._core.progress import track_progress
from iadgpu._core.state import State, StateReader
from iadgpu._core.validation import check_number
from iadgpu._ops.stream import supports_streaming
from iadgpu.cluster._base import Clusterer
from iadgpu.cluster._clump.radius_sweep import sweep_radii
from iadgpu.cluster._clump.search import ClumpSolver, assign_to_spheres
from iadgpu.distance._gower import IndicatorEncoder
from iadgpu.distance._metric_state import export_metric, import_metric


class ClumpSearch(Clusterer):
    """Clump search (FOREL): cover the rows with spheres of one radius, each moved to its mean.

    While rows are unassigned: centre a sphere on one of them, move it to the mean of the unassigned
    rows that it contains until that set repeats or would be empty, and make the set the next
    cluster. Spheres are closed, and the labels are exactly those of this sequential rule in
    float64. Memory is linear in the number of rows.

    Parameters
    ----------
    radius : float or "auto", default="auto"
        In the units of the metric. "auto" takes the `best_radius` of `radius_sweep`, which
        costs about 40 fits.
    start : {"densest", "first", "random"}, default="densest"
        The unassigned row that each sphere starts from: the one with the most unassigned rows
        within `radius` (the lowest index on ties), the first, or the first in a random order.
    metric : str, default="euclidean"
        Any metric of `iadgpu.distance`. Centres are means of the rows under all of them; under
        "gower" they hold a fraction for each category, and no value may be missing.
    metric_params : dict, optional
        The metric's parameters, such as `p` or `w`.
    random_state : None, int, RandomState or Generator
        Used only by `start="random"`.

    Attributes
    ----------
    labels_ : (n,) int32
        Clusters are numbered in order of formation.
    cluster_centers_ : (n_clusters_, d) float64
        The centre of each sphere: the mean of its cluster, if the sphere converged.
    n_clusters_ : int
        The number of clusters.
    radius_ : float
        The radius that was used.
    outlier_indices_ : int64 NumPy array
        The remote rows that the choice of an "auto" radius ignored. They form small clusters.

    Examples
    --------
    >>> from iadgpu.cluster import ClumpSearch
    >>> ClumpSearch().fit_predict([[0], [1], [2], [20], [21], [22]]).tolist()
    [0, 0, 0, 1, 1, 1]
    """

    _fitted_attributes: ClassVar = {
        "cluster_centers_": "finite[k,e]",
        "labels_": "int[n]<k",
        "n_clusters_": "int",
        "radius_": "float",
        "outlier_indices_": "int[outliers]?",
    }

    def __init__(
        self,
        radius: float | str = "auto",
        *,
        start: str = "densest",
        metric: str = "euclidean",
        metric_params: Mapping[str, Any] | None = None,
        random_state: Any = None,
    ) -> None:
        self.radius = radius
        self.start = start
        self.metric = metric
        self.metric_params = metric_params
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the clumps of `X` (n, d). `y` is ignored.

        A row of weight w counts w times, in densities and in means. Rows of weight 0 take no
        part, and are labelled as `predict` would label them.
        """
        radius = self._check_radius()
        with ArrayContext(X) as context:
            self._check_feature_names(X, reset=True)
            solver = ClumpSolver(
                context,
                X,
                sample_weight=sample_weight,
                start=self.start,
                metric=self.metric,
                metric_params=self.metric_params,
                random_state=self.random_state,
            )
            self._check_feature_count(solver.n_features, reset=True)
            self.outlier_indices_ = np.empty(0, np.int64)
            if radius is None:
                sweep = sweep_radii(solver)
                radius, self.outlier_indices_ = sweep.best_radius, sweep.outlier_indices
            with track_progress("clump search", solver.ids.shape[0], "row") as report:
                labels, centers = solver.find_clumps(radius, report)
            self._metric, self._indicator_encoder = solver.metric, solver.indicator_encoder
            self.radius_ = radius
            self.n_clusters_ = centers.shape[0]
            self.cluster_centers_ = context.to_output(centers)
            self.labels_ = context.to_output(labels)
        return self

    @supports_streaming
    def predict(self, X: Any) -> OutputArray:
        """Return the int32 label (n,) of the first sphere that contains each row, or else the
        nearest.

        Ties between nearest centres take the lowest label.
        """
        with ArrayContext(X) as context:
            rows = self._read_for_metric(context, X)
            rows = self._indicator_encoder(rows) if self._indicator_encoder else rows
            labels = assign_to_spheres(
                rows, context.to_device(self.cluster_centers_), self._metric, self.radius_
            )
            return context.to_output(context.xp.astype(labels, context.xp.int32))

    def _export_state(self) -> State:
        return super()._export_state() | {
            "metric": export_metric(self._metric),
            "indicator_counts": self._indicator_encoder.counts if self._indicator_encoder else None,
        }

    def _import_state(self, state: StateReader) -> None:
        super()._import_state(state)
        self._metric = import_metric(state.read_section("metric"), "e")
        counts = state.read("indicator_counts", "list?")
        self._indicator_encoder = (
            None if counts is None else IndicatorEncoder(self._metric.schema, counts)
        )
        feature_count = column_count = self.n_features_in_
        if counts is not None:
            feature_count, column_count = len(counts), sum(count or 1 for count in counts)
        state.require(
            (feature_count, column_count) == (state.sizes["d"], state.sizes["e"])
            and min(counts or [0]) >= 0,
            "cluster_centers_ must have a column for each numeric feature and each indicator",
        )

    def _check_radius(self) -> float | None:
        if not isinstance(self.radius, str):
            return check_number(self.radius, "radius")
        if self.radius != "auto":
            raise ValueError(f"radius must be 'auto' or a finite number >= 0, got {self.radius!r}.")
        return None
