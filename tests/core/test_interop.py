"""JAX arrays, cuDF objects and bfloat16 arrays give the results of the same values in NumPy."""

import os
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import iadgpu
from iadgpu.cluster import DBSCAN, KMeans
from iadgpu.distance import pairwise_distances
from iadgpu.quality import calinski_harabasz
from iadgpu.tree import CARTClassifier, CARTRegressor
from tests.core.gpu import needs_gpu
from tests.estimators import (
    assert_same,
    compute_result,
    get_result,
    make_estimator,
    make_sample,
    parametrize_estimators,
)

# JAX would otherwise reserve three quarters of the GPU for the rest of the test run.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(params=["cpu", pytest.param("gpu", id="cupy", marks=needs_gpu)])
def to_jax(request):
    """A function that copies a NumPy array to JAX's CPU or GPU device."""
    jax = pytest.importorskip("jax")
    try:
        device = jax.devices(request.param)[0]
    except RuntimeError:
        pytest.skip("this build of JAX has no CUDA")

    def copy_to_jax(x):
        with jax.enable_x64(True):
            return jax.device_put(x, device)

    return copy_to_jax


@parametrize_estimators
def test_every_estimator_accepts_jax(to_jax, name):
    X, y = make_sample(14, 60)
    rows = to_jax(X)
    actual = get_result(make_estimator(name).fit(rows, to_jax(y)), rows)
    assert actual.devices() == rows.devices()
    assert_same(np.asarray(actual), compute_result(name, X, y))


def test_jax_results_keep_float64(to_jax, rng, tmp_path, downloads):
    X = rng.normal(size=(20_000, 3))
    rows = to_jax(X)
    model = KMeans(4, init=X[:4], max_iter=3).fit(rows)
    assert rows.device.platform == "cpu" or sum(downloads) < X.nbytes / 2
    expected = KMeans(4, init=X[:4], max_iter=3).fit(X)
    assert_array_equal(np.asarray(model.cluster_centers_), expected.cluster_centers_, strict=True)
    assert_array_equal(model.predict(X), expected.labels_)
    actual = calinski_harabasz(rows, model.labels_)
    assert actual == pytest.approx(calinski_harabasz(X, expected.labels_))
    iadgpu.save(model, tmp_path / "model")
    assert_array_equal(iadgpu.load(tmp_path / "model").cluster_centers_, expected.cluster_centers_)
    assert not sys.modules["jax"].config.jax_enable_x64


def test_jax_results_may_be_empty(to_jax):
    model = DBSCAN(0.1, min_samples=2).fit(to_jax(np.eye(3)))
    assert model.core_sample_indices_.shape == (0,)


def check_bfloat16(convert):
    """Fit on bfloat16 rows, targets and weights, all of which that type holds exactly."""
    X, y = np.arange(24.0).reshape(12, 2), np.repeat([0.5, -3.0, 96.0], 4)
    model = CARTRegressor().fit(convert(X), convert(y), sample_weight=convert(np.ones(12)))
    assert_array_equal(model.predict(X), y)
    assert model.score(convert(X), convert(y)) == 1
    assert_array_equal(CARTClassifier().fit(X, convert(2 * y)).predict(X), 2 * y)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", id="cupy", marks=needs_gpu)])
def test_torch_bfloat16(device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("this build of torch has no CUDA")
    check_bfloat16(lambda x: torch.tensor(x, dtype=torch.bfloat16, device=device))


def test_jax_bfloat16(to_jax):
    check_bfloat16(lambda x: to_jax(x.astype(sys.modules["jax"].numpy.bfloat16)))


def test_numpy_bfloat16():
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    check_bfloat16(lambda x: x.astype(bfloat16))


class MockCudfObject:
    """The part of cuDF's interface that iadgpu uses, on a pandas object."""

    def __init__(self, values):
        self._values = values

    def __getattr__(self, name):
        if name in ("columns", "dtype", "dtypes", "ndim", "shape"):
            return getattr(self._values, name)
        raise AttributeError(name)

    def __array__(self, *args, **options):
        raise TypeError("Implicit conversion to a host array is not allowed.")

    def astype(self, dtype):
        return MockCudfObject(self._values.astype(dtype))

    def to_cupy(self, na_value):
        return sys.modules["cupy"].asarray(self._values.to_numpy(na_value=na_value))

    def to_pandas(self):
        return self._values


@pytest.fixture
def to_cudf(cupy, monkeypatch):
    """A function that converts a pandas object to cuDF, or to its mock if cuDF is not installed."""
    try:
        import cudf
    except ImportError:
        module = SimpleNamespace(DataFrame=MockCudfObject, Series=MockCudfObject)
        module.__version__ = "26.2.0"  # scikit-learn checks it when it reads the column names.
        monkeypatch.setitem(sys.modules, "cudf", module)
        return MockCudfObject
    return cudf.from_pandas


def test_a_numeric_cudf_frame_stays_on_the_gpu(to_cudf, rng, downloads):
    frame = pd.DataFrame({"a": rng.random(30, "f4"), "b": 2**40 + np.arange(30), "c": True})
    actual = pairwise_distances(to_cudf(frame))
    assert sum(downloads) < 30 * 8
    assert_allclose(actual.get(), cdist(*[frame.to_numpy(np.float64)] * 2), rtol=1e-10)


def test_cudf_nulls_and_text_are_rejected_where_numbers_are_required(to_cudf):
    with pytest.raises(ValueError, match="NaN at row 1, column 0"):
        KMeans(1).fit(to_cudf(pd.DataFrame({"a": [1.0, None]})))
    with pytest.raises(ValueError, match="must hold numbers"):
        KMeans(1).fit(to_cudf(pd.DataFrame({"a": ["x", "y"]})))


def test_cudf_categories_and_targets(to_cudf):
    frame = pd.DataFrame({"colour": ["red", "blue"] * 4, "size": [1.0, 1.0, None, 2.0] * 2})
    y = pd.Series(["hot", "cold"] * 4)
    model = CARTClassifier().fit(to_cudf(frame), to_cudf(y))
    assert model.predict(to_cudf(frame)).tolist() == y.tolist()
    actual = pairwise_distances(to_cudf(frame[["colour"]]), metric="hamming")
    assert_array_equal(actual.get()[0], [0, 1] * 4)
