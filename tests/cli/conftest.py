import numpy as np
import pytest


@pytest.fixture
def blobs(tmp_path, monkeypatch, rng):
    """Work in a directory that contains blobs.npz: groups of 30, 20 and 10 rows, 50 apart."""
    monkeypatch.chdir(tmp_path)
    y = np.repeat([0, 1, 2], [30, 20, 10])
    X = rng.normal(size=(60, 3)) + 50 * np.eye(3)[y]
    np.savez("blobs.npz", X=X, y=y)
    return X
