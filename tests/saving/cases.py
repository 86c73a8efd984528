"""The models behind the fixtures in tests/models/. It uses the public API only, so that
`write_fixtures` also runs on a released version. Never change a case or its data: add one."""

import json
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.base import clone, is_regressor
from sklearn.pipeline import make_pipeline

import iadgpu.cli
from iadgpu import cluster, distance, preprocessing, svm, tree

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "models"
TRAINING_COUNT = 48  # The remaining rows of each data set are the queries.

STEPS = np.arange(60)
Y = np.array(list("abc"))[STEPS % 3]
X = np.c_[np.sin(STEPS * STEPS), np.cos(STEPS * 7.0)] / 5 + (STEPS % 3 / 2)[:, None]
X3 = np.c_[X, np.sin(STEPS * 5.0)]
WITH_ZERO_ROWS = X3 * (STEPS % 10 > 0)[:, None]
BINARY = np.sin(np.outer(STEPS + 1, [1, 2, 5, 11, 17])) > 0
TABLE = pd.DataFrame({"x": X[:, 0], "kind": np.where(STEPS % 5, Y, "d"), "flag": STEPS % 2 > 0})
INCOMPLETE_TABLE = TABLE.mask(STEPS[:, None] % 11 == [0, 1, -1])
ORDINAL_TABLE = TABLE.astype({"kind": pd.CategoricalDtype(list("dcba"), ordered=True)})
WEIGHTS = [1.0, 0.25, 3.0]


def make_kmedoids(metric, **params):
    return cluster.KMedoids(3, metric=metric, metric_params=params or None, random_state=0)


