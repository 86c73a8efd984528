"""Z-scores and range scaling."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import OutputArray
from iadgpu._core.arrays import Array
from iadgpu._core.validation import check_choice, check_integer
from iadgpu._ops.reductions.moments import (
    ColumnMoments,
    compute_moments,
    merge_moments,
    rescale_columns,
)
from iadgpu._ops.stream import map_rows, supports_streaming
from iadgpu._ops.validation import check_rows, get_result_dtype
from iadgpu.preprocessing._base import Transformer


class Standardizer(OneToOneFeatureMixin, Transformer):
    """Standardise each column as (x − `offset_`) / `scale_`.

    A constant column becomes 0, and any other is scaled however small its variance. NaN is
    ignored in `fit`, and stays NaN.

    Parameters
    ----------
    method : {"zscore", "range"}, default="zscore"
        Mean 0 and deviation 1, or from 0 to 1.
    ddof : int, default=1
        The deviation divides by n − ddof, as statistical packages do. scikit-learn's has 0.

    Attributes
    ----------
    mean_, offset_, scale_ : NumPy arrays (d,)

    Examples
    --------
    >>> from iadgpu.preprocessing import Standardizer
    >>> Standardizer().fit_transform([[1], [3], [5]]).ravel()
    array([-1.,  0.,  1.])
    """

    _fitted_marker = "scale_"
    _fitted_attributes: ClassVar = {
        "mean_": "finite[d]",
        "offset_": "finite[d]",
        "scale_": "finite[d]",
    }

    def __init__(self, method: str = "zscore", *, ddof: int = 1) -> None:
        self.method = method
        self.ddof = ddof

    def fit(self, X: Any, y: Any = None) -> Self:
        """Measure the columns of `X` (n, d). `y` is ignored."""
        check_choice(self.method, "method", ("zscore", "range"))
        ddof = check_integer(self.ddof, "ddof", 0)
        with ArrayContext(X) as context:

            def measure_block(rows: Any) -> ColumnMoments:
                return compute_moments(self._check_rows(context, rows, reset=True, allow_nan=True))

            moments = merge_moments(map_rows(context, X, measure_block))
        self.mean_ = moments.mean
        self.offset_, self.scale_ = compute_scaling(moments, self.method, ddof)
        return self

    @supports_streaming
    def transform(self, X: Any) -> OutputArray:
        """Return the scaled rows (n, d)."""
        return self._rescale_rows(X, inverse=False)

    @supports_streaming
    def inverse_transform(self, X: Any) -> OutputArray:
        """Return scaled rows, such as cluster centres, in the original units."""
        return self._rescale_rows(X, inverse=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _rescale_rows(self, X: Any, *, inverse: bool) -> Array:
        with ArrayContext(X) as context:
            self._check_fitted() if inverse else self._check_feature_names(X, reset=False)
            rows = check_rows(context, X, allow_nan=True)
            self._check_feature_count(rows.shape[1], reset=False)
            dtype = get_result_dtype(X, rows)
            return context.to_output(
                rescale_columns(rows, self.offset_, self.scale_, dtype, inverse=inverse)
            )


def compute_scaling(
    moments: ColumnMoments, method: str, ddof: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the offset and scale of each column: by range for "range", else for z-scores."""
    if method == "range":
        offset, scale = moments.low, moments.high - moments.low
    else:
        factors = np.sqrt(moments.valid_count / np.maximum(moments.valid_count - ddof, 1))
        offset, scale = moments.mean, moments.deviation * factors
    return offset, np.where(scale > 0, scale, 1.0)
