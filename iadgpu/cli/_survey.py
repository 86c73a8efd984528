"""Steps around the clustering of a survey: choosing classes and listing objects."""

import warnings
from typing import NamedTuple

import numpy as np

from iadgpu._core.arrays import to_host
from iadgpu._ops.reductions.sums import compute_group_means, make_fixed_point_rows
from iadgpu.io import Cloud, FileError
from iadgpu.io._cloud import format_names, is_numeric

EXCLUDED_LABEL = -2  # The label of points that are not clustered. Noise is -1.
_CLASS_FIELDS = ("classification", "scalar_classification", "class")


class ClassFilter(NamedTuple):
    """Inclusive ranges of class codes to take (None: all) and to skip, and the field with them."""

    included: list[tuple[int, int]] | None
    skipped: list[tuple[int, int]]
    field: str | None


def select_class_rows(cloud: Cloud, classes: ClassFilter) -> np.ndarray:
    """Return the indices of the points in the selected `classes`."""
    default_fields = (name for name in cloud.fields if name.lower() in _CLASS_FIELDS)
    field = classes.field or next(default_fields, "classification")
    if field not in cloud.fields:
        choices = format_names(cloud.fields, 40)
        raise FileError(cloud.path, f"there is no field {field!r}; --class-field takes {choices}")
    codes = cloud.fields[field]
    if codes.size != len(cloud) or not is_numeric(codes):
        raise FileError(cloud.path, f"field {field} does not hold one class code per point")
    codes = codes.ravel()
    is_chosen, absent = np.full(len(codes), classes.included is None), []
    for ranges, value in (classes.included or [], True), (classes.skipped, False):
        for low, high in ranges:
            is_in_range = (codes >= low) & (codes <= high)
            is_chosen[is_in_range] = value
            if not is_in_range.any():
                absent.append(f"{low}" if low == high else f"{low}-{high}")
    if absent or not is_chosen.any():
        present = (
            f"{field} holds {format_names([f'{code:g}' for code in np.unique(codes).tolist()], 20)}"
        )
        if not is_chosen.any():
            raise FileError(cloud.path, f"no point is in the chosen classes; {present}")
        warnings.warn(f"no point is in class {format_names(absent)}; {present}", stacklevel=2)
    return np.flatnonzero(is_chosen)


def find_valid_indices(cloud: Cloud, names: list[str] | None) -> np.ndarray | None:
    """Return the indices of the rows that are measurements of `names`; None if all are."""
    is_valid = cloud.find_valid_rows(names)
    if not is_valid.any():
        raise FileError(cloud.path, "every point is withheld or lacks a value in a chosen column")
    return None if is_valid.all() else np.flatnonzero(is_valid)


def describe_invalid_rows(cloud: Cloud, rows: np.ndarray | None) -> dict[str, str]:
    """Return the summary line for the points that are not among the valid `rows`."""
    if rows is None:
        return {}
    return {"Skipped": f"{len(cloud) - len(rows):,} point(s), withheld or without a value"}


def scatter_rows(values: np.ndarray, rows: np.ndarray | None, row_count: int) -> np.ndarray:
    """Return `values` at the indices `rows`, and elsewhere `EXCLUDED_LABEL`, NaN or an empty
    string.
    """
    if rows is None:
        return values
    if values.dtype.kind in "biu":
        result = np.full(
            row_count, EXCLUDED_LABEL, np.int32 if values.dtype == np.int32 else np.int64
        )
    else:
        result = np.full(row_count, np.nan if values.dtype.kind == "f" else "", values.dtype)
    result[rows] = values
    return result


def to_float_rows(X: np.ndarray) -> np.ndarray:
    """Return `X` C-ordered, as float32 if it is, and otherwise as float64."""
    return np.ascontiguousarray(X, np.float32 if X.dtype == np.float32 else np.float64)


def compute_object_table(
    X: np.ndarray, labels: np.ndarray, names: list[str]
) -> dict[str, np.ndarray]:
    """Return the columns of a table with each cluster's count, centroid and bounding box."""
    groups, count = labels.astype(np.int32) + 1, int(labels.max()) + 2  # Noise is group 0.
    centroids, sizes = _compute_centroids(X, groups, count)
    low, high = np.full((2, len(names), count), [[[np.inf]], [[-np.inf]]])
    for f, column in enumerate(X.T):
        np.minimum.at(low[f], groups, column.astype(np.float64))
        np.maximum.at(high[f], groups, column.astype(np.float64))
    table = {"ClusterID": np.arange(count) - 1, "count": sizes}
    for prefix, columns in ("centroid", centroids.T), ("min", low), ("max", high):
        table |= {f"{prefix}_{name}": column for name, column in zip(names, columns, strict=True)}
    kept = 1 + np.flatnonzero(sizes[1:])
    return {name: column[kept] for name, column in table.items()}


def _compute_centroids(
    X: np.ndarray, groups: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    means, sizes = compute_group_means(
        make_fixed_point_rows(to_float_rows(X)), groups, np.zeros((count, X.shape[1]))
    )
    return to_host(means), sizes.astype(np.int64)
