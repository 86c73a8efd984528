"""Score `iadgpu.pointcloud`'s defaults on the labelled scans: `python -m bench.scans`."""

import numpy as np
from scipy.spatial import Delaunay
from scipy.spatial.distance import cdist

from bench.data import Real

AIRBORNE = [f"isprs_samp{number}" for number in (11, 21, 23, 31, 42, 51, 53, 71)]
SWEEPS = [f"semantickitti_{sequence}_000000" for sequence in ("00", "07")]
FOREST = "forest_chablais3"
SWEEP_GROUND_CLASSES, _VEGETATION_CLASS = (40, 44, 48, 49, 60, 72), 70


def load_scan(name: str) -> dict[str, np.ndarray]:
    """Return the arrays of a labelled scan, with `X` in survey coordinates."""
    with np.load(Real(f"scans/{name}").path) as file:
        arrays = dict(file)
    return arrays | {"X": np.add(arrays["X"], arrays.get("origin", 0), dtype=np.float64, order="C")}


def compute_sweep_f1(is_ground: np.ndarray, classes: np.ndarray) -> float:
    """Return the F1 of the ground of a SemanticKITTI sweep, without its vegetation."""
    is_scored = classes != _VEGETATION_CLASS
    actual, expected = is_ground[is_scored], np.isin(classes[is_scored], SWEEP_GROUND_CLASSES)
    return float(2 * (actual & expected).sum() / (actual.sum() + expected.sum()))


def compute_best_ious(labels: np.ndarray, instances: np.ndarray) -> np.ndarray:
    """Return the best IoU with an object, for each instance from 1 that has at least 30 points."""
    sizes, ious = np.bincount(labels[labels >= 0], minlength=1), []
    for instance in 1 + np.flatnonzero(np.bincount(instances)[1:] >= 30):
        members = labels[instances == instance]
        shared = np.bincount(members[members >= 0], minlength=len(sizes))
        ious.append((shared / (sizes + len(members) - shared)).max())
    return np.array(ious)


def compute_tree_f1(X: np.ndarray, labels: np.ndarray, stems: np.ndarray) -> float:
    """Return the F1 of the objects' highest points inside the hull of `stems` (x, y, height).

    Pairs are matched one to one, nearest first, within 2.1 m + 14% of the height, horizontally.
    """
    order = np.argsort(-X[:, 2], kind="stable")
    distinct, firsts = np.unique(labels[order], return_index=True)
    tops, positions = (
        X[order[firsts[distinct >= 0]], :2] - stems[0, :2],
        stems[:, :2] - stems[0, :2],
    )
    tops = tops[Delaunay(positions).find_simplex(tops) >= 0]
    ratios, match_count = cdist(tops, positions) / (2.1 + 0.14 * stems[:, 2]), 0
    while ratios.size and ratios.min() <= 1:
        top, stem = divmod(ratios.argmin(), len(stems))
        ratios[top], ratios[:, stem] = np.inf, np.inf
        match_count += 1
    return 2 * match_count / (len(tops) + len(stems))


def main() -> None:
    from iadgpu.pointcloud import find_ground, segment_objects

    errors = []
    for name in AIRBORNE:
        scan = load_scan(name)
        errors.append((find_ground(scan["X"]) != scan["y"]).mean())
        print(f"{name}: {errors[-1]:.2%} misclassified")
    print(f"mean: {np.mean(errors):.2%}")
    for name in SWEEPS:
        labels = segment_objects((scan := load_scan(name))["X"])
        ious, f1 = (
            compute_best_ious(labels, scan["instance"]),
            compute_sweep_f1(labels == -2, scan["y"]),
        )
        print(f"{name}: ground F1 {f1:.3f}, {(ious > 0.5).sum()} of {len(ious)} objects")
    labels = segment_objects((scan := load_scan(FOREST))["X"], objects="trees")
    print(f"{FOREST}: tree F1 {compute_tree_f1(scan['X'], labels, scan['trees']):.3f}")


if __name__ == "__main__":
    main()
