"""Kinds of input on which other k-means implementations are known to fail."""

import gc
import signal
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

from iadgpu import config_context
from iadgpu.cluster import KMeans
from iadgpu.cluster._kmeans import sequential
from tests.backends import BACKENDS, HAS_GPU
from tests.cluster.kmeans.reference import ALGORITHMS, METRICS, make_blobs, run_reference_lloyd

R = np.random.default_rng
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
every_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS)


def find_nearest_labels(X, centers):
    return cdist(np.asarray(X, np.float64), centers, "sqeuclidean").argmin(axis=1)


def get_sorted_centers(backend, model):
    return np.sort(backend.to_host(model.cluster_centers_), axis=0)


def test_survey_coordinates(backend):
    X = np.array([[0, 0], [0.01, 0], [0.05, 0]]) + np.array([5e5, 6.2e6])
    model = KMeans(2, init=X[[0, 2]]).fit(backend.to_device(X))

    assert_array_equal(backend.to_host(model.labels_), [0, 0, 1])
    distances = backend.to_host(model.transform(backend.to_device(X)))
    assert_allclose(distances, [[0.005, 0.05], [0.005, 0.04], [0.045, 0]], rtol=1e-7)


@every_algorithm
@pytest.mark.parametrize("max_iter", [1, 300])
def test_predict_equals_labels_far_from_the_origin(backend, rng, algorithm, max_iter):
    X = rng.normal(size=(600, 2)) * 4 + np.arange(600)[:, None] % 3 * [20, 0] + [5e5, 6.2e6]
    X = X.astype(np.float32)
    model = KMeans(3, algorithm=algorithm, max_iter=max_iter, random_state=0).fit(
        backend.to_device(X)
    )

    labels = backend.to_host(model.labels_)
    assert_array_equal(backend.to_host(model.predict(backend.to_device(X))), labels)
    assert_array_equal(find_nearest_labels(X, backend.to_host(model.cluster_centers_)), labels)


@pytest.mark.parametrize(
    "X",
    [
        1.7e9 + np.arange(4.0)[:, None],
        np.arange(4.0)[:, None] * 1e-9,
        np.float32([[0], [1e19], [9e19], [1e20]]),
        np.array([[0], [1e148], [9e148], [1e149]]),
    ],
    ids=["large offset", "small scale", "float32 overflow", "huge"],
)
@every_algorithm
def test_extreme_scales(backend, X, algorithm):
    model = KMeans(2, init=X[[0, 3]], algorithm=algorithm).fit(backend.to_device(X))
    assert_array_equal(backend.to_host(model.labels_), [0, 0, 1, 1])
    assert (
        0
        < KMeans(2, algorithm=algorithm, random_state=0).fit(backend.to_device(X)).inertia_
        < np.inf
    )


def test_low_precision_does_not_change_labels(backend, monkeypatch):
    monkeypatch.setenv("CUPY_TF32", "1")
    X = np.zeros((256, 64), np.float32)
    X[:, :2] = 1, 1 + 2**-12
    centers = np.eye(64, dtype=np.float32)[:2]
    model = KMeans(2, init=centers).fit(backend.to_device(centers))
    assert_array_equal(backend.to_host(model.predict(backend.to_device(X))), 1)


def test_half_precision_sums(backend):
    model = KMeans(1).fit(backend.to_device(np.full((300, 2), 300, "f2")))
    assert_array_equal(backend.to_host(model.cluster_centers_), [[300, 300]])
    assert model.inertia_ == 0


def test_single_precision_sums(fast_backend):
    pair = np.float32([[0.1], [0.7]])
    model = KMeans(1).fit(fast_backend.to_device(np.tile(pair, (2_000_000, 1))))
    assert fast_backend.to_host(model.cluster_centers_) == pair.mean(dtype=np.float64)
    assert model.inertia_ == pytest.approx(4e6 * pair.var(dtype=np.float64), rel=1e-12)


