"""The geometries, dates and CRS of an Esri JSON feature set."""

from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import shapely

from pgdbscan.common.errors import InputError
from pgdbscan.io.diagnostics import FileDiagnostics
from pgdbscan.io.readers.features import FeatureSpool
from pgdbscan.io.readers.source import RowSource
from pgdbscan.io.readers.wkb import encode_geometry

_WEB_MERCATOR_ALIASES = {102100: 3857, 102113: 3857}


def build_esri_source(spool: FeatureSpool, members: dict[str, Any], diagnostics: FileDiagnostics) -> RowSource:
    """Return the rows of `spool`. `members` are those of the feature set."""
    if members.get("transform"):
        raise InputError("the file has quantized coordinates", "Request it without quantizationParameters.")
    if members.get("exceededTransferLimit"):
        diagnostics.warn("The file has only some of the query's features: it sets exceededTransferLimit.")
    fields = spool.build_fields(diagnostics)
    declarations = members["fields"] if isinstance(members.get("fields"), list) else []
    for declaration in declarations:
        match declaration:
            case {"name": str(name), "type": type_name} if name in fields and fields[name].type == pa.int64():
                if type_name == "esriFieldTypeDate":
                    fields[name] = pa.field(name, pa.timestamp("ms", "UTC"))
    source = spool.build_source(fields, partial(_encode_esri_geometry, members))
    return replace(source, crs=_parse_spatial_reference(members.get("spatialReference")), is_lonlat=False)


def _parse_spatial_reference(reference: object) -> int | str | None:
    match reference:
        case {"latestWkid": int(code)} | {"wkid": int(code)}:
            return _WEB_MERCATOR_ALIASES.get(code, code)
        case {"wkt": str(wkt)}:
            return wkt
    return None


def _encode_esri_geometry(members: dict[str, Any], geometry: Any) -> bytes:
    if "x" in geometry:
        axes = "xy" + "".join(axis for axis in "zm" if geometry.get(axis) is not None)
        position = [] if geometry["x"] in (None, "NaN") else [geometry[axis] for axis in axes]
        return encode_geometry({"type": "Point", "coordinates": position}, axes.upper())
    if "points" in geometry:
        type_name, parts = "MultiPoint", geometry["points"]
    elif "paths" in geometry:
        type_name, parts = "MultiLineString", geometry["paths"]
    else:
        type_name, parts = "MultiPolygon", _group_rings(geometry["rings"])
    has_z, has_m = (geometry.get(name, members.get(name)) for name in ("hasZ", "hasM"))
    return encode_geometry({"type": type_name, "coordinates": parts}, "XYM" if has_m and not has_z else "XYZM")


def _group_rings(rings: list[Any]) -> list[list[Any]]:
    """Group `rings` into polygons. A counterclockwise ring is a hole of the smallest clockwise one that covers it."""
    if len(rings) < 2:
        return [rings] if rings else []
    areas = [shapely.Polygon([position[:2] for position in ring]) for ring in rings]
    polygons = {index: [rings[index]] for index, area in enumerate(areas) if not area.exterior.is_ccw}
    shell_indexes = list(polygons)
    tree = shapely.STRtree([areas[index] for index in shell_indexes])
    for index in sorted(set(range(len(rings))) - set(shell_indexes)):
        try:
            candidates = [shell_indexes[match] for match in tree.query(areas[index], "covered_by")]
        except shapely.errors.GEOSException as error:
            raise ValueError(error) from error
        shell_index = min(candidates, key=lambda candidate: areas[candidate].area, default=index)
        polygons.setdefault(shell_index, []).append(rings[index])
    return list(polygons.values())
