"""CURE, ROCK, CHAMELEON and WaveCluster, against transcriptions of their definitions."""

from fractions import Fraction
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import pywt
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

from iadgpu._core.array_context import ArrayContext
from iadgpu.cluster import Chameleon, Cure, Rock, WaveCluster
from iadgpu.cluster._density.wavecluster import SparseGrid, apply_wavelet_step, get_low_pass_filter
from iadgpu.cluster._graph.chameleon import build_neighbor_graph, merge_parts
from iadgpu.cluster._graph.graph_cuts import Graph
from iadgpu.cluster._graph.greedy_merges import cut_ignoring_outliers
from iadgpu.distance._observations import validate_metric_data


@pytest.mark.parametrize(("count", "shrink"), [(1, 1.0), (4, 0.3), (30, 0.0)])
def test_cure_follows_the_definition(any_backend, rng, count, shrink):
    X = rng.normal(size=(40, 3))
    clusters = [([i], [i]) for i in range(40)]

    def shrink_representatives(cluster):
        return X[cluster[1]] + shrink * (X[cluster[0]].mean(axis=0) - X[cluster[1]])

    while len(clusters) > 4:
        a, b = min(
            combinations(clusters, 2),
            key=lambda pair: cdist(*map(shrink_representatives, pair)).min(),
        )
        rows, candidates, chosen = a[0] + b[0], sorted(a[1] + b[1]), []
        while candidates and len(chosen) < count:
            distances = cdist(X[candidates], X[chosen] if chosen else [X[rows].mean(axis=0)]).min(
                axis=1
            )
            chosen.append(candidates.pop(distances.round(11).argmax()))
        clusters[clusters.index(a)] = rows, chosen
        clusters.remove(b)
    options = {"n_representatives": count, "shrink": shrink, "outlier_share": 0}
    model = Cure(4, min_cluster_size=1, **options).fit(any_backend.to_device(X))
    assert_allclose(
        any_backend.to_host(model.representatives_),
        np.vstack(list(map(shrink_representatives, clusters))),
    )
    distances = [cdist(X, shrink_representatives(cluster)).min(axis=1) for cluster in clusters]
    assert_array_equal(any_backend.to_host(model.labels_), np.argmin(distances, axis=0))


@pytest.mark.parametrize("n_partitions", [1, 3])
def test_cure_samples_and_ignores_outliers(rng, n_partitions):
    big, small = rng.normal(size=(9000, 2)) * 2, rng.normal(14, 0.5, (1000, 2))
    X = np.r_[big, small, rng.uniform(-200, 200, (30, 2))]
    labels = Cure(2, sample_size=1500, n_partitions=n_partitions, random_state=0).fit_predict(X)
    assert adjusted_rand_score(np.arange(10_000) // 9000, labels[:10_000]) > 0.99


def test_cut_ignores_small_groups():
    merges, sizes = [(0, 1), (2, 3), (0, 2), (0, 4)], np.array([5, 5, 4, 4, 1])
    assert cut_ignoring_outliers(merges, sizes, 2, 3)[0].tolist() == [0, 0, 1, 1, -1]
    assert cut_ignoring_outliers(merges, sizes, 2, 1)[0].tolist() == [0, 0, 0, 0, 1]
    assert cut_ignoring_outliers(merges, sizes, 5, 99)[0].tolist() == [0, 1, 2, 3, 4]
    assert cut_ignoring_outliers([], sizes, 2, 1)[0].tolist() == [0, 1, -1, -1, -1]


def test_rock_follows_the_definition(any_backend, rng):
    X = np.where(
        rng.random((70, 8)) < 0.7, rng.integers(0, 3, (70, 1)), rng.integers(0, 3, (70, 8))
    )
    X = np.where(rng.random(X.shape) < 0.05, np.nan, X)
    sets = [{(j, v) for j, v in enumerate(row) if v == v} for row in X]
    similar = np.array([[Fraction(len(a & b), len(a | b)) for b in sets[:45]] for a in sets])
    near, f = (similar >= Fraction(1, 5)).astype(int), 0.8 / 1.2
    links, clusters = near[:45] @ near[:45], [[i] for i in range(45)]

    def compute_goodness(pair):
        a, b, e = len(pair[0]), len(pair[1]), 1 + 2 * f
        return links[np.ix_(*pair)].sum() / ((a + b) ** e - (a**e + b**e))

    while len(clusters) > 3:
        a, b = max(combinations(clusters, 2), key=compute_goodness)
        a += clusters.pop(clusters.index(b))
    model = Rock(3, theta=0.2, min_cluster_size=1).fit(any_backend.to_device(X[:45]))
    labels = any_backend.to_host(model.labels_)
    assert [np.flatnonzero(labels == c).tolist() for c in range(3)] == list(map(sorted, clusters))
    scores = np.array([near[45:, c].sum(axis=1) / (len(c) + 1) ** f for c in clusters])
    expected = np.where(
        scores.any(axis=0), scores.argmax(axis=0), labels[similar[45:].argmax(axis=1)]
    )
    assert_array_equal(any_backend.to_host(model.predict(any_backend.to_device(X[45:]))), expected)


@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame])
def test_rock_separates_the_overlapping_baskets_of_its_paper(wrap):
    baskets = [*combinations([1, 2, 3, 4, 5], 3), *combinations([1, 2, 6, 7], 3)]
    X = np.array([np.isin(np.arange(9), basket) for basket in baskets])
    labels = Rock(2, theta=0.5, baskets=True).fit_predict(wrap(X))
    assert len({*labels[3:10]}) == len({*labels[12:]}) == 1
    assert labels[9] != labels[13]


