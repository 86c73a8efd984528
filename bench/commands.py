"""Time the commands from start to exit: `python -m bench.commands [--rows N ...] [--device cuda]`.

Each runs on generated files, in a new process, after one untimed run that compiles its kernels.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import laspy
import numpy as np
import pandas as pd

from bench.data import Blobs

COMMANDS = (
    "demo --points {n} --save-scan village.laz",
    "segment village.laz -o out.laz --objects objects.csv --plot out.png",
    "cluster scan.npy -k 64 -o labels.npy",
    "cluster scan.laz -k 64 -o out.laz",
    "cluster scan.ply -k 64 -o out.ply",
    "cluster scan.xyz -k 64 -o out.xyz",
    "cluster scan.laz -m clump --radius 2.7 --plot out.png",
    "cluster scan.laz -m dbscan --eps 0.5 --objects objects.csv",
    "cluster scan.laz -m agglomerative -k 40 --voxel 0.5",
    "cluster table.csv -k 8 -o out.csv",
    "cluster table.parquet -m twostep -o out.parquet",
    "train table.parquet -m cart --target kind --max-depth 8 -o model.npz",
    "predict model.npz table.parquet -o out.parquet",
    "report table.parquet",
)


def _write_files(directory: Path, n: int) -> None:
    X = Blobs(n, 3).make_rows(np)
    np.save(directory / "scan.npy", X)
    scan = laspy.create(point_format=3)
    scan.x, scan.y, scan.z = X.T.astype(np.float64)
    scan.write(directory / "scan.laz")
    fields = "".join(f"property float {name}\n" for name in "xyz")
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex {n}\n{fields}end_header\n"
    (directory / "scan.ply").write_bytes(header.encode() + X.tobytes())
    pd.DataFrame(X).to_csv(directory / "scan.xyz", sep=" ", header=False, index=False)
    table = pd.DataFrame(Blobs(n, 8, 8).make_rows(np), columns=[f"v{j}" for j in range(8)])
    table["kind"] = np.where(table["v0"] > table["v1"], "first", "second")
    table.to_csv(directory / "table.csv", index=False)
    table.to_parquet(directory / "table.parquet")


def _time_command(command: str, directory: Path, device: str) -> float:
    arguments = [
        sys.executable,
        "-m",
        "iadgpu.cli",
        *command.split(),
        "--quiet",
        "--device",
        device,
    ]
    start = time.perf_counter()
    subprocess.run(arguments, cwd=directory, check=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 10**6])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()
    for n in args.rows:
        with tempfile.TemporaryDirectory() as directory:
            _write_files(Path(directory), n)
            for command in (command.format(n=n) for command in COMMANDS):
                seconds = min(
                    _time_command(command, Path(directory), args.device) for _ in range(2)
                )
                print(f"{n:>12,} rows {seconds:7.2f} s  iadgpu {command}", flush=True)


if __name__ == "__main__":
    main()