# name: (estimator, data[, target])
MODELS = {
    "agglomerative": (cluster.AgglomerativeClustering(3), X),
    "birch": (cluster.Birch(3, branching_factor=3, max_subclusters=20), X),
    "chameleon": (cluster.Chameleon(3), X),
    "clump": (cluster.ClumpSearch(0.3, metric="haversine"), X),
    "clump-gower": (cluster.ClumpSearch(0.3, metric="gower"), TABLE),
    "clump-mahalanobis": (cluster.ClumpSearch(1.0, metric="mahalanobis"), X),
    "cure": (cluster.Cure(3, random_state=np.random.RandomState(0)), X),
    "dbscan": (cluster.DBSCAN(np.inf), X),
    "diana": (cluster.Diana(3), X),
    "hdbscan": (cluster.HDBSCAN(store_centers="both"), X),
    "hdbscan-gower": (cluster.HDBSCAN("auto", metric="gower", assign_noise=True), INCOMPLETE_TABLE),
    "kmeans": (cluster.KMeans(3, init=X[:3], metric="mahalanobis"), X),
    "kmeans-cosine": (cluster.KMeans(3, metric="cosine", metric_params={"w": (1, 2)}), X),
    "kmeans-weighted": (cluster.KMeans(3, metric_params={"w": WEIGHTS}, random_state=0), X3),
    "kmedians": (cluster.KMedians(3, random_state=np.random.default_rng(0)), X),
    "kmedoids-braycurtis": (make_kmedoids("braycurtis"), abs(X3)),
    "kmedoids-canberra": (make_kmedoids("canberra"), X3),
    "kmedoids-l1": (make_kmedoids("l1"), X3),
    "kmedoids-l2": (make_kmedoids("l2"), X3),
    "kmedoids-nan-euclidean": (make_kmedoids("nan_euclidean"), np.c_[X, INCOMPLETE_TABLE["x"]]),
    "kmedoids-seuclidean": (make_kmedoids("seuclidean"), X3),
    "kmedoids-chebyshev": (make_kmedoids("chebyshev", w=[1, 0, 2]), X3),
    "kmedoids-cityblock": (make_kmedoids("cityblock"), X3),
    "kmedoids-correlation": (make_kmedoids("correlation", w=WEIGHTS), X3),
    "kmedoids-cosine": (make_kmedoids("cosine"), WITH_ZERO_ROWS),
    "kmedoids-euclidean": (make_kmedoids("euclidean"), X3),
    "kmedoids-gower": (cluster.KMedoids(3, metric="gower"), INCOMPLETE_TABLE),
    "kmedoids-gower-asymmetric": (make_kmedoids("gower", asymmetric=["flag"]), TABLE),
    "kmedoids-gower-ordinal": (make_kmedoids("gower", w=WEIGHTS), ORDINAL_TABLE),
    "kmedoids-hamming": (make_kmedoids("hamming", w=[1, 3]), TABLE[["kind", "flag"]]),
    "kmedoids-haversine": (make_kmedoids("haversine"), X),
    "kmedoids-jaccard": (cluster.KMedoids(2, metric="jaccard"), X > 0.4),
    "kmedoids-jaccard-weighted": (make_kmedoids("jaccard", w=[1, 2, 3, 4, 5]), BINARY),
    "kmedoids-mahalanobis": (make_kmedoids("mahalanobis", VI=np.diag(WEIGHTS) + 0.2), X3),
    "kmedoids-manhattan": (make_kmedoids("manhattan", w=WEIGHTS), X3),
    "kmedoids-minkowski": (make_kmedoids("minkowski", p=3), X3),
    "kmedoids-minkowski-inf": (make_kmedoids("minkowski", p=np.inf), X3),
    "kmedoids-power": (make_kmedoids("power", p=2, r=3), X3),
    "kmedoids-precomputed": (make_kmedoids("precomputed"), abs(X[:, :1] - X[:TRAINING_COUNT, 0])),
    "kmedoids-sqeuclidean": (make_kmedoids("sqeuclidean", w=WEIGHTS), X3),
    "minibatch": (cluster.MiniBatchKMeans(3, batch_size=16, random_state=0), X),
    "neighbors": (distance.NearestNeighbors(n_neighbors=2, p=1), X),
    "leiden": (cluster.Leiden(n_neighbors=6, resolution=1.0, random_state=0), WITH_ZERO_ROWS),
    "rock": (cluster.Rock(3), INCOMPLETE_TABLE),
    "rock-baskets": (cluster.Rock(2, baskets=True, random_state=0), BINARY * 1),
    "robust": (
        cluster.RobustClusterer(
            cluster.KMeans(3, random_state=0), transformer=preprocessing.TableEncoder("log")
        ),
        INCOMPLETE_TABLE,
    ),
    "twostep": (cluster.TwoStep(3), INCOMPLETE_TABLE),
    "twostep-outliers": (cluster.TwoStep(2, outlier_share=0.25, random_state=0), X3),
    "wavecluster": (cluster.WaveCluster(), X),
    "wavecluster-noise": (cluster.WaveCluster(0.05, noise=True, n_levels=1), X),
    "factors": (preprocessing.PrincipalFactors(2), X),
    "encoder-rank": (preprocessing.TableEncoder("rank", weights=[1, 2]), X),
    "standardizer": (preprocessing.Standardizer(), X),
    "standardizer-pandas": (preprocessing.Standardizer().set_output(transform="pandas"), X),
    "svc": (
        make_pipeline(preprocessing.TableEncoder(), svm.SVC(class_weight={"a": 2})),
        INCOMPLETE_TABLE,
    ),
    "svc-laplacian": (svm.SVC(kernel="laplacian", gamma=0.7), X),
    "svc-linear": (svm.SVC(kernel="linear"), X),
    "svc-linear-binary": (svm.SVC(kernel="linear"), X, STEPS % 3 > 0),
    "svc-poly": (svm.SVC(kernel="poly", degree=2, coef0=1.5), X),
    "svc-polynomial": (svm.SVC(kernel="polynomial", decision_function_shape="ovo"), X),
    "svc-precomputed": (svm.SVC(kernel="precomputed"), X @ X[:TRAINING_COUNT].T),
    "svc-rbf-binary": (svm.SVC(), X, STEPS % 3 // 2),
    "svc-sigmoid": (svm.SVC(kernel="sigmoid", gamma=0.3, coef0=-0.5), X),
    "id3": (tree.ID3Classifier(), INCOMPLETE_TABLE),
    "c45": (tree.C45Classifier(), INCOMPLETE_TABLE),
    "cart": (tree.CARTClassifier(cp=0.01), INCOMPLETE_TABLE),
    "cart-float32": (tree.CARTClassifier(max_depth=2), X.astype(np.float32)),
    "cart-regressor": (tree.CARTRegressor(), INCOMPLETE_TABLE),
}

# name: the options of `iadgpu train`
COMMANDS = {
    **{
        f"command-{method}": f"--method {method} -k 3 --exclude class"
        for method in (
            *("kmeans", "kmedians", "kmedoids", "pam", "clara", "clarans"),
            *("birch", "cure", "rock", "twostep"),
        )
    },
    "command-clump": "--method clump --radius 1.5 --exclude class",
    "command-wavecluster": "--method wavecluster --columns x,y",
    "command-kmeans-unscaled": "--method kmeans -k 3 --columns x,y --scale none",
    **{f"command-{name}": f"--method {name} --target class" for name in ("svm", "c45", "cart")},
    "command-id3": "--method id3 --target class --max-depth 2",
    "command-cart-regression": "--method cart-regression --target y --max-depth 2",
}


def fit_model(name, to_device=lambda data: data):
    estimator, data, *target = MODELS[name]
    y = target[0] if target else X[:, 1] if is_regressor(estimator) else Y
    return clone(estimator).fit(to_device(data[:TRAINING_COUNT]), y[:TRAINING_COUNT])


def compute_outputs(model, data):
    """Return the result of each prediction method on `data`, or else the training labels."""
    if hasattr(model, "kneighbors"):
        return dict(zip(("distances", "indices"), model.kneighbors(data), strict=True))
    methods = ("transform", "predict_proba", "decision_function", "predict")
    outputs = {name: getattr(model, name)(data) for name in methods if hasattr(model, name)}
    return {name: np.asarray(x) for name, x in outputs.items()} or {"labels_": model.labels_}


def get_queries(name):
    return MODELS[name][1][TRAINING_COUNT:]


def run_command(*arguments):
    with mock.patch.object(sys, "argv", ["iadgpu", *map(str, arguments), "--quiet"]):
        try:
            iadgpu.cli.main()
        except SystemExit as status:
            if status.code:
                raise


def write_table(path, rows):
    TABLE.assign(y=X[:, 1], **{"class": Y})[rows].round(4).to_csv(path, index=False)
    return path


def predict_with_command(model_path, directory):
    """Return the column that `iadgpu predict` appends to the query rows."""
    queries = write_table(directory / "queries.csv", slice(TRAINING_COUNT, None))
    run_command("predict", model_path, queries, "-o", directory / "predicted.csv")
    return {"predict": pd.read_csv(directory / "predicted.csv").iloc[:, -1].to_numpy()}


def read_expected_outputs(format_version):
    """Return {name: {method: values}} as computed by the code that wrote the fixtures."""
    path = FIXTURE_DIRECTORY / f"{format_version}-outputs.jsonl"
    return dict(map(json.loads, path.read_text().splitlines())) if path.exists() else {}
