"""The Triton kernels of the tree builder give the CPU's trees, with tiles smaller than nodes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from iadgpu import config_context
from iadgpu._estimator import encode_classes
from iadgpu._ops.reductions.sums import sum_by_group
from iadgpu.tree import C45Classifier, CARTClassifier, CARTRegressor, ID3Classifier
from tests.backends import BACKENDS
from tests.tuning import set_tuning


@pytest.fixture
def gpu_backend(monkeypatch):
    backend = BACKENDS.get("cupy") or BACKENDS.get("interpreter") or pytest.skip("needs Triton")
    backend.activate(monkeypatch)
    set_tuning(monkeypatch, split_tile_cases=64, partition_tile_cases=64)
    return backend


@pytest.mark.parametrize(
    ("model", "is_weighted", "missing_fraction", "memory_limit"),
    [
        (CARTClassifier(min_samples_leaf=3), False, 0.1, 8000),
        (CARTClassifier(criterion="twoing", categorical_features=[1]), True, 0.1, None),
        (CARTRegressor(max_surrogates=0), True, 0.0, None),
        (C45Classifier(prune=False), False, 0.1, None),
        (ID3Classifier(categorical_features=[1]), False, 0.0, None),
    ],
)
def test_gpu_tree_equals_cpu_tree(
    gpu_backend, rng, model, is_weighted, missing_fraction, memory_limit
):
    X = np.c_[rng.normal(size=150).round(1), rng.integers(0, 4, 150)].astype(np.float32)
    y = (X[:, 0] + X[:, 1] / 2 + rng.normal(size=150) / 4).round().clip(0, 2).astype(int)
    X[rng.random(X.shape) < missing_fraction] = np.nan
    weights = rng.uniform(0.5, 2, 150) if is_weighted else None
    expected = model.set_params(max_depth=3).fit(X, y, weights).tree_
    queries = np.r_[X, [[0, 9], [np.nan, 9]]].astype(np.float32)
    expected_nodes = model.apply(queries)

    with config_context(memory_limit=memory_limit):  # A low limit gives one feature per block.
        actual = model.fit(gpu_backend.to_device(X), y, weights).tree_
    assert len(actual.get_level_slices()) == 4
    for actual_field, expected_field in zip(actual.tests, expected.tests, strict=True):
        assert_array_equal(actual_field, expected_field)
    for actual_field, expected_field in zip(actual[1:], expected[1:], strict=True):
        assert_allclose(actual_field, expected_field, rtol=1e-10, atol=1e-13)
    assert_array_equal(
        gpu_backend.to_host(model.apply(gpu_backend.to_device(queries))), expected_nodes
    )


def test_group_totals_with_replicated_accumulators(backend, rng):
    values, groups = rng.normal(size=7000), rng.integers(0, 3, 7000)
    actual = sum_by_group(backend.to_device(values), backend.to_device(groups), 4)
    assert_allclose(actual, np.bincount(groups, values, 4), rtol=1e-12)


@pytest.mark.parametrize("classes", [[0, 1], [2, 7, 9], [-1, 1], [3, 10**9]])
def test_encode_classes_equals_unique(rng, classes):
    y = rng.choice(classes, 100).astype(np.int32)
    for actual, expected in zip(encode_classes(y), np.unique(y, return_inverse=True), strict=True):
        assert_array_equal(actual, expected, strict=True)
