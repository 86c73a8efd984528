"""Array operations on the thread pool equal NumPy's, for any number of threads."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import iadgpu
from iadgpu._core import parallel
from iadgpu._core.arrays import PARALLEL_GRAIN, create_full, create_range, put_rows, take_rows
from iadgpu._kernels.structures import INT64_MAX
from iadgpu._ops.reductions.groups import compute_group_min, compute_ranks
from iadgpu._ops.reductions.sums import RunningSums, make_fixed_point_rows, sum_groups_fixed_point
from iadgpu.cluster._hierarchy.merges import MergeHistory

ROW_COUNT = 5 * PARALLEL_GRAIN + 7


@pytest.fixture(params=[1, 5], autouse=True)
def thread_count(request):
    with iadgpu.config_context(threads=request.param):
        yield


@pytest.mark.parametrize("distinct_count", [1, 3, 2**40])
def test_sort_values(rng, distinct_count):
    values = rng.integers(distinct_count, size=ROW_COUNT)
    assert_array_equal(parallel.sort_values(values.copy()), np.sort(values))


@pytest.mark.parametrize("fraction", [0, 1e-5, 0.7])
def test_indices_and_ranks_of_a_mask(rng, fraction):
    values = rng.random(ROW_COUNT)
    mask = parallel.map_elements(lambda x: x < fraction, values)
    assert_array_equal(parallel.find_indices(lambda x: x < fraction, values), np.flatnonzero(mask))
    assert_array_equal(compute_ranks(mask), np.cumsum(values < fraction) - 1)


def test_gather_scatter_and_fill(rng):
    X, order = rng.random((ROW_COUNT, 2)), rng.permutation(ROW_COUNT)
    assert_array_equal(take_rows(X, order), X[order])
    assert_array_equal(put_rows(np.empty_like(X), order, X[order]), X)
    assert_array_equal(create_range(X, ROW_COUNT), np.arange(ROW_COUNT))
    assert_array_equal(create_full(X, ROW_COUNT, -1, np.int32), np.full(ROW_COUNT, -1))
    with pytest.raises(IndexError):
        take_rows(X, order + 1)


@pytest.mark.parametrize(("offset", "initial"), [(0.0, np.inf), (-0.5, 0.0), (0.0, -1.0)])
def test_group_minima(rng, offset, initial):
    values, groups = rng.random(ROW_COUNT) + offset, rng.integers(9999, size=ROW_COUNT, dtype="i4")
    expected = np.full(10000, initial)
    np.minimum.at(expected, groups, values)
    assert_array_equal(compute_group_min(values, groups, 10000, initial), expected)
    first_rows = compute_group_min(np.arange(ROW_COUNT), groups, 9999, INT64_MAX)
    assert_array_equal(first_rows, np.unique(groups, return_index=True)[1])


def test_running_sums_follow_the_labels(rng):
    rows = make_fixed_point_rows(rng.integers(100, size=(ROW_COUNT, 2)).astype(float))
    running, order = RunningSums(rows, 7), rng.permutation(ROW_COUNT)
    for _ in range(2):
        labels = rng.integers(7, size=ROW_COUNT, dtype="i4")
        running.update_labels(labels, order)
    assert_array_equal(running.sums, sum_groups_fixed_point(rows, labels, 7, order))
    expected = np.bincount(labels, rows.rows[order, 0])
    assert_array_equal(running.sums[:, 0, 0] / rows.fixed.scales[0], expected)


def test_merges_are_ordered_by_height_and_then_rows(rng):
    a, b = rng.permutation(ROW_COUNT), rng.integers(ROW_COUNT, 2 * ROW_COUNT, ROW_COUNT)
    # Long runs of equal heights, and heights that differ only in their last bits.
    heights = rng.integers(3, size=ROW_COUNT) * (1 + rng.integers(4, size=ROW_COUNT) * 2.0**-52)
    merges = MergeHistory(lambda count: None)
    for part in np.array_split(np.arange(ROW_COUNT), [5]):
        merges.add_merges(a[part], b[part], heights[part])
    order = np.lexsort([a, heights])
    assert_array_equal(merges.to_linkage_by_height_and_rows(), [a[order], b[order], heights[order]])
