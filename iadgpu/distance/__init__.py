"""Distance matrices, neighbour searches and Gram matrices, on the back end of the input."""

from iadgpu.distance._gram import gram
from iadgpu.distance._matrices import pairwise_blocks, pairwise_distances
from iadgpu.distance._nearest_neighbors import NearestNeighbors
from iadgpu.distance._neighbors import k_nearest, nearest, radius_counts, radius_neighbors
from iadgpu.distance._similarity import similarity_to_distance

__all__ = [
    "NearestNeighbors",
    "gram",
    "k_nearest",
    "nearest",
    "pairwise_blocks",
    "pairwise_distances",
    "radius_counts",
    "radius_neighbors",
    "similarity_to_distance",
]
