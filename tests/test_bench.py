"""The benchmark's checks detect wrong answers, and its tables match its result files."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from bench import kernels, results, runner, tables, verdict
from bench.__main__ import main
from bench.case import OURS, Case, Problem, WrongAnswer
from bench.cases import CASES
from bench.data import Blobs, Real
from bench.jobs import (
    batched,
    clump,
    counts,
    dbscan,
    gram,
    hdbscan,
    kmeans,
    leiden,
    linkage,
    matrix,
    neighbors,
    scaling,
    seeding,
)
from bench.measure import measure_working_memory
from iadgpu._core.threads import run_parallel

PROBLEM = Problem(Blobs(120, 3, 4).make_rows(np), np)
TINY = Case("tiny", "clump", Blobs(200, 3, 4), {"radius": 2.0}, ("cKDTree loop",), speedup=2)


def perturb_element(array, offset):
    array = array.copy()
    array.flat[array.size - 2] += offset
    return array


def change_first_label(labels):
    return np.where(np.arange(len(labels)) == 0, (labels + 1) % (labels.max() + 1), labels)


@pytest.mark.parametrize(
    ("job", "params", "corrupt"),
    [
        (matrix, {"metric": "euclidean"}, lambda D: perturb_element(D, 1e-2)),
        (matrix, {"metric": "cityblock"}, lambda D: perturb_element(D, np.nan)),
        (matrix, {"metric": "chebyshev"}, lambda D: D * (1 + 1e-4)),
        (gram, {}, lambda G: perturb_element(G, 1e-4)),
        (counts, {"radius": 1.0}, lambda n: perturb_element(n, 1)),
        (neighbors, {"k": 1, "among": 9}, lambda a: (change_first_label(a[0]), a[1])),
        (neighbors, {"k": 3, "among": 50}, lambda a: (a[0], perturb_element(a[1], 1e-2))),
        (batched, {"problem_count": 2, "k": 3}, lambda a: (perturb_element(a[0], 1e-7), a[1])),
        (kmeans, {"k": 6}, lambda fit: fit._replace(labels=change_first_label(fit.labels))),
        (kmeans, {"k": 6}, lambda fit: fit._replace(centers=perturb_element(fit.centers, 1e-7))),
        (
            kmeans,
            {"k": 6},
            lambda _: kmeans.run_lloyd(PROBLEM.X, kmeans.get_initial_centers(PROBLEM, 6), 1),
        ),
        (seeding, {"k": 6}, lambda a: (perturb_element(a[0], 1e-3), *a[1:])),
        (seeding, {"k": 2}, lambda a: (a[0][[0, 0]], a[1][[0, 0]], a[2])),
        (clump, {"radius": 2.0}, lambda a: (change_first_label(a[0]), a[1])),
        (clump, {"radius": 2.0}, lambda a: (a[0].max() - a[0], a[1][::-1])),
        (dbscan, {"eps": 1.5, "min_samples": 4}, lambda a: (change_first_label(a[0]), a[1])),
        (dbscan, {"eps": 1.5, "min_samples": 4}, lambda a: (a[0], a[1][1:])),
        (hdbscan, {"min_samples": 4}, lambda a: (*a[:3], a[3] * (1 + 1e-9), a[4])),
        (hdbscan, {"min_samples": 4}, lambda a: (np.arange(120), *a[1:])),
        (leiden, {"n_neighbors": 15}, lambda labels: labels[::-1]),
        (linkage, {"method": "ward"}, lambda Z: perturb_element(Z, 1e-4)),
        (linkage, {"method": "average"}, lambda _: linkage.run_iadgpu(PROBLEM, "weighted")),
        (linkage, {"method": "single"}, lambda Z: Z[:-1]),
    ],
    ids=lambda value: getattr(value, "__name__", "").removeprefix("bench.jobs."),
)
def test_checks_accept_correct_and_reject_corrupted_answers(job, params, corrupt):
    def check(answer):
        job.check_answer(PROBLEM, answer, job.assess_answer(PROBLEM, answer, **params), **params)

    answer = job.run_iadgpu(PROBLEM, **params)
    check(answer)
    with pytest.raises(WrongAnswer):
        check(corrupt(answer))


@pytest.mark.parametrize(
    ("peer_labels", "agrees"),
    [([0, 1, 2, 0], True), ([0, -1, -1, 0], True), ([0, -1, -1, -1], False), ([0, 2, 1, 0], False)],
)
def test_labels_are_compared_on_the_clumps_that_the_loop_finished(peer_labels, agrees):
    loop = {"labels": np.array(peer_labels), "unfinished": -1 in peer_labels}
    records = {OURS: {"labels": np.array([0, 1, 2, 0])}, "loop": loop}
    runner.compare_labels(records)
    assert ("wrong" not in records[OURS]) == agrees


def test_scaling_counts_serial_time_and_the_longest_range(monkeypatch):
    elapsed = [0.0]
    monkeypatch.setattr(scaling, "time", SimpleNamespace(thread_time=lambda: elapsed[0]))

    def advance_clock(start, stop):
        elapsed[0] += stop - start

    def run():
        advance_clock(0, 4)
        run_parallel(advance_clock, 64, 1)  # 4 on 16 cores
        run_parallel(advance_clock, 12, 8)  # 8, its longest range
        return ()

    facts = scaling.measure_scaling(run)
    assert (facts["serial_share"], facts["scaling"]) == (4 / 80, 80 / 16)


def test_working_memory_counts_scratch_but_not_output():
    def call():
        output = np.ones(10**6)
        return output, float(np.ones(2 * 10**6).sum())

    assert measure_working_memory(np, call) == pytest.approx(16e6, rel=0.01)


@pytest.mark.parametrize(
    ("changes", "ours", "peer", "result"),
    [
        ({}, {}, {"seconds": 2}, "met"),
        ({}, {}, {"seconds": 1.9}, "missed: 2×"),
        ({}, {}, {"seconds": 1.9, "unfinished": True}, "undecided"),
        ({}, {}, {"failed": "crashed"}, "undecided"),
        ({"h200": ("cKDTree loop", 3)}, {}, {"failed": "crashed"}, "met"),
        ({"h200": ("cKDTree loop", 3)}, {}, {"seconds": 1}, "missed: 2×"),
        ({"seconds": 0.5}, {}, {"seconds": 2}, "missed: 500 ms"),
        ({"within": (3, "absent")}, {}, {"seconds": 2}, "undecided"),
        ({}, {"memory": 2, "memory_budget": 1}, {"seconds": 2}, "missed: memory"),
        ({}, {"wrong": "a label"}, {"seconds": 2}, "wrong: a label"),
    ],
)
def test_verdicts(changes, ours, peer, result):
    rows = {"tiny": {"ours": {"seconds": 1} | ours, "peers": {"cKDTree loop": peer}}}
    assert verdict.evaluate_case(replace(TINY, **changes), rows).result == result


def test_a_run_records_merges_and_tabulates(tmp_path, monkeypatch, capsys):
    cases = [
        replace(TINY, others=("CuPy loop",)),
        replace(TINY, name="broken", params={"radius": -1.0}),
        replace(TINY, name="absent", data=Real("absent")),
    ]
    monkeypatch.setitem(CASES, "cpu", cases)
    monkeypatch.setattr(results, "DIRECTORY", tmp_path)
    command = ["run", "--device", "cpu", "--budget", "0"]

    assert main([*command, "--only", "tiny|absent"]) == 0
    assert "absent: skipped" in capsys.readouterr().out
    (path,) = tmp_path.iterdir()
    row = results.read_report(path)["cases"]["tiny"]
    assert row["ours"]["clumps"] == row["peers"]["cKDTree loop"]["clumps"]
    assert "failed" in row["peers"]["CuPy loop"]

    assert main([*command, "--no-peers"]) == 1
    page = tables.render_page()
    assert f"cKDTree loop, {verdict.format_time(row['peers']['cKDTree loop'])}‡" in page
    assert "failed: ValueError" in page
    assert "Not measured: `absent`." in page


@pytest.mark.parametrize("device", CASES)
def test_cases_reference_existing_peers_and_cases(device):
    names = [case.name for case in CASES[device]]
    assert len(set(names)) == len(names)
    for case in CASES[device]:
        assert case.title
        assert {*case.peers, *case.others} <= set(case.module.PEERS)
        assert case.within is None or case.within[1] in names


def test_the_documented_tables_match_the_results():
    page = tables.PAGE.read_text(encoding="utf-8")
    assert page == tables.render_page(), "run `python -m bench tables`"


def test_the_summary_groups_only_the_cases_that_meet_their_targets(monkeypatch):
    peer_seconds = {"main": 3, "small-a": 1200, "small-b": 4, "small-slow": 1}
    monkeypatch.setitem(CASES, "cpu", [replace(TINY, name=name) for name in peer_seconds])
    row = {"title": TINY.title, "date": "", "ours": {"seconds": 1}}
    rows = {k: row | {"peers": {"cKDTree loop": {"seconds": v}}} for k, v in peer_seconds.items()}
    summary = tables.render_summary({"device": "cpu", "hardware": "", "cases": rows})
    assert summary.count(TINY.title) == 2
    assert "| 1× | 2× | missed: 2× |" in summary
    assert "(`small-`) | 2 | 1 s | 4× to 1,200× |" in summary


def test_gpu_results_come_first(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "DIRECTORY", tmp_path)
    for device in "cpu", "cuda":
        (tmp_path / f"{device}-model.json").write_text(f'{{"device": "{device}"}}')
    assert [report["device"] for report in tables.read_reports()] == ["cuda", "cpu"]


def test_hot_kernels_are_weighted_by_time():
    launches = [("_a", "3,000", 80, 10), ("_b", "10", 1, 1), ("_a", "1,000", 40, 50)]
    lines = ["==PROF== Connected", '"ID","Kernel Name","Metric Name","Metric Value"']
    for i, (name, *values) in enumerate(launches):
        metrics = zip([kernels.TIME, *kernels.LIMITS.values()], values, strict=True)
        lines += [f'"{i}","{name}","{metric}","{value}"' for metric, value in metrics]
    parse_hot_kernels, case = kernels.parse_hot_kernels("\n".join(lines)), CASES["cuda"][0]
    row = {"title": case.title, "date": "", "python": "", "ours": {"seconds": 1}, "peers": {}}
    report = {
        "device": "cuda",
        "hardware": "",
        "cases": {case.name: row | {"kernels": parse_hot_kernels}},
    }
    assert "| `_a` | 2 | 100% | 70% | 20% |\n\n" in tables.render_details(report)
    assert set(kernels.PROFILED) <= {case.name for case in CASES["cuda"]}
