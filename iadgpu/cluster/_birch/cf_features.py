"""Clustering features (CFs): summaries of rows that merge without the rows.

A CF is a vector: the weight, a spread, and the d means. For BIRCH the spread is the scatter
about the mean, as in BETULA (Lang and Schubert 2020), so no digit is lost far from the origin.
For TwoStep it is the numeric part of minus the log-likelihood, and there follow the scatter of
each of the d columns and the weight of each category.

A node holds CFs as columns (fields, width). `kind` is a compile-time constant.
"""

import math
from typing import NamedTuple

import numpy as np

from iadgpu._core.arrays import Array
from iadgpu._core.jit import jit_inline
from iadgpu._kernels.cpu.lanes import load, load_item, splat, splat_like, store, where

RADIUS, LIKELIHOOD = 0, 1
WEIGHT, SPREAD, MEANS = 0, 1, 2


class CFLayout(NamedTuple):
    """The columns that CFs describe."""

    numeric: int
    nominal: int = 0
    categories: int = 0


@jit_inline
def _xlogx(x: float) -> float:
    return x * math.log(x) if x > 0 else 0.0


@jit_inline
def _compute_mixing_entropy(a: float, b: float) -> float:
    return _xlogx(a + b) - _xlogx(a) - _xlogx(b) if a > 0 else 0.0


@jit_inline
def _compute_joint_spread(d: int, node: Array, j: int, x: Array) -> float:
    """Return N/2 · Σ log(1 + variance) of the union of CF `j` and `x`, in standardised units."""
    weight = node[WEIGHT, j] + x[WEIGHT]
    reduced_weight, factor = node[WEIGHT, j] * x[WEIGHT] / weight, 1 / weight
    logs, product = 0.0, 1.0
    for f in range(MEANS, MEANS + d):
        difference = node[f, j] - x[f]
        product *= (
            1 + (node[f + d, j] + x[f + d] + reduced_weight * difference * difference) * factor
        )
        if product > 1e100:
            logs, product = logs + math.log(product), 1.0
    return weight * (logs + math.log(product)) / 2


@jit_inline
def compute_distances(
    kind: int, layout: CFLayout, node: Array, count: int, x: Array, out: Array
) -> None:
    """Write to `out` the distances from CF `x` to the first `count` CFs of `node`.

    They are squared distances of means for RADIUS, and decreases in log-likelihood for LIKELIHOOD.
    `node` and `out` must be padded to a multiple of eight.
    """
    d, width = layout.numeric, node.shape[1]
    if kind == RADIUS:
        for j in range(0, count, 8):
            rdists = splat(0.0, 8)
            for f in range(MEANS, MEANS + d):
                difference = load(node, f * width + j, 8) - load_item(x, f)
                rdists = rdists + difference * difference
            store(out, j, rdists)
        return
    for j in range(0, count, 8):  # `_compute_joint_spread`, for eight CFs at once.
        weights = load(node, j, 8) + x[WEIGHT]
        reduced_weights, inverse_weights = load(node, j, 8) * x[WEIGHT] / weights, 1.0 / weights
        logs, products = splat_like(weights, 0), splat_like(weights, 1)
        for f in range(MEANS, MEANS + d):
            differences = load(node, f * width + j, 8) - load_item(x, f)
            scatters = (
                load(node, (f + d) * width + j, 8)
                + load_item(x, f + d)
                + reduced_weights * differences * differences
            )
            products = products * (scatters * inverse_weights + 1.0)
            if f % 8 == 0:
                logs = where(products > 1e100, logs + 300 * math.log(2), logs)
                products = where(products > 1e100, products * 2.0**-300, products)
        store(out, j, products)
        for i in range(j, min(j + 8, count)):
            out[i] = math.log(out[i])
        store(out, j, (load(out, j, 8) + logs) * weights * 0.5)
    for j in range(count):
        out[j] -= node[SPREAD, j] + x[SPREAD]
        if layout.nominal:
            out[j] += layout.nominal * _compute_mixing_entropy(node[WEIGHT, j], x[WEIGHT])
    for f in range(MEANS + 2 * d, len(x)):
        if x[f] > 0:
            for j in range(count):
                out[j] -= _compute_mixing_entropy(node[f, j], x[f])


@jit_inline
def compute_merge_cost(kind: int, node: Array, j: int, x: Array, distance: float) -> float:
    """Return the squared radius (RADIUS) or `distance` (LIKELIHOOD) if CF `j` absorbs `x`."""
    a, b = node[WEIGHT, j], x[WEIGHT]
    if kind == RADIUS:
        return (node[SPREAD, j] + x[SPREAD] + a / (a + b) * b * distance) / (a + b)
    return distance - 1e-12 * (a + b)  # Equal rows are at 0, except for rounding.


@jit_inline
def merge_feature(kind: int, layout: CFLayout, node: Array, j: int, x: Array) -> None:
    """Merge `x` into CF `j`."""
    d, factor = layout.numeric, x[WEIGHT] / (node[WEIGHT, j] + x[WEIGHT])
    reduced_weight = node[WEIGHT, j] * factor
    spread = node[SPREAD, j] + x[SPREAD] if kind == RADIUS else _compute_joint_spread(d, node, j, x)
    for f in range(MEANS, MEANS + d):
        difference = x[f] - node[f, j]
        node[f, j] += factor * difference
        if kind == RADIUS:
            spread += reduced_weight * difference * difference
        else:
            node[f + d, j] += x[f + d] + reduced_weight * difference * difference
    for f in range(MEANS + 2 * d, len(x) if kind == LIKELIHOOD else 0):
        if x[f] > 0:
            node[f, j] += x[f]
    node[WEIGHT, j] += x[WEIGHT]
    node[SPREAD, j] = spread


def make_row_features(rows: Array, weights: np.ndarray | None, field_count: int) -> np.ndarray:
    """Return the CFs (n, field_count) of single numeric `rows`, with category weights of 0."""
    features = np.zeros((len(rows), field_count))
    features[:, WEIGHT] = 1 if weights is None else weights
    features[:, MEANS : MEANS + rows.shape[1]] = rows
    return features
