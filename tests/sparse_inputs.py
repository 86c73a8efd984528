"""Sparse test matrices, on the back ends that have a sparse type."""

import numpy as np
import pytest
import scipy.sparse

from tests.backends import BACKENDS

# `any_backend` without array-api-strict, which has no sparse type.
on_sparse_backends = pytest.mark.parametrize(
    "any_backend", [name for name in BACKENDS if name != "strict"], indirect=True
)


def make_counts(rng, row_count, column_count=40, density=0.15):
    """Return term counts with three topics, many exact ties, a duplicate row and a zero row."""
    is_topic = np.arange(column_count) % 3 == np.arange(row_count)[:, None] % 3
    is_stored = rng.random((row_count, column_count)) < density * np.where(is_topic, 2.4, 0.3)
    X = (is_stored * rng.integers(1, 4, is_stored.shape)).astype(np.float64)
    X[3], X[5] = X[0], 0
    return X


def to_sparse_input(backend, X):
    """Return dense `X` as a CSR matrix of SciPy, or of cupyx on a GPU back end."""
    X = scipy.sparse.csr_array(X)
    if backend.name == "numpy":
        return X
    from cupyx.scipy.sparse import csr_matrix

    return csr_matrix(tuple(map(backend.to_device, (X.data, X.indices, X.indptr))), shape=X.shape)


def to_scipy(backend, X):
    """Return a CSR result of `backend` as a SciPy array."""
    arrays = tuple(map(backend.to_host, (X.data, X.indices, X.indptr)))
    return scipy.sparse.csr_array(arrays, shape=X.shape)
