"""Each point's normal from its `k` nearest points."""

import numpy as np
from scipy.spatial import cKDTree

from bench import reference
from bench.case import require

ERROR = "{:.2%} of normals wrong"


def format_title(k):
    return f"Normals, {k} neighbours"


def run_iadgpu(problem, k):
    from iadgpu.pointcloud import estimate_normals

    return estimate_normals(problem.X, n_neighbors=k)


def create_open3d_cloud(X):
    """Return `X` as a point cloud of Open3D."""
    import open3d

    return open3d.geometry.PointCloud(open3d.utility.Vector3dVector(X.astype(np.float64)))


def _run_open3d(problem, k):
    import open3d

    cloud = create_open3d_cloud(problem.X)
    cloud.estimate_normals(open3d.geometry.KDTreeSearchParamKNN(k))
    return np.array(cloud.normals)


def _run_pgeof(problem, k):
    import pgeof

    neighbors, _ = pgeof.knn_search(problem.X, problem.X, k)
    offsets = np.arange(0, neighbors.size + 1, k, dtype=np.uint32)
    return pgeof.compute_features(problem.X, neighbors.ravel(), offsets)[:, 4:7]


PEERS = {"Open3D": _run_open3d, "pgeof": _run_pgeof}


def assess_answer(problem, answer, k):
    """Points whose last neighbour is tied, or whose normal is ill-defined, are not scored."""
    X, rows = problem.X.astype(np.float64), reference.sample_rows(np, len(problem.X))
    distances, neighbors = cKDTree(X).query(X[rows], k + 1)
    values, vectors = np.linalg.eigh([np.cov(X[indices[:k]].T) for indices in neighbors])
    is_defined = (distances[:, k] > distances[:, k - 1]) & (values[:, 1] > 1.01 * values[:, 0])
    is_wrong = np.abs((vectors[..., 0] * answer[rows]).sum(axis=1)) < 1 - 1e-5
    return {"error": float(is_wrong[is_defined].mean())}


def check_answer(problem, answer, metrics, **_):
    require(metrics["error"] == 0, ERROR.format(metrics["error"]))
