"""The support vector classifier."""

import warnings
from collections.abc import Callable
from copy import copy
from functools import partial
from itertools import combinations
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.array_types import OutputArray
from iadgpu._core.arrays import (
    Array,
    as_float64,
    asarray_like,
    take_rows,
    to_host,
    to_host_if_array,
)
from iadgpu._core.config import applies_n_jobs
from iadgpu._core.memory import get_cache_bytes
from iadgpu._core.sparse import SparseRows, is_sparse, match_format
from iadgpu._core.state import State, StateReader
from iadgpu._core.validation import check_choice, check_integer, check_number
from iadgpu._estimator import Classifier, check_targets, compute_balanced_weights, encode_classes
from iadgpu._ops.matrices.gram import KERNELS, make_kernel_spec
from iadgpu._ops.stream import supports_streaming
from iadgpu._ops.validation import check_weights
from iadgpu.svm import _kernel_kinds as kinds
from iadgpu.svm._copies import solve_distinct
from iadgpu.svm._decision import compute_ovr_scores, get_dense_multipliers, iter_pair_decisions
from iadgpu.svm._grams import Kernel
from iadgpu.svm._hard_margin import solve_hard_margin
from iadgpu.svm._probability import compute_probabilities, fit_sigmoids
from iadgpu.svm._solver import Solution, Solver
from iadgpu.svm._state import export_solution, import_solution
from iadgpu.svm._votes import compute_normals, count_votes
from iadgpu.svm._warm_start import make_initializer


