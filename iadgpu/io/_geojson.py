"""Footprints with their properties as a GeoJSON feature collection (RFC 7946)."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from iadgpu.io._atomic import open_atomic


def write_footprints(
    path: Path, hulls: Sequence[np.ndarray], columns: dict[str, np.ndarray]
) -> None:
    """Write one feature for each counter-clockwise hull (v, 2), with its row of `columns`."""
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    with open_atomic(path) as stream:
        stream.write(b'{"type": "FeatureCollection", "features": [')
        for index, (hull, row) in enumerate(zip(hulls, rows, strict=True)):
            properties = dict(zip(columns, row, strict=True))
            feature = {
                "type": "Feature",
                "geometry": _build_geometry(hull),
                "properties": properties,
            }
            stream.write(b"," * (index > 0) + b"\n" + json.dumps(feature).encode())
        stream.write(b"\n]}\n")


def _build_geometry(hull: np.ndarray) -> dict[str, Any]:
    vertices = hull.tolist()
    if len(vertices) == 1:
        return {"type": "Point", "coordinates": vertices[0]}
    if len(vertices) == 2:
        return {"type": "LineString", "coordinates": vertices}
    return {"type": "Polygon", "coordinates": [[*vertices, vertices[0]]]}
