"""The nearest row of another group under each edge cost, against direct float64 arithmetic."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from iadgpu._kernels.structures import (
    PLAIN_COST,
    REACHABILITY_COST,
    SUM,
    WARD_COST,
    EdgeCost,
    MetricSpec,
)
from iadgpu._ops.search.index import SearchIndex
from iadgpu._ops.search.nearest_group import NearestPartners, find_nearest_other_group


@pytest.mark.parametrize("feature_count", [3, 17])
@pytest.mark.parametrize("kind", [PLAIN_COST, WARD_COST, REACHABILITY_COST])
def test_each_group_finds_its_cheapest_edge(any_backend, rng, kind, feature_count):
    row_count, group_count = 97, 40
    X = rng.integers(0, 4, (row_count, feature_count)).astype(np.float64)  # Many costs tie.
    groups = (np.arange(row_count) % group_count).astype(np.int32)
    costs = cdist(X, X, "sqeuclidean")
    values = np.sort(costs, axis=1)[:, 6] + 1
    if kind == WARD_COST:
        costs /= values[:, None] + values
    elif kind == REACHABILITY_COST:
        costs = np.maximum(costs, np.maximum.outer(values, values))
    costs[groups[:, None] == groups] = np.inf
    expected_bounds = np.array([costs[groups == group].min() for group in range(group_count)])

    to_device, to_host = any_backend.to_device, any_backend.to_host
    index = SearchIndex(to_device(X), MetricSpec(SUM, 2.0))
    nearest, bounds = find_nearest_other_group(
        index,
        to_device(groups),
        NearestPartners.create_unset(index),
        to_device(np.ones(row_count, bool)),
        to_device(np.full(group_count, np.inf)),
        EdgeCost(kind, None if kind == PLAIN_COST else to_device(values)),
    )
    assert_array_equal(to_host(bounds), expected_bounds)
    is_cheapest = costs.min(axis=1) == expected_bounds[groups]
    assert_array_equal(to_host(nearest.partners)[is_cheapest], costs.argmin(axis=1)[is_cheapest])
    assert (to_host(nearest.costs) <= costs.min(axis=1)).all()
