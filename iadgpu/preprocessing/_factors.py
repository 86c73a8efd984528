"""Factor analysis by principal components of the correlation matrix."""

from dataclasses import dataclass
from operator import isub
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import chdtrc
from sklearn.base import ClassNamePrefixFeaturesOutMixin

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import OutputArray
from iadgpu._core.state import StateReader
from iadgpu._core.validation import check_choice, check_integer
from iadgpu._ops.reductions.scatter_matrix import (
    center_scatter_matrix,
    compute_scatter_matrix,
    estimate_center,
)
from iadgpu._ops.rowwise import map_rows_float64
from iadgpu._ops.stream import map_rows, supports_streaming
from iadgpu._ops.validation import get_result_dtype
from iadgpu._record import Record
from iadgpu.preprocessing._base import Transformer
from iadgpu.preprocessing._varimax import varimax

_RANK_TOLERANCE = 1e-12  # Relative to the largest eigenvalue.


@dataclass(frozen=True, repr=False, eq=False)
class FactorSummary(Record):
    """The result of `PrincipalFactors.summary`, with a row for each feature.

    Attributes
    ----------
    feature : str array
    loadings : float64 array of shape (d, n_factors)
    communality, adequacy : float64 arrays
        The explained variance and the KMO measure of each feature.
    explained : float
        The fraction of the total variance that the factors explain.
    kmo, bartlett_statistic, bartlett_df, bartlett_pvalue
        As in `PrincipalFactors`.

    Examples
    --------
    >>> from iadgpu.preprocessing import PrincipalFactors
    >>> X = [[1, 2], [2, 1], [3, 4], [4, 3]]
    >>> PrincipalFactors().fit(X).summary().communality
    array([0.8, 0.8])
    """

    feature: np.ndarray
    loadings: np.ndarray
    communality: np.ndarray
    adequacy: np.ndarray
    explained: float
    kmo: float
    bartlett_statistic: float
    bartlett_df: int
    bartlett_pvalue: float

    def columns(self) -> dict[str, Any]:
        factors = {f"factor {j + 1}": column for j, column in enumerate(self.loadings.T)}
        return {"feature": self.feature} | factors | super().columns()


