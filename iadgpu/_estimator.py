"""Estimator base classes: input validation on any back end, saved state and class labels."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import Array, take_rows, to_host, to_host_if_array
from iadgpu._core.state import State, StateReader
from iadgpu._ops.validation import check_rows
from iadgpu._table import apply_schema, is_missing, read_table


class Estimator(BaseEstimator):
    """A scikit-learn estimator that takes arrays of any back end."""

    _fitted_marker: ClassVar[str]  # The attribute that a fit sets last.
    # The public fitted attributes that a class adds to those of its bases, each with a
    # specification for `StateReader`, or "derived" if `_import_state` builds it from other keys.
    _fitted_attributes: ClassVar[dict[str, str]] = {
        "n_features_in_": "int",
        "feature_names_in_": "any[d]?",
    }
    n_features_in_: int

    def __sklearn_is_fitted__(self) -> bool:
        # `n_features_in_` is set before the work starts, so it outlives a fit that fails.
        return hasattr(self, self._fitted_marker)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._accepts_sparse()
        return tags

    def _accepts_sparse(self) -> bool:
        """Return whether, with the current parameters, `X` may be a sparse matrix."""
        return False

    @classmethod
    def _collect_fitted_attributes(cls) -> dict[str, str]:
        """Merge the `_fitted_attributes` of the class and its bases, bases first."""
        tables = (vars(base).get("_fitted_attributes", {}) for base in reversed(cls.__mro__))
        return {name: spec for table in tables for name, spec in table.items()}

    def _export_state(self) -> State:
        """Return what `iadgpu.save` stores besides the parameters. Its keys are the file format."""
        specs = self._collect_fitted_attributes()
        return {key: x for key, x in vars(self).items() if specs.get(key, "derived") != "derived"}

    def _import_state(self, state: StateReader) -> None:
        """Validate the result of `_export_state`, and set the attributes of a fitted estimator."""
        for name, spec in self._collect_fitted_attributes().items():
            if spec != "derived" and (name in state or not spec.endswith("?")):
                setattr(self, name, state.read(name, spec))
            state.sizes.setdefault("d", self.n_features_in_)
        state.require(self.n_features_in_ > 0, "n_features_in_ must be positive")

    def _check_fitted(self) -> None:
        check_is_fitted(self)

    def _check_feature_names(self, X: Any, *, reset: bool) -> None:
        if reset:
            # An earlier fit does not match the new features.
            self.__dict__.pop(self._fitted_marker, None)
        else:
            self._check_fitted()
        if type(X) is not np.ndarray or hasattr(self, "feature_names_in_"):  # The search is slow.
            validate_data(self, X, reset=reset, skip_check_array=True, ensure_2d=False)

    def _check_feature_count(self, n_features: int, *, reset: bool) -> None:
        if reset:
            self.n_features_in_ = n_features
        elif n_features != self.n_features_in_:
            raise ValueError(
                f"X has {n_features} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )

    def _read_input(self, X: Any, read: Callable[[Any], Array], *, reset: bool) -> Array:
        """Return `read(X)`.

        Record the features of `X` if `reset`; otherwise check that they match.
        """
        # Names are checked first and the count last, so each error gets its most specific message.
        self._check_feature_names(X, reset=reset)
        rows = read(X)
        self._check_feature_count(rows.shape[1], reset=reset)
        return rows

    def _check_rows(
        self, context: ArrayContext, X: Any, *, reset: bool, allow_nan: bool = False
    ) -> Array:
        """Return `check_rows` of `X`, after recording (`reset`) or checking its features."""
        options = {"allow_nan": allow_nan, "allow_sparse": self._accepts_sparse()}
        return self._read_input(X, lambda X: check_rows(context, X, "X", **options), reset=reset)

    def _read_table(self, context: ArrayContext, X: Any, categorical: Any) -> Array:
        """Return the training table `X` as a matrix from `read_table`, and store its schema."""

        def read(X: Any) -> Array:
            X, self._schema = read_table(context, X, categorical)
            return X

        return self._read_input(X, read, reset=True)

    def _read_with_schema(self, context: ArrayContext, X: Any) -> Array:
        """Return the table `X` as a matrix, encoded with the schema from `fit`."""
        return self._read_input(X, lambda X: apply_schema(context, X, self._schema), reset=False)


class Classifier(ClassifierMixin, Estimator):
    """Base class of classifiers. `classes_` is a sorted host array of any dtype."""

    _fitted_attributes: ClassVar = {"classes_": "any[c]"}
    classes_: np.ndarray

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the weighted fraction of the rows of `X` whose prediction equals `y`."""
        predicted = to_host_if_array(self.predict(X))
        return accuracy_score(
            _to_host_labels(y), predicted, sample_weight=to_host_if_array(sample_weight)
        )

    def _decode_classes(self, context: ArrayContext, codes: Array) -> Array:
        """Return `classes_[codes]`: in the caller's array type if numeric, else on the host."""
        if self.classes_.dtype.kind in "biuf":
            return context.to_output(take_rows(context.to_device(self.classes_), codes))
        return self.classes_[to_host(codes)]


def make_host_generator(random_state: Any) -> np.random.Generator:
    """Return the generator of a fit, which draws on the host for every back end.

    As in scikit-learn, None draws from NumPy's global state, and an instance is advanced.
    """
    if isinstance(random_state, np.random.Generator):
        return random_state
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(check_random_state(random_state).randint(2**31 - 1, size=4))
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return np.random.default_rng(int(random_state))
    raise ValueError(
        "random_state must be None, an integer of at least 0, or a NumPy RandomState or "
        f"Generator; got {random_state!r}."
    )


def _to_host_labels(y: Any) -> Any:
    """Return `y` on the host. scikit-learn would convert pandas' nullable integers to float64."""
    y = to_host_if_array(y)
    if not isinstance(y, np.ndarray) and (values := np.asarray(y)).dtype.kind in "iu":
        return values
    return y


def compute_balanced_weights(
    codes: np.ndarray, n_classes: int, weights: np.ndarray | None
) -> np.ndarray:
    """Return the factor of each class under `class_weight="balanced"`, without rows of weight 0."""
    counts = np.bincount(codes if weights is None else codes[weights > 0], minlength=n_classes)
    return counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))


def check_targets(estimator: Estimator, y: Any, n_rows: int) -> np.ndarray:
    """Return `y` as a 1-D host array. Raise ValueError unless it has `n_rows` entries."""
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    y = column_or_1d(_to_host_labels(y), warn=True)
    if len(y) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but y has {len(y)}.")
    return y


def encode_classes(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes of the host array `y`, and each row's index among them."""
    if y.dtype.kind == "O" and (missing_rows := [i for i, v in enumerate(y) if is_missing(v)]):
        raise ValueError(f"y has a missing label at row {missing_rows[0]}.")
    if y.dtype.kind == "i" and len(y) and y.min() >= 0 and y.max() < len(y) // 4:
        is_present = np.bincount(y) > 0  # Linear time, where the general case sorts y.
        return np.flatnonzero(is_present).astype(y.dtype), (is_present.cumsum() - 1)[y]
    check_classification_targets(y)
    return np.unique(y, return_inverse=True)
