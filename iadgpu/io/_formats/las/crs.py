"""The coordinate reference system of a LAS file, from its WKT record or its GeoTIFF keys."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyproj
from pyproj.database import get_units_map

from iadgpu.io._cloud import FileError
from iadgpu.io._formats.las.header import VariableLengthRecord

_WKT_KEY, _GEOTIFF_KEY = (b"LASF_Projection", 2112), (b"LASF_Projection", 34735)
_MODEL_TYPE, _PROJECTED_CRS, _LINEAR_UNIT, _VERTICAL_CRS, _VERTICAL_UNIT = (
    1024,
    3072,
    3076,
    4096,
    4099,
)
_UNPROJECTED_MODELS = (2, 3)  # Geographic and geocentric.
_USER_DEFINED = 32767


class Reference(NamedTuple):
    """What a file states about its coordinates. A unit is its length in metres."""

    crs: pyproj.CRS | None = None
    horizontal_unit: float | None = None
    vertical_unit: float | None = None
    is_projected: bool = True


def parse_reference(records: list[VariableLengthRecord], path: Path) -> Reference:
    """Return the reference that `records` state. WKT takes precedence over GeoTIFF keys."""
    bodies = {record.key: record.body for record in records}
    try:
        by_keys = _parse_geotiff_keys(bodies.get(_GEOTIFF_KEY, b""))
        if not (wkt := bodies.get(_WKT_KEY, b"").partition(b"\0")[0].strip(b" '\"")):
            return by_keys
        by_wkt = _describe_crs(pyproj.CRS.from_wkt(wkt.decode(errors="replace")))
    except pyproj.exceptions.CRSError as error:
        raise FileError(path, "its CRS record is invalid; --units states the unit") from error
    return by_wkt._replace(vertical_unit=by_wkt.vertical_unit or by_keys.vertical_unit)


def _describe_crs(crs: pyproj.CRS) -> Reference:
    units = {
        axis.direction in ("up", "down"): axis.unit_conversion_factor for axis in crs.axis_info
    }
    is_projected = not (crs.is_geographic or crs.is_geocentric)
    return Reference(
        crs if crs.is_projected else None, units.get(False), units.get(True), is_projected
    )


def _parse_geotiff_keys(body: bytes) -> Reference:
    entries = np.frombuffer(body, "<u2", len(body) // 8 * 4).reshape(-1, 4)[1:].tolist()
    keys = {key: code for key, tag, _, code in entries if tag == 0 and 0 < code < _USER_DEFINED}
    if not keys:
        return Reference()
    units = {int(u.code): u.conv_factor for u in get_units_map("EPSG", "linear").values()}
    horizontal, vertical = (units.get(keys.get(key, 0)) for key in (_LINEAR_UNIT, _VERTICAL_UNIT))
    if vertical is None and keys.get(_VERTICAL_CRS, 0) >= 5600:  # Lower codes name datums.
        vertical = _describe_crs(pyproj.CRS.from_epsg(keys[_VERTICAL_CRS])).vertical_unit
    if _PROJECTED_CRS not in keys:
        return Reference(
            None, horizontal, vertical, keys.get(_MODEL_TYPE) not in _UNPROJECTED_MODELS
        )
    base = _describe_crs(pyproj.CRS.from_epsg(keys[_PROJECTED_CRS]))
    return base._replace(horizontal_unit=horizontal or base.horizontal_unit, vertical_unit=vertical)
