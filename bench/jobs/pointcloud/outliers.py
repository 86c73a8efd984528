"""The statistical outliers among `k` neighbours, at two standard deviations."""

import numpy as np
from scipy.spatial import cKDTree

from bench.case import require
from bench.jobs.pointcloud.normals import create_open3d_cloud

ERROR = "{:.2%} of points wrong"


def format_title(k):
    return f"Statistical outliers, {k} neighbours"


def run_iadgpu(problem, k):
    from iadgpu.pointcloud import find_outliers

    return find_outliers(problem.X, n_neighbors=k)


def _run_open3d(problem, k):
    # Open3D counts a point among its own neighbours.
    _, inliers = create_open3d_cloud(problem.X).remove_statistical_outlier(k + 1, 2.0)
    mask = np.ones(len(problem.X), bool)
    mask[inliers] = False
    return mask


PEERS = {"Open3D": _run_open3d}


def assess_answer(problem, answer, k):
    sums = cKDTree(problem.X).query(problem.X, k + 1, workers=-1)[0].sum(axis=1)
    return {"error": float((answer != (sums > sums.mean() + 2 * sums.std(ddof=1))).mean())}


def check_answer(problem, answer, metrics, **_):
    require(metrics["error"] == 0, ERROR.format(metrics["error"]))
