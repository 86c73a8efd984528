"""The indices of `k` farthest-point samples, from point 0."""

import numpy as np
from scipy.spatial import cKDTree

from bench.case import require

ERROR = "{:.2%} of checked samples not the farthest"


def format_title(k):
    return f"{k:,} farthest points"


def run_iadgpu(problem, k):
    from iadgpu.pointcloud import sample_farthest_points

    return sample_farthest_points(problem.X, k)


def _run_fpsample(problem, k):
    import fpsample

    return fpsample.bucket_fps_kdline_sampling(problem.X, k, h=9, start_idx=0)


PEERS = {"fpsample": _run_fpsample}


def assess_answer(problem, answer, k):
    X, is_wrong = problem.X, []
    for step in np.geomspace(1, k - 1, 6).astype(int):
        distances = cKDTree(X[answer[:step]]).query(X, workers=-1)[0]
        is_wrong.append(distances[answer[step]] < distances.max())
    return {"error": float(np.mean(is_wrong))}


def check_answer(problem, answer, metrics, **_):
    require(metrics["error"] == 0, ERROR.format(metrics["error"]))
