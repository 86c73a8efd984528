"""Values as JSON. A type that JSON lacks is an object whose only key is a tag starting with $."""

import datetime
import math
from decimal import Decimal
from typing import Any, NamedTuple

import array_api_compat as compat
import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from iadgpu import cluster, distance, preprocessing, svm, tree
from iadgpu._core.arrays import to_host
from iadgpu._core.sparse import is_cupyx_sparse, is_sparse
from iadgpu._core.state import StateReader, UnknownKeyError
from iadgpu._estimator import Estimator
from iadgpu._saving.archive import ArrayStore

ESTIMATOR_CLASSES: dict[str, type[Estimator]] = {
    name: member
    for package in (cluster, distance, preprocessing, svm, tree)
    for name in package.__all__
    if isinstance(member := getattr(package, name), type) and issubclass(member, Estimator)
}
# tag: (type, parser of its `str`)
_TEXT_TYPES: dict[str, tuple[Any, Any]] = {
    "$float": (float, float),
    "$decimal": (Decimal, Decimal),
    "$datetime": (datetime.datetime, datetime.datetime.fromisoformat),
    "$date": (datetime.date, datetime.date.fromisoformat),
    "$time": (datetime.time, datetime.time.fromisoformat),
}
_BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}


class _Unfitted(NamedTuple):
    """An estimator of which only the class and the parameters are saved."""

    estimator: Estimator


