"""The binary SVM solver, which selects a method for each block of rows.

A more expensive method is tried once the cheaper ones have used a fraction of its cost. Costs are
estimates in seconds on two cores, never measurements, so that every run takes the same steps.
"""

from typing import Any, NamedTuple

import numpy as np

from iadgpu._core.arrays import to_host, to_writable_host
from iadgpu.svm._blocks import (
    find_active_rows,
    select_working_set,
    select_worst_violators,
    unite_indices,
)
from iadgpu.svm._dual import EPSILON, DualState, measure_violation
from iadgpu.svm._grams import Gram, StoredGram, check_finite_gram
from iadgpu.svm._incas import solve_block
from iadgpu.svm._low_rank import compute_low_rank_factor, solve_interior_point
from iadgpu.svm._pivoting import run_block_pivoting
from iadgpu.svm._smo import WIDTH, run_smo

_MAX_ACTIVE_SET = 512  # With more free multipliers, the incremental method is too slow.
_CANDIDATES = 512  # Rows added to the free rows to form a working set.
_SMO_BLOCK_SIZE = 1024
_PIVOT_CANDIDATES = 4096
_EXACT_VIOLATION = 1e-9  # Used instead of `tol` when the active set is small.
_FAR_VIOLATION = 1.0  # A violation of 2 is that of zero multipliers.
_NEAR_VIOLATION = 0.003  # Below this, nearly every multiplier is in its final set.


class Solution(NamedTuple):
    """The solution of one binary problem."""

    beta: np.ndarray
    intercept: float
    violation: float
    objective: float
    steps: int
    reached_max_iter: bool


