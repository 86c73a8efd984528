"""Markdown tables of the result files: a summary for docs/performance.md, and a full report."""

from pathlib import Path

from bench import results, verdict
from bench.case import OURS, Case
from bench.cases import CASES

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
_BEGIN, _END = "<!-- begin generated tables -->", "<!-- end generated tables -->"
_CASE_COLUMNS = "Job, iadgpu, Fastest peer, Ratio, Target, Result"
_KERNEL_COLUMNS = "Case, Kernel, Launches, Of GPU time, Of memory limit, Of arithmetic limit"
# The summary has one row for all the cases with such a prefix that meet their targets.
_GROUPS = {
    "real-": "Real data",
    "noise-": "Uniform noise",
    "small-": "1,000 rows",
    "large-": "Methods for large data",
    "startup-": "Import and first fit",
}


def render_page() -> str:
    """Return the text of `PAGE`, with the summary between its markers regenerated."""
    page = PAGE.read_text(encoding="utf-8")
    head, tail = page[: page.index(_BEGIN)], page[page.index(_END) :]
    reports = read_reports()
    sections = [*map(render_summary, reports), render_unmeasured(reports)]
    body = "\n\n".join(filter(None, sections)) or "No results have been recorded."
    return f"{head}{_BEGIN}\n\n{body}\n\n{tail}"


def read_reports() -> list[dict]:
    """Return the contents of every result file, GPUs first."""
    reports = [results.read_report(path) for path in sorted(results.DIRECTORY.glob("*.json"))]
    return sorted(reports, key=lambda report: report["device"] != "cuda")


def render_summary(report: dict) -> str:
    """Return one machine's main cases, every case that misses a target, and the other groups."""
    cases, rows = _select_measured_cases(report)
    main_rows, groups = [], {prefix: [] for prefix in _GROUPS}
    for case in cases:
        own_record, outcome = rows[case.name]["ours"], verdict.evaluate_case(case, rows)
        prefix = case.name.partition("-")[0] + "-"
        if prefix in groups and outcome.result == "met":
            groups[prefix].append((own_record["seconds"], outcome.ratio))
        else:
            main_rows.append([case.title, verdict.format_time(own_record), *outcome])
    group_rows = [_summarize_group(prefix, group) for prefix, group in groups.items() if group]
    dates = ", ".join(sorted({row["date"] for row in rows.values()}))
    parts = [
        f"## {report['hardware']}",
        f"Measured on {dates}.",
        _format_table(_CASE_COLUMNS, main_rows),
        _format_table("Other cases that meet their targets, Count, iadgpu, Ratio", group_rows),
    ]
    return "\n\n".join(filter(None, parts))


def render_unmeasured(reports: list[dict]) -> str:
    """Return the cases that no machine has measured, for the devices that have results."""
    names = []
    for device, cases in CASES.items():
        measured = [_select_measured_cases(r)[1] for r in reports if r["device"] == device]
        names += [
            f"`{c.name}`" for c in cases if measured and all(c.name not in m for m in measured)
        ]
    return f"Not measured: {', '.join(names)}." if names else ""


def render_details(report: dict) -> str:
    """Return every case of one machine, with its memory, hot kernels and each library's record."""
    cases, rows = _select_measured_cases(report)
    case_rows, library_rows, versions = [], [], set()
    for case in cases:
        row, name = rows[case.name], f"`{case.name}`"
        seconds, memory = verdict.format_time(row["ours"]), verdict.format_memory(row["ours"])
        case_rows.append([name, case.title, seconds, *verdict.evaluate_case(case, rows), memory])
        versions.add(("Python", row["python"]))
        for library, record in {OURS: row["ours"], **row["peers"]}.items():
            versions.update(record.get("versions", {}).items())
            label = library + (" (sets no target)" if library in case.others else "")
            metrics = ", ".join(verdict.format_metrics(case, record))
            library_rows.append([name, label, verdict.format_time(record), metrics])
    kernel_rows = [
        [f"`{name}`", f"`{kernel['name'][:40]}`", f"{kernel['launches']:,}"]
        + [f"{kernel[key]:.0f}%" for key in ("time", "memory", "arithmetic")]
        for name, row in rows.items()
        for kernel in row.get("kernels", ())
    ]
    parts = [
        f"## {report['hardware']}",
        f"Measured with {', '.join(map(' '.join, sorted(versions)))}.",
        _format_table(f"Case, {_CASE_COLUMNS}, Memory", case_rows),
        _format_table(_KERNEL_COLUMNS, kernel_rows),
        _format_table("Case, Library, Time, Answer", library_rows),
    ]
    return "\n\n".join(filter(None, parts))


def _select_measured_cases(report: dict) -> tuple[list[Case], dict[str, dict]]:
    """Return the cases whose recorded title is still current, and their rows by name."""
    rows = report["cases"]
    cases = [c for c in CASES[report["device"]] if rows.get(c.name, {}).get("title") == c.title]
    return cases, {case.name: rows[case.name] for case in cases}


def _summarize_group(prefix: str, group: list[tuple[float, str]]) -> list[str]:
    """Return the table row of a group's (seconds, formatted ratio) pairs."""
    durations = [verdict.format_duration(seconds) for seconds, _ in sorted(group)]
    ratios = [ratio for _, ratio in group if ratio != "–"]
    ratios.sort(key=lambda ratio: float(ratio.strip("> ×").replace(",", "")))
    ranges = [" to ".join(dict.fromkeys(x[:1] + x[-1:])) or "–" for x in (durations, ratios)]
    return [f"{_GROUPS[prefix]} (`{prefix}`)", str(len(group)), *ranges]


def _format_table(columns: str, rows: list[list[str]]) -> str:
    """Return a Markdown table with the comma-separated `columns`, or "" if there are no `rows`."""
    header = columns.split(", ")
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
