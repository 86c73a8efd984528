"""Latitude and longitude columns, converted to the units that a metric needs."""

from typing import Any

import numpy as np

from iadgpu.io._table.selection import HEIGHTS, LATITUDES, LONGITUDES

_SEMI_MAJOR_AXIS, _ECCENTRICITY_SQUARED = 6_378_137.0, 6.694_379_990_14e-3  # WGS 84.

Projection = dict[str, Any]
"""`indices` of latitude, longitude and any height; and `origin` or `is_degrees`. Saved as JSON."""


def find_projection(table: dict[str, np.ndarray], metric: str | None) -> Projection | None:
    """Return how to convert the columns of `table`, or None if they are not geographic."""
    names = [name.lower() for name in table]
    roles = LATITUDES, LONGITUDES, HEIGHTS
    indices = [next((i for i, name in enumerate(names) if name in role), -1) for role in roles]
    indices = indices[: len(names)]
    columns = list(table.values())
    if len(names) not in (2, 3) or -1 in indices or any(c.dtype.kind not in "iuf" for c in columns):
        return None
    latitudes, longitudes = (columns[index] for index in indices[:2])
    max_latitude, max_longitude = (np.fmax.reduce(np.abs(c)) for c in (latitudes, longitudes))
    if len(names) == 2 and metric != "haversine":
        return None
    if not (max_latitude <= 90 and max_longitude <= 360):
        if metric == "haversine":
            raise ValueError("latitude must be within ±90 degrees, and longitude within ±360")
        return None
    if len(names) == 2:
        is_degrees = bool(max_latitude > np.pi / 2 or max_longitude > 2 * np.pi)
        return {"indices": indices, "is_degrees": is_degrees}
    direction = np.nanmean(np.exp(1j * np.radians(longitudes)))
    origin = [float(np.radians(np.nanmean(latitudes))), float(np.angle(direction))]
    return {"indices": indices, "origin": origin}


def describe_projection(projection: Projection) -> str:
    """Return the summary's text for `projection`."""
    if "origin" in projection:
        return "metres east, north and up, from WGS 84 degrees and a height in metres"
    return "latitude and longitude in radians" + ", from degrees" * projection["is_degrees"]


def project_coordinates(data: Any, projection: Projection | None) -> Any:
    """Return `data` (n, 2 or 3) as a DataFrame in the projected units, or unchanged for None."""
    if projection is None:
        return data
    import pandas

    points = np.asarray(data, np.float64)[:, projection["indices"]]
    if "origin" not in projection:
        angles = np.radians(points) if projection["is_degrees"] else points
        return pandas.DataFrame(angles, columns=["latitude_radians", "longitude_radians"])
    # A rigid motion of geocentric coordinates, so distances are exact at any extent.
    latitude, longitude = projection["origin"]
    angles = np.radians(points[:, :2])
    x, east, z = _to_geocentric(angles[:, 0], angles[:, 1] - longitude, points[:, 2])
    origin_x, _, origin_z = _to_geocentric(latitude, 0.0, 0.0)
    x, z, sine, cosine = x - origin_x, z - origin_z, np.sin(latitude), np.cos(latitude)
    return pandas.DataFrame(
        {"east": east, "north": cosine * z - sine * x, "up": cosine * x + sine * z}
    )


def _to_geocentric(latitude: Any, longitude: Any, height: Any) -> tuple[Any, Any, Any]:
    normal = _SEMI_MAJOR_AXIS / np.sqrt(1 - _ECCENTRICITY_SQUARED * np.sin(latitude) ** 2)
    radius = (normal + height) * np.cos(latitude)
    z = (normal * (1 - _ECCENTRICITY_SQUARED) + height) * np.sin(latitude)
    return radius * np.cos(longitude), radius * np.sin(longitude), z
