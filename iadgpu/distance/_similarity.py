"""Distances from a matrix of similarities."""

from typing import Any

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import OutputArray
from iadgpu._core.arrays import Array, as_float64, create_empty, get_namespace, to_host
from iadgpu._core.memory import get_row_slices
from iadgpu._core.validation import check_choice
from iadgpu.distance._inputs import check_pair

_ROUNDING = 1e-5  # Similarities often come from float32, whatever type they are stored in.


def similarity_to_distance(S: Any, method: str = "complement") -> OutputArray:
    """Turn similarities into distances for `metric="precomputed"`.

    Parameters
    ----------
    S : array (n, m)
        The similarities. The result is a new array of the same size.
    method : "complement" or "euclidean"
        "complement" gives 1 − s, for similarities of at most 1 such as correlations.
        "euclidean" gives √(s_ii + s_jj − 2·s_ij), the distance in the feature space of a square
        Gram matrix.

    Returns
    -------
    array (n, m)
        Float32 if `S` is float32 or narrower floats, and otherwise float64. A result that is
        negative within rounding error becomes 0.

    Raises
    ------
    ValueError
        If a result is negative by more than rounding error.

    Examples
    --------
    >>> from iadgpu.distance import similarity_to_distance
    >>> similarity_to_distance([[1.0, 0.75], [0.75, 1.0]]).tolist()
    [[0.0, 0.25], [0.25, 0.0]]
    """
    check_choice(method, "method", ("complement", "euclidean"))
    with ArrayContext(S) as context:
        xp, (S, _, dtype, _) = context.xp, check_pair(context, S, None, names="S")
        if method == "euclidean" and S.shape[0] != S.shape[1]:
            raise ValueError(f"S must be square for method 'euclidean', got shape {S.shape}.")
        diagonal = as_float64(xp.linalg.diagonal(S))
        out = create_empty(S, S.shape, dtype)
        for rows in get_row_slices(S, S.shape[0], 32 * S.shape[1]):
            block = as_float64(S[rows, :])
            if method == "complement":
                block = _subtract_from_maximum(xp.ones_like(block), block, rows.start, "1")
            else:
                mean = (diagonal[rows, None] + diagonal) / 2
                block = xp.sqrt(
                    2 * _subtract_from_maximum(mean, block, rows.start, "the mean of s_ii and s_jj")
                )
            out[rows, :] = xp.astype(block, dtype)
        return context.to_output(out)


def _subtract_from_maximum(
    maximum: Array, block: Array, first_row: int, maximum_name: str
) -> Array:
    """Return `maximum` − `block`, clipped at 0. Raise ValueError if it is clearly negative."""
    xp, difference = get_namespace(block), maximum - block
    rows, columns = xp.nonzero(difference < -_ROUNDING * xp.abs(maximum))
    if rows.shape[0]:
        row, column = first_row + int(to_host(rows[0])), int(to_host(columns[0]))
        raise ValueError(f"S exceeds {maximum_name} at row {row}, column {column}.")
    return xp.where(difference > 0, difference, 0.0)
