"""The log, rank, robust and automatic scalings of `TableEncoder`, and its weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import iadgpu
from iadgpu.preprocessing import TableEncoder

EXPECTED = {
    "log": lambda x: stats.zscore(np.log(x), ddof=1),
    "rank": lambda x: stats.zscore(stats.rankdata(x), ddof=1),
    "robust": lambda x: (x - np.median(x)) / stats.iqr(x, scale="normal"),
}


@pytest.mark.parametrize("scale", EXPECTED)
def test_scaling_equals_scipy_and_survives_saving(backend, rng, tmp_path, scale):
    values = rng.lognormal(3, 0.6, 200).round()  # Rounding makes ties.
    X = np.c_[np.append(values, np.nan), np.full(201, 0.1)]
    iadgpu.save(TableEncoder(scale).fit(backend.to_device(X)), tmp_path / "model")
    actual = backend.to_host(iadgpu.load(tmp_path / "model").transform(backend.to_device(X)))
    expected = EXPECTED[scale](values)
    assert_allclose(actual[:, 0], np.append(expected, expected.mean()), atol=1e-12)
    assert not actual[:, 1].any()


@pytest.mark.parametrize("minimum", [-50, 0, 1e-30])
@pytest.mark.parametrize("scale", ["log", "rank"])
def test_low_and_unseen_values_stay_finite_and_ordered(rng, scale, minimum):
    X = np.append(rng.lognormal(3, 1, 300), minimum)[:, None]
    queries = np.sort(np.append(X, [-1e9, 1e9]))[:, None]
    actual = TableEncoder(scale).fit(X).transform(queries)[:, 0]
    assert (np.diff(actual) >= 0).all()
    assert actual[0] == actual[1] > -8  # Without a shift, 1e-30 would have a z-score of -17.


def test_auto_takes_logarithms_of_skewed_columns_only(rng):
    normal = rng.normal(size=(500, 3))
    X = np.c_[normal[:, 0] + 9, np.exp(normal[:, 1] / 2), normal[:, 2] > 1.3]
    encoder = TableEncoder("auto").fit(X)
    assert encoder.log_columns_ == [1]
    assert_allclose(encoder.transform(X)[:, :2], stats.zscore(normal[:, :2], ddof=1), atol=1e-12)


def test_streamed_fit_equals_the_fit_in_memory(rng, tmp_path):
    np.save(tmp_path / "X.npy", X := rng.lognormal(size=(3000, 2)))
    with iadgpu.config_context(memory_limit=40_000):
        actual = TableEncoder("rank").fit_transform(np.load(tmp_path / "X.npy", mmap_mode="r"))
    assert_allclose(actual, TableEncoder("rank").fit_transform(X))


def test_weights_multiply_all_outputs_of_a_column():
    X = [[1, "a"], [3, "b"]]
    actual = TableEncoder("range", weights=[2, 0.5]).fit_transform(X)
    assert_array_equal(actual, [[0, 0.5, 0], [2, 0, 0.5]])
    with pytest.raises(ValueError, match="weights must be 2 finite"):
        TableEncoder(weights=[1, -1]).fit(X)
