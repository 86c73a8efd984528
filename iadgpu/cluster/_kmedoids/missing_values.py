"""Keep rows with many missing values from becoming medoids under Gower's distance."""

from dataclasses import replace

import numpy as np

from iadgpu._core.arrays import (
    Array,
    as_float64,
    asarray_like,
    create_range,
    get_namespace,
)
from iadgpu._ops.search.index import SearchIndex
from iadgpu.distance._observations import MetricData

_MAX_MISSING_FRACTION = 0.1  # Skipping this many features lowers a distance by at most as much.


def find_incomplete_rows(data: MetricData) -> Array:
    """Return which rows of Gower `data` lack too much of the feature weight to be medoids."""
    xp, w = get_namespace(data.index.rows), data.metric.metric_spec.w
    w = np.ones(data.n_features) if w is None else w
    is_missing = as_float64(xp.isnan(data.index.rows))
    return xp.sum(is_missing * asarray_like(is_missing, w), axis=1) > _MAX_MISSING_FRACTION * float(
        w.sum()
    )


def penalize_missing(data: MetricData, is_incomplete: Array) -> MetricData:
    """Return `data` with each missing value of an incomplete row at distance 1 from all other
    values.

    Gower's distance skips it, which makes an incomplete row a cheap medoid for unrelated rows.
    """
    rows, xp = data.index.rows, get_namespace(data.index.rows)
    placeholders = 2.0 + as_float64(create_range(rows, len(data)))[:, None]
    rows = xp.where(xp.isnan(rows) & is_incomplete[:, None], placeholders, rows)
    return replace(data, index=SearchIndex(rows, data.metric.metric_spec))
