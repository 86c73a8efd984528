"""Compares a recorded row with its case's targets, and formats records as text."""

from typing import NamedTuple

from bench.case import Case

_METRIC_FORMATS = {
    "iterations": "{} iterations",
    "neighbors": "{:,.0f} neighbours per row",
    "clumps": "{:,} clumps",
    "clusters": "{:,} clusters",
    "height": "heights sum to {:.8g}",
    "leaves": "{:,} leaves",
    "objective": "objective {:.9g}",
    "violation": "KKT violation {:.1e}",
    "inertia": "inertia {:.5g}",
    "serial_share": "{:.1%} serial",
    "scaling": "at most {:.1f}× on 16 cores",
}


class Outcome(NamedTuple):
    peer: str
    ratio: str
    target: str
    result: str


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def format_duration(seconds: float) -> str:
    return f"{_format_number(seconds)} s" if seconds >= 1 else f"{_format_number(seconds * 1e3)} ms"


def get_error(record: dict) -> str | None:
    """Return why the record's time is invalid, or None."""
    return next((f"{key}: {record[key]}" for key in ("failed", "wrong") if key in record), None)


def format_time(record: dict) -> str:
    """Format the record's time with its footnote marks, or its error."""
    if error := get_error(record):
        return error
    marks = [mark for key, mark in (("h200", "†"), ("earlier", "‡")) if record.get(key)]
    return (
        ("> " if record.get("unfinished") else "")
        + format_duration(record["seconds"])
        + "".join(marks)
    )


def format_metrics(case: Case, record: dict) -> list[str]:
    metrics = [
        template.format(record[key]) for key, template in _METRIC_FORMATS.items() if key in record
    ]
    return metrics + ([case.module.ERROR.format(record["error"])] if record.get("error") else [])


def format_memory(record: dict) -> str:
    if "memory" not in record:
        return ""
    return f"{record['memory'] / 1e6:,.0f} of {record['memory_budget'] / 1e6:,.0f} MB"


def format_record(case: Case, record: dict) -> str:
    return ", ".join(
        filter(None, [format_time(record), *format_metrics(case, record), format_memory(record)])
    )


def evaluate_case(case: Case, rows: dict[str, dict]) -> Outcome:
    """Return the outcome of `case`, given one machine's `rows`."""
    row = rows[case.name]
    own_record = row["ours"]
    if error := get_error(own_record):
        return Outcome("–", "–", "–", error)
    peers = {name: record for name, record in row["peers"].items() if not get_error(record)}
    target_peers = {name: peers[name] for name in case.peers if name in peers}
    if case.h200:
        target_peers.setdefault(case.h200[0], {"seconds": case.h200[1], "h200": True})

    # Each target maps to whether it holds, or to None where the records cannot tell.
    targets: dict[str, bool | None] = {}
    peer = ratio = "–"
    meets_speedup = None
    if target_peers:
        name, best = min(target_peers.items(), key=lambda item: item[1]["seconds"])
        speedup, is_lower_bound = best["seconds"] / own_record["seconds"], best.get("unfinished")
        peer, ratio = (
            f"{name}, {format_time(best)}",
            f"{'> ' if is_lower_bound else ''}{_format_number(speedup)}×",
        )
        meets_speedup = speedup >= (case.speedup or 0) or (None if is_lower_bound else False)
    if case.speedup:
        targets[f"{case.speedup:g}×"] = meets_speedup
    if case.seconds:
        targets[format_duration(case.seconds)] = own_record["seconds"] <= case.seconds
    if case.also:
        factor, name = case.also
        base = peers.get(name, {}).get("seconds")
        targets[f"{factor:g}× {name}"] = base and base >= factor * own_record["seconds"]
    if case.within:
        factor, other = case.within
        base = rows.get(other, {}).get("ours", {}).get("seconds")
        limit = f" ({format_duration(factor * base)})" if base else ""
        targets[f"within {factor:g}× `{other}`{limit}"] = (
            base and own_record["seconds"] <= factor * base
        )
    if case.scaling:
        targets[f"{case.scaling:g}× on 16 cores"] = own_record["scaling"] >= case.scaling
    if case.inertia:
        factor, name = case.inertia
        base = peers.get(name, {}).get("inertia")
        targets[f"inertia within {factor:g}× {name}'s"] = (
            base and own_record["inertia"] <= factor * base
        )

    missed = [target for target, is_met in targets.items() if is_met is False]
    if own_record.get("memory", 0) > own_record.get("memory_budget", 0):
        missed.append("memory")
    result = "undecided" if None in targets.values() else "met"
    return Outcome(
        peer, ratio, "; ".join(targets), f"missed: {'; '.join(missed)}" if missed else result
    )
