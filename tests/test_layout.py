"""Limits on the layout of the repository."""

import ast
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
MAX_FILES_PER_DIRECTORY = 30


def test_no_directory_exceeds_the_file_limit():
    paths = [path for name in ("iadgpu", "tests", "bench") for path in (ROOT / name).rglob("*.py")]
    file_counts = Counter(path.parent for path in paths)
    assert {k: count for k, count in file_counts.items() if count > MAX_FILES_PER_DIRECTORY} == {}


def list_imported_names(path):
    """Return the dotted name of every module and member that the file `path` imports."""
    return [
        f"{getattr(node, 'module', None) or ''}.{alias.name}"
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    ]


def test_no_module_imports_a_test_module():
    paths = sorted((ROOT / "tests").rglob("*.py"))
    test_modules = {path.stem for path in paths if path.stem.startswith("test_")}
    violations = [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in paths
        for name in list_imported_names(path)
        if test_modules.intersection(name.split("."))
    ]
    assert violations == []
