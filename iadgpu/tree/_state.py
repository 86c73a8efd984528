"""A `DecisionTree` as saved state, and the checks that make it safe for the compiled traversal."""

import numpy as np

from iadgpu._core.state import State, StateReader
from iadgpu._table import Schema
from iadgpu.tree._structure import CODE_BITS, DecisionTree, SplitTests, compute_first_children


def export_tree(tree: DecisionTree) -> State:
    """Return the saved state of `tree`. `category_tests` index the flattened `features`."""
    tests = tree.tests
    category_tests, category_codes = np.divmod(tests.keys, 1 << CODE_BITS)
    return {
        "features": tests.feature,
        "thresholds": tests.threshold,
        "is_reversed": tests.is_flipped,
        "default_branches": tests.fallback,
        "category_tests": category_tests,
        "category_codes": category_codes,
        "category_branches": tests.sides,
        "child_counts": tree.n_children,
        "values": tree.value,
        "weights": tree.weight,
        "impurities": tree.impurity,
        "gains": tree.gains,
    }


def import_tree(state: StateReader, schema: Schema) -> DecisionTree:
    """Validate the result of `export_tree` for a table of `schema`, and rebuild the tree."""
    category_tests = state.read("category_tests", "int[categories]").astype(np.int64)
    tests = SplitTests(
        state.read("features", "int[nodes,tests]<d"),
        state.read("thresholds", "float[nodes,tests]"),
        state.read("is_reversed", "bool[nodes,tests]"),
        state.read("default_branches", "int[nodes]"),
        (category_tests << CODE_BITS) + state.read("category_codes", "int[categories]"),
        state.read("category_branches", "int[categories]"),
    )
    child_counts = state.read("child_counts", "int[nodes]<nodes")
    node_count, first_child = len(child_counts), compute_first_children(child_counts)
    is_split = child_counts > 0
    state.require(
        child_counts.sum() == node_count - 1
        and child_counts.min() >= 0
        and (first_child > np.arange(node_count))[is_split].all(),
        "child_counts must describe one tree in breadth-first order",
    )
    state.require(
        np.array_equal(tests.feature[:, 0] >= 0, is_split),
        "a node must have a test if and only if it has children",
    )
    category_counts = np.array([np.inf if x is None else len(x) for x in schema.categories])
    is_binary = ~np.isnan(tests.threshold) | (len(tests.keys) > 0)
    branch_counts = np.where(is_binary, 2, category_counts[tests.feature])
    state.require(
        (branch_counts <= child_counts[:, None])[tests.feature >= 0].all()
        and ((tests.fallback >= -1) & (tests.fallback < child_counts))[is_split].all()
        and np.isin(tests.sides, (0, 1)).all(),
        "every branch of a test must lead to a child",
    )
    return DecisionTree(
        tests,
        first_child,
        child_counts,
        state.read("values", "finite[nodes,c]"),
        state.read("weights", "finite[nodes]"),
        state.read("impurities", "float[nodes]"),
        state.read("gains", "float[nodes,d,criteria]"),
    )
