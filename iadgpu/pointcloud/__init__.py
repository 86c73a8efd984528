"""From a raw scan to objects: ground, heights, segmentation, normals, outliers and sampling."""

from iadgpu.pointcloud._ground import find_ground
from iadgpu.pointcloud._heights import compute_heights
from iadgpu.pointcloud._normals import estimate_normals
from iadgpu.pointcloud._objects import ObjectTable, describe_objects
from iadgpu.pointcloud._outliers import find_outliers
from iadgpu.pointcloud._sampling import sample_farthest_points
from iadgpu.pointcloud._segmentation import segment_objects
from iadgpu.pointcloud._voxels import downsample_voxels

__all__ = [
    "ObjectTable",
    "compute_heights",
    "describe_objects",
    "downsample_voxels",
    "estimate_normals",
    "find_ground",
    "find_outliers",
    "sample_farthest_points",
    "segment_objects",
]
