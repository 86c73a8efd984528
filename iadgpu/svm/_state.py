"""The saved state of an `SVC`, beyond its public fitted attributes."""

from typing import Any

import numpy as np

from iadgpu._core.sparse import is_sparse
from iadgpu._core.state import State, StateReader
from iadgpu._core.validation import check_choice
from iadgpu._ops.matrices.gram import KERNELS, make_kernel_spec
from iadgpu.svm._decision import get_dense_multipliers


def export_solution(model: Any) -> State:
    """Return the kernel, training layout, hyperplanes and sigmoids of a fitted `SVC`."""
    kernel: State = {"name": (model._object_kernel or [model._fitted_kernel])[0]}
    training_indices, class_counts = model._training_layout
    if model._fitted_kernel in ("poly", "polynomial", "sigmoid"):
        assert model._kernel_spec
        epilogue = model._kernel_spec[1]  # The parameters may have been set again since the fit.
        kernel |= {"coef0": epilogue.offset}
        kernel |= {} if model._fitted_kernel == "sigmoid" else {"degree": epilogue.constant}
    state = {
        "kernel": kernel,
        "training_indices": training_indices,
        "class_counts": class_counts,
    }
    if model._hyperplanes is not None:
        normals, intercepts = model._hyperplanes
        state["hyperplanes"] = {
            "origin": model._origin,
            "normals": normals,
            "intercepts": intercepts,
        }
    state |= {} if model._sigmoids is None else {"sigmoids": model._sigmoids}
    return state


def import_solution(model: Any, state: StateReader) -> None:
    """Validate and restore what `export_solution` wrote. The fitted attributes are already set."""
    class_count, vector_count = state.sizes["c"], state.sizes["m"]
    state.require(
        class_count == state.sizes["rows"] + 1 > 1
        and state.sizes["pairs"] == class_count * (class_count - 1) // 2,
        "the shapes of dual_coef_ and intercept_ must match classes_",
    )
    state.require(
        model.n_support_.min() >= 0 and model.n_support_.sum() == vector_count,
        "n_support_ must sum to the length of support_",
    )
    model._training_layout = (
        state.read("training_indices", "int[n]"),
        state.read("class_counts", "int[c]"),
    )
    multipliers = get_dense_multipliers(model)
    is_valid = multipliers.dtype == np.float64 and np.isfinite(multipliers).all()
    state.require(is_valid, "dual_coef_ must be finite float64")
    model._sigmoids = state.read("sigmoids", "finite[pairs,2]?")
    kernel = state.read_section("kernel")
    model._fitted_kernel = check_choice(
        kernel.read("name", "str"), "kernel", (*KERNELS, "precomputed")
    )
    model._kernel_spec = model._origin = model._hyperplanes = model._object_kernel = None
    if model._fitted_kernel == "precomputed":
        is_column = (model.support_ >= 0) & (model.support_ < model.n_features_in_)
        state.require(is_column.all(), "support_ must be below n_features_in_")
        return
    shape = vector_count, model.n_features_in_
    state.require(
        model.support_vectors_.shape == shape, f"support_vectors_ must have shape {shape}"
    )
    values = (
        model.support_vectors_.data if is_sparse(model.support_vectors_) else model.support_vectors_
    )
    state.require(np.isfinite(values).all(), "support_vectors_ must be finite")
    degree, coef0 = kernel.read("degree", "int?"), kernel.read("coef0", "float?")
    model._kernel_spec = make_kernel_spec(
        model._fitted_kernel, model.gamma_, degree or 0, coef0 or 0
    )
    if model._fitted_kernel == "linear":
        hyperplanes = state.read_section("hyperplanes")
        model._origin = hyperplanes.read("origin", "float[d]")
        normals = hyperplanes.read("normals", "float[d,pairs]")
        model._hyperplanes = normals, hyperplanes.read("intercepts", "float[pairs]")
        model._coef = np.ascontiguousarray(normals.T)
        model._coef = (
            type(model.dual_coef_)(model._coef) if is_sparse(model.dual_coef_) else model._coef
        )
