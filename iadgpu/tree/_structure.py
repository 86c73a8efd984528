"""The array representation of a tree, on the host, with nodes in breadth-first order."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from iadgpu._core.arrays import Array

CODE_BITS = 31


class SplitTests(NamedTuple):
    """The tests of each node: column 0 is its split, and the others are surrogates, best first.

    A numeric value takes branch 0 if it is at most the threshold. A category takes the branch that
    `sides` stores for its key or, in a tree without `keys`, the branch equal to its code.
    """

    feature: Array  # (nodes, tests) int32; -1 for no test, as in a leaf
    threshold: Array  # (nodes, tests) float64; NaN for categories
    is_flipped: Array  # (nodes, tests) bool: a surrogate whose low values take branch 1
    fallback: Array  # (nodes,) int32: the branch if no test applies, or -1 to stop there
    keys: Array  # increasing int64: (node·tests + test) << CODE_BITS | code
    sides: Array  # int32: the branch for each key


class DecisionTree(NamedTuple):
    """Arrays with one entry per node. The children of a node have consecutive indices."""

    tests: SplitTests
    first_child: np.ndarray
    n_children: np.ndarray
    value: np.ndarray  # (nodes, classes) probabilities or (nodes, 1) means; parent's if empty
    weight: np.ndarray
    impurity: np.ndarray
    gains: np.ndarray  # (nodes, features, 1 or 2): each candidate's gain and gain ratio, or NaN

    def get_parents(self) -> np.ndarray:
        """Return the parent of each node; -1 for the root."""
        return np.r_[-1, np.repeat(np.arange(len(self.weight)), self.n_children)]

    def get_level_slices(self) -> list[slice]:
        """Return the range of node indices at each depth."""
        ends, levels = 1 + np.cumsum(self.n_children), [slice(0, 1)]
        while (start := levels[-1].stop) < len(ends):
            levels.append(slice(start, int(ends[start - 1])))
        return levels

    def sum_subtrees(self, values: np.ndarray) -> np.ndarray:
        """Return the sum of `values` over each node's subtree."""
        sums, parents = values.copy(), self.get_parents()
        for level in self.get_level_slices()[:0:-1]:
            np.add.at(sums, parents[level], sums[level].copy())
        return sums

    def compute_risk_decreases(self, risks: np.ndarray) -> np.ndarray:
        """Return each node's risk minus the sum of its children's `risks`; 0 for a leaf."""
        child_risks = np.bincount(self.get_parents()[1:], risks[1:], len(risks))
        return np.where(self.n_children > 0, np.maximum(risks - child_risks, 0), 0)

    def fill_empty_leaves(self) -> "DecisionTree":
        """Return the tree with each zero-weight node's value set to its parent's."""
        sources = np.where(self.weight == 0, self.get_parents(), np.arange(len(self.weight)))
        return self._replace(value=self.value[sources])

    def prune_nodes(self, is_leaf: np.ndarray) -> "DecisionTree":
        """Return the tree with the `is_leaf` nodes made leaves and the rest renumbered."""
        counts, levels = np.where(is_leaf, 0, self.n_children), [np.zeros(1, int)]
        while (sizes := counts[levels[-1]]).any():
            starts = self.first_child[levels[-1]] - (np.cumsum(sizes) - sizes)
            levels.append(np.repeat(starts, sizes) + np.arange(sizes.sum()))
        kept, tests = np.concatenate(levels), self.tests
        counts, new_indices = counts[kept], np.full(len(counts), -1)
        new_indices[kept[counts > 0]] = np.flatnonzero(counts)
        nodes, key_suffixes = np.divmod(tests.keys, stride := tests.feature.shape[1] << CODE_BITS)
        is_used = new_indices[nodes] >= 0
        keys, sides = (new_indices[nodes] * stride + key_suffixes)[is_used], tests.sides[is_used]
        tests = SplitTests._make([*(column[kept] for column in tests[:4]), keys, sides])
        tests.feature[counts == 0] = -1
        return DecisionTree(
            tests, compute_first_children(counts), counts, *(column[kept] for column in self[3:])
        )


def compute_first_children(n_children: np.ndarray) -> np.ndarray:
    """Return the int32 index of each node's first child in breadth-first order."""
    return (1 + np.cumsum(n_children) - n_children).astype(np.int32)


def run_depth_first(visit: Callable[..., Iterator[tuple]], *args: Any) -> None:
    """Run a generator that yields the arguments of its recursive calls, to any depth."""
    stack = [visit(*args)]
    while stack:
        if (child_args := next(stack[-1], None)) is None:
            stack.pop()
        else:
            stack.append(visit(*child_args))
