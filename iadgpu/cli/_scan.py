"""From a file to the points that `iadgpu segment` works on: metres, with the file's classes."""

import mmap
from typing import Any, NamedTuple

import laspy
import numpy as np

from iadgpu import io
from iadgpu.cli._survey import describe_invalid_rows, find_valid_indices
from iadgpu.io._cloud import format_names, is_numeric
from iadgpu.io._formats.las import LasCloud
from iadgpu.io._formats.las.crs import Reference, parse_reference

UNITS = {"m": 1.0, "ft": 0.3048, "us-ft": 1200 / 3937, "cm": 0.01, "mm": 0.001}
_UNCLASSIFIED, _GROUND = 1, 2
_SURFACE_CLASSES = (2, 8, 9, 11, 20)  # Ground, its key points, water, road and ignored ground.
_OBJECT_CLASSES = (3, 4, 5, 6)  # Vegetation and buildings.
_NOISE_CLASSES = (7, 18)


class Scan(NamedTuple):
    """The valid points of a file."""

    X: np.ndarray  # (n, 3) in metres
    rows: np.ndarray | None  # their indices in the file; None for all
    units: np.ndarray  # (3,) metres per unit of the file
    crs: Any  # a projected pyproj.CRS, or None
    ground: np.ndarray | None  # (n,) the file's ground, if it is used
    noise: np.ndarray | None  # (n,) the file's noise, if it has any
    lines: dict[str, str]  # of the summary


def extract_scan(cloud: io.Cloud, ground_source: str, unit: str | None) -> Scan:
    """Return the points of `cloud`. `ground_source` and `unit` are --ground and --units."""
    by_lowercase = {name.lower(): name for name in cloud.defaults()}
    has_axes = by_lowercase.keys() >= set("xyz")
    names = [by_lowercase[axis] for axis in "xyz"] if has_axes else list(cloud.select())
    if len(names) != 3:
        cause = f"a scan needs the 3 columns x, y and z, but this has {format_names(names)}"
        raise io.FileError(cloud.path, cause)
    units, crs = _find_units(cloud, unit)
    rows = find_valid_indices(cloud, names)
    X = np.multiply(cloud.features(names, rows=rows)[0], units, order="C")
    ground = noise = None
    if field := _find_class_field(cloud):
        codes = cloud.fields[field] if rows is None else cloud.fields[field][rows]
        noise = np.isin(codes, _NOISE_CLASSES)
        # In a file of classified objects alone, the ground was removed.
        is_filtered = np.isin(codes, _OBJECT_CLASSES + _NOISE_CLASSES).all()
        if ground_source == "auto" and (is_filtered or (codes == _GROUND).any()):
            ground = np.isin(codes, _SURFACE_CLASSES)
    if ground_source == "none":
        ground = np.zeros(len(X), bool)
    release_mapped_pages(cloud)
    lines = {"Input": str(cloud.path), "Points": f"{len(cloud):,}"}
    lines |= describe_invalid_rows(cloud, rows)
    if (units != 1).any():
        lines["Units"] = f"{units[0]:.7g} m horizontally, {units[2]:.7g} m vertically"
    return Scan(X, rows, units, crs, ground, noise if np.any(noise) else None, lines)


def _find_units(cloud: io.Cloud, unit: str | None) -> tuple[np.ndarray, Any]:
    reference = Reference()
    if isinstance(cloud, LasCloud):
        try:
            reference = parse_reference(cloud.vlrs + cloud.evlrs, cloud.path)
        except io.FileError:
            if unit is None:
                raise
    if unit is not None:
        return np.full(3, UNITS[unit]), reference.crs
    if not reference.is_projected:
        cause = "its CRS is geographic or geocentric; reproject it, or state the unit with --units"
        raise io.FileError(cloud.path, cause)
    horizontal = reference.horizontal_unit or 1.0
    return np.array([horizontal, horizontal, reference.vertical_unit or horizontal]), reference.crs


def _find_class_field(cloud: io.Cloud) -> str | None:
    for name, values in cloud.fields.items():
        is_classification = name.lower() in ("classification", "scalar_classification")
        if is_classification and values.ndim == 1 and is_numeric(values):
            return name
    return None


def release_mapped_pages(cloud: io.Cloud) -> None:
    """Remove the file-backed arrays of a large LAS file from resident memory. They stay valid."""
    if isinstance(cloud, LasCloud) and hasattr(mmap, "MADV_DONTNEED"):
        for array in (cloud.points, *cloud.fields.values()):
            owner: Any = array
            while isinstance(owner, np.ndarray):
                owner = owner.base
            if isinstance(owner, mmap.mmap):
                owner.madvise(mmap.MADV_DONTNEED)


def update_classification(cloud: io.Cloud, scan: Scan, is_ground: np.ndarray) -> dict[str, Any]:
    """Give class 2 to the scan's ground, and class 1 to other points of class 2.

    LAS records are changed in memory. For other formats, return the column to add.
    """
    field = _find_class_field(cloud)
    codes = np.array(cloud.fields[field]) if field else np.full(len(cloud), _UNCLASSIFIED, np.uint8)
    rows = slice(None) if scan.rows is None else scan.rows
    updated = np.where(codes[rows] == _GROUND, _UNCLASSIFIED, codes[rows])
    updated[is_ground & ~np.isin(updated, _SURFACE_CLASSES)] = _GROUND
    codes[rows] = updated
    if not isinstance(cloud, LasCloud):
        return {field or "classification": codes}
    layout = laspy.PointFormat(cloud.header.format_id)
    records = cloud.points[:, : layout.size].view(layout.dtype())[:, 0]
    laspy.PackedPointRecord(records, layout)["classification"] = codes
    cloud.fields["classification"] = codes
    return {}
