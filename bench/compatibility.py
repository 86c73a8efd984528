"""`python -m bench.compatibility [pytest options]` runs the installed tests of scikit-learn and
SciPy in place, with iadgpu's objects swapped for theirs, and prints the pass rate.

A test counts if it called iadgpu and was not skipped. It is left out if it failed on a private
attribute or on the wording of a message; both numbers are printed.
"""

import functools
import importlib
import importlib.util
import inspect
import re
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from iadgpu import cluster, distance, quality, svm

SUITES = {
    "k-means": ["sklearn.cluster.tests.test_k_means"],
    "DBSCAN": ["sklearn.cluster.tests.test_dbscan"],
    "agglomerative": ["sklearn.cluster.tests.test_hierarchical"],
    "Birch": ["sklearn.cluster.tests.test_birch"],
    "SVC": ["sklearn.svm.tests.test_svm", "sklearn.svm.tests.test_sparse"],
    "silhouette": ["sklearn.metrics.cluster.tests.test_unsupervised"],
    "pairwise distances": ["sklearn.metrics.tests.test_pairwise"],
    "SciPy hierarchy": ["scipy.cluster.tests.test_hierarchy"],
}
KMEANS = {
    "KMeans": cluster.KMeans,
    "MiniBatchKMeans": cluster.MiniBatchKMeans,
    "kmeans_plusplus": cluster.kmeans_plusplus,
}
# module: {name: replacement}. `k_means` and `dbscan` read the classes from their own modules.
REPLACEMENTS = {
    "sklearn.cluster": KMEANS
    | {name: getattr(cluster, name) for name in ("DBSCAN", "AgglomerativeClustering", "Birch")},
    "sklearn.cluster._kmeans": {"KMeans": cluster.KMeans},
    "sklearn.cluster._dbscan": {"DBSCAN": cluster.DBSCAN},
    "sklearn.svm": {"SVC": svm.SVC},
    "sklearn.metrics.cluster": {
        "silhouette_score": quality.silhouette,
        "silhouette_samples": quality.silhouette_samples,
    },
    "sklearn.metrics.tests.test_pairwise": {"pairwise_distances": distance.pairwise_distances},
    "scipy.cluster.tests.test_hierarchy": {"linkage": cluster.linkage},
}
# CF-tree nodes are attributes of scikit-learn's Birch, but instances of private classes.
PRIVATE = re.compile(r"has no attribute '(_\w+|root_|dummy_leaf_)'")
WORDING = re.compile(r"Regex pattern did not match|matching the regex were emitted")


class SwapPlugin:
    """Swaps the names before the tests are imported, and classifies each result."""

    def __init__(self):
        self.outcomes, self.failures = defaultdict(Counter), []
        self._is_called = False

    def pytest_sessionstart(self):
        for module_name, replacements in REPLACEMENTS.items():
            module = importlib.import_module(module_name)
            for name, replacement in replacements.items():
                setattr(module, name, self._record_calls(replacement))

    def pytest_collection_modifyitems(self, items):
        """Drop the tests whose source names nothing that was swapped, which only saves time."""
        names = {name for table in REPLACEMENTS.values() for name in table} | {"k_means", "dbscan"}
        pattern = re.compile(rf"\b({'|'.join(names)})\b")
        items[:] = [item for item in items if pattern.search(inspect.getsource(item.function))]

    def _record_calls(self, target):
        if isinstance(target, type):
            if not hasattr(target.__init__, "__wrapped__"):
                target.__init__ = self._record_calls(target.__init__)
                target.fit = self._record_calls(target.fit)
            return target

        @functools.wraps(target)
        def call(*args, **options):
            self._is_called = True
            return target(*args, **options)

        return call

    def pytest_runtest_logstart(self):
        self._is_called = False

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item, call):
        report = yield
        if call.when == "call" and self._is_called and not report.skipped:
            error = "" if report.passed else call.excinfo.exconly()
            is_about_output = error.startswith("AssertionError") and "capsys" in item.fixturenames
            outcome = "passed" if report.passed else "failed"
            outcome = "private" if PRIVATE.search(error) else outcome
            outcome = "wording" if WORDING.search(error) or is_about_output else outcome
            suite = next(
                name for name, modules in SUITES.items() if item.module.__name__ in modules
            )
            self.outcomes[suite][outcome] += 1
            if outcome != "passed":
                self.failures.append(f"{outcome}: {item.name}: {' '.join(error.split())[:150]}")
        return report


def main(arguments):
    plugin, modules = SwapPlugin(), [module for modules in SUITES.values() for module in modules]
    paths = [importlib.util.find_spec(module).origin for module in modules]
    with tempfile.TemporaryDirectory() as directory:  # This project's pytest settings do not apply.
        (settings := Path(directory, "pytest.ini")).touch()
        options = ["-c", str(settings), "-q", "--tb=no", "-rN", "--disable-warnings"]
        status = pytest.main([*options, "-p", "no:cacheprovider", *paths, *arguments], [plugin])
    if not plugin.outcomes:
        return status or 1
    print(*plugin.failures, sep="\n")
    print("\n| Tests | Passed | Counted | Rate | Private | Wording |\n" + "| --- " * 6 + "|")
    for name, counts in [
        *plugin.outcomes.items(),
        ("All", sum(plugin.outcomes.values(), Counter())),
    ]:
        passed, counted = counts["passed"], counts["passed"] + counts["failed"]
        cells = (
            name,
            passed,
            counted,
            f"{passed / max(counted, 1):.0%}",
            counts["private"],
            counts["wording"],
        )
        print("|", " | ".join(map(str, cells)), "|")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
