"""Runs cases: iadgpu first, then each peer, one at a time."""

import datetime
import math
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path

import numpy as np

from bench import results, verdict
from bench.case import OURS, Case
from bench.data import Real
from bench.worker import Worker


def run_cases(
    cases: list[Case], device: str, output: Path | None, *, peers: bool, budget: float, limit: float
) -> bool:
    """Measure and record `cases`. Return whether all of iadgpu's answers were correct."""
    report, is_correct = results.Report(device, output), True
    with ExitStack() as stack:
        get_worker = cache(lambda library: stack.enter_context(closing(Worker(library, device))))
        for case in _filter_available(cases):
            print(f"{case.name}: {case.title}", flush=True)
            records = {}
            for library in _list_libraries(case, peers):
                start = time.perf_counter()
                record = get_worker(library).measure(
                    case, budget, limit / 2, _get_timeout(library, limit)
                )
                records[library] = record
                elapsed = time.perf_counter() - start
                print(
                    f"  {library}: {verdict.format_record(case, record)} [{elapsed:.0f} s]",
                    flush=True,
                )
            compare_labels(records)
            report.add(case, records, datetime.date.today().isoformat())
            is_correct &= verdict.get_error(records[OURS]) is None
            outcome = verdict.evaluate_case(case, report.rows)
            print(f"  ratio {outcome.ratio}, target {outcome.target}: {outcome.result}", flush=True)
    return is_correct


def warm_caches(cases: list[Case], device: str, *, peers: bool, limit: float) -> None:
    """Run every library on every job at once and record nothing, to fill the disk caches."""
    tasks = defaultdict(list)
    for case in _filter_available(cases):
        for library in _list_libraries(case, peers):
            tasks[library, case.job].append(case)

    def warm_task(task: tuple[str, str]) -> None:
        library = task[0]
        with closing(Worker(library, device)) as worker:
            for case in tasks[task]:
                record = worker.measure(case, 0, 0, _get_timeout(library, limit))
                print(f"{case.name}, {library}: {verdict.get_error(record) or 'ready'}", flush=True)

    with ThreadPoolExecutor(math.ceil(results.cores() * 3 / 4)) as pool:
        list(pool.map(warm_task, tasks))


def compare_labels(records: dict[str, dict]) -> None:
    """Remove the labels from `records`, and mark iadgpu's as wrong if they differ from a peer's."""
    labels = {library: record.pop("labels", None) for library, record in records.items()}
    own_labels = labels.pop(OURS)
    for library, peer_labels in labels.items():
        if own_labels is None or peer_labels is None:
            continue
        max_label = peer_labels.max() if records[library].get("unfinished") else own_labels.max()
        if differing := np.count_nonzero(
            np.where(own_labels <= max_label, own_labels, -1) != peer_labels
        ):
            records[OURS].setdefault("wrong", f"{differing:,} labels differ from the {library}'s")


def _filter_available(cases: list[Case]):
    for case in cases:
        if isinstance(case.data, Real) and not case.data.path.exists():
            print(
                f"{case.name}: skipped; IADGPU_DATA has no data/{case.data.name}{case.data.suffix}"
            )
        else:
            yield case


def _list_libraries(case: Case, peers: bool) -> tuple[str, ...]:
    return (OURS, *case.peers, *case.others) if peers else (OURS,)


def _get_timeout(library: str, limit: float) -> float | None:
    return None if library == OURS else limit
