"""Reading a CSV file into typed columns. Answers are data frames."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from bench.case import require


def format_title(n_rows, n_columns, kind):
    return f"Reading a CSV of {n_rows:,} × {n_columns:,} {kind} cells"


@cache
def _write_table(n_rows, n_columns, kind):
    """Write the table once, in the untimed call, and return its path."""
    rng, columns = np.random.default_rng(0), {}
    for index in range(n_columns):
        column_kind = ("float", "integer", "text")[index % 3] if kind == "mixed" else kind
        values = (
            rng.normal(size=n_rows) if column_kind == "float" else rng.integers(1000, size=n_rows)
        )
        columns[f"c{index}"] = (
            np.char.add("t", values.astype(str)) if column_kind == "text" else values
        )
    path = Path(tempfile.mkdtemp(), "table.csv")
    atexit.register(shutil.rmtree, path.parent)
    pd.DataFrame(columns).round(6).to_csv(path, index=False)
    return path


def run_iadgpu(problem, **table):
    from iadgpu import io

    cloud = io.read(_write_table(**table))
    return cloud.frame(list(cloud.fields))


def _run_pandas(problem, **table):
    return pd.read_csv(_write_table(**table))


PEERS = {"pandas": _run_pandas}


def assess_answer(problem, answer, **_):
    return {}


def check_answer(problem, answer, metrics, **table):
    expected = pd.read_csv(_write_table(**table), float_precision="round_trip")
    require(np.array_equal(answer.to_numpy(object), expected.to_numpy(object)), "the cells differ")
