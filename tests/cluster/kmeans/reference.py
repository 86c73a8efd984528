"""Test data and float64 reference implementations for the k-means tests."""

import numpy as np
from scipy.spatial.distance import cdist

ALGORITHMS = ["lloyd", "macqueen", "online", "hartigan-wong"]
METRICS = ["euclidean", "mahalanobis", "cosine"]


def make_blobs(rng, n, d, k, spread=3.0):
    return rng.normal(scale=spread, size=(k, d))[rng.integers(k, size=n)] + rng.normal(size=(n, d))


def normalize_rows(X):
    return X / np.linalg.norm(X, axis=-1, keepdims=True)


def compute_reference_means(X, weights, labels, k):
    return np.array([np.average(X[labels == j], 0, weights[labels == j]) for j in range(k)])


def run_reference_lloyd(X, weights, centers, metric, **params):
    points, labels = normalize_rows(X) if metric == "cosine" else X, None
    while not np.array_equal(labels, labels := cdist(X, centers, metric, **params).argmin(axis=1)):
        centers = compute_reference_means(points, weights, labels, len(centers))
    return labels, normalize_rows(centers) if metric == "cosine" else centers
