"""The ground mask of a labelled scan."""

import functools
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from bench.case import require
from bench.measure import SelfTimed
from bench.scans import compute_sweep_f1

IS_SUPERVISED = True
ERROR = "{:.2%} error"


def format_title(max_error):
    return "Ground"


def run_iadgpu(problem, max_error):
    from iadgpu.pointcloud import find_ground

    return find_ground(problem.X)


@functools.cache
def _create_patchwork():
    import pypatchworkpp

    parameters = pypatchworkpp.Parameters()
    parameters.enable_RNR = False  # It needs intensities.
    return pypatchworkpp.patchworkpp(parameters)


def _run_patchwork(problem, max_error):
    (model := _create_patchwork()).estimateGround(problem.X)
    mask = np.zeros(len(problem.X), bool)
    mask[model.getGroundIndices()] = True
    return mask


def _run_pdal(problem, max_error):
    """Time SMRF by its first and last log messages, which excludes start-up and file I/O."""
    with tempfile.TemporaryDirectory() as directory:
        source, destination = Path(directory, "input.csv"), Path(directory, "output.csv")
        np.savetxt(source, problem.X, delimiter=",", header="X,Y,Z", comments="")
        command = ["pdal", "--logtiming", "--verbose=debug", "translate", source, destination]
        result = subprocess.run([*command, "smrf"], capture_output=True, text=True, check=True)
        classes = np.genfromtxt(destination, delimiter=",", names=True)["Classification"]
    log = result.stderr.partition("Executing pipeline")[2]
    start, *_, stop = map(float, re.findall(r"filters\.smrf \w+ ([\d.]+)\)", log))
    return SelfTimed(stop - start, classes == 2)


PEERS = {"Patchwork++": _run_patchwork, "PDAL": _run_pdal}


def assess_answer(problem, answer, max_error):
    """The error is 1 − F1 for a sweep, and otherwise the fraction of misclassified points."""
    answer = answer.answer if isinstance(answer, SelfTimed) else answer
    if problem.y.max() > 1:
        return {"error": 1 - compute_sweep_f1(answer, problem.y)}
    return {"error": float((answer != problem.y).mean())}


def check_answer(problem, answer, metrics, max_error):
    require(metrics["error"] <= max_error, ERROR.format(metrics["error"]))