def encode_value(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Return `value` as JSON, and add its arrays to `arrays`."""

    def encode_items(items: Any) -> list[Any]:
        return [encode_value(item, arrays) for item in items]

    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    for tag, (text_type, _) in _TEXT_TYPES.items():
        if isinstance(value, text_type):
            return {tag: str(value)}
    value = value.plain() if type(value).__module__.startswith("iadgpu.dask") else value
    match value:
        case _Unfitted(estimator):
            record = {"class": type(estimator).__name__, "parameters": _get_parameters(estimator)}
            return {"$unfitted": encode_value(record, arrays)}
        case Estimator() if ESTIMATOR_CLASSES.get(type(value).__name__) is type(value):
            return {"$estimator": encode_value(_export_estimator(value), arrays)}
        case list() | range():
            return encode_items(value)
        case tuple():
            return {"$tuple": encode_items(value)}
        case dict() if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return dict(zip(value, encode_items(value.values()), strict=True))
        case dict():
            return {"$dict": [encode_items(item) for item in value.items()]}
        case bytes():
            return {"$bytes": value.hex()}
        case Pipeline():
            if not value.steps or any(isinstance(step, str | None) for _, step in value.steps):
                raise TypeError("A Pipeline can be saved only if each step is an estimator.")
            return {"$pipeline": [encode_items(step) for step in value.steps]}
        case np.random.Generator():
            return {"$generator": encode_value(value.bit_generator.state, arrays)}
        case np.random.RandomState():
            return {"$random_state": encode_value(value.get_state(legacy=False), arrays)}
    if is_sparse(value):
        matrix = (value.get() if is_cupyx_sparse(value) else value).tocsr()
        parts = [matrix.data, matrix.indices, matrix.indptr, matrix.shape]
        return {
            "$csr_array" if isinstance(matrix, sparse.sparray) else "$csr_matrix": encode_items(
                parts
            )
        }
    is_device_array = compat.is_array_api_obj(value) and not compat.is_dask_array(value)
    if not is_device_array and not hasattr(value, "__array__"):
        raise TypeError(
            f"A {type(value).__name__} cannot be saved, since a model file holds only data: "
            f"{value!r}"
        )
    array = to_host(value) if is_device_array else np.asarray(value)
    if array.dtype.hasobject:
        return {"$objects": [list(array.shape), encode_items(array.ravel().tolist())]}
    arrays[name := f"a{len(arrays)}"] = array
    return {"$records" if isinstance(value, np.recarray) else "$array": name}


def decode_value(value: Any, arrays: ArrayStore) -> Any:
    """Invert `encode_value`. Every estimator is validated."""
    if isinstance(value, list):
        return [decode_value(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    if not any(key.startswith("$") for key in value):
        return {key: decode_value(item, arrays) for key, item in value.items()}
    [(tag, body)] = value.items()
    body = decode_value(body, arrays)
    match tag:
        case "$array":
            return arrays.get_array(body)
        case "$records":
            return arrays.get_array(body).view(np.recarray)
        case "$estimator":
            return _import_estimator(StateReader(body, "model", {}))
        case "$unfitted":
            estimator = _create_estimator(record := StateReader(body, "parameter", {}))
            record.check_fully_read()
            return estimator
        case "$pipeline":
            if not body or not all(isinstance(step, Estimator | Pipeline) for _, step in body):
                raise ValueError("a pipeline must have steps, each of them an estimator")
            return Pipeline([(name, step) for name, step in body])
        case "$objects":
            return np.fromiter(body[1], object).reshape(body[0])
        case "$csr_array" | "$csr_matrix":
            matrix = getattr(sparse, tag[1:])(tuple(body[:3]), shape=body[3])
            matrix.check_format(full_check=True)
            return matrix
        case "$tuple":
            return tuple(body)
        case "$dict":
            return dict(body)
        case "$bytes":
            return bytes.fromhex(body)
        case "$generator" | "$random_state":
            bit_generator = _BIT_GENERATORS[body["bit_generator"]]()
            bit_generator.state = body
            generator_type = np.random.Generator if tag == "$generator" else np.random.RandomState
            return generator_type(bit_generator)
    return _TEXT_TYPES[tag][1](body)


def _get_parameters(estimator: Estimator) -> dict[str, Any]:
    """Return the parameters. One that is an estimator is a template, so its fit is not saved."""
    return {
        key: _Unfitted(value) if type(value) in ESTIMATOR_CLASSES.values() else value
        for key, value in estimator.get_params(deep=False).items()
    }


def _export_estimator(estimator: Estimator) -> dict[str, Any]:
    check_is_fitted(estimator)
    name, parameters = type(estimator).__name__, _get_parameters(estimator)
    declared = estimator._collect_fitted_attributes()
    if estimator._fitted_marker not in declared:
        raise TypeError(f"A {name} cannot be saved, since it declares no _fitted_attributes.")
    record = {"class": name, "parameters": parameters, "state": estimator._export_state()}
    user_attributes = {
        key: value
        for key, value in vars(estimator).items()
        if not (key.startswith("_") or key in parameters or key in declared)
    }
    # scikit-learn has no getter for what `set_output` sets.
    transform_output = getattr(estimator, "_sklearn_output_config", {}).get("transform")
    optional = {"user_attributes": user_attributes, "transform_output": transform_output}
    return record | {key: value for key, value in optional.items() if value}


def _create_estimator(record: StateReader) -> Estimator:
    name, parameters = record.read("class", "str"), record.read("parameters", "dict")
    if name not in ESTIMATOR_CLASSES:
        raise UnknownKeyError(f"the estimator class {name!r} is unknown")
    estimator_class = ESTIMATOR_CLASSES[name]
    estimator = estimator_class()  # A parameter that the file lacks keeps its default.
    if unknown := parameters.keys() - estimator.get_params(deep=False).keys():
        raise UnknownKeyError(f"{name} has the unknown parameter {min(unknown)!r}")
    return estimator.set_params(**parameters)


def _import_estimator(record: StateReader) -> Estimator:
    estimator = _create_estimator(record)
    estimator_class, name = type(estimator), type(estimator).__name__
    for key, value in (record.read("user_attributes", "dict?") or {}).items():
        is_reserved = key.startswith("_") or hasattr(estimator_class, key)
        record.require(not is_reserved, f"{key} cannot be a user attribute of {name}")
        setattr(estimator, key, value)
    if transform_output := record.read("transform_output", "str?"):
        estimator.set_output(transform=transform_output)
    estimator._import_state(state := StateReader(record.read("state", "dict"), name, {}))
    state.check_fully_read()
    record.check_fully_read()
    return estimator