def test_chameleon_follows_the_definition(rng):
    X = rng.normal(size=(120, 2))
    with ArrayContext(X) as site:
        graph = Graph(build_neighbor_graph(validate_metric_data(site, X, "euclidean", None), 6), 0)
    D = cdist(X, X) + np.diag(np.full(120, np.inf))
    is_edge = np.sort(D, axis=1)[:, 5:6] >= D
    unit = np.median(D[is_edge])
    W = np.ceil(1024 * (unit / (unit + D)) ** 2) * is_edge
    assert_array_equal(graph.edges.toarray(), W := W + W.T)
    parts = graph.partition_vertices(14)
    assert np.bincount(parts).max() <= 14
    clusters = {c: np.flatnonzero(parts == c) for c in range(parts.max() + 1)}

    def mean(a, b):
        cells = W[np.ix_(a, b)]
        return cells.sum() / max(np.count_nonzero(cells), 1)

    def score(pair):
        a, b = (clusters[c] for c in pair)
        ri = W[np.ix_(a, b)].sum() / (
            (graph.compute_bisection_weight(a) + graph.compute_bisection_weight(b)) / 2
        )
        return (
            ri * (mean(a, b) * (len(a) + len(b)) / (len(a) * mean(a, a) + len(b) * mean(b, b))) ** 2
        )

    merges = merge_parts(graph, parts, 2)
    assert len(merges) == len(clusters) - 1
    for low, high in merges:
        assert (low, high) == max(combinations(clusters, 2), key=score)
        both = np.append(clusters[low], clusters.pop(high))
        clusters[low] = both[np.lexsort([both, parts[both]])]


def test_bisection_finds_bottleneck():
    W = np.kron(np.eye(2, dtype=int), 5 - 5 * np.eye(6, dtype=int))
    W[0, 11] = W[11, 0] = 7
    assert Graph(sparse.csr_array(W), 0).compute_bisection_weight(np.arange(12)) == 7


def test_chameleon_accepts_any_backend_duplicates_and_distances(backend):
    X, y = make_moons(400, noise=0.05, random_state=0)
    actual = Chameleon(2).fit_predict(backend.to_device(np.repeat(X, 12, axis=0)))
    assert adjusted_rand_score(np.repeat(y, 12), backend.to_host(actual)) == 1
    actual = Chameleon(2, metric="precomputed").fit_predict(backend.to_device(cdist(X, X)))
    assert adjusted_rand_score(y, backend.to_host(actual)) == 1


@pytest.mark.parametrize("wavelet", ["haar", "bior2.2", "db3"])
@pytest.mark.parametrize("d", [1, 3])
def test_the_sparse_transform_equals_pywavelets(backend, rng, wavelet, d):
    counts = rng.poisson(0.5, (9,) * d).astype(float)
    cells = np.argwhere(counts)
    grid = SparseGrid(backend.to_device(cells), backend.to_device(counts[counts > 0]), 1.0, 0.5)
    grid = apply_wavelet_step(grid, get_low_pass_filter(wavelet))
    # The filter is stored without its leading zeros, each of which delays the result by a cell.
    delay = np.flatnonzero(pywt.Wavelet(wavelet).dec_lo)[0]
    dense = pywt.dwtn(np.pad(counts, (delay, 0)), wavelet, "zero")["a" * d] * 2 ** (d / 2)
    actual, cells, values = (
        np.zeros_like(dense),
        backend.to_host(grid.cells),
        backend.to_host(grid.values),
    )
    actual[tuple((cells + delay).T)] = values
    assert_allclose(actual, dense, atol=1e-10)
    centre = np.average(np.argwhere(counts) + 0.5, axis=0, weights=counts[counts > 0])
    moved = np.average(cells + grid.shift, axis=0, weights=values) * grid.cell_size
    assert_allclose(moved, centre, atol=0.5 if wavelet == "haar" else 1e-9)


def test_wavecluster_follows_the_definition(any_backend, rng):
    X = np.r_[rng.normal(size=(120, 2)), rng.normal(7, 1, (80, 2)), rng.uniform(-5, 12, (20, 2))]
    cells = ((X - X.min(axis=0)) // 1.5).astype(int)
    counts = np.zeros(cells.max(axis=0) + 1)
    np.add.at(counts, tuple(cells.T), 1)
    typical = np.quantile(counts[tuple(cells.T)], 0.5, method="inverted_cdf")
    expected = ndimage.label(counts >= 0.2 * typical, np.ones((3, 3)))[0][tuple(cells.T)]
    options = {"wavelet": "haar", "threshold": 0.2, "min_cluster_size": 1, "n_levels": 1}
    labels = any_backend.to_host(
        WaveCluster(0.75, noise=True, **options).fit_predict(any_backend.to_device(X))
    )
    assert_array_equal(labels < 0, expected == 0)
    assert adjusted_rand_score(expected, labels) == 1
    assert labels.max() > 0


def test_wavecluster_has_several_resolutions_and_unbounded_grid(rng):
    corners = np.array([[0, 0], [0, 1.6], [40, 0], [40, 1.6]])
    X = np.r_[(rng.random((1000, 4, 2)) + corners).reshape(-1, 2), [[1e9, -1e9]]]
    model = WaveCluster(n_levels=6).fit(X)
    assert model.n_clusters_by_level_[::5] == [4, 2]
    assert adjusted_rand_score(np.arange(4000) % 4, model.labels_[:-1]) == 1
    assert adjusted_rand_score(np.arange(4000) % 4 // 2, model.predict(X[:-1], level=6)) == 1
    with pytest.raises(ValueError, match="up to 6 features"):
        WaveCluster().fit(np.eye(7))
