"""Time every public call across dimensions, types and kinds of data, to find slow cases.

    python -m bench.sweep peers [--only PATTERN] [--rows 1000]
    python -m bench.sweep growth [--only PATTERN] [--seconds 0.3] [--device cuda]

`peers` runs `--rows` rows, and prints our milliseconds and the fastest peer's time over ours.
`growth` multiplies the rows by √10 until a call takes `--seconds`. It prints the last size, its
time, and that time over the time of a tenth of the rows: 10 is linear and 100 is quadratic.
No answer is checked.
"""

import argparse
import importlib
import re
import time
import warnings
from functools import cache, partial

import numpy as np

from bench.calls import CALLS, OTHERS, Call, Sample
from bench.data import Blobs, Noise, Real
from bench.measure import time_call

DIMENSIONS = (2, 3, 8, 16, 64, 768)
KINDS = ("blobs", "float64", "noise", "duplicates", "real")
SIZES = (1000, 3162, 10**4, 31623, 10**5, 316228, 10**6, 3162278)
_MAX_ELEMENTS = 2 * 10**7
_PAUSE_SECONDS = 0.12  # For the previous call's threads to stop spinning.
# Each column's real data, of which the first columns are used if there are too many.
_REAL_DATA_SETS = {
    2: "geo/geonames_cities500",
    3: "clouds/lone_star",
    8: "vectors/letter",
    16: "vectors/letter",
    64: "vectors/adult_onehot",
    768: "vectors/mnist_5k",
}


@cache
def _make_sample(xp, kind: str, n: int, d: int) -> Sample | None:
    """Return a sample of `n` rows and `d` columns, or None if it would be too large for `kind`."""
    if n * d > _MAX_ELEMENTS:
        return None
    if kind == "real":
        source = Real(_REAL_DATA_SETS[d])
        if not source.path.exists() or n + OTHERS > len(X := source.make_rows(xp)):
            return None
        rows = np.random.default_rng(0).choice(len(X), n + OTHERS, replace=False)
        return Sample.from_rows(xp.ascontiguousarray(X[xp.asarray(rows), :d]))
    n += OTHERS
    X = (Noise(n, d) if kind == "noise" else Blobs(n, d, 16)).make_rows(xp)
    X = X[xp.arange(n) % 50] if kind == "duplicates" else X
    return Sample.from_rows(X.astype(xp.float64) if kind == "float64" else X)


def _measure_best_time(xp, function, budget: float) -> float:
    """Return the minimum time of at least two calls, because the first may compile."""
    time.sleep(_PAUSE_SECONDS)
    first = time_call(xp, function, 0)[1]["seconds"]
    return min(first, time_call(xp, function, budget)[1]["range"][0])


def _compare_with_peers(xp, call: Call, kind: str, d: int, *, rows: int) -> str:
    sample = _make_sample(xp, kind, rows, d)
    if sample is None:
        return ""
    own_seconds, *peers = (
        _measure_best_time(xp, setup(sample), 0.02) for setup in (call.setup, *call.peers)
    )
    return f"{1000 * own_seconds:.2f}" + (f" {min(peers) / own_seconds:5.2f}×" if peers else "")


def _measure_growth(xp, call: Call, kind: str, d: int, *, seconds: float) -> str:
    times: list[float] = []
    for n in SIZES:
        sample = _make_sample(xp, kind, n, d)
        if sample is None:
            break
        function = call.setup(sample)
        elapsed = time_call(xp, function, 0)[1]["seconds"]
        may_include_compilation = not times or elapsed > 5 * times[-1]
        times.append(
            min(elapsed, time_call(xp, function, 0)[1]["seconds"])
            if may_include_compilation
            else elapsed
        )
        if times[-1] >= seconds:
            break
    if not times:
        return ""
    growth = f"{times[-1] / times[-3]:3.0f}×" if len(times) > 2 else "   –"
    return f"{SIZES[len(times) - 1] // 1000}k {times[-1]:5.2f}s {growth}"


def _format_table_cell(measure, xp, call: Call, kind: str, d: int) -> str:
    if d > call.max_columns:
        return ""
    try:
        return measure(xp, call, kind, d)
    except (MemoryError, ValueError) as error:
        return type(error).__name__


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("mode", choices=["peers", "growth"])
    parser.add_argument("--only", default="", help="matched against 'call kind'")
    parser.add_argument("--rows", type=int, default=SIZES[0])
    parser.add_argument("--seconds", type=float, default=0.3)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()
    xp = importlib.import_module("cupy") if args.device == "cuda" else np
    peers, growth = (
        partial(_compare_with_peers, rows=args.rows),
        partial(_measure_growth, seconds=args.seconds),
    )
    measure = peers if args.mode == "peers" else growth
    warnings.simplefilter("ignore")
    print(f"{'':<39}", *(f"{f'd = {d}':>18}" for d in DIMENSIONS))
    for name, call in CALLS.items():
        for kind in KINDS:
            if re.search(args.only, f"{name} {kind}"):
                cells = [_format_table_cell(measure, xp, call, kind, d) for d in DIMENSIONS]
                print(f"{name:<29}{kind:<10}", *(f"{cell:>18}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