def test_unsigned_rows_do_not_wrap(backend):
    X = backend.to_device(np.uint8([[3], [250]]))
    assert_array_equal(
        backend.to_host(KMeans(2, init="first").fit_transform(X)), [[0, 247], [247, 0]]
    )


@pytest.mark.parametrize("max_iter", [1, 300])
def test_singular_covariance(backend, max_iter):
    A = R(0).normal(size=(20, 2))
    model = KMeans(3, init="first", metric="mahalanobis", max_iter=max_iter)
    distances, centers = model.fit_transform(A), model.cluster_centers_

    actual = model.fit_transform(backend.to_device(np.c_[A, A @ [0.3, 0.7]]))
    assert_allclose(backend.to_host(actual), distances, atol=1e-12)
    expected = np.c_[centers, centers @ [0.3, 0.7]]
    assert_allclose(backend.to_host(model.cluster_centers_), expected, atol=1e-12)


def test_mahalanobis_ignores_the_scale_of_a_column(backend, rng):
    X, scales = make_blobs(rng, 100, 3, 4), np.array([1e-20, 1, 1e10])
    model = KMeans(4, init="first", metric="mahalanobis", max_iter=1)
    centers = model.fit(X).cluster_centers_
    assert_allclose(
        backend.to_host(model.fit(backend.to_device(X * scales)).cluster_centers_), centers * scales
    )


@every_algorithm
@pytest.mark.parametrize("init", ["first", "farthest"])
def test_zero_rows_under_cosine(backend, rng, algorithm, init):
    X = make_blobs(rng, 60, 3, 3)
    X[::10] = 0
    zero = ~X.any(axis=1)
    model = KMeans(3, init=init, metric="cosine", algorithm=algorithm, tol=0, random_state=0)
    inertia, centers = model.fit(X[~zero], sample_weight=1).inertia_, model.cluster_centers_
    distances = backend.to_host(model.fit_transform(backend.to_device(X)))

    assert_allclose(backend.to_host(model.cluster_centers_), centers)
    assert model.inertia_ == pytest.approx(inertia + 6)
    assert_array_equal(distances[zero], 1)
    assert_array_equal(backend.to_host(model.labels_)[zero], 0)
    assert_array_equal(backend.to_host(model.predict(backend.to_device(X[zero]))), 0)


def test_opposite_directions_keep_their_centre(backend):
    model = KMeans(1, init="first", metric="cosine").fit(backend.to_device([[2.0, 0], [-3, 0]]))
    assert_array_equal(backend.to_host(model.cluster_centers_), [[1, 0]])
    assert model.inertia_ == 2


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[0, 1], [2, np.nan]], "NaN at row 1, column 1"),
        ([[0, 1], [-np.inf, 2]], "inf at row 1, column 0"),
        (np.empty((0, 2)), "0 sample"),
        ([1.0, 2.0], "2-D"),
        ([[1, 2], [3]], "ragged"),
        ([[1j], [2]], "Complex"),
        ([[1.0]], "n_samples=1 should be >= n_clusters=2"),
    ],
)
def test_bad_rows(X, message):
    with pytest.raises(ValueError, match=message):
        KMeans(2).fit(X)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_clusters": 0}, "n_clusters"),
        ({"n_clusters": 2.0}, "n_clusters"),
        ({"init": "best"}, "init"),
        ({"init": np.ones((2, 2))}, "init must have shape"),
        ({"init": np.full((2, 3), np.nan)}, "init contains NaN"),
        ({"init": np.zeros((2, 3)), "metric": "cosine"}, "init has a zero row"),
        ({"n_init": 0}, "n_init"),
        ({"n_init": "many"}, "n_init"),
        ({"max_iter": 0}, "max_iter"),
        ({"tol": -1}, "tol"),
        ({"algorithm": "fast"}, "algorithm"),
        ({"metric": "cityblock"}, "metric"),
        ({"metric_params": {"p": 3}}, "no parameter 'p'"),
        ({"random_state": -1}, "random_state"),
    ],
)
def test_bad_parameters(settings, message):
    with pytest.raises(ValueError, match=message):
        KMeans(2).set_params(**settings).fit(np.eye(3))


