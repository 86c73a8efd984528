"""The hierarchy by tree contraction, against a sequential pass over the edges."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from iadgpu.cluster._hierarchy.contraction import build_merge_tree


@pytest.mark.parametrize("max_span", [1, 4, 1000])  # From a path to a random tree.
@pytest.mark.parametrize("row_count", [2, 3, 500])
def test_merge_tree_equals_sequential_merging(backend, rng, row_count, max_span):
    first = rng.permutation(np.arange(1, row_count, dtype=np.int32))
    second = first - rng.integers(1, np.minimum(first, max_span) + 1, dtype=np.int32)
    weights = rng.integers(0, 5, row_count)
    # Row i is entry i of `parents`, and node j is entry row_count + j.
    tops, parents, sizes = np.arange(row_count), np.zeros(2 * row_count - 1), []
    for node in reversed(range(row_count - 1)):
        children = tops[[first[node], second[node]]]
        parents[children], is_member = node, np.isin(tops, children)
        tops[is_member] = row_count + node
        sizes.append(weights[is_member].sum())
    actual = build_merge_tree(*map(backend.to_device, (first, second, weights)))
    assert_array_equal(backend.to_host(actual.row_parents), parents[:row_count])
    assert_array_equal(backend.to_host(actual.parents), parents[row_count:])
    assert_array_equal(backend.to_host(actual.sizes), sizes[::-1])
