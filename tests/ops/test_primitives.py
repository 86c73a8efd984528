"""Each implementation of each primitive, against direct float64 arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from iadgpu._core.array_context import ArrayContext
from iadgpu._kernels.cpu import scan
from iadgpu._kernels.structures import INVALID_INDEX
from iadgpu._ops.metrics.metric import make_metric
from iadgpu._ops.metrics.rdist import compute_paired_rdists
from iadgpu._ops.reductions.sums import (
    RunningSums,
    compute_group_means,
    compute_means,
    make_fixed_point_rows,
)
from iadgpu._ops.reductions.top_k import find_smallest
from iadgpu._ops.search.assign import CenterAssignment
from iadgpu._ops.search.balls import compute_radius_means
from iadgpu._ops.search.bvh import compute_spatial_order
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.search.neighbors import find_k_nearest, find_min_in_radius, sum_in_radius
from iadgpu._ops.splits import build_sorted_lists
from iadgpu._ops.validation import check_rows, compute_column_ranges
from tests.tuning import set_tuning


def compute_squared_distances(X, Y, w=None):
    """Squared distances, summed in the order of the features."""
    X, Y = X.astype(np.float64), Y.astype(np.float64)
    w = np.ones(X.shape[1]) if w is None else w
    return sum((X[:, None, f] - Y[None, :, f]) ** 2 * w[f] for f in range(X.shape[1]))


def make_points(kind, rng, n, d):
    """Data on which a lower precision, or a careless bound, gives a wrong answer."""
    X = rng.normal(size=(n, d))
    match kind:
        case "lattice":  # Ties everywhere, also with the radius.
            return (rng.integers(-2, 2, (n, d)) * 0.1).astype(np.float32)
        case "survey":
            return X * 0.01 + 6.2e6
        case "outliers":
            X[rng.choice(n, 3)] *= 1e30
        case "islands":  # Far apart relative to their size, so products cancel even after centring.
            X += 1e4 * rng.integers(0, 3, (n, 1))
        case "tiny":
            X *= 1e-30
        case "half":
            return X.astype(np.float16)
    return X.astype(np.float32)


def make_index(backend, X, w=None):
    rows = backend.to_device(X)
    rows = check_rows(ArrayContext(rows), rows)
    return SearchIndex(rows, make_metric("euclidean", {"w": w}, rows).metric_spec)


def get_row_count(backend):
    """Ragged sizes: a tree of two levels, or of one where the interpreter would take minutes."""
    return 70 if backend.name == "interpreter" else 1100


CASES = [
    *[(kind, d) for kind in ("lattice", "survey", "outliers", "half") for d in (3, 17)],
    ("tiny", 3),
    ("tiny", 17),
    ("islands", 17),
]


@pytest.mark.parametrize(("kind", "d"), CASES)
def test_neighbours_are_exact(any_backend, rng, kind, d):
    n, to_device, to_host = get_row_count(any_backend), any_backend.to_device, any_backend.to_host
    X, Y = np.split(make_points(kind, rng, n + n // 2, d), [n // 2])
    exact = compute_squared_distances(X, Y)
    limit = float(np.sort(exact, axis=None)[exact.size // 20])  # Some pair is on the sphere.
    inside = exact <= limit
    values = rng.integers(1, 10**12, n)
    initial_values = rng.integers(1, 10**12, len(X))
    queries, data = make_index(any_backend, X), make_index(any_backend, Y)

    assert_array_equal(to_host(sum_in_radius(queries, data, limit)), inside.sum(axis=1))
    assert_array_equal(
        to_host(sum_in_radius(queries, data, limit, to_device(values))), inside @ values
    )
    minima = find_min_in_radius(queries, data, limit, to_device(values), to_device(initial_values))
    assert_array_equal(
        to_host(minima),
        np.where(inside, values, initial_values[:, None]).min(axis=1).clip(max=initial_values),
    )
    index, rdists = find_k_nearest(queries, data, 3)
    assert_array_equal(to_host(index), exact.argsort(axis=1, kind="stable")[:, :3])
    assert_array_equal(to_host(rdists), np.sort(exact, axis=1)[:, :3])


def test_a_deep_tree_is_fully_traversed(any_backend, rng):
    Y = rng.normal(size=(33_000, 3)).astype(np.float32)[: get_row_count(any_backend) * 30]
    X, limit = Y[:5] + np.float32(0.01), 0.3
    queries, data = make_index(any_backend, X), make_index(any_backend, Y)
    counts = sum_in_radius(queries, data, limit)
    assert_array_equal(
        any_backend.to_host(counts), (compute_squared_distances(X, Y) <= limit).sum(axis=1)
    )
    index, _ = find_k_nearest(queries, data, 2)
    assert_array_equal(
        any_backend.to_host(index), compute_squared_distances(X, Y).argsort(axis=1)[:, :2]
    )


@pytest.mark.parametrize("d", [3, 17])
@pytest.mark.parametrize("k", [1, 40, 301])
def test_self_query_for_any_number_of_neighbours(backend, rng, d, k):
    X = make_points("lattice", rng, 301, d)
    data = make_index(backend, X)
    index, _ = find_k_nearest(data, data, k)
    assert_array_equal(
        backend.to_host(index),
        compute_squared_distances(X, X).argsort(axis=1, kind="stable")[:, :k],
    )


@pytest.mark.parametrize(
    ("kind", "d", "weighted"),
    [*[(*case, False) for case in CASES], ("lattice", 3, True), ("lattice", 17, True)],
)
def test_labels_stay_exact_as_centres_move(any_backend, rng, monkeypatch, kind, d, weighted):
    set_tuning(monkeypatch, max_unindexed_work=0, max_scan_elements=0, min_filter_rows=0)
    n, k = get_row_count(any_backend), 37 if any_backend.name == "interpreter" else 259
    X = make_points(kind, rng, n, d)
    w = rng.integers(0, 4, d) / 3 + np.eye(d)[0] if weighted else None
    assignment = CenterAssignment(make_index(any_backend, X, w))
    centers, shifts = X[rng.choice(n, k)].astype(np.float64), None
    for moved_fraction, step in [(1, 0.001), (0.1, 0.01), (0.1, 1), (0.3, 0.2), (0, 0)]:
        assignment.update_centers(any_backend.to_device(centers), shifts)
        exact, labels = compute_squared_distances(X, centers, w), assignment.get_labels()
        assert_array_equal(any_backend.to_host(labels), exact.argmin(axis=1))
        assert_allclose(
            any_backend.to_host(assignment.compute_rdists(labels)), exact.min(axis=1), rtol=1e-14
        )
        displacements = (
            (X[rng.choice(n, k)] - centers) * step * (rng.random((k, 1)) < moved_fraction)
        )
        centers, shifts = (
            centers + displacements,
            np.diag(compute_squared_distances(centers, centers + displacements, w)),
        )


@pytest.mark.parametrize(("kind", "d"), CASES)
def test_small_input_paths_are_exact(backend, rng, kind, d):
    X, centers = np.split(make_points(kind, rng, 1135, d), [1100])
    index, exact = make_index(backend, X), compute_squared_distances(X, centers)
    assignment = CenterAssignment(index)
    assignment.update_centers(backend.to_device(centers.astype(np.float64)))
    assert_array_equal(backend.to_host(assignment.get_labels()), exact.argmin(axis=1))
    nearest, _ = find_k_nearest(index, make_index(backend, centers), 1)
    assert_array_equal(backend.to_host(nearest)[:, 0], exact.argmin(axis=1))


@pytest.mark.parametrize(("kind", "d"), [*CASES, ("islands", 300), ("lattice", 1)])
@pytest.mark.parametrize("k", [1, 2, 25])
@pytest.mark.parametrize("unit", [1, 2.0**-530, 2.0**300])
def test_one_pass_over_few_centres_is_exact(rng, kind, d, k, unit):
    X = make_points(kind, rng, 2100 + k, d)
    X = X.astype(np.promote_types(X.dtype, "f4" if unit == 1 else "f8")) * unit
    X, centers = X[k:], X[:k].astype(np.float64)
    centers[-1] = centers[k // 3] if k > 2 else centers[-1]
    # Rows about halfway between two centres, which float32 cannot decide.
    a, b = centers[rng.integers(k, size=(2, 700))]
    X[::3] = a + (b - a) * (0.5 + rng.normal(size=(700, 1)) * np.logspace(-12, -4, 700)[:, None])
    for w in None, rng.integers(0, 4, d) / 3 + np.eye(d)[0]:
        labels = np.empty(len(X), np.int32)
        scan.find_nearest_center(
            X, centers[None], make_metric("euclidean", {"w": w}, X).metric_spec, labels
        )
        assert_array_equal(labels, compute_squared_distances(X, centers, w).argmin(axis=1))


def compute_exact_mean(values, weights):
    fixed_rows = [
        Fraction(float(value) * float(w)) for value, w in zip(values, weights, strict=True)
    ]
    return float(sum(fixed_rows) / sum(map(Fraction, weights)))


@pytest.mark.parametrize(("kind", "d"), [("survey", 3), ("outliers", 17), ("half", 3)])
@pytest.mark.parametrize("weighted", [False, True])
def test_means_are_correctly_rounded(any_backend, rng, kind, d, weighted):
    X, labels = make_points(kind, rng, 70, d), rng.integers(0, 4, 70, dtype=np.int32)
    weights, to_device = rng.random(70) if weighted else np.ones(70), any_backend.to_device
    fixed_rows = make_fixed_point_rows(
        make_index(any_backend, X).rows, to_device(weights) if weighted else None
    )
    actual, rdists = compute_group_means(
        fixed_rows, to_device(labels), to_device(np.full((5, d), 7.0))
    )

    groups = [labels == group for group in range(4)]
    expected = [[compute_exact_mean(column[g], weights[g]) for column in X.T] for g in groups]
    assert_array_equal(any_backend.to_host(actual), [*expected, [7.0] * d])
    assert_allclose(any_backend.to_host(rdists), np.bincount(labels, weights, 5), rtol=1e-14)


@pytest.mark.parametrize(
    ("value_scales", "weight_scales"),
    [
        ([1, 10, 1e100], None),
        ([1e-320, 1e-200, 1e149], None),
        ([1, 1, 1], [1, 1e-100, 1e100]),
        ([1, 1e-100, 1e100], [1e-300] * 3),
        ([1e-300, 1, 1e149], [1e-320, 1e-150, 1e149]),
    ],
)
def test_means_cover_the_float64_range(any_backend, rng, value_scales, weight_scales):
    labels, to_device = np.arange(30, dtype=np.int32) % 3, any_backend.to_device
    X = np.c_[
        rng.uniform(1, 2, (30, 2)) * [1, -1] * np.take(value_scales, labels)[:, None], 0 * labels
    ]
    weights = rng.uniform(1, 2, 30) * np.take(weight_scales, labels) if weight_scales else None
    fixed_rows = make_fixed_point_rows(to_device(X), to_device(weights) if weight_scales else None)
    running = RunningSums(fixed_rows, 4)
    running.update_labels(to_device(labels[::-1].copy()))
    running.update_labels(to_device(labels))
    actual, rdists = compute_means(running.sums, fixed_rows.fixed, to_device(np.full((4, 3), 7.0)))

    exact = np.vectorize(Fraction, otypes=[object])
    memberships = exact(np.eye(3)[:, labels] * (1 if weights is None else weights))
    expected = (memberships @ exact(X) / memberships.sum(axis=1)[:, None]).astype(float)
    assert_allclose(any_backend.to_host(actual), [*expected, [7.0] * 3], rtol=3e-16, atol=5e-324)
    assert_allclose(any_backend.to_host(rdists), np.bincount(labels, weights, 4), rtol=1e-14)


def test_running_sums_do_not_depend_on_update_order(any_backend, rng):
    X = make_points("islands", rng, 70, 3)
    order = rng.permutation(70)
    to_device = any_backend.to_device
    fixed_rows, fallback = make_fixed_point_rows(to_device(X)), to_device(np.zeros((4, 3)))
    running = RunningSums(fixed_rows, 4)
    for labels in rng.integers(0, 4, (3, 70), dtype=np.int32):
        running.update_labels(to_device(labels[order]), to_device(order))
        actual, _ = compute_means(running.sums, fixed_rows.fixed, fallback)
        fresh, _ = compute_group_means(fixed_rows, to_device(labels), fallback)
        assert_array_equal(any_backend.to_host(actual), any_backend.to_host(fresh))


@pytest.mark.parametrize(("d", "weighted"), [(3, False), (3, True), (17, False)])
def test_means_of_balls(any_backend, rng, d, weighted):
    n, to_device = get_row_count(any_backend), any_backend.to_device
    X, weights = make_points("lattice", rng, n, d), rng.random(n) if weighted else np.ones(n)
    centers = np.r_[X[: 4 if any_backend.name == "interpreter" else 65], np.full((1, d), 9.0)]
    limit = float(np.median(compute_squared_distances(centers, X)))
    data = make_index(any_backend, X)
    fixed_rows = make_fixed_point_rows(data.rows, to_device(weights) if weighted else None)
    actual, rdists = compute_radius_means(
        to_device(centers), data, limit, fixed_rows, to_device(centers)
    )

    shares = (compute_squared_distances(centers, X) <= limit) * weights
    assert_allclose(any_backend.to_host(rdists), shares.sum(axis=1), rtol=1e-13)
    expected = shares[:-1] @ X / shares[:-1].sum(axis=1, keepdims=True)
    assert_allclose(any_backend.to_host(actual), np.r_[expected, centers[-1:]], atol=1e-15)


@pytest.mark.parametrize("shape", [(1, 1), (70, 3), (9, 300)])
def test_column_ranges(any_backend, rng, shape):
    X = (rng.normal(size=shape) * (rng.random(shape) < 0.7)).astype(np.float32)
    low, high, tiny = compute_column_ranges(any_backend.to_device(X))
    assert_array_equal([low, high], [X.min(axis=0), X.max(axis=0)])
    assert_array_equal(tiny, np.where(X == 0, np.inf, np.abs(X)).min(axis=0))


@pytest.mark.parametrize("kind", ["float32", "large_range", "close", "codes"])
def test_sorted_lists(backend, rng, kind):
    X = rng.integers(-40, 40, size=(700, 60)).astype(float)
    X = {
        "float32": (X / 7).astype("f4"),
        "large_range": X * 10.0**X,
        "close": 1 + X * 2.0**-52,
    }.get(kind, abs(X))
    X[rng.random(X.shape) < 0.1], X[:2, 1], X[:, 3] = np.nan, [0.0, -0.0], np.nan
    features = np.arange(1, 60)
    lists = build_sorted_lists(backend.to_device(X), features, are_codes=kind == "codes")
    for column, cases, ranks in zip(X.T[1:], *map(backend.to_host, lists), strict=True):
        assert_array_equal(np.sort(cases), np.arange(700))
        assert_array_equal(values := column[cases], np.sort(column))
        valid_values = values[~np.isnan(values)]
        expected = (
            valid_values if kind == "codes" else np.unique(valid_values, return_inverse=True)[1]
        )
        assert_array_equal(ranks, np.r_[expected, [INVALID_INDEX] * (700 - len(valid_values))])


def test_paired_rdists_of_high_dimensional_rows(any_backend, rng):
    X, Y = rng.normal(size=(2, 5, 300))
    rdists = compute_paired_rdists(
        any_backend.to_device(X), any_backend.to_device(Y), make_index(any_backend, X).metric_spec
    )
    assert_allclose(
        any_backend.to_host(rdists), np.diag(compute_squared_distances(X, Y)), rtol=1e-14
    )


@pytest.mark.parametrize("outlier", [0.0, 1e9, -3e38])
def test_spatial_order_keeps_neighbours_together(fast_backend, rng, outlier):
    X = np.r_[
        rng.random((20_000, 3)), [[outlier, 0, 0], [0, outlier**0.5 if outlier > 0 else 0, 0]]
    ]
    order = fast_backend.to_host(compute_spatial_order(fast_backend.to_device(X)))
    assert_array_equal(np.sort(order), np.arange(len(X)))
    steps = np.linalg.norm(np.diff(X[order[order < 20_000]], axis=0), axis=1)
    assert steps.mean() < 1.5 * len(X) ** (-1 / 3)


def test_duplicate_rows_are_not_searched_pair_by_pair(fast_backend):
    X = np.zeros((1_000_000, 3), np.float32)
    X[1::2, 0] = 0.5
    data = make_index(fast_backend, X)
    assert (fast_backend.to_host(sum_in_radius(data, data, 0.25)) == 1_000_000).all()
    assert (fast_backend.to_host(sum_in_radius(data, data, 0.0)) == 500_000).all()
    index, _ = find_k_nearest(data, data, 2)
    assert_array_equal(fast_backend.to_host(index), np.tile([[0, 2], [1, 3]], (500_000, 1)))


@pytest.mark.parametrize("count", [1, 50, 20_000, 30_000])
def test_find_smallest_orders_ties(backend, rng, count):
    values, ties = rng.integers(0, 300, 20_000), rng.permutation(20_000)
    actual = find_smallest(backend.to_device(values), count, backend.to_device(ties))
    assert_array_equal(backend.to_host(actual), np.lexsort([ties, values])[:count])
