"""`ClumpSearch` as an estimator: conventions, bad input and hard cases."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import iadgpu
from iadgpu.cluster import ClumpSearch
from iadgpu.cluster._clump.search import ClumpSolver
from tests.backends import BACKENDS


def make_three_blobs(rng, n=150):
    truth = np.arange(n) % 3
    return rng.normal(size=(n, 2)) + 20 * np.array([[0, 0], [1, 0], [0, 1]])[truth], truth


def fit(backend, X, radius, **params):
    model = ClumpSearch(radius, **params).fit(backend.to_device(X))
    return backend.to_host(model.labels_), backend.to_host(model.cluster_centers_)


def get_expected_failures(estimator):
    if estimator.radius == "auto":
        return {}
    return {
        "check_sample_weight_equivalence_on_dense_data": (
            "The check shuffles the weighted rows, and the lowest index breaks ties in density, "
            "so the clusters are numbered differently."
        )
    }


@parametrize_with_checks(
    [ClumpSearch(), ClumpSearch(1.0)], expected_failed_checks=get_expected_failures
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_pipeline_and_grid_search(rng):
    X, truth = make_three_blobs(rng)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), ClumpSearch()),
        {"clumpsearch__radius": [0.05, 0.8, 10]},
        scoring="adjusted_rand_score",
        cv=2,
    ).fit(X, truth)
    assert search.best_params_ == {"clumpsearch__radius": 0.8}
    assert adjusted_rand_score(truth, search.predict(X)) == 1


def test_attributes(backend, rng):
    X, truth = make_three_blobs(rng)
    model = ClumpSearch(6, start="first")
    labels = backend.to_host(model.fit_predict(backend.to_device(X.astype("f4"))))
    assert labels.dtype == np.int32
    assert_array_equal(labels, truth)
    assert backend.to_host(model.cluster_centers_).dtype == np.float64
    assert (model.n_clusters_, model.radius_, model.n_features_in_) == (3, 6.0, 2)


def test_predict_takes_the_first_sphere_and_then_the_nearest_centre(backend, rng):
    X, new = rng.random((200, 2)), rng.uniform(-0.5, 1.5, (300, 2))
    model = ClumpSearch(0.2).fit(X)
    distances = cdist(new, model.cluster_centers_)
    inside = distances <= 0.2
    expected = np.where(inside.any(axis=1), inside.argmax(axis=1), distances.argmin(axis=1))
    assert (expected != distances.argmin(axis=1)).any()
    assert not inside.any(axis=1).all()
    labels = backend.to_host(model.predict(backend.to_device(new)))
    assert labels.dtype == np.int32
    assert_array_equal(labels, expected)


@pytest.mark.parametrize("metric", ["euclidean", "mahalanobis"])
def test_a_pickled_model_predicts_on_another_back_end(backend, rng, metric):
    X, _ = make_three_blobs(rng, 60)
    model = ClumpSearch(0.9, metric=metric).fit(backend.to_device(X))
    assert_array_equal(model.predict(X), backend.to_host(model.labels_))
    restored = pickle.loads(pickle.dumps(ClumpSearch(0.9, metric=metric).fit(X)))
    assert_array_equal(backend.to_host(restored.predict(backend.to_device(X))), restored.labels_)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"radius": -1}, "radius"),
        ({"radius": np.nan}, "radius"),
        ({"radius": np.inf}, "radius"),
        ({"radius": "wide"}, "radius must be 'auto' or"),
        ({"radius": None}, "radius"),
        ({"start": "last"}, "start"),
        ({"metric": "taxi"}, "metric"),
        ({"metric_params": {"p": 3}}, "no parameter 'p'"),
        ({"start": "random", "random_state": -1}, "random_state"),
    ],
)
def test_bad_parameters(params, message):
    model = ClumpSearch(**params)
    with pytest.raises(ValueError, match=message):
        model.fit(np.eye(3))
    with pytest.raises(NotFittedError):
        model.predict(np.eye(3))


@pytest.mark.parametrize(
    ("X", "weights", "message"),
    [
        ([[0, 1], [2, np.nan]], None, "row 1, column 1"),
        ([[np.inf, 1]], None, "row 0, column 0"),
        (np.empty((0, 2)), None, "0 sample"),
        ([1.0, 2.0], None, "2-D"),
        ([[1, 2], [3]], None, "ragged"),
        ([[1j]], None, "Complex"),
        ([[0], [1]], [1, -1], "negative"),
        ([[0], [1]], [0, 0], "non-zero"),
    ],
)
def test_bad_input(X, weights, message):
    with pytest.raises(ValueError, match=message):
        ClumpSearch(1).fit(X, sample_weight=weights)


@pytest.mark.parametrize(
    ("X", "radius", "labels", "centers"),
    [
        (np.arange(3.0)[:, None], 1, [0, 0, 0], [[1]]),
        (np.arange(3.0)[:, None], 0, [0, 1, 2], [[0], [1], [2]]),
        (np.uint8([[3], [250]]), 10, [0, 1], [[3], [250]]),
        (np.uint8([[3], [250]]), 247, [0, 0], [[126.5]]),
        (np.full((300, 2), 300, "f2"), 1, [0] * 300, [[300, 300]]),
        (np.repeat([[0.0], [1], [2]], 4, 0), 0, np.arange(12) // 4, [[0], [1], [2]]),
        (1.7e9 + np.array([[0.0], [1], [3]]), 1, [0, 0, 1], [[1.7e9 + 0.5], [1.7e9 + 3]]),
        (np.array([[0.0], [1], [3]]) * 1e-9, 1e-9, [0, 0, 1], [[0.5e-9], [3 * 1e-9]]),
        (np.float32([[0], [1e19], [9e19], [1e20]]), 2e19, [0, 0, 1, 1], None),
        (np.array([[0, 0], [0.01, 0], [0.05, 0]]) + np.array([5e5, 6.2e6]), 0.02, [0, 0, 1], None),
    ],
)
def test_hard_cases(backend, X, radius, labels, centers):
    actual = fit(backend, X, radius)
    assert_array_equal(actual[0], labels)
    if centers is not None:
        assert_array_equal(actual[1], centers)


def test_predict_equals_labels_far_from_the_origin(backend, rng):
    X = backend.to_device((make_three_blobs(rng)[0] + np.array([5e5, 6.2e6])).astype("f4"))
    model = ClumpSearch(1.0).fit(X)
    assert_array_equal(backend.to_host(model.predict(X)), backend.to_host(model.labels_))


def test_large_duplicate_groups_are_summed_exactly_in_linear_time(fast_backend):
    X = np.tile(np.float32([[0.1], [0.7]]), (500_000, 1))
    labels, centers = fit(fast_backend, X, 1)
    assert not labels.any()
    assert_array_equal(centers, [[X[:2].astype(float).mean()]])

    labels, centers = fit(fast_backend, np.r_[np.zeros(10**6), 1e4][:, None], 0)
    assert_array_equal(centers, [[0], [1e4]])
    assert labels.sum() == labels[-1] == 1


def test_a_sphere_that_holds_every_row(fast_backend, rng):
    assert not fit(fast_backend, rng.random((200_000, 3)) * 0.01, 1)[0].any()


@pytest.mark.parametrize("start", ["densest", "first"])
def test_many_isolated_rows(fast_backend, rng, start):
    X = rng.random((100_000, 3))
    labels, centers = fit(fast_backend, X, 1e-9, start=start)
    assert_array_equal(labels, np.arange(len(X)))
    assert_array_equal(centers, X)


def test_high_dimensional_rows(fast_backend, rng):
    truth = np.arange(33) % 3
    X = rng.normal(size=(33, 4097)) - 5 * (1 + truth[:, None])
    assert_array_equal(fit(fast_backend, X, 120)[0], truth)


def test_layouts(rng):
    X = make_three_blobs(rng)[0]
    expected, frozen = ClumpSearch(1).fit_predict(X), X.copy()
    frozen.flags.writeable = False
    strided = np.repeat(X[::-1], 2, axis=1)[::-1, ::2]
    for given in (np.asfortranarray(X), strided, X.astype(">f8"), frozen, X.tolist()):
        assert_array_equal(ClumpSearch(1).fit_predict(given), expected)
        assert_array_equal(given, X)


@pytest.mark.parametrize(("n", "d", "radius"), [(30_000, 3, 0.2), (3000, 200, 5.2)])
def test_result_is_independent_of_threads_and_block_size(rng, n, d, radius):
    X, fits = rng.random((n, d), "f4"), []
    for settings in ({"threads": 1}, {"threads": 3, "memory_limit": 2**22}):
        with iadgpu.config_context(**settings):
            fits.append(ClumpSearch(radius).fit(X))
    assert_array_equal(fits[0].labels_, fits[1].labels_)
    assert_array_equal(fits[0].cluster_centers_, fits[1].cluster_centers_)


def test_a_random_start_follows_its_seed(rng):
    X = rng.random((200, 2))
    a, b, c = (ClumpSearch(0.1, start="random", random_state=s).fit_predict(X) for s in (0, 0, 1))
    assert_array_equal(a, b)
    assert (a != c).any()


def test_small_fraction_of_device_rows_reaches_host(rng, downloads, monkeypatch):
    X, answers, should_use_host = make_three_blobs(rng, 1200)[0], [], ClumpSolver._should_use_host

    def record_call(search, unassigned, rows_per_round):
        answers.append((unassigned.size, should_use_host(search, unassigned, rows_per_round)))
        return answers[-1][1]

    monkeypatch.setattr(ClumpSolver, "_should_use_host", record_call)
    ClumpSearch(2.5).fit(BACKENDS["strict"].to_device(X))
    assert answers[-1][1]
    assert answers[-1][0] <= len(X) / 8
    assert sum(downloads) < X.nbytes / 2


def test_progress_counts_rows(rng, capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    with iadgpu.config_context(progress=True):
        ClumpSearch(1).fit(make_three_blobs(rng)[0])
    assert "clump search" in (drawn := capsys.readouterr().err)
    assert "/150" in drawn


def test_ctrl_c_stops_the_compiled_loop(rng, ctrl_c):
    # Every step passes over nearly all rows, since boxes prune little in eight dimensions.
    X, model = rng.random((200_000, 8)), ClumpSearch(0.3, start="first")
    model.fit(X[:2000])
    assert ctrl_c(lambda: model.fit(X)) < 1
    assert not hasattr(model, "labels_")