class PrincipalFactors(ClassNamePrefixFeaturesOutMixin, Transformer):
    """Principal components of the correlation matrix, rotated by varimax.

    Factors are sorted by the variance that they explain, and signed so that their loadings have
    a positive sum. A constant column has loadings of 0, and takes no part in the tests.

    Parameters
    ----------
    n_factors : int, optional
        By default those with an eigenvalue above 1, and at least one.
    rotation : "varimax" or None, default="varimax"

    Attributes
    ----------
    loadings_, unrotated_loadings_ : (d, n_factors)
        The correlations of features with factors. All attributes are on the host.
    eigenvalues_ : (d,)
    explained_variance_, explained_variance_ratio_ : (n_factors,)
        After the rotation.
    communalities_ : (d,)
    score_weights_ : (d, n_factors)
        Z-scores times these are the factor scores.
    kmo_ : float, and kmo_per_feature_ : (d,)
        Kaiser, Meyer and Olkin's adequacy. If the correlation matrix is singular, its
        pseudo-inverse is used; with no correlation at all it is 0.5.
    bartlett_statistic_, bartlett_df_, bartlett_pvalue_
        The test that no features are correlated; inf and 0 for a singular matrix.
    mean_, scale_ : (d,)
    n_factors_ : int

    Examples
    --------
    >>> from iadgpu.preprocessing import PrincipalFactors
    >>> X = [[1, 2], [2, 1], [3, 4], [4, 3]]
    >>> PrincipalFactors().fit(X).loadings_.round(3).tolist()
    [[0.894], [0.894]]
    """

    _fitted_marker = "loadings_"
    _fitted_attributes: ClassVar = {
        "mean_": "finite[d]",
        "scale_": "finite[d]",
        "loadings_": "finite[d,k]",
        "unrotated_loadings_": "float[d,k]",
        "score_weights_": "finite[d,k]",
        "eigenvalues_": "float[d]",
        "explained_variance_": "float[k]",
        "explained_variance_ratio_": "float[k]",
        "communalities_": "float[d]",
        "kmo_": "float",
        "kmo_per_feature_": "float[d]",
        "bartlett_statistic_": "float",
        "bartlett_df_": "int",
        "bartlett_pvalue_": "float",
        "n_factors_": "int",
    }

    def __init__(self, n_factors: int | None = None, *, rotation: str | None = "varimax") -> None:
        self.n_factors = n_factors
        self.rotation = rotation

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the factors of `X` (n, d), in one pass. `y` is ignored."""
        requested_count = (
            None if self.n_factors is None else check_integer(self.n_factors, "n_factors")
        )
        if self.rotation is not None:
            check_choice(self.rotation, "rotation", ("varimax",))
        n, R = self._compute_correlations(X)
        eigenvalues, eigenvectors = (x[..., ::-1] for x in np.linalg.eigh(R))
        eigenvalues = np.where(eigenvalues > _RANK_TOLERANCE * eigenvalues[0], eigenvalues, 0.0)
        k = requested_count or max(1, int(np.count_nonzero(eigenvalues > 1 + 1e-9)))
        if k > (rank := np.count_nonzero(eigenvalues)):
            raise ValueError(
                f"n_factors={k}, but the {n} sample(s) of {len(R)} feature(s) vary in only {rank} "
                "directions."
            )
        self.unrotated_loadings_ = loadings = _sort_and_sign(
            eigenvectors[:, :k] * np.sqrt(eigenvalues[:k])
        )
        loadings = _sort_and_sign(varimax(loadings)[0]) if self.rotation else loadings
        inverse = (eigenvectors[:, :rank] / eigenvalues[:rank]) @ eigenvectors[:, :rank].T
        self.eigenvalues_, self.n_factors_, self.score_weights_ = eigenvalues, k, inverse @ loadings
        self.explained_variance_, self.communalities_ = ((loadings**2).sum(axis=i) for i in (0, 1))
        self.explained_variance_ratio_ = self.explained_variance_ / np.trace(R)
        self._compute_adequacy_tests(n, R, inverse)
        self.loadings_ = loadings
        return self

    @supports_streaming
    def transform(self, X: Any) -> OutputArray:
        """Return factor scores (n, n_factors), uncorrelated z-scores on the fitted rows."""
        with ArrayContext(X) as context:
            rows = self._check_rows(context, X, reset=False)
            mean, weights = (
                context.to_device(self.mean_),
                context.to_device(self.score_weights_ / self.scale_[:, None]),
            )
            dtype = get_result_dtype(X, rows)
            scores = map_rows_float64(
                rows, self.n_factors_, dtype, lambda x: isub(x, mean) @ weights, is_product=True
            )
            return context.to_output(scores)

    def summary(self) -> FactorSummary:
        """Return the loadings, communalities and tests as a `FactorSummary`."""
        self._check_fitted()
        names = getattr(self, "feature_names_in_", [f"x{j}" for j in range(len(self.mean_))])
        by_feature = np.array(names), self.loadings_, self.communalities_, self.kmo_per_feature_
        test = self.bartlett_statistic_, self.bartlett_df_, self.bartlett_pvalue_
        return FactorSummary(*by_feature, self.explained_variance_ratio_.sum(), self.kmo_, *test)

    @property
    def _n_features_out(self) -> int:
        return self.n_factors_

    def _import_state(self, state: StateReader) -> None:
        super()._import_state(state)
        state.require(self.n_factors_ == state.sizes["k"], "n_factors_ must match loadings_")

    def _compute_correlations(self, X: Any) -> tuple[int, np.ndarray]:
        origin, total = None, 0.0

        def add_block(rows: Any) -> None:
            nonlocal origin, total
            rows = self._check_rows(context, rows, reset=True)
            origin = estimate_center(rows) if origin is None else origin
            total = total + compute_scatter_matrix(rows, origin)

        with ArrayContext(X) as context:
            map_rows(context, X, add_block)
        n, offset, S = center_scatter_matrix(np.asarray(total))
        norms = np.sqrt(np.maximum(np.diag(S), 0))
        self.mean_, scales = origin + offset, np.where(norms > 0, norms, 1.0)
        self.scale_ = np.where(norms > 0, norms / np.sqrt(max(n - 1, 1)), 1.0)
        return n, S / scales / scales[:, None]

    def _compute_adequacy_tests(self, n: int, R: np.ndarray, inverse: np.ndarray) -> None:
        is_variable = np.diag(R) > 0
        scales, d = np.sqrt(np.where(is_variable, np.diag(inverse), np.inf)), int(is_variable.sum())
        simple, partial = (
            M**2 * (1 - np.eye(len(R))) for M in (R, inverse / scales / scales[:, None])
        )
        simple, combined = simple.sum(axis=0), (simple + partial).sum(axis=0)
        self.kmo_per_feature_ = np.divide(
            simple, combined, out=np.full(len(R), 0.5), where=combined > 1e-24
        )
        self.kmo_ = float(simple.sum() / combined.sum()) if combined.sum() > 1e-24 else 0.5
        eigenvalues, self.bartlett_df_ = self.eigenvalues_[:d], d * (d - 1) // 2
        chi2 = (
            max(0, (2 * d + 11 - 6 * n) / 6 * np.log(eigenvalues).sum())
            if eigenvalues.all()
            else np.inf
        )
        self.bartlett_statistic_ = float(chi2)
        self.bartlett_pvalue_ = float(chdtrc(self.bartlett_df_, chi2)) if d > 1 else 1.0


def _sort_and_sign(loadings: np.ndarray) -> np.ndarray:
    loadings = loadings[:, np.argsort(-(loadings**2).sum(axis=0).round(10), kind="stable")]
    return loadings * np.where(loadings.sum(axis=0) < 0, -1, 1)