class SVC(Classifier):
    """A support vector classifier, solved by the incremental active set method (INCAS).

    It has the parameters, layouts and signs of scikit-learn's, and computes in float64. Several
    classes are decided by a vote of all pairs. No n × n matrix is needed.

    Parameters
    ----------
    C : float, default=1
        With `inf`, the hard margin; `fit` raises ValueError if the classes are not separable.
    kernel : str or callable, default="rbf"
        "linear", "poly", "rbf", "sigmoid", "laplacian", "precomputed", or a function of two sets
        of rows that returns their Gram matrix. If `X` is not a matrix of numbers, the function is
        called once on all of `X`, which takes n × n memory, and the model keeps `X`.
    degree : int, default=3
    gamma : "scale", "auto" or float, default="scale"
        "scale" is 1 / (d · X.var()) over the rows of positive weight, and "auto" is 1 / d.
    coef0 : float, default=0
    tol : float, default=1e-3
        The largest violation of the KKT conditions that is accepted. With at most 512 free
        multipliers, the solver continues to the exact optimum.
    class_weight : dict or "balanced", optional
        Multiplies C for each class.
    cache_size : float, optional
        Megabytes for Gram rows and factors. The default is a quarter of the free memory. The
        `memory_limit` setting caps either.
    max_iter : int, default=-1
        Maximum solver steps per pair of classes. -1 means 100,000 plus 2,000 per row.
    shrinking : bool, default=True
        Whether to temporarily exclude rows that are far from violating the KKT conditions.
    decision_function_shape : "ovr" or "ovo", default="ovr"
    break_ties : bool, default=False
        Whether tied votes go to the greater decision value, rather than the first class.
    warm_start : bool, default=False
        Whether `fit` starts from the previous multipliers, if the labels are the same.
    probability : bool, default=False
        Whether `fit` also calibrates `predict_proba`, by five more fits on cross-validation folds.
    verbose : bool, default=False
        Whether `fit` draws a progress bar.
    random_state
        Has no effect, as the solver draws no random numbers.

    Attributes
    ----------
    classes_, class_weight_, n_support_ : NumPy arrays (k,)
    support_ : (n_SV,) int32, grouped by class
    support_vectors_ : (n_SV, d) float64
    dual_coef_ : (k − 1, n_SV)
    intercept_ : (pairs,)
    coef_ : (pairs, d), for the linear kernel
    kkt_violation_ : float
        The largest over all pairs.
    objective_ : float
        The minimised dual, ½·ΣΣ λλyyK − Σλ, summed over the pairs.
    n_iter_ : NumPy array (pairs,)
    gamma_ : float

    References
    ----------
    K. Scheinberg, "An efficient implementation of an active set method for SVMs", JMLR 7, 2006.

    Examples
    --------
    >>> from iadgpu.svm import SVC
    >>> model = SVC(kernel="linear").fit([[0.0], [1.0], [3.0], [4.0]], ["a", "a", "b", "b"])
    >>> model.support_.tolist(), model.predict([[1.5], [2.5]]).tolist()
    ([1, 2], ['a', 'b'])
    """

    _fitted_marker = "dual_coef_"
    _fitted_attributes: ClassVar = {
        "class_weight_": "any[c]",
        "n_support_": "int[c]",
        "support_": "int[m]",
        "support_vectors_": "rows[vectors,features]",
        "dual_coef_": "rows[rows,m]",
        "intercept_": "finite[pairs]",
        "kkt_violation_": "float",
        "objective_": "float",
        "n_iter_": "int[pairs]",
        "gamma_": "float?",
    }

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        class_weight: Any = None,
        cache_size: float | None = None,
        max_iter: int = -1,
        shrinking: bool = True,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        warm_start: bool = False,
        probability: bool = False,
        verbose: bool = False,
        random_state: Any = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.class_weight = class_weight
        self.cache_size = cache_size
        self.max_iter = max_iter
        self.shrinking = shrinking
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.warm_start = warm_start
        self.probability = probability
        self.verbose = verbose
        self.random_state = random_state

    @applies_n_jobs
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to `X` (n, d), or its Gram matrix, and labels `y`. A row's weight multiplies C."""
        tol = check_number(self.tol, "tol", positive=True)
        if not callable(self.kernel):
            check_choice(self.kernel, "kernel", (*KERNELS, "precomputed"))
        check_choice(self.decision_function_shape, "decision_function_shape", ("ovr", "ovo"))
        max_steps = None if self.max_iter == -1 else check_integer(self.max_iter, "max_iter", 0)
        megabytes = self.cache_size
        cache_bytes = None if megabytes is None else 2**20 * check_number(megabytes, "cache_size")
        previous = (
            self._get_previous_multipliers()
            if self.warm_start and self.__sklearn_is_fitted__()
            else None
        )
        with ArrayContext(X) as context:
            has_objects = callable(self.kernel) and not kinds.is_numeric_matrix(X)
            self._object_kernel = (self.kernel, copy(X)) if has_objects else None
            X = self._read_rows(context, X, reset=True)
            order, sizes, costs = self._prepare_problem(context, y, sample_weight, X.shape[0])
            kernel, rows = self._make_training_kernel(context, X, order)
            make_solver = partial(
                Solver, tol=tol, max_steps=max_steps, shrinking=bool(self.shrinking)
            )
            n_bytes = get_cache_bytes(X, cache_bytes)

            def solve_rows(indices: np.ndarray, previous: Any = None) -> list[Solution]:
                """Train on the rows at the increasing `indices`."""
                counts = np.diff(np.searchsorted(indices, np.cumsum(sizes)), prepend=0)
                part = (
                    rows
                    if len(indices) == len(order)
                    else take_rows(rows, asarray_like(X, indices))
                )
                get_initial_beta = make_initializer(previous, order[indices], counts)

                def solve_with(costs: np.ndarray) -> list[Solution]:
                    return solve_distinct(
                        kernel, part, counts, costs, get_initial_beta, make_solver, n_bytes
                    )

                if np.isinf(self.C):
                    return solve_hard_margin(kernel, part, solve_with)
                return solve_with(costs[indices])

            solutions = solve_rows(np.arange(len(order)), previous)
            self._sigmoids = (
                fit_sigmoids(kernel, rows, sizes, solve_rows) if self.probability else None
            )
            self._store_solutions(context, X, rows, order, sizes, solutions)
        if self.kkt_violation_ > tol:
            message = _format_convergence_warning(
                self.kkt_violation_, tol, any(s.reached_max_iter for s in solutions)
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    @supports_streaming
    def decision_function(self, X: Any) -> OutputArray:
        """Return float64 decision values: (n,) for two classes, positive for `classes_[1]`.

        With more classes, "ovo" gives one column per pair, positive for its first class. "ovr"
        gives each class's vote count plus its summed values scaled into (−1/3, 1/3).
        """
        with ArrayContext(X) as context:
            blocks = iter_pair_decisions(self, context, self._read_rows(context, X, reset=False))
            if len(self.classes_) == 2:
                blocks = (-values[:, 0] for values in blocks)
            elif self.decision_function_shape == "ovr":
                blocks = (compute_ovr_scores(values, len(self.classes_)) for values in blocks)
            return context.to_output(context.xp.concat(list(blocks)))

    @supports_streaming
    def predict(self, X: Any) -> OutputArray:
        """Return the class with the most pairwise votes. Non-numeric labels are a NumPy array."""
        with ArrayContext(X) as context:
            blocks = iter_pair_decisions(self, context, self._read_rows(context, X, reset=False))
            k = len(self.classes_)
            scores = (
                compute_ovr_scores(v, k) if self.break_ties else count_votes(v, k)[0]
                for v in blocks
            )
            return self._decode_classes(
                context, context.xp.concat([context.xp.argmax(s, axis=1) for s in scores])
            )

    @available_if(lambda self: self.probability)
    @supports_streaming
    def predict_proba(self, X: Any) -> OutputArray:
        """Return class probabilities (n, k). Near a boundary the largest may not be `predict`."""
        with ArrayContext(X) as context:
            blocks = iter_pair_decisions(self, context, self._read_rows(context, X, reset=False))
            if (sigmoids := self._sigmoids) is None:
                raise NotFittedError(
                    "predict_proba is not available when fitted with probability=False."
                )
            parts = [
                compute_probabilities(to_host(x), sigmoids, len(self.classes_)) for x in blocks
            ]
            return context.to_output(context.to_device(np.concatenate(parts), "probabilities"))

    @available_if(lambda self: self.probability)
    def predict_log_proba(self, X: Any) -> OutputArray:
        """Return the logarithm of `predict_proba`."""
        with ArrayContext(X) as context:
            probabilities = context.to_device(self.predict_proba(X), "probabilities")
            return context.to_output(context.xp.log(probabilities))

    @property
    def coef_(self) -> OutputArray:
        """The normal vector Σ λ·y·x of each pair's hyperplane. Linear kernel only."""
        check_is_fitted(self)
        if self._hyperplanes is None:
            raise AttributeError("coef_ is only available when using a linear kernel")
        return self._coef

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    def _accepts_sparse(self) -> bool:
        return self.kernel != "precomputed"

    def _read_rows(self, context: ArrayContext, X: Any, *, reset: bool) -> Array:
        """Return validated rows. For a kernel on objects, they are those of its Gram matrix."""
        if not reset:
            self._check_fitted()
        if self._object_kernel is not None:
            X = kinds.compute_object_gram(
                context, self._object_kernel[0], X, self._object_kernel[1]
            )
        return self._check_rows(context, X, reset=reset)

    def _prepare_problem(
        self, context: ArrayContext, y: Any, sample_weight: Any, n: int
    ) -> tuple[np.ndarray, ...]:
        """Return the indices of the weighted rows sorted by class, the class sizes and their C."""
        y = check_targets(self, y, n)
        classes, codes = encode_classes(y)
        factors = np.ones(len(classes))
        weights = to_host_if_array(check_weights(context, sample_weight, n))
        if self.class_weight == "balanced":
            factors = compute_balanced_weights(codes, len(classes), weights)
        elif self.class_weight is not None:
            factors = compute_class_weight(self.class_weight, classes=classes, y=y)
        if not (np.isfinite(factors) & (factors >= 0)).all():
            raise ValueError(
                f"class_weight must be finite and not negative, got {self.class_weight}."
            )
        C = check_number(self.C, "C", positive=True, finite=False)
        costs = (1.0 if np.isinf(C) else C) * factors[codes]
        costs = costs if weights is None else costs * weights
        order = np.flatnonzero(costs)
        order = order[np.argsort(codes[order], kind="stable")]
        present, sizes = np.unique(codes[order], return_counts=True)
        if len(present) < 2:
            raise ValueError(f"y needs two classes with weight, but it has {len(present)} class.")
        self.classes_, self.class_weight_ = classes[present], factors[present]
        return order, sizes, costs[order]

    def _make_training_kernel(
        self, context: ArrayContext, X: Array, order: np.ndarray
    ) -> tuple[Kernel, Array]:
        """Return the kernel and its training inputs, and store what prediction needs."""
        self._fitted_kernel = "precomputed" if self._object_kernel else self.kernel
        self._kernel_spec = self._origin = None
        if self._fitted_kernel == "precomputed":
            kinds.check_gram(X)
            return kinds.make_precomputed_kernel(X), asarray_like(X, order)
        rows = take_rows(X, asarray_like(X, order))
        if not callable(self.kernel):
            self.gamma_ = kinds.resolve_gamma(self.gamma, X if len(order) == X.shape[0] else rows)
            self._kernel_spec = make_kernel_spec(self.kernel, self.gamma_, self.degree, self.coef0)
        if self.kernel == "linear" and is_sparse(rows):
            self._origin = np.zeros(rows.shape[1])
        elif self.kernel == "linear":  # As Σβ = 0, centring only reduces the rounding error.
            rows = context.xp.astype(rows, context.xp.float64, copy=False)
            self._origin = to_host(context.xp.mean(rows, axis=0))
            rows -= asarray_like(rows, self._origin)
        return self._make_kernel(context, X), rows

    def _make_kernel(self, context: ArrayContext, X: Array) -> Kernel:
        if self._kernel_spec is not None:
            return kinds.make_named_kernel(
                self._kernel_spec, X, is_linear=self._origin is not None and not is_sparse(X)
            )
        return (
            kinds.make_callable_kernel(self._fitted_kernel, context)
            if callable(self._fitted_kernel)
            else kinds.make_precomputed_kernel(X)
        )

    def _store_solutions(
        self,
        context: ArrayContext,
        X: Array,
        rows: Array,
        order: np.ndarray,
        sizes: np.ndarray,
        solutions: list[Solution],
    ) -> None:
        k, ends = len(sizes), np.cumsum(sizes)
        multipliers = np.zeros((k - 1, len(order)))
        for (a, b), solution in zip(combinations(range(k), 2), solutions, strict=True):
            multipliers[b - 1, ends[a] - sizes[a] : ends[a]] = solution.beta[: sizes[a]]
            multipliers[a, ends[b] - sizes[b] : ends[b]] = solution.beta[sizes[a] :]
        support_positions = np.flatnonzero(multipliers.any(axis=0))
        self.n_support_ = np.diff(np.searchsorted(support_positions, [0, *ends])).astype(np.int32)
        self.n_iter_ = np.array([solution.steps for solution in solutions])
        self.kkt_violation_ = max(solution.violation for solution in solutions)
        self.objective_ = sum(solution.objective for solution in solutions)
        self._training_layout = order, sizes
        sign = -1 if k == 2 else 1  # scikit-learn negates binary problems.
        # C order, as in a loaded model, since BLAS rounds the two layouts differently.
        dual_coef = asarray_like(X, sign * multipliers.take(support_positions, axis=1))
        intercepts = sign * np.array([solution.intercept for solution in solutions])
        self._hyperplanes = None
        if self._origin is not None:
            vectors = take_rows(rows, asarray_like(X, support_positions))
            normals = compute_normals(vectors, dual_coef, self.n_support_)
            self._hyperplanes, self._coef = (
                (to_host(normals), intercepts),
                context.to_output(match_format(normals.T, X)),
            )
            intercepts = intercepts - self._origin @ self._hyperplanes[0]
        support = asarray_like(X, order[support_positions].astype(np.int32))
        vectors = X[:0, :0] if self._fitted_kernel == "precomputed" else take_rows(X, support)
        vectors = (
            vectors.with_values(as_float64(vectors.values))
            if isinstance(vectors, SparseRows)
            else as_float64(vectors)
        )
        self.support_, self.support_vectors_ = (
            context.to_output(support),
            context.to_output(vectors),
        )
        self.intercept_ = context.to_output(asarray_like(X, intercepts))
        self.dual_coef_ = context.to_output(match_format(dual_coef, X))

    def _export_state(self) -> State:
        return super()._export_state() | export_solution(self)

    def _import_state(self, state: StateReader) -> None:
        super()._import_state(state)
        import_solution(self, state)

    def _get_previous_multipliers(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the previous fit's row order, class sizes and multiplier magnitudes."""
        order, sizes = self._training_layout
        magnitudes = np.zeros((len(sizes) - 1, order.max() + 1))
        magnitudes[:, to_host(self.support_)] = np.abs(to_host(get_dense_multipliers(self)))
        return order, sizes, magnitudes[:, order]


def _format_convergence_warning(violation: float, tol: float, reached_max_iter: bool) -> str:
    cause = (
        "at its limit of steps" if reached_max_iter else "where float64 rounding prevents progress"
    )
    return (
        f"The solver stopped {cause}, with a KKT violation of {violation:.3g} above tol={tol:g}. "
        "Scale the features, lower C, or raise tol or max_iter."
    )
