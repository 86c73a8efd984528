"""The centroids of the occupied voxels. Libraries differ in where their grids start."""

import numpy as np

from bench.case import require
from bench.jobs.pointcloud.normals import create_open3d_cloud


def format_title(size):
    return f"Voxel centroids, size {size:g}"


def run_iadgpu(problem, size):
    from iadgpu.pointcloud import downsample_voxels

    return downsample_voxels(problem.X, size)


def _run_open3d(problem, size):
    return np.array(create_open3d_cloud(problem.X).voxel_down_sample(size).points)


PEERS = {"Open3D": _run_open3d}


def assess_answer(problem, answer, size):
    return {"voxels": len(answer)}


def check_answer(problem, answer, metrics, size):
    X = problem.X.astype(np.float64)
    _, firsts, inverse = np.unique(np.floor(X / size), True, True, axis=0)
    means = np.column_stack([np.bincount(inverse, x) / np.bincount(inverse) for x in X.T])
    expected = means[np.argsort(firsts)]
    require(answer.shape == expected.shape and np.allclose(answer, expected), "a centroid differs")
