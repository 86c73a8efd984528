"""Compare `iadgpu cluster --device cuda` with the CPU on real scans: `python -m bench.main_job`."""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import laspy
import numpy as np

from bench.data import Real

SCANS = ("lone_star", "kitti_000000")
METHODS = {
    "kmeans": ["-k", "64", "--seed", "0"],
    "clump": ["--radius", "0.8"],
    "dbscan": ["--eps", "0.1"],
}
REPEATS = 3


def write_scan(name: str, path: Path) -> None:
    """Write a scan of the data directory as LAZ, at its survey coordinates if it has them."""
    with np.load(Real(f"clouds/{name}").path) as file:
        points = file["X"].astype(np.float64) + file.get("origin", 0)
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.scales, header.offsets = np.full(3, 1e-4), points.min(axis=0).round()
    scan = laspy.LasData(header)
    scan.xyz = points
    scan.write(path)


def run_command(scan: Path, method: str, device: str) -> np.ndarray:
    """Run the command in a new process, and return the labels in its output file."""
    output = scan.with_stem(f"{scan.stem}-{method}-{device}")
    output.unlink(missing_ok=True)
    options = ["--method", method, *METHODS[method], "--device", device, "-o", output]
    command = [sys.executable, "-m", "iadgpu.cli", "cluster", scan, *options]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(f"exit status {result.returncode} on {device}: {result.stderr[-2000:]}")
    return np.asarray(laspy.read(output)["ClusterID"])


def compare_devices(scan: Path, method: str) -> bool:
    """Print the outcome, and return whether `REPEATS` GPU runs all give the CPU's labels."""
    try:
        with ThreadPoolExecutor(1) as pool:
            expected = pool.submit(run_command, scan, method, "cpu")
            runs = [run_command(scan, method, "cuda") for _ in range(REPEATS)]
        mismatches = [int(np.count_nonzero(labels != expected.result())) for labels in runs]
    except RuntimeError as error:
        print(f"{scan.stem}, {method}: {error}", flush=True)
        return False
    clusters = f"{runs[0].max() + 1:,} clusters in {len(runs[0]):,} points"
    print(f"{scan.stem}, {method}: {clusters}; labels that differ: {mismatches}", flush=True)
    return not any(mismatches)


def main() -> int:
    with tempfile.TemporaryDirectory() as directory:
        scans = [Path(directory, f"{name}.laz") for name in SCANS]
        for scan in scans:
            write_scan(scan.stem, scan)
        jobs = list(product(scans, METHODS))
        with ThreadPoolExecutor(len(jobs)) as pool:
            return int(not all(list(pool.map(compare_devices, *zip(*jobs, strict=True)))))


if __name__ == "__main__":
    sys.exit(main())
