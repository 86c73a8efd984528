"""Properties of every estimator: results depend only on the values, and errors name the cause."""

import gc
import multiprocessing
import pickle
import sys
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from iadgpu import cluster, config_context
from tests.backends import BACKENDS, HAS_GPU
from tests.estimators import (
    MODELS,
    SEEDED,
    assert_same,
    compute_result,
    make_estimator,
    make_sample,
    parametrize_estimators,
    parametrize_selected,
)

ACCEPTS_MISSING = ("rock", "twostep", "standardizer", "encoder", "id3", "c45", "cart", "regressor")


@parametrize_estimators
@pytest.mark.parametrize("seed", range(2))
def test_shifts_units_layouts_and_types_do_not_matter(name, seed):
    X, y = make_sample(seed)
    expected, wide = compute_result(name, X, y), np.repeat(X[::-1], 2, axis=1)
    frozen = X.copy()
    frozen.flags.writeable = False
    layouts = np.asfortranarray(X), wide[::-1, ::2], X.astype(">f8"), frozen, X.tolist()
    for same in *layouts, X.astype(np.float32), X.astype(np.float16), X + 2.0**30, X - 64:
        assert_same(compute_result(name, same, y), expected)
    assert_array_equal(frozen, X)
    assert_same(compute_result(name, (X * 8).astype(np.uint8), y, 8.0), expected)
    for unit in 2.0**70, 2.0**-70:
        assert_same(compute_result(name, (X * unit).astype(np.float32), y, unit), expected)


@parametrize_estimators
def test_threads_and_block_sizes_do_not_matter(name):
    X, y = make_sample(2, 700)
    expected = compute_result(name, X, y)
    with config_context(threads=1, memory_limit=7e6):
        assert_same(compute_result(name, X, y), expected)
    with config_context(threads=5):
        assert_same(compute_result(name, X, y), expected)


@parametrize_estimators
@pytest.mark.parametrize("d", [1, 3, 17])
def test_code_paths_agree(backend, name, d):
    X, y = make_sample(3, 65, min(d, 6) if name == "wavecluster" else d)
    assert_same(compute_result(name, backend.to_device(X), y), compute_result(name, X, y))


@parametrize_estimators
def test_invalid_input_error_names_the_cause(name):
    X, y = make_sample(4, 30)
    corrupted = [X.copy(), X.copy()]
    corrupted[0][7, 1], corrupted[1][7, 1] = np.inf, np.nan
    cases = [(x, "row 7, column 1") for x in corrupted[: 1 if name in ACCEPTS_MISSING else 2]]
    cases += [(X[:0], "0 sample"), (X[:, 0], "2-D"), ([[1, 2], [3]], "ragged"), (X + 1j, "Complex")]
    for bad, cause in cases:
        with pytest.raises(ValueError, match=cause):
            clone(MODELS[name]).fit(bad, y[: len(bad)])
    if "n_clusters" in MODELS[name].get_params() and name != "birch":  # More rows may follow.
        with pytest.raises(ValueError, match="n_clusters"):
            clone(MODELS[name]).fit(X[:2])


def measure_retained_bytes(fit, X):
    """Bytes, as a median: tracemalloc also sees what other threads of the process allocate."""
    traced_bytes = []
    gc.disable()
    # Fill Python's free lists of tuples, whose growth would look like a leak.
    tuples = [(None,) * size for size in range(1, 20) for _ in range(2000)]
    del tuples
    tracemalloc.start()
    try:
        for _ in range(8):
            fit(X.copy())
            sys._clear_type_cache()  # It keeps the names that extension modules look up.
            traced_bytes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
        gc.enable()
    return np.median(np.diff(traced_bytes))


def test_leak_check_detects_only_retained_input():
    X, kept = make_sample(5, 400)[0], []
    assert measure_retained_bytes(kept.append, X) >= X.nbytes
    sizes = iter([0, 0, 0, 10**6, 0, 0, 0, 0])
    assert measure_retained_bytes(lambda _: kept.append(bytes(next(sizes))), X) < X.nbytes


@parametrize_estimators
def test_fitted_models_pickle_and_fits_do_not_leak(name):
    X, y = make_sample(5, 400)
    model = pickle.loads(pickle.dumps(clone(MODELS[name]).fit(X, y)))
    assert measure_retained_bytes(lambda X: model.fit(X, y), X) < X.nbytes


def compute_all_results(seed):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [compute_result(name, *make_sample(seed)) for name in MODELS]


def test_fits_from_several_threads_and_after_a_fork():
    expected = compute_all_results(0)
    with ThreadPoolExecutor(3) as pool:
        actual = list(
            pool.map(lambda _: [compute_result(name, *make_sample(0)) for name in MODELS], range(3))
        )
    if not HAS_GPU and "fork" in multiprocessing.get_all_start_methods():  # CUDA does not fork.
        with multiprocessing.get_context("fork").Pool(1) as child:
            actual.append(child.apply_async(compute_all_results, [0]).get(120))
    for answers in actual:
        for a, b in zip(answers, expected, strict=True):
            assert_same(a, b)


@parametrize_selected(
    "birch", "cure", "rock", "chameleon", "twostep", "kmedians", "dbscan", "hartigan", "c45", "cart"
)
def test_ctrl_c_stops_a_long_fit(ctrl_c, name):
    X = np.random.default_rng(0).random(
        (30_000 if name == "chameleon" else 600_000, 40), np.float32
    )
    y = np.arange(len(X)) % 2
    model = clone(MODELS[name]).set_params(**{"max_subclusters": 30_000} if name == "birch" else {})
    clone(model).set_params(**{"max_subclusters": 100} if name == "birch" else {}).fit(
        X[:2000], y[:2000]
    )
    assert ctrl_c(lambda: model.fit(X, y), after=0.3) < 1.5


@pytest.mark.parametrize(
    "name", ["kmeans", "kmedians", "clara", "dbscan", "wavecluster", "standardizer", "factors"]
)
def test_rows_stay_on_their_device(downloads, name):
    X, _ = make_sample(6, 1500 if name in ("dbscan", "wavecluster") else 40_000)
    device = BACKENDS.get("cupy") or BACKENDS["strict"]
    X = np.repeat(X, 2, axis=1) if name != "wavecluster" else X
    # WaveCluster reads its occupied cells, so they must be fewer than the rows.
    make_estimator(name, cell_size=1.0).fit(device.to_device(X))
    assert 0 < max(downloads) < X.nbytes


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
@pytest.mark.parametrize(
    "cloud", ["lone_star", "kitti_000000", "autzen_trim", "mosd_tabletop", "bunny"]
)
def test_gpu_labels_equal_cpu_labels_on_real_clouds(shared, cloud):
    X = np.load(shared(f"data/clouds/{cloud}.npz"))["X"]
    eps = cluster.suggest_eps(X)
    models = [cluster.KMeans(64, **SEEDED), cluster.DBSCAN(eps), cluster.ClumpSearch(10 * eps)]
    for model in *models, cluster.KMedians(8, **SEEDED), cluster.WaveCluster():
        assert_array_equal(
            model.fit_predict(BACKENDS["cupy"].to_device(X)).get(), model.fit_predict(X)
        )
