"""Draws docs/images/speed.svg from the CPU results: `python -m bench.chart`."""

import matplotlib
from matplotlib.figure import Figure

from bench import tables
from bench.cases import CPU

# The chart has the cases with a target ratio, except those with these prefixes.
_VARIATIONS = ("small-", "noise-", "real-", "cart-predict", "reading-")

if __name__ == "__main__":
    reports = [report for report in tables.read_reports() if report["device"] == "cpu"]
    rows, bars = {name: row for report in reports for name, row in report["cases"].items()}, []
    for case in CPU:
        row = rows.get(case.name)
        if row and case.speedup and not case.name.startswith(_VARIATIONS):
            peers = {
                n: p["seconds"]
                for n, p in row["peers"].items()
                if n in case.peers and "seconds" in p
            }
            if peers:
                peer = min(peers, key=peers.get)
                bars.append(
                    (case.title.replace("`", ""), peers[peer] / row["ours"]["seconds"], peer)
                )
    titles, ratios, names = zip(*bars, strict=True)
    matplotlib.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "iadgpu", "font.size": 9}
    figure = Figure(figsize=(9, 0.8 + 0.22 * len(bars)), layout="constrained")
    ax = figure.add_subplot(xscale="log", xlim=(0.8, 2000), ylim=(len(bars) - 0.4, -0.6))
    bar_container = ax.barh(titles, [ratio - 1 for ratio in ratios], left=1, color="tab:blue")
    ax.bar_label(
        bar_container,
        [f"{r:.3g}× {name}" for r, name in zip(ratios, names, strict=True)],
        padding=3,
    )
    ax.set_xticks([1, 2, 10, 100], ["1×", "2×", "10×", "100×"])
    ax.set_xlabel("the fastest peer's time over iadgpu's, on two cores")
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(
        tables.PAGE.parent / "images" / "speed.svg", metadata={"Date": None, "Creator": None}
    )
