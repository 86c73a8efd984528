"""Formulas that use only operators, so that arrays, Numba and Triton run the same source."""

from typing import Any


def add_exactly(high: Any, low: Any, term: Any) -> Any:
    """Add `term` to the unevaluated sum `high` + `low` (Knuth's two-sum)."""
    total = high + term
    rounded_term = total - high
    return total, low + ((high - (total - rounded_term)) + (term - rounded_term))


def divide_exactly(a: Any, a_low: Any, b: Any, b_low: Any) -> Any:
    """Return (a + a_low) / (b + b_low), rounded once, so the mean of equal values is exact."""
    q = a / b
    # Dekker's product: halves of 26 bits multiply exactly.
    q_head = q * 134217729.0 - (q * 134217729.0 - q)
    b_head = b * 134217729.0 - (b * 134217729.0 - b)
    q_tail, b_tail = q - q_head, b - b_head
    product = q * b
    error = ((q_head * b_head - product) + q_head * b_tail + q_tail * b_head) + q_tail * b_tail
    return q + ((((a - product) - error) + a_low) - q * b_low) / b


def compute_error_bound(squared_norm: Any, residual: Any, unit: Any, growth: Any) -> Any:
    """Return one row's term of the error bound on a squared distance from a rounded dot product.

    With a = â + δa, Cauchy-Schwarz gives 2|a·b − â·b̂| ≤ 2|δa||b| + 2|â||δb|, and
    2xy ≤ x²/unit + unit·y² splits that between the two rows, so an outlier loosens only its
    own bounds. `squared_norm` is at least |a|² and |â|², `residual` is |δa|², and `growth` covers
    float32 accumulation. The constant covers underflow.
    """
    return squared_norm * (unit + growth) + residual / unit + 1e-30


def apply_hilbert_step(x: Any, first_coordinate: Any, bit: Any) -> Any:
    """Apply one step of Skilling's Hilbert transform to `x` and `first_coordinate`."""
    low_bits = (1 << bit) - 1
    flip = 0 - ((x >> bit) & 1)
    swap = (first_coordinate ^ x) & low_bits & (flip ^ -1)
    return x ^ swap, first_coordinate ^ swap ^ (low_bits & flip)


def bound_candidate_margin(x: Any, pivot: Any, candidate: Any) -> Any:
    """Return an upper bound on (x − pivot)² − (x − candidate)², including rounding errors.

    It is convex in `x`, so its maximum over an interval is at an end point.
    """
    return (x - pivot) * (x - pivot) * 1.000000000001 - (x - candidate) * (x - candidate)
