"""The rules that choose the first centres of k-means."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from scipy.stats import chisquare
from sklearn import cluster as reference

from iadgpu import config_context
from iadgpu._kernels.structures import SUM, MetricSpec
from iadgpu._ops.search.assign import CenterAssignment
from iadgpu._ops.search.index import SearchIndex
from iadgpu.cluster import KMeans, kmeans_plusplus
from iadgpu.cluster._kmeans import seeding as seeding_module
from iadgpu.cluster._kmeans.base import SEEDINGS
from tests.cluster.kmeans.reference import make_blobs


def draw_seeds(rule, X, k, seed=0, weights=None):
    assignment = seeding_module.InMemorySeedSource(
        CenterAssignment(SearchIndex(X, MetricSpec(SUM, 2.0)))
    )
    rng = np.random.default_rng(seed)
    return seeding_module.choose_seeds(SEEDINGS[rule], assignment, weights, k, rng)


def assert_distributed(outcomes, chances):
    assert set(outcomes) <= set(chances)
    counts = np.array([outcomes.count(outcome) for outcome in chances])
    expected = np.array(list(chances.values())) * len(outcomes)
    rare = expected < 5  # Pooled with the likeliest outcome, as the test needs.
    for cells in (counts, expected):
        cells[np.argmax(list(chances.values()))] += cells[rare].sum()
    assert chisquare(counts[~rare], expected[~rare]).pvalue > 1e-3


def test_kmeans_plusplus_returns_rows_and_indices(backend, rng):
    X = make_blobs(rng, 300, 3, 6).astype(np.float32)
    centers, indices = map(
        backend.to_host, kmeans_plusplus(backend.to_device(X), 20, random_state=3)
    )

    assert (indices.dtype, len(set(indices))) == (np.int64, 20)
    assert_array_equal(centers, X[indices].astype(np.float64), strict=True)
    seeded = KMeans(20, random_state=3).fit_predict(X)
    assert_array_equal(seeded, KMeans(20, init=centers).fit_predict(X))


@pytest.mark.parametrize("rule", SEEDINGS)
@pytest.mark.parametrize(("n", "d", "tied"), [(200, 3, True), (2500, 3, False), (2500, 20, True)])
def test_every_back_end_and_block_size_picks_the_same_rows(backend, rng, rule, n, d, tied):
    X = rng.integers(1, 6, (n, d)) / 10 if tied else make_blobs(rng, n, d, 10)
    weights = None if tied else rng.random(n) * (rng.random(n) < 0.8)
    expected = draw_seeds(rule, X, 30, weights=weights)

    with config_context(memory_limit=1 << 20):
        actual = draw_seeds(
            rule, backend.to_device(X), 30, weights=None if tied else backend.to_device(weights)
        )
    assert_array_equal(actual, expected)
    assert len(set(actual)) == 30
    assert tied or weights[actual].all()


@pytest.mark.parametrize("rule", SEEDINGS)
def test_too_few_rows_of_positive_weight(backend, rng, rule):
    X, weights = rng.random((9, 3)), np.array([0, 1e-30, 0, 1, 0, 0, 1e30, 0, 0])
    assert sorted(
        draw_seeds(rule, backend.to_device(X), 5, weights=backend.to_device(weights))
    ) == [
        1,
        3,
        6,
    ]


def test_duplicates_are_chosen_last(backend):
    X = np.repeat([[0.0], [1], [2]], 4, axis=0)
    centers = backend.to_host(kmeans_plusplus(backend.to_device(X), 5, random_state=0)[0])
    assert (sorted(centers[:3, 0]), len(centers)) == ([0, 1, 2], 5)


def test_plus_plus_has_the_distribution_of_the_sequential_rule():
    X, weights = np.array([[0.0], [1.3], [3], [7], [12]]), np.array([1, 2, 0.7, 1, 0.4])
    squares, chances = cdist(X, X, "sqeuclidean"), {(): 1.0}
    for step in range(3):
        longer = {}
        for seeds, chance in chances.items():
            min_distances = squares[list(seeds)].min(axis=0) if step else np.ones(5)
            odds = weights * min_distances / (weights @ min_distances)
            left = np.minimum(squares, min_distances) @ weights
            for trials in itertools.product(np.flatnonzero(odds), repeat=3 if step else 1):
                outcome = (*seeds, min(trials, key=left.__getitem__))
                longer[outcome] = longer.get(outcome, 0) + chance * odds[list(trials)].prod()
        chances = longer

    outcomes = [tuple(draw_seeds("k-means++", X, 3, seed, weights)) for seed in range(1500)]
    assert_distributed(outcomes, chances)


def test_random_draws_by_weight_without_replacement():
    X, shares = np.arange(4.0)[:, None], np.array([0.7, 0.15, 0.1, 0.05])
    pairs = itertools.permutations(range(4), 2)
    chances = {(a, b): shares[a] * shares[b] / (1 - shares[a]) for a, b in pairs}
    outcomes = [tuple(draw_seeds("random", X, 2, seed, shares)) for seed in range(1500)]
    assert_distributed(outcomes, chances)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("pool_elements", [1, 1 << 16])
def test_farthest_follows_the_definition(backend, rng, monkeypatch, tied, pool_elements):
    monkeypatch.setattr(seeding_module, "_POOL_ELEMENTS", pool_elements)
    X = rng.integers(1, 6, (900, 3)) / 1.0 if tied else rng.normal(size=(900, 3))
    seeds = draw_seeds("farthest", backend.to_device(X), 60)

    min_distances = np.minimum.accumulate(cdist(X[seeds], X, "sqeuclidean"))
    assert_array_equal(seeds[1:], min_distances[:59].argmax(axis=1))


@pytest.mark.parametrize("name", ["blobs", "noise", "vectors/letter", "benchmarks/sipu_unbalance"])
def test_plus_plus_is_as_good_as_scikit_learns(shared, rng, name):
    if name == "blobs":
        X, k = make_blobs(rng, 5000, 3, 100, spread=10), 100
    elif name == "noise":
        X, k = rng.random((5000, 20)), 50
    else:
        X, k = np.load(shared(f"data/{name}.npz"))["X"][:6500] / 1.0, 26 if "letter" in name else 8

    def typical_inertia(seeding):
        starts = (seeding(X, k, random_state=seed)[0] for seed in range(15))
        return np.median([KMeans(k, init=start).fit(X).inertia_ for start in starts])

    assert typical_inertia(kmeans_plusplus) <= 1.01 * typical_inertia(reference.kmeans_plusplus)


@pytest.mark.parametrize("n_clusters", [0, 4, 1.5])
def test_kmeans_plusplus_rejects_a_bad_count(n_clusters):
    with pytest.raises(ValueError, match="n_clusters"):
        kmeans_plusplus(np.eye(3), n_clusters)