class Solver:
    """Solves the binary problem of `gram` and labels `signs` (±1) to a KKT violation of `tol`."""

    def __init__(
        self,
        gram: Gram | StoredGram,
        signs: np.ndarray,
        tol: float,
        max_steps: int | None,
        shrinking: bool,
    ) -> None:
        self._gram, self._signs, self._tol, self._shrinking = gram, signs, tol, shrinking
        self._steps, self._max_steps = (
            0,
            100_000 + 2000 * len(signs) if max_steps is None else max_steps,
        )
        self._scale = 0.0  # the largest mean diagonal of a block so far
        self._squared_movement = 0.0  # Σ (Δβ)² since the gradient was last recomputed
        self._estimated_time = self._pivot_after = 0.0
        self._block_count, self._rank, self._allowed_gradient_error = (
            0,
            0,
            0.3,
        )  # for low-rank starts
        self._previous_violators = np.empty(0, np.int64)

    def solve_dual(self, costs: np.ndarray, beta: np.ndarray) -> Solution:
        """Solve from a feasible `beta`, with upper bounds `costs` on the multipliers."""
        bounds = self._signs * costs
        dual = self._recompute_state(
            DualState(beta, beta, np.minimum(bounds, 0), np.maximum(bounds, 0))
        )
        for _ in range(3):
            self._reduce_violation(self._gram, dual, 0.0)
            if 100 * EPSILON * self._scale * np.sqrt(self._squared_movement) < self._tol / 100:
                break  # The gradient's accumulated rounding error is negligible.
            dual, self._squared_movement = self._recompute_state(dual), 0.0
            if dual.compute_violation() <= self._tol:
                break
        statistics = (
            dual.compute_intercept(),
            dual.compute_violation(),
            self._compute_objective(dual),
        )
        return Solution(
            to_host(dual.beta), *statistics, self._steps, self._steps >= self._max_steps
        )

    def _recompute_state(self, dual: DualState) -> DualState:
        if not len(indices := np.flatnonzero(dual.beta)):
            return dual._replace(negative_gradient=self._signs.copy())
        sums = self._gram.multiply_vector(indices, dual.beta[indices], dual.is_free()[indices])
        return dual._replace(negative_gradient=self._signs - sums)

    def _compute_objective(self, dual: DualState) -> float:
        return -float(np.sum(dual.beta * (self._signs + dual.negative_gradient))) / 2

    def _get_target_violation(self, dual: DualState, n_free: int) -> float:
        return max(
            min(self._tol / 2, _EXACT_VIOLATION if n_free <= _MAX_ACTIVE_SET else np.inf),
            self._estimate_rounding_error(dual),
        )

    def _estimate_rounding_error(self, dual: DualState) -> float:
        return 2 * EPSILON * (1 + self._scale * np.sqrt(np.sum(dual.beta**2)))

    def _reduce_violation(self, gram: Any, dual: DualState, min_target: float) -> None:
        """Optimise `dual` in place until its violation reaches the target or `min_target`."""
        stall_count, min_violation = 0, np.inf
        while self._steps < self._max_steps:
            max_up, min_down, n_free = measure_violation(dual)
            violation, target_violation = (
                max_up - min_down,
                max(self._get_target_violation(dual, n_free), min_target),
            )
            is_stalled = (
                min_violation
                <= violation
                <= max(self._tol, 100 * self._estimate_rounding_error(dual))
            )
            stall_count, min_violation = (
                (stall_count + is_stalled) * (min_violation <= violation),
                min(min_violation, violation),
            )
            if not violation > target_violation or stall_count > (
                3 if violation <= self._tol else 30
            ):
                return
            if (
                gram is self._gram
                and violation > self._tol
                and self._try_low_rank_restart(dual, n_free)
            ):
                continue
            indices, block = (
                self._solve_shrunk(
                    gram, dual, (max_up, min_down), max(target_violation, violation / 1000)
                )
                or self._solve_by_pivoting(gram, dual, n_free, violation, target_violation)
                or self._solve_incrementally(gram, dual, n_free, violation, target_violation)
            )
            changed = np.flatnonzero(block.beta[: len(indices)] != dual.beta[indices])
            if not len(changed):
                return
            changes = block.beta[changed] - dual.beta[indices[changed]]
            dual.beta[indices[changed]] = block.beta[changed]
            if len(indices) == gram.size:
                dual.negative_gradient[:] = block.negative_gradient[: len(indices)]
            else:
                dual.negative_gradient[:] -= gram.multiply_vector(
                    indices[changed], changes, block.is_free()[changed]
                )
                self._estimated_time += 5e-10 * gram.size * len(changed)
            self._squared_movement += np.sum(changes**2)

    def _try_low_rank_restart(self, dual: DualState, n_free: int) -> bool:
        """Run a low-rank start if its cost is justified. Return whether it improved `dual`."""
        gram, n = self._gram, self._gram.size
        if not isinstance(gram, Gram):
            return False
        rank = max(128, 2 * self._rank, 3 * n_free * (n_free <= _MAX_ACTIVE_SET))
        rank = min(gram.rows.shape[1] if gram.kernel.is_linear else rank, n // 4)
        cost = 25 * n * (1e-7 + rank * 2e-9 + rank**2 * 1.2e-11)
        is_stalled = 4 * np.count_nonzero(dual.beta) < self._block_count * _CANDIDATES
        is_due = self._estimated_time > cost / (16 if is_stalled else 1)
        if not is_due or rank <= self._rank or 8 * n * rank > gram.n_bytes:
            return False
        # The gradient error is about the kernel's residual times |β|.
        max_residual = self._allowed_gradient_error / np.sqrt(np.sum((dual.high - dual.low) ** 2))
        G, insufficient_rank = compute_low_rank_factor(gram, rank, max_residual)
        self._rank = max(rank, int(insufficient_rank) // 2)  # The next attempt doubles it.
        if G is None:
            return False
        self._allowed_gradient_error, self._estimated_time = (
            self._allowed_gradient_error * 1e-6,
            0.0,
        )
        start = self._recompute_state(
            dual._replace(beta=solve_interior_point(G, self._signs, dual))
        )
        if not self._compute_objective(start) < self._compute_objective(dual):
            return False
        dual.beta[:], dual.negative_gradient[:], self._squared_movement = (
            start.beta,
            start.negative_gradient,
            0.0,
        )
        return True

    def _solve_shrunk(
        self,
        gram: Any,
        dual: DualState,
        gradient_range: tuple[float, float],
        target_violation: float,
    ) -> Any:
        """Solve the active rows alone if they are few. Return `(indices, block)` or None."""
        if not self._shrinking or gram.size <= 4 * _SMO_BLOCK_SIZE:
            return None
        if 3 * len(indices := find_active_rows(dual, *gradient_range)) > gram.size:
            return None
        block, self._previous_violators = dual.take_subset(indices), indices[:0]
        self._reduce_violation(gram.take_subset(indices), block, target_violation)
        self._previous_violators = indices[:0]
        return indices, block

    def _solve_by_pivoting(
        self, gram: Any, dual: DualState, n_free: int, violation: float, target_violation: float
    ) -> Any:
        """Run block pivoting if it is affordable. Return `(indices, block)` or None."""
        max_factor_size, pivot_cost = (
            int(np.sqrt(gram.n_bytes / 16)),
            5e-3 + n_free**2 * (n_free * 3e-12 + 1e-8),
        )
        # Far from the optimum it takes more pivots.
        cost = pivot_cost * (15 if violation < _NEAR_VIOLATION else 60)
        if (
            not _MAX_ACTIVE_SET < n_free < 0.8 * max_factor_size
            or self._estimated_time < self._pivot_after + cost
        ):
            return None
        indices = select_working_set(dual, min(n_free, _PIVOT_CANDIDATES, max_factor_size - n_free))
        block, block_target = (
            dual.take_subset(indices),
            target_violation
            if len(indices) == gram.size
            else max(target_violation, violation / 1000),
        )
        pivots = run_block_pivoting(
            gram.compute_block(indices), block, block_target / 2, max_factor_size
        )
        self._steps += pivots
        self._estimated_time += pivot_cost * pivots
        # It fails under an indefinite kernel.
        self._pivot_after = (
            4 * self._estimated_time
            if not pivots
            else self._estimated_time * (violation >= _NEAR_VIOLATION)
        )
        return (indices, block) if pivots else None

    def _solve_incrementally(
        self, gram: Any, dual: DualState, n_free: int, violation: float, target_violation: float
    ) -> Any:
        """Run SMO on a block, then the active set method if few multipliers are free."""
        is_exact, self._block_count = n_free <= _MAX_ACTIVE_SET, self._block_count + 1
        if isinstance(gram, StoredGram):
            indices, K = np.arange(gram.size), gram.matrix
        else:
            if n_free <= 2 * _SMO_BLOCK_SIZE:
                indices = select_working_set(dual, _CANDIDATES if is_exact else _SMO_BLOCK_SIZE)
            else:  # Keeping the previous block's violators reduces zigzagging.
                violators = select_worst_violators(
                    dual, _SMO_BLOCK_SIZE // 4, self._previous_violators
                )
                indices, self._previous_violators = (
                    unite_indices(violators, self._previous_violators),
                    violators,
                )
            padded = np.resize(indices, len(indices) + -len(indices) % WIDTH)
            K = to_writable_host(gram.compute_block(padded))
            K = K if gram.kernel.is_bounded else check_finite_gram(K)
            self._estimated_time += 2e-9 * K.size
        block = dual.take_subset(np.resize(indices, len(K)))
        block.low[len(indices) :] = block.high[len(indices) :] = block.beta[len(indices) :]
        self._scale = max(self._scale, np.abs(K.diagonal()).mean())

        is_full_problem = len(indices) == gram.size
        block_target = max(
            target_violation / 2, min(violation / 10, 1e-3 if is_full_problem else np.inf)
        )
        max_steps = min((4 if is_exact else 16) * len(K), self._max_steps - self._steps)
        steps = run_smo(K, block, block_target, max_steps)
        self._steps, self._estimated_time = (
            self._steps + steps,
            self._estimated_time + 1e-9 * steps * len(K),
        )
        # Far from the optimum, later blocks undo an exact solution, so it only replaces slow SMO.
        is_due = is_full_problem or (
            is_exact and (steps == max_steps or violation < _FAR_VIOLATION)
        )
        if is_due and measure_violation(block)[2] <= _MAX_ACTIVE_SET:
            max_steps = min(4 * len(K), self._max_steps - self._steps)
            active_set_steps = solve_block(
                K, block, self._get_target_violation(dual, 0) / 2, max_steps, _MAX_ACTIVE_SET + 64
            )
            self._steps += active_set_steps
            self._estimated_time += 2e-10 * active_set_steps * len(K) * (n_free + 16)
        return indices, block
