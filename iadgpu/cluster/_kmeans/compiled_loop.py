"""Lloyd's iterations in one compiled loop on the CPU, for one problem or a batch of them.

It calls the kernels of `lloyd.run_lloyd`. An iteration of a few milliseconds amortises neither
their calls from Python nor waking the threads, so the threads stay in the loop and claim tasks from
a counter. The thread that finishes the last task of a phase publishes the next. No thread waits for
another to arrive, and the sums are integers, so any number of threads gives the same result.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from iadgpu._core.jit import jit_compile, jit_inline
from iadgpu._core.progress import track_progress
from iadgpu._core.threads import choose_grain, get_thread_count, run_parallel
from iadgpu._kernels.annotations import Array
from iadgpu._kernels.cpu.lanes import (
    atomic_add,
    atomic_load,
    atomic_min,
    bits_to_mask,
    find_lowest_bit,
    load,
    load_masked,
    mask_to_bits,
    splat,
    store,
)
from iadgpu._kernels.cpu.metrics import compute_squared_distance, get_metric_params
from iadgpu._kernels.cpu.scan import (
    TILE_ROWS,
    ScanBuffers,
    compute_drift,
    create_bounds,
    create_scan_buffers,
    estimate_row_work,
    scan_rows,
)
from iadgpu._kernels.cpu.sums import NO_WEIGHTS, add_row, write_group_mean
from iadgpu._kernels.structures import FixedPoint, MetricSpec
from iadgpu._kernels.tuning import CPU
from iadgpu._ops.reductions.sums import FixedPointRows
from iadgpu._ops.search.assign import should_use_scan
from iadgpu._ops.validation import compute_column_ranges

_compute_drift = jit_inline(compute_drift)

_START, _ASSIGN, _AVERAGE = range(3)  # The phases of a problem. The last two alternate.
# The entries of `_SharedState.counters`. `_CLAIMED` counts downwards, for `atomic_min`.
_CLAIMED, _COMPLETED, _PUBLISHED, _FIRST_TASK, _PHASE, _PROBLEM, _STOP_PROBLEM = range(7)
_MAX_POLLS = 1 << 15  # A thread that finds no task this often yields its core.
_MAX_CALL_WORK = 1 << 30  # After this much, a thread returns to Python, which handles Ctrl-C.


class CompiledLoopResult(NamedTuple):
    """The state in which `run_compiled_loop` leaves b problems of n rows."""

    centers: Array  # (b, k, d) float64
    labels: Array  # (b, n) int32
    n_iter: Array  # (b,) int64
    is_finished: Array  # (b,) bool: false if a cluster became empty


class _Problems(NamedTuple):
    params: Array
    rows: Array  # (b·n, d)
    weights: Array  # (b·n,), or empty
    fixed: FixedPoint
    max_iter: int
    limits: Array  # (b,)


class _SharedState(NamedTuple):
    """The state of t threads that solve a range of problems together, one problem at a time."""

    counters: Array  # int64
    task_rows: int  # The rows of one task of `_ASSIGN`. `_AVERAGE` has t tasks.
    means: Array  # (k, d)
    shifts: Array  # (k,): squared
    drift: Array  # (k,)
    previous_labels: Array  # (n,): the labels that `sums` have
    bounds: Array
    sums: Array  # (t·k, limbs, d + 1): the totals, then the changes made by each further thread
    is_changed: Array  # (t·k,) bool: whether the cluster gained or lost a row


def should_use_compiled_loop(rows: Array, problem_count: int, k: int) -> bool:
    """Whether `run_compiled_loop` supports `rows` (b·n, d), and is faster than the general loop."""
    if not isinstance(rows, np.ndarray):
        return False
    n, d = rows.shape[0] // problem_count, rows.shape[1]
    # Even where an index is faster than a scan, it costs the general loop's calls.
    max_work = CPU.max_compiled_loop_work * min(problem_count, 8)
    if should_use_scan(n, k, d, lambda: compute_column_ranges(rows), is_single_use=False):
        max_work <<= 10
    return n * estimate_row_work(k, d) <= max_work


def run_compiled_loop(
    fixed_point_rows: FixedPointRows,
    metric_spec: MetricSpec,
    centers: Array,
    max_iter: int,
    limits: Array,
    reseed_clusters: Callable[[Array, Array], tuple[Array, np.ndarray]] | None = None,
) -> CompiledLoopResult:
    """Refine `centers` (b, k, d) on the b·n rows of `fixed_point_rows`.

    A problem stops when its squared shifts sum to at most its entry of `limits` (b,), or when a
    cluster has no weight. A single problem then continues with the centres and squared shifts that
    `reseed_clusters(centers, labels)` returns, if that is given.
    """
    (b, k, d), n = centers.shape, len(fixed_point_rows.rows) // len(centers)
    result = CompiledLoopResult(
        centers.copy(), np.empty((b, n), np.int32), np.zeros(b, np.int64), np.ones(b, np.bool_)
    )
    rows, weights, fixed = fixed_point_rows
    weights = NO_WEIGHTS if weights is None else weights
    problems = _Problems(get_metric_params(metric_spec), rows, weights, fixed, max_iter, limits)
    row_work = estimate_row_work(k, d)
    min_task_rows = max(256, CPU.min_compiled_task_work // row_work)
    thread_count = max(1, min(get_thread_count(), n // min_task_rows))

    def solve_problems(
        start: int, stop: int, thread_count: int, report: Callable[[], object]
    ) -> None:
        counters = np.zeros(7, np.int64)
        counters[[_PUBLISHED, _PROBLEM, _STOP_PROBLEM]] = 1, start, stop
        task_rows = choose_grain(n, min_task_rows, multiple=TILE_ROWS) if thread_count > 1 else n
        shared = _SharedState(
            counters,
            min(task_rows, _MAX_CALL_WORK // row_work + 1),
            np.empty((k, d)),
            np.empty(k),
            np.empty(k),
            np.empty(n, np.int32),
            create_bounds(n, k, d),
            fixed_point_rows.create_zero_sums(thread_count * k),
            np.empty(thread_count * k, np.bool_),
        )
        max_tasks = _MAX_CALL_WORK // (row_work * shared.task_rows) + 1

        def run_thread(thread: int, _: int) -> None:
            buffers = create_scan_buffers(k, d)
            try:
                while not _run_tasks(thread, max_tasks, problems, shared, result, buffers):
                    if thread == 0:
                        report()
                    time.sleep(0)
            finally:
                counters[_STOP_PROBLEM] = 0  # After an exception, the other threads stop too.

        run_parallel(run_thread, thread_count, 1)
        while reseed_clusters and not result.is_finished[0]:
            _resume_problem(shared, result, *reseed_clusters(result.centers[0], result.labels[0]))
            run_parallel(run_thread, thread_count, 1)

    if b >= 2 * thread_count:  # Each thread takes whole problems.
        max_grain = _MAX_CALL_WORK // (16 * n * row_work)  # Only the caller sees Ctrl-C.
        if max_grain:
            grain = min(choose_grain(b, 2**20 // (n * row_work)), max_grain)
            run_parallel(solve_problems, b, grain, 1, lambda: None)
            return result
    with track_progress("centres", b * max_iter, "iteration") as advance:
        reported = [0]

        def report_iterations() -> None:
            total = int(result.n_iter.sum())
            advance(total - reported[0])
            reported[0] = total

        solve_problems(0, b, thread_count, report_iterations)
    return result


def _resume_problem(
    s: _SharedState, result: CompiledLoopResult, centers: Array, shifts: np.ndarray
) -> None:
    """Complete the iteration in which the only problem stopped. Its sums and bounds still hold."""
    result.centers[0], result.is_finished[0] = centers, True
    result.n_iter[0] += 1
    s.means[:], s.shifts[:], s.drift[:] = centers, shifts, compute_drift(shifts)
    s.is_changed.fill(True)
    s.counters.fill(0)
    task_count = -(-len(s.previous_labels) // s.task_rows)
    s.counters[[_PUBLISHED, _PHASE, _STOP_PROBLEM]] = task_count, _ASSIGN, 1


@jit_inline
def _update_sums(
    start: int, stop: int, offset: int, p: _Problems, labels: Array, s: _SharedState, first: int
) -> None:
    """Move the rows whose label changed between the sums from index `first` on, and mark those.

    `offset` is the index in `p.rows` of the problem's first row.
    """
    for base in range(start, stop, 16):
        valid = bits_to_mask((1 << min(stop - base, 16)) - 1, 16)
        mask = mask_to_bits(
            load_masked(labels, base, valid) != load_masked(s.previous_labels, base, valid)
        )
        while mask:
            i, mask = base + find_lowest_bit(mask), mask & (mask - 1)
            for sign in range(1, -2 if s.previous_labels[i] >= 0 else 0, -2):
                group = first + (labels[i] if sign > 0 else s.previous_labels[i])
                add_row(p.rows, p.weights, p.fixed, offset + i, sign, s.sums, group)
                s.is_changed[group] = True
            s.previous_labels[i] = labels[i]


@jit_inline
def _average_clusters(start: int, stop: int, p: _Problems, centers: Array, s: _SharedState) -> bool:
    """Set the means and shifts of a range of clusters. Return whether all of them have weight."""
    k, size = len(centers), s.sums.shape[1] * s.sums.shape[2]
    for j in range(start, stop):
        for group in range(j + k, len(s.sums), k):
            if s.is_changed[group]:
                s.is_changed[j], s.is_changed[group] = True, False
                for i in range(size):
                    total = load(s.sums, j * size + i, 1) + load(s.sums, group * size + i, 1)
                    store(s.sums, j * size + i, total)
                    store(s.sums, group * size + i, splat(0, 1))
        s.shifts[j] = 0.0
        if s.is_changed[j]:
            if write_group_mean(s.sums, p.fixed, j, s.means, j) == 0:
                return False
            s.shifts[j] = compute_squared_distance(p.params, s.means, j, centers, j)
        s.drift[j], s.is_changed[j] = _compute_drift(s.shifts[j]), False
    return True


@jit_inline
def _is_converged(problem: int, n_iter: int, p: _Problems, s: _SharedState) -> bool:
    shift = 0.0
    for j in range(len(s.shifts)):
        shift += s.shifts[j]
    return n_iter == p.max_iter or (n_iter > 0 and shift <= p.limits[problem])


@jit_inline
def _publish_next_phase(p: _Problems, s: _SharedState, result: CompiledLoopResult) -> None:
    """Run the serial step after a phase. No other thread has a task meanwhile."""
    counters, k = s.counters, len(s.means)
    problem, phase = counters[_PROBLEM], counters[_PHASE]
    is_last = phase == _ASSIGN and _is_converged(problem, result.n_iter[problem], p, s)
    if is_last or not result.is_finished[problem]:
        if atomic_add(counters, _PROBLEM, 1) + 1 >= counters[_STOP_PROBLEM]:
            return
        counters[_PHASE], task_count = _START, 1
    elif phase == _ASSIGN:
        counters[_PHASE], task_count = _AVERAGE, len(s.sums) // k
    else:
        if phase == _AVERAGE:
            result.n_iter[problem] += 1
            for i in range(s.means.size):
                store(result.centers, problem * s.means.size + i, load(s.means, i, 1))
        counters[_PHASE], task_count = _ASSIGN, -(-len(s.previous_labels) // s.task_rows)
    counters[_FIRST_TASK] = counters[_PUBLISHED]
    atomic_add(counters, _PUBLISHED, task_count)


@jit_compile
def _run_tasks(
    thread: int,
    max_tasks: int,
    p: _Problems,
    s: _SharedState,
    result: CompiledLoopResult,
    buffers: ScanBuffers,
) -> bool:
    """Run up to `max_tasks` tasks. Return whether all problems have stopped."""
    counters, k, n, poll_count = s.counters, len(s.means), len(s.previous_labels), 0
    while atomic_load(counters, _PROBLEM) < atomic_load(counters, _STOP_PROBLEM):
        if max_tasks == 0 or poll_count == _MAX_POLLS:
            return False
        task, published = -atomic_load(counters, _CLAIMED), atomic_load(counters, _PUBLISHED)
        if task >= published or atomic_min(counters, _CLAIMED, -task - 1) != -task:
            poll_count += 1
            continue
        max_tasks, poll_count, task = max_tasks - 1, 0, task - counters[_FIRST_TASK]
        problem = counters[_PROBLEM]
        centers, labels = result.centers[problem : problem + 1], result.labels[problem]
        if counters[_PHASE] == _START:
            s.sums.fill(0)
            s.previous_labels.fill(-1)
            s.is_changed.fill(True)
        elif counters[_PHASE] == _ASSIGN:
            start, stop = task * s.task_rows, min(n, (task + 1) * s.task_rows)
            X, n_iter = p.rows[problem * n : problem * n + n], result.n_iter[problem]
            drift = s.drift[: k if n_iter else 0]
            scan_rows(start, stop, p.params, X, centers, drift, labels, s.bounds, buffers)
            if n_iter < p.max_iter:
                _update_sums(start, stop, problem * n, p, labels, s, thread * k)
        else:
            count = len(s.sums) // k
            if not _average_clusters(task * k // count, (task + 1) * k // count, p, centers[0], s):
                result.is_finished[problem] = False
        if atomic_add(counters, _COMPLETED, 1) + 1 == published:
            _publish_next_phase(p, s, result)
    return True
