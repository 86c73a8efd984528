"""The `python` blocks and `iadgpu` commands of the README and of every page run.

A block marked `py` is a fragment, or needs a cluster, and is not run.
"""

import re
import shlex
from pathlib import Path

import laspy
import numpy as np
import pandas as pd
import pytest

from iadgpu import io
from tests.backends import HAS_GPU
from tests.cli.runner import run_cli

ROOT = Path(__file__).parents[2]


def read_steps(page):
    """Return the page's Python blocks as strings and its commands as argument lists, in order."""
    steps, text = [], page.read_text(encoding="utf-8")
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            steps.append(code)
        else:
            commands = re.findall(r"^iadgpu (.*)", code.replace("\\\n", ""), re.MULTILINE)
            steps += [shlex.split(command, comments=True) for command in commands]
    return steps


PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if read_steps(page)
]


def write_input_files(rng):
    """Write small versions of the files that the pages assume the reader to have."""
    ground = rng.uniform(0, 20, (3000, 3)) * [1, 1, 0.001]
    objects = rng.normal(scale=0.3, size=(600, 3)) + np.repeat([[5, 5, 2], [14, 12, 3]], 300, 0)
    scan = laspy.create(point_format=3)
    scan.x, scan.y, scan.z = (points := np.vstack([ground, objects])).T
    scan.classification = np.repeat([2, 1], [3000, 600])
    for name in "scan", "forest", "north", "south":
        scan.write(f"{name}.laz")
    np.save("scan.npy", points)
    io.write(io.read("scan.npy"), {"intensity": np.ones(len(points))}, "scan.ply")
    table = pd.DataFrame(
        rng.normal(size=(60, 2)) + 9 * np.eye(2).repeat(30, 0), columns=["age", "income"]
    )
    table.to_excel("customers.xlsx", index=False)
    table.to_csv("applicants.csv", index=False)
    table.assign(defaulted=np.repeat(["no", "yes"], 30)).to_csv("loans.csv", index=False)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page_code_runs(page, rng):
    steps, namespace = read_steps(page), {}
    if "import torch" in str(steps):
        pytest.importorskip("torch")
    if page.parent.name != "tutorials":  # Tutorials create their own input.
        write_input_files(rng)
    for step in steps:
        if isinstance(step, list):
            run_cli(*step)
        elif HAS_GPU or "import cupy" not in step:
            exec(step, namespace)


def test_pages_are_found():
    assert {"README", "cli", "kmeans", "lidar"} <= {page.stem for page in PAGES}
