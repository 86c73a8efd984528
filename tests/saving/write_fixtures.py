"""`python -m tests.saving.write_fixtures` adds the missing fixtures of the current model format.

Existing files are never rewritten.
"""

import json
import tempfile
from pathlib import Path

import numpy as np

import iadgpu
from tests.saving import cases


def write_fixture(name, path, scratch_directory):
    """Write the model `name` to `path` unless it exists, and return its outputs."""
    if name in cases.MODELS:
        model = iadgpu.load(path) if path.exists() else cases.fit_model(name)
        if not path.exists():
            iadgpu.save(model, path)
        return cases.compute_outputs(model, cases.get_queries(name))
    if not path.exists():
        table = cases.write_table(scratch_directory / "train.csv", slice(cases.TRAINING_COUNT))
        cases.run_command("train", table, *cases.COMMANDS[name].split(), "-o", path)
    return cases.predict_with_command(path, scratch_directory)


def write_missing_fixtures(scratch_directory):
    iadgpu.save(cases.fit_model("standardizer"), probe := scratch_directory / "probe.npz")
    with np.load(probe) as archive:
        format_version = json.loads(archive["header"].tobytes())["format"]
    (directory := cases.FIXTURE_DIRECTORY / str(format_version)).mkdir(exist_ok=True)
    existing = cases.read_expected_outputs(format_version)
    for name in [name for name in cases.MODELS | cases.COMMANDS if name not in existing]:
        outputs = write_fixture(name, directory / f"{name}.npz", scratch_directory)
        outputs = {key: x.round(10) if x.dtype.kind == "f" else x for key, x in outputs.items()}
        with (cases.FIXTURE_DIRECTORY / f"{format_version}-outputs.jsonl").open("a") as stream:
            print(json.dumps([name, {key: x.tolist() for key, x in outputs.items()}]), file=stream)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_missing_fixtures(Path(scratch))
