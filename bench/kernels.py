"""Hot GPU kernels' fractions of peak throughput, from Nsight Compute: `python -m bench.kernels`.

It adds them to the rows that `python -m bench run --device cuda` has recorded.
"""

import csv
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from bench import results
from bench.cases import CASES
from bench.worker import prepare_case

PROFILED = (
    "kmeans-10Mx3",
    "kmeans-10Mx32",
    "kmeans-1Mx128",
    "kmeans-1Mx768",
    "euclidean-32kx3",
    "euclidean-32kx64",
    "manhattan-32kx64",
    "gram-32kx128",
    "counts-10Mx3",
    "dbscan-10Mx3",
    "dbscan-200kx64",
    "single-1Mx3",
)
TIME = "gpu__time_duration.sum"
LIMITS = {
    "memory": "dram__throughput.avg.pct_of_peak_sustained_elapsed",
    "arithmetic": "sm__throughput.avg.pct_of_peak_sustained_elapsed",
}
_MIN_TIME_FRACTION = 0.05  # of the time of all kernels in the call


def parse_hot_kernels(log: str) -> list[dict]:
    """Parse the profiler's CSV into each hot kernel's launch count and time-weighted
    percentages.
    """
    launches: dict[str, dict] = defaultdict(lambda: defaultdict(dict))
    for row in csv.DictReader(line for line in log.splitlines() if line.startswith('"')):
        value = float(row["Metric Value"].replace(",", ""))
        launches[row["Kernel Name"]][row["ID"]][row["Metric Name"]] = value
    times = {name: sum(run[TIME] for run in runs.values()) for name, runs in launches.items()}
    return [
        {"name": name, "launches": len(launches[name]), "time": 100 * time / sum(times.values())}
        | {
            limit: sum(run[metric] * run[TIME] for run in launches[name].values()) / time
            for limit, metric in LIMITS.items()
        }
        for name, time in sorted(times.items(), key=lambda pair: -pair[1])
        if time >= _MIN_TIME_FRACTION * sum(times.values())
    ]


def _profile_case(name: str) -> str:
    with tempfile.TemporaryDirectory() as directory:
        log, metrics = Path(directory, "log.csv"), ",".join([TIME, *LIMITS.values()])
        options = ["--csv", "--print-units=base", "--profile-from-start=off", "--metrics", metrics]
        command = ["ncu", *options, "--log-file", log, sys.executable, "-m", __spec__.name, name]
        # Its numbers follow the locale.
        if subprocess.run(command, env=os.environ | {"LC_ALL": "C"}, check=False).returncode:
            sys.exit(f"Nsight Compute failed on {name}:\n{log.read_text()[-2000:]}")
        return log.read_text()


def _run_once(name: str) -> None:
    from cupyx.profiler import profile

    case = next(case for case in CASES["cuda"] if case.name == name)
    solve, problem = prepare_case("iadgpu", "cuda", case, 0)
    solve(problem)
    with profile():
        solve(problem)


def main() -> None:
    report = results.Report("cuda", None)
    for name in filter(report.rows.__contains__, PROFILED):
        report.rows[name]["kernels"] = parse_hot_kernels(_profile_case(name))
        report.write()


if __name__ == "__main__":
    _run_once(sys.argv[1]) if sys.argv[1:] else main()
