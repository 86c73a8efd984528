"""Synchronisations and device operations of calls on the GPU. docs/backends.md has the former."""

import numpy as np
import pytest

from iadgpu import cluster, distance, preprocessing, tree
from tests import mock_cupy
from tests.backends import BACKENDS

pytestmark = pytest.mark.skipif("interpreter" not in BACKENDS, reason="the mock counts them")

CALLS = {
    "pairwise_distances": (distance.pairwise_distances, 1),
    "k_nearest": (distance.k_nearest, 2),
    "radius_counts": (lambda X: distance.radius_counts(X, 1.0), 2),
    "DBSCAN": (lambda X: cluster.DBSCAN(0.9 * X.shape[1] ** 0.5).fit(X), 7),
    "Standardizer": (preprocessing.Standardizer().fit, 3),
    "PrincipalFactors": (preprocessing.PrincipalFactors().fit, 3),
}


@pytest.fixture(params=[3, 20])
def X(request, monkeypatch, rng):
    BACKENDS["interpreter"].activate(monkeypatch)
    monkeypatch.setattr(mock_cupy, "WAITS", [])
    return BACKENDS["interpreter"].to_device(
        rng.normal(size=(70, request.param)).astype(np.float32)
    )


@pytest.mark.parametrize("name", CALLS)
def test_synchronisation_count(X, name):
    call, max_waits = CALLS[name]
    call(X)
    assert 0 < len(mock_cupy.WAITS) <= max_waits


def test_kmeans_synchronises_once_per_iteration(X):
    model = cluster.KMeans(5, init=X[:5], tol=0).fit(X)
    assert model.n_iter_ < len(mock_cupy.WAITS) <= model.n_iter_ + 5


def test_single_linkage_synchronises_four_times_per_round(X, monkeypatch):
    rounds, search = [], cluster._hierarchy.boruvka.find_nearest_other_group
    monkeypatch.setattr(
        cluster._hierarchy.boruvka,
        "find_nearest_other_group",
        lambda *args: rounds.append(1) or search(*args),
    )
    cluster.linkage(X, "single")
    assert len(rounds) < len(mock_cupy.WAITS) <= 4 * len(rounds) + 4


@pytest.fixture
def count_operations(monkeypatch):
    """Return the number of device operations of fitting a model to 300 normal rows."""
    BACKENDS["interpreter"].activate(monkeypatch)

    def count(model, feature_count=3):
        rng = np.random.default_rng(0)
        X = rng.normal(size=(300, 3)).astype(np.float32)
        y = X.sum(axis=1) + rng.normal(size=300) > 0
        X = BACKENDS["interpreter"].to_device(np.tile(X, feature_count // 3))
        monkeypatch.setattr(mock_cupy, "OPERATIONS", [])
        model.fit(X, y)
        return len(mock_cupy.OPERATIONS)

    return count


@pytest.mark.parametrize(
    ("model", "max_count"),
    [
        (tree.CARTClassifier(max_depth=4), 599),
        (cluster.ClumpSearch(1.0), 499),
        (cluster.DBSCAN(0.5), 74),
    ],
    ids=["CART", "ClumpSearch", "DBSCAN"],
)
def test_operation_count(count_operations, model, max_count):
    assert 0 < count_operations(model) <= max_count


def test_operation_count_of_a_kmeans_iteration(count_operations):
    models = [cluster.KMeans(5, init=np.eye(5, 3), tol=0, max_iter=count) for count in (2, 3)]
    assert 0 < count_operations(models[1]) - count_operations(models[0]) <= 9


def test_operation_count_of_a_tree_is_independent_of_the_columns(count_operations):
    model = tree.CARTClassifier(max_depth=2)
    assert count_operations(model, 6) == count_operations(model, 12)


def test_the_mock_exposes_uninitialised_memory_and_hidden_synchronisations(monkeypatch):
    monkeypatch.setattr(mock_cupy, "WAITS", [])
    xp = mock_cupy.cupy
    assert np.isnan(xp.empty(3).host_array).any()
    assert xp.empty(3, dtype=np.int32).host_array.all()
    indices = xp.arange(3)
    xp.clip(indices, 0, 1)
    xp.bincount(indices)
    indices[indices > 0] = indices[indices > 0, ...]
    assert mock_cupy.WAITS == ["clip", "bincount", "mask", "mask"]