@pytest.mark.parametrize("weights", [[1, 1], [1, -1, 1], [0, 0, 0], [1, np.nan, 1]])
def test_bad_weights(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        KMeans(2).fit(np.eye(3), sample_weight=weights)


def test_cosine_needs_a_direction():
    with pytest.raises(ValueError, match="not all zero"):
        KMeans(1, metric="cosine").fit(np.zeros((3, 3)))


@every_algorithm
@pytest.mark.parametrize("init", ["k-means++", "random", "first", "farthest"])
def test_duplicates(backend, algorithm, init):
    X = backend.to_device(np.repeat([[0.0], [1], [2]], 4, axis=0))
    model = KMeans(3, init=init, n_init=1, algorithm=algorithm, random_state=0)
    assert model.fit(X).inertia_ == 0
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(3\)"):
        model.set_params(n_clusters=5).fit(X)
    assert np.isfinite(backend.to_host(model.cluster_centers_)).all()
    assert (model.inertia_, model.n_iter_ < 10) == (0, True)


@every_algorithm
@pytest.mark.parametrize("metric", METRICS)
def test_duplicates_under_every_metric(rng, algorithm, metric):
    X = np.repeat(rng.normal(size=(4, 3)), 7, axis=0)
    with pytest.warns(ConvergenceWarning):
        model = KMeans(6, algorithm=algorithm, metric=metric, tol=0, random_state=0).fit(X)
    assert model.inertia_ < 1e-25
    assert model.n_iter_ < 10


def test_a_million_equal_points(fast_backend):
    with pytest.warns(ConvergenceWarning):
        model = KMeans(5).fit(fast_backend.to_device(np.full((1_000_000, 3), 0.1, "f4")))
    assert (model.inertia_, model.n_iter_) == (0, 1)


@every_algorithm
def test_tied_distances(backend, algorithm):
    X = R(0).integers(1, 6, (60, 4))
    model = KMeans(7, algorithm=algorithm, n_init=3, random_state=0)
    expected = model.fit_predict(X)

    assert_array_equal(backend.to_host(model.fit_predict(backend.to_device(X))), expected)
    assert_array_equal(find_nearest_labels(X, backend.to_host(model.cluster_centers_)), expected)


@pytest.mark.parametrize("init", ["k-means++", "farthest", "random"])
def test_seeding_finds_single_outlier(backend, init):
    X = backend.to_device(np.r_[np.zeros(10**5), 1e4][:, None])
    model = KMeans(2, init=init, n_init=1, max_iter=1 if init != "random" else 300, random_state=0)
    assert_array_equal(get_sorted_centers(backend, model.fit(X)), [[0], [1e4]])


@pytest.mark.parametrize(
    ("n", "k", "max_iter"),
    [(30_000, 200, 8), pytest.param(200_000, 1000, 300, marks=pytest.mark.large)],
)
def test_result_is_independent_of_threads_and_block_size(fast_backend, n, k, max_iter):
    X, results = fast_backend.to_device(R(0).random((n, 8), "f4")), set()
    for threads, limit in [(1, None), (2, None), (3, 1 << 22), (8, None), (2, 1 << 24)]:
        with config_context(threads=threads, memory_limit=limit):
            model = KMeans(k, max_iter=max_iter, random_state=0).fit(X)
        arrays = (
            fast_backend.to_host(x).tobytes() for x in (model.labels_, model.cluster_centers_)
        )
        results.add((model.inertia_, *arrays))
    assert len(results) == 1


@pytest.mark.parametrize("algorithm", ALGORITHMS[1:])
def test_the_length_of_a_chunk_changes_nothing(rng, monkeypatch, algorithm):
    X, model = rng.random((500, 3)), KMeans(20, algorithm=algorithm, random_state=0)
    expected = model.fit(X).cluster_centers_
    monkeypatch.setattr(sequential, "_CHUNK_ELEMENTS", 2500)
    assert_array_equal(model.fit(X).cluster_centers_, expected)


@pytest.mark.large
def test_offsets_beyond_32_bits(fast_backend):
    X = np.zeros((2**24 + 8, 128), "f2")
    X[-8:] = 1
    labels = KMeans(2, init=X[[0, -1]]).fit_predict(fast_backend.to_device(X))
    assert_array_equal(np.flatnonzero(fast_backend.to_host(labels)), 2**24 + np.arange(8))


def test_memory_is_linear():
    X, model = R(0).random((100_000, 3), "f4"), KMeans(1000, max_iter=2, random_state=0)
    model.fit(X[:2000])  # Excludes compilation from the measurement.
    tracemalloc.start()
    try:
        model.fit(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * X.nbytes + 96 * len(X) + (64 << 20)


@pytest.mark.parametrize(
    ("n", "d", "k"), [(33, 1, 2), (1025, 3, 33), (257, 17, 129), (129, 17, 17), (20, 4097, 3)]
)
def test_ragged_shapes_of_negative_rows(fast_backend, rng, n, d, k):
    X = (-5 - rng.random((n, d))).astype(np.float32)
    labels = KMeans(k, init="first", tol=0).fit_predict(fast_backend.to_device(X))
    X = X.astype(np.float64)
    assert_array_equal(
        fast_backend.to_host(labels), run_reference_lloyd(X, np.ones(n), X[:k], "euclidean")[0]
    )


@every_algorithm
@pytest.mark.parametrize("layout", ["fortran", "strided", "big-endian", "read-only"])
def test_layout(rng, algorithm, layout):
    X = rng.normal(size=(100, 6))[::-1, ::2]
    model = KMeans(4, algorithm=algorithm, random_state=0)
    plain = X.copy()
    expected = model.fit(plain).cluster_centers_
    if layout != "strided":
        X = X.astype(">f8" if layout == "big-endian" else "f8", "F" if layout == "fortran" else "C")
    X.flags.writeable = layout != "read-only"

    assert_array_equal(model.fit(X).cluster_centers_, expected)
    assert_array_equal(X, plain)


@pytest.mark.parametrize("metric", METRICS)
def test_rows_stay_on_their_device(backend, downloads, rng, metric):
    X = backend.to_device(make_blobs(rng, 40_000, 3, 2))
    model = KMeans(2, metric=metric, max_iter=2, init="random", n_init=1, random_state=0)
    model.fit(X, sample_weight=X[:, 0] ** 2).predict(X)
    assert sum(downloads) < 40_000


@pytest.mark.parametrize("init", ["k-means++", "farthest"])
def test_seeding_transfers_do_not_grow_with_row_count(backend, downloads, rng, init):
    read = []
    for n in (10_000, 100_000):
        KMeans(2, init=init, max_iter=1, random_state=0).fit(backend.to_device(rng.random((n, 3))))
        read.append(sum(downloads) - sum(read))
    assert read[1] <= 2 * read[0]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_tensors(downloads, rng, device, dtype):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("this build of torch has no CUDA")
    X = torch.tensor(make_blobs(rng, 40_000, 3, 4), dtype=getattr(torch, dtype), device=device)
    model = KMeans(4, init="first", max_iter=3).fit(X.requires_grad_())
    results = model.labels_, model.cluster_centers_, model.predict(X), model.transform(X)

    assert device == "cpu" or sum(downloads) < 40_000
    assert [x.dtype for x in results] == [torch.int32, torch.float64, torch.int32, torch.float32]
    assert {x.device for x in results} == {X.device}
    expected = KMeans(4, init="first", max_iter=3).fit_predict(X.detach().float().cpu().numpy())
    assert_array_equal(model.labels_.cpu().numpy(), expected)


@needs_gpu
def test_host_input_computed_on_gpu_returns_to_host(rng):
    X, model = make_blobs(rng, 5000, 3, 8), KMeans(random_state=0)
    expected = model.fit(X).cluster_centers_
    with config_context(device="cuda"):
        assert_array_equal(BACKENDS["numpy"].to_host(model.fit(X).cluster_centers_), expected)
    assert_array_equal(model.predict(X), model.labels_)


@needs_gpu
@pytest.mark.parametrize("d", [3, 20])
def test_rows_written_asynchronously_on_another_stream(rng, d):
    cupy = sys.modules["cupy"]
    host, model = make_blobs(rng, 20_000, d, 8).astype(np.float32), KMeans(random_state=0)
    expected = model.fit_predict(host)
    source, X, load = cupy.asarray(host), cupy.zeros(host.shape, "f4"), cupy.ones(1 << 26, "f4")
    model.fit(source)  # Compiling would give the stream time to catch up.
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        for _ in range(500):
            cupy.sin(load, out=load)
        X[...] = source
        assert_array_equal(model.fit_predict(X).get(), expected)


@needs_gpu
def test_rows_on_second_gpu(rng):
    cupy = sys.modules["cupy"]
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    host, model = make_blobs(rng, 5000, 3, 8), KMeans(random_state=0)
    expected = model.fit_predict(host)
    with cupy.cuda.Device(1):
        X = cupy.asarray(host)
    labels = model.fit_predict(X)

    assert (labels.device.id, cupy.cuda.Device().id) == (1, 0)
    assert_array_equal(labels.get(), expected)


@needs_gpu
@pytest.mark.parametrize("d", [3, 20])
def test_fit_frees_device_memory_without_garbage_collection(rng, d):
    cupy = sys.modules["cupy"]
    X, pool = cupy.asarray(make_blobs(rng, 20_000, d, 8), "f4"), cupy.get_default_memory_pool()
    KMeans(random_state=0).fit(X)
    gc.collect()
    gc.disable()
    try:
        previous = pool.used_bytes()
        for _ in range(50):
            KMeans(random_state=0).fit(X)
        assert pool.used_bytes() <= previous
    finally:
        gc.enable()


@every_algorithm
def test_fit_creates_no_reference_cycle_to_rows(rng, algorithm):
    X, model = rng.random((300, 3)), KMeans(algorithm=algorithm, random_state=0)
    model.fit(X)
    gc.disable()
    try:
        previous = sys.getrefcount(X)
        model.fit(X)
        assert sys.getrefcount(X) <= previous
    finally:
        gc.enable()


LONG_FIT = """
import sys
import numpy as np
from iadgpu.cluster import KMeans

X = np.random.default_rng(0).random((400_000, 3))
for algorithm in sys.argv[1:]:
    # This compiles the kernels of the long fit, since a compiling thread cannot be interrupted.
    KMeans(4000, init="random", n_init=1, max_iter=2, algorithm=algorithm).fit(X[:12_000])
    try:
        print("started", flush=True)
        KMeans(4000, init="random", n_init=1000, tol=0, algorithm=algorithm).fit(X)
    except KeyboardInterrupt:
        print("stopped", flush=True)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_stops_a_long_fit():
    prelude = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    command = [sys.executable, "-c", prelude + LONG_FIT, *ALGORITHMS]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            for _ in ALGORITHMS:
                assert child.stdout.readline() == "started\n"
                time.sleep(1)
                child.send_signal(signal.SIGINT)
                sent = time.monotonic()
                assert child.stdout.readline() == "stopped\n"
                assert time.monotonic() - sent < 1.5
        finally:
            child.kill()
