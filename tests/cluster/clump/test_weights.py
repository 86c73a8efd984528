"""Invariance of clump search to the scale of `sample_weight`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from iadgpu.cluster import ClumpSearch
from iadgpu.cluster._clump.weights import reduce_to_counts

SCALES = [1, 0.1, 1 / 3, 1e-300, 1e140]


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("counts", [[1], [1, 2, 3], [6, 10, 15], [99_991, 123_457], [1, 10**12]])
def test_reduce_to_counts_recovers_integers(backend, counts, scale):
    weights = backend.to_device(np.array(counts, float) * scale)
    assert_array_equal(backend.to_host(reduce_to_counts(weights)), counts)


@pytest.mark.parametrize("weights", [[1, np.pi], [1, 1 + 2.0**-40], [5e-324, 1e150]])
def test_weights_without_common_divisor_are_unchanged(weights):
    assert_array_equal(reduce_to_counts(np.array(weights)), weights)


@pytest.mark.parametrize("scale", SCALES)
def test_density_ties_survive_scaling(backend, scale):
    X = np.repeat(10.0 * np.arange(9), 2)[:, None]
    counts = np.array([(count, 23 - count) for count in range(3, 12)]).ravel()
    labels = ClumpSearch(1).fit_predict(backend.to_device(X), sample_weight=counts * scale)
    assert_array_equal(backend.to_host(labels), np.arange(18) // 2)
