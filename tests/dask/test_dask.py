"""Dask arrays give the results of arrays in memory, with and without worker processes."""

import os
import signal

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import iadgpu
from iadgpu import cluster, distance, preprocessing, tree
from iadgpu import dask as iadgpu_dask
from iadgpu.dask import _halos, _kmeans
from iadgpu.dask._blocks import DistributedRows
from tests.backends import BACKENDS

CHUNKS = (0, 700, 1, 0, 1299, 1000)


@pytest.fixture(scope="module")
def workers():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, processes=True, memory_limit=0, **options) as local_cluster:
        yield local_cluster


@pytest.fixture(params=["threads", "processes"])
def scheduler(request):
    if request.param == "threads":
        yield None
    else:
        with Client(request.getfixturevalue("workers")) as client:
            yield client


def make_blobs(rng, d):
    return (rng.normal(size=(3000, d)) + 5 * rng.integers(0, 3, (3000, d))).astype(np.float32)


def to_dask_array(X):
    return da.from_array(X, (CHUNKS, *[1 + X.shape[-1] // 2] * (X.ndim - 1)))


@pytest.mark.parametrize(("d", "metric"), [(3, "euclidean"), (20, "euclidean"), (3, "cosine")])
def test_kmeans_is_identical(scheduler, rng, d, metric):
    X, w = make_blobs(rng, d), np.r_[np.zeros(700), rng.random(2300)] if d == 3 else None
    options = {"init": np.r_[X[:6], X[:2]], "metric": metric, "tol": 1e-3}
    expected = cluster.KMeans(8, **options).fit(X, sample_weight=w)
    model = iadgpu_dask.KMeans(8, **options).fit(to_dask_array(X), sample_weight=w)
    assert model.labels_.chunks == (CHUNKS,)
    assert_array_equal(model.labels_.compute(), expected.labels_)
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert (model.n_iter_, model.inertia_) == (expected.n_iter_, pytest.approx(expected.inertia_))
    assert model.score(to_dask_array(X)) == pytest.approx(expected.score(X))
    assert_allclose(model.transform(to_dask_array(X)).compute(), expected.transform(X), rtol=1e-5)


@pytest.mark.parametrize("init", ["k-means||", "random", "first"])
def test_seeds_do_not_depend_on_the_chunks(rng, init):
    X, model = make_blobs(rng, 3), iadgpu_dask.KMeans(27, init=init, n_init=1, random_state=0)
    centers = model.fit(to_dask_array(X)).cluster_centers_
    assert_array_equal(model.fit(da.from_array(X, (150, 3))).cluster_centers_, centers)
    if init == "k-means||":
        parallel, greedy = (
            np.mean([estimator_type(27, random_state=seed).fit(X).inertia_ for seed in range(8)])
            for estimator_type in (iadgpu_dask.KMeans, cluster.KMeans)
        )
        assert parallel < 1.01 * greedy
    elif init == "first":
        assert_array_equal(centers, cluster.KMeans(27, init="first").fit(X).cluster_centers_)


def test_few_distinct_rows_and_nan():
    X = np.repeat([[0.0], [1], [2]], 1000, 0)
    assert iadgpu_dask.KMeans(5).fit(to_dask_array(X)).inertia_ == 0
    X[2500] = np.nan
    with pytest.raises(ValueError, match="from row 2,000: X contains NaN at row 500"):
        iadgpu_dask.KMeans(2).fit(to_dask_array(X))


def test_result_survives_a_killed_worker(workers, monkeypatch, rng):
    X, rounds, sum_partitions = make_blobs(rng, 20), [], _kmeans._DaskPartitions.sum_partitions

    def kill_worker_and_sum(self, *args):
        rounds.append(1)
        if len(rounds) == 4:
            worker_address = next(address for address, keys in client.has_what().items() if keys)
            os.kill(client.run(os.getpid)[worker_address], signal.SIGKILL)
        return sum_partitions(self, *args)

    expected = iadgpu_dask.KMeans(9, tol=0, random_state=0).fit(to_dask_array(X)).plain()
    monkeypatch.setattr(_kmeans._DaskPartitions, "sum_partitions", kill_worker_and_sum)
    with Client(workers) as client:
        client.wait_for_workers(2)
        model = iadgpu_dask.KMeans(9, tol=0, random_state=0).fit(to_dask_array(X))
        assert len(rounds) > 6
        assert_array_equal(model.labels_.compute(), expected.labels_)
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)


CASES = [
    (2, 0.22, {}),
    (3, 0.6, {"metric": "cityblock", "metric_params": {"w": [1, 0, 2]}, "min_cluster_size": 9}),
    (3, 0.001, {"metric": "cosine"}),
    (12, 6.0, {}),
    (2, 0, {}),
    (2, np.inf, {}),
]


@pytest.mark.parametrize(("d", "eps", "options"), CASES)
def test_dbscan_and_counts_are_identical(scheduler, rng, d, eps, options):
    X, w = make_blobs(rng, d), rng.integers(0, 4, 3000) / 2 if d == 3 else None
    expected = cluster.DBSCAN(eps, **options).fit(X, sample_weight=w)
    model = iadgpu_dask.DBSCAN(eps, **options).fit(to_dask_array(X), sample_weight=w)
    assert_array_equal(model.labels_.compute(), expected.labels_)
    assert_array_equal(model.core_sample_indices_.compute(), expected.core_sample_indices_)
    assert model.n_clusters_ == expected.n_clusters_
    params = {"metric": options.get("metric", "euclidean"), **options.get("metric_params", {})}
    counts = iadgpu_dask.radius_counts(to_dask_array(X), eps, sample_weight=w, **params).compute()
    assert_array_equal(counts, distance.radius_counts(X, eps, sample_weight=w, **params))


@pytest.mark.parametrize("seed", range(5))
def test_neighbours_on_box_boundaries(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 25, (700, 2)) * 0.1 + [5e5, 6.2e6] * np.array(seed % 2)
    expected = cluster.DBSCAN(0.1, min_samples=4).fit_predict(X)
    actual = iadgpu_dask.DBSCAN(0.1, min_samples=4).fit_predict(da.from_array(X, (60, 2)))
    assert_array_equal(actual.compute(), expected)


def test_no_task_holds_all_the_points(rng):
    rows = DistributedRows(da.from_array(rng.random((8000, 2)), (1000, 2)))
    pieces = _halos.SpatialPartition(rows, "euclidean", None, 0.01).build_box_rows(2)
    assert max(len(piece.compute().indices) for piece in pieces) < 1600


def test_any_model_predicts_and_fitted_ones_are_saved(scheduler, tmp_path, rng):
    X = make_blobs(rng, 3)
    model = tree.CARTClassifier().fit(X, y := np.where(X[:, 0] > 5, "high", "low"))
    assert_array_equal(iadgpu_dask.predict(model, to_dask_array(X)).compute(), y)
    scaler = preprocessing.Standardizer().fit(X)
    assert_array_equal(
        iadgpu_dask.predict(scaler, to_dask_array(X), method="transform"), scaler.transform(X)
    )
    for model in iadgpu_dask.KMeans(3), iadgpu_dask.DBSCAN(0.5):
        iadgpu.save(model.fit(to_dask_array(X)), tmp_path / "m.npz")
        loaded = iadgpu.load(tmp_path / "m.npz")
        assert type(loaded) in (cluster.KMeans, cluster.DBSCAN)
        assert_array_equal(loaded.labels_, model.labels_.compute())


def test_host_blocks_are_computed_on_the_gpu(monkeypatch, rng):
    if (gpu := BACKENDS.get("cupy") or BACKENDS.get("interpreter")) is None:
        pytest.skip("needs a GPU or Triton")
    X = make_blobs(rng, 2)[:90]
    models = (
        iadgpu_dask.KMeans(3, max_iter=2, random_state=0),
        iadgpu_dask.DBSCAN(1.2, min_samples=3),
    )
    expected = [model.fit_predict(da.from_array(X, (50, 2))).compute() for model in models]
    gpu.activate(monkeypatch)
    with iadgpu.config_context(device="cuda"), dask.config.set(scheduler="sync"):
        actual = [model.fit_predict(da.from_array(X, (50, 2))).compute() for model in models]
    assert_array_equal(actual, expected)


@pytest.mark.skipif("cupy" not in BACKENDS, reason="needs a GPU")
def test_cupy_blocks(rng):
    X, gpu = make_blobs(rng, 3), BACKENDS["cupy"]
    for model in iadgpu_dask.KMeans(5, random_state=0), iadgpu_dask.DBSCAN(0.5):
        actual = model.fit_predict(to_dask_array(X).map_blocks(gpu.to_device)).compute()
        assert_array_equal(gpu.to_host(actual), model.fit_predict(to_dask_array(X)).compute())
