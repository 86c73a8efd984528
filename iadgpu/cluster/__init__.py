"""Clustering estimators, and the functions around them."""

from iadgpu.cluster._birch.birch import Birch
from iadgpu.cluster._birch.twostep import TwoStep
from iadgpu.cluster._clump.estimator import ClumpSearch
from iadgpu.cluster._clump.radius_sweep import RadiusSweep, radius_sweep
from iadgpu.cluster._density.dbscan import DBSCAN
from iadgpu.cluster._density.hdbscan import HDBSCAN
from iadgpu.cluster._density.k_distances import k_distances, suggest_eps
from iadgpu.cluster._density.wavecluster import WaveCluster
from iadgpu.cluster._graph.chameleon import Chameleon
from iadgpu.cluster._graph.cure import Cure
from iadgpu.cluster._graph.leiden import Leiden
from iadgpu.cluster._graph.rock import Rock
from iadgpu.cluster._hierarchy.cluster_distance import cluster_distance
from iadgpu.cluster._hierarchy.dendrogram import (
    agglomerative_coefficient,
    cut_tree,
    divisive_coefficient,
    merge_schedule,
)
from iadgpu.cluster._hierarchy.diana import diana
from iadgpu.cluster._hierarchy.estimators import AgglomerativeClustering, Diana
from iadgpu.cluster._hierarchy.linkage import linkage
from iadgpu.cluster._kmeans.batched import batched_kmeans
from iadgpu.cluster._kmeans.estimator import KMeans
from iadgpu.cluster._kmeans.kmedians import KMedians
from iadgpu.cluster._kmeans.minibatch import MiniBatchKMeans
from iadgpu.cluster._kmeans.plus_plus import kmeans_plusplus
from iadgpu.cluster._kmedoids.estimator import KMedoids
from iadgpu.cluster._robust import RobustClusterer

__all__ = [
    "DBSCAN",
    "HDBSCAN",
    "AgglomerativeClustering",
    "Birch",
    "Chameleon",
    "ClumpSearch",
    "Cure",
    "Diana",
    "KMeans",
    "KMedians",
    "KMedoids",
    "Leiden",
    "MiniBatchKMeans",
    "RadiusSweep",
    "RobustClusterer",
    "Rock",
    "TwoStep",
    "WaveCluster",
    "agglomerative_coefficient",
    "batched_kmeans",
    "cluster_distance",
    "cut_tree",
    "diana",
    "divisive_coefficient",
    "k_distances",
    "kmeans_plusplus",
    "linkage",
    "merge_schedule",
    "radius_sweep",
    "suggest_eps",
]
