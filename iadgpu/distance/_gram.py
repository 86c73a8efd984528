"""Gram matrices of the usual kernels."""

from typing import Any

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import OutputArray
from iadgpu._core.config import applies_n_jobs
from iadgpu._core.validation import check_choice
from iadgpu._ops.matrices.gram import KERNELS, make_kernel_spec
from iadgpu._ops.matrices.sparse import create_pairwise_columns
from iadgpu.distance._inputs import check_matrix_memory, check_pair


@applies_n_jobs
def gram(
    X: Any,
    Y: Any = None,
    kernel: str = "linear",
    *,
    gamma: float | None = None,
    degree: int = 3,
    coef0: float = 1.0,
    n_jobs: int | None = None,
) -> OutputArray:
    """Compute the kernel matrix between the rows of `X` and the rows of `Y`.

    Parameters
    ----------
    X : array (n, d), or a stack of batches (b, n, d)
    Y : array (m, d) or (b, m, d), default X
    kernel : str
        "linear": x·y. "poly" or "polynomial": (gamma·x·y + coef0) ** degree.
        "sigmoid": tanh(gamma·x·y + coef0). "rbf": exp(−gamma·‖x − y‖²).
        "laplacian": exp(−gamma·‖x − y‖₁).
    gamma : float, default 1/d
    degree : int, default 3
    coef0 : float, default 1.0
    n_jobs : int or None
        The number of CPU threads. None uses the `threads` setting.

    Returns
    -------
    array (n, m) or (b, n, m)
        Float32 if the input is float32 or narrower floats, and otherwise float64. Under "rbf"
        and "laplacian", equal rows give exactly 1. The matrix takes 4 or 8 bytes per element.

    Raises
    ------
    MemoryError
        Before any work, if the matrix cannot fit or exceeds the `memory_limit` setting.

    Examples
    --------
    >>> from iadgpu.distance import gram
    >>> gram([[1.0, 0.0], [1.0, 2.0]], kernel="poly", gamma=1, degree=2).tolist()
    [[4.0, 4.0], [4.0, 36.0]]
    """
    check_choice(kernel, "kernel", KERNELS)
    with ArrayContext(X) as context:
        pair = check_pair(context, X, Y, allow_batches=True, allow_sparse=True)
        gamma = 1 / pair.X.shape[-1] if gamma is None else gamma
        metric_spec, epilogue = make_kernel_spec(kernel, gamma, degree, coef0)
        check_matrix_memory(context, pair, "Pass a slice of X at a time.")
        columns = create_pairwise_columns(
            pair.X if pair.Y is None else pair.Y, metric_spec, epilogue, pair.dtype
        )
        return context.to_output(columns.compute_matrix(pair.X))
