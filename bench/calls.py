"""Every public function and estimator method, as `bench.sweep` calls it, against its peer.

A call takes a `Sample`, does whatever must not be timed, and returns the function to time.
"""

import io
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.cluster.hierarchy as sch
import sklearn.cluster as skc
import sklearn.svm
import sklearn.tree
from matplotlib.figure import Figure
from scipy.spatial import cKDTree
from scipy.spatial.distance import pdist
from sklearn import decomposition, feature_selection, metrics, neighbors, pipeline
from sklearn.preprocessing import StandardScaler

from iadgpu import cluster, distance, plot, preprocessing, quality, svm, tree

K = 16
OTHERS = 1000


class Sample(NamedTuple):
    X: Any
    Y: Any  # `OTHERS` more rows.
    y: Any  # Two classes, on either side of a plane.
    labels: Any  # k-means labels.
    radius: float  # About the distance to the tenth neighbour.

    @classmethod
    def from_rows(cls, X) -> "Sample":
        X, Y = X[OTHERS:], X[:OTHERS]
        projection = X[:, 0] + X[:, 1] + X[:, X.shape[1] // 2]
        labels = cluster.KMeans(K, max_iter=2, init="random", random_state=0).fit(X).labels_
        radius = float(distance.k_nearest(X[:50], X, 11)[1][:, -1].mean())
        return cls(X, Y, (projection > projection.mean()).astype(int), labels, radius or 1.0)


Setup = Callable[[Sample], Callable[[], Any]]


class Call(NamedTuple):
    setup: Setup
    peers: tuple[Setup, ...] = ()  # From scikit-learn and SciPy.
    max_columns: float = np.inf


def _call_on_rows(function, *args, **options) -> Setup:
    return lambda sample: partial(function, sample.X, *args, **options)


def _call_on_labels(function, **options) -> Setup:
    return lambda sample: partial(function, sample.X, sample.labels, **options)


def _call_on_references(function, **options) -> Setup:
    return lambda sample: partial(function, sample.X, sample.Y, **options)


def _call_on_condensed(function) -> Setup:
    return lambda sample: partial(function, pdist(sample.X))


def _fit_on_matrix(model) -> Setup:
    return lambda sample: partial(model(sample.radius).fit, distance.pairwise_distances(sample.X))


def _call_method(model, name: str) -> Setup:
    """Return the setup of method `name` of `model`, an estimator or a function of the sample.

    Methods other than `fit` use a model that is fitted on `OTHERS` rows.
    """

    def setup(sample):
        estimator = model(sample) if callable(model) else model
        if name == "fit":
            return partial(estimator.fit, sample.X, sample.y)
        return partial(getattr(estimator.fit(sample.X[:OTHERS], sample.y[:OTHERS]), name), sample.X)

    return setup


def _make_estimator_calls(name: str, model, methods: str, peer=None, **limits) -> dict[str, Call]:
    return {
        f"{name}.{method}": Call(
            _call_method(model, method),
            () if peer is None else (_call_method(peer, method),),
            **limits,
        )
        for method in methods.split()
    }


def _make_metric_calls(metric: str) -> dict[str, Call]:
    options = {"metric": metric}
    return {
        f"pairwise_distances-{metric}": Call(
            _call_on_references(distance.pairwise_distances, **options),
            (_call_on_references(metrics.pairwise_distances, **options),),
        ),
        f"k_nearest-{metric}": Call(
            _call_on_rows(distance.k_nearest, **options),
            (
                lambda sample: (
                    lambda: neighbors.NearestNeighbors(**options).fit(sample.X).kneighbors()
                ),
            ),
        ),
    }


def _make_linkage_call(method: str) -> dict[str, Call]:
    call = Call(_call_on_rows(cluster.linkage, method), (_call_on_rows(sch.linkage, method),))
    return {f"linkage-{method}": call}


def _call_on_linkage(function) -> Setup:
    return lambda sample: partial(function, cluster.linkage(sample.X, "ward"), K)


def _call_on_classes(function) -> Setup:
    return lambda sample: partial(function, sample.X[sample.y == 0], sample.X[sample.y == 1])


def _make_plot_call(function, get_arguments: Callable[[Sample], tuple]) -> Call:
    def draw(*args) -> None:
        function(*args, ax=(figure := Figure()).add_subplot())
        figure.savefig(io.BytesIO())

    return Call(lambda sample: partial(draw, *get_arguments(sample)), max_columns=8)


def _init_with_first_rows(model) -> Callable[[Sample], Any]:
    return lambda sample: model(K, init=sample.X[:K], n_init=1, max_iter=20)


_SEEDED = {"random_state": 0}

CALLS: dict[str, Call] = {
    **_make_metric_calls("euclidean"),
    **_make_metric_calls("manhattan"),
    **_make_metric_calls("cosine"),
    "pairwise_distances-gower": Call(
        _call_on_references(distance.pairwise_distances, metric="gower")
    ),
    "gram": Call(
        _call_on_references(distance.gram, kernel="rbf"),
        (_call_on_references(metrics.pairwise.rbf_kernel),),
    ),
    "nearest": Call(
        _call_on_references(distance.nearest),
        (
            _call_on_references(metrics.pairwise_distances_argmin_min),
            _call_on_references(lambda X, Y: cKDTree(Y).query(X)),
        ),
    ),
    "radius_counts": Call(
        lambda sample: partial(distance.radius_counts, sample.X, sample.radius),
        (
            lambda sample: (
                lambda: cKDTree(sample.X).query_ball_point(
                    sample.X, sample.radius, return_length=True
                )
            ),
        ),
    ),
    "kmeans_plusplus": Call(
        _call_on_rows(cluster.kmeans_plusplus, K, **_SEEDED),
        (_call_on_rows(skc.kmeans_plusplus, K, **_SEEDED),),
    ),
    **_make_estimator_calls(
        "KMeans",
        _init_with_first_rows(cluster.KMeans),
        "fit predict transform score",
        _init_with_first_rows(skc.KMeans),
    ),
    **_make_estimator_calls(
        "KMeans-default", cluster.KMeans(K, **_SEEDED), "fit", skc.KMeans(K, **_SEEDED)
    ),
    **_make_estimator_calls(
        "MacQueen", cluster.KMeans(K, algorithm="macqueen", max_iter=20, **_SEEDED), "fit"
    ),
    **_make_estimator_calls(
        "HartiganWong", cluster.KMeans(K, algorithm="hartigan-wong", max_iter=20, **_SEEDED), "fit"
    ),
    **_make_estimator_calls("KMedians", cluster.KMedians(K, max_iter=20, **_SEEDED), "fit predict"),
    **_make_estimator_calls("FasterPAM", cluster.KMedoids(K, **_SEEDED), "fit predict"),
    **_make_estimator_calls("PAM", cluster.KMedoids(K, method="pam"), "fit"),
    **_make_estimator_calls("CLARA", cluster.KMedoids(K, method="clara", **_SEEDED), "fit"),
    **_make_estimator_calls("CLARANS", cluster.KMedoids(K, method="clarans", **_SEEDED), "fit"),
    **_make_estimator_calls(
        "ClumpSearch", lambda sample: cluster.ClumpSearch(1.2 * sample.radius), "fit predict"
    ),
    "radius_sweep": Call(_call_on_rows(cluster.radius_sweep)),
    **_make_estimator_calls(
        "DBSCAN",
        lambda sample: cluster.DBSCAN(sample.radius),
        "fit",
        lambda sample: skc.DBSCAN(sample.radius),
    ),
    "DBSCAN-precomputed": Call(
        _fit_on_matrix(partial(cluster.DBSCAN, metric="precomputed")),
        (_fit_on_matrix(partial(skc.DBSCAN, metric="precomputed")),),
    ),
    "suggest_eps": Call(_call_on_rows(cluster.suggest_eps)),
    **_make_linkage_call("single"),
    **_make_linkage_call("complete"),
    **_make_linkage_call("average"),
    **_make_linkage_call("ward"),
    **_make_linkage_call("centroid"),
    "linkage-condensed": Call(
        _call_on_condensed(cluster.linkage), (_call_on_condensed(sch.linkage),)
    ),
    "cut_tree": Call(
        _call_on_linkage(cluster.cut_tree),
        (_call_on_linkage(partial(sch.fcluster, criterion="maxclust")),),
        2,
    ),
    "cluster_distance": Call(_call_on_classes(cluster.cluster_distance)),
    "diana": Call(_call_on_rows(cluster.diana)),
    **_make_estimator_calls("Birch", cluster.Birch(K), "fit predict", skc.Birch(n_clusters=K)),
    **_make_estimator_calls("Cure", cluster.Cure(K, **_SEEDED), "fit predict"),
    **_make_estimator_calls("Rock", cluster.Rock(K, **_SEEDED), "fit predict"),
    **_make_estimator_calls("Chameleon", cluster.Chameleon(K), "fit"),
    **_make_estimator_calls("WaveCluster", cluster.WaveCluster(), "fit predict", max_columns=3),
    **_make_estimator_calls("TwoStep", cluster.TwoStep(K, **_SEEDED), "fit predict"),
    **_make_estimator_calls(
        "RobustClusterer", cluster.RobustClusterer(cluster.KMeans(K, **_SEEDED)), "fit predict"
    ),
    **_make_estimator_calls(
        "Standardizer", preprocessing.Standardizer(), "fit transform", StandardScaler()
    ),
    **_make_estimator_calls("TableEncoder", preprocessing.TableEncoder(), "fit transform"),
    **_make_estimator_calls(
        "PrincipalFactors",
        preprocessing.PrincipalFactors(2),
        "fit transform",
        pipeline.make_pipeline(StandardScaler(), decomposition.PCA(2)),
    ),
    "silhouette": Call(
        _call_on_labels(quality.silhouette), (_call_on_labels(metrics.silhouette_score),)
    ),
    "calinski_harabasz": Call(
        _call_on_labels(quality.calinski_harabasz),
        (_call_on_labels(metrics.calinski_harabasz_score),),
    ),
    "anova": Call(_call_on_labels(quality.anova), (_call_on_labels(feature_selection.f_classif),)),
    "cluster_summary": Call(_call_on_labels(quality.cluster_summary)),
    "within_variance": Call(_call_on_labels(quality.within_variance)),
    "within_pairwise": Call(_call_on_labels(quality.within_pairwise)),
    "generalized_variance": Call(_call_on_labels(quality.generalized_variance)),
    "mean_scatter": Call(_call_on_labels(quality.mean_scatter)),
    "association": Call(lambda sample: partial(quality.association, sample.labels, sample.X)),
    "match_rate": Call(lambda sample: partial(quality.match_rate, sample.y, sample.labels)),
    "hotelling": Call(_call_on_classes(quality.hotelling), max_columns=64),
    "choose_k": Call(_call_on_rows(quality.choose_k, **_SEEDED)),
    "stability": Call(
        lambda sample: partial(quality.stability, cluster.KMeans(4, **_SEEDED), sample.X, **_SEEDED)
    ),
    **_make_estimator_calls("SVC", svm.SVC(), "fit predict", sklearn.svm.SVC()),
    **_make_estimator_calls(
        "CART", tree.CARTClassifier(), "fit predict", sklearn.tree.DecisionTreeClassifier()
    ),
    **_make_estimator_calls(
        "CARTRegressor", tree.CARTRegressor(), "fit", sklearn.tree.DecisionTreeRegressor()
    ),
    **_make_estimator_calls("C45", tree.C45Classifier(), "fit predict"),
    **_make_estimator_calls("ID3", tree.ID3Classifier(), "fit"),
    "plot.clusters": _make_plot_call(plot.clusters, lambda sample: (sample.X, sample.labels)),
    "plot.silhouette": _make_plot_call(
        plot.silhouette, lambda sample: (sample.X[:, 0].clip(-1, 1), sample.labels)
    ),
    "plot.dendrogram": _make_plot_call(
        plot.dendrogram, lambda sample: (cluster.linkage(sample.X[:, :2]), K)
    ),
    "plot.tree": _make_plot_call(
        plot.tree, lambda sample: (tree.CARTClassifier().fit(sample.X, sample.y),)
    ),
    "plot.decision_boundary": _make_plot_call(
        plot.decision_boundary,
        lambda sample: (
            tree.CARTClassifier().fit(sample.X[:OTHERS, :2], sample.y[:OTHERS]),
            sample.X[:, :2],
            sample.y,
        ),
    ),
}
