"""Recovery of integer counts from scaled weights, so that equal densities stay equal."""

from fractions import Fraction

from iadgpu._core.arrays import Array, get_namespace, to_host

_RELATIVE_TOLERANCE = 2.0**-50  # Covers the rounding of two weights, their ratio and a product.
_MAX_MIN_COUNT = 2**20  # For the lowest weight.
_MAX_COUNT = 2.0**44  # Above this, the tolerance approaches the distance between integers.


def reduce_to_counts(weights: Array) -> Array:
    """Return the lowest integers in the ratios of the positive float64 `weights`, as float64.

    Scaling rounds each weight, so that 0.1 + 0.2 no longer ties with 0.3. The counts 1, 2 and 3
    do, whatever the scale was. If the weights have no common divisor within the limits above,
    they are returned unchanged. There are at most 21 passes, and one for most integer weights.
    """
    xp = get_namespace(weights)
    min_weight, max_weight = to_host(xp.stack([xp.min(weights), xp.max(weights)])).tolist()
    min_count = 1
    while max_weight / min_weight * min_count <= _MAX_COUNT:
        counts = weights / min_weight * float(min_count)
        rounded = xp.round(counts)
        is_fractional = xp.abs(counts - rounded) > _RELATIVE_TOLERANCE * counts
        count = float(to_host(xp.min(xp.where(is_fractional, counts, xp.inf))))
        if count == float("inf"):
            return rounded
        fraction = Fraction(count).limit_denominator(_MAX_MIN_COUNT // min_count)
        if fraction.denominator == 1 or abs(fraction - count) > _RELATIVE_TOLERANCE * count:
            break
        min_count *= fraction.denominator
    return weights
