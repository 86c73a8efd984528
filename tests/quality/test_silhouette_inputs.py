"""The silhouette of sparse rows, and of a sample."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

from iadgpu.quality import silhouette, silhouette_samples
from tests.sparse_inputs import make_counts, to_sparse_input


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_rows_match_scikit_learn(fast_backend, rng, metric):
    X, labels = make_counts(rng, 40), np.arange(40) % 3
    actual = silhouette_samples(to_sparse_input(fast_backend, X), labels, metric)
    expected = metrics.silhouette_samples(X, labels, metric=metric)
    assert_allclose(fast_backend.to_host(actual), expected, atol=1e-12)


def test_sample_is_measured_among_itself(backend, rng):
    X, labels = rng.normal(size=(50, 2)), np.arange(50) % 3
    rows = np.random.default_rng(4).choice(50, 20, replace=False)
    actual = silhouette(backend.to_device(X), labels, sample_size=20, random_state=4)
    assert actual == pytest.approx(metrics.silhouette_score(X[rows], labels[rows]))
