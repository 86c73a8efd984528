"""DIANA against R and against its definition."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist, squareform

from iadgpu import config_context
from iadgpu.cluster import Diana, cut_tree, diana, divisive_coefficient


@pytest.fixture(params=[1024, 8], ids=["on the host", "in pools"])
def engine(request, monkeypatch):
    monkeypatch.setattr("iadgpu.cluster._hierarchy.diana._MAX_HOST_ROWS", request.param)


def compute_reference_cophenetic(D):
    heights, todo = np.zeros_like(D), [list(range(len(D)))]
    while todo:
        rest, group = todo.pop(), []
        if len(rest) == 1:
            continue
        diameter = D[np.ix_(rest, rest)].max()
        while len(rest) > 1:
            gains = D[np.ix_(rest, rest)].sum(axis=1) / (len(rest) - 1)
            if group and (gains := gains - D[np.ix_(rest, group)].mean(axis=1)).max() <= 0:
                break
            group.append(rest.pop(gains.argmax()))
        heights[np.ix_(group, rest)] = heights[np.ix_(rest, group)] = diameter
        todo += [rest, sorted(group)]
    return squareform(heights)


@pytest.mark.parametrize("name", ["swiss", "usarrests"])
def test_diana_in_r(backend, engine, shared, name):
    golden = json.loads(shared(f"golden/diana_{name}.json").read_text())
    for case in golden["cases"]:
        answer, Z = case["answer"], diana(backend.to_device(golden["data"]["X"]), **case["params"])
        assert_allclose(Z[:, 2], answer["heights"], rtol=1e-12)
        assert_allclose(hierarchy.cophenet(Z), answer["cophenetic"], rtol=1e-12)
        assert divisive_coefficient(Z) == pytest.approx(answer["divisive_coefficient"])
        for k, labels in answer["cuts"].items():
            assert len(set(zip(cut_tree(Z, int(k)), labels, strict=True))) == int(k)


@pytest.mark.parametrize(("d", "metric"), [(2, "euclidean"), (40, "cityblock"), (4, "cosine")])
def test_the_definition(backend, engine, rng, d, metric):
    X = rng.standard_t(2, size=(150, d))
    Z = diana(backend.to_device(X), metric)
    assert hierarchy.is_valid_linkage(Z)
    assert hierarchy.is_monotonic(Z)
    assert_allclose(
        hierarchy.cophenet(Z), compute_reference_cophenetic(cdist(X, X, metric)), rtol=1e-9
    )


def test_integer_distance_ties_take_lowest_index(any_backend, engine, rng):
    X = rng.integers(0, 4, (24, 3))
    Z = diana(any_backend.to_device(X), "cityblock")
    assert_array_equal(
        hierarchy.cophenet(Z), compute_reference_cophenetic(cdist(X, X, "cityblock"))
    )


def test_far_outliers_do_not_reduce_precision(engine, rng):
    X = rng.normal(size=(100, 2))
    X[:4, 0] = 1e30, 1e22, 1e17, -1e12
    assert_allclose(
        hierarchy.cophenet(diana(X)), compute_reference_cophenetic(cdist(X, X)), rtol=1e-12
    )


def test_precomputed_distances(backend, engine, rng):
    X = rng.normal(size=(60, 3))
    for D, metric in (pdist(X), "euclidean"), (cdist(X, X), "precomputed"):
        assert_allclose(diana(backend.to_device(D), metric), diana(X))


@pytest.mark.parametrize("d", [3, 200])
def test_without_memory_for_distance_matrix(fast_backend, rng, monkeypatch, d):
    X = rng.normal(size=(2500, d))
    with config_context(memory_limit=10**7, threads=1):
        model = Diana(5).fit(fast_backend.to_device(X))
    assert_array_equal(model.linkage_matrix_, diana(fast_backend.to_device(X)))
    monkeypatch.setattr("iadgpu.cluster._hierarchy.diana._MAX_HOST_ROWS", 3000)
    assert_allclose(model.linkage_matrix_, diana(X), rtol=1e-14)
    assert_array_equal(fast_backend.to_host(model.labels_), cut_tree(diana(X), 5))
    assert model.coefficient_ == divisive_coefficient(model.linkage_matrix_)


def test_equal_rows(backend, engine):
    for n in 1, 5, 40:
        Z = diana(backend.to_device(np.zeros((n, 2))))
        assert Z[:, 2].tolist() == [0] * (n - 1)
        assert len(set(cut_tree(Z, n // 2 + 1))) == n // 2 + 1
        assert divisive_coefficient(Z) == 0
