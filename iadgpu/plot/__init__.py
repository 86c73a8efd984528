"""Plots on matplotlib. Each function draws on `ax`, or on new axes, and returns the axes."""

from iadgpu.plot._clusters import clusters
from iadgpu.plot._condensed_tree import condensed_tree
from iadgpu.plot._dendrogram import dendrogram
from iadgpu.plot._measures import choose_k, scree, silhouette
from iadgpu.plot._models import decision_boundary, tree
from iadgpu.plot._scan import scan
from iadgpu.plot._sweep import radius_sweep

__all__ = [
    "choose_k",
    "clusters",
    "condensed_tree",
    "decision_boundary",
    "dendrogram",
    "radius_sweep",
    "scan",
    "scree",
    "silhouette",
    "tree",
]
