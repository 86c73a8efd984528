"""Draws images/methods.png from the benchmark shapes under $IADGPU_DATA.

images/segment.png is the picture of `iadgpu demo`, reduced to 255 colours.
"""

import os
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from sklearn.metrics import adjusted_rand_score

from iadgpu import cluster
from iadgpu.plot._style import get_label_colors

SHAPES = ["chameleon_t4_8k", "chameleon_t7_10k", "sipu_aggregation", "sipu_jain", "sipu_spiral"]
SHAPES += ["sipu_unbalance", "fcps_lsun"]
METHODS = {
    "k-means": cluster.KMeans,
    "k-medians": cluster.KMedians,
    "k-medoids": cluster.KMedoids,
    "clump search": lambda k: cluster.ClumpSearch("auto"),
    "DBSCAN": lambda k: cluster.DBSCAN("auto"),
    "HDBSCAN": lambda k: cluster.HDBSCAN("auto", assign_noise=True),
    "Leiden": lambda k: cluster.Leiden(metric="euclidean"),
    "Ward": cluster.AgglomerativeClustering,
    "single": lambda k: cluster.AgglomerativeClustering(k, linkage="single"),
    "DIANA": cluster.Diana,
    "BIRCH": cluster.Birch,
    "CURE": cluster.Cure,
    "ROCK": cluster.Rock,
    "CHAMELEON": cluster.Chameleon,
    "WaveCluster": lambda k: cluster.WaveCluster(),
    "TwoStep": cluster.TwoStep,
}

if __name__ == "__main__":
    directory = Path(os.environ.get("IADGPU_DATA", "../shared"), "data", "benchmarks")
    figure = Figure(figsize=(10.5, 17), layout="constrained")
    grid = figure.subplots(len(METHODS), len(SHAPES))
    for column, shape in zip(grid.T, SHAPES, strict=True):
        data = np.load(directory / f"{shape}.npz")
        X, y = data["X"], data["y"]
        column[0].set_title(shape.partition("_")[2], fontsize=10)
        for ax, make in zip(column, METHODS.values(), strict=True):
            model = make(y.max() + 1)
            if "random_state" in model.get_params():
                model.set_params(random_state=0)
            labels = model.fit_predict(X)
            ax.scatter(*X.T, s=60 / len(X) ** 0.5, c=get_label_colors(labels), linewidths=0)
            score = adjusted_rand_score(y[y >= 0], labels[y >= 0])
            box = {"facecolor": "white", "edgecolor": "none", "pad": 1, "alpha": 0.8}
            ax.text(
                0.98, 0.04, f"{score:.2f}", transform=ax.transAxes, ha="right", size=8, bbox=box
            )
            ax.set(xticks=[], yticks=[])
    for ax, name in zip(grid[:, 0], METHODS, strict=True):
        ax.set_ylabel(name, fontsize=9)
    figure.savefig(path := Path(__file__).parent / "images" / "methods.png", dpi=90)
    Image.open(path).convert("RGB").quantize(128).save(path, optimize=True)
