"""Memory maps, and host arrays that the GPU cannot hold, give the results of arrays in memory."""

import tracemalloc

import laspy
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from iadgpu import cluster, config_context, io, preprocessing, svm, tree
from iadgpu._core.memory import is_memory_mapped
from tests.backends import BACKENDS
from tests.cli.runner import run_cli


def create_memmap(tmp_path, X):
    np.save(tmp_path / "X.npy", X)
    return np.load(tmp_path / "X.npy", mmap_mode="r")


def make_blobs(rng, n, d):
    return (rng.normal(size=(n, d)) + 4 * rng.integers(0, 3, (n, 1)) + 100).astype(np.float32)


@pytest.mark.parametrize("d", [3, 20])
@pytest.mark.parametrize("init", ["k-means++", "random", "first", "farthest", "duplicates"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_kmeans_is_identical(tmp_path, monkeypatch, rng, d, init, metric):
    X, w = make_blobs(rng, 5003, d) - 100, rng.integers(0, 3, 5003) * 0.3 if d == 3 else None
    X[1000:3000] = 0  # Entire blocks of zero rows.
    init = np.r_[X[:4], X[:3]] if init == "duplicates" else init
    options = {"metric": metric, "metric_params": {"w": np.arange(d) + 1.0}, "random_state": 0}
    model = cluster.KMeans(7, init=init, tol=1e-3, **options)
    expected = clone(model).fit(X, sample_weight=w)
    monkeypatch.setattr("iadgpu.cluster._kmeans.seeding._DRAW_ROWS", 999)
    with config_context(memory_limit=7e5):
        model.fit(create_memmap(tmp_path, X), sample_weight=w)
    assert_array_equal(model.labels_, expected.labels_)
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert (model.n_iter_, model.inertia_) == (expected.n_iter_, pytest.approx(expected.inertia_))


STREAMING_MODELS = [
    cluster.KMeans(4, max_iter=3, random_state=0),
    cluster.Birch(3, max_subclusters=40),
    cluster.KMedoids(
        3, method="clara", sample_size=12, n_sampling=2, metric="cityblock", random_state=0
    ),
    preprocessing.Standardizer(),
    preprocessing.PrincipalFactors(2),
    preprocessing.TableEncoder("range"),
]


def compute_outputs(model, X):
    return [getattr(model, m)(X) for m in ("predict", "transform", "apply") if hasattr(model, m)]


@pytest.mark.parametrize("model", STREAMING_MODELS, ids=lambda model: type(model).__name__)
def test_memory_stays_under_the_limit(tmp_path, rng, model):
    X = make_blobs(rng, 100_000, 40)
    expected, source = compute_outputs(clone(model).fit(X), X), create_memmap(tmp_path, X)
    compute_outputs(clone(model).fit(source[:5000]), source[:5000])  # Compiling takes memory too.
    tracemalloc.start()
    with config_context(memory_limit=X.nbytes / 2):
        actual = compute_outputs(clone(model).fit(source), source)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2
    for a, b in zip(actual, expected, strict=True):
        assert_allclose(a, b, atol=1e-5)


@pytest.mark.parametrize("model", STREAMING_MODELS, ids=lambda model: type(model).__name__)
def test_host_arrays_pass_through_the_gpu(monkeypatch, rng, model):
    if (gpu := BACKENDS.get("cupy") or BACKENDS.get("interpreter")) is None:
        pytest.skip("needs a GPU or Triton")
    X = make_blobs(rng, 100, 3)
    expected = compute_outputs(clone(model).fit(X), X)
    gpu.activate(monkeypatch)
    monkeypatch.setattr("iadgpu._ops.stream.get_stream_row_count", lambda *args: 35)
    with config_context(device="cuda", memory_limit=11_000):
        actual = compute_outputs(clone(model).fit(X), X)
    for a, b in zip(actual, expected, strict=True):
        assert_allclose(a, b, atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        cluster.ClumpSearch(3),
        cluster.Cure(2),
        cluster.Rock(2),
        cluster.TwoStep(2),
        cluster.WaveCluster(),
        cluster.KMedians(2),
        svm.SVC(),
        tree.C45Classifier(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_every_predict_streams_and_other_fits_raise(tmp_path, rng, model):
    X = make_blobs(rng, 9000, 3)
    y = np.where(X[:, 0] > 104, "high", "low")
    expected, source = compute_outputs(model.fit(X[:200], y[:200]), X), create_memmap(tmp_path, X)
    with config_context(memory_limit=1e5):
        for a, b in zip(compute_outputs(model, source), expected, strict=True):
            assert_array_equal(a, b)
        with pytest.raises(MemoryError, match="cannot stream"):
            clone(model).fit(source, y)


def test_error_locates_a_nonfinite_value(tmp_path, rng):
    X = make_blobs(rng, 3000, 2)
    X[2500, 1] = np.inf
    with (
        config_context(memory_limit=640_000),
        pytest.raises(ValueError, match=r"from row 2,000.*row 500"),
    ):
        cluster.KMeans(2).fit(create_memmap(tmp_path, X))


@pytest.mark.parametrize("suffix", [".npy", ".laz", ".parquet"])
def test_command_streams_large_files(tmp_path, monkeypatch, rng, suffix):
    X, path = make_blobs(rng, 30_000, 3).astype(np.float64), tmp_path / f"in{suffix}"
    if suffix == ".laz":
        las = laspy.create(point_format=3)
        las.x, las.y, las.z = X.T
        las.write(path)
    elif suffix == ".npy":
        np.save(path, X)
    else:
        pq.write_table(pa.table(dict(zip("abc", X.T, strict=True))), path)
    run_cli("cluster", path, "-k", 3, "-o", small := tmp_path / "small.npy")
    formats = (f"io._formats.{name}" for name in ("numpy", "las", "parquet"))
    for module in "io._cloud", "cli._input", *formats:
        monkeypatch.setattr(f"iadgpu.{module}.LARGE_BYTES", 1000)
    monkeypatch.setattr("iadgpu.io._formats.las._BLOCK_SIZE", 50_000)
    monkeypatch.setattr("iadgpu.io._formats.parquet._BATCH_ROWS", 7000)
    assert is_memory_mapped(io.read(path).features()[0])
    run_cli(
        "cluster", path, "-k", 3, "--memory-limit", "600kB", "-o", out := tmp_path / f"out{suffix}"
    )
    actual = np.load(out) if suffix == ".npy" else io.read(out).fields["ClusterID"]
    assert_array_equal(actual, np.load(small))
