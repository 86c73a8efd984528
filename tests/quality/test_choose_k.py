"""The search of `choose_k`, and the partition that it returns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score, silhouette_score

from iadgpu.cluster import DBSCAN, KMeans, TwoStep
from iadgpu.quality import choose_k


def make_grid_blobs(rng, k, rows_per_cluster=10):
    groups = np.arange(k * rows_per_cluster) % k
    return rng.normal(size=(len(groups), 2)) + 12 * np.c_[groups % 10, groups // 10], groups


@pytest.mark.parametrize("k", [11, 50, 100])
def test_coarse_to_fine_search_finds_many_clusters(rng, k):
    X, groups = make_grid_blobs(rng, k)
    choice = choose_k(X, random_state=0)
    assert (choice.best_k, adjusted_rand_score(groups, choice.labels)) == (k, 1)
    assert {k - 1, k + 1} <= set(choice.k)
    assert len(choice.k) < 35
    assert_array_equal(choice.estimator.fit_predict(X), choice.labels)
    assert choice.silhouette[choice.k == k] == pytest.approx(silhouette_score(X, groups))


@pytest.mark.parametrize("estimator", [None, KMeans(n_init=5)])
def test_only_the_candidates_are_evaluated(rng, estimator):
    X, _ = make_grid_blobs(rng, 20)
    choice = choose_k(X, candidates=np.array([40, 12, 20, 12]), estimator=estimator, random_state=0)
    assert (choice.k.tolist(), choice.best_k) == ([12, 20, 40], 20)


@pytest.mark.parametrize("feature_count", [1, 2, 5])
def test_noise_does_not_give_many_clusters(rng, feature_count):
    assert choose_k(rng.normal(size=(300, feature_count)), random_state=0).best_k <= 10


@pytest.mark.parametrize(("values", "expected"), [([0, 1, 2], 3), ([5], 2)])
def test_few_distinct_rows(values, expected):
    assert choose_k(np.repeat(values, 20)[:, None], random_state=0).best_k == expected


def test_table_with_categories_is_measured_by_gower(rng):
    groups = np.arange(60) % 3
    table = pd.DataFrame({"x": rng.normal(9 * groups), "kind": np.array(list("abc"))[groups]})
    assert choose_k(table, 5, estimator=TwoStep(), random_state=0).best_k == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"candidates": []}, "one or more k below 6"),
        ({"candidates": [2, 6]}, "one or more k below 6"),
        ({"candidates": [1]}, "each of candidates"),
        ({"candidates": [2], "k_max": 3}, "not both"),
        ({"estimator": DBSCAN()}, "needs an n_clusters"),
        ({"sample_size": "all"}, "sample_size"),
    ],
)
def test_invalid_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        choose_k(np.arange(6.0)[:, None], **options)


def test_overlapping_topics_of_embeddings_give_a_large_k(shared):
    data = np.load(shared("data/vectors/banking77_minilm.npz"))
    X, topics = data["X"][::2].astype(np.float32), data["y"][::2]
    choice = choose_k(X, candidates=[2, 5, 20, 60, 120], random_state=0)
    assert choice.best_k == 60
    assert adjusted_mutual_info_score(topics, choice.labels) > 0.65


@pytest.mark.parametrize("decay", [0, 1])
def test_high_dimensional_noise_gives_a_small_k(rng, decay):
    X = rng.normal(size=(500, 32)) / np.arange(1, 33) ** decay
    assert choose_k(X, candidates=[2, 5, 20, 60], random_state=0).best_k <= 5


def test_close_local_maximum_is_preferred_to_two_clusters():
    groups, rng = np.arange(400) % 4, np.random.default_rng(0)
    X = np.c_[7 * (groups // 2), 4.8 * (groups % 2), np.zeros((400, 2))]
    choice = choose_k(X + rng.normal(size=(400, 4)), 6, random_state=0)
    assert (choice.by_silhouette, choice.best_k) == (2, 4)
