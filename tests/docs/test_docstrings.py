"""Every public name has a numpydoc docstring with an example, and every example runs."""

import doctest
import importlib
import inspect
from pathlib import Path

import pytest

import iadgpu

PACKAGE_DIRECTORY = Path(iadgpu.__file__).parent
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("module_name", MODULES_WITH_EXAMPLES)
def test_examples_run(module_name):
    runner, report = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS), []
    # The namespace is empty, so that an example works as pasted.
    for test in doctest.DocTestFinder().find(importlib.import_module(module_name), globs={}):
        runner.run(test, out=report.append)
    assert not runner.failures, "".join(report)
    assert runner.tries


def find_missing_sections(value):
    """Return the names of the required sections that the docstring of `value` lacks."""
    text = inspect.cleandoc(value.__doc__ or "")
    examples = doctest.DocTestParser().get_examples(text.partition("Examples\n--------")[2])
    missing = [] if any(not x.options.get(doctest.SKIP) for x in examples) else ["Examples"]
    is_configurable = inspect.isfunction(value) or hasattr(value, "get_params")
    if is_configurable and inspect.signature(value).parameters and "Parameters\n---" not in text:
        missing.append("Parameters")
    return missing


@pytest.mark.parametrize("package_name", ["iadgpu", *(f"iadgpu.{x}" for x in iadgpu._PACKAGES)])
def test_public_names_are_documented(package_name):
    package = importlib.import_module(package_name)
    values = {name: getattr(package, name) for name in package.__all__}
    missing = {name: find_missing_sections(x) for name, x in values.items() if callable(x)}
    assert {name: sections for name, sections in missing.items() if sections} == {}


def test_skipped_example_does_not_count():
    def scale(factor):
        """Scale.

        Examples
        --------
        >>> scale(2)  # doctest: +SKIP
        """

    assert find_missing_sections(scale) == ["Examples", "Parameters"]
